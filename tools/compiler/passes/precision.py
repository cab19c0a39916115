"""Rounds float operands to the format in which the matrix engine takes them."""

from collections.abc import Iterator

import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.needs import Precision
from weftcore.compiler.ir.patterns import rewrite
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.passes.guards import (
    FP16_LARGEST,
    FP16_LEAST_NORMAL,
    WIDER_FORMATS,
    Fp16Guard,
)
from weftcore.golden.floats import from_fp32
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.formats import FP16, TF32, Format

_STRAYS = 0.01


def fits_fp16(weights: Array, is_conv: bool = False) -> bool:
    """Whether none overflows, and only strays are subnormal, as in any trained matrix."""
    sizes = finite_sizes(weights)
    small = sizes[sizes < FP16_LEAST_NORMAL]
    damaged = np.count_nonzero(abs(small.astype(np.float16) - small) > small * 2.0**-11)
    matrix = sizes.max((2, 3)) if is_conv else sizes
    peaks = np.concatenate([matrix.max(axis).ravel() for axis in (-1, -2)])
    has_small_channel = damaged and ((peaks > 0) & (peaks < FP16_LEAST_NORMAL)).any()
    is_whole = peaks.max() <= FP16_LARGEST and damaged <= _STRAYS * sizes.size
    return bool(is_whole) and not has_small_channel


def narrow(
    graph: Graph, precision: Precision
) -> tuple[dict[str, list[Fp16Guard]], list[tuple[Layer, str]]]:
    """The guards by their layer's output, and the layers whose weights do not fit, with why."""
    guards, problems, narrowed = {}, [], dict[tuple[str, Format], GraphTensor]()

    def rounded(build: Builder, layer: Layer, x: GraphTensor, format: Format) -> GraphTensor:
        if format != TF32 and x.dtype == format.dtype:
            return x
        build = build.named(layer.name, f"{x.name} {format.name}")
        array = graph.constants.get(x.name)
        if isinstance(array, QuantizedWeights):
            if np.isfinite((narrow := array.rounded(format)).bounds()).all() or (
                np.isfinite(narrow).all()
            ):
                return build.constant(build.output, narrow)
            array = np.asarray(array)
        if array is not None:
            weights = from_fp32(array, format)
            if (lost := np.isinf(weights) & np.isfinite(array)).any():
                reason = f"its weight {array[lost].flat[0]:g} is beyond {format.name}"
                problems.append((layer, f"{reason}: {WIDER_FORMATS}" if format == FP16 else reason))
            return build.constant(build.output, np.asarray(weights))
        return apply_formula(
            build, "round_to_tf32" if format == TF32 else "cast", [x], format.dtype
        )

    def with_narrow_factors(_: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
        first = graph.types[layer.inputs[0]] if layer.factors else None
        if not (first and is_float(first) and first.dtype.itemsize > 1):
            return None
        format = precision.format_for(build.float_type)
        operands = [*map(build.tensor, layer.inputs)]
        for side, x in enumerate(operands[: layer.factors]):
            if (x.name, format) not in narrowed:
                narrowed[x.name, format] = rounded(build, layer, x, format)
            operands[side] = narrowed[x.name, format]
        if precision.loses_range(build.float_type):
            guards[layer.output] = list(_guards(graph, layer, operands[: layer.factors]))
        return build.emit(layer, operands, graph.dtype(layer.output))

    rewrite(graph, with_narrow_factors)
    return guards, problems


def _guards(graph: Graph, layer: Layer, operands: list[GraphTensor]) -> Iterator[Fp16Guard]:
    for side, (x, wide) in enumerate(zip(operands, layer.inputs, strict=False)):
        if x.name != wide and x.name not in graph.constants:
            weights = graph.constants.get(operands[1].name) if side == 0 else None
            yield Fp16Guard(
                layer.name, x.name, wide, _gains(layer, weights), isinstance(layer, Conv)
            )


def _gains(layer: Layer, weights: Array | None) -> Array | None:
    """[..., inputs, outputs]. For a convolution, the largest weight of each input channel."""
    if weights is None or not isinstance(layer, Conv):
        return weights if isinstance(layer, Gemm) else None
    by_group = finite_sizes(weights).reshape(layer.groups, -1, *weights.shape[1:])
    return by_group.max((1, 3, 4)).reshape(-1, 1)


def finite_sizes(array: Array) -> Array:
    """An infinity or a NaN is the same in every format."""
    return np.nan_to_num(abs(array.astype(np.float32, copy=False)), nan=0, posinf=0)
