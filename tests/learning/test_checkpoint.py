from pathlib import Path

import numpy as np
import pytest
import torch

import symtrail
from symtrail import Group, InvalidInputError, StorageError
from symtrail.agents import DQN
from tests.learning.groups import MIRROR
from tests.learning.tasks import QUICK, Corridor, Switch, line, picture
from tests.learning.test_dqn import (
    NESTED,
    STATES,
    assert_takes_the_nearest_exit,
    custom_network,
    nested_view,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.pt"


@pytest.mark.parametrize("network", [None, custom_network])
def test_values_and_group_survive_in_each_phase_and_training_goes_on(path, network):
    agent = DQN("CartPole-v1", seed=0, network=network, **QUICK)
    switch = Switch(agent)
    for switch.group in (None, MIRROR, None):
        agent.learn(100).save(path)
        loaded = DQN.load(path, "CartPole-v1", network=network)
        assert np.array_equal(loaded.q_values(STATES), agent.q_values(STATES))
        assert (loaded.steps, loaded.group) == (agent.steps, switch.group)
        assert loaded.hyperparameters == agent.hyperparameters
        # Its new detector has seen too little to confirm a group, which is no retraction.
        assert loaded.learn(60).group == switch.group


@pytest.mark.parametrize("replay", [True, False])
def test_a_resumed_agent_finishes_learning(path, replay):
    env = Corridor(NESTED, nested_view, start=3)
    DQN(env, "off", seed=0, buffer_size=70, **QUICK).learn(90).save(path, replay=replay)
    assert_takes_the_nearest_exit(DQN.load(path, env).learn(600), env)


def test_an_image_group_survives(path):
    env, group = picture((1, 7, 7)), Group.of_image((1, 7, 7), mirror=[1, 0])
    agent = DQN(env, group, seed=0, **QUICK).learn(100)
    agent.save(path)
    loaded = DQN.load(path)
    assert (loaded.symmetry, loaded.group) == ("declared", group)
    assert np.array_equal(loaded.q_values(env.view(2)), agent.q_values(env.view(2)))


def test_the_file_holds_no_token_and_loading_connects_to_nothing(path, server, monkeypatch):
    with symtrail.connect(server.address, token="a-secret-of-some-length") as client:
        agent = DQN("CartPole-v1", seed=0, server=client, **QUICK).learn(100)
        agent.save(path)
        client.delete(agent.detector.name)
    assert b"a-secret" not in path.read_bytes()
    monkeypatch.setattr("symtrail.agents.guide.connect", pytest.fail)
    loaded = DQN.load(path, "CartPole-v1", server=server.address)
    assert np.array_equal(loaded.predict(STATES), agent.predict(STATES))


def test_a_file_with_pickled_code_is_refused_and_the_code_does_not_run(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"symtrail_agent": 1, "spaces": Trap()}, path)
    with pytest.raises(InvalidInputError, match="more than tensors and plain values"):
        DQN.load(path)
    assert not (tmp_path / "ran").exists()


def test_bad_files_and_mismatches_are_explained(path, tmp_path):
    agent = DQN(line(), "off")
    agent.save(path)
    whole = path.read_bytes()
    with pytest.raises(InvalidInputError, match="loaded without env="):
        DQN.load(path).learn(1)
    with pytest.raises(InvalidInputError, match="observation_space is"):
        DQN.load(path, "CartPole-v1")
    with pytest.raises(InvalidInputError, match="no network="):
        DQN.load(path, network=custom_network)
    torch.save(torch.load(path) | {"symtrail_agent": 2}, path)
    with pytest.raises(InvalidInputError, match="format is 2"):
        DQN.load(path)
    for content in (b"", b"plain text", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(InvalidInputError, match="is not an agent"):
            DQN.load(path)
    for use in (agent.save, DQN.load):
        with pytest.raises(StorageError, match="absent"):
            use(tmp_path / "absent" / "agent.pt")


def test_a_candidate_survives(path):
    agent = DQN("CartPole-v1", seed=0, **QUICK).learn(120)
    agent.save(path)
    loaded = DQN.load(path)
    assert loaded.candidate == agent.candidate == MIRROR
    assert np.array_equal(loaded.q_values(STATES), agent.q_values(STATES))


def test_an_agent_stored_by_the_first_release_opens_and_trains():
    agent = DQN.load(Path(__file__).with_name("agent-format-1.pt"), "CartPole-v1")
    assert (agent.steps, agent.group) == (320, MIRROR)
    assert agent.q_values([0.0, 0.1, 0.05, 0.0]) == pytest.approx([14.345243, 14.366610])
    assert agent.learn(40).steps == 360
