"""How a client proves who it is, and checks who the server is."""

import os
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler

import grpc

from symtrail.errors import InvalidInputError
from symtrail.wire.access import find_token, is_loopback, read_file

File = str | os.PathLike | None

_SWITCH = {"": None, "1": True, "true": True, "0": False, "false": False}


class Credentials:
    """What is None comes from the environment, anew in each process.

    A pickle holds the files' paths. It holds the token only on its way to a worker process.
    """

    def __init__(
        self,
        token: str | None = None,
        tls: bool | None = None,
        ca: File = None,
        cert: File = None,
        key: File = None,
    ) -> None:
        self._given_token = token
        self._given = tls, *(path and os.path.abspath(path) for path in (ca, cert, key))
        self._token = find_token(token)
        self._tls = _tls_switch() if tls is None else tls
        self._ca = ca or os.environ.get("SYMTRAIL_TLS_CA")
        self._cert = cert or os.environ.get("SYMTRAIL_TLS_CERT")
        self._key = key or os.environ.get("SYMTRAIL_TLS_KEY")
        if bool(self._cert) != bool(self._key):
            raise InvalidInputError("a client certificate needs both tls_cert and tls_key")
        self.metadata = (("authorization", f"Bearer {self._token}"),) if self._token else None

    def __reduce__(self) -> tuple:
        # Vector envs pickle their factories on their own, but still while a worker is starting.
        return self._for_worker() if get_spawning_popen() else (Credentials, (None, *self._given))

    def __deepcopy__(self, memo: dict) -> "Credentials":
        return self

    def channel(self, address: str, options: list[tuple[str, int]]) -> grpc.Channel:
        exposed = bool(self._token) and not is_loopback(address)
        if self._tls is False and exposed:
            raise InvalidInputError(
                f"a token is not sent to {address} without TLS, because it is not loopback"
            )
        if self._tls is False or not (self._tls or exposed or self._ca or self._cert):
            return grpc.insecure_channel(address, options)
        files = {"CA file": self._ca, "TLS key": self._key, "TLS certificate": self._cert}
        contents = [read_file(path, what) if path else None for what, path in files.items()]
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(*contents), options)

    def _for_worker(self) -> tuple:
        return Credentials, (self._given_token, *self._given)


def _tls_switch() -> bool | None:
    given = os.environ.get("SYMTRAIL_TLS", "")
    if given.lower() not in _SWITCH:
        raise InvalidInputError(f"SYMTRAIL_TLS must be 1 or 0, not {given!r}")
    return _SWITCH[given.lower()]


# multiprocessing's own pickler writes only to pipes: those of queues, pools and new processes.
ForkingPickler.register(Credentials, Credentials._for_worker)
