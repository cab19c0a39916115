"""CUDA's FP32 functions, step for step as an H100 computes them."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from weftcore.golden.spec.commands import Element, Function, Operation
from weftcore.golden.spec.formulas import table
from weftcore.golden.spec.formulas.table import LARGEST
from weftcore.golden.spec.formulas.terms import Step, Value

# log₂e in two parts, and that over _EXPONENTS with the bits 0x3BBB989D.
_LOG2_E, _LOG2_E_REST = 1.4426950216293335, 1.925963033500011e-8
_LOG2_E_SCALED = float.fromhex("0x1.77313ap-8")
# From the lowest power of two that `exp` scales by, 2**-126, to the highest.
_EXPONENTS = 252.0


def _floats(patterns: str) -> list[float]:
    return [value for (value,) in struct.iter_unpack(">f", bytes.fromhex(patterns))]


# Polynomials, from the highest power down, and the sizes at which a function changes its method.
_TANH = _floats("3C80F082 BD563CAE 3E085941 BEAAA9ED 00000000")
_ERF_NEAR = _floats("38B1E96A BA574D20 3BAAD5EA BCDC1BE7 3DE718AF BEC093AC 3E0375D3")
_ERF_FAR = _floats("38EB4C3A BAAE005B 3C09919F BD24D99A 3E235519 3F69B4F9 3F210A14")
_SINE = _floats("B94D4153 3C0885E4 BE2AAAA8")
_COSINE = _floats("37CBAC00 BAB607ED 3D2AAABB BEFFFFFF 3F800000")
_HALF_PI_PARTS = _floats("3FC90FDA 33A22168 27C234C5")
_TANH_TURN, _ERF_TURN = _floats("3F19999A 3F8060FE")
MOST_ANGLE = 105615.0
# tanh and erf are ±1 well before this size. Stopping there keeps every step finite.
_SATURATED = 10.0


def divide(x1: Value, x2: Value) -> Step:
    """Correctly rounded."""
    return Step(x1, x2, operation=Operation.DIVIDE)


def ex2(x: Value) -> Step:
    """ex2.approx.ftz.f32"""
    return Step(x, operation=Operation.MOVE, function=Function.EX2)


def rcp(x: Value) -> Step:
    """rcp.approx.ftz.f32"""
    return Step(x, operation=Operation.MOVE, function=Function.RCP)


def rsqrt(x: Value) -> Step:
    """rsqrtf, which keeps subnormals."""
    return Step(x, operation=Operation.MOVE, function=Function.RSQRT_SUBNORMAL)


def exp(x: Value) -> Step:
    """expf, which keeps subnormals."""
    return Step(*exp_factors(x))


def exp_factors(x: Value) -> tuple[Step, Step]:
    """2**r and 2**j, whose product is `exp`. j is whole, and r is what it leaves of x·log₂e."""
    t = Step(x, _LOG2_E_SCALED, 0.5, low=0.0, high=1.0)
    j = Step(t, _EXPONENTS, -_EXPONENTS / 2, Operation.FLOOR)
    r = Step(x, _LOG2_E, j, Operation.MULTIPLY_SUBTRACT)
    # A masked score would overflow here, and raise NOT_FINITE. The bounds change no result.
    r = replace(r, low=-LARGEST, high=LARGEST)
    return Step(x, _LOG2_E_REST, r, function=Function.EX2), ex2(j)


def tanh(x: Value) -> Step:
    """tanhf: a polynomial near 0, and 1 - 2 / (exp(2|x|) + 1) beyond."""
    size = replace(table.absolute(x), high=_SATURATED)
    near = Step(_polynomial(Step(x, x, high=1.0), _TANH), x, x)
    far = Step(rcp(table.add(ex2(Step(size, 2 * _LOG2_E)), 1.0)), -2.0, 1.0)
    return table.where(table.less(size, _TANH_TURN), near, _with_sign(far, x))


def erf(x: Value) -> Step:
    """erff: a polynomial near 0, and 1 - 2**polynomial beyond."""
    size = replace(table.absolute(x), high=_SATURATED)
    near = Step(_polynomial(Step(x, x, high=2.0), _ERF_NEAR), x, x)
    negative = table.negate(size)
    far = Step(ex2(Step(_polynomial(size, _ERF_FAR), negative, negative)), -1.0, 1.0)
    return table.where(table.less(size, _ERF_TURN), near, _with_sign(far, x))


def sin(x: Value) -> Step:
    """sinf. From MOST_ANGLE on it has another method, and this formula gives NaN."""
    return _sine(x, 0.0)


def cos(x: Value) -> Step:
    """cosf, with the limit of `sin`."""
    return _sine(x, 1.0)


def _sine(x: Value, quadrants_ahead: float) -> Step:
    nearest = Step(x, 2 / math.pi, rounding=Element.INT32)
    rest = reduce(lambda rest, part: Step(nearest, -part, rest), _HALF_PI_PARTS, x)
    square = Step(rest, rest)
    sine = Step(_polynomial(square, _SINE), Step(square, rest, 0.0), rest)

    quadrant = table.add(nearest, quadrants_ahead)
    half_turns, turns = (Step(quadrant, share, operation=Operation.FLOOR) for share in (0.5, 0.25))
    y = table.where(Step(half_turns, -2.0, quadrant), _polynomial(square, _COSINE), sine)
    y = table.where(Step(turns, -2.0, half_turns), Step(y, -1.0, 0.0), y)
    return table.where(table.less(table.absolute(x), MOST_ANGLE), y, math.nan)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Step:
    """By Horner's rule, with fused steps."""
    first, second, *others = coefficients
    return reduce(lambda y, coefficient: Step(y, x, coefficient), others, Step(x, first, second))


def _with_sign(size: Step, x: Value) -> Step:
    """For an x of at least a half in size."""
    return Step(size, Step(x, 2.0, low=-1.0, high=1.0))
