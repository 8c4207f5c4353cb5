"""Groups for the tests, and the one check that every equivariant network must pass."""

import numpy as np
import torch
from hypothesis import strategies as st

from symtrail import Group
from symtrail.nn import permutation_matrices

MIRROR = Group.reflection([-1, -1, -1, -1], [1, 0])
FALSE_MIRROR = Group.reflection([-1, -1, -1, -1], [0, 1])
TURN, FLIP = [3, 0, 1, 2], [0, 3, 2, 1]


def cyclic(n, centre=0.0):
    return Group.cyclic(n, np.roll(np.arange(n), -1), centre)


def dihedral(n, centre=0.0):
    return Group.dihedral(n, np.roll(np.arange(n), -1), -np.arange(n) % n, centre)


def symmetric(n):
    generators = [np.roll(np.arange(n), -1), [1, 0, *range(2, n)]]
    return Group.from_generators(permutation_matrices(generators), generators)


def sheared(group):
    """The same group in other coordinates, where its matrices are not orthogonal."""
    change = np.eye(group.width) + np.triu(np.full((group.width,) * 2, 0.5))
    matrices = change @ group.matrices @ np.linalg.inv(change)
    offsets = group.offsets @ change.T
    return Group(matrices=matrices, offsets=offsets, action_permutations=group.action_permutations)


_centres = st.sampled_from([0.0, (1.5, -0.5)])
_orthogonal = st.one_of(
    st.builds(cyclic, st.integers(2, 7), _centres),
    st.builds(dihedral, st.integers(3, 6), _centres),
    st.builds(symmetric, st.integers(2, 4)),
)
vector_groups = st.one_of(_orthogonal, _orthogonal.map(sheared))


def equivariance_error(q, group, observations):
    """The largest |Q(g·s, g·a) − Q(s, a)|, where `q` maps arrays to arrays."""
    values, actions = q(observations), np.arange(group.n_actions) + group.action_start
    assert np.ptp(values) > 1e-3, "a constant would pass for any group"
    errors = []
    for g in range(len(group)):
        images = group.apply(g, observations, np.full(len(values), actions[0]))[0]
        errors.append(np.abs(q(images)[:, group.action_permutations[g]] - values).max())
    return max(errors)


def on_arrays(network):
    return lambda batch: network(torch.as_tensor(batch)).detach().numpy()


def train_on_noise(network, observations, steps=15):
    """Targets with no symmetry pull as hard as anything can against the constraint."""
    inputs = torch.as_tensor(observations)
    targets = torch.randn_like(network(inputs))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append((network(inputs) - targets).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
