"""Measures group inference on tasks whose group is known: python -m benchmarks.groups."""

import argparse
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

import symtrail
from benchmarks.group_tasks import LATE, SKEWED, SYMMETRIC, Disguise, Task, play
from symtrail.group import Group
from symtrail.spaces import Layout
from symtrail_server.groups import GroupFinder

READ_EVERY = 50  # steps
GIVE_UP = 400_000  # steps without a first goal
VARIANTS = ("random", "disguised", "learner")


@dataclass
class Run:
    """The group that was served after each piece of play, with steps counted from `start`."""

    truth: Group | None
    history: list[tuple[int, Group | None]]
    start: int
    first_evidence: int | None

    @property
    def found_at(self) -> int | None:
        """When the whole group was first served, if it still was at the end."""
        if self.truth is None or self.history[-1][1] != self.truth:
            return None
        return next(step for step, group in self.history if group == self.truth) - self.start

    @property
    def false_at_end(self) -> bool:
        return self._is_false(self.history[-1][1])

    @property
    def ever_false(self) -> bool:
        return any(self._is_false(group) for _, group in self.history)

    @property
    def retracted_after(self) -> int | None:
        """Steps from the first evidence until the group was gone for good."""
        served = [index for index, (_, group) in enumerate(self.history) if group]
        if not served or self.first_evidence is None or self.history[-1][1]:
            return None
        return self.history[served[-1] + 1][0] - self.first_evidence

    def _is_false(self, group: Group | None) -> bool:
        return group is not None and not (self.truth and group <= self.truth)


def pieces(task: Task, env: gym.Env, seed: int, learner: bool) -> Iterator[tuple[tuple, int, int]]:
    """Pieces of episodes until the deadline, each with the steps so far and the clock's start."""
    steps, start = 0, None if task.from_first_goal else 0
    for observations, actions, rewards, terminated in play(env, seed, learner * task.steps // 2):
        for first in range(0, len(actions), READ_EVERY):
            deadline = GIVE_UP if start is None else start + task.steps
            last = min(first + READ_EVERY, len(actions), first + deadline - steps)
            if last == first:
                return
            ended = terminated and last == len(actions)
            steps += last - first
            if start is None and ended:
                start = steps
            piece = observations[first : last + 1], actions[first:last], rewards[first:last], ended
            yield piece, steps, start or 0


def run(task: Task, variant: str, seed: int, stop_early: bool = False) -> Run:
    env = task.make(seed)
    truth = task.group or getattr(env.unwrapped, "group", None)
    if variant == "disguised":
        env = Disguise(env, seed)
        truth = truth and env.disguised(truth)
    history: list[tuple[int, Group | None]] = []
    clock = 0
    with symtrail.connect() as client:
        detector = client.detector("benchmark", env.observation_space, env.action_space)
        for piece, steps, start in pieces(task, env, seed, variant == "learner"):
            detector.add_episode(*piece)
            group, clock = detector.group(), start
            if not history or group != history[-1][1]:
                history.append((steps, group))
            if stop_early and group and group == truth:
                break
    return Run(truth, history, clock, getattr(env.unwrapped, "first_evidence", None))


def summary(values: list[int | None]) -> str:
    known = [value for value in values if value is not None]
    return f"median {statistics.median(known):,.0f}, worst {max(known):,}" if known else "never"


def report(name: str, task: Task, variant: str, seeds: range, stop_early: bool) -> str:
    runs = [run(task, variant, seed, stop_early and name in SYMMETRIC) for seed in seeds]
    if name in LATE:
        shown = [one for one in runs if (one.first_evidence or task.steps) <= task.steps - 1000]
        delays = [one.retracted_after for one in shown]
        in_time = sum(delay is not None and delay <= 1000 for delay in delays)
        return f"retracted within 1,000 steps in {in_time}/{len(shown)} ({summary(delays)})"
    line = (
        f"false at the end in {sum(one.false_at_end for one in runs)}/{len(runs)}, "
        f"at any time in {sum(one.ever_false for one in runs)}"
    )
    if runs[0].truth is None:
        return line
    times = [one.found_at for one in runs]
    found = sum(step is not None for step in times)
    return f"whole group in {found}/{len(runs)} ({summary(times)}); {line}"


def cartpole_seconds() -> float:
    """CPU time to play 2,000 random CartPole steps, the unit of the time targets."""
    env, times = gym.make("CartPole-v1"), []
    for seed in range(5):
        env.reset(seed=seed)
        actions = np.random.default_rng(seed).integers(2, size=2000).tolist()
        began = time.process_time()
        for action in actions:
            if env.step(action)[2]:
                env.reset()
        times.append(time.process_time() - began)
    return statistics.median(times)


def inference_seconds(task: Task, seed: int) -> float:
    """CPU time of one search from scratch on all of a run's steps, without the pairs."""
    env = task.make(seed)
    layout = Layout(env.observation_space)
    finder = GroupFinder(layout, int(env.action_space.n))
    for (observations, actions, rewards, ended), _, _ in pieces(task, env, seed, learner=False):
        steps = np.arange(len(actions))
        terminated = (steps == steps[-1]) & ended
        finder.observe(layout.flatten(observations), steps, actions, rewards, terminated)
    began = time.process_time()
    finder.infer(finder.snapshot())
    return time.process_time() - began


def main() -> None:
    tasks = SYMMETRIC | SKEWED | LATE
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seeds", type=int, default=20, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--time", action="store_true", help="time one inference per task instead")
    parser.add_argument(
        "--stop-early",
        action="store_true",
        help="end a symmetric task's run once its group is found",
    )
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.time:
        inference_seconds(SYMMETRIC["CartPole"], 0)  # loads SciPy
        unit = cartpole_seconds()
        print(f"2,000 CartPole steps take {unit * 1000:.1f} ms")
        for name in options.tasks:
            worst = max(inference_seconds(tasks[name], seed) for seed in seeds)
            print(f"{name:24}{worst * 1000:6.0f} ms at worst, {worst / unit:.1f}×", flush=True)
        return
    for name in options.tasks:
        for variant in options.variants:
            line = report(name, tasks[name], variant, seeds, options.stop_early)
            print(f"{name:24}{variant:11}{line}", flush=True)


if __name__ == "__main__":
    main()
