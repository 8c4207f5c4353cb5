"""`connect`, and the client that it returns."""

import os
import weakref
from contextlib import ExitStack
from typing import Any

from gymnasium import spaces

from symtrail.backend import Backend
from symtrail.detector import Detector
from symtrail.errors import InvalidInputError, NotFoundError, SymtrailError
from symtrail.pending import AppendIfValid
from symtrail.recorder import Track
from symtrail.settings import Declaration, checked_name, checked_settings
from symtrail.spaces import Layout, require_discrete
from symtrail.writer import BackgroundWriter, Outage, Writer

DEFAULT_TIMEOUT = 30.0

_open_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


def connect(
    address: str | None = None,
    *,
    data_dir: str | os.PathLike | None = None,
    token: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    tls: bool | None = None,
    tls_ca: str | os.PathLike | None = None,
    tls_cert: str | os.PathLike | None = None,
    tls_key: str | os.PathLike | None = None,
) -> "Client":
    """A client of the server at `address`, or else of an engine in this process.

    That engine keeps its detectors in `data_dir`, or else in memory. Nothing is sent to a server
    until the first call. `timeout` is each remote call's deadline, in seconds.

    TLS is used if `tls` is true, if a `tls_` file is given, or if a token would otherwise leave
    this machine in clear. `tls_ca` replaces the public authorities; `tls_cert` and `tls_key` are a
    client certificate. Omitted ones come from SYMTRAIL_TOKEN, SYMTRAIL_TLS_CA and so on.
    """
    if address is None:
        if tls or any(given is not None for given in (token, tls_ca, tls_cert, tls_key)):
            raise InvalidInputError("a token and TLS are for a server: give its address too")
        from symtrail_server.counts.intake import append_if_valid
        from symtrail_server.engine import Engine

        return Client(Engine(data_dir), append_if_valid=append_if_valid)
    if data_dir is not None:
        raise InvalidInputError("give an address or a data_dir, not both: a server has its own")
    from symtrail.remote import RemoteBackend
    from symtrail.wire.credentials import Credentials

    credentials = Credentials(token, tls, tls_ca, tls_cert, tls_key)
    return Client(RemoteBackend(address, timeout, credentials), remote_timeout=timeout)


class Client:
    """Opens detectors. Closing it, or leaving its `with` block, flushes them all."""

    def __init__(
        self,
        backend: Backend,
        remote_timeout: float | None = None,
        append_if_valid: AppendIfValid | None = None,
    ) -> None:
        self.backend = backend
        self.outage = Outage()
        self.tracks: weakref.WeakKeyDictionary[Track, str] = weakref.WeakKeyDictionary()
        """Running episodes of watched envs, and the detector that each is for."""
        self._remote_timeout, self._append_if_valid = remote_timeout, append_if_valid
        self._writers: dict[str, Writer] = {}
        self._refusal: SymtrailError | None = None
        self._finalizer = weakref.finalize(self, _shut_down, backend, self._writers)
        _open_clients.add(self)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple:
        if self._remote_timeout is None:
            raise InvalidInputError(
                "an embedded engine can't be shared with another process: "
                "run `symtrail serve` and connect to its address"
            )
        return Client, (self.backend, self._remote_timeout)

    def detector(
        self,
        name: str,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        **settings: Any,
    ) -> Detector:
        """Creates a detector, or opens it if it exists. What is omitted is inherited."""
        self._require_open()
        if observation_space is not None:
            Layout(observation_space)
        if action_space is not None:
            require_discrete(action_space)
        declaration = self.backend.open(
            checked_name(name), observation_space, action_space, checked_settings(settings)
        )
        return Detector(self, declaration, self._writer(declaration))

    def detectors(self) -> list[str]:
        """The detectors' names, sorted."""
        self._require_open()
        return self.backend.names()

    def delete(self, name: str) -> None:
        """Removes a detector and all that it has counted."""
        self._require_open()
        self.backend.delete(checked_name(name))
        self._retire(name)

    def close(self) -> None:
        """Counts running episodes as truncated, flushes, and releases the engine or channel."""
        if self._refusal:
            return
        self._refusal = SymtrailError("the client is closed")
        with ExitStack() as steps:
            steps.callback(self._finalizer)
            for track in list(self.tracks):
                steps.callback(track.end)

    def _writer(self, declaration: Declaration) -> Writer:
        """One writer serves every handle of a detector, so that each sees what the others add."""
        writer = self._writers.get(declaration.name)
        if writer and writer.declaration.uid == declaration.uid:
            return writer
        self._retire(declaration.name)
        if self._remote_timeout is None:
            writer = Writer(self.backend, declaration, self._append_if_valid)
        else:
            writer = BackgroundWriter(self.backend, declaration, self.outage, self._remote_timeout)
        self._writers[declaration.name] = writer
        return writer

    def _retire(self, name: str) -> None:
        for track in [track for track, owner in self.tracks.items() if owner == name]:
            del self.tracks[track]
        if name in self._writers:
            self._writers.pop(name).shut(NotFoundError(f"detector {name!r} was deleted"))

    def _require_open(self) -> None:
        if self._refusal:
            raise self._refusal.with_traceback(None)

    def _disown(self) -> None:
        """In a forked child: the parent sends what is buffered, and the copy must not."""
        self._finalizer.detach()
        self._refusal = SymtrailError(
            "this client was inherited through fork, so nothing added to it would be counted. "
            "Connect to a server, and start workers with 'spawn' or 'forkserver'"
        )
        for writer in self._writers.values():
            writer.disown(self._refusal)


def _shut_down(backend: Backend, writers: dict[str, Writer]) -> None:
    with ExitStack() as steps:
        steps.callback(backend.close)
        for writer in writers.values():
            steps.callback(writer.shut, SymtrailError("the client is closed"))
            steps.callback(writer.flush)


def _disown_clients() -> None:
    for client in _open_clients:
        client._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_clients)
