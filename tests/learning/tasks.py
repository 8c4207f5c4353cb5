"""Small environments for the learners' tests."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from symtrail.envs.grid import Grid

QUICK = {"hidden_sizes": (32, 32), "batch_size": 32, "updates_per_step": 0.25}


class Corridor(gym.Env):
    """Seven cells with a prize at each end, seen through any `view` of the cell."""

    def __init__(self, space, view, start=0, prize=1.0):
        self.observation_space, self.action_space = space, spaces.Discrete(2, start=start)
        self.view, self.prize = view, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = int(self.np_random.integers(1, 6)), 0
        return self.view(self.cell), {}

    def step(self, action):
        assert action in self.action_space
        self.cell += 1 if action > self.action_space.start else -1
        self.steps += 1
        ended = self.cell in (0, 6)
        return self.view(self.cell), self.prize * (ended - 0.25), ended, self.steps == 20, {}


def line(start=0, prize=1.0, scale=1.0):
    space = spaces.Box(-3 * scale, 3 * scale, (1,), np.float32)
    return Corridor(space, lambda cell: np.float32([(cell - 3) * scale]), start, prize)


def picture(shape):
    """A bright column of an image, which lies along the second of its row and column axes."""
    axis = 1 if shape[-1] == 3 else len(shape) - 1

    def view(cell):
        image = np.zeros(shape, np.uint8)
        np.moveaxis(image, axis, 0).reshape(7, -1, *np.delete(shape, axis))[cell] = 255
        return image

    return Corridor(spaces.Box(0, 255, shape, np.uint8), view)


def small_grid(**arguments):
    return gym.wrappers.TimeLimit(Grid(5, slip=0, **arguments), 30)


class Switch:
    """Stands in for a detector's group inference, so that a test says when a group comes."""

    def __init__(self, learner, group=None):
        self.group, self.candidate = group, None
        learner.detector.group = lambda: self.group
        learner.detector.candidate = lambda: self.candidate or self.group
