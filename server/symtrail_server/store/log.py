"""One detector's file: its declaration, and every batch that it has accepted, in order."""

import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from symtrail.episodes import Batch
from symtrail.errors import NotFoundError, StorageError
from symtrail.settings import Declaration
from symtrail_server.store import files, records

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"SYMT")
_SCHEMA = f"""
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE detector (declaration BLOB, checksum INTEGER);
    CREATE TABLE batches (position INTEGER PRIMARY KEY, checksum INTEGER, episodes BLOB);
    CREATE TABLE head (
        position INTEGER, chain INTEGER, size INTEGER, revision INTEGER, retractions INTEGER,
        checksum INTEGER
    );
"""


class Head(NamedTuple):
    """What commits with every change."""

    position: int = 0
    """That of the last batch. The first has 1."""
    chain: int = 0
    """The last batch's checksum, which covers all before it too."""
    size: int = 0
    """The bytes of all batches."""
    revision: int = 0
    """Above every revision that a client has seen. A restart goes on from it."""
    retractions: int = 0

    @property
    def checksum(self) -> int:
        return zlib.crc32(",".join(map(str, self)).encode())


class Log:
    """Safe across threads. A write returns once it would survive a power cut."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._mark = path.with_suffix(files.MARK)
        self._lock = threading.RLock()
        self._closed = False
        self.size = 0
        """The head's, for those who must not wait for a write."""
        with files.storage_errors(path):
            self._connection = files.connection_to(path)
            try:
                self._require_format()
                self.declaration = self._read_declaration()
                self._head: Head | None = None
                self._require_acknowledged()
            except BaseException:
                self._connection.close()
                raise

    @classmethod
    def create(cls, path: Path, declaration: Declaration) -> "Log":
        record = records.declaration_bytes(declaration)
        records.declaration_of(record)  # refuses now what could not be opened later
        unfinished = path.with_suffix(files.UNFINISHED)
        with files.storage_errors(path):
            try:
                with closing(files.connection_to(unfinished, create=True)) as connection:
                    connection.executescript(_SCHEMA)
                    row = record, zlib.crc32(record)
                    connection.execute("INSERT INTO detector VALUES (?, ?)", row)
                    head = *Head(), Head().checksum
                    connection.execute("INSERT INTO head VALUES (?, ?, ?, ?, ?, ?)", head)
                    connection.execute("PRAGMA journal_mode = WAL")
                files.sync(unfinished)
                unfinished.replace(path)
                files.sync(path.parent)
            finally:
                unfinished.unlink(missing_ok=True)
        return cls(path)

    @property
    def head(self) -> Head:
        return self._head or self._read_head()

    def append(self, batch: Batch, revision: int) -> None:
        """Stores a checked batch, with its writer and sequence."""
        record = records.batch_bytes(batch)
        with self._lock:
            head = self.head
            position, chain = head.position + 1, zlib.crc32(record, head.chain)
            revision = max(revision, head.revision)
            self._commit(
                Head(position, chain, head.size + len(record), revision, head.retractions),
                "INSERT INTO batches VALUES (?, ?, ?)",
                (position, chain, record),
            )
            self._set_mark(position)

    def take_back(self, before: Head) -> None:
        """Removes what was appended since `before`, and was never acknowledged."""
        with self._lock:
            self._set_mark(before.position, durably=True)
            head = before._replace(revision=self.head.revision, retractions=self.head.retractions)
            self._commit(head, "DELETE FROM batches WHERE position > ?", (before.position,))

    def note(self, revision: int, retractions: int, declaration: Declaration | None = None) -> None:
        """Stores a change that is no batch."""
        with self._lock:
            revision = max(revision, self.head.revision)
            head = self.head._replace(revision=revision, retractions=retractions)
            if declaration is None:
                self._commit(head)
                return
            record = records.declaration_bytes(declaration)
            change = "UPDATE detector SET declaration = ?, checksum = ?"
            self._commit(head, change, (record, zlib.crc32(record)))
            self.declaration = declaration

    def batches(self, after: int = 0) -> Iterator[Batch]:
        """Checked batches in order, from position `after` + 1 to the head at the start."""
        head, chain = self.head, self.chain_at(after)
        for position in range(after + 1, head.position + 1):
            checksum, record = self._row(
                f"batch {position}",
                "SELECT checksum, CAST(episodes AS BLOB) FROM batches WHERE position = ?",
                position,
            )
            chain = zlib.crc32(record or b"", chain)
            if chain != checksum or (position == head.position and chain != head.chain):
                raise files.damaged(self.path, f"batch {position} fails its checksum")
            yield records.batch_of(record, self.declaration)

    def chain_at(self, position: int) -> int:
        """A checksum of all batches up to `position`."""
        if not position:
            return 0
        query = "SELECT checksum FROM batches WHERE position = ?"
        chain = self._row(f"batch {position}", query, position)[0]
        if not isinstance(chain, int):
            raise files.damaged(self.path, f"batch {position} has no checksum")
        return chain

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._closed = True
            self._connection.close()
            if not self.path.with_suffix(files.WRITE_AHEAD).exists():
                self._mark.unlink()

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock, files.storage_errors(self.path):
            if self._closed:
                raise NotFoundError(f"detector {self.declaration.name!r} was deleted or closed")
            yield self._connection

    def _row(self, what: str, query: str, *values: int) -> Any:
        with self._using() as connection:
            rows = connection.execute(query, values).fetchmany(2)
        if len(rows) != 1:
            raise files.damaged(self.path, f"{what} is missing")
        return rows[0]

    def _commit(self, head: Head, change: str = "", values: tuple = ()) -> None:
        with self._using() as connection:
            self._head = None  # after an interruption, only the file knows whether it committed
            with connection:
                connection.execute("BEGIN")
                connection.execute(change, values)
                connection.execute(
                    "UPDATE head SET (position, chain, size, revision, retractions, checksum)"
                    " = (?, ?, ?, ?, ?, ?)",
                    (*head, head.checksum),
                )
            self._head, self.size = head, head.size

    def _require_format(self) -> None:
        if self._row("the header", "PRAGMA application_id")[0] != _APPLICATION_ID:
            raise files.damaged(self.path, "it is not a symtrail store")
        version = self._row("the header", "PRAGMA user_version")[0]
        if version != FORMAT_VERSION:
            raise StorageError(
                f"{self.path} has format version {version}, and this release reads versions up "
                f"to {FORMAT_VERSION}; upgrade symtrail"
            )
        self._connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cell_size_check = ON;"
            "PRAGMA cache_size = -512; PRAGMA journal_size_limit = 33554432;"
        )

    def _read_declaration(self) -> Declaration:
        query = "SELECT CAST(declaration AS BLOB), checksum FROM detector"
        record, checksum = self._row("the declaration", query)
        if not record or zlib.crc32(record) != checksum:
            raise files.damaged(self.path, "the declaration fails its checksum")
        return records.declaration_of(record)

    def _read_head(self) -> Head:
        query = "SELECT position, chain, size, revision, retractions, checksum FROM head"
        with self._using() as connection:
            connection.rollback()  # of a write that was interrupted
            *values, checksum = self._row("the head", query)
            head = Head(*values)
            if head.checksum != checksum or any(type(value) is not int for value in head):
                raise files.damaged(self.path, "the head fails its checksum")
            self._head, self.size = head, head.size
        return head

    # SQLite takes damage in its write-ahead file for the end of that file, and drops the commits
    # after it in silence. The mark says how many batches there must be. It may lag, never lead.

    def _mark_for(self, position: int) -> bytes:
        return b"%020d %010d\n" % (
            position,
            zlib.crc32(f"{self.declaration.uid}{position}".encode()),
        )

    def _set_mark(self, position: int, durably: bool = False) -> None:
        with suppress(OSError):
            with open(os.open(self._mark, os.O_WRONLY | os.O_CREAT, 0o600), "wb", 0) as file:
                file.write(self._mark_for(position))
            if durably:
                files.sync(self._mark)

    def _require_acknowledged(self) -> None:
        stored = self.head.position
        with suppress(OSError, ValueError):
            mark = self._mark.read_bytes()
            position = int(mark[:20])
            if mark == self._mark_for(position) and position > stored:
                raise StorageError(
                    f"{self.path} is damaged: it holds {stored:,} of {position:,} acknowledged "
                    f"batches. To go on without the rest, remove {self._mark.name}"
                )
