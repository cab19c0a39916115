"""What the host does to weights for the MMA unit's FP8 and block-scaled paths."""

import math

import numpy as np

from weftcore.compiler.ir import Array
from weftcore.compiler.ir.dequantized import Origin
from weftcore.golden.mma import BlockScaled
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import E2M1, E4M3, MXFP4, NVFP4, UE8M0, Format

# So many weights are quantized at a time, so that their float64 temporaries stay in the cache.
_CHUNK = 1 << 16
_FLOAT32 = np.finfo(np.float32)
# Scales that a model multiplied out in float32 are this close to their factors' product.
_ROUNDING = 2.0**-22


def quantized_filters(filters: Array, format: Format, is_conv: bool) -> tuple[Array, Array | None]:
    """[n, channels, kh, kw] or [..., n, k] as the engine reads them, and the gain of the sums.

    E4M3 has a scale for each of the n, which makes its largest magnitude 448.
    """
    rows = filters if is_conv else filters.reshape(-1, filters.shape[-1])
    step = math.ceil(_CHUNK / rows[0].size)
    places = [slice(start, start + step) for start in range(0, len(rows), step)]
    others = tuple(range(1, rows.ndim))
    peaks = np.concatenate(
        [abs(rows[place].astype(np.float32)).max(others, keepdims=True) for place in places]
    )
    if not np.isfinite(peak := peaks.max()):
        raise Error(f"its weights must be finite to become {format}, and one is {peak}")
    if format == E4M3:
        scales = np.maximum(peaks / np.float32(E4M3.largest), _FLOAT32.smallest_normal)
        parts = [(rows[x].astype(np.float32) / scales[x]).astype(E4M3.dtype) for x in places]
        gain = scales[..., 0] if is_conv else scales.reshape(*filters.shape[:-2], 1, -1)
    else:
        whole = None
        if format == NVFP4:
            # The largest weight alone decides the tensor scale.
            whole = BlockScaled.quantize(np.array([peak]), format.name).tensor_scale
        scale, gain = (None, None) if whole is None else (float(whole), np.asarray(whole))
        parts = [
            BlockScaled.quantize(rows[x], format.name, 1, tensor_scale=scale).pack() for x in places
        ]
    joined = np.concatenate(parts)
    return joined if is_conv else joined.reshape(*filters.shape[:-1], -1), gain


def packed_fp4(origin: Origin) -> BlockScaled | None:
    """A model's FP4 matrix [k, n] as MXFP4 or NVFP4, if either can hold its scales."""
    values, block = origin.values, origin.block
    if values.dtype != E2M1.dtype or values.ndim != 2 or not block:
        return None
    (k, n), stated = values.shape, origin.scales.astype(np.float64) * origin.gain
    if stated.shape != (-(-k // block), n) or not (np.isfinite(stated) & (stated >= 0)).all():
        return None
    fitting = stated.max() / E4M3.largest
    for format, gain in ((MXFP4, 1.0), (NVFP4, origin.gain), (NVFP4, fitting)):
        is_aligned = block % format.block_length == 0 or block >= k
        if not (is_aligned and _FLOAT32.smallest_normal <= gain <= _FLOAT32.max):
            continue
        scales = stated[np.arange(0, k, format.block_length) // block] / gain
        with np.errstate(over="ignore", invalid="ignore"):
            narrow = scales.astype(format.scale_format.dtype)
        if np.allclose(narrow.astype(np.float64), scales, rtol=_ROUNDING, atol=0):
            whole = None if format.scale_format == UE8M0 else gain
            return BlockScaled(values, narrow, axis=0, tensor_scale=whole)
    return None
