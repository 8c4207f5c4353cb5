"""How the hot loops are compiled."""

import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])

# numba's cache notices changes to a kernel's own file only, not to what it takes from others. With
# this digest in their names, no kernel outlives an upgrade.
_SOURCES = zlib.crc32(
    b"".join(
        path.read_bytes()
        for part in ("jit.py", "counts/*.py", "pairs/*.py")
        for path in sorted(Path(__file__).parent.glob(part))
    )
)


def kernel(function: F) -> F:
    """Compiles `function` on first use. It releases the GIL, so calls on a server overlap."""
    function.__qualname__ += f"_{_SOURCES}"
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install with no home folder has nowhere to cache
        return numba.njit(**options)(function)


def inlined(function: F) -> F:
    """For a kernel's innermost helpers. They allocate nothing, and count no references."""
    return numba.njit(_nrt=False, forceinline=True, error_model="numpy")(function)


def constant(size: int, usual: tuple[int, ...]) -> tuple[int, ...]:
    """A kernel is compiled for each length of tuple, so `len(this) or size` unrolls its loops.

    Only the `usual` sizes get a kernel of their own; all others share one.
    """
    return (0,) * size if size in usual else ()


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts loading `array.flat[index]` into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        declared = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep, data
        return context.get_dummy_value()

    return numba.void(array, numba.intp), generate


@intrinsic(prefer_literal=True)
def registers(_: Any, count: Any) -> Any:
    """A pointer to `count` floats on the stack, which can live in registers as no array can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.DoubleType(), size=count.literal_value)

    return numba.types.CPointer(numba.float64)(count), generate


class _ExplainWait(event.Listener):
    explained = False

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__
        if not self.explained and module.startswith(__package__):
            self.explained = True
            logging.getLogger("symtrail").warning(
                "symtrail is compiling its kernels for this machine; later runs skip this wait"
            )

    def on_end(self, compilation: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _ExplainWait())
