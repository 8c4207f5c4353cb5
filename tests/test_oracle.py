"""Scores and pairs equal the naive oracle's, however the episodes arrive."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import symtrail
from symtrail import writer
from symtrail.episodes import Batch
from symtrail.settings import Declaration, Settings
from symtrail.spaces import Layout
from symtrail_server import detector as server_detector
from symtrail_server.counts.steps import steps_of
from symtrail_server.counts.table import RowTable
from symtrail_server.counts.tally import Tally
from symtrail_server.pairs import pair_set
from tests.oracle import Oracle, assert_same_counts, key_pairs, listed

REWARDS = st.sampled_from([0, -0.0, 1, -1, 0.25, 0.3, 0.35, 1e-9, 1e9]) | st.floats(-2, 2)


@st.composite
def episodes(draw):
    rewards = st.sampled_from(draw(st.lists(REWARDS, min_size=1, max_size=4)))

    def column(values, size):
        return draw(st.lists(values, min_size=size, max_size=size))

    return [
        (
            column(st.integers(0, 4), length + 1),
            column(st.integers(-1, 0), length),
            column(rewards, length),
            draw(st.booleans()),
            column(rewards, length + 1) if draw(st.booleans()) else None,
        )
        for length in draw(st.lists(st.integers(0, 50), min_size=1, max_size=6))
    ]


@st.composite
def chi_settings(draw):
    lengths = sorted(draw(st.lists(st.integers(1, 4) | st.integers(1, 32), min_size=2, max_size=2)))
    return {
        "rule": "chi",
        "min_length": lengths[0],
        "max_length": lengths[1],
        "threshold": draw(st.sampled_from([0.05, 0.3, 0.5, 0.8, 1.0])),
        "min_visits": draw(st.integers(1, 4)),
        "gamma": draw(st.sampled_from([0.9, 1.0])),
        "reward_quantum": draw(st.sampled_from([None, 0.1, 0.5])),
        "max_keys": draw(st.sampled_from([3, 1000])),
    }


def add_together(detector, some):
    def joined(column):
        return [value for episode in some for value in episode[column]]

    potentials = [value for episode in some for value in episode[4] or [0] * len(episode[0])]
    lengths, terminated = [len(episode[1]) for episode in some], [episode[3] for episode in some]
    detector.add_episodes(joined(0), joined(1), joined(2), lengths, terminated, potentials)


@settings(max_examples=200)
@given(episodes(), chi_settings(), st.sampled_from([24, 100, 500, 1 << 20]), st.integers(0, 6))
def test_any_batches_and_pieces_give_the_oracles_answers(played, chosen, batch_bytes, singly):
    oracle = Oracle(**chosen)
    for episode in played:
        oracle.add_episode(*episode)
    with mock.patch.object(writer, "BATCH_BYTES", batch_bytes), symtrail.connect() as client:
        detector = client.detector("d", Discrete(5), Discrete(2, start=-1), **chosen)
        for episode in played[:singly]:
            detector.add_episode(*episode)
        detector.refresh()
        add_together(detector, played[singly:])
        assert_same_counts(detector, oracle)
        assert listed(detector) == oracle.pairs(chosen["threshold"], chosen["min_visits"])
        info = detector.info()
    assert info.steps == sum(len(episode[1]) for episode in played)
    assert info.episodes == sum(bool(episode[1]) for episode in played)
    assert info.steps - info.untracked_steps == oracle.visits.total()


def many_keys(client, seed, n_rewards, threshold):
    """Hundreds of keys in small families, so that every strategy of the join is used."""
    random = np.random.default_rng(seed)
    chosen = {"rule": "chi", "threshold": threshold, "max_length": 3, "min_visits": 1}
    detector, oracle = client.detector("d", Discrete(400), Discrete(1), **chosen), Oracle(**chosen)
    families = random.integers(n_rewards, size=(120, 3)) * (random.random((120, 3)) < 0.8)
    for state in random.integers(1, 400, 2500).tolist():
        noise = random.integers(n_rewards, size=3)
        rewards = np.where(random.random(3) < 0.1, noise, families[state % 120])
        for target in (detector, oracle):
            target.add_episode([state, 0, 0, 0], [0, 0, 0], rewards)
    return detector, oracle.pairs(threshold, 1)


@pytest.mark.parametrize(("n_rewards", "threshold"), [(2, 0.8), (6, 0.3), (30, 0.7), (500, 0.5)])
def test_pages_and_partners_of_many_keys_are_exact(embedded, monkeypatch, n_rewards, threshold):
    monkeypatch.setattr(server_detector, "PAGE_BYTES", 37 * 40)
    detector, expected = many_keys(embedded, n_rewards, n_rewards, threshold)
    assert listed(detector) == expected
    assert detector.info().pairs == len(expected) > 100
    degrees = Counter(state for pair in expected for state, _ in pair)
    for limit in (3, 8, 500):
        partners = detector.partners(np.arange(400), np.zeros(400, int), limit)
        assert [expected[frozenset(pair)] for pair in key_pairs(partners)] == list(partners.scores)
        assert len(set(key_pairs(partners))) == len(partners)
        assert partners.rows.tolist() == partners.observations.tolist()
        assert Counter(partners.rows.tolist()) == {s: min(n, limit) for s, n in degrees.items()}


def test_samples_are_uniform(embedded):
    detector, expected = many_keys(embedded, 0, 500, 0.7)
    detector.refresh()
    drawn = Counter(map(frozenset, key_pairs(detector.sample_pairs(400 * len(expected), seed=1))))
    assert drawn.keys() == expected.keys()
    assert 300 < min(drawn.values()) <= max(drawn.values()) < 500


def test_a_pool_too_small_for_all_pairs_is_a_uniform_sample(embedded, monkeypatch):
    monkeypatch.setattr(pair_set, "POOL_SIZE", 20_000)
    detector = embedded.detector("d", Discrete(1500), Discrete(1), rule="chi", min_visits=1)
    for state in range(1500):  # cliques of 1,000 and 500 keys, with 80% and 20% of the pairs
        detector.add_episode([state, 0], [0], [state % 3 == 0])
    detector.refresh()
    pairs = detector.sample_pairs(50_000, seed=0)
    assert ((pairs.observations % 3 == 0) == (pairs.partner_observations % 3 == 0)).all()
    assert np.mean(pairs.observations % 3 == 0) == pytest.approx(0.2, abs=0.02)
    assert np.bincount(pairs.observations // 300) / 50_000 == pytest.approx(0.2, abs=0.02)
    assert detector.info().pairs == pytest.approx(624_250, rel=0.05)


def test_a_huge_clique_is_paged_and_sampled_but_never_held(embedded):
    n = 200_000
    detector = embedded.detector("d", Discrete(n), Discrete(1), rule="chi", min_visits=1)
    detector.add_episodes(np.arange(n).repeat(2), np.zeros(n), np.zeros(n), np.ones(n), True)
    assert len(next(detector.pairs())) < 100_000
    assert len(detector.sample_pairs(256)) == 256
    assert len(detector.partners([0, n - 1], [0, 0])) == 16
    info = detector.info()
    assert info.pairs == pytest.approx(n * (n - 1) / 2, rel=0.01)
    assert info.memory_bytes < 100 << 20


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-(2**63), 2**63 - 1) | st.just(0))))
def test_the_table_numbers_rows_in_order_of_arrival(rows):
    table, expected = RowTable(2), {}
    numbers = table.number(np.array(rows * 2, np.int64).reshape(-1, 2))
    assert numbers.tolist() == [expected.setdefault(row, len(expected)) for row in rows * 2]


def test_rows_whose_hashes_collide_stay_apart():
    table = RowTable(2)
    # The second word cancels all that the first did to the hash.
    mixed = (np.arange(300, dtype=np.uint64) ^ table._seed) * np.uint64(0x9E3779B97F4A7C15)
    rows = np.column_stack([np.arange(300), (mixed ^ mixed >> np.uint64(32)).view(np.int64)])
    assert table.number(np.vstack([rows, rows])).tolist() == list(range(300)) * 2


def test_a_restored_tally_goes_on_like_the_original():
    random = np.random.default_rng(0)
    layout, chosen = Layout(Box(-9, 9, (2,))), Settings(observation_quantum=0.5)
    declaration = Declaration("d", layout, Discrete(2), chosen)

    def add_to(*tallies):
        observations = random.normal(size=(3001, 2)).astype(np.float32)
        actions, rewards = random.integers(2, size=(2, 3000))
        ends = np.array([3000]), np.array([1])
        batch = Batch(observations, actions, rewards.astype(np.float32), None, *ends)
        for tally in tallies:
            tally.add(batch, steps_of(batch, 0))

    original, restored = Tally(declaration), Tally(declaration)
    add_to(original)
    restored.restore({name: array.copy() for name, array in original.state().items()})
    add_to(original, restored)
    np.testing.assert_equal(restored.state(), original.state())
