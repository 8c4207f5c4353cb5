"""Limits on calls in progress. Each holds a thread, so a call past one is refused, not queued."""

import threading
from collections import Counter

from symtrail.errors import UnavailableError


class BusyError(UnavailableError):
    """Unlike a call past any other limit, this one is worth sending again, and clients do."""


class Gate:
    def __init__(self, what: str, most: int, most_per_peer: int) -> None:
        self.what, self.most, self._most_per_peer = what, most, most_per_peer
        self.inside = 0
        self._by_peer: Counter[str] = Counter()
        self._lock = threading.Lock()

    def enter(self, peer: str) -> None:
        with self._lock:
            if self.inside >= self.most:
                raise BusyError(f"the server is at its limit of {self.most:,} {self.what}")
            if self._by_peer[peer] >= self._most_per_peer:
                raise BusyError(
                    f"this connection is at its limit of {self._most_per_peer:,} {self.what}"
                )
            self.inside += 1
            self._by_peer[peer] += 1

    def leave(self, peer: str) -> None:
        with self._lock:
            self.inside -= 1
            self._by_peer[peer] -= 1
            if not self._by_peer[peer]:
                del self._by_peer[peer]
