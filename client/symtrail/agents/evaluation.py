"""Scores a policy, and summarises runs whose results vary severalfold between seeds."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from symtrail.errors import InvalidInputError

UNLIMITED_EPISODE_STEPS = 1000
_CONFIDENCE = 0.95


class Median(NamedTuple):
    """A median and its confidence interval."""

    value: float
    low: float
    high: float


def median(values: Sequence[float]) -> Median:
    """With a 95% interval from order statistics, so `math.inf` may stand for "never".

    Fewer than six values have no such interval, and get their range.
    """
    ordered, n = sorted(values), len(values)
    if not n:
        raise InvalidInputError("a median needs at least one value")
    tails = np.cumsum([math.comb(n, k) / 2**n for k in range(n)])
    spare = max(int((tails <= (1 - _CONFIDENCE) / 2).sum()) - 1, 0)
    return Median((ordered[(n - 1) // 2] + ordered[n // 2]) / 2, ordered[spare], ordered[~spare])


def mean_return(
    policy: Callable[[list[Any]], Any],
    envs: Sequence[gymnasium.Env],
    seed: int,
    hopeless: Callable[[float, int, int], bool] | None = None,
) -> float:
    """Plays one episode in each env, in step, so that the policy sees batches.

    An env without a time limit is stopped after `UNLIMITED_EPISODE_STEPS`. The result is −inf as
    soon as `hopeless(total reward, running episodes, steps)` holds.
    """
    limit = (envs[0].spec and envs[0].spec.max_episode_steps) or UNLIMITED_EPISODE_STEPS
    playing = [(env, env.reset(seed=seed + index)[0]) for index, env in enumerate(envs)]
    total = 0.0
    for step in range(limit):
        if hopeless and hopeless(total, len(playing), step):
            return -math.inf
        actions = policy([observation for _, observation in playing])
        before, playing = playing, []
        for (env, _), action in zip(before, actions, strict=True):
            observation, reward, terminated, truncated, _ = env.step(int(action))
            total += float(reward)
            if not (terminated or truncated):
                playing.append((env, observation))
        if not playing:
            break
    return total / len(envs)
