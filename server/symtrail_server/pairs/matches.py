"""Pairs as arrays, and those of one revision where they are few enough to hold."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from symtrail_server.jit import kernel
from symtrail_server.pairs.join import nearest_span

Cursor = tuple[int, int]
"""Where a listing goes on: a row, and the lowest partner that it has yet to list."""


class Matches(NamedTuple):
    """Pairs of rows, or of key numbers."""

    firsts: np.ndarray
    seconds: np.ndarray
    scores: np.ndarray

    def chosen(self, which: np.ndarray | slice) -> "Matches":
        return Matches(*(column[which] for column in self))


class Spans(NamedTuple):
    """The partners of the ith row asked for are `counts[i]` entries from `starts[i]`."""

    starts: np.ndarray
    counts: np.ndarray
    partners: np.ndarray
    scores: np.ndarray


class Held:
    """All pairs among `n_rows` rows, each with its lower row first, sorted."""

    def __init__(self, matches: Matches, n_rows: int) -> None:
        firsts, seconds = np.minimum(*matches[:2]), np.maximum(*matches[:2])
        order = np.argsort(firsts << 32 | seconds)
        self.matches = Matches(firsts, seconds, matches.scores).chosen(order)
        self._n_rows = n_rows

    @property
    def nbytes(self) -> int:
        return 48 * len(self.matches.scores)  # half of it for `_by_row`

    @property
    def asked(self) -> np.ndarray:
        """The rows whose nearest partners have been found: all at once, or none."""
        return np.arange(self._n_rows * ("_by_row" in vars(self)))

    def page(self, cursor: Cursor, size: int) -> tuple[Matches, Cursor | None]:
        firsts, seconds, _ = self.matches
        low, high = np.searchsorted(firsts, [cursor[0], cursor[0] + 1])
        start = low + np.searchsorted(seconds[low:high], cursor[1])
        stop = start + size
        following = (int(firsts[stop]), int(seconds[stop])) if stop < len(firsts) else None
        return self.matches.chosen(slice(start, stop)), following

    def nearest(self, rows: np.ndarray, limit: int) -> Spans:
        """A row of −1 has none."""
        starts, partners, scores = self._by_row
        return Spans(*_nearest(starts, partners, rows, limit), partners, scores)

    @cached_property
    def _by_row(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        degrees = sum(np.bincount(rows, minlength=self._n_rows) for rows in self.matches[:2])
        starts = np.concatenate([[0], np.cumsum(degrees)])
        return starts, *_both_ways(*self.matches, starts.copy())


@kernel
def _both_ways(
    firsts: np.ndarray, seconds: np.ndarray, scores: np.ndarray, cursors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Since the pairs are sorted, so are each row's partners."""
    partners, their_scores = np.empty(2 * len(scores), np.int32), np.empty(2 * len(scores))
    for at in range(len(scores)):
        for row, other in ((firsts[at], seconds[at]), (seconds[at], firsts[at])):
            partners[cursors[row]], their_scores[cursors[row]] = other, scores[at]
            cursors[row] += 1
    return partners, their_scores


@kernel
def _nearest(
    row_starts: np.ndarray, partners: np.ndarray, rows: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    starts, counts = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    for at in range(len(rows)):
        if rows[at] >= 0:
            start, end = row_starts[rows[at]], row_starts[rows[at] + 1]
            starts[at], counts[at] = nearest_span(partners, start, end, rows[at], limit)
    return starts, counts
