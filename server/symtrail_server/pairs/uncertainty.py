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
from symtrail_server.pairs.model import Estimate, Model, add_expected, restricted
from symtrail_server.pairs.solver import solve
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
    rewards, settling = task.rewards[:, None], max(1 - task.gamma, 1e-4)
    resolution = 1e-7 * np.abs(task.rewards).max()
    # A sweep's change is the share `settling` of the error that is left.
    precision, zeros = resolution * settling, np.zeros_like(floors)
    values = solve(task.model, task.gamma, rewards, floors, zeros, np.inf, precision)
    q = task.rewards.copy()
    add_expected(task.model, values, q[:, None])
    span = np.ptp(q)
    table = np.zeros((len(q), UNTRIED + REPLICATES), np.float32)
    if span <= 100 * resolution:
        return Agreement(table, 0.0, 0.0)

    def add_moves(model: Model, paid: np.ndarray, lowest: np.ndarray, into: np.ndarray) -> None:
        """How far γV(s′) moves with other rewards, and other floors under V."""
        ceiling = max(q.max(), 0) + span  # at γ = 1, noise on a cycle would add up without end
        varied = solve(model, task.gamma, paid, lowest, values, ceiling, _RESOLUTION * span)
        varied -= values
        add_expected(task.model, np.divide(varied, span, out=varied), into)

    random = np.random.default_rng(0)
    guessed = plausible_values(task, q, values[:, 0], n_actions, random)
    add_moves(task.model, rewards, guessed, table[:, UNTRIED:])
    guesswork = np.abs(table[:, UNTRIED:]).mean(axis=1) > _GUESSWORK
    own_errors, scatter = _standard_errors(task, q, values[:, 0], guesswork)
    if own_errors.max() > resolution:  # a deterministic task has only rounding errors
        noise = random.standard_normal((len(q), REPLICATES))
        noise *= own_errors[:, None]
        np.divide(noise, span, out=table[:, NOISE:UNTRIED])
        add_moves(*_along_greedy_paths(task, q, noise), floors, table[:, NOISE:UNTRIED])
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
    firsts = _first_keys(task)
    return combine.reduceat(of_keys, firsts).repeat(np.diff(firsts, append=len(of_keys)))


def _first_keys(task: Estimate) -> np.ndarray:
    """Of each state that has any."""
    starts = task.model.state_starts
    return starts[:-1][np.diff(starts) > 0]


def _action_gaps(task: Estimate, q: np.ndarray) -> np.ndarray:
    """For each key, its state's best value less its worst; infinite where there is no choice."""
    gaps = _by_state(task, np.maximum, q) - _by_state(task, np.minimum, q)
    return np.where(_by_state(task, np.add, np.ones(len(q))) > 1, gaps, np.inf)


def _along_greedy_paths(
    task: Estimate, q: np.ndarray, noise: np.ndarray
) -> tuple[Model, np.ndarray]:
    """The task with its greedy actions alone, and their rewards with each state's noise.

    Free to choose, a replicate would circle for ever wherever noise made a loop pay, which no real
    sampling error can do. So another action that looks better in a replicate pays only once.
    """
    numbers = np.arange(len(q))
    best = np.where(q == _by_state(task, np.maximum, q), numbers, -1)
    greedy = numbers == _by_state(task, np.maximum, best)
    highest = np.maximum.reduceat(q[:, None] + noise, _first_keys(task))
    return restricted(task.model, greedy), highest + (task.rewards - q)[greedy, None]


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
