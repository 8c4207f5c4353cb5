"""What a server needs of a backend, beyond the calls that it forwards."""

from dataclasses import dataclass
from typing import Protocol

from symtrail.backend import Backend


@dataclass(frozen=True)
class DetectorReading:
    name: str
    steps: int
    untracked_steps: int
    keys: int
    pairs: int
    group_order: int
    retractions: int
    refresh_age_seconds: float
    refresh_due: bool
    memory_bytes: int
    log_bytes: int
    idle_seconds: float
    """Since its last batch."""


@dataclass(frozen=True)
class Readings:
    detectors: list[DetectorReading]
    unavailable_detectors: int
    store_bytes: int
    disk_free_bytes: int | None
    """None without a store."""


class Hosted(Backend, Protocol):
    def recover(self) -> None:
        """Returns once calls can be answered promptly. One detector's fault doesn't raise."""

    def readings(self) -> Readings:
        """Figures for monitoring. It waits for no detector, so they may be slightly behind."""
