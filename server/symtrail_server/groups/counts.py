"""Tests an element where observations repeat, by comparing the outcomes of matching steps."""

from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from symtrail_server.groups.frame import Element, StateMap
from symtrail_server.groups.objection import DOUBT, REJECTION, Change, Objection, Trial, worst
from symtrail_server.groups.sample import MAX_REWARD_LEVELS, RECENT_STEPS
from symtrail_server.groups.scan import Scan, ranks_within, softened
from symtrail_server.groups.tallies import Law, Tally, split_digits
from symtrail_server.groups.transitions import Transitions

MIN_PAIRS = 100
MIN_NOISY_PAIRS = 1000
MIN_COVERAGE = 0.85  # of the seen state-action pairs, the share whose image was seen too
LARGE_TASK_KEYS = 1000  # so many matches stand in for full coverage, if they are a fair share
LARGE_TASK_COVERAGE = 0.1
MAX_UNSEEN_SHARE = 0.05  # of steps, whose state has an image that was never seen
MIN_EVENTS = 8

_DOUBT_DIGITS, _REJECTION_DIGITS = 1.5, 6.0  # −log10 of a p-value, corrected for many tests
_MIN_REPEATS, _MIN_REPEATS_BEFORE_CHANGE = 50, 400
_PROBES = 384
_RARE_EVENT = 0.1  # share of steps


class CountTests:
    """A key is a state and an action. A move is a key and the next state."""

    method = "counts"

    def __init__(self, data: Transitions) -> None:
        self.data = data
        self._n_actions, self._n_states = data.frame.n_actions, len(data.states) + 1
        self._keys = self._key(data.source, data.actions)
        self._moves = self._move(self._keys, data.target)
        self._key_counts = Tally(self._keys[: data.fair])
        self._move_counts = Tally(self._moves[: data.fair])
        self._payoffs = 2 * data.reward_levels + data.terminated
        self._laws = [
            Law("the next observation", self._keys, data.target, data.time),
            Law("the reward", self._moves, data.reward_levels, data.time),
            Law("termination", self._moves, data.terminated, data.time),
        ]
        self._suspects = np.zeros(len(data.time), bool)
        self._probes = np.random.default_rng(0).permutation(data.fair)[:_PROBES]

    def action_costs(self, state_map: StateMap) -> np.ndarray | None:
        """[a, b]: how badly action b explains the images of steps by a; None if none was seen."""
        data, probes = self.data, self._probes
        source, target = (
            data.find(state_map(data.states[ids[probes]])) for ids in (data.source, data.target)
        )
        keys = self._key(source[:, None], np.arange(self._n_actions))
        visits = self._key_counts(keys)
        if (visits > 0).any(axis=1).mean() < LARGE_TASK_COVERAGE:
            return None
        chance = self._move_counts(self._move(keys, target[:, None])) / np.maximum(visits, 1)
        reward_gap = self._key_counts.mean(data.rewards, keys) - data.rewards[probes, None]
        costs = 1 - chance + 0.2 * np.tanh(abs(reward_gap) / (data.rewards.std() + 1e-30))
        by_action = np.eye(self._n_actions)[data.actions[probes]].T
        guess = self._drift_costs(state_map, by_action)
        return (by_action @ (costs * (visits > 0)) + guess) / (by_action @ (visits > 0) + 1)

    def hopeless_cost(self, identity_cost: float) -> float:
        """The total of `action_costs` beyond which a map is not worth a trial."""
        return identity_cost + 0.6 * self._n_actions

    def trial(self, element: Element) -> Trial:
        data = self.data
        keys, moves, targets = self._images(element)
        real, mapped = _pair_off(self._keys[: data.fair], keys[: data.fair])
        objections = list(self._contradictions(keys, moves, targets))
        if len(real):
            objections += self._frequencies(keys[: data.fair], moves[: data.fair])
            objections += self._arrivals(data.target[real], targets[mapped], data.target[mapped])
            coordinates = data.mapped_coordinates(element.states)
            differences = data.outcomes(real, data.coordinates) - data.outcomes(mapped, coordinates)
            scan = Scan(data, real, mapped, data.coordinates[data.source[real]])
            scores = scan.lean(softened(differences, data.outcome_resolution))
            objections.append(scan.objection(scores, "differs on average"))
        missing = self._missing(keys, mapped), self._missing_event(moves)
        return Trial(worst(objections), len(real), self._support(keys, moves, targets), *missing)

    def suspect(self, element: Element) -> None:
        """Notes the steps that contradict a retracted element; others must be tried on them too."""
        keys, moves, targets = self._images(element)
        for law, images in zip(self._laws, self._law_images(keys, moves, targets), strict=True):
            if law.holds:
                self._suspects |= law.contradictions(*images)

    def change(self) -> Change | None:
        """An outcome that had never varied between repeats, and lately has."""
        latest = self.data.time.max() - RECENT_STEPS
        for law in self._laws:
            lately = not law.holds and law.held_until > latest
            if lately and law.repeats >= _MIN_REPEATS_BEFORE_CHANGE:
                return Change(law.name, law.held_until)
        return None

    def _drift_costs(self, state_map: StateMap, by_action: np.ndarray) -> np.ndarray:
        """Costs from 0 to 1 by the direction of each action's usual step, which needs no repeat."""
        data, probes = self.data, self._probes
        drifts = []
        for coordinates in (data.mapped_coordinates(state_map), data.coordinates):
            change = data.outcomes(probes, coordinates)[:, :-2]
            directions = np.sign(change) * (abs(change) > data.outcome_resolution[:-2])
            drifts.append(by_action @ directions / np.maximum(by_action.sum(1, keepdims=True), 1))
        return np.tanh(cdist(*drifts))

    def _support(self, keys: np.ndarray, moves: np.ndarray, targets: np.ndarray) -> float:
        """Each key counts once, so that pushing against one wall is no pile of evidence."""
        # Moves go alike on either side of an off-centre goal, so a goal's image must be one too.
        for event in self.data.events:
            echoed = np.isin(targets[event.steps], self.data.target[event.steps])
            if event.needs_evidence and event.steps.mean() < _RARE_EVENT and echoed.mean() < 0.5:
                return -np.inf
        first = self._key_counts.first
        compared = first[(self._key_counts(keys[first]) > 0) & (keys[first] != self._keys[first])]
        return float(np.where(self._move_counts(moves[compared]) > 0, 1, -1).sum())

    def _images(self, element: Element) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The key, move and next state of each step's image."""
        data = self.data
        states = data.find(element.states(data.states))
        keys = self._key(states[data.source], element.actions[data.actions])
        return keys, self._move(keys, states[data.target]), states[data.target]

    def _law_images(
        self, keys: np.ndarray, moves: np.ndarray, targets: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(keys, targets), (moves, self.data.reward_levels), (moves, self.data.terminated)]

    def _key(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return states * self._n_actions + actions  # negative for a state never seen

    def _move(self, keys: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return keys * self._n_states + targets + 1

    def _contradictions(
        self, keys: np.ndarray, moves: np.ndarray, targets: np.ndarray
    ) -> Iterator[Objection]:
        """An outcome that has never varied between repeats needs one counterexample only."""
        for law, images in zip(self._laws, self._law_images(keys, moves, targets), strict=True):
            if law.holds and law.contradictions(*images).any():
                level = 2 * REJECTION if law.repeats >= _MIN_REPEATS else DOUBT
                yield Objection(level, f"{law.name} differs at some step")

    def _frequencies(self, keys: np.ndarray, moves: np.ndarray) -> Iterator[Objection]:
        """For each key and outcome, whether it is as frequent as at the key's image."""
        fair, payoffs = self.data.fair, self._payoffs[: self.data.fair]
        visits, mapped_visits = self._key_counts(keys), Tally(keys)(keys)
        outcomes = [("the next observation", self._moves[:fair], moves)]
        if self.data.reward_levels.max() < 8 * MAX_REWARD_LEVELS:
            kinds = payoffs.max() + 1
            codes = (self._keys[:fair] * kinds + payoffs, keys * kinds + payoffs)
            outcomes.append(("the reward or termination", *codes))
        for name, real, mapped in outcomes:
            tally = Tally(mapped)
            steps = tally.first[visits[tally.first] > 0]
            digits = split_digits(
                tally(mapped[steps]),
                Tally(real)(mapped[steps]),
                mapped_visits[steps],
                visits[steps],
            )
            yield _corrected(digits, f"{name} has other odds at some state")

    def _arrivals(
        self, real: np.ndarray, mapped: np.ndarray, originals: np.ndarray
    ) -> Iterator[Objection]:
        """Pools all ways into a state, which shows a wall or a pit sooner than any one key."""
        size = self._n_states
        unseen = np.bincount(originals[mapped < 0], minlength=1).max()
        ours, theirs = (np.bincount(ids[ids >= 0], minlength=size) for ids in (real, mapped))
        tails = special.bdtr(np.minimum(ours, theirs), ours + theirs, 0.5)[ours + theirs > 0]
        digits = np.append(-np.log10(2 * tails + 1e-300), (unseen - 1) * np.log10(2))
        yield _corrected(digits, "some state is reached more often than its image")
        if unseen >= 4:
            yield Objection(DOUBT, "the image of some state cannot be reached")

    def _missing(self, keys: np.ndarray, mapped: np.ndarray) -> str | None:
        data = self.data
        needed = MIN_PAIRS if all(law.holds for law in self._laws) else MIN_NOISY_PAIRS
        if len(mapped) < needed:
            return f"only {len(mapped)} of the {needed} steps needed have an image to compare"
        if len(np.unique(data.actions[mapped])) < self._n_actions:
            return "some action has not been compared yet"
        matched = self._key_counts(keys[self._key_counts.first]) > 0
        enough = LARGE_TASK_COVERAGE if matched.sum() >= LARGE_TASK_KEYS else MIN_COVERAGE
        if matched.mean() < enough:
            return f"only {matched.mean():.0%} of the state-action pairs have had their image tried"
        if enough == MIN_COVERAGE and (keys < 0).mean() > MAX_UNSEEN_SHARE:
            return f"{(keys < 0).mean():.0%} of the steps map to states that were never seen"
        return None

    def _missing_event(self, moves: np.ndarray) -> str | None:
        compared = Tally(self._moves)(moves) > 0
        if not compared[self._suspects].all():
            return "the steps that led to a retraction have not had their image tried"
        for event in self.data.events:
            needed = min(MIN_EVENTS, event.steps.sum()) * event.needs_evidence
            if compared[event.steps].sum() < needed:
                return f"too few steps with {event.name} have had their image tried"
        return None


def _pair_off(real: np.ndarray, mapped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs each key's nth latest real step with its nth latest mapped step."""
    latest_first = -np.arange(len(real))
    real_codes, mapped_codes = [
        keys * len(real) + ranks_within(keys, np.lexsort((latest_first, keys)))
        for keys in (real, mapped)
    ]
    _, ours, theirs = np.intersect1d(
        real_codes, mapped_codes, assume_unique=True, return_indices=True
    )
    return ours, theirs


def _corrected(digits: np.ndarray, reason: str) -> Objection:
    # Exact tests on small counts are conservative, so the doubt needs no margin of its own.
    statistic = digits.max(initial=0) - np.log10(len(digits) + 1)
    return Objection.graded(statistic, _DOUBT_DIGITS, _REJECTION_DIGITS, reason)
