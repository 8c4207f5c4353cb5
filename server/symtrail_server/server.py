"""A listening gRPC server, with health, reflection and metrics."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from symtrail.errors import UnavailableError
from symtrail.v1.symtrail_pb2_grpc import add_DetectorServiceServicer_to_server
from symtrail.wire.access import is_loopback
from symtrail.wire.status import MAX_REQUEST_BYTES
from symtrail_server import logs
from symtrail_server.calls import MAX_CALLS, MAX_STREAMS, SERVICE_NAME, Calls
from symtrail_server.hosted import Hosted
from symtrail_server.limits import Limits
from symtrail_server.metrics import Metrics
from symtrail_server.monitor import Monitor
from symtrail_server.security import Security
from symtrail_server.service import Service

_DRAIN_SECONDS = 10
_LAST_REPLY_SECONDS = 1
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    # gRPC would share the port with a second server, and split one detector's episodes over both.
    "grpc.so_reuseport": 0,
    # By default an idle client that pings more often than every two hours is dropped.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_ping_strikes": 0,
    # Frees the calls of a client whose machine has vanished.
    "grpc.keepalive_time_ms": 120_000,
    "grpc.keepalive_timeout_ms": 120_000,
}


@dataclass(frozen=True)
class Ports:
    """Where a server listens, and on what terms. An unsafe choice can't be constructed."""

    listen: str
    metrics_listen: str | None = None
    security: Security = field(default_factory=Security)
    max_calls: int = MAX_CALLS
    max_streams: int = MAX_STREAMS

    def __post_init__(self) -> None:
        self.security.require_safe(self.listen)
        if self.metrics_listen is not None:
            self.security.require_safe(self.metrics_listen)


class Server:
    """Listens inside its `with` block, serves after `recover`, and closes `backend` at the end."""

    def __init__(self, backend: Hosted, ports: Ports, limits: Limits | None = None) -> None:
        self._backend, self._ports, self._serving = backend, ports, False
        self._metrics = Metrics(backend, limits or Limits())
        self._metrics.ready.set_function(lambda: self._serving)
        self._calls = Calls(ports.security, self._metrics, ports.max_calls, ports.max_streams)
        self._server = grpc.server(
            ThreadPoolExecutor(self._calls.threads, "call"),  # each starts only when it is needed
            interceptors=[self._calls],
            options=list(_OPTIONS.items()),
        )
        self._health = health.HealthServicer()
        self._set_serving(False)
        service = Service(backend, self._metrics.steps.inc)
        add_DetectorServiceServicer_to_server(service, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        services = SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(services, self._server)
        self.address = f"{ports.listen.rpartition(':')[0]}:{self._bind()}"
        self._monitor = None
        if ports.metrics_listen is not None:
            self._monitor = Monitor(
                ports.metrics_listen, self._metrics.registry, ports.security, lambda: self._serving
            )
        self.metrics_address = self._monitor.address if self._monitor else None

    def __enter__(self) -> "Server":
        self._server.start()
        logs.info("starting", address=self.address, metrics_address=self.metrics_address)
        for address in filter(None, (self.address, self.metrics_address)):
            if not (self._ports.security.guarded or is_loopback(address)):
                logs.warning("listening without TLS and authentication", address=address)
        return self

    def recover(self) -> None:
        started = time.monotonic()
        self._backend.recover()
        self._calls.ready.set()
        self._set_serving(True)
        logs.info("serving", recovery_seconds=round(time.monotonic() - started, 3))

    def __exit__(self, *exception: object) -> None:
        logs.info("draining")
        self._serving = False
        self._health.enter_graceful_shutdown()
        stopped, deadline = self._server.stop(_DRAIN_SECONDS), time.monotonic() + _DRAIN_SECONDS
        # Calls get the whole period. Streams may never end, so they are cut soon after the calls.
        while self._calls.calls.inside and time.monotonic() < deadline:
            stopped.wait(0.02)
        self._server.stop(_LAST_REPLY_SECONDS).wait()
        self._backend.close()
        if self._monitor:
            self._monitor.close()
        logs.info("stopped")

    def _bind(self) -> int:
        listen, credentials = self._ports.listen, self._ports.security.grpc_credentials()
        try:
            if credentials:
                return self._server.add_secure_port(listen, credentials)
            return self._server.add_insecure_port(listen)
        except RuntimeError:
            raise UnavailableError(
                f"can't listen on {listen}: the port is in use, or the host isn't this machine"
            ) from None

    def _set_serving(self, serving: bool) -> None:
        self._serving, response = serving, health_pb2.HealthCheckResponse
        for service in (health.OVERALL_HEALTH, SERVICE_NAME):
            self._health.set(service, response.SERVING if serving else response.NOT_SERVING)
