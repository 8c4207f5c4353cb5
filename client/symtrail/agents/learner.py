"""The agent's networks, and the gradient steps that train them."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symtrail.agents.checkpoint import pack_group, unpack_group
from symtrail.agents.hyperparameters import Hyperparameters
from symtrail.agents.networks import Architecture, QNetwork
from symtrail.agents.replay import Transitions
from symtrail.group import Group
from symtrail.nn import GroupAveraged
from symtrail.nn.layers import export

IMITATION_UPDATES = 200
_UNITS_RATE = 0.1


class Learner:
    """A trained network, its target and its optimizer, which can all change symmetry in mid-run.

    `shaped_by` is the group that the layers were built for. It outlasts a retraction of `group`.
    """

    q: QNetwork
    candidate: Group | None

    def __init__(
        self,
        architecture: Architecture,
        settings: Hyperparameters,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        self._architecture, self._settings = architecture, settings
        self._device, self._rng = device, rng
        self.rebuild(None)

    def rebuild(self, group: Group | None) -> None:
        """Starts afresh with layers that obey `group`."""
        self.group = self.shaped_by = group
        self._install(self._architecture.build(group, int(self._rng.integers(2**63))))

    def untie(self) -> None:
        """Frees equivariant layers from their group. The Q values stay exactly as they are."""
        assert isinstance(self.q.body, nn.Sequential)
        self.q.body, self.group = nn.Sequential(*map(export, self.q.body)), None
        self._install(self.q)

    def adopt(self, group: Group | None, sample_rows: Callable[[], np.ndarray]) -> None:
        """Changes group, and carries the Q values over on the rows that `sample_rows` gives."""
        if group is None and isinstance(self.q.body, nn.Sequential):
            self.untie()
            return
        teacher = self.q
        self.rebuild(group)
        self.observe(sample_rows())
        self.q.units.copy_(teacher.units)
        self.q.train()
        for _ in range(IMITATION_UPDATES):
            rows = self.tensor(sample_rows())
            with torch.no_grad():
                wanted = teacher.body(rows)
            self._descend(F.mse_loss(self.q.body(rows), wanted))
        self.q.eval()
        self._install(self.q)

    def try_out(self, candidate: Group | None) -> None:
        """Acts on Q averaged over an unconfirmed group, which changes no weight."""
        if len(candidate or ()) <= len(self.group or ()):
            candidate = None
        if candidate is not self.candidate and candidate != self.candidate:
            self.candidate, self.acting = candidate, self.q
            if candidate:
                self.acting = (
                    QNetwork(GroupAveraged(self.q.body, candidate)).to(self._device).eval()
                )
                self.acting.units = self.q.units

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self._device)

    def observe(self, rows: np.ndarray) -> None:
        """Updates the input's scale with new rows, and with their images under the group."""
        group = self.group
        images = [group.map_rows(g, rows) for g in range(len(group))] if group else [rows]
        self.q.encoder.observe(self.tensor(np.concatenate(images)))

    @torch.inference_mode()
    def greedy(self, rows: np.ndarray) -> np.ndarray:
        return self.acting.body(self.tensor(rows)).argmax(1).cpu().numpy()

    @torch.no_grad()
    def targets(self, batch: Transitions) -> Tensor:
        """Double targets: the trained network picks the next action, and the target values it."""
        next_rows = self.tensor(batch.next_rows)
        best = self.q.body(next_rows).argmax(1, keepdim=True)
        values = self._target(next_rows).gather(1, best)[:, 0]
        return self.tensor(batch.returns) + self.tensor(batch.discounts) * values

    def set_learning_rate(self, rate: float) -> None:
        self._optimizer.param_groups[0]["lr"] = rate

    def forget_values(self) -> None:
        """Makes every Q value 0, and keeps the order of actions as a start."""
        self.q.units.zero_()
        self._target.units.zero_()

    def standardize(self, targets: Tensor, reward_size: float) -> Tensor:
        """Moves the network's units towards those of `targets`, and returns them in its units."""
        spread = targets.std(correction=0).clamp(min=max(reward_size, 1e-12))
        rate = _UNITS_RATE if self.q.units[1] else 1.0
        mean, scale = self.q.units.lerp_(torch.stack([targets.mean(), spread]), rate)
        return (targets - mean) / scale

    def fit(
        self,
        rows: np.ndarray,
        actions: np.ndarray,
        targets: Tensor,
        weights: np.ndarray,
        extra_loss: Callable[[], Tensor] | None = None,
    ) -> None:
        """One update for each entry along the first axis, then a move of the target network."""
        self.q.train()
        columns = torch.as_tensor(actions[..., None], device=self._device)
        for batch in zip(self.tensor(rows), columns, targets, self.tensor(weights), strict=True):
            inputs, column, target, weight = batch
            values = self.q.body(inputs).gather(1, column).view(-1)
            loss = F.huber_loss(values, target, reduction="none") @ weight
            self._descend(loss + extra_loss() if extra_loss else loss)
        self.q.eval()
        with torch.no_grad():
            for follower, leader in self._followers:
                follower.lerp_(leader, self._settings.target_rate)

    def state_dict(self) -> dict[str, Any]:
        return {
            "shaped_by": pack_group(self.shaped_by),
            "candidate": pack_group(self.candidate),
            "tied": self.group is not None,
            "q": self.q.state_dict(),
            "target": self._target.state_dict(),
            "optimizer": self._optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        group = unpack_group(state["shaped_by"])
        self.rebuild(group and group.bind(self._architecture.layout, self._architecture.actions))
        if group and not state["tied"]:
            self.untie()
        self.q.load_state_dict(state["q"])
        self._target.load_state_dict(state["target"])
        self.try_out(unpack_group(state.get("candidate")))
        # Only the moments, so that the settings stay those of this learner and its device.
        groups = self._optimizer.state_dict()["param_groups"]
        self._optimizer.load_state_dict(state["optimizer"] | {"param_groups": groups})

    def _install(self, q: QNetwork) -> None:
        self.q = self.acting = q.to(self._device).eval()
        self.candidate = None
        self._target = copy.deepcopy(self.q).requires_grad_(False)
        self._parameters = list(self.q.parameters())
        rate, decay = self._settings.learning_rate, self._settings.weight_decay
        self._optimizer = torch.optim.AdamW(self._parameters, rate, weight_decay=decay, fused=True)
        tensors = ([*net.parameters(), *net.buffers()] for net in (self._target, self.q))
        self._followers = [
            pair for pair in zip(*tensors, strict=True) if pair[0].is_floating_point()
        ]

    def _descend(self, loss: Tensor) -> None:
        loss.backward()
        self._optimizer.step()
        for parameter in self._parameters:  # cheaper than zero_grad, which shows on small networks
            parameter.grad = None
