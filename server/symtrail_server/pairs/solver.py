"""Value iteration in an estimated task."""

import numpy as np

from symtrail_server.jit import kernel, prefetch, registers
from symtrail_server.pairs.model import Model

_VARIANTS_AT_ONCE = 8  # one cache line
_AHEAD = 24  # outcomes, by which prefetching leads a sweep
_ROUNDING = 2e-15  # of a value; with a discount near 1, sweeps never stop moving it by that
_SWEEPS_A_ROUND, _ROUNDS_REMEMBERED = 8, 4
_FEWEST_ROUNDS, _MAX_BACKUPS = 250, 25_000_000


class UnsettledError(Exception):
    """Value iteration found no fixed point, as happens at γ = 1 where a cycle pays or costs."""


def solve(
    model: Model,
    gamma: float,
    rewards: np.ndarray,
    floors: np.ndarray,
    guess: np.ndarray,
    ceiling: float,
    precision: float,
) -> np.ndarray:
    """V for several variants of a task, which are the columns of `rewards` or of `floors`.

    V(s) = min(ceiling, max(floors[s], max over tried a of Q(s, a))). Sweeps start from `guess`, and
    end when none changes V by more than `precision`.
    """
    n_variants = max(rewards.shape[1], floors.shape[1])
    values = np.empty((len(floors), n_variants))
    for first in range(0, n_variants, _VARIANTS_AT_ONCE):
        block = np.s_[:, first : first + _VARIANTS_AT_ONCE]
        paid, lowest = (a if a.shape[1] == 1 else a[block].copy() for a in (rewards, floors))
        start = guess.repeat(values[block].shape[1], axis=1)
        values[block] = _settle(model, gamma, paid, lowest, start, ceiling, precision)
    return values


def _settle(
    model: Model,
    gamma: float,
    rewards: np.ndarray,
    floors: np.ndarray,
    values: np.ndarray,
    ceiling: float,
    precision: float,
) -> np.ndarray:
    """Value iteration with Anderson's acceleration, since plain sweeps converge only like γⁿ."""
    variants = values.shape[1]
    results, changes = np.zeros((2, _ROUNDS_REMEMBERED, *values.shape))
    products = np.zeros((variants, _ROUNDS_REMEMBERED, _ROUNDS_REMEMBERED))
    jumped, start = np.zeros(variants, bool), values.copy()
    task = *model, rewards, floors, (0,) * variants, ceiling, precision
    for turn in range(max(_FEWEST_ROUNDS, _MAX_BACKUPS // (len(model.weights) + 10_000))):
        if _sweep(*task, values):
            return values
        # At γ = 1 a free cycle keeps any value that it is given, so an overshoot would last.
        if gamma == 1:
            continue
        if rewards.shape == (len(model.weights), 1):  # each key has one outcome and one reward
            if variants == 1:  # other variants only add floors, whose paths hold no cycle
                _follow_greedily(model.state_starts, *model[2:], rewards[:, 0], values[:, 0])
            continue
        last, before = turn % _ROUNDS_REMEMBERED, (turn - 1) % _ROUNDS_REMEMBERED
        held = min(turn + 1, _ROUNDS_REMEMBERED)
        products[:, last] = products[:, :, last] = _note(values, start, results, changes, last)
        weights = _cancelling(products[:, :held, :held])
        if turn:
            worse = jumped & (products[:, last, last] > products[:, before, before])
            weights[worse] = np.eye(held)[before]  # back to before the jump
            jumped = ~worse
        _mix(results, weights.T.copy(), values, start)
    raise UnsettledError


def _cancelling(products: np.ndarray) -> np.ndarray:
    """Weights that add up to 1 and make the least of vectors with these inner products."""
    sizes = np.sqrt(np.diagonal(products, axis1=1, axis2=2)) + 1e-150
    cosines = products / sizes[:, None] / sizes[..., None] + 1e-9 * np.eye(sizes.shape[1])
    scales = sizes.min(axis=1, keepdims=True) / sizes
    weights = np.linalg.solve(cosines, scales[..., None])[..., 0] * scales
    return weights / weights.sum(axis=1, keepdims=True)


@kernel
def _follow_greedily(
    state_starts: np.ndarray,
    successors: np.ndarray,
    weights: np.ndarray,
    rewards: np.ndarray,
    values: np.ndarray,
) -> None:
    """Policy iteration's step, where each key has one outcome: the greedy policy's exact values.

    Each state's walk ends in a cycle, which sweeps would take thousands of turns to sum.
    """
    choices = np.full(len(values), -1)
    for state in range(len(values)):
        best = -np.inf
        for key in range(state_starts[state], state_starts[state + 1]):
            q = rewards[key] + weights[key] * values[successors[key]]
            if q > best:
                best, choices[state] = q, key
    walk_of, path = np.zeros(len(values), np.int32), np.empty(len(values), np.int64)
    for first in range(len(values)):
        state, length = first, 0
        while not walk_of[state] and choices[state] >= 0:
            walk_of[state], path[length] = first + 1, state
            state, length = successors[choices[state]], length + 1
        if walk_of[state] == first + 1:  # it has met itself
            total, kept = 0.0, 1.0
            for at in range(length - 1, -1, -1):
                key = choices[path[at]]
                total, kept = rewards[key] + weights[key] * total, kept * weights[key]
                if path[at] == state:
                    break
            values[state] = total / (1 - kept)
        for at in range(length - 1, -1, -1):
            key = choices[path[at]]
            values[path[at]] = rewards[key] + weights[key] * values[successors[key]]


@kernel
def _note(
    values: np.ndarray, start: np.ndarray, results: np.ndarray, changes: np.ndarray, place: int
) -> np.ndarray:
    """Stores a round, and returns each variant's inner products of its change with all changes."""
    products = np.zeros((len(changes), values.shape[1]))
    for state in range(len(values)):
        for variant in range(values.shape[1]):
            results[place, state, variant] = values[state, variant]
            changes[place, state, variant] = values[state, variant] - start[state, variant]
        for other in range(len(changes)):
            for variant in range(values.shape[1]):
                products[other, variant] += (
                    changes[place, state, variant] * changes[other, state, variant]
                )
    return products.T


@kernel
def _mix(results: np.ndarray, weights: np.ndarray, values: np.ndarray, start: np.ndarray) -> None:
    for state in range(len(values)):
        for variant in range(values.shape[1]):
            mixed = 0.0
            for place in range(len(weights)):
                mixed += weights[place, variant] * results[place, state, variant]
            values[state, variant] = start[state, variant] = mixed


@kernel
def _sweep(
    state_starts: np.ndarray,
    key_starts: np.ndarray,
    successors: np.ndarray,
    weights: np.ndarray,
    rewards: np.ndarray,
    floors: np.ndarray,
    variants: tuple,
    ceiling: float,
    precision: float,
    values: np.ndarray,
) -> bool:
    """Gauss-Seidel sweeps, back and forth. Returns whether the values have settled."""
    n_states, width = len(values), len(variants)
    best, q = registers(_VARIANTS_AT_ONCE), registers(_VARIANTS_AT_ONCE)
    # A single column serves all variants.
    by_reward, by_floor = np.uint64(rewards.shape[1] > 1), np.uint64(floors.shape[1] > 1)
    for sweep in range(_SWEEPS_A_ROUND):
        largest, ahead = 0.0, _AHEAD if sweep % 2 else -_AHEAD
        for step in range(n_states):
            state = np.uint64(step if sweep % 2 else n_states - 1 - step)
            for variant in range(width):
                best[variant] = floors[state, by_floor * np.uint64(variant)]
            for number in range(state_starts[state], state_starts[state + np.uint64(1)]):
                key = np.uint64(number)
                for variant in range(width):
                    q[variant] = rewards[key, by_reward * np.uint64(variant)]
                for outcome in range(key_starts[key], key_starts[key + np.uint64(1)]):
                    successor = np.uint64(successors[np.uint64(outcome)])
                    weight = weights[np.uint64(outcome)]
                    soon = np.uint64(min(max(outcome + ahead, 0), len(successors) - 1))
                    prefetch(values, successors[soon] * width)
                    prefetch(values, successors[soon] * width + width - 1)
                    for variant in range(width):
                        q[variant] += weight * values[successor, variant]
                for variant in range(width):
                    best[variant] = q[variant] if q[variant] > best[variant] else best[variant]
            for variant in range(width):
                value = best[variant] if best[variant] < ceiling else ceiling
                change = abs(value - values[state, variant]) - _ROUNDING * abs(value)
                largest, values[state, variant] = change if change > largest else largest, value
        if largest <= precision:
            return True
    return False
