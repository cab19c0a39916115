"""CUDA's FP32 functions, step for step as an H100 computes them."""

from dataclasses import replace

from weftcore.golden.spec.commands import Function, Operation
from weftcore.golden.spec.formulas.table import LARGEST
from weftcore.golden.spec.formulas.terms import Step, Value

# log₂e in two parts, and that over _EXPONENTS with the bits 0x3BBB989D.
_LOG2_E, _LOG2_E_REST = 1.4426950216293335, 1.925963033500011e-8
_LOG2_E_SCALED = float.fromhex("0x1.77313ap-8")
# From the lowest power of two that `exp` scales by, 2**-126, to the highest.
_EXPONENTS = 252.0


def divide(x1: Value, x2: Value) -> Step:
    """Correctly rounded."""
    return Step(x1, x2, operation=Operation.DIVIDE)


def ex2(x: Value) -> Step:
    """ex2.approx.ftz.f32"""
    return Step(x, operation=Operation.MOVE, function=Function.EX2)


def rcp(x: Value) -> Step:
    """rcp.approx.ftz.f32"""
    return Step(x, operation=Operation.MOVE, function=Function.RCP)


def rsqrt_ftz(x: Value) -> Step:
    """rsqrt.approx.ftz.f32"""
    return Step(x, operation=Operation.MOVE, function=Function.RSQRT)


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
