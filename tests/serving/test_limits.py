"""Stated limits, and clients that are slow, idle or heavy."""

import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import grpc
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary

import symtrail
from symtrail import LimitError
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.v1.symtrail_pb2_grpc import DetectorServiceStub
from symtrail.wire import messages
from tests.oracle import assert_same_counts
from tests.servers import eventually, running_server
from tests.serving.samples import EPISODE, SPACES, batch, fill, health

INGEST = "/symtrail.v1.DetectorService/Ingest"


@pytest.fixture(scope="module")
def small():
    limits = {"detectors": 4, "memory": "6MB", "detector-memory": "4MB", "log-size": "1MiB"}
    limits |= {"calls": 8, "streams": 100}
    with running_server(*(f"--max-{name}={value}" for name, value in limits.items())) as server:
        yield server


@pytest.fixture
def limited(small):
    with symtrail.connect(small.address) as client:
        yield client
        for name in client.detectors():
            client.delete(name)


def own_channel(server, **options):
    options = {f"grpc.{name}": value for name, value in options.items()}
    return grpc.insecure_channel(
        server.address, [("grpc.use_local_subchannel_pool", 1), *options.items()]
    )


@contextmanager
def promptly():
    started = time.monotonic()
    yield
    assert time.monotonic() - started < 1


def test_the_number_of_detectors(limited):
    for name in "abcd":
        limited.detector(name, *SPACES)
    with pytest.raises(LimitError, match=r"4 detectors.*--max-detectors"):
        limited.detector("e", *SPACES)
    limited.detector("a", *SPACES)
    limited.delete("a")
    limited.detector("e", *SPACES)


def test_a_full_log_refuses_only_its_own_new_batches(limited):
    full, other = limited.detector("full", *SPACES), limited.detector("other", *SPACES)
    limited.backend.ingest("full", batch(200_000, "w", 1))
    with pytest.raises(LimitError, match=r"1,048,576.*--max-log-size"):
        limited.backend.ingest("full", batch(1, "w", 2))
    limited.backend.ingest("full", batch(200_000, "w", 1))  # a retry still learns that it counted
    assert full.info().steps == 200_000
    assert_same_counts(other, fill(other))


def test_memory_for_one_detector_and_for_all(limited):
    def grow(name):
        limited.detector(name, Discrete(10**6), Discrete(2))
        for first in range(0, 100_000, 2000):
            limited.backend.ingest(name, replace(batch(2000), observations=first + np.arange(2001)))

    with pytest.raises(LimitError, match=r"'a'.*4,000,000.*--max-detector-memory"):
        grow("a")
    with pytest.raises(LimitError, match=r"6,000,000.*--max-memory"):
        grow("b")
    with pytest.raises(LimitError, match="--max-memory"):
        limited.detector("c", *SPACES)
    assert limited.detector("a").similarity([0], [0], [1], [0]).visits.tolist() == [1]
    limited.delete("a")
    fill(limited.detector("b"))


def test_the_size_of_a_call(client, name):
    detector = client.detector(name, *SPACES)
    with promptly(), pytest.raises(LimitError, match="1,048,576"):
        client.backend.ingest(name, batch(2_000_000))
    many = np.zeros(2_000_000, int)
    with pytest.raises(LimitError, match="1,048,576"):
        detector.partners(many, many, limit=1)
    assert detector.info().steps == 0


def test_the_widest_space_that_is_allowed_works(client, name):
    detector = client.detector(name, MultiBinary(1 << 20), Discrete(2))
    detector.add_episode(np.eye(2, 1 << 20, dtype=np.int8), [0], [1])
    assert detector.info().keys == 1


def test_the_size_of_a_message(small, limited):
    limited.detector("d", Box(0, 1, (1000,)), Discrete(2))
    numbers = pb.IngestRequest(name="d", episodes={"lengths": [0] * 3_000_000})
    wide = pb.OpenDetectorRequest(name="e", observation_space={"box": {"shape": [10**6, 10**6]}})
    parts = pb.OpenDetectorRequest(name="e" * (7 << 20))
    matrices = {"dtype": "int8", "data": bytes(3000**2), "shape": [1, 3000, 3000]}
    group = pb.CheckGroupRequest(name="d", group={"matrices": matrices})
    with own_channel(small) as channel:
        for call, request, limit in [
            (channel.unary_unary(INGEST), bytes(65 << 20), "67108864"),
            (DetectorServiceStub(channel).Ingest, numbers, "2,097,152"),
            (DetectorServiceStub(channel).OpenDetector, wide, "1048576"),
            (DetectorServiceStub(channel).OpenDetector, parts, "6,291,456"),
            (DetectorServiceStub(channel).CheckGroup, group, "8,388,608"),
        ]:
            with pytest.raises(grpc.RpcError, match=limit) as raised:
                call(request, timeout=10)
            assert raised.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_ten_mebibyte_episode_from_a_client_with_default_limits(server, remote, name):
    detector = remote.detector(name, Box(0, 255, (84, 84), np.uint8), Discrete(1))
    request = pb.IngestRequest(name=name)
    frames = np.random.default_rng(0).integers(256, size=(1501, 84 * 84), dtype=np.uint8)
    messages.put_batch(request.episodes, replace(batch(1500), observations=frames))
    assert request.ByteSize() > 10 << 20
    with grpc.insecure_channel(server.address) as channel:
        DetectorServiceStub(channel).Ingest(request, timeout=30)
    assert detector.info().keys == 1500


def test_calls_that_stall_hold_up_only_their_own_connection(small, limited):
    detector, release = limited.detector("d", *SPACES), threading.Event()

    def stalled_calls(channel):
        never = iter(release.wait, True)
        calls = [channel.stream_unary(INGEST).future(never) for _ in range(30)]
        eventually(lambda: sum(call.done() for call in calls) == 26)
        return calls

    with own_channel(small) as first, own_channel(small) as second, ExitStack() as cleanup:
        cleanup.callback(release.set)
        calls = stalled_calls(first)
        assert all("limit of 4 concurrent" in call.details() for call in calls if call.done())
        with promptly():
            fill(detector, 1)
        calls += stalled_calls(second)
        with promptly():
            with pytest.raises(symtrail.UnavailableError, match=r"limit of 8.*--max-calls"):
                limited.detectors()
            assert health(first) == "SERVING"
        detector.add_episode(*EPISODE)  # the writer keeps trying until there is room
    assert eventually(lambda: small.metric("symtrail_active_calls", kind="call") == 0)
    assert detector.info().episodes == 2
    assert small.metric("symtrail_refusals_total", reason="busy") >= 53


def test_idle_writers_that_ping_hold_up_nobody_and_are_not_dropped(small, limited):
    detector, release = limited.detector("d", *SPACES), threading.Event()
    request = pb.IngestStreamRequest(name="d")
    messages.put_batch(request.episodes, batch())

    def requests():
        release.wait()
        yield request

    # gRPC's default drops a client at its third early ping, so quick pings stand for long waits.
    pings = {"keepalive_time_ms": 200, "keepalive_permit_without_calls": 1}
    pings |= {"http2.max_pings_without_data": 0}
    with own_channel(small, **pings) as channel, ExitStack() as cleanup:
        cleanup.callback(release.set)
        writers = [cleanup.enter_context(symtrail.connect(small.address)) for _ in range(100)]
        writers = [writer.detector("d") for writer in writers]
        stub = DetectorServiceStub(channel)
        streams = [stub.IngestStream(requests()) for _ in range(100)]
        eventually(lambda: small.metric("symtrail_active_calls", kind="stream") == 100)
        with pytest.raises(grpc.RpcError, match="--max-streams"):
            next(stub.IngestStream(iter([request])))
        time.sleep(5)
        with promptly():
            assert health(channel) == "SERVING"
            assert detector.similarity([0], [0], [1], [0]).chi.tolist() == [0]
        release.set()
        assert sum(len(list(stream)) for stream in streams) == 100
        for writer in writers:
            writer.add_episode(*EPISODE)
    assert detector.info().episodes == 200


def test_a_heavy_client_does_not_stall_a_light_one(server, remote):
    light, heavy = (
        remote.detector("light", *SPACES),
        remote.detector("heavy", Discrete(10**5), Discrete(2), rule="chi", min_visits=20),
    )
    random, slowest = np.random.default_rng(0), 0.0
    fill(light)

    def work():
        steps = 2_000_000
        heavy.add_episode(*(random.integers(n, size=steps + (n > 9)) for n in (10**5, 2, 9)))
        heavy.refresh()

    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        started = time.monotonic()
        light.add_episode(*EPISODE)
        light.similarity([0], [0], [1], [0])
        slowest = max(slowest, time.monotonic() - started)
    assert heavy.info().refreshed_steps == 2_000_000
    assert 0 < slowest < 1
