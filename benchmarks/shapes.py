"""Unlike shapes of data, at three sizes, through each interface, with default settings.

python -m benchmarks.shapes [SHAPE...]

A run adds all episodes, refreshes, and asks for `info`. Its engine has a process of its own, so
that the peak of its memory can be read.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

import symtrail
from benchmarks.operations import memory_mib
from benchmarks.workloads import add_all
from symtrail import files
from symtrail.envs.grid import MOVES
from tests.servers import SYMTRAIL, running_server

_ACTIONS = spaces.Discrete(4)
_MOVES = np.array(MOVES)


class Played(NamedTuple):
    """Each has a row per episode."""

    space: spaces.Space
    observations: Any
    actions: np.ndarray
    rewards: np.ndarray


def _walk(actions: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """Rows and columns on a torus."""
    starts = random.integers(side, size=(len(actions), 1, 2))
    return np.concatenate([starts, _MOVES[actions]], axis=1).cumsum(axis=1) % side


def cells(actions: np.ndarray, random: np.random.Generator, side: int = 40) -> Played:
    places = _walk(actions, side, random)
    rewards = -(abs(places[:, 1:] - side // 2).sum(axis=2) % 7.0)
    return Played(spaces.Discrete(side * side), places @ (side, 1), actions, rewards)


def sparse(actions: np.ndarray, random: np.random.Generator) -> Played:
    played = cells(actions, random, side=100)
    return played._replace(rewards=1.0 * (played.observations[:, 1:] % 1000 == 0))


def many_keys(actions: np.ndarray, random: np.random.Generator) -> Played:
    return cells(actions, random, side=int(np.sqrt(actions.size / 20)) + 2)


def vectors(actions: np.ndarray, random: np.random.Generator) -> Played:
    pushes = np.kron(_MOVES, [1, 0.5, -0.3, 0.2])
    states = random.normal(size=(len(actions), actions.shape[1] + 1, 8)).astype(np.float32)
    for step in range(actions.shape[1]):
        states[:, step + 1] = 0.9 * np.tanh(states[:, step]) + 0.3 * pushes[actions[:, step]]
    return Played(spaces.Box(-np.inf, np.inf, (8,)), states, actions, -(states[:, 1:] ** 2).sum(2))


def images(actions: np.ndarray, random: np.random.Generator) -> Played:
    played = cells(actions, random, side=21)
    pictures = 255 * np.eye(441, dtype=np.uint8).reshape(-1, 21, 21).repeat(4, 1).repeat(4, 2)
    space = spaces.Box(0, 255, (84, 84), np.uint8)
    return played._replace(space=space, observations=pictures[played.observations])


def nested(actions: np.ndarray, random: np.random.Generator) -> Played:
    played = cells(actions, random, side=21)
    place = np.stack(np.divmod(played.observations, 21), axis=2)
    space = spaces.Dict(place=spaces.MultiDiscrete([21, 21]), light=spaces.Box(0, 1, (3,)))
    light = np.eye(3, dtype=np.float32)[played.observations % 3]
    return played._replace(space=space, observations={"place": place, "light": light})


@dataclass(frozen=True)
class Shape:
    play: Callable[[np.ndarray, np.random.Generator], Played]
    usual_steps: int
    length: int = 200

    def episodes(self, steps: int) -> tuple[spaces.Space, list[tuple]]:
        random, length = np.random.default_rng(0), min(self.length, steps)
        space, seen, *rest = self.play(random.integers(4, size=(steps // length, length)), random)
        if isinstance(seen, dict):
            seen = [
                dict(zip(seen, parts, strict=True)) for parts in zip(*seen.values(), strict=True)
            ]
        return space, list(zip(seen, *rest, strict=True))


SHAPES = {
    "float vectors": Shape(vectors, 100_000),
    "84×84 images": Shape(images, 10_000),
    "Dict spaces": Shape(nested, 100_000),
    "5-step episodes": Shape(cells, 100_000, length=5),
    "one endless episode": Shape(cells, 500_000, length=10**9),
    "99.9% zero rewards": Shape(sparse, 500_000),
    "keys, up to a million": Shape(many_keys, 500_000),
}
_SIZES = 0.1, 1, 10
_WARM_UP_STEPS = 2000


def _add_and_refresh(
    client: symtrail.Client, name: str, space: spaces.Space, episodes: list
) -> float:
    started = time.perf_counter()
    detector = client.detector(name, space, _ACTIONS)
    add_all(detector, episodes)
    detector.refresh()
    detector.info()
    return time.perf_counter() - started


def _measured(shape: str, steps: int, address: str | None, pid: int | None) -> tuple[float, float]:
    """Seconds, and the MiB by which the engine's process grows."""
    pid = pid or os.getpid()
    with symtrail.connect(address) as client:
        _add_and_refresh(client, "warm-up", *SHAPES[shape].episodes(_WARM_UP_STEPS))
        client.delete("warm-up")
        played = SHAPES[shape].episodes(steps)
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
        before = memory_mib(pid)
        return _add_and_refresh(client, "run", *played), memory_mib(pid, "VmHWM") - before


def embedded(shape: str, steps: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, shape, steps, None, None).result()


def over_grpc(shape: str, steps: int) -> tuple[float, float]:
    with running_server() as server:
        return _measured(shape, steps, server.address, server.process.pid)


def by_command(shape: str, steps: int) -> tuple[float, float]:
    """`symtrail discover` on an npz file. Time and memory include the program's own start."""
    space, episodes = SHAPES[shape].episodes(steps)
    with tempfile.TemporaryDirectory() as folder:
        with symtrail.connect(data_dir=Path(folder, "data")) as client:
            add_all(client.detector("run", space, _ACTIONS), episodes)
            files.export(client, "run", folder, ["episodes"])
        started, peak = time.perf_counter(), 0.0
        command = [*SYMTRAIL, "discover", f"{folder}/episodes.npz"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(IndexError):  # a process that is ending has no memory to report
                    peak = memory_mib(process.pid, "VmHWM")
                time.sleep(0.01)
        assert process.returncode == 0
        return time.perf_counter() - started, peak


INTERFACES = {"embedded": embedded, "gRPC": over_grpc, "command": by_command}


def report(shapes: list[str] | None = None) -> None:
    print(
        "\n| Shape, usual steps | Interface | Seconds: a tenth, usual, ten times | MiB | Growth |"
    )
    print("|---|---|---|---|---|")
    for shape in shapes or SHAPES:
        usual = SHAPES[shape].usual_steps
        for interface, run in INTERFACES.items():
            seconds, mib = np.transpose([run(shape, int(size * usual)) for size in _SIZES])
            growth = seconds[2] / seconds[1], mib[2] / max(mib[1], 1)
            cells = [
                f"{shape}, {usual:,}" * (run is embedded),
                interface,
                ", ".join(f"{value:.2g}" if value < 10 else f"{value:.0f}" for value in seconds),
                ", ".join(f"{value:,.0f}" for value in mib),
                "{:.1f}×, {:.1f}×".format(*growth)
                + " MISSED" * bool(growth[0] > 12 or growth[1] > 11),
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    report(sys.argv[1:])
