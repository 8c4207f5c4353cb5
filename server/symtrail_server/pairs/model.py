"""The task as its transition counts describe it."""

from typing import NamedTuple

import numpy as np

from symtrail_server.counts.transitions import TERMINAL, UNTRACKED, Outcomes
from symtrail_server.jit import kernel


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


def add_expected(model: Model, values: np.ndarray, into: np.ndarray) -> None:
    """Adds the mean of γV(s′) for each key and column of `values`, with no array in between."""
    _add_expected(*model[1:], values, into)


def restricted(model: Model, kept: np.ndarray) -> Model:
    """The model with only the keys that are `kept`."""
    sizes, kept_before = np.diff(model.key_starts), np.concatenate([[0], np.cumsum(kept)])
    outcomes, key_starts = kept.repeat(sizes), np.concatenate([[0], np.cumsum(sizes[kept])])
    state_starts = kept_before[model.state_starts]
    return Model(state_starts, key_starts, model.successors[outcomes], model.weights[outcomes])


@kernel
def _add_expected(
    key_starts: np.ndarray,
    successors: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    into: np.ndarray,
) -> None:
    sums = np.empty(values.shape[1])
    for key in range(len(into)):
        sums[:] = 0
        for outcome in range(key_starts[key], key_starts[key + 1]):
            successor, weight = np.uint64(successors[outcome]), weights[outcome]
            for column in range(len(sums)):
                sums[column] += weight * values[successor, column]
        for column in range(len(sums)):
            into[key, column] += sums[column]
