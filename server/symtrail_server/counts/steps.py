"""A batch, step by step."""

from typing import NamedTuple

import numpy as np

from symtrail.episodes import CONTINUES, TERMINATED, Batch
from symtrail_server.jit import kernel


class Steps(NamedTuple):
    """One entry per step that the batch counts, which leaves out look-ahead."""

    positions: np.ndarray
    """Where the step is in the batch's actions and rewards."""
    rows: np.ndarray
    """Where its observation is. The next observation is one further."""
    remaining: np.ndarray
    """Rewards left in the piece, its own included."""
    terminated: np.ndarray
    actions: np.ndarray
    """Counted from 0."""
    rewards: np.ndarray


def steps_of(batch: Batch, action_start: int) -> Steps:
    columns = plain(batch.lengths), plain(batch.endings), plain(batch.actions), plain(batch.rewards)
    return Steps(*_unroll(*columns, batch.lookahead, action_start))


def plain(array: np.ndarray) -> np.ndarray:
    """The array in the one memory layout that kernels are compiled for."""
    return array if array.flags.carray else array.copy()


@kernel
def _unroll(
    lengths: np.ndarray,
    endings: np.ndarray,
    all_actions: np.ndarray,
    all_rewards: np.ndarray,
    lookahead: int,
    action_start: int,
) -> tuple:
    most = len(all_actions)
    positions, rows = np.empty(most, np.int64), np.empty(most, np.int64)
    remaining, actions = np.empty(most, np.int64), np.empty(most, np.int64)
    terminated, rewards = np.zeros(most, np.bool_), np.empty(most, np.float32)
    count = start = 0
    for piece in range(len(lengths)):
        own = lengths[piece] - (lookahead if endings[piece] == CONTINUES else 0)
        for step in range(own):
            at, position = np.uint64(count + step), np.uint64(start + step)
            positions[at] = position
            rows[at] = start + step + piece
            remaining[at] = lengths[piece] - step
            actions[at] = all_actions[position] - action_start
            rewards[at] = all_rewards[position]
        count += own
        start += lengths[piece]
        if own and endings[piece] == TERMINATED:
            terminated[count - 1] = True
    return (
        positions[:count],
        rows[:count],
        remaining[:count],
        terminated[:count],
        actions[:count],
        rewards[:count],
    )
