"""A candidate comes long before a group is confirmed, and goes when steps speak against it."""

import gymnasium as gym
import numpy as np
import pytest

from benchmarks.group_tasks import CARTPOLE, GRID, GRID_MIRROR, PREDATOR_PREY, SKEWED, SYMMETRIC
from symtrail_server.groups import finder


def played(client, env, steps, seed=0):
    detector = client.detector("task", env.observation_space, env.action_space)
    env = detector.watch(env)
    env.reset(seed=seed)
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=steps):
        if any(env.step(action)[2:4]):
            env.reset()
    detector.refresh()
    return detector


@pytest.mark.parametrize(
    ("task", "truth"), [("CartPole", CARTPOLE), ("grid", GRID), ("PredatorPrey", PREDATOR_PREY)]
)
def test_it_shows_within_150_steps_and_is_not_served_as_a_group(client, task, truth):
    detector = played(client, SYMMETRIC[task].make(0), 150)
    assert detector.candidate() == truth
    assert (detector.group(), detector.info().group_order) == (None, 0)
    keys = detector.keys(1)
    assert 1 not in detector.partners(keys.observations, keys.actions).scores


def test_a_confirmed_group_is_its_own_candidate(embedded):
    detector = played(embedded, gym.make("CartPole-v1"), 1000)
    assert detector.candidate() == detector.group() == CARTPOLE


@pytest.mark.parametrize("task", ["MountainCar", "CartPole-push", "CartPole-lean"])
def test_a_lopsided_task_has_none(embedded, task):
    assert played(embedded, SKEWED[task].make(0), 150).candidate() is None


@pytest.mark.parametrize("seed", range(5))
def test_a_goal_off_the_centre_leaves_only_what_maps_it_to_itself(embedded, seed):
    detector = played(embedded, SKEWED["grid-off-centre-sparse"].make(0), 900, seed)
    assert detector.candidate() in (GRID_MIRROR, None)


def test_one_that_is_never_confirmed_lapses(embedded, monkeypatch):
    monkeypatch.setattr(finder, "CANDIDATE_STEPS", range(40, 300))
    assert played(embedded, SYMMETRIC["grid"].make(0), 400).candidate() is None
