"""Convolutions and matmuls: in integers where both operands are quantized, and else in floats."""

import math
from dataclasses import replace

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor, Shape
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.dynamic_gemm import DynamicGemm
from weftcore.compiler.ops.matmul import MatMul
from weftcore.frontend.node import Node
from weftcore.frontend.operands import broadcast, eight_bit, finite, per_tensor
from weftcore.frontend.operators.arithmetic import Importer
from weftcore.frontend.operators.quantization import with_positive_scales
from weftcore.frontend.operators.quantized_gemm import GemmLayer, QuantizedGemm
from weftcore.frontend.operators.quantized_weights import by_columns
from weftcore.frontend.operators.windows import check_filters, sliding
from weftcore.frontend.values import Scaled, Value, as_constant, scalar
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

# Those of the input and the weights, for the operators that multiply plain integers into int32.
ZeroPoints = tuple[Value | None, Value | None]


def conv(
    node: Node, x: Value, w: Value, bias: Value | None = None, *, zeros: ZeroPoints | None = None
) -> Value:
    groups = node.get("group", 1)
    slide = sliding(node, x.shape, w.shape[2:])
    check_filters(node, x.shape, w.shape)
    channels = w.shape[0]
    if bias is not None and bias.shape != (channels,):
        raise Error(f"a bias of shape {list(bias.shape)} does not fit {channels} channels")
    if 0 in (*x.shape, *w.shape):
        column = None if bias is None else node.reshape(bias, (channels, *[1] * slide.rank))
        return _empty_sum(node, x, slide.onnx_result(channels), column)
    x, w = node.reshape(x, slide.image), node.reshape(w, (*w.shape[:2], *slide.window.kernel))
    layer = GemmLayer(Conv, slide.result(channels), {"window": slide.window, "groups": groups})
    y = _in_integers(node, layer, x, w, zeros) if zeros else _multiplied(node, layer, x, w, bias)
    return node.reshape(y, slide.onnx_result(channels))


def matmul(node: Node, a: Value, b: Value, *, zeros: ZeroPoints | None = None) -> Value:
    # As in numpy, a vector is a row on the left and a column on the right.
    rows, columns = a.shape[-2:-1], b.shape[-1:] if len(b.shape) > 1 else ()
    a = a if rows else node.reshape(a, (1, *a.shape))
    b = b if columns else node.reshape(b, (*b.shape, 1))
    layer = _matmul_layer(a, b)
    shape = (*layer.shape[:-2], *rows, *columns)
    if 0 in (*a.shape, *b.shape):
        return _empty_sum(node, a, shape)
    y = _in_integers(node, layer, a, b, zeros) if zeros else _multiplied(node, layer, a, b, None)
    return node.reshape(y, shape)


def on_integers(operator: Importer) -> Importer:
    """For a convolution or a matmul that is given plain integers and their zero points."""
    return lambda node, x, w, x_zero=None, w_zero=None: operator(node, x, w, zeros=(x_zero, w_zero))


def gemm(node: Node, a: Value, b: Value, c: Value | None = None) -> Value:
    rank = len(a.shape)
    if rank == 0 or len(b.shape) != 2:
        raise Error(f"the shapes {list(a.shape)} and {list(b.shape)} do not multiply")
    if rank == 1:
        row = node.reshape(a, (*a.shape, 1) if node.get("transA") else (1, *a.shape))
        y = gemm(node, row, b, c)
        return node.reshape(y, y.shape[1:])
    left = node.transpose(a, (*range(rank - 2), rank - 1, rank - 2)) if node.get("transA") else a
    right = node.transpose(b, (1, 0)) if node.get("transB") else b
    layer = _matmul_layer(left, right)
    alpha, beta = (float(finite(scalar(node.get(key, 1)), key)) for key in ("alpha", "beta"))
    if c is not None and broadcast(c.shape, layer.shape) != layer.shape:
        raise Error(f"a bias of shape {list(c.shape)} does not fit the result {list(layer.shape)}")
    if beta == 0:
        c = None
    elif c is not None and beta != 1:
        is_constant = as_constant(c) is not None
        c = np.asarray(_floats(c) * beta) if is_constant else node.times(c, beta)
    if 0 in (*a.shape, *b.shape):
        return _empty_sum(node, a, layer.shape, c)
    if alpha == 1:
        return _multiplied(node, layer, left, right, c)
    if (weights := _scaled_by(right, alpha)) and per_tensor(left):
        return _multiplied(node, layer, left, weights, c)
    y = node.times(_multiplied(node, layer, left, right, None), alpha)
    return node.plus(y, c)


def _multiplied(node: Node, layer: GemmLayer, x: Value, w: Value, bias: Value | None) -> Value:
    if not (is_float(x) and is_float(w)):
        raise Error(f"it takes floats, not {x.dtype} and {w.dtype}")
    is_constant = bias is None or as_constant(bias) is not None
    weights = eight_bit(w)
    if is_constant and weights and (image := per_tensor(x)):
        floats = None if bias is None else _floats(bias)
        # The weights need one scale, or one per output channel.
        if not weights.scale.ndim or weights.scale.shape[layer.weight_axis] > 1:
            return QuantizedGemm(node, layer, image, weights, floats).value()
    w = node.plain(w) if isinstance(w, Scaled) and w.casts else w
    w = by_columns(node, w) if layer.kind is MatMul and as_constant(x) is None else w
    operands = [node.plain(value) for value in (x, w, bias) if value is not None]
    if is_constant or bias is None:
        return node.emit(layer.kind, operands, np.float32, **layer.fields)
    y = node.emit(layer.kind, operands[:2], np.float32, **layer.fields)
    return node.plus(y, node.reshape(bias, (layer.shape[1], 1, 1)) if layer.kind is Conv else bias)


def _in_integers(node: Node, layer: GemmLayer, x: Value, w: Value, zeros: ZeroPoints) -> Value:
    x_zero = _zero_point(node, x, zeros[0], 1)
    w_zero = _zero_point(node, w, zeros[1], layer.shape[layer.channel_axis])
    operands = [node.plain(value) for value in (x, w, x_zero, w_zero)]
    if isinstance(x_zero, np.ndarray) and isinstance(w_zero, np.ndarray):
        fixed = {"input_zero": int(x_zero), "weight_zero": w_zero.astype(np.int64)}
        return node.emit(layer.kind, operands[:2], np.int32, **fixed, **layer.fields)
    return node.emit(DynamicGemm, operands, np.int32, **layer.fields)


def _zero_point(node: Node, operand: Value, zero: Value | None, channels: int) -> Value:
    zero = np.zeros((), operand.dtype) if zero is None else zero
    if operand.dtype.name not in BYTES or zero.dtype != operand.dtype:
        raise Error(
            f"it takes int8 or uint8, not {operand.dtype} with a zero point of {zero.dtype}"
        )
    if isinstance(zero, np.ndarray) and not np.ptp(zero.astype(np.int64)):
        return np.asarray(zero.flat[0])
    count = math.prod(zero.shape)
    if count > 1 and (count, zero.shape[-1]) != (channels, channels):
        raise Error("it takes one zero point for its input, and one per output channel at most")
    return node.reshape(zero, (count,) if count > 1 else ())


def _empty_sum(node: Node, x: Value, shape: Shape, bias: Value | None = None) -> Value:
    """What a GEMM with an empty operand gives: its bias, or zeros."""
    if bias is None or 0 in shape:
        return np.zeros(shape, np.float32 if is_float(x) else np.int32)
    return node.expand(bias, shape)


def _floats(bias: Value) -> Array:
    """In float64, which keeps every bit of an int32 bias."""
    if isinstance(bias, Scaled) and isinstance(bias.integers, np.ndarray):
        return bias.floats(bias.integers)
    return finite(bias, "bias")


def _scaled_by(value: Value, alpha: float) -> Scaled | None:
    """Quantized weights take a factor into their scale."""
    if (w := eight_bit(value)) is None or alpha == 0:
        return None
    if alpha < 0 and isinstance(w.integers, GraphTensor):
        return None
    return with_positive_scales(replace(w, scale=np.asarray(w.scale.astype(np.float64) * alpha)))


def _matmul_layer(a: Value, b: Value) -> GemmLayer:
    if min(len(a.shape), len(b.shape)) < 2 or a.shape[-1] != b.shape[-2]:
        raise Error(f"the shapes {list(a.shape)} and {list(b.shape)} do not multiply")
    return GemmLayer(MatMul, (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
