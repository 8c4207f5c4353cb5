"""What every reader gives: a file's episodes, a bounded chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gymnasium import spaces

from symtrail.episodes import Batch

CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Chunk:
    """Unchecked pieces, with observations as rows of any type.

    Only the last piece may continue. The next chunk then opens with its last observation.
    """

    batch: Batch
    place: Callable[[int, int], str]
    """Where a piece's step is, in the file's own terms, such as "line 7"."""


@dataclass(frozen=True)
class Source:
    chunks: Callable[[], Iterator[Chunk]]
    """Reads the file from its start."""
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    settings: dict[str, Any] = field(default_factory=dict)
