"""The task as its transition counts describe it, and value iteration in it."""

from typing import NamedTuple

import numpy as np

from symtrail_server.counts.transitions import TERMINAL, UNTRACKED, Outcomes
from symtrail_server.jit import kernel

_MAX_SWEEPS = 20_000
_MAX_BACKUPS = 4e9


class Model(NamedTuple):
    """Keys are sorted by state, and outcomes by key.

    Two states follow the real ones: where untracked successors lead, and the end of an episode.
    """

    state_starts: np.ndarray
    key_starts: np.ndarray
    successors: np.ndarray
    weights: np.ndarray
    """An outcome's probability times γ."""


class Estimate(NamedTuple):
    model: Model
    keys: np.ndarray
    """The number that each of the model's keys has elsewhere."""
    states: np.ndarray
    actions: np.ndarray
    visits: np.ndarray
    rewards: np.ndarray
    outcomes: Outcomes
    """Renumbered and sorted as in the model."""


def estimate(
    outcomes: Outcomes, states: np.ndarray, actions: np.ndarray, n_states: int, gamma: float
) -> Estimate:
    """`states` and `actions` are those of each key number."""
    keys = np.argsort(states, kind="stable")
    renumbered = np.empty_like(keys)
    renumbered[keys] = np.arange(len(keys))
    successors = np.select(
        [outcomes.successors == UNTRACKED, outcomes.successors == TERMINAL],
        [n_states, n_states + 1],
        outcomes.successors,
    )
    outcomes = outcomes._replace(keys=renumbered[outcomes.keys], successors=successors)
    order = np.argsort(outcomes.keys, kind="stable")
    outcomes = Outcomes(*(column[order] for column in outcomes))
    visits = np.bincount(outcomes.keys, outcomes.counts)
    model = Model(
        np.searchsorted(states[keys], np.arange(n_states + 3)),
        np.searchsorted(outcomes.keys, np.arange(len(keys) + 1)),
        outcomes.successors,
        gamma * outcomes.counts / visits[outcomes.keys],
    )
    rewards = np.bincount(outcomes.keys, outcomes.reward_sums) / visits
    return Estimate(model, keys, states[keys], actions[keys], visits, rewards, outcomes)


def solve(
    model: Model,
    rewards: np.ndarray,
    floors: np.ndarray,
    values: np.ndarray,
    ceiling: float,
    precision: float,
) -> np.ndarray | None:
    """Q for several variants of the model at once, one per column; None if it doesn't settle.

    V(s) = min(ceiling, max(floors[s], max over tried a of Q(s, a))). `values` holds the first
    guess at V, and then the answer. Sweeps end when none changes V by more than `precision`.
    """
    q = np.empty_like(rewards)
    sweeps = min(_MAX_SWEEPS, _MAX_BACKUPS // len(model.successors))
    change = np.empty_like(values)
    for _ in range(int(sweeps) // 16 + 1):
        sizes = []
        for sweeps_now in (6, 2, 2, 2, 2, 2):
            change[:] = values
            if _sweep(*model, rewards, floors, values, q, ceiling, precision, sweeps_now):
                return q
            np.subtract(values, change, out=change)
            sizes.append(np.abs(change).sum(axis=0))
        # What is left often shrinks by one factor everywhere, close to 1. Jump to its limit.
        ratios = np.array(sizes[2:]) / np.maximum(sizes[1:-1], np.finfo(float).tiny)
        ratio = ratios[-1]
        steady = (np.ptp(ratios, axis=0) < 0.1 * (1 - ratio)) & (ratio < 1 - 1e-6)
        values += change * np.divide(ratio, 1 - ratio, out=np.zeros_like(ratio), where=steady)
    return None


@kernel
def _sweep(
    state_starts: np.ndarray,
    key_starts: np.ndarray,
    successors: np.ndarray,
    weights: np.ndarray,
    rewards: np.ndarray,
    floors: np.ndarray,
    values: np.ndarray,
    q: np.ndarray,
    ceiling: float,
    precision: float,
    sweeps: int,
) -> bool:
    """Gauss-Seidel sweeps, back and forth. Returns whether the values have settled."""
    n_states, variants = values.shape
    best = np.empty(variants)
    for sweep in range(sweeps):
        unsettled = 0
        for step in range(n_states):
            state = np.uint64(step if sweep % 2 else n_states - 1 - step)
            for variant in range(variants):
                best[variant] = floors[state, variant]
            for number in range(state_starts[state], state_starts[state + np.uint64(1)]):
                key = np.uint64(number)
                for variant in range(variants):
                    q[key, variant] = rewards[key, variant]
                for outcome in range(key_starts[key], key_starts[key + np.uint64(1)]):
                    successor = np.uint64(successors[np.uint64(outcome)])
                    weight = weights[np.uint64(outcome)]
                    for variant in range(variants):
                        q[key, variant] += weight * values[successor, variant]
                for variant in range(variants):
                    best[variant] = max(best[variant], q[key, variant])
            for variant in range(variants):
                value = min(best[variant], ceiling)
                unsettled += abs(value - values[state, variant]) > precision
                values[state, variant] = value
        if not unsettled:
            return True
    return False
