"""One detector: its counts, and the revision that it serves from."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from symtrail.backend import Keys
from symtrail.episodes import Batch
from symtrail.errors import ExpiredError, InvalidInputError, StorageError
from symtrail.group import Check, Group
from symtrail.settings import Declaration
from symtrail.values import Info, Pairs, Similarity, Visits
from symtrail_server import logs
from symtrail_server.counts.tally import Tally
from symtrail_server.hosted import DetectorReading
from symtrail_server.keeper import SNAPSHOT_SECONDS, Keeper
from symtrail_server.pairs import rules
from symtrail_server.revision import Revision
from symtrail_server.store.log import Log

# Pairs are due after a share of new steps, so that a whole run's refreshes cost a few of its last.
REFRESH_STEPS, REFRESH_SHARE = 500, 0.25
# A page fits gRPC's default limit of 4 MiB, even with every number sent as a double.
PAGE_BYTES = 3 << 20
_LISTED_REVISIONS, _LISTING_SECONDS = 8, 600
# Each write reserves this many revision numbers, so that a refresh needs no write of its own.
_RESERVED_REVISIONS = 16


class Detector:
    """Takes checked input. Safe across threads: refreshes run beside ingest and reads.

    If `eager`, a refresh also does the work that it would leave to the first reader.
    """

    def __init__(
        self,
        declaration: Declaration,
        log: Log | None = None,
        *,
        eager: bool = False,
        snapshot_seconds: float = SNAPSHOT_SECONDS,
    ) -> None:
        self.declaration = declaration
        self.keeper = Keeper(declaration, log, snapshot_seconds)
        self.returning = bool(log and log.head.position)
        """Stored steps await their first refresh, before which no revision may be served."""
        number, self._retractions = (log.head.revision, log.head.retractions) if log else (0, 0)
        observations = self._tally.keys.observations
        self._revision = Revision(observations, declaration.action_start, number=number)
        self._eager = eager
        self._listed: dict[str, tuple[Revision, float]] = {}
        self._refreshed_at = self._ingested_at = time.monotonic()
        self._random = np.random.default_rng(0)  # seeded, so that an embedded run repeats
        self._refreshing = threading.RLock()
        self._listing = threading.Lock()

    @property
    def nbytes(self) -> int:
        return self.keeper.nbytes + self._revision.served.nbytes

    def load(self) -> None:
        with self.keeper.lock:
            self.keeper.ledger()

    def ingest(self, batch: Batch, require_room: Callable[[], None] = lambda: None) -> int:
        """How many steps it added."""
        self._ingested_at = time.monotonic()
        return self.keeper.add(batch, self._reservation, require_room)

    def configure(self, changes: Mapping[str, Any]) -> None:
        with self._refreshing:
            settings = self.declaration.settings.changed(changes)
            if settings != self.declaration.settings:
                declaration = replace(self.declaration, settings=settings)
                found = self._find_pairs(declaration)
                if self.keeper.log:
                    self.keeper.log.note(self._reservation, self._retractions, declaration)
                self.declaration = declaration
                self._publish(True, found)

    @property
    def due(self) -> bool:
        return self.returning or self._pairs_due or self.keeper.latest.finder.due

    def refresh(self) -> None:
        with self._refreshing:
            self.load()
            if self.returning:
                self._note_if_possible()
            if self.returning or self._tally.steps > self.keeper.latest.inferred_steps:
                self._refresh_group()
            if self._tally.steps > self._revision.steps:
                self._publish(True, self._find_pairs(self.declaration))
            self.returning = False

    def refresh_if_due(self) -> None:
        if self.due:
            with self._refreshing:
                if self.returning:
                    self.refresh()
                if self.keeper.latest.finder.due:
                    self._refresh_group()
                if self._pairs_due:
                    self._publish(True, self._find_pairs(self.declaration))

    def similarity(self, keys: Keys, partners: Keys) -> Similarity:
        with self.keeper.changing() as ledger:
            return ledger.tally.similarity(self._numbers(keys), self._numbers(partners))

    def keys(self, limit: int) -> Visits:
        with self.keeper.lock:
            tally = self.keeper.ledger().tally
            visits, observations = (
                tally.trails.visits[: len(tally.keys)].copy(),
                tally.keys.observations,
            )
        most = np.argsort(-visits, kind="stable")[:limit]
        states, actions = tally.keys.parts(most)
        return Visits(observations[states], actions + self.declaration.action_start, visits[most])

    def list_pairs(self, token: str) -> tuple[Pairs, str]:
        revision, cursor = self._resume(token) if token else (self._revision, (0, 0))
        size = max(1, PAGE_BYTES // (16 * self.declaration.layout.width + 24))
        page, following = revision.page(cursor, size)
        if following is None:
            return page, ""
        label = f"{self.declaration.uid}.{revision.number}"
        self._keep_listed(label, revision)
        return page, f"{label}-{following[0]}-{following[1]}"

    def sample_pairs(self, count: int, seed: int | None) -> Pairs:
        random = self._random if seed is None else np.random.default_rng(seed)
        return self._revision.sample(count, random)

    def partners(self, keys: Keys, limit: int) -> Pairs:
        """Takes no lock, so a learner never waits for a batch to be counted."""
        return self._revision.partners(keys, self._numbers, limit, self._tally.steps)

    def group(self, candidate: bool) -> Group | None:
        revision = self._revision
        return revision.candidate if candidate and revision.candidate else revision.group

    def check(self, group: Group) -> Check:
        group = group.bind(self.declaration.layout, self.declaration.action_space)
        with self.keeper.lock:
            finder = self.keeper.ledger().finder
            sample = finder.sample()
        return finder.check(sample, group)

    def info(self) -> Info:
        revision = self._revision
        pairs, note = revision.n_pairs, revision.note
        with self.keeper.lock:
            tally = self.keeper.ledger().tally
            return Info(
                name=self.declaration.name,
                settings=self.declaration.settings,
                episodes=tally.episodes,
                steps=tally.steps,
                keys=len(tally.keys),
                untracked_steps=tally.untracked_steps,
                counts=len(tally.trails),
                memory_bytes=self.nbytes,
                revision=revision.number,
                refreshed_steps=revision.steps,
                pairs=pairs,
                pairs_note=note,
                group_order=len(revision.group or ()),
                group_note=revision.group_note,
                retractions=self._retractions,
            )

    def reading(self) -> DetectorReading:
        revision, tally, log, now = self._revision, self._tally, self.keeper.log, time.monotonic()
        return DetectorReading(
            name=self.declaration.name,
            steps=tally.steps,
            untracked_steps=tally.untracked_steps,
            keys=len(tally.keys),
            pairs=revision.n_pairs,
            group_order=len(revision.group or ()),
            retractions=self._retractions,
            refresh_age_seconds=now - self._refreshed_at,
            refresh_due=self.due,
            memory_bytes=self.nbytes,
            log_bytes=log.size if log else 0,
            idle_seconds=now - self._ingested_at,
        )

    @property
    def _tally(self) -> Tally:
        return self.keeper.latest.tally

    @property
    def _pairs_due(self) -> bool:
        seen = self._revision.steps
        return self._tally.steps - seen >= max(1, min(seen, REFRESH_STEPS), REFRESH_SHARE * seen)

    @property
    def _reservation(self) -> int:
        return self._revision.number + _RESERVED_REVISIONS

    def _numbers(self, keys: Keys) -> np.ndarray:
        return self._tally.keys.find(keys[0], keys[1] - self.declaration.action_start)

    def _find_pairs(self, declaration: Declaration) -> dict[str, Any]:
        """The fields of a revision that describe pairs."""
        with self.keeper.changing() as ledger:
            finish = rules.prepare(declaration, ledger.tally, self._revision.served)
            keys = ledger.tally.keys
            steps, observations = ledger.tally.steps, keys.observations
            states, actions = keys.parts(slice(None))
        self.keeper.nbytes = ledger.nbytes
        return {
            "observations": observations,
            "states": states,
            "actions": actions + declaration.action_start,
            "steps": steps,
            "served": finish(),
            "serves_images": declaration.settings.rule != "chi",
        }

    def _refresh_group(self) -> None:
        with self.keeper.lock:
            ledger = self.keeper.ledger()
            steps, finding = ledger.tally.steps, ledger.finder.finding
            sample = ledger.finder.snapshot() if steps > ledger.inferred_steps else None
        known, served = finding.group, self._revision.group
        if sample:
            finding = ledger.finder.infer(sample)
            ledger.inferred_steps = steps
        if finding.group != known:
            self.keeper.want_snapshot()  # the log alone doesn't say what was retracted
        if served and not (finding.group and served <= finding.group):
            self._retractions += 1
            logs.info("retracted", detector=self.declaration.name, reason=finding.reason)
            self._note_if_possible()
        found = {"group": finding.group, "candidate": finding.candidate}
        self._publish(finding.group != served, found | {"group_note": finding.reason})

    def _note_if_possible(self) -> None:
        """A full disk must neither stop reads nor keep a false group in service."""
        if self.keeper.log:
            with suppress(StorageError):
                self.keeper.log.note(self._reservation, self._retractions)

    def _publish(self, is_new: bool, fields: dict[str, Any]) -> None:
        # The first revision after a restart takes the reserved number, even on a full disk.
        number, log = self._revision.number + (is_new and not self.returning), self.keeper.log
        if log and number > self._revision.number and number >= log.head.revision:
            log.note(self._reservation, self._retractions)
        revision = replace(self._revision, number=number, **fields)
        if self._eager:
            _ = revision.note
            pairs, last = revision.served.pairs, self._revision.served.pairs
            if pairs and last and pairs is not last:
                pairs.anticipate(last)
        self._revision, self._refreshed_at = revision, time.monotonic()

    def _keep_listed(self, label: str, revision: Revision) -> None:
        now = time.monotonic()
        with self._listing:
            self._listed.pop(label, None)
            recent = [entry for entry in self._listed.items() if entry[1][1] > now]
            self._listed = dict(recent[1 - _LISTED_REVISIONS :])
            self._listed[label] = revision, now + _LISTING_SECONDS

    def _resume(self, token: str) -> tuple[Revision, tuple[int, int]]:
        label, *place = token.split("-")
        if len(place) != 2 or not all(part.isdecimal() and len(part) < 12 for part in place):
            raise InvalidInputError("page_token is not one that a listing returned")
        with self._listing:
            if label not in self._listed:
                raise ExpiredError("the listing's revision is no longer kept; list the pairs anew")
            return self._listed[label][0], (int(place[0]), int(place[1]))
