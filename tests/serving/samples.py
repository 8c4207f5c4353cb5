"""Small things to send, and ways to look at what became of them."""

import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc
from gymnasium.spaces import Discrete

from symtrail.episodes import Batch
from tests.oracle import Oracle

SPACES = Discrete(10), Discrete(2)
EPISODE = [0, 1, 2], [0, 0], [1, 1]


def fill(detector, batches=5, oracle=None, seed=0):
    random, oracle = np.random.default_rng(seed), oracle or Oracle()
    for _ in range(batches):
        episode = [
            random.integers(n, size=size).tolist() for n, size in [(10, 201), (2, 200), (3, 200)]
        ]
        detector.add_episode(*episode)
        detector.flush()
        oracle.add_episode(*episode)
    return oracle


def batch(steps=1, writer="", sequence=0):
    zeros, ends = np.zeros(steps + 1, np.uint8), (np.array([steps]), np.array([0]))
    return Batch(zeros, zeros[1:], zeros[1:], None, *ends, 0, writer, sequence)


def only(folder, pattern):
    [path] = folder.glob(pattern)
    return path


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x55
    path.write_bytes(content)


def health(channel, timeout=10):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout)
    return health_pb2.HealthCheckResponse.ServingStatus.Name(reply.status)
