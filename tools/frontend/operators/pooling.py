"""Maxima and means: over a sliding window, or over whole axes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor, Shape
from weftcore.compiler.ops.pool import AveragePool, MaxPool
from weftcore.frontend.node import Node
from weftcore.frontend.operands import eight_bit, per_tensor
from weftcore.frontend.operators import reductions
from weftcore.frontend.operators.arithmetic import Importer
from weftcore.frontend.operators.windows import pool_sliding
from weftcore.frontend.values import QuantParams, Scaled, Unrounded, Value, settled
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.window import NO_PADDING, Padding, Window

# A mean that the model never quantizes keeps this many bits below its input's step.
_FRACTION_BITS = 16


def max_pool(node: Node, x: Value) -> Value:
    slide = pool_sliding(node, x.shape)
    y = _maximum(node, node.reshape(x, slide.image), slide.window)
    return node.reshape(y, slide.onnx_result(x.shape[1]))


def average_pool(node: Node, x: Value) -> Value:
    slide = pool_sliding(node, x.shape)
    counted = slide.stated_padding if node.get("count_include_pad") else NO_PADDING
    y = _mean(node, node.reshape(x, slide.image), slide.window, counted)
    return node.reshape(y, slide.onnx_result(x.shape[1]))


def global_pool(formula: str) -> Importer:
    return lambda node, x: over_axes(node, formula, x, range(2, len(x.shape)), keep=True)


def over_axes(node: Node, formula: str, x: Value, axes: Iterable[int], keep: bool) -> Value:
    """A maximum or a mean. Integers are pooled as an image of the reduced axes."""
    pool = _maximum if formula == "reduce_max" else _mean
    reduced = sorted(axes)
    if not reduced:
        return x
    kept = [axis for axis in range(len(x.shape)) if axis not in reduced]
    outer, inner = [x.shape[axis] for axis in kept], [x.shape[axis] for axis in reduced]
    kernel = math.prod(inner[:-1]), inner[-1]
    image = (math.prod(outer[:1]), math.prod(outer[1:]), *kernel)
    with_ones = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    shape = tuple(with_ones if keep else outer)

    def over(x: Value) -> Any:
        if per_tensor(x) is None and x.dtype.name not in BYTES:
            return reductions.reduced(node, formula, x, reduced, keep)
        y = pool(node, node.reshape(node.transpose(x, kept + reduced), image), Window(kernel))
        return node.reshape(y, shape)

    if isinstance(x, Unrounded) and pool is _maximum:
        return Unrounded(shape, lambda qparams: over(x.rounded(qparams)), lambda: over(x.exact()))
    return over(x)


def _pooled_shape(x: Value, window: Window) -> Shape:
    return *x.shape[:2], *window.output_size(*x.shape[2:])


def _maximum(node: Node, x: Value, window: Window) -> Value:
    """Rounding keeps order, so the maximum of the integers is the right one."""

    def pool(tensor: GraphTensor | Array) -> GraphTensor:
        if not is_float(tensor) and tensor.dtype.name not in BYTES:
            raise Error(f"it takes floats, int8 or uint8, not {tensor.dtype}")
        return node.emit(MaxPool, [tensor], tensor.dtype, window=window)

    def same_channels(per_channel: Array) -> Array | None:
        return per_channel if per_channel.shape[2:] == (1, 1) else None

    def exact() -> Any:
        source = x if eight_bit(x) else node.plain(x)
        return node.move(settled(source), shape, pool, same_channels)

    shape = _pooled_shape(x, window)
    if isinstance(x, Unrounded):
        return Unrounded(shape, lambda qparams: pool(x.rounded(qparams)), exact)
    return exact()


def _mean(node: Node, x: Value, window: Window, counted: Padding = NO_PADDING) -> Value:
    if not is_float(x):
        raise Error(f"a mean takes floats, not {x.dtype}")
    image, shape = per_tensor(x), _pooled_shape(x, window)
    if image is None:
        fields = {"window": window, "counted_padding": counted}
        return node.emit(AveragePool, [node.plain(x)], np.float32, **fields)

    def rounded(qparams: QuantParams) -> GraphTensor:
        return node.emit(
            AveragePool,
            [image.integers],
            qparams.dtype,
            window=window,
            requantization=qparams.requantization(image.scale),
            input_zero=int(image.zero),
            counted_padding=counted,
        )

    def exact() -> Scaled:
        step = np.float64(image.scale) / (1 << _FRACTION_BITS)
        fine = rounded(QuantParams.whole(step, 0, np.dtype(np.int32)))
        return Scaled(fine, np.asarray(step), np.asarray(0))

    return Unrounded(shape, rounded, exact)
