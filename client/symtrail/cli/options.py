"""Options and helpers that several commands share."""

import ast
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from symtrail.client import Client, connect
from symtrail.detector import Detector
from symtrail.envs import make_env
from symtrail.errors import StorageError
from symtrail.findings import as_text, findings
from symtrail.settings import DEFAULT_THRESHOLDS, MAX_NAME_LENGTH

DEFAULT_SERVER = "127.0.0.1:50051"
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def keywords(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    parsed = {}
    for entry in given:
        key, equals, text = entry.partition("=")
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, not {entry!r}")
        try:
            parsed[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            parsed[key] = text
    return parsed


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
    callback=keywords,
    help="An argument for gymnasium.make. May be repeated.",
)
decimal_option = click.option(
    "--decimal", type=click.Choice([".", ","]), help="A CSV's decimal mark, if it is ambiguous."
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


def home_options(command: Callable) -> Callable:
    """Where a command's detectors are kept."""
    server = click.option("--server", metavar="HOST:PORT", help=f"[default: {DEFAULT_SERVER}]")
    folder = click.option("--data-dir", metavar="DIR", help="Use this folder, with no server.")
    return server(folder(command))


def connect_home(server: str | None, data_dir: str | None) -> Client:
    return connect(server or (None if data_dir else DEFAULT_SERVER), data_dir=data_dir)


def spaces_of(env_id: str | None, env_args: dict[str, Any]) -> tuple[Any, Any]:
    if env_id is None:
        return None, None
    env = make_env(env_id, env_args)
    env.close()
    return env.observation_space, env.action_space


def name_of(path: str) -> str:
    return Path(path).resolve().stem[:MAX_NAME_LENGTH]


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=lambda array: np.asarray(array).tolist()))


def print_findings(detector: Detector, as_json: bool) -> None:
    if as_json:
        print_json(findings(detector))
    else:
        click.echo(as_text(findings(detector)))


def write_report(detector: Detector, path: Path) -> None:
    from symtrail.report import report

    try:
        path.write_text(report(detector), encoding="utf-8")
    except OSError as error:
        raise StorageError(f"can't write {path}: {error.strerror}") from None
    click.echo(f"Wrote {path}", err=True)
