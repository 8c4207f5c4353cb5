"""The remote client, when the server is slow or away and when processes multiply."""

import multiprocessing
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import gymnasium as gym
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from gymnasium.spaces import Discrete

import symtrail
from symtrail import writer
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.v1.symtrail_pb2_grpc import DetectorServiceStub
from tests.servers import eventually, running_server

EPISODE = [0, 1, 2], [0, 0], [1, 1]


class Link:
    """Stands between a client and its backend, and fails as a network does."""

    def __init__(self, client):
        self.down = self.lose_replies = False
        self.delay = 0

        def flaky(call, *arguments, **options):
            if self.down:
                raise symtrail.UnavailableError("the link is down")
            time.sleep(self.delay)
            reply = call(*arguments, **options)
            if self.lose_replies:
                self.lose_replies = False
                raise symtrail.UnavailableError("the reply was lost")
            return reply

        for way in ("_call", "_read"):
            setattr(client.backend, way, partial(flaky, getattr(client.backend, way)))


@pytest.fixture
def impatient(server, remote):
    with symtrail.connect(server.address, timeout=1) as client:
        yield client


def test_a_server_that_is_down_is_named_within_the_deadline():
    with socket.socket() as silent:  # it accepts connections, and never answers
        silent.bind(("127.0.0.1", 0))
        silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        started = time.monotonic()
        with pytest.raises(symtrail.UnavailableError, match=address):
            symtrail.connect(address, timeout=1).detectors()
    assert time.monotonic() - started < 2


def test_a_batch_whose_reply_was_lost_counts_once(remote, name):
    detector = remote.detector(name, Discrete(3), Discrete(1))
    Link(remote).lose_replies = True
    detector.add_episode(*EPISODE)
    assert detector.info().episodes == 1


def test_the_learner_outlives_an_outage_with_one_warning(impatient, name):
    inner = gym.make("symtrail/Grid-v0", max_episode_steps=10, size=41, goal=(0, 0))
    detector = impatient.detector(name, inner.observation_space, inner.action_space)
    env, link = detector.watch(inner), Link(impatient)
    link.down = True
    with pytest.warns(RuntimeWarning, match="Training goes on") as caught:  # noqa: PT031
        for seed in range(50):
            env.reset(seed=seed)
            env.step(1)
            assert len(detector.partners([0], [0])) == len(detector.sample_pairs(4)) == 0
            assert detector.group() is None
        env.close()
        with pytest.raises(symtrail.UnavailableError):
            detector.flush()
    assert len(caught) == 1
    link.down = False
    assert detector.info().steps == 50


@pytest.mark.filterwarnings("ignore:.*Training goes on")
def test_a_full_buffer_refuses_episodes_and_reports_dropped_steps(impatient, name, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_BYTES", 240)
    monkeypatch.setattr(writer, "BUFFER_BYTES", 2000)
    detector = impatient.detector(name, Discrete(81), Discrete(4))
    link, accepted = Link(impatient), 0
    link.down = True
    with pytest.raises(symtrail.UnavailableError):  # noqa: PT012
        while accepted < 1000:
            detector.add_episode(*EPISODE)
            accepted += 1
    env = detector.watch(gym.make("symtrail/Grid-v0"))
    env.reset(seed=0)
    env.step(0)
    env.close()
    link.down = False
    with pytest.raises(symtrail.LimitError, match="1 recorded steps were dropped"):
        detector.flush()
    assert detector.info().episodes == accepted


def test_a_slow_server_holds_the_writer_back_and_loses_nothing(remote, name, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_BYTES", 240)
    monkeypatch.setattr(writer, "BUFFER_BYTES", 1000)
    detector = remote.detector(name, Discrete(3), Discrete(1))
    Link(remote).delay = 0.005
    for _ in range(200):
        detector.add_episode(*EPISODE)
        assert detector._writer._queued_bytes < 2000
    assert detector.info().episodes == 200


def test_episodes_arrive_without_a_flush(server, remote, name):
    remote.detector(name, Discrete(3), Discrete(1)).add_episode(*EPISODE)
    with symtrail.connect(server.address) as observer:
        deadline = time.monotonic() + 20
        while not observer.detector(name).info().refreshed_steps:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_a_detector_deleted_by_another_client_is_noticed(server, remote, name):
    detector = remote.detector(name, Discrete(3), Discrete(1))
    with symtrail.connect(server.address) as other:
        other.delete(name)
        anew = other.detector(name, Discrete(3), Discrete(1))
        detector.add_episode(*EPISODE)
        with pytest.raises(symtrail.NotFoundError):
            detector.flush()
        assert anew.info().steps == 0


def add_and_leave(detector, errors):
    try:
        detector.add_episode(*EPISODE)
    except symtrail.SymtrailError as error:
        errors.put(str(error))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_episodes_count_even_without_a_flush(remote, name, method):
    detector = remote.detector(name, Discrete(3), Discrete(1))
    context = multiprocessing.get_context(method)
    errors = context.SimpleQueue()
    workers = [context.Process(target=add_and_leave, args=(detector, errors)) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert errors.empty()
    assert detector.info().episodes == 2


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_worker_gets_a_clear_error(client, name):
    detector = client.detector(name, Discrete(3), Discrete(1))
    detector.add_episode(*EPISODE)
    context = multiprocessing.get_context("fork")
    errors = context.SimpleQueue()
    worker = context.Process(target=add_and_leave, args=(detector, errors))
    worker.start()
    worker.join(5)
    assert worker.exitcode == 0
    assert "spawn" in errors.get()
    assert detector.info().episodes == 1


def test_an_embedded_client_refuses_to_be_pickled(embedded):
    with pytest.raises(symtrail.InvalidInputError, match="symtrail serve"):
        pickle.dumps(embedded.detector("d", Discrete(3), Discrete(1)))


def test_a_remote_client_loads_neither_numba_nor_torch(server, remote):
    program = (
        f"import sys, symtrail; symtrail.connect({server.address!r}).detectors();"
        "assert not {'numba', 'scipy', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_small_client_with_plain_numbers_and_default_limits(server, remote, name):
    def plain(values):
        return pb.Tensor(values=values)

    with grpc.insecure_channel(server.address) as channel:
        stub = DetectorServiceStub(channel)
        stub.OpenDetector(
            pb.OpenDetectorRequest(
                name=name,
                observation_space={"box": {"shape": [2]}},
                action_space={"discrete": {"n": 1}},
                settings={"rule": "chi", "min_visits": 1},
            )
        )
        requests = (
            pb.IngestStreamRequest(
                name=name,
                episodes=pb.Episodes(
                    observations=plain([state, 0.5, 0, 0]),
                    actions=plain([0]),
                    rewards=plain([1]),
                    lengths=[1],
                    endings=[pb.ENDING_TERMINATED],
                    writer="small",
                    sequence=state + 1,
                ),
            )
            for state in range(600)
        )
        assert [reply.sequence for reply in stub.IngestStream(requests)] == list(range(1, 601))
        stub.Refresh(pb.RefreshRequest(name=name))
        listed, token = 0, None
        while token != "":
            page = stub.ListPairs(pb.ListPairsRequest(name=name, page_token=token, plain=True))
            listed, token = listed + len(page.pairs.scores.values), page.next_page_token
        assert listed == 600 * 599 // 2
        assert set(page.pairs.keys.observations.values[1::2]) == {0.5}

        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        services = ProtoReflectionDescriptorDatabase(channel).get_services()
        assert "symtrail.v1.DetectorService" in services


def twins(client):
    detector = client.detector("twins", Discrete(64), Discrete(1), rule="chi", min_visits=1)
    for state in range(64):
        detector.add_episode([state, 0], [0], [state // 2])
    detector.refresh()
    return detector


def test_threads_that_read_at_once_get_their_own_answers(remote):
    detector = twins(remote)

    def partner(state):
        found = detector.partners([state], [0])
        return found.observations.item(), found.partner_observations.item()

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(partner, [*range(64)] * 5))
    assert answers == [(state, state ^ 1) for state in range(64)] * 5


def test_reads_count_as_their_calls_and_their_streams_end_unasked():
    with running_server() as server, symtrail.connect(server.address) as client:
        detector = twins(client)
        assert [len(detector.sample_pairs(3)) for _ in range(5)] == [3] * 5
        assert server.metric("symtrail_calls_total", method="SamplePairs", code="OK") == 5
        eventually(lambda: server.metric("symtrail_active_calls", kind="stream") == 0, 20)
        assert len(detector.partners([0], [0])) == 1


def test_reads_go_on_when_the_server_has_no_room_for_a_stream():
    with running_server("--max-streams=1") as server, symtrail.connect(server.address) as client:
        idle = client.backend._stub.IngestStream(iter(threading.Event().wait, True))
        eventually(lambda: server.metric("symtrail_active_calls", kind="stream") == 1)
        assert len(twins(client).partners([0], [0])) == 1
        idle.cancel()


def test_a_read_from_a_frozen_server_keeps_its_deadline():
    with running_server() as server, symtrail.connect(server.address, timeout=1) as client:
        detector = twins(client)
        assert len(detector.partners([0], [0])) == 1
        server.process.send_signal(signal.SIGSTOP)
        started = time.monotonic()
        with pytest.warns(RuntimeWarning, match="Training goes on"):
            assert len(detector.partners([0], [0])) == 0
        assert time.monotonic() - started < 2
        server.process.send_signal(signal.SIGCONT)
