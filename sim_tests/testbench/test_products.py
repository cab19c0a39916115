import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from weftcore.hdl import SystolicArray
from weftcore.testbench import Mismatch, check_multiply, given, multiply
from weftcore.testbench.products import measure_multiply
from weftcore.testbench.strategies import seeds, stalls, tensors, views

ARRAY = SystolicArray(3, 2, int4=True)
TYPES = st.sampled_from([np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
SIDES = st.integers(1, 7)


@given(m=SIDES, k=SIDES, n=SIDES, data=st.data(), stall=stalls(), seed=seeds())
def test_any_shape_type_and_view(m, k, n, data, stall, seed):
    a, b = data.draw(views(TYPES, (m, k))), data.draw(views(TYPES, (k, n)))
    c = data.draw(st.none() | tensors(np.int32, st.sampled_from([(m, n), (n,), ()])))
    expected = a.astype(np.int32) @ b.astype(np.int32) + (0 if c is None else c)
    d = multiply(ARRAY, a, b, c, stall=stall, seed=seed)
    np.testing.assert_array_equal(d, expected, strict=True)


@pytest.mark.parametrize("a_type", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("b_type", [ml_dtypes.int4, ml_dtypes.uint4])
def test_four_bit_types_are_packed_at_twice_the_rate(a_type, b_type):
    random = np.random.default_rng(0)
    a = random.integers(0, 16, (12, 24)).astype(a_type)
    b = random.integers(0, 16, (24, 2)).astype(b_type)
    packed = measure_multiply(ARRAY, a, b)
    plain = measure_multiply(ARRAY, a.astype(np.int8), b.astype(np.int8))
    assert packed.d.tolist() == plain.d.tolist() == (a.astype(int) @ b.astype(int)).tolist()
    filling = ARRAY.rows + ARRAY.latency
    assert plain.cycles - filling == 2 * (packed.cycles - filling) == 12 * 8


@pytest.mark.parametrize(
    ("m", "k", "n"), [(24, 32, 1), (5, 32, 3), (0, 2, 3), (2, 0, 3), (2, 3, 0)]
)
def test_thin_and_empty_products(m, k, n):
    random = np.random.default_rng(1)
    a, b, c = (random.integers(-128, 128, shape) for shape in [(m, k), (k, n), (m, n)])
    assert np.array_equal(multiply(ARRAY, a, b, c), a @ b + c)


def test_lists_and_wide_operands():
    assert multiply(ARRAY, [[255, 1]], [[-128], [2]]).tolist() == [[-32638]]
    widest = SystolicArray(2, 2, operand_bits=32, sum_bits=64)
    d = multiply(widest, np.uint32([[2**32 - 1]]), np.int32([[-(2**31)]]), np.int64(5))
    assert (d.dtype, d.item()) == (np.int64, (2**32 - 1) * -(2**31) + 5)


def test_every_addition_is_the_circuit_s_own():
    class Forgetful(SystolicArray):
        def elaborate(self, platform):
            self.addends = False
            m = super().elaborate(platform)
            self.addends = True
            return m

    a, b = [[1, 2, 3, 4]], [[100], [50], [5], [7]]
    assert multiply(Forgetful(2, 2), a, b, c=9).tolist() == [[3 * 5 + 4 * 7]]
    with pytest.raises(Mismatch, match=r"cycle 15: d\[0, 0\] is 43, expected 243") as failure:
        check_multiply(Forgetful(2, 2), a, b)
    assert failure.value.__notes__[0].startswith("Waveform: ")


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        ([[1, 2]], [[1, 2]], {}, r"shapes are \(1, 2\) and \(1, 2\)"),
        ([1], [[1]], {}, "a must be M×K"),
        ([[1.0]], [[1]], {}, "a is float64, but the array multiplies integers"),
        ([[1]], [[True]], {}, "b is bool"),
        ([[1]], [[256]], {}, "b holds values from 256 to 256, which do not fit in 8 bits"),
        ([[-1, 128]], [[1], [1]], {}, "a holds values from -1 to 128"),
        ([[1]], [[1]], {"c": 2**31}, "beyond 32 signed bits"),
        ([[1]], [[1]], {"c": 0.5}, "c is float64"),
        ([[1]], [[1]], {"c": [1, 2]}, r"does not broadcast to \(1, 1\)"),
        ([[1]], [[1]], {"stall": 1}, "stall is a share of the cycles"),
    ],
)
def test_what_does_not_fit_is_refused(a, b, options, message):
    with pytest.raises(wc.Error, match=message):
        multiply(ARRAY, a, b, **options)


def test_an_array_without_addends_does_one_step():
    array = SystolicArray(2, 2, addends=False)
    assert multiply(array, [[3, -4]], [[1, 2, 3], [4, 5, 6]]).tolist() == [[-13, -14, -15]]
    with pytest.raises(wc.Error, match="K up to 2, not 3"):
        multiply(array, [[1, 2, 3]], [[1], [2], [3]])


def test_only_engines_multiply():
    with pytest.raises(wc.Error, match="drives a matrix engine"):
        multiply("tiny", [[1]], [[1]])
