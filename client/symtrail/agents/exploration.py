"""Random actions that persist, and a reward for novelty while the task's own says nothing."""

import numpy as np
import torch
from torch import Tensor

_DURATIONS = np.arange(1, 21)
_CHANCES = _DURATIONS**-2.0 / (_DURATIONS**-2.0).sum()
_MEAN_DURATION = float(_CHANCES @ _DURATIONS)
_SMOOTHING = 0.01  # the squared distance, per feature, below which two states are alike


class RandomRuns:
    """Repeats a random action for a heavy-tailed time, which travels further than dithering."""

    def __init__(self, n_actions: int, rng: np.random.Generator) -> None:
        self._n_actions, self._rng = n_actions, rng
        self._action = self._remaining = 0

    def choose(self, greedy: int, epsilon: float) -> int:
        """A random action on a share `epsilon` of steps, and `greedy` on the others."""
        starts = epsilon / (epsilon + _MEAN_DURATION * (1 - epsilon))
        if not self._remaining and self._rng.random() < starts:
            self._remaining = int(self._rng.choice(_DURATIONS, p=_CHANCES))
            self._action = int(self._rng.integers(self._n_actions))
        if not self._remaining:
            return greedy
        self._remaining -= 1
        return self._action

    def stop(self) -> None:
        self._remaining = 0


def novelty(features: Tensor, seen: Tensor) -> Tensor:
    """How sparse the `seen` features are around each of `features`, as a standard score."""
    closeness = 1 / (torch.cdist(features, seen).square() + _SMOOTHING * features.shape[1])
    sparseness = closeness.sum(1).rsqrt()
    return (sparseness - sparseness.mean()) / (sparseness.std(correction=0) + 1e-6)
