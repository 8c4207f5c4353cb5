"""What the store's files have in common: names, syncing, locking and errors."""

import ctypes
import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from symtrail.errors import ConflictError, StorageError

LOG, SNAPSHOT, MARK, UNFINISHED = ".sqlite", ".snapshot", ".acknowledged", ".tmp"
WRITE_AHEAD = f"{LOG}-wal"
COMPANIONS = (WRITE_AHEAD, SNAPSHOT, MARK)


class _Connection(sqlite3.Connection):
    """Unlike its base, it can be referred to weakly."""


_connections: "weakref.WeakSet[_Connection]" = weakref.WeakSet()


def connection_to(path: Path, *, create: bool = False) -> sqlite3.Connection:
    """A connection that keeps each lock that it takes until it is closed."""
    uri = f"{path.as_uri()}?mode={'rwc' if create else 'rw'}"
    connection = sqlite3.connect(
        uri, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection, uri=True
    )
    _connections.add(connection)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def sync(path: Path) -> None:
    """Makes a file's contents, or a folder's entries, survive a power cut."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def damaged(path: Path, fault: object) -> StorageError:
    return StorageError(
        f"{path} is damaged: {fault}. Restore it from a backup, or delete the detector"
    )


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:  # damage can garble SQLite's own message
        match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF:
            case sqlite3.SQLITE_BUSY:
                raise ConflictError(
                    f"{path} is in use by another server or client; to share detectors, run one "
                    "`symtrail serve` and connect to it"
                ) from None
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_ERROR:
                raise damaged(path, error) from None
            case sqlite3.SQLITE_FULL:
                raise StorageError(f"can't write {path}: the disk is full") from None
        raise StorageError(f"can't use {path}: {error}") from None
    except OSError as error:
        raise StorageError(f"can't use {path}: {error.strerror or error}") from None


def _abandon_connections() -> None:
    # A forked child that closed its copy, if only by exiting, would delete the write-ahead file
    # that the parent is still using. The extra reference keeps it from ever being closed.
    for connection in _connections:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_connections)
