"""The Backend that forwards each call to a server."""

import math
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import grpc
from gymnasium import spaces

from symtrail.backend import Keys
from symtrail.episodes import Batch
from symtrail.errors import InvalidInputError, SymtrailError
from symtrail.group import Check, Group
from symtrail.settings import Declaration
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.v1.symtrail_pb2_grpc import DetectorServiceStub
from symtrail.values import Info, Pairs, Similarity, Visits
from symtrail.wire import messages, status, tensors
from symtrail.wire import spaces as wire_spaces
from symtrail.wire.credentials import Credentials
from symtrail.wire.lines import Lines

_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    # gRPC would send even loopback traffic through http_proxy.
    "grpc.enable_http_proxy": 0,
    # Its own backoff grows to two minutes, long after a restarted server is back.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
}
# A refresh or a page of a large detector is real work, and is given this many timeouts.
_SLOW_CALL_TIMEOUTS = 20

_first_user: int | None = None  # the id of the process that first opened a channel


class RemoteBackend:
    """Pickles as its address and what `Credentials` lets out."""

    def __init__(self, address: str, timeout: float, credentials: Credentials) -> None:
        global _first_user
        if not (isinstance(address, str) and address):
            raise InvalidInputError(f"address must be 'host:port', not {address!r}")
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InvalidInputError(
                f"timeout must be a positive number of seconds, not {timeout!r}"
            )
        _first_user = _first_user or os.getpid()
        if _first_user != os.getpid():
            raise SymtrailError(
                "gRPC can't be used in a process forked from one that had already connected: "
                "start workers with 'spawn' or 'forkserver'"
            )
        self.address, self.timeout, self._credentials = address, timeout, credentials
        self._channel = credentials.channel(address, list(_OPTIONS.items()))
        self._stub = DetectorServiceStub(self._channel)
        self._lines = Lines(self._stub.ReadPairs, timeout, credentials.metadata)

    def __reduce__(self) -> tuple:
        return RemoteBackend, (self.address, self.timeout, self._credentials)

    def open(
        self,
        name: str,
        observation_space: spaces.Space | None,
        action_space: spaces.Space | None,
        settings: Mapping[str, Any],
    ) -> Declaration:
        request = pb.OpenDetectorRequest(name=name, settings=messages.settings_message(settings))
        wire_spaces.put(request.observation_space, observation_space)
        wire_spaces.put(request.action_space, action_space)
        return messages.get_declaration(self._call(self._stub.OpenDetector, request).detector)

    def configure(self, name: str, settings: Mapping[str, Any]) -> Declaration:
        changes = messages.settings_message(settings)
        request = pb.ConfigureDetectorRequest(name=name, settings=changes)
        reply = self._call(self._stub.ConfigureDetector, request, slow=True)
        return messages.get_declaration(reply.detector)

    def names(self) -> list[str]:
        return list(self._call(self._stub.ListDetectors, pb.ListDetectorsRequest()).names)

    def delete(self, name: str) -> None:
        self._call(self._stub.DeleteDetector, pb.DeleteDetectorRequest(name=name))

    def ingest(self, name: str, batch: Batch) -> int:
        request = pb.IngestRequest(name=name)
        messages.put_batch(request.episodes, batch)
        return self._call(self._stub.Ingest, request).steps

    def refresh(self, name: str) -> None:
        self._call(self._stub.Refresh, pb.RefreshRequest(name=name), slow=True)

    def similarity(self, name: str, keys: Keys, partners: Keys) -> Similarity:
        request = pb.GetSimilarityRequest(name=name)
        messages.put_keys(request.keys, keys)
        messages.put_keys(request.partners, partners)
        return messages.get_similarity(self._call(self._stub.GetSimilarity, request))

    def keys(self, name: str, limit: int) -> Visits:
        reply = self._call(self._stub.ListKeys, pb.ListKeysRequest(name=name, limit=limit))
        return Visits(*messages.get_keys(reply.keys), tensors.get(reply.visits, "visits"))

    def list_episodes(self, name: str, page_token: str) -> tuple[list[Batch], str]:
        request = pb.ListEpisodesRequest(name=name, page_token=page_token)
        reply = self._call(self._stub.ListEpisodes, request)
        return list(map(messages.get_batch, reply.batches)), reply.next_page_token

    def list_pairs(self, name: str, page_token: str) -> tuple[Pairs, str]:
        request = pb.ListPairsRequest(name=name, page_token=page_token)
        reply = self._call(self._stub.ListPairs, request, slow=True)
        return messages.get_pairs(reply.pairs), reply.next_page_token

    def sample_pairs(self, name: str, count: int, seed: int | None) -> Pairs:
        read = pb.ReadPairsRequest(sample_pairs={"name": name, "count": count, "seed": seed})
        return messages.get_pairs(self._read(read, self._stub.SamplePairs, read.sample_pairs))

    def partners(self, name: str, keys: Keys, limit: int) -> Pairs:
        read = pb.ReadPairsRequest()
        request = read.get_partners
        request.name, request.limit = name, limit
        messages.put_keys(request.keys, keys)
        return messages.get_pairs(self._read(read, self._stub.GetPartners, request), keys)

    def group(self, name: str, candidate: bool = False) -> Group | None:
        reply = self._call(self._stub.GetGroup, pb.GetGroupRequest(name=name, candidate=candidate))
        return _parsed_group(reply.group.SerializeToString()) if reply.HasField("group") else None

    def check(self, name: str, group: Group) -> Check:
        request = pb.CheckGroupRequest(name=name)
        messages.put_group(request.group, group)
        return messages.get_check(self._call(self._stub.CheckGroup, request, slow=True))

    def info(self, name: str) -> Info:
        return messages.get_info(self._call(self._stub.GetInfo, pb.GetInfoRequest(name=name)))

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: Any, request: Any, slow: bool = False) -> Any:
        timeout = self.timeout * (_SLOW_CALL_TIMEOUTS if slow else 1)
        try:
            return method(request, timeout=timeout, metadata=self._credentials.metadata)
        except grpc.RpcError as error:
            raise status.error_of(error, self.address) from None

    def _read(self, read: pb.ReadPairsRequest, method: Any, request: Any) -> pb.Pairs:
        try:
            reply = self._lines.exchange(read)
        except grpc.RpcError as error:
            raise status.error_of(error, self.address) from None
        return (self._call(method, request) if reply is None else reply).pairs


@lru_cache(maxsize=4)
def _parsed_group(message: bytes) -> Group:
    """A learner asks for its group again and again, and checking one takes longer than the call."""
    return messages.get_group(pb.Group.FromString(message))
