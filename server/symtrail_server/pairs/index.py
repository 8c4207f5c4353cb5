"""An inverted index over trail counts, frozen for one revision."""

from typing import NamedTuple

import numpy as np

from symtrail_server.counts.trails import TrailRows
from symtrail_server.jit import inlined, kernel, prefetch

# A trail that at least this share of rows have is cheaper to scan as a column than to look up.
_DENSE_SHARE = 1 / 8
DENSE = 32
"""The commonness of such a trail. Any other's is log2 of the number of rows that have it."""


class Index(NamedTuple):
    """Rows are keys, in an order that puts each one's possible partners in a window around it.

    Two rows score Σ min(weights) / sqrt(mass · mass). With counts and totals that is chi; with
    shares and 1 it is the normalized score.
    """

    starts: np.ndarray
    trails: np.ndarray
    """For an entry that is DENSE, its column of `dense`."""
    weights: np.ndarray
    commonness: np.ndarray
    masses: np.ndarray
    roots: np.ndarray
    posting_starts: np.ndarray
    posting_rows: np.ndarray
    posting_weights: np.ndarray
    dense: np.ndarray
    dense_trails: np.ndarray
    threshold: float

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self[:-1])


def build_index(rows: TrailRows, masses: np.ndarray, threshold: float) -> Index:
    """Takes over the arrays of `rows`."""
    frequencies = _frequencies(rows.trails, rows.n_trails)
    is_dense = frequencies >= max(2, _DENSE_SHARE * len(masses))
    commonness = np.where(is_dense, DENSE, np.frexp(frequencies)[1] - 1).astype(np.int8)
    posting_starts = np.concatenate([[0], np.cumsum(np.where(is_dense, 0, frequencies))])
    cursors = np.where(is_dense, np.cumsum(is_dense) - 1, posting_starts[:-1]) << 8 | commonness
    dense = np.zeros((np.count_nonzero(is_dense), len(masses)))
    postings = np.empty(posting_starts[-1], np.int32), np.empty(posting_starts[-1])
    by_entry = _invert(*rows[:3], cursors, *postings, dense)
    inverted = posting_starts, *postings, dense, np.flatnonzero(is_dense)
    return Index(*rows[:3], by_entry, masses, np.sqrt(masses), *inverted, threshold)


def with_guests(index: Index, guests: TrailRows, masses: np.ndarray) -> Index:
    """An index whose further rows, the guests, can find partners among the rows of `index`.

    Only the guests can be asked for. Their trails may be ABSENT, or unknown to the index.
    """
    known = index.posting_starts, index.dense_trails
    starts = np.concatenate([np.zeros(len(index.masses), np.int64), guests.starts])
    trails, commonness = _as_guests(guests.trails.astype(np.int64), *known)
    return index._replace(
        starts=starts,
        trails=trails,
        weights=guests.counts,
        commonness=commonness,
        masses=np.concatenate([index.masses, masses]),
        roots=np.concatenate([index.roots, np.sqrt(masses)]),
    )


@kernel
def _as_guests(
    trails: np.ndarray, posting_starts: np.ndarray, dense_trails: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    places, commonness = np.zeros(len(trails), np.int32), np.zeros(len(trails), np.int8)
    for at in range(len(trails)):
        prefetch(posting_starts, trails[min(at + 16, len(trails) - 1)])
        if 0 <= trails[at] < len(posting_starts) - 1:
            frequency = posting_starts[trails[at] + 1] - posting_starts[trails[at]]
            column = first_at_least(
                dense_trails, 0, 0 if frequency else len(dense_trails), trails[at]
            )
            if frequency:
                places[at], commonness[at] = trails[at], max(1, int(np.log2(frequency)))
            elif column < len(dense_trails) and dense_trails[column] == trails[at]:
                places[at], commonness[at] = column, DENSE
    return places, commonness


@inlined
def first_at_least(ordered: np.ndarray, start: int, end: int, wanted: int) -> int:
    size = end - start
    while size > 1:  # with arithmetic for a branch, which would be a toss-up
        half = size >> 1
        start += half * (ordered[np.uint64(start + half - 1)] < wanted)
        size -= half
    return start + (size == 1 and ordered[np.uint64(start)] < wanted)


@kernel
def _frequencies(trails: np.ndarray, n_trails: int) -> np.ndarray:
    frequencies = np.zeros(n_trails, np.int32)
    for at in range(len(trails)):
        frequencies[np.uint64(trails[at])] += 1
    return frequencies


@kernel
def _invert(
    starts: np.ndarray,
    trails: np.ndarray,
    weights: np.ndarray,
    cursors: np.ndarray,
    posting_rows: np.ndarray,
    posting_weights: np.ndarray,
    dense: np.ndarray,
) -> np.ndarray:
    """`cursors` holds each trail's next place (or its column) << 8 | its commonness."""
    commonness = np.empty(len(trails), np.int8)
    last = len(trails) - 1
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            prefetch(cursors, trails[min(at + 32, last)])
            ahead = cursors[trails[min(at + 16, last)]] >> 8
            prefetch(posting_rows, ahead)
            prefetch(posting_weights, ahead)
            cursor = cursors[trails[at]]
            place, commonness[at] = cursor >> 8, cursor & 255
            if commonness[at] == DENSE:
                trails[at] = place
                dense[place, row] = weights[at]
            else:
                posting_rows[place], posting_weights[place] = row, weights[at]
                cursors[trails[at]] = cursor + 256
    return commonness
