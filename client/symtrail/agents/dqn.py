"""The bundled agent."""

import os
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import gymnasium
import numpy as np
import torch

from symtrail.agents import checkpoint, inputs
from symtrail.agents.exploration import RandomRuns
from symtrail.agents.guide import Guide, with_own_settings
from symtrail.agents.hyperparameters import Hyperparameters
from symtrail.agents.learner import Learner
from symtrail.agents.networks import Architecture, NetworkFactory
from symtrail.agents.replay import Replay
from symtrail.agents.schedule import Schedule
from symtrail.agents.updates import BURST, Updates
from symtrail.client import Client
from symtrail.detector import Detector
from symtrail.errors import InvalidInputError
from symtrail.group import Group
from symtrail.settings import checked_count, checked_settings
from symtrail.spaces import Layout, require_discrete

TRAIN_EVERY = 20  # steps


class DQN:
    """n-step double Q-learning that uses whatever symmetry its detector finds.

    Args:
        env: A Gymnasium environment with Discrete actions, or its id.
        symmetry: "auto" shares targets between verified pairs, tries out a candidate group, and is
            equivariant while one is confirmed. "pairs" only shares targets, "paper" uses the chi
            rule with `symmetry_loss`, and "off" uses no detector. A `Group` is obeyed unless the
            transitions reject it.
        seed: With an engine in this process, a seeded run on the CPU repeats exactly.
        server: An address, or a `Client`. By default the engine runs in this process.
        name: The detector's. Agents that share a name and a server pool their episodes.
        detector_settings: As for `Client.detector`, which gets the agent's gamma too.
        network: `network(shape, n_actions)` makes a module to use in place of the default. It gets
            standardised observations in a Box's own shape, and flat ones for other spaces.
        hyperparameters: Any field of `Hyperparameters`.
    """

    def __init__(
        self,
        env: gymnasium.Env | str,
        symmetry: str | Group = "auto",
        seed: int | None = None,
        *,
        server: str | Client | None = None,
        name: str | None = None,
        detector_settings: Mapping[str, Any] | None = None,
        network: NetworkFactory | None = None,
        device: str | torch.device = "cpu",
        **hyperparameters: Any,
    ) -> None:
        self._env = inputs.checked_env(env)
        self._layout = Layout(self._env.observation_space)
        self._actions = require_discrete(self._env.action_space)
        self.hyperparameters = settings = Hyperparameters.checked(hyperparameters)
        self.symmetry, declared = inputs.checked_symmetry(symmetry, self._layout, self._actions)
        self._schedule = Schedule(settings)
        self.episode_returns: deque[float] = deque(maxlen=100)
        """Those of the latest training episodes, which include random actions."""
        seed = None if seed is None else checked_count(seed, "seed", 0, 2**63)
        self._rng = np.random.default_rng(seed)
        self._random_runs = RandomRuns(int(self._actions.n), self._rng)
        self._replay = Replay(self._layout, settings.buffer_size)
        shape = Architecture(self._layout, self._actions, settings.hidden_sizes, network)
        self._learner = Learner(shape, settings, inputs.checked_device(device), self._rng)
        self._custom_network = network is not None
        self._updates = Updates(
            self._learner, self._replay, self._layout, self._schedule, self._rng
        )
        self._row: np.ndarray | None = None
        self._watching = self._seeded = False
        self._episode_return = 0.0
        rule = {"rule": "chi"} if self.symmetry == "paper" else {}
        self._detector_settings = checked_settings(
            with_own_settings(detector_settings, gamma=settings.gamma, **rule)
        )
        self._guide = self._new_guide(server, name, declared)
        if declared:
            self._learner.rebuild(declared)
        if not isinstance(self._env, inputs.NoEnv):
            self._watch()

    @property
    def steps(self) -> int:
        """Environment steps so far."""
        return self._schedule.steps

    @property
    def group(self) -> Group | None:
        """The group that the network obeys now."""
        return self._learner.group

    @property
    def candidate(self) -> Group | None:
        """An unconfirmed group that Q is averaged over now."""
        return self._learner.candidate

    @property
    def detector(self) -> Detector | None:
        return None if self.symmetry == "off" else self._guide.detector

    @property
    def q(self) -> torch.nn.Module:
        """Maps flat float32 observations to Q values. A new group or candidate replaces it."""
        return self._learner.acting

    def learn(self, steps: int) -> Self:
        """Takes `steps` more steps. Splitting a run into several calls changes nothing."""
        steps = checked_count(steps, "steps", 0, 2**62)
        schedule, learner, replay = self._schedule, self._learner, self._replay
        self._watch()
        for _ in range(steps):
            within_episode = self._row is not None
            row = self._reset() if self._row is None else self._row
            greedy = int(learner.greedy(row[None])[0])
            action = self._random_runs.choose(greedy, schedule.epsilon())
            next_row, reward, terminated = self._step(action)
            continues = within_episode and action == greedy
            replay.add(row, action, reward, next_row, terminated, continues)
            if schedule.advance(reward, terminated):
                learner.forget_values()  # they were values of novelty
            if self.steps % TRAIN_EVERY == 0:
                learner.observe(replay.rows[replay.latest(TRAIN_EVERY)])
                if replay.added >= self.hyperparameters.learning_starts:
                    self._train()
        return self

    def predict(self, observations: Any) -> Any:
        """The greedy action for one observation, or an array of them for a batch."""
        rows, single = inputs.as_batch(self._layout, observations)
        actions = self._learner.greedy(rows) + self._actions.start
        return int(actions[0]) if single else actions

    @torch.no_grad()
    def q_values(self, observations: Any) -> np.ndarray:
        """One value per action, for one observation or for each of a batch."""
        rows, single = inputs.as_batch(self._layout, observations)
        values = self.q(self._learner.tensor(rows)).cpu().numpy()
        return values[0] if single else values

    def save(self, path: str | os.PathLike, *, replay: bool = True) -> None:
        """Writes all that `learn` needs to go on, except the server's address and token."""
        state = {
            "spaces": [checkpoint.pack_space(s) for s in (self._layout.space, self._actions)],
            "hyperparameters": asdict(self.hyperparameters),
            "symmetry": self.symmetry,
            "name": self._guide.name,
            "detector_settings": self._detector_settings,
            "custom_network": self._custom_network,
            "learner": self._learner.state_dict(),
            "schedule": self._schedule.state_dict(),
            "replay": self._replay.state_dict() if replay else None,
            "rng": self._rng.bit_generator.state,
        }
        checkpoint.write(state, path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike,
        env: gymnasium.Env | str | None = None,
        *,
        server: str | Client | None = None,
        network: NetworkFactory | None = None,
        device: str | torch.device = "cpu",
    ) -> Self:
        """Reads what `save` wrote. Only `learn` needs `env`, and only it connects to `server`."""
        with checkpoint.reading(path) as state:
            if state["custom_network"] != (network is not None):
                wanted = "the same network=" if network is None else "no network="
                raise InvalidInputError(f"{path} must be loaded with {wanted}, as it was made")
            declared = state["symmetry"] == "declared"
            agent = cls(
                inputs.NoEnv(*map(checkpoint.unpack_space, state["spaces"])),
                "auto" if declared else state["symmetry"],
                detector_settings=state["detector_settings"],
                network=network,
                device=device,
                **state["hyperparameters"],
            )
            agent.symmetry = state["symmetry"]
            agent._learner.load_state_dict(state["learner"])
            agent._schedule.load_state_dict(state["schedule"])
            if state["replay"] is not None:
                agent._replay.load_state_dict(state["replay"])
            agent._rng.bit_generator.state = state["rng"]
            agent._guide = agent._new_guide(server, state["name"], agent.group)
        if env is not None:
            agent._env = inputs.checked_env(env, like=agent._env)
        return agent

    def close(self) -> None:
        """Closes the environment, and the connection unless it is the caller's."""
        try:
            self._env.close()
        finally:
            self._guide.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _new_guide(
        self, server: str | Client | None, name: str | None, held: Group | None
    ) -> Guide:
        settings, declared = self._detector_settings, self.symmetry == "declared"
        return Guide(self._layout.space, self._actions, server, name, settings, held, declared)

    def _watch(self) -> None:
        if isinstance(self._env, inputs.NoEnv):
            raise InvalidInputError("this agent was loaded without env=, so it can only predict")
        if not self._watching and self.detector:
            self._env, self._watching = self.detector.watch(self._env), True

    def _reset(self) -> np.ndarray:
        seed = None if self._seeded else int(self._rng.integers(2**31))
        self._seeded, self._episode_return = True, 0.0
        self._random_runs.stop()
        return self._flat(self._env.reset(seed=seed)[0])

    def _step(self, action: int) -> tuple[np.ndarray, float, bool]:
        self._row = None  # if the step fails, the next call starts a new episode
        outcome = self._env.step(action + int(self._actions.start))
        observation, reward, terminated, truncated, _ = outcome
        row, reward = self._flat(observation), inputs.checked_reward(reward, self.steps)
        self._episode_return += reward
        if terminated or truncated:
            self.episode_returns.append(self._episode_return)
        else:
            self._row = row
        return row, reward, bool(terminated)

    def _flat(self, observation: Any) -> np.ndarray:
        return self._layout.flatten([observation], "observation")[0].copy()

    def _train(self) -> None:
        if self.symmetry in ("auto", "declared"):
            group = self._guide.group(self.steps)
            if group is not self.group and group != self.group:
                self._learner.adopt(group, self._updates.sample_rows)
            self._learner.try_out(self._guide.candidate())
        self._learner.set_learning_rate(self._schedule.learning_rate())
        # An equivariant network has the group's pairs built in.
        detector = None if self.group else self.detector
        for _ in range(self._schedule.take_updates(TRAIN_EVERY, BURST)):
            if not self._schedule.informed:
                self._updates.on_novelty()
            elif detector and self.symmetry == "paper":
                self._updates.with_pair_loss(detector)
            else:
                self._updates.on_rewards(detector)
