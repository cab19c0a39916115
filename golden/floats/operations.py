"""The operations on up to three operands, and the clamp."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.golden.floats.conversions import to_fp32
from weftcore.golden.floats.elements import Floats, each
from weftcore.golden.spec.commands import Operation


def operate(
    operation: Operation | str, a: ArrayLike, b: ArrayLike = 1.0, c: ArrayLike = -0.0
) -> Floats:
    """The first step of a float command."""
    operation, b, c = Operation.named(operation), to_fp32(b), to_fp32(c)
    if operation == Operation.MULTIPLY_SUBTRACT:
        operation, c = Operation.MULTIPLY_ADD, -c
    # A lone sum or product is rounded once by numpy too, and much sooner.
    if operation == Operation.MULTIPLY_ADD and _is(b, 1.0):
        return each(np.add, a, c)
    if operation == Operation.MULTIPLY_ADD and _is(c, -0.0):
        return each(np.multiply, a, b)
    return each(_OPERATIONS[operation], a, b, c)


def clamp(x: ArrayLike, low: ArrayLike = -math.inf, high: ArrayLike = math.inf) -> Floats:
    """MAX with `low`, then MIN with `high`."""
    if _is(to_fp32(low), -math.inf) and _is(to_fp32(high), math.inf):
        return each(np.asarray, x)
    return each(lambda x, low, high: _smaller(_larger(x, low), high), x, low, high)


def _is(operand: Floats, constant: float) -> bool:
    return operand.ndim == 0 and operand.tobytes() == struct.pack("=f", constant)


def _multiply_add(a: Floats, b: Floats, c: Floats) -> NDArray[np.float64]:
    """The product is exact in float64. The sum is rounded to odd there, which a later rounding to
    fewer bits cannot tell from the exact sum.
    """
    return add_to_odd(a.astype(np.float64) * b, c.astype(np.float64))


def add_to_odd(x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    """x + y, cut to a float64, whose last bit is set if that lost anything."""
    total = x + y
    taken = total - x
    lost = (x - (total - taken)) + (y - taken)
    patterns = total.view(np.int64)
    patterns -= lost * total < 0
    patterns |= np.abs(lost) > 0
    return total


def _floor(a: Floats, b: Floats, c: Floats) -> Floats:
    """Rounding to odd passes no whole number. Only from 2**24 on can the nearest lie above."""
    whole = np.floor(_multiply_add(a, b, c))
    nearest = whole.astype(np.float32)
    is_above = (nearest > whole) & (whole < 2.0**128)
    return np.where(is_above, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _larger(x: Floats, y: Floats) -> Floats:
    """Equal numbers differ at most in the sign of zero."""
    return np.where(x == y, (x.view(np.int32) & y.view(np.int32)).view(x.dtype), np.maximum(x, y))


def _smaller(x: Floats, y: Floats) -> Floats:
    return np.where(x == y, (x.view(np.int32) | y.view(np.int32)).view(x.dtype), np.minimum(x, y))


_OPERATIONS: dict[Operation, Callable[[Floats, Floats, Floats], NDArray[Any]]] = {
    Operation.MOVE: lambda a, b, c: a,
    Operation.MULTIPLY_ADD: _multiply_add,
    Operation.MAX: lambda a, b, c: _larger(a, c),
    Operation.MIN: lambda a, b, c: _smaller(a, c),
    Operation.LESS: lambda a, b, c: a < c,
    Operation.EQUAL: lambda a, b, c: a == c,
    Operation.SELECT: lambda a, b, c: np.where(b != 0, a, c),
    Operation.DIVIDE: lambda a, b, c: a / b,
    Operation.FLOOR: _floor,
}
