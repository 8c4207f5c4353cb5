"""A shortcut for an engine in the caller's process: checks and buffers an episode in one call.

NumPy takes longer to check a short episode than the engine takes to count it. This only ever
accepts; what it declines goes through the usual checks, which say what is wrong.
"""

import numpy as np

from symtrail.pending import FIRST_ACTION, FIRST_PIECE, HIGH, LAST_ACTION, LOW, PIECES, STEPS, WIDTH
from symtrail_server.jit import kernel

_LARGEST_REWARD = float(np.finfo(np.float32).max)


@kernel
def append_if_valid(
    observations: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    ending: int,
    all_observations: np.ndarray,
    all_actions: np.ndarray,
    all_rewards: np.ndarray,
    marks: np.ndarray,
) -> bool:
    """Does what `Pending.add` does, to its arrays. The observations are flat."""
    length, start, pieces, width = len(actions), marks[STEPS], marks[PIECES], marks[WIDTH]
    first = (start + pieces) * width
    fits = length > 0 and first + len(observations) <= len(all_observations)
    if not (fits and len(rewards) == length and len(observations) == (length + 1) * width):
        return False
    valid, low, high = True, marks[LOW], marks[HIGH]
    for at in range(len(observations)):
        value = all_observations[np.uint64(first + at)] = observations[at]
        valid &= (low <= value) & (value <= high) if low <= high else np.isfinite(value)
    low, high = marks[FIRST_ACTION], marks[LAST_ACTION]
    for at in range(length):
        action = all_actions[np.uint64(start + at)] = actions[at]
        valid &= (low <= action) & (action <= high)
    for at in range(length):
        all_rewards[np.uint64(start + at)] = rewards[at]
        valid &= abs(rewards[at]) <= _LARGEST_REWARD
    if valid:
        marks[FIRST_PIECE + pieces] = length << 2 | ending
        marks[STEPS], marks[PIECES] = start + length, pieces + 1
    return valid
