"""Who may call a server, and where it may listen."""

import hmac
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import grpc

from symtrail.errors import InvalidInputError
from symtrail.wire.access import host_and_port, is_loopback, read_file


@dataclass(frozen=True)
class Security:
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    """If given, only clients with a certificate that it signed may connect."""
    insecure: bool = False

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key) or (self.client_ca and not self.certificate):
            raise InvalidInputError("TLS needs both --tls-cert and --tls-key")
        _ = self.tls_context  # gRPC would report a bad key as a port that can't be bound

    @property
    def guarded(self) -> bool:
        return bool(self.certificate and (self.token or self.client_ca))

    def require_safe(self, address: str) -> None:
        host_and_port(address)
        if not (is_loopback(address) or self.guarded or self.insecure):
            raise InvalidInputError(
                f"{address} is not a loopback address, so it needs TLS (--tls-cert and --tls-key) "
                "with a token (--token-file or SYMTRAIL_TOKEN) or client certificates "
                "(--tls-client-ca); or else --insecure, which lets anyone who reaches it in"
            )

    def accepts(self, authorization: str) -> bool:
        if not self.token:
            return True
        scheme, _, token = authorization.partition(" ")
        matches = hmac.compare_digest(token.encode(errors="replace"), self.token.encode())
        return matches and scheme.lower() == "bearer"

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        if not (self.certificate and self.key):
            return None
        pair = read_file(self.key, "TLS key"), read_file(self.certificate, "TLS certificate")
        clients = read_file(self.client_ca, "CA file") if self.client_ca else None
        return grpc.ssl_server_credentials([pair], clients, require_client_auth=bool(clients))

    @cached_property
    def tls_context(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
        except OSError as error:
            paths = ", ".join(map(str, filter(None, (self.certificate, self.key, self.client_ca))))
            raise InvalidInputError(
                f"can't use {paths} for TLS ({error.strerror}); they must be PEM files, "
                "and the key must be the certificate's and have no password"
            ) from None
        return context
