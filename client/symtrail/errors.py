"""Errors. A call raises the same class whether the engine is embedded or remote."""


class SymtrailError(Exception):
    """Base of all errors."""


class InvalidInputError(SymtrailError, ValueError):
    """An argument is malformed. Nothing from the call was applied."""

    culprit: tuple[str, int, str] | None = None
    """For a bad value: its field, its position and its fault, so that a batch can say more."""


class NotFoundError(SymtrailError):
    """No detector has that name."""


class ConflictError(SymtrailError):
    """The request disagrees with the spaces or settings that a detector already has."""


class LimitError(SymtrailError):
    """The request is past a stated limit, which the message names."""


class ExpiredError(SymtrailError):
    """A pair listing outlived its revision and must start again."""


class UnavailableError(SymtrailError):
    """The server could not be reached, or did not answer in time."""


class AuthenticationError(SymtrailError):
    """The server refused the credentials."""


class StorageError(SymtrailError):
    """A detector's file could not be read or written."""


class MissingExtraError(SymtrailError, ImportError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra: "
            f'run pip install ".[{extra}]" in the symtrail checkout'
        )
