"""What a call and a stored step cost, beside a gRPC server that does nothing.

python -m benchmarks.operations_calls
"""

import multiprocessing
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from gymnasium.spaces import Discrete

import symtrail
from benchmarks import workloads
from tests.servers import running_server

_ROUNDS = 7


def serve_nothing(ports: multiprocessing.Queue) -> None:
    handlers = {
        "Empty": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "Stream": grpc.stream_unary_rpc_method_handler(lambda raws, _: b"%d" % sum(map(len, raws))),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("bare", handlers)]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    ports.put(port)
    threading.Event().wait()


def timed(server_pid: int, work: Callable, repeats: int = 1) -> np.ndarray:
    """Seconds on the clock and of both sides' CPU, per repeat."""
    server_clock = ~server_pid << 3 | 2  # Linux's id for another process's CPU clock

    def now() -> np.ndarray:
        cpu = time.process_time() + time.clock_gettime(server_clock)
        return np.array([time.perf_counter(), cpu])

    started = now()
    for _ in range(repeats):
        work()
    return (now() - started) / repeats


def best(works: dict[str, tuple[int, Callable]], repeats: int) -> dict[str, np.ndarray]:
    """They take turns, so that all meet the same load on the machine."""
    rounds = [[timed(*work, repeats) for work in works.values()] for _ in range(_ROUNDS)]
    return dict(zip(works, np.min(rounds, axis=0), strict=True))


def compare(detector: symtrail.Detector, pid: int, channel: grpc.Channel, bare: int) -> None:
    workload = workloads.grid(2_000_000)
    episodes, millions = list(workload.episodes()), workload.lengths.sum() / 1e6
    empty, stream = channel.unary_unary("/bare/Empty"), channel.stream_unary("/bare/Stream")

    def send_bare() -> None:
        stream(b"".join(column.tobytes() for column in episode) for episode in episodes)

    def ingest() -> None:
        for episode in episodes:
            detector.add_episode(*episode)
        detector.flush()

    times = best({"bare stream": (bare, send_bare), "durable ingest": (pid, ingest)}, 1)
    for label, (clock, cpu) in times.items():
        print(f"{label}: {millions / clock:.1f}M steps/s, {millions / cpu:.1f}M per CPU second")
    detector.refresh()
    keys = workload.states[:256, 0], workload.actions[:256, 0]
    calls = {
        "empty call": (bare, lambda: empty(b"", timeout=30)),
        "sample_pairs(256)": (pid, lambda: detector.sample_pairs(256)),
        "partners of 256 keys": (pid, lambda: detector.partners(*keys)),
    }
    times = best(calls, 300)
    for label, both in times.items():
        (clock, cpu), ratios = 1e6 * both, both / times["empty call"]
        print(f"{label}: {clock:.0f} µs ({ratios[0]:.2f}×), {cpu:.0f} µs of CPU ({ratios[1]:.2f}×)")


def main() -> None:
    context = multiprocessing.get_context("spawn")
    ports = context.Queue()
    bare = context.Process(target=serve_nothing, args=[ports], daemon=True)
    bare.start()
    with (
        running_server() as server,
        symtrail.connect(server.address) as client,
        grpc.insecure_channel(f"127.0.0.1:{ports.get()}") as channel,
    ):
        detector = client.detector("grid", Discrete(169), Discrete(4), **workloads.SETTINGS)
        compare(detector, server.process.pid, channel, bare.pid)


if __name__ == "__main__":
    main()
