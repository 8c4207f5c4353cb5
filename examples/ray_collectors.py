"""Ray actors collect episodes for one tabular learner, through one detector.

python ray_collectors.py HOST:PORT, where a symtrail server listens.
"""

import secrets
import sys

import gymnasium as gym
import numpy as np
import ray

import symtrail

GAMMA, STEP_SIZE, EPSILON = 0.99, 0.2, 0.1


def make_env() -> gym.Env:
    return gym.make("CliffWalking-v1", max_episode_steps=100)


@ray.remote(num_cpus=0)
class Collector:
    def __init__(self, detector: symtrail.Detector, seed: int) -> None:
        # A detector travels as its server's address and its name.
        self.detector, self.env = detector, detector.watch(make_env())
        self.random = np.random.default_rng(seed)

    def play(self, q: np.ndarray) -> list[tuple]:
        (state, _), steps, done = self.env.reset(), [], False
        while not done:
            explore = self.random.random() < EPSILON
            action = int(self.random.integers(4) if explore else q[state].argmax())
            reached, reward, terminated, truncated, _ = self.env.step(action)
            steps.append((state, action, reward, reached, terminated))
            state, done = reached, terminated or truncated
        self.detector.flush()
        return steps


def main(address: str, rounds: int = 60) -> None:
    env = make_env()
    q = np.zeros((env.observation_space.n, env.action_space.n))
    with symtrail.connect(address) as client:
        name = f"cliff-{secrets.token_hex(4)}"
        detector = client.detector(name, env.observation_space, env.action_space, gamma=GAMMA)
        collectors = [Collector.remote(detector, seed) for seed in range(3)]
        for _ in range(rounds):
            episodes = ray.get([collector.play.remote(q) for collector in collectors])
            steps = [step for episode in episodes for step in episode]
            found = detector.partners([step[0] for step in steps], [step[1] for step in steps])
            for row, (state, action, reward, reached, terminated) in enumerate(steps):
                target, own = (
                    reward + GAMMA * q[reached].max() * (not terminated),
                    found.rows == row,
                )
                keys = (
                    [state, *found.partner_observations[own]],
                    [action, *found.partner_actions[own]],
                )
                q[keys] += STEP_SIZE * (target - q[keys])
        info = detector.info()
        print(
            f"{info.episodes} episodes, {info.pairs} pairs, {min(map(len, episodes))} steps to go"
        )
        client.delete(name)


if __name__ == "__main__":
    main(sys.argv[1])
