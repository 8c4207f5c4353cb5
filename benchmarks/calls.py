"""What a call and a stored step cost, beside a gRPC server that does nothing.

python -m benchmarks.calls
"""

import itertools
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
from gymnasium.spaces import Discrete

import symtrail
from benchmarks import workloads
from benchmarks.figures import Figure, show
from benchmarks.operations import cartpole_episodes, cartpole_spaces
from benchmarks.workloads import add_all
from tests.servers import running_server

_BATCH = 256
_WRITTEN_STEPS_A_SECOND = 100_000  # ten times what one collector of CartPole plays
_CONTEXT = multiprocessing.get_context("spawn")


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


def durations(works: dict[str, Callable], rounds: int, repeats: int) -> dict[str, np.ndarray]:
    """Seconds for each call. They take turns, so that all meet the same load on the machine."""
    times: dict[str, list[float]] = {label: [] for label in works}
    for _, (label, work), _ in itertools.product(range(rounds), works.items(), range(repeats)):
        started = time.perf_counter()
        work()
        times[label].append(time.perf_counter() - started)
    return {label: np.array(seconds) for label, seconds in times.items()}


def ingest(client: symtrail.Client, channel: grpc.Channel) -> Figure:
    episodes, stream = (
        list(workloads.grid(2_000_000).episodes()),
        channel.stream_unary("/bare/Stream"),
    )
    detector = client.detector("ingest", Discrete(169), Discrete(4))
    works = {
        "bare": lambda: stream(b"".join(map(np.ndarray.tobytes, episode)) for episode in episodes),
        "ours": lambda: add_all(detector, episodes),
    }
    bare, ours = (2 / np.median(times) for times in durations(works, 5, 1).values())
    client.delete("ingest")
    detail = f"{ours:.1f}M steps/s against {bare:.1f}M"
    return Figure("Durable ingest of grid, against a bare stream", ours / bare, detail, least=2)


def keep_busy(detector: symtrail.Detector, episodes: list, started, stop) -> None:
    """Writes at a steady rate from one thread, and refreshes without a pause from another."""

    def refresh() -> None:
        while not stop.is_set():
            detector.refresh()
            started.set()

    refresher, due = threading.Thread(target=refresh), time.monotonic()
    refresher.start()
    for episode in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(episodes)):
        detector.add_episode(*episode)
        due += len(episode[1]) / _WRITTEN_STEPS_A_SECOND
        time.sleep(max(due - time.monotonic(), 0))
    refresher.join()


@contextmanager
def under_load(detector: symtrail.Detector, episodes: list) -> Iterator[None]:
    started, stop = _CONTEXT.Event(), _CONTEXT.Event()
    writer = _CONTEXT.Process(target=keep_busy, args=[detector, episodes[:2000], started, stop])
    writer.start()
    try:
        started.wait()
        yield
    finally:
        stop.set()
        writer.join()


def reads(detector: symtrail.Detector, episodes: list, empty: Callable) -> Iterator[Figure]:
    add_all(detector, episodes)
    detector.refresh()
    states = np.concatenate([episode[0][:-1] for episode in episodes[:2000]])
    actions = np.concatenate([episode[1] for episode in episodes[:2000]])
    draws = np.random.default_rng(0).integers(len(actions), size=(200, _BATCH))
    batches = itertools.cycle([(states[draw], actions[draw]) for draw in draws])
    works = {
        f"`sample_pairs({_BATCH})`": lambda: detector.sample_pairs(_BATCH),
        f"`partners` of {_BATCH} keys": lambda: detector.partners(*next(batches)),
    }
    quiet = durations(works | {"empty": empty}, 20, 100)
    unit = np.median(quiet["empty"])
    sizes = {label: len(work()) for label, work in works.items()}
    with under_load(detector, episodes):
        busy = durations(works | {"empty": empty}, 30, 100)
    floor = np.quantile(busy["empty"], 0.99)
    for label in works:
        median, slow = np.median(quiet[label]), np.quantile(busy[label], 0.99)
        detail = f"{median * 1e6:.0f} µs against {unit * 1e6:.0f} µs; {sizes[label]:,} pairs"
        yield Figure(f"{label} of {detector.name}, in empty calls", median / unit, detail, most=1.5)
        detail = (
            f"{slow * 1e3:.1f} ms; an empty call's p99 beside that load is {floor * 1e3:.1f} ms"
        )
        yield Figure("the same at p99, under load", slow / unit, detail, most=10)


def figures() -> Iterator[Figure]:
    ports = _CONTEXT.Queue()
    bare = _CONTEXT.Process(target=serve_nothing, args=[ports], daemon=True)
    bare.start()
    with (
        running_server() as server,
        symtrail.connect(server.address) as client,
        grpc.insecure_channel(f"127.0.0.1:{ports.get()}") as channel,
    ):
        empty = channel.unary_unary("/bare/Empty")
        yield ingest(client, channel)
        grid, wide = workloads.grid(), workloads.wide()
        for name, spaces, settings, episodes in (
            ("grid", (Discrete(169), Discrete(4)), {}, grid.episodes()),
            ("CartPole", cartpole_spaces(), {}, cartpole_episodes(50_000)),
            ("wide", (Discrete(wide.n_states), Discrete(2)), workloads.SETTINGS, wide.episodes()),
        ):
            detector = client.detector(name, *spaces, **settings)
            yield from reads(detector, list(episodes), lambda: empty(b"", timeout=30))
            client.delete(name)
    bare.kill()


if __name__ == "__main__":
    show(figures())
