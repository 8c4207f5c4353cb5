"""`symtrail train`."""

import time
from pathlib import Path
from statistics import fmean
from typing import Any

import click
from click.core import ParameterSource
from tqdm import tqdm

from symtrail.cli import learning, options
from symtrail.errors import InvalidInputError

_PROGRESS_STEPS = 100


@click.command()
@click.argument("env_id", metavar="ENV")
@click.option("--steps", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--symmetry", default="auto", show_default=True, help=learning.SYMMETRY_HELP)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--save", type=click.Path(dir_okay=False, path_type=Path), help="Write the agent.")
@click.option("--resume", type=click.Path(path_type=Path), help="Go on from a saved agent.")
@click.option("--name", help="The detector to create or add to.  [default: a new one]")
@learning.agent_options
@options.json_option
def train(
    env_id: str,
    steps: int,
    symmetry: str,
    seed: int,
    save: Path | None,
    resume: Path | None,
    name: str | None,
    episodes: int,
    as_json: bool,
    **shared: Any,
) -> None:
    """Train the bundled DQN on ENV, a Gymnasium id, and score its greedy policy."""
    recipe = learning.Recipe.from_options(env_id, **shared)
    from symtrail.agents import DQN  # loads torch, which other commands do without

    learning.require_folder(save)
    learning.use_one_thread()
    if resume:
        _refuse_saved_options(("symmetry", "name", "hyperparameters", *recipe.detector_settings))
        agent = DQN.load(resume, recipe.env(), server=recipe.server, device=recipe.device)
    else:
        agent = recipe.agent(symmetry, seed, name)
    started, goal = time.perf_counter(), agent.steps + steps
    with agent, tqdm(total=steps, unit="step", leave=False, disable=None) as progress:
        try:
            while chunk := min(_PROGRESS_STEPS, goal - agent.steps):
                group = agent.group
                agent.learn(chunk)
                if agent.group != group and not as_json:
                    progress.write(f"by step {agent.steps:,}, the group is: {agent.group}")
                if agent.episode_returns:
                    progress.set_postfix({"return": fmean(list(agent.episode_returns)[-10:])})
                progress.update(chunk)
        finally:
            # An interrupted run keeps what it has learned.
            if save and agent.steps > goal - steps:
                agent.save(save)
        seconds = time.perf_counter() - started
    with recipe.scorer(episodes, seed) as score:
        mean_return = score(agent)
    if as_json:
        group_words = agent.group and str(agent.group)
        summary = {"env": env_id, "symmetry": agent.symmetry, "steps": agent.steps}
        options.print_json(
            summary | {"group": group_words, "mean_return": mean_return, "seconds": seconds}
        )
        return
    click.echo(f"{agent.steps:,} steps, {seconds:.0f} s, group: {agent.group or 'none'}")
    click.echo(f"the greedy policy's mean return over {episodes} episodes: {mean_return:.4g}")


def _refuse_saved_options(names: tuple[str, ...]) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        if parameter.name in names and source == ParameterSource.COMMANDLINE:
            raise InvalidInputError(f"{parameter.opts[0]} can't change with --resume")
