"""The tasks of `benchmarks.agents`, and how a greedy policy is scored on each."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

from symtrail.agents.evaluation import mean_return
from symtrail.envs import predator_prey as prey
from symtrail.envs.grid import MOVES, Grid

Policy = Callable[[np.ndarray], np.ndarray]
GAMMA = 0.99


@dataclass(frozen=True)
class Task:
    """A run lasts until it has both reached `threshold` and passed `final_steps`, or to `cap`."""

    env_id: str
    threshold: float
    final_steps: int
    cap: int
    episodes: int = 10
    # The most that an episode can still earn after t steps, to drop a hopeless evaluation early.
    ceiling: Callable[[int], float] = lambda t: math.inf
    arguments: dict[str, Any] = field(default_factory=dict)
    stride: ClassVar[int] = 100

    def make(self) -> gym.Env:
        return gym.make(self.env_id, **self.arguments)

    def scorer(self, seed: int) -> Callable[[Policy, float], float]:
        """`score(policy, floor)`: the mean return, or −inf once it must end below `floor`."""
        envs = [self.make() for _ in range(self.episodes)]

        def score(policy: Policy, floor: float) -> float:
            def hopeless(total: float, running: int, steps: int) -> bool:
                return total + running * self.ceiling(steps) < floor * len(envs)

            first_seed = 1_000_000 + 1000 * seed
            return mean_return(lambda seen: policy(np.stack(seen)), envs, first_seed, hopeless)

        return score


class ExactTask(Task):
    """Scored on the true model: the policy's mean discounted value, as a share of the optimum."""

    stride = 20  # these are solved within a few hundred steps, and scoring is cheap

    def scorer(self, seed: int) -> Callable[[Policy, float], float]:
        env = self.make().unwrapped
        table, observations = _grid_model(env) if isinstance(env, Grid) else _prey_model()
        starts, n, n_actions = list(table), len(observations), env.action_space.n
        moves, rewards = np.zeros((n, n_actions, n)), np.zeros((n, n_actions))
        for state, action in itertools.product(starts, range(n_actions)):
            for chance, reached, reward, terminated in table[state][action]:
                moves[state, action, reached] += chance * (not terminated)
                rewards[state, action] += chance * reward

        def values(actions: np.ndarray) -> np.ndarray:
            chosen = np.arange(n), actions
            return np.linalg.solve(np.eye(n) - GAMMA * moves[chosen], rewards[chosen])

        best = np.zeros(n)
        for _ in range(30):  # policy iteration
            best = values((rewards + GAMMA * moves @ best).argmax(1))
        optimum = best[starts].sum()
        return lambda policy, floor: float(values(policy(observations))[starts].sum() / optimum)


def _grid_model(grid: Grid) -> tuple[dict, np.ndarray]:
    cells = np.arange(grid.size**2)
    coordinates = np.stack(np.divmod(cells, grid.size), 1).astype(np.float32)
    # Shaping adds a constant to every policy's value, which would hide a policy's faults.
    unshaped = type(grid)(grid.size, grid.slip, "goal", goal=grid.goal)
    return unshaped.P, coordinates if grid.observation_space.shape else cells


def _prey_model() -> tuple[dict, np.ndarray]:
    size, centre = prey.SIZE, prey.SIZE**2 // 2

    def shifted(cell: int, down: int, right: int) -> int:
        return (cell // size + down) % size * size + (cell + right) % size

    def outcomes(cell: int) -> list[tuple]:
        wander = prey.PREY_MOVE_CHANCE * (cell != centre)
        ends = [(1 - wander, cell)] + [(wander / 4, shifted(cell, *move)) for move in MOVES]
        rewards = prey.STEP_REWARD, prey.CAPTURE_REWARD
        return [(chance, end, rewards[end == centre], end == centre) for chance, end in ends]

    table = {
        cell: [outcomes(shifted(cell, -down, -right)) for down, right in ((0, 0), *MOVES)]
        for cell in range(size**2)
        if cell != centre
    }
    cells = np.eye(size**2, dtype=np.float32).reshape(-1, 1, size, size)
    return table, cells.repeat(prey.CELL_PIXELS, 2).repeat(prey.CELL_PIXELS, 3)


class LopsidedCartPole(CartPoleEnv):
    """CartPole whose push to the right is 5% stronger, which leaves it no symmetry."""

    def step(self, action: int) -> Any:
        self.force_mag = 10.5 if action else 10.0
        return super().step(action)


class WalledGrid(Grid):
    """A wall along one side of the goal, so that most of what the agent sees looks symmetric."""

    def _move(self, cell: int, move: int) -> tuple[int, float, bool]:
        outcome = super()._move(cell, move)
        row, column = divmod(outcome[0], self.size)
        blocked = row == self.goal[0] - 1 and -2 <= column - self.goal[1] <= 1
        return (cell, 0.0, False) if blocked else outcome


gym.register("LopsidedCartPole-v0", LopsidedCartPole, max_episode_steps=500)
gym.register("WalledGrid-v0", WalledGrid, max_episode_steps=200)

_SPARSE = {"observation": "coordinates", "reward": "goal"}

TASKS = {
    "cartpole": Task("CartPole-v1", 475, 6_000, 50_000, ceiling=lambda t: 500 - t),
    "acrobot": Task("Acrobot-v1", -100, 8_000, 30_000, ceiling=lambda t: 0),
    "grid": ExactTask(
        "symtrail/Grid-v0", 0.95, 3_000, 20_000, arguments={"observation": "coordinates"}
    ),
    "prey": ExactTask("symtrail/PredatorPrey-v0", 0.95, 2_000, 30_000),
    "sparse-grid": ExactTask("symtrail/Grid-v0", 0.95, 0, 20_000, arguments=_SPARSE),
    "off-centre": ExactTask(
        "symtrail/Grid-v0", 0.95, 0, 20_000, arguments=_SPARSE | {"goal": (2, 3)}
    ),
    "walled": ExactTask("WalledGrid-v0", 0.95, 0, 20_000, arguments=_SPARSE),
    "index-grid": ExactTask("symtrail/Grid-v0", 0.95, 0, 30_000, arguments={"size": 13}),
    "lopsided": Task("LopsidedCartPole-v0", 475, 0, 20_000, ceiling=lambda t: 500 - t),
    "car": Task("MountainCar-v0", -110, 0, 20_000, ceiling=lambda t: 0),
    "lander": Task("LunarLander-v3", 200, 10_000, 40_000, ceiling=lambda t: 350),
}
