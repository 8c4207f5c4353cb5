"""Finite tasks as transition tables, so that their true values are known."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import gymnasium as gym
import numpy as np

from symtrail.envs.grid import MOVES, Grid

GAMMA = 0.99


@dataclass
class Task:
    """`table[state, action, outcome]` is (probability, next state, reward, terminated)."""

    table: np.ndarray
    starts: np.ndarray
    time_limit: int
    orbits: np.ndarray | None = None
    """A label per key, equal for keys that a known symmetry maps to each other."""
    unshaped: "Task | None" = None
    """The task on which a policy is judged, where shaping would hide its faults."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.shape[:2]

    @cached_property
    def q(self) -> np.ndarray:
        chances, successors, rewards, ends = np.moveaxis(self.table, -1, 0)
        expected, weights = (chances * rewards).sum(axis=2), GAMMA * chances * (1 - ends)
        q, successors = np.zeros(self.shape), successors.astype(int)
        while True:
            q, before = expected + (weights * q.max(axis=1)[successors]).sum(axis=2), q
            if abs(q - before).max() < 1e-11:
                return q

    @cached_property
    def reachable(self) -> np.ndarray:
        """The states in which an agent can come to act."""
        goes_on = (self.table[..., 0] > 0) & (self.table[..., 3] == 0)
        reached = self.starts > 0
        while not reached[found := self.table[reached][goes_on[reached], 1].astype(int)].all():
            reached[found] = True
        return reached


def _table(transitions: dict, n_states: int) -> np.ndarray:
    lists = [outcomes for actions in transitions.values() for outcomes in actions.values()]
    table = np.zeros((n_states, len(next(iter(transitions.values()))), max(map(len, lists)), 4))
    for state, actions in transitions.items():
        for action, outcomes in actions.items():
            table[state, action, : len(outcomes)] = outcomes
    return table


def toy_text(env_id: str, **arguments: object) -> Task:
    env = gym.make(env_id, **arguments)
    table = _table(env.unwrapped.P, env.observation_space.n)
    return Task(table, env.unwrapped.initial_state_distrib, env.spec.max_episode_steps or 200)


def grid(size: int, reward: str) -> Task:
    transitions = Grid(size, reward=reward).P
    starts = np.isin(np.arange(size * size), list(transitions)) / len(transitions)
    # A key is a cell with a move. Its orbit is named by the least of its eight images.
    cells = np.stack(np.divmod(np.arange(size * size), size), axis=1) - size // 2
    keys = np.stack(np.broadcast_arrays(cells[:, None], np.array(MOVES)), axis=2)
    images = [
        (keys[..., order] * signs + size).reshape(-1, 4, 4) @ (2 * size) ** np.arange(4)
        for order in ([0, 1], [1, 0])
        for signs in itertools.product((1, -1), repeat=2)
    ]
    unshaped = grid(size, "goal") if reward == "shaped" else None
    return Task(_table(transitions, size * size), starts, 200, np.min(images, axis=0), unshaped)


def misleading_grid(size: int) -> Task:
    """The shaped grid with the potential's sign turned, so that a learner starts out optimistic."""
    task = grid(size, "shaped")
    task.table[..., 2] = 2 * task.unshaped.table[..., 2] - task.table[..., 2]
    return task


def blackjack() -> Task:
    """Gymnasium's rules, without the bonus for a natural."""
    deck = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}

    def draw(total: int, soft: bool, card: int) -> tuple[int, bool]:
        hard = total - 10 * soft + card
        soft = (soft or card == 1) and hard <= 11
        return hard + 10 * soft, soft

    @cache
    def dealer(total: int, soft: bool) -> np.ndarray:
        if total >= 17:
            return np.eye(22)[total if total <= 21 else 0]
        return sum(chance * dealer(*draw(total, soft, card)) for card, chance in deck.items())

    def number(total: int, soft: bool, shown: int) -> int:
        return (total * 2 + soft) * 10 + shown - 1

    transitions, starts = {}, np.zeros(440)
    for total, soft, shown in itertools.product(range(4, 22), (False, True), deck):
        finals = defaultdict(float)
        for final, chance in enumerate(dealer(*draw(0, False, shown))):
            finals[np.sign(total - final)] += chance
        hands = [(chance, draw(total, soft, card)) for card, chance in deck.items()]
        transitions[number(total, soft, shown)] = {
            0: [(chance, 0, reward, True) for reward, chance in finals.items()],
            1: [
                (chance, 0, -1, True) if hand[0] > 21 else (chance, number(*hand, shown), 0, False)
                for chance, hand in hands
            ],
        }
    for first, second, shown in itertools.product(deck, repeat=3):
        hand = draw(*draw(0, False, first), second)
        starts[number(*hand, shown)] += deck[first] * deck[second] * deck[shown]
    return Task(_table(transitions, 440), starts, 50)


def random_mdp(copies: int, seed: int, n_states: int = 60, ending: float = 0.05) -> Task:
    """Three actions with three outcomes each. Copies are alike but for their action labels."""
    random, base = np.random.default_rng(seed), n_states // copies
    shape = base, 3, 3
    chances = random.dirichlet([8, 1, 1], shape[:2])
    successors, shifts = random.integers(base, size=shape), random.integers(copies, size=shape)
    rewards = np.broadcast_to(random.integers(-1, 3, (base, 3, 1)), shape)
    ends = random.random(shape) < ending
    table, orbits = np.zeros((n_states, 3, 3, 4)), np.zeros((n_states, 3), int)
    for copy in range(copies):
        moved = successors + base * ((shifts + copy) % copies)
        rows, columns = np.arange(base)[:, None] + copy * base, random.random((base, 3)).argsort()
        table[rows, columns] = np.stack([chances, moved, rewards, ends], axis=-1)
        orbits[rows, columns] = np.arange(base * 3).reshape(base, 3)
    starts = np.full(n_states, 1 / n_states)
    return Task(table, starts, 100, orbits=orbits if copies > 1 else None)


TASKS: dict[str, Callable[[], Task]] = {
    "shaped grid 13×13": lambda: grid(13, "shaped"),
    "the same, Θ = +distance": lambda: misleading_grid(13),
    "sparse grid 9×9": lambda: grid(9, "goal"),
    "FrozenLake 8×8": lambda: toy_text("FrozenLake8x8-v1"),
    "CliffWalking": lambda: toy_text("CliffWalking-v1"),
    "Taxi": lambda: toy_text("Taxi-v4"),
    "Blackjack": blackjack,
    "random MDP, 4 copies": lambda: random_mdp(4, seed=0),
    "random MDP": lambda: random_mdp(1, seed=0),
}
FURTHER_TASKS: dict[str, Callable[[], Task]] = {
    "FrozenLake 8×8, no slip": lambda: toy_text("FrozenLake8x8-v1", is_slippery=False),
    "CliffWalking, slippery": lambda: toy_text("CliffWalking-v1", is_slippery=True),
    "Taxi, rainy": lambda: toy_text("Taxi-v4", is_rainy=True),
    "endless MDP, 2 copies": lambda: random_mdp(2, seed=1, ending=0),
}
