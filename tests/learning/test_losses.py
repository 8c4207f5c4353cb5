import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from symtrail import InvalidInputError, Pairs
from symtrail.nn import shared_target_loss, symmetry_loss


def table(values):
    return nn.Embedding.from_pretrained(torch.tensor(values, dtype=torch.float32), freeze=False)


def pairs(own, partners, rows=None, start=0):
    own, partners = (np.array(keys, np.int64).reshape(-1, 2).T for keys in (own, partners))
    rows = None if rows is None else np.array(rows, np.int64)
    return Pairs(*own, *partners, np.ones(own.shape[1]), rows, start)


def test_the_pair_loss_is_the_mean_squared_difference_and_trains_both_sides():
    q = table([[1, 3], [2, 2]])
    loss = symmetry_loss(q, pairs([(0, 0), (1, 0)], [(0, 1), (1, 1)]))
    loss.backward()
    assert loss == 2.0
    assert q.weight.grad.tolist() == [[-2, 2], [0, 0]]


def test_no_pairs_give_zero_and_backward_works():
    q, none = table([[1, 3]]), pairs([], [], [])
    for loss in (symmetry_loss(q, none), shared_target_loss(q, none, torch.ones(4))):
        assert loss == 0
        loss.backward()


def test_partners_are_averaged_within_a_row_and_targets_get_no_gradient():
    q, targets = table([[1, 3], [2, 2]]), torch.tensor([[0.0], [9.0], [5.0]], requires_grad=True)
    partners = pairs([(0, 0)] * 3, [(0, 0), (0, 1), (1, 0)], rows=[0, 0, 2])
    loss = shared_target_loss(q, partners, targets)
    loss.backward()
    assert loss.item() == pytest.approx(((1 + 9) / 2 + 0 + 9) / 3)
    assert targets.grad is None
    absolute = shared_target_loss(q, partners, targets, criterion=F.l1_loss)
    assert absolute.item() == pytest.approx((2 + 0 + 3) / 3)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 2), st.integers(0, 1)), min_size=1))
def test_repeating_every_partner_changes_nothing(entries):
    q, targets = table([[1, -3], [2, 7], [0, 4]]), np.arange(5.0)
    losses = [
        shared_target_loss(q, pairs(keys, keys, [entry[0] for entry in listed]), targets).item()
        for listed in (entries, entries * 3)
        for keys in [[entry[1:] for entry in listed]]
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_actions_that_start_at_minus_one_use_columns_from_zero():
    assert symmetry_loss(table([[1, 0, 4]]), pairs([(0, -1)], [(0, 1)], start=-1)) == 9


def test_preprocess_gets_tensors_and_may_return_arrays():
    q, some = nn.Linear(2, 2, bias=False), pairs([(0, 0)], [(1, 1)])
    q.weight.data = torch.tensor([[1.0, 0], [0, 4]])
    assert symmetry_loss(q, some, preprocess=lambda s: F.one_hot(s, 2).float()) == 9
    assert symmetry_loss(q, some, preprocess=lambda s: np.eye(2)[s.numpy()]) == 9


def test_a_detector_s_dict_observations_reach_q_in_its_own_float_type(embedded):
    space = spaces.Dict(place=spaces.Box(-1, 1, (1,), np.float32), kind=spaces.Discrete(2))
    detector = embedded.detector("d", space, spaces.Discrete(1), rule="chi", min_visits=1)
    for place in (-1, 1):
        detector.add_episode([{"place": [place], "kind": 1}] * 2, [0], [1.0], terminated=True)

    class Q(nn.Linear):
        def forward(self, parts):
            assert parts["kind"].dtype == torch.int64
            return super().forward(parts["place"])

    q = Q(1, 1).double()
    assert symmetry_loss(q, detector.sample_pairs(5)).item() == pytest.approx(
        4 * q.weight.item() ** 2
    )


@pytest.mark.parametrize(
    ("partners", "targets", "message"),
    [
        (pairs([(0, 0)], [(0, 1)]), torch.ones(1), "detector.partners"),
        (pairs([(0, 0)], [(0, 1)], [3]), torch.ones(2), "2 targets, but partners of row 3"),
        (pairs([(0, 0)], [(0, 1)], [0]), torch.ones(1, 2), r"shape \(1, 2\)"),
        (pairs([(0, 0)], [(0, 2)], [0]), torch.ones(1), "one column per action"),
    ],
)
def test_misuse_is_explained(partners, targets, message):
    with pytest.raises(InvalidInputError, match=message):
        shared_target_loss(table([[1, 3]]), partners, targets)
