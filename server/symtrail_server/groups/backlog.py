"""Gathers small batches, because sampling a batch has a fixed cost of some 100 µs."""

from typing import NamedTuple

import numpy as np

MAX_BYTES = 1 << 20
MAX_BATCHES = 512


class Steps(NamedTuple):
    """Step i leads from `observations[rows[i]]` to the row after it."""

    observations: np.ndarray
    rows: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.observations.nbytes + 21 * len(self.rows)


class Backlog:
    """Copies of batches that wait to be joined into one."""

    def __init__(self) -> None:
        self._batches: list[Steps] = []
        self._rows = 0
        self.nbytes = 0

    def has_room_for(self, steps: Steps) -> bool:
        return self.nbytes + steps.nbytes <= MAX_BYTES and len(self._batches) < MAX_BATCHES

    def add(self, steps: Steps) -> None:
        observations, rows, actions, rewards, terminated = steps
        rest = actions.copy(), rewards.copy(), terminated.copy()
        self._batches.append(Steps(observations.copy(), rows + np.int64(self._rows), *rest))
        self._rows += len(observations)
        self.nbytes += steps.nbytes

    def drain(self) -> Steps | None:
        batches, self._batches, self._rows, self.nbytes = self._batches, [], 0, 0
        return Steps(*map(np.concatenate, zip(*batches, strict=True))) if batches else None
