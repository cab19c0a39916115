"""Puts GEMMs on the MMA unit's FP8 and block-scaled paths: as a model states, or as a user asks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.dequantized import Dequantized, Origin, origin_of
from weftcore.compiler.ir.needs import Precision, preset_for
from weftcore.compiler.ir.patterns import rewrite
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.lanes import Lanes, apply_formula
from weftcore.compiler.ops.gemm import Gemm, Scaling
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Concat, Permute, Reshape
from weftcore.compiler.ops.move.building import reshape, transpose
from weftcore.compiler.ops.quantize_blocks import in_whole_blocks, quantize_blocks
from weftcore.compiler.passes.low_precision_weights import packed_fp4, quantized_filters
from weftcore.errors import naming
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import E2M1, E4M3, E5M2, FP32, MXFP8, NVFP4, Format
from weftcore.golden.spec.formulas import Formula, blocks

# A convolution with fewer input channels would mostly multiply padding.
_LEAST_CHANNELS = 16
# Activations as a sum of so many terms have about the 8 bits of BF16, at no more MMA cycles.
_TERMS = {MXFP8: 2, NVFP4: 3}
_NVFP4_LARGEST = NVFP4.largest * NVFP4.scale_format.largest
# The terms of an FP8 chain, as in cuBLAS without fast accumulation.
_PROMOTE_EVERY = 128
_NOT_HELD = (
    "FP4 stays packed only in a matrix that a matmul reads unchanged, with blocks along k that "
    "MXFP4 or NVFP4 can hold"
)


class _Factor(NamedTuple):
    """An operand as the engine reads it, and what multiplies the sums to undo its scaling."""

    tensor: GraphTensor
    gain: GraphTensor | Array | None


def quantize_gemms(graph: Graph, precision: Precision) -> None:
    """It comes before `narrow`, which rounds the operands of all other GEMMs."""
    inputs = _Inputs()
    rules = _stated_fp8, partial(_stated_fp4, inputs), partial(_asked, inputs)
    has_origins = any(isinstance(array, Dequantized) for array in graph.constants.values())
    # Constant folding or a rewrite has made plain floats of these.
    if (lost := graph.fp4_weights - sum(x.values.size for x in _fp4_origins(graph))) > 0:
        graph.widened[_NOT_HELD] += lost
    if precision.low:
        # The report says so even if the precision finds no weights.
        graph.quantized[precision.low.name] = 0
    if precision.low or has_origins or any(layer.kind == "to_fp8" for layer in graph.layers):
        rewrite(graph, *rules, precision=precision)
    for origin in _fp4_origins(graph):
        packed = packed_fp4(origin)
        obstacle = packed and _fp4_obstacle(precision, packed.format)
        graph.widened[obstacle or _NOT_HELD] += origin.values.size
    for name, array in graph.constants.items():
        if isinstance(array, Dequantized):
            graph.constants[name] = np.asarray(array, order="C")


def _fp4_origins(graph: Graph) -> list[Origin]:
    origins = filter(None, map(origin_of, graph.constants.values()))
    return [origin for origin in origins if origin.values.dtype == E2M1.dtype]


def _input_format(precision: Precision, weights: Format) -> Format:
    """That of the activations which meet a model's own FP4 weights."""
    return weights if weights in (NVFP4, precision.low) else MXFP8


def _fp4_obstacle(precision: Precision, weights: Format) -> str | None:
    x = _input_format(precision, weights)
    # The lanes write NVFP4's scales as E4M3.
    for format in (weights, x, E4M3 if x == NVFP4 else x):
        if precision.config and format.family not in precision.config.formats:
            return f"the configuration's formats lacks {format}; the preset 'blackwell_mx' has it"
    return precision.asked and f"FP4 does not mix with the precision {precision.asked}"


class _Inputs:
    """Quantizes activations on the device. GEMMs with the same input share the result."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, Format, bool, int], _Factor] = {}

    def of(self, build: Builder, layer: Gemm, format: Format, terms: int = 1) -> _Factor:
        """With several `terms`, those lie along a new first axis."""
        x, is_conv = build.tensor(layer.inputs[0]), isinstance(layer, Conv)
        if (key := (x.name, format, is_conv, terms)) not in self._made:
            build = build.named(layer.name, f"{x.name} {format}")
            x = _as_terms(build, x, format, terms) if terms > 1 else x
            self._made[key] = _quantized(build, x, format, is_conv)
        return self._made[key]


def _quantized(build: Builder, x: GraphTensor, format: Format, is_conv: bool) -> _Factor:
    """E4M3 and NVFP4 have a small range, so each row or image gets a scale of its own."""
    axes = (-3, -2, -1) if is_conv else (-1,)
    if format == E4M3:
        scale = _range_scale(build, x, E4M3.largest, axes)
        y = apply_formula(build, Formula.of(blocks.fitted, 2), [x, scale], E4M3.dtype)
        return _Factor(y, scale)
    scales = [_range_scale(build, x, _NVFP4_LARGEST, axes)] if format == NVFP4 else []
    # An image's blocks lie along its channels.
    y = quantize_blocks(
        build, transpose(build, x, (0, 2, 3, 1)) if is_conv else x, *scales, format=format
    )
    return _Factor(transpose(build, y, (0, 3, 1, 2)) if is_conv else y, next(iter(scales), None))


def _range_scale(
    build: Builder, x: GraphTensor, largest: float, axes: Sequence[int]
) -> GraphTensor:
    return apply_formula(build, Formula.of(blocks.range_scale, 1, largest=largest, axes=axes), [x])


def _as_terms(build: Builder, x: GraphTensor, format: Format, count: int) -> GraphTensor:
    """x, then what its quantization loses, then what the quantization of that loses."""
    x = x if x.dtype == np.float32 else apply_formula(build, "cast", [x])
    x = in_whole_blocks(build, x, format)
    terms = [reshape(build, x, (1, *x.shape))]
    while len(terms) < count:
        x, length = terms[-1], format.block_length
        operands = [reshape(build, x, (*x.shape[:-1], x.shape[-1] // length, length))]
        if format == NVFP4:
            scale = _range_scale(build, x, _NVFP4_LARGEST, (-1,))
            operands.append(reshape(build, scale, (*scale.shape, 1)))
        formula = Formula.of(blocks.block_remainder, len(operands), format=format)
        terms.append(reshape(build, apply_formula(build, formula, operands), x.shape))
    return build.emit(Concat, terms, axis=0)


def _asked(inputs: _Inputs, matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Products of activations and constant floats take the format that the user asked for."""
    format = matcher.precision.low
    if not (format and isinstance(layer, Gemm)):
        return None
    x, w = map(build.value, layer.inputs[:2])
    if not (isinstance(x, GraphTensor) and isinstance(w, np.ndarray) and is_float(w)):
        return None
    if isinstance(layer, Conv) and (layer.groups > 1 or w.shape[1] < _LEAST_CHANNELS):
        return None
    is_conv = isinstance(layer, Conv)
    with naming(layer.name):
        filters, gain = quantized_filters(w if is_conv else w.swapaxes(-1, -2), format, is_conv)
    build.graph.quantized[format.name] += w.size
    if not is_conv:
        filters = filters.swapaxes(-1, -2)
    weights = _Factor(build.constant(f"{layer.inputs[1]} {format}", filters), gain)
    if format.block_scale:
        layer = _with_scaling(build, layer, format, format)
    else:
        layer = _with_promotion(matcher, layer)
    return _product(build, layer, inputs.of(build, layer, format), weights)


def _stated_fp4(
    inputs: _Inputs, matcher: Matcher, build: Builder, layer: Layer
) -> GraphTensor | None:
    """A model's own FP4 weights keep their bits. The activations get a format that mixes."""
    precision, constants = matcher.precision, matcher.graph.constants
    if not isinstance(layer, MatMul) or layer.inputs[0] in constants:
        return None
    origin = origin_of(constants.get(layer.inputs[1]))
    if not (origin and (packed := packed_fp4(origin))) or _fp4_obstacle(precision, packed.format):
        return None
    format = _input_format(precision, packed.format)
    # Only a user who asked for so few bits gets them.
    is_asked = precision.low is not None and precision.low.bits <= format.bits
    terms = 1 if is_asked else _TERMS[format]
    gain = None if packed.tensor_scale is None else np.asarray(packed.tensor_scale)
    weights = _Factor(build.constant(f"{layer.inputs[1]} {packed.format}", packed.pack()), gain)
    layer = _with_scaling(build, layer, format, packed.format)
    return _product(build, layer, inputs.of(build, layer, format, terms), weights, terms)


def _stated_fp8(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """Both operands are dequantized FP8, with scales that do not vary along k."""
    if not isinstance(layer, Gemm) or (isinstance(layer, Conv) and layer.groups > 1):
        return None
    x, w = (_before_dequantization(matcher, build, name) for name in layer.inputs[:2])
    if x is None or w is None:
        return None
    x_gain, w_gain = (np.asarray(factor.gain, np.float32) for factor in (x, w))
    channel_axis = 0 if isinstance(layer, Conv) else -1
    if x_gain.size > 1 or (w_gain.size > 1 and w_gain.size != w_gain.shape[channel_axis]):
        return None
    w_gain = w_gain.reshape(layer.along_channels((-1,)))
    x, w = x._replace(gain=x_gain.reshape(())), w._replace(gain=w_gain)
    return _product(build, _with_promotion(matcher, layer), x, w)


def _before_dequantization(matcher: Matcher, build: Builder, name: str) -> _Factor | None:
    """The FP8 tensor and the constant scales whose product a tensor is."""
    graph, maker = matcher.graph, matcher.makers.get(name)
    if origin := origin_of(graph.constants.get(name)):
        formats = [format for format in (E4M3, E5M2) if format.dtype == origin.values.dtype]
        config = matcher.precision.config
        if origin.block or not formats or (config and formats[0].name not in config.formats):
            return None
        return _Factor(build.constant(f"{name} {formats[0]}", origin.values), origin.scales)
    if isinstance(maker, Permute | Reshape):
        source = _before_dequantization(matcher, build, maker.inputs[0])
        moving = build.named(maker.name, f"{name} fp8")
        return source and source._replace(tensor=moving.emit(maker, [source.tensor]))
    if isinstance(maker, Lanes) and maker.kind == "cast" and is_float(graph.types[name]):
        # Exporters of 16-bit models put one after each DequantizeLinear.
        return _before_dequantization(matcher, build, maker.inputs[0])
    found = matcher.first(("dequantize", "rounded", "scale"), name)
    if not (found and graph.is_number(found["scale"])):
        return None
    rounded = _fp8_tensor(matcher, build, found["rounded"])
    return rounded and _Factor(rounded, graph.constants[found["scale"]])


def _fp8_tensor(matcher: Matcher, build: Builder, name: str) -> GraphTensor | None:
    """The importer holds the result of `to_fp8` as float32."""
    maker = matcher.makers.get(name)
    while isinstance(maker, Permute | Reshape):
        maker = matcher.makers.get(maker.inputs[0])
    if not (isinstance(maker, Lanes) and maker.kind == "to_fp8"):
        return None
    format = maker.roundings[-1].format
    casting = build.named(maker.name, f"{name} {format}")
    return apply_formula(casting, "cast", [build.tensor(name)], format.dtype)


def _with_scaling(build: Builder, layer: Gemm, x: Format, weights: Format) -> Gemm:
    return replace(layer, scaling=Scaling(x, weights, layer.depth(build.graph)))


def _with_promotion(matcher: Matcher, layer: Gemm) -> Gemm:
    """The FP8 sums of Ada and Hopper keep 13 bits, so a long chain would drop its later terms."""
    config = matcher.precision.config or Config.preset(preset_for([E4M3.name]))
    is_narrow = (gpu := config.mma) and any(
        gpu.result_bits(format, FP32) < FP32.fraction_bits
        for format in (E4M3, E5M2)
        if format.name in gpu.formats
    )
    is_long = layer.depth(matcher.graph) > _PROMOTE_EVERY
    return replace(layer, promote_every=_PROMOTE_EVERY) if is_narrow and is_long else layer


def _product(build: Builder, layer: Gemm, x: _Factor, w: _Factor, terms: int = 1) -> GraphTensor:
    """The drain applies the gains, and then the bias. The weights' gain is first, as the sums times
    that of the activations could overflow.
    """
    dtype, bias = build.graph.dtype(layer.output), [*map(build.tensor, layer.inputs[2:])]
    gains = [gain for gain in (w.gain, x.gain) if gain is not None]
    if not gains and terms == 1:
        return build.emit(layer, [x.tensor, w.tensor, *bias], dtype)
    y = build.emit(layer, [x.tensor, w.tensor], np.float32)
    for gain in gains:
        y = apply_formula(build, "multiply", [y, gain])
    if terms > 1:
        y = apply_formula(build, "reduce_sum", [y], axes=(-len(y.shape),))
        y = reshape(build, y, y.shape[1:])
    bias = [reshape(build, b, layer.along_channels(b.shape)) for b in bias]
    return apply_formula(build, "add" if bias else "cast", [y, *bias], dtype)
