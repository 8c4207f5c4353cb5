"""Tabular Q-learning, compiled, that talks to a detector through the public API."""

import numba
import numpy as np
from gymnasium.spaces import Discrete

import symtrail
from benchmarks.tabular_tasks import GAMMA, Task

STEP_SIZE, EPSILON = 0.2, 0.2
PARTNERS = 8


class Learner:
    """`loss` is "shared" (targets), "paper" (the pair loss, λ = 1), or None to ignore pairs."""

    def __init__(
        self,
        task: Task,
        seed: int,
        loss: str | None,
        epsilon: float = EPSILON,
        step_size: float = STEP_SIZE,
        **settings: object,
    ) -> None:
        self.task, self.q, self.steps = task, np.zeros(task.shape), 0
        self._random, self._loss = np.random.default_rng(seed), loss
        self._rates = epsilon, step_size
        self._partners = np.full((self.q.size, PARTNERS), -1)
        self._client = symtrail.connect()
        self.detector = self._client.detector("task", *map(Discrete, task.shape), **settings)

    def play(self, until: int, cut: bool = True) -> None:
        """Plays to that many steps in all, and on to the episode's end unless `cut`."""
        task, steps = self.task, until - self.steps
        world = task.table, task.starts.cumsum(), task.time_limit
        learner = self.q, self._partners, self._loss == "paper", *self._rates
        episodes = _play(*world, *learner, steps, steps if cut else 2**62, self._random)
        self.steps += len(episodes[1])
        self.detector.add_episodes(*episodes)
        if self._loss:
            self._fetch_partners()

    def regret(self) -> float:
        """What the greedy policy loses, as a share of the optimal value's size."""
        task = self.task.unshaped or self.task
        best = task.q.max(axis=1)
        values = _evaluate(task.table, self.q.argmax(axis=1), best.copy())
        return task.starts @ (best - values) / (task.starts @ abs(best))

    def _fetch_partners(self) -> None:
        keys = np.divmod(np.arange(self.q.size), self.task.shape[1])
        found = self.detector.partners(*keys, PARTNERS)
        ranks = np.arange(len(found)) - np.searchsorted(found.rows, found.rows)
        self._partners[:] = -1
        numbers = found.partner_observations * self.task.shape[1] + found.partner_actions
        self._partners[found.rows, ranks] = numbers


@numba.njit(cache=True)
def _play(table, starts, time_limit, q, partners, paper, epsilon, step_size, least, most, random):
    n_actions, flat = q.shape[1], q.reshape(-1)
    states, actions, rewards, lengths, endings = [0][:0], [0][:0], [0.0][:0], [0][:0], [True][:0]
    while len(actions) < least:
        state, ended, length = np.searchsorted(starts, random.random() * starts[-1]), False, 0
        states.append(state)
        while not ended and length < time_limit and len(actions) < most:
            action, ties = 0, 1
            for other in range(1, n_actions):
                ties = ties + 1 if q[state, other] == q[state, action] else ties
                if q[state, other] > q[state, action]:
                    action, ties = other, 1
                elif q[state, other] == q[state, action] and random.random() * ties < 1:
                    action = other
            if random.random() < epsilon:
                action = int(random.random() * n_actions)
            outcome, left = 0, random.random() * (1 - 1e-9) - table[state, action, 0, 0]
            while left > 0:
                outcome += 1
                left -= table[state, action, outcome, 0]
            _, reached, reward, end = table[state, action, outcome]
            ended = end > 0
            key, state = state * n_actions + action, int(reached)
            target = reward + (0.0 if ended else GAMMA * q[state].max())
            flat[key] += step_size * (target - flat[key])
            found = (partners[key] >= 0).sum()
            for partner in partners[key, :found]:
                if paper:
                    pull = step_size / found * (flat[key] - flat[partner])
                    flat[partner] += pull
                    flat[key] -= pull
                else:
                    flat[partner] += step_size * (target - flat[partner])
            states.append(state)
            actions.append(action)
            rewards.append(reward)
            length += 1
        lengths.append(length)
        endings.append(ended)
    return (
        np.array(states),
        np.array(actions),
        np.array(rewards),
        np.array(lengths),
        np.array(endings),
    )


@numba.njit(cache=True)
def _evaluate(table, policy, values):
    change = 1.0
    while change > 1e-6:
        change = 0.0
        for state in range(len(values)):
            value = 0.0
            for outcome in table[state, policy[state]]:
                future = 0.0 if outcome[3] else GAMMA * values[int(outcome[1])]
                value += outcome[0] * (outcome[2] + future)
            change, values[state] = max(change, abs(value - values[state])), value
    return values
