"""Constant weights that alone are quantized. They stay so where a matrix can be made of them."""

import hashlib
from typing import Any

import ml_dtypes
import numpy as np

from weftcore.compiler.ir import Array
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.frontend.node import Node
from weftcore.frontend.values import Scaled, Value
from weftcore.golden.mma.expansion import expand
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FP16, FP32, INT4, SCALE_FORMATS, UINT4, WEIGHT_FORMATS


def in_blocks(node: Node, values: Array, scales: Array, zeros: Array, axis: int, block: int) -> Any:
    """The floats (values - zeros) * scales, with a scale for each `block` along the axis, and a
    zero point for each scale or one for all. They are `QuantizedWeights`, or else an array.
    """
    if block < 1:
        raise Error(f"its block_size must be at least 1, not {block}")
    shape = (*values.shape[:axis], -(-values.shape[axis] // block), *values.shape[axis + 1 :])
    if scales.shape != shape or zeros.shape not in ((), shape):
        raise Error(
            f"weights of shape {list(values.shape)} in blocks of {block} need {list(shape)} scales "
            f"and zero points, not {list(scales.shape)} and {list(zeros.shape or shape)}"
        )
    if obstacle := _obstacle(values, scales, zeros):
        node.graph.widened[f"weight_formats takes {obstacle}"] += values.size
        blocks = np.arange(values.shape[axis]) // block
        scales, zeros = (x.take(blocks, axis) if x.ndim else x for x in (scales, zeros))
        return expand(values, scales, zeros, np.float32)
    zeros = np.asarray(zeros.flat[0]) if (zeros == zeros.flat[0]).all() else zeros
    parts = values, scales, zeros = [
        x if axis else x.T for x in (values, scales, zeros.astype(values.dtype))
    ]
    # Tied weights may come through two kinds of node.
    digest = hashlib.sha256(repr([(x.shape, x.dtype) for x in parts] + [block]).encode())
    for part in parts:
        digest.update(part.tobytes())
    weights = node.quantized.setdefault(
        digest.digest(), QuantizedWeights(values, scales, zeros, block)
    )
    return weights if axis else weights.T


def _obstacle(values: Array, scales: Array, zeros: Array) -> str | None:
    if values.ndim != 2 or not values.size or not _is_among(values, WEIGHT_FORMATS):
        return "matrices of 4-bit or 8-bit integers"
    if not (_is_among(scales, SCALE_FORMATS) and np.isfinite(scales).all()):
        return "finite scales of fp16, bf16 or fp32"
    limits, wide = ml_dtypes.iinfo(values.dtype), zeros.astype(np.float32)
    if (np.clip(np.rint(wide), int(limits.min), int(limits.max)) != wide).any():
        return "zero points of the weights' own type"
    return None


def _is_among(array: Array, formats: tuple[Any, ...]) -> bool:
    return any(array.dtype == format.dtype for format in formats)


def by_columns(node: Node, w: Value) -> Any:
    """A matmul's weights [k, n], which stay integers if they have a scale for each column or one
    for all. The importer holds 4-bit integers as bytes, so those that fit take four bits again.
    """
    if not (isinstance(w, Scaled) and isinstance(w.integers, np.ndarray) and len(w.shape) == 2):
        return w
    (k, n), values = w.shape, w.integers
    if values.dtype.name not in BYTES or w.scale.shape not in ((), (1, n)):
        return w
    zeros = np.broadcast_to(w.zero, (1, n))
    low, high = np.minimum(values.min(0), zeros), np.maximum(values.max(0), zeros)
    if low.min() >= -8 and high.max() < 8:
        values = values.astype(INT4.dtype)
    elif (high - low).max() < 16:
        offsets = low * (low.min() < 0 or high.max() > 15)
        values, zeros = (values - offsets.astype(values.dtype)).astype(UINT4.dtype), zeros - offsets
    weights = in_blocks(node, values, np.broadcast_to(w.scale, (1, n)), zeros, 0, k)
    if not isinstance(weights, QuantizedWeights):
        return w
    # The model rounds them to the type of their scales.
    return weights.rounded(FP16).rounded(FP32) if w.scale.dtype == np.float16 else weights
