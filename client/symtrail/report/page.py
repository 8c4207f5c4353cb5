"""The report's words and layout. Every piece of text passes through `_element`, which escapes."""

import base64
import html
from collections.abc import Iterator
from typing import Any

from symtrail.detector import Detector
from symtrail.findings import findings
from symtrail.report import figures
from symtrail.report.survey import Survey, survey

_LISTED_ELEMENTS = 48
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2126; background: white;
       max-width: 50rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin-top: 2rem }
h1 + p { font-size: 1.1rem; background: #eef4fa; padding: 1rem; border-radius: 6px }
img { max-width: 100% } th { text-align: left; font-weight: 500; padding-right: 2rem }
</style>"""


def report(detector: Detector) -> str:
    """Refreshes the detector, and returns the page."""
    found = findings(detector)
    title = f"Symmetries of {found['name']}"
    parts = [_HEAD, _element("title", title), _element("h1", title), _element("p", _verdict(found))]
    parts += _group(found)
    parts += _pairs(detector, found, survey(detector))
    parts += [_element("h2", "Settings"), _table(found["settings"])]
    return "\n".join([*parts, "</html>\n"])


def _verdict(found: dict[str, Any]) -> str:
    seen = f"In {found['steps']:,} steps"
    pairs = f"{found['pairs']:,} pairs among the {found['keys']:,} state-action pairs (keys) seen"
    if found["group"] and found["settings"]["rule"] != "chi":
        return (
            f"{seen}, a symmetry group of order {found['group_order']} was confirmed. It gives "
            f"every key its partners, seen or not{f', beside {pairs}' * bool(found['pairs'])}."
        )
    if not found["pairs"]:
        return f"{seen}, no symmetric pairs were found. {found['pairs_note']}"
    if found["settings"]["rule"] == "chi":
        return f"{seen}, {pairs} reached the threshold. Their values were not checked."
    return f"{seen}, {pairs} were confirmed to have equal values."


def _group(found: dict[str, Any]) -> Iterator[str]:
    yield _element("h2", "The group")
    if group := found["group"]:
        yield _element("p", "Besides changing nothing, these leave the task as it is:")
        listed = group["elements"][1:_LISTED_ELEMENTS]
        yield "<ul>" + "".join(_element("li", element) for element in listed) + "</ul>"
        if len(group["elements"]) > _LISTED_ELEMENTS:
            yield _element("p", f"There are {len(group['elements']) - _LISTED_ELEMENTS} more.")
        yield _element("p", f"Evidence: {group['evidence']['summary']}.")
    else:
        yield _element("p", f"None is confirmed: {found['group_note'].rstrip('.')}.")
    if found["retractions"]:
        yield _element("p", f"Times that a group was retracted: {found['retractions']}.")


def _pairs(detector: Detector, found: dict[str, Any], keys: Survey) -> Iterator[str]:
    shown = len(keys.actions)
    yield _element("h2", "Coverage")
    counted = "episodes", "steps", "keys", "untracked_steps", "pairs"
    yield _table({name.replace("_", " "): f"{found[name]:,}" for name in counted})
    if found["pairs_note"]:
        yield _element("p", found["pairs_note"])
    if shown < 2:
        return
    which = "all" if shown == found["keys"] else "the most visited"
    partnered = f"{keys.has_partner.sum():,} of them have a partner"
    yield _element("p", f"The pictures show {which} {shown:,} keys; {partnered}.")
    yield _picture(figures.coverage(keys, detector.settings), "Visits to each key")

    yield _element("h2", "χ between keys, by class")
    yield _element(
        "p",
        "A class is a set of keys that served pairs connect. Each has a red frame, the largest "
        f"first; there are {keys.classes.max() + 1:,} here. χ compares the rewards that follow "
        "two keys, and is low where their numbers of visits differ.",
    )
    yield _picture(figures.heat_map(keys), "A heat map of χ")

    yield _element("h2", "Scores against the threshold")
    if detector.settings.rule != "chi":
        yield _element(
            "p",
            "A pair above the threshold is served once its values are known to agree. "
            "A group's images are served at any score.",
        )
    yield _picture(figures.scores(keys, detector.settings), "A histogram of scores")

    if keys.rows.shape[1] == 2:
        yield _element("h2", "Classes on the grid")
        yield _element("p", "Keys of one class have one colour. Grey ones have no partner here.")
        yield _picture(figures.class_map(keys), "Each action's classes over the two coordinates")


def _element(tag: str, text: object) -> str:
    return f"<{tag}>{html.escape(str(text))}</{tag}>"


def _table(cells: dict[str, Any]) -> str:
    rows = (
        f"<tr>{_element('th', name)}{_element('td', value)}</tr>" for name, value in cells.items()
    )
    return f"<table>{''.join(rows)}</table>"


def _picture(png: bytes, description: str) -> str:
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
