"""A DQN that finds its task's symmetry while it learns."""

from importlib.util import find_spec

from symtrail.errors import MissingExtraError

if find_spec("torch") is None:
    raise MissingExtraError("symtrail.agents", "torch")

from symtrail.agents.dqn import DQN
from symtrail.agents.hyperparameters import Hyperparameters

__all__ = ["DQN", "Hyperparameters"]
