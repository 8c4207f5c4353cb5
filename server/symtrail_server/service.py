"""The gRPC face of a Backend."""

from collections.abc import Callable, Iterator

import grpc

from symtrail.backend import DEFAULT_PARTNERS, Backend
from symtrail.errors import InvalidInputError
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.v1.symtrail_pb2_grpc import DetectorServiceServicer
from symtrail.values import Pairs
from symtrail.wire import messages, spaces, tensors

Context = grpc.ServicerContext


class Service(DetectorServiceServicer):
    """Only translates. Errors become statuses in `calls.Calls`."""

    def __init__(self, backend: Backend, count_steps: Callable[[int], None]) -> None:
        self._backend, self._count_steps = backend, count_steps

    def OpenDetector(self, request: pb.OpenDetectorRequest, _: Context) -> pb.OpenDetectorResponse:
        declaration = self._backend.open(
            request.name,
            spaces.get(request.observation_space, "observation_space"),
            spaces.get(request.action_space, "action_space"),
            messages.get_settings(request.settings),
        )
        return pb.OpenDetectorResponse(detector=messages.declaration_message(declaration))

    def ConfigureDetector(
        self, request: pb.ConfigureDetectorRequest, _: Context
    ) -> pb.ConfigureDetectorResponse:
        declaration = self._backend.configure(request.name, messages.get_settings(request.settings))
        return pb.ConfigureDetectorResponse(detector=messages.declaration_message(declaration))

    def ListDetectors(
        self, request: pb.ListDetectorsRequest, _: Context
    ) -> pb.ListDetectorsResponse:
        return pb.ListDetectorsResponse(names=self._backend.names())

    def DeleteDetector(
        self, request: pb.DeleteDetectorRequest, _: Context
    ) -> pb.DeleteDetectorResponse:
        self._backend.delete(request.name)
        return pb.DeleteDetectorResponse()

    def Ingest(self, request: pb.IngestRequest, _: Context) -> pb.IngestResponse:
        return pb.IngestResponse(steps=self._ingest(request))

    def IngestStream(
        self, requests: Iterator[pb.IngestStreamRequest], _: Context
    ) -> Iterator[pb.IngestStreamResponse]:
        for request in requests:
            steps = self._ingest(request)
            yield pb.IngestStreamResponse(sequence=request.episodes.sequence, steps=steps)

    def Refresh(self, request: pb.RefreshRequest, _: Context) -> pb.RefreshResponse:
        self._backend.refresh(request.name)
        return pb.RefreshResponse()

    def GetSimilarity(
        self, request: pb.GetSimilarityRequest, _: Context
    ) -> pb.GetSimilarityResponse:
        keys = messages.get_keys(request.keys), messages.get_keys(request.partners, "partner_")
        similarity = self._backend.similarity(request.name, *keys)
        return messages.similarity_message(similarity, request.plain)

    def ListKeys(self, request: pb.ListKeysRequest, _: Context) -> pb.ListKeysResponse:
        found, reply = self._backend.keys(request.name, request.limit), pb.ListKeysResponse()
        messages.put_keys(reply.keys, (found.observations, found.actions), request.plain)
        tensors.put(reply.visits, found.visits, request.plain)
        return reply

    def ListEpisodes(self, request: pb.ListEpisodesRequest, _: Context) -> pb.ListEpisodesResponse:
        batches, token = self._backend.list_episodes(request.name, request.page_token)
        reply = pb.ListEpisodesResponse(next_page_token=token)
        for batch in batches:
            messages.put_batch(reply.batches.add(), batch)
        return reply

    def ListPairs(self, request: pb.ListPairsRequest, _: Context) -> pb.ListPairsResponse:
        pairs, token = self._backend.list_pairs(request.name, request.page_token)
        reply = pb.ListPairsResponse(next_page_token=token)
        messages.put_pairs(reply.pairs, pairs, request.plain)
        return reply

    def SamplePairs(self, request: pb.SamplePairsRequest, _: Context) -> pb.SamplePairsResponse:
        reply = pb.SamplePairsResponse()
        messages.put_pairs(reply.pairs, self._sample(request), request.plain)
        return reply

    def GetPartners(self, request: pb.GetPartnersRequest, _: Context) -> pb.GetPartnersResponse:
        reply = pb.GetPartnersResponse()
        messages.put_pairs(reply.pairs, self._partners(request), request.plain)
        return reply

    def ReadPairs(
        self, requests: Iterator[pb.ReadPairsRequest], _: Context
    ) -> Iterator[pb.ReadPairsResponse]:
        for request in requests:
            reply = pb.ReadPairsResponse()
            if request.HasField("sample_pairs"):
                draw = request.sample_pairs
                messages.put_pairs(reply.pairs, self._sample(draw), draw.plain)
            elif request.HasField("get_partners"):
                asked = request.get_partners
                messages.put_pairs(reply.pairs, self._partners(asked), asked.plain, keys=False)
            else:
                raise InvalidInputError("ReadPairs needs sample_pairs or get_partners")
            yield reply

    def GetGroup(self, request: pb.GetGroupRequest, _: Context) -> pb.GetGroupResponse:
        reply = pb.GetGroupResponse()
        if group := self._backend.group(request.name, request.candidate):
            messages.put_group(reply.group, group, request.plain)
        return reply

    def CheckGroup(self, request: pb.CheckGroupRequest, _: Context) -> pb.CheckGroupResponse:
        group = messages.get_group(request.group)
        return messages.check_message(self._backend.check(request.name, group))

    def GetInfo(self, request: pb.GetInfoRequest, _: Context) -> pb.GetInfoResponse:
        return messages.info_message(self._backend.info(request.name))

    def _ingest(self, request: pb.IngestRequest | pb.IngestStreamRequest) -> int:
        steps = self._backend.ingest(request.name, messages.get_batch(request.episodes))
        self._count_steps(steps)
        return steps

    def _sample(self, request: pb.SamplePairsRequest) -> Pairs:
        seed = request.seed if request.HasField("seed") else None
        return self._backend.sample_pairs(request.name, request.count, seed)

    def _partners(self, request: pb.GetPartnersRequest) -> Pairs:
        keys, limit = messages.get_keys(request.keys), request.limit or DEFAULT_PARTNERS
        return self._backend.partners(request.name, keys, limit)
