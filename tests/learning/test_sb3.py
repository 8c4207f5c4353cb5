import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import symtrail
from symtrail import ConflictError, Group, InvalidInputError, Pairs
from symtrail.sb3 import SymDQN
from tests.learning.groups import MIRROR, equivariance_error
from tests.learning.tasks import Corridor, Switch, line, small_grid
from tests.learning.test_dqn import STATES
from tests.servers import running_server

SMALL = {"buffer_size": 2000, "learning_starts": 50, "train_freq": 8, "seed": 0, "device": "cpu"}
LINE_MIRROR, CELLS = Group.reflection([-1], [1, 0]), np.float32([[-2], [-1], [0], [1], [2]])


def q_of(model):
    def q(observations):
        normalizer = model.get_vec_normalize_env()
        inputs = normalizer.normalize_obs(observations) if normalizer else observations
        return model.q_net(model.policy.obs_to_tensor(inputs)[0]).detach().numpy()

    return q


@pytest.mark.parametrize("n_steps", [1, 3])
@pytest.mark.parametrize("make", [small_grid, lambda: gym.make("CartPole-v1")])
def test_at_weight_zero_it_is_exactly_the_stock_dqn(make, n_steps):
    stock = DQN("MlpPolicy", make(), n_steps=n_steps, **SMALL).learn(640)
    ours = SymDQN("MlpPolicy", make(), n_steps=n_steps, weight=0, **SMALL).learn(640)
    assert ours.detector.info().steps > 500
    assert all(map(torch.equal, stock.policy.parameters(), ours.policy.parameters()))


@pytest.mark.parametrize("loss", ["shared", "paper"])
def test_pairs_change_the_weights_and_are_logged(loss):
    stock = DQN("MlpPolicy", small_grid(), **SMALL).learn(1200)
    ours = SymDQN(
        "MlpPolicy",
        small_grid(),
        loss=loss,
        detector_settings={"rule": "chi", "threshold": 0.4},
        **SMALL,
    )
    logged = ours.learn(1200, log_interval=None).logger.name_to_value
    assert logged["symmetry/pairs"] > 0
    assert logged["symmetry/loss"] > 0
    assert not np.array_equal(q_of(stock)(np.arange(25)), q_of(ours)(np.arange(25)))


def test_it_finds_cartpole_s_mirror_and_obeys_it():
    model = SymDQN("MlpPolicy", "CartPole-v1", **SMALL).learn(800, log_interval=None)
    assert model.group == MIRROR
    assert model.logger.name_to_value["symmetry/group_order"] == 2
    assert equivariance_error(q_of(model), MIRROR, STATES) < 1e-5


def test_it_drops_a_retracted_group_and_keeps_its_values():
    model = SymDQN("MlpPolicy", line(), learning_rate=3e-3, **SMALL)
    switch = Switch(model, LINE_MIRROR)
    before, switch.group = q_of(model.learn(400))(CELLS), None
    model.lr_schedule = lambda _: 0.0
    assert model.learn(8, reset_num_timesteps=False).group is None
    assert np.abs(q_of(model)(CELLS) - before).max() < 0.1
    model.lr_schedule = lambda _: 3e-3
    assert equivariance_error(q_of(model.learn(80)), LINE_MIRROR, CELLS) > 1e-3


def test_vec_normalize_changes_no_count_even_where_it_clips():
    def counts(wrap):
        env = wrap(make_vec_env(line, 2))
        model = SymDQN("MlpPolicy", env, **SMALL | {"learning_starts": 1000})
        model.learn(160).learn(160, reset_num_timesteps=False).learn(160)
        info, keys = model.detector.info(), (CELLS, np.zeros(5, int))
        found = model.detector.similarity(*keys, -CELLS, np.ones(5, int))
        return info.steps, info.episodes, info.keys, found.visits.tolist(), found.chi.tolist()

    plain = counts(lambda env: env)
    assert plain == counts(lambda env: VecNormalize(env, clip_obs=0.5, clip_reward=0.1))
    assert 400 < plain[0] <= 480
    assert plain[2] == 10


def test_partners_are_asked_for_raw_and_reach_the_network_normalised():
    env = VecNormalize(make_vec_env(line), training=False)
    env.obs_rms.mean[:], env.obs_rms.var[:] = 2, 4
    model, asked, seen = SymDQN("MlpPolicy", env, use_group=False, **SMALL), [], []

    def partners(observations, actions):
        asked.extend(observations.ravel())
        six, first = np.float32([[6]]), np.array([0])
        return Pairs(six, first, six, first, np.ones(1), first)

    model.detector.partners = partners
    model.q_net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.learn(56)
    assert seen[-1].tolist() == [[pytest.approx(2)]]
    assert np.allclose((np.array(asked) - 2) / 2, seen[-2].ravel())


def test_the_group_acts_on_raw_dict_observations_under_vec_normalize(tmp_path):
    space = spaces.Dict(place=spaces.Box(0, 6, (1,), np.float32), cell=spaces.Discrete(7))

    def normalized():
        env = make_vec_env(lambda: Corridor(space, lambda c: {"place": [float(c)], "cell": c}))
        return VecNormalize(env, norm_obs_keys=["place"], clip_obs=100)

    model = SymDQN("MultiInputPolicy", normalized(), **SMALL)
    Switch(model, Group.reflection([-1, -1], [1, 0], centre=3))
    model.learn(160, EvalCallback(normalized(), n_eval_episodes=1, eval_freq=80, verbose=0))
    cells = {"place": CELLS + 3, "cell": np.arange(1, 6)}
    assert equivariance_error(q_of(model), model.group, cells) < 1e-5
    model.save(tmp_path / "model")
    loaded = SymDQN.load(tmp_path / "model", device="cpu")
    inputs = model.policy.obs_to_tensor(model.env.normalize_obs(cells))[0]
    assert torch.equal(loaded.q_net(inputs), model.q_net(inputs))


def test_it_outlives_its_server_and_loads_without_it(tmp_path, monkeypatch):
    token, path = "a-secret-of-some-length", tmp_path / "model.zip"
    with running_server("--in-memory") as server:
        client = symtrail.connect(server.address, token=token, timeout=2)
        model = SymDQN("MlpPolicy", "CartPole-v1", server=client, **SMALL)
        model.learn(800).detector.refresh()
        assert model.learn(8, reset_num_timesteps=False).group == MIRROR
        model.save(path)
        values = q_of(model)(STATES)
        server.kill()
        with pytest.warns(Warning, match=server.address):
            model.learn(200, reset_num_timesteps=False)
    with pytest.raises(symtrail.UnavailableError):
        client.close()
    with zipfile.ZipFile(path) as saved:
        assert b'"server"' not in saved.read("data")
        assert not any(token.encode() in saved.read(name) for name in saved.namelist())
    with monkeypatch.context() as patch:
        patch.setattr("symtrail.agents.guide.connect", pytest.fail)
        loaded = SymDQN.load(path, gym.make("CartPole-v1"), device="cpu")
        assert np.array_equal(q_of(loaded)(STATES), values)
    assert loaded.learn(80).group == MIRROR


def test_bad_arguments_are_explained(embedded):
    SymDQN("MlpPolicy", line(), server=embedded, name="d", **SMALL)
    with pytest.raises(ConflictError, match="gamma"):
        SymDQN("MlpPolicy", line(), server=embedded, name="d", gamma=0.5, **SMALL)
    for env, arguments, message in (
        (line(), {"loss": "both"}, "loss must be"),
        (line(), {"weight": -1}, "weight must be"),
        (line(start=-1), {}, "start at 0"),
        (gym.wrappers.NormalizeReward(line()), {}, "normaliser"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            SymDQN("MlpPolicy", env, **SMALL, **arguments).learn(1)


@pytest.mark.parametrize(("version", "pool"), [(1, np.mean), (2, np.min)])
def test_a_stored_model_pools_as_its_format_did(tmp_path, version, pool):
    model = SymDQN("MlpPolicy", line(), **SMALL)
    Switch(model, LINE_MIRROR)
    model.learn(100)._stored["version"] = version
    model.save(tmp_path / "model")
    loaded, bare = (kind.load(tmp_path / "model") for kind in (SymDQN, DQN))
    images = q_of(bare)(CELLS), q_of(bare)(-CELLS)[:, ::-1]
    np.testing.assert_allclose(q_of(loaded)(CELLS), pool(images, axis=0), atol=1e-6)
