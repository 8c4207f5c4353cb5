"""Declarations and batches as bytes, which are messages of the public proto."""

from dataclasses import replace

import numpy as np

from symtrail.episodes import Batch
from symtrail.settings import Declaration
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire import messages

_NARROW_TYPES = [np.iinfo(kind) for kind in (np.uint8, np.int8, np.uint16, np.int16, np.int32)]


def declaration_bytes(declaration: Declaration) -> bytes:
    return messages.declaration_message(declaration).SerializeToString()


def declaration_of(record: bytes) -> Declaration:
    return messages.get_declaration(pb.Detector.FromString(record))


def batch_bytes(batch: Batch) -> bytes:
    """`batch` is checked, so what is stored doesn't depend on the form in which it was sent."""
    narrowed = replace(
        batch,
        observations=_narrowed(batch.observations),
        actions=_narrowed(batch.actions),
        detector_uid="",
    )
    message = pb.Episodes()
    messages.put_batch(message, narrowed)
    return message.SerializeToString()


def batch_of(record: bytes, declaration: Declaration) -> Batch:
    # Not checked again: a later release with stricter checks must still count what was accepted.
    batch = messages.get_batch(pb.Episodes.FromString(record))
    return replace(
        batch,
        observations=batch.observations.astype(declaration.layout.dtype, copy=False),
        actions=batch.actions.astype(np.int64, copy=False),
    )


def _narrowed(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.int64 or not array.size:
        return array
    low, high = array.min(), array.max()
    fitting = (kind.dtype for kind in _NARROW_TYPES if kind.min <= low and high <= kind.max)
    return array.astype(next(fitting, array.dtype), copy=False)
