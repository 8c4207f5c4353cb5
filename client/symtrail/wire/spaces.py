"""Gymnasium spaces on the wire."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from symtrail import columns
from symtrail.errors import InvalidInputError, LimitError
from symtrail.spaces import MAX_LEAVES, MAX_ROW_BYTES
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire import tensors

_LARGEST_INDEX = 2**61


def put(message: pb.Space, space: spaces.Space | None) -> None:
    """`space` is one that `Layout` accepts."""
    if isinstance(space, spaces.Discrete):
        message.discrete.n, message.discrete.start = int(space.n), int(space.start)
    elif isinstance(space, spaces.Box):
        message.box.shape.extend(space.shape)
        message.box.dtype = space.low.dtype.name
        for tensor, bound in ((message.box.low, space.low), (message.box.high, space.high)):
            flat = bound.ravel()
            tensors.put(tensor, flat[:1] if (flat == flat[0]).all() else flat)
    elif isinstance(space, spaces.MultiDiscrete):
        tensors.put(message.multi_discrete.nvec, space.nvec)
        tensors.put(message.multi_discrete.start, space.start)
    elif isinstance(space, spaces.MultiBinary):
        message.multi_binary.shape.extend(space.shape)
    elif isinstance(space, spaces.Tuple):
        for part in space.spaces:
            put(message.tuple.spaces.add(), part)
    elif isinstance(space, spaces.Dict):
        for key, part in space.spaces.items():
            put(message.dict.spaces[key], part)


def get(message: pb.Space, field: str) -> spaces.Space | None:
    return _Reader(field).space(message) if message.WhichOneof("kind") else None


class _Reader:
    """Counts as it goes, because a few bytes can describe a space of any size."""

    def __init__(self, field: str) -> None:
        self._field = field
        self._features = self._parts = 0

    def space(self, message: pb.Space) -> spaces.Space:
        self._parts += 1
        if self._parts > 8 * MAX_LEAVES:
            raise LimitError(f"{self._field} has more than {MAX_LEAVES} parts")
        try:
            return self._build(message)
        except InvalidInputError:
            raise
        except (ValueError, TypeError, AssertionError, OverflowError) as error:
            raise InvalidInputError(f"{self._field}: {str(error)[:300]}") from None

    def _build(self, message: pb.Space) -> spaces.Space:
        match message.WhichOneof("kind"):
            case "discrete":
                n, start = self._ranges(message.discrete.n, message.discrete.start)
                return spaces.Discrete(int(n), start=int(start))
            case "box":
                return self._box(message.box)
            case "multi_discrete":
                nvec = tensors.get(message.multi_discrete.nvec, self._field)
                self._shape(nvec.shape)
                starts = tensors.get_optional(message.multi_discrete, "start")
                nvec, starts = self._ranges(nvec, np.zeros_like(nvec) if starts is None else starts)
                return spaces.MultiDiscrete(nvec, start=starts)
            case "multi_binary":
                shape = self._shape(message.multi_binary.shape)
                return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
            case "tuple":
                return spaces.Tuple([self.space(part) for part in message.tuple.spaces])
            case "dict":
                parts = message.dict.spaces
                return spaces.Dict({key: self.space(parts[key]) for key in sorted(parts)})
        raise InvalidInputError(f"{self._field} has a part of no kind")

    def _box(self, box: pb.Space.Box) -> spaces.Box:
        shape, dtype = (
            self._shape(box.shape),
            tensors.dtype_named(box.dtype or "float32", self._field),
        )
        widest = (-np.inf, np.inf) if dtype.kind == "f" else columns.type_range(dtype)
        bounds = []
        for name, default in zip(("low", "high"), widest, strict=True):
            given = tensors.get_optional(box, name)
            bound = np.array([default], dtype) if given is None else given.ravel()
            if dtype.kind != "f" and bound.dtype != dtype:
                columns.whole(bound, f"{self._field}.{name}", *widest)
            with np.errstate(over="ignore"):
                bounds.append(np.broadcast_to(bound, math.prod(shape)).astype(dtype).reshape(shape))
        return spaces.Box(bounds[0], bounds[1], shape, dtype.type)

    def _ranges(self, sizes: object, starts: object) -> tuple[np.ndarray, np.ndarray]:
        sizes, starts = np.asarray(sizes), np.asarray(starts)
        columns.whole(np.atleast_1d(sizes), f"{self._field}.n", 1, _LARGEST_INDEX)
        columns.whole(
            np.atleast_1d(starts), f"{self._field}.start", -_LARGEST_INDEX, _LARGEST_INDEX
        )
        return sizes.astype(np.int64), starts.astype(np.int64)

    def _shape(self, given: Sequence[int]) -> tuple[int, ...]:
        shape = tensors.checked_shape(given, self._field)
        self._features += math.prod(shape)
        if self._features > MAX_ROW_BYTES:
            raise LimitError(f"{self._field}: one observation exceeds {MAX_ROW_BYTES} bytes")
        return shape
