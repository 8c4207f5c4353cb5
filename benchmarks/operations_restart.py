"""Times a restart, from the start of the process until it serves, against the ingest.

python -m benchmarks.operations_restart [--steps 50000000] [WORKLOAD...]
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from gymnasium.spaces import Discrete

import symtrail
from benchmarks.operations import cpu_seconds
from benchmarks.workloads import SETTINGS, WORKLOADS
from tests.servers import RunningServer, running_server

_KEYS = [0, 1, 2], [0, 1, 0], [3, 4, 5], [1, 0, 1]


def ingest(server: RunningServer, name: str, steps: int) -> tuple[float, float]:
    """Seconds on the clock and of CPU, the client's included, but not those of playing."""
    cpu = -cpu_seconds(server.process.pid)
    with symtrail.connect(server.address) as client:
        workload = WORKLOADS[name](steps)
        spaces = Discrete(workload.n_states), Discrete(workload.n_actions)
        detector = client.detector(name, *spaces, **SETTINGS)
        started, own = time.perf_counter(), time.process_time()
        for episode in workload.episodes():
            detector.add_episode(*episode)
        detector.flush()
        seconds, cpu = time.perf_counter() - started, cpu + time.process_time() - own
    return seconds, cpu + cpu_seconds(server.process.pid)


@contextmanager
def restarted(folder: Path, label: str, name: str, visits: list) -> Iterator[RunningServer]:
    started = time.perf_counter()
    with running_server("--data-dir", folder) as server, symtrail.connect(server.address) as client:
        seconds, cpu = time.perf_counter() - started, cpu_seconds(server.process.pid)
        detector = client.detector(name)
        assert detector.similarity(*_KEYS).visits.tolist() == visits
        answered = time.perf_counter() - started
        info, [recovered] = detector.info(), server.events("recovered")
        print(
            f"  after {label}: {seconds:.2f} s, {cpu:.2f} s of CPU; reading the store took "
            f"{recovered['seconds']:.2f} s, with {recovered['replayed_batches']} batches replayed; "
            f"χ answers after {answered:.2f} s, and "
            f"{info.pairs:,} pairs are back after {time.perf_counter() - started:.2f} s"
        )
        yield server


def run(name: str, steps: int, folder: Path) -> None:
    started = time.perf_counter()
    with running_server("--data-dir", folder) as server, symtrail.connect(server.address) as client:
        empty = time.perf_counter() - started, cpu_seconds(server.process.pid)
        seconds, cpu = ingest(server, name, steps)
        visits = client.detector(name).similarity(*_KEYS).visits.tolist()
        size = server.metric("symtrail_store_bytes")
    print(f"{name}: {steps:,} steps in {seconds:.1f} s, {cpu:.1f} s of CPU, {size / 1e6:.0f} MB")
    print(f"  with an empty folder: {empty[0]:.2f} s, {empty[1]:.2f} s of CPU")
    with restarted(folder, "SIGKILL", name, visits) as server:
        assert server.stop() == 0
    with restarted(folder, "SIGTERM", name, visits):
        pass


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--steps", default=50_000_000)
def main(names: tuple[str, ...], steps: int) -> None:
    for name in names or ("grid", "wide"):
        with tempfile.TemporaryDirectory() as folder:
            run(name, steps, Path(folder))


if __name__ == "__main__":
    main()
