"""A confirmed group reaches the learner through every backend."""

import numpy as np
import pytest

from symtrail import Group, Verdict
from tests.files.logs import play, streamed

MIRROR = Group.from_generators([-np.eye(4)], [[1, 0]])


@pytest.fixture
def cartpole(client):
    detector = streamed(client, *play("CartPole-v1", 60))
    detector.refresh()
    return detector


def test_images_are_served_for_observations_never_seen(cartpole):
    assert cartpole.group() == MIRROR
    assert cartpole.group().evidence.steps == cartpole.info().steps
    assert cartpole.info().group_order == 2
    observations = np.array([[1, 2, 0.125, 4], [0, 0, 0, 0]], np.float32)
    partners = cartpole.partners(observations, [0, 1])
    np.testing.assert_equal(partners.partner_observations, -observations + 0)
    assert (partners.partner_actions.tolist(), partners.rows.tolist()) == ([1, 0], [0, 1])
    sample = cartpole.sample_pairs(100)
    assert len(sample) == 100
    np.testing.assert_equal(sample.partner_observations, -sample.observations)
    assert (sample.actions != sample.partner_actions).all()
    assert list(cartpole.pairs()) == []


def test_the_papers_rule_gets_no_images(cartpole):
    cartpole.configure(rule="chi")
    assert len(cartpole.sample_pairs(10)) == len(cartpole.partners(np.ones((1, 4)), [0])) == 0


def test_a_declared_symmetry_is_checked_against_transitions(cartpole):
    assert cartpole.check(MIRROR)
    assert cartpole.check(Group.from_generators([-np.eye(4)], [[0, 1]])).verdict == Verdict.REJECTED


def test_a_late_asymmetry_is_retracted(cartpole):
    revision = cartpole.info().revision
    for observations, actions, rewards, terminated in play("CartPole-v1", 45)[1]:
        leaning = np.add(rewards, np.array(observations)[1:, 2] > 0)
        cartpole.add_episode(observations, actions, leaning, terminated)
    cartpole.refresh()
    info = cartpole.info()
    assert (cartpole.group(), info.retractions, info.group_order) == (None, 1, 0)
    assert info.revision > revision
    assert len(cartpole.partners(np.ones((1, 4)), [0])) == 0


def test_images_come_first_and_no_partner_repeats_or_is_the_key(client):
    detector = streamed(client, *play("symtrail/Grid-v0", 400, size=5, observation="coordinates"))
    detector.refresh()
    group, keys = detector.group(), detector.keys()
    found = detector.partners(keys.observations, keys.actions, limit=12)
    partners = np.column_stack([found.partner_observations, found.partner_actions])
    for row, key in enumerate(zip(keys.observations, keys.actions, strict=True)):
        itself, *images = dict.fromkeys(tuple(np.append(*group.apply(g, *key))) for g in range(8))
        served = list(map(tuple, partners[found.rows == row]))
        assert served[: len(images)] == images
        assert len({itself, *served}) == len(served) + 1 <= 13
    sample = detector.sample_pairs(2000)
    moved = (sample.observations != sample.partner_observations).any(axis=1)
    assert len(sample) == 2000
    assert (moved | (sample.actions != sample.partner_actions)).all()
