"""Operators that work on each element by itself."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden.integers import shift_rounded
from weftcore.golden.operators import lanes
from weftcore.golden.operators.arguments import (
    BYTES,
    ELEMENTS,
    Operand,
    broadcast,
    check_agrees,
    operand_type,
    requantization_of,
    result_type,
    zero_point_of,
)
from weftcore.golden.operators.definition import Call, golden_operator
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.operators.scaling import requantized, saturate
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.quantization import Requantization, ScaledAdd


@golden_operator()
def add(
    x1: Any,
    x2: Any,
    *,
    out_dtype: DTypeLike | None = None,
    scaled: ScaledAdd | None = None,
) -> Call:
    """x1 + x2, with broadcasting. With `scaled`, each operand has its own scale and zero point.

    A plain sum wraps to `out_dtype`: by default the operands' type, or int32 if they differ.
    A sum of floats is rounded to their type, or to float32 if they differ.
    """
    if is_float(x1) or is_float(x2):
        return lanes.add(x1, x2, out_dtype, scaled)
    allowed, operands = ELEMENTS if scaled is None else BYTES, {"x1": x1, "x2": x2}
    types = [operand_type(name, x, allowed) for name, x in operands.items()]
    if broadcast(x1.shape, x2.shape) is None:
        raise Error(f"the shapes of x1, {x1.shape}, and x2, {x2.shape}, do not broadcast")
    if scaled is None:
        natural = types[0] if types[0] == types[1] else np.dtype(np.int32)
        dtype = natural if out_dtype is None else result_type(out_dtype)
        return Call(integer_sum, operands, dtype=dtype, scaled=None)
    if not isinstance(scaled, ScaledAdd):
        raise Error(f"scaled must be a wc.ScaledAdd, not {type(scaled).__name__}")
    for index, dtype in enumerate(types):
        zero_point_of(f"scaled.zero_points[{index}]", scaled.zero_points[index], dtype)
    check_agrees(out_dtype, "scaled", scaled.dtype)
    return Call(integer_sum, operands, dtype=scaled.dtype, scaled=scaled)


@golden_operator()
def requantize(
    x: Operand, requantization: Requantization, *, zero_point: int = 0, axis: int = -1
) -> Call:
    """Requantize the int32 difference x - `zero_point`. A scale per channel runs along `axis`."""
    zero = int(zero_point_of("zero_point", zero_point, operand_type("x", x, ELEMENTS)))
    shape, axis = x.shape or (1,), whole_number("axis", axis)
    if not -len(shape) <= axis < len(shape):
        raise Error(f"axis is {axis}, but x has the shape {x.shape}")
    checked = requantization_of("requantization", requantization, shape[axis])
    return Call(rescaled, {"x": x}, requantization=checked, input_zero=zero, axis=axis)


@golden_operator()
def clip(x: Operand, low: Any, high: Any) -> Call:
    """x held between two values of its type. None is no bound."""
    if is_float(x):
        return lanes.clip(x, low, high)
    bounds = Requantization(dtype=operand_type("x", x, ELEMENTS), low=low, high=high)
    return Call(rescaled, {"x": x}, requantization=bounds, input_zero=0, axis=-1)


@golden_operator()
def relu(x: Operand) -> Call:
    """max(x, 0). For x with a zero point, use `clip(x, zero_point, None)`."""
    return clip.call(x, 0, None)


def integer_sum(
    *operands: NDArray[Any], dtype: DTypeLike, scaled: ScaledAdd | None
) -> NDArray[Any]:
    first, second = (x.astype(np.int64) for x in operands)
    if scaled is None:
        return np.asarray(first + second).astype(dtype, order="C")
    first_weight, second_weight, shift = scaled.fixed_point()
    first_zero, second_zero = scaled.zero_points
    total = (first - first_zero) * first_weight + (second - second_zero) * second_weight
    return saturate(shift_rounded(total, shift), scaled)


def rescaled(
    x: NDArray[Any], *, requantization: Requantization, input_zero: int, axis: int
) -> NDArray[Any]:
    return requantized(x.astype(np.int64) - input_zero, requantization, axis)


def integer_product(
    *operands: NDArray[Any], zero_points: tuple[int, int], requantization: Requantization
) -> NDArray[Any]:
    first, second = (
        x.astype(np.int64) - zero for x, zero in zip(operands, zero_points, strict=True)
    )
    return requantized(first * second, requantization)


def looked_up(x: NDArray[Any], *, entries: NDArray[Any]) -> NDArray[Any]:
    """entries[..., x % 256]. Any axes before the last broadcast to x."""
    tables = np.broadcast_to(entries, (*x.shape, entries.shape[-1]))
    return np.take_along_axis(tables, x.astype(np.uint8)[..., None], -1)[..., 0]
