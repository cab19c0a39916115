"""Between floats and integers."""

import math
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from weftcore.compiler.ir import Array, GraphTensor, Shape
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ops.elementwise.integers import Add, Requantize
from weftcore.frontend.node import Node
from weftcore.frontend.operands import axis_of, constant, finite
from weftcore.frontend.operators import float_quantization
from weftcore.frontend.operators.arithmetic import converted
from weftcore.frontend.operators.quantized_weights import in_blocks
from weftcore.frontend.values import (
    FLOAT_TYPES,
    QUANTIZED_TYPES,
    QuantParams,
    Scaled,
    Unrounded,
    Value,
    as_constant,
    to_integers,
)
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Formula, Input, table
from weftcore.golden.spec.quantization import Requantization

_FOUR_BIT = {"int4": np.int8, "uint4": np.uint8}
_SCALE_OF_ZEROS = 2**-10
_FINEST_FP16_SCALE = 2**-20
_INT32_BITS = 30
_MOST_FRACTION_BITS = 22


def quantize_linear(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    dtype, axis = _type_attribute(node, "output_dtype"), node.get("axis", 1)
    if dtype is not None and zero is not None and zero.dtype != dtype:
        raise Error(f"its output_dtype is {dtype}, but its zero point is {zero.dtype}")
    if node.get("block_size"):
        scale, zero = _unblocked(node, x, scale, zero)
    if (precision := _type_attribute(node, "precision")) is not None:
        if precision != FLOAT32:
            raise Error(f"its precision is {precision}, and the device divides in float32")
        scale = converted(node, scale, FLOAT32)
    return quantize(node, x, scale, zero, np.dtype(np.uint8) if dtype is None else dtype, axis)


def dequantize_linear(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    stated = _type_attribute(node, "output_dtype")
    if block := node.get("block_size"):
        if isinstance(x, np.ndarray) and x.dtype in float_quantization.FORMATS:
            floats = dequantize(node, x, *_unblocked(node, x, scale, zero), node.get("axis", 1))
            return float_quantization.in_blocks(floats, scale, block)
        if stated in (None, scale.dtype, FLOAT32) and _are_blocked_weights(x, scale, zero):
            parts = (
                constant(x, "x"),
                constant(scale, "scale"),
                np.asarray(0 if zero is None else zero),
            )
            return in_blocks(node, *parts, node.axis(x, 1), block)
        scale, zero = _unblocked(node, x, scale, zero)
    if stated is None or stated == scale.dtype:
        return dequantize(node, x, scale, zero, node.get("axis", 1))
    y = dequantize(node, x, converted(node, scale, FLOAT32), zero, node.get("axis", 1))
    return y if stated == FLOAT32 else converted(node, y, stated)


def _are_blocked_weights(x: Value, scale: Value, zero: Value | None) -> bool:
    if not all(isinstance(each, np.ndarray | None) for each in (x, scale, zero)):
        return False
    is_matrix = len(x.shape) == 2 and x.dtype.name in (*BYTES, *_FOUR_BIT)
    is_sound = np.isfinite(constant(scale, "scale")).all() and (
        zero is None or zero.dtype == x.dtype
    )
    return is_matrix and bool(is_sound)


def dynamic_quantize_linear(node: Node, x: Value) -> tuple[Value, Value, Value]:
    x, axes = node.plain(x), range(len(x.shape))
    scale = node.reduce("dynamic_scale", [x], axes)
    zero = node.reduce("dynamic_zero", [x, scale], axes, dtype=np.uint8)
    integers = node.lanes("quantize", [x, scale, zero], np.uint8)
    return integers, node.reshape(scale, ()), node.reshape(zero, ())


def dequantize(node: Node, x: Value, scale: Value, zero: Value | None, axis: int = 1) -> Value:
    if isinstance(x, Scaled | Unrounded) or x.dtype.name in FLOAT_TYPES:
        raise Error("it takes integers, and is given floats")
    if zero is not None and zero.dtype != x.dtype:
        raise Error(f"its zero point is {zero.dtype}, but the tensor is {x.dtype}")
    scale, zero = _parameters(node, x, scale, zero, axis)
    if x.dtype in float_quantization.FORMATS:
        return float_quantization.dequantize(node, x, scale, zero)
    if not (isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray)):
        return node.lanes("dequantize", [x, scale, zero])
    if isinstance(x, np.ndarray) and x.dtype.name in _FOUR_BIT:
        x = x.astype(_FOUR_BIT[x.dtype.name])
    if x.dtype.name in QUANTIZED_TYPES and max(scale.shape, default=1) == scale.size:
        return with_positive_scales(Scaled(x, scale, zero.astype(np.int64)))
    if isinstance(x, np.ndarray):
        return np.asarray((x.astype(np.float64) - zero) * scale, np.float32)
    return node.lanes("dequantize", [x, scale, zero])


def quantize(
    node: Node, x: Value, scale: Value, zero: Value | None, unstated: np.dtype[Any], axis: int = 1
) -> GraphTensor | Array:
    """The zero point gives the type; without one it is `unstated`."""
    dtype = unstated if zero is None else zero.dtype
    if format := float_quantization.FORMATS.get(dtype):
        parameters = _parameters(node, x, scale, zero, axis)
        return float_quantization.quantize(node, x, *parameters, format)
    is_constant = as_constant(x) is not None
    if dtype.name not in ((*QUANTIZED_TYPES, *_FOUR_BIT) if is_constant else BYTES):
        raise Error(f"the device quantizes to int8, uint8, E4M3FN or E5M2, not {dtype}")
    scale, zero = _parameters(node, x, scale, zero, axis)
    if isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray):
        if is_constant:
            limits = ml_dtypes.iinfo(dtype)
            # Any integer will do where the scale is 0, and 0 / 0 gives none.
            scale = np.where(scale == 0, np.ones_like(scale), scale)
            steps = to_integers(finite(x, "input"), scale, zero, limits.min, limits.max)
            return steps.astype(dtype)
        if not scale.ndim:
            return rounded(node, x, QuantParams.whole(scale.flat[0], int(zero), dtype))
    return node.lanes("quantize", [x, scale, zero], dtype)


def rounded(node: Node, x: Value, qparams: QuantParams) -> GraphTensor:
    """Floats quantized, by as few layers as that takes."""
    if isinstance(x, Unrounded):
        return x.rounded(qparams)
    if not is_float(x):
        raise Error("it takes floats, and is given integers")
    if isinstance(x, np.ndarray):
        x = qparams.scaled(qparams.round(x))
    if not isinstance(x, Scaled) or np.ptp(x.zero) or _is_cast_off_grid(x, qparams):
        steps = table.quantize(Input(0), float(qparams.scale), float(qparams.zero))
        bounded = replace(steps, low=float(qparams.low), high=float(qparams.high))
        constants = {"zero": qparams.zero, "low": qparams.low, "high": qparams.high}
        formula = Formula("quantize", 1, bounded)
        return node.lanes(formula, [x], qparams.dtype, scale=float(qparams.scale), **constants)
    zero, integers = int(x.zero.flat[0]), x.integers
    own = None if x.scale.ndim else QuantParams.whole(x.scale.flat[0], zero, integers.dtype)
    if qparams == own and isinstance(integers, GraphTensor):
        return integers
    return _requantized(node, x, qparams.requantization(x.scale.squeeze()), qparams.dtype)


def _is_cast_off_grid(x: Scaled, qparams: QuantParams) -> bool:
    """At its own scale, a byte comes back from FP16 as it was."""
    return bool(x.casts) and (x.scale != qparams.scale).any()


def cast_in_place(x: Scaled, dtype: np.dtype[Any]) -> Scaled | None:
    """The integers stay through a cast to or from FP16 that moves none by much of its step."""
    if isinstance(x.integers, np.ndarray):
        peak = abs(x.floats(x.integers)).max(initial=0)
    elif x.integers.dtype.name in BYTES:
        peak = 255 * float(x.scale.max())
    else:
        return None
    is_fine = x.integers.dtype.name in BYTES and x.scale.max() < _FINEST_FP16_SCALE
    if dtype == np.float16 and not is_fine and peak <= np.finfo(np.float16).max:
        return replace(x, casts=(*x.casts, dtype))
    return replace(x, casts=(*x.casts, dtype)) if dtype == FLOAT32 and x.casts else None


def clipped(node: Node, x: GraphTensor | Array, qparams: QuantParams) -> GraphTensor:
    """Integers that have this scale and zero point already, clipped to the bounds."""
    return rounded(node, qparams.scaled(x), qparams)


def plus_constant(
    node: Node, x: Scaled, constant: Array, peak: int, qparams: QuantParams | None = None
) -> Scaled:
    """x + constant on the integer lanes, with the spare bits of int32.

    x is at most `peak` steps from its zero point, which it has only one of. With the `qparams`
    by which the sum will be quantized, the constant may have any size.
    """
    scale = x.scale.astype(np.float64)
    steps = constant.astype(np.float64) / scale
    if qparams:
        # Beyond this, the sum saturates whatever x is.
        reach = peak + 256 * float(qparams.scale) / scale
        steps = np.clip(steps, -reach, reach)
    # With a scale for each channel, each has as many bits as its own constant leaves it.
    others = tuple(own for own in range(steps.ndim) if not scale.ndim or own != x.axis)
    sizes = peak + 1 + abs(steps).max(others).reshape(scale.shape)
    gain = 2 ** np.minimum(_INT32_BITS - np.ceil(np.log2(sizes)), _MOST_FRACTION_BITS)
    finer = _requantized(node, x, Requantization(gain.squeeze(), 0, np.int32), np.int32)
    addend = np.asarray(np.rint(steps * gain), np.int32)
    total = node.emit(Add, [finer, addend], np.int32)
    return Scaled(total, np.asarray(scale / gain), np.zeros(scale.shape, np.int64))


def _requantized(node: Node, x: Scaled, how: Requantization, dtype: DTypeLike) -> GraphTensor:
    fields = {"requantization": how, "input_zero": int(x.zero.flat[0]), "axis": x.axis}
    return node.emit(Requantize, [x.integers], dtype, **fields)


def _type_attribute(node: Node, name: str) -> np.dtype[Any] | None:
    return ir.DataType(code).numpy() if (code := node.get(name)) else None


def with_positive_scales(x: Scaled) -> Scaled:
    """The same floats in a form that requantizes. A constant's scale may be negative or 0."""
    if isinstance(x.integers, GraphTensor) or (x.scale > 0).all():
        return x
    # Inverting the bits of both negates their difference, and cannot overflow.
    is_negative, zero = x.scale < 0, x.zero.astype(x.integers.dtype)
    zero = np.where(is_negative, ~zero, zero)
    integers = np.where(x.scale == 0, zero, np.where(is_negative, ~x.integers, x.integers))
    # Zeros are zeros at any scale. A fine one keeps their channel's bias exact.
    sizes = abs(x.scale)
    finest = sizes.min(where=sizes > 0, initial=_SCALE_OF_ZEROS)
    return Scaled(integers, np.where(sizes > 0, sizes, finest), zero.astype(np.int64))


def _parameters(
    node: Node, x: Value, scale: Value, zero: Value | None, axis: int
) -> tuple[Value, Value]:
    """A scale and a zero point that broadcast to x. Constant ones have one shape."""
    shape = x.shape
    zero = np.zeros((), np.int32) if zero is None else zero
    sizes = math.prod(scale.shape), math.prod(zero.shape)
    layout: Shape = ()
    if set(sizes) != {1}:
        axis = axis_of(axis, len(shape))
        layout = tuple(size if index == axis else 1 for index, size in enumerate(shape))
        if scale.shape == shape:
            layout = shape
        if not set(sizes) <= {1, math.prod(layout)}:
            raise Error(
                f"{sizes[0]} scales and {sizes[1]} zero points do not fit "
                f"axis {axis} of {list(shape)}"
            )
    scale, zero = (
        node.reshape(p, layout if size > 1 else ())
        for p, size in zip((scale, zero), sizes, strict=True)
    )
    scales, zeros = as_constant(scale), as_constant(zero)
    if scales is not None:
        scale = scales = scales if scales.dtype.kind == "f" else scales.astype(np.float32)
        if (wrong := ~np.isfinite(scales)).any():
            raise Error(f"its scale must be finite, not {scales[wrong].flat[0]}")
        if as_constant(x) is None and (scales <= 0).any():
            raise Error(f"the scale of an activation must be above 0, not {scales.min()}")
    if scales is None or zeros is None:
        return scale, zero
    scales, zeros = np.broadcast_arrays(scales, zeros.astype(np.float64))
    return scales, zeros


def _unblocked(
    node: Node, x: Value, scale: Value, zero: Value | None
) -> tuple[Value, Value | None]:
    """One scale and zero point for each element."""
    axis, block = node.axis(x, 1), node.attributes["block_size"]
    if block < 1:
        raise Error(f"its block_size must be at least 1, not {block}")
    count = -(-x.shape[axis] // block)
    for name, given in ("scales", scale), ("zero points", zero):
        if given is not None and given.shape[axis : axis + 1] != (count,):
            raise Error(
                f"{list(x.shape)} in blocks of {block} needs {count} {name} along axis {axis}, "
                f"not the shape {list(given.shape)}"
            )
    blocks = np.arange(x.shape[axis]) // block
    zero = None if zero is None else node.pick(zero, {axis: blocks})
    return node.pick(scale, {axis: blocks}), zero
