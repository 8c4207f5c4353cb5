import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symtrail import InvalidInputError
from symtrail.nn import equivariant_basis, permutation_matrices, regular_representation, symmetrize
from tests.learning.groups import MIRROR, cyclic, dihedral, vector_groups

KINDS = {
    "states": lambda group: group.matrices,
    "actions": lambda group: permutation_matrices(group.action_permutations),
    "regular": regular_representation,
    "trivial": lambda group: np.ones((len(group), 1, 1)),
}
kinds = st.sampled_from(list(KINDS))


@settings(max_examples=60)
@given(vector_groups, kinds, kinds)
def test_the_basis_spans_the_equivariant_maps_with_the_rank_that_characters_predict(group, a, b):
    inputs, outputs = KINDS[a](group), KINDS[b](group)
    basis = equivariant_basis(inputs, outputs)
    characters = np.einsum("gii,gjj->", inputs, np.linalg.inv(outputs)) / len(group)
    assert len(basis) == round(characters)
    assert np.allclose(outputs[:, None] @ basis, basis @ inputs[:, None], atol=1e-9)
    assert np.allclose(np.einsum("aij,bij->ab", basis, basis), np.eye(len(basis)))
    weights = symmetrize(np.random.default_rng(1).normal(size=basis.shape[1:]), inputs, outputs)
    assert np.allclose(np.einsum("aij,ij,akl->kl", basis, weights, basis), weights)


@settings(max_examples=20)
@given(vector_groups, kinds)
def test_each_kind_of_representation_follows_the_group_s_table(group, kind):
    matrices = KINDS[kind](group)
    assert np.allclose(matrices[:, None] @ matrices, matrices[group.table])


def test_a_mirror_s_basis_ties_one_orbit_of_weights_each():
    basis = equivariant_basis([np.eye(2), np.diag([1, -1])], regular_representation(MIRROR))
    assert np.allclose(basis * 2**0.5, [[[1, 0], [1, 0]], [[0, 1], [0, -1]]])


def test_the_basis_does_not_depend_on_the_order_of_elements():
    inputs, outputs = dihedral(5).matrices, regular_representation(dihedral(5))
    reordered = equivariant_basis(inputs[::-1], outputs[::-1])
    assert np.allclose(equivariant_basis(inputs, outputs), reordered)


def test_matrices_rounded_to_float32_give_the_same_rank():
    turns = cyclic(7).matrices.astype(np.float32)
    assert len(equivariant_basis(turns, turns)) == 2


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (cyclic(5).matrices[:2], cyclic(5).matrices[:2], "one whole group"),
        (cyclic(4).matrices, cyclic(4).matrices[[1, 0, 2, 3]], "in the same order"),
        (cyclic(4).matrices, cyclic(3).matrices, "4 elements"),
        (np.eye(2), cyclic(2).matrices, r"expected \(elements, n, n\)"),
        ([np.eye(2), np.zeros((2, 2))], cyclic(2).matrices, "no finite group"),
    ],
)
def test_what_is_no_representation_is_refused(inputs, outputs, message):
    with pytest.raises(InvalidInputError, match=message):
        equivariant_basis(inputs, outputs)
