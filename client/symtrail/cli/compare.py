"""`symtrail compare`."""

import math
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import click
from tqdm import tqdm

from symtrail.cli import curves, learning, options
from symtrail.cli.curves import Run

_DEFAULT_SCORINGS = 20


@click.command()
@click.argument("env_id", metavar="ENV")
@click.option("--seeds", type=click.IntRange(1), default=10, show_default=True)
@click.option("--steps", type=click.IntRange(1), default=4000, show_default=True, help="A run's.")
@click.option(
    "--symmetry",
    "symmetries",
    multiple=True,
    default=("off", "auto"),
    show_default=True,
    help=f"{learning.SYMMETRY_HELP} Repeat it; the first is the baseline.",
)
@click.option("--target", type=float, help="The return to reach.  [default: ENV's own threshold]")
@click.option("--every", type=click.IntRange(1), help="Steps between scores.  [default: 5%]")
@click.option("--jobs", type=click.IntRange(1), default=1, show_default=True, help="Processes.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    default="learning-curves.png",
    show_default=True,
    help="Where to draw the curves.",
)
@click.option("--no-plot", is_flag=True, help="Draw nothing, and so need no matplotlib.")
@learning.agent_options
@options.json_option
def compare(
    env_id: str,
    seeds: int,
    steps: int,
    symmetries: tuple[str, ...],
    target: float | None,
    every: int | None,
    jobs: int,
    plot: Path,
    no_plot: bool,
    episodes: int,
    as_json: bool,
    **shared: Any,
) -> None:
    """Train the bundled DQN on ENV with symmetry off and on, and compare its learning curves."""
    recipe = learning.Recipe.from_options(env_id, **shared)
    symmetries = tuple(dict.fromkeys(symmetries))
    for symmetry in symmetries:
        learning.parse_symmetry(symmetry)
    if not no_plot:
        curves.require_drawable(plot)
    with recipe.env() as env:
        target = env.spec.reward_threshold if target is None and env.spec else target
    every = every or math.ceil(steps / _DEFAULT_SCORINGS)
    marks = [*range(every, steps, every), steps]
    plans = [(recipe, one, seed, marks, episodes) for seed in range(seeds) for one in symmetries]
    done = list(tqdm(_runs(plans, jobs), total=len(plans), unit="run", leave=False, disable=None))
    runs = {one: done[index :: len(symmetries)] for index, one in enumerate(symmetries)}
    summaries = {one: _summary(own, marks, target) for one, own in runs.items()}
    if as_json:
        options.print_json({"env": env_id, "target": target, "steps": marks, "results": summaries})
    else:
        click.echo(_table(summaries, seeds, steps, target))
    if not no_plot:
        curves.draw(runs, marks, env_id, target, plot)
        click.echo(f"The curves are in {plot}.", err=as_json)


def _runs(plans: list[tuple], jobs: int) -> Iterator[Run]:
    if jobs == 1:
        yield from (_run(*plan) for plan in plans)
        return
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(_run, *zip(*plans, strict=True))


def _run(recipe: learning.Recipe, symmetry: str, seed: int, marks: list[int], episodes: int) -> Run:
    learning.use_one_thread()
    returns, seconds, group_steps = [], 0.0, None
    with recipe.agent(symmetry, seed) as agent, recipe.scorer(episodes, seed) as score:
        for mark in marks:
            started = time.perf_counter()
            agent.learn(mark - agent.steps)
            seconds += time.perf_counter() - started
            returns.append(score(agent))
            group_steps = (group_steps or mark) if agent.group else None
        return Run(returns, seconds, str(agent.group) if agent.group else None, group_steps)


def _summary(runs: list[Run], marks: list[int], target: float | None) -> dict[str, Any]:
    """Each figure is [median, low, high], with None for steps beyond the run's end."""
    from symtrail.agents.evaluation import median

    def first_reached(run: Run) -> float:
        scores = zip(marks, run.returns, strict=True)
        return next((at for at, got in scores if target is not None and got >= target), math.inf)

    reached = median([first_reached(run) for run in runs])
    return {
        "steps_to_target": [steps if steps < math.inf else None for steps in reached],
        "mean_return": median([fmean(run.returns) for run in runs]),
        "final_return": median([run.returns[-1] for run in runs]),
        "seconds": median([run.seconds for run in runs]),
        "runs": [run._asdict() for run in runs],
    }


def _table(summaries: dict[str, Any], seeds: int, steps: int, target: float | None) -> str:
    def returns(values: tuple[float, ...]) -> str:
        return "{:.4g} ({:.4g} to {:.4g})".format(*values)

    goal = "target" if target is None else f"{target:g}"
    rows = [["symmetry", f"steps to {goal}", "mean return", "final return", "seconds", "group"]]
    for symmetry, summary in summaries.items():
        reached = [f"{at:,.0f}" if at else f">{steps:,}" for at in summary["steps_to_target"]]
        rows.append(
            [
                symmetry,
                "no --target" if target is None else "{} ({} to {})".format(*reached),
                returns(summary["mean_return"]),
                returns(summary["final_return"]),
                f"{summary['seconds'].value:.1f}",
                f"{sum(bool(run['group']) for run in summary['runs'])} of {seeds} runs",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    spread = curves.spread_name(seeds)
    return "\n".join([*lines, f"Medians of {seeds} seeds, with their {spread}. Discovery counts."])
