"""The report's pictures, as PNG bytes. They hold numbers and our own words only."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from symtrail.report.survey import Survey
from symtrail.settings import Settings

_SERVED, _OTHER = "#1f6fb2", "#c4c8cc"
_MOST_PANELS = 8


def heat_map(keys: Survey) -> bytes:
    figure = Figure((7, 5.8), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(keys.chi, vmin=0, vmax=1, interpolation="nearest"), label="χ")
    for edges in (np.flatnonzero(keys.classes == k) for k in range(keys.classes.max() + 1)):
        low, high = edges[0] - 0.5, edges[-1] + 0.5
        axes.plot([low, high, high, low, low], [low, low, high, high, low], color="red", lw=0.7)
    axes.set(xlabel="keys, by class", ylabel="keys, by class")
    return _png(figure)


def scores(keys: Survey, settings: Settings) -> bytes:
    label, matrix = ("χ", keys.chi) if settings.rule == "chi" else ("normalized", keys.normalized)
    upper = np.triu_indices(len(matrix), 1)
    values, served = matrix[upper], keys.served[upper]
    figure = Figure((7, 3.2), layout="constrained")
    axes, bins = figure.subplots(), np.linspace(0, 1, 41).tolist()
    axes.hist(values[~served], bins, color=_OTHER, label="not served")
    axes.hist(values[served], bins, color=_SERVED, alpha=0.75, label="served")
    axes.axvline(settings.threshold, color="black", linestyle="--", label="threshold")
    axes.set(xlabel=f"{label} score", ylabel="pairs of keys", yscale="log", xlim=(0, 1), ylim=0.7)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return _png(figure)


def coverage(keys: Survey, settings: Settings) -> bytes:
    order = np.argsort(-keys.visits, kind="stable")
    figure = Figure((7, 3.2), layout="constrained")
    axes, edges = figure.subplots(), np.arange(len(order) + 1)
    for paired, colour, label in ((True, _SERVED, "has a partner"), (False, _OTHER, "has none")):
        heights = np.where(keys.has_partner[order] == paired, keys.visits[order], 0)
        axes.stairs(heights, edges, fill=True, color=colour, label=label)
    axes.axhline(settings.min_visits, color="black", linestyle="--", label="min_visits")
    axes.set(xlabel="keys, most visited first", ylabel="visits", yscale="log", ylim=0.7)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return _png(figure)


def class_map(keys: Survey) -> bytes:
    """One panel for each action, over the two coordinates."""
    actions = np.unique(keys.actions)[:_MOST_PANELS]
    columns = min(len(actions), 4)
    rows = -(-len(actions) // columns)
    figure = Figure((2.3 * columns + 0.4, 2.5 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    # Steps of the golden ratio keep successive classes far apart in colour.
    colours = colormaps["turbo"](keys.classes * 0.618034 % 1)
    colours[keys.classes < 0] = 0.88, 0.88, 0.88, 1
    cells = max(len(np.unique(coordinate)) for coordinate in keys.rows.T)
    for panel, action in zip(panels, actions, strict=False):
        taken = keys.actions == action
        down, across = keys.rows[taken].T
        panel.scatter(across, down, max(125 / cells, 3) ** 2, colours[taken], marker="s", lw=0)
        panel.set(title=f"action {action}", xlabel="feature 1", box_aspect=1)
        panel.margins(0.6 / cells)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True))
    for panel in panels[len(actions) :]:
        panel.set_axis_off()
    panels[0].set_ylabel("feature 0")
    panels[0].invert_yaxis()
    return _png(figure)


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
