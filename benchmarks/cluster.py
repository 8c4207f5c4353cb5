"""Ingest and reads through Ray beside a single server on the same cores, and what a shard costs.

python -m tests.cluster.loopback python -m benchmarks.cluster
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from gymnasium.spaces import Discrete

import symtrail
from benchmarks.workloads import grid
from tests.cluster.nodes import running_nodes
from tests.servers import running_server

WORKLOAD = grid(2_000_000)
SPACES = Discrete(WORKLOAD.n_states), Discrete(WORKLOAD.n_actions)


def ingest_rate(client: symtrail.Client, names: list[str]) -> float:
    """Steps a second, with one writer for each name."""
    detectors = [client.detector(name, *SPACES) for name in names]
    columns = [part.ravel() for part in (WORKLOAD.states, WORKLOAD.actions, WORKLOAD.rewards)]

    def write(detector: symtrail.Detector) -> None:
        detector.add_episodes(*columns, WORKLOAD.lengths, False)
        detector.flush()

    started = time.perf_counter()
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(write, detectors))
    seconds = time.perf_counter() - started
    for detector in detectors:
        detector.refresh()
    return len(names) * WORKLOAD.lengths.sum() / seconds


def others() -> tuple[float, int]:
    """The CPU seconds and the private bytes of all processes that this one started."""
    children = psutil.Process().children(recursive=True)
    seconds = sum(sum(child.cpu_times()[:2]) for child in children)
    return seconds, sum(child.memory_full_info().uss for child in children)


def cpu_ms(call: object, repeats: int = 500) -> float:
    before = others()[0]
    for _ in range(repeats):
        call()
    return (others()[0] - before) / repeats * 1000


def measure(label: str, address: str) -> float:
    with symtrail.connect(address) as client:
        ingest_rate(client, ["warm a", "warm b"])
        rate = np.median([ingest_rate(client, [f"a{run}", f"b{run}"]) for run in range(5)])
        detector, episode = client.detector("a0"), next(WORKLOAD.episodes())
        keys = np.arange(256) % 169, np.arange(256) % 4
        reading = cpu_ms(lambda: detector.partners(*keys))
        writing = cpu_ms(lambda: (detector.add_episode(*episode), detector.flush()))
        before = others()[1]
        for number in range(200):
            small = client.detector(f"small {number}", *SPACES)
            small.add_episodes(
                WORKLOAD.states[:100].ravel(),
                WORKLOAD.actions[:100].ravel(),
                WORKLOAD.rewards[:100].ravel(),
                WORKLOAD.lengths[:100],
                False,
            )
            small.refresh()
        each = (others()[1] - before) / 200 / 2**20
    print(
        f"{label}: {rate / 1e6:.1f}M steps/s; CPU for one episode {writing:.1f} ms, for partners "
        f"of 256 keys {reading:.1f} ms; {each:.1f} MiB for a grid detector of 20,000 steps"
    )
    return rate


if __name__ == "__main__":
    with running_server() as server:
        single = measure("one server", server.address)
    with running_nodes() as nodes, nodes.front_end() as front_end:
        print(f"ratio {measure('on Ray', front_end.address) / single:.2f}")
