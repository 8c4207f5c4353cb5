"""The space of equivariant weights.

A *representation* is an array of shape (|G|, n, n): one matrix per element of a finite group. Two
representations of a group list its elements in the same order.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from symtrail.errors import InvalidInputError

if TYPE_CHECKING:
    from symtrail import Group

_TOLERANCE = 1e-6  # loose enough for matrices that were rounded to float32
_SPARE_SAMPLES = 8


def permutation_matrices(permutations: ArrayLike) -> np.ndarray:
    """The representation in which element g moves entry i to place `permutations[g, i]`."""
    permutations = np.asarray(permutations)
    return np.eye(permutations.shape[1])[permutations].transpose(0, 2, 1)


def regular_representation(group: "Group") -> np.ndarray:
    """One feature per element: g turns feature h into what feature h∘g was."""
    return np.eye(len(group))[group.table.T]


def symmetrize(weights: ArrayLike, inputs: ArrayLike, outputs: ArrayLike) -> np.ndarray:
    """S(W) = 1/|G| Σ_g K_g⁻¹ W L_g, the projection onto the W with K_g W = W L_g.

    Args:
        weights: W, of shape (..., outputs, inputs).
        inputs: The representation L.
        outputs: The representation K.
    """
    inputs, outputs = _checked(inputs, outputs)
    weights = np.asarray(weights, np.float64)
    shape = (outputs.shape[1], inputs.shape[1])
    if weights.shape[-2:] != shape:
        raise InvalidInputError(f"weights has shape {weights.shape}, expected it to end in {shape}")
    total = np.zeros_like(weights)
    for undo, matrix in zip(np.linalg.inv(outputs), inputs, strict=True):
        total += undo @ weights @ matrix
    return total / len(inputs)


def equivariant_basis(inputs: ArrayLike, outputs: ArrayLike) -> np.ndarray:
    """An orthonormal basis, of shape (rank, outputs, inputs), of the W with K_g W = W L_g.

    It depends on the two representations alone. For signed permutations, each basis matrix ties
    together one orbit of weights.
    """
    inputs, outputs = _checked(inputs, outputs)
    shape = (outputs.shape[1], inputs.shape[1])
    characters = np.trace(inputs, axis1=1, axis2=2) @ np.trace(outputs, axis1=1, axis2=2)
    count = max(round(characters / len(inputs)), 0) + _SPARE_SAMPLES
    samples = symmetrize(np.random.default_rng(0).normal(size=(count, *shape)), inputs, outputs)
    if not np.allclose(symmetrize(samples[0], inputs, outputs), samples[0], 1e-4, 1e-4):
        raise InvalidInputError(
            "inputs and outputs must each hold the matrices of one whole group, in the same order"
        )
    _, sizes, directions = np.linalg.svd(samples.reshape(count, -1), full_matrices=False)
    rank = np.count_nonzero(sizes > 10 * _TOLERANCE * max(sizes[0], 1))
    return _canonical(directions[:rank]).reshape(rank, *shape)


def _canonical(basis: np.ndarray) -> np.ndarray:
    """Removes the SVD's free rotation, by orthonormalising each weight's projection in turn."""
    rotation = np.zeros((0, len(basis)))
    for projection in basis.T:
        if len(rotation) == len(basis):
            break
        rest = projection - rotation.T @ (rotation @ projection)
        if (length := np.linalg.norm(rest)) > 100 * _TOLERANCE:
            rotation = np.vstack([rotation, rest / length])
    # Without this, weights that should be 0 keep rounding errors that underflow in float32.
    return np.round(rotation @ basis, 14)


def _checked(inputs: ArrayLike, outputs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    arrays = np.asarray(inputs, np.float64), np.asarray(outputs, np.float64)
    for name, array in zip(("inputs", "outputs"), arrays, strict=True):
        if array.ndim != 3 or array.shape[1] != array.shape[2] or not array.size:
            raise InvalidInputError(f"{name} has shape {array.shape}, expected (elements, n, n)")
        if not np.isfinite(array).all() or np.abs(np.abs(np.linalg.det(array)) - 1).max() > 1e-3:
            raise InvalidInputError(f"{name} holds a matrix that belongs to no finite group")
    if len(arrays[0]) != len(arrays[1]):
        raise InvalidInputError(
            f"inputs has {len(arrays[0])} elements, but outputs has {len(arrays[1])}"
        )
    return arrays
