"""Runs a computation over every element, in parts that stay in the cache."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.golden.spec.formats import FP32

Floats = NDArray[np.float32]

_ELEMENTS_AT_ONCE = 1 << 13
_NAN = np.array(FP32.nan, np.uint32)


def each(compute: Callable[..., NDArray[Any]], *operands: ArrayLike) -> Floats:
    """`compute` sees float32 arrays of one axis. What it returns is rounded to float32."""
    with np.errstate(all="ignore"):
        arrays = [np.asarray(operand, np.float32) for operand in operands]
        if isinstance(compute, np.ufunc):
            # It has no temporaries to keep in the cache.
            return _with_one_nan(np.asarray(compute(*arrays), np.float32))
        parts = np.nditer(
            [*arrays, None],
            flags=["external_loop", "buffered", "zerosize_ok"],
            op_flags=[*(["readonly"] for _ in operands), ["writeonly", "allocate"]],
            buffersize=_ELEMENTS_AT_ONCE,
        )
        with parts:
            for *inputs, output in parts:
                output[...] = compute(*inputs)
                _with_one_nan(output)
            return parts.operands[-1]


def _with_one_nan(values: Floats) -> Floats:
    np.copyto(values.view(np.uint32), _NAN, where=np.isnan(values))
    return values
