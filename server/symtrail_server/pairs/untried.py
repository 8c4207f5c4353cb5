"""What the actions that nobody has tried yet might be worth."""

import numpy as np

from symtrail_server.jit import kernel
from symtrail_server.pairs.agreement import REPLICATES
from symtrail_server.pairs.model import Estimate

_DONOR_STATES, _DONOR_ENTRIES = 4096, 1 << 22
# A donor loses an action for one step only, but a real shortcut can save a detour this long.
_LONGEST_DETOUR = 5
_TRIES_TO_RULE_OUT = 5


def plausible_values(
    task: Estimate, q: np.ndarray, values: np.ndarray, n_actions: int, random: np.random.Generator
) -> np.ndarray:
    """For each state and replicate, the value of its best untried action, or −inf.

    `q` and `values` are the estimates that ignore untried actions.
    """
    tried = np.diff(task.model.state_starts)
    low, high = q.min(), q.max()
    floors = np.full((len(values), REPLICATES), -np.inf)

    # Where some actions were tried, the others gain what they gain in well-tried states.
    partial = np.flatnonzero((tried > 0) & (tried < n_actions))
    if len(partial):
        gains = _gains(task, q, values, partial, n_actions, random)
        gains *= 1 + (_LONGEST_DETOUR - 1) * random.random(gains.shape) ** 2
        raised = np.minimum(values[partial, None] + gains, high)
        floors[partial] = np.where(gains > 0, raised, -np.inf)

    # States with no known way to a good ending all have the value of never arriving, and agree
    # for that reason alone. Any untried action there may be the way out.
    outcomes = task.outcomes
    endings = np.flatnonzero(outcomes.successors == len(values) - 1)
    paid = outcomes.reward_sums[endings] / outcomes.counts[endings]
    payoff = max(paid.max(), high) if len(paid) else 0.0
    good = endings[paid >= (paid.min() + paid.max()) / 2] if len(paid) else endings
    stuck = ~_reaching(task, task.states[outcomes.keys[good]])
    unsure = (tried > 0) & (tried < n_actions)
    if len(outcomes.keys) > len(q):  # outcomes vary, so a few tries may have missed it too
        unsure[task.states[task.visits < _TRIES_TO_RULE_OUT]] = True
    exits = np.flatnonzero(stuck & unsure & (values < payoff))
    ways_out = random.uniform(values[exits, None], payoff, (len(exits), REPLICATES))
    floors[exits] = np.maximum(floors[exits], ways_out)

    # Where none were tried, anything goes.
    unexplored = np.flatnonzero(tried == 0)
    floors[unexplored] = random.uniform(low, max(high, payoff), (len(unexplored), REPLICATES))
    floors[-1] = 0  # the end of an episode
    return floors


def _gains(
    task: Estimate,
    q: np.ndarray,
    values: np.ndarray,
    states: np.ndarray,
    n_actions: int,
    random: np.random.Generator,
) -> np.ndarray:
    """What a well-tried donor state would lose with only the actions tried in each of `states`.

    Of two random donors the one that loses more counts, which errs towards withholding.
    """
    tried = np.diff(task.model.state_starts)
    well_tried = np.flatnonzero(tried >= np.quantile(tried[tried > 0], 0.75, method="higher"))
    donors = random.permutation(well_tried)[: min(_DONOR_STATES, _DONOR_ENTRIES // n_actions)]
    if tried[donors].max() == 1:  # as under a fixed policy: nothing shows what a choice is worth
        return random.uniform(0, np.ptp(q), (len(states), REPLICATES))
    donor_of = np.full(len(tried), -1)
    donor_of[donors] = np.arange(len(donors))
    given, regrets = donor_of[task.states] >= 0, values[task.states] - q
    by_donor = np.full((len(donors), n_actions), regrets[given].max())
    by_donor[donor_of[task.states[given]], task.actions[given]] = regrets[given]

    gains = np.zeros((len(states), REPLICATES))
    for _ in range(2):
        chosen = random.integers(len(donors), size=gains.shape)
        _raise_to_losses(gains, by_donor, chosen, states, task.model.state_starts, task.actions)
    return gains


@kernel
def _raise_to_losses(
    gains: np.ndarray,
    regrets: np.ndarray,
    donors: np.ndarray,
    states: np.ndarray,
    state_starts: np.ndarray,
    actions: np.ndarray,
) -> None:
    for row in range(len(states)):
        for replicate in range(gains.shape[1]):
            loss = np.inf
            for key in range(state_starts[states[row]], state_starts[states[row] + 1]):
                loss = min(loss, regrets[donors[row, replicate], actions[key]])
            gains[row, replicate] = max(gains[row, replicate], loss)


def _reaching(task: Estimate, targets: np.ndarray) -> np.ndarray:
    """Which states have a known path to one of `targets`."""
    from scipy.sparse import csgraph, csr_array  # slow to load, and not every rule needs it

    root = len(task.model.state_starts) - 1
    heads = np.append(task.outcomes.successors, np.full(len(targets), root))
    tails = np.append(task.states[task.outcomes.keys], targets)
    backwards = csr_array((np.ones(len(heads)), (heads, tails)), shape=(root + 1, root + 1))
    reached = np.zeros(root + 1, bool)
    reached[csgraph.breadth_first_order(backwards, root, return_predecessors=False)] = True
    return reached[:-1]
