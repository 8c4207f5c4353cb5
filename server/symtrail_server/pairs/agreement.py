"""When two keys' estimated values count as equal."""

from typing import NamedTuple

import numpy as np

from symtrail_server.jit import kernel

REPLICATES = 32
VALUE, OWN_ERROR, NOISE, UNTRIED = 0, 1, 2, 2 + REPLICATES
"""Columns of `Agreement.table`."""
GUESSWORK, CLOSE_ACTIONS = np.inf, -np.inf
"""Own errors that bar a key from every pair, and say why."""

# A difference of more than this many standard errors is real.
SIGNIFICANCE = 2.5
# This many standard errors must fit between the difference and the tolerance.
MARGIN = 1.8
# The first few pairs to pass are the ones that luck favours most, so they must pass by more.
FEW_PAIRS, MARGIN_WHILE_FEW = 50, 5.0
# Guesses at the untried actions may part two keys in this many replicates at most.
_PARTINGS = 4
_MEDIAN_ROWS = 20_000  # plenty to estimate a median from


class Agreement(NamedTuple):
    table: np.ndarray
    """Per key: its estimated value less the median, the standard error that its own outcomes give
    it, how far it moves in each replicate with sampling noise, and how far with guesses at untried
    actions. All are shares of the range of the values, so that float32 serves any scale."""
    tolerance: float
    """The most that two true values may differ by."""
    resolution: float
    """Differences below this are rounding."""
    margin: float = MARGIN


NO_AGREEMENT = Agreement(np.zeros((0, UNTRIED + REPLICATES), np.float32), 0.0, 0.0)
"""Asks nothing of a pair."""


@kernel
def agree(
    table: np.ndarray, tolerance: float, resolution: float, margin: float, x: int, y: int
) -> bool:
    """Whether the data can't tell the values apart, and would have if they differed by much.

    The first half matters as much as the second. It demands exact equality of a deterministic
    task, and elsewhere keeps any bias below the noise that a learner has anyway.
    """
    difference, squares = table[x, VALUE] - table[y, VALUE], 0.0
    for column in range(NOISE, UNTRIED):
        squares += (table[x, column] - table[y, column]) ** 2
    # Among many pairs, some look certain in so few replicates by luck alone.
    error = np.sqrt(max(squares / REPLICATES, table[x, OWN_ERROR] ** 2 + table[y, OWN_ERROR] ** 2))
    unnoticeable = SIGNIFICANCE * error + resolution
    partings, widest = 0, 0.0
    for column in range(UNTRIED, UNTRIED + REPLICATES):
        guessed = abs(difference + table[x, column] - table[y, column])
        partings += guessed > unnoticeable
        widest = max(widest, guessed)
    alike = (abs(difference) <= unnoticeable) & (partings <= _PARTINGS)
    return alike & (abs(difference) + margin * error <= tolerance) & (widest <= tolerance)


def reach(agreement: Agreement) -> np.ndarray:
    """For each key, a bound on how far a partner's estimated value can be from its own."""
    errors = np.sqrt(np.mean(agreement.table[:, NOISE:UNTRIED] ** 2, axis=1))
    errors = np.maximum(errors, np.minimum(agreement.table[:, OWN_ERROR], agreement.tolerance))
    capped = agreement.tolerance * SIGNIFICANCE / (SIGNIFICANCE + agreement.margin)
    widest = SIGNIFICANCE * (errors + errors.max(initial=0))
    return np.minimum(widest, capped) + 2 * agreement.resolution


def doubts(table: np.ndarray) -> np.ndarray:
    """Each key's likely error, less what a replicate does to all keys alike."""
    some = table[:: len(table) // _MEDIAN_ROWS + 1, NOISE:]
    moves = table[:, NOISE:] - np.median(some, axis=0)
    squares = np.einsum("kr,kr->k", moves, moves)
    return np.maximum(np.sqrt(squares / REPLICATES), table[:, OWN_ERROR])
