"""`symtrail discover`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click
import gymnasium
from tqdm import trange

from symtrail import files
from symtrail.cli import options
from symtrail.client import connect
from symtrail.envs import make_env
from symtrail.settings import unique_name


@click.command()
@click.argument("source", metavar="ENV_OR_PATH")
@click.option("--steps", type=click.IntRange(1), default=20_000, show_default=True, help="To play.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--name", help="The detector to create or add to.  [default: a new one]")
@click.option("--report", type=options.OUTPUT_FILE, help="Also write an HTML report there.")
@click.option("--env", "env_id", metavar="ID", help="Take a file's spaces from this Gymnasium env.")
@options.env_arg_option
@options.decimal_option
@options.setting_options
@options.server_option
@options.json_option
def discover(
    source: str,
    steps: int,
    seed: int,
    name: str | None,
    report: Path | None,
    env_id: str | None,
    env_args: dict[str, Any],
    decimal: str | None,
    server: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Say which symmetries a task shows.

    Give a Gymnasium id, which is played at random, or the path of logged episodes: a Minari data
    set, an npz, or a CSV or Parquet table with one step per row.
    """
    if report:
        import_module("symtrail.report")  # if its extra is missing, say so before the work
    is_logged = source not in gymnasium.registry and files.is_data(source)
    label = options.name_of(source) if is_logged else source
    name = name or (unique_name(label) if server else label)
    with connect(server) as client:
        if is_logged:
            spaces = options.spaces_of(env_id, env_args)
            settings |= {"decimal": decimal, "progress": True}
            detector = files.ingest(client, source, name, *spaces, **settings).detector
        else:
            with make_env(source, env_args) as env:
                detector = client.detector(
                    name, env.observation_space, env.action_space, **settings
                )
                _play_at_random(detector.watch(env), steps, seed)
        options.print_findings(detector, as_json)
        if report:
            options.write_report(detector, report)


def _play_at_random(env: gymnasium.Env, steps: int, seed: int) -> None:
    env.reset(seed=seed)
    env.action_space.seed(seed + 1)  # the same seed would tie actions to the env's own draws
    for _ in trange(steps, desc="playing", unit="step", leave=False, disable=None):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    env.reset()  # counts the last episode, as truncated
