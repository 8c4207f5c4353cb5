"""Transition counts: where each key led, and what it paid on the way."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symtrail_server.counts.steps import Steps, plain
from symtrail_server.counts.table import ABSENT, RowTable, grown, resident_bytes
from symtrail_server.jit import kernel

# Successors that are not states.
UNTRACKED, TERMINAL = ABSENT, -2


class Outcomes(NamedTuple):
    """One entry per distinct (key, successor), with the rewards as the learner saw them."""

    keys: np.ndarray
    successors: np.ndarray
    counts: np.ndarray
    reward_sums: np.ndarray
    reward_squares: np.ndarray


class TransitionCounts:
    def __init__(self) -> None:
        self._outcomes = RowTable(1)  # key << 32 | successor − TERMINAL
        self._sums = np.zeros((0, 3))

    @property
    def nbytes(self) -> int:
        return self._outcomes.nbytes + resident_bytes(self._sums, self._outcomes.size)

    def state(self) -> dict[str, np.ndarray]:
        sums = self._sums[: self._outcomes.size].copy()
        return {"outcomes": self._outcomes.rows, "outcome_sums": sums}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._outcomes.load(state["outcomes"])
        self._sums = plain(state["outcome_sums"])

    def add(self, steps: Steps, keys: np.ndarray, states: np.ndarray) -> None:
        """`keys` has one entry per step, and `states` one per observation."""
        outcomes = self._outcomes.number_words(_words(keys, states, steps.rows, steps.terminated))
        self._sums = grown(self._sums, self._outcomes.size)
        _count(outcomes, steps.rewards, self._sums)

    def outcomes(self) -> Outcomes:
        """A copy of the counts."""
        keys, successors = np.divmod(self._outcomes.rows[:, 0], 1 << 32)
        return Outcomes(keys, successors + TERMINAL, *self._sums[: len(keys)].T.copy())


@kernel
def _words(
    keys: np.ndarray, states: np.ndarray, rows: np.ndarray, terminated: np.ndarray
) -> np.ndarray:
    words = np.empty(len(keys), np.int64)
    for step in range(len(keys)):
        successor = TERMINAL if terminated[step] else states[np.uint64(rows[step] + 1)]
        words[step] = keys[step] << 32 | successor - TERMINAL
    return words


@kernel
def _count(outcomes: np.ndarray, rewards: np.ndarray, sums: np.ndarray) -> None:
    for step in range(len(outcomes)):
        if outcomes[step] != ABSENT:
            outcome, reward = np.uint64(outcomes[step]), np.float64(rewards[step])
            sums[outcome, 0] += 1
            sums[outcome, 1] += reward
            sums[outcome, 2] += reward * reward
