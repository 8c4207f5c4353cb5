"""What symtrail adds to a training program: python -m benchmarks.overheads."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np

import symtrail
from benchmarks.figures import Figure, best_of, cpu_time, show
from tests.servers import running_server

_PLAYED_STEPS, _LEARNED_STEPS = 20_000, 20_000


def play(env: gym.Env, actions: list[int]) -> None:
    env.reset(seed=0)
    for action in actions:
        outcome = env.step(action)
        if outcome[2] or outcome[3]:
            env.reset()


def watching(client: symtrail.Client, where: str) -> Figure:
    """A random policy's short episodes are the worst case. All of the client's threads count."""
    actions = np.random.default_rng(0).integers(2, size=_PLAYED_STEPS).tolist()

    def watched() -> None:
        env = gym.make("CartPole-v1")
        detector = client.detector("watched", env.observation_space, env.action_space)
        play(detector.watch(env), actions)
        detector.flush()
        client.delete("watched")

    bare, ours = best_of(7, lambda: play(gym.make("CartPole-v1"), actions), watched)
    added, step = ((ours - bare) / _PLAYED_STEPS * 1e6, bare / _PLAYED_STEPS * 1e6)
    detail = f"{added:.1f} µs on {step:.1f} µs"
    return Figure(f"`watch` {where}, in CartPole steps", added / step, detail, most=0.5)


def bundled(env_id: str) -> Any:
    from symtrail.agents import DQN

    return DQN(env_id, seed=0)


def with_zoo_settings(env_id: str) -> Any:
    from benchmarks.agents_runs import SB3_SETTINGS
    from symtrail.sb3 import SymDQN

    settings = {name: value for name, value in SB3_SETTINGS["lander"].items() if name != "steps"}
    return SymDQN("MlpPolicy", env_id, seed=0, **settings)


def refreshing(make: Callable[[str], Any], env_id: str) -> Figure:
    from symtrail_server.detector import Detector

    refresh, spent = Detector.refresh_if_due, []
    make(env_id).learn(600).close()  # loads all that a run needs
    with (
        mock.patch.object(
            Detector, "refresh_if_due", lambda d: spent.append(cpu_time(refresh, d)[0])
        ),
        closing(make(env_id)) as agent,
    ):
        whole = cpu_time(agent.learn, _LEARNED_STEPS)[0]
    label = f"Refreshes' share of `{type(agent).__name__}`'s time on {env_id}"
    detail = f"{sum(spent):.1f} s of {whole:.0f} s, over {_LEARNED_STEPS:,} steps"
    return Figure(label, sum(spent) / whole, detail, most=0.1)


def starting(address: str) -> Figure:
    def seconds(program: str) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", program], check=True)
        return time.perf_counter() - started

    programs = (
        "import numpy, grpc, gymnasium",
        f"import symtrail; symtrail.connect({address!r}).detectors()",
    )
    bare, ours = np.median([list(map(seconds, programs)) for _ in range(15)], axis=0)
    label = "`import symtrail` and a call, against importing numpy, grpc and gymnasium"
    return Figure(label, ours / bare, f"{ours * 1e3:.0f} ms against {bare * 1e3:.0f} ms", most=1.5)


def figures() -> Iterator[Figure]:
    with running_server() as server:
        for where, connect in {
            "embedded": symtrail.connect,
            "with a server": partial(symtrail.connect, server.address),
        }.items():
            with connect() as client:
                yield watching(client, where)
        yield starting(server.address)
    for env_id in ("CartPole-v1", "Acrobot-v1", "symtrail/Grid-v0", "LunarLander-v3"):
        yield refreshing(bundled, env_id)
    yield refreshing(with_zoo_settings, "LunarLander-v3")


if __name__ == "__main__":
    show(figures())
