"""An index of chi that takes new counts for a few keys at a time.

It is a stack of layers. The first holds all keys as they once were, and each further one the keys
that were indexed anew since. A row that a later layer holds too is out of date, and is ignored.
Small layers are merged as they pile up, so there are few.
"""

from dataclasses import dataclass

import numpy as np

from symtrail_server.counts.table import RowTable
from symtrail_server.counts.trails import TrailCounts, TrailRows
from symtrail_server.pairs.agreement import NO_AGREEMENT
from symtrail_server.pairs.index import Index, build_index, with_guests
from symtrail_server.pairs.join import SLACK, collect, new_scratch
from symtrail_server.pairs.matches import Matches

_MOST_MERGED = 0.3  # of all keys; beyond that a full join is cheaper


@dataclass(frozen=True, eq=False)
class Layer:
    keys: np.ndarray
    index: Index
    trail_numbers: RowTable | None = None
    """A small layer numbers its trails anew, or its arrays would be as long as the first one's."""

    def partners(
        self, keys: np.ndarray, rows: TrailRows, totals: np.ndarray, most: int
    ) -> Matches | None:
        """The pairs of `keys` with this layer's current rows, unless there are over `most`."""
        if self.trail_numbers:
            trails = self.trail_numbers.number_words(rows.trails.astype(np.int64), add=False)
            rows = rows._replace(trails=trails)
        size, index = len(self.keys), with_guests(self.index, rows, totals[keys])
        index.roots[:size][self.index.masses != totals[self.keys]] = np.inf  # out of date
        ranges = size + np.arange(len(keys)), *windows(self.index, totals[keys])
        joined = index, NO_AGREEMENT, new_scratch(size)
        guests, others, scores, finished = collect(*joined, *ranges, most)
        found = Matches(keys[guests - size], self.keys[others], scores)
        return found if finished == len(keys) else None


@dataclass(frozen=True, eq=False)
class Stack:
    layers: tuple[Layer, ...]
    totals: np.ndarray
    """Of each key number, as it is indexed; 0 for a key that is not."""
    numbering: object
    """That of the counts whose trails it holds."""

    def renewed(
        self, keys: np.ndarray, counts: TrailCounts, totals: np.ndarray, most: int
    ) -> tuple["Stack", Matches] | None:
        """With the present counts of `keys` and maybe of others, and the pairs of those renewed.

        None if a full join is cheaper or needed, or if a layer has over `most` pairs.
        """
        if counts.numbering is not self.numbering:
            return None
        layers, indexed = list(self.layers), padded(self.totals, len(totals))
        while len(layers) > 1 and len(layers[-1].keys) <= len(keys) * 1.5:
            keys = np.union1d(keys, layers.pop().keys)
        if len(keys) > _MOST_MERGED * len(layers[0].keys):
            return None
        keys, is_new = by_total(keys, totals), np.zeros(len(totals), bool)
        is_new[keys], indexed[keys] = totals[keys] != indexed[keys], totals[keys]
        new, rows = keys[is_new[keys]], counts.rows(keys)
        layers.append(_small_layer(keys, rows, indexed, layers[0].index.threshold))
        rows, parts = rows if len(new) == len(keys) else counts.rows(new), []
        for layer in layers:
            if (found := layer.partners(new, rows, indexed, most)) is None:
                return None
            # Two new rows find each other, and each finds itself.
            parts.append(found.chosen(~is_new[found.seconds] | (found.firsts < found.seconds)))
        pairs = Matches(*map(np.concatenate, zip(*parts, strict=True)))
        return Stack(tuple(layers), indexed, self.numbering), pairs


def padded(totals: np.ndarray, n_keys: int) -> np.ndarray:
    return np.append(totals, np.zeros(n_keys - len(totals)))


def by_total(keys: np.ndarray, totals: np.ndarray) -> np.ndarray:
    bits = len(totals).bit_length()
    if totals.max() >= 1 << 63 - bits:
        return keys[np.argsort(totals[keys], kind="stable")]
    packed = totals[keys].astype(np.int64) << bits | keys  # sorts five times as fast
    return np.sort(packed) & (1 << bits) - 1


def windows(index: Index, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """chi is at most the root of the ratio of the totals, by which the rows are sorted."""
    ratio = index.threshold**2 * SLACK
    lows = np.searchsorted(index.masses, totals * ratio)
    return lows, np.searchsorted(index.masses * ratio, totals, side="right")


def _small_layer(keys: np.ndarray, rows: TrailRows, totals: np.ndarray, threshold: float) -> Layer:
    numbers = RowTable(1)
    trails = numbers.number_words(rows.trails.astype(np.int64)).astype(np.int32)
    own = rows._replace(trails=trails, n_trails=numbers.size)
    return Layer(keys, build_index(own, totals[keys], threshold), numbers)
