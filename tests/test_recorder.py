"""`watch` records what happened, and changes nothing."""

import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import symtrail
from tests.oracle import Oracle, assert_same_counts


class Counting(gym.Env):
    """Counts its steps in one array that it reuses, and pays 1 for each."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(2)

    def __init__(self, length=3):
        self.length, self.count = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, bool(self.count[0] == self.length), False, {}


@pytest.fixture
def detector(embedded):
    return embedded.detector("counting", Counting.observation_space, Counting.action_space)


def assert_whole_episodes(detector, episodes):
    """Each is 0, 1, 2, 3 with rewards of 1, like a reference episode under the other action."""
    info = detector.info()
    assert (info.episodes, info.steps, info.keys) == (episodes, 3 * episodes, 3)
    detector.add_episode([[0], [1], [2], [3]], [1, 1, 1], [1, 1, 1], terminated=True)
    scores = detector.similarity([[0], [1], [2]], [0] * 3, [[0], [1], [2]], [1] * 3)
    assert scores.visits.tolist() == [episodes] * 3
    assert scores.normalized.tolist() == [1, 1, 1]


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_each_autoreset_mode(detector, mode, copy):
    class Fresh(Counting):  # in same-step mode Gymnasium itself resets over a reused final array
        def reset(self, **arguments):
            self.count = self.count.copy()
            return super().reset(**arguments)

    env = detector.watch(SyncVectorEnv([Fresh], copy=copy, autoreset_mode=mode))
    env.reset()
    ends = 0
    while ends < 2:
        terminated = env.step(np.zeros(1, int))[2]
        ends += terminated[0]
        if terminated[0] and mode == AutoresetMode.DISABLED:
            env.reset(options={"reset_mask": terminated})
    env.close()
    assert_whole_episodes(detector, 2)


def test_a_masked_reset_cuts_only_its_own_envs(detector):
    env = detector.watch(SyncVectorEnv([Counting] * 2, autoreset_mode=AutoresetMode.DISABLED))
    env.reset()
    env.step([0, 0])
    env.reset(options={"reset_mask": np.array([True, False])})
    assert (detector.info().episodes, detector.info().steps) == (1, 1)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.Autoreset])
def test_a_reused_array_and_a_single_autoreset(detector, wrap):
    env = detector.watch(wrap(Counting()))
    env.reset()
    for _ in range(2):
        while not env.step(np.array(0))[2]:
            pass
        if wrap is not gym.wrappers.Autoreset:
            env.reset()
    assert_whole_episodes(detector, 2)


def test_a_vector_env_without_sub_envs_is_recorded_and_unchanged(embedded):
    plain, inner = (gym.make_vec("CartPole-v1", 4) for _ in range(2))
    detector = embedded.detector("d", inner.single_observation_space, inner.single_action_space)
    env = detector.watch(inner)
    np.testing.assert_equal(env.reset(seed=0), plain.reset(seed=0))
    paid = 0
    for actions in np.random.default_rng(0).integers(2, size=(200, 4)):
        result = env.step(actions)
        np.testing.assert_equal(result, plain.step(actions))
        paid += result[1].sum()
    env.close()
    assert detector.info().steps == paid < 800


def test_tuple_observations_in_a_vector_env(embedded):
    inner = gym.make_vec("Blackjack-v1", 3, vector_kwargs={"autoreset_mode": "SameStep"})
    detector = embedded.detector("d", inner.single_observation_space, inner.single_action_space)
    env = detector.watch(inner)
    env.reset(seed=0)
    for _ in range(10):
        env.step(np.zeros(3, int))
    assert detector.info().episodes == 30


@pytest.mark.parametrize("cut", ["reset", "close"])
def test_an_episode_cut_short_counts(detector, cut):
    env = detector.watch(Counting())
    env.reset()
    env.step(0)
    env.step(0)
    getattr(env, cut)()
    assert (detector.info().episodes, detector.info().steps) == (1, 2)


def test_closing_the_client_counts_running_episodes(server, name):
    with symtrail.connect(server.address) as client:
        env = client.detector(name, Counting.observation_space, Discrete(2)).watch(Counting())
        env.reset()
        env.step(0)
    env.close()
    with symtrail.connect(server.address) as client:
        assert client.detector(name).info().steps == 1
        client.delete(name)


def test_an_endless_episode_is_counted_as_it_runs_in_bounded_memory(remote, name):
    detector = remote.detector(name, Counting.observation_space, Counting.action_space)
    env = detector.watch(Counting(length=-1))
    env.reset()
    tracemalloc.start()
    for _ in range(30_000):
        env.step(0)
    info = detector.info()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (info.episodes, info.steps // 1000) == (0, 29)
    assert held < 200_000


@pytest.mark.parametrize("max_length", [1, 5, 32])
def test_pieces_and_potentials_give_the_oracles_counts(embedded, max_length):
    inner = gym.make("symtrail/Grid-v0", size=21, reward="goal", max_episode_steps=700)
    detector = embedded.detector("d", inner.observation_space, Discrete(4), max_length=max_length)
    env, oracle = detector.watch(inner, lambda cell: cell % 3), Oracle(max_length=max_length)
    env.action_space.seed(0)
    for seed in range(5):
        states, actions, rewards, done = [env.reset(seed=seed)[0]], [], [], False
        while not done:
            actions.append(int(env.action_space.sample()))
            state, reward, *ends, _ = env.step(actions[-1])
            states.append(state)
            rewards.append(reward)
            done = any(ends)
        oracle.add_episode(states, actions, rewards, potentials=[cell % 3 for cell in states])
    assert_same_counts(detector, oracle)
    assert detector.info().episodes == 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.wrappers.NormalizeObservation(Counting()),
        lambda: gym.wrappers.TimeLimit(gym.wrappers.NormalizeReward(Counting()), 5),
        lambda: gym.wrappers.vector.NormalizeReward(SyncVectorEnv([Counting])),
        lambda: gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([Counting])),
        lambda: SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Counting())]),
        lambda: AsyncVectorEnv([lambda: gym.wrappers.NormalizeReward(Counting())], context="spawn"),
    ],
)
def test_a_normaliser_beneath_is_refused(detector, make):
    env = make()
    with pytest.raises(symtrail.InvalidInputError, match="Record beneath it"):
        detector.watch(env)
    env.close()


def test_another_space_is_refused(detector):
    with pytest.raises(symtrail.ConflictError, match="observation_space"):
        detector.watch(gym.make("CartPole-v1"))


def test_a_bad_episode_raises_and_recording_goes_on(detector):
    rewards = iter([1, np.nan, 1, 1, 1, 1])
    env = detector.watch(gym.wrappers.TransformReward(Counting(), lambda _: next(rewards)))
    env.reset()
    env.step(0)
    env.step(0)
    with pytest.raises(symtrail.InvalidInputError, match="rewards at step 1"):
        env.step(0)
    env.reset()
    for _ in range(3):
        env.step(0)
    assert_whole_episodes(detector, 1)
