"""The boundary between the client and whatever holds the counts."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces

from symtrail.episodes import Batch
from symtrail.errors import InvalidInputError
from symtrail.group import Check, Group
from symtrail.settings import Declaration, checked_count
from symtrail.values import Info, Pairs, Similarity, Visits

DEFAULT_PARTNERS, MAX_PARTNERS = 8, 1024

Keys = tuple[np.ndarray, np.ndarray]
"""Observation rows and their actions."""


class Backend(Protocol):
    """Batch operations on named detectors. Observations are flat rows, in `Pairs` too.

    Every operation validates its input, and changes nothing if it raises.
    """

    def open(
        self,
        name: str,
        observation_space: spaces.Space | None,
        action_space: spaces.Space | None,
        settings: Mapping[str, Any],
    ) -> Declaration: ...

    def configure(self, name: str, settings: Mapping[str, Any]) -> Declaration: ...

    def names(self) -> list[str]: ...

    def delete(self, name: str) -> None: ...

    def ingest(self, name: str, batch: Batch) -> int:
        """The steps counted: none, if the writer has sent that sequence number or a later one."""

    def refresh(self, name: str) -> None: ...

    def similarity(self, name: str, keys: Keys, partners: Keys) -> Similarity: ...

    def keys(self, name: str, limit: int) -> Visits: ...

    def list_episodes(self, name: str, page_token: str) -> tuple[list[Batch], str]:
        """Stored batches, in pages like those of `list_pairs`."""

    def list_pairs(self, name: str, page_token: str) -> tuple[Pairs, str]:
        """One page and the next one's token. The first and the last token are empty."""

    def sample_pairs(self, name: str, count: int, seed: int | None) -> Pairs: ...

    def partners(self, name: str, keys: Keys, limit: int) -> Pairs: ...

    def group(self, name: str, candidate: bool = False) -> Group | None:
        """The confirmed group. With `candidate`, a larger and unconfirmed one goes first."""

    def check(self, name: str, group: Group) -> Check: ...

    def info(self, name: str) -> Info: ...

    def close(self) -> None: ...


def checked_keys(
    declaration: Declaration, observations: Any, actions: Any, prefix: str = "", *, flat: bool
) -> Keys:
    """Checked keys, from observations that are rows if `flat` and in the user's form if not."""
    to_rows = declaration.layout.check if flat else declaration.layout.flatten
    rows = to_rows(observations, f"{prefix}observations")
    actions = declaration.checked_actions(actions, f"{prefix}actions")
    if len(rows) != len(actions):
        raise InvalidInputError(f"{prefix}actions: got {len(actions)} for {len(rows)} observations")
    return rows, actions


def checked_draw(count: Any, seed: Any) -> tuple[int, int | None]:
    count = checked_count(count, "n", 0, 2**31 - 1)
    return count, None if seed is None else checked_count(seed, "seed", 0, 2**64 - 1)


def checked_key_limit(limit: Any) -> int:
    return checked_count(limit, "limit", 0, 2**31 - 1)


def checked_limit(limit: Any) -> int:
    return checked_count(limit, "limit", 1, MAX_PARTNERS)
