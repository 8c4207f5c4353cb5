"""Adds a file's episodes to a detector: all of them, once, or none."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from tqdm import tqdm

from symtrail.client import Client
from symtrail.detector import Detector
from symtrail.episodes import CONTINUES, TRUNCATED, Batch, checked_batch, split
from symtrail.errors import InvalidInputError, LimitError, NotFoundError
from symtrail.files.csv_file import open_csv
from symtrail.files.npz_file import open_npz
from symtrail.files.source import CHUNK_BYTES, Chunk, Source
from symtrail.settings import Declaration, Settings
from symtrail.spaces import MAX_ACTIONS, Layout

_CSV, _PARQUET = (".csv", ".tsv", ".txt"), (".parquet", ".pq")


@dataclass(frozen=True)
class Ingested:
    detector: Detector
    episodes: int
    steps: int
    repeated_steps: int
    """Those that the detector already had from this data, and did not count again."""


def ingest(
    client: Client,
    path: str | os.PathLike,
    name: str,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    *,
    decimal: str | None = None,
    progress: bool = False,
    **settings: Any,
) -> Ingested:
    """Checks the whole file, then adds it to the detector `name`, which it creates if need be.

    A new detector's spaces are those given, else those in the file, else those that the data span.
    """
    try:
        source = _open(os.fspath(path), decimal)
        given = observation_space or source.observation_space, action_space or source.action_space
        declaration = _declare(client, name, source, given, settings, progress)
        digest, episodes, steps = _fingerprint(_checked(source, declaration, "checking", progress))
        if not steps:
            raise InvalidInputError("it holds no steps")
        declared = declaration.layout.space, declaration.action_space
        detector = client.detector(name, *declared, **vars(declaration.settings))
        sent = repeated = 0
        for batch in _batches(
            _checked(source, declaration, "adding", progress, steps), declaration
        ):
            # The data's digest is the writer, so a second run skips what the first one added.
            own = int(batch.lengths.sum()) - batch.lookahead * int(sum(batch.endings == CONTINUES))
            sent += own
            if own and not client.backend.ingest(
                name, replace(batch, writer=digest, sequence=sent)
            ):
                repeated += own
    except (InvalidInputError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InvalidInputError(f"{path}: {error.strerror or error}") from None
    return Ingested(detector, episodes, steps, repeated)


def is_data(where: str) -> bool:
    """Whether `where` is meant as logged episodes: a path, a file's name, or a Minari id."""
    minari_home = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    named_so = Path(where).suffix.lower() in (*_CSV, *_PARQUET, ".npz")
    return named_so or os.path.exists(where) or os.path.isdir(minari_home / where)


def _open(where: str, decimal: str | None) -> Source:
    path = Path(where)
    suffix = path.suffix.lower()
    if suffix in _CSV:
        return open_csv(path, decimal)
    if suffix == ".npz":
        return open_npz(path)
    if suffix in _PARQUET:
        from symtrail.files.parquet_file import open_parquet

        return open_parquet(path)
    if path.is_file():
        raise InvalidInputError(
            "expected a .csv, .tsv, .npz or .parquet file, or a Minari data set"
        )
    from symtrail.files.minari_data import open_minari

    return open_minari(where)


def _declare(
    client: Client, name: str, source: Source, given: tuple, settings: dict, progress: bool
) -> Declaration:
    """The detector as it is or would be. Nothing is created yet."""
    try:
        known = client.backend.open(name, None, None, {})
    except NotFoundError:
        if None in given:
            spanned = _spanned(_with_progress(source.chunks(), "reading", progress))
            given = given[0] or spanned[0], given[1] or spanned[1]
        chosen = Settings().changed(source.settings).changed(settings)
        return Declaration(name, Layout(given[0]), given[1], chosen)
    known.require(given[0], given[1], settings)
    return known


def _spanned(chunks: Iterable[Chunk]) -> tuple[spaces.Space, spaces.Space]:
    """The narrowest spaces for the data. Bad values are left for the check to name."""
    lows: list[np.ndarray] = []
    highs: list[np.ndarray] = []
    whole, actions = True, np.array([np.inf, -np.inf])
    for chunk in chunks:
        rows = np.nan_to_num(chunk.batch.observations.astype(np.float64), posinf=0, neginf=0)
        if lows and rows.shape[1] != len(lows[0]):
            raise InvalidInputError("its observations differ in size")
        lows, highs = [np.min([*lows, rows.min(0)], 0)], [np.max([*highs, rows.max(0)], 0)]
        whole &= bool((rows == np.rint(rows)).all() and abs(rows).max() <= 2**53)
        taken = np.nan_to_num(chunk.batch.actions.astype(np.float64), posinf=0, neginf=0)
        actions = np.array([taken.min(initial=actions[0]), taken.max(initial=actions[1])])
    if not np.isfinite(actions).all():
        raise InvalidInputError("it holds no steps")
    if np.ptp(actions) >= MAX_ACTIONS:
        raise LimitError(f"its actions span more than {MAX_ACTIONS} values")
    low, high = lows[0], highs[0]
    action_space = spaces.Discrete(int(actions[1]) - int(actions[0]) + 1, start=int(actions[0]))
    if not whole:
        return spaces.Box(-np.inf, np.inf, low.shape), action_space
    if len(low) == 1:
        start = min(int(low[0]), 0)
        return spaces.Discrete(int(high[0]) - start + 1, start=start), action_space
    return spaces.Box(low.astype(np.int64), high.astype(np.int64), dtype=np.int64), action_space


def _with_progress(
    chunks: Iterable[Chunk], label: str, show: bool, total: int | None = None
) -> Iterator[Chunk]:
    hide = None if show else True  # None leaves it to whether this is a terminal
    with tqdm(
        desc=label, total=total, unit="step", unit_scale=True, leave=False, disable=hide
    ) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk.batch.actions))


def _checked(
    source: Source, declaration: Declaration, label: str, show: bool, total: int | None = None
) -> Iterator[Batch]:
    for chunk in _with_progress(source.chunks(), label, show, total):
        endings = chunk.batch.endings
        # The pieces have no look-ahead yet, so they are checked as whole episodes.
        whole = replace(chunk.batch, endings=np.where(endings == CONTINUES, TRUNCATED, endings))
        yield replace(checked_batch(declaration, whole, place=chunk.place), endings=endings)


def _fingerprint(batches: Iterable[Batch]) -> tuple[str, int, int]:
    """A digest that depends on neither the format nor the chunks, and the episodes and steps."""
    digests, episodes, steps = [hashlib.sha256() for _ in range(5)], 0, 0
    for batch in batches:
        ended = (batch.endings != CONTINUES) & (batch.lengths > 0)
        rows = np.arange(len(batch.actions)) + np.repeat(np.arange(len(ended)), batch.lengths)
        ends = (steps + np.cumsum(batch.lengths)) * 2 + batch.endings
        shaping = (
            np.zeros(len(rows), np.float32) if batch.potentials is None else batch.potentials[rows]
        )
        columns = batch.observations[rows], batch.actions, batch.rewards, shaping, ends[ended]
        for digest, column in zip(digests, columns, strict=True):
            digest.update(column.tobytes())
        episodes, steps = episodes + int(ended.sum()), steps + len(batch.actions)
    return hashlib.sha256(b"".join(d.digest() for d in digests)).hexdigest(), episodes, steps


def _batches(chunks: Iterable[Batch], declaration: Declaration) -> Iterator[Batch]:
    """Chunks gathered into batches, in which a piece that continues has its look-ahead."""
    lookahead, most = declaration.lookahead, CHUNK_BYTES // (declaration.layout.row_bytes + 16) + 1
    waiting: list[Batch] = []
    steps = 0
    for chunk in chunks:
        waiting.append(chunk)
        steps += len(chunk.actions)
        unfinished = chunk.endings[-1] == CONTINUES
        if steps >= most and not (unfinished and chunk.lengths[-1] <= lookahead):
            batch = replace(_joined(waiting), lookahead=lookahead)
            yield from split(batch, most)
            waiting, steps = [_tail(batch)] if unfinished else [], 0
    if waiting:
        yield from split(replace(_joined(waiting), lookahead=lookahead), most)


def _tail(batch: Batch) -> Batch:
    """The look-ahead, with which the next piece begins."""
    rows, steps = np.s_[-batch.lookahead - 1 :], np.s_[len(batch.actions) - batch.lookahead :]
    potentials = None if batch.potentials is None else batch.potentials[rows]
    columns = batch.observations[rows], batch.actions[steps], batch.rewards[steps], potentials
    return Batch(*columns, np.array([batch.lookahead]), np.array([CONTINUES]))


def _joined(chunks: list[Batch]) -> Batch:
    """One batch, in which a piece that continues and its continuation are one."""
    merged = [chunk.endings[-1] == CONTINUES for chunk in chunks[:-1]] + [False]

    def column(name: str, shared: bool = False) -> np.ndarray:
        parts = (getattr(chunk, name) for chunk in chunks)
        return np.concatenate(
            [part[:-1] if shared and cut else part for part, cut in zip(parts, merged, strict=True)]
        )

    endings = column("endings")
    kept = np.append(endings[:-1] != CONTINUES, True)
    lengths = np.diff(np.cumsum(column("lengths"))[kept], prepend=0)
    potentials = None if chunks[0].potentials is None else column("potentials", shared=True)
    steps = column("observations", shared=True), column("actions"), column("rewards"), potentials
    return Batch(*steps, lengths, endings[kept])
