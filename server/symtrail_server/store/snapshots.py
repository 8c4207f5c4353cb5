"""Copies of the counts, which shorten a restart. Any doubt about one means replaying the log."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from symtrail_server.store import files
from symtrail_server.store.log import Log

_PACKAGE = Path(__file__).parents[1]
_OWNERS = "counts/*.py", "groups/*.py", "ledger.py", "store/snapshots.py"

VERSION = hashlib.sha256(
    b"".join(path.read_bytes() for owner in _OWNERS for path in sorted(_PACKAGE.glob(owner)))
).hexdigest()[:16]
"""A digest of the code that gives the arrays their meaning, so no change can forget to raise it."""


def write(log: Log, position: int, arrays: Mapping[str, np.ndarray]) -> None:
    """Replaces the snapshot by `arrays`, which hold the counts of batches up to `position`."""
    path = log.path.with_suffix(files.SNAPSHOT)
    unfinished = path.with_name(path.name + files.UNFINISHED)
    header = _identity(log, position) | {"arrays": list(arrays)}
    line = json.dumps(header | {"checksum": _checksum(arrays)}).encode() + b"\n"
    with files.storage_errors(path):
        if shutil.disk_usage(path.parent).free < 2 * sum(a.nbytes for a in arrays.values()):
            raise OSError("the disk is nearly full, and the log needs the room")
        try:
            with unfinished.open("wb") as file:
                file.write(line)
                for array in arrays.values():
                    np.save(file, array, allow_pickle=False)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def read(log: Log) -> tuple[int, dict[str, np.ndarray]]:
    """The position and the arrays. Raises, with any kind of error, unless they are sound."""
    with log.path.with_suffix(files.SNAPSHOT).open("rb") as file:
        header = json.loads(file.readline(1 << 20))
        position = header["position"]
        if not 0 <= position <= log.head.position:
            raise ValueError("it is ahead of the log")
        for field, expected in _identity(log, position).items():
            if header[field] != expected:
                raise ValueError(f"its {field} is {header[field]}, not {expected}")
        arrays = {name: np.load(file, allow_pickle=False) for name in header["arrays"]}
    if _checksum(arrays) != header["checksum"]:
        raise ValueError("it fails its checksum")
    return position, arrays


def _identity(log: Log, position: int) -> dict[str, object]:
    uid, chain = log.declaration.uid, log.chain_at(position)
    return {"version": VERSION, "uid": uid, "position": position, "chain": chain}


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name, array in arrays.items():
        checksum = zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.ravel().view(np.uint8).data, checksum)
    return checksum
