"""The rules of a tensor core, one dot product at a time, on bit patterns in Python's integers.

This is the definition. The numpy routes beside it are tested to give the same bits.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from weftcore.golden.spec.formats import (
    FP16,
    FP64,
    GROUP_TERMS,
    INT32,
    SCALE_SHIFT,
    Format,
    Mode,
    Specials,
)
from weftcore.golden.spec.gpus import GROUP_FLOOR, Gpu

TWO = Fraction(2)


class Term(NamedTuple):
    """An exact value, or a float for ±∞ and NaN, with the exponent by which it is aligned."""

    value: Fraction | float
    exponent: int


def dot(gpu: Gpu, mode: Mode, a: Sequence[int], b: Sequence[int], c: int) -> int:
    """c + Σ a[k]·b[k]. If sparse, `a` holds the kept values and `b` the ones that they select."""
    if mode.a == FP64:
        for x, y in zip(a, b, strict=True):
            c = _pattern(fused_multiply_add(_double(x), _double(y), _double(c)))
        return c
    length = gpu.block_length(mode.wider) if mode.a.is_float else mode.instruction_terms
    for k in range(0, len(a), length):
        x, y = a[k : k + length], b[k : k + length]
        c = float_block(gpu, mode, x, y, c) if mode.a.is_float else integer_block(mode, x, y, c)
    return c


def float_block(gpu: Gpu, mode: Mode, a: Sequence[int], b: Sequence[int], c: int) -> int:
    out, floor = mode.accumulator, gpu.floor(mode.accumulator)
    products = [multiply(unpack(mode.a, x), unpack(mode.b, y)) for x, y in zip(a, b, strict=True)]
    if mode.is_grouped:
        terms, floor = live_groups(mode, a, b, products), GROUP_FLOOR
    else:
        terms = [product for product in products if product.value != 0]
    terms += [term for term in [unpack(out, c)] if term.value != 0]

    if specials := [term.value for term in terms if isinstance(term.value, float)]:
        total = sum(specials)
        return out.nan if math.isnan(total) else (total < 0) << out.bits - 1 | out.infinity

    exponents = [term.exponent for term in terms] + ([] if floor is None else [floor])
    unit = TWO ** (max(exponents, default=0) - gpu.alignment_bits(mode.wider))
    total = sum(align(Fraction(term.value) / unit) for term in terms) * unit
    return pack(out, total, gpu.result_bits(mode.wider, out))


def live_groups(mode: Mode, a: Sequence[int], b: Sequence[int], products: list[Term]) -> list[Term]:
    """The exact sum of each group that has a product other than zero, even if they cancel. Its
    exponent is that of the two scales alone.
    """
    groups = []
    for k in range(0, len(products), GROUP_TERMS):
        values = [product.value for product in products[k : k + GROUP_TERMS]]
        if any(values):
            scale = multiply(_scale(mode.a, a[k]), _scale(mode.b, b[k]))
            groups.append(Term(sum(values, Fraction(0)), scale.exponent))
    return groups


def _scale(format: Format, pattern: int) -> Term:
    return unpack(format.scale_format, pattern >> SCALE_SHIFT)


def unpack(format: Format, pattern: int) -> Term:
    """A subnormal keeps the format's lowest exponent. A block scale's is added to its element's."""
    if format.block_scale:
        element = unpack(replace(format, block_scale=None), pattern % (1 << format.bits))
        return multiply(element, _scale(format, pattern))
    sign = -1 if format.signed and pattern >> format.bits - 1 else 1
    one = 1 << format.fraction_bits
    field, fraction = divmod((pattern & format.magnitude_mask) >> format.ignored_bits, one)
    if field == (1 << format.exponent_bits) - 1:
        if format.specials is Specials.IEEE:
            return Term(math.nan if fraction else sign * math.inf, 0)
        if format.specials is Specials.NAN_ONLY and fraction == one - 1:
            return Term(math.nan, 0)
    exponent = max(field - format.bias, format.lowest_exponent)
    is_normal = field > 0 or not format.has_subnormals
    return Term(Fraction(sign * (fraction + one * is_normal), one) * TWO**exponent, exponent)


def multiply(x: Term, y: Term) -> Term:
    """Exact, and not normalised: the significand lies in [0, 4)."""
    return Term(x.value * y.value, x.exponent + y.exponent)


def align(units: Fraction) -> int:
    """Bits below the unit are dropped from the magnitude."""
    return math.trunc(units)


def round_result(format: Format, units: Fraction) -> int:
    """FP16 is rounded to nearest, ties to even; FP32 is cut."""
    return round(units) if format == FP16 else math.trunc(units)


def pack(format: Format, value: Fraction, kept_bits: int) -> int:
    """Overflow gives infinity, and a zero is always +0."""
    # The denominator is a power of two, so this is the exponent of the leading bit.
    leading = value.numerator.bit_length() - value.denominator.bit_length()
    exponent = max(leading, format.lowest_exponent)
    significand = round_result(format, abs(value) / TWO ** (exponent - kept_bits))
    if significand == 0:
        return 0
    # The leading bit, and a carry out of the rounding, add to the exponent's field.
    field = exponent - format.lowest_exponent << format.fraction_bits
    magnitude = field + (significand << format.fraction_bits - kept_bits)
    return (value < 0) << format.bits - 1 | min(magnitude, format.infinity)


def integer_block(mode: Mode, a: Sequence[int], b: Sequence[int], c: int) -> int:
    products = (_integer(mode.a, x) * _integer(mode.b, y) for x, y in zip(a, b, strict=True))
    total = _integer(INT32, c) + sum(products)
    if mode.saturate:
        total = min(max(total, -(2**31)), 2**31 - 1)
    return total % 2**32


def fused_multiply_add(a: float, b: float, c: float) -> float:
    """IEEE 754's a·b + c, rounded once to nearest even."""
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _integer(format: Format, pattern: int) -> int:
    negative = format.signed and pattern >> format.bits - 1
    return pattern - (1 << format.bits) if negative else pattern


def _double(pattern: int) -> float:
    return struct.unpack("d", struct.pack("Q", pattern))[0]


def _pattern(value: float) -> int:
    return FP64.nan if math.isnan(value) else struct.unpack("Q", struct.pack("d", value))[0]
