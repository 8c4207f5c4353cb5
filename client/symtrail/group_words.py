"""Says what a group element does, in words."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

_NUMBERS = {2: "both", 3: "all three", 4: "all four", 5: "all five", 6: "all six"}
_MOST_SPELLED_OUT = 64

# (quarter turns anticlockwise, after mirroring left to right or not)
SQUARE_SYMMETRIES = {
    (1, False): "rotate the image 90° anticlockwise",
    (2, False): "rotate the image 180°",
    (3, False): "rotate the image 90° clockwise",
    (0, True): "mirror the image left to right",
    (1, True): "mirror the image about its main diagonal",
    (2, True): "mirror the image top to bottom",
    (3, True): "mirror the image about its other diagonal",
}


def image_permutation(
    shape: tuple[int, ...], axes: tuple[int, int], turns: int, mirrored: bool
) -> np.ndarray | None:
    """The index permutation for a key of `SQUARE_SYMMETRIES`; None if it changes the shape."""
    indices = np.arange(math.prod(shape)).reshape(shape)
    moved = np.rot90(np.flip(indices, axes[1]) if mirrored else indices, turns, axes)
    return moved.ravel() if moved.shape == indices.shape else None


def image_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """The row and column axes: the last two, unless the last looks like channels."""
    last = len(shape) - 1
    channels_last = last >= 2 and shape[-1] != shape[-2] and shape[-1] < shape[-3]
    return (last - 2, last - 1) if channels_last else (last - 1, last)


def affine_words(matrix: np.ndarray, offset: np.ndarray) -> list[str]:
    """Phrases for x -> matrix @ x + offset."""
    width = len(matrix)
    changed = (matrix != np.eye(width)).any(axis=1) | (offset != 0)
    alone = np.count_nonzero(matrix, axis=1) == 1
    negated = alone & (matrix.diagonal() == -1) & (offset == 0)
    sources = matrix.argmax(axis=1)
    copied = alone & (matrix.max(axis=1) == 1) & (offset == 0)
    swapped = changed & copied & copied[sources] & (sources[sources] == np.arange(width))
    phrases = []
    if negated.all() and width > 1:
        phrases.append(f"negate {_NUMBERS.get(width, f'all {width}')} features")
    elif negated.any():
        phrases.append(f"negate {_listed('feature', np.flatnonzero(negated))}")
    phrases += _cycle_words("feature", np.where(swapped, sources, np.arange(width)), 0)
    return phrases + [
        f"set feature {feature} to {_formula(matrix[feature], offset[feature])}"
        for feature in np.flatnonzero(changed & ~negated & ~swapped)
    ]


def permutation_words(permutation: np.ndarray, shape: tuple[int, ...] | None) -> list[str]:
    """Phrases for x -> x[permutation], where x has `shape` if that is known."""
    if shape and len(shape) >= 2:
        for symmetry, phrase in SQUARE_SYMMETRIES.items():
            known = image_permutation(shape, image_axes(shape), *symmetry)
            if known is not None and np.array_equal(known, permutation):
                return [phrase]
    moved = np.count_nonzero(permutation != np.arange(len(permutation)))
    if moved > _MOST_SPELLED_OUT:
        return [f"permute {moved} of {len(permutation)} features"]
    return _cycle_words("feature", np.argsort(permutation), 0)


def action_words(permutation: np.ndarray, start: int) -> list[str]:
    """Phrases for a -> permutation[a], with actions numbered from `start`."""
    return _cycle_words("action", permutation, start) or ["keep the actions"]


def _cycle_words(noun: str, destinations: np.ndarray, start: int) -> list[str]:
    phrases = []
    for cycle in _cycles(destinations):
        names = [index + start for index in cycle]
        if len(names) == 2:
            phrases.append(f"swap {_listed(noun, names)}")
        else:
            phrases.append(f"cycle {noun}s {' → '.join(map(str, [*names, names[0]]))}")
    return phrases


def _cycles(destinations: np.ndarray) -> Iterator[list[int]]:
    seen: set[int] = set()
    for first in np.flatnonzero(destinations != np.arange(len(destinations))).tolist():
        if first not in seen:
            cycle = [first]
            while destinations[cycle[-1]] != first:
                cycle.append(int(destinations[cycle[-1]]))
            seen.update(cycle)
            yield cycle


def _listed(noun: str, indices: Iterable[int]) -> str:
    *most, last = map(str, indices)
    return f"{noun}s {', '.join(most)} and {last}" if most else f"{noun} {last}"


def _formula(weights: np.ndarray, offset: float) -> str:
    terms = [(offset, f"{abs(offset):g}")] if offset else []
    for feature in np.flatnonzero(weights):
        size = abs(weights[feature])
        factor = "" if size == 1 else f"{size:g} × "
        terms.append((weights[feature], f"{factor}feature {feature}"))
    text = "".join(f" {'−' if value < 0 else '+'} {term}" for value, term in terms)
    return text[3:] if text.startswith(" +") else "−" + text[3:]
