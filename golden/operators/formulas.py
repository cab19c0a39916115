"""What a formula gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden import floats
from weftcore.golden.floats.elements import Floats
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.formulas import Input, Reduce, Step, Subrange, Term, Value
from weftcore.golden.spec.formulas.terms import in_order, operands


def evaluate(result: Term, inputs: Sequence[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """The term for these inputs, which broadcast, rounded to `dtype`."""
    rank = max(map(np.ndim, inputs), default=0)
    terms, values = in_order([result]), dict[Term, Floats]()
    last_reader = {operand: term for term in terms for operand in operands(term)}

    def value(operand: Value) -> Any:
        return values[operand] if isinstance(operand, Term) else operand

    for term in terms:
        match term:
            case Input():
                x = floats.to_fp32(inputs[term.place])
                values[term] = x.reshape((1,) * (rank - x.ndim) + x.shape)
            case Step():
                values[term] = _step(term, value(term.a), value(term.b), value(term.c))
            case Reduce():
                values[term] = floats.reduce(term.how, values[term.a], term.axis, term.order)
            case Subrange():
                values[term] = term.of(values[term.a])
        for operand in set(operands(term)):
            if last_reader[operand] is term:
                del values[operand]
    return np.array(floats.from_fp32(values[result], dtype), order="C")


def _step(step: Step, a: Any, b: Any, c: Any) -> Floats:
    x = floats.apply(step.function, floats.operate(step.operation, a, b, c))
    x = floats.clamp(x, step.low, step.high)
    if step.rounding == Element.FP32:
        return x
    return floats.to_fp32(floats.from_fp32(x, step.rounding.format))
