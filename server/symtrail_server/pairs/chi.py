"""The paper's rule, kept exact at little cost while only a few steps arrive between refreshes.

The join also finds the pairs that fall a little short of the threshold. A new trail adds at most 1
to an overlap, so no other pair can pass until one of its keys has grown by a certain share. Only
such keys are joined anew, and only near pairs that may now pass are scored anew.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from symtrail_server.counts.tally import Tally
from symtrail_server.counts.trails import TrailRows
from symtrail_server.pairs import pair_set
from symtrail_server.pairs.agreement import NO_AGREEMENT
from symtrail_server.pairs.index import Index, build_index
from symtrail_server.pairs.join import SLACK
from symtrail_server.pairs.layers import Layer, Stack, by_total, padded, windows
from symtrail_server.pairs.matches import Matches
from symtrail_server.pairs.pair_set import PairSet
from symtrail_server.pairs.search import Search

_NEAR = 0.92  # of the threshold
_MOST_CHANGED = 0.2  # of all keys; beyond that a full join is cheaper


class _Near(NamedTuple):
    """Pairs of key numbers, with their overlap and the sum of their totals when last scored."""

    firsts: np.ndarray
    seconds: np.ndarray
    overlaps: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, pairs: Matches, totals: np.ndarray) -> "_Near":
        ours, theirs = totals[pairs.firsts], totals[pairs.seconds]
        return cls(*pairs[:2], np.rint(pairs.scores * np.sqrt(ours * theirs)), ours + theirs)

    def bounds(self, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most that each pair's chi can be now, and how many trails its keys have gained."""
        ours, theirs = totals[self.firsts], totals[self.seconds]
        gained = ours + theirs - self.sums
        return (self.overlaps + gained) / np.sqrt(ours * theirs), gained


class ChiJoin(NamedTuple):
    pairs: PairSet
    base: Index
    """All keys, as they were at the last full join."""
    kept: tuple[Stack, _Near, np.ndarray] | None = None
    """What the next refresh goes on from, totals last; None where near pairs are too many."""
    crowded_until: float = 0
    """The sum of totals up to which near pairs are taken to be too many still."""

    @property
    def nbytes(self) -> int:
        """Beyond that of `pairs`."""
        if not self.kept:
            return self.base.nbytes * self.pairs.is_held
        stack, near, totals = self.kept
        indexes = sum(layer.index.nbytes for layer in stack.layers)
        return indexes + 2 * totals.nbytes + sum(column.nbytes for column in near)


def prepare(
    tally: Tally, totals: np.ndarray, threshold: float, last: ChiJoin | None
) -> Callable[[], ChiJoin]:
    """Reads what it needs of `tally`. A total of 0 keeps a key out of all pairs."""
    keys = by_total(np.flatnonzero(totals), totals)
    last = last if last and last.base.threshold == threshold else None
    if last and last.kept and (kept := _updated(*last.kept, tally, totals, threshold)):
        return partial(_passing, keys, last.base, kept)
    crowded_until = last.crowded_until if last else 0
    rows, numbering = tally.trails.rows(keys), tally.trails.numbering
    return partial(_full, keys, rows, numbering, totals, threshold, crowded_until)


def _full(
    keys: np.ndarray,
    rows: TrailRows,
    numbering: object,
    totals: np.ndarray,
    threshold: float,
    crowded_until: float,
) -> ChiJoin:
    index = build_index(rows, totals[keys], threshold)
    if totals.sum() > crowded_until:
        loose = index._replace(threshold=_NEAR * threshold)
        found, more = _search(loose).page((0, 0), pair_set.POOL_SIZE)
        if not more:
            near = _Near.of(Matches(keys[found.firsts], keys[found.seconds], found.scores), totals)
            stack = Stack((Layer(keys, loose),), totals, numbering)
            return _passing(keys, index, (stack, near, totals))
        crowded_until = 2 * totals.sum()
    return ChiJoin(PairSet(keys, _search(index)), index, None, crowded_until)


def _search(index: Index) -> Search:
    return Search(index, NO_AGREEMENT, *windows(index, index.masses))


def _updated(
    stack: Stack,
    near: _Near,
    before: np.ndarray,
    tally: Tally,
    totals: np.ndarray,
    threshold: float,
) -> tuple[Stack, _Near, np.ndarray] | None:
    gains, n_keys = totals - padded(before, len(totals)), np.count_nonzero(totals)
    if gains.min() < 0 or np.count_nonzero(gains) > _MOST_CHANGED * n_keys:
        return None  # a total falls when a higher min_visits takes its key away
    # Taking a share s of each key's trails from a pair at t leaves a chi of t − s(t + 1/t) or more.
    share = (1 - _NEAR) * threshold / (threshold + 1 / threshold) * SLACK
    indexed = padded(stack.totals, len(totals))
    if len(grown := np.flatnonzero(totals - indexed > share * totals)):
        if not (renewed := stack.renewed(grown, tally.trails, totals, 2 * pair_set.POOL_SIZE)):
            return None
        stack, found = renewed
        is_old = stack.totals == indexed
        still = is_old[near.firsts] & is_old[near.seconds]
        columns = zip(near, _Near.of(found, stack.totals), strict=True)
        near = _Near(*(np.append(old[still], new) for old, new in columns))
    bounds, gained = near.bounds(totals)
    due = np.flatnonzero((bounds >= threshold) & (gained > 0))
    if len(due) > n_keys or len(bounds) > pair_set.POOL_SIZE:
        return None
    firsts, seconds = near.firsts[due], near.seconds[due]
    scored = _Near.of(Matches(firsts, seconds, tally.similarity(firsts, seconds).chi), totals)
    near = near._replace(overlaps=near.overlaps.copy(), sums=near.sums.copy())
    near.overlaps[due], near.sums[due] = scored.overlaps, scored.sums
    return stack, near, totals


def _passing(keys: np.ndarray, base: Index, kept: tuple[Stack, _Near, np.ndarray]) -> ChiJoin:
    """Every bound that reaches the threshold is exact by now."""
    _, near, totals = kept
    scores = near.bounds(totals)[0]
    pairs = Matches(near.firsts, near.seconds, scores).chosen(scores >= base.threshold)
    return ChiJoin(PairSet.holding(keys, pairs), base, kept)
