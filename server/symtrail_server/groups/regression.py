"""Tests an element where observations don't repeat, on pairs of nearby steps.

A fitted model accounts for the small distance within a pair, and shows how well outcomes can be
predicted. It is never trusted where no real step lies.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from symtrail_server.groups.events import EventTests
from symtrail_server.groups.frame import Element, StateMap
from symtrail_server.groups.model import Model
from symtrail_server.groups.objection import DOUBT, Change, Objection, Trial, worst
from symtrail_server.groups.pairing import Pairing
from symtrail_server.groups.sample import RECENT_STEPS, Sample
from symtrail_server.groups.scan import Scan, softened
from symtrail_server.groups.switches import SwitchTests
from symtrail_server.groups.transitions import Transitions

MIN_PAIRS = 50
MIN_ERRATIC_PAIRS = 250
MIN_NOISY_PAIRS = 400
MIN_PAIRS_PER_ACTION = 8
MIN_PAIRED_SHARE = 0.05

_PROBES = 192
_RARELY = 0.2  # a feature that changes in fewer steps than this needs evidence of its own
_SURPRISE = 5.0  # times the model's errors at both real steps
_HINT = 0.75  # likewise
_SURPRISE_RATE = 0.2
_SLACK, _NOISY_SLACK = 0.4, 0.05  # the lean that imperfect pairing may cause
_LATEST_STEPS = 400
_CHANGED_BLOCKS, _CHANGED_SHARE = 20, 0.7
_CLOSE = 0.5  # standard deviations of an outcome, within which two steps went the same way
_LARGE = 3.0  # times a difference that few older pairs exceed


class RegressionTests:
    """The model and neighbours of one sample, shared by all elements that are tested on it."""

    method = "regression"

    def __init__(self, data: Transitions, sample: Sample) -> None:
        self.data = data
        self._steps = np.arange(data.fair)
        self._actions = data.actions[: data.fair]
        self._places = data.coordinates[data.source[: data.fair]][:, data.varies]
        self._outcomes = data.outcomes(self._steps, data.coordinates)
        resolution = data.outcome_resolution
        # An outcome that mostly takes one value is compared as it is; a fit would only blur it.
        unusual = abs(self._outcomes - np.median(self._outcomes, axis=0)) > resolution
        self._smooth = unusual.mean(axis=0) > _RARELY
        self._model = self._fitted(self._steps)
        self._residuals = np.where(self._smooth, self._model.residuals, self._outcomes)
        self._floor = np.median(self._model.errors, axis=0) + resolution
        self._pairing = Pairing(data, self._steps)
        self._noisy, self._erratic = self._find_noise()
        self._events = EventTests(data)
        still = (abs(self._outcomes[:, :-2]) <= resolution[:-2]).mean(axis=0) >= 1 - _RARELY
        quiet = data.varies & still
        self._switches = SwitchTests(data, sample, quiet) if quiet.any() else None

    def action_costs(self, state_map: StateMap) -> np.ndarray | None:
        """[a, b]: how badly action b explains the images of steps by a."""
        data, (states, paid, by_action) = self.data, self._probes
        moved = data.frame.coordinates(state_map(states))
        source, target = moved[: len(paid)], moved[len(paid) :]
        outcomes = np.concatenate([target - source, paid], axis=1)
        misses = self._model.predict_each_action(source[:, data.varies]) - outcomes
        return by_action @ (np.log1p((misses / self._floor) ** 2) @ self._smooth).T

    def hopeless_cost(self, identity_cost: float) -> float:
        """The total of `action_costs` beyond which a map is not worth a trial."""
        return identity_cost + 2 + np.where(self._noisy, 0.2, 1.5)[self._smooth].sum()

    def trial(self, element: Element) -> Trial:
        data = self.data
        coordinates = data.mapped_coordinates(element.states)
        real, mapped, places = self._pairing.pair_off(coordinates, element.actions)
        objections, missing = self._events.run(coordinates)
        if self._switches:
            more, unswitched = self._switches.run(element, coordinates)
            objections, missing = objections + more, missing or unswitched
        support = 0
        if len(real):
            residuals = data.outcomes(mapped, coordinates) - self._model.predict(
                coordinates[data.source[mapped]][:, data.varies], self._actions[real]
            )
            scan = Scan(data, real, mapped, places)
            objections += self._compare(scan, real, mapped, residuals, self._sources(coordinates))
            support = self._support(self._residuals[real] - residuals)
        if self._switches and self._switches.are_all_that_moves(coordinates):
            support = 0  # nearly every step is then its own image
        return Trial(worst(objections), len(real), support, self._missing(real), missing)

    def suspect(self, element: Element) -> None:
        """Nothing to note: the event tests already ask for evidence wherever events happen."""

    def change(self) -> Change | None:
        """What has changed, if the latest steps contradict older steps from the same states.

        A lopsided policy may never try their images, so this is the only sign of a new asymmetry.
        """
        data = self.data
        ages = data.ages[: data.fair]
        older = ages > RECENT_STEPS
        if older.sum() < _LATEST_STEPS or (self._noisy == self._smooth)[:-2].all():
            return None
        new, old = self._pairing.older_neighbours(ages < _LATEST_STEPS, older)
        # A model of all steps is at hand, but a change would spoil it. So it only rules one out.
        if not self._surprise(self._model, self._model.errors, new, old, _HINT):
            return None
        model, errors = self._fitted(older), np.zeros(self._outcomes.shape)
        errors[older] = model.errors
        return self._surprise(model, errors, new, old, 2 * _SURPRISE)

    @cached_property
    def _probes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of a few steps: sources then targets, rewards and endings, and a mean for each action."""
        data = self.data
        steps = np.random.default_rng(0).permutation(data.fair)[:_PROBES]
        states = data.states[np.append(data.source[steps], data.target[steps])]
        by_action = np.eye(data.frame.n_actions)[self._actions[steps]].T / len(steps)
        return states, self._outcomes[steps, -2:], by_action

    def _surprise(
        self, model: Model, errors: np.ndarray, new: np.ndarray, old: np.ndarray, bar: float
    ) -> Change | None:
        """Whether most `new` steps differ from their `old` neighbours by `bar` times the errors."""
        data = self.data
        ours, theirs = (
            self._outcomes[steps] - model.predict(self._places[steps], self._actions[steps])
            for steps in (new, old)
        )
        floor = np.median(model.errors, axis=0) + data.outcome_resolution
        surprises = abs(ours - theirs) > bar * (errors[old] + floor)
        for steps in (slice(None), *(data.actions[new] == a for a in range(data.frame.n_actions))):
            if len(np.unique(data.blocks[new[steps]])) >= _CHANGED_BLOCKS:
                shares = surprises[steps].mean(axis=0)
                if shares.max() > _CHANGED_SHARE:
                    return Change(data.outcome_name(int(shares.argmax())), int(data.time.max()))
        return None

    def _fitted(self, steps: np.ndarray) -> Model:
        data, outcomes = self.data, self._outcomes[steps] * self._smooth
        places, actions = self._places[steps], self._actions[steps]
        return Model(places, actions, outcomes, data.frame.n_actions, data.outcome_resolution)

    def _find_noise(self) -> tuple[np.ndarray, bool]:
        """Which outcomes usually miss the model by chance, and whether any is hard to predict.

        Chance differs between neighbours, whereas a pattern that the model lacks does not.
        """
        steps, nearest = self._pairing.real_neighbours(400)
        ours, theirs = self._model.residuals[steps], self._model.residuals[nearest]
        agreement = (np.sign(ours) == np.sign(theirs)).mean(axis=0)
        visible = (
            self._floor > 0.005 * self._outcomes.std(axis=0) + 2 * self.data.outcome_resolution
        )
        flukes = (abs(ours) > 20 * (abs(theirs) + self._floor)).mean(axis=0) > 0.015
        erratic = flukes[:-1].any() or (visible & self._smooth).any()
        return self._smooth & visible & (agreement < 0.6), bool(erratic)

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
        differences = self._residuals[real] - residuals
        slack = np.where(self._noisy, _NOISY_SLACK, np.where(self._smooth, _SLACK, _SLACK / 2))
        yield scan.objection(
            scan.lean(softened(differences, resolution), slack), "differs on average"
        )
        # The few large differences of a local or recent asymmetry, without the many small ones.
        times = np.maximum(data.time[real], data.time[mapped])
        older = abs(differences[times <= np.median(times)])
        for level in (2 * np.median(older, axis=0), np.quantile(older, 0.85, axis=0)):
            signs = np.sign(differences) * (abs(differences) > _LARGE * level + resolution)
            yield scan.objection(
                scan.lean(signs, np.minimum(slack, _SLACK / 2)), "differs in places"
            )

        theirs = model.errors[mapped] @ sources.T
        if self._noisy.any():
            spreads = softened(model.errors[real] - theirs, resolution) * self._noisy
            yield scan.objection(scan.lean(spreads, _SLACK / 2), "differs in its spread")

        allowed = _SURPRISE * (model.errors[real] + theirs + self._floor)
        surprises = (abs(differences) > allowed) & self._smooth
        problem = "is far from what the recorded steps predict"
        yield scan.objection(scan.excess(surprises, _SURPRISE_RATE), problem)
        rates = surprises.mean(axis=0)
        if rates.max() > _SURPRISE_RATE / 2:
            yield Objection(DOUBT, f"{data.outcome_name(int(rates.argmax()))} {problem}")

    def _support(self, differences: np.ndarray) -> int:
        close = abs(differences) <= _CLOSE * self._outcomes.std(axis=0) + self._floor
        return int(np.where(close[:, self._smooth].all(axis=1), 1, -1).sum())

    def _missing(self, real: np.ndarray) -> str | None:
        data = self.data
        needed = MIN_ERRATIC_PAIRS if self._erratic else MIN_PAIRS
        needed = MIN_NOISY_PAIRS if self._noisy.any() else needed
        needed = max(needed, int(MIN_PAIRED_SHARE * data.fair))
        if len(real) < needed:
            return f"only {len(real)} of the {needed} steps needed have an image to compare"
        per_action = np.bincount(self._actions[real], minlength=data.frame.n_actions)
        if per_action.min() < MIN_PAIRS_PER_ACTION:
            return "some action has been compared too rarely"
        return None
