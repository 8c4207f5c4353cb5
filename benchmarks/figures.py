"""A measured ratio beside its target, and the timing that the speed benchmarks share."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Figure(NamedTuple):
    label: str
    ratio: float
    detail: str
    least: float = 0
    most: float = math.inf

    def __str__(self) -> str:
        target = f"≥ {self.least:g}" if self.least else f"≤ {self.most:g}"
        verdict = target + " MISSED" * (not self.least <= self.ratio <= self.most)
        untargeted = not self.least and self.most == math.inf
        return (
            f"| {self.label} | {self.ratio:.3g} | {'' if untargeted else verdict} | {self.detail} |"
        )


def show(figures: Iterable[Figure]) -> None:
    print("| Measure | Ratio | Target | |\n|---|---|---|---|")
    for figure in figures:
        print(figure, flush=True)


def cpu_time(run: Callable, *arguments: Any) -> tuple[float, Any]:
    started = time.process_time()
    result = run(*arguments)
    return time.process_time() - started, result


def best_of(repeats: int, *runs: Callable) -> list[float]:
    """Each one's least CPU time. They take turns, so that all meet the same load."""
    rounds = [[cpu_time(run)[0] for run in runs] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]
