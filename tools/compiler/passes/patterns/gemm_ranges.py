"""Rewrites for GEMMs whose operands the engine's format would spoil."""

import math
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.dequantized import Dequantized, origin_of
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move.building import reshape
from weftcore.compiler.passes.precision import finite_sizes, fits_fp16
from weftcore.golden.spec.formats import FP32

# Scaled weights peak just below this power of two, the largest that FP16 has.
_SCALED_EXPONENT = 15
# So that the factor which undoes a scale is a normal float32.
_MOST_SHIFT = 126
_ALIKE = 2**8
_MOST_LANE_MACS = 1 << 20


def matmul_in_fp32(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Eleven bits are too few for a rotary embedding's angle, or an index. The lanes have 24."""
    if not isinstance(layer, MatMul):
        return None
    a, b, *bias = map(build.value, layer.inputs)
    shape = matcher.graph.shape(layer.output)
    if a.shape[-1] > 1 and math.prod(shape) * a.shape[-1] > _MOST_LANE_MACS:
        return None
    a, b = reshape(build, a, (*a.shape, 1)), reshape(build, b, (*b.shape[:-2], 1, *b.shape[-2:]))
    terms = apply_formula(build, "multiply", [a, b])
    y = reshape(build, apply_formula(build, "reduce_sum", [terms], axes=(-2,)), shape)
    return apply_formula(build, "add" if bias else "cast", [y, *bias])


def scaled_weights(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Powers of two bring constants into FP16's range, and the drain takes them off again."""
    if not isinstance(layer, Gemm) or not matcher.precision.loses_range(build.float_type):
        return None
    is_conv, inverses = isinstance(layer, Conv), list[Array]()
    operands = [build.value(name) for name in layer.inputs[:2]]
    for side, operand in enumerate(operands):
        if not isinstance(operand, GraphTensor) and not fits_fp16(operand, is_conv):
            sizes = finite_sizes(operand)
            peaks = sizes.max((1, 2, 3) if is_conv else -1 - side, keepdims=True)
            # One factor for all channels costs the drain nothing.
            if peaks.max() <= _ALIKE * peaks.min(where=peaks > 0, initial=np.inf):
                peaks = np.full((1,) * sizes.ndim, peaks.max())
            shifts = np.clip(_SCALED_EXPONENT - np.frexp(peaks)[1], -_MOST_SHIFT, _MOST_SHIFT)
            operands[side] = _shifted(operand, shifts)
            inverse = np.ldexp(np.float32(1), -shifts)
            inverses.append(inverse[..., 0] if is_conv and side else inverse)
    if not inverses:
        return None
    y = build.emit(layer, operands, np.float32)
    for inverse in inverses[:-1]:
        y = apply_formula(build, "multiply", [y, inverse])
    if len(layer.inputs) == 2:
        return apply_formula(build, "multiply", [y, inverses[-1]])
    bias = build.value(layer.inputs[2])
    bias = reshape(build, bias, (*bias.shape, 1, 1)) if is_conv else bias
    return apply_formula(build, "multiply_add", [y, inverses[-1], bias])


def _shifted(operand: Array | QuantizedWeights, shifts: Array) -> Any:
    """Quantized weights take the powers into their scales, if each of those needs only one."""
    if isinstance(operand, QuantizedWeights):
        is_by_output = shifts.shape[0 if operand.is_transposed else 1] == 1
        if is_by_output and set(operand.roundings) <= {FP32}:
            return operand.shifted(shifts)
    floats = np.ldexp(operand.astype(np.float32), shifts)
    if (origin := origin_of(operand)) and origin.is_per_channel:
        scales = np.ldexp(origin.scales.astype(np.float32), shifts)
        return Dequantized.of(floats, origin._replace(scales=scales))
    return floats
