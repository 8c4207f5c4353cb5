"""Buffers checked episodes and delivers them in order, each batch exactly once."""

import secrets
import threading
import time
import warnings
from collections import deque

import numpy as np

from symtrail.backend import Backend
from symtrail.episodes import Batch, Steps, split
from symtrail.errors import LimitError, SymtrailError, UnavailableError
from symtrail.pending import AppendIfValid, Pending
from symtrail.settings import Declaration

BATCH_BYTES = 1 << 20
BUFFER_BYTES = 64 << 20
_LINGER_SECONDS = 0.2  # a call costs the server as much as thousands of steps
_RETRY_SECONDS = 0.25


class Writer:
    """Sends from the calling thread, so that what an embedded engine has seen is repeatable.

    Room is made before anything is added. A call that raises has therefore added nothing, and a
    batch that the backend refused stays queued for the next flush.
    """

    def __init__(
        self,
        backend: Backend,
        declaration: Declaration,
        append_if_valid: AppendIfValid | None = None,
    ) -> None:
        self._backend = backend
        self.declaration = declaration
        self._id = secrets.token_hex(16)
        self._sequence = 0
        # Actions, rewards and potentials take 16 bytes a step.
        self.batch_steps = max(1, BATCH_BYTES // (declaration.layout.row_bytes + 16))
        self._pending = Pending(declaration, self.batch_steps, append_if_valid)
        self._lock = self._pending.lock
        self.add_if_plain = self._pending.add_if_plain
        self._queue: deque[Batch] = deque()
        self._queued_bytes = 0
        self._refusal: SymtrailError | None = None
        self.lost_steps = 0
        """Steps that a recorder had to drop because the buffer was full."""

    def add_piece(self, steps: Steps, ending: int) -> None:
        length = len(steps[1])
        if length > self.batch_steps:
            ends = np.array([length]), np.array([ending])
            self.add_batch(Batch(*steps, *ends, self.declaration.lookahead))
        elif length:
            with self._lock:
                # Waiting for room lets other threads add, so it is checked again afterwards.
                while True:
                    if self._queue or self._refusal:
                        self._make_room()
                    if self._pending.has_room(length):
                        break
                    self._seal()
                if not self._pending:
                    self._notify()
                self._pending.add(steps, ending)

    def add_batch(self, batch: Batch) -> None:
        with self._lock:
            self._make_room()
            self._seal()
            for part in split(batch, self.batch_steps):
                potentials = None if part.potentials is None else part.potentials.copy()
                arrays = part.observations.copy(), part.actions.copy(), part.rewards.copy()
                self._enqueue((*arrays, potentials), part.lengths, part.endings.copy())
            self._notify()

    def flush(self) -> None:
        with self._lock:
            self._require_open()
            self._seal()
            self._drain()
            lost, self.lost_steps = self.lost_steps, 0
        if lost:
            raise LimitError(
                f"{lost:,} recorded steps were dropped while the server was away, because the "
                f"buffer of {BUFFER_BYTES >> 20} MiB was full; all other steps are counted"
            )

    def catch_up(self) -> None:
        """Called before a learner's read. Must not wait for the network."""
        if self._pending or self._queue or self._refusal:
            self.flush()

    def shut(self, refusal: SymtrailError) -> None:
        """Drops what is buffered, and answers every later call with `refusal`."""
        with self._lock:
            self._refusal, self._pending.append_if_valid = refusal, None
            self._pending.clear()
            self._queue.clear()

    def disown(self, refusal: SymtrailError) -> None:
        """`shut` for a forked child, where a thread that no longer exists may hold the lock."""
        self._lock = self._pending.lock = threading.RLock()
        self.shut(refusal)

    def _require_open(self) -> None:
        if self._refusal:
            raise self._refusal.with_traceback(None)

    def _make_room(self) -> None:
        self._require_open()
        self._drain()

    def _notify(self) -> None:
        """There is something new to send."""

    def _drain(self) -> None:
        while self._queue:
            self._backend.ingest(self.declaration.name, self._queue[0])
            self._queued_bytes -= self._queue.popleft().nbytes

    def _seal(self) -> None:
        if self._pending:
            self._enqueue(*self._pending.take())

    def _enqueue(self, steps: Steps, lengths: np.ndarray, endings: np.ndarray) -> None:
        self._sequence += 1
        lookahead = self.declaration.lookahead
        identity = self._id, self._sequence, self.declaration.uid
        batch = Batch(*steps, lengths, endings, lookahead, *identity)
        self._queue.append(batch)
        self._queued_bytes += batch.nbytes


class Outage:
    """Whether a server is known to be away, so that the learner is warned once each time."""

    def __init__(self) -> None:
        self.error: UnavailableError | None = None

    def begin(self, error: UnavailableError) -> None:
        known, self.error = self.error, error
        if known is None:
            warnings.warn(
                f"{error}. Training goes on without new pairs; episodes are kept, up to "
                f"{BUFFER_BYTES >> 20} MiB per detector, and sent when the server is back.",
                RuntimeWarning,
                stacklevel=2,
            )

    def end(self) -> None:
        self.error = None


class BackgroundWriter(Writer):
    """Sends from a thread, and keeps retrying while the server is away.

    The thread lives only while there is something to send, and is no daemon: a process that ends
    without a flush, as workers do, still waits for its episodes to arrive.
    """

    def __init__(
        self, backend: Backend, declaration: Declaration, outage: Outage, timeout: float
    ) -> None:
        super().__init__(backend, declaration)
        self._outage, self._timeout = outage, timeout
        self._changed = threading.Condition(self._lock)
        self._sending = False
        self._failure: SymtrailError | None = None
        self._delivered = 0

    def catch_up(self) -> None:
        self._require_open()
        if isinstance(self._failure, UnavailableError):
            self._outage.begin(self._failure)

    def disown(self, refusal: SymtrailError) -> None:
        super().disown(refusal)
        self._changed = threading.Condition(self._lock)

    def _make_room(self) -> None:
        self.catch_up()
        if self._failure and not self._sending:
            self._drain()  # the server refused a batch: try it again, and raise if it still does
        while self._queued_bytes > BUFFER_BYTES:
            if self._failure:
                raise self._failure.with_traceback(None)
            self._await(self._delivered + 1)
        self._notify()

    def _drain(self) -> None:
        self._await(self._sequence)

    def _await(self, sequence: int) -> None:
        """Waits until `sequence` is delivered, for as long as the server makes progress."""
        if self._delivered < sequence:
            self._notify()
        deadline, delivered = time.monotonic() + self._timeout, self._delivered
        while self._delivered < sequence:
            self._require_open()
            if self._delivered > delivered:
                deadline, delivered = time.monotonic() + self._timeout, self._delivered
            if self._failure and (not self._sending or time.monotonic() > deadline):
                raise self._failure.with_traceback(None)
            self._changed.wait(_RETRY_SECONDS)

    def _notify(self) -> None:
        if not self._sending:
            self._sending, self._failure = True, None
            threading.Thread(target=self._send_all, name="symtrail-writer", daemon=False).start()
        self._changed.notify_all()

    def _send_all(self) -> None:
        failing_since = None
        while batch := self._next_batch():
            try:
                self._backend.ingest(self.declaration.name, batch)
            except SymtrailError as error:
                failing_since = failing_since or time.monotonic()
                if not self._should_retry(error, failing_since):
                    return
                time.sleep(_RETRY_SECONDS)
            else:
                failing_since = None
                self._outage.end()
                self._acknowledge(batch)
            del batch  # or it stays in memory while the next one is awaited

    def _next_batch(self) -> Batch | None:
        with self._lock:
            if not self._changed.wait_for(lambda: self._queue, _LINGER_SECONDS):
                self._seal()
            self._sending = bool(self._queue)
            return self._queue[0] if self._queue else None

    def _acknowledge(self, batch: Batch) -> None:
        with self._lock:
            if self._queue:  # unless the writer was shut meanwhile
                self._queued_bytes -= self._queue.popleft().nbytes
            self._delivered, self._failure = batch.sequence, None
            self._changed.notify_all()

    def _should_retry(self, error: SymtrailError, failing_since: float) -> bool:
        exiting = not threading.main_thread().is_alive()
        patient = not exiting or time.monotonic() - failing_since < self._timeout
        with self._lock:
            self._failure = error
            self._sending = retry = isinstance(error, UnavailableError) and patient
            self._changed.notify_all()
        if exiting and not retry:
            warnings.warn(f"episodes were not delivered: {error}", RuntimeWarning, stacklevel=1)
        return retry
