"""Tests rare events in continuous spaces, where an average over all steps would hide them."""

from functools import cached_property

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from symtrail_server.groups.limits import LimitTests
from symtrail_server.groups.objection import Objection
from symtrail_server.groups.transitions import BLOCK_STEPS, MANY_EVENTS, Event, Transitions

_MAX_ECHOES = 128
_NEIGHBOURS = 2 * BLOCK_STEPS + 2  # enough to reach beyond a step's own stretch of its episode
_FRONTIER = 0.85  # the quantile of emptiness beyond which a place counts as unexplored
_DOUBT_DIGITS, _REJECTION_DIGITS = 1.0, 4.0


class EventTests:
    """Tests on the places where events happen: the states that their steps lead to."""

    def __init__(self, data: Transitions) -> None:
        self._data = data
        self._points = data.coordinates[data.target] / data.spread
        self._limits = {event: LimitTests(data, event) for event in data.events}
        self._neighbours = {
            event: self._find_neighbours(event)
            for event, limits in self._limits.items()
            if not limits.explains_event
        }

    def run(self, coordinates: np.ndarray) -> tuple[list[Objection], str | None]:
        """Objections and missing evidence, given the coordinates of every state's image."""
        objections: list[Objection] = []
        missing = None
        images = coordinates[self._data.target] / self._data.spread
        for event, limits in self._limits.items():
            overstepped, known = limits.run(coordinates)
            objections += overstepped
            if not limits.explains_event:
                objection, known = self._echoes(event, images)
                objections.append(objection)
                known = known or self._at_frontier(event, images)
            if not known:
                missing = f"{event.name} has not been seen at the images of the places where it was"
        return objections, missing

    def _echoes(self, event: Event, images: np.ndarray) -> tuple[Objection, bool]:
        """If events lie next to other events, so must their images. Also whether they do."""
        steps, distance, neighbours = self._neighbours[event]
        clustered = event.steps[neighbours]
        image_distance, image_neighbours = self._tree.query(images[steps], eps=0.2)
        echoed = event.steps[image_neighbours]
        comparable = image_distance <= 1.5 * distance
        # Half the rate allows for a policy that comes closer to the event on one side.
        chance = special.bdtr(echoed[comparable].sum(), comparable.sum(), clustered.mean() / 2)
        reason = f"{event.name} happens in some places but not at their images"
        digits = -np.log10(chance + 1e-300)
        strikes_anywhere = len(steps) >= MANY_EVENTS and clustered.sum() < 2
        return (
            Objection.graded(digits, _DOUBT_DIGITS, _REJECTION_DIGITS, reason),
            bool(echoed.sum() >= 2 or strikes_anywhere),
        )

    def _find_neighbours(self, event: Event) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some of the event's steps, each with the nearest step from another time."""
        data = self._data
        steps = np.flatnonzero(event.steps)
        steps = steps[np.unique(data.blocks[steps], return_index=True)[1]][-_MAX_ECHOES:]
        count = min(_NEIGHBOURS, len(self._points))
        distances, indices = self._tree.query(self._points[steps], count, eps=0.2)
        apart = (abs(data.time[indices] - data.time[steps, None]) > BLOCK_STEPS).argmax(axis=1)
        rows = np.arange(len(steps))
        return steps, distances[rows, apart], indices[rows, apart]

    def _at_frontier(self, event: Event, images: np.ndarray) -> bool:
        """Whether a few events' images lie where the agent has hardly been, and so couldn't show."""
        if event.steps.sum() >= MANY_EVENTS:
            return False
        usual = self._points[:: max(len(self._points) // 256, 1)]
        typical = np.quantile(self._emptiness(usual), _FRONTIER)
        return bool(np.median(self._emptiness(images[event.steps])) > typical)

    def _emptiness(self, points: np.ndarray) -> np.ndarray:
        return self._tree.query(points, [min(2 * _NEIGHBOURS, len(self._points))], eps=0.2)[0]

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._points)
