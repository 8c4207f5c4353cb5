"""Each key's estimated value, and how wrong it may be.

The errors come from replicates: versions of the estimated task that fit the data about as well.
Keys that depend on the same doubtful transition err together there, so their difference can be
certain while neither value is.
"""

import numpy as np

from symtrail_server.pairs.agreement import (
    CLOSE_ACTIONS,
    GUESSWORK,
    MARGIN,
    NOISE,
    OWN_ERROR,
    REPLICATES,
    UNTRIED,
    VALUE,
    Agreement,
    doubts,
)
from symtrail_server.pairs.model import Estimate, solve
from symtrail_server.pairs.untried import plausible_values

TOLERANCE = 0.03
"""Of the range of the values."""
_RESOLUTION = 1e-5
# A key gets no partner while untried actions would typically move it by this share of the range.
_GUESSWORK = 0.05
# Every key is charged this many surprises of the task's usual size, for outcomes that it has not
# shown yet. A few visits that happen to agree then pass for certain only in a deterministic task.
_UNSEEN_OUTCOMES = 0.75


def agreement_of(task: Estimate, n_actions: int) -> Agreement:
    """Values in the order of `task.keys`."""
    floors = np.where(np.diff(task.model.state_starts) > 0, -np.inf, 0.0)[:, None]
    values = np.zeros_like(floors)
    settling = max(1 - task.gamma, 1e-4)  # a sweep's change, as a share of the error that is left
    resolution = 1e-7 * np.abs(task.rewards).max()
    plain = solve(task, task.rewards[:, None], floors, values, np.inf, resolution * settling)
    q, span = plain[:, 0], np.ptp(plain)
    table = np.zeros((len(q), UNTRIED + REPLICATES), np.float32)
    if span <= 100 * resolution:
        return Agreement(table, 0.0, 0.0)

    def moves(shifts: np.ndarray, lowest: np.ndarray) -> np.ndarray:
        """How far Q moves with other rewards, and other floors under V."""
        rewards, guesses = task.rewards[:, None] + shifts, values.repeat(REPLICATES, axis=1)
        ceiling = max(q.max(), 0) + span  # at γ = 1, noise on a cycle would add up without end
        varied = solve(task, rewards, lowest, guesses, ceiling, _RESOLUTION * span)
        return (varied - plain) / span

    random, shape = np.random.default_rng(0), (len(q), REPLICATES)
    guessed = plausible_values(task, q, values[:, 0], n_actions, random)
    table[:, UNTRIED:] = moves(np.zeros(shape), guessed)
    guesswork = np.abs(table[:, UNTRIED:]).mean(axis=1) > _GUESSWORK
    own_errors, scatter = _standard_errors(task, q, values[:, 0], guesswork)
    noise = own_errors[:, None] * random.standard_normal(shape)
    shifts = _along_greedy_paths(task, q, noise)
    downstream = moves(shifts, floors.repeat(REPLICATES, axis=1)) - shifts / span
    table[:, NOISE:UNTRIED] = downstream + noise / span
    table[:, VALUE] = (q - np.median(q)) / span
    table[:, OWN_ERROR] = np.where(guesswork, GUESSWORK, own_errors / span)

    # The range that the tolerance refers to must not be stretched by values that are guesses.
    slack = MARGIN * doubts(table)
    certain_span = max(
        0.0, float((table[:, VALUE] - slack).max() - (table[:, VALUE] + slack).min())
    )
    # A learner's values are off by about the scatter of its targets, and differently in each
    # state. Where actions are closer than that, another state's targets would reorder them.
    table[_action_gaps(task, q) + _RESOLUTION * span < scatter, OWN_ERROR] = CLOSE_ACTIONS
    return Agreement(table, TOLERANCE * certain_span, _RESOLUTION * certain_span)


def _by_state(task: Estimate, combine: np.ufunc, of_keys: np.ndarray) -> np.ndarray:
    """For each key, the combination of its state's entries."""
    _, firsts, sizes = np.unique(task.states, return_index=True, return_counts=True)
    return combine.reduceat(of_keys, firsts).repeat(sizes, axis=0)


def _action_gaps(task: Estimate, q: np.ndarray) -> np.ndarray:
    """For each key, its state's best value less its worst; infinite where there is no choice."""
    gaps = _by_state(task, np.maximum, q) - _by_state(task, np.minimum, q)
    return np.where(_by_state(task, np.add, np.ones(len(q))) > 1, gaps, np.inf)


def _along_greedy_paths(task: Estimate, q: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Shifts of the rewards that bar all but the greedy actions, and give those a state's noise.

    Free to choose, a replicate would circle for ever wherever noise made a loop pay, which no real
    sampling error can do. So another action that looks better in a replicate pays only once.
    """
    numbers = np.arange(len(q))
    best = np.where(q == _by_state(task, np.maximum, q), numbers, -1)
    greedy = numbers == _by_state(task, np.maximum, best)
    gained = _by_state(task, np.maximum, q[:, None] + noise) - q[:, None]
    return np.where(greedy[:, None], gained, -np.ptp(q))


def _standard_errors(
    task: Estimate, q: np.ndarray, values: np.ndarray, guesswork: np.ndarray
) -> tuple[np.ndarray, float]:
    """Of each key's mean target r + γV(s′), and the usual standard deviation of one target."""
    outcomes = task.outcomes
    means = outcomes.reward_sums / outcomes.counts
    within = outcomes.reward_squares - means * outcomes.reward_sums
    within[within < 1e-9 * outcomes.reward_squares] = 0  # cancellation, not noise
    surprises = (means + task.gamma * values[outcomes.successors] - q[outcomes.keys]) ** 2
    surprises += within / outcomes.counts
    squares = np.bincount(outcomes.keys, outcomes.counts * surprises)
    largest = np.maximum.reduceat(surprises, task.model.key_starts[:-1])
    weights = np.sqrt(task.visits - 1) * ~guesswork  # where all values are alike, nothing surprises
    usual = np.average(largest, weights=weights) if weights.any() else 0.0
    scatter = np.average(np.sqrt(squares / task.visits), weights=weights) if weights.any() else 0.0
    errors = np.sqrt((squares + _UNSEEN_OUTCOMES * usual) / (task.visits * (task.visits + 1)))
    return errors, scatter
