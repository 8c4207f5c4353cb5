"""The episodes that a writer has taken, but not yet made into a batch."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from symtrail.episodes import Steps
from symtrail.settings import Declaration

AppendIfValid = Callable[..., bool]
"""The engine's compiled check, which only a process that embeds the engine has."""

# Places in the marks of a `Pending`. The pieces follow, each as its length << 2 | its ending.
STEPS, PIECES, WIDTH, LOW, HIGH, FIRST_ACTION, LAST_ACTION, FIRST_PIECE = range(8)

_INT64, _FLOAT32, _FLOAT64 = map(np.dtype, (np.int64, np.float32, np.float64))


class Pending:
    """Copies of pieces, end to end, of up to `most_steps` steps each. Callers hold `lock`."""

    def __init__(
        self, declaration: Declaration, most_steps: int, append_if_valid: AppendIfValid | None
    ) -> None:
        layout, space = declaration.layout, declaration.layout.space
        self.lock = threading.RLock()
        self._potentials: ndarray | None = None
        self._allocate((most_steps + 1, layout.width), layout.dtype)
        # One array, since each argument of a compiled call takes as long as checking 100 steps.
        self._marks = marks = np.zeros(FIRST_PIECE + most_steps, _INT64)
        marks[WIDTH], marks[FIRST_ACTION] = layout.width, declaration.action_start
        marks[LAST_ACTION] = declaration.action_start + declaration.n_actions - 1
        marks[LOW] = 1  # an empty range stands for all finite numbers
        if isinstance(space, spaces.Discrete):
            marks[LOW], marks[HIGH] = space.start, int(space.start) + int(space.n) - 1
        elif not (isinstance(space, spaces.Box) and space.dtype in (_FLOAT32, _FLOAT64)):
            append_if_valid = None  # other spaces have more to check than one range
        self.append_if_valid = append_if_valid
        self._dtype, self._shape = layout.dtype, layout.leaves[0].shape
        self.clear()

    def __len__(self) -> int:
        return self._marks.item(PIECES)

    def has_room(self, length: int) -> bool:
        return self._marks.item(STEPS) + len(self) + length < len(self._observations)

    def add(self, steps: Steps, ending: int) -> None:
        observations, actions, rewards, potentials = steps
        start, pieces, marks = self._marks.item(STEPS), len(self), self._marks
        stop = start + len(actions)
        rows = slice(start + pieces, stop + pieces + 1)
        self._observations[rows] = observations
        self._actions[start:stop], self._rewards[start:stop] = actions, rewards
        if potentials is not None:
            if self._potentials is None:  # potentials of zero leave the others' rewards as they are
                self._potentials = np.zeros(len(self._observations), _FLOAT32)
            self._potentials[rows] = potentials
        marks[FIRST_PIECE + pieces] = len(actions) << 2 | ending
        marks[STEPS], marks[PIECES] = stop, pieces + 1

    def add_if_plain(self, observations: Any, actions: Any, rewards: Any, ending: int) -> bool:
        """Takes an unchecked episode if it is valid, fits, and is in arrays of the usual types."""
        if not (
            type(observations) is type(actions) is type(rewards) is ndarray
            and observations.dtype is self._dtype
            and actions.dtype is _INT64
            and (rewards.dtype is _FLOAT64 or rewards.dtype is _FLOAT32)
            and actions.ndim == rewards.ndim == 1
            and (observations.shape[1:] == self._shape if self._shape else observations.ndim == 1)
        ):
            return False
        flat = observations.ravel() if self._shape else observations
        with self.lock:
            append = self.append_if_valid
            return append is not None and append(
                flat,
                actions,
                rewards,
                ending,
                self._flat,
                self._actions,
                self._rewards,
                self._marks,
            )

    def take(self) -> tuple[Steps, ndarray, ndarray]:
        """Gives up the columns, the lengths and the endings, and is then empty."""
        steps, pieces = self._marks.item(STEPS), self._marks[FIRST_PIECE:][: len(self)]
        rows, lengths, endings = steps + len(pieces), pieces >> 2, pieces & 3
        potentials = None if self._potentials is None else self._potentials[:rows].copy()
        columns = self._observations[:rows], self._actions[:steps], self._rewards[:steps]
        if rows > 0.9 * len(self._observations):  # a view of less would hold memory in vain
            self._allocate(self._observations.shape, self._dtype)
        else:
            columns = columns[0].copy(), columns[1].copy(), columns[2].copy()
        self.clear()
        return (*columns, potentials), lengths, endings

    def clear(self) -> None:
        self._marks[STEPS] = self._marks[PIECES] = 0
        self._potentials = None

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._observations = np.empty(shape, dtype)
        self._actions, self._rewards = np.empty(shape[0], _INT64), np.empty(shape[0], _FLOAT32)
        self._flat = self._observations.reshape(-1)
