"""Strategies for graphs whose weights stay packed, and for those whose weights are streamed."""

from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.compiler.ir import Builder, Graph, GraphTensor
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Gather
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import EXPANDED_FORMATS, SCALE_FORMATS, WEIGHT_FORMATS, Format
from weftcore.testbench.strategies import seeds

_Network = tuple[Graph, dict[str, NDArray[Any]]]


@st.composite
def packed_networks(draw: st.DrawFn, config: Config, max_side: int) -> _Network:
    """A matmul and a look-up that share one matrix, of any shape, block and types."""
    build, random = Builder(), np.random.default_rng(draw(seeds()))
    n, k = draw(st.integers(1, max_side)), draw(st.integers(1, 4 * max_side))
    weights, format = draw(_quantized(config, n, k)), draw(_engine_formats(config))

    shape = draw(st.sampled_from([(1,), (1, 1), (3,), (2, 2)]))
    indices = random.integers(-n, n, shape).astype(draw(st.sampled_from([np.int32, np.int64])))
    ids = _given(build, indices, is_constant=draw(st.booleans()))
    table = draw(st.sampled_from([weights, weights.rounded(format)]))
    rows = build.emit(Gather, [build.constant("table", table), ids])

    batch = draw(st.sampled_from([(), (1,), (2,), (2, 3)]))
    x = random.normal(size=(*batch, draw(st.integers(1, max_side)), k)).astype(format.dtype)
    operands = [_given(build, x), build.constant("weights", weights.rounded(format).T)]
    operands += [_given(build, random.normal(size=n).astype(np.float32))] * draw(st.booleans())
    y = build.emit(MatMul, operands, draw(st.sampled_from([np.float32, format.dtype])))
    y = apply_formula(build, "silu", [y]) if draw(st.booleans()) else y
    build.graph.outputs = [rows.name, y.name]
    return build.graph, build.feeds


@st.composite
def streamed_networks(draw: st.DrawFn, config: Config) -> _Network:
    """Matmuls of a row or two, whose weights fill the scratchpad more than twice."""
    build, random = Builder(), np.random.default_rng(draw(seeds()))
    format, width = draw(_engine_formats(config)), int(config.scratchpad_bytes**0.5)
    table = random.normal(size=(5, width)).astype(format.dtype)
    ids = _given(build, random.integers(5, size=draw(st.integers(1, 2)), dtype=np.int32))
    x, streamed = build.emit(Gather, [table.astype(np.float32), ids]), 0
    while streamed <= 2 * config.scratchpad_bytes or len(build.graph.layers) < 6:
        k, n = x.shape[-1], draw(st.integers(width // 4, width))
        if config.weight_formats and draw(st.booleans()):
            weights = draw(_quantized(config, n, k)).rounded(format)
            streamed += n * k * weights.format.bits // 8
        else:
            weights = random.normal(size=(n, k)).astype(format.dtype)
            streamed += weights.nbytes
        x = apply_formula(build, "rms_norm", [x], format.dtype, count=k)
        x = build.emit(MatMul, [x, build.constant("weights", weights.T)], np.float32)
        if draw(st.booleans()):
            x = apply_formula(build, "multiply", [x, random.normal(size=n)])
    build.graph.outputs = [x.name]
    return build.graph, build.feeds


def _engine_formats(config: Config) -> st.SearchStrategy[Format]:
    return st.sampled_from([format for format in EXPANDED_FORMATS if format.name in config.formats])


@st.composite
def _quantized(draw: st.DrawFn, config: Config, n: int, k: int) -> QuantizedWeights:
    formats = [format for format in WEIGHT_FORMATS if format.family in config.weight_formats]
    dtype, random = draw(st.sampled_from(formats)).dtype, np.random.default_rng(draw(seeds()))
    block = draw(st.sampled_from([config.rows * count for count in (2, 1, 3, 8)] + [k]))
    shape, limits = (n, -(-k // block)), ml_dtypes.iinfo(dtype)
    values, zeros = (
        np.asarray(random.integers(int(limits.min), int(limits.max) + 1, size)).astype(dtype)
        for size in ((n, k), draw(st.sampled_from([(), shape])))
    )
    scales = random.normal(size=shape) * (random.random(shape) > 0.1) / int(limits.max)
    scale_type = draw(st.sampled_from(SCALE_FORMATS)).dtype
    return QuantizedWeights(values, scales.astype(scale_type), zeros, block)


def _given(build: Builder, array: NDArray[Any], is_constant: bool = False) -> GraphTensor:
    if is_constant:
        return build.constant("constant", array)
    return build.input("input", array.shape, array.dtype, array)
