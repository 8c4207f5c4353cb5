"""A square grid whose central goal gives it the eight symmetries of the square."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from symtrail.errors import InvalidInputError

MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left, as (row, column)


class Grid(gymnasium.Env):
    """Walk from a random cell to the goal, which pays 1 and ends the episode.

    Args:
        size: Cells on a side.
        slip: The chance that a move is replaced by a uniformly random one.
        reward: "goal" pays nothing else. "shaped" adds γΘ(s′) − Θ(s) for Θ = −(Manhattan distance
            to the goal), which leaves the best policy as it is.
        observation: "index" is `row * size + column`; "coordinates" is `[row, column]`.
        goal: `(row, column)`; the centre by default.
        gamma: The γ of the shaping.

    `P[state][action]` lists `(probability, next state, reward, terminated)`, as in Gymnasium's
    toy-text environments.
    """

    def __init__(
        self,
        size: int = 9,
        slip: float = 0.1,
        reward: str = "shaped",
        observation: str = "index",
        goal: tuple[int, int] | None = None,
        gamma: float = 0.99,
    ) -> None:
        if reward not in ("shaped", "goal"):
            raise InvalidInputError(f"reward must be 'shaped' or 'goal', not {reward!r}")
        if observation not in ("index", "coordinates"):
            raise InvalidInputError(
                f"observation must be 'index' or 'coordinates', not {observation!r}"
            )
        if size < 2 or not 0 <= slip <= 1:
            raise InvalidInputError(f"need size ≥ 2 and slip from 0 to 1, not {size} and {slip}")
        self.size, self.slip, self._shaped = size, slip, reward == "shaped"
        self.gamma = gamma
        self.goal = (size // 2, size // 2) if goal is None else tuple(goal)
        if len(self.goal) != 2 or not all(0 <= axis < size for axis in self.goal):
            raise InvalidInputError(f"goal {goal} is not a cell of a {size}×{size} grid")
        self._by_index = observation == "index"
        self.observation_space = (
            spaces.Discrete(size * size)
            if self._by_index
            else spaces.Box(0, size - 1, (2,), np.float32)
        )
        self.action_space = spaces.Discrete(len(MOVES))
        self._starts = [cell for cell in range(size * size) if self._distance(cell)]
        self._cell = self._starts[0]

    @property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        moves = range(len(MOVES))
        return {
            cell: {
                action: [
                    (self.slip / 4 + (1 - self.slip) * (move == action), *self._move(cell, move))
                    for move in moves
                ]
                for action in moves
            }
            for cell in self._starts
        }

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._cell = self._starts[self.np_random.integers(len(self._starts))]
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        if self.np_random.random() < self.slip:
            action = int(self.np_random.integers(len(MOVES)))
        self._cell, reward, terminated = self._move(self._cell, action)
        return self._observe(), reward, terminated, False, {}

    def _move(self, cell: int, move: int) -> tuple[int, float, bool]:
        row, column = divmod(cell, self.size)
        row = min(max(row + MOVES[move][0], 0), self.size - 1)
        column = min(max(column + MOVES[move][1], 0), self.size - 1)
        reached = row * self.size + column
        remaining = self._distance(reached)
        progress = self._distance(cell) - self.gamma * remaining if self._shaped else 0
        return reached, float(progress + (remaining == 0)), remaining == 0

    def _distance(self, cell: int) -> int:
        row, column = divmod(cell, self.size)
        return abs(row - self.goal[0]) + abs(column - self.goal[1])

    def _observe(self) -> Any:
        if self._by_index:
            return self._cell
        return np.array(divmod(self._cell, self.size), np.float32)
