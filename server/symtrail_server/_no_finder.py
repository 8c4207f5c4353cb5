"""Holds the place of group inference until it is wired in."""

from types import SimpleNamespace
from typing import Any


class GroupFinder:
    due, nbytes = False, 0

    def __init__(self, *_: Any) -> None: ...
    def observe(self, *_: Any) -> None: ...
    def snapshot(self) -> None: ...
    def infer(self, _: Any) -> Any:
        return SimpleNamespace(group=None, reason="Groups are not inferred yet.")
