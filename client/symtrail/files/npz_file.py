"""npz files, read a slice at a time. Nothing is ever unpickled."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from google.protobuf import json_format

from symtrail.episodes import CONTINUES, Batch, checked_endings
from symtrail.errors import InvalidInputError, LimitError
from symtrail.files import table
from symtrail.files.source import CHUNK_BYTES, Chunk, Source
from symtrail.settings import Declaration
from symtrail.spaces import MAX_ROW_BYTES
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire import messages

FORMAT_VERSION = 1
HEADER = "symtrail.json"

_MAX_HEADER_BYTES = 64 << 20
_MAX_WHOLE_BYTES = 1 << 30


class _Column:
    """One array of the archive, as rows that are read in order."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        major, _ = np.lib.format.read_magic(stream)
        formats = np.lib.format
        read_header = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        self.name, self._stream = name, stream
        self.shape, self._by_column, self.dtype = read_header(stream)
        if self.dtype.hasobject:
            raise InvalidInputError(f"{name} holds pickled objects, which are never loaded")
        self.left = self.shape[0] if self.shape else 1
        self.width = math.prod(self.shape[1:])
        self._whole: np.ndarray | None = None

    def take(self, count: int) -> np.ndarray:
        if self.dtype.kind not in "iufb":
            raise InvalidInputError(f"{self.name} must hold real numbers, not {self.dtype}")
        if not 0 < self.width <= MAX_ROW_BYTES:
            raise LimitError(f"{self.name} must have 1 to {MAX_ROW_BYTES} numbers for each step")
        count = min(count, self.left)
        self.left -= count
        if self._by_column:
            return self._from_whole(count)
        data = self._stream.read(count * self.width * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(count, self.width)

    def take_vector(self, count: int) -> np.ndarray:
        if self.width != 1:
            raise InvalidInputError(f"{self.name} has shape {self.shape}, expected one number each")
        return self.take(count)[:, 0]

    def _from_whole(self, count: int) -> np.ndarray:
        """pandas saves arrays column by column, and those can't be read in slices."""
        if self._whole is None:
            size = math.prod(self.shape) * self.dtype.itemsize
            if size > _MAX_WHOLE_BYTES:
                raise LimitError(f"{self.name} is over 1 GiB in Fortran order; save it in C order")
            self._whole = np.frombuffer(self._stream.read(size), self.dtype).reshape(
                self.shape, order="F"
            )
        rows, self._whole = self._whole[:count], self._whole[count:]
        return rows.reshape(count, self.width)


def open_npz(path: Path) -> Source:
    def chunks() -> Iterator[Chunk]:
        with _opened(path) as archive, ExitStack() as streams:
            columns = {
                name[:-4]: _Column(name[:-4], streams.enter_context(archive.open(name)))
                for name in archive.namelist()
                if name.endswith(".npy")
            }
            if "lengths" in columns:
                yield from _episodes(columns)
            else:
                yield from table.chunks_of(_blocks(list(columns.values())), "row")

    with _opened(path) as archive:
        if HEADER not in archive.namelist():
            return Source(chunks)
        with archive.open(HEADER) as stream:
            declared = _declaration(stream.read(_MAX_HEADER_BYTES))
    return Source(chunks, declared.layout.space, declared.action_space, vars(declared.settings))


def header_of(declaration: Declaration) -> str:
    detector = json_format.MessageToDict(messages.declaration_message(declaration))
    return json.dumps({"version": FORMAT_VERSION, "detector": detector})


def _declaration(text: bytes) -> Declaration:
    header = json.loads(text)
    if header["version"] != FORMAT_VERSION:
        raise InvalidInputError(f"its format is {header['version']}; this reads {FORMAT_VERSION}")
    return messages.get_declaration(json_format.ParseDict(header["detector"], pb.Detector()))


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    damage = zipfile.BadZipFile, zlib.error, json_format.Error, EOFError, LookupError, TypeError
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InvalidInputError:
        raise
    except (*damage, ValueError, RuntimeError) as error:
        raise InvalidInputError(f"it is damaged, or no npz file: {error}") from None


def _episodes(columns: dict[str, _Column]) -> Iterator[Chunk]:
    """The columns of `add_episodes`."""
    for name in {"observations", "actions", "rewards", "terminated"} - columns.keys():
        raise InvalidInputError(f"it has lengths, but no {name}")
    observations, episodes = columns["observations"], columns["lengths"].left
    by_step = columns["actions"], columns["rewards"]
    by_row = [observations, *([columns["potentials"]] if "potentials" in columns else [])]
    steps = by_step[0].left
    sizes = {columns["terminated"]: episodes, by_step[1]: steps} | dict.fromkeys(
        by_row, steps + episodes
    )
    for column, size in sizes.items():
        if column.left != size:
            raise InvalidInputError(
                f"{column.name} has {column.left} entries, but {steps} actions in {episodes} "
                f"episodes need {size}"
            )
    held: list[np.ndarray] = []  # the last observation and potential of an unfinished episode
    most = CHUNK_BYTES // (8 * observations.width) + 1
    for first, done, lengths, endings in _cuts(columns["lengths"], columns["terminated"], most):
        count = int(lengths.sum())
        if count > by_step[0].left:
            break
        fresh = count + len(lengths) - bool(held)
        rows = [observations.take(fresh), *(column.take_vector(fresh) for column in by_row[1:])]
        if held:
            rows = [np.concatenate(parts) for parts in zip(held, rows, strict=True)]
        held = [part[-1:] for part in rows] if endings[-1] == CONTINUES else []
        played = by_step[0].take_vector(count), by_step[1].take_vector(count)

        def place(piece: int, step: int, first: int = first, done: int = done) -> str:
            return f"step {step + done * (not piece)} of episode {first + piece}"

        yield Chunk(Batch(rows[0], *played, rows[1] if rows[1:] else None, lengths, endings), place)
    else:
        if not by_step[0].left:
            return
    raise InvalidInputError(f"lengths don't add up to the {steps} actions")


def _cuts(
    all_lengths: _Column, terminated: _Column, most: int
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """The first episode of each chunk and its steps already read, then lengths and endings."""
    first = 0
    while all_lengths.left:
        lengths = all_lengths.take_vector(most)
        if (lengths < 0).any() or (lengths % 1).any():
            raise InvalidInputError("lengths must be whole numbers, none of them negative")
        lengths = lengths.astype(np.int64)
        endings = checked_endings(terminated.take_vector(most), len(lengths))
        ends, at, start = np.cumsum(lengths), 0, 0
        while at < len(lengths):
            done = int(start - ends[at] + lengths[at])
            stop = int(np.searchsorted(ends, start + most, side="right"))
            if stop == at:
                yield first + at, done, np.array([most]), np.array([CONTINUES])
                start += most
            else:
                yield first + at, done, np.diff(ends[at:stop], prepend=start), endings[at:stop]
                at, start = stop, int(ends[stop - 1])
        first += len(lengths)


def _blocks(columns: list[_Column]) -> Iterator[table.Rows]:
    """A table with one array for each column."""
    roles = table.columns_by_role([column.name for column in columns])
    used = [columns[at] for positions in roles.values() for at in positions]
    total = used[0].left
    if any(column.left != total for column in used):
        sizes = ", ".join(f"{column.name} {column.left}" for column in used)
        raise InvalidInputError(f"without lengths, all arrays need one entry per step, not {sizes}")
    most = CHUNK_BYTES // (8 * sum(column.width for column in used) + 8) + 1
    for first in range(0, total, most):
        rows = {"line": np.arange(first, min(first + most, total))}
        for role, positions in roles.items():
            if "observation" in role:
                rows[role] = np.hstack([columns[at].take(most) for at in positions])
            else:
                rows[role] = columns[positions[0]].take_vector(most).astype(np.float64)
        yield rows
