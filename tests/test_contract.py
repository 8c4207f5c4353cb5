"""What every backend promises, through the public API."""

import threading
from collections import OrderedDict

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete

from symtrail import ConflictError, ExpiredError, InvalidInputError, LimitError, NotFoundError
from symtrail.episodes import CONTINUES, Batch
from tests.oracle import Oracle, assert_same_counts, key_pairs, listed

X, Y = (0, 0), (1, 0)


@pytest.fixture
def hand(client, name):
    """x is followed by [1, 2] and by [1, 3], and y by [1, 2]."""
    detector = client.detector(
        name, Discrete(5), Discrete(2), rule="chi", max_length=2, min_visits=1, threshold=0.7
    )
    detector.add_episode([0, 2, 4], [0, 1], [1, 2])
    detector.add_episode([0, 3, 4], [0, 1], [1, 3])
    detector.add_episode([1, 4, 4], [0, 1], [1, 2], terminated=True)
    detector.refresh()
    return detector


def batch_of(**changes):
    columns = {"observations": [[0], [1]], "actions": [0], "rewards": [1.0], "lengths": [1]}
    columns |= {"endings": [0]} | changes
    arrays = {key: np.array(v) if isinstance(v, list) else v for key, v in columns.items()}
    return Batch(potentials=None, **arrays)


def test_the_hand_example(hand):
    scores = hand.similarity([0, 0], [0, 0], [1, 1], [0, 1])
    assert scores.chi == pytest.approx([0.70711, 0], abs=1e-5)
    assert scores.normalized.tolist() == [0.75, 0]
    assert (scores.visits.tolist(), scores.partner_visits.tolist()) == ([2, 2], [1, 0])
    assert listed(hand).keys() == {frozenset([X, Y]), frozenset([(2, 1), (4, 1)])}
    info = hand.info()
    assert (info.episodes, info.steps, info.keys, info.pairs) == (3, 6, 5, 2)


def test_partners_say_whose_they_are(hand):
    partners = hand.partners([3, 1, 0, 4], [1, 0, 0, 0])
    assert key_pairs(partners) == [(Y, X), (X, Y)]
    assert partners.rows.tolist() == [1, 2]
    assert len(hand.partners([], [])) == 0


def test_a_seed_repeats_a_sample(hand):
    first, again, other = (key_pairs(hand.sample_pairs(50, seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert set(map(frozenset, first)) == listed(hand).keys()


def test_an_empty_detector_answers_at_once(client, name):
    detector = client.detector(name, Box(-1, 1, (3,)), Discrete(2))
    assert detector.sample_pairs(10).observations.shape == (0, 3)
    assert len(detector.partners(np.zeros((2, 3)), [0, 1])) == 0
    assert list(detector.pairs()) == []
    assert detector.group() is None
    assert detector.similarity([[0, 0, 0]], [0], [[1, 1, 1]], [1]).chi.tolist() == [0]
    assert "No steps" in detector.info().pairs_note


def test_configure_needs_no_new_ingest(client, hand):
    before = hand.info().revision
    hand.configure(threshold=0.9)
    assert set(map(frozenset, key_pairs(hand.sample_pairs(20)))) == {frozenset([(2, 1), (4, 1)])}
    assert hand.info().revision > before
    hand.configure(rule="verified", min_visits=3)
    assert hand.settings == client.detector(hand.name).settings == hand.info().settings
    assert (hand.settings.threshold, hand.settings.min_visits) == (0.5, 3)


def test_opening_inherits_and_a_conflict_shows_both(client, name):
    made = client.detector(name, Discrete(3), Discrete(2), reward_quantum=0.1)
    assert client.detector(name).settings == made.settings
    assert client.detector(name, Discrete(3), reward_quantum=0.1).action_space == Discrete(2)
    with pytest.raises(ConflictError, match=r"reward_quantum is 0\.1, not 0\.5"):
        client.detector(name, reward_quantum=0.5)
    with pytest.raises(ConflictError, match=r"Discrete\(3\), not Discrete\(4\)"):
        client.detector(name, Discrete(4), Discrete(2))


def test_list_and_delete(client, hand):
    client.detector("other/ü <b>", Discrete(2), Discrete(2))
    assert client.detectors() == sorted([hand.name, "other/ü <b>"])
    client.delete(hand.name)
    assert client.detectors() == ["other/ü <b>"]
    assert client.detector(hand.name, Discrete(5), Discrete(2)).info().steps == 0
    with pytest.raises(NotFoundError):
        hand.add_episode([0, 1], [0], [0])


def opening(*spaces, **settings):
    return lambda client, _: client.detector("new", *spaces or [Discrete(2)] * 2, **settings)


def adding(*columns, **more):
    return lambda _, detector: detector.add_episode(*columns, **more)


def adding_many(*columns):
    return lambda _, detector: detector.add_episodes(*columns)


def sending(**changes):
    return lambda client, detector: client.backend.ingest(detector.name, batch_of(**changes))


def nested(depth):
    return spaces.Tuple([nested(depth - 1)]) if depth else Discrete(2)


BAD = InvalidInputError
REFUSALS = [
    (BAD, "rewards at step 1", adding([0, 1, 2], [0, 0], [0, np.nan])),
    (BAD, "rewards at step 0", adding([0, 1], [0], [-np.inf])),
    (BAD, "rewards at step 0", adding([0, 1], [0], [1e39])),
    (BAD, "rewards must hold real", adding([0, 1], [0], ["1"])),
    (BAD, "rewards: got 2 for 1", adding([0, 1], [0], [0, 0])),
    (BAD, "actions at step 1: got 2", adding([0, 1, 2], [0, 2], [0, 0])),
    (BAD, "actions at step 0: got -1", adding([0, 1], [-1], [0])),
    (BAD, "actions at step 0: got 0.5", adding([0, 1], [0.5], [0])),
    (BAD, "observations at step 1: got 5", adding([0, 5], [0], [0])),
    (BAD, "observations: got 2 for 2 actions", adding([0, 1], [0, 0], [0, 0])),
    (BAD, "observations is not an array", adding([0, [1, 2]], [0], [0])),
    (BAD, "potentials at step 1", adding([0, 1], [0], [0], potentials=[0, np.nan])),
    (BAD, "potentials: got 1", adding([0, 1], [0], [0], potentials=[0])),
    (BAD, "terminated", adding([0, 1], [0], [0], terminated="no")),
    (BAD, "rewards at step 0 of episode 1", adding_many([0] * 4, [0, 0], [0, np.nan], [1, 1], 0)),
    (BAD, "observations at step 1 of episode 1", adding_many([0, 0, 0, 9], *[[1, 1]] * 4)),
    (BAD, "lengths add up to 3", adding_many([0] * 4, [0, 0], [0, 0], [1, 2], [0, 0])),
    (BAD, "lengths of episode 0", adding_many([0] * 4, [0, 0], [0, 0], [-1, 3], [0, 0])),
    (BAD, "terminated: got 1 for 2", adding_many([0] * 4, [0, 0], [0, 0], [1, 1], [0])),
    (BAD, "actions at step 0 of episode 0", sending(actions=[7])),
    (BAD, "observations has shape", sending(observations=[[0, 1]])),
    (BAD, "endings of episode 0", sending(endings=[3])),
    (BAD, "must exceed its lookahead", sending(endings=[CONTINUES], lookahead=1)),
    (BAD, "sequence", sending(writer="w")),
    (ConflictError, "lookahead is 0", sending(endings=[CONTINUES])),
    (NotFoundError, "deleted", sending(detector_uid="an earlier one")),
    (BAD, "partner_actions", lambda _, d: d.similarity([0], [0], [0, 1], [0, 0])),
    (BAD, "limit", lambda _, d: d.partners([0], [0], limit=0)),
    (BAD, "n must", lambda _, d: d.sample_pairs(-1)),
    (BAD, "seed", lambda _, d: d.sample_pairs(1, seed=-1)),
    (LimitError, "256 MiB", lambda _, d: d.sample_pairs(10**9)),
    (BAD, "page_token", lambda c, d: c.backend.list_pairs(d.name, "nonsense")),
    (ExpiredError, "anew", lambda c, d: c.backend.list_pairs(d.name, "gone.1-0-0")),
    (BAD, "threshold", lambda _, d: d.configure(min_visits=9, threshold=1.5)),
    (ConflictError, "gamma is fixed", lambda _, d: d.configure(min_visits=9, gamma=0.5)),
    (NotFoundError, "'new'", lambda c, _: c.detector("new")),
    (NotFoundError, "'new'", lambda c, _: c.delete("new")),
    (BAD, "name", lambda c, _: c.detector("", Discrete(2), Discrete(2))),
    (BAD, "name", lambda c, _: c.detector("a\nb", Discrete(2), Discrete(2))),
    (BAD, "rule", opening(rule="best")),
    (BAD, "'treshold' is not a setting", opening(treshold=0.5)),
    (BAD, "max_length", opening(max_length=33)),
    (BAD, "min_length 6 exceeds", opening(min_length=6)),
    (BAD, "gamma", opening(gamma=np.nan)),
    (BAD, "reward_quantum", opening(reward_quantum=0)),
    (BAD, "2 numbers for 3", opening(Box(0, 1, (3,)), Discrete(2), observation_quantum=[1, 1])),
    (BAD, "Box.*DiscretizeAction", opening(Discrete(2), Box(0, 1))),
    (BAD, "Text.*TransformObservation", opening(spaces.Text(3), Discrete(2))),
    (LimitError, "nested", opening(nested(9), Discrete(2))),
    (LimitError, "bytes", opening(Box(0, 1, (600, 600)), Discrete(2))),
]


@pytest.mark.parametrize(("kind", "message", "call"), REFUSALS, ids=[r[1] for r in REFUSALS])
def test_a_refusal_names_its_cause_and_changes_nothing(client, hand, kind, message, call):
    before = hand.info()
    with pytest.raises(kind, match=message) as raised:
        call(client, hand)
    assert raised.type is kind
    assert hand.info() == before
    assert client.detectors() == [hand.name]


def test_a_bad_episode_takes_no_others_with_it(hand):
    hand.add_episode([0, 1], [0], [0])
    with pytest.raises(InvalidInputError):
        hand.add_episode([0, 1], [0], [np.nan])
    hand.add_episode([0, 1], [0], [0])
    assert hand.info().episodes == 5


def test_a_batch_sent_twice_counts_once(client, hand):
    for writer, sequence in [("a", 1), ("a", 1), ("a", 2), ("a", 1), ("b", 1), ("", 0), ("", 0)]:
        client.backend.ingest(hand.name, batch_of(writer=writer, sequence=sequence))
    assert hand.info().episodes == 3 + 5


def test_the_callers_arrays_may_change_after_the_call(hand):
    states, actions, rewards = np.array([3, 3]), np.array([0]), np.ones(1, np.float32)
    hand.add_episode(states, actions, rewards)
    hand.add_episodes(states, actions, rewards, [1], [False])
    states[:], actions[:] = 2, 1
    assert hand.similarity([3], [0], [3], [0]).visits.tolist() == [2]


SPACES = [
    Discrete(3, start=-1),
    Box(-np.inf, np.inf, (2,)),
    Box(-3.4e38, 3.4e38, (2,)),
    Box(0, 1e-8, (3,)),
    Box(-1, 1, (), np.float64),
    Box(-1, 1, (3,), np.float16),
    Box(0, 255, (5, 3, 3), np.uint8),
    Box(-(2**62), 2**62, (2,), np.int64),
    spaces.MultiDiscrete([[30, 4], [2, 300]], start=[[-1, 0], [5, 0]]),
    spaces.MultiBinary([4, 5]),
    spaces.Tuple([Discrete(32), Discrete(11), Discrete(2)]),
    spaces.Dict(
        image=Box(0, 255, (2, 2), np.uint8),
        arm=spaces.Tuple([Box(-1, 1, (2,)), spaces.Dict(flag=spaces.MultiBinary(3))]),
        count=Discrete(10**9),
    ),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_observations_come_back_unchanged(client, name, space):
    from gymnasium.vector.utils import batch_space, iterate

    space.seed(0)
    detector = client.detector(name, space, Discrete(3, start=-1), rule="chi", min_visits=1)
    sent = {-1: space.sample(), 1: space.sample()}
    for action, observation in sent.items():
        detector.add_episode((observation, observation), [action], [1])
    [page] = client.detector(name).pairs()
    assert (page.actions.tolist(), page.partner_actions.tolist()) == ([-1], [1])
    assert page.action_start == -1
    for action, served in ((-1, page.observations), (1, page.partner_observations)):
        [observation] = iterate(batch_space(space, 1), served)
        np.testing.assert_equal(observation, sent[action])
        assert detector.partners(served, [action]).partner_actions.tolist() == [-action]


def test_the_order_of_dict_keys_does_not_matter(client, name):
    for order in ("ab", "ba"):
        space = spaces.Dict(OrderedDict((key, Discrete(2)) for key in order))
        detector = client.detector(name, space, Discrete(1))
        observation = {key: int(key == "a") for key in order}
        detector.add_episode([observation] * 2, [0], [0])
    assert detector.info().keys == 1
    assert detector.similarity({"a": [1], "b": [0]}, [0], [observation], [0]).visits.tolist() == [2]


def test_a_tuple_of_as_many_steps_as_parts_is_read_by_step(client, name):
    detector = client.detector(name, spaces.Tuple([Discrete(9)] * 3), Discrete(1))
    detector.add_episode(((1, 2, 3), (4, 5, 6), (7, 8, 0)), (0, 0), (0, 0))
    assert detector.similarity([(4, 5, 6)], [0], [(1, 2, 3)], [0]).visits.tolist() == [1]


@pytest.mark.parametrize("quantum", [None, 0.1])
def test_rewards_of_either_width_or_sign_of_zero_count_alike(client, name, quantum):
    detector = client.detector(name, Discrete(3), Discrete(1), reward_quantum=quantum)
    detector.add_episode([0, 2, 2, 2], [0] * 3, np.array([0.3, 0.0, 0.25], np.float32))
    detector.add_episode([1, 2, 2, 2], [0] * 3, np.array([0.1 + 0.2, -0.0, 0.25], np.float64))
    assert detector.similarity([0], [0], [1], [0]).chi.tolist() == [1]


def test_a_quantized_key_is_served_as_a_real_observation(client, name):
    detector = client.detector(
        name, Box(-9, 9, (2,)), Discrete(1), rule="chi", observation_quantum=[0.5, 0]
    )
    for first in (0.125, -0.25, 0.25, 0.75, 1.125, 1.25):  # ties go to the even multiple
        detector.add_episode([[first, 1], [5, 5]], [0], [1])
    detector.add_episode([[0.125, 1.01], [5, 5]], [0], [1])
    [page] = detector.pairs()
    assert page.observations.tolist() == [[0.125, 1]]
    assert page.partner_observations.tolist() == [[0.75, 1]]
    assert detector.info().keys == 3
    assert detector.partners([[0.875, 1]], [0]).observations.tolist() == [[0.875, 1]]


def test_keys_past_the_limit_leave_the_others_exact(client, name):
    random = np.random.default_rng(0)
    detector = client.detector(name, Discrete(100_000), Discrete(1), max_keys=1000)
    oracle = Oracle(max_keys=1000)
    states = np.concatenate([random.permutation(100_000), random.permutation(100_000)]).tolist()
    episode = states, [0] * (len(states) - 1), random.integers(2, size=len(states) - 1)
    detector.add_episode(*episode)
    oracle.add_episode(*episode)
    assert_same_counts(detector, oracle)
    assert detector.info().untracked_steps == len(states) - 1 - oracle.visits.total()


def test_a_large_episode_and_a_long_listing_of_one_revision(client, name):
    frames = np.random.default_rng(0).integers(256, size=(1501, 84, 84), dtype=np.uint8)
    images = client.detector(f"{name}-images", Box(0, 255, (84, 84), np.uint8), Discrete(1))
    images.add_episode(frames, np.zeros(1500, int), np.zeros(1500))
    assert images.similarity(frames[[1499]], [0], frames[[0]], [0]).normalized.tolist() == [0.2]

    detector = client.detector(name, Discrete(2000), Discrete(1), rule="chi", min_visits=1)
    for state in range(800):
        detector.add_episode([state, 0], [0], [0])
    pages = []
    for page in detector.pairs():
        pages.append(page)
        detector.add_episode([800 + len(pages), 0], [0], [0])
        detector.refresh()
    assert len(pages) > 3
    assert len({page.revision for page in pages}) == 1
    assert len({frozenset(pair) for page in pages for pair in key_pairs(page)}) == 800 * 799 // 2


def test_concurrent_writers_and_readers(client, name):
    client.detector(name, Discrete(6), Discrete(2), rule="chi")
    random, oracle = np.random.default_rng(0), Oracle()
    played = [[random.integers(2, size=n).tolist() for n in (21, 20, 20)] for _ in range(800)]

    def write(episodes):
        detector = client.detector(name)
        for count, episode in enumerate(episodes):
            detector.add_episode(*episode)
            if count % 10 == 0:
                detector.flush()
                detector.sample_pairs(4)

    threads = [threading.Thread(target=write, args=[played[first::8]]) for first in range(8)]
    for thread in threads:
        thread.start()
    for episode in played:
        oracle.add_episode(*episode)
    for thread in threads:
        thread.join()
    assert_same_counts(client.detector(name), oracle)


@pytest.mark.filterwarnings("error")
def test_half_floats_beside_whole_numbers_raise_no_warning(client, name):
    space = spaces.Tuple([spaces.Box(-1, 1, (1,), np.float16), spaces.Discrete(2)])
    detector = client.detector(name, space, spaces.Discrete(2))
    detector.add_episode([([0.5], 0), ([0.25], 1)], [0], [1.0])
    assert detector.partners([([0.5], 0)], [0]).actions.size == 0
    assert detector.keys().observations[1].tolist() == [0]
