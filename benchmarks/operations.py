"""What the runs against a real server share. tests/serving holds a short version of each."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    """Resident now, or with VmHWM at its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def cartpole_episodes(steps: int) -> list[tuple]:
    """Arguments for `add_episode`, from a random policy."""
    env, random, episodes = gym.make("CartPole-v1"), np.random.default_rng(0), []
    while steps > 0:
        observations, actions, ended = [env.reset(seed=len(episodes))[0]], [], False
        while not ended:
            actions.append(int(random.integers(2)))
            observation, _, ended, *_ = env.step(actions[-1])
            observations.append(observation)
        episodes.append((np.array(observations), np.array(actions), np.ones(len(actions)), True))
        steps -= len(actions)
    return episodes


def cartpole_spaces() -> tuple[gym.Space, gym.Space]:
    env = gym.make("CartPole-v1")
    return env.observation_space, env.action_space
