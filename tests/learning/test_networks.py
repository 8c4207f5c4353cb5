import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from symtrail import Group, InvalidInputError
from symtrail.nn import (
    EquivariantCNN,
    EquivariantConv2d,
    EquivariantLinear,
    EquivariantMLP,
    GroupAveraged,
    regular_representation,
)
from tests.learning.groups import (
    FLIP,
    MIRROR,
    TURN,
    cyclic,
    dihedral,
    equivariance_error,
    on_arrays,
    train_on_noise,
    vector_groups,
)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def plain(inputs, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


def assert_equivariant_and_exportable(network, group, observations):
    train_on_noise(network, observations)
    for mode in (True, False):
        assert equivariance_error(on_arrays(network.train(mode)), group, observations) < 1e-5
    exported = network.export()
    assert all(type(layer).__module__.startswith("torch.nn") for layer in exported.modules())
    assert np.allclose(
        on_arrays(exported)(observations), on_arrays(network)(observations), atol=1e-5
    )


@settings(max_examples=25)
@given(vector_groups, st.lists(st.integers(8, 40), min_size=1, max_size=3))
def test_a_trained_mlp_is_equivariant(group, sizes):
    torch.manual_seed(0)
    assert_equivariant_and_exportable(EquivariantMLP(group, sizes), group, noise(16, group.width))


@settings(max_examples=15)
@given(vector_groups)
def test_a_trained_average_is_equivariant(group):
    torch.manual_seed(0)
    network, states = (
        GroupAveraged(plain(group.width, group.n_actions), group),
        noise(9, group.width),
    )
    train_on_noise(network, states)
    assert equivariance_error(on_arrays(network), group, states) < 1e-5


@pytest.mark.parametrize(
    ("shape", "moves"),
    [
        ((1, 21, 21), {"rotate": TURN, "mirror": FLIP}),
        ((3, 8, 8), {"rotate": TURN}),
        ((2, 10, 7), {"mirror": FLIP, "flip": [2, 1, 0, 3]}),
    ],
)
def test_trained_networks_on_images_are_equivariant(shape, moves):
    group, images = Group.of_image(shape, **moves), noise(6, *shape)
    assert_equivariant_and_exportable(EquivariantCNN(group, shape, (8, 16), (32,)), group, images)
    assert_equivariant_and_exportable(EquivariantMLP(group, (32,)), group, images)
    averaged = GroupAveraged(plain(group.width, 4), group)
    assert equivariance_error(on_arrays(averaged), group, images) < 1e-5


def test_a_cnn_follows_a_mirror_that_also_swaps_channels():
    moved = np.arange(2 * 6 * 6).reshape(2, 6, 6)[::-1, :, ::-1].ravel()
    group = Group.from_generators(None, [[1, 0]], permutations=[moved])
    assert_equivariant_and_exportable(EquivariantCNN(group, (2, 6, 6)), group, noise(6, 2, 6, 6))


def test_a_linear_layer_commutes_with_rotations_that_permute_nothing():
    turns, layer = (
        cyclic(5).matrices,
        EquivariantLinear(cyclic(5).matrices, cyclic(5).matrices, 3, 2),
    )
    train_on_noise(layer, noise(8, 6))
    weight = layer.weight.detach().numpy()
    assert layer.bias is None  # a rotation leaves no vector but 0 in place
    assert np.allclose(
        np.kron(turns, np.eye(2)) @ weight, weight @ np.kron(turns, np.eye(3)), atol=1e-6
    )


def test_the_initial_signal_keeps_its_size_through_ten_layers():
    regular, features = regular_representation(dihedral(4)), torch.randn(256, 512)
    for _ in range(10):
        features = EquivariantLinear(regular, regular, 64, 64)(features).relu()
    assert 0.2 < features.square().mean() < 5


def test_a_target_in_eval_mode_follows_updates_in_place():
    network, states = EquivariantMLP(MIRROR, (8, 8)), torch.randn(5, 4)
    network(states).sum().backward()
    target = copy.deepcopy(network).eval()
    assert torch.equal(target(states), network(states))
    train_on_noise(network, states)
    assert not torch.equal(target(states), network(states))
    for follower, leader in zip(target.parameters(), network.parameters(), strict=True):
        follower.data.copy_(leader.data)
    assert torch.equal(target(states), network(states))


def test_a_state_dict_crosses_modes_and_processes(tmp_path):
    network, states = EquivariantMLP(dihedral(3), (12, 12)).eval(), torch.randn(5, 2)
    torch.save((network.state_dict(), states, network(states).detach()), tmp_path / "saved")
    program = """
import sys, torch, symtrail, symtrail.nn
state, states, values = torch.load(sys.argv[1])
network = symtrail.nn.EquivariantMLP(symtrail.Group.dihedral(3, [1, 2, 0], [0, 2, 1]), (12, 12))
network.train().load_state_dict(state)
print(torch.equal(network(states), values))
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "saved"], text=True
    )
    assert printed.strip() == "True"


def test_networks_take_one_observation_or_none_and_any_float_type():
    for network in (EquivariantMLP(MIRROR), GroupAveraged(plain(4, 2), MIRROR)):
        states = torch.randn(3, 4, dtype=torch.float64)
        assert torch.allclose(network.double()(states[0]), network(states)[0])
        assert network(states[:0]).shape == (0, 2)


SQUARE = Group.of_image((1, 8, 8), rotate=TURN)
TRIVIAL, TURNS = np.ones((4, 1, 1)), cyclic(4).matrices


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: EquivariantMLP(None), "None until a group is confirmed"),
        (lambda: EquivariantMLP(MIRROR, ()), "at least one size"),
        (lambda: EquivariantMLP(MIRROR, (8, 0)), "positive whole number"),
        (lambda: EquivariantMLP(MIRROR)(torch.zeros(2, 5)), "acts on 4 features"),
        (lambda: GroupAveraged(plain(4, 3), MIRROR)(torch.zeros(2, 4)), "has 2 actions"),
        (lambda: EquivariantCNN(SQUARE, (1, 7, 7)), "64 numbers"),
        (lambda: EquivariantCNN(SQUARE, (4, 4, 4)), "does not turn or mirror"),
        (lambda: EquivariantLinear(TURNS, TRIVIAL), "no linear map but 0"),
        (lambda: EquivariantConv2d(TRIVIAL, TRIVIAL, TURNS, kernel_size=(3, 5)), "onto itself"),
        (
            lambda: EquivariantConv2d(TRIVIAL, TRIVIAL, TURNS, stride=2)(torch.zeros(1, 8, 8)),
            "tile",
        ),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(InvalidInputError, match=message):
        misuse()
