"""The H100's special functions, and the steps that CUDA builds from them."""

import hashlib
import math
from fractions import Fraction

import numpy as np
import pytest

from support.silicon import function_samples
from weftcore.golden.floats import apply, operate
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.spec.formulas import Input, cuda
from weftcore.golden.spec.formulas.terms import in_order
from weftcore.verification.float_values import anywhere, bits, near_whole, quotients, triples

# Of the H100's results for every argument from 1 up to the end, in rising order.
CHECKSUMS = {
    "ex2": (2, "cce5df10202dbfcde720ca547d147edb3e2a406a5fed189323f419177a72a1a5"),
    "rsqrt": (4, "218fc04d271773269367dedf4cff9ff719081b1218c3d67d248d8d6126040246"),
    "rcp": (2, "c408381446132e07fa5581e930dc33fb790bea7ec4276ef3621e322df2492a55"),
}


@pytest.mark.parametrize("name", CHECKSUMS)
def test_captured_samples(name):
    x, results = function_samples()
    assert np.array_equal(bits(apply(name, x)), results[name])


@pytest.mark.thorough
@pytest.mark.parametrize("name", CHECKSUMS)
def test_every_significand(name):
    end, checksum = CHECKSUMS[name]
    x = np.arange(*bits(np.float32([1, end])), dtype=np.uint32).view(np.float32)
    assert hashlib.sha256(apply(name, x).astype("<f4").tobytes()).hexdigest() == checksum


def test_the_root_of_a_subnormal_is_that_of_the_scaled_number():
    x = anywhere(np.random.default_rng(0), 4000, -150, -110)
    x = x[np.isfinite(x) & (abs(x) < 1)]
    scaled = operate("multiply_add", apply("rsqrt", x * np.float32(2**24)), 2**12)
    assert np.array_equal(bits(evaluate(cuda.rsqrt(Input(0)), [x])), bits(scaled))


def test_exp_follows_its_rule_and_keeps_subnormals():
    rng = np.random.default_rng(0)
    x = np.float32([*rng.uniform(-105, 88.7, 20_000), 0, -3e38, -np.inf])
    t = np.clip(operate("multiply_add", x, np.uint32(0x3BBB989D).view(np.float32), 0.5), 0, 1)
    j = np.floor(252 * t.astype(np.float64)) - 126
    r = operate("multiply_add", x, 1.4426950216293335, -j)
    r = operate("multiply_add", x, 1.925963033500011e-8, r)
    expected = np.float32(np.ldexp(apply("ex2", r).astype(np.float64), j.astype(int)))
    exp = cuda.exp(Input(0))
    assert np.array_equal(bits(evaluate(exp, [x])), bits(expected))
    assert np.allclose(expected, np.exp(x.astype(np.float64)), rtol=2**-21, atol=2**-149)
    assert all(np.isfinite(evaluate(term, [x[:-1]])).all() for term in in_order([exp]))


def ordinary(*operands):
    is_finite = np.isfinite(operands).all(axis=0)
    return [operand[is_finite] for operand in operands]


def exactly(values):
    return map(Fraction, values.tolist())


def test_a_quotient_is_the_nearest_float():
    a, b = ordinary(*quotients(np.random.default_rng(0), 1000))
    q = operate("divide", a, b)
    with np.errstate(over="ignore"):
        around = np.nextafter(q, np.float32([[-np.inf], [np.inf]]))
    a, b, q, *around = ordinary(a, b, q, *around)
    for x, y, z, *others, is_odd in zip(
        *map(exactly, (a, b, q, *around)), bits(q) & 1, strict=True
    ):
        error, next_best = abs(x / y - z), min(abs(x / y - other) for other in others)
        assert error < next_best or (error == next_best and not is_odd)


@pytest.mark.parametrize("operands", [near_whole, triples])
def test_floor_is_that_of_the_exact_value(operands):
    a, b, c = operands(np.random.default_rng(0), 1000)
    y = operate("floor", a, b, c)
    with np.errstate(all="ignore"):
        above = np.nextafter(y, np.float32(np.inf))
    columns = map(exactly, ordinary(a, b, c, y, above))
    for x1, x2, x3, whole, following in zip(*columns, strict=True):
        assert whole.denominator == 1
        assert whole <= x1 * x2 + x3 < math.ceil(following)
