"""The formulas that round to FP8, and to blocks with a scale each. A block is the last axis.

They give the bits of `BlockScaled.quantize`, so each of their steps is exact, or is that
definition's one rounding.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from weftcore.golden.spec.commands import Element, Function, Operation
from weftcore.golden.spec.formats import E4M3, MXFP4, MXFP8, NVFP4, UE8M0, Format
from weftcore.golden.spec.formulas import table as f
from weftcore.golden.spec.formulas.terms import Step, Term, Value, element_for

# The block-scaled formats that the lanes can write.
WRITTEN_FORMATS = (MXFP8, MXFP4, NVFP4)
# Of the powers of two that NVFP4 can have as its tensor scale there.
TENSOR_SCALE_EXPONENTS = range(-126, 118)
# From here to twice this, the float32 numbers are the whole numbers.
_WHOLE = 2.0**23


def range_scale(x: Term, *, largest: float, axes: f.Axes = (-1,)) -> Step:
    """The power of two that puts the largest magnitude in the last binade that lies wholly below
    `largest`. It is at least 2**-126, and is 1 if there is an infinity or a NaN.
    """
    peak = f.reduce_max(f.absolute(x), axes=axes)
    rough = Step(peak, 2.0 ** (2 - math.frexp(largest)[1]), low=2.0**-126)
    # The distance to the next float32 tells a number's exponent.
    following = f.multiply_add(rough, 2.0**-24 + 2.0**-47, rough)
    return f.where(f.less(peak, math.inf), f.multiply(f.subtract(following, rough), _WHOLE), 1.0)


def to_fp8(x: Value, scale: Value, *, format: Format, saturate: bool) -> Step:
    """x / scale, rounded. What is too large saturates, or else becomes an infinity or a NaN."""
    limit = format.largest if saturate else math.inf
    rounding = element_for(format.dtype)
    return Step(x, scale, operation=Operation.DIVIDE, low=-limit, high=limit, rounding=rounding)


def fitted(x: Value, scale: Value) -> Step:
    """x / scale, for a `range_scale`, whose reciprocal is exact."""
    return f.multiply(x, _quotient(1.0, scale))


def packed_block(parts: Sequence[Term], tensor_scale: Value, format: Format) -> tuple[Step, Step]:
    """The bytes of a block's values, and the byte of its scale.

    `parts` has the block, or for FP4 its two halves, which share the bytes.
    """
    sizes = [f.absolute(x) for x in parts]
    peak = f.reduce_max(reduce(f.maximum, sizes))
    is_finite = f.less(peak, math.inf)
    if format == NVFP4:
        scale, step = _e4m3_scale(peak, tensor_scale)
        scale = replace(f.where(is_finite, scale, math.nan), rounding=Element.E4M3)
        sizes = [_quotient(size, step) for size in sizes]
    else:
        field, inverse = _ue8m0_scale(peak, format)
        scale = replace(f.where(is_finite, field, float(UE8M0.nan)), rounding=Element.UINT8)
        if format == MXFP8:
            return _e4m3(f.where(is_finite, f.multiply(parts[0], inverse), 0.0)), scale
        sizes = [f.multiply(size, inverse) for size in sizes]
    low, high = map(_e2m1_pattern, parts, sizes)
    pairs = f.where(is_finite, f.multiply_add(high, 16.0, low), 0.0)
    return replace(pairs, rounding=Element.UINT8), scale


def block_remainder(x: Term, tensor_scale: Value = 1.0, *, format: Format) -> Step:
    """What rounding to MXFP8 or NVFP4 takes from x."""
    peak = f.reduce_max(size := f.absolute(x))
    if format == MXFP8:
        _, inverse = _ue8m0_scale(peak, format)
        return f.multiply_add(_e4m3(f.multiply(x, inverse)), _quotient(-1.0, inverse), x)
    _, step = _e4m3_scale(peak, tensor_scale)
    code = _e2m1_code(_quotient(size, step))
    lines = f.multiply(code, 0.5), f.subtract(code, 2.0), f.multiply_add(code, 2.0, -8.0)
    return f.multiply_add(f.multiply(reduce(f.maximum, lines), f.sign(x)), f.negate(step), x)


def _quotient(a: Value, b: Value) -> Step:
    return Step(a, b, operation=Operation.DIVIDE)


def _e4m3(step: Step) -> Step:
    return replace(step, low=-E4M3.largest, high=E4M3.largest, rounding=Element.E4M3)


def _ue8m0_scale(peak: Term, format: Format) -> tuple[Value, Step]:
    """Its exponent field and its reciprocal. The lanes cannot read a number's bits, so this is a
    binary search for the least `factor` that leaves the peak at 1 or more.
    """
    top = math.frexp(format.largest)[1] - 1
    field: Value = 0.0
    factor: Value = 2.0 ** (UE8M0.bias - top)
    for bit in reversed(range(UE8M0.bits)):
        shift = 2.0 ** -(1 << bit)
        smaller = f.multiply(factor, shift) if isinstance(factor, Term) else factor * shift
        is_reached = Step(peak, smaller, operation=Operation.FLOOR, high=1.0)
        factor = f.where(is_reached, smaller, factor)
        field = f.multiply_add(is_reached, float(1 << bit), field)
    return field, f.multiply(factor, 2.0**top)


def _e4m3_scale(peak: Term, tensor_scale: Value) -> tuple[Step, Step]:
    """NVFP4's scale, and what the block is divided by. A scale of 0 makes zeros of its values.

    A float32 quotient is a tie of E4M3 or E2M1 only if the exact one is, so it can round again.
    """
    scale = _e4m3(_quotient(peak, f.multiply(tensor_scale, NVFP4.largest)))
    return scale, f.where(scale, f.multiply(scale, tensor_scale), f.LARGEST)


def _e2m1_code(size: Value) -> Step:
    """From 0 to 7. It follows three lines, and adding `_WHOLE` rounds each of them once."""
    lines = (
        Step(size, slope, _WHOLE + start, high=_WHOLE + 7)
        for slope, start in ((2.0, 0), (1.0, 2), (0.5, 4))
    )
    return f.subtract(reduce(f.minimum, lines), _WHOLE)


def _e2m1_pattern(x: Term, size: Value) -> Step:
    """The reciprocal of a tiny multiple of x is huge, and has a sign even if x is a zero."""
    sign_bit = Step(x, -f.SMALLEST, function=Function.RECIPROCAL, low=0.0, high=8.0)
    return f.add(_e2m1_code(size), sign_bit)
