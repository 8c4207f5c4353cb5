"""Torch losses that use symmetric pairs, and networks that obey a group."""

from importlib.util import find_spec

from symtrail.errors import MissingExtraError

if find_spec("torch") is None:
    raise MissingExtraError("symtrail.nn", "torch")

from symtrail.nn.basis import (
    equivariant_basis,
    permutation_matrices,
    regular_representation,
    symmetrize,
)
from symtrail.nn.layers import EquivariantConv2d, EquivariantLinear
from symtrail.nn.losses import shared_target_loss, symmetry_loss
from symtrail.nn.networks import EquivariantCNN, EquivariantMLP, GroupAveraged
from symtrail.nn.orbits import LiftingLinear, Orbit

__all__ = [
    "EquivariantCNN",
    "EquivariantConv2d",
    "EquivariantLinear",
    "EquivariantMLP",
    "GroupAveraged",
    "LiftingLinear",
    "Orbit",
    "equivariant_basis",
    "permutation_matrices",
    "regular_representation",
    "shared_target_loss",
    "symmetrize",
    "symmetry_loss",
]
