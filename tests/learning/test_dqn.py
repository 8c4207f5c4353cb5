import copy
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from benchmarks.agents_tasks import TASKS
from benchmarks.group_tasks import PREDATOR_PREY
from symtrail import ConflictError, Group, InvalidInputError, connect
from symtrail.agents import DQN
from symtrail.agents.evaluation import mean_return
from tests.learning.groups import FALSE_MIRROR, FLIP, MIRROR, TURN, equivariance_error
from tests.learning.tasks import QUICK, Corridor, Switch, line, picture, small_grid
from tests.servers import running_server

STATES = np.random.default_rng(0).normal(0, 0.05, (64, 4)).astype(np.float32)
NESTED = spaces.Dict(
    cell=spaces.Tuple([spaces.Discrete(7, start=2), spaces.MultiBinary(2)]),
    odd=spaces.MultiDiscrete([2, 3]),
    constant=spaces.Box(-np.inf, np.inf, (), np.float64),
)


def nested_view(cell):
    return {"cell": (cell + 2, np.int8([1, 0])), "odd": np.array([cell % 2, 0]), "constant": 1e6}


def custom_network(shape, n_actions):
    return nn.Sequential(nn.Linear(*shape, 32), nn.Tanh(), nn.Linear(32, n_actions))


def assert_takes_the_nearest_exit(agent, env):
    left = env.action_space.start
    assert [agent.predict(env.view(cell)) - left for cell in (1, 2, 4, 5)] == [0, 0, 1, 1]
    batch = [env.view(cell) for cell in (1, 5)]
    assert agent.predict(batch).tolist() == [left, left + 1]


def test_it_finds_cartpole_s_mirror_and_balances():
    envs = [gym.make("CartPole-v1") for _ in range(3)]
    with DQN("CartPole-v1", seed=0) as agent:
        assert agent.learn(800).group == MIRROR
        assert any(mean_return(agent.learn(200).predict, envs, 0) >= 475 for _ in range(15))
        assert equivariance_error(agent.q_values, MIRROR, STATES) < 1e-4  # on values near 50


def test_it_seeks_novelty_until_it_finds_a_reward_that_random_play_never_would():
    agent = DQN("MountainCar-v0", "off", seed=0)
    assert any(max(agent.learn(200).episode_returns) > -200 for _ in range(25))


@pytest.mark.parametrize(
    "env",
    [
        line(start=-1, prize=1e4, scale=1e-6),
        line(prize=1e-4, scale=1e5),
        Corridor(spaces.Discrete(7), int),
        Corridor(NESTED, nested_view),
        picture((2, 7, 14)),
    ],
    ids=["large rewards", "large features", "index", "nested", "image"],
)
def test_it_learns_in_any_space_and_at_any_scale(env):
    with DQN(env, seed=0, **QUICK) as agent:
        assert_takes_the_nearest_exit(agent.learn(500), env)


@pytest.mark.parametrize("shape", [(1, 60, 70), (40, 42, 3)])
def test_large_images_get_convolutions_that_can_obey_a_group(shape):
    env, group = picture(shape), Group.of_image(shape, mirror=[1, 0])
    images = np.random.default_rng(0).integers(0, 255, (3, *shape), np.uint8)
    with DQN(env, group, seed=0, **QUICK | {"batch_size": 8}) as agent:
        assert equivariance_error(agent.learn(100).q_values, group, images) < 1e-5
    with DQN(env, "off", seed=0, **QUICK | {"batch_size": 8}) as agent:
        assert any(isinstance(layer, nn.Conv2d) for layer in agent.learn(100).q.modules())


def test_a_group_about_another_centre_holds_for_one_hot_features():
    env = small_grid(observation="coordinates")
    env = gym.wrappers.TransformObservation(env, np.int64, spaces.MultiDiscrete([5, 5]))
    group, cells = Group.dihedral(4, TURN, FLIP, centre=2), np.indices((5, 5)).reshape(2, -1).T
    with DQN(env, group, seed=0, **QUICK) as agent:
        assert equivariance_error(agent.learn(300).q_values, agent.group, cells) < 1e-5


def test_a_seed_repeats_however_the_run_is_split_and_leaves_global_generators_alone():
    before = torch.get_rng_state()
    whole, split, other = (DQN("CartPole-v1", seed=seed, **QUICK) for seed in (1, 1, 2))
    split.learn(7).learn(0).learn(393)
    assert np.array_equal(whole.learn(400).q_values(STATES), split.q_values(STATES))
    assert not np.array_equal(whole.q_values(STATES), other.learn(400).q_values(STATES))
    assert torch.equal(before, torch.get_rng_state())


def test_with_nothing_to_find_it_is_exactly_the_agent_with_symmetry_off():
    auto, off = (DQN("MountainCar-v0", mode, 0, **QUICK).learn(600) for mode in ("auto", "off"))
    assert (auto.group, off.detector) == (None, None)
    assert np.array_equal(auto.q_values(STATES[:, :2]), off.q_values(STATES[:, :2]))


@pytest.mark.parametrize("mode", ["pairs", "paper"])
def test_pairs_pull_symmetric_values_together(mode):
    def asymmetry(agent):
        for _ in range(20):  # the detector knows the whole corridor, but the agent only its left
            for cells in ([3, 4, 5, 6], [3, 2, 1, 0], [4, 3, 2, 1, 0], [5, 4, 3, 2, 1, 0]):
                for walk in (np.array(cells), 6 - np.array(cells)):
                    rewards = np.isin(walk[1:], (0, 6)) - 0.25
                    agent.detector.add_episode(walk, np.diff(walk) > 0, rewards, terminated=True)
        values = agent.learn(300).q_values([1, 5])
        assert agent.group is None
        return abs(values[0, 0] - values[1, 1])

    class LeftHalf(Corridor):
        def step(self, action):
            return *super().step(action)[:3], True, {}

        def reset(self, **keywords):
            super().reset(**keywords)
            self.cell = min(self.cell, 6 - self.cell)
            return self.cell, {}

    used, unused = (
        asymmetry(DQN(LeftHalf(spaces.Discrete(7), int), mode, 0, symmetry_weight=weight, **QUICK))
        for weight in (1, 0)
    )
    assert used < 0.05 < 0.2 < unused


@pytest.mark.parametrize("network", [None, custom_network])
def test_it_keeps_its_values_when_a_group_comes_and_goes(network):
    env, mirror, cells = line(), Group.reflection([-1], [1, 0]), np.float32([[-2], [-1], [1], [2]])
    agent = DQN(env, seed=0, network=network, **QUICK)
    switch = Switch(agent)
    learned = agent.learn(800).q_values(cells)
    for switch.group in (mirror, None):
        assert agent.learn(20).group == switch.group
        assert np.abs(agent.q_values(cells) - learned).max() < 0.15
        assert_takes_the_nearest_exit(agent, env)
        error = equivariance_error(agent.learn(40).q_values, mirror, cells)
        assert (error < 1e-5) == (switch.group is not None)


def test_a_retraction_changes_no_value():
    agent = DQN("CartPole-v1", seed=0, **QUICK | {"learning_rate": 1e-12})
    switch = Switch(agent, MIRROR)
    tied, switch.group = copy.deepcopy(agent.learn(100).q), None
    assert agent.learn(20).group is None
    tied.encoder.load_state_dict(agent.q.encoder.state_dict())
    assert torch.allclose(
        agent.q.body(torch.tensor(STATES)), tied.body(torch.tensor(STATES)), 0, 1e-6
    )


def test_a_declared_group_is_used_at_once_and_dropped_if_the_transitions_reject_it():
    agent = DQN("CartPole-v1", FALSE_MIRROR, seed=0, **QUICK)
    assert agent.group == FALSE_MIRROR
    with pytest.warns(UserWarning, match="the transitions reject the group") as caught:
        agent.learn(1000)
    assert len(caught) == 1
    assert agent.group == MIRROR


@pytest.mark.filterwarnings("error")
def test_a_true_declared_group_stays():
    assert DQN("CartPole-v1", MIRROR, seed=0, **QUICK).learn(800).group == MIRROR


def test_it_trains_with_a_server_and_goes_on_when_that_dies(monkeypatch):
    monkeypatch.setattr("symtrail.agents.guide.connect", partial(connect, timeout=2))
    with running_server("--in-memory") as server:
        agent = DQN("CartPole-v1", seed=0, server=server.address, **QUICK)
        agent.learn(800).detector.refresh()
        assert agent.learn(20).group == MIRROR
        server.kill()
        with pytest.warns(Warning, match=server.address) as caught:
            agent.learn(300)
    assert len(caught) == 1
    assert (agent.steps, agent.group) == (1120, MIRROR)
    agent.close()


def test_agents_share_a_detector_only_by_name_and_only_at_one_gamma(embedded):
    for name in (None, None, "shared", "shared"):
        DQN("CartPole-v1", server=embedded, name=name).close()
    assert len(embedded.detectors()) == 3
    with pytest.raises(ConflictError, match=r"gamma is 0\.99, not 0\.9"):
        DQN("CartPole-v1", server=embedded, name="shared", gamma=0.9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Pendulum-v1"}, "DiscretizeAction"),
        ({"env": "NoSuchTask-v0"}, "NoSuchTask"),
        ({"env": gym.make_vec("CartPole-v1", 2)}, "one Gymnasium Env"),
        ({"env": gym.wrappers.NormalizeObservation(line())}, "normaliser"),
        ({"symmetry": "on"}, "a Group or one of"),
        ({"symmetry": Group.reflection([-1], [1, 0])}, "acts on 1 features"),
        ({"seed": -1}, "seed"),
        ({"gamma": 1.5}, "gamma must be"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"batch_size": 0.5}, "batch_size must be"),
        ({"lr": 0.1}, "not a hyperparameter"),
        ({"device": "abacus"}, "device"),
        ({"server": 50051}, "HOST:PORT"),
        ({"detector_settings": {"gamma": 0.5}}, "the learner's is 0.99"),
        ({"network": lambda shape, n_actions: nn.Linear(4, 7)}, "2 actions"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        DQN(**{"env": "CartPole-v1"} | arguments)


def test_bad_rewards_and_observations_are_explained():
    agent = DQN(line(prize=np.nan), "off")
    with pytest.raises(InvalidInputError, match="reward at step 0: got nan"):
        agent.learn(1)
    with pytest.raises(InvalidInputError, match="shape"):
        agent.predict([1.0, 2.0])


def test_a_candidate_makes_the_policy_equivariant_and_leaves_the_layers_free():
    env, mirror, cells = line(), Group.reflection([-1], [1, 0]), np.float32([[-2], [-1], [1], [2]])
    agent = DQN(env, seed=0, **QUICK)
    switch = Switch(agent)
    switch.candidate = mirror
    learned = agent.learn(800).q_values(cells)
    assert (agent.candidate, agent.group) == (mirror, None)
    assert equivariance_error(agent.q_values, mirror, cells) < 1e-5
    switch.candidate = None
    assert equivariance_error(agent.learn(20).q_values, mirror, cells) > 1e-5
    assert np.abs(agent.q_values(cells) - learned).max() < 0.15
    assert_takes_the_nearest_exit(agent, env)


def test_a_false_candidate_is_dropped_and_the_task_is_learned():
    task = TASKS["off-centre"]
    agent, score = DQN(task.make(), seed=1), task.scorer(0)
    assert any(agent.learn(20).candidate for _ in range(10))
    assert max(score(agent.learn(200).predict, 0) for _ in range(10)) > 0.95
    assert (agent.candidate, agent.group) == (None, None)


def test_an_image_gets_the_same_values_alone_and_in_a_large_batch():
    env = gym.make("symtrail/PredatorPrey-v0")
    agent = DQN(env, PREDATOR_PREY, seed=0, **QUICK).learn(200)
    images = np.stack([env.reset(seed=seed)[0] for seed in range(40)])
    alone = np.stack([agent.q_values(image) for image in images])
    np.testing.assert_allclose(agent.q_values(images), alone, atol=1e-4)
