"""Numbers for states and for keys, which are state-action pairs."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from symtrail.settings import Declaration
from symtrail_server.counts.steps import Steps, plain
from symtrail_server.counts.table import RowTable, grown, resident_bytes
from symtrail_server.jit import kernel

# Images reach this long before they reach `max_keys`.
MAX_STATE_BYTES = 1 << 30
_SPARE_STATES = 65_536


class Keys:
    """Admits keys first come, first served, so that the counts of an admitted key are whole."""

    def __init__(self, declaration: Declaration) -> None:
        self._layout = layout = declaration.layout
        self._n_actions = declaration.n_actions
        self._is_index = isinstance(layout.space, spaces.Discrete) and layout.space.start >= 0
        self._quanta = _quanta(declaration)
        key_bytes = layout.row_bytes if self._quanta is None else 8 * layout.width
        n_words = -(-key_bytes // 8)
        # With a quantum, a state is served as the first real observation that fell into it.
        self._examples = np.zeros((0, layout.width), layout.dtype)
        state_bytes = 8 * n_words + (0 if self._quanta is None else layout.row_bytes)
        max_keys = declaration.settings.max_keys
        # An episode's last observation is a state that may never be part of a key.
        most = min(2 * max_keys + _SPARE_STATES, MAX_STATE_BYTES // state_bytes)
        self._states = RowTable(n_words, most)
        self._keys = RowTable(1, max_keys)

    def __len__(self) -> int:
        return self._keys.size

    @property
    def n_states(self) -> int:
        return self._states.size

    @property
    def is_full(self) -> bool:
        return any(table.size >= table.limit for table in (self._states, self._keys))

    @property
    def nbytes(self) -> int:
        examples = resident_bytes(self._examples, self.n_states)
        return self._states.nbytes + self._keys.nbytes + examples

    def state(self) -> dict[str, np.ndarray]:
        examples = self._examples[: self.n_states]
        return {"states": self._states.rows, "keys": self._keys.rows, "examples": examples}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._states.load(state["states"])
        self._keys.load(state["keys"])
        self._examples = plain(state["examples"])

    def add_states(self, observations: np.ndarray) -> np.ndarray:
        known = self._states.size
        states = self._state_numbers(observations, add=len(self) < self._keys.limit)
        if self._quanta is not None and self._states.size > known:
            new = np.flatnonzero(states >= known)
            first = new[np.unique(states[new], return_index=True)[1]]
            self._examples = grown(self._examples, self._states.size)
            self._examples[known : self._states.size] = observations[first]
        return states

    def add(self, states: np.ndarray, steps: Steps) -> np.ndarray:
        """Each step's key number, or ABSENT where its state is or where there is no room."""
        return self._keys.number_small(_words(states, steps.rows, steps.actions, self._n_actions))

    def find(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        states = self._state_numbers(observations, add=False)
        return self._keys.number_small(states * self._n_actions + actions, add=False)

    def parts(self, keys: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The keys' state numbers, and their actions counted from 0."""
        return np.divmod(self._keys.rows[keys, 0], self._n_actions)

    @property
    def observations(self) -> np.ndarray:
        """One row per state. It stays valid as more arrive."""
        if self._quanta is not None:
            return self._examples[: self.n_states]
        return self._states.rows.view(self._layout.dtype)[:, : self._layout.width]

    def _state_numbers(self, observations: np.ndarray, add: bool) -> np.ndarray:
        if self._quanta is not None:
            exact = self._quanta == 0
            with np.errstate(over="ignore"):
                bins = np.rint(observations / np.where(exact, 1, self._quanta))
            observations = np.where(exact, observations, bins)
        elif self._is_index:
            return self._states.number_small(plain(observations).ravel(), add=add)
        return self._states.number(as_words(observations), add=add)


@kernel
def _words(states: np.ndarray, rows: np.ndarray, actions: np.ndarray, n_actions: int) -> np.ndarray:
    words = np.empty(len(rows), np.int64)
    for step in range(len(rows)):
        words[step] = states[np.uint64(rows[step])] * n_actions + actions[step]
    return words


def as_words(rows: np.ndarray) -> np.ndarray:
    """Rows of any type as rows of 64-bit words, which are equal where the values are."""
    if rows.dtype.kind == "f":
        rows = rows + rows.dtype.type(0)  # turns −0 into 0
    row_bytes = rows.shape[1] * rows.itemsize
    if row_bytes % 8 == 0:
        return plain(rows).view(np.int64)
    words = np.zeros((len(rows), row_bytes // 8 + 1), np.int64)
    words.view(rows.dtype)[:, : rows.shape[1]] = rows
    return words


def _quanta(declaration: Declaration) -> np.ndarray | None:
    """One quantum per feature, 0 for an exact one; None if all are exact."""
    quantum = declaration.settings.observation_quantum or 0.0
    quanta = (
        np.array(quantum) if isinstance(quantum, tuple) else quantum * declaration.layout.is_float
    )
    return quanta if quanta.any() else None
