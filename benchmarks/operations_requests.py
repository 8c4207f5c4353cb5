"""Sends generated bad requests to a server under a memory cap, and checks that nothing changed.

python -m benchmarks.operations_requests [--count 100000] [--seed 0]
"""

import random
import resource
import time
from collections import Counter

import click
import grpc
import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from gymnasium import spaces

import symtrail
from benchmarks.operations import cartpole_episodes, cartpole_spaces, memory_mib
from symtrail.episodes import CONTINUES, Batch
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire import messages
from symtrail.wire import spaces as wire_spaces
from tests.servers import running_server

MEMORY_CAP = 1 << 30
_REFUSALS = {
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "FAILED_PRECONDITION",
    "RESOURCE_EXHAUSTED",
    "ABORTED",
}
_NESTED = spaces.Dict(
    image=spaces.Box(0, 255, (2, 2), np.uint8),
    parts=spaces.Tuple([spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(2), spaces.Discrete(3)]),
)
_SPACES = {"index": spaces.Discrete(5), "vector": cartpole_spaces()[0], "nested": _NESTED}
_WHOLE = [0, 1, -1, 2, 3, 7, 33, 1025, 2**16 + 1, 2**20, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
_REAL = [0.0, -0.0, 0.5, -1.0, 3.0, 1e-320, 1e39, -1e308, 2.0**63, np.nan, np.inf, -np.inf]
_TEXT = [
    "",
    "x",
    "../..",
    "\0",
    "a\nb",
    "ü" * 300,
    "\U0001f600" * 3000,
    "1-2-3",
    "x-²-٣",
    "object",
    "chi",
]
_TEXT += ["bool", "int8", "uint64", "float16", "float64", "verified", *_SPACES]


def good_requests() -> list[tuple[str, Message]]:
    """One for each method and kind of space, as bytes and as plain numbers."""
    requests = [("ListDetectors", pb.ListDetectorsRequest())]
    for name, space in _SPACES.items():
        width = spaces.flatdim(space) if name == "vector" else 1 if name == "index" else 9
        rows, actions = np.ones((9, width), np.float32), np.arange(7) % 2
        ends = np.array([2, 5]), np.array([1, CONTINUES])
        episodes, keys, group = pb.Episodes(), [pb.Keys(), pb.Keys()], pb.Group()
        messages.put_batch(episodes, Batch(rows, actions, np.ones(7), np.ones(9), *ends, 4))
        for plain in (False, True):
            messages.put_keys(keys[plain], (rows[:7], actions), plain)
        messages.put_group(group, symtrail.Group.reflection([-1] * width, [1, 0]), True)
        opening = pb.OpenDetectorRequest(name="new", action_space={"discrete": {"n": 2}})
        wire_spaces.put(opening.observation_space, space)
        requests += [
            ("OpenDetector", opening),
            ("ConfigureDetector", pb.ConfigureDetectorRequest(name=name)),
            ("DeleteDetector", pb.DeleteDetectorRequest(name="absent")),
            *[("Ingest", pb.IngestRequest(name=name, episodes=episodes))] * 2,
            ("IngestStream", pb.IngestStreamRequest(name=name, episodes=episodes)),
            ("Refresh", pb.RefreshRequest(name=name)),
            ("GetSimilarity", pb.GetSimilarityRequest(name=name, keys=keys[0], partners=keys[1])),
            ("ListPairs", pb.ListPairsRequest(name=name)),
            ("SamplePairs", pb.SamplePairsRequest(name=name, count=2**31 - 1)),
            ("GetPartners", pb.GetPartnersRequest(name=name, keys=keys[1])),
            ("ReadPairs", pb.ReadPairsRequest(sample_pairs={"name": name, "count": 2**31 - 1})),
            ("ReadPairs", pb.ReadPairsRequest(get_partners={"name": name, "keys": keys[0]})),
            ("GetGroup", pb.GetGroupRequest(name=name)),
            ("CheckGroup", pb.CheckGroupRequest(name=name, group=group)),
            ("GetInfo", pb.GetInfoRequest(name=name)),
        ]
    return requests


def extreme(field: FieldDescriptor, chance: random.Random):
    match field.cpp_type:
        case field.CPPTYPE_DOUBLE:
            return chance.choice(_REAL)
        case field.CPPTYPE_STRING if field.type == field.TYPE_BYTES:
            return chance.randbytes(chance.choice([0, 1, 4, 7, 8, 36, 56, 72, 144, 4096]))
        case field.CPPTYPE_STRING:
            return chance.choice(_TEXT)
    return chance.random() < 0.5 if field.cpp_type == field.CPPTYPE_BOOL else chance.choice(_WHOLE)


def mutate(message: Message, chance: random.Random) -> None:
    """Changes one field, at any depth."""
    present = [field for field, _ in message.ListFields() if field.message_type]
    fields = present if present and chance.random() < 0.7 else list(message.DESCRIPTOR.fields)
    if not fields:
        return
    field = chance.choice(fields)
    value = getattr(message, field.name)
    if chance.random() < 0.08:
        message.ClearField(field.name)
    elif isinstance(value, Message):
        mutate(value, chance)
    elif field.message_type and field.message_type.GetOptions().map_entry:
        mutate(value[chance.choice([*value, "extra"])], chance)
    elif field.message_type:
        part = chance.choice(value) if value and chance.random() < 0.7 else value.add()
        for _ in range(chance.choice([0, 0, 0, 9, 200])):
            part = part.tuple.spaces.add()
        mutate(part, chance)
    elif not hasattr(value, "extend"):
        setattr(message, field.name, extreme(field, chance))
    elif value and chance.random() < 0.6:
        value[chance.randrange(len(value))] = extreme(field, chance)
    else:
        value.extend([extreme(field, chance)] * chance.choice([1, 1, 2, 17, 1000]))


def spoiled(good: Message, chance: random.Random) -> bytes:
    message = type(good).FromString(good.SerializeToString())
    for _ in range(chance.choice([1, 1, 2, 4])):
        try:
            mutate(message, chance)
        except ValueError:  # the value doesn't fit the field
            continue
    raw = bytearray(message.SerializeToString())
    if raw and chance.random() < 0.2:
        at = chance.randrange(len(raw))
        raw[at : chance.choice([at + 1, len(raw)])] = chance.randbytes(chance.randrange(3))
    return bytes(raw)


def state(client: symtrail.Client, server) -> tuple:
    totals = {}
    for name in client.detectors():
        info = client.backend.info(name)
        totals[name] = info.settings, info.episodes, info.steps, info.keys, info.counts
    return totals, server.metric("symtrail_detector_log_bytes")


def fill(client: symtrail.Client) -> None:
    for name, space in _SPACES.items():
        space.seed(0)
        detector = client.detector(name, space, spaces.Discrete(2))
        detector.add_episode([space.sample() for _ in range(41)], [0, 1] * 20, [0, 0, 1, 2] * 10)
    for episode in cartpole_episodes(100):
        client.detector("vector").add_episode(*episode)
    for name in _SPACES:
        client.detector(name).refresh()


def send(channel: grpc.Channel, method: str, raw: bytes) -> str:
    path = f"/symtrail.v1.DetectorService/{method}"
    try:
        if method in ("IngestStream", "ReadPairs"):
            list(channel.stream_stream(path)(iter([raw]), timeout=30))
        else:
            channel.unary_unary(path)(raw, timeout=30)
    except grpc.RpcError as error:
        status, details = error.code().name, error.details()
    else:
        return "OK"
    assert status in _REFUSALS, (method, raw[:2000], status, details)
    assert "memory" not in details, (method, raw[:2000], details)
    return status


def run(count: int, seed: int = 0) -> dict:
    """A generated request may be good by chance, so a scout server sees each one first.

    Those that it refuses go to the server under test, which must refuse them all too.
    """
    chance, good, seen, slowest = random.Random(seed), good_requests(), Counter(), 0.0
    unlimited = [("grpc.max_receive_message_length", -1)]
    with (
        running_server() as server,
        running_server("--in-memory") as scout,
        symtrail.connect(server.address) as client,
        symtrail.connect(scout.address) as scouting,
        grpc.insecure_channel(server.address) as channel,
        grpc.insecure_channel(scout.address, unlimited) as scout_channel,
    ):
        for each, its_client in ((server, client), (scout, scouting)):
            fill(its_client)
            resource.prlimit(each.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        before = state(client, server)
        while seen.total() - seen["OK"] < count:
            method, request = chance.choice(good)
            raw = spoiled(request, chance)
            started = time.perf_counter()
            status = send(scout_channel, method, raw)
            seen[status] += 1
            if status != "OK":
                assert send(channel, method, raw) == status
                slowest = max(slowest, time.perf_counter() - started)
            elif method in ("OpenDetector", "ConfigureDetector", "DeleteDetector"):
                _undo(scouting, before[0], method, type(request).FromString(raw).name)
        assert state(client, server) == before
        assert not scout.events("refresh failed"), scout.events("refresh failed")
        peak = round(memory_mib(server.process.pid, "VmHWM"))
    return {**seen, "slowest refusal in seconds": round(slowest, 2), "peak MiB": peak}


def _undo(scouting: symtrail.Client, totals: dict, method: str, name: str) -> None:
    if name not in totals:
        scouting.delete(name)
    elif method == "DeleteDetector":
        scouting.detector(name, _SPACES[name], spaces.Discrete(2))
    else:
        scouting.backend.configure(name, {"rule": "verified", "threshold": 0.5, "min_visits": 2})


@click.command()
@click.option("--count", default=100_000)
@click.option("--seed", default=0)
def main(count: int, seed: int) -> None:
    print(f"{count:,} refusals and no change of state: {run(count, seed)}")


if __name__ == "__main__":
    main()
