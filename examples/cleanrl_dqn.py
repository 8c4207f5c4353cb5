"""A single-file DQN in CleanRL's style. The five lines marked `# symtrail` are all that differ.

python -m examples.cleanrl_dqn
"""

import copy

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import symtrail.nn  # symtrail

GAMMA, BATCH_SIZE, LEARNING_STARTS, TARGET_EVERY = 0.99, 64, 500, 100


def train(steps: int = 10_000, seed: int = 0) -> tuple[nn.Module, list[float]]:
    """The network, and each episode's return."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"))
    spaces = env.observation_space, env.action_space
    detector = symtrail.connect().detector("cartpole", *spaces, gamma=GAMMA)  # symtrail
    env = detector.watch(env)  # symtrail
    inputs, n_actions = spaces[0].shape[0], spaces[1].n
    q = nn.Sequential(
        nn.Linear(inputs, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, n_actions)
    )
    target, optimizer = copy.deepcopy(q), torch.optim.Adam(q.parameters(), 1e-3)
    replay, returns = [], []

    observation, _ = env.reset(seed=seed)
    for step in range(steps):
        if rng.random() < max(0.05, 1 - step / 2000):
            action = int(rng.integers(n_actions))
        else:
            action = int(q(torch.tensor(observation)).argmax())
        reached, reward, terminated, truncated, info = env.step(action)
        replay.append((observation, action, np.float32(reward), reached, terminated))
        observation = reached
        if terminated or truncated:
            returns.append(float(info["episode"]["r"]))
            observation, _ = env.reset()

        if step >= LEARNING_STARTS:
            batch = zip(*(replay[i] for i in rng.integers(step, size=BATCH_SIZE)), strict=True)
            states, actions, rewards, successors, ends = (torch.tensor(np.array(c)) for c in batch)
            with torch.no_grad():
                targets = rewards + GAMMA * ~ends * target(successors).amax(1)
            loss = F.mse_loss(q(states).gather(1, actions[:, None])[:, 0], targets)
            partners = detector.partners(states, actions)  # symtrail
            loss += symtrail.nn.shared_target_loss(q, partners, targets)  # symtrail
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % TARGET_EVERY == 0:
                target.load_state_dict(q.state_dict())
    return q, returns


if __name__ == "__main__":
    print(f"mean return of the last ten episodes: {np.mean(train()[1][-10:]):.0f}")
