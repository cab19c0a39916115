"""The float lanes quantize as `BlockScaled.quantize` does, in every bit."""

import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.effort import one_case_in
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.spec.formats import scaled_format
from weftcore.golden.spec.formulas import Input, blocks
from weftcore.testbench import given
from weftcore.verification.execution import Target
from weftcore.verification.results import check_call
from weftcore.verification.scaled import hard_to_quantize, quantizing_calls
from weftcore.verification.signoff.subjects import SUBJECTS

SMALL, PRESET = SUBJECTS["scaled"].config, wc.Config.preset("blackwell_mx")
CASES = [("mxfp8", None), ("mxfp4", None), *(("nvfp4", 2.0**e) for e in (-126, -9, 0, 117))]
X = np.ones((2, 32), np.float32)


def check_rows(device, rows, format, tensor_scale):
    x = hard_to_quantize(np.random.default_rng(1), (rows, 75), scaled_format(format), tensor_scale)
    right = wc.BlockScaled.quantize(x, format, tensor_scale=tensor_scale).pack()
    found = device.quantize_blocks(x, format, tensor_scale=tensor_scale)
    np.testing.assert_array_equal(found, right, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("format", "tensor_scale"), CASES)
def test_the_bytes_are_those_of_the_host(format, tensor_scale):
    check_rows(wc.golden, 20, format, tensor_scale)
    check_rows(wc.Device(PRESET, "golden"), 400, format, tensor_scale)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("format", "tensor_scale"), CASES)
def test_the_rtl_gives_them_too(format, tensor_scale):
    with wc.Device(SMALL, "compiled") as device:
        check_rows(device, 24, format, tensor_scale)


@one_case_in(3)
@given(data=st.data(), config=st.sampled_from([SMALL, PRESET, PRESET.replace(cores=2)]))
def test_any_shape_and_type(data, config):
    check_call(Target(config, "golden"), data.draw(quantizing_calls(config, 20)))


@pytest.mark.parametrize(("format", "tensor_scale"), CASES)
def test_finite_values_raise_no_alarm(format, tensor_scale):
    x = np.float32([[0], [1e-45], [-1], [1e36]]) * np.linspace(-1, 1, 32, dtype=np.float32)
    device = wc.Device(PRESET, "golden")
    with np.testing.assert_no_warnings():
        device.quantize_blocks(x, format, tensor_scale=tensor_scale)


@pytest.mark.parametrize(("largest", "top"), [(448, 256), (2688, 2048)])
def test_a_range_scale_is_the_power_of_two_that_fits(largest, top):
    powers = np.ldexp(np.float32(1), np.arange(-110, 128))
    peaks = np.concatenate([powers, np.nextafter(powers, 0), [np.finfo(np.float32).max]])
    scales = evaluate(blocks.range_scale(Input(0), largest=largest), [-peaks[:, None]]).ravel()
    assert (np.frexp(scales)[0] == 0.5).all()
    assert ((top / 2 <= peaks / scales) & (peaks / scales < top)).all()


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X, "mxfp6"), {}, "quantizes to mxfp8, mxfp4, nvfp4, not mxfp6"),
        ((X, "nvfp4"), {}, "needs a tensor_scale"),
        ((X, "mxfp4"), {"tensor_scale": 1}, "takes no tensor_scale"),
        ((X, "nvfp4"), {"tensor_scale": 0.3}, "power of two"),
        ((X, "nvfp4"), {"tensor_scale": 2.0**120}, "power of two"),
        ((X[:0], "mxfp8"), {}, "one element"),
        ((X.astype(np.int8), "mxfp8"), {}, "int8"),
    ],
)
def test_refusals(arguments, keywords, message):
    with pytest.raises(wc.Error, match=message):
        wc.golden.quantize_blocks(*arguments, **keywords)
