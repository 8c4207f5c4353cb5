"""The pairs of one revision, found as they are asked for, since there may be billions."""

import threading

import numpy as np

from symtrail_server.counts.table import grown, resident_bytes
from symtrail_server.pairs.agreement import Agreement
from symtrail_server.pairs.index import Index
from symtrail_server.pairs.join import collect, nearest_partners, new_scratch
from symtrail_server.pairs.matches import Cursor, Matches, Spans

NEAREST = 64
"""So many of a row's partners are remembered."""
_SEARCH_BLOCK = 4096


class Search:
    """The partners of row x of `index` lie from `lows[x]` to `highs[x]`."""

    def __init__(
        self, index: Index, agreement: Agreement, lows: np.ndarray, highs: np.ndarray
    ) -> None:
        self._join = index, agreement
        self._lows, self._highs = lows, highs
        self._lock = threading.Lock()
        self._scratch = new_scratch(len(lows))
        # Each row's nearest partners, once they are found. The last entry is for a row of −1.
        self._starts = np.zeros(len(lows) + 1, np.int64)
        self._counts = np.append(np.full(len(lows), -1), 0)
        self._partners, self._scores = np.zeros(0, np.int32), np.zeros(0)
        self._remembered = 0

    @property
    def nbytes(self) -> int:
        index, agreement = self._join
        nearest = (
            resident_bytes(part, self._remembered) for part in (self._partners, self._scores)
        )
        return index.nbytes + agreement.table.nbytes + sum(nearest)

    @property
    def asked(self) -> np.ndarray:
        """The rows whose nearest partners have been found."""
        return np.flatnonzero(self._counts[:-1] >= 0)

    def page(self, cursor: Cursor, size: int) -> tuple[Matches, Cursor | None]:
        first, low = cursor
        rows = np.arange(first, len(self._lows))
        lows = rows + 1
        lows[:1] = np.maximum(lows[:1], low)
        matches, finished = self._collect(rows, lows, self._highs[first:], size)
        row = first + finished
        if finished == len(rows):
            return matches, None
        return matches, (row, int(matches.seconds[-1]) + 1 if matches.firsts[-1] == row else 0)

    def nearest(self, rows: np.ndarray, limit: int) -> Spans:
        """A row of −1 has none."""
        with self._lock:
            if limit != NEAREST:
                counts, known = np.zeros(len(rows), np.int64), rows >= 0
                counts[known], partners, scores = self._search(rows[known], limit)
                return Spans(np.cumsum(counts) - counts, counts, partners, scores)
            new = rows[self._counts.take(rows) < 0]
            for first in range(0, len(new), _SEARCH_BLOCK):
                self._remember(np.unique(new[first : first + _SEARCH_BLOCK]))
            spans = self._starts.take(rows), self._counts.take(rows)
            return Spans(*spans, self._partners, self._scores)

    def sample(self, most: int) -> tuple[Matches, float]:
        """Up to `most` pairs, and the chance that any one pair is among them."""
        random, share = np.random.default_rng(0), 1.0
        while True:
            rows, lows, highs = self._random_ranges(share, random)
            found, finished = self._collect(rows, lows, highs, most)
            if finished == len(rows):
                return found, share
            # The rows come in random order, so those that fitted tell how many pairs there are.
            share *= 0.7 * (finished + 1) / len(rows)

    def _remember(self, rows: np.ndarray) -> None:
        counts, partners, scores = self._search(rows, NEAREST)
        start, self._remembered = self._remembered, self._remembered + len(partners)
        self._partners = grown(self._partners, self._remembered)
        self._scores = grown(self._scores, self._remembered)
        self._partners[start : self._remembered] = partners
        self._scores[start : self._remembered] = scores
        self._starts[rows], self._counts[rows] = start + np.cumsum(counts) - counts, counts

    def _search(self, rows: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        windows = self._lows[rows], self._highs[rows]
        partners, scores = nearest_partners(*self._join, self._scratch, rows, *windows, limit)
        found = partners >= 0
        return found.sum(axis=1), partners[found], scores[found]

    def _collect(
        self, rows: np.ndarray, lows: np.ndarray, highs: np.ndarray, capacity: int
    ) -> tuple[Matches, int]:
        scratch = new_scratch(len(self._lows))
        *matches, finished = collect(*self._join, scratch, rows, lows, highs, capacity)
        return Matches(*matches), finished

    def _random_ranges(self, share: float, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Ranges that cover each candidate pair with probability `share`, in random order."""
        rows = random.permutation(len(self._lows))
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
