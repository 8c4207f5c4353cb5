"""What surrounds every call to the detector service."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from symtrail.errors import SymtrailError
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire.status import status_of

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["DetectorService"].full_name
_MAX_DETAILS = 1000  # a status travels in a header, and long ones are dropped


class Calls(grpc.ServerInterceptor):
    def __init__(self) -> None:
        self._handlers: dict[str, Any] = {}

    def intercept_service(self, continuation: Callable, details: Any) -> Any:
        if details.method not in self._handlers:
            handler = continuation(details)
            if not (handler and details.method.startswith(f"/{SERVICE_NAME}/")):
                return handler
            self._handlers[details.method] = self._wrapped(handler)
        return self._handlers[details.method]

    def _wrapped(self, handler: Any) -> Any:
        def unary(request: Any, context: grpc.ServicerContext) -> Any:
            with self._guarded(context):
                return handler.unary_unary(request, context)

        def stream(requests: Iterator, context: grpc.ServicerContext) -> Iterator:
            with self._guarded(context):
                yield from handler.stream_stream(requests, context)

        codecs = handler.request_deserializer, handler.response_serializer
        if handler.request_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, *codecs)
        return grpc.unary_unary_rpc_method_handler(unary, *codecs)

    @contextmanager
    def _guarded(self, context: grpc.ServicerContext) -> Iterator[None]:
        try:
            yield
        except SymtrailError as error:
            context.abort(status_of(error), str(error)[:_MAX_DETAILS])
