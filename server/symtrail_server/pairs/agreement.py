"""When two keys' estimated values count as equal."""

from typing import NamedTuple

import numpy as np

from symtrail_server.jit import kernel

# A difference of more than this many standard errors is real.
SIGNIFICANCE = 2.5
# This many standard errors must fit between the difference and the tolerance.
MARGIN = 2.0


class Agreement(NamedTuple):
    values: np.ndarray
    """Per key: its estimated value, then its error in each replicate of the estimated task."""
    own_errors: np.ndarray
    """The standard error that a key's own outcomes give its value."""
    tolerance: float
    """The most that two true values may differ by."""
    resolution: float
    """Differences below this are rounding."""

    def of(self, keys: np.ndarray) -> "Agreement":
        return self._replace(values=self.values[keys], own_errors=self.own_errors[keys])


NO_AGREEMENT = Agreement(np.zeros((0, 1)), np.zeros(0), 0.0, 0.0)
"""Asks nothing of a pair."""


@kernel
def agree(values: np.ndarray, own_errors: np.ndarray, tolerance: float, resolution: float, x: int, y: int) -> bool:
    """Whether the data can't tell the values apart, and would have if they differed by much.

    The first half matters as much as the second. It demands exact equality of a deterministic
    task, and elsewhere keeps any bias below the noise that a learner has anyway.
    """
    signed = values[x, 0] - values[y, 0]
    difference, squares, strays = abs(signed), 0.0, 0
    for replicate in range(1, values.shape[1]):
        error = values[x, replicate] - values[y, replicate]
        squares += error**2
        strays += abs(signed + error) > tolerance
    error = np.sqrt(squares / (values.shape[1] - 1))
    # Among many pairs, some look certain in so few replicates by luck alone.
    least_error = max(error, np.sqrt(own_errors[x] ** 2 + own_errors[y] ** 2))
    alike = difference <= SIGNIFICANCE * error + resolution
    return alike & (difference + MARGIN * least_error <= tolerance) & (strays == 0)


def reach(agreement: Agreement) -> np.ndarray:
    """For each key, a bound on how far a partner's estimated value can be from its own."""
    errors = np.sqrt(np.mean(agreement.values[:, 1:] ** 2, axis=1))
    widest = SIGNIFICANCE * (errors + errors.max(initial=0))
    capped = agreement.tolerance * SIGNIFICANCE / (SIGNIFICANCE + MARGIN)
    return np.minimum(widest, capped) + 2 * agreement.resolution
