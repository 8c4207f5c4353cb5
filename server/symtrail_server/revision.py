"""What one refresh found, frozen, and the batches of pairs that are cut from it."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from symtrail.backend import Keys
from symtrail.group import Group
from symtrail.values import Pairs
from symtrail_server.counts.keys import as_words
from symtrail_server.counts.table import RowTable
from symtrail_server.pairs.notes import NO_STEPS
from symtrail_server.pairs.pair_set import Cursor, Matches
from symtrail_server.pairs.rules import Served

_REDRAWS = 16


@dataclass(frozen=True, eq=False)
class Revision:
    observations: np.ndarray
    """One row per state."""
    action_start: int
    states: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """With `actions`, the parts of each key number."""
    actions: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    number: int = 0
    steps: int = 0
    served: Served = field(default=Served(None, lambda _: NO_STEPS))
    group: Group | None = None
    group_note: str = NO_STEPS
    candidate: Group | None = None
    serves_images: bool = True
    """False under the paper's rule, whose set of pairs a group must not add to."""

    @property
    def n_pairs(self) -> int:
        return self.served.pairs.count if self.served.pairs else 0

    @cached_property
    def note(self) -> str:
        return self.served.explain(self.n_pairs)

    def page(self, cursor: Cursor, size: int) -> tuple[Pairs, Cursor | None]:
        if not self.served.pairs:
            return self._pairs_of(None), None
        matches, following = self.served.pairs.page(cursor, size)
        return self._pairs_of(matches), following

    def sample(self, count: int, random: np.random.Generator) -> Pairs:
        """Half from the group and half from the rule, where both have pairs."""
        group = self.group if self.serves_images and len(self.states) else None
        if not group:
            return self._draw(count, random)
        images = self._images(group, random.binomial(count, 0.5) if self.n_pairs else count, random)
        rest = self._draw(count - len(images), random)
        return self._joined([images, rest], random.permutation(len(images) + len(rest)))

    def partners(self, keys: Keys, numbers: np.ndarray, limit: int, turn: int) -> Pairs:
        """`numbers` are the key numbers of `keys`."""
        observations, actions = keys
        rows, partners, scores = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
        if self.served.pairs:
            rows, partners, scores = self.served.pairs.partners(numbers, limit, turn)
        found = self._pairs((observations[rows], actions[rows]), self._keys(partners), scores, rows)
        if not (self.group and self.serves_images):
            return found
        rows = np.arange(len(actions))
        # The identity goes first, so that an image equal to its key counts as a repeat.
        elements = range(min(len(self.group), 2 * limit + 1))
        images = [self._image(self.group, g, keys, rows) for g in elements]
        return self._first_distinct([*images, found], limit)

    def _draw(self, count: int, random: np.random.Generator) -> Pairs:
        found = self.served.pairs
        return self._pairs_of(found.sample(count, random) if found else None)

    def _images(self, group: Group, count: int, random: np.random.Generator) -> Pairs:
        parts = [self._pairs_of(None)]
        for _ in range(_REDRAWS):  # a key that an element leaves in place makes no pair
            missing = count - sum(map(len, parts))
            draws = random.multinomial(missing, [1 / (len(group) - 1)] * (len(group) - 1))
            for g in np.flatnonzero(draws).tolist():
                keys = self._keys(random.integers(len(self.states), size=draws[g]))
                image = self._image(group, g + 1, keys)
                moved = (image.partner_observations != keys[0]).any(axis=1)
                parts.append(self._joined([image], moved | (image.partner_actions != keys[1])))
            if not missing:
                break
        return self._joined(parts, slice(None))

    def _image(self, group: Group, g: int, keys: Keys, rows: np.ndarray | None = None) -> Pairs:
        observations, actions = keys
        moved = group.action_permutations[g, actions - self.action_start] + self.action_start
        mapped = group.map_rows(g, observations).astype(observations.dtype, copy=False)
        return self._pairs(keys, (mapped, moved), np.ones(len(actions)), rows)

    def _first_distinct(self, parts: list[Pairs], limit: int) -> Pairs:
        """Each row's first `limit` distinct partners, after the key itself."""
        every = self._joined(parts, slice(None))
        assert every.rows is not None
        words = np.column_stack(
            [every.rows, every.partner_actions, as_words(every.partner_observations)]
        )
        numbers = RowTable(words.shape[1]).number(words)
        distinct = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
        distinct = distinct[np.argsort(every.rows[distinct], kind="stable")]
        rows = every.rows[distinct]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return self._joined([every], distinct[(ranks > 0) & (ranks <= limit)])

    def _joined(self, parts: list[Pairs], chosen: np.ndarray | slice) -> Pairs:
        def column(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])[chosen]

        keys = column("observations"), column("actions")
        partners = column("partner_observations"), column("partner_actions")
        rows = None if parts[0].rows is None else column("rows")
        return self._pairs(keys, partners, column("scores"), rows)

    def _pairs_of(self, matches: Matches | None) -> Pairs:
        none = np.zeros(0, np.int64)
        firsts, seconds, scores = matches or (none, none, np.zeros(0))
        return self._pairs(self._keys(firsts), self._keys(seconds), scores)

    def _keys(self, numbers: np.ndarray) -> Keys:
        return self.observations[self.states.take(numbers)], self.actions.take(numbers)

    def _pairs(
        self, keys: Keys, partners: Keys, scores: np.ndarray, rows: np.ndarray | None = None
    ) -> Pairs:
        return Pairs(*keys, *partners, scores, rows, self.action_start, self.number)
