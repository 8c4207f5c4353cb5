"""Each key's estimated value, and how wrong it may be.

The errors come from replicates: versions of the estimated task that fit the data about as well.
Keys that depend on the same doubtful transition err together there, so their difference can be
certain while neither value is.
"""

import numpy as np

from symtrail_server.pairs.agreement import (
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
_UNSEEN_OUTCOMES = 1.0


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
        ceiling = max(q.max(), 0) + span  # or noise on a cycle is collected for ever
        varied = solve(task, rewards, lowest, guesses, ceiling, _RESOLUTION * span)
        return (varied - plain) / span

    random, shape = np.random.default_rng(0), (len(q), REPLICATES)
    guessed = plausible_values(task, q, values[:, 0], n_actions, random)
    table[:, UNTRIED:] = moves(np.zeros(shape), guessed)
    guesswork = np.abs(table[:, UNTRIED:]).mean(axis=1) > _GUESSWORK
    own_errors = _standard_errors(task, q, values[:, 0], guesswork)
    noise = own_errors[:, None] * random.standard_normal(shape)
    table[:, NOISE:UNTRIED] = moves(noise, floors.repeat(REPLICATES, axis=1))
    table[:, VALUE] = (q - np.median(q)) / span
    table[:, OWN_ERROR] = np.where(guesswork, np.inf, own_errors / span)

    # The range that the tolerance refers to must not be stretched by values that are guesses.
    slack = MARGIN * doubts(table)
    certain_span = max(
        0.0, float((table[:, VALUE] - slack).max() - (table[:, VALUE] + slack).min())
    )
    return Agreement(table, TOLERANCE * certain_span, _RESOLUTION * certain_span)


def _standard_errors(
    task: Estimate, q: np.ndarray, values: np.ndarray, guesswork: np.ndarray
) -> np.ndarray:
    """Of each key's mean of r + γV(s′), for V as estimated."""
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
    return np.sqrt((squares + _UNSEEN_OUTCOMES * usual) / (task.visits * (task.visits + 1)))
