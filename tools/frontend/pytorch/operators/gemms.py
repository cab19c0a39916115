"""Matmuls, convolutions and attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.frontend.operators import contractions, gemms, volumes
from weftcore.frontend.operators.conv_transpose import conv_transpose as transposed_conv
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators import moves
from weftcore.frontend.values import Value, scalar
from weftcore.golden.spec.errors import Error

PerAxis = Sequence[int]


def _check_types(a: Value, b: Value) -> None:
    """PyTorch refuses these when it runs, but not when it exports."""
    if a.dtype != b.dtype:
        raise Error(f"its operands must have one type, and are {a.dtype} and {b.dtype}")


def matmul(node: AtenNode, a: Value, b: Value) -> Value:
    _check_types(a, b)
    return gemms.matmul(node, a, b)


def linear(node: AtenNode, x: Value, weights: Value, bias: Value | None) -> Value:
    _check_types(x, weights)
    if len(weights.shape) == 1:
        return node.plus(gemms.matmul(node, x, weights), bias)
    return gemms.gemm(node.with_attributes(transB=True), x, weights, bias)


def add_matmul(
    node: AtenNode, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> Value:
    _check_types(a, b)
    return gemms.gemm(node.with_attributes(alpha=alpha, beta=beta), a, b, bias)


def einsum(node: AtenNode, equation: str, operands: Sequence[Value], path: Any = None) -> Value:
    return contractions.einsum(node.with_attributes(equation=equation), *operands)


def for_each_axis(sizes: PerAxis | int, rank: int) -> list[int]:
    return np.broadcast_to(sizes, rank).tolist()


def convolution(
    node: AtenNode,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    is_transposed: bool,
    output_padding: PerAxis,
    groups: int,
) -> Value:
    """An input may lack the batch's axis."""
    _check_types(x, weights)
    rank = len(weights.shape) - 2
    sizes = {"strides": stride, "dilations": dilation, "output_padding": output_padding}
    options: dict[str, Any] = {name: for_each_axis(own, rank) for name, own in sizes.items()}
    if isinstance(padding, str):
        options["auto_pad"] = "SAME_UPPER" if padding == "same" else "VALID"
    else:
        options["pads"] = for_each_axis(padding, rank) * 2
    x = node.reshape(x, (1, *x.shape)[-rank - 2 :])
    convolve = transposed_conv if is_transposed else volumes.conv
    y = convolve(node.with_attributes(group=groups, **options), x, weights, bias)
    return node.reshape(y, node.shape)


def conv(node: AtenNode, *arguments: Any) -> Value:
    x, weights, bias, stride, padding, dilation, groups = arguments
    return convolution(node, x, weights, bias, stride, padding, dilation, False, [0], groups)


def conv_transpose(node: AtenNode, *arguments: Any) -> Value:
    x, weights, bias, stride, padding, extra, groups, dilation = arguments
    return convolution(node, x, weights, bias, stride, padding, dilation, True, extra, groups)


def attention(
    node: AtenNode,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """As eager attention spells it, so that one pass finds the fused layer in both."""
    moves.dropout(node, q, dropout, True)
    if enable_gqa:
        k, v = (moves.repeat_each(node, x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = gemms.matmul(node, q, moves.transpose(node, k))
    scores = node.times(scores, 1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if is_causal:
        scores = _masked(node, scores, np.tri(q.shape[-2], k.shape[-2], dtype=bool))
    if mask is not None:
        scores = _masked(node, scores, mask)
    return gemms.matmul(node, node.lanes("softmax", [scores], axes=(-1,)), v)


def _masked(node: AtenNode, scores: Value, mask: Value) -> Value:
    if mask.dtype != np.bool_:
        return node.plus(scores, mask)
    if isinstance(mask, np.ndarray):
        return node.plus(scores, np.where(mask, np.float32(0), np.float32(-np.inf)))
    return node.lanes("where", [mask, scores, scalar(-math.inf)])
