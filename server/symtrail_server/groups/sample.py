"""The bounded sample of steps that inference works on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symtrail.spaces import Layout
from symtrail_server.groups.backlog import Backlog, Steps

MAX_BYTES = 64 << 20
MAX_SPREAD_STEPS = 32_768
MIN_SPREAD_STEPS = 32
RECENT_STEPS = 1024
QUICK_STEPS = 896  # of the spread, in a retest
RARE_SHARE = 0.01
MAX_REWARD_LEVELS = 8

_RETEST_BYTES = 8 << 20
_SHORT = 16  # the recent steps and each kind of rare event get this fraction of the spread's room
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

_Take = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Sample:
    """Read-only copies of kept steps: records of time, rows, action, reward and terminated.

    Attributes:
        spread: Steps from the whole run, picked without looking at their outcome.
        recent: The latest steps.
        rare: The latest terminations and unusual rewards. Being picked by outcome, they may
            serve as counterexamples but not to estimate rates.
        steps: How many were recorded in all.
        varied: Whether the reward or termination has ever varied.
        search: Whether to look for new elements as well as retest the known ones.
    """

    spread: np.ndarray
    recent: np.ndarray
    rare: np.ndarray
    steps: int
    varied: bool
    search: bool

    def since(self, step: int) -> "Sample":
        """The same sample without the steps before `step`."""
        if not step:
            return self
        spread, recent, rare = (
            part[part["time"] >= step] for part in (self.spread, self.recent, self.rare)
        )
        return replace(self, spread=spread, recent=recent, rare=rare)


class Sampler:
    """Keeps the first steps, an ever thinner spread of the rest, the latest, and rare events."""

    def __init__(self, layout: Layout, max_bytes: int = MAX_BYTES) -> None:
        self._record = np.dtype(
            [
                ("time", np.int64),
                ("rows", layout.dtype, (2, layout.width)),
                ("action", np.int32),
                ("reward", np.float32),
                ("terminated", np.bool_),
            ],
            align=True,
        )
        fitting = max_bytes // self._record.itemsize * _SHORT // (_SHORT + 4)
        self._capacity = min(max(fitting, MIN_SPREAD_STEPS), MAX_SPREAD_STEPS)
        short = self._capacity // _SHORT
        self._rooms = {"spread": self._capacity, "recent": 2 * short, "ends": short, "odd": short}
        self._rooms["recent"] = min(self._rooms["recent"], RECENT_STEPS)
        self._kept = {name: np.zeros(0, self._record) for name in self._rooms}
        self._filled = dict.fromkeys(self._rooms, 0)
        self._backlog = Backlog()
        self._sampled = 0
        self.steps = 0
        self.terminations = 0
        self.reward_range = (np.inf, -np.inf)
        self._stride = 1
        self._next_spread = 0
        self._usual_rewards = np.zeros(0, np.float32)
        self._usual_range = np.array([-np.inf, np.inf], np.float32)
        self._usual_until = 64

    @property
    def varied(self) -> bool:
        return self.reward_range[0] < self.reward_range[1] or 0 < self.terminations < self.steps

    @property
    def nbytes(self) -> int:
        return self._backlog.nbytes + sum(kept.nbytes for kept in self._kept.values())

    def add(self, steps: Steps) -> None:
        """Takes a batch, and keeps no reference to it."""
        if not self._backlog.has_room_for(steps):
            self._catch_up()
        if self._backlog.has_room_for(steps):
            self._backlog.add(steps)
        else:
            self._pick(steps)
        rewards, (low, high) = steps.rewards, self.reward_range
        lowest, highest = rewards.item(rewards.argmin()), rewards.item(rewards.argmax())
        self.reward_range = (min(low, lowest), max(high, highest))
        self.terminations += int(np.count_nonzero(steps.terminated))
        self.steps += len(rewards)

    def _catch_up(self) -> None:
        if steps := self._backlog.drain():
            self._pick(steps)

    def _pick(self, batch: Steps) -> None:
        """Beyond two scans of rewards and flags, only the steps that are kept cost anything."""
        observations, step_rows, actions, rewards, terminated = batch
        count = len(actions)

        def take(steps: np.ndarray) -> np.ndarray:
            records = np.zeros(len(steps), self._record)
            records["time"] = self._sampled + steps
            records["rows"] = observations.take(step_rows[steps][:, None] + (0, 1), axis=0)
            records["rows"] += observations.dtype.type(0)  # turns −0 into 0
            records["action"] = actions[steps]
            records["reward"] = rewards[steps]
            records["terminated"] = terminated[steps]
            return records

        self._spread(take, self._sampled + count)
        self._push("recent", take, np.arange(max(count - self._rooms["recent"], 0), count))
        if self._sampled + count >= self._usual_until:
            self._learn_usual_rewards()
            self._usual_until = 2 * (self._sampled + count)
        self._push("ends", take, np.flatnonzero(terminated))
        self._push("odd", take, self._unusual(rewards))
        self._sampled += count

    def sample(self, search: bool) -> Sample:
        """A sample that is not for a search holds only part of a large spread."""
        self._catch_up()
        spread = self._held("spread")
        chosen = np.arange(len(spread))
        if not search and spread.nbytes > _RETEST_BYTES:
            count = max(QUICK_STEPS, _RETEST_BYTES // spread.itemsize)
            chosen = np.random.default_rng(self.steps).permutation(chosen)[:count]
        parts = [spread.take(chosen), self._held("recent").copy()]
        parts.append(np.concatenate([self._held("ends"), self._held("odd")], dtype=self._record))
        for part in parts:
            part.flags.writeable = False
        return Sample(parts[0], parts[1], parts[2], self.steps, self.varied, search)

    def state(self) -> dict[str, np.ndarray]:
        self._catch_up()
        counters = [self.steps, self.terminations, self._stride, self._next_spread]
        return {
            **{name: self._held(name).view(np.uint8).copy() for name in self._rooms},
            "counters": np.array([*counters, self._usual_until, *self._filled.values()]),
            "reward_range": np.array(self.reward_range),
            "usual_rewards": self._usual_rewards,
            "usual_range": self._usual_range,
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        counters = state["counters"].tolist()
        self.steps, self.terminations, self._stride, self._next_spread = counters[:4]
        self._backlog, self._sampled, self._usual_until = Backlog(), self.steps, counters[4]
        self._filled = dict(zip(self._rooms, counters[5:], strict=True))
        self._kept = {name: state[name].copy().view(self._record) for name in self._rooms}
        self.reward_range = tuple(state["reward_range"].tolist())
        self._usual_rewards, self._usual_range = state["usual_rewards"], state["usual_range"]

    def _held(self, name: str) -> np.ndarray:
        return self._kept[name][: self._filled[name]]

    def _push(self, name: str, take: _Take, steps: np.ndarray) -> None:
        """Appends to a ring, whose memory grows only as it fills."""
        if not len(steps):
            return
        room, filled = self._rooms[name], self._filled[name]
        steps = steps[-room:]
        if len(self._kept[name]) < min(filled + len(steps), room):
            grown = np.zeros(min(2 * (filled + len(steps)), room), self._record)
            grown[:filled] = self._held(name)
            self._kept[name] = grown
        # As plain bytes, because NumPy copies structured records field by field.
        ring, records = (
            part.view(np.uint8).reshape(len(part), -1) for part in (self._kept[name], take(steps))
        )
        head = records[: room - filled % room]
        ring[filled % room :][: len(head)] = head
        ring[: len(records) - len(head)] = records[len(head) :]
        self._filled[name] += len(steps)

    def _spread(self, take: _Take, end: int) -> None:
        """Keeps one step in each window of `_stride`, at a scrambled place to avoid aliasing."""
        while self._next_spread < end:
            if self._filled["spread"] == self._capacity:
                self._thin()
                continue
            first = self._next_spread // self._stride
            room = self._capacity - self._filled["spread"]
            times = self._picks(first, min(room, (end - 1) // self._stride - first + 1) + 1)
            taken = min(int(np.searchsorted(times, end)), room)
            self._push("spread", take, times[:taken] - self._sampled)
            self._next_spread = int(times[taken])

    def _picks(self, first_window: int, count: int) -> np.ndarray:
        windows = np.arange(first_window, first_window + count)
        scrambled = (windows.astype(np.uint64) * _GOLDEN >> np.uint64(24)).astype(np.int64)
        return windows * self._stride + scrambled % self._stride

    def _thin(self) -> None:
        # The first steps stay: a learner explores then, so they cover mirrored states best.
        first = self._capacity // 4
        later = np.arange(first, self._capacity - 1, 2)
        later += np.random.default_rng(self._stride).integers(2, size=len(later))
        spread = self._kept["spread"]
        spread[first : first + len(later)] = spread[later]
        self._filled["spread"] = first + len(later)
        self._stride *= 2
        self._next_spread = int(self._picks(self._next_spread // self._stride + 1, 1)[0])

    def _learn_usual_rewards(self) -> None:
        rewards = self._held("spread")["reward"]
        values, counts = np.unique(rewards, return_counts=True)
        common = counts >= RARE_SHARE * len(rewards)
        in_levels = common.sum() <= MAX_REWARD_LEVELS and counts[common].sum() > 0.9 * len(rewards)
        self._usual_rewards = values[common] if in_levels else values[:0]
        self._usual_range = np.quantile(rewards, [0.001, 0.999]).astype(np.float32)

    def _unusual(self, rewards: np.ndarray) -> np.ndarray:
        if len(self._usual_rewards):
            return np.flatnonzero((rewards != self._usual_rewards[:, None]).all(axis=0))
        return np.flatnonzero((rewards < self._usual_range[0]) | (rewards > self._usual_range[1]))
