"""Tests an element where observations don't repeat, on pairs of nearby steps.

A step's image is paired with the real step nearest to it, if each is the other's nearest. So only
regions that hold both are compared, however lopsided the policy. A fitted model accounts for the
small distance that remains within a pair.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from symtrail_server.groups.events import EventTests
from symtrail_server.groups.frame import Element, StateMap
from symtrail_server.groups.model import Model
from symtrail_server.groups.objection import DOUBT, Objection, Trial, worst
from symtrail_server.groups.scan import Scan, softened
from symtrail_server.groups.transitions import Transitions

MIN_PAIRS = 50
MIN_NOISY_PAIRS = 400
MIN_PAIRS_PER_ACTION = 8
MIN_PAIRED_SHARE = 0.08
MIN_RARE_CHANGES = 60

_PROBES = 192
_RARELY = 0.2  # a feature that changes in fewer steps than this needs evidence of its own
_SURPRISE = 5.0  # times the model's errors at both real steps
_SURPRISE_RATE = 0.2
_SLACK, _NOISY_SLACK = 0.4, 0.1  # the lean that imperfect pairing may cause
_APPROXIMATION = 0.5  # neighbours may be this much further than the nearest, for speed


class RegressionTests:
    """The model and neighbours of one sample, shared by all elements that are tested on it."""

    method = "regression"

    def __init__(self, data: Transitions) -> None:
        self.data = data
        self._steps = np.arange(data.fair)
        self._actions = data.actions[: data.fair]
        self._places = data.coordinates[data.source[: data.fair]]
        self._outcomes = data.outcomes(self._steps, data.coordinates)
        resolution = data.outcome_resolution
        # An outcome that mostly takes one value is compared as it is; a fit would only blur it.
        unusual = abs(self._outcomes - np.median(self._outcomes, axis=0)) > resolution
        self._smooth = unusual.mean(axis=0) > _RARELY
        self._rare = unusual & ~self._smooth
        self._model = Model(
            self._places[:, data.varies],
            self._actions,
            self._outcomes * self._smooth,
            data.frame.n_actions,
            resolution,
        )
        self._floor = np.median(self._model.errors, axis=0) + resolution
        self._points = self._located(self._places, self._actions)
        self._tree = KDTree(self._points)
        self._probes = np.random.default_rng(0).permutation(data.fair)[:_PROBES]
        self._noisy = self._find_noisy()
        self._events = EventTests(data)

    def action_costs(self, state_map: StateMap) -> np.ndarray | None:
        """[a, b]: how badly action b explains the images of steps by a."""
        data, probes = self.data, self._probes
        source, target = (
            data.frame.coordinates(state_map(data.states[ids[probes]]))
            for ids in (data.source, data.target)
        )
        outcomes = np.hstack([target - source, self._outcomes[probes, -2:]])
        misses = self._model.predict_each_action(source[:, data.varies]) - outcomes
        costs = np.log1p((misses / self._floor)[..., self._smooth] ** 2).sum(axis=2)
        by_action = np.eye(data.frame.n_actions)[self._actions[probes]].T
        return by_action @ costs.T / len(probes)

    def hopeless_cost(self, identity_cost: float) -> float:
        """The total of `action_costs` beyond which a map is not worth a trial."""
        return identity_cost + 2 + np.where(self._noisy, 0.2, 1.5)[self._smooth].sum()

    def trial(self, element: Element) -> Trial:
        data = self.data
        coordinates = data.mapped_coordinates(element.states)
        places, actions = coordinates[data.source[: data.fair]], element.actions[self._actions]
        real, mapped = self._pair_off(self._located(places, actions))
        objections, missing = self._events.run(coordinates)
        if len(real):
            residuals = data.outcomes(mapped, coordinates) - self._model.predict(
                places[mapped][:, data.varies], actions[mapped]
            )
            scan = Scan(data, real, mapped, (self._places[real] + places[mapped]) / 2)
            sources = self._sources(coordinates)
            objections += self._compare(scan, real, mapped, residuals, sources)
        missing = self._missing(real, coordinates) or missing
        return Trial(worst(objections), len(real), missing)

    def _located(self, places: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.column_stack([places / self.data.spread, 1e3 * actions])

    def _pair_off(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reach = 1.2 * np.sqrt(max(self.data.varies.sum(), 1))
        distance, nearest = self._tree.query(points, eps=_APPROXIMATION, distance_upper_bound=reach)
        wanted = np.unique(nearest[np.isfinite(distance)])
        back = KDTree(points).query(self._points[wanted], eps=_APPROXIMATION)[1]
        mutual = nearest[back] == wanted
        return wanted[mutual], back[mutual]

    def _find_noisy(self) -> np.ndarray:
        """Which outcomes miss the model by chance rather than by a pattern that it lacks."""
        steps = np.arange(0, self.data.fair, max(self.data.fair // 400, 1))
        nearest = self._tree.query(self._points[steps], 2, eps=_APPROXIMATION)[1][:, 1]
        ours, theirs = self._model.residuals[steps], self._model.residuals[nearest]
        agreement = (np.sign(ours) == np.sign(theirs)).mean(axis=0)
        visible = self._floor > 0.02 * self._outcomes.std(axis=0) + 2 * self.data.outcome_resolution
        return self._smooth & visible & (agreement < 0.6)

    def _sources(self, coordinates: np.ndarray) -> np.ndarray:
        """[c, d]: how much of outcome d an element puts into outcome c, from mapped coordinates."""
        data = self.data
        some = slice(None, None, max(len(coordinates) // 512, 1))
        before, after = (
            (values[some] - values[some].mean(axis=0)) / data.spread
            for values in (data.coordinates, coordinates)
        )
        linear = np.linalg.lstsq(before, after, rcond=1e-6)[0].T
        sources = np.eye(len(linear) + 2)
        sources[:-2, :-2] = abs(linear) * data.spread[:, None] / data.spread
        return sources

    def _compare(
        self,
        scan: Scan,
        real: np.ndarray,
        mapped: np.ndarray,
        residuals: np.ndarray,
        sources: np.ndarray,
    ) -> Iterator[Objection]:
        data, model = self.data, self._model
        resolution = data.outcome_resolution
        ours = np.where(self._smooth, model.residuals[real], self._outcomes[real])
        differences = ours - residuals
        slack = np.where(self._smooth & ~self._noisy, _SLACK, _NOISY_SLACK)
        yield scan.objection(
            scan.lean(softened(differences, resolution), slack), "differs on average"
        )

        theirs = model.errors[mapped] @ sources.T
        if self._noisy.any():
            spreads = softened(model.errors[real] - theirs, resolution) * self._noisy
            yield scan.objection(scan.lean(spreads, 2 * _NOISY_SLACK), "differs in its spread")

        allowed = _SURPRISE * (model.errors[real] + theirs + self._floor)
        surprises = (abs(differences) > allowed) & self._smooth
        sums = scan.sums(np.column_stack([surprises, np.ones(len(real))]))
        counts, sizes = sums[..., :-1], sums[..., -1:]
        variance = _SURPRISE_RATE * (1 - _SURPRISE_RATE) * (sizes**2).sum(axis=0) + 1
        scores = (counts - _SURPRISE_RATE * sizes).sum(axis=0) / np.sqrt(variance)
        problem = "is far from what the recorded steps predict"
        yield scan.objection(scores.max(axis=0), problem)
        rates = surprises.mean(axis=0)
        if rates.max() > _SURPRISE_RATE / 2:
            yield Objection(DOUBT, f"{data.outcome_name(int(rates.argmax()))} {problem}")

    def _missing(self, real: np.ndarray, coordinates: np.ndarray) -> str | None:
        data = self.data
        needed = MIN_NOISY_PAIRS if self._noisy.any() else MIN_PAIRS
        needed = max(needed, int(MIN_PAIRED_SHARE * data.fair))
        if len(real) < needed:
            return f"only {len(real)} of the {needed} steps needed have an image to compare"
        per_action = np.bincount(self._actions[real], minlength=data.frame.n_actions)
        if per_action.min() < MIN_PAIRS_PER_ACTION:
            return "some action has been compared too rarely"
        quiet = np.flatnonzero(data.varies & ~self._smooth[:-2])
        moved = (abs(coordinates - data.coordinates) > 4 * data.resolution).any(axis=0)
        for feature in quiet:
            # Left in place, a quiet feature may still have a twin that it should be swapped with.
            if self._rare[:, feature].any() and (moved[feature] or len(quiet) > 1):
                changes = self._rare[real][:, quiet].any(axis=1)
                if len(np.unique(data.blocks[real[changes]])) < MIN_RARE_CHANGES:
                    return f"{data.frame.name(feature)} has changed too rarely to be tested"
        return None
