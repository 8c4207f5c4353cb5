"""Streams that carry one request and its reply at a time, in two thirds of a call's time."""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import grpc

# A stream has one deadline for all its replies, and holds a thread of the server's. So each is
# used briefly, and then left to end.
_USE_SECONDS, _USE_SHARE_OF_TIMEOUT = 1.0, 0.25
_REST_SECONDS = 5.0
# A plain call may get through where a stream does not, as when the server has no room for one.
_NO_STREAM = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.CANCELLED


class Lines:
    """Safe across threads: each caller has a stream to itself while it waits."""

    def __init__(self, method: Callable, timeout: float, metadata: Any) -> None:
        self._method, self._timeout, self._metadata = method, timeout, metadata
        self._use_seconds = min(_USE_SECONDS, _USE_SHARE_OF_TIMEOUT * timeout)
        self._idle: list[tuple[float, queue.SimpleQueue, Any]] = []
        self._resting_until = 0.0

    def exchange(self, request: Any) -> Any:
        """The reply, or None if a plain call should be made instead. Raises `grpc.RpcError`."""
        now = time.monotonic()
        if now < self._resting_until:
            return None
        line = _, requests, replies = self._line(now)
        try:
            requests.put(request)
            reply = next(replies, None)
        except BaseException as error:
            requests.put(None)
            replies.cancel()
            if isinstance(error, grpc.RpcError) and error.code() in _NO_STREAM:
                self._resting_until = now + _REST_SECONDS
                return None
            raise
        if reply is not None:
            self._idle.append(line)
        return reply

    def _line(self, now: float) -> tuple[float, queue.SimpleQueue, Any]:
        with suppress(IndexError):
            while True:
                line = expiry, requests, _ = self._idle.pop()
                if now < expiry:
                    return line
                requests.put(None)
        requests, expiry = queue.SimpleQueue(), now + self._use_seconds
        timeout = self._timeout + self._use_seconds
        sent = _until(expiry + self._use_seconds, requests)
        return expiry, requests, self._method(sent, timeout=timeout, metadata=self._metadata)


def _until(end: float, requests: queue.SimpleQueue) -> Iterator:
    with suppress(queue.Empty):
        while (request := requests.get(timeout=max(end - time.monotonic(), 0))) is not None:
            yield request
