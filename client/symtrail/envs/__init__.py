"""Environments with known symmetries. Importing symtrail registers them."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from symtrail.errors import InvalidInputError

gymnasium.register("symtrail/Grid-v0", "symtrail.envs.grid:Grid", max_episode_steps=200)
gymnasium.register(
    "symtrail/PredatorPrey-v0", "symtrail.envs.predator_prey:PredatorPrey", max_episode_steps=100
)


def make_env(env_id: str, arguments: Mapping[str, Any]) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError, LookupError) as error:
        raise InvalidInputError(f"can't make the environment {env_id!r}: {error}") from None
