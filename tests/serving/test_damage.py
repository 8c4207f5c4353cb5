"""Damaged files, full disks and interruptions give errors, and never wrong counts."""

import logging
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest

import symtrail
from symtrail import LimitError, StorageError
from symtrail_server.counts.transitions import TransitionCounts
from symtrail_server.store import snapshots
from tests.oracle import assert_same_counts
from tests.servers import SYMTRAIL, running_server
from tests.serving.samples import EPISODE, SPACES, batch, fill, flip, only


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def oracle(folder):
    """Of the two like detectors, "hurt" and "well", that it leaves in `folder`."""
    with symtrail.connect(data_dir=folder) as client:
        fill(client.detector("well", *SPACES))
        return fill(client.detector("hurt", *SPACES))


def test_any_changed_byte_gives_an_error_or_the_right_counts(folder, oracle):
    path, refusals = only(folder, "hurt*.sqlite"), 0
    only(folder, "hurt*.snapshot").unlink()
    sound = path.read_bytes()
    used = np.flatnonzero(np.frombuffer(sound, np.uint8))
    page_headers = [page + at for page in range(0, len(sound), 16384) for at in range(12)]
    for offset in [*range(12, 110), *page_headers, *np.random.default_rng(0).choice(used, 250)]:
        for companion in folder.glob("hurt*"):
            companion.unlink()
        path.write_bytes(sound)
        flip(path, offset)
        with symtrail.connect(data_dir=folder) as client:
            try:
                assert_same_counts(client.detector("hurt"), oracle)
            except StorageError:
                refusals += 1
    assert refusals > 200


@pytest.mark.parametrize("kept", [0, 50, 16384, -16384])
def test_a_file_cut_short_is_refused_and_can_be_deleted(folder, oracle, kept):
    path = only(folder, "hurt*.sqlite")
    path.write_bytes(path.read_bytes()[:kept])
    with symtrail.connect(data_dir=folder) as client:
        with pytest.raises(StorageError, match=f"{path.name} is damaged"):
            client.detector("hurt", *SPACES)
        assert_same_counts(client.detector("well"), oracle)
        client.delete("hurt")
        assert client.detector("hurt", *SPACES).info().steps == 0


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM batches WHERE position = 5",
        "DELETE FROM batches WHERE position = 2",
        "UPDATE batches SET (checksum, episodes) = (SELECT checksum, episodes FROM batches)",
        "UPDATE head SET position = 4",
    ],
)
def test_a_lost_or_repeated_batch_is_noticed(folder, oracle, change):
    only(folder, "hurt*.snapshot").unlink()
    with closing(sqlite3.connect(only(folder, "hurt*.sqlite"))) as connection, connection:
        connection.execute(change)
    with symtrail.connect(data_dir=folder) as client, pytest.raises(StorageError, match="damaged"):
        client.detector("hurt")


def test_a_server_goes_on_without_detectors_that_are_damaged(folder, oracle):
    with running_server("--data-dir", folder) as server, symtrail.connect(server.address) as client:
        fill(client.detector("hurt"))
        fill(client.detector("no/name", *SPACES))
    # SQLite alone would take this for the end of its write-ahead file, and lose batches in silence.
    write_ahead = only(folder, "hurt*-wal")
    flip(write_ahead, write_ahead.stat().st_size // 2)
    only(folder, "no_name*-wal").unlink()
    flip(only(folder, "no_name*.sqlite"), 0)
    with running_server("--data-dir", folder) as server, symtrail.connect(server.address) as client:
        with pytest.raises(StorageError, match="of 10 acknowledged batches"):
            client.detector("hurt")
        with pytest.raises(StorageError, match="damaged"):
            client.detector("no/name", *SPACES)
        assert_same_counts(client.detector("well"), oracle)
        assert server.metric("symtrail_unavailable_detectors") == 2
        assert len(server.events("unavailable")) == 2
        only(folder, "hurt*.acknowledged").unlink()
        assert 5 <= client.detector("hurt").info().episodes < 10
        client.delete("no/name")
        assert server.metric("symtrail_unavailable_detectors") == 0


@pytest.mark.parametrize(
    "fault", ["none", "flipped", "cut", "version", "another's", "ahead", "forked"]
)
def test_a_doubtful_snapshot_gives_way_to_the_log(folder, oracle, fault, monkeypatch, caplog):
    path = only(folder, "hurt*.snapshot")
    if fault == "flipped":
        flip(path, path.stat().st_size // 2)
    elif fault == "cut":
        path.write_bytes(path.read_bytes()[:-100])
    elif fault == "version":
        monkeypatch.setattr(snapshots, "VERSION", "later")
    elif fault == "another's":
        shutil.copy(only(folder, "well*.snapshot"), path)
    elif fault != "none":  # the log is restored from a backup, and its snapshot is of a later time
        later = shutil.copytree(folder, folder.with_name("later"))
        with symtrail.connect(data_dir=later) as client:
            fill(client.detector("hurt"), seed=1)
        with symtrail.connect(data_dir=folder) as client:
            fill(client.detector("hurt"), 5 * (fault == "forked"), oracle, seed=2)
        shutil.copy(later / path.name, path)
    with caplog.at_level(logging.INFO, "symtrail"), symtrail.connect(data_dir=folder) as client:
        assert_same_counts(client.detector("hurt"), oracle)
    assert ("snapshot ignored" in caplog.text) == (fault != "none")
    assert ("replayed_batches=0" in caplog.text) == (fault == "none")


def ingest_until_refused(client, name):
    for accepted in range(100):
        try:
            client.backend.ingest(name, batch(50_000))
        except StorageError as error:
            return accepted, str(error)
    pytest.fail("the disk never filled")


def test_a_full_disk_refuses_ingest_until_there_is_room(tmp_path):
    mount = f'mount -t tmpfs -o size=4m small {tmp_path} && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("a private small disk needs Linux user namespaces")
    with (
        running_server("--data-dir", tmp_path, program=on_small_disk + SYMTRAIL) as server,
        symtrail.connect(server.address) as client,
    ):
        well, large = (
            client.detector("well", *SPACES, rule="chi"),
            client.detector("large", *SPACES),
        )
        oracle = fill(well)
        accepted, message = ingest_until_refused(client, "large")
        assert "the disk is full" in message
        assert large.info().steps == 50_000 * accepted > 0
        assert_same_counts(well, oracle)
        well.refresh()
        client.delete("large")
        assert_same_counts(well, fill(well, oracle=oracle))


def test_a_failed_write_leaves_the_file_sound(folder):
    with running_server("--data-dir", folder) as server, symtrail.connect(server.address) as client:
        client.detector("d", *SPACES)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, -1))
        accepted, _ = ingest_until_refused(client, "d")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        client.backend.ingest("d", batch(7))
    with symtrail.connect(data_dir=folder) as client:
        assert client.detector("d").info().steps == 50_000 * accepted + 7


@pytest.fixture
def in_mid_count(monkeypatch):
    """Runs something once, when a batch's trails are counted and its transitions are not."""
    add = TransitionCounts.add

    def arrange(mishap):
        def add_after_mishap(*arguments):
            monkeypatch.setattr(TransitionCounts, "add", add)
            mishap()
            add(*arguments)

        monkeypatch.setattr(TransitionCounts, "add", add_after_mishap)

    return arrange


def press_ctrl_c(times):
    for _ in range(times):
        signal.raise_signal(signal.SIGINT)


def run_out_of_memory():
    np.zeros(2**60, np.uint8)


MISHAPS = [(lambda: press_ctrl_c(2), KeyboardInterrupt), (run_out_of_memory, LimitError)]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("mishap", "raised"), MISHAPS)
def test_half_a_batch_is_neither_served_nor_saved(
    folder, oracle, in_mid_count, mishap, raised, restart
):
    client = symtrail.connect(data_dir=folder)
    fill(client.detector("hurt"), oracle=oracle, seed=1)
    in_mid_count(mishap)
    with pytest.raises(raised):
        client.backend.ingest("hurt", batch(50))
    if restart:
        client.close()
        client = symtrail.connect(data_dir=folder)
    with client:
        detector = client.detector("hurt")
        assert_same_counts(detector, oracle)
        assert_same_counts(detector, fill(detector, oracle=oracle, seed=2))


@pytest.mark.parametrize(("mishap", "raised"), MISHAPS)
def test_without_a_log_half_a_batch_ends_the_detector(embedded, in_mid_count, mishap, raised):
    detector = embedded.detector("d", *SPACES)
    in_mid_count(mishap)
    with pytest.raises(raised):
        embedded.backend.ingest("d", batch(50))
    with pytest.raises(StorageError, match="interrupted"):
        detector.similarity([0], [0], [0], [0])


def test_one_ctrl_c_waits_for_the_batch(embedded, in_mid_count):
    detector = embedded.detector("d", *SPACES)
    detector.add_episode(*EPISODE)
    in_mid_count(lambda: press_ctrl_c(1))
    with pytest.raises(KeyboardInterrupt):
        detector.flush()
    assert detector.info().steps == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
