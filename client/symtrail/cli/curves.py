"""Draws the learning curves of `symtrail compare`."""

from pathlib import Path
from typing import NamedTuple

from symtrail.cli.learning import require_folder
from symtrail.errors import InvalidInputError, MissingExtraError, StorageError

_FEWEST_SEEDS_FOR_AN_INTERVAL = 6


class Run(NamedTuple):
    returns: list[float]
    seconds: float
    group: str | None
    """The one that the agent ended with, in words."""
    group_steps: int | None
    """The first score since which the agent has had a group."""


def spread_name(seeds: int) -> str:
    return "95% interval" if seeds >= _FEWEST_SEEDS_FOR_AN_INTERVAL else "range"


def require_drawable(path: Path) -> None:
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise MissingExtraError("drawing curves (--no-plot skips it)", "plot") from None
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InvalidInputError(f"--plot must name a picture, such as a .png or .svg, not {path}")
    require_folder(path)


def draw(
    runs: dict[str, list[Run]], marks: list[int], title: str, target: float | None, path: Path
) -> None:
    from matplotlib.figure import Figure

    from symtrail.agents.evaluation import median

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for symmetry, own in runs.items():
        scores = zip(*(run.returns for run in own), strict=True)
        middle, low, high = zip(*map(median, scores), strict=True)
        (line,) = axes.plot(marks, middle, label=f"symmetry: {symmetry}")
        axes.fill_between(marks, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if target is not None:
        axes.axhline(target, color="grey", linestyle=":", label=f"target: {target:g}")
    axes.set_title(f"{title}: median of {len(own)} seeds, and its {spread_name(len(own))}")
    axes.set(xlabel="environment steps, discovery included", ylabel="greedy return")
    axes.legend(loc="lower right")
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None
