"""The handle through which a program feeds and asks one detector."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from symtrail import columns
from symtrail.backend import (
    DEFAULT_PARTNERS,
    checked_draw,
    checked_key_limit,
    checked_keys,
    checked_limit,
)
from symtrail.episodes import (
    TERMINATED,
    TRUNCATED,
    Batch,
    checked_batch,
    checked_endings,
    checked_steps,
)
from symtrail.errors import InvalidInputError, UnavailableError
from symtrail.group import Check, Group
from symtrail.recorder import Potential, Recorder, Track, VectorRecorder
from symtrail.settings import Declaration, Settings, checked_settings
from symtrail.values import Info, Pairs, Similarity, Visits
from symtrail.writer import Writer

if TYPE_CHECKING:
    from symtrail.client import Client

T = TypeVar("T")

# While the server is away, the learner may spend at most about this share of its time asking.
_PROBE_SHARE = 0.1


class Detector:
    """Made by `Client.detector`. It pickles as its client and its name."""

    def __init__(self, client: "Client", declaration: Declaration, writer: Writer) -> None:
        self.name = declaration.name
        self.observation_space = declaration.layout.space
        self.action_space = declaration.action_space
        self._client, self._backend = client, client.backend
        self._declaration, self._layout, self._writer = declaration, declaration.layout, writer
        # By whether it is a candidate: the backend's last group, and that bound to the spaces.
        self._groups: dict[bool, tuple[Group | None, Group | None]] = {}
        self._next_probe = 0.0

    def __reduce__(self) -> tuple:
        return type(self._client).detector, (self._client, self.name)

    @property
    def settings(self) -> Settings:
        return self._declaration.settings

    def configure(
        self,
        rule: str | None = None,
        threshold: float | None = None,
        min_visits: int | None = None,
        **fixed: Any,
    ) -> None:
        """Changes which pairs are served, with no new ingest. Other settings are fixed."""
        changes = {"rule": rule, "threshold": threshold, "min_visits": min_visits, **fixed}
        self.flush()
        self._declaration = self._backend.configure(self.name, checked_settings(changes))

    def add_episode(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        terminated: bool = False,
        potentials: Any = None,
    ) -> None:
        """Buffers T + 1 observations and potentials, and T actions and rewards."""
        if type(terminated) is not bool:
            terminated = bool(checked_endings(terminated, 1)[0])
        ending, writer = TERMINATED if terminated else TRUNCATED, self._writer
        if potentials is None and writer.add_if_plain(observations, actions, rewards, ending):
            return
        rows = self._layout.flatten(observations)
        writer.add_piece(
            checked_steps(self._declaration, rows, actions, rewards, potentials), ending
        )

    def add_episodes(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        lengths: Any,
        terminated: Any,
        potentials: Any = None,
    ) -> None:
        """The columns of `add_episode` for many episodes, laid end to end. All count, or none."""
        endings = checked_endings(terminated, len(columns.numbers(lengths, "lengths")))
        lookahead = self._declaration.lookahead
        batch = Batch(observations, actions, rewards, potentials, lengths, endings, lookahead)
        self._writer.add_batch(checked_batch(self._declaration, batch, flat=False))

    @overload
    def watch(self, env: VectorEnv, potential: Potential | None = None) -> VectorEnv: ...
    @overload
    def watch(self, env: gymnasium.Env, potential: Potential | None = None) -> gymnasium.Env: ...
    def watch(self, env: Any, potential: Potential | None = None) -> Any:
        """Wraps `env` so that its episodes are added. `potential` maps one observation to Θ."""

        def new_track() -> Track:
            track = Track(self._add_recorded, self._declaration.lookahead, potential)
            self._client.tracks[track] = self.name
            return track

        recorder: Recorder | VectorRecorder
        if isinstance(env, VectorEnv):
            recorder = VectorRecorder(env, new_track)
            self._declaration.require(env.single_observation_space, env.single_action_space, {})
        elif isinstance(env, gymnasium.Env):
            recorder = Recorder(env, new_track)
            self._declaration.require(env.observation_space, env.action_space, {})
        else:
            raise InvalidInputError(f"env must be a Gymnasium Env or VectorEnv, not {type(env)}")
        return recorder

    def flush(self) -> None:
        """Returns once all that was added is counted and stored."""
        self._writer.flush()

    def refresh(self) -> None:
        """Flushes, then returns once pairs and group reflect all of it."""
        self.flush()
        self._backend.refresh(self.name)

    def similarity(
        self, observations: Any, actions: Any, partner_observations: Any, partner_actions: Any
    ) -> Similarity:
        """Both scores for each pair of keys, exact on all that was added."""
        keys = checked_keys(self._declaration, observations, actions, flat=False)
        partners = checked_keys(
            self._declaration, partner_observations, partner_actions, "partner_", flat=False
        )
        self.flush()
        return self._backend.similarity(self.name, keys, partners)

    def keys(self, limit: int = 1000) -> Visits:
        """The `limit` most visited keys, in that order."""
        limit = checked_key_limit(limit)
        self.flush()
        found = self._backend.keys(self.name, limit)
        return replace(found, observations=self._layout.restore(found.observations))

    def pairs(self) -> Iterator[Pairs]:
        """Refreshes, then pages through each unordered pair of seen keys that the rule serves."""
        self.refresh()
        return self._pages(*self._backend.list_pairs(self.name, ""))

    def sample_pairs(self, n: int, seed: int | None = None) -> Pairs:
        """`n` pairs drawn with replacement, or none if there are none."""
        n, seed = checked_draw(n, seed)
        drawn = self._ask(lambda: self._backend.sample_pairs(self.name, n, seed), self._no_pairs)
        return self._restored(drawn)

    def partners(self, observations: Any, actions: Any, limit: int = DEFAULT_PARTNERS) -> Pairs:
        """Up to `limit` partners of each key, the group's images first."""
        keys = checked_keys(self._declaration, observations, actions, flat=False)
        limit = checked_limit(limit)
        found = self._ask(lambda: self._backend.partners(self.name, keys, limit), self._no_pairs)
        return self._restored(found)

    def group(self) -> Group | None:
        """The confirmed group, or None."""
        return self._group(candidate=False)

    def candidate(self) -> Group | None:
        """`group()`, enlarged by what the steps favour but don't confirm. It may be false."""
        return self._group(candidate=True)

    def check(self, group: Group) -> Check:
        """Tests a declared symmetry against the recorded transitions. True only if accepted."""
        if not isinstance(group, Group):
            raise InvalidInputError(f"group must be a symtrail.Group, not {type(group)}")
        self.flush()
        return self._backend.check(self.name, group)

    def info(self) -> Info:
        self.flush()
        return self._backend.info(self.name)

    def _add_recorded(
        self, observations: list, actions: list, rewards: list, potentials: list | None, ending: int
    ) -> None:
        rows = self._layout.flatten(observations)
        steps = checked_steps(self._declaration, rows, actions, rewards, potentials)
        try:
            self._writer.add_piece(steps, ending)
        except UnavailableError:
            # Training must outlive the server. The next flush reports the loss.
            self._writer.lost_steps += len(actions)

    def _ask(self, read: Callable[[], T], fallback: Callable[[], T]) -> T:
        """A read from inside a training loop, which goes on while the server is away."""
        self._writer.catch_up()
        outage, started = self._client.outage, time.monotonic()
        if outage.error and started < self._next_probe:
            return fallback()
        try:
            answer = read()
        except UnavailableError as error:
            outage.begin(error)
            self._next_probe = started + (time.monotonic() - started) / _PROBE_SHARE
            return fallback()
        outage.end()
        return answer

    def _group(self, candidate: bool) -> Group | None:
        last, bound = self._groups.get(candidate, (None, None))
        # While the server is away nothing would refute a candidate, so none is kept.
        kept = None if candidate else last
        group = self._ask(lambda: self._backend.group(self.name, candidate), lambda: kept)
        if group is not last:
            bound = group and group.bind(self._layout, self.action_space)
            self._groups[candidate] = group, bound
        return bound

    def _pages(self, page: Pairs, token: str) -> Iterator[Pairs]:
        while True:
            if len(page):
                yield self._restored(page)
            if not token:
                return
            page, token = self._backend.list_pairs(self.name, token)

    def _no_pairs(self) -> Pairs:
        rows, none = np.empty((0, self._layout.width), self._layout.dtype), np.empty(0, np.int64)
        return Pairs(rows, none, rows, none, np.empty(0), none)

    def _restored(self, pairs: Pairs) -> Pairs:
        restore = self._layout.restore
        return Pairs(
            restore(pairs.observations),
            pairs.actions,
            restore(pairs.partner_observations),
            pairs.partner_actions,
            pairs.scores,
            pairs.rows,
            self._declaration.action_start,
            pairs.revision,
        )
