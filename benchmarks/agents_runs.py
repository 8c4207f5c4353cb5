"""One timed run of one learner on one task, for `benchmarks.agents`."""

import math
import time
from dataclasses import replace
from typing import Any

from stable_baselines3 import DQN as StockDQN

from benchmarks.agents_tasks import TASKS, Policy, Task
from symtrail import Group
from symtrail.agents import DQN
from symtrail.sb3 import SymDQN

FINAL_RETURN_SEEDS = 10  # later seeds stop at the threshold, which takes a third of the time

_WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
# From rl_zoo3 2.9.2, hyperparams/dqn.yml. `steps` is its n_timesteps, which sets the ε schedule.
_ZOO_CARTPOLE = _WIDE | {
    "steps": 50_000,
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
}
_ZOO_ACROBOT_AND_LANDER = _WIDE | {
    "steps": 100_000,
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
}
# The Zoo has none for these two. Each is the best of 5 to 11 settings tried on that task alone.
_TUNED = {
    "steps": 50_000,
    "batch_size": 64,
    "buffer_size": 50_000,
    "learning_starts": 100,
    "train_freq": 4,
    "gradient_steps": 4,
    "exploration_final_eps": 0.1,
}
_TUNED_GRID = {"learning_rate": 3e-3, "target_update_interval": 1000, "exploration_fraction": 0.01}
_TUNED_PREY = {"learning_rate": 1e-3, "target_update_interval": 50, "exploration_fraction": 0.04}
SB3_SETTINGS: dict[str, dict[str, Any]] = {
    "cartpole": _ZOO_CARTPOLE,
    "acrobot": _ZOO_ACROBOT_AND_LANDER,
    "lander": _ZOO_ACROBOT_AND_LANDER,
    "grid": _TUNED | _TUNED_GRID,
    "prey": _TUNED | _TUNED_PREY | _WIDE,
}


class Referee:
    """Scores the greedy policy every `stride` steps or 5%, and keeps that time off the clock."""

    def __init__(self, task: Task, seed: int) -> None:
        self._task = task if seed < FINAL_RETURN_SEEDS else replace(task, final_steps=0)
        self._score = task.scorer(seed)
        self._due = task.stride
        self._started = time.process_time()
        self.result: dict[str, Any] = dict.fromkeys(("steps", "seconds", "final", "group"))

    def go_on(self, steps: int, policy: Policy, group: Group | None) -> bool:
        task, result = self._task, self.result
        if group and not result["group"]:
            result["group"] = steps
        paused = time.process_time()
        if result["steps"] is None and steps >= self._due:
            self._due += task.stride * max(1, self._due // (20 * task.stride))
            result["seconds"] = round(paused - self._started, 2)
            if self._score(policy, task.threshold) >= task.threshold:
                result["steps"] = steps
        if steps == task.final_steps:
            result["final"] = round(self._score(policy, -math.inf), 3)
        self._started += time.process_time() - paused
        return steps < (task.final_steps if result["steps"] else task.cap)


def run_sb3(task: Task, settings: dict[str, Any], seed: int, symmetric: bool) -> dict[str, Any]:
    settings = dict(settings)
    steps, referee = settings.pop("steps"), Referee(task, seed)
    algorithm = SymDQN if symmetric else StockDQN
    model = algorithm("MlpPolicy", task.make(), seed=seed, device="cpu", **settings)

    def go_on(*_: Any) -> bool:
        return model.num_timesteps % task.stride > 0 or referee.go_on(
            model.num_timesteps,
            lambda observations: model.predict(observations, deterministic=True)[0],
            getattr(model, "group", None),
        )

    model.learn(steps, go_on)
    return referee.result


def run_bundled(task: Task, symmetry: str, seed: int) -> dict[str, Any]:
    referee = Referee(task, seed)
    with DQN(task.make(), symmetry, seed) as agent:
        while referee.go_on(agent.learn(task.stride).steps, agent.predict, agent.group):
            pass
    return referee.result


def run(name: str, learner: str, seed: int) -> dict[str, Any]:
    """`steps` and `seconds` to the threshold, `final` return, and when a `group` came."""
    task = TASKS[name]
    if learner in ("sb3", "symdqn"):
        return run_sb3(task, SB3_SETTINGS[name], seed, learner == "symdqn")
    return run_bundled(task, learner, seed)
