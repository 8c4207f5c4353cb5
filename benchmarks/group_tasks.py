"""Tasks whose true symmetry group is known, disguises for them, and policies to play them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

import symtrail.envs  # noqa: F401  (registers the environments)
from symtrail.group import Group

CARTPOLE = Group.reflection([-1, -1, -1, -1], [1, 0])
PENDULUM = Group.reflection([1, -1, -1], [2, 1, 0])
ACROBOT = Group.reflection([1, -1, 1, -1, -1, -1], [2, 1, 0])
GRID = Group.dihedral(4, rotate=[3, 0, 1, 2], mirror=[0, 3, 2, 1], centre=4)
GRID_MIRROR = Group.reflection([1, -1], [0, 3, 2, 1], centre=4)
PREDATOR_PREY = Group.of_image((1, 21, 21), rotate=[0, 4, 1, 2, 3], mirror=[0, 1, 4, 3, 2])
LANDER = Group.from_generators(
    [np.diag([-1, 1, -1, 1, -1, -1, 1, 1])[[0, 1, 2, 3, 4, 5, 7, 6]]], [[0, 3, 2, 1]]
)


class SkewedCartPole(CartPoleEnv):
    """CartPole with one asymmetry, from step `start` on. It shows at step `first_evidence`."""

    def __init__(self, skew: str, start: int = 0) -> None:
        super().__init__()
        self.skew, self.start, self.steps = skew, start, 0
        self.first_evidence: int | None = None

    def step(self, action):
        skew = self.skew if self.steps >= self.start else None
        self.force_mag = 10.5 if skew == "push" and action == 1 else 10.0
        observation, reward, terminated, truncated, info = super().step(action)
        position, _, angle, _ = observation
        plain = (reward, terminated, 10.0)
        if skew == "lean":
            reward += 0.1 * float(angle)
        elif skew == "limit":
            terminated = terminated or bool(angle > 0.9 * self.theta_threshold_radians)
        elif skew == "bonus":
            reward += float(position > 0.25)
        if self.first_evidence is None and (reward, terminated, self.force_mag) != plain:
            self.first_evidence = self.steps
        self.steps += 1
        return observation, reward, terminated, truncated, info


class Synthetic(gym.Env):
    """A random, noisy, nonlinear system that commutes with a random signed swap of features."""

    def __init__(self, seed: int, width: int = 32, n_actions: int = 18) -> None:
        rng = np.random.default_rng(seed)
        partner = _random_swaps(rng, width, width // 4)
        signs = rng.choice([-1.0, 1.0], width)
        mirror = np.eye(width)[partner] * signs[np.minimum(partner, np.arange(width))]
        actions = _random_swaps(rng, n_actions, n_actions // 2 - 1)
        self.group = Group.from_generators([mirror], [actions])
        coupling = rng.normal(size=(width, width)) / np.sqrt(width)
        pushes = rng.normal(size=(n_actions, width))
        self._coupling = 0.2 * (coupling + mirror @ coupling @ mirror)
        self._pushes = 0.2 * (pushes + pushes[actions] @ mirror)
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float32)
        self.action_space = spaces.Discrete(n_actions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = self.np_random.normal(0, 0.5, len(self._coupling))
        return self._state.astype(np.float32), {}

    def step(self, action):
        noise = self.np_random.normal(0, 0.02, len(self._state))
        drift = np.tanh(self._coupling @ self._state) + self._pushes[action]
        self._state = 0.6 * self._state + drift + noise
        return self._state.astype(np.float32), -float(np.mean(self._state**2)), False, False, {}


class Disguise(gym.Wrapper):
    """Shuffles, rescales and negates a vector's features, and relabels the actions.

    An image keeps its pixels in place, and is rescaled and negated as a whole.
    """

    def __init__(self, env: gym.Env, seed: int) -> None:
        super().__init__(env)
        rng, box = np.random.default_rng(seed), env.observation_space
        self._is_image = len(box.shape) > 1
        count = 1 if self._is_image else box.shape[0]
        self._factors = rng.choice([-1, 1], count) * 10 ** rng.uniform(-2, 2, count)
        self._order = rng.permutation(count)
        self._actions = rng.permutation(env.action_space.n)
        ends = self._observe(box.low), self._observe(box.high)
        self.observation_space = spaces.Box(np.minimum(*ends), np.maximum(*ends))

    def disguised(self, group: Group) -> Group:
        """The task's group, as it looks from outside."""
        actions = np.argsort(self._actions)[group.action_permutations[:, self._actions]]
        if self._is_image:
            return Group(permutations=group.permutations, action_permutations=actions)
        change = np.diag(self._factors)[self._order]
        return Group(
            matrices=change @ group.matrices @ np.linalg.inv(change),
            offsets=group.offsets @ change.T,
            action_permutations=actions,
        )

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return self._observe(observation), info

    def step(self, action):
        observation, *rest = self.env.step(int(self._actions[action]))
        return self._observe(observation), *rest

    def _observe(self, observation: np.ndarray) -> np.ndarray:
        return (observation * self._factors)[self._order].astype(np.float32)


class Learner:
    """ε-greedy linear Q-learning on random features, which soon makes its data lopsided."""

    FEATURES = 128
    RANDOM_STEPS = 100  # Stable-Baselines3's DQN also starts so

    def __init__(self, env: gym.Env, rng: np.random.Generator, exploring_steps: int) -> None:
        box = env.observation_space
        unit = np.where(np.isfinite(box.high), np.minimum((box.high - box.low) / 2, 4), 2).ravel()
        self._projection = rng.normal(0, 2, (self.FEATURES, len(unit))) / unit
        self._phases = rng.uniform(0, 2 * np.pi, self.FEATURES)
        self._weights = np.zeros((env.action_space.n, self.FEATURES))
        self._rng, self._exploring_steps, self._steps = rng, exploring_steps, 0

    def act(self, observation: np.ndarray) -> int:
        self._steps += 1
        epsilon = max(1 - self._steps / self._exploring_steps, 0.1)
        if self._steps <= self.RANDOM_STEPS or self._rng.random() < epsilon:
            return int(self._rng.integers(len(self._weights)))
        return int((self._weights @ self._features(observation)).argmax())

    def learn(self, observation, action, reward, reached, terminated) -> None:
        features = self._features(observation)
        future = 0 if terminated else (self._weights @ self._features(reached)).max()
        error = reward + 0.95 * future - self._weights[action] @ features
        self._weights[action] += 0.3 / self.FEATURES * error * features

    def _features(self, observation: np.ndarray) -> np.ndarray:
        return np.cos(self._projection @ observation.ravel() + self._phases)


@dataclass(frozen=True)
class Task:
    """`make(seed)` has exactly `group` (None: its own `group`, if any), to be found in `steps`."""

    make: Callable[[int], gym.Env]
    group: Group | None
    steps: int
    from_first_goal: bool = False


def _random_swaps(rng: np.random.Generator, size: int, swaps: int) -> np.ndarray:
    partner, pairs = np.arange(size), rng.permutation(size)[: 2 * swaps].reshape(2, swaps)
    partner[pairs] = pairs[::-1]
    return partner


def _pendulum(seed: int) -> gym.Env:
    torques = np.array([[-2], [0], [2]], np.float32)
    env = gym.make("Pendulum-v1")
    return gym.wrappers.TransformAction(env, lambda action: torques[action], spaces.Discrete(3))


def _registered(name: str, **settings) -> Callable[[int], gym.Env]:
    return lambda seed: gym.make(name, **settings)


def _grid(**settings) -> Callable[[int], gym.Env]:
    return _registered("symtrail/Grid-v0", observation="coordinates", **settings)


def _skewed(skew: str, start: int = 0) -> Callable[[int], gym.Env]:
    return lambda seed: gym.wrappers.TimeLimit(SkewedCartPole(skew, start and start + seed), 500)


SYMMETRIC = {
    "CartPole": Task(_registered("CartPole-v1"), CARTPOLE, 1000),
    "Pendulum": Task(_pendulum, PENDULUM, 2000),
    "Acrobot": Task(_registered("Acrobot-v1"), ACROBOT, 2000, from_first_goal=True),
    "grid": Task(_grid(), GRID, 10_000),
    "PredatorPrey": Task(_registered("symtrail/PredatorPrey-v0"), PREDATOR_PREY, 10_000),
    "LunarLander": Task(_registered("LunarLander-v3"), LANDER, 20_000),
    "synthetic": Task(lambda seed: gym.wrappers.TimeLimit(Synthetic(seed), 50), None, 5000),
}
SKEWED = {
    "MountainCar": Task(_registered("MountainCar-v0"), None, 5000),
    "CartPole-push": Task(_skewed("push"), None, 5000),
    "CartPole-lean": Task(_skewed("lean"), None, 5000),
    "CartPole-limit": Task(_skewed("limit"), None, 5000),
    "grid-off-centre": Task(_grid(goal=(2, 4)), GRID_MIRROR, 10_000),
    "grid-off-centre-sparse": Task(_grid(goal=(2, 4), reward="goal"), GRID_MIRROR, 10_000),
}
LATE = {
    f"late-{skew}": Task(_skewed(skew, 5000), CARTPOLE, 8000)
    for skew in ("push", "lean", "limit", "bonus")
}


def play(env: gym.Env, seed: int, exploring_steps: int | None = None) -> Iterator[tuple]:
    """Endless episodes, as arguments of `add_episode`: random, or a `Learner`'s if it explores."""
    rng = np.random.default_rng(seed)
    learner = Learner(env, rng, exploring_steps) if exploring_steps else None
    observation, _ = env.reset(seed=seed)
    while True:
        observations, actions, rewards = [observation], [], []
        terminated = truncated = False
        while not (terminated or truncated):
            action = learner.act(observation) if learner else int(rng.integers(env.action_space.n))
            observation, reward, terminated, truncated, _ = env.step(action)
            if learner:
                learner.learn(observations[-1], action, reward, observation, terminated)
            observations.append(observation)
            actions.append(action)
            rewards.append(reward)
        yield observations, np.array(actions), np.array(rewards, np.float32), bool(terminated)
        observation, _ = env.reset()
