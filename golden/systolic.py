"""What the systolic array gives on its own, in either dataflow."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def lane_numbers(
    values: ArrayLike, bits: int, *, signed: bool, zeros: ArrayLike = 0, packed: bool = False
) -> NDArray[np.int64]:
    """The numbers that a vector's bit patterns stand for, as [..., lane, term]. A packed lane has
    two terms and no zero point, and any other has one term.
    """

    def read(patterns: Any, width: int) -> NDArray[np.int64]:
        sign = int(signed) << width - 1
        return (patterns % (1 << width) ^ sign) - sign

    patterns = np.asarray(values, np.int64)
    if packed:
        return np.stack([read(patterns >> shift, bits // 2) for shift in (0, bits // 2)], -1)
    return (read(patterns, bits) - read(np.asarray(zeros, np.int64), bits))[..., None]


def wrapped_sums(a: NDArray[Any], b: NDArray[Any], c: ArrayLike, sum_bits: int) -> NDArray[Any]:
    """a @ b + c in Python's integers, modulo 2**sum_bits and read as signed."""
    exact: Any = a.astype(object) @ b.astype(object) + np.asarray(c, object)
    half = 1 << sum_bits - 1
    return ((exact + half) % (2 * half) - half).astype(np.int64)
