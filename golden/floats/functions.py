"""The functions of the float lanes, as golden/spec/functions.py defines them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.golden.floats.elements import Floats, each
from weftcore.golden.spec.commands import Function
from weftcore.golden.spec.formats import FP32
from weftcore.golden.spec.functions import (
    BEND_BITS,
    FLUSHING,
    LINEAR,
    LOG2_E,
    LOG2_E_BITS,
    OFFSET_BITS,
    POSITION_BITS,
    SATURATION,
    SLOPE_SHIFT,
    SQUARE_BITS,
    SUM_BITS,
    table,
)

_Integers = NDArray[np.int64]


def apply(function: Function | str, x: ArrayLike) -> Floats:
    """The second step of a float command."""
    function = Function.named(function)
    compute = _FUNCTIONS[function]
    if function in FLUSHING:
        return each(lambda x: _flushed(compute(_flushed(x))), x)
    return each(compute, x)


def _flushed(x: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.abs(x) < np.finfo(np.float32).smallest_normal, x * 0, x)


def _exp(x: Floats) -> NDArray[Any]:
    is_inside = np.abs(x) < 2 ** SATURATION[Function.EXP]
    significand, exponent = _split(x, is_inside)
    shift = FP32.fraction_bits + LOG2_E_BITS - POSITION_BITS - exponent
    t = significand * LOG2_E >> np.minimum(shift, 63)
    return _power_of_two(Function.EXP, np.where(x < 0, -t, t), x, is_inside)


def _ex2(x: Floats) -> NDArray[Any]:
    is_inside = np.abs(x) < 2 ** SATURATION[Function.EX2]
    t = (np.where(is_inside, x, 0) * (1 << FP32.fraction_bits)).astype(np.int64)
    t -= (t < 0) & (t % (1 << FP32.fraction_bits) != 0)
    return _power_of_two(Function.EX2, t << POSITION_BITS - FP32.fraction_bits, x, is_inside)


def _power_of_two(
    function: Function, t: _Integers, x: Floats, is_inside: NDArray[np.bool_]
) -> NDArray[Any]:
    y = _look_up(function, 0, t & (1 << POSITION_BITS) - 1, t >> POSITION_BITS)
    return np.where(is_inside, y, np.maximum(x * np.inf, 0))


def _reciprocal(function: Function, x: Floats) -> NDArray[Any]:
    is_inside = np.isfinite(x) & (x != 0)
    significand, exponent = _split(x, is_inside)
    y = _look_up(function, 0, _position(significand), -exponent)
    return np.where(is_inside, np.copysign(y, x), 1 / x)


def _inverse_root(function: Function, x: Floats) -> NDArray[Any]:
    is_inside = np.isfinite(x) & (x > 0)
    significand, exponent = _split(x, is_inside)
    curve, position = exponent & 1, _position(significand)
    y = _look_up(function, curve, position, -(exponent >> 1))
    is_power_of_four = curve | position == 0
    return np.where(is_inside & ~is_power_of_four, y, 1 / np.sqrt(x))


def _odd(function: Function, x: Floats) -> NDArray[Any]:
    is_inside = (np.abs(x) < 2 ** SATURATION[function]) & (x != 0)
    significand, exponent = _split(x, is_inside)
    curve, scale = np.maximum(exponent - LINEAR, 0), np.minimum(exponent, 0)
    y = _look_up(function, curve, _position(significand), scale)
    return np.copysign(np.where(is_inside, y, np.sign(x)), x)


def _split(x: Floats, is_inside: NDArray[np.bool_]) -> tuple[_Integers, _Integers]:
    """The normalised significand of |x| and its exponent; those of 1 where the table has no say."""
    mantissa, exponent = np.frexp(np.where(is_inside, np.abs(x), 1))
    return (mantissa * (2 << FP32.fraction_bits)).astype(np.int64), exponent.astype(np.int64) - 1


def _position(significand: _Integers) -> _Integers:
    return significand - (1 << FP32.fraction_bits) << POSITION_BITS - FP32.fraction_bits


def _look_up(
    function: Function, curve: _Integers | int, position: _Integers, scale: _Integers
) -> NDArray[np.float64]:
    own = table(function)
    index_bits = own.index_bits
    below = POSITION_BITS - index_bits
    index = curve << index_bits | position >> below
    offset = (position & (1 << below) - 1) << OFFSET_BITS - below
    value, slope, bend = (column[index] for column in _columns(function))
    if own.is_gpus:
        value += bend * _truncated_squares()[offset >> OFFSET_BITS - SQUARE_BITS]
    else:
        slope += bend * (offset >> OFFSET_BITS - BEND_BITS) >> BEND_BITS
    value += slope * offset >> SLOPE_SHIFT
    value >>= SUM_BITS - own.value_bits
    return np.ldexp(value.astype(np.float64), (scale - own.value_bits).astype(np.int32))


@cache
def _truncated_squares() -> _Integers:
    k = np.arange(1 << SQUARE_BITS, dtype=np.int64)
    rows = [(k >> bit & 1) * (k >> SQUARE_BITS + 1 - bit) for bit in range(SQUARE_BITS)]
    return np.sum(rows, axis=0) >> 1


@cache
def _columns(function: Function) -> _Integers:
    return np.array(table(function).segments, np.int64).T.copy()


_FUNCTIONS: dict[Function, Callable[[Floats], NDArray[Any]]] = {
    Function.NONE: np.asarray,
    Function.EXP: _exp,
    Function.RECIPROCAL: partial(_reciprocal, Function.RECIPROCAL),
    Function.INVERSE_ROOT: partial(_inverse_root, Function.INVERSE_ROOT),
    Function.ERF: partial(_odd, Function.ERF),
    Function.TANH: partial(_odd, Function.TANH),
    Function.EX2: _ex2,
    Function.RCP: partial(_reciprocal, Function.RCP),
    Function.RSQRT: partial(_inverse_root, Function.RSQRT),
    Function.RSQRT_SUBNORMAL: partial(_inverse_root, Function.RSQRT),
}
