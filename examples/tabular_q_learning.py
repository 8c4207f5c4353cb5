"""Tabular Q-learning with NumPy alone. Each TD target also trains the key's partners."""

import gymnasium as gym
import numpy as np

import symtrail

GAMMA, STEP_SIZE, EPSILON = 0.99, 0.2, 0.1


def train(share: bool, steps: int = 4000, seed: int = 0) -> float:
    """The median length of the last ten episodes."""
    env = gym.make("CliffWalking-v1", max_episode_steps=200)
    q, random = np.zeros((env.observation_space.n, env.action_space.n)), np.random.default_rng(seed)
    with symtrail.connect() as client:
        detector = client.detector("cliff", env.observation_space, env.action_space, gamma=GAMMA)
        env = gym.wrappers.RecordEpisodeStatistics(detector.watch(env), buffer_length=10)
        state, _ = env.reset(seed=seed)
        for _ in range(steps):
            explore = random.random() < EPSILON
            action = int(random.integers(q.shape[1]) if explore else q[state].argmax())
            reached, reward, terminated, truncated, _ = env.step(action)
            target = reward + GAMMA * q[reached].max() * (not terminated)
            q[state, action] += STEP_SIZE * (target - q[state, action])
            if share:
                found = detector.partners([state], [action])
                partners = found.partner_observations, found.partner_actions
                q[partners] += STEP_SIZE * (target - q[partners])
            state = env.reset()[0] if terminated or truncated else reached
    return float(np.median(env.length_queue))


if __name__ == "__main__":
    for share in (False, True):
        print(f"{'with partners' if share else 'alone'}: {train(share):.0f} steps to the goal")
