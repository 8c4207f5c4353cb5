import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from symtrail.agents.hyperparameters import Hyperparameters
from symtrail.agents.learner import Learner
from symtrail.agents.networks import Architecture
from symtrail.agents.replay import Replay
from symtrail.spaces import Layout

LAYOUT = Layout(spaces.Box(0, 100, (1,)))


@pytest.mark.parametrize(("terminated", "target"), [(False, 10), (True, 1)])
def test_a_truncated_episode_bootstraps_and_a_terminated_one_does_not(terminated, target):
    architecture = Architecture(LAYOUT, spaces.Discrete(2), (4,))
    learner = Learner(
        architecture, Hyperparameters(), torch.device("cpu"), np.random.default_rng(0)
    )
    state = learner.state_dict()
    state["target"]["units"] = torch.tensor([10.0, 0.0])  # every next Q is 10
    learner.load_state_dict(state)
    replay = Replay(LAYOUT, 10)
    replay.add([0], 0, 1.0, [1], terminated, continues=False)
    replay.add([5], 0, 100.0, [6], False, continues=False)
    assert learner.targets(replay.transitions(np.array([0]), 3, 0.9)).item() == pytest.approx(
        target
    )


steps = st.lists(
    st.tuples(st.integers(-3, 3), st.booleans(), st.booleans()), min_size=1, max_size=30
)


@given(steps, st.integers(1, 12), st.integers(1, 6))
def test_returns_match_a_plain_sum_also_when_the_ring_wraps(steps, capacity, n_steps):
    replay, joined = Replay(LAYOUT, capacity), []
    for t, (reward, terminated, greedy) in enumerate(steps):
        joined.append(t > 0 and greedy and not steps[t - 1][1])
        replay.add([t], 0, reward, [t + 1], terminated, joined[t])
    batch = replay.transitions(replay.latest(capacity), n_steps, 0.5)
    assert batch.rows.ravel().tolist() == list(range(len(steps)))[-capacity:]
    for (first,), _, total, discount, (reached,), length in zip(*batch, strict=True):
        end = first = int(first)
        while end + 1 < min(first + n_steps, len(steps)) and joined[end + 1]:
            end += 1
        assert total == sum(0.5**k * step[0] for k, step in enumerate(steps[first : end + 1]))
        assert (reached, length) == (end + 1, end + 1 - first)
        assert discount == (0 if steps[end][1] else 0.5**length)


def test_sampling_favours_recent_steps():
    replay = Replay(LAYOUT, 4)
    for t in range(6):
        replay.add([t], 0, 0.0, [t], False, False)
    drawn = replay.rows[replay.sample(20_000, np.random.default_rng(0))].ravel().astype(int)
    assert np.bincount(drawn) / 20_000 == pytest.approx(np.array([0, 0, 1, 3, 5, 7]) / 16, abs=0.01)
