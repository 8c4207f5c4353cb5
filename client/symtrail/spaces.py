"""Lays any supported observation out as one flat row of numbers, and back.

The engine and the wire know rows only. A row holds a space's leaves in order, a Dict's by sorted
key, each in C order, in the narrowest type that holds them all.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from symtrail import columns
from symtrail.errors import InvalidInputError, LimitError

MAX_ACTIONS = 65_536
MAX_DEPTH = 8
MAX_LEAVES = 256
MAX_ROW_BYTES = 1 << 20

_LEAVES = (spaces.Discrete, spaces.Box, spaces.MultiDiscrete, spaces.MultiBinary)
_EXACT_IN_FLOAT64 = 2**53


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array-valued part of an observation, and where it lies in the row."""

    path: tuple[int | str, ...]
    space: spaces.Space
    shape: tuple[int, ...]
    dtype: np.dtype
    features: slice
    low: np.ndarray
    high: np.ndarray

    @property
    def label(self) -> str:
        """Such as `['arm'][0]`; empty for a space that is a single leaf."""
        return "".join(f"[{step!r}]" for step in self.path)


class Layout:
    """An observation space as rows of `width` numbers of type `dtype`."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        self.width = 0
        for path, part in _walk(space, ()):
            self._add_leaf(path, part)
        self.nested = bool(self.leaves[0].path)
        self.dtype = self.leaves[0].dtype
        if self.nested:
            self.dtype = np.result_type(*map(_narrowest_type, self.leaves))
        elif isinstance(space, spaces.Discrete):
            self.dtype = np.dtype(np.int64)
        self.row_bytes = self.width * self.dtype.itemsize
        _require_size(self.row_bytes)
        self._index = (
            (int(space.start), int(space.n)) if isinstance(space, spaces.Discrete) else None
        )

    def _add_leaf(self, path: tuple[int | str, ...], space: Any) -> None:
        size = math.prod(space.shape)
        if not size:
            raise InvalidInputError(f"observation_space: {space} holds no numbers")
        if len(self.leaves) == MAX_LEAVES:
            raise LimitError(f"observation_space has more than {MAX_LEAVES} parts")
        _require_size(self.width + size)
        if isinstance(space, spaces.Box):
            low, high = space.low, space.high
        elif isinstance(space, spaces.MultiBinary):
            low, high = np.zeros(space.shape, np.int8), np.ones(space.shape, np.int8)
        else:
            low = np.asarray(space.start, np.int64)
            high = low + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
        features = slice(self.width, self.width + size)
        self.leaves.append(Leaf(path, space, space.shape, space.dtype, features, low, high))
        self.width += size

    @cached_property
    def low(self) -> np.ndarray:
        """Each feature's declared lower bound, as float64."""
        return np.concatenate([np.ravel(leaf.low) for leaf in self.leaves], dtype=np.float64)

    @cached_property
    def high(self) -> np.ndarray:
        """Each feature's declared upper bound, as float64."""
        return np.concatenate([np.ravel(leaf.high) for leaf in self.leaves], dtype=np.float64)

    @cached_property
    def is_float(self) -> np.ndarray:
        """Which features belong to a float Box."""
        return np.concatenate(
            [np.full(math.prod(leaf.shape), leaf.dtype.kind == "f") for leaf in self.leaves]
        )

    def flatten(self, observations: Any, field: str = "observations") -> np.ndarray:
        """Checked rows for a sequence of observations, or for a vector env's kind of batch.

        The result may share memory with the argument.
        """
        if self._index:
            start, count = self._index
            return columns.indices(observations, field, start, count)[:, None]
        if not self.nested:
            return self._checked(self.leaves[0], observations, field)
        parts = [
            self._checked(leaf, values, field + leaf.label)
            for leaf, values in zip(
                self.leaves, _split(self.space, observations, field), strict=True
            )
        ]
        if len({len(part) for part in parts}) > 1:
            raise InvalidInputError(f"{field}: its parts hold different numbers of steps")
        return np.concatenate(parts, axis=1, dtype=self.dtype, casting="unsafe")

    def check(self, rows: np.ndarray, field: str = "observations") -> np.ndarray:
        """Checks rows that are flat already, and returns them as `dtype`."""
        if rows.size % self.width or (rows.ndim > 1 and math.prod(rows.shape[1:]) != self.width):
            raise InvalidInputError(
                f"{field} has shape {rows.shape}, expected rows of {self.width} numbers"
            )
        if not self.nested:
            return self.flatten(rows.reshape(-1, *self.leaves[0].shape), field)
        rows = rows.reshape(-1, self.width)
        return self.flatten(_join(self.space, self._parts(rows)), field)

    def restore(self, rows: np.ndarray) -> Any:
        """Rows as a batch in the user's space: an array, or a tuple or dict of arrays."""
        if not self.nested:
            leaf = self.leaves[0]
            return rows.reshape(len(rows), *leaf.shape).astype(leaf.dtype, copy=False)
        parts = zip(self.leaves, self._parts(rows), strict=True)
        return _join(self.space, (part.astype(leaf.dtype, copy=False) for leaf, part in parts))

    def _parts(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (rows[:, leaf.features].reshape(len(rows), *leaf.shape) for leaf in self.leaves)

    def _checked(self, leaf: Leaf, values: Any, field: str) -> np.ndarray:
        array = columns.numbers(values, field, leaf.shape)
        # A Box's bounds are not enforced, because many environments overstep their own.
        if leaf.dtype.kind == "f":
            array = columns.finite(array, field, leaf.dtype)
        elif not isinstance(leaf.space, spaces.Box):
            columns.whole(array, field, leaf.low, leaf.high)
        elif array.dtype != leaf.dtype:
            columns.whole(array, field, *columns.type_range(leaf.dtype))
        if leaf.dtype.kind != "f" and leaf.dtype.itemsize == 8 and self.dtype.kind == "f":
            columns.whole(array, field, -_EXACT_IN_FLOAT64, _EXACT_IN_FLOAT64)
        size = leaf.features.stop - leaf.features.start
        return array.astype(leaf.dtype, copy=False).reshape(len(array), size)


def map_parts(function: Callable[[np.ndarray], Any], batch: Any) -> Any:
    """Applies `function` to each array in nested dicts and tuples, and keeps the nesting."""
    if isinstance(batch, dict):
        return {key: map_parts(function, part) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(map_parts(function, part) for part in batch)
    return function(batch)


def require_discrete(action_space: spaces.Space) -> spaces.Discrete:
    """The action space, if symtrail supports it."""
    if not isinstance(action_space, spaces.Discrete):
        wrapper = "DiscretizeAction" if isinstance(action_space, spaces.Box) else "TransformAction"
        raise InvalidInputError(
            f"action_space must be Discrete, not {action_space}; "
            f"gymnasium.wrappers.{wrapper} can turn it into one"
        )
    if action_space.n > MAX_ACTIONS:
        raise LimitError(f"action_space has {action_space.n} actions; the limit is {MAX_ACTIONS}")
    return action_space


def _require_size(row_bytes: int) -> None:
    if row_bytes > MAX_ROW_BYTES:
        raise LimitError(f"observation_space: one observation exceeds {MAX_ROW_BYTES} bytes")


def _narrowest_type(leaf: Leaf) -> np.dtype:
    if isinstance(leaf.space, spaces.Box):
        return leaf.dtype
    largest = max(-int(leaf.low.min()), int(leaf.high.max()))
    return np.min_scalar_type(-largest - 1)


def _children(space: spaces.Space) -> list[tuple[Any, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        return sorted(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else []


def _walk(space: spaces.Space, path: tuple[int | str, ...]) -> Iterator[tuple[tuple, spaces.Space]]:
    if isinstance(space, _LEAVES):
        yield path, space
        return
    if len(path) == MAX_DEPTH:
        raise LimitError(f"observation_space is nested more than {MAX_DEPTH} deep")
    if isinstance(space, spaces.Dict) and not all(isinstance(key, str) for key in space.spaces):
        raise InvalidInputError(f"observation_space: the keys of {space} must be strings")
    if not _children(space):
        raise InvalidInputError(
            f"observation_space: {space} is not supported. Use Discrete, Box, MultiDiscrete, "
            "MultiBinary, or a Tuple or Dict of these; gymnasium.wrappers.FilterObservation or "
            "TransformObservation can turn it into one"
        )
    for key, child in _children(space):
        yield from _walk(child, (*path, key))


def _is_by_part(space: spaces.Space, batch: Any) -> bool:
    """Whether `batch` holds one column per part of `space`, not one entry per step."""
    if isinstance(space, spaces.Dict):
        return isinstance(batch, Mapping)
    if not isinstance(space, spaces.Tuple):
        return not isinstance(batch, tuple)  # a tuple here is one step of the enclosing Tuple
    return (
        isinstance(batch, tuple)
        and len(batch) == len(space)
        and all(
            (isinstance(part, list) or _is_by_part(child, part)) and not np.isscalar(part)
            for child, part in zip(space.spaces, batch, strict=True)
        )
    )


def _split(space: spaces.Space, batch: Any, field: str) -> list[Any]:
    """One column of values per leaf."""
    children = _children(space)
    if not children:
        return [batch]
    try:
        by_part = _is_by_part(space, batch)
        if any(len(entry) != len(children) for entry in ([batch] if by_part else batch)):
            raise IndexError("wrong number of parts")
        parts = [batch[key] if by_part else [step[key] for step in batch] for key, _ in children]
    except (LookupError, TypeError) as error:
        raise InvalidInputError(f"{field} does not match {space}: {error!r}") from None
    return [
        column
        for (key, child), part in zip(children, parts, strict=True)
        for column in _split(child, part, f"{field}[{key!r}]")
    ]


def _join(space: spaces.Space, leaves: Iterator[np.ndarray]) -> Any:
    if isinstance(space, spaces.Dict):
        parts = {key: _join(child, leaves) for key, child in _children(space)}
        return {key: parts[key] for key in space.spaces}
    if isinstance(space, spaces.Tuple):
        return tuple(_join(child, leaves) for child in space.spaces)
    return next(leaves)
