"""Reward-trail counts.

Only the longest trail of each visit is stored. Its prefixes, the shorter trails of that visit,
are derived when a key is read, which halves both the time and the memory of counting.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symtrail.episodes import Batch
from symtrail.settings import Settings
from symtrail_server.counts.packing import Packing, packing_for
from symtrail_server.counts.steps import Steps, plain
from symtrail_server.counts.table import ABSENT, RowTable, grown, resident_bytes
from symtrail_server.jit import constant, kernel, prefetch

_AHEAD = 16  # how far prefetching runs before a loop
_CACHED_KEYS = 8192
_KEYS_AT_ONCE, _PLACED_AT_ONCE = 32, 16_384


class TrailRows(NamedTuple):
    """N_x(σ) for some keys: row x is `trails` and `counts` from `starts[x]` to `starts[x + 1]`."""

    starts: np.ndarray
    trails: np.ndarray
    counts: np.ndarray
    n_trails: int


class TrailCounts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._alphabet = RowTable(1)  # the bits of each distinct reward
        self._packing = packing_for(settings, 0)
        self._entries = RowTable(self._packing.width)  # a key and a longest trail
        self._counts = np.zeros(0, np.int64)
        self._previous = np.zeros(0, np.int32)  # the same key's entry before this one
        self._by_key = np.zeros((0, 4), np.int64)  # visits, total, entries, newest entry
        self._n_keys = 0
        # Built on reading: a trie of trails, and each entry's node << 8 | its length.
        self._nodes = RowTable(1)  # (parent + 1) << 32 | symbol
        self._node_of = np.zeros(0, np.int64)
        self.numbering = object()
        """Trails are numbered as they are read, so rebuilt counts number them differently."""

    def __len__(self) -> int:
        return self._entries.size

    @property
    def visits(self) -> np.ndarray:
        return self._by_key[: self._n_keys, 0]

    @property
    def totals(self) -> np.ndarray:
        return self._by_key[: self._n_keys, 1]

    @property
    def nbytes(self) -> int:
        by_entry = self._counts, self._previous, self._node_of
        tables = self._alphabet.nbytes + self._entries.nbytes + self._nodes.nbytes
        by_key = resident_bytes(self._by_key, self._n_keys)
        return tables + by_key + sum(resident_bytes(array, len(self)) for array in by_entry)

    def state(self) -> dict[str, np.ndarray]:
        return {
            "alphabet": self._alphabet.rows,
            "entries": self._entries.rows,
            "entry_counts": self._counts[: len(self)].copy(),
            "previous_entries": self._previous[: len(self)],
            "by_key": self._by_key[: self._n_keys].copy(),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._alphabet.load(state["alphabet"])
        self._use(packing_for(self._settings, self._alphabet.size), state["entries"])
        self._counts = plain(state["entry_counts"])
        self._previous = plain(state["previous_entries"])
        self._by_key, self._n_keys = plain(state["by_key"]), len(state["by_key"])

    def add(self, batch: Batch, steps: Steps, keys: np.ndarray, n_keys: int) -> None:
        """Counts each step of `batch` under its entry in `keys`, unless that is ABSENT."""
        self._by_key, self._n_keys = grown(self._by_key, n_keys), n_keys
        symbols = self._symbols(batch)
        packing, least = self._packing, self._settings.min_length
        trails = _pack(symbols, packing.words, packing.shifts)
        columns = keys, steps.positions, steps.remaining
        width = constant(packing.width, usual=(1,))
        visits = _visit(*columns, trails, packing.masks, width, least, self._by_key)
        known, entries = len(self), self._entries.number(visits)
        self._counts = grown(self._counts, len(self))
        self._previous = grown(self._previous, len(self))
        owners = self._entries.rows[known:, 0] & packing.key_mask
        _count(entries, owners, known, self._counts, self._previous, self._by_key)

    def rows(self, keys: np.ndarray) -> TrailRows:
        """The counts of every trail after each of `keys`."""
        starts = np.concatenate([[0], np.cumsum(self._by_key[keys, 2])])
        entries = _follow_chains(starts, self._by_key[keys, 3], self._previous)
        self._place_in_trie(entries)
        placed, counts = self._node_of.take(entries), self._counts.take(entries)
        lengths = self._settings.min_length, self._settings.max_length
        rows = _with_prefixes(starts, placed, counts, self._nodes.rows, *lengths)
        return TrailRows(*rows, self._nodes.size)

    def _place_in_trie(self, entries: np.ndarray) -> None:
        self._node_of = grown(self._node_of, len(self))
        unplaced = np.sort(entries[self._node_of.take(entries) == 0])
        for first in range(0, len(unplaced), _PLACED_AT_ONCE):
            new = unplaced[first : first + _PLACED_AT_ONCE]
            rows = self._entries.rows.take(new, axis=0)
            placed = np.full(len(new), ABSENT << 8)
            for position in range(self._settings.max_length):
                children = _children(placed, self._packing.symbols(rows, position))
                _descend(placed, self._nodes.number_words(children))
            self._node_of[new] = placed

    def _symbols(self, batch: Batch) -> np.ndarray:
        """Each reward's number in the alphabet. The entries are widened if it outgrows them."""
        bits = _trail_rewards(batch, self._settings).view(np.uint32).astype(np.int64)
        symbols = self._alphabet.number_words(bits)
        if self._alphabet.size > self._packing.symbol_mask:
            wider = packing_for(self._settings, self._alphabet.size)
            self._use(wider, self._packing.repacked(self._entries.rows, wider))
        return symbols

    def _use(self, packing: Packing, entries: np.ndarray) -> None:
        self._packing, self._entries = packing, RowTable(packing.width)
        self._entries.load(entries)


def _trail_rewards(batch: Batch, settings: Settings) -> np.ndarray:
    """The rewards as trails see them: shaped, quantized, and float32 after each of those."""
    rewards = batch.rewards
    with np.errstate(over="ignore"):
        if batch.potentials is not None:
            potentials = batch.potentials.astype(np.float64)
            rows = np.arange(len(rewards)) + np.repeat(np.arange(len(batch.lengths)), batch.lengths)
            shaped = rewards + settings.gamma * potentials[rows + 1] - potentials[rows]
            rewards = shaped.astype(np.float32)
        if quantum := settings.reward_quantum:
            rewards = (np.rint(rewards.astype(np.float64) / quantum) * quantum).astype(np.float32)
    return rewards + np.float32(0)  # turns −0 into 0


@kernel
def _pack(symbols: np.ndarray, words: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """A column for each position: the symbols from there on, even past the episode's end."""
    trails = np.zeros((words[-1] + 1, len(symbols)), np.int64)
    for offset in range(len(words)):
        into, later, shift = trails[words[offset]], symbols[offset:], shifts[offset]
        for at in range(len(later)):
            into[at] |= later[at] + 1 << shift
    return trails


@kernel
def _visit(
    keys: np.ndarray,
    positions: np.ndarray,
    remaining: np.ndarray,
    trails: np.ndarray,
    masks: np.ndarray,
    fixed_width: tuple,
    min_length: int,
    by_key: np.ndarray,
) -> np.ndarray:
    """Counts visits and totals, and returns the entry of each visit that has a trail."""
    width, max_length = len(fixed_width) or len(trails), len(masks) - 1
    entries, found = np.empty((len(keys), width), np.int64), 0
    for step in range(len(keys)):
        if len(by_key) > _CACHED_KEYS:
            prefetch(by_key, 4 * keys[np.uint64(min(step + _AHEAD, len(keys) - 1))])
        if keys[step] == ABSENT:
            continue
        key, length = np.uint64(keys[step]), min(remaining[step], max_length)
        by_key[key, 0] += 1
        if length < min_length:
            continue
        by_key[key, 1] += length - min_length + 1
        for word in range(width):
            trail = trails[word, np.uint64(positions[step])] & masks[np.uint64(length), word]
            entries[np.uint64(found), word] = trail if word else trail | np.int64(key)
        found += 1
    return entries[:found]


@kernel
def _count(
    entries: np.ndarray,
    owners: np.ndarray,
    known: int,
    counts: np.ndarray,
    previous: np.ndarray,
    by_key: np.ndarray,
) -> None:
    """`owners` are the keys of the entries that are new, from number `known`."""
    for at in range(len(entries)):
        counts[np.uint64(entries[at])] += 1
    for at in range(len(owners)):
        key = np.uint64(owners[at])
        previous[np.uint64(known + at)] = by_key[key, 3]
        by_key[key, 2] += 1
        by_key[key, 3] = known + at


@kernel
def _follow_chains(starts: np.ndarray, cursors: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Each key's entries. Many chains are followed abreast, so that cache misses overlap."""
    entries = np.empty(starts[-1], np.int64)
    for first in range(0, len(cursors), _KEYS_AT_ONCE):
        depth, active = 0, True
        while active:
            active = False
            for row in range(first, min(first + _KEYS_AT_ONCE, len(cursors))):
                at = starts[row] + depth
                if at < starts[row + 1]:
                    entries[at] = cursors[row]
                    cursors[row] = previous[cursors[row]]
                    prefetch(previous, cursors[row])
                    active = True
            depth += 1
    return entries


@kernel
def _children(placed: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """The trie's word for each trail's next node, or ABSENT where the trail has ended."""
    words = np.empty(len(placed), np.int64)
    for at in range(len(placed)):
        words[at] = ((placed[at] >> 8) + 1) << 32 | symbols[at] if symbols[at] else ABSENT
    return words


@kernel
def _descend(placed: np.ndarray, nodes: np.ndarray) -> None:
    for at in range(len(placed)):
        if nodes[at] != ABSENT:
            placed[at] = nodes[at] << 8 | (placed[at] & 255) + 1


@kernel
def _with_prefixes(
    entry_starts: np.ndarray,
    placed: np.ndarray,
    entry_counts: np.ndarray,
    nodes: np.ndarray,
    min_length: int,
    max_length: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    most = len(placed) * (max_length - min_length + 1)
    trails, counts = np.empty(most, np.int32), np.empty(most, np.float64)
    starts = np.zeros(len(entry_starts), np.int64)
    # Where in the current row a trail is. Never cleared: a stale entry fails the test below.
    offset_of = np.empty(len(nodes), np.uint32)
    end = 0
    for row in range(len(starts) - 1):
        for entry in range(entry_starts[row], entry_starts[row + 1]):
            ahead = placed[min(entry + 8, len(placed) - 1)] >> 8
            prefetch(nodes, ahead)
            prefetch(offset_of, ahead)
            node = placed[entry] >> 8
            for _ in range((placed[entry] & 255) - min_length + 1):
                at = starts[row] + offset_of[node]
                if at < end and trails[at] == node:
                    counts[at] += entry_counts[entry]
                else:
                    offset_of[node] = end - starts[row]
                    trails[end], counts[end] = node, entry_counts[entry]
                    end += 1
                node = (nodes[node, 0] >> 32) - 1
        starts[row + 1] = end
    return starts, trails[:end], counts[:end]
