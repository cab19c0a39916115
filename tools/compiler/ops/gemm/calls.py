"""The layers for calls of `matmul`, `linear` and `conv2d`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Builder, GraphTensor
from weftcore.compiler.ops.calls import builds
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.integers import Requantize
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.gemm import Gemm, Scaling
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Broadcast, Copy
from weftcore.compiler.ops.move.building import reshape, swap_last_axes
from weftcore.golden.mma import BlockScaled, Sparse24
from weftcore.golden.mma.block_scaled import tensor_gain
from weftcore.golden.operators.gemm_arithmetic import Arithmetic, convolve, multiply, multiply_rows
from weftcore.golden.spec.formats import FP32, accumulator_formats, operand_format


@builds(multiply)
def _matmul(
    build: Builder, a: GraphTensor, *others: GraphTensor, arithmetic: Arithmetic
) -> GraphTensor:
    emit = _multiply_sparse if isinstance(build.value(a.name), Sparse24) else _multiply
    return emit(build, [a, *others], arithmetic)


@builds(multiply_rows)
def _linear(
    build: Builder, x: GraphTensor, w: GraphTensor, *bias: GraphTensor, arithmetic: Arithmetic
) -> GraphTensor:
    return _multiply(build, [x, _transposed(build, w), *bias], arithmetic)


@builds(convolve)
def _conv2d(
    build: Builder, *inputs: GraphTensor, arithmetic: Arithmetic, **geometry: Any
) -> GraphTensor:
    (x, w, *bias), like = inputs, Conv(name="", inputs=(), output="", **geometry)
    like, factors, gain = _as_bytes(build, like, x, w, math.prod(w.shape[1:]))
    return _gemm(build, like, [*factors, *bias], arithmetic, gain)


def _as_bytes(
    build: Builder, like: Gemm, x: GraphTensor, w: GraphTensor, terms: int
) -> tuple[Gemm, list[GraphTensor], np.float32 | None]:
    """The host packs block-scaled factors. Gives the layer for them, and their tensors' gain."""
    a, b = build.value(x.name), build.value(w.name)
    if not (isinstance(a, BlockScaled) and isinstance(b, BlockScaled)):
        return like, [x, w], None
    factors = [build.constant(x.name, a.pack()), build.constant(w.name, b.pack())]
    for packed, given in zip(factors, (x, w), strict=True):
        build.graph.labels[packed.name] = build.graph.label(given.name)
    return replace(like, scaling=Scaling(a.format, b.format, terms)), factors, tensor_gain(a, b)


def _transposed(build: Builder, weights: GraphTensor) -> GraphTensor:
    """[..., n, k] as the [..., k, n] of a matmul. Sparse weights stay as they are stored."""
    if isinstance(stored := build.value(weights.name), Sparse24):
        shape = (*weights.shape[:-2], *weights.shape[:-3:-1])
        return build.constant(f"{weights.name}.T", stored, shape)
    return swap_last_axes(build, weights)


def _multiply_sparse(
    build: Builder, inputs: list[GraphTensor], arithmetic: Arithmetic
) -> GraphTensor:
    """The sparse operand must be the one that stands still, so this runs (bᵀ aᵀ)ᵀ."""
    a, b, *addends = inputs
    column = (1,) * (len(b.shape) == 1)
    inputs = [swap_last_axes(build, reshape(build, b, (*b.shape, *column))), _transposed(build, a)]
    for c in addends:
        own = (*c.shape, *column)
        inputs.append(swap_last_axes(build, reshape(build, c, (1, 1, *own)[-max(len(own), 2) :])))

    # A scale for each column would be one for each row there, so it gets a layer of its own.
    scale = arithmetic.requantization
    is_apart = scale is not None and scale.scale.size > 1
    unscaled = arithmetic._replace(dtype=np.dtype(np.int32), requantization=None)
    y = swap_last_axes(build, _multiply(build, inputs, unscaled if is_apart else arithmetic))
    y = reshape(build, y, y.shape[:-1]) if column else y
    return build.emit(Requantize, [y], arithmetic.dtype, requantization=scale) if is_apart else y


def _multiply(build: Builder, inputs: list[GraphTensor], arithmetic: Arithmetic) -> GraphTensor:
    """A vector becomes a matrix of one row or column, and the result loses that axis again."""
    a, b, *addends = inputs
    lost = [axis for axis, x in ((-1, b), (-2, a)) if len(x.shape) == 1]
    like, (a, b), gain = _as_bytes(build, MatMul(name="", inputs=(), output=""), a, b, a.shape[-1])
    b = reshape(build, b, (*b.shape, 1)) if -1 in lost else b
    a = reshape(build, a, (1, *a.shape)) if -2 in lost else a

    def with_lost_axes(c: GraphTensor) -> GraphTensor:
        sizes = list(c.shape)
        for axis in lost:
            if len(sizes) >= -axis:
                sizes.insert(len(sizes) + 1 + axis, 1)
        return reshape(build, c, tuple(sizes))

    y = _gemm(build, like, [a, b, *map(with_lost_axes, addends)], arithmetic, gain)
    return reshape(build, y, tuple(np.delete(y.shape, lost).tolist()))


def _gemm(
    build: Builder,
    like: Gemm,
    inputs: Sequence[GraphTensor],
    arithmetic: Arithmetic,
    gain: np.float32 | None = None,
) -> GraphTensor:
    """With no terms, the result is the addend or zero, finished as the accumulators would be.

    A `gain` multiplies the sums before the addend joins them.
    """
    (x, w, *addend), dtype = inputs, arithmetic.dtype
    if gain is not None:
        y = _gemm(build, like, [x, w], arithmetic._replace(dtype=FP32.dtype, preloads=False))
        y = apply_formula(build, "multiply", [y, np.array(gain)], FP32.dtype if addend else dtype)
        for c in addend:
            c = reshape(build, c, like.along_channels(c.shape))
            y = apply_formula(build, "add", [y, c], dtype)
        return y
    if 0 not in (*x.shape, *w.shape):
        return build.emit(like, inputs, **arithmetic._asdict())
    format = like.scaling.x if like.scaling else operand_format(x.dtype, "x")
    accumulator = accumulator_formats(format)[0].dtype
    y = addend[0] if addend else build.constant("zero", np.zeros((), accumulator))
    y = reshape(build, y, like.along_channels(y.shape))
    y = build.emit(Broadcast, [y], shape=like.result_shape([x.shape, w.shape]))
    if scale := arithmetic.requantization:
        return build.emit(Requantize, [y], dtype, requantization=scale, axis=like.channel_axis)
    if accumulator in (np.int32, np.float64):
        return build.emit(Copy, [y])
    # A bias is added to +0. Adding -0 changes nothing, as befits a c that starts the chain.
    zero = build.constant("no terms", np.array(-0.0 if arithmetic.preloads else 0.0, np.float32))
    return apply_formula(build, "add", [y, zero], dtype)
