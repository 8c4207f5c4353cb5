"""What the declared space allows: which maps are candidates, and coordinates to test them in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium import spaces

from symtrail.group import Group
from symtrail.group_algebra import offsets_about
from symtrail.group_words import SQUARE_SYMMETRIES, image_axes, image_permutation
from symtrail.spaces import Layout, Leaf

MAX_FEATURES = 64
MAX_ACTIONS = 64
ROUNDING = 2.0**-20  # a few float32 steps, relative to a number's size

_UNBOUNDED = 1e30  # the largest float32 is a common stand-in for infinity
_MIN_IMAGE_SIDE = 3
_MAX_IMAGE_CHANNELS = 8


@dataclass(frozen=True, eq=False)
class StateMap:
    """x -> linear @ x + offset, or x -> x[linear] where `offset` is None."""

    linear: np.ndarray
    offset: np.ndarray | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self.offset is None:
            return rows.take(self.linear, axis=1)
        return rows @ self.linear.T + self.offset

    @property
    def pattern(self) -> np.ndarray:
        """A signed permutation, exactly: where it sends each feature, and each one's negative."""
        if self.offset is None:
            return self.linear
        targets = abs(self.linear).argmax(axis=0)
        signed = 2 * targets + (self.linear[targets, np.arange(len(targets))] < 0)
        return np.stack([signed, signed ^ 1], axis=1).ravel()

    @property
    def is_involution(self) -> bool:
        if self.offset is None:
            return np.array_equal(self.linear[self.linear], np.arange(len(self.linear)))
        return bool(abs(self.linear @ self.linear - np.eye(len(self.linear))).max() < 1e-5)


@dataclass(frozen=True, eq=False)
class Element:
    """A candidate symmetry."""

    states: StateMap
    actions: np.ndarray

    @classmethod
    def of(cls, group: Group, g: int) -> "Element":
        if group.matrices is not None and group.offsets is not None:
            states = StateMap(group.matrices[g], group.offsets[g])
        else:
            states = StateMap(np.asarray(group.permutations)[g])
        return cls(states, group.action_permutations[g])


def generated(elements: list[Element]) -> Group:
    """The group of all products of `elements`, which are all of one kind."""
    linear = [element.states.linear for element in elements]
    actions = [element.actions for element in elements]
    if elements[0].states.offset is None:
        return Group.from_generators(None, actions, permutations=linear)
    return Group.from_generators(linear, actions, offsets=[e.states.offset for e in elements])


def order_of(elements: list[Element], most: int) -> int:
    """How many maps some signed permutations generate, counted only until there are over `most`."""
    patterns = [element.states.pattern for element in elements]
    products = [np.arange(len(patterns[0]))]
    seen = {products[0].tobytes()}
    for product in products:  # grows as more are found
        for further in (product[pattern] for pattern in patterns):
            if len(seen) <= most and further.tobytes() not in seen:
                seen.add(further.tobytes())
                products.append(further)
    return len(seen)


class Frame:
    """Coordinates in which every candidate is a signed permutation.

    A bounded feature is scaled to [−1, 1]. One with a single bound is measured from it, and an
    unbounded one from 0. An image is summarized by its moments.
    """

    def __init__(self, layout: Layout, n_actions: int) -> None:
        self.layout, self.n_actions = layout, n_actions
        self.images = [leaf for leaf in layout.leaves if _is_image(leaf)]
        plain = np.ones(layout.width, bool)
        for leaf in self.images:
            plain[leaf.features] = False
        self._plain = np.flatnonzero(plain)
        low, high = layout.low[plain], layout.high[plain]
        has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
        low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
        bounded = has_low & has_high
        self._centre = np.where(bounded, (low + high) / 2, low + high)
        self._unit = np.where(bounded & (high > low), (high - low) / 2, 1.0)
        self._unit[has_high & ~has_low] = -1
        self.can_negate = has_low == has_high
        # Whole numbers stay whole only if both features have equally many values.
        values = np.where(layout.is_float[plain], -1, np.where(bounded, high - low, 0))
        bounds = has_low.astype(int) + has_high
        self._kinds = bounds, values

    @cached_property
    def can_swap(self) -> np.ndarray:
        """Built on demand, because it is square in the number of features."""
        bounds, values = self._kinds
        return (bounds[:, None] == bounds) & (values[:, None] == values)

    @property
    def obstacle(self) -> str | None:
        """Why no group can be found or tested in these spaces, if so."""
        if isinstance(self.layout.space, spaces.Discrete):
            return "a Discrete observation is an index, with no coordinates for a group to map"
        if len(self._plain) > MAX_FEATURES:
            return f"groups need at most {MAX_FEATURES} features outside images"
        if self.n_actions > MAX_ACTIONS:
            return f"groups need at most {MAX_ACTIONS} actions"
        return None

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        parts = [(rows[:, self._plain] - self._centre) / self._unit]
        for leaf, weights in zip(self.images, self._moment_weights, strict=True):
            parts.append(rows[:, leaf.features].astype(np.float32, copy=False) @ weights)
        return np.concatenate(parts, axis=1)

    def resolution(self, coordinates: np.ndarray) -> np.ndarray:
        """Per coordinate, the difference that rounding alone can cause."""
        size = abs(coordinates).max(axis=0)
        size[: len(self._plain)] += abs(self._centre / self._unit)
        size[len(self._plain) :] = 16 * size[len(self._plain) :].max(initial=0)
        half_precision = any(leaf.dtype == np.float16 for leaf in self.layout.leaves)
        return (2.0**-9 if half_precision else ROUNDING) * size + 1e-30

    def name(self, coordinate: int) -> str:
        return (
            f"feature {self._plain[coordinate]}" if coordinate < len(self._plain) else "the image"
        )

    def signed_permutation(self, targets: np.ndarray, signs: np.ndarray) -> StateMap:
        """The map that sends coordinate i, times `signs[i]`, to coordinate `targets[i]`."""
        ratios = signs * self._unit[targets] / self._unit
        matrix = np.zeros((len(targets), len(targets)))
        matrix[targets, np.arange(len(targets))] = ratios
        return StateMap(matrix, offsets_about(self._centre, matrix))

    def image_maps(self) -> list[StateMap]:
        """The symmetries of the square that fit every image, applied to all of them at once."""
        maps = []
        for symmetry in SQUARE_SYMMETRIES:
            whole = np.arange(self.layout.width)
            for leaf in self.images:
                part = image_permutation(leaf.shape, image_axes(leaf.shape), *symmetry)
                if part is None:
                    break
                whole[leaf.features] = leaf.features.start + part
            else:
                maps.append(StateMap(whole))
        return maps

    @cached_property
    def _moment_weights(self) -> list[np.ndarray]:
        return [_moment_weights(leaf.shape) for leaf in self.images]


def _is_image(leaf: Leaf) -> bool:
    if len(leaf.shape) < 2:
        return False
    axes = image_axes(leaf.shape)
    alike = not any(np.diff(bound, axis=axis).any() for bound in _finite(leaf) for axis in axes)
    # A small unbounded array is more likely a stack of vectors.
    plausible = leaf.low.size > MAX_FEATURES or bool((leaf.high < np.float64(_UNBOUNDED)).all())
    return alike and plausible and min(leaf.shape[axis] for axis in axes) >= _MIN_IMAGE_SIDE


def _finite(leaf: Leaf) -> list[np.ndarray]:
    return [np.clip(b.astype(float), -_UNBOUNDED, _UNBOUNDED) for b in (leaf.low, leaf.high)]


def _moment_weights(shape: tuple[int, ...]) -> np.ndarray:
    """(pixels, moments): each channel's mass and its first moments along rows and columns."""
    axes = image_axes(shape)
    indices = np.indices(shape, np.int32).reshape(len(shape), -1)
    channel = np.zeros(indices.shape[1], np.int64)
    for axis in sorted(set(range(len(shape))) - set(axes)):
        channel = channel * shape[axis] + indices[axis]
    channel %= _MAX_IMAGE_CHANNELS
    row, column = (2 * indices[axis] / (shape[axis] - 1) - 1 for axis in axes)
    weights = np.zeros((len(channel), channel.max() + 1, 3), np.float32)
    weights[np.arange(len(channel)), channel] = np.stack([np.ones_like(row), row, column], axis=1)
    return weights.reshape(len(channel), -1)
