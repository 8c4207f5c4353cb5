"""Losing an actor, a front end or a node loses and doubles nothing."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
import ray
from gymnasium.spaces import Discrete

import symtrail
from examples import ray_collectors
from symtrail_server.cluster.directory import Directory
from symtrail_server.cluster.shard import Place
from tests.oracle import Oracle, assert_same_counts
from tests.servers import eventually

pytestmark = pytest.mark.filterwarnings("ignore:.*Training goes on")
SPACES = Discrete(6), Discrete(2)


@pytest.fixture(scope="module")
def driver(nodes):
    ray.init(nodes.cluster.address, namespace="symtrail", log_to_driver=False)
    yield
    ray.shutdown()


def disk_of(nodes, name):
    [log] = Path(nodes.data_dir).glob(f"*/*/{name}-*.sqlite")
    return log.parts[-3][-1]


def when_back(call):
    def attempt():
        with suppress(symtrail.UnavailableError):
            return [call()]

    return eventually(attempt)[0]


def one_on_each_disk(nodes, client, prefix):
    names = [client.detector(f"{prefix}{n}", *SPACES).name for n in range(4)]
    return {disk_of(nodes, name): name for name in names}


def test_eight_writers_outlive_an_actor_a_front_end_and_a_node(nodes, server, remote, driver):
    names = list(one_on_each_disk(nodes, remote, "d").values())
    stopping, acknowledged = threading.Event(), [0] * 8

    def write(number, address):
        random, played = np.random.default_rng(number), []
        with symtrail.connect(address, timeout=5) as client:
            detector = when_back(lambda: client.detector(names[number % 2]))
            while not stopping.wait(0.02):
                played.append([random.integers(2, size=n).tolist() for n in (21, 20, 20)])
                detector.add_episode(*played[-1])
                when_back(detector.flush)
                acknowledged[number] += 1
        return played

    def all_make_progress():
        before = list(acknowledged)
        eventually(lambda: min(np.subtract(acknowledged, before)) > 5)

    with ExitStack() as running, ThreadPoolExecutor(8) as threads:
        second = running.enter_context(nodes.front_end())
        writers = [threads.submit(write, n, (server, second)[n // 4].address) for n in range(8)]
        try:
            all_make_progress()
            for actor in ("symtrail-disk-a/0", "directory"):
                ray.kill(ray.get_actor(actor), no_restart=False)
            all_make_progress()
            second.kill()
            running.enter_context(nodes.front_end(listen=second.address))
            all_make_progress()
            nodes.kill("b")
            time.sleep(2)
            nodes.start("b")
            all_make_progress()
        finally:
            stopping.set()

    for at, name in enumerate(names):
        oracle = Oracle()
        for writer in writers[at::2]:
            for episode in writer.result():
                oracle.add_episode(*episode)
        assert_same_counts(remote.detector(name), oracle)


def test_a_node_that_is_away_gets_no_empty_twin(nodes, server, remote):
    names = one_on_each_disk(nodes, remote, "t")
    detector = remote.detector(names["b"])
    detector.add_episode([0, 1], [0], [1])
    detector.flush()
    folder = Path(nodes.data_dir, "symtrail-disk-b")
    nodes.kill("b")

    def refusal():
        try:
            assert remote.detector(names["b"], *SPACES).info().steps == 1  # a killed node lingers
        except symtrail.UnavailableError as error:
            return str(error)
        return ""

    eventually(refusal)
    assert remote.detector(names["a"]).info().steps == 0
    assert names["b"] in remote.detectors()
    assert server.metric("symtrail_unavailable_detectors") == 2

    unmounted = folder.rename(folder.with_name("unmounted"))
    nodes.start("b")
    eventually(lambda: "Mount its disk" in refusal())
    unmounted.rename(folder)
    assert when_back(detector.info).steps == 1


def test_200_detectors_share_a_few_actors_on_both_nodes(nodes, remote, driver):
    def work(number):
        detector = remote.detector(f"many{number}", *SPACES)
        detector.add_episode([0] * (number + 2), [0] * (number + 1), [1] * (number + 1))
        return detector.info().steps

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(work, range(200))) == list(range(1, 201))
    assert [disk_of(nodes, name) for name in remote.detectors()].count("a") == 100
    assert len(ray.util.list_named_actors()) == 3


def test_the_collectors_example(server, remote, driver, capsys):
    ray_collectors.main(server.address)
    episodes, pairs, steps = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert (episodes, pairs > 100, steps < 20) == (180, True, True)


def test_a_lost_directory_is_rebuilt_from_the_shards_folders(nodes, driver, tmp_path):
    with symtrail.connect(data_dir=Place("symtrail-disk-b", 3).folder(tmp_path)) as client:
        client.detector("kept", *SPACES)
    for slot in range(3):
        Place("symtrail-disk-b", slot).folder(tmp_path).mkdir()
    assert Directory(str(tmp_path)).find("kept", create=True) == ("symtrail-disk-b", 3)
