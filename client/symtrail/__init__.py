"""Finds a reinforcement-learning task's symmetries and hands them to any Q-learner."""

from importlib import import_module
from types import ModuleType

from symtrail import envs
from symtrail.client import Client, connect
from symtrail.detector import Detector
from symtrail.errors import (
    AuthenticationError,
    ConflictError,
    ExpiredError,
    InvalidInputError,
    LimitError,
    MissingExtraError,
    NotFoundError,
    StorageError,
    SymtrailError,
    UnavailableError,
)
from symtrail.group import Check, Evidence, Group, Verdict
from symtrail.settings import Settings
from symtrail.values import Info, Pairs, Similarity, Visits

__all__ = [
    "AuthenticationError",
    "Check",
    "Client",
    "ConflictError",
    "Detector",
    "Evidence",
    "ExpiredError",
    "Group",
    "Info",
    "InvalidInputError",
    "LimitError",
    "MissingExtraError",
    "NotFoundError",
    "Pairs",
    "Settings",
    "Similarity",
    "StorageError",
    "SymtrailError",
    "UnavailableError",
    "Verdict",
    "Visits",
    "connect",
    "envs",
]


def __getattr__(name: str) -> ModuleType:
    """Parts that are slow to load, or need an extra, are imported when they are first used."""
    if name in ("agents", "files", "nn", "report", "sb3"):
        return import_module(f"symtrail.{name}")
    raise AttributeError(f"module 'symtrail' has no attribute {name!r}")
