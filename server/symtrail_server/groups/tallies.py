"""Counting and exact tests on integer codes."""

import numpy as np
from scipy import special


class Tally:
    """How often each integer occurs."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.first, self._inverse, self._counts = np.unique_all(values)

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        return index, self.values[index] == values

    def __call__(self, values: np.ndarray) -> np.ndarray:
        index, seen = self.locate(values)
        return self._counts[index] * seen

    def mean(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self._inverse, weights[: len(self._inverse)])
        return (sums / self._counts)[self.locate(values)[0]]


class Law:
    """Whether each cause has always had the same effect."""

    def __init__(
        self, name: str, causes: np.ndarray, effects: np.ndarray, time: np.ndarray
    ) -> None:
        self.name, self._own_causes = name, causes
        order = np.argsort(time)
        self._causes = Tally(causes[order])
        self._effects = effects[order][self._causes.first]
        exceptions = time[self._differs(causes, effects)]
        self.holds = not len(exceptions)
        self.held_until = int(exceptions.min(initial=time.max() + 1))
        held = time < self.held_until
        self.repeats = int(held.sum()) - len(np.unique(causes[held]))

    def contradictions(self, causes: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Given each step's image, the steps on either side of a disagreement."""
        differs = self._differs(causes, effects)
        return differs | np.isin(self._own_causes, causes[differs])

    def _differs(self, causes: np.ndarray, effects: np.ndarray) -> np.ndarray:
        index, seen = self._causes.locate(causes)
        return seen & (self._effects[index] != effects)


def split_digits(
    hits: np.ndarray, other_hits: np.ndarray, trials: np.ndarray, other_trials: np.ndarray
) -> np.ndarray:
    """−log10 of Fisher's exact p-value for two rates, bounded by a geometric series."""
    larger = hits * other_trials >= other_hits * trials
    a, b = np.where(larger, hits, other_hits), np.where(larger, other_hits, hits)
    m, n = np.where(larger, trials, other_trials), np.where(larger, other_trials, trials)
    log_chance = _log_choose(m, a) + _log_choose(n, b) - _log_choose(m + n, a + b)
    ratio = (m - a) * b / ((a + 1) * (n - b + 1))
    return (np.log1p(-ratio) - log_chance) / np.log(10)


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return -special.betaln(n - k + 1, k + 1) - np.log(n + 1)
