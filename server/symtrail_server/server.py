"""A listening gRPC server, with health and reflection."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from symtrail.backend import Backend
from symtrail.errors import UnavailableError
from symtrail.v1.symtrail_pb2_grpc import add_DetectorServiceServicer_to_server
from symtrail.wire.status import MAX_REQUEST_BYTES
from symtrail_server.calls import SERVICE_NAME, Calls
from symtrail_server.service import Service

# Each open stream holds a thread. They are started only when needed.
_WORKER_THREADS = 1024
_DRAIN_SECONDS = 10
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    # gRPC would share the port with a second server, and split one detector's episodes over both.
    "grpc.so_reuseport": 0,
}


class Server:
    """Serves `backend` inside its `with` block, and closes it at the end."""

    def __init__(self, backend: Backend, listen: str) -> None:
        self._backend = backend
        self._server = grpc.server(
            ThreadPoolExecutor(_WORKER_THREADS, "call"),
            interceptors=[Calls()],
            options=list(_OPTIONS.items()),
        )
        self._health = health.HealthServicer()
        add_DetectorServiceServicer_to_server(Service(backend), self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        services = SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(services, self._server)
        try:
            port = self._server.add_insecure_port(listen)
        except RuntimeError:
            raise UnavailableError(
                f"can't listen on {listen}: the port is in use, or that is no HOST:PORT here"
            ) from None
        self.address = f"{listen.rpartition(':')[0]}:{port}"

    def __enter__(self) -> "Server":
        self._health.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._health.enter_graceful_shutdown()
        self._server.stop(_DRAIN_SECONDS).wait()
        self._backend.close()
