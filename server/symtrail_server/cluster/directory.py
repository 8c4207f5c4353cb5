"""An actor on the head node that records, for good, which shard each name belongs to.

A name never moves, even after its detector is deleted. So front ends can remember what they are
told, and no race between them can give a name two owners.
"""

import itertools
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import ray

from symtrail.errors import StorageError, UnavailableError
from symtrail_server.cluster import actors
from symtrail_server.cluster.shard import Place
from symtrail_server.store.files import storage_errors
from symtrail_server.store.folder import Folder

FORMAT_VERSION = 1
DISK_PREFIX = "symtrail-disk-"
HEAD = "node:__internal_head__"
_MOST_SLOTS = 16

_SCHEMA = f"""
    BEGIN;
    CREATE TABLE shards (disk TEXT, slot INTEGER, load INTEGER, PRIMARY KEY (disk, slot));
    CREATE TABLE places (name TEXT PRIMARY KEY, disk TEXT, slot INTEGER, present INTEGER);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


def live_disks() -> dict[str, int]:
    """The resource that stands for each live node's disk, and the node's CPUs.

    A node's id changes when it returns, but its address or its declared disk doesn't.
    """
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    found = [(name, int(node.get("CPU", 0))) for node in nodes for name in node if name != HEAD]
    declared = {name: cpus for name, cpus in found if name.startswith(DISK_PREFIX)}
    return declared or {name: cpus for name, cpus in found if name.startswith("node:") and cpus}


class Directory:
    def __init__(self, data_dir: str) -> None:
        self._data_dir, self._path = data_dir, Path(data_dir, "directory.sqlite")
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def find(self, name: str, create: bool) -> Place | None:
        """With `create`, a new name goes to the live shard with the fewest detectors."""
        query = "SELECT disk, slot FROM places WHERE name = ?"
        with self._transaction() as database:
            found = database.execute(query, [name]).fetchone()
            live = {} if found else self._enrol(database)
            found = found or database.execute(query, [name]).fetchone()
            if found or not create:
                return Place(*found) if found else None
            by_load = database.execute("SELECT disk, slot FROM shards ORDER BY load, slot, disk")
            for disk, slot in by_load.fetchall():
                if disk in live:
                    self._add(database, name, Place(disk, slot))
                    return Place(disk, slot)
        raise UnavailableError(f"no live Ray node has CPUs or a {DISK_PREFIX}* resource")

    def note(self, name: str, present: bool) -> None:
        """Only for balance, and for listing a node that is away: a shard knows what it holds."""
        with self._transaction() as database:
            change = "UPDATE places SET present = ?2 WHERE name = ?1 AND present != ?2"
            for place in database.execute(
                f"{change} RETURNING disk, slot", [name, present]
            ).fetchall():
                self._weigh(database, Place(*place), 1 if present else -1)

    def shards(self) -> dict[Place, list[str]]:
        """Every shard, with the names thought to be present."""
        with self._transaction() as database:
            self._enrol(database)
            every = database.execute("SELECT disk, slot FROM shards")
            names: dict[Place, list[str]] = {Place(*place): [] for place in every}
            for name, *place in database.execute(
                "SELECT name, disk, slot FROM places WHERE present"
            ):
                names[Place(*place)].append(name)
            return names

    def _enrol(self, database: sqlite3.Connection) -> dict[str, int]:
        """Makes the folders on disks not seen before, and adopts what they hold already."""
        live = live_disks()
        for disk in live.keys() - {row[0] for row in database.execute("SELECT disk FROM shards")}:
            task = ray.remote(num_cpus=0, resources={disk: actors.SLIVER})(_prepare)
            slots = min(max(live[disk], 1), _MOST_SLOTS)
            held = actors.answer(task.remote(self._data_dir, disk, slots), f"the node with {disk}")
            for slot, names in enumerate(held):
                database.execute("INSERT INTO shards VALUES (?, ?, 0)", [disk, slot])
                for name in names:
                    self._add(database, name, Place(disk, slot))
        return live

    def _add(self, database: sqlite3.Connection, name: str, place: Place) -> None:
        added = database.execute("INSERT OR IGNORE INTO places VALUES (?, ?, ?, 1)", [name, *place])
        self._weigh(database, place, added.rowcount)

    def _weigh(self, database: sqlite3.Connection, place: Place, change: int) -> None:
        query = "UPDATE shards SET load = load + ? WHERE disk = ? AND slot = ?"
        database.execute(query, [change, *place])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, storage_errors(self._path):
            self._connection = self._connection or self._connect()
            with self._connection:
                yield self._connection

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, check_same_thread=False)
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise StorageError(f"{self._path} has the newer format {version}; upgrade symtrail")
        if not version:
            connection.executescript(_SCHEMA)
        return connection


def _prepare(data_dir: str, disk: str, slots: int) -> list[list[str]]:
    """Runs on the disk's node. The names in each of its shards' folders, which it creates."""
    held = []
    for slot in itertools.count():
        path = Place(disk, slot).folder(data_dir)
        if slot >= slots and not path.is_dir():
            break
        with closing(Folder(path)) as folder:
            held.append([name for name in map(folder.name_of, folder.logs()) if name])
    return held
