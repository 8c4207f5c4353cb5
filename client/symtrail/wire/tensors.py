"""Arrays on the wire."""

import math
from collections.abc import Sequence

import numpy as np
from google.protobuf.message import Message

from symtrail.errors import InvalidInputError, LimitError
from symtrail.v1 import symtrail_pb2 as pb

_SIZED = {"int": (8, 16, 32, 64), "uint": (8, 16, 32, 64), "float": (16, 32, 64)}
_TYPES = {"bool": np.dtype(bool)} | {
    f"{kind}{bits}": np.dtype(f"{kind}{bits}") for kind, sizes in _SIZED.items() for bits in sizes
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}  # dtype.name takes a microsecond
_MAX_AXES = 16
_MAX_SIZE = 2**40
MAX_PLAIN_NUMBERS = 1 << 21


def put(tensor: pb.Tensor, array: np.ndarray | None, plain: bool = False) -> None:
    """Fills `tensor` in place, because building a message from messages copies them."""
    if array is None:
        return
    if array.ndim > 1:
        tensor.shape.extend(array.shape)
    if plain:
        require_few(array.size, "a tensor of the reply")
        tensor.SetInParent()
        tensor.values.extend(array.astype(np.float64).ravel().tolist())
    elif array.dtype not in _NAMES:
        raise InvalidInputError(f"numbers of type {array.dtype} can't be sent or stored")
    else:
        tensor.dtype = _NAMES[array.dtype]
        tensor.data = array.tobytes()  # every platform that numba supports is little-endian


def get(tensor: pb.Tensor, field: str) -> np.ndarray:
    data, name, shape = tensor.data, tensor.dtype, tensor.shape
    if data and tensor.values:
        raise InvalidInputError(f"{field} has both data and values")
    if data or (name and not tensor.values):
        dtype = dtype_named(name, field)
        if len(data) % dtype.itemsize:
            raise InvalidInputError(f"{field}: {len(data)} bytes are no whole number of {name}")
        is_bool = name == "bool"  # whose bytes may hold more than 0 and 1
        array = (
            np.frombuffer(data, np.uint8) != 0 if is_bool else np.frombuffer(bytearray(data), dtype)
        )
    else:
        require_few(len(tensor.values), field)
        array = np.array(tensor.values, np.float64)
    if not shape:
        return array
    if len(shape) == 2 and shape[0] > 0 and shape[0] * shape[1] == array.size > 0:
        return array.reshape(shape[0], -1)  # rows, as nearly every call sends them
    sizes = checked_shape(shape, field)
    if math.prod(sizes) != array.size:
        raise InvalidInputError(f"{field} has {array.size} numbers, but the shape {sizes}")
    return array.reshape(sizes)


def get_optional(message: Message, field: str) -> np.ndarray | None:
    is_set = message.HasField(field)
    return get(getattr(message, field), field) if is_set else None


def require_few(count: int, field: str) -> None:
    """Plain numbers are converted one by one, while every other thread waits."""
    if count > MAX_PLAIN_NUMBERS:
        raise LimitError(f"{field} has {count:,} plain numbers; the limit is {MAX_PLAIN_NUMBERS:,}")


def dtype_named(name: str, field: str) -> np.dtype:
    if name not in _TYPES:
        raise InvalidInputError(f"{field}: dtype {name[:40]!r} is none of {', '.join(_TYPES)}")
    return _TYPES[name]


def checked_shape(shape: Sequence[int], field: str) -> tuple[int, ...]:
    sizes = tuple(shape[: _MAX_AXES + 1])
    if (
        len(sizes) > _MAX_AXES
        or min(sizes, default=0) < 0
        or math.prod(filter(None, sizes)) > _MAX_SIZE
    ):
        raise InvalidInputError(f"{field}: {sizes} is not a possible shape")
    return sizes
