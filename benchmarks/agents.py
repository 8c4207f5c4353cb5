"""Steps until the greedy policy reaches each task's threshold, beside Stable-Baselines3's DQN.

    python -m benchmarks.agents                       every row, about an hour on one core
    python -m benchmarks.agents cartpole:auto:20      TASK:LEARNER:SEEDS, as many as you like
    python -m benchmarks.agents --report              the table of what has been run

Finished runs go to build/agents.jsonl and are not repeated; delete it to measure afresh. Seeds
count from 0, and all settings were chosen on seeds from 1000.
"""

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from benchmarks.agents_runs import FINAL_RETURN_SEEDS, run
from benchmarks.agents_tasks import TASKS
from symtrail.agents import DQN
from symtrail.agents.evaluation import median

RESULTS = Path("build/agents.jsonl")
LEARNERS = ("sb3", "symdqn", "off", "auto", "pairs", "paper")
HEADLINE_TASKS = ("cartpole", "acrobot", "grid", "prey")
_BOTH = {"off": 20, "auto": 20}
SEEDS = {
    "cartpole": {"sb3": 20, "symdqn": 20} | _BOTH,
    "acrobot": {"sb3": 20, "symdqn": 20} | _BOTH,
    "grid": {"sb3": 20} | _BOTH,
    "prey": {"sb3": 10, "off": 10, "auto": 10},
    **dict.fromkeys(
        ("sparse-grid", "off-centre", "walled", "index-grid", "lopsided", "car"), _BOTH
    ),
    "lander": {"off": 5, "auto": 5},
}

Runs = dict[tuple[str, str], dict[int, dict]]


def stored(path: Path) -> Runs:
    runs: Runs = defaultdict(dict)
    for line in path.read_text().splitlines() if path.exists() else []:
        result = json.loads(line)
        runs[result["task"], result["learner"]][result["seed"]] = result
    return runs


def column(runs: dict[int, dict], name: str) -> list[float]:
    """A run that never reached the threshold counts as endless, in steps and in seconds."""
    if name == "seconds":
        return [result[name] if result["steps"] else math.inf for result in runs.values()]
    return [result.get(name) or math.inf for result in runs.values()]


def speedup(runs: Runs, tasks: tuple[str, ...], learner: str, rival: str, name: str) -> str:
    """The geometric mean of ratios of medians, with a 95% bootstrap interval."""
    if not all(runs.get((task, who)) for task in tasks for who in (learner, rival)):
        return ""
    rng, logs = np.random.default_rng(0), np.zeros(2001)
    for task in tasks:
        for who, sign in ((rival, 1), (learner, -1)):
            values = np.minimum(column(runs[task, who], name), 1e12)
            draws = np.vstack([values, rng.choice(values, (len(logs) - 1, len(values)))])
            logs += sign * np.log(np.median(draws, axis=1)) / len(tasks)
    ratios = np.exp([logs[0], *np.percentile(logs[1:], [2.5, 97.5])])
    if not 1e-3 < ratios[0] < 1e3:
        return ""  # one median is beyond the cap
    shown = [f"{ratio:.2f}" if ratio < 1e3 else "∞" for ratio in ratios]
    return "{}× ({} to {})".format(*shown)


def row(runs: Runs, task: str, learner: str) -> list[str]:
    own = runs[task, learner]

    def steps(value: float) -> str:
        return f"{value:,.0f}" if value < math.inf else f"over {TASKS[task].cap:,}"

    finals = [result["final"] for seed, result in own.items() if seed < FINAL_RETURN_SEEDS]
    finals = [final for final in finals if final is not None]
    group_steps = [value for value in column(own, "group") if value < math.inf]
    seconds, at = median(column(own, "seconds")).value, TASKS[task].final_steps
    return [
        task,
        learner,
        str(len(own)),
        "{} ({} to {})".format(*map(steps, median(column(own, "steps")))),
        speedup(runs, (task,), learner, "sb3", "steps") if learner != "sb3" else "",
        speedup(runs, (task,), learner, "off", "steps") if learner in LEARNERS[3:] else "",
        f"{seconds:.1f}" if seconds < math.inf else "",
        "{:.3g} ({:.3g} to {:.3g}) at {:,}".format(*median(finals), at) if finals and at else "",
        f"{len(group_steps)}, at {median(group_steps).value:,.0f}" if group_steps else "",
    ]


def report(runs: Runs) -> None:
    header = ["Task", "Learner", "Seeds", "Steps", "Against sb3", "Against off", "Seconds"]
    header += ["Return at a fixed step", "Runs with a group"]
    rows = [row(runs, task, who) for task in TASKS for who in LEARNERS if runs.get((task, who))]
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")
    print(f"\nauto, in geometric mean over {', '.join(HEADLINE_TASKS)}:")
    for rival, name in (("sb3", "steps"), ("sb3", "seconds"), ("off", "steps")):
        print(f"  fewer {name} than {rival}: {speedup(runs, HEADLINE_TASKS, 'auto', rival, name)}")


def parse_row(text: str) -> tuple[str, str, int]:
    task, learner, seeds = text.split(":")
    if task not in TASKS or learner not in LEARNERS:
        raise argparse.ArgumentTypeError(f"tasks are {list(TASKS)}, and learners {LEARNERS}")
    return task, learner, int(seeds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", type=parse_row, metavar="TASK:LEARNER:SEEDS")
    parser.add_argument("--report", action="store_true", help="run nothing")
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    everything = [(task, *entry) for task, seeds in SEEDS.items() for entry in seeds.items()]
    torch.set_num_threads(1)
    if not arguments.report:
        DQN("CartPole-v1", seed=0).learn(600).close()  # no run should pay for first imports
    arguments.results.parent.mkdir(exist_ok=True)
    for task, learner, seeds in [] if arguments.report else arguments.rows or everything:
        for seed in sorted(set(range(seeds)) - set(stored(arguments.results)[task, learner])):
            result = {"task": task, "learner": learner, "seed": seed} | run(task, learner, seed)
            with arguments.results.open("a") as file:
                print(json.dumps(result), file=file)
    report(stored(arguments.results))


if __name__ == "__main__":
    main()
