"""What surrounds every call: authentication, admission, statuses, metrics and logs."""

import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError

from symtrail.errors import (
    AuthenticationError,
    InvalidInputError,
    LimitError,
    SymtrailError,
    UnavailableError,
)
from symtrail.v1 import symtrail_pb2 as pb
from symtrail.wire.status import status_of
from symtrail_server import logs
from symtrail_server.gates import BusyError, Gate
from symtrail_server.metrics import Metrics
from symtrail_server.security import Security

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["DetectorService"].full_name
MAX_CALLS, MAX_STREAMS = 256, 1024

_MAX_HEALTH_CALLS = 64
_MAX_OPENING_BYTES = 6 << 20  # parsing nested spaces can take fifty times their size
_SPARE_THREADS = 32  # for calls that are being refused
_MAX_DETAILS = 2000  # bytes; a status travels in a header, escaped, and long ones are dropped
_LOG_EVERY_SECONDS = 10
# A program begins with these, perhaps right after starting the server. Others come from a running
# learner, which would rather go on than wait.
_WAIT_FOR_RECOVERY = ("OpenDetector", "ListDetectors")
_MOST_WAIT_SECONDS = 120

Context = grpc.ServicerContext


class Calls(grpc.ServerInterceptor):
    """Every handler becomes one that reads its own requests.

    gRPC would otherwise read a whole request before the caller is known, wait for a slow one on a
    thread that no limit covers, and answer one that doesn't parse with INTERNAL.
    """

    def __init__(self, security: Security, metrics: Metrics, calls: int, streams: int) -> None:
        self.ready = threading.Event()
        self.calls = Gate("concurrent calls (--max-calls)", calls, max(1, calls // 2))
        self._streams = Gate("open streams (--max-streams)", streams, streams)
        self._health = Gate("health checks", _MAX_HEALTH_CALLS, _MAX_HEALTH_CALLS // 4)
        self.threads = calls + streams + _MAX_HEALTH_CALLS + _SPARE_THREADS
        self._security, self._metrics = security, metrics
        self._handlers: dict[str, Any] = {}
        self._reads = {
            "sample_pairs": metrics.success_recorder("SamplePairs"),
            "get_partners": metrics.success_recorder("GetPartners"),
        }
        self._logged_at: dict[tuple[str, grpc.StatusCode], float] = {}
        metrics.watch_gates({"call": self.calls, "stream": self._streams})

    def intercept_service(self, continuation: Callable, details: Any) -> Any:
        if details.method not in self._handlers:
            handler = continuation(details)
            if not handler:
                return None
            self._handlers[details.method] = self._wrapped(details.method, handler)
        return self._handlers[details.method]

    def _wrapped(self, path: str, handler: Any) -> Any:
        service, method = path[1:].split("/")
        is_health, is_ours = service.startswith("grpc.health."), service == SERVICE_NAME
        gate = self._streams if handler.request_streaming else self.calls
        gate = self._health if is_health else gate
        succeeded = self._metrics.success_recorder(method)

        def admit(context: Context) -> str:
            if self._security.token and not is_health:  # probes carry no token
                self._authenticate(context)
            peer = context.peer()
            gate.enter(peer)
            return peer

        def parsed(raw: bytes | None, context: Context) -> Any:
            if raw is None:
                raise InvalidInputError(f"{method} needs a request")
            if len(raw) > _MAX_OPENING_BYTES and method == "OpenDetector":
                raise LimitError(
                    f"a request to {method} is limited to {_MAX_OPENING_BYTES:,} bytes"
                )
            if is_ours and not self.ready.is_set():
                self._await_recovery(method, context)
            try:
                return handler.request_deserializer(raw)
            except (DecodeError, UnicodeDecodeError):
                raise InvalidInputError(f"the request is no valid message for {method}") from None

        def unary(requests: Iterator, context: Context, *send: Callable) -> Any:
            started = time.perf_counter()
            try:
                peer = admit(context)
                try:
                    behaviour = handler.unary_unary or handler.unary_stream
                    reply = behaviour(parsed(next(requests, None), context), context, *send)
                finally:
                    gate.leave(peer)
            except Exception as error:
                self._refuse(method, error, context)
            succeeded(time.perf_counter() - started)
            return reply

        def answer(raw: bytes, context: Context, peer: str) -> Any:
            """A stream's message. A read is limited and recorded as the call that it stands for."""
            started, request = time.perf_counter(), parsed(raw, context)
            read = self._reads.get(request.WhichOneof("call")) if method == "ReadPairs" else None
            if read:
                self.calls.enter(peer)
            try:
                (reply,) = handler.stream_stream([request], context)
            finally:
                if read:
                    self.calls.leave(peer)
            (read or succeeded)(time.perf_counter() - started)
            return reply

        def stream(requests: Iterator, context: Context) -> Iterator:
            try:
                peer = admit(context)
                try:
                    for raw in requests:
                        yield answer(raw, context, peer)
                finally:
                    gate.leave(peer)
            except Exception as error:
                self._refuse(method, error, context)

        if handler.unary_unary:
            return grpc.stream_unary_rpc_method_handler(unary, None, handler.response_serializer)
        # Health's Watch answers through a callback, and so holds no thread.
        vars(unary)["experimental_non_blocking"] = True
        chosen = unary if handler.unary_stream else stream
        return grpc.stream_stream_rpc_method_handler(chosen, None, handler.response_serializer)

    def _authenticate(self, context: Context) -> None:
        given = next((v for k, v in context.invocation_metadata() if k == "authorization"), "")
        if not self._security.accepts(str(given)):
            raise AuthenticationError(
                "the server refused the token"
                if given
                else "the server needs a token: pass token= to connect, or set SYMTRAIL_TOKEN"
            )

    def _await_recovery(self, method: str, context: Context) -> None:
        patience = min(0.9 * context.time_remaining(), _MOST_WAIT_SECONDS)
        if not self.ready.wait(patience if method in _WAIT_FOR_RECOVERY else 0):
            raise UnavailableError("it is starting, and still recovering its detectors")

    def _refuse(self, method: str, error: Exception, context: Context) -> NoReturn:
        if isinstance(error, grpc.RpcError):
            # The client left, or gRPC refused a message that is too large.
            self._metrics.failed(method, grpc.StatusCode.CANCELLED, None)
            raise error
        if isinstance(error, MemoryError):
            error = LimitError("the server has too little memory left for this call")
        if isinstance(error, SymtrailError):
            code, details = status_of(error), str(error)
            details = (
                details[:_MAX_DETAILS]
                .encode(errors="replace")[:_MAX_DETAILS]
                .decode(errors="ignore")
            )
        else:
            code, details = grpc.StatusCode.INTERNAL, "the server failed; its log has the cause"
        self._metrics.failed(method, code, "busy" if isinstance(error, BusyError) else None)
        self._log(method, code, details, context)
        context.abort(code, details)

    def _log(self, method: str, code: grpc.StatusCode, details: str, context: Context) -> None:
        """One line now and then for each kind, so that no client can fill the disk with them."""
        now = time.monotonic()
        if now >= self._logged_at.get((method, code), -_LOG_EVERY_SECONDS) + _LOG_EVERY_SECONDS:
            self._logged_at[method, code] = now
            unforeseen = code is grpc.StatusCode.INTERNAL
            report = logs.error if unforeseen or code is grpc.StatusCode.DATA_LOSS else logs.warning
            fields = {"method": method, "code": code.name, "peer": context.peer()}
            report("refused", **fields, reason=details, traceback=unforeseen)
