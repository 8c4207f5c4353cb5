import numpy as np
import pytest
import torch

from symtrail import Group
from symtrail.agents import DQN
from symtrail.nn import EquivariantCNN, EquivariantMLP, GroupAveraged
from symtrail.sb3 import SymDQN
from tests.learning.groups import MIRROR, TURN, dihedral, equivariance_error
from tests.learning.tasks import QUICK, Corridor, Switch, picture, small_grid
from tests.learning.test_dqn import NESTED, STATES, assert_takes_the_nearest_exit, nested_view
from tests.learning.test_networks import plain
from tests.learning.test_sb3 import SMALL

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_networks_give_the_same_values():
    group, images = Group.of_image((1, 9, 9), rotate=TURN), torch.randn(4, 1, 9, 9)
    for network, inputs in (
        (EquivariantCNN(group, (1, 9, 9)), images),
        (EquivariantMLP(dihedral(3)), torch.randn(4, 2)),
        (GroupAveraged(plain(81, 4), group), images),
    ):
        expected = network(inputs)
        assert torch.allclose(network.cuda()(inputs.cuda()).cpu(), expected, atol=1e-2)
        if hasattr(network, "export"):
            assert torch.allclose(network.export()(inputs.cuda()).cpu(), expected, atol=1e-2)


def test_the_agent_changes_group_and_moves_between_devices(tmp_path):
    agent = DQN("CartPole-v1", seed=0, device="cuda", **QUICK)
    assert agent.learn(800).group == MIRROR
    assert equivariance_error(agent.q_values, MIRROR, STATES) < 1e-4
    Switch(agent)
    agent.learn(40).save(tmp_path / "agent")
    for device in ("cpu", "cuda"):
        loaded = DQN.load(tmp_path / "agent", "CartPole-v1", device=device)
        assert np.allclose(loaded.q_values(STATES), agent.q_values(STATES), atol=1e-3)
        assert loaded.learn(100).steps == 940


@pytest.mark.parametrize("symmetry", ["auto", "paper"])
@pytest.mark.parametrize("env", [Corridor(NESTED, nested_view), picture((1, 60, 70))])
def test_the_agent_learns(env, symmetry):
    assert_takes_the_nearest_exit(DQN(env, symmetry, 0, device="cuda", **QUICK).learn(900), env)


def test_symdqn_uses_groups_and_pairs():
    on_gpu = SMALL | {"device": "cuda"}
    assert SymDQN("MlpPolicy", "CartPole-v1", **on_gpu).learn(800).group == MIRROR
    model = SymDQN("MlpPolicy", small_grid(), **on_gpu).learn(2000, log_interval=None)
    assert model.logger.name_to_value["symmetry/pairs"] > 0
