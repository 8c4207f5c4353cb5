"""The engine's shortcuts give what the long way gives."""

import threading
from unittest import mock

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import symtrail
from symtrail_server.counts.table import RowTable
from symtrail_server.ledger import Ledger
from symtrail_server.pairs import chi, pair_set
from tests.oracle import Oracle, assert_same_counts, key_pairs, listed


@pytest.mark.parametrize("pool_size", [150, 1 << 20])
@pytest.mark.parametrize(("n_rewards", "threshold"), [(3, 0.8), (8, 0.4), (400, 0.6)])
def test_pairs_stay_exact_as_a_few_keys_change(
    embedded, monkeypatch, n_rewards, threshold, pool_size
):
    monkeypatch.setattr(pair_set, "POOL_SIZE", pool_size)
    random = np.random.default_rng(n_rewards)
    chosen = {"rule": "chi", "threshold": threshold, "max_length": 3, "min_visits": 2}
    detector, oracle = (
        embedded.detector("d", Discrete(150), Discrete(1), **chosen),
        Oracle(**chosen),
    )
    families = random.integers(n_rewards, size=(50, 3))
    with mock.patch.object(chi, "_full", wraps=chi._full) as full:
        for count in [400, *random.integers(1, 12, 30)]:
            for state in random.integers(1, 150, count).tolist():
                noise = random.integers(n_rewards, size=3)
                rewards = np.where(random.random(3) < 0.1, noise, families[state % 50])
                for target in (detector, oracle):
                    target.add_episode([state, 0, 0, 0], [0, 0, 0], rewards)
            expected = oracle.pairs(threshold, 2)
            assert listed(detector) == expected
    assert full.call_count < 6 or len(expected) > pool_size / 2
    partners = detector.partners(np.arange(150), np.zeros(150, int), 150)
    assert set(map(frozenset, key_pairs(partners))) == expected.keys()
    for min_visits in (3, 1):
        detector.configure(min_visits=min_visits)
        assert listed(detector) == oracle.pairs(threshold, min_visits)


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.95])
def test_pairs_stay_exact_as_well_visited_keys_creep_together(embedded, threshold):
    """Each step is too small to join a key anew, but in time they make and break pairs."""
    random, chosen = np.random.default_rng(0), {"rule": "chi", "max_length": 1}
    detector = embedded.detector("d", Discrete(200), Discrete(1), threshold=threshold, **chosen)
    oracle, seen = Oracle(**chosen), set()
    start = [(s, r) for s in range(40) for r in random.choice(3, 60, p=random.dirichlet([1] * 3))]
    start += [(s, s) for s in range(40, 200)] * 2  # bystanders, so that few of all keys change
    drifts = [[(s, s % 3) for s in random.integers(12, size=4).tolist()] for _ in range(80)]
    with mock.patch.object(chi, "_full", wraps=chi._full) as full:
        for steps in [start, *drifts]:
            for state, reward in steps:
                for target in (detector, oracle):
                    target.add_episode([state, 0], [0], [reward])
            expected = oracle.pairs(threshold, detector.settings.min_visits)
            assert listed(detector) == expected
            seen.add(frozenset(expected))
    assert len(seen) > 10 > full.call_count


def test_pairs_stay_exact_when_the_counts_are_rebuilt_from_the_log(durable):
    chosen = {"rule": "chi", "max_length": 1, "min_visits": 1}
    detector, oracle = durable.detector("d", Discrete(60), Discrete(1), **chosen), Oracle(**chosen)

    def add(*states):
        for state in states:
            for target in (detector, oracle):
                target.add_episode([state, 0], [0], [state // 2])

    add(*range(59))
    assert listed(detector) == oracle.pairs(0.8, 1)
    add(59)
    with (
        mock.patch.object(Ledger, "add", side_effect=MemoryError),
        pytest.raises(symtrail.LimitError),
    ):
        detector.flush()
    assert listed(detector) == oracle.pairs(0.8, 1)


@pytest.mark.parametrize("max_length", [2, 5, 11])
def test_counts_stay_exact_as_ever_more_rewards_turn_up(durable, max_length):
    random, chosen = np.random.default_rng(0), {"rule": "chi", "max_length": max_length}
    detector, oracle = durable.detector("d", Discrete(4), Discrete(1), **chosen), Oracle(**chosen)
    for values in (2, 200, 300, 3000, 3):
        rewards = random.integers(values, size=1500) * (random.random(1500) < 0.6)
        states = random.integers(4, size=1501).tolist()
        for target in (detector, oracle):
            target.add_episode(states, [0] * 1500, rewards)
        assert_same_counts(detector, oracle)


def outcome(space, episode):
    with symtrail.connect() as client:
        detector = client.detector("d", space, Discrete(3, start=-1), rule="chi", min_visits=1)
        try:
            detector.add_episode(*episode)
        except symtrail.InvalidInputError as error:
            return str(error).partition(":")[0], detector.info().steps
        keys = detector.keys()
        return (
            keys.observations.tolist(),
            keys.actions.tolist(),
            listed(detector) if space.shape == () else None,
        )


@settings(max_examples=300)
@given(st.data(), st.integers(1, 3), st.booleans())
def test_plain_arrays_are_accepted_and_refused_as_lists_are(data, length, indices):
    odd = st.sampled_from([0.0, 1.0] * 8 + [np.nan, np.inf, -1e39, 3e38])
    sizes = st.sampled_from([length] * 6 + [length + 1])
    if indices:
        space, seen = Discrete(3, start=2), arrays(np.int64, length + 1, elements=st.integers(1, 5))
    else:
        space, seen = (
            Box(-1, 1, (2,), np.float64),
            arrays(np.float64, (length + 1, 2), elements=odd),
        )
    actions = arrays(np.int64, sizes, elements=st.sampled_from([-1, 0, 1] * 5 + [-2, 2]))
    episode = [
        data.draw(column) for column in (seen, actions, arrays(np.float64, sizes, elements=odd))
    ]
    assert outcome(space, episode) == outcome(space, [column.tolist() for column in episode])


def test_rows_can_be_looked_up_while_others_are_added():
    table, words = RowTable(1), np.random.default_rng(0).permutation(1_000_000)
    table.number_words(words[:1000])
    adding = threading.Thread(target=lambda: list(map(table.number_words, np.split(words, 200))))
    adding.start()
    while adding.is_alive():
        numbers = table.number_words(words[::50].copy(), add=False)
        found = numbers >= 0
        assert found[:20].all()
        assert (numbers[found] == np.arange(0, len(words), 50)[found]).all()
    assert table.size == len(words)
