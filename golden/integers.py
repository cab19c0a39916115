"""Exact integer arithmetic on arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_EXACT_TERMS = 256


def wrap(values: ArrayLike, bits: int) -> NDArray[np.int64]:
    """The low `bits` bits, read as a signed number."""
    spare = 64 - bits
    return np.asarray(values, np.int64) << spare >> spare


def shift_rounded(values: NDArray[np.int64], shift: ArrayLike) -> NDArray[np.int64]:
    """values / 2**shift, to nearest with ties to even, for values below 2**61 in size."""
    places = np.minimum(np.asarray(shift, np.int64), 62)  # From there on, the result is 0.
    is_odd = values >> places & 1
    return values + ((1 << places) - 1 + is_odd >> 1) >> places


def centered(values: NDArray[Any], zero: ArrayLike) -> NDArray[np.float32]:
    """An operand of 8 bits or fewer less its zero point, ready for `sums_of_products`."""
    result = values.astype(np.float32, order="C")
    result -= np.asarray(zero, np.float32)
    return result


def sums_of_products(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.int64]:
    """The matrix product of `centered` operands, by BLAS.

    Each product is a whole number below 2**16 in size, so in any order of addition, every partial
    sum of `_EXACT_TERMS` of them is one that float32 holds exactly.
    """
    total = 0
    for start in range(0, max(a.shape[-1], 1), _EXACT_TERMS):
        terms = slice(start, start + _EXACT_TERMS)
        part = a[..., terms] @ (b[terms] if b.ndim == 1 else b[..., terms, :])
        total += np.asarray(part).astype(np.int64)
    return np.asarray(total)
