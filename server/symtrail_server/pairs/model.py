"""The task as its transition counts describe it, and value iteration in it."""

from collections import deque
from typing import NamedTuple

import numpy as np

from symtrail_server.counts.transitions import TERMINAL, UNTRACKED, Outcomes
from symtrail_server.jit import kernel

_VARIANTS_AT_ONCE = 8  # one cache line
_SWEEPS_A_ROUND, _ROUNDS_REMEMBERED = 8, 4
_FEWEST_ROUNDS, _MAX_BACKUPS = 250, 25_000_000


class UnsettledError(Exception):
    """Value iteration found no fixed point, as happens at γ = 1 where a cycle pays or costs."""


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
    gamma: float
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
    return Estimate(model, gamma, keys, states[keys], actions[keys], visits, rewards, outcomes)


def solve(
    task: Estimate,
    rewards: np.ndarray,
    floors: np.ndarray,
    values: np.ndarray,
    ceiling: float,
    precision: float,
) -> np.ndarray:
    """Q for several variants of the task, one per column.

    V(s) = min(ceiling, max(floors[s], max over tried a of Q(s, a))). `values` holds the first
    guess at V, and then the answer. Sweeps end when none changes V by more than `precision`.
    """
    q = np.empty(rewards.shape)
    for first in range(0, rewards.shape[1], _VARIANTS_AT_ONCE):
        block = np.s_[:, first : first + _VARIANTS_AT_ONCE]
        arrays = rewards[block].copy(), floors[block].copy(), values[block].copy()
        q[block], values[block] = _settle(task, *arrays, ceiling, precision)
    return q


def _settle(
    task: Estimate,
    rewards: np.ndarray,
    floors: np.ndarray,
    values: np.ndarray,
    ceiling: float,
    precision: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Value iteration with Anderson's acceleration, since plain sweeps converge only like γⁿ."""
    q = np.empty_like(rewards)
    results: deque[np.ndarray] = deque(maxlen=_ROUNDS_REMEMBERED)
    changes: deque[np.ndarray] = deque(maxlen=_ROUNDS_REMEMBERED)
    jumped = np.zeros(values.shape[1], bool)
    for _ in range(max(_FEWEST_ROUNDS, _MAX_BACKUPS // (len(task.model.weights) + 10_000))):
        start = values.copy()
        if _sweep(*task.model, rewards, floors, values, q, ceiling, precision, _SWEEPS_A_ROUND):
            return q, values
        # At γ = 1 a free cycle keeps any value that it is given, so an overshoot would last.
        if task.gamma == 1:
            continue
        results.append(values.T)
        changes.append((values - start).T)
        if len(changes) > 1:
            recent = np.stack(changes, axis=1)
            products = recent @ recent.transpose(0, 2, 1)
            worse = jumped & (products[:, -1, -1] > products[:, -2, -2])
            weights = _cancelling(products)
            weights[worse] = np.eye(len(changes))[-2]  # back to before the jump
            jumped = ~worse
            values = (weights[:, None] @ np.stack(results, axis=1))[:, 0].T
        values = values.copy()
    raise UnsettledError


def _cancelling(products: np.ndarray) -> np.ndarray:
    """Weights that add up to 1 and make the least of vectors with these inner products."""
    sizes = np.sqrt(np.diagonal(products, axis1=1, axis2=2)) + 1e-150
    cosines = products / sizes[:, None] / sizes[..., None] + 1e-9 * np.eye(sizes.shape[1])
    scales = sizes.min(axis=1, keepdims=True) / sizes
    weights = np.linalg.solve(cosines, scales[..., None])[..., 0] * scales
    return weights / weights.sum(axis=1, keepdims=True)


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
                    found = q[key, variant]
                    best[variant] = found if found > best[variant] else best[variant]
            for variant in range(variants):
                value = best[variant] if best[variant] < ceiling else ceiling
                unsettled += abs(value - values[state, variant]) > precision
                values[state, variant] = value
        if not unsettled:
            return True
    return False
