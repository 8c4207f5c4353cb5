"""Gymnasium wrappers that record episodes and change nothing."""

from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from symtrail.episodes import CONTINUES, TERMINATED, TRUNCATED
from symtrail.errors import InvalidInputError

# Short enough that an episode with no end in sight informs the detector promptly. The first pieces
# are shorter still, since a candidate group can show within a hundred steps.
PIECE_STEPS, _FIRST_PIECE_STEPS = 128, 16

Potential = Callable[[Any], SupportsFloat]
AddPiece = Callable[[list, list, list, list | None, int], None]


class Track:
    """The unsent steps of one environment's running episode."""

    def __init__(self, add_piece: AddPiece, lookahead: int, potential: Potential | None) -> None:
        self._add_piece, self._lookahead, self._potential = add_piece, lookahead, potential
        self._observations: list = []
        self._actions: list = []
        self._rewards: list = []
        self._potentials: list = []
        self._piece_steps = _FIRST_PIECE_STEPS

    def begin(self, observation: Any) -> None:
        try:
            self.end()
        finally:
            self._observe(observation)

    def step(
        self, action: Any, reward: Any, observation: Any, terminated: bool, truncated: bool
    ) -> None:
        if not self._observations:
            # No episode is running, so this is an autoreset's dummy step.
            if not (terminated or truncated):
                self._observe(observation)
            return
        self._observe(observation)
        self._actions.append(action)
        self._rewards.append(reward)
        if terminated or truncated:
            self.end(TERMINATED if terminated else TRUNCATED)
        elif len(self._actions) == self._piece_steps + self._lookahead:
            self._send(CONTINUES, self._piece_steps)

    def end(self, ending: int = TRUNCATED) -> None:
        self._send(ending, len(self._observations))

    def _observe(self, observation: Any) -> None:
        if self._potential:
            self._potentials.append(_detached(self._potential(observation)))
        self._observations.append(observation)

    def _send(self, ending: int, consumed: int) -> None:
        columns = self._observations, self._actions, self._rewards, self._potentials
        try:
            if self._actions:
                self._add_piece(*columns[:3], self._potentials or None, ending)
        finally:
            self._piece_steps = min(self._piece_steps + consumed // 16, PIECE_STEPS)
            for column in columns:
                del column[:consumed]


class Recorder(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, new_track: Callable[[], Track]) -> None:
        super().__init__(env)
        _refuse_normalisers(env.has_wrapper_attr)
        self._track = new_track()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        result = self.env.reset(seed=seed, options=options)
        self._track.begin(_detached(result[0]))
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        taken = _scalar(action)
        result = observation, reward, terminated, truncated, _ = self.env.step(action)
        self._track.step(taken, _scalar(reward), _detached(observation), terminated, truncated)
        return result

    def close(self) -> None:
        try:
            self._track.end()
        finally:
            self.env.close()


class VectorRecorder(VectorWrapper):
    def __init__(self, env: VectorEnv, new_track: Callable[[], Track]) -> None:
        super().__init__(env)
        _refuse_normalisers(lambda name: _vector_has(env, name))
        self._tracks = [new_track() for _ in range(env.num_envs)]
        # Vector envs of one class can share their metadata, so their own attribute goes first.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self._same_step = mode in (AutoresetMode.SAME_STEP, AutoresetMode.SAME_STEP.value)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[Any, dict]:
        # The env removes the mask from the options.
        mask = (options or {}).get("reset_mask", [True] * self.num_envs)
        result = self.env.reset(seed=seed, options=options)
        for track, chosen, observation in zip(
            self._tracks, mask, self._each(result[0]), strict=True
        ):
            if chosen:
                track.begin(observation)
        return result

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        taken = np.ravel(actions).tolist()
        result = observations, *outcomes, info = self.env.step(actions)
        rewards, terminations, truncations = (np.ravel(column).tolist() for column in outcomes)
        refusal = None
        for index, observation in enumerate(self._each(observations)):
            track, ends = self._tracks[index], (terminations[index], truncations[index])
            try:
                if self._same_step and any(ends):
                    final = _detached(_final_observation(info, index))
                    try:
                        track.step(taken[index], rewards[index], final, *ends)
                    finally:
                        track.begin(observation)
                else:
                    track.step(taken[index], rewards[index], observation, *ends)
            except InvalidInputError as error:
                refusal = error  # one env's bad episode must not put the others out of step
        if refusal:
            raise refusal
        return result

    def close(self, **kwargs: Any) -> None:
        try:
            for track in self._tracks:
                track.end()
        finally:
            self.env.close(**kwargs)

    def _each(self, observations: Any) -> Iterable:
        return iterate(self.env.observation_space, _detached(observations))


def _final_observation(info: dict | list[dict], index: int) -> Any:
    return info[index]["final_obs"] if isinstance(info, list) else info["final_obs"][index]


def _detached(value: Any) -> Any:
    """A copy that stays as it is when the environment reuses its arrays."""
    if type(value) is np.ndarray:
        return value.copy()
    if isinstance(value, int | float | np.generic):
        return value
    if isinstance(value, dict):
        return {key: _detached(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(_detached, value))
    return np.asarray(value).copy()


def _scalar(value: Any) -> Any:
    return value if isinstance(value, int | float) else value.item()


def _vector_has(env: Any, name: str) -> bool:
    while isinstance(env, VectorWrapper):
        if hasattr(env, name):
            return True
        env = env.env
    return hasattr(env, "call") and any(env.call("has_wrapper_attr", name))


def _refuse_normalisers(has_attribute: Callable[[str], bool]) -> None:
    for statistics, kind in (("obs_rms", "observation"), ("return_rms", "reward")):
        if has_attribute(statistics):
            raise InvalidInputError(
                f"env has a running {kind} normaliser, which makes equal {kind}s look different "
                "over time. Record beneath it: call watch() first, then wrap the result"
            )
