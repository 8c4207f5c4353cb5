"""The HTTP port: /metrics for Prometheus, and /livez and /readyz for probes."""

import socket
import threading
from collections.abc import Callable, Iterable
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

from symtrail.errors import UnavailableError
from symtrail.wire.access import host_and_port, is_loopback
from symtrail_server.security import Security

_POLL_SECONDS = 0.1


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, *_: Any) -> None:
        """A line for each scrape would drown the log."""


class Monitor(ThreadingMixIn, WSGIServer):
    """On loopback it is open. Elsewhere it has the same TLS and token as the gRPC port."""

    daemon_threads = True

    def __init__(
        self,
        listen: str,
        registry: CollectorRegistry,
        security: Security,
        ready: Callable[[], bool],
    ) -> None:
        self._security = Security() if is_loopback(listen) else security
        self._metrics, self._ready = make_wsgi_app(registry), ready
        host, port = host_and_port(listen)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UnavailableError(
                f"can't serve metrics on {listen}: {error.strerror}. "
                "Choose another address with --metrics-listen"
            ) from None
        self.address = f"{listen.rpartition(':')[0]}:{self.server_port}"
        self.set_app(self._answer)
        if tls := self._security.tls_context:
            # The handshake is left to each connection's thread, where it can't hold up others.
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[_POLL_SECONDS], daemon=True).start()

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own would also ask DNS for the host's name
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def handle_error(self, *_: Any) -> None:
        """A failed handshake or a dropped connection is the client's to report."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def _answer(self, request: dict[str, Any], respond: Callable) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path in ("/livez", "/readyz"):
            status = "200 OK" if path == "/livez" or self._ready() else "503 Service Unavailable"
        elif path != "/metrics":
            status = "404 Not Found"
        elif self._security.accepts(request.get("HTTP_AUTHORIZATION", "")):
            return self._metrics(request, respond)
        else:
            status = "401 Unauthorized"
        respond(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]
