"""A finite group that acts on observations and actions together."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from symtrail import columns, group_algebra, group_file, group_words
from symtrail.errors import InvalidInputError
from symtrail.evidence import Check, Evidence, Verdict
from symtrail.group_algebra import MAX_ORDER
from symtrail.spaces import Layout, map_parts, require_discrete

__all__ = ["MAX_ORDER", "Check", "Evidence", "Group", "Verdict"]


class Group:
    """Symmetries of a task: at most `MAX_ORDER` elements, numbered from 0, the identity.

    Element g maps a flat row x (see `Layout`) to `matrices[g] @ x + offsets[g]`, or to
    `x[permutations[g]]`; the unused kind is None. It maps the zero-based action a to
    `action_permutations[g, a]`. `table[g, h]` is the index of "h, then g".

    The constructor takes every element and checks that they form a group; `from_generators`
    needs only a few. Groups are equal if they hold the same elements, in any order.
    """

    def __init__(
        self,
        *,
        action_permutations: Any,
        matrices: Any = None,
        offsets: Any = None,
        permutations: Any = None,
        evidence: Evidence | None = None,
    ) -> None:
        maps, shifts, actions = group_algebra.checked(
            matrices, offsets, permutations, action_permutations
        )
        self.table = group_algebra.multiplication_table(maps, shifts, actions)
        self.matrices = maps if maps.ndim == 3 else None
        self.offsets = shifts if maps.ndim == 3 else None
        self.permutations = maps if maps.ndim == 2 else None
        self.action_permutations = actions
        self.width: int = maps.shape[1]
        self.n_actions: int = actions.shape[1]
        self.evidence = evidence
        self.layout: Layout | None = None
        self.action_start = 0
        self._maps, self._shifts = maps, shifts
        self._shape: tuple[int, ...] | None = None

    @classmethod
    def from_generators(
        cls,
        state_matrices: Any = None,
        action_permutations: Any = None,
        *,
        offsets: Any = None,
        permutations: Any = None,
    ) -> Self:
        """The group of all products of a few elements, each listed once in every argument.

        Give `state_matrices`, with `offsets` if they turn about a point other than 0, or else
        index `permutations`. Generators that form no finite group are refused, and so are those
        with two products that map observations alike but actions differently.
        """
        maps, shifts, actions = group_algebra.close(
            *group_algebra.checked(state_matrices, offsets, permutations, action_permutations)
        )
        if maps.ndim == 2:
            return cls(permutations=maps, action_permutations=actions)
        return cls(matrices=maps, offsets=shifts, action_permutations=actions)

    @classmethod
    def reflection(cls, signs: Sequence[int], actions: Sequence[int], centre: Any = 0.0) -> Self:
        """Order 2: multiplies the features by `signs` about `centre`, and permutes `actions`."""
        matrix = np.diag(group_algebra.real_array(signs, "signs", 1))
        return cls._about(centre, [matrix], [actions])

    @classmethod
    def cyclic(cls, order: int, actions: Sequence[int], centre: Any = 0.0) -> Self:
        """Rotations of two features (x, y). `actions` goes with one turn from x towards y."""
        return cls._about(centre, [_rotation(order)], [actions])

    @classmethod
    def dihedral(
        cls, order: int, rotate: Sequence[int], mirror: Sequence[int], centre: Any = 0.0
    ) -> Self:
        """`cyclic(order, rotate)`, and the mirror that negates y with the actions `mirror`."""
        return cls._about(centre, [_rotation(order), np.diag([1, -1])], [rotate, mirror])

    @classmethod
    def of_image(
        cls,
        shape: Sequence[int],
        *,
        rotate: Sequence[int] | None = None,
        mirror: Sequence[int] | None = None,
        flip: Sequence[int] | None = None,
        axes: tuple[int, int] | None = None,
    ) -> Self:
        """A reflection, cyclic or dihedral group on images, from the action maps that are given.

        Args:
            shape: One observation's shape.
            rotate: The action permutation for a quarter turn anticlockwise.
            mirror: The one for mirroring left to right.
            flip: The one for mirroring top to bottom.
            axes: The row and column axes; by default the last two that aren't channels.
        """
        shape = tuple(shape)
        moves = {(1, False): rotate, (0, True): mirror, (2, True): flip}
        given = {move: actions for move, actions in moves.items() if actions is not None}
        if len(shape) < 2 or not given:
            raise InvalidInputError("need a shape of two or more axes, and rotate, mirror or flip")
        axes = axes or group_words.image_axes(shape)
        permutations = [group_words.image_permutation(shape, axes, *move) for move in given]
        if any(permutation is None for permutation in permutations):
            raise InvalidInputError(f"only square images can be rotated, not {shape}")
        group = cls.from_generators(None, list(given.values()), permutations=permutations)
        group._shape = shape
        return group

    @classmethod
    def _about(cls, centre: Any, matrices: list[np.ndarray], actions: list[Any]) -> Self:
        point = group_algebra.real_array(np.ravel(centre), "centre", 1)
        if len(point) not in (1, len(matrices[0])):
            raise InvalidInputError(f"centre needs 1 or {len(matrices[0])} numbers, not {centre}")
        point = np.broadcast_to(point, len(matrices[0]))
        offsets = group_algebra.offsets_about(point, np.stack(matrices))
        return cls.from_generators(matrices, actions, offsets=offsets)

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Group":
        """Reads what `save` wrote."""
        return group_file.read(cls, path)

    def save(self, path: str | os.PathLike) -> None:
        """Writes the elements, the evidence and the outline of the spaces to one npz file."""
        group_file.write(self, path)

    @cached_property
    def generators(self) -> list[int]:
        """A few elements whose products give all the others."""
        return group_algebra.generating_set(self.table)

    def with_evidence(self, evidence: Evidence | None) -> Self:
        """The same group, with other evidence."""
        group = copy.copy(self)
        group.evidence = evidence
        return group

    def bind(self, layout: Layout, action_space: spaces.Space) -> Self:
        """The same group, whose `apply` takes and returns values of these spaces."""
        actions = require_discrete(action_space)
        if (self.width, self.n_actions) != (layout.width, actions.n):
            raise InvalidInputError(
                f"the group acts on {self.width} features and {self.n_actions} actions, but the "
                f"spaces have {layout.width} and {actions.n}"
            )
        whole = ~layout.is_float
        if self.permutations is not None:
            keeps_whole = (whole[self.permutations] == whole).all()
        else:
            rows = self._maps[:, whole]
            keeps_whole = _is_whole(rows, self._shifts[:, whole]) and not rows[..., ~whole].any()
        if not keeps_whole:
            raise InvalidInputError(f"the group maps whole numbers of {layout.space} to fractions")
        group = copy.copy(self)
        group.layout, group.action_start = layout, int(actions.start)
        group._shape = None if layout.nested else layout.leaves[0].shape
        return group

    def map_rows(self, g: int, rows: np.ndarray) -> np.ndarray:
        """Element g's images of flat rows, in their dtype unless that cannot hold them."""
        self._require_element(g)
        if rows.shape[-1:] != (self.width,):
            raise InvalidInputError(f"rows has shape {rows.shape}, expected (…, {self.width})")
        if self.permutations is not None:
            return rows[..., self.permutations[g]]
        matrix, offset = self._maps[g], self._shifts[g]
        if rows.dtype.kind == "f":
            return (rows @ matrix.T + offset).astype(rows.dtype, copy=False)
        if not _is_whole(matrix, offset):
            return rows @ matrix.T + offset
        images = rows.astype(np.int64) @ matrix.T.astype(np.int64) + offset.astype(np.int64)
        narrowed = images.astype(rows.dtype)
        return narrowed if np.array_equal(narrowed, images) else images

    def apply(self, g: int, observations: Any, actions: Any) -> tuple[Any, Any]:
        """Element g's images of a batch of observations and actions, or of one of each."""
        self._require_element(g)
        given = columns.numbers(np.ravel(actions), "actions")
        indices = columns.indices(given, "actions", self.action_start, self.n_actions)
        moved = self.action_permutations[g, indices - self.action_start] + self.action_start
        moved_actions = moved.reshape(np.shape(actions))[()]
        if self.layout is None or not self.layout.nested:
            return self._map_array(g, observations), moved_actions
        single = not np.ndim(actions)
        rows = self.layout.flatten([observations] if single else observations)
        images = self.layout.restore(self.map_rows(g, rows))
        return map_parts(itemgetter(0), images) if single else images, moved_actions

    def _map_array(self, g: int, observations: Any) -> np.ndarray:
        if isinstance(observations, Mapping):
            raise InvalidInputError("bind the group to its spaces before applying it to a dict")
        array = columns.numbers([observations], "observations", np.shape(observations))[0]
        sizes = [math.prod(array.shape[axis:]) for axis in range(array.ndim + 1)]
        if self.width not in sizes and array.shape != (0,):
            raise InvalidInputError(
                f"observations has shape {array.shape}, expected {self.width} numbers in each"
            )
        return self.map_rows(g, array.reshape(-1, self.width)).reshape(array.shape)

    def describe(self, g: int) -> str:
        """Such as "negate all four features, swap actions 0 and 1"."""
        self._require_element(g)
        if g == 0:
            return "change nothing"
        if self.permutations is not None:
            phrases = group_words.permutation_words(self.permutations[g], self._shape)
        else:
            phrases = group_words.affine_words(self._maps[g], self._shifts[g])
        actions = group_words.action_words(self.action_permutations[g], self.action_start)
        return ", ".join(phrases + actions)

    def _require_element(self, g: int) -> None:
        if not isinstance(g, int | np.integer) or not 0 <= g < len(self):
            raise InvalidInputError(f"the group's elements are 0 to {len(self) - 1}, not {g!r}")

    def __len__(self) -> int:
        return len(self.table)

    def __str__(self) -> str:
        if len(self) <= 2:
            return self.describe(len(self) - 1)
        generators = "; ".join(map(self.describe, self.generators))
        return f"{len(self)} elements, generated by: {generators}"

    def __repr__(self) -> str:
        return f"<Group: {self}>"

    def __hash__(self) -> int:
        return hash((len(self), self.width, self.n_actions))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Group):
            return NotImplemented
        return len(self) == len(other) and self <= other

    def __le__(self, other: "Group") -> bool:
        """Whether this is a subgroup of `other`."""
        if (self.width, self.n_actions) != (other.width, other.n_actions):
            return False
        units = group_algebra.units_of(other._maps)
        prints = (group_algebra.fingerprints(group._maps, units) for group in (self, other))
        where = group_algebra.locate(*prints)
        mine, theirs = (
            np.zeros((len(group), 1)) if group.offsets is None else group.offsets
            for group in (self, other)
        )
        sizes = group_algebra.offset_sizes(other._maps, theirs)
        return bool(
            (where >= 0).all()
            and group_algebra.same_offsets(mine, theirs[where], sizes)
            and np.array_equal(self.action_permutations, other.action_permutations[where])
        )


def _rotation(order: int) -> np.ndarray:
    if not isinstance(order, int | np.integer) or order < 1:
        raise InvalidInputError(f"order must be a positive whole number, not {order!r}")
    cos, sin = np.round([math.cos(math.tau / order), math.sin(math.tau / order)], 15)
    return np.array([[cos, -sin], [sin, cos]])


def _is_whole(*arrays: np.ndarray) -> bool:
    return all((array == np.rint(array)).all() for array in arrays)
