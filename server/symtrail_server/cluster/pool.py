"""The Backend of a stateless front end: it passes each call to the shard that owns the name."""

import itertools
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partialmethod
from typing import Any

import ray
from gymnasium import spaces

from symtrail.errors import (
    InvalidInputError,
    LimitError,
    NotFoundError,
    SymtrailError,
    UnavailableError,
)
from symtrail.settings import Declaration, checked_name
from symtrail_server.cluster import actors
from symtrail_server.cluster.directory import HEAD, Directory, live_disks
from symtrail_server.cluster.shard import Place, Shard, packed
from symtrail_server.hosted import Readings

_SLOW_SECONDS = 600.0
_SURVEY_SECONDS = 3.0
_REMEMBERED_NAMES = 100_000


class RayPool:
    """`data_dir` is a path on every node. `limits` hold for each shard that this pool starts."""

    def __init__(self, address: str, data_dir: str, limits: Mapping[str, Any]) -> None:
        try:
            ray.init(address, namespace=actors.NAMESPACE, log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise UnavailableError(f"can't join the Ray cluster at {address}: {error}") from None
        self._data_dir, self._limits = data_dir, limits
        self._directory = actors.named(Directory, "directory", HEAD, data_dir)
        self._places: dict[str, Place] = {}
        self._shards: dict[Place, Any] = {}

    def open(
        self,
        name: str,
        observation_space: spaces.Space | None,
        action_space: spaces.Space | None,
        settings: Mapping[str, Any],
    ) -> Declaration:
        creating = observation_space is not None and action_space is not None
        self._place(name, creating)
        try:
            declaration = self._slowly("open", name, observation_space, action_space, settings)
        except (InvalidInputError, LimitError, NotFoundError):
            with suppress(SymtrailError):
                if name not in self._call_at(self._place(name), "names"):
                    self._ask_directory("note", name, False)
            raise
        if creating:
            self._ask_directory("note", name, True)
        return declaration

    def names(self) -> list[str]:
        remembered = self._ask_directory("shards")
        return sorted(itertools.chain(*(remembered | self._survey(remembered, "names")).values()))

    def delete(self, name: str) -> None:
        self._call("delete", name)
        with suppress(UnavailableError):
            self._ask_directory("note", name, False)

    def recover(self) -> None:
        """Waits for the directory, and for the shards of live nodes to load their detectors."""
        while True:
            with suppress(UnavailableError):
                self._survey(self._ask_directory("shards"), "recover", _SLOW_SECONDS)
                return
            time.sleep(_SURVEY_SECONDS)

    def readings(self) -> Readings:
        """The whole cluster's."""
        remembered = {}
        with suppress(UnavailableError):
            remembered = self._ask_directory("shards", seconds=_SURVEY_SECONDS)
        answers = self._survey(remembered, "readings")
        away = sum(len(names) for place, names in remembered.items() if place not in answers)
        each = answers.values()
        return Readings(
            detectors=[detector for one in each for detector in one.detectors],
            unavailable_detectors=away + sum(one.unavailable_detectors for one in each),
            store_bytes=sum(one.store_bytes for one in each),
            disk_free_bytes=min((one.disk_free_bytes for one in each), default=None),
        )

    def close(self) -> None:
        ray.shutdown()

    def _call(self, method: str, name: str, *arguments: Any) -> Any:
        return self._call_at(self._place(name), method, name, *arguments)

    def _slowly(self, method: str, name: str, *arguments: Any) -> Any:
        """For calls that may be long work. A node that is away mustn't make them wait as long."""
        place = self._place(name)
        self._call_at(place, "names")
        return self._call_at(place, method, name, *arguments, seconds=_SLOW_SECONDS)

    configure = partialmethod(_slowly, "configure")
    refresh = partialmethod(_slowly, "refresh")
    list_pairs = partialmethod(_slowly, "list_pairs")
    check = partialmethod(_slowly, "check")
    ingest = partialmethod(_call, "ingest")
    similarity = partialmethod(_call, "similarity")
    keys = partialmethod(_call, "keys")
    sample_pairs = partialmethod(_call, "sample_pairs")
    partners = partialmethod(_call, "partners")
    group = partialmethod(_call, "group")
    info = partialmethod(_call, "info")
    list_episodes = partialmethod(_call, "list_episodes")

    def _call_at(self, place: Place, *call: Any, seconds: float = actors.CALL_SECONDS) -> Any:
        whom = f"shard {place.slot} on {place.disk}"
        return actors.answer(self._shard(place).call.remote(*packed(*call)), whom, seconds)

    def _survey(
        self, places: Iterable[Place], method: str, seconds: float = _SURVEY_SECONDS
    ) -> dict[Place, Any]:
        """The answers of the shards that give one in time."""
        live = live_disks()
        calls = {p: self._shard(p).call.remote(*packed(method)) for p in places if p.disk in live}
        answers, deadline = {}, time.monotonic() + seconds
        for place, call in calls.items():
            with suppress(SymtrailError):
                answers[place] = actors.answer(call, "", max(deadline - time.monotonic(), 0.01))
        return answers

    def _place(self, name: str, create: bool = False) -> Place:
        place = self._places.get(name) or self._ask_directory("find", checked_name(name), create)
        if place is None:
            raise NotFoundError(f"there is no detector {name!r}; give both spaces to create it")
        if len(self._places) > _REMEMBERED_NAMES:
            self._places = {}
        self._places[name] = place
        return place

    def _shard(self, place: Place) -> Any:
        if place not in self._shards:
            name, folder = f"{place.disk}/{place.slot}", place.folder(self._data_dir)
            self._shards[place] = actors.named(Shard, name, place.disk, folder, self._limits)
        return self._shards[place]

    def _ask_directory(
        self, method: str, *arguments: Any, seconds: float = actors.CALL_SECONDS
    ) -> Any:
        call = getattr(self._directory, method).remote(*arguments)
        return actors.answer(call, "the directory on Ray's head node", seconds)
