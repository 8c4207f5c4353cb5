"""Keeps a ledger equal to its log, through restarts, interruptions and failed writes."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from symtrail.episodes import Batch
from symtrail.errors import LimitError, NotFoundError, StorageError, SymtrailError
from symtrail.settings import Declaration
from symtrail_server import logs
from symtrail_server.ledger import Ledger
from symtrail_server.store import snapshots
from symtrail_server.store.log import Log

SNAPSHOT_SECONDS = 0.2


class Keeper:
    """Without a log, the ledger is all there is.

    Locks are taken in this order: snapshotting, writing, `lock`. Readers take only `lock`, which
    is never held while a batch waits for the disk.
    """

    def __init__(self, declaration: Declaration, log: Log | None, snapshot_seconds: float) -> None:
        self.log = log
        self.lock = threading.Lock()
        self.latest = Ledger(declaration)
        """For rough figures and for scheduling. Counts that are served come from `ledger`."""
        self.nbytes = self.latest.nbytes
        self.fault: SymtrailError | None = None
        self._declaration = declaration
        self._sound = not (log and log.head.position)
        self._writing, self._snapshotting = threading.Lock(), threading.Lock()
        self._least_seconds = snapshot_seconds
        self._unsaved_seconds = self._snapshot_cost = 0.0
        self._snapshot_wanted = self.closed = False

    def ledger(self) -> Ledger:
        """Needs `lock`. It is read from the store at first, and again after an interruption."""
        if not self._sound:
            self._recover()
        return self.latest

    @contextmanager
    def changing(self) -> Iterator[Ledger]:
        """For whatever may write to the ledger's tables, as even scoring does."""
        with _interrupt_deferred(), self.lock, self._unsound_until_done() as ledger:
            yield ledger

    def add(self, batch: Batch, revision: int, require_room: Callable[[], None]) -> int:
        """Stores and counts a checked batch that is new, and returns how many steps that added."""
        with _interrupt_deferred(), self._writing:
            with self.lock:
                if self.log and self.latest.position != self.log.head.position:
                    self._sound = False  # an earlier call was cut off between storing and counting
                if self.ledger().has(batch):
                    return 0
                steps = self.latest.tally.steps
            require_room()
            if self.log:
                self._store_and_count(self.log, batch, revision)
            else:
                with self.lock:
                    self._count(batch)
            return self.latest.tally.steps - steps

    @property
    def snapshot_due(self) -> bool:
        # A snapshot waits until it saves as much time as it takes.
        worthwhile = self._least_seconds and max(self._least_seconds, self._snapshot_cost)
        wanted = self._snapshot_wanted or self._unsaved_seconds > worthwhile
        return bool(self.log and wanted and not self.closed and not self.fault)

    def want_snapshot(self) -> None:
        self._snapshot_wanted = True

    def snapshot(self) -> None:
        """A failure is only logged, because the log holds everything."""
        with self._snapshotting:
            started = time.monotonic()
            try:
                with self.lock:
                    self._unsaved_seconds, self._snapshot_wanted = 0.0, False
                    if self.closed or not (self.log and self._sound):
                        return
                    position, arrays = self.latest.position, self.latest.state()
                snapshots.write(self.log, position, arrays)
            except (SymtrailError, MemoryError) as error:
                logs.warning("snapshot failed", detector=self._declaration.name, reason=repr(error))
            self._snapshot_cost = time.monotonic() - started

    def close(self, *, save: bool) -> None:
        if save and self.latest.position and (self._unsaved_seconds or self._snapshot_wanted):
            self.snapshot()
        with self._snapshotting:
            self.closed = True
            if self.log:
                self.log.close()

    def _store_and_count(self, log: Log, batch: Batch, revision: int) -> None:
        before = log.head
        log.append(batch, revision)
        with self.lock:
            if self.ledger().position > before.position:
                return  # a reader rebuilt the ledger meanwhile, from a log with this batch
            try:
                self._count(batch)
            except BaseException:
                # A call that fails changes nothing, and a batch that can't be counted must not
                # break every later start.
                self._sound = False
                with suppress(StorageError):
                    log.take_back(before)
                raise

    def _count(self, batch: Batch) -> None:
        started = time.perf_counter()
        with self._unsound_until_done() as ledger:
            ledger.add(batch)
        self._unsaved_seconds += time.perf_counter() - started
        self.nbytes = ledger.nbytes

    @contextmanager
    def _unsound_until_done(self) -> Iterator[Ledger]:
        ledger = self.ledger()
        self._sound = False
        with self._memory_errors():
            yield ledger
        self._sound = True

    @contextmanager
    def _memory_errors(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise LimitError(f"detector {self._declaration.name!r} ran out of memory") from None

    def _recover(self) -> None:
        name, log = self._declaration.name, self.log
        if self.closed:
            raise NotFoundError(f"detector {name!r} was deleted or closed")
        if log is None:
            self.fault = self.fault or StorageError(
                f"detector {name!r} was interrupted while counting, and has no log to recover "
                "from; delete it. With a data_dir it would recover on its own"
            )
        if log is None or self.fault:
            assert self.fault
            raise self.fault.with_traceback(None)
        began = time.perf_counter()
        self.latest = Ledger(self._declaration)  # frees the old one first
        try:
            with self._memory_errors():
                ledger = self._from_snapshot(log)
                started, saved = time.perf_counter(), ledger.position
                for batch in log.batches(saved):
                    ledger.add(batch)
        except StorageError as error:
            self.fault = error  # kept, so that each call doesn't read the log again to find it
            raise
        replayed = ledger.position - saved
        self._unsaved_seconds = time.perf_counter() - started if replayed else 0.0
        self.latest, self.nbytes, self._sound = ledger, ledger.nbytes, True
        steps, seconds = ledger.tally.steps, round(time.perf_counter() - began, 3)
        logs.info(
            "recovered", detector=name, replayed_batches=replayed, steps=steps, seconds=seconds
        )

    def _from_snapshot(self, log: Log) -> Ledger:
        try:
            ledger = Ledger(self._declaration)
            ledger.restore(*snapshots.read(log))
            return ledger
        except FileNotFoundError:
            pass
        except Exception as error:
            logs.info("snapshot ignored", detector=self._declaration.name, reason=repr(error))
        return Ledger(self._declaration)


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Holds a first Ctrl-C back until the block ends. A second one goes through."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupted = False

    def hold(*_: object) -> None:
        nonlocal interrupted
        if interrupted:
            raise KeyboardInterrupt
        interrupted = True

    try:
        signal.signal(signal.SIGINT, hold)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted:
            raise KeyboardInterrupt
