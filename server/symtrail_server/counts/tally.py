"""All that a detector has counted."""

from collections.abc import Mapping

import numpy as np

from symtrail.episodes import CONTINUES, Batch
from symtrail.settings import Declaration
from symtrail.values import Similarity
from symtrail_server.counts.keys import Keys
from symtrail_server.counts.steps import Steps
from symtrail_server.counts.table import ABSENT
from symtrail_server.counts.trails import TrailCounts
from symtrail_server.counts.transitions import TransitionCounts
from symtrail_server.jit import kernel


class Tally:
    def __init__(self, declaration: Declaration) -> None:
        self.keys = Keys(declaration)
        self.trails = TrailCounts(declaration.settings)
        self.transitions = TransitionCounts()
        self.episodes = self.steps = self.untracked_steps = 0

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.trails.nbytes + self.transitions.nbytes

    def state(self) -> dict[str, np.ndarray]:
        """Arrays that later episodes leave as they are, from which `restore` goes on."""
        totals = {"totals": np.array([self.episodes, self.steps, self.untracked_steps])}
        return totals | self.keys.state() | self.trails.state() | self.transitions.state()

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """For a new tally of the same declaration. It takes the arrays over."""
        self.episodes, self.steps, self.untracked_steps = state["totals"].tolist()
        for part in (self.keys, self.trails, self.transitions):
            part.restore(state)

    def add(self, batch: Batch, steps: Steps) -> None:
        states = self.keys.add_states(batch.observations)
        keys = self.keys.add(states, steps)
        self.trails.add(batch, steps, keys, len(self.keys))
        self.transitions.add(steps, keys, states)
        self.episodes += int(np.count_nonzero(batch.lengths[batch.endings != CONTINUES]))
        self.steps += len(keys)
        if self.keys.is_full:
            self.untracked_steps += int(np.count_nonzero(keys == ABSENT))

    def similarity(self, keys: np.ndarray, partners: np.ndarray) -> Similarity:
        """Both scores for pairs of key numbers, of which any may be ABSENT."""
        both = np.stack([keys, partners])
        seen = both != ABSENT
        visits, totals = np.zeros(both.shape, np.int64), np.zeros(both.shape)
        visits[seen] = self.trails.visits[both[seen]]
        totals[seen] = self.trails.totals[both[seen]]
        scored = totals.all(axis=0)
        distinct, rows = np.unique(both[:, scored], return_inverse=True)
        scores = np.zeros(both.shape)
        scores[:, scored] = _scores(
            *self.trails.rows(distinct), rows.ravel(), totals[:, scored].ravel()
        )
        return Similarity(scores[0], scores[1], visits[0], visits[1])


@kernel
def _scores(
    starts: np.ndarray,
    trails: np.ndarray,
    counts: np.ndarray,
    n_trails: int,
    rows: np.ndarray,
    totals: np.ndarray,
) -> np.ndarray:
    """chi and normalized between the first half of `rows` and the second."""
    n = len(rows) // 2
    scores = np.empty((2, n))
    offset_of = np.empty(n_trails, np.uint32)  # never cleared: a stale entry fails the test below
    for pair in range(n):
        x, y, total_x, total_y = rows[pair], rows[n + pair], totals[pair], totals[n + pair]
        for at in range(starts[x], starts[x + 1]):
            offset_of[trails[at]] = at - starts[x]
        shared = shares = 0.0
        for at in range(starts[y], starts[y + 1]):
            twin = starts[x] + offset_of[trails[at]]
            if twin < starts[x + 1] and trails[twin] == trails[at]:
                shared += min(counts[twin], counts[at])
                shares += min(counts[twin] * total_y, counts[at] * total_x)
        scores[0, pair] = shared / np.sqrt(total_x * total_y)
        scores[1, pair] = shares / (total_x * total_y)
    return scores
