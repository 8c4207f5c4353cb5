"""Layers that start from all of an observation's images under a group."""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symtrail.errors import InvalidInputError
from symtrail.group import Group
from symtrail.nn.layers import initialize, plain_linear, require_positive


class Orbit(nn.Module):
    """Maps rows of shape (..., width) to their images, of shape (..., |G|, width)."""

    permutations: Tensor | None
    matrices: Tensor
    offsets: Tensor

    def __init__(self, group: Group) -> None:
        super().__init__()
        require_group(group)
        self.order, self.width = len(group), group.width
        permutations = None if group.permutations is None else torch.tensor(group.permutations)
        self.register_buffer("permutations", permutations)
        if group.matrices is not None:
            dtype = torch.get_default_dtype()
            side_by_side = group.matrices.reshape(-1, self.width).T.copy()
            self.register_buffer("matrices", torch.tensor(side_by_side, dtype=dtype))
            self.register_buffer("offsets", torch.tensor(group.offsets, dtype=dtype).view(-1))

    @classmethod
    def permuting(cls, group: Group, permutations: np.ndarray) -> Self:
        """The orbit of features that `group` moves by x -> x[permutations[g]]."""
        return cls(Group(permutations=permutations, action_permutations=group.action_permutations))

    def forward(self, rows: Tensor) -> Tensor:
        if rows.shape[-1:] != (self.width,):
            raise InvalidInputError(
                f"got shape {tuple(rows.shape)}, but the group acts on {self.width} features"
            )
        if self.permutations is not None:
            images = rows.index_select(-1, self.permutations.view(-1))
        else:
            images = rows.to(self.matrices.dtype) @ self.matrices + self.offsets
        return images.unflatten(-1, (self.order, self.width))


class LiftingLinear(nn.Module):
    """Applies one linear map to each image of a row, which gives the regular representation.

    That spans every equivariant map into that representation, and needs no basis. So it suits a
    first layer, whose input may be wide, or turn about a point other than 0.

    Args:
        orbit: Gives the images.
        copies: The output has `|G| * copies` features.
        encoder: Any module that maps the last axis of each image to features, such as a
            normaliser. It need not be equivariant.
    """

    def __init__(self, orbit: Orbit, copies: int, encoder: nn.Module | None = None) -> None:
        super().__init__()
        require_positive(copies=copies)
        self.orbit, self.encoder = orbit, encoder
        self.linear = nn.Linear(getattr(encoder, "out_features", orbit.width), copies)
        initialize(self.linear.weight, self.linear.in_features)

    def forward(self, rows: Tensor) -> Tensor:
        moves, weight, bias = self.orbit.permutations, self.linear.weight, self.linear.bias
        # For many rows it is cheaper to move the weights than to make each row's images.
        many = rows.shape[-1:] == (self.orbit.width,) and rows.shape[:-1].numel() > len(weight)
        if moves is not None and many and (folded := self._folded(weight, bias)):
            blocks = _moved_weights(folded[0], moves).flatten(0, 1)
            return F.linear(rows.to(weight.dtype), blocks, folded[1].repeat(len(moves)))
        images = self.orbit(rows)
        features = self.encoder(images) if self.encoder else images.to(self.linear.weight.dtype)
        return self.linear(features).flatten(-2)

    def _folded(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor] | None:
        """The weights as they act on a raw image, if the encoder is affine and can say so."""
        if self.encoder is None:
            return weight, bias
        fold = getattr(self.encoder, "fold", None)
        return fold and fold(weight, bias)

    def export(self) -> nn.Module:
        """The same function as an `nn.Linear`; an encoder stays, fed by the orbit."""
        weight, bias, orbit = self.linear.weight, self.linear.bias, self.orbit
        if self.encoder is not None:
            linear = plain_linear(
                torch.block_diag(*[weight] * orbit.order), bias.repeat(orbit.order)
            )
            return nn.Sequential(*copy.deepcopy([orbit, self.encoder]), nn.Flatten(-2), linear)
        if orbit.permutations is not None:
            blocks = _moved_weights(weight, orbit.permutations)
        else:
            blocks = weight @ orbit.matrices.T.unflatten(0, (orbit.order, orbit.width))
        return plain_linear(blocks.flatten(0, 1), self(weight.new_zeros(orbit.width)))


def _moved_weights(weight: Tensor, permutations: Tensor) -> Tensor:
    """For each permutation, the weights that act on a row as `weight` acts on its image."""
    places = torch.arange(permutations.shape[1], device=permutations.device).expand_as(permutations)
    inverses = torch.empty_like(permutations).scatter_(1, permutations, places)
    return weight.index_select(1, inverses.view(-1)).unflatten(1, inverses.shape).transpose(0, 1)


def require_group(group: object) -> None:
    if not isinstance(group, Group):
        hint = "; detector.group() is None until a group is confirmed" if group is None else ""
        raise InvalidInputError(f"group must be a symtrail.Group, not {group!r}{hint}")


def as_rows(observations: Tensor, width: int) -> Tensor:
    """Joins the trailing axes that make up one observation."""
    for axis in reversed(range(observations.ndim)):
        if observations.shape[axis:].numel() == width:
            # Leading axes of length 1, such as an image's only channel, belong to it too.
            while axis > 1 and observations.shape[axis - 1] == 1:
                axis -= 1
            return observations.flatten(axis)
    raise InvalidInputError(
        f"got shape {tuple(observations.shape)}, but the group acts on {width} features"
    )
