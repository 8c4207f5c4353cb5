"""Tests rare events in continuous spaces, where an average over all steps would hide them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from symtrail_server.groups.objection import DOUBT, REJECTION, Objection
from symtrail_server.groups.transitions import BLOCK_STEPS, Event, Transitions

MANY_EVENTS = 12

_MAX_LIMITS = 4
_MAX_ECHOES = 128
_NEIGHBOURS = 2 * BLOCK_STEPS
_FRONTIER = 0.85  # the quantile of emptiness beyond which a place counts as unexplored


class EventTests:
    """Tests on the places where events happen: the states that their steps lead to."""

    def __init__(self, data: Transitions) -> None:
        self._data = data
        self._points = data.coordinates[data.target] / data.spread
        # A reward may depend on the state that a step leaves as well as the one that it reaches.
        self._sides = self._both_signs(data.coordinates)
        self._limits = [self._find_limits(event) for event in data.events]

    def run(self, coordinates: np.ndarray) -> tuple[list[Objection], str | None]:
        """Objections and missing evidence, given the coordinates of every state's image."""
        data = self._data
        objections: list[Objection] = []
        missing = None
        sides, points = self._both_signs(coordinates), coordinates[data.target] / data.spread
        for event, limits in zip(data.events, self._limits, strict=True):
            if limits:
                objections += self._overstepped(event, limits, sides)
                known = any(self._is_mirrored(limit, event, sides) for limit in limits[0])
            else:
                echoes, objection = self._echoes(event, points)
                objections.append(objection)
                known = echoes >= 2 or self._is_unplaced(event) or self._at_frontier(event, points)
            if not known:
                missing = f"{event.name} has not been seen where the element says it should be"
        return objections, missing

    def _both_signs(self, coordinates: np.ndarray) -> np.ndarray:
        data = self._data
        ends = np.hstack([coordinates[data.target], coordinates[data.source]])
        return np.hstack([ends, -ends])

    def _find_limits(self, event: Event) -> list[list[tuple[int, np.ndarray]]]:
        """A few rules "a coordinate passed a limit" that explain the event exactly, or none.

        Each entry lists equally good rules, as a column of `_sides` and its values at the events.
        """
        values = self._sides[event.steps]
        beyond = values > self._sides[~event.steps].max(axis=0) + self._margin
        unexplained = np.ones(len(values), bool)
        limits = []
        while unexplained.any():
            counts = beyond[unexplained].sum(axis=0)
            if len(limits) == _MAX_LIMITS or not counts.any():
                return []
            best = np.flatnonzero(counts == counts.max())
            limits.append([(column, values[beyond[:, column], column]) for column in best])
            unexplained &= ~beyond[:, best[0]]
        return limits

    @cached_property
    def _margin(self) -> np.ndarray:
        return np.tile(2 * self._data.resolution, 4)

    def _overstepped(
        self, event: Event, limits: list[list[tuple[int, np.ndarray]]], sides: np.ndarray
    ) -> Iterator[Objection]:
        """Images of uneventful steps must not lie beyond a limit."""
        calm = sides[~event.steps]
        for rules in limits:
            beyond = min(
                (calm[:, column] > values.min() + self._margin[column]).sum()
                for column, values in rules
            )
            if beyond:
                sure = beyond >= (2 if event.steps.sum() >= MANY_EVENTS else 4)
                name = self._data.frame.name(rules[0][0] % len(self._data.spread))
                reason = f"{event.name} comes past a limit on {name}, but not past its image"
                yield Objection(1.5 * REJECTION if sure else DOUBT, reason)

    def _is_mirrored(self, limit: tuple[int, np.ndarray], event: Event, sides: np.ndarray) -> bool:
        column, _ = limit
        return bool(sides[event.steps, column].max() > self._sides[~event.steps, column].max())

    def _echoes(self, event: Event, points: np.ndarray) -> tuple[int, Objection]:
        """Events that lie next to other events must have images that do so too."""
        steps, distance, neighbours = self._neighbours(event)
        rate = event.steps[neighbours].mean()
        image_distance, image_neighbours = self._tree.query(points[steps], eps=0.2)
        echoed = event.steps[image_neighbours]
        comparable = image_distance <= 1.5 * distance
        # A third of the rate allows for a policy that comes closer to the event on one side.
        chance = special.bdtr(echoed[comparable].sum(), comparable.sum(), rate / 2)
        reason = f"{event.name} happens in some places but not at their images"
        return int(echoed.sum()), Objection.graded(-np.log10(chance + 1e-300), 1.0, 4.0, reason)

    def _neighbours(self, event: Event) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some of the event's steps, and the distance and index of a neighbour from another time."""
        data = self._data
        steps = np.flatnonzero(event.steps)
        steps = steps[np.unique(data.blocks[steps], return_index=True)[1]][-_MAX_ECHOES:]
        count = min(_NEIGHBOURS + 2, len(self._points))
        distances, indices = self._tree.query(self._points[steps], count, eps=0.2)
        apart = (abs(data.time[indices] - data.time[steps, None]) > BLOCK_STEPS).argmax(axis=1)
        rows = np.arange(len(steps))
        return steps, distances[rows, apart], indices[rows, apart]

    def _is_unplaced(self, event: Event) -> bool:
        """Whether the event is frequent and seems to strike anywhere."""
        steps, _, neighbours = self._neighbours(event)
        return len(steps) >= MANY_EVENTS and event.steps[neighbours].sum() < 2

    def _at_frontier(self, event: Event, points: np.ndarray) -> bool:
        """Whether a few events and their images all lie where the agent has hardly been."""
        if event.steps.sum() >= MANY_EVENTS:
            return False
        count = min(2 * _NEIGHBOURS, len(self._points))
        usual = self._points[:: max(len(self._points) // 256, 1)]
        emptiness, typical = (
            self._tree.query(some, [count], eps=0.2)[0] for some in (points[event.steps], usual)
        )
        return bool(np.median(emptiness) > np.quantile(typical, _FRONTIER))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._points)
