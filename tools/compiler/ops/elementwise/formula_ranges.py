"""Interval arithmetic over the steps of a formula."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from weftcore.compiler.ir.ranges import SLACK, UNKNOWN, ZERO, Range
from weftcore.golden import floats
from weftcore.golden.spec.commands import Element, Function, Operation
from weftcore.golden.spec.formulas import Input, Reduce, ReduceOp, Step, Subrange, Term, Value
from weftcore.golden.spec.formulas.terms import in_order, shapes_of

_SMALLEST_NORMAL = 2.0**-126


def formula_range(
    result: Term, inputs: Sequence[Range], shapes: Sequence[tuple[int, ...]]
) -> Range:
    known: dict[Term, Range] = {}
    sizes = shapes_of([result], shapes) if any(map(_is_sum, in_order([result]))) else {}

    def operand(value: Value) -> Range:
        return known[value] if isinstance(value, Term) else Range.of_array(floats.to_fp32(value))

    for term in in_order([result]):
        match term:
            case Input():
                known[term] = inputs[term.place]
            case Reduce(how=ReduceOp.SUM):
                count = sizes[term.a][term.axis] * SLACK
                known[term] = _multiply_add(known[term.a], Range(0, count), ZERO)
            case Reduce() | Subrange():
                known[term] = known[term.a]
            case Step():
                known[term] = _step(term, operand(term.a), operand(term.b), operand(term.c))
    return known[result]


def _is_sum(term: Term) -> bool:
    return isinstance(term, Reduce) and term.how is ReduceOp.SUM


def _step(step: Step, a: Range, b: Range, c: Range) -> Range:
    x = _FUNCTIONS[step.function](_OPERATIONS[step.operation](a, b, c))
    low, high = (min(max(end, step.low), step.high) for end in (x.low, x.high))
    x = Range(low, high, x.may_be_nan).rounded(np.float32)
    return x if step.rounding == Element.FP32 else x.rounded(step.rounding.format)


def _multiply_add(a: Range, b: Range, c: Range) -> Range:
    if not (a.is_finite and b.is_finite and c.is_finite):
        return UNKNOWN
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(min(corners) + c.low, max(corners) + c.high).rounded(np.float32)


def _floor(a: Range, b: Range, c: Range) -> Range:
    x = _multiply_add(a, b, c)
    return Range(min(x.low * SLACK, x.low / SLACK) - 1, x.high, x.may_be_nan)


def _divide(a: Range, b: Range) -> Range:
    if not (a.is_finite and b.is_finite) or b.low <= 0 <= b.high:
        return UNKNOWN
    corners = [x / y for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(min(corners), max(corners)).rounded(np.float32)


def _extreme(choose: Callable[[float, float], float]) -> Callable[[Range, Range, Range], Range]:
    return lambda a, _, c: Range(
        choose(a.low, c.low), choose(a.high, c.high), a.may_be_nan or c.may_be_nan
    )


_OPERATIONS: dict[Operation, Callable[[Range, Range, Range], Range]] = {
    Operation.MOVE: lambda a, b, c: a,
    Operation.MULTIPLY_ADD: _multiply_add,
    Operation.MULTIPLY_SUBTRACT: lambda a, b, c: _multiply_add(
        a, b, Range(-c.high, -c.low, c.may_be_nan)
    ),
    Operation.MAX: _extreme(max),
    Operation.MIN: _extreme(min),
    Operation.LESS: lambda a, b, c: Range(0, 1),
    Operation.EQUAL: lambda a, b, c: Range(0, 1),
    Operation.SELECT: lambda a, b, c: Range.hull([a, c]),
    Operation.DIVIDE: lambda a, b, c: _divide(a, b),
    Operation.FLOOR: _floor,
}


def _falling(power: float, least: float = 0) -> Callable[[Range], Range]:
    return lambda x: Range(0, x.low**power * SLACK, x.may_be_nan) if x.low > least else UNKNOWN


_FUNCTIONS: dict[Function, Callable[[Range], Range]] = {
    Function.NONE: lambda x: x,
    Function.EXP: lambda x: Range(0, math.exp(min(max(x.high, -80), 99)) * SLACK, x.may_be_nan),
    Function.RECIPROCAL: _falling(-1),
    Function.INVERSE_ROOT: _falling(-0.5),
    Function.ERF: lambda x: Range(-SLACK, SLACK, x.may_be_nan),
    Function.TANH: lambda x: Range(-SLACK, SLACK, x.may_be_nan),
    Function.EX2: lambda x: Range(0, 2 ** min(max(x.high, -120), 140) * SLACK, x.may_be_nan),
    Function.RCP: _falling(-1, least=_SMALLEST_NORMAL),
    Function.RSQRT: _falling(-0.5, least=_SMALLEST_NORMAL),
    Function.RSQRT_SUBNORMAL: _falling(-0.5),
}
