"""The data folder: one owner at a time, and one log per detector."""

import hashlib
import os
import re
import shutil
from contextlib import closing, suppress
from pathlib import Path

from symtrail.errors import InvalidInputError, SymtrailError
from symtrail.settings import Declaration
from symtrail_server.store import files
from symtrail_server.store.log import Log

_OWN_FILE = re.compile(r"([\w-]{0,48})-[0-9a-f]{32}(\..+)", re.ASCII)


class Folder:
    """Locked until it is closed, or until its process ends."""

    def __init__(self, path: str | os.PathLike) -> None:
        if not (isinstance(path, str | os.PathLike) and os.fspath(path)):
            raise InvalidInputError(f"data_dir must be a folder's path, not {path!r}")
        self.path = Path(path).expanduser().absolute()
        with files.storage_errors(self.path):
            if not self.path.is_dir():
                self.path.mkdir(0o700, parents=True, exist_ok=True)
                with suppress(PermissionError):
                    files.sync(self.path.parent)
            # SQLite's lock is portable, and unlike flock it is not inherited by forked workers.
            self._owner = files.connection_to(self.path / "symtrail.lock", create=True)
            self._owner.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            for leftover in self._own_files(files.UNFINISHED, files.SNAPSHOT + files.UNFINISHED):
                leftover.unlink()

    def logs(self) -> list[Path]:
        with files.storage_errors(self.path):
            return self._own_files(files.LOG)

    def path_of(self, name: str) -> Path:
        """The digest keeps names apart, whatever they hold and however the disk treats case."""
        readable = re.sub(r"[^\w-]", "_", name[:48], flags=re.ASCII)
        digest = hashlib.sha256(name.encode()).hexdigest()[:32]
        return self.path / f"{readable}-{digest}{files.LOG}"

    def name_of(self, path: Path) -> str | None:
        """The name of the detector in a log that isn't open, or None if there is no telling."""
        name = path.name.rpartition("-")[0]
        if self.path_of(name) != path:
            with suppress(SymtrailError), closing(Log(path)) as log:
                name = log.declaration.name
        return name if self.path_of(name) == path else None

    def open(self, name: str) -> Log:
        log = Log(self.path_of(name))
        if log.declaration.name != name:
            log.close()
            raise files.damaged(log.path, f"it holds detector {log.declaration.name!r}")
        return log

    def create(self, declaration: Declaration) -> Log:
        path = self.path_of(declaration.name)
        self._remove_companions(path)  # SQLite would apply an earlier detector's write-ahead file
        return Log.create(path, declaration)

    def remove(self, name: str) -> None:
        path = self.path_of(name)
        with files.storage_errors(path):
            path.unlink(missing_ok=True)
            files.sync(self.path)
        self._remove_companions(path)

    def size_of(self, log: Path) -> int:
        """The bytes of a log and its companions."""
        size = 0
        for suffix in (files.LOG, *files.COMPANIONS):
            with suppress(OSError):
                size += log.with_suffix(suffix).stat().st_size
        return size

    def free_bytes(self) -> int:
        with suppress(OSError):
            return shutil.disk_usage(self.path).free
        return 0

    def close(self) -> None:
        self._owner.close()

    def _own_files(self, *suffixes: str) -> list[Path]:
        """The folder may hold other things too, which are never touched."""
        matches = (_OWN_FILE.fullmatch(name) for name in sorted(os.listdir(self.path)))
        return [self.path / match[0] for match in matches if match and match[2] in suffixes]

    def _remove_companions(self, log: Path) -> None:
        with files.storage_errors(log):
            for suffix in files.COMPANIONS:
                log.with_suffix(suffix).unlink(missing_ok=True)
