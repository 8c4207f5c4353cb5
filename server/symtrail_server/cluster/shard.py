"""An actor that runs one engine on one folder, for many detectors."""

import os
import pickle
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from symtrail.errors import StorageError, UnavailableError
from symtrail_server import logs
from symtrail_server.engine import Engine
from symtrail_server.limits import Limits

# Ray sends arguments of up to 100 kB with the call, and larger ones through its object store,
# which takes several times as long as counting them does.
_PIECE_BYTES = 96_000


def packed(method: str, *arguments: Any) -> list[bytes]:
    """The arguments of `Shard.call`."""
    whole = pickle.dumps((method, *arguments), pickle.HIGHEST_PROTOCOL)
    return [whole[at : at + _PIECE_BYTES] for at in range(0, len(whole), _PIECE_BYTES)]


class Place(NamedTuple):
    disk: str
    """The Ray resource of the node that has the folder."""
    slot: int

    def folder(self, data_dir: str) -> Path:
        return Path(data_dir, re.sub(r"[^\w.-]", "-", self.disk), f"shard-{self.slot}")


class Shard:
    """`limits` are the options as given. Defaults are this node's, divided among its shards."""

    def __init__(self, folder: Path, limits: Mapping[str, Any]) -> None:
        self._folder, self._limits = folder, limits
        self._engine: Engine | None = None
        self._opening = threading.Lock()
        logs.write_to_stderr("info", True)

    def call(self, *pieces: bytes) -> Any:
        method, *arguments = pickle.loads(b"".join(pieces))
        return getattr(self._engine or self._opened(), method)(*arguments)

    def _opened(self) -> Engine:
        """Not in the constructor, since Ray never restarts an actor whose constructor raised."""
        with self._opening:
            if self._engine is None:
                if not self._folder.is_dir():
                    raise UnavailableError(
                        f"the node is back without {self._folder}. Mount its disk; or, to give up "
                        "the detectors that were there, create that folder"
                    )
                limits = Limits.chosen(self._limits, sharers=len(os.listdir(self._folder.parent)))
                try:
                    engine = Engine(self._folder, background=True, limits=limits)
                except StorageError as error:  # such as a predecessor that is still exiting
                    raise UnavailableError(str(error)) from None
                # After a restart by Ray, no front end asks for it.
                threading.Thread(target=engine.recover, daemon=True).start()
                self._engine = engine
            return self._engine
