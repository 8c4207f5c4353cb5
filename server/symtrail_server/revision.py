"""What one refresh found, frozen, and the batches of pairs that are cut from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from symtrail.backend import Keys
from symtrail.group import Group
from symtrail.values import Pairs
from symtrail_server.counts.keys import as_words
from symtrail_server.pairs.images import first_distinct
from symtrail_server.pairs.matches import Cursor, Matches
from symtrail_server.pairs.notes import NO_STEPS
from symtrail_server.pairs.rules import Served

_REDRAWS = 16
_NO_MATCHES = Matches(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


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
        group, found = self._imaging if len(self.states) else None, self.served.pairs
        if not group:
            return self._pairs_of(found.sample(count, random) if found else None)
        parts = self._moved(group, random.binomial(count, 0.5) if self.n_pairs else count, random)
        if found and self.n_pairs:
            firsts, seconds, scores = found.sample(count - sum(len(p[0]) for p in parts), random)
            parts.append((firsts, *self._keys(seconds), scores))
        order = random.permutation(sum(len(part[0]) for part in parts))
        numbers, observations, actions, scores = (
            np.concatenate(column).take(order, axis=0) for column in zip(*parts, strict=True)
        )
        return self._pairs(self._keys(numbers), (observations, actions), scores)

    def partners(
        self, keys: Keys, number: Callable[[Keys], np.ndarray], limit: int, turn: int
    ) -> Pairs:
        """`number` finds key numbers."""
        rows, found, scores = _NO_MATCHES
        if self.served.pairs:
            rows, found, scores = self.served.pairs.partners(number(keys), limit, turn)
        partners = self._keys(found)
        if group := self._imaging:
            # The identity goes first, so that an image equal to its key counts as a repeat.
            elements = range(1, min(len(group), 2 * limit + 1))
            images = [keys, *(self._image(group, g, keys) for g in elements)]
            observations, actions = map(np.concatenate, zip(*images, partners, strict=True))
            n_keys = len(keys[1])
            rows, chosen = first_distinct(as_words(observations), actions, n_keys, rows, limit)
            scores = np.concatenate([np.ones(len(images) * n_keys), scores]).take(chosen)
            partners = observations.take(chosen, axis=0), actions.take(chosen)
        return self._pairs((keys[0].take(rows, axis=0), keys[1].take(rows)), partners, scores, rows)

    @property
    def _imaging(self) -> Group | None:
        return self.group if self.serves_images else None

    def _moved(self, group: Group, count: int, random: np.random.Generator) -> list[tuple]:
        """Columns of random key numbers, their images under random elements, and scores."""
        parts = []
        for _ in range(_REDRAWS):  # a key that an element leaves in place makes no pair
            numbers = random.integers(len(self.states), size=count)
            keys, (observations, actions) = self._keys(numbers), self._keys(numbers)
            shares = random.multinomial(count, [1 / (len(group) - 1)] * (len(group) - 1))
            for g, (start, stop) in enumerate(pairwise([0, *accumulate(shares.tolist())]), 1):
                if start < stop:
                    some = keys[0][start:stop], keys[1][start:stop]
                    observations[start:stop], actions[start:stop] = self._image(group, g, some)
            moved = (actions != keys[1]) | (observations != keys[0]).any(axis=1)
            columns = numbers, observations, actions, np.ones(count)
            count -= int(np.count_nonzero(moved))
            parts.append(tuple(column[moved] for column in columns) if count else columns)
            if not count:
                break
        return parts

    def _image(self, group: Group, g: int, keys: Keys) -> Keys:
        observations, actions = keys
        moved = (group.action_permutations[g] + self.action_start).take(actions - self.action_start)
        return group.map_rows(g, observations).astype(observations.dtype, copy=False), moved

    def _pairs_of(self, matches: Matches | None) -> Pairs:
        firsts, seconds, scores = matches or _NO_MATCHES
        return self._pairs(self._keys(firsts), self._keys(seconds), scores)

    def _keys(self, numbers: np.ndarray) -> Keys:
        states, observations = self.states.take(numbers), self.observations
        # `take` is several times faster, but would first copy all rows that aren't contiguous.
        rows = (
            observations.take(states, axis=0)
            if observations.flags.c_contiguous
            else observations[states]
        )
        return rows, self.actions.take(numbers)

    def _pairs(
        self, keys: Keys, partners: Keys, scores: np.ndarray, rows: np.ndarray | None = None
    ) -> Pairs:
        return Pairs(*keys, *partners, scores, rows, self.action_start, self.number)
