"""The Backend that holds the counts: it validates each call and passes it to a detector."""

import logging
import secrets
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gymnasium import spaces

from symtrail.backend import Keys, checked_draw, checked_keys, checked_limit
from symtrail.episodes import Batch, checked_batch
from symtrail.errors import ConflictError, InvalidInputError, LimitError, NotFoundError
from symtrail.group import Check, Group
from symtrail.settings import CONFIGURABLE, Declaration, Settings, checked_name, checked_settings
from symtrail.spaces import Layout, require_discrete
from symtrail.values import Info, Pairs, Similarity
from symtrail_server.detector import Detector

MAX_REPLY_BYTES = 256 << 20
_REFRESH_THREADS = 4

logger = logging.getLogger("symtrail")


class Engine:
    """With `background`, threads refresh what is due. Without it a read does, so runs repeat."""

    def __init__(self, *, background: bool = False) -> None:
        self._detectors: dict[str, Detector] = {}
        self._lock = threading.Lock()
        self._refresher = ThreadPoolExecutor(_REFRESH_THREADS, "refresh") if background else None
        self._scheduled: set[Detector] = set()

    def open(
        self,
        name: str,
        observation_space: spaces.Space | None,
        action_space: spaces.Space | None,
        settings: Mapping[str, Any],
    ) -> Declaration:
        with self._lock:
            if checked_name(name) not in self._detectors:
                if observation_space is None or action_space is None:
                    raise NotFoundError(
                        f"there is no detector {name!r}; give both spaces to create it"
                    )
                declared = Layout(observation_space), require_discrete(action_space)
                chosen = Settings().changed(settings)
                declaration = Declaration(name, *declared, chosen, secrets.token_hex(8))
                self._detectors[name] = Detector(declaration)
            declaration = self._detectors[name].declaration
        declaration.require(observation_space, action_space, settings)
        return declaration

    def configure(self, name: str, settings: Mapping[str, Any]) -> Declaration:
        detector = self._detector(name)
        for fixed in sorted(checked_settings(settings).keys() - CONFIGURABLE):
            raise ConflictError(
                f"{fixed} is fixed for a detector's life; only {', '.join(CONFIGURABLE)} can change"
            )
        detector.configure(settings)
        return detector.declaration

    def names(self) -> list[str]:
        with self._lock:
            return sorted(self._detectors)

    def delete(self, name: str) -> None:
        with self._lock:
            self._detector(name)
            del self._detectors[name]

    def ingest(self, name: str, batch: Batch) -> None:
        detector = self._detector(name)
        detector.ingest(checked_batch(detector.declaration, batch))
        self._schedule(detector)

    def refresh(self, name: str) -> None:
        self._detector(name).refresh()

    def similarity(self, name: str, keys: Keys, partners: Keys) -> Similarity:
        detector = self._detector(name)
        keys = checked_keys(detector.declaration, *keys, flat=True)
        partners = checked_keys(detector.declaration, *partners, "partner_", flat=True)
        if len(keys[1]) != len(partners[1]):
            raise InvalidInputError(
                f"partner_actions: got {len(partners[1])} for {len(keys[1])} actions"
            )
        return detector.similarity(keys, partners)

    def list_pairs(self, name: str, page_token: str) -> tuple[Pairs, str]:
        return self._current(name).list_pairs(page_token)

    def sample_pairs(self, name: str, count: int, seed: int | None) -> Pairs:
        detector = self._current(name)
        count, seed = checked_draw(count, seed)
        _require_room(detector, count)
        return detector.sample_pairs(count, seed)

    def partners(self, name: str, keys: Keys, limit: int) -> Pairs:
        detector = self._current(name)
        keys, limit = checked_keys(detector.declaration, *keys, flat=True), checked_limit(limit)
        _require_room(detector, len(keys[1]) * limit)
        return detector.partners(keys, limit)

    def group(self, name: str) -> Group | None:
        return self._current(name).group()

    def check(self, name: str, group: Group) -> Check:
        return self._detector(name).check(group)

    def info(self, name: str) -> Info:
        return self._current(name).info()

    def close(self) -> None:
        with self._lock:
            refresher, self._refresher = self._refresher, None
            self._detectors = {}
        if refresher:
            refresher.shutdown(cancel_futures=True)

    def _detector(self, name: str) -> Detector:
        try:
            return self._detectors[name]
        except KeyError:
            raise NotFoundError(f"there is no detector {checked_name(name)!r}") from None

    def _current(self, name: str) -> Detector:
        detector = self._detector(name)
        if not self._refresher:
            detector.refresh_if_due()
        return detector

    def _schedule(self, detector: Detector) -> None:
        with self._lock:
            if self._refresher and detector not in self._scheduled and detector.due:
                self._scheduled.add(detector)
                self._refresher.submit(self._refresh_in_background, detector)

    def _refresh_in_background(self, detector: Detector) -> None:
        try:
            detector.refresh_if_due()
            detector.info()  # counts the pairs, so that the first reader needn't
        except Exception:
            logger.exception("refresh of %r failed", detector.declaration.name)
            return
        finally:
            with self._lock:
                self._scheduled.discard(detector)
        self._schedule(detector)


def _require_room(detector: Detector, n_pairs: int) -> None:
    size = n_pairs * (2 * detector.declaration.layout.row_bytes + 32)
    if size > MAX_REPLY_BYTES:
        raise LimitError(
            f"{n_pairs:,} pairs could take {size >> 20:,} MiB, and a reply is limited to "
            f"{MAX_REPLY_BYTES >> 20} MiB; ask for fewer at a time"
        )
