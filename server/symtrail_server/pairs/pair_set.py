"""The pairs of one revision: paged, sampled and looked up, but never all held."""

import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symtrail_server.pairs.agreement import Agreement
from symtrail_server.pairs.index import Index
from symtrail_server.pairs.join import collect, nearest_partners, new_scratch

POOL_SIZE = 1 << 20
"""Sampling draws from all pairs up to this many, and from a uniform sample of them beyond."""
_CACHED_PARTNERS = 8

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
        # Filled on demand. The last entry stands for "no row".
        self._partners = np.full((len(keys) + 1, _CACHED_PARTNERS), -1, np.int32)
        self._partner_scores = np.zeros(self._partners.shape)
        self._searched = np.append(np.zeros(len(keys), bool), True)

    @property
    def nbytes(self) -> int:
        index, agreement = self._join
        arrays = *index[:-1], agreement.values, self._partners, self._partner_scores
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

    def partners(self, keys: np.ndarray, limit: int) -> Matches:
        """Up to `limit` partners of each key number. `firsts` are positions in `keys`."""
        rows = self._row_of.take(keys + 1, mode="clip")
        if limit > _CACHED_PARTNERS:
            partners, scores = np.full((len(rows), limit), -1), np.zeros((len(rows), limit))
            partners[rows >= 0], scores[rows >= 0] = self._search(rows[rows >= 0], limit)
        else:
            new = rows[~self._searched[rows]]
            if len(new):
                self._partners[new], self._partner_scores[new] = self._search(new, _CACHED_PARTNERS)
                self._searched[new] = True
            partners, scores = self._partners[rows, :limit], self._partner_scores[rows, :limit]
        found = partners >= 0
        return Matches(found.nonzero()[0], self.keys.take(partners[found]), scores[found])

    def _as_keys(self, rows: Matches) -> Matches:
        return Matches(self.keys.take(rows.firsts), self.keys.take(rows.seconds), rows.scores)

    def _search(self, rows: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            windows = self._lows[rows], self._highs[rows]
            return nearest_partners(*self._join, self._scratch, rows, *windows, limit)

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
