"""A ring of recent steps, sampled as n-step transitions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symtrail.spaces import Layout

MAX_BYTES = 2 << 30
_COLUMNS = ("rows", "next_rows", "actions", "rewards", "terminated", "continued")


class Transitions(NamedTuple):
    """The target for Q(rows, actions) is `returns + discounts * V(next_rows)`."""

    rows: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    next_rows: np.ndarray
    lengths: np.ndarray


class Replay:
    """Holds the last `capacity` steps, or as many as fit in `MAX_BYTES`."""

    def __init__(self, layout: Layout, capacity: int) -> None:
        self.capacity = min(capacity, MAX_BYTES // (2 * layout.row_bytes))
        self.added = 0
        self.rows = np.zeros((self.capacity, layout.width), layout.dtype)
        self.next_rows = np.zeros(self.rows.shape, layout.dtype)
        self.actions = np.zeros(self.capacity, np.int64)
        self.rewards = np.zeros(self.capacity)
        self.terminated = np.zeros(self.capacity, bool)
        self.continued = np.zeros(self.capacity, bool)
        """Whether a return may run on into the next slot."""

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(
        self,
        row: np.ndarray,
        action: int,
        reward: float,
        next_row: np.ndarray,
        terminated: bool,
        continues: bool,
    ) -> None:
        """`continues` says that returns from the previous step may include this one."""
        slot = self.added % self.capacity
        self.continued[slot - 1] = continues
        self.rows[slot], self.actions[slot], self.rewards[slot] = row, action, reward
        self.next_rows[slot], self.terminated[slot] = next_row, terminated
        self.continued[slot] = False
        self.added += 1

    def latest(self, count: int) -> np.ndarray:
        """The slots of the last `count` steps."""
        return np.arange(self.added - min(count, len(self)), self.added) % self.capacity

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random slots. A step's chance grows linearly from the oldest to the newest."""
        ranks = (np.sqrt(rng.random(count)) * len(self)).astype(np.int64)
        return (self.added - len(self) + ranks) % self.capacity

    def transitions(self, slots: np.ndarray, n_steps: int, gamma: float) -> Transitions:
        """Returns over up to `n_steps`. They bootstrap unless the episode terminated."""
        last, returns, discounts = slots, self.rewards[slots], np.full(len(slots), gamma)
        for _ in range(n_steps - 1):
            going = self.continued[last]
            last = (last + going) % self.capacity
            returns += going * discounts * self.rewards[last]
            discounts[going] *= gamma
        discounts[self.terminated[last]] = 0
        lengths = (last - slots) % self.capacity + 1
        return Transitions(
            self.rows[slots], self.actions[slots], returns, discounts, self.next_rows[last], lengths
        )

    def state_dict(self) -> dict[str, Tensor]:
        slots = self.latest(self.capacity)
        return {name: torch.from_numpy(getattr(self, name)[slots]) for name in _COLUMNS}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.added = len(state["rows"])
        for name in _COLUMNS:
            getattr(self, name)[: self.added] = state[name].numpy()
