"""A goal on one side, whose image nobody has visited, must not leave a mirror in service."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

MOVES = 0.08 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


class PointMass(gym.Env):
    observation_space, action_space = Box(-1, 1, (2,)), Discrete(4)

    def __init__(self, goal):
        self.goal = np.array(goal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.3, 0.3, 2)
        return self.place.astype(np.float32), {}

    def step(self, action):
        self.place = np.clip(self.place + MOVES[action] + self.np_random.normal(0, 0.005, 2), -1, 1)
        arrived = bool(np.linalg.norm(self.place - self.goal) < 0.2)
        return self.place.astype(np.float32), float(arrived), arrived, False, {}


def final_group(client, goal, seed):
    env = gym.wrappers.TimeLimit(PointMass(goal), 100)
    detector = client.detector("point", env.observation_space, env.action_space)
    env = detector.watch(env)
    env.reset(seed=seed)
    for step, action in enumerate(np.random.default_rng(seed + 9).integers(4, size=8000), 1):
        if any(env.step(action)[2:4]):
            env.reset()
        if step % 200 == 0:
            group = detector.group()
    return group


@pytest.mark.parametrize("seed", range(4))
def test_a_goal_off_every_axis_leaves_no_group(embedded, seed):
    assert final_group(embedded, (0.9, 0.6), seed) is None


def test_a_goal_on_an_axis_keeps_its_mirror(embedded):
    assert str(final_group(embedded, (0.8, 0), 0)) == "negate feature 1, swap actions 2 and 3"
