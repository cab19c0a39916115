"""Chains of float blocks in numpy: the bits of `reference.float_block`, many at a time.

Shifts become exact float arithmetic: a product is exact, scaling by a power of two is exact, and
converting to an integer drops the bits that the aligner drops.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from weftcore.golden.spec.formats import FP16, FP32, FP64, GROUP_TERMS, SCALE_SHIFT, Format, Mode
from weftcore.golden.spec.gpus import GROUP_FLOOR, Gpu

# That of a product of two subnormals, in the formats with the widest range.
_LOWEST_PRODUCT = 2 * FP32.lowest_exponent
# Above that of any finite product, even with block scales.
_HIGHEST_PRODUCT = 300
# The exponent of a zero. With any finite factor it stays below all products, and with an infinity
# or a NaN, whose exponent is 1024, above them.
_ABSENT = -500
# With a block's largest exponent in this range, float32 holds every product that counts, and a
# sum is zero or at least 2^_LOWEST_SUM, as a term keeps at most 40 bits.
_LOWEST_BLOCK, _HIGHEST_BLOCK, _LOWEST_SUM = -40, 100, -80
# Products worked on together, which stay in the cache.
_SLAB = 1 << 16
_EXPONENT_FIELD = np.array(0x7FF << 52, np.int64)


class _Factors(NamedTuple):
    """[block, term, ...]"""

    values: np.ndarray
    exponents: np.ndarray


def chain(gpu: Gpu, mode: Mode, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """c + Σ a[k]·b[k], for patterns a[k] and b[k] that broadcast to the float64 values c."""
    if mode.is_grouped:
        return _chain_of_groups(gpu, mode, a, b, c)
    length = gpu.block_length(mode.wider)
    step = length * max(1, _SLAB // max(length * c.size, 1))
    for k in range(0, len(a), step):
        x, y = _decode(mode.a, a[k : k + step], length), _decode(mode.b, b[k : k + step], length)
        largest = (x.exponents + y.exponents).max(axis=1)
        is_normal = mode.accumulator == FP32 and _stays_normal(largest, c)
        c = (_add_normal_blocks if is_normal else _add_blocks)(gpu, mode, x, y, largest, c)
    return c


def _add_blocks(
    gpu: Gpu, mode: Mode, a: _Factors, b: _Factors, largest: np.ndarray, c: np.ndarray
) -> np.ndarray:
    out, bits = mode.accumulator, gpu.alignment_bits(mode.wider)
    floor, sum_type = gpu.floor(out) or _LOWEST_PRODUCT, _sum_type(gpu, mode)
    for products, exponent in zip(a.values.astype(np.float64) * b.values, largest, strict=True):
        special = c + products.sum(axis=0)
        scale = bits - _block_exponent(exponent, c, out, floor)
        products *= _power_of_two(scale)
        total = products.astype(sum_type).sum(axis=0, dtype=sum_type)
        total = (total + np.trunc(c * _power_of_two(scale))) * _power_of_two(-scale)
        c = np.where(
            np.isfinite(special), _round(total, out, gpu.result_bits(mode.wider, out)), special
        )
    return c


def _block_exponent(largest: np.ndarray, c: np.ndarray, format: Format, floor: int) -> np.ndarray:
    """To which the terms are aligned: that of the `largest` product, or of c in this format."""
    c_exponent = np.where(c == 0, floor, np.maximum(_exponent(c), format.lowest_exponent))
    return np.maximum(largest, c_exponent).clip(floor, _HIGHEST_PRODUCT)


def _chain_of_groups(
    gpu: Gpu, mode: Mode, a: np.ndarray, b: np.ndarray, c: np.ndarray
) -> np.ndarray:
    """For two operands of FP4, whose terms are `reference.live_groups`."""
    length, bits = gpu.block_length(mode.a), gpu.alignment_bits(mode.a)
    for k in range(0, len(a), length):
        x, x_scales, x_exponents, x_live = _groups(mode.a, a[k : k + length])
        y, y_scales, y_exponents, y_live = _groups(mode.b, b[k : k + length])
        terms = np.einsum("gk...,gk...->g...", x, y) * (x_scales * y_scales)
        largest = np.where(x_live & y_live, x_exponents + y_exponents, GROUP_FLOOR).max(axis=0)
        scale = bits - _block_exponent(largest, c, FP32, GROUP_FLOOR)
        # An infinity or a NaN passes through all of this.
        terms *= (factor := _power_of_two(scale))
        total = (np.trunc(terms).sum(axis=0) + np.trunc(c * factor)) / factor
        c = np.where(np.isfinite(total), _round(total, FP32, gpu.result_bits(mode.a, FP32)), total)
    return c


def _groups(format: Format, patterns: np.ndarray) -> tuple[np.ndarray, ...]:
    """The elements [group, term, ...]; and for each group its scale, that scale's exponent, and a
    bit for each term that is not zero.
    """
    index = _in_blocks(patterns, GROUP_TERMS)
    values = _tables(replace(format, block_scale=None))[0].take(index & (1 << format.bits) - 1)
    scales, exponents = _scale_tables(format.scale_format)
    own = index[:, 0] >> SCALE_SHIFT
    live = np.einsum("gk...,k->g...", values != 0, 1 << np.arange(GROUP_TERMS, dtype=np.uint16))
    return values, scales[own], exponents[own], live * (scales[own] != 0)


def _stays_normal(largest: np.ndarray, c: np.ndarray) -> bool:
    size = np.abs(c)
    return bool(
        largest.max(initial=0) <= _HIGHEST_BLOCK
        and size.max(initial=0) <= 2.0**_HIGHEST_BLOCK
        and not ((largest >= _LOWEST_PRODUCT) & (largest < _LOWEST_BLOCK)).any()
        and not ((size > 0) & (size < 2.0**_LOWEST_SUM)).any()
    )


def _add_normal_blocks(
    gpu: Gpu, mode: Mode, a: _Factors, b: _Factors, largest: np.ndarray, c: np.ndarray
) -> np.ndarray:
    """As `_add_blocks` and much sooner, for FP32 sums with no subnormal, overflow or NaN."""
    unit, sum_type = np.array(2.0 ** gpu.alignment_bits(mode.wider)), _sum_type(gpu, mode)
    kept_bits = np.array(-1 << FP64.fraction_bits - gpu.result_bits(mode.wider, FP32), np.int64)
    powers = _power_of_two(np.maximum(largest, _LOWEST_SUM, dtype=np.int64))
    # With a small c the time goes into numpy's calls, which are quickest on one axis and one type.
    blocks = _flat(a.values * b.values, 2)
    shape, c = c.shape, c.reshape(-1)
    for products, power in zip(blocks, _flat(powers, 1), strict=True):
        scale = unit / np.maximum((c.view(np.int64) & _EXPONENT_FIELD).view(np.float64), power)
        products *= scale.astype(np.float32)
        total = np.add.reduce(products.astype(sum_type), 0, sum_type).astype(np.float64)
        total += np.trunc(c * scale)
        total /= scale
        c = (total.view(np.int64) & kept_bits).view(np.float64)
    return c.reshape(shape)


def _flat(values: np.ndarray, kept_axes: int) -> np.ndarray:
    """With one last axis in place of those of c."""
    return values.reshape(*values.shape[:kept_axes], math.prod(values.shape[kept_axes:]))


def _sum_type(gpu: Gpu, mode: Mode) -> type[np.integer]:
    most = gpu.block_length(mode.wider) * 4 << gpu.alignment_bits(mode.wider)
    return np.int32 if most <= 2**31 else np.int64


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


def _decode(format: Format, patterns: np.ndarray, length: int) -> _Factors:
    index = _in_blocks(patterns >> format.ignored_bits if format.ignored_bits else patterns, length)
    return _Factors(*(table.take(index, mode="wrap") for table in _tables(format)))


def _in_blocks(patterns: np.ndarray, length: int) -> np.ndarray:
    """[block, term, ...], as indices of a table. Zeros fill the last block."""
    terms, *shape = patterns.shape
    index = np.empty((terms + -terms % length, *shape), np.intp)
    index[:terms] = patterns
    index[terms:] = 0
    return index.reshape(len(index) // length, length, *shape)


@cache
def _tables(format: Format) -> tuple[np.ndarray, np.ndarray]:
    """Every value, and its exponent."""
    if format.block_scale:
        return _scaled_tables(format)
    count = 1 << format.bits - format.ignored_bits
    patterns = np.arange(count).astype(format.pattern_dtype) << format.ignored_bits
    values = patterns.view(format.dtype).astype(np.float64)
    exponents = np.where(values == 0, _ABSENT, _exponent(values).clip(format.lowest_exponent))
    return values.astype(np.float32), exponents.astype(np.int16)


def _scaled_tables(format: Format) -> tuple[np.ndarray, np.ndarray]:
    """For each scale and element. The values need the range of float64."""
    elements = np.arange(1 << SCALE_SHIFT) % (1 << format.bits)
    values, exponents = (x[elements] for x in _tables(replace(format, block_scale=None)))
    scales, shifts = (x[:, None] for x in _scale_tables(format.scale_format))
    values = values * scales
    exponents = np.where(np.isfinite(values), exponents + shifts, _exponent(values))
    return values.ravel(), np.where(values == 0, _ABSENT, exponents).astype(np.int16).ravel()


@cache
def _scale_tables(format: Format) -> tuple[np.ndarray, np.ndarray]:
    """The scale that each byte is, and its exponent."""
    scales = abs(np.arange(256, dtype=np.uint8).view(format.dtype).astype(np.float64))
    return scales, _exponent(scales).clip(format.lowest_exponent).astype(np.int16)
