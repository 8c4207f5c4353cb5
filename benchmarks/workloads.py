"""Episodes for the speed benchmarks, played by a random policy, many at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from symtrail import Detector
from symtrail.envs.grid import Grid

SETTINGS = {"rule": "chi", "threshold": 0.8, "min_visits": 5, "min_length": 1, "max_length": 5}


@dataclass
class Workload:
    """Row e holds episode e, of which the first `lengths[e]` steps count."""

    n_states: int
    n_actions: int
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray

    def episodes(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for row, length in enumerate(self.lengths.tolist()):
            yield (
                self.states[row, : length + 1],
                self.actions[row, :length],
                self.rewards[row, :length],
            )


def add_all(detector: Detector, episodes: list) -> None:
    for episode in episodes:
        detector.add_episode(*episode)
    detector.flush()


def _play(
    starts: np.ndarray, n_actions: int, length: int, step: Callable, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    states = np.empty((len(starts), length + 1), np.int64)
    actions = random.integers(n_actions, size=(len(starts), length))
    rewards = np.empty(actions.shape)
    states[:, 0] = starts
    for time in range(length):
        states[:, time + 1], rewards[:, time] = step(states[:, time], actions[:, time])
    return states, actions, rewards


def grid(steps: int = 1_000_000, length: int = 200, seed: int = 0) -> Workload:
    """The 13×13 shaped grid with 10% slip. The goal leads to a new start, so episodes are full."""
    random, table = np.random.default_rng(seed), Grid(13).P
    starts = np.array(list(table))
    moves = np.zeros((169, 4, 4))
    moves[starts] = [table[cell][0] for cell in starts]

    def step(cells: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slipped = random.random(len(cells)) < 0.1
        taken = np.where(slipped, random.integers(4, size=len(cells)), actions)
        _, reached, rewards, ended = moves[cells, taken].T
        return np.where(ended, random.choice(starts, len(cells)), reached), rewards

    count = steps // length
    played = _play(random.choice(starts, count), 4, length, step, random)
    return Workload(169, 4, *played, np.full(count, length))


def wide(steps: int = 5_000_000, length: int = 50, seed: int = 0, half: int = 25_000) -> Workload:
    """Two mirrored copies of a random MDP, with 16 reward values and 5% reward noise."""
    return _mirrored(steps, length, seed, np.ones(half), zero_share=0)


def zipf(steps: int = 5_000_000, length: int = 50, seed: int = 0, half: int = 25_000) -> Workload:
    """`wide`, with heavy-tailed visits and 80% zero rewards."""
    return _mirrored(steps, length, seed, np.arange(1, half + 1) ** -0.5, zero_share=0.8)


def _mirrored(
    steps: int, length: int, seed: int, popularity: np.ndarray, zero_share: float
) -> Workload:
    random, half = np.random.default_rng(seed), len(popularity)
    chances = popularity / popularity.sum()
    successors = random.choice(half, (half, 2), p=chances)

    def draw_rewards(shape: tuple[int, ...]) -> np.ndarray:
        return random.integers(1, 17, shape) * (random.random(shape) >= zero_share)

    payoffs = draw_rewards((half, 2))

    def step(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        copy, state = np.divmod(states, half)
        noisy = random.random(len(states)) < 0.05
        rewards = np.where(noisy, draw_rewards(states.shape), payoffs[state, actions ^ copy])
        return successors[state, actions ^ copy] + half * copy, rewards

    count = steps // length
    starts = random.choice(half, count, p=chances) + half * random.integers(2, size=count)
    return Workload(2 * half, 2, *_play(starts, 2, length, step, random), np.full(count, length))


WORKLOADS = {"grid": grid, "wide": wide, "zipf": zipf}
