"""What an engine may hold, and how much one call may ask of it."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from symtrail.errors import LimitError

MAX_REPLY_BYTES = 256 << 20
MAX_CALL_ROWS = 1 << 20
MAX_CALL_BYTES = 128 << 20

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_ASSUMED_MEMORY = 8 << 30


@dataclass(frozen=True)
class Limits:
    """An embedded engine has none of these. A server's come from its options."""

    detectors: float = math.inf
    memory: float = math.inf
    detector_memory: float = math.inf
    log_size: float = math.inf

    @classmethod
    def chosen(cls, given: Mapping[str, Any], sharers: int = 1) -> "Limits":
        """From a server's options, with defaults for one of `sharers` engines on this machine."""
        # Refreshes and snapshots work on copies of the counts, and need the rest.
        memory = given["max_memory"] or available_memory() // 4 // sharers
        each = given["max_detector_memory"] or memory // 2
        return cls(given["max_detectors"], memory, each, given["max_log_size"])


def require_below(used: int, limit: float, what: str, option: str) -> None:
    if used >= limit:
        raise LimitError(
            f"{what} {used:,} bytes, and the limit is {int(limit):,}; "
            f"delete a detector, or raise {option}"
        )


def require_rows(rows: int, row_bytes: int, field: str) -> None:
    """Comes before validation, which may widen each number to eight bytes."""
    most = min(MAX_CALL_ROWS, MAX_CALL_BYTES // row_bytes)
    if rows > most:
        raise LimitError(f"{field}: got {rows:,}, and one call is limited to {most:,}")


def require_reply(n_pairs: int, row_bytes: int) -> None:
    size = n_pairs * (2 * row_bytes + 32)
    if size > MAX_REPLY_BYTES:
        raise LimitError(
            f"{n_pairs:,} pairs could take {size >> 20:,} MiB, and a reply is limited to "
            f"{MAX_REPLY_BYTES >> 20} MiB; ask for fewer at a time"
        )


def available_memory() -> int:
    """The machine's memory, or the container's where that is less."""
    sizes = []
    with suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            sizes.append(int(Path(path).read_text()))
    return min(sizes, default=_ASSUMED_MEMORY)
