"""Folds a constant bias, or a batch normalisation, into the float GEMM before it."""

import numpy as np

from weftcore.compiler.ir import Array, Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.dequantized import origin_of
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.passes.precision import fits_fp16
from weftcore.golden.floats import from_fp32
from weftcore.golden.spec.formats import FP16, Format

_AFTER_GEMM = [("add", "y", "shift"), ("batch_norm", "y", "gain", "shift")]
_NO_GAIN = "weight_formats cannot fold a batch normalisation into them"
_FLOAT32 = np.finfo(np.float32)


def into_gemm(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    constants = matcher.graph.constants
    for found in matcher.matches(_AFTER_GEMM, layer.output):
        gemm, shape = matcher.private_maker(found["y"]), matcher.graph.shape(found["y"])
        if not isinstance(gemm, Gemm):
            continue
        axis = gemm.channel_axis
        shift = _per_channel(constants.get(found["shift"]), axis, shape[axis])
        if shift is None or not np.isfinite(shift).all():
            continue
        x, weights, bias = [*map(build.value, gemm.inputs), np.float32(0)][:3]
        if isinstance(bias, GraphTensor):
            continue
        float_type = matcher.graph.float_type(gemm.output)
        build = build.named(gemm.name, layer.output, float_type=float_type)
        if "gain" in found:
            gain = _per_channel(constants[found["gain"]], axis, shape[axis])
            if gain is None or isinstance(weights, GraphTensor):
                continue
            if origin_of(weights):
                # They would be FP8 or FP4 no longer.
                continue
            is_quantized, weights = isinstance(weights, QuantizedWeights), np.asarray(weights)
            format = matcher.precision.format_for(build.float_type)
            if _has_exact_channel(weights, format, axis):
                continue
            weights = weights * (gain[:, None, None, None] if axis == -3 else gain)
            bias = bias * gain
            is_beyond_fp16 = format == FP16 and not fits_fp16(weights, axis == -3)
            if is_beyond_fp16 or not _fits_float32(weights):
                continue
            if is_quantized:
                matcher.graph.widened[_NO_GAIN] += weights.size
        return build.emit(gemm, [x, weights, bias + shift], np.float32)
    return None


def _has_exact_channel(weights: Array, format: Format, axis: int) -> bool:
    """A gain would give such weights a rounding error, which a large mean then magnifies."""
    others = (1, 2, 3) if axis == -3 else -2
    return bool(((from_fp32(weights, format) == weights).all(others) & weights.any(others)).any())


def _fits_float32(weights: Array) -> bool:
    peak = abs(weights).max()
    return peak == 0 or _FLOAT32.smallest_normal * 2**24 <= peak <= _FLOAT32.max / 2


def _per_channel(array: Array | None, axis: int, channels: int) -> Array | None:
    """As a vector, if it varies along that axis alone."""
    if array is None or array.size not in (1, channels):
        return None
    if array.size > 1 and (array.ndim < -axis or array.shape[axis] != channels):
        return None
    return np.broadcast_to(array.ravel().astype(np.float64), channels)
