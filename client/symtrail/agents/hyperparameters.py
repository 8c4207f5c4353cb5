"""The bundled agent's one set of defaults."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

from symtrail.errors import InvalidInputError
from symtrail.settings import checked_count

_SHARES = ("gamma", "target_rate", "final_epsilon")
_MAY_BE_ZERO = ("gamma", "final_epsilon", "weight_decay", "symmetry_weight")


@dataclass(frozen=True)
class Hyperparameters:
    """Schedules count steps from the first one that shows a difference in return."""

    gamma: float = 0.99
    horizon_growth: float = 0.05
    """The horizon, 1 / (1 − discount), starts at 6 and grows by this each step, up to gamma's."""
    n_steps: int = 5
    """The longest return. A return stops before an action that was not greedy."""
    hidden_sizes: tuple[int, ...] = (128, 128)
    learning_rate: float = 3e-3
    """It holds for twice `intensive_steps`, then falls as 1/steps to a tenth."""
    weight_decay: float = 0.2
    batch_size: int = 128
    buffer_size: int = 200_000
    learning_starts: int = 60
    updates_per_step: float = 1.0
    """It holds for `intensive_steps`, then falls as 1/steps to `final_updates_per_step`."""
    final_updates_per_step: float = 0.25
    intensive_steps: int = 1000
    target_rate: float = 0.6
    """How far the target network moves to the trained one after each ten updates."""
    exploration_steps: int = 500
    """The share of random actions is 1 / (1 + steps / this), down to `final_epsilon`."""
    final_epsilon: float = 0.05
    symmetry_weight: float = 1.0
    """The weight of the loss on pairs, beside a TD loss of weight 1."""

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """The defaults with `given` in their place, each in its plain Python type."""
        kinds = {field.name: type(field.default) for field in fields(cls)}
        for name in given.keys() - kinds.keys():
            raise InvalidInputError(
                f"{name!r} is not a hyperparameter; they are {', '.join(kinds)}"
            )
        return cls(**{name: _checked(name, value, kinds[name]) for name, value in given.items()})


def _checked(name: str, value: Any, kind: type) -> Any:
    if kind is int:
        return checked_count(value, name, int(name != "learning_starts"), 10**9)
    if kind is tuple:
        if not isinstance(value, Sequence) or not value:
            raise InvalidInputError(f"{name} must list at least one size, not {value!r}")
        return tuple(checked_count(size, name, 1, 10**6) for size in value)
    return checked_real(value, name, name in _MAY_BE_ZERO, 1 if name in _SHARES else math.inf)


def checked_real(value: Any, name: str, may_be_zero: bool, most: float = math.inf) -> float:
    real = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    if not real or not 0 <= value <= most or not (value or may_be_zero):
        expected = "at least 0" if may_be_zero else "above 0"
        expected += f" and at most {most}" if most < math.inf else ""
        raise InvalidInputError(f"{name} must be a number {expected}, not {value!r}")
    return float(value)
