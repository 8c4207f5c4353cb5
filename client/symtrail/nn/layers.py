"""Linear and convolutional layers whose weights are combinations of an equivariant basis.

A layer's input and output are each some copies of a representation. Component i of copy c is
feature (or channel) `i * copies + c`, so that expanding the weights moves long contiguous runs.
"""

import copy
import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional as F

from symtrail.errors import InvalidInputError
from symtrail.nn.basis import equivariant_basis, permutation_matrices


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise InvalidInputError(f"{name} must be a positive whole number, not {size!r}")


def initialize(weights: Tensor, fan_in: int) -> None:
    """He's initialisation, which keeps the signal's variance through ReLU layers."""
    nn.init.normal_(weights, std=math.sqrt(2 / fan_in))


def filled(layer: nn.Linear | nn.Conv2d, weight: Tensor, bias: Tensor | None) -> nn.Module:
    """`layer`, made on the meta device so as to draw no random numbers, with these values."""
    layer.weight = nn.Parameter(weight.detach().clone(memory_format=torch.contiguous_format))
    layer.bias = None if bias is None else nn.Parameter(bias.detach().clone())
    return layer


def plain_linear(weight: Tensor, bias: Tensor | None) -> nn.Module:
    return filled(nn.Linear(weight.shape[1], weight.shape[0], device="meta"), weight, bias)


def export(module: nn.Module) -> nn.Module:
    """A copy of `module` that computes the same with untied weights."""
    exporter = getattr(module, "export", None)
    return exporter() if exporter else copy.deepcopy(module)


class _Expanded(nn.Module):
    """Holds coefficients, and expands them on every call, so that nothing can go stale."""

    basis: Tensor
    bias_basis: Tensor
    sources: Tensor | None

    def __init__(
        self, inputs: ArrayLike, outputs: ArrayLike, in_copies: int, out_copies: int, bias: bool
    ) -> None:
        super().__init__()
        require_positive(in_copies=in_copies, out_copies=out_copies)
        basis = equivariant_basis(inputs, outputs)
        rank, self._out_size, self._in_size = basis.shape
        if not rank:
            raise InvalidInputError("no linear map but 0 is equivariant between these two")
        bias_basis = equivariant_basis(np.ones((np.shape(outputs)[0], 1, 1)), outputs)
        self.register_buffer("basis", _unit_variance(basis))
        self.register_buffer("bias_basis", _unit_variance(bias_basis))
        self.register_buffer("sources", self._sources(out_copies), persistent=False)
        self.coefficients = nn.Parameter(torch.empty(rank, out_copies, in_copies))
        self.bias_coefficients = None
        if bias and len(bias_basis):
            self.bias_coefficients = nn.Parameter(torch.empty(len(bias_basis), out_copies))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        initialize(self.coefficients, self._in_size * self.coefficients.shape[2])
        if self.bias_coefficients is not None:
            nn.init.zeros_(self.bias_coefficients)

    @property
    def bias(self) -> Tensor | None:
        if self.bias_coefficients is None:
            return None
        return torch.mm(self.bias_basis, self.bias_coefficients).view(-1)

    def _sources(self, out_copies: int) -> Tensor | None:
        """Where the basis only ties weights together, the row of coefficients for each run."""
        chosen = self.basis.argmax(1)
        if not torch.allclose(self.basis, F.one_hot(chosen, self.basis.shape[1]).to(self.basis)):
            return None
        copies = torch.arange(out_copies)[:, None]
        return (chosen.view(self._out_size, 1, self._in_size) * out_copies + copies).view(-1)

    def _blocks(self) -> Tensor:
        """Weights by output component and copy, then input component and copy."""
        rank, out_copies, in_copies = self.coefficients.shape
        if self.sources is not None:
            runs = self.coefficients.view(-1, in_copies).index_select(0, self.sources)
            return runs.view(self._out_size, out_copies, self._in_size, in_copies)
        blocks = torch.mm(self.basis, self.coefficients.view(rank, -1))
        return blocks.view(self._out_size, self._in_size, out_copies, in_copies).transpose(1, 2)


class EquivariantLinear(_Expanded):
    """y = Wx + b with K_g W = W L_g and K_g b = b.

    Args:
        inputs: The representation L, of shape (|G|, n, n).
        outputs: The representation K. Only a permutation representation may be followed by a
            pointwise activation.
        in_copies: The input has `n * in_copies` features.
        out_copies: Likewise for the output.
    """

    def __init__(
        self,
        inputs: ArrayLike,
        outputs: ArrayLike,
        in_copies: int = 1,
        out_copies: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, in_copies, out_copies, bias)
        self.in_features, self.out_features = self._in_size * in_copies, self._out_size * out_copies

    @property
    def weight(self) -> Tensor:
        return self._blocks().reshape(self.out_features, self.in_features)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)

    def export(self) -> nn.Module:
        """The same function as an `nn.Linear`."""
        return plain_linear(self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, coefficients={self.coefficients.numel()}"


def moved_pixels(turns: ArrayLike, height: int, width: int) -> np.ndarray:
    """Where each element sends each pixel, given its matrix on (row, column) about the centre."""
    centre = np.array([height - 1, width - 1]) / 2
    pixels = np.indices((height, width)).reshape(2, -1).T - centre
    moved = pixels @ np.swapaxes(turns, 1, 2) + centre
    places = (moved @ [width, 1]).round().astype(np.int64)
    on_grid = np.allclose(moved, moved.round()) and (np.abs(moved - centre) <= centre + 0.1).all()
    if not on_grid or (np.sort(places) != np.arange(height * width)).any():
        raise InvalidInputError(f"turns must map a {height}×{width} image onto itself")
    return places


class EquivariantConv2d(_Expanded):
    """A convolution that commutes with turning or mirroring the image and mixing its channels.

    Args:
        inputs: The representation on the input's channels.
        outputs: The representation on the output's channels.
        turns: Each element's 2×2 matrix on (row, column) about the image's centre.
        stride: It must tile the padded image exactly, or one edge would be cut and not the other.
    """

    def __init__(
        self,
        inputs: ArrayLike,
        outputs: ArrayLike,
        turns: ArrayLike,
        in_copies: int = 1,
        out_copies: int = 1,
        kernel_size: int | tuple[int, int] = 3,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        kernel = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        require_positive(kernel_size=min(kernel), stride=stride)
        inputs = np.asarray(inputs)
        if np.shape(turns) != (len(inputs), 2, 2):
            raise InvalidInputError(
                f"turns has shape {np.shape(turns)}, expected ({len(inputs)}, 2, 2)"
            )
        taps = permutation_matrices(moved_pixels(turns, *kernel))
        patches = np.stack([np.kron(*pair) for pair in zip(inputs, taps, strict=True)])
        super().__init__(patches, outputs, in_copies, out_copies, bias)
        self.kernel_size, self.stride, self.padding = kernel, stride, padding
        self.in_channels = inputs.shape[1] * in_copies
        self.out_channels = self._out_size * out_copies

    @property
    def weight(self) -> Tensor:
        by_tap = self._blocks().unflatten(2, (-1, math.prod(self.kernel_size)))
        return by_tap.transpose(3, 4).reshape(self.out_channels, -1, *self.kernel_size)

    def forward(self, images: Tensor) -> Tensor:
        for side, kernel in zip(images.shape[-2:], self.kernel_size, strict=True):
            if (side + 2 * self.padding - kernel) % self.stride:
                raise InvalidInputError(
                    f"a kernel of {kernel} with stride {self.stride} and padding {self.padding} "
                    f"does not tile a side of {side}, which would break equivariance"
                )
        return F.conv2d(images, self.weight, self.bias, self.stride, self.padding)

    def export(self) -> nn.Module:
        """The same function as an `nn.Conv2d`."""
        sizes = self.in_channels, self.out_channels, self.kernel_size, self.stride, self.padding
        return filled(nn.Conv2d(*sizes, device="meta"), self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {self.kernel_size}, stride={self.stride}"


def _unit_variance(basis: np.ndarray) -> Tensor:
    """The basis as columns, scaled so that a weight has, on average, a coefficient's variance."""
    size = math.prod(basis.shape[1:])
    columns = basis.reshape(-1, size).T * math.sqrt(size / max(len(basis), 1))
    return torch.tensor(np.ascontiguousarray(columns), dtype=torch.get_default_dtype())
