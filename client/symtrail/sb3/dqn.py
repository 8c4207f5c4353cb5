"""`SymDQN`."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor
from torch.nn import functional as F

from symtrail.agents.checkpoint import (
    pack_group,
    pack_space,
    unpack_group,
    unpack_space,
)
from symtrail.agents.guide import Guide, with_own_settings
from symtrail.agents.hyperparameters import checked_real
from symtrail.agents.learner import IMITATION_UPDATES
from symtrail.client import Client
from symtrail.detector import Detector
from symtrail.errors import InvalidInputError
from symtrail.group import Group
from symtrail.nn import shared_target_loss, symmetry_loss
from symtrail.sb3.pooling import Pooling, statistics_of
from symtrail.sb3.recorder import VecRecorder, raw_env
from symtrail.settings import checked_settings
from symtrail.spaces import Layout, require_discrete
from symtrail.values import Pairs

LOSSES = ("shared", "paper")
FORMAT_VERSION = 2
"""A model of version 1 takes the mean of its images' values, and a later one the least."""


class SymDQN(DQN):
    """Takes `DQN`'s arguments. It builds a confirmed group into Q, and otherwise uses pairs.

    Args:
        server: An address, or a `Client`. By default the engine runs in this process. It is never
            saved, so pass it to `load` again to go on training with it.
        name: The detector's. Learners that share a name and a server pool their episodes.
        weight: Of the loss on pairs. At 0 it only records, and trains exactly as `DQN` does.
        loss: "shared" is `shared_target_loss`, and "paper" is `symmetry_loss`.
        use_group: False keeps to pairs even when a group is confirmed.
        detector_settings: As for `Client.detector`, which gets the learner's gamma too.
    """

    def __init__(
        self,
        *arguments: Any,
        server: str | Client | None = None,
        name: str | None = None,
        weight: float = 1.0,
        loss: str = "shared",
        use_group: bool = True,
        detector_settings: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        if loss not in LOSSES:
            raise InvalidInputError(f"loss must be one of {LOSSES}, not {loss!r}")
        self.server, self.name, self.loss, self.use_group = server, name, loss, use_group
        self.weight = checked_real(weight, "weight", may_be_zero=True)
        self.detector_settings = checked_settings(detector_settings or {})
        # Plain JSON, from which `load` restores the pooling with no env and no server.
        self._stored: dict[str, Any] = {"version": FORMAT_VERSION, "group": None}
        self._pooling: Pooling | None = None
        self._recorder: VecRecorder | None = None
        super().__init__(*arguments, **keywords)
        if keywords.get("_init_setup_model", True) and self.env is not None:
            self._guide.detector  # noqa: B018  (a conflict or a wrong address should show now)

    @property
    def detector(self) -> Detector:
        return self._guide.detector

    @property
    def group(self) -> Group | None:
        """The group that Q is pooled over now."""
        return self._pooling.group if self._pooling else None

    def collect_rollouts(self, env: VecEnv, *arguments: Any, **keywords: Any) -> Any:
        recorder = self._recorder
        recorded = recorder if recorder is not None and recorder.venv is env else env
        return super().collect_rollouts(recorded, *arguments, **keywords)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        # DQN.train has no hook for a further loss, so this repeats its steps in its order.
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        self._follow_group(batch_size)
        uses_pairs = bool(self.weight) and self.group is None
        td_losses, pair_losses, pair_counts = [], [], []
        for _ in range(gradient_steps):
            batch, raw = self._sample(batch_size, uses_pairs)
            discounts = self.gamma if batch.discounts is None else batch.discounts
            with torch.no_grad():
                best = self.q_net_target(batch.next_observations).max(dim=1, keepdim=True).values
                targets = batch.rewards + (1 - batch.dones) * discounts * best
            values = self.q_net(batch.observations).gather(1, batch.actions.long())
            loss = F.smooth_l1_loss(values, targets)
            td_losses.append(loss.item())
            if uses_pairs:
                pair_loss, count = self._pair_loss(raw, targets)
                loss = loss + self.weight * pair_loss
                pair_losses.append(pair_loss.item())
                pair_counts.append(count)
            self._descend(loss, self.policy.optimizer)
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(td_losses))
        self.logger.record("symmetry/loss", np.mean(pair_losses or [0.0]))
        self.logger.record("symmetry/pairs", np.mean(pair_counts or [0]))
        self.logger.record("symmetry/group_order", len(self.group or ()))

    def close(self) -> None:
        """Flushes and closes the connection, unless it is the caller's. The env stays open."""
        self._guide.close()

    def _setup_model(self) -> None:
        super()._setup_model()
        stored = self._stored
        if stored["version"] not in range(1, FORMAT_VERSION + 1):
            raise InvalidInputError(
                f"the file's format is {stored['version']}, not 1 to {FORMAT_VERSION}"
            )
        if require_discrete(self.action_space).start:
            raise InvalidInputError(
                f"Stable-Baselines3 needs actions that start at 0, not {self.action_space}; "
                "gymnasium.wrappers.TransformAction can shift them"
            )
        if self.env is not None:
            stored["space"] = pack_space(raw_env(self.env).observation_space).tolist()
        raw_space = unpack_space(_bytes(stored["space"])) if "space" in stored else None
        self._layout = Layout(raw_space or self.observation_space)
        if stored["group"]:
            self._pool_over(unpack_group(_bytes(stored["group"])))
        settings = with_own_settings(self.detector_settings, gamma=self.gamma)
        spaces = self._layout.space, self.action_space
        self._guide = Guide(*spaces, self.server, self.name, settings, held=self.group)
        self.name = self._guide.name
        self._pair_rng = np.random.default_rng(self.seed)

    def _excluded_save_params(self) -> list[str]:
        own = ["server", "_guide", "_layout", "_pooling", "_recorder", "_pair_rng"]
        return [*super()._excluded_save_params(), *own]

    def _setup_learn(self, *arguments: Any, **keywords: Any) -> Any:
        before = self._last_obs
        result = super()._setup_learn(*arguments, **keywords)
        assert self.env is not None
        if self._recorder is None or self._recorder.venv is not self.env:
            self._recorder, before = VecRecorder(self.env, self.detector), None
        if self._last_obs is not before:  # the env is new, or was reset
            self._recorder.begin(self._last_obs)
        return result

    def _sample(self, batch_size: int, raw_too: bool) -> tuple[Any, Any]:
        """A batch as the network sees it, and the same batch as the detector saw it."""
        assert self.replay_buffer is not None
        normalizer, raw = self._vec_normalize_env, None
        if raw_too and normalizer is not None:
            # SB3 samples from NumPy's global generator, so rewinding it repeats the draw.
            before = np.random.get_state()  # noqa: NPY002
            raw = self.replay_buffer.sample(batch_size)
            np.random.set_state(before)  # noqa: NPY002
        batch = self.replay_buffer.sample(batch_size, env=normalizer)
        return batch, batch if raw is None else raw

    def _pair_loss(self, raw: Any, targets: Tensor) -> tuple[Tensor, int]:
        if self.loss == "paper":
            pairs = self.detector.sample_pairs(len(targets), int(self._pair_rng.integers(2**31)))
            return symmetry_loss(self.q_net, self._normalized(pairs)), len(pairs)
        pairs = self._normalized(self.detector.partners(*map(_arrays, raw[:2])))
        loss = shared_target_loss(self.q_net, pairs, targets, criterion=F.smooth_l1_loss)
        return loss, len(pairs)

    def _normalized(self, pairs: Pairs) -> Pairs:
        normalizer = self._vec_normalize_env
        if normalizer is None:
            return pairs
        return replace(
            pairs,
            observations=normalizer.normalize_obs(pairs.observations),
            partner_observations=normalizer.normalize_obs(pairs.partner_observations),
        )

    def _follow_group(self, batch_size: int) -> None:
        group = self._guide.group(self.num_timesteps) if self.weight and self.use_group else None
        self._stored["statistics"] = statistics_of(self._vec_normalize_env, self._layout)
        if self._pooling and group != self.group:
            self._stop_pooling(self._pooling, batch_size)
        if self._pooling:
            self._pooling.set_statistics(self._stored["statistics"])
        else:
            self._pool_over(group)

    def _pool_over(self, group: Group | None) -> None:
        packed = pack_group(group)
        self._stored["group"] = None if packed is None else packed.tolist()
        if group is not None:
            group = group.bind(self._layout, self.action_space)
            self._pooling = self._pooled([self.q_net, self.q_net_target], group)

    def _pooled(self, networks: list[torch.nn.Module], group: Group) -> Pooling:
        pooling = Pooling(networks, group, self._layout, self._stored["version"] > 1)
        pooling.set_statistics(self._stored["statistics"])
        return pooling

    def _stop_pooling(self, pooling: Pooling, batch_size: int) -> None:
        """Only the pooled value was trained, so the bare network has to be taught its values."""
        pooling.remove()
        self._pooling, teacher = None, copy.deepcopy(self.q_net)
        self._pooled([teacher], pooling.group)
        optimizer = torch.optim.Adam(self.q_net.parameters())
        for _ in range(IMITATION_UPDATES):
            observations = self._sample(batch_size, raw_too=False)[0].observations
            with torch.no_grad():
                wanted = teacher(observations)
            self._descend(F.smooth_l1_loss(self.q_net(observations), wanted), optimizer)
        self.q_net_target.load_state_dict(self.q_net.state_dict())

    def _descend(self, loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        optimizer.step()


def _arrays(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _arrays(part) for key, part in batch.items()}
    return batch.cpu().numpy()


def _bytes(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.uint8)
