"""Tests events that happen exactly when a feature passes a limit, such as leaving a track.

Statistics on neighbours would need thousands of events to see that one limit is a little closer
than its mirror image. But where a few limits explain every event, one counterexample is enough.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symtrail_server.groups.objection import DOUBT, REJECTION, Objection
from symtrail_server.groups.transitions import MANY_EVENTS, Event, Transitions

_MAX_LIMITS = 4
_EVENTS_PER_LIMIT = 3  # fewer, and limits could be drawn around any events
_SETTLED_STEPS = 1400  # older steps than this precede any change that a window could show
_WINDOWS = (300, 600, 900)  # latest steps, in which a limit may be new


@dataclass(frozen=True, eq=False)
class _Limit:
    """Equally good rules "this column is at least this value", which hold in `window`."""

    columns: np.ndarray
    values: np.ndarray
    window: np.ndarray
    convincing: bool


class LimitTests:
    """The limits behind one event. A column is ± a coordinate, after or before the step."""

    def __init__(self, data: Transitions, event: Event) -> None:
        self._data, self._event = data, event
        self._columns = self._columns_of(data.coordinates)
        self._margin = np.tile(2 * data.resolution, 4)
        self._limits = self._find(np.ones(len(data.time), bool), expected=True)
        self.explains_event = bool(self._limits)
        if self._limits:
            return
        # Limits in a short window may be chance, unless they held before or the event is new.
        earlier = data.ages >= min(_SETTLED_STEPS, data.ages.max() // 2)
        count = event.steps[earlier].sum()
        had_limits = count >= MANY_EVENTS and bool(self._find(earlier, expected=False))
        if had_limits or not count:
            for length in _WINDOWS:
                self._limits += self._find(data.ages < length, expected=had_limits)

    def run(self, coordinates: np.ndarray) -> tuple[list[Objection], bool]:
        """Objections, and whether the main limit was seen to hold for the images as well."""
        if not self._limits:
            return [], False
        images = self._columns_of(coordinates)
        enough = self._event.steps.sum() >= _EVENTS_PER_LIMIT * len(self._limits)
        known = self.explains_event and enough and self._is_mirrored(self._limits[0], images)
        return list(self._objections(images)), bool(known)

    def _columns_of(self, coordinates: np.ndarray) -> np.ndarray:
        ends = np.hstack([coordinates[self._data.target], coordinates[self._data.source]])
        return np.hstack([ends, -ends])

    def _find(self, window: np.ndarray, expected: bool) -> list[_Limit]:
        happened = self._event.steps
        values = self._columns[happened & window]
        calm = self._columns[~happened & window]
        beyond = values > calm.max(axis=0, initial=-np.inf) + self._margin
        unexplained = np.ones(len(values), bool)
        rules: list[tuple[np.ndarray, np.ndarray]] = []
        while unexplained.any():
            best = beyond[:, beyond[unexplained].sum(axis=0).argmax()] & unexplained
            if len(rules) == _MAX_LIMITS or not best.any():
                return []
            columns = np.flatnonzero(beyond[best].all(axis=0))
            rules.append((columns, values[best][:, columns].min(axis=0)))
            unexplained &= ~best
        whole = bool(window.all())
        convincing = len(values) >= _EVENTS_PER_LIMIT * len(rules) or (
            len(rules) == 1 and (whole or len(values) > 1)
        )
        convincing |= expected and not whole
        return [_Limit(*rule, window, convincing) for rule in rules]

    def _is_mirrored(self, limit: _Limit, images: np.ndarray) -> bool:
        happened = self._event.steps
        calm = self._columns[~happened & limit.window][:, limit.columns]
        ours = images[happened & limit.window][:, limit.columns]
        return bool((ours > calm.max(axis=0, initial=-np.inf)).any())

    def _objections(self, images: np.ndarray) -> Iterator[Objection]:
        """Images of uneventful steps must not lie past a limit."""
        data, event = self._data, self._event
        events, whole = event.steps.sum(), self.explains_event
        for limit in self._limits:
            # A new limit that both sides share is no asymmetry, whatever older steps say.
            calm = ~event.steps & (limit.window if self._is_mirrored(limit, images) else True)
            past = images[calm][:, limit.columns] > limit.values + self._margin[limit.columns]
            count = past.sum(axis=0).min()
            sure = limit.convincing and count >= (2 if events >= MANY_EVENTS else 4)
            if sure or (count and events > _EVENTS_PER_LIMIT and (limit.convincing or whole)):
                name = data.frame.name(limit.columns[0] % len(data.spread))
                reason = f"{event.name} comes past a limit on {name}, but not past its image"
                yield Objection(1.5 * REJECTION if sure else DOUBT, reason)
