"""An agent's file: tensors and plain values in torch's format, read without running any code."""

import os
import pickle
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from google.protobuf.message import DecodeError, Message
from gymnasium import spaces
from torch import Tensor

from symtrail.errors import InvalidInputError, StorageError, SymtrailError
from symtrail.group import Group
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire import messages
from symtrail.wire import spaces as wire_spaces

FORMAT_VERSION = 1

_MALFORMED = (
    AttributeError,
    DecodeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
)


def write(state: dict[str, Any], path: str | os.PathLike) -> None:
    """Replaces `path` in one step, so that a failure leaves an earlier file whole."""
    partial = Path(f"{os.fspath(path)}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            torch.save({"symtrail_agent": FORMAT_VERSION, **state}, file)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave neither file whole
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        if partial.exists():
            partial.unlink()
        raise StorageError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


@contextmanager
def reading(path: str | os.PathLike) -> Iterator[dict[str, Any]]:
    """The stored state. A part that turns out to be missing or misshapen is blamed on the file."""
    try:
        file = open(path, "rb")  # noqa: SIM115  (torch raises OSError for a cut file too)
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file:
            state = torch.load(file, "cpu", weights_only=True)
        if state["symtrail_agent"] != FORMAT_VERSION:
            raise ValueError(f"its format is {state['symtrail_agent']}, not {FORMAT_VERSION}")
        yield state
    except SymtrailError:
        raise
    except (OSError, *_MALFORMED) as error:
        # torch's own message would advise loading the file unsafely.
        unsafe = isinstance(error, pickle.UnpicklingError)
        reason = "it holds more than tensors and plain values" if unsafe else repr(error)
        raise InvalidInputError(f"{path} is not an agent this version reads: {reason}") from None


def pack_space(space: spaces.Space) -> Tensor:
    message = pb.Space()
    wire_spaces.put(message, space)
    return _packed(message)


def unpack_space(packed: Tensor) -> spaces.Space:
    space = wire_spaces.get(pb.Space.FromString(packed.numpy().tobytes()), "space")
    if space is None:
        raise ValueError("a space is missing")
    return space


def pack_group(group: Group | None) -> Tensor | None:
    if group is None:
        return None
    message = pb.Group()
    messages.put_group(message, group)
    return _packed(message)


def unpack_group(packed: Tensor | None) -> Group | None:
    if packed is None:
        return None
    return messages.get_group(pb.Group.FromString(packed.numpy().tobytes()))


def _packed(message: Message) -> Tensor:
    return torch.tensor(list(message.SerializeToString(deterministic=True)), dtype=torch.uint8)
