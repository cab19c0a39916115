"""The tables of the float lanes' functions, and how they are read.

A table holds curves over [0, 1), cut into equal segments, each of which is a parabola. A position
has POSITION_BITS: the top ones name the segment, and the rest, padded to OFFSET_BITS, are the
offset u in it. With every shift rounding down, the curve's value in units of 2**-SUM_BITS is

    value + ((slope + (bend * (u >> OFFSET_BITS - BEND_BITS) >> BEND_BITS)) * u >> SLOPE_SHIFT)

in weftcore's own tables, whose parabolas pass through the curve at each segment's ends and middle.
In the GPU's tables, those of EX2, RCP and RSQRT, it is

    value + bend * q + (slope * u >> SLOPE_SHIFT)

where q is a truncated square of k, the top SQUARE_BITS of u: half the sum, over each set bit i of
k, of k >> SQUARE_BITS + 1 - i. Either value is cut to the table's `value_bits` after the point.

With |x| = (1 + f) * 2**e, subnormals too, a function is that value times 2**scale, rounded once:

    function             curve                 position        scale
    EXP, EX2             the only one          t - floor(t)    floor(t)
    RECIPROCAL, RCP      the only one          f               -e
    INVERSE_ROOT, RSQRT  e % 2                 f               -(e // 2)
    ERF, TANH            max(e - LINEAR, 0)    f               min(e, 0)

For EXP, t is x * LOG2_E / 2**LOG2_E_BITS, cut toward zero to POSITION_BITS after the point. For
EX2 it is x, cut toward zero to 23 bits after the point; if that is negative and not whole, 2**-23
less. RSQRT is exact at powers of 4. From |x| = 2**SATURATION on, a function has its value at
infinity. Those in FLUSHING take a subnormal argument or result as a zero of its sign.
"""

import math
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from weftcore.golden.spec.commands import Function
from weftcore.golden.spec.formats import FP32

POSITION_BITS = 26
OFFSET_BITS = 21
BEND_BITS = 16
SQUARE_BITS = 17
VALUE_BITS = 28
SUM_BITS = 40
SLOPE_SHIFT = VALUE_BITS + OFFSET_BITS - SUM_BITS
LOG2_E_BITS = 34
LOG2_E = round(math.log2(math.e) * 2**LOG2_E_BITS)
SATURATION = {Function.EXP: 7, Function.EX2: 7, Function.ERF: 2, Function.TANH: 3}
# At this exponent and below, erf and tanh are their tangents at 0.
LINEAR = -11
FLUSHING = (Function.EX2, Function.RCP, Function.RSQRT)
# The GPU's coefficients have this many bits below the last of its result.
_GPU_GUARD_BITS = 16


class Segment(NamedTuple):
    value: int
    slope: int
    bend: int


@dataclass(frozen=True)
class Table:
    """Each curve has 2**index_bits of the `segments`, one curve after another."""

    index_bits: int
    segments: tuple[Segment, ...]
    value_bits: int = VALUE_BITS
    is_gpus: bool = False


@cache
def table(function: Function) -> Table:
    match function:
        case Function.EXP:
            return _fit(6, math.exp2)
        case Function.RECIPROCAL:
            return _fit(7, lambda f: 1 / (1 + f))
        case Function.INVERSE_ROOT:
            return _fit(6, lambda f: 1 / math.sqrt(1 + f), lambda f: 1 / math.sqrt(2 + 2 * f))
        case Function.ERF:
            return _by_exponent(math.erf, 2 / math.sqrt(math.pi), SATURATION[function])
        case Function.TANH:
            return _by_exponent(math.tanh, 1, SATURATION[function])
        case Function.EX2:
            return _of_gpu("ex2", index_bits=6, value_bits=23)
        case Function.RCP:
            return _of_gpu("rcp", index_bits=7, value_bits=24)
        case Function.RSQRT:
            return _of_gpu("rsqrt", index_bits=6, value_bits=24)
        case Function.RSQRT_SUBNORMAL:
            return table(Function.RSQRT)
        case Function.NONE:
            raise ValueError("NONE has no table")


def _of_gpu(name: str, index_bits: int, value_bits: int) -> Table:
    """The GPU's c0 + c1 * k + c2 * q, where k is what the index leaves of a 23-bit fraction."""
    text = Path(__file__).with_name("gpu_functions.toml").read_text(encoding="utf-8")
    finer = SUM_BITS - value_bits - _GPU_GUARD_BITS
    padding = OFFSET_BITS - (FP32.fraction_bits - index_bits)
    segments = (
        Segment(c0 << finer, c1 << finer + SLOPE_SHIFT - padding, c2 << finer)
        for c0, c1, c2 in tomllib.loads(text)[name]
    )
    return Table(index_bits, tuple(segments), value_bits, is_gpus=True)


def _by_exponent(exact: Callable[[float], float], tangent: float, end: int) -> Table:
    """A curve for each exponent keeps the relative error small near 0."""

    def curve(exponent: int, f: float) -> float:
        return math.ldexp(exact(math.ldexp(1 + f, exponent)), -min(exponent, 0))

    curves = (partial(curve, exponent) for exponent in range(LINEAR + 1, end))
    return _fit(5, lambda f: tangent * (1 + f), *curves)


def _fit(index_bits: int, *curves: Callable[[float], float]) -> Table:
    count, segments = 1 << index_bits, []
    for curve in curves:
        points = [curve(step / (2 * count)) * 2**VALUE_BITS for step in range(2 * count + 1)]
        for start, middle, end in zip(points[:-1:2], points[1::2], points[2::2], strict=True):
            bend = round(2 * (start + end) - 4 * middle)
            value = round(start) << SUM_BITS - VALUE_BITS
            segments.append(Segment(value, round(end) - round(start) - bend, bend))
    return Table(index_bits, tuple(segments))
