"""Declarations and batches as bytes, which are messages of the public proto."""

from dataclasses import replace

from symtrail.episodes import Batch, widened
from symtrail.settings import Declaration
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire import messages


def declaration_bytes(declaration: Declaration) -> bytes:
    return messages.declaration_message(declaration).SerializeToString()


def declaration_of(record: bytes) -> Declaration:
    return messages.get_declaration(pb.Detector.FromString(record))


def batch_bytes(batch: Batch) -> bytes:
    """`batch` is checked, so what is stored doesn't depend on the form in which it was sent."""
    message = pb.Episodes()
    messages.put_batch(message, replace(batch, detector_uid=""))
    return message.SerializeToString()


def batch_of(record: bytes, declaration: Declaration) -> Batch:
    # Not checked again: a later release with stricter checks must still count what was accepted.
    return widened(messages.get_batch(pb.Episodes.FromString(record)), declaration)
