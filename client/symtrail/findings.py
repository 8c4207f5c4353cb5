"""What a detector has found, as data and as text."""

import textwrap
from dataclasses import asdict
from typing import Any

import numpy as np

from symtrail.detector import Detector
from symtrail.group_file import ARRAY_NAMES
from symtrail.spaces import map_parts

_EXAMPLES = 10


def findings(detector: Detector) -> dict[str, Any]:
    """`info`, the group and a few pairs, after a refresh. Arrays are left as they are."""
    detector.refresh()
    found = asdict(detector.info())
    group = detector.group()
    found["group"] = group and {
        "description": str(group),
        "elements": [group.describe(g) for g in range(len(group))],
        **{name: getattr(group, name) for name in ARRAY_NAMES},
        "evidence": group.evidence and asdict(group.evidence) | {"summary": str(group.evidence)},
    }
    pairs = detector.sample_pairs(8 * _EXAMPLES, seed=0)
    examples: dict[frozenset, dict[str, Any]] = {}
    for at in range(len(pairs)):
        keys = (
            (_entry(pairs.observations, at), int(pairs.actions[at])),
            (_entry(pairs.partner_observations, at), int(pairs.partner_actions[at])),
        )
        names = "observation", "action", "partner_observation", "partner_action", "score"
        example = dict(zip(names, (*keys[0], *keys[1], float(pairs.scores[at])), strict=True))
        examples.setdefault(frozenset(map(repr, keys)), example)
    found["examples"] = list(examples.values())[:_EXAMPLES]
    return found


def as_text(found: dict[str, Any]) -> str:
    settings, group = found["settings"], found["group"]
    lines = [
        f"{found['name']}: {found['steps']:,} steps, {found['episodes']:,} episodes, "
        f"{found['keys']:,} state-action pairs (keys)"
    ]
    if found["untracked_steps"]:
        lines.append(f"{found['untracked_steps']:,} steps found no room under max_keys.")
    if group:
        lines += ["", f"Symmetry group of order {found['group_order']}:"]
        lines += [f"  - {element}" for element in group["elements"][1:16]]
        if len(group["elements"]) > 16:
            lines.append(f"  and {len(group['elements']) - 16} more")
        lines += _indented(f"Evidence: {group['evidence']['summary']}.")
    else:
        lines += ["", "No symmetry group:", *_indented(found["group_note"].rstrip(".") + ".")]
    rule = f"rule {settings['rule']}, threshold {settings['threshold']}"
    lines += ["", f"{found['pairs']:,} symmetric pairs among the keys seen ({rule})."]
    if group and not found["pairs"] and settings["rule"] != "chi":
        lines += _indented("None are needed: the group gives every key its partners.")
    else:
        lines += _indented(found["pairs_note"])
    if found["examples"]:
        lines += ["", "For example, as (observation, action):"]
    for example in found["examples"]:
        key = f"({_brief(example['observation'])}, {example['action']})"
        partner = f"({_brief(example['partner_observation'])}, {example['partner_action']})"
        lines.append(f"  {key} ~ {partner}  score {example['score']:.2f}")
    return "\n".join(lines)


def _indented(text: str) -> list[str]:
    return textwrap.wrap(text, 96, initial_indent="  ", subsequent_indent="  ")


def _entry(batch: Any, at: int) -> Any:
    return map_parts(lambda part: part[at].tolist(), batch)


def _brief(observation: Any) -> str:
    if isinstance(observation, dict):
        return "{" + ", ".join(f"{key}: {_brief(part)}" for key, part in observation.items()) + "}"
    if isinstance(observation, tuple):
        return "(" + ", ".join(map(_brief, observation)) + ")"
    if np.size(observation) > 12:
        return "<" + "×".join(map(str, np.shape(observation))) + " array>"
    if isinstance(observation, list):
        return "[" + ", ".join(map(_brief, observation)) + "]"
    return f"{observation:.3g}" if isinstance(observation, float) else str(observation)
