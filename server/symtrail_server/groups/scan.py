"""Looks for a region in which paired differences lean one way.

Each pair is a real step and the image of another, from about the same state by the same action.
Under a true symmetry either could be the other, so a difference is as likely positive as negative
in every region. Then sum / sqrt(sum of squares) has Gaussian tails or lighter, whatever the noise.
"""

import numpy as np
from scipy import special

from symtrail_server.groups.objection import Objection
from symtrail_server.groups.transitions import Transitions

REJECTION_Z = 6.0

_WITNESSES = 128
_QUANTILES = (0.03, 0.15, 0.5, 0.85, 0.97)
_WINDOWS = (450, 900)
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
        ages = np.minimum(data.ages[real], data.ages[mapped])
        regions = _regions(places[:, data.varies], data.actions[real], ages)
        self._plain = regions.min(axis=0) >= 0  # not a contrast
        self._regions = self._by_witness(regions).transpose(0, 2, 1)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """(witnesses, regions, columns): the sums of `values`, which has a row per pair."""
        return self._regions @ self._by_witness(values)

    def lean(self, differences: np.ndarray, slack: np.ndarray | float = 0.0) -> np.ndarray:
        """Per column, the largest z score of any region, after forgiving a lean of `slack`."""
        sums = self._sums(differences)
        size = abs(sums).sum(axis=0) + 1e-12
        witnesses = size**2 / ((sums**2).sum(axis=0) + 1e-12)
        return excess_score((1 + abs(sums.sum(axis=0)) / size) / 2, (1 + slack) / 2, witnesses)

    def excess(self, flags: np.ndarray, rate: float) -> np.ndarray:
        """Per column, the largest z score by which a region's share of `flags` exceeds `rate`."""
        sums = self._sums(np.column_stack([np.ones(len(flags), bool), flags]))[:, self._plain]
        sizes = sums[..., :1]
        total = sizes.sum(axis=0) + 1e-12
        share = sums[..., 1:].sum(axis=0) / total
        return excess_score(share, rate, total**2 / ((sizes**2).sum(axis=0) + 1e-12))

    def objection(self, scores: np.ndarray, problem: str, tested: int | None = None) -> Objection:
        """The worst of `scores`, which has a z score per outcome, of which `tested` can differ."""
        # Doubt begins near the largest score that chance gives among this many.
        doubt = np.sqrt(2 * np.log(self._regions.shape[1] * (tested or len(scores))))
        name = self._data.outcome_name(int(scores.argmax()))
        return Objection.graded(scores.max(), doubt, REJECTION_Z, f"{name} {problem}")

    def _by_witness(self, values: np.ndarray) -> np.ndarray:
        witness, rank = self._slots
        padded = np.zeros((witness.max() + 1, rank.max() + 1, values.shape[1]), np.float32)
        padded[witness, rank] = values
        return padded


def excess_score(share: np.ndarray, rate: np.ndarray | float, trials: np.ndarray) -> np.ndarray:
    """The largest z score down each column, from Chernoff's bound on a share above `rate`."""
    share = np.clip(share, rate, 1)
    divergence = special.rel_entr(share, rate) + special.rel_entr(1 - share, 1 - rate)
    return np.sqrt(2 * np.maximum(trials * divergence, 0)).max(axis=0)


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


def _regions(places: np.ndarray, actions: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """(pairs, regions): by action, by ranges of each coordinate, and both for recent pairs."""
    everywhere = np.ones((len(actions), 1), bool)
    by_action = actions[:, None] == np.unique(actions)
    cuts = np.quantile(places, _QUANTILES, axis=0)
    halves = np.hstack([places < cuts[2], places > cuts[2]])
    tails = [places <= cuts[0], places <= cuts[1], places >= cuts[3], places >= cuts[4]]
    broad = np.hstack([everywhere, by_action, halves])
    # A contrast counts one half against the other, which doubles the data on an odd dependence.
    contrasts = np.sign(places - cuts[2]).astype(np.float32)
    parts = [broad, *tails, contrasts]
    # Quadrants catch a dependence on a product, or on an action in one half of the space.
    for other in (by_action, halves[:, places.shape[1] :]):
        if other.shape[1] * halves.shape[1] <= _MAX_CROSSED_REGIONS:
            parts.append((other[:, :, None] & halves[:, None]).reshape(len(actions), -1))
    for window in _WINDOWS:
        if ages.max() > window:
            parts.append(np.hstack([broad, *tails, contrasts]) * (ages < window)[:, None])
    return np.hstack(parts)
