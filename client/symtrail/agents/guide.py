"""A learner's link to its detector: which group to obey now, and which pairs to use."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from gymnasium import spaces

from symtrail.client import Client, connect
from symtrail.detector import Detector
from symtrail.errors import InvalidInputError, UnavailableError
from symtrail.group import Group, Verdict
from symtrail.settings import unique_name

# A larger group would cost more in layers or in passes than it saves. Its images serve as pairs.
MAX_GROUP_ORDER = 64
_FIRST_CHECK = 200
_CHECK_GROWTH = 1.25


class Guide:
    """Opens its detector on first use, so that a loaded learner connects only if it trains.

    Args:
        server: An address, a client that the caller keeps, or None for an engine in this process.
        name: The detector's; None picks one that no other run has.
        held: A group to obey before any is confirmed. It is dropped if transitions reject it.
        declared: Whether `held` is the user's, and so stays when the detector confirms another.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        server: str | Client | None,
        name: str | None,
        settings: Mapping[str, Any],
        held: Group | None = None,
        declared: bool = False,
    ) -> None:
        if not isinstance(server, str | Client | None):
            raise InvalidInputError(f"server must be 'HOST:PORT' or a Client, not {server!r}")
        self.name = unique_name("learner") if name is None else name
        self._spaces, self._settings = (observation_space, action_space), settings
        self._address = server if isinstance(server, str) else None
        self._owns_client = not isinstance(server, Client)
        self._client = server if isinstance(server, Client) else None
        self._held, self._declared = held, declared
        self._first_step: int | None = None
        self._next_check = float(_FIRST_CHECK)

    @cached_property
    def detector(self) -> Detector:
        self._client = self._client or connect(self._address)
        return self._client.detector(self.name, *self._spaces, **self._settings)

    def group(self, steps: int) -> Group | None:
        """The group to obey after the learner's first `steps` steps."""
        if self._first_step is None:
            self._first_step = steps
        if self._held and steps - self._first_step >= self._next_check:
            self._next_check = (steps - self._first_step) * _CHECK_GROWTH
            self._check(self._held)
        if self._held and self._declared:
            return self._held
        confirmed = self.detector.group()
        if confirmed is None or len(confirmed) > MAX_GROUP_ORDER:
            return self._held
        if self._held and confirmed <= self._held and confirmed != self._held:
            return self._held  # a young detector has found a part of it so far
        self._held = None
        return confirmed

    def candidate(self) -> Group | None:
        """A group worth trying out, which may be the confirmed one."""
        candidate = None if self._held else self.detector.candidate()
        return candidate if candidate and len(candidate) <= MAX_GROUP_ORDER else None

    def close(self) -> None:
        """Closes the connection, unless it is the caller's."""
        if self._client and self._owns_client:
            # The outage has had its warning, and the learner has lost nothing by it.
            with suppress(UnavailableError):
                self._client.close()

    def _check(self, group: Group) -> None:
        if self._client and self._client.outage.error:
            return  # a check flushes, so it would hold up training until its deadline
        with suppress(UnavailableError):
            check = self.detector.check(group)
            if check.verdict == Verdict.REJECTED:
                self._held = None
                warnings.warn(
                    f"the transitions reject the group ({group}), so the learner drops it: "
                    f"{check.reason}",
                    stacklevel=2,
                )


def with_own_settings(given: Mapping[str, Any] | None, **own: Any) -> dict[str, Any]:
    """The user's detector settings, joined by those that the learner dictates."""
    settings = dict(given or {})
    for name, value in own.items():
        if settings.setdefault(name, value) != value:
            raise InvalidInputError(
                f"detector_settings has {name}={settings[name]!r}, but the learner's is {value!r}"
            )
    return settings
