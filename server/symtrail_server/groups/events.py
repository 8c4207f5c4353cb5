"""Tests rare events in continuous spaces, where an average over all steps would hide them."""

import numpy as np
from scipy import optimize, special
from scipy.spatial.distance import cdist

from symtrail_server.groups.limits import LimitTests
from symtrail_server.groups.objection import Objection
from symtrail_server.groups.transitions import BLOCK_STEPS, MANY_EVENTS, Event, Transitions

MIN_ECHOES = 4

_MAX_PLACES = 48
_FURTHER = 4  # an echo may have this many times as many steps in between
_ECHO_RATE = 0.6  # under a true symmetry it is nearer 0.8
_NEIGHBOURS = 32
_FRONTIER = 0.95  # the quantile of emptiness beyond which a place counts as unexplored
_EXTREME = 0.03  # the share of steps that may lie further out than an event
_UNVISITED = 0.7  # standard deviations from the nearest step
_MAX_MULTIPLIED = 8
_LONE_LEVEL = 0.8  # enough to retract, but no refutation
_DOUBT_DIGITS, _REJECTION_DIGITS = 1.0, 5.0


class EventTests:
    """Tests on the places where events happen: the states that their steps lead to."""

    def __init__(self, data: Transitions) -> None:
        self._data = data
        self._points = data.coordinates[data.target] / data.spread
        self._limits = {event: LimitTests(data, event) for event in data.events}
        self._echoes = {
            event: _Echoes(data, event, self._points)
            for event, limits in self._limits.items()
            if not limits.explains_event or event.steps.sum() < MANY_EVENTS
        }

    def run(self, coordinates: np.ndarray) -> tuple[list[Objection], str | None]:
        """Objections and missing evidence, given the coordinates of every state's image."""
        objections: list[Objection] = []
        missing = None
        images = coordinates[self._data.target] / self._data.spread
        for event, limits in self._limits.items():
            overstepped, known = limits.run(coordinates)
            objections += overstepped
            if event in self._echoes:
                objection, echoed, lone = self._echoes[event].run(images)
                objections.append(objection)
                if lone and event.needs_evidence and not (known or echoed):
                    reason = f"{event.name} has happened on one side only, as far as the steps show"
                    objections.append(Objection(_LONE_LEVEL, reason))
                known = known or echoed
            if event.needs_evidence and not known:
                missing = f"{event.name} has not been seen at the images of the places where it was"
        return objections, missing


class _Echoes:
    """If events lie close to other events, then so must their images.

    Closeness is the number of steps that lie nearer than the nearest event, so it doesn't depend
    on how densely a region was explored.
    """

    def __init__(self, data: Transitions, event: Event, points: np.ndarray) -> None:
        self._event, self._points = event, points
        steps = np.flatnonzero(event.steps)
        self._steps = steps[np.unique(data.blocks[steps], return_index=True)[1]][-_MAX_PLACES:]
        self._same_visit = abs(data.time[self._steps, None] - data.time) <= 2 * BLOCK_STEPS
        self._radius, self._between = self._nearest_event(self._distances(points))

    def run(self, images: np.ndarray) -> tuple[Objection, bool, bool]:
        """The objection, whether there is evidence enough, and whether a goal looks one-sided."""
        distances = self._distances(images)
        echoed = self._nearest_event(distances)[1] <= _FURTHER * (self._between + 1)
        echoed &= np.isfinite(self._radius[:, 0])
        # An event is missed only where the agent has been about as often as around the original.
        tried = (distances <= self._radius).sum(axis=1) > np.maximum(self._between / 2, 1)
        tried &= np.isfinite(self._radius[:, 0])
        chance = special.bdtr(echoed[tried].sum(), tried.sum(), _ECHO_RATE)
        reason = f"{self._event.name} happens in some places but not at their images"
        digits = -np.log10(chance + 1e-300)
        known, lone = bool(echoed.sum() >= max(MIN_ECHOES, len(echoed) / 2)), False
        if not known and len(echoed) < MANY_EVENTS:
            lone = self._amid_uneventful_steps(images)
            known = not lone and self._at_frontier(distances) and self._at_invariant_extreme(images)
        return Objection.graded(digits, _DOUBT_DIGITS, _REJECTION_DIGITS, reason), known, lone

    def _distances(self, points: np.ndarray) -> np.ndarray:
        return np.where(self._same_visit, np.inf, cdist(points[self._steps], self._points))

    def _nearest_event(self, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius = distances[:, self._event.steps].min(axis=1, keepdims=True)
        return radius, (distances < radius).sum(axis=1)

    def _at_frontier(self, distances: np.ndarray) -> bool:
        """Whether a few events' images lie where the agent has not been, and so couldn't show."""
        usual = cdist(self._points[:: max(len(self._points) // 64, 1)], self._points)
        typical, emptiness = (
            np.partition(values, _NEIGHBOURS, axis=1)[:, _NEIGHBOURS]
            for values in (usual, distances)
        )
        return bool(
            np.median(emptiness) > np.quantile(typical, _FRONTIER)
            and np.median(distances.min(axis=1)) > _UNVISITED
        )

    def _amid_uneventful_steps(self, images: np.ndarray) -> bool:
        """Whether no threshold on what the element preserves could set the events apart.

        Such a quantity may hold products of features, as an arm's height does. It may hold no
        squares, with which a goal and its unseen image could always be drawn round.
        """
        kept, flipped = (
            part[:, part.std(axis=0) > 1e-3]
            for part in (self._points + images, self._points - images)
        )
        if max(kept.shape[1], flipped.shape[1]) > _MAX_MULTIPLIED:
            return False  # among so many products, any few steps stand apart
        terms = np.hstack([np.ones((len(kept), 1)), kept, _products(kept), _products(flipped)])
        terms /= np.sqrt(np.mean(terms**2, axis=0)) + 1e-12
        # No plane separates the two kinds of step if the events' mean is a mix of the others.
        others, mean = terms[~self._event.steps].T, terms[self._steps].mean(axis=0)
        return bool(optimize.nnls(others, mean)[1] < 1e-6)

    def _at_invariant_extreme(self, images: np.ndarray) -> bool:
        """Whether something that the element preserves, such as height, could explain the events.

        Otherwise they may well be a goal on one side only.
        """
        preserved = self._points + images
        at_events = np.median(preserved[self._steps], axis=0)
        low, high = np.quantile(preserved, [_EXTREME, 1 - _EXTREME], axis=0)
        margin = 1e-3  # of a standard deviation, for what is 0 but for rounding
        return bool(((at_events < low - margin) | (at_events > high + margin)).any())


def _products(columns: np.ndarray) -> np.ndarray:
    """Of each two columns that are not one quantity twice, as a swap makes them."""
    centred = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    first, second = np.nonzero(np.triu(abs(centred.T @ centred) < 0.999 * len(columns)))
    return columns[:, first] * columns[:, second]
