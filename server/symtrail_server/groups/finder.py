"""Decides when to search and when to retest, and remembers what was confirmed or retracted."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces

from symtrail.errors import InvalidInputError
from symtrail.group import Check, Evidence, Group, Verdict
from symtrail.group_file import ARRAY_NAMES
from symtrail.spaces import Layout
from symtrail_server.groups.backlog import Steps
from symtrail_server.groups.frame import Element, Frame, generated
from symtrail_server.groups.objection import Trial
from symtrail_server.groups.sample import MAX_BYTES, Sample, Sampler

if TYPE_CHECKING:
    from symtrail_server.groups.judge import Judge

MIN_STEPS = 200
CANDIDATE_STEPS = range(40, 20_000)  # one that can't earn confirmation by then is offered no more
RETEST_STEPS = 400
BAR_GROWTH = 2  # a retracted element may return once the run is this many times as long

_ALARM_STEPS = 50  # the least gap between retests that a record reward triggers
_EARLY_GROWTH = 1.25
_TRUSTED_STEPS = 1000  # a rejection on fewer may be the fault of a poor model
_SEARCH_WANTED = -1
_MAX_CHECKED_ELEMENTS = 16
_NEVER_VARIED = "reward and termination have never varied, so any symmetric dynamics would pass"
_TOO_FEW = f"fewer than {MIN_STEPS} steps are recorded"


@dataclass(frozen=True)
class Finding:
    """The confirmed group, never the trivial one; or None, and the reason in words."""

    group: Group | None
    reason: str
    candidate: Group | None = None
    """A larger group that the steps favour so far, but don't confirm."""


@dataclass(frozen=True)
class _Memory:
    """What inference carries from one sample to the next. It is replaced, never changed."""

    finding: Finding
    searched: int = 0
    hopeful: bool = False
    valid_from: int = 0
    barred: tuple[tuple[Group, int], ...] = ()
    rejected: Mapping[bytes, tuple[Trial, int]] = field(default_factory=dict)
    """Trials not worth repeating before that step. They only save time, and aren't stored."""


class GroupFinder:
    """Finds and keeps testing the symmetry group of one detector's steps.

    `observe`, `snapshot`, `sample`, `state` and `restore` need the caller's lock. `infer` (one at a
    time) and `check` work on a sample and need none. The same calls give the same results.
    """

    def __init__(self, layout: Layout, n_actions: int, max_bytes: int = MAX_BYTES) -> None:
        self._frame = Frame(layout, n_actions)
        self._obstacle = self._frame.obstacle
        self._sampler = Sampler(layout, max_bytes)
        self._memory = _Memory(Finding(None, self._obstacle or _TOO_FEW))
        self._sampled_at = 0
        self._searched_at = 0
        self._varied_at = 0
        self._alarmed = False

    @property
    def finding(self) -> Finding:
        """The result of the latest inference, also after `restore`."""
        return self._memory.finding

    @property
    def nbytes(self) -> int:
        return self._sampler.nbytes

    @property
    def due(self) -> bool:
        """Whether an inference is worth running now."""
        steps = self._sampler.steps
        if self._search_due:
            return True
        wait = _ALARM_STEPS if self._alarmed else RETEST_STEPS
        return self.finding.group is not None and steps >= self._sampled_at + wait

    @property
    def _search_due(self) -> bool:
        """Searches grow rarer as the run grows, counted from when there was something to learn."""
        memory, sampler, last = self._memory, self._sampler, self._searched_at
        if sampler.steps < MIN_STEPS:
            return sampler.steps >= max(CANDIDATE_STEPS.start, _EARLY_GROWTH * last)
        if last < MIN_STEPS or memory.searched == _SEARCH_WANTED:
            return True
        if memory.finding.candidate and self._alarmed:
            return sampler.steps >= last + _ALARM_STEPS
        if memory.hopeful and sampler.varied:
            growth = 0.25
        else:
            growth = 0.5 if sampler.varied and not memory.finding.group else 1.0
        gap = max(
            growth * (last - max(self._varied_at, memory.valid_from)),
            MIN_STEPS / 2,
            min(last / 50, 500),
        )
        return sampler.steps >= last + gap

    def observe(
        self,
        observations: np.ndarray,
        step_rows: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
    ) -> None:
        """Takes checked steps; step i leads from row `step_rows[i]` to the row after it."""
        if self._obstacle or not len(actions):
            return
        sampler = self._sampler
        varied, (low, high) = sampler.varied, sampler.reward_range
        sampler.add(Steps(observations, step_rows, actions, rewards, terminated))
        if sampler.varied and not varied:
            self._varied_at = sampler.steps - len(actions)
            self._searched_at = 0
        elif varied:
            self._alarmed |= sampler.reward_range[1] - sampler.reward_range[0] > 1.1 * (high - low)

    def sample(self) -> Sample:
        """A sample for `check`, which leaves `due` as it is."""
        return self._sampler.sample(search=True)

    def snapshot(self) -> Sample:
        """A sample for `infer`, which resets `due`. Taken early, it asks for a full search."""
        steps = self._sampler.steps
        sample = self._sampler.sample(search=self._search_due or not self.due)
        if sample.search:
            self._searched_at = steps
        self._sampled_at, self._alarmed = steps, False
        return sample

    def infer(self, sample: Sample) -> Finding:
        """Retests the confirmed group, and searches for more if the sample asks for that."""
        memory = self._memory
        if sample.steps < CANDIDATE_STEPS.start or sample.steps == memory.searched:
            return memory.finding
        if sample.steps < MIN_STEPS:
            finding = replace(memory.finding, candidate=self._judge(sample).candidate(None, []))
            self._memory = replace(memory, finding=finding)
            return finding
        if sample.steps < memory.valid_from + MIN_STEPS:
            self._memory = replace(memory, searched=sample.steps)
            return memory.finding
        memory = replace(memory, barred=tuple(b for b in memory.barred if sample.steps < b[1]))
        judge = self._judge(sample, quick=not sample.search)
        # A quick retest only raises the alarm; all of the sample decides.
        if not sample.search and _is_alarming(judge, memory.finding.group):
            judge = self._judge(sample)
            memory = _retested(memory, judge, sample)
        elif sample.search:
            memory = _retested(memory, judge, sample)
        if sample.search and memory.valid_from == self._memory.valid_from:
            memory = _extended(memory, judge, sample)
        if group := memory.finding.group:
            evidence = judge.evidence(list(judge.trials(group, group.generators).values()))
            finding = replace(memory.finding, group=group.with_evidence(evidence), reason="")
            memory = replace(memory, finding=finding)
        self._memory = memory
        return memory.finding

    def check(self, sample: Sample, group: Group) -> Check:
        """Tests a declared group. Raises if it does not fit the spaces."""
        group = group.bind(self._frame.layout, spaces.Discrete(self._frame.n_actions))
        if len(group) == 1:
            return Check(Verdict.ACCEPTED, "the identity is a symmetry of every task")
        if sample.steps < self._memory.valid_from + MIN_STEPS:
            return Check(Verdict.UNDECIDED, self._obstacle or _TOO_FEW)
        judge = self._judge(sample)
        elements = {*group.generators, *range(1, min(len(group), _MAX_CHECKED_ELEMENTS))}
        trials = judge.trials(group, sorted(elements))
        evidence = judge.evidence(list(trials.values()))
        g = max(trials, key=lambda g: trials[g].worst)
        if not trials[g].doubted:
            g = next((g for g in group.generators if not trials[g].accepted), 0)
        if g:
            verdict = Verdict.REJECTED if trials[g].rejected else Verdict.UNDECIDED
            return Check(verdict, f"under ({group.describe(g)}), {trials[g].reason}", evidence)
        if not sample.varied:
            return Check(Verdict.UNDECIDED, _NEVER_VARIED, evidence)
        return Check(Verdict.ACCEPTED, str(evidence), evidence)

    def state(self) -> dict[str, np.ndarray]:
        """Everything that `restore` needs, as plain arrays."""
        memory = self._memory
        confirmed = memory.finding.group
        groups = {"group": confirmed, "candidate": memory.finding.candidate}
        groups |= {f"barred{index}": entry[0] for index, entry in enumerate(memory.barred)}
        header = {
            "reason": memory.finding.reason,
            "evidence": asdict(confirmed.evidence) if confirmed and confirmed.evidence else None,
            "searched": memory.searched,
            "hopeful": memory.hopeful,
            "valid_from": memory.valid_from,
            "barred_until": [until for _, until in memory.barred],
            "schedule": [self._sampled_at, self._searched_at, self._varied_at, self._alarmed],
        }
        return {
            **self._sampler.state(),
            "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
            **{
                f"{label}.{name}": array
                for label, group in groups.items()
                for name in ARRAY_NAMES
                if (array := getattr(group, name, None)) is not None
            },
        }

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Continues from `state()` of a finder with the same spaces."""

        def stored(label: str) -> Group:
            keys = {name: f"{label}.{name}" for name in ARRAY_NAMES}
            arrays = {name: state[key] for name, key in keys.items() if key in state}
            return Group(**arrays, evidence=None)

        try:
            header = json.loads(state["header"].tobytes())
            candidate = stored("candidate") if "candidate.action_permutations" in state else None
            finding = Finding(None, header["reason"], candidate)
            if header["evidence"]:
                group = stored("group").with_evidence(Evidence(**header["evidence"]))
                finding = replace(finding, group=group)
            ends = header["barred_until"]
            barred = tuple((stored(f"barred{index}"), until) for index, until in enumerate(ends))
            self._sampler.restore(state)
            self._sampled_at, self._searched_at, self._varied_at, self._alarmed = header["schedule"]
        except (LookupError, ValueError, TypeError) as error:
            raise InvalidInputError(f"not a group finder's state: {error!r}") from None
        self._memory = _Memory(
            finding, header["searched"], header["hopeful"], header["valid_from"], barred
        )

    def _judge(self, sample: Sample, quick: bool = False) -> "Judge":
        # SciPy takes a while to load, and many detectors never need it.
        from symtrail_server.groups.judge import Judge

        return Judge(self._frame, sample.since(self._memory.valid_from), quick)


def _is_alarming(judge: "Judge", group: Group | None) -> bool:
    trials = judge.trials(group, group.generators).values() if group else ()
    return any(trial.rejected for trial in trials) or judge.change() is not None


def _retested(memory: _Memory, judge: "Judge", sample: Sample) -> _Memory:
    group = memory.finding.group
    if group is None:
        return memory
    # Searches and alarms are few, so they can afford a lower bar than the many retests.
    trials = judge.trials(group, group.generators)
    broken = {g: trial for g, trial in trials.items() if trial.refuted}
    change = judge.change()
    if change:
        memory = replace(memory, valid_from=change.step, rejected={})
        reason = f"retracted: {change.outcome} contradicts earlier steps, so testing starts anew"
    elif broken:
        g, trial = next(iter(broken.items()))
        until = BAR_GROWTH * sample.steps
        barred = [(generated([Element.of(group, h)]), until) for h in broken]
        memory = replace(memory, barred=(*memory.barred, *barred))
        reason = f"retracted ({group.describe(g)}): {trial.worst.reason}"
    else:
        return memory
    # The next search shows which part of the group remains.
    return replace(memory, finding=Finding(None, reason), searched=_SEARCH_WANTED, hopeful=True)


def _extended(memory: _Memory, judge: "Judge", sample: Sample) -> _Memory:
    barred = [part for part, _ in memory.barred]
    kept = {name: entry for name, entry in memory.rejected.items() if sample.steps < entry[1]}
    judge.recall({name: trial for name, (trial, _) in kept.items()})
    group, reason, hopeful = judge.search(memory.finding.group, barred)
    candidate = judge.candidate(group, barred) if sample.steps in CANDIDATE_STEPS else None
    if group and not sample.varied:
        group, reason = None, f"a candidate ({group}) is withheld: {_NEVER_VARIED}"
    elif memory.barred:  # a retraction stays the most useful thing to report
        reason = memory.finding.reason or reason
    finding = Finding(group, reason, None if candidate is group else candidate)
    until = BAR_GROWTH * sample.steps
    rejected = {name: (trial, until) for name, trial in judge.rejections().items()} | kept
    memory = replace(memory, rejected=rejected if sample.steps >= _TRUSTED_STEPS else {})
    return replace(memory, finding=finding, searched=sample.steps, hopeful=hopeful)
