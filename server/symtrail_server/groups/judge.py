"""Tests elements and groups on one sample, and searches it for the largest group that passes."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from symtrail.errors import InvalidInputError, LimitError
from symtrail.group import Evidence, Group
from symtrail_server.groups.counts import CountTests
from symtrail_server.groups.frame import Element, Frame, StateMap, generated, order_of
from symtrail_server.groups.objection import Change, Trial
from symtrail_server.groups.proposals import propose
from symtrail_server.groups.regression import RegressionTests
from symtrail_server.groups.sample import QUICK_STEPS, Sample
from symtrail_server.groups.transitions import Transitions

MAX_FOUND_ORDER = 128

_COUNTED_STEPS, _FITTED_STEPS = 16_384, 4096
_MAX_FAILURES = 4
_MAX_PRODUCTS_TESTED = 7
_LEAST_SUPPORT = 6


class Search(NamedTuple):
    """What passed, why the best other candidate didn't, and whether more steps may change that."""

    group: Group | None
    reason: str
    hopeful: bool


class Judge:
    """Counts outcomes where observations repeat, and pairs nearby steps where they don't."""

    def __init__(self, frame: Frame, sample: Sample, quick: bool = False) -> None:
        self._frame, self._sample = frame, sample
        self._trials: dict[bytes, Trial] = {}
        self._tests: CountTests | RegressionTests
        # A few moments cannot vouch for a whole image, so images are always counted.
        fitted, counted = (QUICK_STEPS, QUICK_STEPS) if quick else (_FITTED_STEPS, _COUNTED_STEPS)
        data = None if frame.images else Transitions(frame, sample, fitted)
        if data and not data.repeats:
            self._tests = RegressionTests(data, sample)
        elif data and (quick or len(sample.spread) <= fitted):
            self._tests = CountTests(data)
        else:
            self._tests = CountTests(Transitions(frame, sample, counted))

    def trial(self, element: Element) -> Trial:
        name = element.states.linear.tobytes() + element.actions.tobytes()
        if name not in self._trials:
            self._trials[name] = self._tests.trial(element)
        return self._trials[name]

    def trials(self, group: Group, elements: list[int]) -> dict[int, Trial]:
        return {g: self.trial(Element.of(group, g)) for g in elements}

    def recall(self, trials: Mapping[bytes, Trial]) -> None:
        """Takes over results from an earlier sample, so that those elements aren't tried again."""
        self._trials = {**trials, **self._trials}

    def rejections(self) -> dict[bytes, Trial]:
        return {name: trial for name, trial in self._trials.items() if trial.rejected}

    def change(self) -> Change | None:
        return self._tests.change()

    def evidence(self, trials: list[Trial]) -> Evidence:
        return Evidence(
            self._tests.method,
            self._sample.steps,
            min(trial.tested for trial in trials),
            max(trial.worst.level for trial in trials),
        )

    def search(self, known: Group | None, barred: list[Group]) -> Search:
        """Extends `known` by every element that passes, and that implies none of `barred`."""
        group, refuted = known, list(barred)
        failures: list[str] = []
        for part in barred:
            self._tests.suspect(Element.of(part, 1))
        waiting: list[np.ndarray] = []
        for element in self._proposed:
            if len(failures) == _MAX_FAILURES:
                break
            # A better rival for the same actions may yet prove to be the true one.
            if any(np.array_equal(element.actions, actions) for actions in waiting):
                continue
            larger = _enlarged(group, element, refuted)
            if larger is None:
                continue
            alone, problem = generated([element]), self._problem(element, larger)
            if self.trial(element).refuted:
                refuted.append(alone)
            elif problem:
                waiting.append(element.actions)
            if problem:
                failures.append(f"the best candidate ({alone.describe(1)}) is withheld: {problem}")
            else:
                group = larger
        reason = failures[0] if failures else "no candidate maps the steps onto similar steps"
        return Search(group, reason, bool(waiting))

    def candidate(self, known: Group | None, barred: list[Group]) -> Group | None:
        """Extends `known` by what the steps favour, however few, and none speaks against."""
        group, failures = known, 0
        for element in self._proposed[:_MAX_PRODUCTS_TESTED]:
            if failures == _MAX_FAILURES:
                break
            larger = _enlarged(group, element, barred)
            if larger is None:
                continue
            if self.trial(element).doubted:
                failures += 1
                continue
            held = _patterns(group) if group else []
            added = [g for g, pattern in enumerate(_patterns(larger)) if g and pattern not in held]
            trials = self.trials(larger, added[-_MAX_PRODUCTS_TESTED:]).values()
            support = sum(trial.support for trial in trials)
            if support >= _LEAST_SUPPORT and not any(trial.doubted for trial in trials):
                group = larger
        return group

    def _problem(self, element: Element, larger: Group) -> str | None:
        trial = self.trial(element)
        if not trial.accepted:
            return trial.reason
        # Products reach other parts of the data, where they may expose their factors.
        for g in range(1, len(larger))[-_MAX_PRODUCTS_TESTED:]:
            trial = self.trial(Element.of(larger, g))
            if trial.refuted or trial.missing_event:
                return f"it implies another ({larger.describe(g)}), for which {trial.reason}"
        return None

    @cached_property
    def _proposed(self) -> list[Element]:
        """Proposed maps with their best action permutations, best first, less the hopeless."""
        tests = self._tests
        scored = [self._with_actions(state_map) for state_map in propose(tests.data)]
        found = sorted((entry for entry in scored if entry), key=lambda entry: entry[0])
        identity = self._with_actions(StateMap(np.arange(self._frame.layout.width)))
        hopeless = tests.hopeless_cost(identity[0]) if identity else np.inf
        return [
            element for rank, (cost, element) in enumerate(found) if cost < hopeless or not rank
        ]

    def _with_actions(self, state_map: StateMap) -> tuple[float, Element] | None:
        costs = self._tests.action_costs(state_map)
        if costs is None:
            return None
        if state_map.is_involution:  # then so is its action map, even among duplicate actions
            costs = (costs + costs.T) / 2
        actions, images = linear_sum_assignment(costs - 1e-9 * np.eye(len(costs)))
        return float(costs[actions, images].sum()), Element(state_map, images)


def _patterns(group: Group) -> list[bytes]:
    return [Element.of(group, g).states.pattern.tobytes() for g in range(len(group))]


def _enlarged(group: Group | None, element: Element, barred: list[Group]) -> Group | None:
    """`group` with a new `element`, unless that is no group, too large, or implies a barred one."""
    generators = [Element.of(group, g) for g in group.generators] if group else []
    if not len(group or ()) < order_of([*generators, element], MAX_FOUND_ORDER) <= MAX_FOUND_ORDER:
        return None
    try:
        larger = generated([*generators, element])
    except (InvalidInputError, LimitError):
        return None
    return None if any(part <= larger for part in barred) else larger
