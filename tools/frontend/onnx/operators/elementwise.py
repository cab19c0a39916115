"""Sums, and the activations that only clip: on the integer lanes if the model is quantized."""

import math
from dataclasses import replace

import numpy as np

from weftcore.compiler.ir import GraphTensor
from weftcore.compiler.ops.elementwise.integers import Add
from weftcore.frontend.node import Node
from weftcore.frontend.operands import broadcast, constant, per_tensor
from weftcore.frontend.operators.arithmetic import arithmetic
from weftcore.frontend.operators.quantization import clipped, plus_constant, rounded
from weftcore.frontend.values import (
    QUANTIZED_TYPES,
    QuantParams,
    Scaled,
    Unrounded,
    Value,
    as_constant,
    settled,
)
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.quantization import ScaledAdd


def add(node: Node, a: Value, b: Value) -> Value:
    shape = broadcast(a.shape, b.shape)
    if as_constant(a) is not None:
        a, b = b, a
    if a.dtype.name in QUANTIZED_TYPES and isinstance(a, GraphTensor):
        if not isinstance(b, GraphTensor | np.ndarray) or a.dtype != b.dtype:
            raise Error("its inputs must be of one type")
        return node.emit(Add, [a, b])
    offset = as_constant(b)
    if isinstance(a, GraphTensor) or (offset is not None and not np.isfinite(offset).all()):
        return arithmetic(node, "add", a, b)
    if isinstance(a, Unrounded) and a.plus and shape == a.shape and offset is not None:
        return a.plus(offset.astype(np.float64))
    first = per_tensor(a)
    if first is None:
        return arithmetic(node, "add", a, b)

    def quantized(qparams: QuantParams) -> GraphTensor:
        if isinstance(b, np.ndarray):
            return rounded(node, plus_constant(node, first, b, 255, qparams), qparams)
        if (second := per_tensor(b)) is None:
            return rounded(node, total.exact(), qparams)
        scaled = ScaledAdd(
            (float(first.scale) / float(qparams.scale), float(second.scale) / float(qparams.scale)),
            (int(first.zero), int(second.zero)),
            qparams.zero,
            qparams.dtype,
            qparams.low,
            qparams.high,
        )
        return node.emit(Add, [first.integers, second.integers], qparams.dtype, scaled=scaled)

    total = Unrounded(shape, quantized, lambda: node.lanes("add", [a, b]))
    return total


def multiply(node: Node, a: Value, b: Value) -> Value:
    """A quantized constant keeps its integers, for the pass that finds products of bytes."""
    x, fixed = map(per_tensor, (b, a) if as_constant(a) is not None else (a, b))
    is_array = fixed and isinstance(fixed.integers, np.ndarray) and fixed.integers.size > 1
    if x and fixed and is_array and isinstance(x.integers, GraphTensor) and not fixed.casts:
        zero = fixed.zero.astype(np.float32)
        a, b = x, node.lanes("dequantize", [fixed.integers, fixed.scale, zero])
    return arithmetic(node, "multiply", a, b)


def relu(node: Node, x: Value) -> Value:
    return _bounded(node, x, 0.0, math.inf)


def clip(node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    if any(bound is not None and as_constant(bound) is None for bound in (low, high)):
        x = x if low is None else arithmetic(node, "maximum", x, low)
        return x if high is None else arithmetic(node, "minimum", x, high)
    least = node.get("min", -math.inf) if low is None else constant(low, "minimum").item()
    most = node.get("max", math.inf) if high is None else constant(high, "maximum").item()
    if math.isnan(least) or math.isnan(most):
        raise Error("its bounds must be numbers, not NaN")
    return _bounded(node, x, min(least, most), most)


def _bounded(node: Node, x: Value, low: float, high: float) -> Value:
    def on_the_lanes() -> GraphTensor:
        dtype = np.float32 if is_float(x) else x.dtype
        return node.lanes("clip", [x], dtype, low=float(low), high=float(high))

    if isinstance(x, GraphTensor | np.ndarray):
        if x.dtype.name not in QUANTIZED_TYPES:
            return on_the_lanes()
        return clipped(node, x, QuantParams.whole(np.float64(1), 0, x.dtype).after_clip(low, high))

    def exact() -> Scaled | GraphTensor:
        """A ReLU clips integers at one of their steps. Other bounds may lie between two."""
        source = settled(x)
        if not isinstance(source, Scaled) or np.ptp(source.zero) or low != 0 or high != math.inf:
            return on_the_lanes()
        qparams = QuantParams.whole(np.float64(1), int(source.zero.flat[0]), source.integers.dtype)
        return replace(
            source, integers=clipped(node, source.integers, qparams.after_clip(low, high))
        )

    return Unrounded(
        x.shape, lambda qparams: rounded(node, x, qparams.after_clip(low, high)), exact
    )
