"""A detector's declaration: its name, its spaces and its settings."""

import math
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from gymnasium import spaces

from symtrail import columns
from symtrail.errors import ConflictError, InvalidInputError
from symtrail.spaces import Layout, require_discrete

DEFAULT_THRESHOLDS = {"verified": 0.5, "chi": 0.8}
CONFIGURABLE = ("rule", "threshold", "min_visits")
MAX_TRAIL_LENGTH = 32
MAX_NAME_LENGTH = 200

_WHOLE_RANGES = {
    "min_visits": (1, 2**53),
    "min_length": (1, MAX_TRAIL_LENGTH),
    "max_length": (1, MAX_TRAIL_LENGTH),
    "max_keys": (1, 500_000_000),
}
# Wide enough for any real scale, and narrow enough that dividing a float32 by it stays finite.
_SMALLEST_QUANTUM, _LARGEST_QUANTUM = 1e-45, 1e38


@dataclass(frozen=True)
class Settings:
    """What docs/python.md describes under Settings. Build one with `changed`, which validates."""

    rule: str = "verified"
    threshold: float = DEFAULT_THRESHOLDS["verified"]
    min_visits: int = 2
    min_length: int = 1
    max_length: int = 5
    gamma: float = 0.99
    reward_quantum: float | None = None
    observation_quantum: float | tuple[float, ...] | None = None
    max_keys: int = 1_000_000

    def changed(self, given: Mapping[str, Any]) -> "Settings":
        """A copy with the given settings. A new rule brings its own default threshold."""
        changes = checked_settings(given)
        if changes.get("rule", self.rule) != self.rule:
            changes.setdefault("threshold", DEFAULT_THRESHOLDS[changes["rule"]])
        result = replace(self, **changes)
        if result.min_length > result.max_length:
            raise InvalidInputError(
                f"min_length {result.min_length} exceeds max_length {result.max_length}"
            )
        return result


@dataclass(frozen=True, eq=False)
class Declaration:
    """Everything that a writer must know of a detector to validate and cut episodes."""

    name: str
    layout: Layout
    action_space: spaces.Discrete
    settings: Settings
    uid: str = ""
    """Tells this detector from an earlier one of the same name."""

    def __post_init__(self) -> None:
        require_discrete(self.action_space)
        quantum = self.settings.observation_quantum
        if isinstance(quantum, tuple) and len(quantum) != self.layout.width:
            raise InvalidInputError(
                f"observation_quantum has {len(quantum)} numbers for {self.layout.width} features"
            )

    @cached_property
    def action_start(self) -> int:
        return int(self.action_space.start)

    @cached_property
    def n_actions(self) -> int:
        return int(self.action_space.n)

    @property
    def lookahead(self) -> int:
        """Steps that a piece of an unfinished episode carries beyond its own."""
        return self.settings.max_length - 1

    def checked_actions(self, actions: Any, field: str = "actions") -> np.ndarray:
        return columns.indices(actions, field, self.action_start, self.n_actions)

    def require(
        self,
        observation_space: spaces.Space | None,
        action_space: spaces.Space | None,
        given: Mapping[str, Any],
    ) -> None:
        """Raises unless all that is given agrees with this declaration."""
        differences = [
            (name, getattr(self.settings, name), value)
            for name, value in checked_settings(given).items()
            if getattr(self.settings, name) != value
        ]
        if observation_space is not None and not _same(self.layout, Layout(observation_space)):
            differences.append(("observation_space", self.layout.space, observation_space))
        if action_space is not None:
            asked = require_discrete(action_space)
            if (asked.start, asked.n) != (self.action_start, self.n_actions):
                differences.append(("action_space", self.action_space, asked))
        if differences:
            listed = "; ".join(f"{name} is {has}, not {asked}" for name, has, asked in differences)
            raise ConflictError(f"detector {self.name!r} was made differently: its {listed}")


def checked_name(name: Any) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        shown = re.sub(r"(.{60}).{4,}", r"\1...", repr(name))
        raise InvalidInputError(
            f"name must be 1 to {MAX_NAME_LENGTH} printable characters, not {shown}"
        )
    return name


def unique_name(prefix: str) -> str:
    """A detector name that no other run has, so that runs don't pool by accident."""
    return f"{prefix[: MAX_NAME_LENGTH - 13]}-{secrets.token_hex(6)}"


def checked_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Each given setting in its canonical type. None counts as omitted."""
    known = [field.name for field in fields(Settings)]
    for name in given.keys() - known:
        raise InvalidInputError(f"{name!r} is not a setting; the settings are {', '.join(known)}")
    return {name: _checked(name, value) for name, value in given.items() if value is not None}


def checked_count(value: Any, field: str, low: int, high: int) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise InvalidInputError(f"{field} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise InvalidInputError(f"{field} must be from {low:,} to {high:,}, not {value}")
    return int(value)


def _checked(name: str, value: Any) -> Any:
    if name in _WHOLE_RANGES:
        return checked_count(value, name, *_WHOLE_RANGES[name])
    if name == "rule":
        if not (isinstance(value, str) and value in DEFAULT_THRESHOLDS):
            raise InvalidInputError(f"rule must be 'verified' or 'chi', not {value!r}")
        return value
    if name == "threshold":
        return _real(value, name, math.ulp(0), 1, "above 0 and at most 1")
    if name == "gamma":
        return _real(value, name, 0, 1, "from 0 to 1")
    if name == "observation_quantum" and isinstance(value, list | tuple | np.ndarray):
        each = [0.0 if one == 0 else _quantum(one, name) for one in np.array(value, object).flat]
        if len(each) != 1:
            return tuple(each)
        value = each[0]
    return _quantum(value, name)


def _quantum(value: Any, name: str) -> float:
    expected = f"from {_SMALLEST_QUANTUM} to {_LARGEST_QUANTUM}"
    return _real(value, name, _SMALLEST_QUANTUM, _LARGEST_QUANTUM, expected)


def _real(value: Any, name: str, low: float, high: float, expected: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InvalidInputError(f"{name} must be a number {expected}, not {value!r}")
    return float(value)


def _same(one: Layout, other: Layout) -> bool:
    # Gymnasium's own == forgives small differences in bounds, and minds the order of Dict keys.
    def outline(layout: Layout) -> list[tuple]:
        return [
            (leaf.path, leaf.shape, leaf.dtype if isinstance(leaf.space, spaces.Box) else None)
            for leaf in layout.leaves
        ]

    return (
        outline(one) == outline(other)
        and np.array_equal(one.low, other.low)
        and np.array_equal(one.high, other.high)
    )
