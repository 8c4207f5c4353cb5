"""Looks for a region in which paired differences lean one way.

Each pair is a real step and the image of another, from about the same state by the same action.
Under a true symmetry either could be the other, so a difference is as likely positive as negative
in every region. Then sum / sqrt(sum of squares) has Gaussian tails or lighter, whatever the noise.
"""

import numpy as np

from symtrail_server.groups.objection import Objection
from symtrail_server.groups.transitions import Transitions

REJECTION_Z = 6.0

_WITNESSES = 128
_QUANTILES = (0.03, 0.15, 0.5, 0.85, 0.97)
_MAX_CROSSED_REGIONS = 128


class Scan:
    """Regions of the pairs (`real[i]`, image of `mapped[i]`), which lie at `places[i]`."""

    def __init__(
        self, data: Transitions, real: np.ndarray, mapped: np.ndarray, places: np.ndarray
    ) -> None:
        self._data = data
        # A reflection yields each pair twice, once from each side; both get the same witness.
        blocks = np.maximum(data.blocks[real], data.blocks[mapped])
        witness = np.unique(blocks, return_inverse=True)[1] % _WITNESSES
        order = np.argsort(witness, kind="stable")
        self._slots = (witness, ranks_within(witness, order))
        recent = data.is_recent[real] | data.is_recent[mapped]
        regions = _regions(places[:, data.varies], data.actions[real], recent)
        self._regions = self._by_witness(regions).transpose(0, 2, 1)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(witnesses, regions, columns): the sums of `values`, which has a row per pair."""
        return self._regions @ self._by_witness(values)

    def lean(self, differences: np.ndarray, slack: np.ndarray | float = 0.0) -> np.ndarray:
        """Per column, the largest z score of any region, after forgiving a lean of `slack`."""
        sums = self.sums(differences)
        excess = abs(sums.sum(axis=0)) - slack * abs(sums).sum(axis=0)
        return (excess / np.sqrt((sums**2).sum(axis=0) + 1e-12)).max(axis=0)

    def objection(self, scores: np.ndarray, problem: str) -> Objection:
        """The worst of `scores`, which has a z score per outcome."""
        # Doubt begins near the largest score that chance gives among this many.
        doubt = np.sqrt(2 * np.log(self._regions.shape[1] * len(scores))) + 0.2
        name = self._data.outcome_name(int(scores.argmax()))
        return Objection.graded(scores.max(), doubt, REJECTION_Z, f"{name} {problem}")

    def _by_witness(self, values: np.ndarray) -> np.ndarray:
        witness, rank = self._slots
        padded = np.zeros((witness.max() + 1, rank.max() + 1, values.shape[1]), np.float32)
        padded[witness, rank] = values
        return padded


def softened(differences: np.ndarray, resolution: np.ndarray) -> np.ndarray:
    """Differences scaled into [−1, 1], so that no outlier drowns the rest, and without rounding."""
    size = abs(differences)
    scale = 2 * np.median(size, axis=0) + resolution
    return np.where(size > resolution, differences / np.hypot(size, scale), 0)


def ranks_within(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Numbers the entries of each label 0, 1, 2, ... along `order`, which sorts the labels."""
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _regions(places: np.ndarray, actions: np.ndarray, recent: np.ndarray) -> np.ndarray:
    """(pairs, regions): by action, by ranges of each coordinate, and each again for recent pairs."""
    everywhere = np.ones((len(actions), 1), bool)
    by_action = actions[:, None] == np.unique(actions)
    cuts = np.quantile(places, _QUANTILES, axis=0)
    halves = np.hstack([places < cuts[2], places > cuts[2]])
    tails = [places <= cuts[0], places <= cuts[1], places >= cuts[3], places >= cuts[4]]
    broad = np.hstack([everywhere, by_action, halves])
    parts = [broad, *tails]
    # Quadrants catch a dependence on a product, or on an action in one half of the space.
    for other in (by_action, halves[:, places.shape[1] :]):
        if other.shape[1] * halves.shape[1] <= _MAX_CROSSED_REGIONS:
            parts.append((other[:, :, None] & halves[:, None]).reshape(len(actions), -1))
    if not recent.all():
        parts.append(np.hstack([broad, *tails]) & recent[:, None])
    return np.hstack(parts)
