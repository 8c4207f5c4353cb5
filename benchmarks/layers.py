"""One 256×256 equivariant layer, forward and backward at batch 64, on one thread.

python -m benchmarks.layers
"""

import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from unittest.mock import patch

import numpy as np
import torch
from e2cnn import gspaces
from e2cnn import nn as e2nn
from e2cnn.kernels import irreps_basis
from torch import nn

from symtrail import Group
from symtrail.nn import EquivariantLinear, regular_representation

WIDTH, BATCH = 256, 64
ROUNDS, CALLS = 30, 20
GROUPS = {
    "mirror": (Group.reflection([-1], [1, 0]), gspaces.Flip2dOnR2),
    "quarter turns": (Group.cyclic(4, [1, 2, 3, 0]), lambda: gspaces.Rot2dOnR2(4)),
    "square": (Group.dihedral(4, [1, 2, 3, 0], [0, 3, 2, 1]), lambda: gspaces.FlipRot2dOnR2(4)),
}

Layer = tuple[nn.Module, Callable[[torch.Tensor], torch.Tensor]]


def ours(group: Group) -> Layer:
    regular, copies = regular_representation(group), WIDTH // len(group)
    layer = EquivariantLinear(regular, regular, copies, copies)
    return layer, layer


def as_numpy_1() -> AbstractContextManager:
    """e2cnn builds its bases with two calls that NumPy 2 refuses. Nothing timed makes them."""
    for basis in irreps_basis.IrrepBasis.__subclasses__():
        basis.__hash__ = object.__hash__
    array = np.array
    return patch("numpy.array", lambda *a, copy=True, **k: array(*a, copy=copy or None, **k))


def e2cnn(space: gspaces.GeneralOnR2) -> list[Layer]:
    """Its linear layer, a 1×1 convolution; and `F.linear` on that layer's expanded filter."""
    field = e2nn.FieldType(space, [space.regular_repr] * (WIDTH // space.fibergroup.order()))
    with as_numpy_1():
        layer = e2nn.R2Conv(field, field, kernel_size=1)

    def convolve(features: torch.Tensor) -> torch.Tensor:
        return layer(e2nn.GeometricTensor(features[..., None, None], field)).tensor.flatten(1)

    def multiply(features: torch.Tensor) -> torch.Tensor:
        weight, bias = layer.expand_parameters()
        return nn.functional.linear(features, weight.flatten(1), bias)

    return [(layer, convolve), (layer, multiply)]


def microseconds(layers: list[Layer]) -> np.ndarray:
    """Medians of rounds that take turns, so that a busy machine slows all alike."""
    features, gradient = torch.randn(BATCH, WIDTH, requires_grad=True), torch.randn(BATCH, WIDTH)
    times = np.zeros((ROUNDS, len(layers)))
    for turn, index in np.ndindex(times.shape):
        module, forward = layers[index]
        inputs = [features, *module.parameters()]
        started = time.process_time()
        for _ in range(CALLS):
            torch.autograd.grad(forward(features), inputs, gradient)
        times[turn, index] = (time.process_time() - started) / CALLS * 1e6
    return np.median(times, axis=0)


def main() -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="e2cnn")
    print("| Group | Order | Build | symtrail | nn.Linear | e2cnn | e2cnn's filter in F.linear |")
    print("|" + " --- |" * 7)
    for name, (group, space) in GROUPS.items():
        started = time.process_time()
        layer = ours(group)
        build = (time.process_time() - started) * 1e3
        plain = nn.Linear(WIDTH, WIDTH)
        own, *others = microseconds([layer, (plain, plain), *e2cnn(space())])
        cells = " | ".join(f"{other:,.0f} µs (ours is {own / other:.2f} of it)" for other in others)
        print(f"| {name} | {len(group)} | {build:.0f} ms | {own:.0f} µs | {cells} |")


if __name__ == "__main__":
    main()
