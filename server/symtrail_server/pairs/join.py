"""The exact threshold join, one row at a time, so that no caller has to hold all pairs."""

from typing import NamedTuple

import numpy as np

from symtrail_server.jit import inlined, kernel, prefetch
from symtrail_server.pairs.agreement import Agreement, agree
from symtrail_server.pairs.index import DENSE, Index, first_at_least

SLACK = 1 - 1e-9
"""Filters are loosened by this factor, so that rounding never loses a pair at the threshold."""

# The filter reads this much more of a row than it must, which rules out most chance meetings.
_EXTRA_PREFIX = 0.1
# The cost of finding one row in a posting, in entries of a dense scan.
_LOOKUP_COST = 60


class Scratch(NamedTuple):
    overlaps: np.ndarray
    """Zero between calls."""
    partners: np.ndarray
    scores: np.ndarray
    levels: np.ndarray
    entries: np.ndarray


def new_scratch(n_rows: int) -> Scratch:
    by_row = np.zeros(n_rows), np.empty(n_rows + 1, np.int64), np.empty(n_rows)
    return Scratch(*by_row, np.empty(DENSE + 1), np.empty(128, np.int64))


@kernel
def collect(
    index: Index,
    agreement: Agreement,
    scratch: Scratch,
    rows: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    capacity: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The pairs of each of `rows` with a row in its range, and how many of `rows` that finished.

    It stops at `capacity`. The row that was cut short then has its lowest partners listed.
    """
    firsts, seconds = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    scores, count = np.empty(capacity), 0
    partners, partner_scores = scratch.partners, scratch.scores
    for at in range(len(rows)):
        found = _match(index, agreement, scratch, rows[at], lows[at], highs[at])
        taken = min(found, capacity - count)
        for match in range(taken):
            out = np.uint64(count + match)
            firsts[out], seconds[out], scores[out] = (
                rows[at],
                partners[match],
                partner_scores[match],
            )
        count += taken
        if taken < found:
            return firsts, seconds, scores, at
    return firsts[:count], seconds[:count], scores[:count], len(rows)


@kernel
def nearest_partners(
    index: Index,
    agreement: Agreement,
    scratch: Scratch,
    rows: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    limit: int,
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`, the `limit` partners closest in the index's order, padded with −1."""
    chosen, scores = np.full((len(rows), limit), -1, np.int32), np.zeros((len(rows), limit))
    partners = scratch.partners
    for at in range(len(rows)):
        row, reach = rows[at], 4 * limit
        while True:  # widen the search, so that a row in a huge clique costs no more than others
            low, high = max(lows[at], row - reach), min(highs[at], row + reach + 1)
            found = _match(index, agreement, scratch, row, low, high)
            if found >= limit or (low == lows[at] and high == highs[at]):
                break
            reach *= 16
        start, count = nearest_span(partners, 0, found, row, limit)
        for rank in range(count):
            chosen[at, rank], scores[at, rank] = (
                partners[start + rank],
                scratch.scores[start + rank],
            )
    return chosen, scores


@inlined
def nearest_span(partners: np.ndarray, start: int, end: int, row: int, limit: int) -> tuple:
    """Where the `limit` closest to `row` start among sorted partners, and how many there are."""
    low, high = start, end - limit
    while low < high:
        middle = (low + high) >> 1
        if row - partners[middle] >= partners[middle + limit] - row:
            low = middle + 1
        else:
            high = middle
    return low, min(limit, end - start)


@kernel
def _match(
    index: Index, agreement: Agreement, scratch: Scratch, row: int, low: int, high: int
) -> int:
    """Lists the partners of `row` from `low` to `high` in `scratch`, in order. Returns how many.

    Rare trails go first. Often they alone rule out nearly every row, and the few that are left
    are finished one by one. If not, nothing is lost: a scan adds the other trails to their sums.
    """
    if low >= high:
        return 0
    overlaps, partners, roots = scratch.overlaps, scratch.partners, index.roots
    needed = index.threshold * SLACK * roots[row]  # times the other row's root
    cutoff, rest = _choose_prefix(index, scratch.levels, row, needed * np.sqrt(index.masses[low]))
    found, finished = 0, False
    if cutoff >= 0:
        touched = _add_postings(index, scratch, row, low, high, 1, cutoff)
        for at in range(touched):
            other = partners[at]
            if overlaps[other] + rest >= needed * roots[other]:
                partners[at], partners[found] = partners[found], other
                found += 1
        finished = found * _LOOKUP_COST < high - low or rest == 0
        if finished:
            for at in range(found, touched):
                overlaps[partners[at]] = 0
            _sort(partners, found)
            _add_by_lookup(index, scratch, row, found, cutoff)
    if not finished:
        _add_postings(index, scratch, row, low, high, max(cutoff, 0) + 1, DENSE - 1)
        found = _scan(index, scratch, row, low, high, needed)
    return _accept(index, agreement, scratch, row, found)


@inlined
def _choose_prefix(index: Index, levels: np.ndarray, row: int, needed: float) -> tuple[int, float]:
    """The commonness up to which a partner must share some trail, or −1 if there is none.

    Also the weight of the row's more common trails.
    """
    weights, commonness = index.weights, index.commonness
    for level in range(len(levels)):
        levels[level] = 0
    for at in range(index.starts[row], index.starts[row + 1]):
        levels[commonness[at]] += weights[at]
    cutoff, rest = DENSE - 1, levels[DENSE]
    if rest >= needed:
        return -1, rest
    while cutoff > 0 and rest + levels[cutoff] < needed * (1 - _EXTRA_PREFIX):
        rest += levels[cutoff]
        cutoff -= 1
    return cutoff, rest


@inlined
def _add_postings(
    index: Index, scratch: Scratch, row: int, low: int, high: int, rarest: int, commonest: int
) -> int:
    """Adds the overlap in trails of that commonness, and lists the rows that had none before."""
    trails, commonness, starts = index.trails, index.commonness, index.posting_starts
    others, other_weights = index.posting_rows, index.posting_weights
    overlaps, touched, count = scratch.overlaps, scratch.partners, 0
    first, entries = index.starts[row], scratch.entries
    # Listing a block of entries first spares a branch that can't be predicted for each of them.
    for block in range(first, index.starts[row + 1], len(entries)):
        listed = 0
        for at in range(block, min(block + len(entries), index.starts[row + 1])):
            entries[np.uint64(listed)] = at
            listed += (rarest <= commonness[np.uint64(at)]) & (
                commonness[np.uint64(at)] <= commonest
            )
        for at in entries[:listed]:
            prefetch(others, starts[trails[at]])
            prefetch(other_weights, starts[trails[at]])
        for at in entries[:listed]:
            weight, end = index.weights[at], starts[trails[at] + 1]
            for place in range(first_at_least(others, starts[trails[at]], end, low), end):
                other = others[np.uint64(place)]
                if other >= high:
                    break
                touched[np.uint64(count)] = other
                count += overlaps[np.uint64(other)] == 0
                overlaps[np.uint64(other)] += min(weight, other_weights[np.uint64(place)])
    return count


@inlined
def _add_by_lookup(index: Index, scratch: Scratch, row: int, found: int, cutoff: int) -> None:
    starts, others, dense = index.posting_starts, index.posting_rows, index.dense
    overlaps, partners = scratch.overlaps, scratch.partners
    for at in range(index.starts[row], index.starts[row + 1] if found else 0):
        trail, weight = index.trails[at], index.weights[at]
        if index.commonness[at] == DENSE:
            for other in partners[:found]:
                overlaps[other] += min(weight, dense[trail, other])
        elif index.commonness[at] > cutoff:
            place, end = starts[trail], starts[trail + 1]
            for other in partners[:found]:
                place = first_at_least(others, place, end, other)
                if place < end and others[place] == other:
                    overlaps[other] += min(weight, index.posting_weights[place])


@inlined
def _scan(index: Index, scratch: Scratch, row: int, low: int, high: int, needed: float) -> int:
    """Adds the overlap in dense trails, and lists the rows that then have enough."""
    overlaps, roots, partners = scratch.overlaps[low:high], index.roots[low:high], scratch.partners
    dense, commonness = index.dense, index.commonness
    for at in range(index.starts[row], index.starts[row + 1]):
        if commonness[at] == DENSE:
            weight, column = index.weights[at], np.uint64(index.trails[at])
            for offset in range(len(overlaps)):
                other_weight = dense[column, np.uint64(low + offset)]
                overlaps[offset] += other_weight if other_weight < weight else weight
    found = 0
    for offset in range(len(overlaps)):
        enough = overlaps[offset] >= needed * roots[offset]
        partners[np.uint64(found)] = low + offset
        found += enough
        overlaps[offset] *= enough
    return found


@inlined
def _accept(index: Index, agreement: Agreement, scratch: Scratch, row: int, found: int) -> int:
    """Keeps the listed rows that pass the exact tests, and clears their sums."""
    overlaps, partners, scores = scratch.overlaps, scratch.partners, scratch.scores
    masses, (table, tolerance, resolution, margin) = index.masses, agreement
    kept = 0
    for at in range(found):
        other = np.uint64(partners[at])
        score = min(overlaps[other] / np.sqrt(masses[row] * masses[other]), 1.0)
        overlaps[other] = 0
        if score < index.threshold or partners[at] == row:
            continue
        if not len(table) or agree(table, tolerance, resolution, margin, row, partners[at]):
            partners[np.uint64(kept)], scores[np.uint64(kept)] = other, score
            kept += 1
    return kept


@inlined
def _sort(values: np.ndarray, count: int) -> None:
    """Shell sort of the first `count` values. NumPy's sort takes numba seconds to compile."""
    gap = count
    while gap > 1:
        gap = gap // 3 + 1
        for at in range(gap, count):
            value, place = values[at], at
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value
