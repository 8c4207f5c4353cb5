"""Cart-pole in the way of arXiv 1706.02999: quantized states, a shaped reward, χ and the pair loss.

python -m examples.paper_cartpole
"""

import gymnasium as gym
import numpy as np

from symtrail.agents import DQN

QUANTUM = np.array([1.0, 1.0, 0.07, 0.7])  # position, velocity, angle, angular velocity


class Centring(gym.Wrapper):
    """Pays more near the upright centre. With a reward of always 1, all trails would be alike."""

    def step(self, action: int) -> tuple:
        observation, _, *rest = self.env.step(action)
        cells = np.round(observation / QUANTUM)
        return observation, 1 - np.square(cells).sum() / 20, *rest


def train(steps: int = 5000, seed: int = 0) -> tuple[int, float]:
    """How many pairs χ finds, and the share of them that are exact mirror images."""
    settings = {"observation_quantum": QUANTUM, "max_length": 2, "min_visits": 5, "threshold": 0.6}
    with DQN(Centring(gym.make("CartPole-v1")), "paper", seed, detector_settings=settings) as agent:
        mirrored = [
            (
                np.round(page.observations / QUANTUM)
                == -np.round(page.partner_observations / QUANTUM)
            ).all(axis=1)
            & (page.actions != page.partner_actions)
            for page in agent.learn(steps).detector.pairs()
        ]
    found = np.concatenate([np.empty(0), *mirrored])
    return len(found), float(found.mean()) if len(found) else 0.0


if __name__ == "__main__":
    print("χ serves {} pairs, of which {:.0%} are mirror images".format(*train()))
