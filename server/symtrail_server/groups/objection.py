"""One scale for every test's result."""

from collections.abc import Iterable
from dataclasses import dataclass

DOUBT = 0.5
STRONG_DOUBT = 0.75
REJECTION = 1.0


@dataclass(frozen=True, order=True)
class Objection:
    """How strongly a test speaks against an element.

    From `DOUBT` an element is not confirmed, and from `REJECTION` it is retracted. The gap between
    the two keeps a group from coming and going.
    """

    level: float
    reason: str = ""

    @classmethod
    def graded(cls, statistic: float, doubt: float, rejection: float, reason: str) -> "Objection":
        """Puts a statistic on the scale, given its own two thresholds."""
        if statistic < doubt:
            return cls(DOUBT * max(float(statistic), 0) / doubt, reason)
        excess = float(statistic - doubt) / (rejection - doubt)
        return cls(DOUBT + (REJECTION - DOUBT) * excess, reason)


@dataclass(frozen=True)
class Trial:
    """All tests of one element: the worst objection, and what evidence is missing, if any."""

    worst: Objection
    tested: int
    support: float
    """Compared steps whose image went the same way, less those whose image did not."""
    missing: str | None
    missing_event: str | None

    @property
    def rejected(self) -> bool:
        return self.worst.level >= REJECTION

    @property
    def doubted(self) -> bool:
        return self.worst.level >= DOUBT

    @property
    def refuted(self) -> bool:
        """Not rejected beyond doubt, perhaps, but enough for a test that is seldom repeated."""
        return self.worst.level >= STRONG_DOUBT

    @property
    def accepted(self) -> bool:
        return not self.doubted and not self.missing and not self.missing_event

    @property
    def reason(self) -> str:
        if self.refuted:
            return self.worst.reason
        return self.missing or self.missing_event or f"there are signs that {self.worst.reason}"


@dataclass(frozen=True)
class Change:
    """The task itself changed, so steps before `step` say nothing about it any more."""

    outcome: str
    step: int


def worst(objections: Iterable[Objection]) -> Objection:
    return max(objections, default=Objection(0.0))
