"""Chains of float blocks in numpy: the bits of `reference.float_block`, many at a time.

Shifts become exact float arithmetic: a product is exact, scaling by a power of two is exact, and
converting to an integer drops the bits that the aligner drops.
"""

from functools import cache

import numpy as np

from weftcore.golden.spec.formats import FP16, FP32, Format, Mode
from weftcore.golden.spec.gpus import Gpu

# The exponent of a zero: so low that no product with it is ever the largest.
_ABSENT = -1000
# That of a product of two subnormals, in the formats with the widest range.
_LOWEST_PRODUCT = 2 * FP32.lowest_exponent


def chain(gpu: Gpu, mode: Mode, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """c + Σ a[k]·b[k], for patterns a[k] and b[k] that broadcast to the float64 values c."""
    out, length = mode.accumulator, gpu.block_length(mode.a)
    bits, floor = gpu.alignment_bits(mode.a), gpu.floor(out) or _LOWEST_PRODUCT
    sum_type = np.int32 if length * 4 << bits <= 2**31 else np.int64
    (a_values, a_exponents), (b_values, b_exponents) = _decode(mode.a, a), _decode(mode.b, b)
    ordinary = np.isfinite(a_values).all() and np.isfinite(b_values).all()

    for k in range(0, len(a), length):
        block = slice(k, k + length)
        products = a_values[block] * b_values[block]
        special = c if ordinary else c + products.sum(axis=0)

        largest = (a_exponents[block] + b_exponents[block]).max(axis=0)
        c_exponent = np.where(c == 0, floor, np.maximum(_exponent(c), out.lowest_exponent))
        scale = bits - np.maximum(largest, c_exponent).clip(floor, -_LOWEST_PRODUCT + 2)

        # float32 products lie between 2^-48 and 2^32, so a scale beyond these changes no term.
        product_scale = scale.clip(-40, 80) if products.dtype == np.float32 else scale
        products *= _power_of_two(product_scale).astype(products.dtype)
        total = products.astype(sum_type).sum(axis=0, dtype=sum_type)
        total = (total + np.trunc(c * _power_of_two(scale))) * _power_of_two(-scale)
        c = np.where(
            np.isfinite(special), _round(total, out, gpu.result_bits(mode.a, out)), special
        )
    return c


def _round(total: np.ndarray, format: Format, kept_bits: int) -> np.ndarray:
    scale = kept_bits - np.maximum(_exponent(total), format.lowest_exponent)
    units = total * _power_of_two(scale)
    total = (np.rint(units) if format == FP16 else np.trunc(units)) * _power_of_two(-scale)
    # Too large a value becomes infinite in the cast, and adding zero turns -0 into +0.
    return total.astype(format.dtype).astype(np.float64) + 0.0


def _exponent(values: np.ndarray) -> np.ndarray:
    return (values.view(np.int64) >> 52 & 0x7FF) - 1023


def _power_of_two(exponent: np.ndarray) -> np.ndarray:
    return (exponent + 1023 << 52).view(np.float64)


def _decode(format: Format, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, exponents = _tables(format)
    index = (patterns >> format.ignored_bits).astype(np.intp, order="C")
    return values[index], exponents[index]


@cache
def _tables(format: Format) -> tuple[np.ndarray, np.ndarray]:
    """Every value, in a type that holds products exactly, and its exponent."""
    count = 1 << format.bits - format.ignored_bits
    patterns = np.arange(count).astype(format.pattern_dtype) << format.ignored_bits
    values = patterns.view(format.dtype).astype(np.float64)
    exponents = np.where(values == 0, _ABSENT, _exponent(values).clip(format.lowest_exponent))
    exact_type = np.float32 if format.exponent_bits <= 5 else np.float64
    return values.astype(exact_type), exponents.astype(np.int16)
