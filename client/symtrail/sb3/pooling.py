"""Makes Stable-Baselines3's Q-networks equivariant, with no change to their parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from symtrail.group import Group
from symtrail.nn import GroupAveraged
from symtrail.spaces import Layout


class Pooling:
    """Hooks that show each network every image of its input, and pool what it answers.

    With `lowest`, Q is the least of the images' values, and otherwise their mean.
    The group acts on raw observations, so under `VecNormalize` an input is first taken back.
    """

    def __init__(
        self, networks: Sequence[nn.Module], group: Group, layout: Layout, lowest: bool
    ) -> None:
        self.group, self._layout, self._lowest = group, layout, lowest
        self._averaged = GroupAveraged(networks[0], group)
        self._device = self._averaged.action_permutations.device
        self._statistics: Tensor | None = None
        self._hooks = [network.register_forward_pre_hook(self._images) for network in networks]
        self._hooks += [network.register_forward_hook(self._pool) for network in networks]

    def set_statistics(self, statistics: Sequence[Sequence[float]] | None) -> None:
        """The mean and the deviation of each feature, from `statistics_of`."""
        self._statistics = torch.tensor(statistics, device=self._device) if statistics else None

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _images(self, _: nn.Module, arguments: tuple[Any]) -> Any:
        (batch,), leaves = arguments, self._layout.leaves
        parts = [batch[leaf.path[0]] for leaf in leaves] if self._layout.nested else [batch]
        rows = torch.cat([part.reshape(len(part), -1).float() for part in parts], 1)
        if self._statistics is None:
            images = self._averaged.orbit(rows)
        else:
            mean, deviation = self._statistics
            images = (self._averaged.orbit(rows * deviation + mean) - mean) / deviation
        parts = [
            images[..., leaf.features].reshape(-1, *part.shape[1:])
            for leaf, part in zip(leaves, parts, strict=True)
        ]
        if self._layout.nested:
            return {leaf.path[0]: part for leaf, part in zip(leaves, parts, strict=True)}
        return parts[0]

    def _pool(self, _: nn.Module, __: Any, values: Tensor) -> Tensor:
        each = self._averaged.aligned(values)
        return each.amin(1) if self._lowest else each.mean(1)


def statistics_of(normalizer: VecNormalize | None, layout: Layout) -> list[list[float]] | None:
    """Each feature's mean and deviation, or None if observations reach the network raw."""
    if normalizer is None or not normalizer.norm_obs:
        return None
    statistics = np.stack([np.zeros(layout.width), np.ones(layout.width)])
    for leaf in layout.leaves:
        running: Any = normalizer.obs_rms
        running = running.get(leaf.path[0]) if layout.nested else running
        if running is not None:
            deviation = np.sqrt(running.var + normalizer.epsilon)
            statistics[:, leaf.features] = running.mean.ravel(), deviation.ravel()
    return statistics.tolist()
