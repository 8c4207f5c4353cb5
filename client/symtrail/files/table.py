"""Tables with one step per row, whatever file they come from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from symtrail.episodes import CONTINUES, Batch
from symtrail.errors import InvalidInputError
from symtrail.files.source import Chunk

Rows = dict[str, np.ndarray]
"""Some rows, by role. "line" numbers them, "episode" is of any type, and the others are numbers,
with NaN for a blank. The two kinds of observation have one column per feature."""

FLAGS = ("terminated", "truncated")
_OBSERVATION = r"(obs(ervations?)?|states?)(_.+|\d+)?"
_ROLES = {
    "next_observation": rf"next_?{_OBSERVATION}",
    "observation": _OBSERVATION,
    "action": r"actions?",
    "reward": r"rewards?",
    "terminated": r"(is_)?termina(ted|ls?|tions?)",
    "truncated": r"(is_)?(truncated|truncations?|timeouts?)",
    "done": r"dones?",
    "episode": r"episodes?(_?(id|index|number))?",
    "step": r"t|(time_?)?steps?",
    "potential": r"potentials?",
    "next_potential": r"next_?potentials?",
}


def role_of(name: str) -> str | None:
    plain = re.sub(r"[\W_]+", "_", name.strip().casefold()).strip("_")
    return next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, plain)), None)


def columns_by_role(names: Sequence[str]) -> dict[str, list[int]]:
    """The positions of each role's columns. Columns with no role are ignored."""
    found: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if role := role_of(name):
            found.setdefault(role, []).append(position)
    if found.pop("done", None) and "terminated" not in found:
        raise InvalidInputError(
            "a 'done' column doesn't say whether the task ended or was cut off; "
            "rename it 'terminated', and mark episodes that were cut off as 'truncated'"
        )
    for role in ("observation", "action", "reward"):
        if role not in found:
            raise InvalidInputError(f"there is no {role} column among {_listed(names)}")
    if "terminated" not in found:
        raise InvalidInputError(
            f"there is no terminated column among {_listed(names)}; "
            "leave its cells blank if no episode terminates"
        )
    for role, positions in found.items():
        given = [names[position].strip().casefold() for position in positions]
        if len(given) > (len(set(given)) if role.endswith("observation") else 1):
            raise InvalidInputError(f"more than one column is the {role}: {_listed(given)}")
        if role.endswith("observation") and all(re.search(r"\d", name) for name in given):
            # obs_10 follows obs_9, wherever a sort by name or a hand has put it.
            positions.sort(key=lambda at: _natural(names[at]))
    return found


def chunks_of(blocks: Iterable[Rows], unit: str) -> Iterator[Chunk]:
    """`unit` is what the file calls a row. Each block's last row waits to see the next."""
    held: Rows | None = None
    ended: set = set()
    for block in blocks:
        if held:
            block = {role: np.concatenate([held[role], block[role]]) for role in block}
        if len(block["line"]) > 1:
            yield from _chunk(block, unit, ended, final=False)
        held = {role: column[-1:] for role, column in block.items()}
    if held:
        twice = {role: column.repeat(2, axis=0) for role, column in held.items()}
        yield from _chunk(twice, unit, ended, final=True)


def _chunk(block: Rows, unit: str, ended: set, final: bool) -> Iterator[Chunk]:
    """The steps of all rows but the last. A row with no action or reward closes its episode."""
    rows, after = ({role: block[role][part] for role in block} for part in (np.s_[:-1], np.s_[1:]))
    require = partial(_require, unit, rows["line"])
    closing = np.isnan(block["action"]) & np.isnan(block["reward"])
    is_step, closed = ~closing[:-1], closing[1:] & (not final)
    for role in FLAGS:
        flags = block.get(role, np.zeros(len(closing)))[:-1]
        require(np.isnan(flags) | (flags == 0) | (flags == 1), f"{role} must be true or false")
    terminated, truncated = (block.get(role, np.zeros(len(closing))) == 1 for role in FLAGS)

    same_episode = np.full(len(is_step), not final)
    if "episode" in block:
        same_episode &= rows["episode"] == after["episode"]
        _require_new_episodes(rows, after, ~same_episode & (not final), unit, ended)
    closed &= same_episode
    terminated = terminated[:-1] | (closed & terminated[1:])
    ends = terminated | truncated[:-1] | closed | ~same_episode
    if "step" in block:
        in_order = ends | closing[:-1] | ~(after["step"] - rows["step"] != 1)
        require(in_order, "the next row is not the next step; sort the rows by episode and step")

    successors = {}
    for role in {"observation", "potential"} & block.keys():
        follows = (closed | ~ends).reshape(-1, *[1] * (block[role].ndim - 1))
        if f"next_{role}" in block:
            given = rows[f"next_{role}"]
            if given.shape != rows[role].shape:
                raise InvalidInputError(f"the next {role} and the {role} differ in their columns")
            agrees = (~follows | (given == after[role])).reshape(len(ends), -1).all(axis=1)
            require(
                agrees | ~is_step, f"the next {role} is not the next row's, but no episode ends"
            )
            successors[role] = given
        else:
            # After termination the last observation has no value, so it may be left out.
            excused = terminated & (role == "observation")
            require(
                closed | ~ends | excused | ~is_step,
                f"the episode ends without its last {role}; add next_{role} columns, "
                "or a closing row with blank action and reward",
            )
            successors[role] = np.where(follows, after[role], rows[role])

    steps = np.flatnonzero(is_step)
    if not len(steps):
        return
    ends = ends[steps]
    lasts = np.union1d(np.flatnonzero(ends), [len(steps) - 1])
    columns = {
        role: np.insert(rows[role][steps], lasts + 1, successor[steps[lasts]], axis=0)
        for role, successor in successors.items()
    }
    lengths = np.diff(lasts, prepend=-1)
    endings = np.where(ends[lasts], terminated[steps[lasts]], CONTINUES)
    played = rows["action"][steps], rows["reward"][steps]

    def place(piece: int, step: int) -> str:
        past_end = step == lengths[piece]
        row = steps[lasts[piece] - lengths[piece] + 1 + step - past_end]
        moved = past_end and "next_observation" not in block
        return f"{unit} {block['line'][row + moved]}"

    batch = Batch(columns["observation"], *played, columns.get("potential"), lengths, endings)
    yield Chunk(batch, place)


def _require(unit: str, lines: np.ndarray, good: np.ndarray, problem: str) -> None:
    if not good.all():
        raise InvalidInputError(f"{unit} {lines[good.argmin()]}: {problem}")


def _require_new_episodes(
    rows: Rows, after: Rows, changes: np.ndarray, unit: str, ended: set
) -> None:
    for at in np.flatnonzero(changes):
        ended.add(rows["episode"][at])
        if after["episode"][at] in ended:
            raise InvalidInputError(
                f"{unit} {after['line'][at]}: episode {after['episode'][at]} goes on after other "
                "episodes; sort the rows by episode and step"
            )


def _natural(name: str) -> list[str]:
    return [
        part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())
    ]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:12]) + ", ..." * (len(names) > 12)
