"""`symtrail discover`."""

from typing import Any

import click
import gymnasium
from tqdm import trange

from symtrail.cli import options
from symtrail.cli.findings import as_text, findings
from symtrail.client import connect


@click.command()
@click.argument("env_id", metavar="ENV")
@click.option("--steps", type=click.IntRange(1), default=20_000, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--name", help="The detector to create or add to.  [default: a new one]")
@options.env_arg_option
@options.setting_options
@options.server_option
@options.json_option
def discover(
    env_id: str,
    steps: int,
    seed: int,
    name: str | None,
    env_args: dict[str, Any],
    server: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Play ENV, a Gymnasium id, at random and say which symmetries it shows."""
    with options.make_env(env_id, env_args) as env, connect(server) as client:
        name = name or (options.unique_name(env_id) if server else env_id)
        detector = client.detector(name, env.observation_space, env.action_space, **settings)
        _play_at_random(detector.watch(env), steps, seed)
        found = findings(detector)
    if as_json:
        options.print_json(found)
    else:
        click.echo(as_text(found))


def _play_at_random(env: gymnasium.Env, steps: int, seed: int) -> None:
    env.reset(seed=seed)
    env.action_space.seed(seed + 1)  # the same seed would tie actions to the env's own draws
    for _ in trange(steps, desc="playing", unit="step", leave=False, disable=None):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    env.reset()  # counts the last episode, as truncated
