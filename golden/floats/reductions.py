"""Sums, maxima and minima along an axis, in a stated order."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from weftcore.golden.floats.conversions import from_fp32, to_fp32
from weftcore.golden.floats.elements import Floats
from weftcore.golden.floats.operations import add_to_odd, operate
from weftcore.golden.spec.commands.floats import RUNNING_SUM_BITS
from weftcore.golden.spec.formats import FP32, FP64
from weftcore.golden.spec.formulas.terms import Order, ReduceOp, halves

_CUT_BITS = np.int64((1 << FP64.fraction_bits + 1 - RUNNING_SUM_BITS) - 1)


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


def sum_products(factors: Iterable[tuple[ArrayLike, ArrayLike]]) -> Floats:
    """The sum that the `FloatDepthwise` command defines, over pairs of arrays."""
    total = np.zeros(1)
    with np.errstate(all="ignore"):
        for a, b in factors:
            total = add_to_odd(total, (to_fp32(a) * to_fp32(b)).astype(np.float64))
            patterns = total.view(np.int64)
            # Bits that are cut carry into the last one that stays.
            patterns |= (patterns & _CUT_BITS) + _CUT_BITS
            patterns &= ~_CUT_BITS
            total[abs(total) >= 2.0 ** (FP32.bias + 1)] *= np.inf
    return from_fp32(total, FP32)
