"""Checks what a user hands to the agent."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from symtrail.agents.checkpoint import pack_space
from symtrail.agents.guide import MAX_GROUP_ORDER
from symtrail.envs import make_env
from symtrail.errors import InvalidInputError, LimitError
from symtrail.group import Group
from symtrail.spaces import Layout

MODES = ("auto", "off", "pairs", "paper")


class NoEnv(gymnasium.Env):
    """Holds the spaces of an agent that was loaded without an environment."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space


def checked_env(env: Any, like: gymnasium.Env | None = None) -> gymnasium.Env:
    if isinstance(env, str):
        env = make_env(env, {})
    if not isinstance(env, gymnasium.Env):
        raise InvalidInputError(f"env must be one Gymnasium Env or its id, not {type(env)}")
    for kind in ("observation_space", "action_space") if like else ():
        has, needs = getattr(env, kind), getattr(like, kind)
        if not torch.equal(pack_space(has), pack_space(needs)):
            raise InvalidInputError(f"env's {kind} is {has}, but the agent's is {needs}")
    return env


def checked_symmetry(
    symmetry: Any, layout: Layout, actions: spaces.Discrete
) -> tuple[str, Group | None]:
    """The mode, which is "declared" for a group, and that group."""
    if isinstance(symmetry, Group):
        if len(symmetry) > MAX_GROUP_ORDER:
            raise LimitError(
                f"the group has {len(symmetry)} elements; the limit is {MAX_GROUP_ORDER}"
            )
        return "declared", symmetry.bind(layout, actions)
    if not isinstance(symmetry, str) or symmetry not in MODES:
        raise InvalidInputError(f"symmetry must be a Group or one of {MODES}, not {symmetry!r}")
    return symmetry, None


def checked_device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InvalidInputError(f"can't use the device {device!r}: {error}") from None


def checked_reward(reward: Any, step: int) -> float:
    value = float(reward if isinstance(reward, int | float) else np.asarray(reward).item())
    if not math.isfinite(value):
        raise InvalidInputError(f"reward at step {step}: got {value}, expected a finite number")
    return value


def as_batch(layout: Layout, observations: Any) -> tuple[np.ndarray, bool]:
    """Flat rows, and whether `observations` was a single one."""
    single = _is_single(layout, observations)
    return layout.flatten([observations] if single else observations), single


def _is_single(layout: Layout, observations: Any) -> bool:
    leaf, value = layout.leaves[0], observations
    try:
        for key in leaf.path:
            # A list of nested observations is a batch.
            kind: Any = Mapping if isinstance(key, str) else tuple
            if not isinstance(value, kind):
                return False
            value = value[key]
        return np.ndim(value) <= len(leaf.shape)
    except (LookupError, ValueError):
        return False  # malformed, which `flatten` will explain
