"""The pairs of one revision: paged, sampled and looked up, but never all held."""

import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symtrail_server.counts.table import grown
from symtrail_server.jit import kernel
from symtrail_server.pairs.agreement import Agreement
from symtrail_server.pairs.index import Index
from symtrail_server.pairs.join import collect, nearest_partners, new_scratch

POOL_SIZE = 1 << 20
"""Sampling draws from all pairs up to this many, and from a uniform sample of them beyond."""
_NEAREST = 64
_SEARCH_BLOCK = 4096

Cursor = tuple[int, int]
"""Where a listing goes on: a row, and the lowest partner that it has yet to list."""


class Matches(NamedTuple):
    """Pairs of key numbers."""

    firsts: np.ndarray
    seconds: np.ndarray
    scores: np.ndarray


class PairSet:
    """Row x of `index` is key `keys[x]`, and its partners lie from `lows[x]` to `highs[x]`."""

    def __init__(
        self,
        keys: np.ndarray,
        index: Index,
        agreement: Agreement,
        lows: np.ndarray,
        highs: np.ndarray,
    ) -> None:
        self.keys = keys
        self._join = index, agreement
        self._lows, self._highs = lows, highs
        # One entry more than needed, so that unknown keys and ABSENT both clip to "no row".
        self._row_of = np.full(keys.max(initial=0) + 3, -1)
        self._row_of[keys + 1] = np.arange(len(keys))
        self._lock = threading.Lock()
        self._scratch = new_scratch(len(keys))
        # Each row's nearest partners, found on demand: where they start, and how many there are.
        self._spans = np.full((len(keys) + 1, 2), -1)
        self._spans[-1] = 0  # for "no row"
        self._nearest, self._nearest_scores = np.zeros(0, np.int32), np.zeros(0)
        self._n_nearest = 0

    @property
    def nbytes(self) -> int:
        index, agreement = self._join
        arrays = *index[:-1], agreement.table, self._nearest, self._nearest_scores
        return sum(array.nbytes for array in arrays)

    @property
    def count(self) -> int:
        """Exact up to POOL_SIZE, and estimated beyond."""
        pool, share = self._pool
        return round(len(pool.scores) / share)

    def page(self, cursor: Cursor, size: int) -> tuple[Matches, Cursor | None]:
        first, low = cursor
        rows = np.arange(first, len(self.keys))
        lows = rows + 1
        lows[:1] = np.maximum(lows[:1], low)
        matches, finished = self._collect(rows, lows, self._highs[first:], size)
        row, following = first + finished, None
        if finished < len(rows):
            following = row, int(matches.seconds[-1]) + 1 if matches.firsts[-1] == row else 0
        return self._as_keys(matches), following

    def sample(self, count: int, random: np.random.Generator) -> Matches:
        """Uniform draws, with either key of a pair equally likely to come first."""
        pool = self._pool[0]
        draws = random.integers(2 * len(pool.scores), size=count if len(pool.scores) else 0)
        chosen, swapped = draws >> 1, draws & 1
        firsts, seconds = pool.firsts[chosen], pool.seconds[chosen]
        shift = (seconds - firsts) * swapped
        return Matches(firsts + shift, seconds - shift, pool.scores[chosen])

    def partners(self, keys: np.ndarray, limit: int, turn: int) -> Matches:
        """Up to `limit` partners of each key number. `firsts` are positions in `keys`.

        A key with more partners than that gets others for another `turn`. A learner's targets
        then reach all of them, where a fixed few would leave some keys with none.
        """
        rows = self._row_of.take(keys + 1, mode="clip")
        with self._lock:
            if limit > _NEAREST:
                known = np.flatnonzero(rows >= 0)
                owners, partners, scores = self._search(rows[known], limit)
                return Matches(known[owners], partners, scores)
            new = rows[self._spans[rows, 0] < 0]
            for first in range(0, len(new), _SEARCH_BLOCK):
                self._remember(np.unique(new[first : first + _SEARCH_BLOCK]))
            owners, places = _take_turns(self._spans, rows, limit, turn)
            partners = self._nearest.take(places).astype(np.int64)
            return Matches(owners, partners, self._nearest_scores.take(places))

    def _remember(self, rows: np.ndarray) -> None:
        owners, partners, scores = self._search(rows, _NEAREST)
        counts = np.bincount(owners, minlength=len(rows))
        start, self._n_nearest = self._n_nearest, self._n_nearest + len(partners)
        self._nearest = grown(self._nearest, self._n_nearest)
        self._nearest_scores = grown(self._nearest_scores, self._n_nearest)
        self._nearest[start : self._n_nearest] = partners
        self._nearest_scores[start : self._n_nearest] = scores
        self._spans[rows] = np.column_stack([start + np.cumsum(counts) - counts, counts])

    def _as_keys(self, rows: Matches) -> Matches:
        return Matches(self.keys.take(rows.firsts), self.keys.take(rows.seconds), rows.scores)

    def _search(self, rows: np.ndarray, limit: int) -> Matches:
        windows = self._lows[rows], self._highs[rows]
        partners, scores = nearest_partners(*self._join, self._scratch, rows, *windows, limit)
        found = partners >= 0
        return Matches(found.nonzero()[0], self.keys.take(partners[found]), scores[found])

    def _collect(
        self, rows: np.ndarray, lows: np.ndarray, highs: np.ndarray, capacity: int
    ) -> tuple[Matches, int]:
        scratch = new_scratch(len(self.keys))
        *matches, finished = collect(*self._join, scratch, rows, lows, highs, capacity)
        return Matches(*matches), finished

    @cached_property
    def _pool(self) -> tuple[Matches, float]:
        """Pairs to sample from, and the chance that any one pair is among them."""
        random = np.random.default_rng(0)
        share = 1.0
        while True:
            rows, lows, highs = self._random_ranges(share, random)
            pool, finished = self._collect(rows, lows, highs, POOL_SIZE)
            if finished == len(rows):
                return self._as_keys(pool._replace(scores=pool.scores.copy())), share
            # The rows come in random order, so those that fitted tell how many pairs there are.
            share *= 0.7 * (finished + 1) / len(rows)

    def _random_ranges(self, share: float, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Ranges that cover each candidate pair with probability `share`, in random order."""
        rows = random.permutation(len(self.keys))
        lows, highs = rows + 1, self._highs[rows]
        if share == 1:
            return rows, lows, highs
        widths = highs - lows
        starts = lows + (random.random(len(rows)) * widths).astype(np.int64)
        stops = starts + (share * widths + random.random(len(rows))).astype(np.int64)
        # A range that runs past its window's end wraps round to the start.
        both_lows = np.stack([starts, lows], axis=1).ravel()
        both_highs = np.stack([np.minimum(stops, highs), stops - widths], axis=1).ravel()
        return rows.repeat(2), both_lows, both_highs


@kernel
def _take_turns(
    spans: np.ndarray, rows: np.ndarray, limit: int, turn: int
) -> tuple[np.ndarray, np.ndarray]:
    """`limit` places in each row's span, from a point that moves with `turn`."""
    owners, places = np.empty(len(rows) * limit, np.int64), np.empty(len(rows) * limit, np.int64)
    scrambled = np.int64(np.uint64(turn) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))
    taken = 0
    for owner in range(len(rows)):
        start, count = spans[rows[owner], 0], spans[rows[owner], 1]
        offset = (scrambled + rows[owner]) % count if count > limit else 0
        for _ in range(min(count, limit)):
            owners[taken], places[taken] = owner, start + offset
            offset = offset + 1 if offset + 1 < count else 0
            taken += 1
    return owners[:taken], places[:taken]
