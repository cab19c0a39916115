"""The rules of eager PyTorch against an H100's results."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import weftcore as wc
from support.eager import differing, operator_cases
from weftcore.golden import eager
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.spec.commands import Function, Operation
from weftcore.golden.spec.eager.formulas import reduction_order
from weftcore.golden.spec.eager.rules import formula_for
from weftcore.golden.spec.formulas import Input, Order, Reduce, Step, table
from weftcore.golden.spec.formulas.terms import rewritten


@pytest.mark.parametrize("name", operator_cases())
def test_no_bit_differs(name):
    rule, x, y = operator_cases()[name]
    assert differing(eager.apply(rule, x, dtype=y.dtype), y) == 0


def in_float64(function):
    def miss(case):
        with np.errstate(all="ignore"):
            y = function(case.x.astype(np.float64)).astype(case.y.dtype)
        return np.where(np.isnan(case.y), case.y, y)

    return miss


def changed(change):
    """The rule, with each of its terms passed through `change`."""

    def miss(case):
        formula = formula_for(case.rule, [case.x.shape], case.y.dtype)
        (result,) = rewritten([formula.result], lambda _, term: change(term, case) or term)
        return evaluate(result, [case.x], case.y.dtype)

    return miss


def summed(order):
    return changed(
        lambda term, case: (
            isinstance(term, Reduce) and replace(term, order=order(term.order, *case.x.shape))
        )
    )


def dividing(term):
    return isinstance(term, Step) and term.operation == Operation.DIVIDE


BY_RECIPROCAL = changed(
    lambda term, _: dividing(term) and table.multiply(term.a, replace(term, a=1.0))
)
EXACT_EX2 = changed(
    lambda term, _: (
        isinstance(term, Step)
        and term.function == Function.EX2
        and table.exp(table.multiply(replace(term, function=Function.NONE), np.log(2)))
    )
)
NEAR_MISSES = {
    "exp": {
        "correctly rounded": in_float64(np.exp),
        "the unit's ex2 of one product": lambda case: evaluate(
            Step(Input(0), np.log2(np.e), function=Function.EX2), [case.x]
        ),
    },
    "rsqrt": {
        "correctly rounded": in_float64(lambda x: 1 / np.sqrt(x)),
        "subnormals flushed": lambda case: evaluate(
            Step(Input(0), function=Function.RSQRT), [case.x]
        ),
    },
    "silu": {
        "correctly rounded": in_float64(lambda x: x / (1 + np.exp(-x))),
        "times a rounded sigmoid": lambda case: eager.apply(
            "mul", case.x, in_float64(lambda x: 1 / (1 + np.exp(-x)))(case)
        ),
    },
    "softmax": {
        "another exponential": EXACT_EX2,
        "times the total's reciprocal": BY_RECIPROCAL,
        "a tree of sums": summed(lambda *_: Order()),
        "16 sums": summed(lambda *_: Order(16)),
        "64 sums": summed(lambda *_: Order(64)),
    },
    "mean": {
        "correctly rounded": in_float64(lambda x: x.mean(-1, keepdims=True)),
        "numpy's": lambda case: case.x.mean(-1, keepdims=True),
        "a tree of sums": summed(lambda *_: Order()),
        "no neighbours": summed(lambda own, *_: Order(own.ways)),
        "the order of one row": summed(lambda _, rows, count: reduction_order(count, 1)),
        "the order of padded rows": summed(lambda _, rows, count: reduction_order(count, 128)),
        "a division by the count": changed(
            lambda term, case: (
                isinstance(term, Step) and Step(term.a, case.x.shape[1], 0.0, Operation.DIVIDE)
            )
        ),
    },
}


@pytest.mark.parametrize(
    ("rule", "miss"), [(rule, miss) for rule, misses in NEAR_MISSES.items() for miss in misses]
)
def test_the_captures_tell_a_rule_from_its_near_miss(rule, miss):
    cases = [case for case in operator_cases().values() if case.rule == rule]
    results = [(NEAR_MISSES[rule][miss](case), case.y) for case in cases]
    wrong = sum(differing(*pair) for pair in results)
    near = sum(
        np.isclose(*(y.astype(np.float64) for y in pair), 0.01, equal_nan=True).sum()
        for pair in results
    )
    assert wrong > 0
    assert near > 0.95 * sum(case.y.size for case in cases)


@pytest.mark.parametrize(
    ("rule", "shape", "dtype", "named"),
    [
        ("lgamma", (4,), np.float32, "no rule for lgamma"),
        ("add", (4,), np.float64, "add in float64"),
        ("mean", (2, 576), bfloat16, "mean in bfloat16: it has one in float32"),
        ("mean", (1, 131), np.float32, "mean over 131 elements, in 1 row$"),
        ("softmax", (2, 3, 2049), np.float32, "softmax over 2,049 elements, in 6 rows"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(rule, shape, dtype, named):
    with pytest.raises(wc.Error, match=named):
        eager.apply(rule, np.ones(shape, dtype))


def test_the_mean_of_negative_zeros_is_positive():
    assert not np.signbit(eager.apply("mean", np.full((1, 64), -0.0, np.float32)))
