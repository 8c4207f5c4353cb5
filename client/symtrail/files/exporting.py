"""Writes a detector's episodes, pairs and group to a folder."""

import csv
import math
import os
import tempfile
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from symtrail.client import Client
from symtrail.detector import Detector
from symtrail.episodes import CONTINUES, TERMINATED, Batch, widened
from symtrail.errors import InvalidInputError, LimitError, StorageError
from symtrail.files import npz_file
from symtrail.files.source import CHUNK_BYTES
from symtrail.settings import Declaration

FILES = {"episodes": "episodes.npz", "pairs": "pairs.csv", "group": "group.npz"}
MAX_PAIRS = 100_000_000

Span = tuple[int, int, int]
"""A piece's first row and first step among all that were spooled, and its length."""


def export(
    client: Client, name: str, folder: str | os.PathLike, parts: Iterable[str] = tuple(FILES)
) -> list[Path]:
    """The files that it wrote: all or none. A detector with no group has no group file."""
    detector, folder = client.detector(name), Path(folder)
    paths = {part: folder / FILES[part] for part in parts}
    for path in paths.values():
        if path.exists():
            raise InvalidInputError(f"{path} exists already; remove it or choose another folder")
    detector.refresh()
    if "pairs" in paths and (count := detector.info().pairs) > MAX_PAIRS:
        raise LimitError(f"about {count:,} pairs are over the limit of {MAX_PAIRS:,} for an export")
    declaration, group = client.backend.open(name, None, None, {}), detector.group()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            draft = Path(temporary)
            if "episodes" in paths:
                _write_episodes(_stored(client, name), declaration, draft / FILES["episodes"])
            if "pairs" in paths:
                _write_pairs(detector, declaration, draft / FILES["pairs"])
            if "group" in paths and group:
                group.save(draft / FILES["group"])
            drafts = {draft / path.name: path for path in paths.values()}
            return [made.rename(path) for made, path in drafts.items() if made.exists()]
    except OSError as error:
        raise StorageError(f"can't write to {folder}: {error.strerror}") from None


def _stored(client: Client, name: str) -> Iterator[Batch]:
    token = ""
    while True:
        batches, token = client.backend.list_episodes(name, token)
        yield from batches
        if not token:
            return


def _write_pairs(detector: Detector, declaration: Declaration, path: Path) -> None:
    layout = declaration.layout
    features = (
        ["observation"] if layout.width == 1 else [f"observation_{i}" for i in range(layout.width)]
    )
    key = [*features, "action"]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*key, *(f"partner_{column}" for column in key), "score"])
        for page in detector.pairs():
            rows, partners = map(layout.flatten, (page.observations, page.partner_observations))
            columns = *rows.T, page.actions, *partners.T, page.partner_actions, page.scores
            writer.writerows(zip(*(column.tolist() for column in columns), strict=True))


def _write_episodes(batches: Iterable[Batch], declaration: Declaration, path: Path) -> None:
    """The pieces of running episodes lie interleaved, so all are spooled and then put in order."""
    layout = declaration.layout
    kinds = {
        "observations": (layout.dtype, (layout.width,)),
        "actions": (np.dtype(np.int64), ()),
        "rewards": (np.dtype(np.float32), ()),
        "potentials": (np.dtype(np.float32), ()),
    }
    with ExitStack() as opened:
        spools = {k: opened.enter_context(tempfile.TemporaryFile(dir=path.parent)) for k in kinds}
        stitcher, shaped = _Stitcher(), False
        for stored in batches:
            batch = widened(stored, declaration)
            shaped |= batch.potentials is not None
            if batch.potentials is None:
                batch = replace(batch, potentials=np.zeros(len(batch.observations), np.float32))
            for column in kinds:
                spools[column].write(getattr(batch, column).tobytes())
            stitcher.add(batch)

        archive = opened.enter_context(
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        )
        archive.writestr(npz_file.HEADER, npz_file.header_of(declaration))
        for column, values in (("lengths", stitcher.lengths), ("terminated", stitcher.terminated)):
            with archive.open(f"{column}.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(values, bool if column == "terminated" else np.int64))
        for column, (dtype, shape) in list(kinds.items())[: None if shaped else -1]:
            ranges = stitcher.ranges(with_last=column in ("observations", "potentials"))
            with archive.open(f"{column}.npy", "w", force_zip64=True) as member:
                _copy(spools[column], ranges, dtype, shape, member)


def _copy(
    spool: IO[bytes], ranges: list[list[int]], dtype: np.dtype, shape: tuple, member: IO[bytes]
) -> None:
    count, size = sum(stop - start for start, stop in ranges), dtype.itemsize * math.prod(shape)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (count, *shape)}
    np.lib.format.write_array_header_1_0(member, header)
    for start, stop in ranges:
        spool.seek(start * size)
        for at in range(start * size, stop * size, CHUNK_BYTES):
            member.write(spool.read(min(CHUNK_BYTES, stop * size - at)))


class _Stitcher:
    """Joins a piece that continues to the next of its writer that opens with its last steps."""

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self.terminated: list[bool] = []
        self._spans: list[list[Span]] = []
        self._running: defaultdict[tuple, deque[int]] = defaultdict(deque)
        self._rows = self._steps = self._lookahead = 0

    def add(self, batch: Batch) -> None:
        row = step = 0
        for length, ending in zip(batch.lengths.tolist(), batch.endings.tolist(), strict=True):
            episode = self._continued(batch, row, step) if length >= self._lookahead else None
            if episode is not None:
                first_row, first_step, earlier = self._spans[episode][-1]
                self._spans[episode][-1] = first_row, first_step, earlier - self._lookahead
                self.lengths[episode] -= self._lookahead
            elif length:
                episode = len(self.lengths)
                self.lengths.append(0)
                self.terminated.append(False)
                self._spans.append([])
            if episode is not None:
                self._spans[episode].append((self._rows + row, self._steps + step, length))
                self.lengths[episode] += length
                self.terminated[episode] = ending == TERMINATED
            if episode is not None and ending == CONTINUES:
                self._lookahead = batch.lookahead
                own = length - batch.lookahead
                self._running[self._seam(batch, row + own, step + own)].append(episode)
            row, step = row + length + 1, step + length
        self._rows, self._steps = self._rows + row, self._steps + step

    def ranges(self, with_last: bool) -> list[list[int]]:
        """Ranges of spooled rows if `with_last`, else of spooled steps, episode after episode."""
        ranges: list[list[int]] = []
        for spans in self._spans:
            for at, (row, step, length) in enumerate(spans, 1):
                start = row if with_last else step
                if not ranges or ranges[-1][1] != start:
                    ranges.append([start, start])
                ranges[-1][1] += length + (with_last and at == len(spans))
        return ranges

    def _continued(self, batch: Batch, row: int, step: int) -> int | None:
        if not self._running or (seam := self._seam(batch, row, step)) not in self._running:
            return None
        episode = self._running[seam].popleft()
        if not self._running[seam]:
            del self._running[seam]
        return episode

    def _seam(self, batch: Batch, row: int, step: int) -> tuple:
        rows, steps = np.s_[row : row + self._lookahead + 1], np.s_[step : step + self._lookahead]
        parts = batch.observations[rows], batch.actions[steps], batch.rewards[steps]
        return batch.writer, *(part.tobytes() for part in parts)
