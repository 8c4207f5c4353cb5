"""Reward-trail counts.

Only the longest trail of each visit is stored. Its prefixes, the shorter trails of that visit,
are derived when a key is read, which halves both the time and the memory of counting.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symtrail.episodes import Batch
from symtrail.settings import Settings
from symtrail_server.counts.steps import Steps, plain
from symtrail_server.counts.table import ABSENT, RowTable, grown
from symtrail_server.jit import kernel, prefetch

_NO_REWARD = np.uint32(0xFFFFFFFF)  # a NaN, so no reward's bits; it pads a short trail
_LOW_HALF = 0xFFFFFFFF
_KEYS_AT_ONCE = 32


class TrailRows(NamedTuple):
    """N_x(σ) for some keys: row x is `trails` and `counts` from `starts[x]` to `starts[x + 1]`."""

    starts: np.ndarray
    trails: np.ndarray
    counts: np.ndarray
    n_trails: int


class TrailCounts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._longest = RowTable((settings.max_length + 1) // 2)  # two rewards to a word
        self._entries = RowTable(1)  # key << 32 | longest trail
        self._counts = np.zeros(0, np.int64)
        self._previous = np.zeros(0, np.int32)  # the same key's entry before this one
        self._by_key = np.zeros((0, 4), np.int64)  # visits, total, entries, newest entry
        # Built on reading: a trie of trails, and each longest trail's node << 8 | its length.
        self._nodes = RowTable(1)  # (parent + 1) << 32 | reward
        self._node_of = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return self._entries.size

    @property
    def visits(self) -> np.ndarray:
        return self._by_key[:, 0]

    @property
    def totals(self) -> np.ndarray:
        return self._by_key[:, 1]

    @property
    def nbytes(self) -> int:
        tables = self._longest, self._entries, self._nodes
        arrays = self._counts, self._previous, self._by_key, self._node_of
        return sum(part.nbytes for part in (*tables, *arrays))

    def state(self) -> dict[str, np.ndarray]:
        return {
            "longest_trails": self._longest.rows,
            "entries": self._entries.rows,
            "entry_counts": self._counts[: len(self)].copy(),
            "previous_entries": self._previous[: len(self)],
            "by_key": self._by_key.copy(),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._longest.load(state["longest_trails"])
        self._entries.load(state["entries"])
        self._counts = plain(state["entry_counts"])
        self._previous = plain(state["previous_entries"])
        self._by_key = plain(state["by_key"])

    def add(self, batch: Batch, steps: Steps, keys: np.ndarray, n_keys: int) -> None:
        """Counts each step of `batch` under its entry in `keys`, unless that is ABSENT."""
        lengths = self._settings.min_length, self._settings.max_length
        self._by_key = grown(self._by_key, n_keys)
        rewards = _trail_rewards(batch, self._settings).view(np.uint32)
        owners, trails = _visit(
            keys, steps.positions, steps.remaining, rewards, *lengths, self._by_key
        )
        known = len(self)
        words = owners | self._longest.number(trails.view(np.int64))
        entries = self._entries.number_words(words)
        self._counts, self._previous = (
            grown(self._counts, len(self)),
            grown(self._previous, len(self)),
        )
        _count(entries, self._entries.rows, known, self._counts, self._previous, self._by_key)

    def rows(self, keys: np.ndarray) -> TrailRows:
        """The counts of every trail after each of `keys`."""
        starts = np.concatenate([[0], np.cumsum(self._by_key[keys, 2])])
        longest, counts = _gather(
            starts, self._by_key[keys, 3], self._previous, self._entries.rows, self._counts
        )
        self._place_in_trie(longest)
        lengths = self._settings.min_length, self._settings.max_length
        rows = _with_prefixes(starts, self._node_of[longest], counts, self._nodes.rows, *lengths)
        return TrailRows(*rows, self._nodes.size)

    def _place_in_trie(self, longest: np.ndarray) -> None:
        self._node_of = grown(self._node_of, self._longest.size)
        new = _claim_unplaced(longest, self._node_of)
        rewards = self._longest.rows[new].view(np.uint32)
        nodes = np.full(len(new), ABSENT)
        for depth in range(self._settings.max_length if len(new) else 0):
            ended = rewards[:, depth] == _NO_REWARD
            words = np.where(ended, ABSENT, (nodes + 1) << 32 | rewards[:, depth])
            nodes = np.where(ended, nodes, self._nodes.number_words(words))
        self._node_of[new] = nodes << 8 | (rewards != _NO_REWARD).sum(axis=1)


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
def _visit(
    keys: np.ndarray,
    positions: np.ndarray,
    remaining: np.ndarray,
    rewards: np.ndarray,
    min_length: int,
    max_length: int,
    by_key: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Counts visits and totals. For each visit with a trail, returns key << 32 and the longest."""
    owners = np.empty(len(keys), np.int64)
    trails = np.full((len(keys), max_length + max_length % 2), _NO_REWARD)
    found = 0
    for step in range(len(keys)):
        if keys[step] == ABSENT:
            continue
        key, length = np.uint64(keys[step]), min(remaining[step], max_length)
        by_key[key, 0] += 1
        if length < min_length:
            continue
        by_key[key, 1] += length - min_length + 1
        at = np.uint64(found)
        owners[at] = keys[step] << 32
        offset = 0
        while offset < length:
            trails[at, offset] = rewards[np.uint64(positions[step] + offset)]
            offset += 1
        found += 1
    return owners[:found], trails[:found]


@kernel
def _count(
    entries: np.ndarray,
    words: np.ndarray,
    known: int,
    counts: np.ndarray,
    previous: np.ndarray,
    by_key: np.ndarray,
) -> None:
    for at in range(len(entries)):
        counts[np.uint64(entries[at])] += 1
    for entry in range(known, len(words)):
        key = words[entry, 0] >> 32
        previous[entry] = by_key[key, 3]
        by_key[key, 2] += 1
        by_key[key, 3] = entry


@kernel
def _gather(
    starts: np.ndarray,
    cursors: np.ndarray,
    previous: np.ndarray,
    words: np.ndarray,
    all_counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Follows each key's chain of entries, many chains abreast so that cache misses overlap."""
    longest, counts = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64)
    for first in range(0, len(cursors), _KEYS_AT_ONCE):
        depth, active = 0, True
        while active:
            active = False
            for row in range(first, min(first + _KEYS_AT_ONCE, len(cursors))):
                at = starts[row] + depth
                if at < starts[row + 1]:
                    entry = cursors[row]
                    longest[at], counts[at] = words[entry, 0] & _LOW_HALF, all_counts[entry]
                    cursors[row] = entry = previous[entry]
                    prefetch(words, entry)
                    prefetch(all_counts, entry)
                    prefetch(previous, entry)
                    active = True
            depth += 1
    return longest, counts


@kernel
def _claim_unplaced(longest: np.ndarray, node_of: np.ndarray) -> np.ndarray:
    new, found = np.empty(len(longest), np.int64), 0
    for trail in longest:
        if node_of[trail] == 0:
            node_of[trail] = ABSENT
            new[found] = trail
            found += 1
    return new[:found]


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
