import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import symtrail.envs  # noqa: F401


def test_follows_the_gymnasium_interface():
    env = gym.make("symtrail/PredatorPrey-v0")
    check_env(env.unwrapped, skip_render_check=True)
    assert env.observation_space.shape == (1, 21, 21)
    assert env.spec.max_episode_steps == 100


def test_prey_wanders_and_capture_pays():
    env = gym.make("symtrail/PredatorPrey-v0").unwrapped
    before, _ = env.reset(seed=0)
    moves = captures = 0
    for _ in range(4000):
        after, reward, terminated, _, _ = env.step(0)
        assert after.sum() == 9
        assert terminated == after[0, 10, 10]
        assert reward == (1 if terminated else -0.1)
        moves += not np.array_equal(before, after)
        captures += terminated
        before = env.reset()[0] if terminated else after
    assert moves / 4000 == pytest.approx(0.15, abs=0.02)
    assert captures
