"""The predator-prey task of van der Pol et al., arXiv 2006.16908."""

import gymnasium
import numpy as np
from gymnasium import spaces

from symtrail.envs.grid import MOVES
from symtrail.errors import InvalidInputError

SIZE = 7
CELL_PIXELS = 3
PREY_MOVE_CHANCE = 0.15
CAPTURE_REWARD = 1.0
STEP_REWARD = -0.1

_CENTRE = SIZE // 2
_ACTION_MOVES = ((0, 0), *MOVES)


class PredatorPrey(gymnasium.Env):
    """Catch a wandering prey on a 7×7 torus. It has the eight symmetries of the square.

    The actions are stay, up, right, down and left. After the agent, an uncaught prey moves to a
    random neighbour with probability 0.15. Sharing a cell pays 1 and ends the episode; any other
    step pays −0.1. The observation is a (1, 21, 21) image centred on the agent, in which the
    prey's cell is 1 and the rest is 0.
    """

    def __init__(self) -> None:
        side = SIZE * CELL_PIXELS
        self.observation_space = spaces.Box(0, 1, (1, side, side), np.float32)
        self.action_space = spaces.Discrete(len(_ACTION_MOVES))
        self._prey = (0, 0)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        cell = int(self.np_random.integers(SIZE * SIZE - 1))
        self._prey = divmod(cell + (cell >= _CENTRE * SIZE + _CENTRE), SIZE)
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not 0 <= action < len(_ACTION_MOVES):
            raise InvalidInputError(f"action {action} is not in {self.action_space}")
        down, right = _ACTION_MOVES[action]
        self._shift_prey(-down, -right)  # the picture follows the agent
        if not self._caught and self.np_random.random() < PREY_MOVE_CHANCE:
            self._shift_prey(*MOVES[self.np_random.integers(len(MOVES))])
        reward = CAPTURE_REWARD if self._caught else STEP_REWARD
        return self._observe(), reward, self._caught, False, {}

    @property
    def _caught(self) -> bool:
        return self._prey == (_CENTRE, _CENTRE)

    def _shift_prey(self, down: int, right: int) -> None:
        self._prey = ((self._prey[0] + down) % SIZE, (self._prey[1] + right) % SIZE)

    def _observe(self) -> np.ndarray:
        image = np.zeros((1, SIZE * CELL_PIXELS, SIZE * CELL_PIXELS), np.float32)
        top, left = (CELL_PIXELS * axis for axis in self._prey)
        image[0, top : top + CELL_PIXELS, left : left + CELL_PIXELS] = 1
        return image
