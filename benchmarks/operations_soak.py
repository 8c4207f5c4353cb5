"""64 writers and 8 readers, each with a connection of its own, while memory is watched.

python -m benchmarks.operations_soak [--seconds 600]
"""

import itertools
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np
from gymnasium.spaces import Discrete

import symtrail
from benchmarks import workloads
from benchmarks.operations import cartpole_episodes, cartpole_spaces, cpu_seconds, memory_mib
from tests.servers import running_server

WRITERS, READERS = 64, 8
WRITE_PAUSE, READ_PAUSE = 1.0, 0.2


def write(address: str, name: str, episodes: list, stop: threading.Event) -> int:
    steps = 0
    with symtrail.connect(address) as client:
        detector, upcoming = client.detector(name), itertools.cycle(episodes)
        while not stop.wait(WRITE_PAUSE):
            for episode in itertools.islice(upcoming, 4):
                detector.add_episode(*episode)
                steps += len(episode[1])
    return steps


def read(address: str, name: str, episodes: list, stop: threading.Event) -> list[float]:
    seconds = []
    with symtrail.connect(address) as client:
        detector = client.detector(name)
        reads = itertools.cycle(
            [
                lambda keys: detector.sample_pairs(256),
                lambda keys: detector.partners(*keys),
                lambda keys: detector.similarity(*keys, *keys),
                lambda keys: detector.group(),
                lambda keys: detector.info(),
            ]
        )
        for observations, actions, *_ in itertools.cycle(episodes):
            if stop.wait(READ_PAUSE):
                break
            started = time.perf_counter()
            next(reads)((observations[:-1], actions))
            seconds.append(time.perf_counter() - started)
    return seconds


def run(seconds: float) -> dict:
    """Episodes repeat, so keys and trails stop growing within the first minute."""
    grid, spaces = list(workloads.grid(400_000).episodes()), (Discrete(169), Discrete(4))
    tasks = [
        ("verified", spaces, {}, grid),
        ("chi", spaces, workloads.SETTINGS, grid),
        ("shorter", spaces, {"max_length": 3}, grid),
        ("cartpole", cartpole_spaces(), {"max_keys": 10_000}, cartpole_episodes(30_000)),
    ]
    stop, memory = threading.Event(), []
    with (
        warnings.catch_warnings(),
        running_server() as server,
        symtrail.connect(server.address) as client,
        ThreadPoolExecutor(WRITERS + READERS) as pool,
    ):
        warnings.simplefilter("error", RuntimeWarning)  # a learner's read only warns of an outage
        detectors = [client.detector(name, *both, **given) for name, both, given, _ in tasks]

        def start(work, count: int) -> list:
            share = count // len(tasks)
            return [
                pool.submit(work, server.address, name, episodes[first::share], stop)
                for name, _, _, episodes in tasks
                for first in range(share)
            ]

        pid = server.process.pid
        cpu, writers, readers = cpu_seconds(pid), start(write, WRITERS), start(read, READERS)
        try:
            for _ in range(10):
                time.sleep(seconds / 10)
                memory.append(round(memory_mib(pid)))
                server.samples()
        finally:
            stop.set()
        steps = sum(writer.result() for writer in writers)
        reads = np.concatenate([reader.result() for reader in readers])
        assert sum(detector.info().steps for detector in detectors) == steps
        assert server.metric("symtrail_refusals_total") == 0
        assert not server.events("refresh failed") + server.events("snapshot failed")
        return {
            "steps": steps,
            "batches": server.metric("symtrail_calls_total", method="Ingest"),
            "reads": len(reads),
            "read ms, median and 99%": (1000 * np.quantile(reads, [0.5, 0.99])).round(1).tolist(),
            "MiB after each tenth": memory,
            "share of a core": round((cpu_seconds(pid) - cpu) / seconds, 2),
        }


@click.command()
@click.option("--seconds", default=600.0)
def main(seconds: float) -> None:
    print(f"no error in {seconds:.0f} s: {run(seconds)}")


if __name__ == "__main__":
    main()
