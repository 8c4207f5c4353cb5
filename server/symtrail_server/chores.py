"""Work that a server does for its detectors in the background."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from symtrail_server import logs
from symtrail_server.detector import Detector

# Under fast ingest a group's retest is always due. Resting keeps it from taking a whole core.
_REST_PER_SECOND_OF_WORK, _LONGEST_REST_SECONDS = 4, 0.5


class Chore:
    """Runs `work` while a detector is `due`. A detector takes one thread at most."""

    def __init__(
        self,
        name: str,
        threads: int,
        due: Callable[[Detector], bool],
        work: Callable[[Detector], None],
    ) -> None:
        self._name, self._due, self._work = name, due, work
        self._pool: ThreadPoolExecutor | None = ThreadPoolExecutor(threads, name)
        self._lock = threading.Lock()
        self._scheduled: set[Detector] = set()

    def consider(self, detector: Detector) -> None:
        with self._lock:
            if self._pool and detector not in self._scheduled and self._due(detector):
                self._pool.submit(self._run, detector)
                self._scheduled.add(detector)

    def close(self) -> None:
        """Drops what has not begun, and doesn't wait for what has."""
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, detector: Detector) -> None:
        try:
            started = time.thread_time()
            self._work(detector)
            worked = time.thread_time() - started
            time.sleep(min(_REST_PER_SECOND_OF_WORK * worked, _LONGEST_REST_SECONDS))
        except Exception:
            if not detector.keeper.closed:
                name = detector.declaration.name
                logs.error(f"{self._name} failed", detector=name, traceback=True)
            return
        finally:
            with self._lock:
                self._scheduled.discard(detector)
        self.consider(detector)
