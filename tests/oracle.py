"""The method, written as plainly as it is defined."""

import itertools
import math
from collections import Counter, defaultdict

import numpy as np


def float32(value):
    return float(np.float32(value)) + 0.0


class Oracle:
    def __init__(
        self, min_length=1, max_length=5, gamma=0.99, reward_quantum=None, max_keys=math.inf, **_
    ):
        self.lengths = range(min_length, max_length + 1)
        self.gamma, self.quantum, self.max_keys = gamma, reward_quantum, max_keys
        self.counts = defaultdict(Counter)
        self.visits = Counter()

    def add_episode(self, observations, actions, rewards, terminated=False, potentials=None):
        rewards = [float32(reward) for reward in rewards]
        if potentials is not None:
            theta = [float32(potential) for potential in potentials]
            rewards = [
                float32(r + self.gamma * theta[t + 1] - theta[t]) for t, r in enumerate(rewards)
            ]
        if self.quantum:
            rewards = [round(reward / self.quantum) for reward in rewards]
        for t, key in enumerate(zip(observations, actions, strict=False)):
            if key not in self.visits and len(self.visits) >= self.max_keys:
                continue
            self.visits[key] += 1
            for length in self.lengths:
                if t + length <= len(rewards):
                    self.counts[key][tuple(rewards[t : t + length])] += 1

    def chi(self, x, y):
        totals = self.counts[x].total() * self.counts[y].total()
        return (self.counts[x] & self.counts[y]).total() / math.sqrt(totals) if totals else 0.0

    def normalized(self, x, y):
        one, other = self.counts[x], self.counts[y]
        total, other_total = one.total(), other.total()
        return sum(min(one[trail] / total, other[trail] / other_total) for trail in one & other)

    def pairs(self, threshold, min_visits):
        keys = [key for key, visits in self.visits.items() if visits >= min_visits]
        scored = ((frozenset(pair), self.chi(*pair)) for pair in itertools.combinations(keys, 2))
        return {pair: chi for pair, chi in scored if chi >= threshold}


def key_pairs(pairs):
    """A `Pairs` over index observations, as a list of ((state, action), (state, action))."""
    keys = zip(pairs.observations.tolist(), pairs.actions.tolist(), strict=True)
    partners = zip(pairs.partner_observations.tolist(), pairs.partner_actions.tolist(), strict=True)
    return list(zip(keys, partners, strict=True))


def listed(detector):
    """Every listed pair with its score. No pair may come twice."""
    found = [
        (frozenset(pair), score)
        for page in detector.pairs()
        for pair, score in zip(key_pairs(page), page.scores.tolist(), strict=True)
    ]
    assert len(dict(found)) == len(found)
    return dict(found)


def assert_same_counts(detector, oracle):
    pairs = list(itertools.product(list(oracle.visits)[:25], repeat=2))
    columns = [[pair[side][part] for pair in pairs] for side in (0, 1) for part in (0, 1)]
    scores = detector.similarity(*columns)
    assert scores.chi.tolist() == [oracle.chi(*pair) for pair in pairs]
    np.testing.assert_allclose(scores.normalized, [oracle.normalized(*pair) for pair in pairs])
    assert scores.visits.tolist() == [oracle.visits[x] for x, _ in pairs]
    assert scores.partner_visits.tolist() == [oracle.visits[y] for _, y in pairs]
    assert detector.info().keys == len(oracle.visits)
