"""The paper's rule. After a few new steps, only the keys that they changed are joined anew.

The index is a stack of layers. The first holds all keys as they once were, and each further one
the keys that have changed since. A row whose total is no longer its key's is out of date, and is
ignored. Small layers are merged as they pile up, so there are few.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from symtrail_server.counts.table import RowTable
from symtrail_server.counts.trails import TrailCounts, TrailRows
from symtrail_server.pairs import pair_set
from symtrail_server.pairs.agreement import NO_AGREEMENT
from symtrail_server.pairs.index import Index, build_index, with_guests
from symtrail_server.pairs.join import SLACK, collect, new_scratch
from symtrail_server.pairs.matches import Matches
from symtrail_server.pairs.pair_set import PairSet
from symtrail_server.pairs.search import Search

# Beyond these shares of all keys, changed at once or merged into one layer, a full join is cheaper.
_MOST_CHANGED, _MOST_MERGED = 0.2, 0.6


@dataclass(frozen=True, eq=False)
class _Layer:
    keys: np.ndarray
    index: Index
    trail_numbers: RowTable | None
    """A small layer numbers its trails anew, or its arrays would be as long as the first one's."""

    @classmethod
    def small(
        cls, keys: np.ndarray, rows: TrailRows, totals: np.ndarray, threshold: float
    ) -> "_Layer":
        numbers = RowTable(1)
        trails = numbers.number_words(rows.trails.astype(np.int64)).astype(np.int32)
        own = rows._replace(trails=trails, n_trails=numbers.size)
        return cls(keys, build_index(own, totals[keys], threshold), numbers)

    def partners(self, keys: np.ndarray, rows: TrailRows, totals: np.ndarray) -> Matches | None:
        """The pairs of `keys` with this layer's current rows, unless they are too many to hold."""
        if self.trail_numbers:
            trails = self.trail_numbers.number_words(rows.trails.astype(np.int64), add=False)
            rows = rows._replace(trails=trails)
        size, index = len(self.keys), with_guests(self.index, rows, totals[keys])
        index.roots[:size][self.index.masses != totals[self.keys]] = np.inf  # out of date
        ranges = size + np.arange(len(keys)), *_windows(self.index, totals[keys])
        joined = index, NO_AGREEMENT, new_scratch(size)
        guests, others, scores, finished = collect(*joined, *ranges, 2 * pair_set.POOL_SIZE)
        found = Matches(keys[guests - size], self.keys[others], scores)
        return found if finished == len(keys) else None


@dataclass(frozen=True, eq=False)
class ChiJoin:
    totals: np.ndarray
    """Of each key number; 0 for a key that is in no pair for lack of visits."""
    layers: tuple[_Layer, ...]
    pairs: PairSet

    @property
    def index(self) -> Index:
        """That of all keys, as they were at the last full join."""
        return self.layers[0].index

    @property
    def nbytes(self) -> int:
        return sum(layer.index.nbytes for layer in self.layers)


def prepare(
    counts: TrailCounts, totals: np.ndarray, threshold: float, last: ChiJoin | None
) -> Callable[[], ChiJoin | None]:
    """Copies what it needs of `counts`. The result is None if only a full join will do."""
    keys = _by_total(np.flatnonzero(totals), totals)
    if last and last.index.threshold == threshold:
        before = np.append(last.totals, np.zeros(len(totals) - len(last.totals)))
        changed = _by_total(np.flatnonzero(totals != before), totals)
        layers, merged = list(last.layers), changed
        while len(layers) > 1 and len(layers[-1].keys) <= len(merged) * 1.5:
            merged = np.union1d(merged, layers.pop().keys)
        few = len(changed) <= _MOST_CHANGED * len(keys) and len(merged) <= _MOST_MERGED * len(keys)
        if few and totals[merged].all():  # a higher min_visits takes keys away
            rows, merged = counts.rows(changed), _by_total(merged, totals)
            top = rows if len(merged) == len(changed) else counts.rows(merged)
            new = partial(_Layer.small, merged, top, totals, threshold)
            return partial(_updated, last.pairs, layers, new, keys, changed, rows, totals)
    return partial(_full, keys, counts.rows(keys), totals, threshold)


def _full(keys: np.ndarray, rows: TrailRows, totals: np.ndarray, threshold: float) -> ChiJoin:
    index = build_index(rows, totals[keys], threshold)
    search = Search(index, NO_AGREEMENT, *_windows(index, index.masses))
    return ChiJoin(totals, (_Layer(keys, index, None),), PairSet(keys, search))


def _updated(
    last: PairSet,
    layers: list[_Layer],
    top: Callable[[], _Layer],
    keys: np.ndarray,
    changed: np.ndarray,
    rows: TrailRows,
    totals: np.ndarray,
) -> ChiJoin | None:
    if (old := last.everything()) is None:
        return None
    is_changed = np.zeros(len(totals), bool)
    is_changed[changed] = True
    parts = [old.chosen(~(is_changed[old.firsts] | is_changed[old.seconds]))]
    layers = [*layers, top()] if len(changed) else layers
    for layer in layers:
        if (new := layer.partners(changed, rows, totals)) is None:
            return None
        # Two changed keys find each other, and each finds itself.
        parts.append(new.chosen(~is_changed[new.seconds] | (new.firsts < new.seconds)))
    pairs = Matches(*map(np.concatenate, zip(*parts, strict=True)))
    if len(pairs.scores) > pair_set.POOL_SIZE:
        return None
    return ChiJoin(totals, tuple(layers), PairSet.holding(keys, pairs))


def _by_total(keys: np.ndarray, totals: np.ndarray) -> np.ndarray:
    bits = len(totals).bit_length()
    if totals.max() >= 1 << 63 - bits:
        return keys[np.argsort(totals[keys], kind="stable")]
    return (
        np.sort(totals[keys].astype(np.int64) << bits | keys) & (1 << bits) - 1
    )  # five times faster


def _windows(index: Index, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """chi is at most the root of the ratio of the totals, by which the rows are sorted."""
    ratio = index.threshold**2 * SLACK
    lows = np.searchsorted(index.masses, totals * ratio)
    return lows, np.searchsorted(index.masses * ratio, totals, side="right")
