"""Stable-Baselines3's DQN, with symmetry: write `SymDQN` for `DQN`."""

from importlib.util import find_spec

from symtrail.errors import MissingExtraError

if find_spec("stable_baselines3") is None or find_spec("torch") is None:
    raise MissingExtraError("symtrail.sb3", "sb3")

from symtrail.sb3.dqn import SymDQN

__all__ = ["SymDQN"]
