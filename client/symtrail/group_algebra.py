"""Checks, closes and multiplies the arrays behind a `Group`.

A *map* here is a (width, width) matrix or a (width,) index permutation. Maps are told apart by
their effect on a few fixed random vectors, so that large images cost no more than small vectors.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from symtrail.errors import InvalidInputError, LimitError

MAX_ORDER = 512
MAX_BYTES = 1 << 28
TOLERANCE = 1e-5  # wide enough for generators written in float32

_PROBES = 4
_BALANCING_ROUNDS = 200


def real_array(values: Any, field: str, dimensions: int) -> np.ndarray:
    """A float64 copy of `values`, which must be finite, not empty and of that many dimensions."""
    try:
        array = np.array(values, np.float64)
    except (ValueError, TypeError) as error:
        raise InvalidInputError(f"{field} is not an array of numbers: {error}") from None
    if array.ndim != dimensions or not array.size:
        raise InvalidInputError(
            f"{field} has shape {array.shape}, expected {dimensions} axes, the first with one "
            "entry per element"
        )
    if not np.isfinite(array).all():
        raise InvalidInputError(f"{field} holds NaN or infinity")
    return array


def permutation_array(values: Any, field: str) -> np.ndarray:
    """An int64 copy of `values`, whose rows must each be a permutation of 0, 1, 2, ..."""
    array = real_array(values, field, 2)
    bad = (np.sort(array, axis=1) != np.arange(array.shape[1])).any(axis=1)
    if bad.any():
        raise InvalidInputError(
            f"{field}[{bad.argmax()}] must hold each of 0 to {array.shape[1] - 1} once"
        )
    return array.astype(np.int64)


def checked(
    matrices: Any, offsets: Any, permutations: Any, action_permutations: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Maps, offsets and action permutations of matching shapes; permutations have no offsets."""
    if (matrices is None) == (permutations is None):
        raise InvalidInputError("give either matrices or permutations for the observations")
    if action_permutations is None:
        raise InvalidInputError("action_permutations is missing")
    actions = permutation_array(action_permutations, "action_permutations")
    if matrices is None:
        if offsets is not None:
            raise InvalidInputError("offsets go with matrices, not with permutations")
        maps = permutation_array(permutations, "permutations")
        shifts: np.ndarray = np.zeros((len(maps), 0))
    else:
        maps = real_array(matrices, "matrices", 3)
        if maps.shape[1] != maps.shape[2]:
            raise InvalidInputError(f"matrices must be square, not {maps.shape[1:]}")
        maps = np.where(abs(maps - np.rint(maps)) < 1e-12, np.rint(maps), maps) + 0.0
        shifts = np.zeros(maps.shape[:2]) if offsets is None else real_array(offsets, "offsets", 2)
        if shifts.shape != maps.shape[:2]:
            raise InvalidInputError(f"offsets has shape {shifts.shape}, expected {maps.shape[:2]}")
    if len(maps) != len(actions):
        raise InvalidInputError(
            f"{len(maps)} observation maps need as many action permutations, not {len(actions)}"
        )
    if len(maps) > MAX_ORDER:
        raise LimitError(f"a group has at most {MAX_ORDER} elements, not {len(maps)}")
    return maps, shifts, actions


def offsets_about(centre: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Offsets with which the matrices leave `centre` in place, and 0 for mere rounding."""
    offsets = centre - matrices @ centre
    return np.where(abs(offsets) > 1e-7 * abs(centre), offsets, 0.0)


def identity_like(one_map: np.ndarray) -> np.ndarray:
    """The identity, as the same kind of map."""
    return np.eye(len(one_map)) if one_map.ndim == 2 else np.arange(len(one_map))


def units_of(maps: np.ndarray) -> np.ndarray:
    """Feature scales that even out the matrices, so that no entry is too small to matter."""
    units = np.ones(maps.shape[1])
    if maps.ndim == 2:
        return units
    weights = (maps**2).sum(axis=0) * (1 - np.eye(len(units)))
    for _ in range(_BALANCING_ROUNDS):
        scaled = weights * (units / units[:, None]) ** 2
        ratios = (scaled.sum(axis=1) + 1e-9) / (scaled.sum(axis=0) + 1e-9)
        if (abs(np.log(ratios)) < 0.5).all():
            break
        units *= ratios**0.125
    return units


def fingerprints(maps: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A few numbers per map, equal for equal maps of either kind."""
    left, right = _scaled_probes(units)
    return np.einsum("wp,gwp->gp", left, _moved(maps, right))


def same_offsets(found: np.ndarray, expected: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether offsets agree but for rounding, given each feature's `offset_sizes`."""
    return bool((abs(found - expected) <= TOLERANCE * sizes + 1e-12 * sizes.max(initial=0)).all())


def offset_sizes(maps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Per feature, the size of the numbers that go into its offsets."""
    sizes = abs(offsets).max(axis=0)
    return np.maximum(sizes, (abs(maps) @ sizes).max(axis=0)) if maps.ndim == 3 else sizes


def locate(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The index in `known` of each fingerprint in `wanted`, or −1."""
    nearest = ((known**2).sum(axis=1) - 2 * wanted @ known.T).argmin(axis=1)
    gap = abs(wanted - known[nearest]).max(axis=1)
    return np.where(gap <= TOLERANCE * abs(known[nearest]).max(axis=1), nearest, -1)


def close(
    maps: np.ndarray, offsets: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All products of the generators, the identity first."""
    elements = [(identity_like(maps[0]), np.zeros(offsets.shape[1]), np.arange(actions.shape[1]))]
    units, sizes = units_of(maps), offset_sizes(maps, offsets)
    known = fingerprints(elements[0][0][None], units)
    for first, first_offset, first_actions in elements:  # grows as products are found
        for then, then_offset, then_actions in zip(maps, offsets, actions, strict=True):
            product = then @ first if maps.ndim == 3 else first[then]
            offset = _shifted(then, then_offset, first_offset) if maps.ndim == 3 else first_offset
            moved_actions = then_actions[first_actions]
            fingerprint = fingerprints(product[None], units)
            index = locate(fingerprint, known)[0]
            if index >= 0:
                seen = np.maximum(sizes, offset_sizes(product[None], abs(offsets)))
                _require_same_offsets(offset, elements[index][1], seen)
                _require_same_actions(moved_actions, elements[index][2])
                continue
            if len(elements) == MAX_ORDER or abs(fingerprint).max() > 1e30:
                raise InvalidInputError(
                    f"the generators do not form a finite group of at most {MAX_ORDER} elements"
                )
            if len(elements) * product.nbytes > MAX_BYTES:
                raise LimitError(f"the group's elements take more than {MAX_BYTES} bytes")
            elements.append((product, offset, moved_actions))
            known = np.concatenate([known, fingerprint])
    all_maps, all_offsets, all_actions = map(np.stack, zip(*elements, strict=True))
    return all_maps, all_offsets, all_actions


def multiplication_table(maps: np.ndarray, offsets: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """`table[g, h]`, the index of "h, then g". Raises unless the elements are a group."""
    if (maps[0] != identity_like(maps[0])).any() or offsets[0].any():
        raise InvalidInputError("element 0 must be the identity")
    units, sizes = units_of(maps), offset_sizes(maps, offsets)
    left, right = _scaled_probes(units)
    moved, known = _moved(maps, right), fingerprints(maps, units)
    table = np.empty((len(maps), len(maps)), np.int64)
    for g, then in enumerate(maps):
        pulled = then.T @ left if maps.ndim == 3 else left[np.argsort(then)]
        table[g] = locate(np.einsum("wp,hwp->hp", pulled, moved), known)
        if (np.sort(table[g]) != np.arange(len(maps))).any():
            raise InvalidInputError(
                "the observation maps are not a finite group: they must be distinct, invertible "
                "and closed under composition"
            )
        if maps.ndim == 3:
            products = offsets @ then.T + offsets[g]
            _require_same_offsets(products, offsets[table[g]], sizes)
        _require_same_actions(actions[g][actions], actions[table[g]])
    return table


def generating_set(table: np.ndarray) -> list[int]:
    """A few elements whose products give the whole group."""
    generators: list[int] = []
    reached = np.arange(len(table)) == 0
    while not reached.all():
        generators.append(int(reached.argmin()))
        while not reached[products := table[generators][:, reached]].all():
            reached[products] = True
    return generators


def _shifted(matrix: np.ndarray, offset: np.ndarray, point: np.ndarray) -> np.ndarray:
    """What cancels becomes exactly 0, since an element on its own shows no scale for rounding."""
    image = matrix @ point + offset
    return np.where(abs(image) > 1e-12 * (abs(matrix) @ abs(point) + abs(offset)), image, 0.0)


def _require_same_offsets(found: np.ndarray, expected: np.ndarray, sizes: np.ndarray) -> None:
    if not same_offsets(found, expected, sizes):
        raise InvalidInputError(
            "the offsets do not form a finite group: some product shifts every observation"
        )


def _require_same_actions(found: np.ndarray, expected: np.ndarray) -> None:
    if (found != expected).any():
        raise InvalidInputError(
            "the maps act inconsistently on observations and actions: two products map "
            "observations alike but permute the actions differently"
        )


def _moved(maps: np.ndarray, probes: np.ndarray) -> np.ndarray:
    return maps @ probes if maps.ndim == 3 else probes[maps]


def _scaled_probes(units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    left, right = _probes(len(units))
    return left / units[:, None], right * units[:, None]


@lru_cache(maxsize=4)
def _probes(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2, width, _PROBES))
