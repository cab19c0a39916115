"""Into FP32, and out of it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from weftcore.golden.floats.elements import Floats
from weftcore.golden.mma.rounding import round_to_tf32
from weftcore.golden.spec.formats import TF32, Format
from weftcore.golden.spec.formulas.terms import element_for


def to_fp32(x: ArrayLike) -> Floats:
    """Exact, but that an int32 or a Python float is rounded to nearest even."""
    if type(x) is np.ndarray and x.dtype == np.float32:
        return x
    with np.errstate(all="ignore"):
        return np.asarray(x, np.float32)


def from_fp32(x: ArrayLike, dtype: DTypeLike | Format) -> NDArray[Any]:
    """Round to nearest even. An integer saturates, and takes 0 for a NaN."""
    format = dtype if isinstance(dtype, Format) else element_for(dtype).format
    x = to_fp32(x)
    if format == TF32:
        return round_to_tf32(x.reshape(-1)).reshape(x.shape)
    with np.errstate(all="ignore"):
        if not format.is_float:
            limits = np.iinfo(format.dtype)
            whole = np.rint(np.where(np.isnan(x), 0, x), dtype=np.float64)
            return np.asarray(np.clip(whole, limits.min, limits.max), format.dtype)
        rounded = x.astype(format.dtype)
        is_nan = np.isnan(x if format.has_infinity else rounded)
    np.copyto(rounded.view(format.pattern_dtype), format.nan, where=is_nan)
    return rounded
