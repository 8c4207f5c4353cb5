"""Tests an element where observations repeat, by comparing the outcomes of matching steps."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from symtrail_server.groups.frame import Element, StateMap
from symtrail_server.groups.objection import DOUBT, REJECTION, Objection, Trial, worst
from symtrail_server.groups.sample import MAX_REWARD_LEVELS
from symtrail_server.groups.scan import Scan, ranks_within, softened
from symtrail_server.groups.transitions import Transitions

MIN_PAIRS = 100
MIN_NOISY_PAIRS = 600
MIN_COVERAGE = 0.85  # of the seen state-action pairs, the share whose image was seen too
LARGE_TASK_KEYS = 1000  # so many matches stand in for full coverage, if they are a fair share
LARGE_TASK_COVERAGE = 0.25
MIN_EVENTS = 8

_DOUBT_DIGITS, _REJECTION_DIGITS = 1.5, 6.0  # −log10 of a p-value, corrected for many tests
_MIN_REPEATS = 50
_PROBES = 256


class CountTests:
    """A key is a state and an action. A move is a key and the next state."""

    method = "counts"

    def __init__(self, data: Transitions) -> None:
        self.data = data
        self._n_actions, self._n_states = data.frame.n_actions, len(data.states) + 1
        self._keys = self._key(data.source, data.actions)
        self._moves = self._move(self._keys, data.target)
        self._key_counts = _Tally(self._keys[: data.fair])
        self._move_counts = _Tally(self._moves[: data.fair])
        self._payoffs = 2 * data.reward_levels + data.terminated
        self._fixed = {
            "the next observation": _is_function(self._keys, data.target),
            "the reward": _is_function(self._moves, data.reward_levels),
            "termination": _is_function(self._moves, data.terminated),
        }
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
        return (by_action @ (costs * (visits > 0)) + 0.5) / (by_action @ (visits > 0) + 1)

    def hopeless_cost(self, identity_cost: float) -> float:
        """The total of `action_costs` beyond which a map is not worth a trial."""
        return identity_cost + 0.6 * self._n_actions

    def trial(self, element: Element) -> Trial:
        data = self.data
        images = data.find(element.states(data.states))
        keys = self._key(images[data.source], element.actions[data.actions])
        targets = images[data.target]
        moves = self._move(keys, targets)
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
        return Trial(worst(objections), len(real), self._missing(keys, moves, mapped))

    def _key(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return states * self._n_actions + actions  # negative for a state never seen

    def _move(self, keys: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return keys * self._n_states + targets + 1

    def _contradictions(
        self, keys: np.ndarray, moves: np.ndarray, targets: np.ndarray
    ) -> Iterator[Objection]:
        """An outcome that has never varied between repeats needs one counterexample only."""
        data = self.data
        for name, causes, mapped_causes, effects, mapped_effects in (
            ("the next observation", self._keys, keys, data.target, targets),
            ("the reward", self._moves, moves, data.reward_levels, data.reward_levels),
            ("termination", self._moves, moves, data.terminated, data.terminated),
        ):
            if not self._fixed[name]:
                continue
            tally = _Tally(causes)
            index, seen = tally.locate(mapped_causes)
            if (seen & (effects[tally.first[index]] != mapped_effects)).any():
                sure = len(causes) - len(tally.values) >= _MIN_REPEATS
                yield Objection(2 * REJECTION if sure else DOUBT, f"{name} differs at some step")

    def _frequencies(self, keys: np.ndarray, moves: np.ndarray) -> Iterator[Objection]:
        """For each key and outcome, whether it is as frequent as at the key's image."""
        fair, payoffs = self.data.fair, self._payoffs[: self.data.fair]
        visits, mapped_visits = self._key_counts(keys), _Tally(keys)(keys)
        outcomes = [("the next observation", self._moves[:fair], moves)]
        if self.data.reward_levels.max() < 8 * MAX_REWARD_LEVELS:
            kinds = payoffs.max() + 1
            codes = (self._keys[:fair] * kinds + payoffs, keys * kinds + payoffs)
            outcomes.append(("the reward or termination", *codes))
        for name, real, mapped in outcomes:
            tally = _Tally(mapped)
            steps = tally.first[visits[tally.first] > 0]
            digits = _split_digits(
                tally(mapped[steps]),
                _Tally(real)(mapped[steps]),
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

    def _missing(self, keys: np.ndarray, moves: np.ndarray, mapped: np.ndarray) -> str | None:
        data = self.data
        needed = MIN_PAIRS if all(self._fixed.values()) else MIN_NOISY_PAIRS
        if len(mapped) < needed:
            return f"only {len(mapped)} of the {needed} steps needed have an image to compare"
        if len(np.unique(data.actions[mapped])) < self._n_actions:
            return "some action has not been compared yet"
        matched = self._key_counts(keys[self._key_counts.first]) > 0
        enough = LARGE_TASK_COVERAGE if matched.sum() >= LARGE_TASK_KEYS else MIN_COVERAGE
        if matched.mean() < enough:
            return f"only {matched.mean():.0%} of the state-action pairs have had their image tried"
        compared = _Tally(self._moves)(moves) > 0
        for event in data.events:
            if compared[event.steps].sum() < min(MIN_EVENTS, event.steps.sum()):
                return f"too few steps with {event.name} have had their image tried"
        return None


class _Tally:
    """How often each integer occurs."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.first, self._inverse, self._counts = np.unique_all(values)

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index = np.minimum(np.searchsorted(self.values, values), len(self.values) - 1)
        return index, self.values[index] == values

    def __call__(self, values: np.ndarray) -> np.ndarray:
        index, seen = self.locate(values)
        return self._counts[index] * seen

    def mean(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self._inverse, weights[: len(self._inverse)])
        return (sums / self._counts)[self.locate(values)[0]]


def _is_function(causes: np.ndarray, effects: np.ndarray) -> bool:
    _, first, inverse = np.unique(causes, return_index=True, return_inverse=True)
    return bool((effects == effects[first][inverse]).all())


def _pair_off(real: np.ndarray, mapped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs each key's nth latest real step with its nth latest mapped step."""
    latest_first = -np.arange(len(real))
    codes = [
        keys * len(real) + ranks_within(keys, np.lexsort((latest_first, keys)))
        for keys in (real, mapped)
    ]
    _, ours, theirs = np.intersect1d(*codes, assume_unique=True, return_indices=True)
    return ours, theirs


def _split_digits(
    hits: np.ndarray, other_hits: np.ndarray, trials: np.ndarray, other_trials: np.ndarray
) -> np.ndarray:
    """−log10 of Fisher's exact p-value for two rates, bounded by a geometric series."""
    larger = hits * other_trials >= other_hits * trials
    a, b = np.where(larger, hits, other_hits), np.where(larger, other_hits, hits)
    m, n = np.where(larger, trials, other_trials), np.where(larger, other_trials, trials)
    log_chance = _log_choose(m, a) + _log_choose(n, b) - _log_choose(m + n, a + b)
    ratio = (m - a) * b / ((a + 1) * (n - b + 1))
    return (np.log1p(-ratio) - log_chance) / np.log(10)


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return -special.betaln(n - k + 1, k + 1) - np.log(n + 1)


def _corrected(digits: np.ndarray, reason: str) -> Objection:
    # Exact tests on small counts are conservative, so the doubt needs no margin of its own.
    statistic = digits.max(initial=0) - np.log10(len(digits) + 1)
    return Objection.graded(statistic, _DOUBT_DIGITS, _REJECTION_DIGITS, reason)
