"""Q-networks with Q(g·s, g·a) = Q(s, a) for every element g of a group."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from symtrail.errors import InvalidInputError
from symtrail.group import Group
from symtrail.nn.basis import permutation_matrices, regular_representation
from symtrail.nn.layers import (
    EquivariantConv2d,
    EquivariantLinear,
    export,
    moved_pixels,
    require_positive,
)
from symtrail.nn.orbits import LiftingLinear, Orbit, as_rows, require_group

Activation = Callable[[], nn.Module]

_SIGNS = [np.diag([row, column]) for row in (1, -1) for column in (1, -1)]
_SQUARE_TURNS = np.array(_SIGNS + [signs[::-1] for signs in _SIGNS])


class GroupAveraged(nn.Module):
    """Makes any Q-network equivariant: Q(s, a) = mean over g of q(g·s, g·a).

    It shares q's parameters, and runs q once on a batch |G| times as large. It takes a batch of
    raw observations, so any normalisation belongs inside q.
    """

    action_permutations: Tensor

    def __init__(self, q: Callable[[Tensor], Tensor], group: Group) -> None:
        super().__init__()
        self.q, self.orbit = q, Orbit(group)
        self.register_buffer("action_permutations", torch.tensor(group.action_permutations))
        if isinstance(q, nn.Module) and (weight := next(q.parameters(), None)) is not None:
            self.orbit.to(weight.device, weight.dtype)
            self.action_permutations = self.action_permutations.to(weight.device)

    def forward(self, observations: Tensor) -> Tensor:
        if observations.shape == (self.orbit.width,) and self.orbit.width > 1:
            return self(observations[None])[0]
        images = self.orbit(observations.reshape(len(observations), observations.shape[1:].numel()))
        if not observations.is_floating_point() and images.is_floating_point():
            images = images.round().to(observations.dtype)
        return self.aligned(self.q(images.reshape(-1, *observations.shape[1:]))).mean(1)

    def aligned(self, values: Tensor) -> Tensor:
        """q's rows for |G| consecutive images of each observation, as (rows, images, actions)."""
        order, n_actions = self.action_permutations.shape
        if values.shape[1:] != (n_actions,):
            raise InvalidInputError(
                f"q returned shape {tuple(values.shape)}, but the group has {n_actions} actions"
            )
        values = values.reshape(-1, order, n_actions)
        return values.gather(2, self.action_permutations.expand_as(values))


class EquivariantMLP(nn.Module):
    """A perceptron from observations to Q values, at the cost of a plain one.

    Args:
        group: How observations and actions transform.
        hidden_sizes: Each is rounded up to a multiple of `len(group)`.
        activation: Makes a module that treats all features alike.
        encoder: See `LiftingLinear`. If it changes the width, it needs `out_features`.
    """

    def __init__(
        self,
        group: Group,
        hidden_sizes: Sequence[int] = (256, 256),
        activation: Activation = nn.ReLU,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_dense(group, Orbit(group), hidden_sizes, activation, encoder))
        self._width = group.width
        self._may_be_image = group.permutations is not None

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(as_rows(observations, self._width))

    def export(self) -> nn.Sequential:
        """The same function of a batch, as plain torch layers with untied weights."""
        return nn.Sequential(*[nn.Flatten()] * self._may_be_image, *map(export, self.layers))


class EquivariantCNN(nn.Module):
    """Convolutions that each halve the image, then a perceptron that gives Q values.

    Args:
        group: It must turn or mirror the image, and may permute its channels.
        image_shape: (channels, height, width), or (height, width).
        channels: Of each convolution, rounded up to a multiple of `len(group)`.
        hidden_sizes: As in `EquivariantMLP`.
        activation: Makes a pointwise module.
    """

    def __init__(
        self,
        group: Group,
        image_shape: Sequence[int],
        channels: Sequence[int] = (16, 32),
        hidden_sizes: Sequence[int] = (256,),
        activation: Activation = nn.ReLU,
    ) -> None:
        super().__init__()
        require_group(group)
        if len(image_shape) not in (2, 3) or math.prod(image_shape) != group.width:
            raise InvalidInputError(
                f"image_shape must be (channels, height, width) with {group.width} numbers in all, "
                f"not {tuple(image_shape)}"
            )
        self.image_shape = (1, *image_shape)[-3:]
        _, height, width = self.image_shape
        turns, inputs = _image_action(group, self.image_shape)
        regular, copies = regular_representation(group), 1
        layers: list[nn.Module] = []
        for size in _copies(group, channels, "channels"):
            kernel = halving_kernel(height, width)
            conv = EquivariantConv2d(inputs, regular, turns, copies, size, kernel, 2, 1)
            layers += [conv, activation()]
            inputs, copies, height, width = regular, size, (height + 1) // 2, (width + 1) // 2
        # Element g fills each place of the last feature map from these components and pixels.
        shape = len(regular), copies, height * width
        features = np.arange(math.prod(shape)).reshape(shape)
        sources = zip(group.table.T, moved_pixels(turns, height, width).argsort(), strict=True)
        moves = np.stack([features[parts][..., pixels].ravel() for parts, pixels in sources])
        head = _dense(group, Orbit.permuting(group, moves), hidden_sizes, activation)
        self.layers = nn.Sequential(*layers, nn.Flatten(), *head)

    def forward(self, images: Tensor) -> Tensor:
        rows = as_rows(images, math.prod(self.image_shape))
        values = self.layers(rows.reshape(-1, *self.image_shape).to(next(self.parameters()).dtype))
        return values.view(*rows.shape[:-1], -1)

    def export(self) -> nn.Sequential:
        """The same function of a (batch, channels, height, width) tensor, as plain torch layers."""
        return nn.Sequential(*map(export, self.layers))


def halving_kernel(height: int, width: int) -> tuple[int, int]:
    """The kernel that, with stride 2 and padding 1, tiles an image exactly."""
    return 4 - height % 2, 4 - width % 2


def _copies(group: Group, sizes: Sequence[int], name: str) -> list[int]:
    if not isinstance(sizes, Sequence) or not sizes:
        raise InvalidInputError(f"{name} must list at least one size, not {sizes!r}")
    for size in sizes:
        require_positive(**{name: size})
    return [math.ceil(size / len(group)) for size in sizes]


def _dense(
    group: Group,
    orbit: Orbit,
    hidden_sizes: Sequence[int],
    activation: Activation,
    encoder: nn.Module | None = None,
) -> list[nn.Module]:
    regular, copies = regular_representation(group), _copies(group, hidden_sizes, "hidden_sizes")
    layers: list[nn.Module] = [LiftingLinear(orbit, copies[0], encoder), activation()]
    for before, after in pairwise(copies):
        layers += [EquivariantLinear(regular, regular, before, after), activation()]
    actions = permutation_matrices(group.action_permutations)
    return [*layers, EquivariantLinear(regular, actions, copies[-1])]


def _image_action(group: Group, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Splits each element into a turn of the picture and a permutation matrix of its channels."""
    depth, height, width = shape
    refusal = InvalidInputError(
        f"the group does not turn or mirror images of shape {shape}, with channels first; "
        "use EquivariantMLP or GroupAveraged"
    )
    if group.permutations is None:
        raise refusal
    candidates = _SQUARE_TURNS if height == width else _SQUARE_TURNS[:4]
    destinations = group.permutations.argsort().reshape(len(group), depth, height * width)
    channels, pixels = np.divmod(destinations, height * width)
    matches = (pixels[:, None] == moved_pixels(candidates, height, width)[:, None]).all((2, 3))
    if not matches.any(1).all() or (channels != channels[..., :1]).any():
        raise refusal
    return candidates[matches.argmax(1)], permutation_matrices(channels[..., 0])
