"""Operators that combine the elements along axes, or in windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.compiler.ir.graph import FLOAT32
from weftcore.frontend.operators import joining, pooling, reductions, volumes
from weftcore.frontend.operators.arithmetic import converted, power
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators.elementwise import Handler
from weftcore.frontend.pytorch.operators.gemms import PerAxis, for_each_axis
from weftcore.frontend.pytorch.operators.moves import axis_in
from weftcore.frontend.values import Value, scalar
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """None, or an empty list, stands for all."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted({axis_in(x, dim) for dim in listed}) if listed and x.shape else _all_axes(x)


def _all_axes(x: Value) -> list[int]:
    return list(range(len(x.shape)))


def _as_summed(node: AtenNode, x: Value) -> Value:
    """PyTorch converts to the result's type first. The lanes widen floats as they read them."""
    return x if is_float(x) and node.dtype == FLOAT32 else converted(node, x, node.dtype)


def reduction(formula: str) -> Handler:
    def handler(node: AtenNode, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
        return reductions.reduced(node, formula, _as_summed(node, x), _axes(x, dims), keepdim)

    return handler


def of_truth(formula: str) -> Handler:
    def handler(node: AtenNode, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
        truth = converted(node, x, np.dtype(np.bool_))
        return reductions.reduced(
            node, formula, truth, [] if dims == [] else _axes(x, dims), keepdim
        )

    return handler


def variance(
    node: AtenNode, x: Value, dims: Dims, correction: float | None = None, keepdim: bool = False
) -> Value:
    axes = _axes(x, dims)
    centred = node.lanes("subtract", [x, reductions.reduced(node, "reduce_mean", x, axes, True)])
    squares = node.lanes("multiply", [centred, centred])
    count = math.prod(x.shape[axis] for axis in axes) - (1 if correction is None else correction)
    total = reductions.reduced(node, "reduce_sum", squares, axes, keepdim)
    return node.lanes("divide", [total, scalar(max(count, 0))])


def variance_and_mean(node: AtenNode, x: Value, dims: Dims, **options: Any) -> list[Value]:
    mean = reductions.reduced(node, "reduce_mean", x, _axes(x, dims), options.get("keepdim", False))
    return [variance(node, x, dims, **options), mean]


def vector_norm(node: AtenNode, x: Value, order: float, dims: Dims, keepdim: bool) -> Value:
    axes, sizes = _axes(x, dims), node.lanes("absolute" if order else "truth", [x])
    if order in (0, 1, math.inf, -math.inf):
        formula = {math.inf: "reduce_max", -math.inf: "reduce_min"}.get(order, "reduce_sum")
        return reductions.reduced(node, formula, sizes, axes, keepdim)
    total = reductions.reduced(node, "reduce_sum", power(node, sizes, scalar(order)), axes, keepdim)
    return power(node, total, scalar(1 / order))


def arg_extreme(largest: bool) -> Handler:
    def handler(node: AtenNode, x: Value, dim: int | None, keepdim: bool) -> Value:
        row = node.reshape(x, (math.prod(x.shape),)) if dim is None or not x.shape else x
        places = reductions.arg_extreme(node.with_attributes(axis=dim or 0), row, largest=largest)
        return node.reshape(places, node.shape)

    return handler


def extreme_and_place(largest: bool) -> Handler:
    both = reduction("reduce_max" if largest else "reduce_min"), arg_extreme(largest)
    return lambda node, x, dim, keepdim: [own(node, x, dim, keepdim) for own in both]


def softmax(formula: str) -> Handler:
    """The last argument asks for a type, which the node knows."""

    def handler(node: AtenNode, x: Value, dim: int, _: Any = None) -> Value:
        row = node.reshape(_as_summed(node, x), x.shape or (1,))
        return node.reshape(node.reduce(formula, [row], [axis_in(x, dim)]), x.shape)

    return handler


def cumulative_sum(node: AtenNode, x: Value, dim: int) -> Value:
    x = _as_summed(node, x)
    return reductions.cumulative_sum(node, x, np.array(dim)) if x.shape else x


def max_pool(rank: int, has_indices: bool = False) -> Handler:
    def handler(node: AtenNode, x: Value, *arguments: Any) -> Any:
        kernel, stride, padding, dilation, ceil_mode = arguments
        window = {"dilations": for_each_axis(dilation, rank), "ceil_mode": ceil_mode}
        y = _pool(
            node.with_attributes(**window), pooling.max_pool, rank, x, kernel, stride, padding
        )
        return (y, None) if has_indices else y

    return handler


def average_pool(rank: int) -> Handler:
    def handler(node: AtenNode, x: Value, *arguments: Any) -> Value:
        kernel, stride, padding, ceil_mode, counts_padding, *divisor = arguments
        if any(divisor):
            raise Error("divisor_override is not supported")
        node = node.with_attributes(ceil_mode=ceil_mode, count_include_pad=counts_padding)
        return _pool(node, pooling.average_pool, rank, x, kernel, stride, padding)

    return handler


def _pool(
    node: AtenNode,
    planar: Handler,
    rank: int,
    x: Value,
    kernel: PerAxis,
    stride: PerAxis,
    pads: PerAxis,
) -> Value:
    """An input may lack the batch's axis."""
    window = node.with_attributes(
        kernel_shape=for_each_axis(kernel, rank),
        strides=for_each_axis(stride or kernel, rank),
        pads=for_each_axis(pads, rank) * 2,
    )
    y = volumes.pool(planar, window, node.reshape(x, (1, *x.shape)[-rank - 2 :]))
    return node.reshape(y, node.shape)


def adaptive_pool(formula: str) -> Handler:
    """Maxima and means are separable, so windows that overlap are taken axis by axis."""

    def handler(node: AtenNode, x: Value, _: PerAxis) -> Any:
        changed = [axis for axis in _all_axes(x) if node.shape[axis] != x.shape[axis]]
        whole = [axis for axis in changed if node.shape[axis] == 1]
        x = reductions.reduced(node, formula, x, whole, keep=True)
        for axis in sorted(set(changed) - set(whole)):
            size, count = x.shape[axis], node.shape[axis]
            spans = (slice(i * size // count, -(-(i + 1) * size // count)) for i in range(count))
            parts = (node.take_slices(x, {axis: span}) for span in spans)
            reduced = [reductions.reduced(node, formula, part, [axis], True) for part in parts]
            x = joining.joined(node, reduced, axis)
        return x if len(node.results) == 1 else (x, None)

    return handler
