"""How every actor is started and asked."""

from typing import Any

import ray

from symtrail.errors import SymtrailError, UnavailableError

NAMESPACE = "symtrail"
# Holding a sliver of a node's resource ties an actor to that node, and takes no room from others.
SLIVER = 0.001
CALL_SECONDS = 20.0

_THREADS = 64


def named(kind: type, name: str, resource: str, *arguments: Any) -> Any:
    """The actor of that name, which is started if there is none, and outlives its callers."""
    options: dict[str, Any] = {
        "lifetime": "detached",
        "max_restarts": -1,
        "max_concurrency": _THREADS,
    }
    actor: Any = ray.remote(num_cpus=0, resources={resource: SLIVER}, **options)(kind)
    return actor.options(name=name, namespace=NAMESPACE, get_if_exists=True).remote(*arguments)


def answer(call: Any, whom: str, seconds: float = CALL_SECONDS) -> Any:
    """A call's result, or its error as the engine raised it."""
    try:
        return ray.get(call, timeout=seconds)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, SymtrailError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise UnavailableError(f"{whom} is away or restarting ({type(error).__name__})") from None
