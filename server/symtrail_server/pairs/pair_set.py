"""The pairs of one revision, as key numbers: paged, sampled and looked up."""

from functools import cached_property

import numpy as np

from symtrail_server.jit import kernel
from symtrail_server.pairs.matches import Cursor, Held, Matches
from symtrail_server.pairs.search import NEAREST, Search

POOL_SIZE = 1 << 20
"""Up to this many pairs are held. Beyond that, sampling draws from a uniform sample of them."""


class PairSet:
    """Row x of `source` is key `keys[x]`. Once a search has found all pairs, they are held."""

    def __init__(self, keys: np.ndarray, source: Search | Held) -> None:
        self.keys, self._source = keys, source
        # One entry more than needed, so that unknown keys and ABSENT both clip to "no row".
        self._row_of = np.full(keys.max(initial=0) + 3, -1)
        self._row_of[keys + 1] = np.arange(len(keys))

    @classmethod
    def holding(cls, keys: np.ndarray, pairs: Matches) -> "PairSet":
        """From all the pairs among `keys`, as key numbers."""
        row_of = np.empty(keys.max() + 1, np.int64)
        row_of[keys] = np.arange(len(keys))
        rows = Matches(row_of[pairs.firsts], row_of[pairs.seconds], pairs.scores)
        return cls(keys, Held(rows, len(keys)))

    @property
    def nbytes(self) -> int:
        return self._source.nbytes

    @property
    def is_held(self) -> bool:
        return isinstance(self._source, Held)

    @property
    def count(self) -> int:
        """Exact up to POOL_SIZE, and estimated beyond."""
        pool, share = self._pool
        return round(len(pool.scores) / share)

    def page(self, cursor: Cursor, size: int) -> tuple[Matches, Cursor | None]:
        source = self._source
        matches, following = source.page(cursor, size)
        complete = cursor == (0, 0) and following is None and len(matches.scores) <= POOL_SIZE
        if complete and isinstance(source, Search):
            self._source = Held(matches, len(self.keys))
        return self._as_keys(matches), following

    def sample(self, count: int, random: np.random.Generator) -> Matches:
        """Uniform draws, with either key of a pair equally likely to come first."""
        pool = self._pool[0]
        draws = random.integers(2 * len(pool.scores), size=count if len(pool.scores) else 0)
        firsts, seconds, scores = pool.chosen(draws >> 1)
        shift = (seconds - firsts) * (draws & 1)
        return self._as_keys(Matches(firsts + shift, seconds - shift, scores))

    def partners(self, keys: np.ndarray, limit: int, turn: int) -> Matches:
        """Up to `limit` partners of each key number. `firsts` are positions in `keys`.

        A key with more partners than that gets others for another `turn`. A learner's targets
        then reach all of them, where a fixed few would leave some keys with none.
        """
        rows = self._row_of.take(keys + 1, mode="clip")
        spans = self._source.nearest(rows, max(limit, NEAREST))
        return Matches(*_take_turns(*spans, self.keys, rows, limit, turn))

    def anticipate(self, last: "PairSet") -> None:
        """Finds the partners that `last` was asked for, so that its readers need not wait."""
        if len(keys := last.keys[last._source.asked]):
            self._source.nearest(self._row_of.take(keys + 1, mode="clip"), NEAREST)

    def _as_keys(self, rows: Matches) -> Matches:
        return Matches(self.keys.take(rows.firsts), self.keys.take(rows.seconds), rows.scores)

    @cached_property
    def _pool(self) -> tuple[Matches, float]:
        """Pairs of rows to sample from, and the chance that any one pair is among them."""
        source = self._source
        if isinstance(source, Search):
            pool, share = source.sample(POOL_SIZE)
            if share < 1:
                return pool, share
            source = self._source = Held(pool, len(self.keys))
        return source.matches, 1.0


@kernel
def _take_turns(
    starts: np.ndarray,
    counts: np.ndarray,
    partners: np.ndarray,
    scores: np.ndarray,
    keys: np.ndarray,
    rows: np.ndarray,
    limit: int,
    turn: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`limit` entries of each span, from a point that moves with `turn`."""
    most = len(rows) * limit
    owners, chosen, their_scores = (
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(most),
    )
    scrambled = np.int64(np.uint64(turn) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))
    taken = 0
    for owner in range(len(rows)):
        count = counts[owner]
        offset = (scrambled + rows[owner]) % count if count > limit else 0
        for _ in range(min(count, limit)):
            at, place = np.uint64(taken), np.uint64(starts[owner] + offset)
            owners[at], their_scores[at] = owner, scores[place]
            chosen[at] = keys[np.uint64(partners[place])]
            offset = offset + 1 if offset + 1 < count else 0
            taken += 1
    return owners[:taken], chosen[:taken], their_scores[:taken]
