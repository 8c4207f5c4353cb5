"""A group's file: an npz of its arrays and a JSON header. Nothing is pickled."""

import json
import os
import zipfile
import zlib
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from symtrail.errors import InvalidInputError, StorageError
from symtrail.evidence import Evidence
from symtrail.spaces import Layout

if TYPE_CHECKING:
    from symtrail.group import Group

FORMAT_VERSION = 1

ARRAY_NAMES = ("matrices", "offsets", "permutations", "action_permutations")
_MALFORMED = (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


def write(group: "Group", path: str | os.PathLike) -> None:
    """Writes to exactly `path`, with no suffix added."""
    header = {
        "version": FORMAT_VERSION,
        "evidence": group.evidence and asdict(group.evidence),
        "observations": group.layout and _outline(group.layout.space),
        "action_start": group.action_start,
    }
    arrays = {name: array for name in ARRAY_NAMES if (array := getattr(group, name)) is not None}
    try:
        with open(path, "wb") as file:
            np.savez_compressed(file, header=np.array(json.dumps(header)), **arrays)
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from None


def read(kind: type["Group"], path: str | os.PathLike) -> "Group":
    """The group that `write` stored, checked like any other."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as stored:
            header = json.loads(str(stored["header"]))
            if header["version"] != FORMAT_VERSION:
                raise ValueError(f"its format is {header['version']}, not {FORMAT_VERSION}")
            arrays = {name: stored[name] for name in ARRAY_NAMES if name in stored}
        group = kind(**arrays, evidence=header["evidence"] and Evidence(**header["evidence"]))
        if header["observations"] is None:
            return group
        actions = spaces.Discrete(group.n_actions, start=int(header["action_start"]))
        return group.bind(Layout(_space(header["observations"])), actions)
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    except _MALFORMED as error:
        raise InvalidInputError(f"{path} is not a group file this version reads: {error}") from None


def _outline(space: Any) -> dict[str, Any]:
    """Nesting, shapes and types, which is all that applying a group needs."""
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, _outline(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [_outline(part) for part in space.spaces]}
    return {"shape": [int(size) for size in space.shape], "dtype": space.dtype.name}


def _space(outline: dict[str, Any]) -> spaces.Space:
    if "dict" in outline:
        return spaces.Dict([(key, _space(part)) for key, part in outline["dict"]])
    if "tuple" in outline:
        return spaces.Tuple(map(_space, outline["tuple"]))
    return spaces.Box(0, 1, tuple(outline["shape"]), np.dtype(outline["dtype"]).type)
