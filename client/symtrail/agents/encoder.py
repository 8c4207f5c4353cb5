"""Turns flat observations of any supported space into features of about unit size."""

import math
from functools import reduce

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from symtrail.errors import LimitError
from symtrail.group_words import image_axes
from symtrail.spaces import Layout

MAX_CATEGORIES = 65_536
LARGEST_FLAT_IMAGE = 4096  # up to here, a perceptron is cheaper than convolutions

# A feature that is rarely on has a tiny deviation. Its scale is kept above this share of its range.
_LEAST_SCALE = 0.1
_LEAST_IMAGE_SIDE = 5
_THUMBNAIL_SIDE = 6
_THUMBNAIL_GAIN, _PIXEL_GAIN = 4.0, 0.5


def is_image(space: spaces.Space) -> bool:
    """Whether `space` is a Box with rows and columns of pixels."""
    shape = space.shape if isinstance(space, spaces.Box) else ()
    return len(shape) in (2, 3) and min(shape[i] for i in image_axes(shape)) >= _LEAST_IMAGE_SIDE


class Standardizer(nn.Module):
    """Centres and scales by all that `observe` was shown. Features of one pool share both."""

    mean: Tensor
    scale: Tensor

    def __init__(self, pools: np.ndarray, gains: np.ndarray) -> None:
        super().__init__()
        names, self._pools = np.unique(pools, return_inverse=True)
        self._gains = gains
        self.register_buffer("mean", torch.zeros(len(pools)))
        self.register_buffer("scale", torch.ones(len(pools)))
        # Per pool: count, mean, sum of squared deviations, least and greatest value.
        self._moments = np.outer([0, 0, 0, np.inf, -np.inf], np.ones(len(names)))

    def observe(self, values: np.ndarray) -> None:
        pools = self._pools
        count, mean, squares, least, greatest = self._moments
        before = values - mean[pools]
        count += np.bincount(pools) * len(values)
        mean += np.bincount(pools, before.sum(0)) / count
        squares += np.bincount(pools, (before * (values - mean[pools])).sum(0))
        np.minimum.at(least, pools, values.min(0))
        np.maximum.at(greatest, pools, values.max(0))
        scale = np.maximum(np.sqrt(np.abs(squares) / count), _LEAST_SCALE * (greatest - least))
        scale[greatest == least] = 1
        self.mean.copy_(torch.from_numpy(mean[pools]))
        self.scale.copy_(torch.from_numpy(scale[pools] / self._gains))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._moments)

    def set_extra_state(self, state: Tensor) -> None:
        self._moments[:] = state.cpu().numpy()


class Encoder(nn.Module):
    """Standardises numbers, and makes categories one-hot.

    With `thumbnails`, each small image also gives a blurred copy. A perceptron then knows that
    nearby pixels are alike, which it would otherwise have to learn pixel by pixel.
    """

    numbers: Tensor
    categories: Tensor
    bounds: Tensor
    blurs: Tensor

    def __init__(self, layout: Layout, thumbnails: bool) -> None:
        super().__init__()
        width = layout.width
        categorical, pools, gains = np.zeros(width, bool), np.arange(width), np.ones(width)
        blurs = np.zeros((width, 0), np.float32)
        for leaf in layout.leaves:
            part = leaf.features
            categorical[part] = isinstance(leaf.space, spaces.Discrete | spaces.MultiDiscrete)
            if is_image(leaf.space):
                pools[part] = part.start
            if is_image(leaf.space) and thumbnails and math.prod(leaf.shape) <= LARGEST_FLAT_IMAGE:
                blur = np.pad(_blur(leaf.shape), ((part.start, width - part.stop), (0, 0)))
                blurs, gains[part] = np.hstack([blurs, blur]), _PIXEL_GAIN
                pools = np.append(pools, np.full(blur.shape[1], width + part.start))
                gains = np.append(gains, np.full(blur.shape[1], _THUMBNAIL_GAIN))
        low, high = layout.low[categorical], layout.high[categorical]
        sizes = high - low + 1
        if sizes.sum() > MAX_CATEGORIES:
            raise LimitError(
                f"{layout.space} has over {MAX_CATEGORIES} categories to make one-hot; "
                "gymnasium.wrappers.TransformObservation can turn it into a Box"
            )
        numeric = np.append(~categorical, np.ones(blurs.shape[1], bool))
        self.standardizer = Standardizer(pools[numeric], gains[numeric])
        self._n_categories = int(sizes.sum())
        self.out_features = int(numeric.sum()) + self._n_categories
        for name, array in {
            "numbers": np.flatnonzero(~categorical),
            "categories": np.flatnonzero(categorical),
            "bounds": np.stack([low, high, sizes.cumsum() - sizes - low]).astype(np.int64),
            "blurs": blurs,
        }.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)

    def observe(self, rows: Tensor) -> None:
        if len(self.numbers):
            self.standardizer.observe(self._numbers(rows).cpu().double().numpy())

    def forward(self, rows: Tensor) -> Tensor:
        numbers = self.standardizer(self._numbers(rows))
        if not self._n_categories:
            return numbers
        low, high, shift = self.bounds
        places = rows[..., self.categories].round().long().clamp(low, high) + shift
        features = rows.new_zeros(*rows.shape[:-1], self.out_features).scatter_(-1, places, 1.0)
        features[..., self._n_categories :] = numbers
        return features

    def fold(self, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor] | None:
        """A linear layer on the features as one on the rows, unless there are categories."""
        if self._n_categories:
            return None
        scaled, width = weight / self.standardizer.scale, len(self.blurs)
        on_rows = torch.addmm(scaled[:, :width], scaled[:, width:], self.blurs.T)
        return on_rows, bias - scaled @ self.standardizer.mean

    def _numbers(self, rows: Tensor) -> Tensor:
        numbers = rows[..., self.numbers] if self._n_categories else rows
        return torch.cat([numbers, rows @ self.blurs], -1) if self.blurs.numel() else numbers


def _blur(shape: tuple[int, ...]) -> np.ndarray:
    """The matrix from a flat image to its thumbnail: Gaussian means on a coarse grid."""

    def along(side: int) -> np.ndarray:
        places = (np.arange(side) + 0.5) / side * _THUMBNAIL_SIDE - 0.5
        weights = np.exp(-np.square(places[:, None] - np.arange(_THUMBNAIL_SIDE)) / 2)
        return weights / weights.sum(0)

    axes = image_axes(shape)
    factors = [along(side) if axis in axes else np.eye(side) for axis, side in enumerate(shape)]
    return reduce(np.kron, factors).astype(np.float32)
