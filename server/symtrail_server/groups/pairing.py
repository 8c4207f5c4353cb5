"""Pairs real steps with images of steps that start from nearly the same state, by one action.

Two are paired only if each is the other's nearest. So only regions that hold both are compared,
however lopsided the policy.
"""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from symtrail_server.groups.transitions import Transitions

_APPROXIMATION = 0.5  # a neighbour may be this much further than the nearest, for speed
_ACTION_DISTANCE = 1e3
# Splitting at midpoints parts the actions first, which halves the time of a query.
_tree_of = partial(KDTree, leafsize=32, balanced_tree=False)


class Pairing:
    """Pairs among `steps`."""

    def __init__(self, data: Transitions, steps: np.ndarray) -> None:
        self._data, self._steps = data, steps
        self._points = self._located(data.coordinates, np.arange(data.frame.n_actions))
        self._reach = 1.2 * np.sqrt(max(data.varies.sum(), 1))
        self._tree = _tree_of(self._points)

    def pair_off(self, coordinates: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Real steps, the steps whose images go with them, and the pairs' midpoints."""
        data, images = self._data, self._located(coordinates, actions)
        distance, nearest = self._tree.query(
            images, eps=_APPROXIMATION, distance_upper_bound=self._reach
        )
        wanted = np.unique(nearest[np.isfinite(distance)])
        back = _tree_of(images).query(self._points[wanted], eps=_APPROXIMATION)[1]
        mutual = nearest[back] == wanted
        real, mapped = self._steps[wanted[mutual]], self._steps[back[mutual]]
        places = (data.coordinates[data.source[real]] + coordinates[data.source[mapped]]) / 2
        return real, mapped, places

    def real_neighbours(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """About `count` of the steps, and the other real step nearest to each."""
        some = slice(None, None, max(len(self._steps) // count, 1))
        nearest = self._tree.query(self._points[some], 2, eps=_APPROXIMATION)[1][:, 1]
        return self._steps[some], self._steps[nearest]

    def older_neighbours(self, newer: np.ndarray, older: np.ndarray) -> tuple[np.ndarray, ...]:
        """Those of the `newer` steps that lie close to an `older` one, and those older steps."""
        distance, nearest = _tree_of(self._points[older]).query(
            self._points[newer], eps=_APPROXIMATION, distance_upper_bound=self._reach / 4
        )
        close = np.isfinite(distance)
        return self._steps[newer][close], self._steps[older][nearest[close]]

    def _located(self, coordinates: np.ndarray, actions: np.ndarray) -> np.ndarray:
        data, steps = self._data, self._steps
        places = coordinates[data.source[steps]] / data.spread
        return np.column_stack([places, _ACTION_DISTANCE * actions[data.actions[steps]]])
