"""A file gives the same counts as the same episodes streamed live."""

import json
import tracemalloc
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from minari.data_collector import EpisodeBuffer

import symtrail
from symtrail import files
from symtrail.files import csv_file, ingesting, npz_file, parquet_file
from tests.files.logs import WRITERS, assert_same, play, streamed
from tests.test_cli import run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(params=[None, 1, 200])
def chunk_bytes(request, monkeypatch):
    """Chunks of the usual size, of one row, and of a few rows."""
    if request.param:
        for module in (ingesting, npz_file, parquet_file):
            monkeypatch.setattr(module, "CHUNK_BYTES", request.param)
        monkeypatch.setattr(csv_file, "_CELLS_AT_ONCE", request.param // 4)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "symtrail/Grid-v0"])
@pytest.mark.parametrize("file_name", WRITERS)
def test_each_format_in_any_chunks(embedded, tmp_path, file_name, env_id, chunk_bytes):
    env, played = play(env_id, max_episode_steps=20)
    assert {episode[3] for episode in played} == {True, False}
    path = WRITERS[file_name](tmp_path / file_name, env, played)
    added = files.ingest(embedded, path, "file")
    assert (added.episodes, added.repeated_steps) == (12, 0)
    assert_same(added.detector, streamed(embedded, env, played))
    assert added.detector.info().pairs == embedded.detector("live").info().pairs


def test_the_same_data_is_noticed_in_any_format(client, name, tmp_path):
    env, played = play("Blackjack-v1")
    spaces = env.observation_space, env.action_space
    runs = [
        files.ingest(client, write(tmp_path / file_name, env, played), name, *spaces)
        for file_name, write in WRITERS.items()
    ]
    steps = runs[0].steps
    assert [added.repeated_steps for added in runs] == [0, steps, steps, steps, steps]
    assert client.detector(name).info().steps == steps


def test_an_interrupted_ingest_resumes(durable, tmp_path, monkeypatch):
    monkeypatch.setattr(ingesting, "CHUNK_BYTES", 1000)
    env, played = play("symtrail/Grid-v0")
    path = WRITERS["episodes.npz"](tmp_path / "log.npz", env, played)
    ingest, allowed = durable.backend.ingest, iter(range(5))

    def failing(*arguments):
        if next(allowed, None) is None:
            raise symtrail.UnavailableError("gone")
        return ingest(*arguments)

    with monkeypatch.context() as patch, pytest.raises(symtrail.UnavailableError):  # noqa: PT012
        patch.setattr(durable.backend, "ingest", failing)
        files.ingest(durable, path, "file")
    added = files.ingest(durable, path, "file")
    assert 0 < added.repeated_steps < added.steps
    assert_same(added.detector, streamed(durable, env, played))


@pytest.fixture
def minari_data(tmp_path, monkeypatch):
    """A data set that Minari wrote, and a detector that was given the same episodes."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, played = play("Blackjack-v1", 30)
    buffers = [
        EpisodeBuffer(
            observations=tuple(map(list, zip(*observations, strict=True))),
            actions=actions,
            rewards=rewards,
            terminations=[False] * (len(actions) - 1) + [terminated],
            truncations=[False] * len(actions),
        )
        for observations, actions, rewards, terminated in played
    ]
    minari.create_dataset_from_buffers("cards/random-v0", buffers, env)
    with symtrail.connect() as client:
        yield tmp_path / "cards" / "random-v0", streamed(client, env, played)


def test_a_minari_data_set_by_folder_and_by_id(embedded, minari_data):
    folder, live = minari_data
    assert_same(files.ingest(embedded, folder, "by folder").detector, live)
    assert json.loads(run("discover", "cards/random-v0", "--json").stdout)["episodes"] == 30


def test_a_minari_episode_without_its_last_observation(embedded, minari_data):
    folder, _ = minari_data
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        parts = file["episode_7/observations"]
        for key in list(parts):
            shortened = parts.pop(key)[:-1]
            parts[key] = shortened
    with pytest.raises(symtrail.InvalidInputError, match=r"episode 7: it has \d+ observations"):
        files.ingest(embedded, folder, "file")
    assert embedded.detectors() == []


class Trap:
    def __reduce__(self):
        return pytest.fail, ("something was unpickled",)


GOOD = {"observations": [0, 1, 2], "actions": [0, 1], "rewards": [0, 1], "lengths": [2]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.array([Trap(), Trap()])}, "rewards holds pickled objects"),
        ({"infos": np.array([Trap()])}, "infos holds pickled objects"),
        ({"observations": [0, 1]}, "observations has 2 entries.*need 3"),
        ({"lengths": [1]}, "lengths don't add up"),
        ({"lengths": [10**15]}, "lengths don't add up"),
        ({"lengths": [-2]}, "negative"),
        ({"rewards": [0, np.nan]}, "rewards at step 1 of episode 0"),
        ({"rewards": ["a", "b"]}, "rewards must hold real numbers"),
        ({"actions": [[0, 1], [1, 0]]}, "actions has shape"),
        ({"actions": [0, 0.5]}, "actions at step 1"),
    ],
)
def test_a_bad_npz_is_refused_whole(embedded, tmp_path, changes, message):
    np.savez(tmp_path / "bad.npz", terminated=[True], **GOOD | changes)
    with pytest.raises(symtrail.InvalidInputError, match=f"bad.npz: .*{message}"):
        files.ingest(embedded, tmp_path / "bad.npz", "file")
    assert embedded.detectors() == []


@pytest.mark.parametrize("file_name", ["a.npz", "a.parquet", "a.csv", "a.xlsx", "missing.csv"])
def test_a_file_that_is_not_what_it_says(tmp_path, file_name):
    if file_name != "missing.csv":
        (tmp_path / file_name).write_bytes(bytes(range(256)))
    result = run("discover", tmp_path / file_name)
    assert result.exit_code == 2
    assert file_name in result.stderr


def test_memory_stays_bounded(remote, name, tmp_path):
    steps = 2_000_000
    columns = {"observations": np.zeros(steps + 1), "actions": np.zeros(steps, int)}
    np.savez(
        tmp_path / "long.npz", rewards=np.ones(steps), lengths=[steps], terminated=[0], **columns
    )
    tracemalloc.start()
    added = files.ingest(remote, tmp_path / "long.npz", name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert added.detector.info().steps == steps
    assert peak < (tmp_path / "long.npz").stat().st_size / 2


def watched_vector_env(client, name, **settings):
    """Episodes long enough to travel in pieces, three of them interleaved."""
    env = gym.make_vec(
        "symtrail/Grid-v0", 3, size=15, observation="coordinates", max_episode_steps=400
    )
    spaces = env.single_observation_space, env.single_action_space
    detector = client.detector(name, *spaces, **settings)
    env = detector.watch(env, potential=lambda cell: cell[0] % 2)
    env.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(1500, 3)):
        env.step(actions)
    env.close()
    return detector


@pytest.mark.parametrize("backend", ["durable", "remote"])
def test_exported_episodes_can_be_ingested_with_other_settings(
    request, embedded, tmp_path, backend
):
    client = request.getfixturevalue(backend)
    original = watched_vector_env(client, "original", reward_quantum=0.5)
    episodes, *_ = files.export(client, "original", tmp_path)
    assert_same(files.ingest(embedded, episodes, "same").detector, original)
    longer = files.ingest(embedded, episodes, "longer", max_length=9).detector
    assert_same(longer, watched_vector_env(embedded, "live", reward_quantum=0.5, max_length=9))
    assert np.load(episodes)["lengths"].max() == 400


def test_export_writes_pairs_and_group_and_overwrites_nothing(durable, tmp_path):
    env, played = play("symtrail/Grid-v0", 300, size=5, observation="coordinates")
    detector = streamed(durable, env, played)
    _, pairs, group = files.export(durable, "live", tmp_path)
    assert symtrail.Group.load(group) == detector.group()
    table = np.loadtxt(pairs, delimiter=",", skiprows=1)
    [page] = detector.pairs()
    np.testing.assert_equal(table[:, 3:5], page.partner_observations)
    np.testing.assert_equal(table[:, 6], page.scores)
    with pytest.raises(symtrail.InvalidInputError, match="exists already"):
        files.export(durable, "live", tmp_path)


def test_an_engine_in_memory_has_no_episodes_to_export(embedded, tmp_path):
    embedded.detector("d", Discrete(2), Discrete(2))
    with pytest.raises(symtrail.ConflictError, match="in memory"):
        files.export(embedded, "d", tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_an_export_of_format_1_opens_and_a_newer_one_is_refused(embedded, tmp_path):
    kept = Path(__file__).with_name("export-format-1.npz")
    detector = files.ingest(embedded, kept, "kept").detector
    assert detector.settings.max_length == 2
    assert detector.similarity([0], [0], [1], [0]).chi == pytest.approx([0.70711], abs=1e-5)
    with zipfile.ZipFile(tmp_path / "newer.npz", "w") as archive:
        archive.writestr("symtrail.json", '{"version": 2}')
    with pytest.raises(symtrail.InvalidInputError, match="format is 2"):
        files.ingest(embedded, tmp_path / "newer.npz", "newer")
