"""Sums, maxima and minima along an axis, in a stated order."""

import numpy as np
from numpy.typing import ArrayLike

from weftcore.golden.floats.conversions import to_fp32
from weftcore.golden.floats.elements import Floats
from weftcore.golden.floats.operations import operate
from weftcore.golden.spec.formulas.terms import Order, ReduceOp, halves


def reduce(how: ReduceOp | str, x: ArrayLike, axis: int = -1, order: Order | None = None) -> Floats:
    """The axis keeps a size of 1."""
    how, x = ReduceOp(how), np.moveaxis(to_fp32(x), axis, 0)
    order = order or Order()
    if how is not ReduceOp.FIRST:
        x = x.copy(order="K")
        for low, high in order.joins(len(x)):
            x[low] = operate(how.operation, x[low], c=x[high])
        x = x[order.left(len(x))]
        for length, half in halves(len(x)):
            x[: length - half] = operate(how.operation, x[: length - half], c=x[half:length])
    return np.moveaxis(x[:1].copy(), 0, axis)
