"""Bit patterns, and the IEEE steps that GPU libraries put around a tensor core."""

from typing import Any

import numpy as np

from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import BF16, FP16, FP32, FP64, TF32, Format

_RESULT_FORMATS = {format.dtype: format for format in (FP16, BF16, FP32, FP64)}


def to_patterns(values: np.ndarray, format: Format) -> np.ndarray:
    """Block-scaled values have no numpy type, so they are held as patterns already."""
    if format.block_scale:
        return values
    patterns = values.astype(format.dtype, copy=False).view(format.pattern_dtype)
    return patterns & (1 << format.bits) - 1 if format.is_packed else patterns


def from_patterns(patterns: Any, format: Format) -> np.ndarray:
    return np.asarray(patterns, format.pattern_dtype).view(format.dtype)


def round_to(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Round floats once to nearest even. Every NaN becomes the GPU's: all ones but the sign."""
    format = _RESULT_FORMATS.get(np.dtype(dtype))
    if format is None:
        known = ", ".join(dtype.name for dtype in _RESULT_FORMATS)
        raise Error(f"a float result can be rounded to {known}, not to {np.dtype(dtype).name}")
    with np.errstate(over="ignore", invalid="ignore"):
        if format == BF16 and values.dtype == np.float64:
            # ml_dtypes would go through float32, and so round twice.
            exponent = np.maximum(np.frexp(values)[1] - 1, BF16.lowest_exponent)
            unit = np.ldexp(1.0, exponent - BF16.fraction_bits)
            values = np.rint(values / unit) * unit
        rounded = np.array(values, format.dtype)
        rounded.view(format.pattern_dtype)[np.isnan(rounded)] = format.nan
    return rounded


def ieee_add(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """x + y, rounded to nearest even in their common type."""
    with np.errstate(over="ignore", invalid="ignore"):
        total = x + y
    return round_to(total, total.dtype)


def round_to_tf32(values: np.ndarray) -> np.ndarray:
    """Round float32 to nearest even, as cuBLAS does first. The tensor core itself only cuts."""
    patterns, dropped = to_patterns(values, FP32), TF32.ignored_bits
    rounded = patterns + ((1 << dropped - 1) - 1) + (patterns >> dropped & 1) >> dropped << dropped
    return from_patterns(np.where(np.isnan(values), FP32.nan, rounded), FP32)
