"""Episodes as columns: their validation, and how they are cut into batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symtrail import columns
from symtrail.errors import ConflictError, InvalidInputError, NotFoundError
from symtrail.settings import Declaration, checked_count

# How a piece of an episode ends. The numbers are those of `Ending` in the proto.
TRUNCATED, TERMINATED, CONTINUES = 0, 1, 2

MAX_WRITER_ID_LENGTH = 64
_FLOAT32 = np.dtype(np.float32)

Steps = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]
"""Checked observation rows, actions, rewards and potentials."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Pieces of episodes, end to end. A piece of T steps has T + 1 observations and potentials.

    The last `lookahead` steps of a piece that CONTINUES only complete the trails before them.
    They are counted as the first steps of the next piece.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    potentials: np.ndarray | None
    lengths: np.ndarray
    endings: np.ndarray
    lookahead: int = 0
    writer: str = ""
    sequence: int = 0
    detector_uid: str = ""

    @property
    def nbytes(self) -> int:
        arrays = self.observations, self.actions, self.rewards, self.potentials, self.lengths
        return sum(array.nbytes for array in arrays if array is not None)


def checked_steps(
    declaration: Declaration,
    rows: np.ndarray,
    actions: Any,
    rewards: Any,
    potentials: Any,
    pieces: int = 1,
) -> Steps:
    """Checks the columns that go with `rows`, the already checked observations."""
    actions = columns.indices(actions, "actions", declaration.action_start, declaration.n_actions)
    rewards = columns.finite(columns.numbers(rewards, "rewards"), "rewards", _FLOAT32)
    steps = len(actions)
    if len(rewards) != steps:
        raise InvalidInputError(f"rewards: got {len(rewards)} for {steps} actions")
    if len(rows) != steps + pieces:
        raise InvalidInputError(
            f"observations: got {len(rows)} for {steps} actions, expected {steps + pieces}; "
            "an episode needs the observation after its last step too"
        )
    if potentials is not None:
        potentials = columns.numbers(potentials, "potentials")
        potentials = columns.finite(potentials, "potentials", _FLOAT32)
        if len(potentials) != len(rows):
            raise InvalidInputError(
                f"potentials: got {len(potentials)} for {len(rows)} observations"
            )
    return rows, actions, rewards, potentials


def checked_batch(
    declaration: Declaration,
    batch: Batch,
    *,
    flat: bool = True,
    place: Callable[[int, int], str] = "step {1} of episode {0}".format,
) -> Batch:
    """`batch` in canonical types. Its observations are rows if `flat`, else in the user's form.

    `place` says where a piece's step is, for an error.
    """
    if batch.detector_uid not in ("", declaration.uid):
        raise NotFoundError(f"detector {declaration.name!r} was deleted, and made anew since")
    lengths = _per_episode(batch.lengths, "lengths", 2**31)
    endings = _per_episode(batch.endings, "endings", CONTINUES + 1)
    if len(endings) != len(lengths):
        raise InvalidInputError(f"endings: got {len(endings)} for {len(lengths)} lengths")
    steps = len(columns.numbers(batch.actions, "actions"))
    if lengths.sum() != steps:
        raise InvalidInputError(f"lengths add up to {lengths.sum()}, but there are {steps} actions")
    _check_pieces(declaration, batch, lengths[endings == CONTINUES])
    layout = declaration.layout
    try:
        rows = layout.check(batch.observations) if flat else layout.flatten(batch.observations)
        checked = checked_steps(
            declaration, rows, batch.actions, batch.rewards, batch.potentials, len(lengths)
        )
    except InvalidInputError as error:
        raise _with_episode(*error.culprit, lengths, place) if error.culprit else error from None
    identity = batch.writer, batch.sequence, batch.detector_uid
    return Batch(*checked, lengths, endings, batch.lookahead, *identity)


def widened(batch: Batch, declaration: Declaration) -> Batch:
    """A batch that was checked before it was sent or stored, in canonical types again."""
    observations = batch.observations.astype(declaration.layout.dtype, copy=False)
    return replace(batch, observations=observations, actions=batch.actions.astype(np.int64))


def checked_endings(terminated: Any, episodes: int) -> np.ndarray:
    """The endings of whole episodes, from one flag each or one for all."""
    flags = [terminated] * episodes if np.isscalar(terminated) else terminated
    endings = _per_episode(flags, "terminated", 2)
    if len(endings) != episodes:
        raise InvalidInputError(f"terminated: got {len(endings)} for {episodes} episodes")
    return endings


def split(batch: Batch, max_steps: int) -> Iterator[Batch]:
    """Views of `batch` with about `max_steps` steps at most; longer episodes become pieces."""
    ends = np.cumsum(batch.lengths)
    rows_through = ends + np.arange(len(ends)) + 1
    first = start = 0  # the next episode, and the next step

    def view(stop: int, lengths: np.ndarray, endings: np.ndarray) -> Batch:
        rows = slice(start + first, stop + first + len(lengths))
        return replace(
            batch,
            observations=batch.observations[rows],
            actions=batch.actions[start:stop],
            rewards=batch.rewards[start:stop],
            potentials=None if batch.potentials is None else batch.potentials[rows],
            lengths=lengths,
            endings=endings,
        )

    while first < len(ends):
        if ends[first] - start > max_steps + batch.lookahead:
            length = max_steps + batch.lookahead
            yield view(start + length, np.array([length]), np.array([CONTINUES]))
            start += max_steps
            continue
        last = max(first + 1, int(np.searchsorted(rows_through, start + first + max_steps)))
        stop = int(ends[last - 1])
        yield view(stop, np.diff(ends[first:last], prepend=start), batch.endings[first:last])
        first, start = last, stop


def _per_episode(values: Any, field: str, count: int) -> np.ndarray:
    try:
        return columns.indices(values, field, 0, count)
    except InvalidInputError as error:
        raise InvalidInputError(str(error).replace(" at step ", " of episode ")) from None


def _check_pieces(declaration: Declaration, batch: Batch, continuing: np.ndarray) -> None:
    if len(batch.writer) > MAX_WRITER_ID_LENGTH:
        raise InvalidInputError(f"writer must be at most {MAX_WRITER_ID_LENGTH} characters")
    checked_count(batch.sequence, "sequence", *((1, 2**63 - 1) if batch.writer else (0, 0)))
    if not len(continuing):
        return
    if batch.lookahead != declaration.lookahead:
        raise ConflictError(
            f"lookahead is {batch.lookahead}, but detector {declaration.name!r} needs "
            f"{declaration.lookahead}, its max_length less one"
        )
    if continuing.min() <= batch.lookahead:
        raise InvalidInputError("lengths: a piece that continues must exceed its lookahead")


def _with_episode(
    field: str, step: int, problem: str, lengths: np.ndarray, place: Callable[[int, int], str]
) -> InvalidInputError:
    sizes = lengths + (field not in ("actions", "rewards"))
    episode = int(np.searchsorted(np.cumsum(sizes), step, side="right"))
    step -= int(sizes[:episode].sum())
    return InvalidInputError(f"{field} at {place(episode, step)}: {problem}")
