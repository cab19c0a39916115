"""Formulas that only models need, made of the lanes' own."""

import math
from collections.abc import Sequence

from weftcore.golden.spec.commands import Operation
from weftcore.golden.spec.formulas import Step, Term, Value
from weftcore.golden.spec.formulas import table as f
from weftcore.golden.spec.formulas.table import Axes

# `sin` and `cos` are right to 2 ** -16 up to here, and to 2 ** -19 up to half of it.
LARGEST_ANGLE = 2**24
_POWER_BITS = 8


def _polynomial(x: Term, coefficients: Sequence[float]) -> Value:
    """Lowest power first."""
    total: Value = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = f.multiply_add(x, total, coefficient)
    return total


def _log_near_one(excess: Term) -> Step:
    """log(1 + excess) = 2 atanh(excess / (2 + excess)), for an excess from -0.5 to 1."""
    ratio = f.multiply(excess, f.reciprocal(f.add(excess, 2.0)))
    series = _polynomial(f.multiply(ratio, ratio), [2 / n for n in range(1, 15, 2)])
    return f.multiply(ratio, series)


def log(x: Term) -> Step:
    """Powers of two bring x to within a factor of √2 of 1."""
    near: Term = f.clip(x, low=f.SMALLEST, high=f.LARGEST)
    exponent: Value = 0.0
    for bits in (64, 64, 32, 16, 8, 4, 2, 1):
        is_above, is_below = f.less(2 ** (bits - 0.5), near), f.less(near, 2 ** (0.5 - bits))
        near = f.multiply(near, f.where(is_above, 2.0**-bits, f.where(is_below, 2.0**bits, 1.0)))
        exponent = f.multiply_add(f.subtract(is_above, is_below), float(bits), exponent)
    result = f.multiply_add(exponent, math.log(2), _log_near_one(f.subtract(near, 1.0)))
    special = f.where(f.equal(x, 0.0), -math.inf, f.where(f.less(x, 0.0), math.nan, x))
    return f.where(f.multiply(f.less(0.0, x), f.less(x, math.inf)), result, special)


def log1p(x: Term) -> Step:
    return f.where(f.less(f.absolute(x), 0.5), _log_near_one(x), log(f.add(x, 1.0)))


def expm1(x: Term) -> Step:
    series = f.multiply(x, _polynomial(x, [1 / math.factorial(n) for n in range(1, 9)]))
    return f.where(f.less(f.absolute(x), 0.5), series, f.subtract(f.exp(x), 1.0))


def softplus(x: Term) -> Step:
    return f.add(f.relu(x), _log_near_one(f.exp(f.negate(f.absolute(x)))))


def celu(x: Term, *, alpha: float) -> Step:
    """ONNX's own expansion through Elu takes the wrong branch if alpha is negative."""
    return f.where(f.less(x, 0.0), f.multiply(expm1(f.divide(x, alpha)), alpha), x)


def _log_total(shifted: Term, axes: Axes) -> Step:
    return log(f.reduce_sum(f.exp(shifted), axes=axes))


def _peak(x: Term, axes: Axes) -> Step:
    return f.clip(f.reduce_max(x, axes=axes), low=-f.LARGEST, high=f.LARGEST)


def log_softmax(x: Term, *, axes: Axes) -> Step:
    shifted = f.subtract(x, _peak(x, axes))
    return f.subtract(shifted, _log_total(shifted, axes))


def log_sum_exp(x: Term, *, axes: Axes) -> Step:
    peak = _peak(x, axes)
    return f.add(peak, _log_total(f.subtract(x, peak), axes))


def _is_odd(whole: Term) -> Step:
    """±1 or 0: what is left after the nearest even number."""
    return f.multiply_add(f.round_(f.multiply(whole, 0.5)), -2.0, whole)


def _sine(x: Term, phase: float) -> Step:
    """sin(x + phase π). π is taken off in three parts, each of them exact or nearly so."""
    turns = f.round_(f.multiply_add(x, 1 / math.pi, phase))
    rest, multiple = x, f.subtract(turns, phase)
    for part in (3.140625, 0.0009675025939941406, 1.5099579909783765e-07):
        rest = f.multiply_add(multiple, -part, rest)
    terms = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
    sine = f.multiply(rest, _polynomial(f.multiply(rest, rest), terms))
    return f.where(_is_odd(turns), f.negate(sine), sine)


def sin(x: Term) -> Step:
    return _sine(x, 0.0)


def cos(x: Term) -> Step:
    return _sine(x, 0.5)


def _by_squaring(base: Term, count: Term) -> Step:
    """base ** count, for a count of halves below 2 ** _POWER_BITS. Exact where the result is."""
    whole = f.floor(count)
    result = f.where(f.less(whole, count), f.sqrt(base), 1.0)
    squares = [base]
    while len(squares) < _POWER_BITS:
        # A square that the count does not need must not overflow.
        needed = f.where(f.less(whole, 2.0 ** len(squares)), 1.0, squares[-1])
        squares.append(f.multiply(needed, needed))
    for bit in reversed(range(_POWER_BITS)):
        is_clear = f.less(whole, 2.0**bit)
        result = f.multiply(result, f.where(is_clear, 1.0, squares[bit]))
        whole = f.where(is_clear, whole, f.subtract(whole, 2.0**bit))
    return result


def any_power(x: Term, exponent: Term) -> Step:
    """As C's pow. Small whole exponents and halves do without the logarithm's rounding."""
    base, count = f.absolute(x), f.absolute(exponent)
    halves = f.multiply(f.clip(count, high=2.0**_POWER_BITS), 2.0)
    is_small = f.multiply(f.equal(f.round_(halves), halves), f.less(count, 2.0**_POWER_BITS))
    squared = _by_squaring(base, f.where(is_small, count, 0.0))
    is_inverse = f.less(exponent, 0.0)
    squared = f.where(is_inverse, f.divide(1.0, f.where(is_inverse, squared, 1.0)), squared)
    size = f.where(is_small, squared, f.exp(f.multiply(log(base), exponent)))
    size = f.where(f.equal(base, 1.0), 1.0, size)

    is_whole = f.equal(f.round_(exponent), exponent)
    is_odd = f.equal(f.absolute(_is_odd(f.clip(count, high=2.0**24))), 1.0)
    # The reciprocal tells -0 from 0.
    is_negative = f.less(f.clip(f.reciprocal(f.clip(x, low=-1.0)), low=-1.0, high=1.0), 0.0)
    signed = f.where(f.multiply(is_odd, is_negative), f.negate(size), size)
    has_no_root = f.multiply(
        f.multiply(f.less(x, 0.0), f.less(-math.inf, x)), f.logical_not(is_whole)
    )
    return f.where(has_no_root, math.nan, signed)


def whole_power(x: Term, exponent: Term) -> Step:
    return f.truncate(any_power(x, exponent))


def whole_quotient(x1: Term, x2: Term) -> Step:
    """Rounded towards zero. The remainder is exact, and corrects a quotient that rounded up."""
    top, bottom = f.absolute(x1), f.absolute(x2)
    nearest = f.round_(f.divide(top, bottom))
    is_over = f.less(0.0, f.multiply_add(nearest, bottom, f.negate(top)))
    return f.multiply(f.subtract(nearest, is_over), f.multiply(f.sign(x1), f.sign(x2)))


def quotient(x: Term, divisor: Term, inverse: Term, minus_inverse: Term) -> Step:
    """For a positive divisor whose inverse is known: one correction from the exact remainder."""
    rough = f.clip(f.multiply(x, inverse), low=-f.LARGEST, high=f.LARGEST)
    excess = Step(rough, divisor, x, Operation.MULTIPLY_SUBTRACT)
    return f.multiply_add(excess, minus_inverse, rough)


def is_infinite(x: Term, *, positive: bool, negative: bool) -> Step:
    above = f.equal(x, math.inf if positive else math.nan)
    return f.add(above, f.equal(x, -math.inf if negative else math.nan))


def batch_norm(x: Term, gain: Term, bias: Term) -> Step:
    """A name of its own lets it be folded into a GEMM."""
    return f.multiply_add(x, gain, bias)


def arg_extreme(x: Term, places: Term, *, axes: Axes, largest: bool, last: bool) -> Term:
    """Where the extreme is. As in numpy, a NaN is the extreme."""
    extreme = (f.reduce_max if largest else f.reduce_min)(x, axes=axes)
    is_here = f.add(f.equal(x, extreme), f.is_nan(x))
    candidates = f.where(is_here, places, -1.0 if last else 2.0**24)
    return (f.reduce_max if last else f.reduce_min)(candidates, axes=axes)


def look_up(table: Term, places: Term, indices: Term, *, rows: int) -> Term:
    """Compares each index with every row, which lie along the second axis from the end.

    The other rows add -0, which changes no element, not even a -0.
    """
    wanted = f.multiply_add(f.less(indices, 0.0), float(rows), indices)
    return f.reduce_sum(f.where(f.equal(wanted, places), table, -0.0), axes=(-2,))
