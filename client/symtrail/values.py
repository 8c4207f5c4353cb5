"""What a detector answers with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symtrail.settings import Settings


@dataclass(frozen=True, eq=False)
class Pairs:
    """Columns of symmetric pairs: key i is (observations[i], actions[i]).

    Observations of a Tuple or Dict space come as a tuple or dict of arrays, as from a vector env.
    """

    observations: Any
    actions: np.ndarray
    partner_observations: Any
    partner_actions: np.ndarray
    scores: np.ndarray
    """chi or normalized, whichever the rule compares with its threshold; 1 for a group's image."""
    rows: np.ndarray | None = None
    """From `partners`: the position in the request of the key that each pair belongs to."""
    action_start: int = 0
    """Subtract it from an action to get its column of Q values."""
    revision: int = 0

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True, eq=False)
class Visits:
    """Keys, and how often each was visited."""

    observations: Any
    actions: np.ndarray
    visits: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)


@dataclass(frozen=True, eq=False)
class Similarity:
    """Scores of key pairs. A key that was never counted has 0 visits and scores 0."""

    chi: np.ndarray
    normalized: np.ndarray
    visits: np.ndarray
    partner_visits: np.ndarray


@dataclass(frozen=True)
class Info:
    """A detector's state. Figures about pairs and the group are those of `revision`."""

    name: str
    settings: Settings
    episodes: int
    steps: int
    keys: int
    untracked_steps: int
    """Steps whose key found no room under `max_keys`. They still inform the group."""
    counts: int
    """Distinct (key, longest trail) entries."""
    memory_bytes: int
    revision: int
    refreshed_steps: int
    """How many steps the revision reflects."""
    pairs: int
    """Exact up to about a million, and estimated beyond."""
    pairs_note: str
    """Why pairs are withheld or doubtful, and what would help. Empty if there is nothing to say."""
    group_order: int
    """0 without a confirmed group."""
    group_note: str
    retractions: int
