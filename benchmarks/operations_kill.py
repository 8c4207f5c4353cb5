"""Kills a server at random moments under eight writers, and compares its counts with the oracle's.

python -m benchmarks.operations_kill [--kills 100]
"""

import tempfile
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
from gymnasium.spaces import Discrete

import symtrail
from tests.oracle import Oracle, assert_same_counts
from tests.servers import eventually, running_server

WRITERS = 8
STATES, ACTIONS = 12, 2  # few enough that every pair of keys is compared


def write(address: str, seed: int, stop: threading.Event, acknowledged: list) -> None:
    """The ordinary client, which sends a batch again until it is acknowledged."""
    random = np.random.default_rng(seed)
    with symtrail.connect(address, timeout=300) as client:
        detector = client.detector("killed")
        while not stop.is_set():
            steps = int(random.integers(1, 60))
            columns = (STATES, steps + 1), (ACTIONS, steps), (4, steps)
            episode = [random.integers(count, size=size).tolist() for count, size in columns]
            detector.add_episode(*episode)
            detector.flush()
            acknowledged.append(episode)


def run(kills: int, folder: Path) -> Counter:
    random, seen = np.random.default_rng(0), Counter()
    options = "--data-dir", folder, "--snapshot-seconds", 0
    stop, acknowledged, revision = threading.Event(), [], 0
    with warnings.catch_warnings(), ThreadPoolExecutor(WRITERS) as pool:
        warnings.filterwarnings("ignore", ".*Training goes on")
        try:
            with running_server(*options) as server, symtrail.connect(server.address) as client:
                client.detector("killed", Discrete(STATES), Discrete(ACTIONS))
                address = server.address
                writers = [
                    pool.submit(write, address, seed, stop, acknowledged) for seed in range(WRITERS)
                ]
                eventually(lambda: len(acknowledged) > 10 * WRITERS)
            for _ in range(kills - 1):
                seen["snapshots cut short"] += any(folder.glob("*.snapshot.tmp"))
                early = random.random() < 0.15
                known = len(acknowledged)
                with running_server(*options, listen=address, ready=not early) as server:
                    if not early:
                        with symtrail.connect(address) as client:
                            info = client.detector("killed").info()
                        assert known <= info.episodes <= len(acknowledged) + WRITERS
                        assert info.revision > revision
                        revision = info.revision
                        eventually(lambda known=known: len(acknowledged) > known + 4 * WRITERS)
                    time.sleep(0.4 * random.random())
                    seen["kills during recovery"] += not server.events("serving")
                    seen["snapshots ignored"] += len(server.events("snapshot ignored"))
        finally:
            stop.set()
        with running_server(*options, listen=address), symtrail.connect(address) as client:
            for writer in writers:
                writer.result()
            oracle = Oracle()
            for episode in acknowledged:
                oracle.add_episode(*episode)
            _compare(client, oracle, len(acknowledged))
    for snapshot in folder.glob("*.snapshot"):
        snapshot.unlink()
    with symtrail.connect(data_dir=folder) as client:  # the log alone says the same
        _compare(client, oracle, len(acknowledged))
    seen.update(episodes=len(acknowledged), steps=oracle.visits.total())
    return seen


def _compare(client: symtrail.Client, oracle: Oracle, episodes: int) -> None:
    detector = client.detector("killed")
    assert (detector.info().episodes, detector.info().steps) == (episodes, oracle.visits.total())
    assert_same_counts(detector, oracle)


@click.command()
@click.option("--kills", default=100)
def main(kills: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        seen = run(kills, Path(folder))
    print(f"{kills} kills, and the counts equal the oracle's: {dict(seen)}")


if __name__ == "__main__":
    main()
