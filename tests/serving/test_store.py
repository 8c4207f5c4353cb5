"""What a data folder keeps from one process to the next."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import symtrail
from benchmarks.operations import cartpole_episodes, cartpole_spaces
from symtrail import ConflictError, InvalidInputError, NotFoundError, StorageError
from tests.oracle import Oracle, assert_same_counts, listed
from tests.serving.samples import EPISODE, SPACES, batch, fill, only
from tests.test_contract import SPACES as EVERY_SPACE


@pytest.fixture(params=["snapshot", "log"])
def reopened(request, tmp_path):
    """Connects anew, with the snapshots or from the log alone."""

    def connect():
        for snapshot in tmp_path.glob("*.snapshot") if request.param == "log" else []:
            snapshot.unlink()
        return symtrail.connect(data_dir=tmp_path)

    return connect


def test_counts_settings_and_pairs_come_back_and_go_on(reopened):
    with reopened() as client:
        detector = client.detector("d", *SPACES, max_length=3)
        oracle = fill(detector, oracle=Oracle(max_length=3))
        detector.configure(rule="chi", threshold=0.6)
        pairs, before = listed(detector), detector.info()
        uid = client.backend.open("d", None, None, {}).uid
    with reopened() as client:
        assert client.detectors() == ["d"]
        detector = client.detector("d")
        assert len(detector.sample_pairs(5)) == 5
        assert detector.settings == before.settings
        assert detector.info().revision > before.revision
        assert client.backend.open("d", None, None, {}).uid == uid
        assert listed(detector) == pairs == oracle.pairs(0.6, 2)
        assert_same_counts(detector, fill(detector, oracle=oracle, seed=1))


def test_the_group_comes_back_with_no_new_ingest(reopened):
    with reopened() as client:
        detector = client.detector("cartpole", *cartpole_spaces())
        for episode in cartpole_episodes(3000):
            detector.add_episode(*episode)
        detector.refresh()
        group = detector.group()
    with reopened() as client:
        assert client.detector("cartpole").group() == group
        assert len(group) == 2


def test_a_retraction_outlives_a_restart(reopened):
    episodes = cartpole_episodes(6000)
    with reopened() as client:
        detector = client.detector("cartpole", *cartpole_spaces())
        for episode in episodes[:150]:
            detector.add_episode(*episode)
        assert detector.group()
    with reopened() as client:
        detector = client.detector("cartpole")
        assert detector.group()
        for observations, actions, rewards, ended in episodes[150:]:
            detector.add_episode(observations, actions, rewards + actions, ended)
        assert detector.group() is None
    with reopened() as client:
        info = client.detector("cartpole").info()
        assert (info.group_order, info.retractions) == (0, 1)


def test_a_batch_sent_again_after_a_restart_is_stored_once(reopened):
    for sequences in ([1, 2, 2], [2, 1, 3]):
        with reopened() as client:
            client.detector("d", *SPACES)
            for sequence in sequences:
                client.backend.ingest("d", batch(writer="w", sequence=sequence))
    with reopened() as client:
        assert client.detector("d").info().steps == 3
        assert [stored.sequence for stored in client.backend.list_episodes("d", "")[0]] == [1, 2, 3]


def test_every_kind_of_space_is_stored_exactly(tmp_path):
    sent, named = {}, {str(number): space for number, space in enumerate(EVERY_SPACE)}
    with symtrail.connect(data_dir=tmp_path) as client:
        for name, space in named.items():
            space.seed(0)
            sent[name] = [space.sample() for _ in range(3)]
            detector = client.detector(name, space, spaces.Discrete(3, start=-1))
            detector.add_episode(sent[name], [-1, 1], [0.1, 2], True, [1, 2, 3])
    with symtrail.connect(data_dir=tmp_path) as client:
        for name, space in named.items():
            layout = client.backend.open(name, space, None, {}).layout
            [stored] = client.backend.list_episodes(name, "")[0]
            rows = layout.flatten(sent[name])
            np.testing.assert_array_equal(stored.observations, rows, strict=True)
            np.testing.assert_array_equal(stored.actions, np.array([-1, 1]), strict=True)
            assert (stored.potentials.tolist(), stored.endings.tolist()) == ([1, 2, 3], [1])


def test_plain_numbers_are_stored_like_typed_ones(tmp_path):
    typed = batch(steps=3)
    plain = replace(typed, observations=np.zeros(4), actions=np.zeros(3))
    with symtrail.connect(data_dir=tmp_path) as client:
        client.detector("d", *SPACES)
        client.backend.ingest("d", typed)
        client.backend.ingest("d", plain)
    with closing(sqlite3.connect(only(tmp_path, "*.sqlite"))) as connection:
        first, second = connection.execute("SELECT episodes FROM batches")
    assert first == second


def test_no_name_reaches_outside_the_folder(tmp_path):
    names = [
        "..",
        "../x",
        str(tmp_path / "x"),
        "a/b",
        "a_b",
        "A_B",
        "..\\x",
        "CON",
        "?mode=ro",
        "語" * 200,
    ]
    folder = tmp_path / "data ?#%"
    with symtrail.connect(data_dir=folder) as client:
        for count, name in enumerate(names):
            fill(client.detector(name, *SPACES), count)
    assert list(tmp_path.iterdir()) == [folder]
    (folder / "notes.tmp").write_text("not ours")
    with symtrail.connect(data_dir=folder) as client:
        assert client.detectors() == sorted(names)
        for count, name in enumerate(names):
            assert client.detector(name).info().episodes == count
            client.delete(name)
    assert {path.name for path in folder.iterdir()} == {"symtrail.lock", "notes.tmp"}
    with symtrail.connect(data_dir=folder) as client, pytest.raises(NotFoundError):
        client.detector("..")


def test_a_folder_has_one_owner_at_a_time(tmp_path):
    with symtrail.connect(data_dir=tmp_path), pytest.raises(ConflictError, match=str(tmp_path)):
        symtrail.connect(data_dir=tmp_path)


def test_a_folder_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match="file"):
        symtrail.connect(data_dir=tmp_path / "file")
    with pytest.raises(InvalidInputError, match="data_dir"):
        symtrail.connect(data_dir="")


def test_a_forked_child_that_exits_leaves_the_parents_log_alone(tmp_path):
    program = f"""
import gc, os, sys, symtrail
from gymnasium.spaces import Discrete
client = symtrail.connect(data_dir={str(tmp_path)!r})
detector = client.detector("d", Discrete(3), Discrete(1))
detector.add_episode(*{EPISODE})
detector.flush()
if not os.fork():
    del client, detector
    gc.collect()
    sys.exit()
os.wait()
detector.add_episode(*{EPISODE})
detector.flush()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    with symtrail.connect(data_dir=tmp_path) as client:
        assert client.detector("d").info().episodes == 2


def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path):
    with symtrail.connect(data_dir=tmp_path) as client:
        fill(client.detector("d", *SPACES))
    path = only(tmp_path, "*.sqlite")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    content = path.read_bytes()
    with symtrail.connect(data_dir=tmp_path) as client:
        with pytest.raises(StorageError, match=r"version 2.*upgrade"):
            client.detector("d", *SPACES)
        assert client.detectors() == ["d"]
    assert path.read_bytes() == content


def test_a_folder_written_in_format_1_still_opens(tmp_path):
    """Never regenerate these files: they stand for the ones that users have."""
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    with symtrail.connect(data_dir=tmp_path) as client:
        assert client.detectors() == ["hand", "nested/ü"]
        hand = client.detector("hand", rule="chi", threshold=0.7, max_length=2)
        assert hand.similarity([0], [0], [1], [0]).chi == pytest.approx([0.70711], abs=1e-5)
        assert len(listed(hand)) == 2
        client.backend.ingest("hand", batch(writer="kept", sequence=3))
        hand.add_episode(*EPISODE)
        assert hand.info().episodes == 4

        nested = client.detector("nested/ü", observation_quantum=0.5)
        key = {"arm": [[0.1, -0.1]], "cell": [-1]}, [-1]
        assert nested.similarity(*key, *key).visits.tolist() == [12]
        assert (nested.info().episodes, nested.info().steps) == (1, 12)
