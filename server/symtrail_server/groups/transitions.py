"""Sampled steps, arranged for the tests."""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from symtrail_server.groups.frame import ROUNDING, Frame, StateMap
from symtrail_server.groups.sample import MAX_REWARD_LEVELS, Sample

BLOCK_STEPS = 8  # neighbouring steps are not independent, so they count as one witness
MANY_EVENTS = 12

_OUTLIER_SPANS = 2
_REPEATING = 0.5
_LATTICE_POINTS = 1024
_FEW_STATES = 0.1


@dataclass(frozen=True, eq=False)
class Event:
    """The steps at which something out of the ordinary happened."""

    name: str
    steps: np.ndarray
    needs_evidence: bool = True


class Transitions:
    """Steps in time order, each from `states[source]` to `states[target]`.

    The first `fair` steps were picked without looking at their outcome; the rest are rare events.
    """

    def __init__(self, frame: Frame, sample: Sample, most: int) -> None:
        self.frame = frame
        parts = [sample.spread, sample.recent, sample.rare]
        joined = {
            name: np.concatenate([part[name] for part in parts])
            for name in ("time", "action", "reward", "terminated")
        }
        spread, fair = len(sample.spread), len(sample.spread) + len(sample.recent)
        chosen = np.random.default_rng(sample.steps).permutation(spread)[:most]
        chosen = np.append(chosen, np.arange(spread, len(joined["time"])))
        chosen = chosen[np.unique(joined["time"][chosen], return_index=True)[1]]
        self.fair = int((chosen < fair).sum())
        chosen = chosen[np.argsort(chosen >= fair, kind="stable")]
        self.time = joined["time"][chosen]
        self.ages = self.time.max() - self.time
        self.actions = joined["action"][chosen].astype(np.int64)
        self.rewards = joined["reward"][chosen].astype(np.float64)
        self.terminated = joined["terminated"][chosen]
        self.reward_resolution = 16 * ROUNDING * abs(self.rewards).max() + 1e-30

        starts = np.cumsum([0, *map(len, parts)])
        rows = np.empty((len(chosen), 2, frame.layout.width), frame.layout.dtype)
        for part, start, stop in zip(parts, starts, starts[1:], strict=False):
            within = (start <= chosen) & (chosen < stop)
            rows[within] = part["rows"][chosen[within] - start]
        keys = _keys(rows)
        self._ids = dict(zip(dict.fromkeys(keys), count()))
        ids = np.fromiter(map(self._ids.__getitem__, keys), np.int64, len(keys))
        self.source, self.target = ids[0::2], ids[1::2]
        layout = frame.layout
        self.states = np.frombuffer(b"".join(self._ids), layout.dtype).reshape(-1, layout.width)
        self._zero = layout.dtype.type(0)  # adding it turns −0 into 0
        self.coordinates = frame.coordinates(self.states)
        self.resolution = frame.resolution(self.coordinates)
        self.spread = np.maximum(self.coordinates.std(axis=0), self.resolution)
        self.varies = np.ptp(self.coordinates, axis=0) > self.resolution

    @property
    def repeats(self) -> bool:
        """Whether most steps start from a state that recurs, and states lie on a lattice.

        A walk with exact steps from a random start recurs as well, but its images never do.
        """
        sources = self.source[: self.fair]
        if (np.bincount(sources)[sources] > 1).mean() < _REPEATING:
            return False
        gaps = np.diff(np.sort(self.coordinates, axis=0), axis=0)
        finest = np.where(gaps > self.resolution, gaps, np.inf).min(axis=0, initial=np.inf)
        even = (gaps.sum(axis=0) <= _LATTICE_POINTS * finest).all()
        return bool(even or len(self.states) < _FEW_STATES * self.fair)

    @cached_property
    def blocks(self) -> np.ndarray:
        return self.time // BLOCK_STEPS

    @cached_property
    def reward_levels(self) -> np.ndarray:
        """Each step's reward as a rank among the distinct rewards, ignoring rounding."""
        values, index = np.unique(self.rewards, return_inverse=True)
        return np.cumsum(np.diff(values, prepend=values[0]) > self.reward_resolution)[index]

    @cached_property
    def events(self) -> list[Event]:
        """Termination, and each reward that stands apart from the most common ones."""
        events = [Event("termination", self.terminated)]
        counts = np.bincount(self.reward_levels)
        if len(counts) <= MAX_REWARD_LEVELS:
            for level in np.argsort(-counts, kind="stable")[1:]:
                steps = self.reward_levels == level
                events.append(Event(f"a reward of {self.rewards[steps][0]:g}", steps))
        else:
            low, high = np.quantile(self.rewards[: self.fair], [0.05, 0.95])
            # A reward that varies all the time is already tested at every step.
            margin = _OUTLIER_SPANS * (high - low) + self.reward_resolution
            events.append(Event("an unusually high reward", self.rewards > high + margin, False))
            events.append(Event("an unusually low reward", self.rewards < low - margin, False))
        distinct = {event.steps.tobytes(): event for event in reversed(events)}
        return [event for event in distinct.values() if 0 < event.steps.sum() < len(event.steps)]

    @cached_property
    def outcome_resolution(self) -> np.ndarray:
        return np.append(2 * self.resolution, [self.reward_resolution, ROUNDING])

    def outcomes(self, steps: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
        """Per step: the change in each of the states' `coordinates`, the reward, termination."""
        change = coordinates[self.target[steps]] - coordinates[self.source[steps]]
        return np.column_stack([change, self.rewards[steps], self.terminated[steps]])

    def outcome_name(self, column: int) -> str:
        width = self.coordinates.shape[1]
        if column < width:
            return f"the change in {self.frame.name(column)}"
        return "the reward" if column == width else "termination"

    def mapped_coordinates(self, state_map: StateMap) -> np.ndarray:
        return self.frame.coordinates(state_map(self.states))

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Each row's index in `states`, or −1 if it was never seen."""
        if rows.dtype != self.states.dtype or not self.frame.images:
            rows = self._snapped(rows)
        usable = np.isfinite(rows).all(axis=1)
        rows = np.where(usable[:, None], rows, 0).astype(self.states.dtype, order="C")
        keys = _keys(rows + self._zero)
        return np.where(usable, [self._ids.get(key, -1) for key in keys], -1)

    def _snapped(self, rows: np.ndarray) -> np.ndarray:
        """Undoes an affine map's rounding: a number becomes the seen value next to it, or NaN."""
        snapped = np.empty(rows.shape)
        for feature, (values, midpoints, tolerance) in enumerate(self._seen_values):
            nearest = values[np.searchsorted(midpoints, rows[:, feature])]
            close = abs(nearest - rows[:, feature]) <= tolerance
            snapped[:, feature] = np.where(close, nearest, np.nan)
        return snapped

    @cached_property
    def _seen_values(self) -> list[tuple[np.ndarray, np.ndarray, float]]:
        columns = [np.unique(column).astype(np.float64) for column in self.states.T]
        rounding = ROUNDING * self.frame.layout.is_float
        return [
            (values, (values[1:] + values[:-1]) / 2, 4 * share * abs(values).max())
            for values, share in zip(columns, rounding, strict=True)
        ]


def _keys(rows: np.ndarray) -> list[bytes]:
    keys = rows.view(f"V{rows.shape[-1] * rows.itemsize}")
    return keys.astype(object).ravel().tolist()
