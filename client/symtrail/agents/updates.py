"""What each burst of gradient steps is trained on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from symtrail.agents.exploration import novelty
from symtrail.agents.hyperparameters import Hyperparameters
from symtrail.agents.learner import Learner
from symtrail.agents.replay import Replay, Transitions
from symtrail.agents.schedule import Schedule
from symtrail.detector import Detector
from symtrail.nn import symmetry_loss
from symtrail.spaces import Layout
from symtrail.values import Pairs

BURST = 10  # updates whose targets are computed in one pass
_NOVELTY_REFERENCES = 64


@dataclass(frozen=True)
class Updates:
    learner: Learner
    replay: Replay
    layout: Layout
    schedule: Schedule
    rng: np.random.Generator

    @property
    def settings(self) -> Hyperparameters:
        return self.schedule.settings

    def sample_rows(self) -> np.ndarray:
        return self.replay.rows[self.rng.integers(len(self.replay), size=self.settings.batch_size)]

    def on_rewards(self, detector: Detector | None) -> None:
        """TD learning. With a detector, each target also trains one of its key's partners."""
        batch = self._transitions()
        targets = self._targets(batch)
        if detector:
            actions = batch.actions + detector.action_space.start
            partners = detector.partners(self.layout.restore(batch.rows), actions)
            if len(partners):
                self._fit_with(partners, batch, targets)
                return
        self._fit(batch, targets)

    def with_pair_loss(self, detector: Detector) -> None:
        """TD learning, plus the paper's loss on sampled pairs."""

        def pair_loss() -> Tensor:
            pairs = detector.sample_pairs(self.settings.batch_size, int(self.rng.integers(2**31)))
            flat = replace(
                pairs,
                observations=self._floats(pairs.observations),
                partner_observations=self._floats(pairs.partner_observations),
            )
            # Halved, as the Huber loss halves a squared TD error.
            return self.settings.symmetry_weight / 2 * symmetry_loss(self.learner.q.body, flat)

        batch = self._transitions()
        self._fit(batch, self._targets(batch), pair_loss)

    def on_novelty(self) -> None:
        """TD learning of a reward for reaching states unlike those in the replay."""
        learner, batch = self.learner, self._transitions()
        seen = self.replay.rows[self.rng.integers(len(self.replay), size=_NOVELTY_REFERENCES)]
        scores = novelty(*(learner.q.encoder(learner.tensor(x)) for x in (batch.next_rows, seen)))
        batch = batch._replace(returns=scores.cpu().numpy() * batch.lengths)
        self._fit(batch, self._targets(batch))

    def _transitions(self) -> Transitions:
        slots = self.replay.sample(BURST * self.settings.batch_size, self.rng)
        batch = self.replay.transitions(slots, self.settings.n_steps, self.schedule.discount())
        if group := self.learner.candidate:
            for g in range(1, len(group)):
                share = slice(g, None, len(group))  # the slots are in random order
                batch.rows[share] = group.map_rows(g, batch.rows[share])
                batch.actions[share] = group.action_permutations[g, batch.actions[share]]
        return batch

    def _targets(self, batch: Transitions) -> Tensor:
        reward_size = float(np.abs(batch.returns).mean()) / self.settings.n_steps
        return self.learner.standardize(self.learner.targets(batch), reward_size).view(BURST, -1)

    def _fit(
        self, batch: Transitions, targets: Tensor, extra_loss: Callable[[], Tensor] | None = None
    ) -> None:
        weights = np.full(targets.shape, 1 / self.settings.batch_size)
        rows, actions = _by_update(batch.rows), _by_update(batch.actions)
        self.learner.fit(rows, actions, targets, weights, extra_loss)

    def _fit_with(self, partners: Pairs, batch: Transitions, targets: Tensor) -> None:
        """Estimates `shared_target_loss` cheaply, from one random partner of each row."""
        assert partners.rows is not None
        counts = np.bincount(partners.rows, minlength=len(batch.rows))
        draws = counts.cumsum() - counts + (self.rng.random(len(counts)) * counts).astype(np.int64)
        picks = partners.rows.argsort(kind="stable")[draws.clip(max=len(partners) - 1)]
        partner_rows = self.layout.flatten(partners.partner_observations)[picks]
        partner_actions = partners.partner_actions[picks] - partners.action_start
        rows, actions, weights = (
            np.concatenate([_by_update(own), _by_update(shared)], axis=1)
            for own, shared in (
                (batch.rows, partner_rows),
                (batch.actions, partner_actions),
                (np.ones(len(counts)), self.settings.symmetry_weight * (counts > 0)),
            )
        )
        self.learner.fit(rows, actions, targets.repeat(1, 2), weights / self.settings.batch_size)

    def _floats(self, observations: object) -> np.ndarray:
        return self.layout.flatten(observations).astype(np.float32)


def _by_update(column: np.ndarray) -> np.ndarray:
    return column.reshape(BURST, -1, *column.shape[1:])
