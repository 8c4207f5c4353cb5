"""One detector: its counts, and the revision that it serves from."""

import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symtrail.backend import Keys
from symtrail.episodes import Batch
from symtrail.errors import ExpiredError, InvalidInputError
from symtrail.group import Check, Group
from symtrail.settings import Declaration
from symtrail.values import Info, Pairs, Similarity
from symtrail_server.counts.steps import steps_of
from symtrail_server.counts.tally import Tally
from symtrail_server.groups import GroupFinder
from symtrail_server.pairs import rules
from symtrail_server.revision import Revision

# Pairs are due after a share of new steps, so that a whole run's refreshes cost a few of its last.
REFRESH_STEPS, REFRESH_SHARE = 500, 0.25
# A page fits gRPC's default limit of 4 MiB, even with every number sent as a double.
PAGE_BYTES = 3 << 20
_LISTED_REVISIONS, _LISTING_SECONDS = 8, 600
_REMEMBERED_WRITERS = 100_000


class Detector:
    """Takes checked input. Safe across threads: refreshes run beside ingest and reads."""

    def __init__(self, declaration: Declaration) -> None:
        self.declaration = declaration
        self._tally = Tally(declaration)
        self._finder = GroupFinder(declaration.layout, declaration.n_actions)
        self._sequences: dict[str, int] = {}
        self._revision = Revision(self._tally.keys.observations, declaration.action_start)
        self._listed: dict[str, tuple[Revision, float]] = {}
        self._inferred_steps = self._retractions = 0
        self._random = np.random.default_rng(0)  # seeded, so that an embedded run repeats
        self._counting = threading.Lock()
        self._refreshing = threading.RLock()
        self._listing = threading.Lock()

    def ingest(self, batch: Batch) -> None:
        steps = steps_of(batch, self.declaration.action_start)
        with self._counting:
            if batch.writer:
                if batch.sequence <= self._sequences.get(batch.writer, 0):
                    return
                self._remember(batch.writer, batch.sequence)
            self._tally.add(batch, steps)
            if len(steps.rows):
                self._finder.observe(
                    batch.observations, steps.rows, steps.actions, steps.rewards, steps.terminated
                )

    def configure(self, changes: Mapping[str, Any]) -> None:
        with self._refreshing:
            settings = self.declaration.settings.changed(changes)
            if settings != self.declaration.settings:
                self.declaration = replace(self.declaration, settings=settings)
                self._refresh_pairs()

    @property
    def due(self) -> bool:
        return self._pairs_due or self._finder.due

    @property
    def _pairs_due(self) -> bool:
        seen = self._revision.steps
        return self._tally.steps - seen >= max(1, min(seen, REFRESH_STEPS), REFRESH_SHARE * seen)

    def refresh(self) -> None:
        with self._refreshing:
            if self._tally.steps > self._inferred_steps:
                self._refresh_group()
            if self._tally.steps > self._revision.steps:
                self._refresh_pairs()

    def refresh_if_due(self) -> None:
        if self.due:
            with self._refreshing:
                if self._finder.due:
                    self._refresh_group()
                if self._pairs_due:
                    self._refresh_pairs()

    def similarity(self, keys: Keys, partners: Keys) -> Similarity:
        with self._counting:
            return self._tally.similarity(self._numbers(keys), self._numbers(partners))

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
        with self._counting:
            numbers = self._numbers(keys)
        return self._revision.partners(keys, numbers, limit, self._tally.steps)

    def group(self) -> Group | None:
        return self._revision.group

    def check(self, group: Group) -> Check:
        group = group.bind(self.declaration.layout, self.declaration.action_space)
        with self._counting:
            sample = self._finder.sample()
        return self._finder.check(sample, group)

    def info(self) -> Info:
        revision, tally = self._revision, self._tally
        pairs, note = revision.n_pairs, revision.note
        with self._counting:
            held = revision.served.pairs.nbytes if revision.served.pairs else 0
            return Info(
                name=self.declaration.name,
                settings=self.declaration.settings,
                episodes=tally.episodes,
                steps=tally.steps,
                keys=len(tally.keys),
                untracked_steps=tally.untracked_steps,
                counts=len(tally.trails),
                memory_bytes=tally.nbytes + self._finder.nbytes + held,
                revision=revision.number,
                refreshed_steps=revision.steps,
                pairs=pairs,
                pairs_note=note,
                group_order=len(revision.group or ()),
                group_note=revision.group_note,
                retractions=self._retractions,
            )

    def _remember(self, writer: str, sequence: int) -> None:
        self._sequences.pop(writer, None)
        self._sequences[writer] = sequence
        if len(self._sequences) > _REMEMBERED_WRITERS:
            del self._sequences[next(iter(self._sequences))]

    def _numbers(self, keys: Keys) -> np.ndarray:
        return self._tally.keys.find(keys[0], keys[1] - self.declaration.action_start)

    def _refresh_pairs(self) -> None:
        declaration, keys = self.declaration, self._tally.keys
        with self._counting:
            finish = rules.prepare(declaration, self._tally)
            steps, observations = self._tally.steps, keys.observations
            states, actions = keys.parts(slice(None))
        self._revision = replace(
            self._revision,
            observations=observations,
            states=states,
            actions=actions + declaration.action_start,
            number=self._revision.number + 1,
            steps=steps,
            served=finish(),
            serves_images=declaration.settings.rule != "chi",
        )

    def _refresh_group(self) -> None:
        with self._counting:
            sample, steps = self._finder.snapshot(), self._tally.steps
        finding, before = self._finder.infer(sample), self._revision
        self._inferred_steps = steps
        if before.group and not (finding.group and before.group <= finding.group):
            self._retractions += 1
        number = before.number + (finding.group != before.group)
        self._revision = replace(
            before, number=number, group=finding.group, group_note=finding.reason
        )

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
