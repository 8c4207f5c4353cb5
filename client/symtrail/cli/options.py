"""Options and helpers that several commands share."""

import ast
import json
import secrets
from collections.abc import Callable
from typing import Any

import click
import gymnasium
import numpy as np

from symtrail.errors import InvalidInputError
from symtrail.settings import DEFAULT_THRESHOLDS, MAX_NAME_LENGTH


def _keywords(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    keywords = {}
    for entry in given:
        key, equals, text = entry.partition("=")
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, not {entry!r}")
        try:
            keywords[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            keywords[key] = text
    return keywords


def _numbers(_: click.Context, __: click.Parameter, given: str | None) -> list[float] | None:
    try:
        return None if given is None else [float(part) for part in given.split(",")]
    except ValueError:
        raise click.BadParameter(f"expected numbers between commas, not {given!r}") from None


server_option = click.option(
    "--server", metavar="HOST:PORT", help="Use this server in place of an engine in this process."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
env_arg_option = click.option(
    "--env-arg",
    "env_args",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_keywords,
    help="An argument for gymnasium.make. May be repeated.",
)

_SETTING_OPTIONS = (
    click.option("--rule", type=click.Choice(list(DEFAULT_THRESHOLDS)), help="[default: verified]"),
    click.option("--threshold", type=float, help="[default: 0.5, or 0.8 for chi]"),
    click.option("--min-visits", type=int, help="Fewest visits of a paired key.  [default: 2]"),
    click.option("--min-length", type=int, help="The shortest trail.  [default: 1]"),
    click.option("--max-length", type=int, help="The longest trail.  [default: 5]"),
    click.option("--gamma", type=float, help="The learner's discount.  [default: 0.99]"),
    click.option("--reward-quantum", type=float, help="Round trails' rewards to multiples of it."),
    click.option(
        "--observation-quantum",
        metavar="Q[,Q...]",
        callback=_numbers,
        help="Round float features to multiples of it, or give one per feature.",
    ),
    click.option("--max-keys", type=int, help="The most keys to count.  [default: 1000000]"),
)


def setting_options(command: Callable) -> Callable:
    """One option per detector setting, each None unless given."""
    for option in reversed(_SETTING_OPTIONS):
        command = option(command)
    return command


def make_env(env_id: str, env_args: dict[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id, **env_args)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, LookupError) as error:
        raise InvalidInputError(f"can't make the environment {env_id!r}: {error}") from None


def unique_name(prefix: str) -> str:
    """A detector name that no other run has, so that runs don't pool by accident."""
    return f"{prefix[: MAX_NAME_LENGTH - 9]}-{secrets.token_hex(4)}"


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=lambda array: np.asarray(array).tolist()))
