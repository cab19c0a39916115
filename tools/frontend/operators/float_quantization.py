"""QuantizeLinear and DequantizeLinear for FP8 and FP4."""

from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ir.dequantized import Dequantized, Origin, origin_of
from weftcore.frontend.node import Node
from weftcore.frontend.values import FLOAT_TYPES, Value, as_constant
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import E2M1, E4M3, E5M2, FP32, Format
from weftcore.golden.spec.formulas import Formula, blocks

FORMATS: dict[np.dtype[Any], Format] = {format.dtype: format for format in (E4M3, E5M2, E2M1)}


def quantize(
    node: Node, x: Value, scale: Value, zero: Value, format: Format
) -> GraphTensor | Array:
    """The parameters broadcast. The graph holds an activation's rounded values as float32."""
    if not _is_zero(zero):
        raise Error(f"its zero point must be a constant 0 for {format.dtype}")
    saturate = bool(node.get("saturate", 1)) or format == E2M1
    if (floats := as_constant(x)) is not None and isinstance(scale, np.ndarray):
        limit = format.largest if saturate else np.inf
        with np.errstate(over="ignore", invalid="ignore"):
            steps = floats.astype(scale.dtype) / np.where(scale == 0, np.ones_like(scale), scale)
            return np.asarray(np.clip(steps.astype(np.float32), -limit, limit), format.dtype)
    if format == E2M1:
        raise Error(f"only constants may become {format.dtype}: --precision quantizes activations")
    formula = Formula.of(blocks.to_fp8, 2, format=format, saturate=saturate)
    return replace(node.lanes(formula, [x, scale]), dtype=format.dtype)


def dequantize(node: Node, x: GraphTensor | Array, scale: Value, zero: Value) -> Value:
    """The parameters broadcast."""
    if isinstance(x, GraphTensor):
        held = replace(x, dtype=FP32.dtype)
        return node.lanes("dequantize", [held, scale, *([] if _is_zero(zero) else [zero])])
    if not (isinstance(scale, np.ndarray) and isinstance(zero, np.ndarray)):
        return node.lanes("dequantize", [x.astype(np.float32), scale, zero])
    node.graph.fp4_weights += x.size * (x.dtype == E2M1.dtype)
    floats = np.asarray((x.astype(np.float64) - zero) * scale, np.float32)
    scales = scale.reshape(scale.shape or (1,) * x.ndim)
    return Dequantized.of(floats, Origin(x, scales)) if _is_zero(zero) else floats


def in_blocks(floats: Value, scales: Value, block: int) -> Value:
    """Dequantized weights, with the scales of their blocks. Those of NVFP4 were dequantized too."""
    origin, inner = origin_of(floats), origin_of(scales)
    if not (origin and isinstance(floats, np.ndarray) and isinstance(scales, np.ndarray)):
        return floats
    if inner and inner.is_per_channel and inner.scales.size == 1:
        origin = Origin(origin.values, inner.values, block, float(inner.scales.item()))
    else:
        origin = Origin(origin.values, np.asarray(scales), block)
    return Dequantized.of(floats, origin)


def through_cast(x: Array, dtype: np.dtype[Any]) -> Array | None:
    """Dequantized weights keep their origin through a cast to floats that does not overflow."""
    if not (origin := origin_of(x)) or dtype.name not in FLOAT_TYPES or dtype == np.float64:
        return None
    with np.errstate(over="ignore"):
        floats = np.asarray(x).astype(dtype).astype(np.float32)
    return Dequantized.of(floats, origin) if np.isfinite(floats).all() else None


def _is_zero(zero: Value) -> bool:
    return isinstance(zero, np.ndarray) and not zero.any()
