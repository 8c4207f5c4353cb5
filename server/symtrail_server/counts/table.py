"""The one hash table: it numbers distinct rows of 64-bit words in order of arrival."""

import secrets
from typing import Any

import numpy as np

from symtrail_server.jit import constant, inlined, kernel, prefetch

ABSENT = -1
MAX_ROWS = 2**31 - 2

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 256
_LAZY_BYTES = 1 << 20
_WORDS_PER_ROW = 4
_ROOMY_SLOTS = 1 << 16
_CACHED_SLOTS = 1 << 18  # smaller tables stay in the cache, where prefetching only costs


def grown(array: np.ndarray, size: int) -> np.ndarray:
    """`array`, or a longer copy with room for `size` entries."""
    if size <= len(array):
        return array
    # A large array's pages take no memory until they are written, so it can afford long strides.
    growth = 4 if array.nbytes >= _LAZY_BYTES else 1.5
    larger = np.zeros((max(size, int(growth * len(array))), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def resident_bytes(array: np.ndarray, size: int) -> int:
    """The memory of an array from `grown`, of which `size` entries are in use."""
    return min(array.nbytes, max(array[:size].nbytes, 3 * _LAZY_BYTES // 2))


def _slots_per_row(n_slots: int) -> int:
    """Collisions cost mispredicted branches, so slots are spent freely while they are few."""
    return 8 if n_slots < _ROOMY_SLOTS else 4 if n_slots <= _CACHED_SLOTS else 2


class RowTable:
    """Rows are compared whole, so a hash collision costs time and never changes an answer.

    A row never changes once it is numbered. A reader may keep `rows` while the table grows, and may
    look rows up while one other thread adds some.
    """

    def __init__(self, width: int, limit: int = MAX_ROWS) -> None:
        self.size = 0
        self.limit = limit
        self._rows = np.zeros((0, width), np.int64)
        self._width = constant(width, usual=(1,))
        # The low bits, as many as index a slot, hold a row's number plus one. The others hold the
        # rest of its hash, which tells most other rows apart without a look at them.
        self._slots = np.zeros(128, np.uint32)
        self._by_word = np.zeros(0, np.int32)  # a row's number plus one, or 0
        # Secret, so that no input is slow on purpose. Numbers don't depend on it.
        self._seed = np.uint64(secrets.randbits(64))

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: self.size]

    @property
    def nbytes(self) -> int:
        return resident_bytes(self._rows, self.size) + self._slots.nbytes + self._by_word.nbytes

    def load(self, rows: np.ndarray) -> None:
        """Takes over the `rows` of a table like this one."""
        self._rows, self.size = np.require(rows, requirements=["C", "A", "W"]), len(rows)
        self._resize(max(128, 2 << self.size.bit_length()))

    def number(self, rows: np.ndarray, *, add: bool = True) -> np.ndarray:
        """Each row's number. A new row gets the next one, or ABSENT if it can't be added."""
        return self._number(rows, add, skip_absent=False)

    def number_words(self, words: np.ndarray, *, add: bool = True) -> np.ndarray:
        """`number` for a table one word wide, where a negative word stays ABSENT."""
        return self._number(words.reshape(-1, 1), add, skip_absent=True)

    def number_small(self, words: np.ndarray, *, add: bool = True) -> np.ndarray:
        """`number_words` for words that mostly lie close to 0, which an array then answers."""
        numbers, all_known = _recall(self._by_word, words)
        if not all_known:
            missed = np.flatnonzero(numbers == ABSENT)
            words = words[missed]
            numbers[missed] = found = self.number_words(words, add=add)
            if not add:
                return numbers
            small = (words >= 0) & (words < _WORDS_PER_ROW * self.size + _BLOCK)
            self._by_word = grown(self._by_word, words.max(where=small, initial=0) + 1)
            self._by_word[words[small]] = found[small] + 1
        return numbers

    def _number(self, rows: np.ndarray, add: bool, skip_absent: bool) -> np.ndarray:
        numbers = np.empty(len(rows), np.int64)
        if not add:
            size = self.size  # first, so that the arrays read next hold at least so many rows
            table = self._slots, self._rows, self._width, self._seed, size, size
            _number(*table, rows, numbers, 0, True, skip_absent)
            return numbers
        done = 0
        while True:
            load = len(self._slots) // _slots_per_row(len(self._slots))
            room = min(len(self._rows), load, self.limit)
            table = self._slots, self._rows, self._width, self._seed, self.size, room
            done, self.size = _number(*table, rows, numbers, done, room >= self.limit, skip_absent)
            if done == len(rows):
                return numbers
            self._rows = grown(self._rows, max(self.size + 1, 16))
            if self.size >= load:
                self._resize(2 * len(self._slots))

    def _resize(self, n_slots: int) -> None:
        slots = np.zeros(n_slots, np.uint32)
        _rehash(slots, self._rows, self._width, self._seed, self.size)
        self._slots = slots


@kernel
def _recall(by_word: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, bool]:
    numbers, signs = np.empty(len(words), np.int64), 0
    for at in range(len(words)):
        word = np.uint64(words[at])
        numbers[at] = by_word[word] - 1 if word < np.uint64(len(by_word)) else ABSENT
        signs |= numbers[at]
    return numbers, signs >= 0


@inlined
def _hash(words: np.ndarray, row: int, width: int, seed: np.uint64) -> np.uint64:
    """32 bits."""
    mixed = seed
    for word in range(width):
        mixed = (mixed ^ np.uint64(words[np.uint64(row * width + word)])) * _MIXER
        mixed ^= mixed >> np.uint64(32)
    return mixed * _MIXER >> np.uint64(32)


@kernel
def _number(
    slots: np.ndarray,
    stored_rows: np.ndarray,
    fixed_width: tuple,
    seed: np.uint64,
    size: int,
    room: int,
    rows: np.ndarray,
    numbers: np.ndarray,
    done: int,
    final: bool,
    skip_absent: bool,
) -> tuple[int, int]:
    """Numbers rows until one needs more room than there is, unless that room is `final`."""
    width, mask = len(fixed_width) or rows.shape[1], np.uint64(len(slots) - 1)
    stored, words = stored_rows.reshape(-1), rows.reshape(-1)
    hashes = np.empty(_BLOCK, np.uint64)
    for start in range(done, len(rows), _BLOCK):
        count = min(_BLOCK, len(rows) - start)
        for offset in range(count):
            hashes[offset] = _hash(words, start + offset, width, seed)
        if len(slots) > _CACHED_SLOTS:
            for offset in range(count):
                prefetch(slots, np.int64(hashes[offset] & mask))
            for offset in range(count):
                held = slots[hashes[offset] & mask]
                prefetch(
                    stored, (np.int64(held & mask) * (held ^ hashes[offset] <= mask) - 1) * width
                )
        for offset in range(count):
            at, hashed = start + offset, hashes[offset]
            place = hashed & mask
            while True:
                held = np.uint64(slots[place])
                number: Any = np.int64(held & mask) - 1
                if not held:
                    break
                if (
                    held ^ hashed <= mask
                    and number < size
                    and _same(stored, number, words, at, width)
                ):
                    break
                place = place + np.uint64(1) & mask
            if not held and not (skip_absent and words[at] < 0):
                if size < room:
                    for word in range(width):
                        stored[np.uint64(size * width + word)] = words[np.uint64(at * width + word)]
                    number = size
                    size += 1
                    slots[place] = hashed & ~mask | np.uint64(size)
                elif not final:
                    return at, size
            numbers[np.uint64(at)] = number
    return len(rows), size


@inlined
def _same(stored: np.ndarray, number: int, words: np.ndarray, row: int, width: int) -> bool:
    differences = 0
    for word in range(width):
        differences |= (
            stored[np.uint64(number * width + word)] ^ words[np.uint64(row * width + word)]
        )
    return not differences


@kernel
def _rehash(
    slots: np.ndarray, stored: np.ndarray, fixed_width: tuple, seed: np.uint64, size: int
) -> None:
    width, mask = len(fixed_width) or stored.shape[1], np.uint64(len(slots) - 1)
    words, hashes = stored.reshape(-1), np.empty(_BLOCK, np.uint64)
    for start in range(0, size, _BLOCK):
        count = min(_BLOCK, size - start)
        for offset in range(count):
            hashes[offset] = _hash(words, start + offset, width, seed)
            prefetch(slots, np.int64(hashes[offset] & mask))
        for offset in range(count):
            place = hashes[offset] & mask
            while slots[place]:
                place = place + np.uint64(1) & mask
            slots[place] = hashes[offset] & ~mask | np.uint64(start + offset + 1)
