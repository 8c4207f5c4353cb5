"""Each key's estimated value, and how wrong it may be.

The errors come from replicates: versions of the estimated task that fit the data about as well.
Keys that depend on the same doubtful transition err together there, so their difference can be
certain while neither value is.
"""

import numpy as np

from symtrail_server.pairs.agreement import MARGIN, Agreement
from symtrail_server.pairs.model import Estimate, solve

REPLICATES = 16
TOLERANCE = 0.03
"""Of the range of the values."""
_RESOLUTION = 1e-5
# A key's variance starts out as the task's average, worth this many visits. A few visits that
# happen to agree then don't pass for a deterministic key, unless every key's visits agree.
_PRIOR_VISITS = 2.0
_DONOR_STATES = 4096


def agreement_of(task: Estimate, n_actions: int, gamma: float) -> Agreement | None:
    """Values in the order of `task.keys`, or None if they don't settle."""
    tried = np.diff(task.model.state_starts)
    reward_scale = np.abs(task.rewards).max()
    floors = np.where(tried > 0, -np.inf, 0.0)[:, None]
    values = np.zeros_like(floors)
    settling = max(1 - gamma, 1e-4)
    precision = 1e-7 * reward_scale * settling
    q = solve(task.model, task.rewards[:, None].copy(), floors, values, np.inf, precision)
    if q is None:
        return None
    span = np.ptp(q)
    if span <= 100 * precision / settling:
        return Agreement(np.zeros((len(q), REPLICATES + 1)), np.zeros(len(q)), 0.0, 0.0)

    random = np.random.default_rng(0)
    own_errors = _standard_errors(task, q[:, 0], values[:, 0], gamma)
    noise = own_errors[:, None] * random.standard_normal((len(q), REPLICATES))
    floors = _untried_values(task, q[:, 0], values[:, 0], n_actions, random)
    # Noise on a cycle could otherwise be collected for ever.
    ceiling = max(q.max(), floors.max()) + span
    replicas = values.repeat(REPLICATES, axis=1)
    rewards = task.rewards[:, None] + noise
    varied = solve(task.model, rewards, floors, replicas, ceiling, 1e-4 * span * settling)
    if varied is None:
        return None
    errors = varied - q
    doubt = MARGIN * np.sqrt(np.mean((errors - np.median(errors, axis=0)) ** 2, axis=1))
    certain_span = max(0.0, (q[:, 0] - doubt).max() - (q[:, 0] + doubt).min())
    return Agreement(np.hstack([q, errors]), own_errors, TOLERANCE * certain_span, _RESOLUTION * certain_span)


def _standard_errors(task: Estimate, q: np.ndarray, values: np.ndarray, gamma: float) -> np.ndarray:
    """Of each key's mean of r + γV(s′), for V as estimated."""
    outcomes = task.outcomes
    means = outcomes.reward_sums / outcomes.counts
    within = outcomes.reward_squares - means * outcomes.reward_sums
    within[within < 1e-9 * outcomes.reward_squares] = 0  # cancellation, not noise
    surprises = means + gamma * values[outcomes.successors] - q[outcomes.keys]
    squares = np.bincount(outcomes.keys, within + outcomes.counts * surprises**2)
    repeated = task.visits > 1
    typical = np.mean(squares[repeated] / (task.visits[repeated] - 1)) if repeated.any() else 0.0
    variances = (squares + _PRIOR_VISITS * typical) / (task.visits - 1 + _PRIOR_VISITS)
    return np.sqrt(variances / task.visits)


def _untried_values(
    task: Estimate, q: np.ndarray, values: np.ndarray, n_actions: int, random: np.random.Generator
) -> np.ndarray:
    """For each state and replicate, a plausible value of the best action not yet tried there."""
    tried = np.diff(task.model.state_starts)
    floors = np.full((len(tried), REPLICATES), -np.inf)
    known = values[tried > 0]

    # Where some actions were tried, the rest gain what they gain in a random well-tried state.
    partial = np.flatnonzero((tried > 0) & (tried < n_actions))
    floors[partial] = values[partial, None] + _gains(task, q, values, partial, n_actions, random)

    # Where none were, anything goes.
    unexplored = np.flatnonzero(tried == 0)
    floors[unexplored] = random.uniform(known.min(), known.max(), (len(unexplored), REPLICATES))

    # States with no known way to an ending all have the value of never arriving, and agree for
    # that reason alone. Any untried action there may be the way out.
    stuck = np.flatnonzero(~_can_end(task) & (tried < n_actions))
    endings = task.outcomes.successors == len(tried) - 1
    payoff = (task.outcomes.reward_sums / task.outcomes.counts)[endings].max(initial=0)
    if endings.any():
        payoff = max(payoff, known.max())
    shares = random.random((len(stuck), REPLICATES))
    ways_out = values[stuck, None] + shares * (payoff - values[stuck, None])
    floors[stuck] = np.maximum(
        floors[stuck], np.where(ways_out > values[stuck, None], ways_out, -np.inf)
    )

    floors[-1] = 0
    return floors


def _gains(
    task: Estimate,
    q: np.ndarray,
    values: np.ndarray,
    states: np.ndarray,
    n_actions: int,
    random: np.random.Generator,
) -> np.ndarray:
    """What a donor state would lose if it could use only the actions tried in each of `states`."""
    starts = task.model.state_starts
    tried = np.diff(starts)
    if not len(states):
        return np.zeros((0, REPLICATES))
    best_tried = np.flatnonzero(tried >= np.quantile(tried[tried > 0], 0.75, method="higher"))
    donors = random.permutation(best_tried)[: max(1, min(_DONOR_STATES, 2**22 // n_actions))]
    donor_of = np.full(len(tried), -1)
    donor_of[donors] = np.arange(len(donors))
    given = np.flatnonzero(donor_of[task.states] >= 0)
    regrets = np.full((len(donors), n_actions), np.inf)
    regrets[donor_of[task.states[given]], task.actions[given]] = (
        values[task.states[given]] - q[given]
    )
    np.minimum(regrets, regrets[np.isfinite(regrets)].max(), out=regrets)

    chosen = random.integers(len(donors), size=(len(states), REPLICATES))
    own = np.flatnonzero(np.isin(task.states, states))
    each = regrets[chosen.repeat(tried[states], axis=0), task.actions[own, None]]
    gains = np.minimum.reduceat(each, np.cumsum(tried[states]) - tried[states])
    return np.where(gains > 0, gains, -np.inf)


def _can_end(task: Estimate) -> np.ndarray:
    """Which states have a known path to the end of an episode."""
    from scipy.sparse import csgraph, csr_array

    n_states = len(task.model.state_starts) - 1
    edges = task.outcomes.successors, task.states[task.outcomes.keys]
    backwards = csr_array((np.ones(len(edges[0])), edges), shape=(n_states, n_states))
    reached = np.zeros(n_states, bool)
    reached[csgraph.breadth_first_order(backwards, n_states - 1, return_predecessors=False)] = True
    return reached
