"""Turns what a caller passed into a checked array, or says which step is wrong.

These run once per episode on short arrays, where NumPy's call overhead is the whole cost. So
each check first tries one cheap test that accepts, and only then looks for the culprit.
"""

from typing import Any, NoReturn

import numpy as np

from symtrail.errors import InvalidInputError

_INT64 = np.dtype(np.int64)
_UINT64 = np.dtype(np.uint64)
# By a float type's size: below this sum of squares every value fits it. NaN is not below.
_SAFE_SQUARES = {2: 1e9, 4: 1e76, 8: 1e300}


def refuse(field: str, values: np.ndarray, bad: np.ndarray, expected: str) -> NoReturn:
    """Raises for the first value that `bad` marks."""
    where = np.unravel_index(bad.argmax(), bad.shape)
    step, problem = int(where[0]), f"got {values[where]}, expected {expected}"
    error = InvalidInputError(f"{field} at step {step}: {problem}")
    error.culprit = field, step, problem
    raise error


def numbers(values: Any, field: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    """`values` as an array of real numbers with one entry of `shape` per step."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInputError(f"{field} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "iufb":
        raise InvalidInputError(f"{field} must hold real numbers, not {array.dtype}")
    if array.shape[1:] == shape if shape else array.ndim == 1:
        return array
    # Replay buffers keep scalars in a column of width one, and an empty list has no shape.
    if array.shape == (0,) or (not shape and array.shape[1:] == (1,)):
        return array.reshape(-1, *shape)
    expected = ", ".join(["steps", *map(str, shape)])
    raise InvalidInputError(f"{field} has shape {array.shape}, expected ({expected})")


def finite(array: np.ndarray, field: str, dtype: np.dtype) -> np.ndarray:
    """`array` as the float type `dtype`, with every value finite in it."""
    if array.dtype.kind == "f" and float(np.vdot(array, array)) < _SAFE_SQUARES[dtype.itemsize]:
        return array.astype(dtype, copy=False)
    with np.errstate(over="ignore"):
        rounded = array.astype(dtype, copy=False)
    bad = ~np.isfinite(rounded)
    if bad.any():
        refuse(field, array, bad, f"a finite {dtype}")
    return rounded


def whole(array: np.ndarray, field: str, low: Any, high: Any) -> np.ndarray:
    """Checks that `array` holds whole numbers from `low` to `high`, which may be arrays."""
    low, high = np.asarray(low), np.asarray(high)  # a plain int would be rounded to a float's type
    bad = (array < low) | (array > high)
    if array.dtype.kind == "f":
        bad |= array != np.rint(array)
    if bad.any():
        first = bad.argmax()
        low, high = (np.broadcast_to(bound, bad.shape).flat[first] for bound in (low, high))
        refuse(field, array, bad, f"a whole number from {low} to {high}")
    return array


def indices(values: Any, field: str, start: int, count: int) -> np.ndarray:
    """`values` as one int64 per step, each in `range(start, start + count)`."""
    if type(values) is np.ndarray and values.dtype is _INT64 and values.ndim == 1:
        array = values
    else:
        array = numbers(values, field)
        if array.dtype.kind not in "ib" and not (array.dtype.kind == "u" and array.itemsize < 8):
            return whole(array, field, start, start + count - 1).astype(_INT64)
        array = array.astype(_INT64, copy=False)
    # Negatives turn huge, so one bound tests both ends. argmax costs a tenth of max.
    unsigned = (array - start if start else array).view(_UINT64)
    if not len(array) or unsigned.item(unsigned.argmax()) < count:
        return array
    return whole(array, field, start, start + count - 1)


def type_range(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value of a boolean or integer type."""
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
