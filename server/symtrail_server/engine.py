"""The Backend that holds the counts: it validates each call and passes it to a detector."""

import os
import re
import secrets
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from symtrail.backend import Keys, checked_draw, checked_key_limit, checked_keys, checked_limit
from symtrail.episodes import Batch, checked_batch
from symtrail.errors import ConflictError, InvalidInputError, NotFoundError
from symtrail.group import Check, Group
from symtrail.settings import CONFIGURABLE, Declaration, Settings, checked_settings
from symtrail.spaces import Layout, require_discrete
from symtrail.values import Info, Pairs, Similarity, Visits
from symtrail_server.catalog import Catalog
from symtrail_server.chores import Chore
from symtrail_server.detector import Detector
from symtrail_server.hosted import Readings
from symtrail_server.keeper import SNAPSHOT_SECONDS
from symtrail_server.limits import Limits, require_below, require_reply, require_rows
from symtrail_server.store.folder import Folder
from symtrail_server.warmup import warm_up

_REFRESH_THREADS, _SNAPSHOT_THREADS = 4, 2
_EPISODE_PAGE_BYTES = 1 << 20


class Engine:
    """With `background`, threads refresh what is due. Without it a read does, so runs repeat.

    With `data_dir`, it owns that folder until it is closed, and stores what it is given there.
    """

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        *,
        background: bool = False,
        limits: Limits | None = None,
        snapshot_seconds: float = SNAPSHOT_SECONDS,
    ) -> None:
        self._limits = limits or Limits()
        self._folder = None if data_dir is None else Folder(data_dir)
        make = partial(Detector, eager=background, snapshot_seconds=snapshot_seconds)
        self._detectors = Catalog(self._folder, self._limits.detectors, make)
        self._chores = _background_chores() if background else []

    def open(
        self,
        name: str,
        observation_space: spaces.Space | None,
        action_space: spaces.Space | None,
        settings: Mapping[str, Any],
    ) -> Declaration:
        def declare() -> Declaration:
            if observation_space is None or action_space is None:
                raise NotFoundError(f"there is no detector {name!r}; give both spaces to create it")
            declared = Layout(observation_space), require_discrete(action_space)
            declaration = Declaration(
                name, *declared, Settings().changed(settings), secrets.token_hex(8)
            )
            self._require_memory()
            return declaration

        detector = self._detectors.get_or_create(name, declare)
        detector.declaration.require(observation_space, action_space, settings)
        detector.load()
        return detector.declaration

    def configure(self, name: str, settings: Mapping[str, Any]) -> Declaration:
        detector = self._detectors[name]
        for fixed in sorted(checked_settings(settings).keys() - CONFIGURABLE):
            raise ConflictError(
                f"{fixed} is fixed for a detector's life; only {', '.join(CONFIGURABLE)} can change"
            )
        detector.configure(settings)
        return detector.declaration

    def names(self) -> list[str]:
        return self._detectors.names()

    def delete(self, name: str) -> None:
        self._detectors.delete(name)

    def ingest(self, name: str, batch: Batch) -> int:
        detector = self._detectors[name]
        columns = batch.actions, batch.rewards, batch.potentials, batch.lengths
        _require_size(detector, batch.observations, *columns)
        batch = checked_batch(detector.declaration, batch)
        steps = detector.ingest(batch, partial(self._require_room, detector))
        self._look_after(detector)
        return steps

    def refresh(self, name: str) -> None:
        detector = self._detectors[name]
        detector.refresh()
        self._look_after(detector)

    def similarity(self, name: str, keys: Keys, partners: Keys) -> Similarity:
        detector = self._detectors[name]
        keys, partners = _checked(detector, keys), _checked(detector, partners, "partner_")
        if len(keys[1]) != len(partners[1]):
            raise InvalidInputError(
                f"partner_actions: got {len(partners[1])} for {len(keys[1])} actions"
            )
        return detector.similarity(keys, partners)

    def keys(self, name: str, limit: int) -> Visits:
        detector, limit = self._detectors[name], checked_key_limit(limit)
        detector.load()
        known = len(detector.keeper.latest.tally.keys)
        require_reply(min(limit, known), detector.declaration.layout.row_bytes)
        return detector.keys(limit)

    def list_pairs(self, name: str, page_token: str) -> tuple[Pairs, str]:
        return self._current(name).list_pairs(page_token)

    def sample_pairs(self, name: str, count: int, seed: int | None) -> Pairs:
        detector = self._current(name)
        count, seed = checked_draw(count, seed)
        require_reply(count, detector.declaration.layout.row_bytes)
        return detector.sample_pairs(count, seed)

    def partners(self, name: str, keys: Keys, limit: int) -> Pairs:
        detector = self._current(name)
        keys, limit = _checked(detector, keys), checked_limit(limit)
        require_reply(len(keys[1]) * limit, detector.declaration.layout.row_bytes)
        return detector.partners(keys, limit)

    def group(self, name: str, candidate: bool = False) -> Group | None:
        return self._current(name).group(candidate)

    def check(self, name: str, group: Group) -> Check:
        return self._detectors[name].check(group)

    def info(self, name: str) -> Info:
        return self._current(name).info()

    def list_episodes(self, name: str, page_token: str) -> tuple[list[Batch], str]:
        log = self._detectors[name].keeper.log
        if log is None:
            raise ConflictError(f"detector {name!r} is in memory, where no episodes are kept")
        uid, after, end = log.declaration.uid, 0, log.head.position
        if page_token:
            place = re.fullmatch(rf"{uid}-([0-9]{{1,18}})-([0-9]{{1,18}})", page_token)
            if not (place and int(place[1]) < int(place[2]) <= end):
                raise InvalidInputError("page_token is not one that this detector's listing gave")
            after, end = int(place[1]), int(place[2])
        page, size = [], 0
        for position, batch in zip(range(after + 1, end + 1), log.batches(after), strict=False):
            page.append(batch)
            size += batch.nbytes + 256
            if size >= _EPISODE_PAGE_BYTES and position < end:
                return page, f"{uid}-{position}-{end}"
        return page, ""

    def recover(self) -> None:
        warm_up()
        self._detectors.recover()
        for detector in self._detectors.opened():
            self._look_after(detector)

    def readings(self) -> Readings:
        opened, folder = self._detectors.opened(), self._folder
        working = [detector for detector in opened if not detector.keeper.fault]
        unopened = list(self._detectors.unopened)
        paths = [detector.keeper.log.path for detector in opened if detector.keeper.log]
        return Readings(
            detectors=[detector.reading() for detector in working],
            unavailable_detectors=len(unopened) + len(opened) - len(working),
            store_bytes=sum(map(folder.size_of, paths + unopened)) if folder else 0,
            disk_free_bytes=folder.free_bytes() if folder else None,
        )

    def close(self) -> None:
        for chore in self._chores:
            chore.close()
        self._detectors.close()

    def _current(self, name: str) -> Detector:
        detector = self._detectors[name]
        if detector.returning or not self._chores:
            detector.refresh_if_due()
        return detector

    def _look_after(self, detector: Detector) -> None:
        if detector.keeper.fault:
            return
        for chore in self._chores:
            chore.consider(detector)
        if not self._chores and detector.keeper.snapshot_due:
            detector.keeper.snapshot()

    def _require_memory(self) -> None:
        used = sum(detector.keeper.nbytes for detector in self._detectors.opened())
        require_below(used, self._limits.memory, "all detectors' counts take", "--max-memory")

    def _require_room(self, detector: Detector) -> None:
        limits, keeper, name = self._limits, detector.keeper, detector.declaration.name
        what = f"the counts of detector {name!r} take"
        require_below(keeper.nbytes, limits.detector_memory, what, "--max-detector-memory")
        if keeper.log:
            what = f"the log of detector {name!r} holds"
            require_below(keeper.log.size, limits.log_size, what, "--max-log-size")
        self._require_memory()


def _background_chores() -> list[Chore]:
    snapshots = Chore(
        "snapshot",
        _SNAPSHOT_THREADS,
        lambda detector: detector.keeper.snapshot_due,
        lambda detector: detector.keeper.snapshot(),
    )

    def refresh(detector: Detector) -> None:
        detector.refresh_if_due()
        snapshots.consider(detector)

    return [snapshots, Chore("refresh", _REFRESH_THREADS, lambda detector: detector.due, refresh)]


def _require_size(detector: Detector, observations: Any, *columns: Any) -> None:
    layout = detector.declaration.layout
    rows = max(np.size(observations) // layout.width, *map(np.size, columns))
    require_rows(rows, layout.row_bytes, "observations")


def _checked(detector: Detector, keys: Keys, prefix: str = "") -> Keys:
    _require_size(detector, *keys)
    return checked_keys(detector.declaration, *keys, prefix, flat=True)
