"""The default rule serves pairs whose true values agree, and says why when it serves none."""

import itertools
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

import symtrail
from benchmarks.tabular_learner import Learner
from benchmarks.tabular_tasks import TASKS, Task
from benchmarks.verified import learn, measure_pairs
from tests.oracle import key_pairs, listed


@pytest.mark.parametrize("epsilon", [1, 0.2])
@pytest.mark.parametrize("task_name", TASKS)
def test_served_pairs_are_true(task_name, epsilon):
    learner = Learner(TASKS[task_name](), seed=100, loss=None, epsilon=epsilon)
    for steps in (2_000, 20_000, 200_000):
        learner.play(steps)
        served, precision, recall = measure_pairs(learner)
        assert precision >= 0.9 if served else learner.detector.info().pairs_note
    if "shaped grid" in task_name:
        assert recall >= 0.9


def test_shared_targets_save_steps():
    task = TASKS["CliffWalking"]()
    assert 1.5 * learn(task, 100, "verified")[0] < learn(task, 100, "alone")[0]


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([1e-12, 1, 1e12]))
def test_a_deterministic_task_seen_whole_gets_exactly_its_equal_values(seed, scale):
    random = np.random.default_rng(seed)
    columns = random.integers(12, size=(12, 2)), random.integers(-1, 2, (12, 2))
    table = np.stack([np.ones((12, 2)), *columns, random.random((12, 2)) < 0.3], axis=-1)
    q = Task(table[:, :, None], np.ones(12), 1).q
    keys = list(itertools.product(range(12), range(2)))
    with symtrail.connect() as client:
        detector = client.detector("d", Discrete(12), Discrete(2))
        for state, action in keys * 2:
            _, reached, reward, ended = table[state, action]
            detector.add_episode([state, reached], [action], [reward * scale], bool(ended))
        served = listed(detector).keys()
    alike = [(x, y) for x, y in itertools.combinations(keys, 2) if table[x][2] == table[y][2]]
    assert served >= {frozenset((x, y)) for x, y in alike if abs(q[x] - q[y]) < 1e-8}
    assert served <= {frozenset((x, y)) for x, y in alike if abs(q[x] - q[y]) < 1e-4 * np.ptp(q)}


def add_twice(detector, *episodes):
    for episode in episodes * 2:
        detector.add_episode(*episode)
    return detector


def states_paired(detector):
    return {frozenset(state for state, _ in pair) for pair in listed(detector)}


def test_truncation_bootstraps_and_termination_does_not(client, name):
    detector = add_twice(
        client.detector(name, Discrete(5), Discrete(1)),
        ([0, 3], [0], [0], False),
        ([1, 3], [0], [0], False),
        ([2, 3], [0], [0], True),
        ([3, 4], [0], [5], True),
    )
    assert states_paired(detector) == {frozenset([0, 1])}
    assert key_pairs(detector.partners([0, 2], [0, 0])) == [((0, 0), (1, 0))]


@pytest.mark.parametrize(("gamma", "paired"), [(0.5, True), (0.99, False), (1, False)])
def test_values_are_those_of_the_detectors_gamma(embedded, gamma, paired):
    detector = add_twice(
        embedded.detector("d", Discrete(6), Discrete(1), gamma=gamma, max_length=1),
        ([0, 2, 5], [0, 0], [0, 1], True),
        ([1, 3, 4, 5], [0, 0, 0], [0, 0, 2], True),
    )
    assert (frozenset([0, 1]) in states_paired(detector)) == paired


def test_potentials_shape_trails_but_not_values(embedded):
    detector = add_twice(
        embedded.detector("d", Discrete(3), Discrete(1)),
        ([0, 2], [0], [1], True, [1, 0]),
        ([1, 2], [0], [2], True, [2, 0]),
    )
    assert detector.similarity([0], [0], [1], [0]).normalized.tolist() == [1]
    assert listed(detector) == {}


def test_a_successor_lost_to_max_keys_is_unknown(embedded):
    detector = embedded.detector("d", Discrete(9), Discrete(1), max_keys=4, max_length=1)
    add_twice(detector, ([4, 8], [0], [-5], True), ([5, 8], [0], [5], True), ([0, 2], [0], [0]))
    add_twice(detector, ([1, 3, 8], [0, 0], [0, -5], True), ([6, 7], [0], [0]))
    assert detector.info().untracked_steps == 4
    assert listed(detector) == {}


def test_keys_whose_successors_are_both_untracked_are_not_paired(embedded):
    detector = embedded.detector("d", Discrete(9), Discrete(1), max_keys=4, max_length=1)
    add_twice(detector, ([4, 8], [0], [-5], True), ([5, 8], [0], [5], True))
    add_twice(detector, ([0, 8], [0], [0], True), ([1, 8], [0], [0], True))
    detector.flush()
    for _ in range(200):
        add_twice(detector, ([0, 2, 8], [0, 0], [0, 5], True), ([1, 3, 8], [0, 0], [0, -5], True))
    assert listed(detector) == {}


def test_a_large_penalty_does_not_blur_small_gaps(embedded):
    episodes = [([state, 4], [0], [paid], True) for state, paid in enumerate([1, 1, 1.1, -1000])]
    detector = embedded.detector("d", Discrete(5), Discrete(1), reward_quantum=1)
    assert states_paired(add_twice(detector, *episodes)) == {frozenset([0, 1])}


def played(client, env_id, steps, env_args=None, **chosen):
    env = gym.make(env_id, **env_args or {})
    detector = client.detector("d", env.observation_space, env.action_space, **chosen)
    env = detector.watch(env)
    env.reset(seed=0)
    for action in np.random.default_rng(1).integers(env.action_space.n, size=steps).tolist():
        if any(env.step(action)[2:4]):
            env.reset()
    detector.refresh()
    return detector.info()


@pytest.mark.parametrize(
    ("env_id", "steps", "chosen", "advice"),
    [
        ("MountainCar-v0", 600, {}, "observation_quantum"),
        ("FrozenLake8x8-v1", 300, {}, "sparse reward"),
        ("Blackjack-v1", 2000, {}, "More visits"),
        ("FrozenLake8x8-v1", 5000, {"rule": "chi"}, "too alike.*shaping"),
    ],
)
def test_the_note_says_what_would_help(embedded, env_id, steps, chosen, advice):
    assert re.search(advice, played(embedded, env_id, steps, **chosen).pairs_note)


def test_informative_trails_need_no_note(embedded):
    assert played(embedded, "symtrail/Grid-v0", 20_000, rule="chi").pairs_note == ""


def test_continuous_rewards_are_told_to_use_a_quantum(embedded):
    detector = embedded.detector("d", Discrete(3), Discrete(1))
    for reward in np.random.default_rng(0).normal(0, 0.01, 300):
        add_twice(
            detector, *[([s, 2], [0], [reward + s * 1e-5 + (s == 2)], True) for s in range(3)]
        )
    detector.refresh()
    assert "reward_quantum" in detector.info().pairs_note


def test_gamma_one_with_an_endless_cycle_says_so(embedded):
    detector = embedded.detector("d", Box(0, 1), Discrete(1), gamma=1)
    detector.add_episode([[0], [1]] * 5, [0] * 9, [1] * 9)
    assert listed(detector) == {}
    assert "don't settle" in detector.info().pairs_note


def test_actions_closer_than_the_noise_get_no_partners(embedded):
    random = np.random.default_rng(0)
    detector = embedded.detector("d", Discrete(5), Discrete(2), reward_quantum=100)
    states, actions = random.integers(4, size=200_000), random.integers(2, size=200_000)
    rewards = 10 * (states == 3) + 0.1 * actions + random.normal(size=200_000)
    detector.add_episodes(states.repeat(2), actions, rewards, np.ones(200_000), True)
    assert listed(detector) == {}
    assert "less than the task's noise" in detector.info().pairs_note


def test_a_fixed_policy_shows_nothing_of_what_other_actions_are_worth(embedded):
    """Two corridors look alike, but nobody has tried the doors along them."""
    detector = embedded.detector("corridors", Discrete(20), Discrete(2))
    add_twice(detector, *((np.arange(10) + at, [0] * 9, [-1.0] * 9, True) for at in (0, 10)))
    assert listed(detector).keys() <= {frozenset({(8, 0), (18, 0)})}


def test_a_deterministic_cycle_settles_however_long_the_horizon(embedded):
    """Two rings pay the same at the same places, and a third pays more."""
    detector = embedded.detector("rings", Discrete(30), Discrete(1), gamma=0.99999, max_length=1)
    for ring, bonus in enumerate([0, 0, 1]):
        states = 10 * ring + np.arange(21) % 10
        detector.add_episode(states, [0] * 20, states[:-1] % 10 + bonus)
    assert listed(detector).keys() == {frozenset({(at, 0), (at + 10, 0)}) for at in range(10)}
