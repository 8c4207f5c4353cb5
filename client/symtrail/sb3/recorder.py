"""Records a Stable-Baselines3 `VecEnv`, whose interface is not Gymnasium's."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize

from symtrail.detector import Detector


class _Echo(gymnasium.Env):
    """Plays back one sub-environment's results, for `Detector.watch` to see."""

    def __init__(self, venv: VecEnv) -> None:
        self.observation_space, self.action_space = venv.observation_space, venv.action_space
        self.outcome: Any = None
        self._venv = venv

    def has_wrapper_attr(self, name: str) -> bool:
        return self._venv.has_attr(name)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        return self.outcome, {}

    def step(self, action: Any) -> Any:
        return self.outcome


class _Tap(VecEnvWrapper):
    """Hands each step's raw results to `listener`."""

    def __init__(self, venv: VecEnv, listener: Callable[..., None]) -> None:
        super().__init__(venv)
        self._listener = listener

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        result = self.venv.step_wait()
        self._listener(*result)
        return result


def raw_env(env: VecEnv) -> VecEnv:
    """What lies beneath `VecNormalize`, whose clipping can't be undone from above."""
    normalizer = unwrap_vec_normalize(env)
    return env if normalizer is None else normalizer.venv


class VecRecorder(VecEnvWrapper):
    """Records `raw_env(venv)`, and changes nothing that passes through."""

    def __init__(self, venv: VecEnv, detector: Detector) -> None:
        super().__init__(venv)
        self._normalizer = unwrap_vec_normalize(venv)
        self._tap, self._echo = _Tap(raw_env(venv), self._record), _Echo(raw_env(venv))
        self._watched = [detector.watch(self._echo) for _ in range(venv.num_envs)]
        self._actions = np.zeros(0)

    def begin(self, observations: Any) -> None:
        """Starts an episode in each sub-environment, where a reset gave `observations`."""
        raw = observations if self._normalizer is None else self._normalizer.get_original_obs()
        for index in range(self.num_envs):
            self._begin(index, raw)

    def reset(self) -> Any:
        observations = self.venv.reset()
        self.begin(observations)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.array(actions)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        if self._normalizer is None:
            return self._tap.step_wait()
        # For this call only: callbacks expect training and evaluation envs to be wrapped alike.
        self._normalizer.venv = self._tap
        try:
            return self.venv.step_wait()
        finally:
            self._normalizer.venv = self._tap.venv

    def _record(self, observations: Any, rewards: Any, dones: Any, infos: list[dict]) -> None:
        for index, (done, info) in enumerate(zip(dones, infos, strict=True)):
            truncated = bool(done and info.get("TimeLimit.truncated"))
            reached = _pick(observations, index)
            reached = info.get("terminal_observation", reached) if done else reached
            self._echo.outcome = reached, rewards[index], done and not truncated, truncated, {}
            self._watched[index].step(self._actions[index])
            if done:
                self._begin(index, observations)

    def _begin(self, index: int, observations: Any) -> None:
        self._echo.outcome = _pick(observations, index)
        self._watched[index].reset()


def _pick(observations: Any, index: int) -> Any:
    if isinstance(observations, dict):
        return {key: part[index] for key, part in observations.items()}
    return observations[index]
