"""How true the served pairs are, and what they save a tabular Q-learner.

python -m benchmarks.verified {precision,learning} [--seeds N] [TASK...]
"""

from contextlib import nullcontext
from unittest import mock

import click
import numpy as np
from scipy import stats

from benchmarks.tabular_learner import EPSILON, Learner
from benchmarks.tabular_tasks import FURTHER_TASKS, TASKS, Task
from symtrail_server.pairs import rules
from symtrail_server.pairs.agreement import NO_AGREEMENT, Agreement
from symtrail_server.pairs.model import Estimate

CHECKPOINTS = 2_000, 20_000, 200_000
FINAL_STEPS, MAX_STEPS = 200_000, 1_000_000
NEAR_OPTIMAL = 0.05

# Each is a loss, the detector's settings, and whether values are checked.
VARIANTS = {
    "alone": (None, {}, True),
    "verified": ("shared", {}, True),
    "no trails": ("shared", {"threshold": 1e-9}, True),
    "no check": ("shared", {}, False),
    "paper": ("paper", {"rule": "chi"}, True),
}


def measure_pairs(learner: Learner) -> tuple[int, float, float]:
    """The number of served pairs, their precision, and their recall of the known orbits."""
    task, served, true, in_orbits = learner.task, 0, 0, 0
    tolerance = 0.03 * np.ptp(task.q[task.reachable])
    for page in learner.detector.pairs():
        x, y = (page.observations, page.actions), (page.partner_observations, page.partner_actions)
        served += len(page)
        true += np.count_nonzero(abs(task.q[x] - task.q[y]) <= tolerance)
        in_orbits += (
            0 if task.orbits is None else np.count_nonzero(task.orbits[x] == task.orbits[y])
        )
    recall = np.nan
    if task.orbits is not None:
        sizes = np.unique(task.orbits[task.reachable], return_counts=True)[1]
        recall = in_orbits / (sizes * (sizes - 1) // 2).sum()
    return served, true / served if served else np.nan, recall


def precision_row(task: Task, epsilon: float, seeds: int, **settings: object) -> list[str]:
    runs = np.empty((seeds, len(CHECKPOINTS), 3))
    for seed in range(seeds):
        learner = Learner(task, seed, None, epsilon, **settings)
        for at, steps in enumerate(CHECKPOINTS):
            learner.play(steps)
            runs[seed, at] = measure_pairs(learner)
    cells = [
        f"{np.nanmin(precisions):.2f} ({np.median(served):,.0f})" if served.any() else "none"
        for served, precisions, _ in runs.transpose(1, 2, 0)
    ]
    return [*cells, "" if task.orbits is None else f"{np.median(runs[:, -1, 2]):.2f}"]


def learn(task: Task, seed: int, variant: str) -> tuple[int, float]:
    """Steps until the greedy policy is first near-optimal, and its regret at FINAL_STEPS."""
    loss, settings, checked = VARIANTS[variant]

    def unchecked(estimate: Estimate, *_: object) -> Agreement:
        table = np.zeros((len(estimate.keys), NO_AGREEMENT.table.shape[1]), np.float32)
        return Agreement(table, 1.0, 1.0)

    learner, reached, final = Learner(task, seed, loss, **settings), None, None
    limit = MAX_STEPS if variant in ("alone", "verified") else FINAL_STEPS
    with nullcontext() if checked else mock.patch.object(rules, "agreement_of", unchecked):
        while learner.steps < (FINAL_STEPS if reached else limit):
            learner.play(
                max(learner.steps // (10 if reached else 50), 50) + learner.steps, cut=False
            )
            regret = learner.regret()
            reached = reached or (learner.steps if regret <= NEAR_OPTIMAL else None)
            final = regret if final is None and learner.steps >= FINAL_STEPS else final
    return reached or 10 * MAX_STEPS, final


def median_with_interval(steps: np.ndarray) -> str:
    interval = stats.quantile_test(steps).confidence_interval(0.95)
    median, low, high = (
        f"{value:,.0f}" if value <= 1.1 * MAX_STEPS else "never"
        for value in (np.median(steps), *interval)
    )
    return median if low == "never" else f"{median} [{low}, {high}]"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


@click.command()
@click.argument("what", type=click.Choice(["precision", "learning"]))
@click.argument("names", nargs=-1)
@click.option("--seeds", default=20)
@click.option("--variant", "variants", multiple=True, default=list(VARIANTS))
def main(what: str, names: tuple[str, ...], seeds: int, variants: tuple[str, ...]) -> None:
    every = TASKS | FURTHER_TASKS
    for name in names or (every if what == "precision" else TASKS):
        task = every[name]()
        if what == "precision":
            paper = precision_row(task, 1, seeds, rule="chi")[1]
            row(name, "random", *precision_row(task, 1, seeds), paper)
            row("", "ε-greedy", *precision_row(task, EPSILON, seeds), "")
            continue
        runs = {v: np.array([learn(task, seed, v) for seed in range(seeds)]).T for v in variants}
        row(name, *(median_with_interval(steps) for steps, _ in runs.values()))
        row("final regret", *(f"{np.median(regrets):.1%}" for _, regrets in runs.values()))


if __name__ == "__main__":
    main()
