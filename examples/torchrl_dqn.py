"""TorchRL's DQN loss, whose TD targets also train each transition's partners.

python -m examples.torchrl_dqn
"""

import gymnasium as gym
import torch
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymWrapper
from torchrl.modules import MLP, EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

import symtrail
from symtrail.nn import shared_target_loss

GAMMA = 0.99


def train(steps: int = 10_000, seed: int = 0) -> tuple[torch.nn.Module, int]:
    """The network, and how many partners it was trained on."""
    torch.manual_seed(seed)
    task = gym.make("CartPole-v1")
    with symtrail.connect() as client:
        detector = client.detector("cart", task.observation_space, task.action_space, gamma=GAMMA)
        env = GymWrapper(detector.watch(task), categorical_action_encoding=True)
        env.set_seed(seed)
        q = MLP(in_features=4, out_features=2, num_cells=[120, 84], activation_class=torch.nn.ReLU)
        actor = QValueActor(q, spec=env.action_spec)
        explore = EGreedyModule(env.action_spec, eps_end=0.05, annealing_num_steps=2000)
        td_loss = DQNLoss(actor, action_space="categorical")
        td_loss.make_value_estimator(gamma=GAMMA)
        follow = SoftUpdate(td_loss, tau=0.02)
        optimizer = torch.optim.Adam(td_loss.parameters(), 1e-3)
        replay = ReplayBuffer(storage=LazyTensorStorage(steps), batch_size=64)

        state, shared = env.reset(), 0
        for step in range(steps):
            with torch.no_grad():
                transition, state = env.step_and_maybe_reset(explore(actor(state)))
            replay.add(transition)
            explore.step()
            if step < 200:
                continue
            batch = replay.sample()
            targets = td_loss.value_estimator.value_estimate(
                batch.copy(), target_params=td_loss.target_value_network_params
            )
            partners = detector.partners(batch["observation"], batch["action"])
            optimizer.zero_grad()
            (td_loss(batch)["loss"] + shared_target_loss(q, partners, targets)).backward()
            optimizer.step()
            follow.step()
            shared += len(partners)
    return q, shared


if __name__ == "__main__":
    print(f"trained on {train()[1]:,} partners")
