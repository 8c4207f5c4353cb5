"""Detectors spread over a Ray cluster. Ray places, names and restarts the actors."""

from symtrail.errors import MissingExtraError

try:
    import ray  # noqa: F401
except ImportError:
    raise MissingExtraError("Serving on Ray", "ray") from None

from symtrail_server.cluster.pool import RayPool

__all__ = ["RayPool"]
