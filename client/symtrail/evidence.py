"""What recorded transitions say about a group."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Evidence:
    """How well a group's images of real transitions agreed with other real transitions.

    Attributes:
        method: "counts" where observations repeat, "regression" where they don't.
        steps: Steps recorded when the group was last tested.
        tested: Transitions whose images could be compared, for the least tested element.
        mismatch: The worst test statistic, as a share of the level that rejects; below 1 passes.
    """

    method: str
    steps: int
    tested: int
    mismatch: float

    def __str__(self) -> str:
        return (
            f"tested by {self.method} on {self.tested:,} transitions from {self.steps:,} steps; "
            f"the worst mismatch is {self.mismatch:.2f} of the level that rejects"
        )


class Verdict(StrEnum):
    """The three answers to whether a group is a symmetry of the task."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    UNDECIDED = "too little evidence"


@dataclass(frozen=True)
class Check:
    """The result of testing a declared group. True only if it was accepted."""

    verdict: Verdict
    reason: str
    evidence: Evidence | None = None

    def __bool__(self) -> bool:
        return self.verdict == Verdict.ACCEPTED

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"
