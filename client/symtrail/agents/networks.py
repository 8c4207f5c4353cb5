"""Builds the agent's Q-network for a space, with or without a group."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional as F

from symtrail.agents.encoder import LARGEST_FLAT_IMAGE, Encoder, is_image
from symtrail.errors import InvalidInputError
from symtrail.group import Group
from symtrail.group_words import image_axes
from symtrail.nn import EquivariantCNN, EquivariantMLP, GroupAveraged
from symtrail.nn.layers import initialize
from symtrail.nn.networks import halving_kernel
from symtrail.spaces import Layout

NetworkFactory = Callable[[tuple[int, ...], int], nn.Module]

_LAST_MAP_SIDE = 8
_LEAST_COPIES = 8
_FIRST_OUTPUT_SCALE = 0.1


class QNetwork(nn.Module):
    """Q = mean + scale * body(rows), so the body's outputs have unit size on any task."""

    units: Tensor

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.register_buffer("units", torch.zeros(2))

    @property
    def encoder(self) -> Encoder:
        return next(module for module in self.modules() if isinstance(module, Encoder))

    def forward(self, rows: Tensor) -> Tensor:
        mean, scale = self.units
        return mean + scale * self.body(rows)


class NormalizedReLU(nn.Module):
    """Layer normalisation with no parameters treats all features alike, as equivariance needs."""

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(F.layer_norm(features, features.shape[1:]))


class _ChannelsFirst(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self._shape = (1, *shape)[-3:]
        self._channel_axis = 3 if image_axes(self._shape) == (0, 1) else 1

    def forward(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, self._shape).movedim(self._channel_axis, 1)


@dataclass(frozen=True)
class Architecture:
    layout: Layout
    actions: spaces.Discrete
    hidden_sizes: tuple[int, ...]
    factory: NetworkFactory | None = None

    @property
    def n_actions(self) -> int:
        return int(self.actions.n)

    def build(self, group: Group | None, seed: int) -> QNetwork:
        """A new network on the CPU. It leaves torch's own random state as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return QNetwork(self._body(group))

    def _body(self, group: Group | None) -> nn.Module:
        encoder = Encoder(self.layout, thumbnails=self.factory is None)
        if self.factory:
            body = self._custom(self.factory, encoder)
            return body if group is None else GroupAveraged(body, group)
        if is_image(self.layout.space) and self.layout.width > LARGEST_FLAT_IMAGE:
            return self._convolutional(encoder, group)
        if group is None:
            return nn.Sequential(encoder, *self._dense(encoder.out_features, self.hidden_sizes))
        sizes = [max(size, _LEAST_COPIES * len(group)) for size in self.hidden_sizes]
        return _quiet(EquivariantMLP(group, sizes, NormalizedReLU, encoder).layers)

    def _custom(self, factory: NetworkFactory, encoder: Encoder) -> nn.Module:
        space = self.layout.space
        shape = (isinstance(space, spaces.Box) and space.shape) or (encoder.out_features,)
        module = factory(shape, self.n_actions)
        if not isinstance(module, nn.Module):
            raise InvalidInputError(f"network must return a torch module, not {module!r}")
        with torch.no_grad():
            got = copy.deepcopy(module).eval()(torch.zeros(2, *shape)).shape
        if got != (2, self.n_actions):
            raise InvalidInputError(
                f"network gave shape {tuple(got)} for 2 observations and {self.n_actions} actions"
            )
        return nn.Sequential(encoder, nn.Unflatten(1, shape), module)

    def _convolutional(self, encoder: Encoder, group: Group | None) -> nn.Module:
        arrange = _ChannelsFirst(self.layout.leaves[0].shape)
        pixels = arrange(torch.arange(self.layout.width)[None])[0].numpy()
        depth, height, width = pixels.shape
        halvings = max(1, int(np.ceil(np.log2(max(height, width) / _LAST_MAP_SIDE))))
        channels, hidden = [16] + [32] * (halvings - 1), self.hidden_sizes[-1:]
        if group is not None and group.permutations is not None:
            order = pixels.ravel()
            moves = order.argsort()[group.permutations[:, order]]
            turning = Group(permutations=moves, action_permutations=group.action_permutations)
            try:
                cnn = EquivariantCNN(turning, pixels.shape, channels, hidden, NormalizedReLU)
                return nn.Sequential(encoder, arrange, *_quiet(cnn.layers))
            except InvalidInputError:
                pass  # the group is no turn of the picture, which leaves averaging
        layers: list[nn.Module] = [encoder, arrange]
        for size in channels:
            conv = nn.Conv2d(depth, size, halving_kernel(height, width), 2, 1)
            initialize(conv.weight, conv.weight[0].numel())
            layers += [conv, NormalizedReLU()]
            depth, height, width = size, (height + 1) // 2, (width + 1) // 2
        body = nn.Sequential(*layers, nn.Flatten(), *self._dense(depth * height * width, hidden))
        return body if group is None else GroupAveraged(body, group)

    def _dense(self, inputs: int, hidden_sizes: tuple[int, ...]) -> nn.Sequential:
        layers: list[nn.Module] = []
        for size in (*hidden_sizes, self.n_actions):
            linear = nn.Linear(inputs, size)
            initialize(linear.weight, inputs)
            layers += [linear, NormalizedReLU()]
            inputs = size
        return _quiet(nn.Sequential(*layers[:-1]))


@torch.no_grad()
def _quiet(layers: nn.Sequential) -> nn.Sequential:
    """Starts with small outputs, or their noise would be bootstrapped as if it were value."""
    for parameter in layers[-1].parameters():
        parameter.mul_(_FIRST_OUTPUT_SCALE)
    return layers
