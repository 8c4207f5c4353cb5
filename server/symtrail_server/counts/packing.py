"""How a key and a trail share a row of 64-bit words. The fewer words, the faster the counting."""

from functools import cache
from typing import NamedTuple

import numpy as np

from symtrail.settings import Settings

MAX_SYMBOL_BITS = 32


class Packing(NamedTuple):
    """The key takes the lowest bits. Rewards follow as symbols from 1, and 0 ends a short trail."""

    key_mask: int
    symbol_mask: int
    words: np.ndarray
    """With `shifts`, the place of each of a trail's symbols."""
    shifts: np.ndarray
    masks: np.ndarray
    """For each length from 0, the bits of each word that a trail of that length fills."""

    @property
    def width(self) -> int:
        return self.masks.shape[1]

    def symbols(self, rows: np.ndarray, position: int) -> np.ndarray:
        return rows[:, self.words[position]] >> self.shifts[position] & self.symbol_mask

    def repacked(self, rows: np.ndarray, wider: "Packing") -> np.ndarray:
        result = np.zeros((len(rows), wider.width), np.int64)
        result[:, 0] = rows[:, 0] & self.key_mask
        for position, (word, shift) in enumerate(zip(wider.words, wider.shifts, strict=True)):
            result[:, word] |= self.symbols(rows, position) << shift
        return result


def packing_for(settings: Settings, n_symbols: int) -> Packing:
    """The fewest words that hold so many symbols, with room for as many more as they allow."""
    least = max(n_symbols.bit_length(), 4)
    shape = settings.max_keys.bit_length(), settings.max_length
    fitting = [_packing(*shape, bits) for bits in range(MAX_SYMBOL_BITS, least - 1, -1)]
    return min(fitting, key=lambda packing: packing.width)


@cache
def _packing(key_bits: int, max_length: int, bits: int) -> Packing:
    places, word, shift = [], 0, key_bits
    for _ in range(max_length):
        if shift + bits > 64:
            word, shift = word + 1, 0
        places.append((word, shift))
        shift += bits
    words, shifts = np.array(places).T.copy()
    masks = np.zeros((len(places) + 1, word + 1), np.int64)
    masks[np.arange(len(places)) + 1, words] = (1 << bits) - 1 << shifts
    return Packing((1 << key_bits) - 1, (1 << bits) - 1, words, shifts, masks.cumsum(axis=0))
