"""The one hash table: it numbers distinct rows of 64-bit words in order of arrival."""

import secrets

import numpy as np

from symtrail_server.jit import kernel, prefetch

ABSENT = -1
MAX_ROWS = 2**31 - 2

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 256
_WORDS_PER_ROW = 4
_CACHED_SLOTS = 1 << 16  # smaller tables stay in the cache, where prefetching only costs


def grown(array: np.ndarray, size: int) -> np.ndarray:
    """`array`, or a longer copy with room for `size` entries."""
    if size <= len(array):
        return array
    larger = np.zeros((max(size, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _slots_per_row(n_slots: int) -> int:
    """Collisions cost mispredicted branches, so slots are spent freely while they are few."""
    return 8 if n_slots < _CACHED_SLOTS else 4 if n_slots <= 4 * _CACHED_SLOTS else 2


class RowTable:
    """Rows are compared whole, so a hash collision costs time and never changes an answer.

    A row never changes once it is numbered. A reader may keep `rows` while the table grows.
    """

    def __init__(self, width: int, limit: int = MAX_ROWS) -> None:
        self.size = 0
        self.limit = limit
        self._rows = np.zeros((0, width), np.int64)
        self._slots = np.zeros(128, np.int32)  # a row's number plus one, or 0
        self._by_word = np.zeros(0, np.int32)  # likewise
        # Secret, so that no input is slow on purpose. Numbers don't depend on it.
        self._seed = np.uint64(secrets.randbits(64))

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: self.size]

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes + self._slots.nbytes + self._by_word.nbytes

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
        numbers, missed = _recall(self._by_word, words)
        if len(missed):
            words = words[missed]
            numbers[missed] = found = self.number_words(words, add=add)
            small = (words >= 0) & (words < _WORDS_PER_ROW * self.size + _BLOCK)
            self._by_word = grown(self._by_word, words.max(where=small, initial=0) + 1)
            self._by_word[words[small]] = found[small] + 1
        return numbers

    def _number(self, rows: np.ndarray, add: bool, skip_absent: bool) -> np.ndarray:
        numbers = np.empty(len(rows), np.int64)
        done = 0
        while True:
            load = len(self._slots) // _slots_per_row(len(self._slots))
            room = min(len(self._rows), load, self.limit) if add else self.size
            final = not add or room >= self.limit
            table = self._slots, self._rows, self._seed, self.size, room
            done, self.size = _number(*table, rows, numbers, done, final, skip_absent)
            if done == len(rows):
                return numbers
            self._rows = grown(self._rows, max(self.size + 1, 16))
            if self.size >= load:
                self._resize(2 * len(self._slots))

    def _resize(self, n_slots: int) -> None:
        slots = np.zeros(n_slots, np.int32)
        _rehash(slots, self._rows, self._seed, self.size)
        self._slots = slots


@kernel
def _recall(by_word: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    numbers, missed, n_missed = np.empty(len(words), np.int64), np.empty(len(words), np.int64), 0
    for at in range(len(words)):
        word = np.uint64(words[at])
        numbers[at] = by_word[word] - 1 if word < np.uint64(len(by_word)) else ABSENT
        if numbers[at] == ABSENT:
            missed[n_missed] = at
            n_missed += 1
    return numbers, missed[:n_missed]


@kernel
def _locate(
    slots: np.ndarray, rows: np.ndarray, seed: np.uint64, start: int, stop: int, homes: np.ndarray
) -> None:
    """Puts the home slots of `rows[start:stop]` into `homes`."""
    mask = np.uint64(len(slots) - 1)
    for at in range(start, stop):
        homes[np.uint64(at - start)] = seed
    for word in range(rows.shape[1]):  # column by column, so that the inner loop is the long one
        for offset in range(stop - start):
            mixed = (homes[offset] ^ np.uint64(rows[np.uint64(start + offset), word])) * _MIXER
            homes[offset] = mixed ^ mixed >> np.uint64(32)
    for offset in range(stop - start):
        homes[offset] = (homes[offset] * _MIXER >> np.uint64(31)) & mask
    if len(slots) > _CACHED_SLOTS:
        for at in range(stop - start):
            prefetch(slots, np.int64(homes[at]))


@kernel
def _number(
    slots: np.ndarray,
    stored: np.ndarray,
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
    width, mask = rows.shape[1], np.uint64(len(slots) - 1)
    homes = np.empty(_BLOCK, np.uint64)
    for start in range(done, len(rows), _BLOCK):
        stop = min(start + _BLOCK, len(rows))
        _locate(slots, rows, seed, start, stop, homes)
        if len(slots) > _CACHED_SLOTS:
            for offset in range(stop - start):
                prefetch(stored, (slots[homes[offset]] - 1) * width)
        for offset in range(stop - start):
            at, slot = np.uint64(start + offset), homes[offset]
            while True:
                number = slots[slot] - 1
                if number < 0:
                    break
                word = 0
                while word < width and stored[np.uint64(number), word] == rows[at, word]:
                    word += 1
                if word == width:
                    break
                slot = (slot + np.uint64(1)) & mask
            if number < 0 and not (skip_absent and rows[at, 0] < 0):
                if size < room:
                    for word in range(width):
                        stored[size, word] = rows[at, word]
                    number = size
                    size += 1
                    slots[slot] = size
                elif not final:
                    return start + offset, size
            numbers[at] = number
    return len(rows), size


@kernel
def _rehash(slots: np.ndarray, stored: np.ndarray, seed: np.uint64, size: int) -> None:
    mask = np.uint64(len(slots) - 1)
    homes = np.empty(_BLOCK, np.uint64)
    for start in range(0, size, _BLOCK):
        stop = min(start + _BLOCK, size)
        _locate(slots, stored, seed, start, stop, homes)
        for offset in range(stop - start):
            slot = homes[offset]
            while slots[slot]:
                slot = (slot + np.uint64(1)) & mask
            slots[slot] = start + offset + 1
