"""Which detectors there are. A stored one is opened when it is first asked for."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from symtrail.errors import LimitError, NotFoundError, SymtrailError
from symtrail.settings import Declaration, checked_name
from symtrail_server import logs
from symtrail_server.detector import Detector
from symtrail_server.store.folder import Folder
from symtrail_server.store.log import Log


class Catalog:
    def __init__(
        self,
        folder: Folder | None,
        most: float,
        make: Callable[[Declaration, Log | None], Detector],
    ) -> None:
        self._folder, self._most, self._make = folder, most, make
        self._lock = threading.RLock()
        self._open: dict[str, Detector] = {}
        self.unopened: dict[Path, str | None] = {}
        """Stored logs, each with its detector's name if that can be told."""
        if folder:
            self.unopened = {path: folder.name_of(path) for path in folder.logs()}

    def __getitem__(self, name: str) -> Detector:
        detector = self._open.get(name) or self._opened(name)
        if detector is None:
            raise NotFoundError(f"there is no detector {name!r}")
        return detector

    def opened(self) -> list[Detector]:
        return list(self._open.values())

    def names(self) -> list[str]:
        with self._lock:
            return sorted([*self._open, *filter(None, self.unopened.values())])

    def get_or_create(self, name: str, declare: Callable[[], Declaration]) -> Detector:
        with self._lock:
            if detector := self._opened(name):
                return detector
            declaration = declare()
            if len(self._open) + len(self.unopened) >= self._most:
                raise LimitError(
                    f"the server has its limit of {self._most:,} detectors; "
                    "delete one, or raise --max-detectors"
                )
            log = self._folder.create(declaration) if self._folder else None
            try:
                detector = self._open[name] = self._make(declaration, log)
            except BaseException:
                if self._folder and log:
                    log.close()
                    self._folder.remove(name)
                raise
        logs.info("created", detector=name)
        return detector

    def delete(self, name: str) -> None:
        """Works on a damaged detector too."""
        with self._lock:
            detector = self._open.pop(checked_name(name), None)
            if detector:
                detector.keeper.close(save=False)
            elif not self._is_stored(name):
                raise NotFoundError(f"there is no detector {name!r}")
            if self._folder:
                path = self._folder.path_of(name)
                self.unopened[path] = name  # where it stays if it can't be removed
                self._folder.remove(name)
                del self.unopened[path]
        logs.info("deleted", detector=name)

    def recover(self) -> None:
        """Opens and loads every stored detector, and logs those that fail."""
        for path, name in list(self.unopened.items()):
            try:
                if name is None:
                    Log(path).close()
                    raise NotFoundError(f"{path} holds a detector that belongs in another file")
                self[name].load()
            except Exception as error:
                unforeseen = not isinstance(error, SymtrailError)
                logs.error("unavailable", detector=name, reason=str(error), traceback=unforeseen)

    def close(self) -> None:
        with self._lock, ExitStack() as steps:
            if self._folder:
                steps.callback(self._folder.close)
            for detector in self._open.values():
                steps.callback(detector.keeper.close, save=True)
            self._open, self.unopened, self._folder, self._most = {}, {}, None, 0

    def _is_stored(self, name: str) -> bool:
        return bool(self._folder and self._folder.path_of(name) in self.unopened)

    def _opened(self, name: str) -> Detector | None:
        with self._lock:
            if self._is_stored(checked_name(name)):
                assert self._folder
                log = self._folder.open(name)
                self._open[name] = self._make(log.declaration, log)
                del self.unopened[log.path]
            return self._open.get(name)
