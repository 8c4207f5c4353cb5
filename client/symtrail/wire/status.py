"""The one table between errors and gRPC statuses."""

import grpc

from symtrail import errors

MAX_REQUEST_BYTES = 64 << 20

_STATUSES: dict[type[errors.SymtrailError], grpc.StatusCode] = {
    errors.InvalidInputError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.ConflictError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.ExpiredError: grpc.StatusCode.ABORTED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
    errors.AuthenticationError: grpc.StatusCode.UNAUTHENTICATED,
    errors.StorageError: grpc.StatusCode.DATA_LOSS,
}
_ERRORS = {status: error for error, status in _STATUSES.items()} | {
    grpc.StatusCode.DEADLINE_EXCEEDED: errors.UnavailableError,
    grpc.StatusCode.CANCELLED: errors.UnavailableError,  # what a stopping server answers
}


def status_of(error: errors.SymtrailError) -> grpc.StatusCode:
    matching = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return next(matching, grpc.StatusCode.UNKNOWN)


def error_of(failure: grpc.RpcError, address: str) -> errors.SymtrailError:
    kind, details = _ERRORS.get(failure.code(), errors.SymtrailError), failure.details() or ""
    if kind in (errors.UnavailableError, errors.SymtrailError):
        return kind(f"the symtrail server at {address} did not answer ({details})")
    return kind(details)
