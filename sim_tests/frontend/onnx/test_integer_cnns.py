"""A statically quantized CNN runs on `int8`: its activations, gates, joins and upsampling."""

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.configs import INT8, TINY
from support.onnx_checks import run_checked
from support.onnx_models import FORMS, Net, quantized
from support.onnx_oracle import assert_agrees, run_onnxruntime
from support.vision_blocks import (
    BLOCKS,
    gates,
    residual_silu,
    silu,
    split_and_join,
    squeeze_excite,
    u_shaped,
)
from weftcore.golden.spec.commands import Load, LutSetup
from weftcore.testbench import given

F32, FP16, FP32 = np.float32, onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
EVERY_BYTE = np.arange(-128, 128).reshape(1, 4, 8, 8)


def compiled(model, config=INT8, **options):
    with wc.Device(config, "golden", **options) as device:
        return device.compile(*model)


def kinds(model, **options):
    """Of the layers that have commands."""
    return [layer.operator for layer in compiled(model, **options).compiled.layers]


def gelu(net, x):
    return net.Mul(net.Mul(x, F32(0.5)), net.Add(net.Erf(net.Div(x, F32(2**0.5))), F32(1)))


def through_fp16(net, x):
    return net.Cast(net.Cast(x, to=FP16), to=FP32)


CHAINS = {
    "silu": silu,
    "silu with inner pairs": lambda net, x: net.Mul(
        x, net.regrid(net.Sigmoid(x), 1 / 9, np.uint8(0))
    ),
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "hard-swish": lambda net, x: net.HardSwish(x),
    "hard-swish spelled out": lambda net, x: net.Div(
        net.Mul(x, net.Clip(net.Add(x, F32(3)), F32(0), F32(6))), F32(6)
    ),
    "gelu": gelu,
    "mish": lambda net, x: net.Mul(x, net.Tanh(net.Softplus(x))),
    "leaky": lambda net, x: net.LeakyRelu(x, alpha=0.13),
    "scale": lambda net, x: net.Mul(x, F32(-0.77)),
    "square": lambda net, x: net.Mul(x, x),
    "casts": through_fp16,
    "casts that matter": lambda net, x: net.Sub(through_fp16(net, net.Add(x, F32(900))), F32(900)),
    "transposed": lambda net, x: net.Tanh(net.Transpose(net.Neg(x), perm=[0, 2, 3, 1])),
    "slopes per channel": lambda net, x: net.PRelu(x, F32([0.1, -0.2, 0.3, 2]).reshape(4, 1, 1)),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_chain_is_one_table_with_every_rounding(chain, tmp_path):
    net = Net()
    x = net.DequantizeLinear(net.input(1, 4, 8, 8, dtype=np.int8), F32(0.0371), np.int8(5))
    net.inputs["x"] = EVERY_BYTE.astype(np.int8)
    model = net.save(tmp_path, net.QuantizeLinear(CHAINS[chain](net, x), F32(0.0213), np.uint8(90)))
    assert kinds(model) == ["lut"]
    (found,), (on_floats,) = (
        run_checked(model, config)
        for config in (TINY, wc.Config(gpu="volta", activation_unit=False))
    )
    np.testing.assert_array_equal(found, on_floats)
    (expected,) = run_onnxruntime(onnx.load(model[0]), model[1]).values()
    assert abs(found.astype(int) - expected).max() <= 1
    assert (found != expected).mean() < 0.01


@pytest.mark.parametrize("form", ["qdq per channel", "qdq uint8", "qdq dedicated"])
@pytest.mark.parametrize("network", BLOCKS)
def test_every_layer_is_within_one_step(network, form, tmp_path):
    assert_agrees(*quantized(network, tmp_path, **FORMS[form]))


@pytest.mark.parametrize("network", [residual_silu, gates, split_and_join])
def test_the_qoperator_form(network, tmp_path):
    options = FORMS["qoperator"] | {"reduce_range": True}
    assert_agrees(*quantized(network, tmp_path, **options), spell_out=False)


def test_a_table_runs_in_the_drain_ahead_of_the_residual_add_and_is_copied_once(tmp_path):
    model = quantized(residual_silu, tmp_path)
    assert kinds(model) == ["conv2d+lut", "conv2d+lut+add"]
    assert sum(isinstance(x, LutSetup) for x in compiled(model).program.commands) == 2


def test_parts_are_written_into_their_join_and_no_zeros_are_multiplied(tmp_path):
    model = quantized(u_shaped, tmp_path, per_channel=True)
    assert not {"concat", "interleave", "pad"} & set(kinds(model))
    assert {"concat", "interleave"} <= set(kinds(model, without=["in-place"]))
    own = compiled(model)
    grown = [layer for layer in own.compiled.layers if layer.name.startswith("ConvTranspose")]
    assert sum(layer.macs for layer in grown) == 2 * (4 * 3) * (6 * 5 * 2 * 2)
    (resize,) = (layer for layer in own.compiled.layers if layer.operator == "resize")
    assert sum(isinstance(own.program.commands[n], Load) for n in resize.commands) == 1


def test_a_maximum_and_a_join_that_the_quantizer_left_in_floats(tmp_path):
    net = Net()
    x = net.regrid(net.input(1, 4, 6, 6), 0.031, np.int8(-3))
    y = net.Concat(net.HardSwish(x), net.Tanh(x), axis=1)
    y = net.MaxPool(y, kernel_shape=[3, 3], pads=[1] * 4)
    model = net.save(tmp_path, net.QuantizeLinear(y, F32(0.017), np.uint8(60)))
    assert kinds(model) == ["lut", "lut", "max_pool2d"]
    assert_agrees(*model)


def test_a_resizing_in_floats_after_slopes_per_channel(tmp_path):
    net = Net()
    x = CHAINS["slopes per channel"](net, net.regrid(net.input(1, 4, 3, 3), 0.031, np.int8(-3)))
    y = net.QuantizeLinear(net.Resize(x, "", F32([1, 1, 2, 2])), F32(0.017), np.uint8(60))
    model = net.save(tmp_path, y)
    assert kinds(model) == ["lut", "resize"]
    assert_agrees(*model)


def test_a_chip_without_the_activation_unit_names_the_node(tmp_path):
    plain = INT8.replace(activation_unit=False)
    with pytest.raises(wc.Error, match=r"Sigmoid.*float lanes"):
        compiled(quantized(residual_silu, tmp_path), plain)
    run_checked(quantized(u_shaped, tmp_path, per_channel=True), plain)


@st.composite
def transposed_axes(draw):
    size, taps, stride, dilation = (draw(st.integers(1, most)) for most in (4, 4, 3, 2))
    whole = (size - 1) * stride + (taps - 1) * dilation + 1
    before = draw(st.integers(0, whole - 1))
    after, extra = draw(st.integers(0, whole - 1 - before)), draw(st.integers(0, stride - 1))
    return size, taps, stride, dilation, before, after, extra


@given(
    axes=st.lists(transposed_axes(), min_size=1, max_size=3),
    groups=st.integers(1, 2),
    is_quantized=st.booleans(),
)
def test_any_transposed_convolution(axes, groups, is_quantized, tmp_path_factory):
    sizes, taps, strides, dilations, before, after, extra = map(list, zip(*axes, strict=True))
    net = Net()
    x = net.regrid(net.input(2, 2 * groups, *sizes), 0.03, np.int8(-9))
    weights = net.integers(np.uint8, 2 * groups, 3, *taps)
    w = net.DequantizeLinear(weights, F32([2e-3, 1e-3, 3e-3]), np.uint8([120, 128, 99]), axis=1)
    window = {"strides": strides, "dilations": dilations, "pads": before + after}
    y = net.ConvTranspose(
        x, w, net.floats(3 * groups), group=groups, output_padding=extra, **window
    )
    y = net.QuantizeLinear(y, F32(0.01), np.int8(3)) if is_quantized else y
    model = net.save(tmp_path_factory.mktemp("model"), y)
    (expected,) = run_onnxruntime(onnx.load(model[0]), model[1]).values()
    (found,) = run_checked(model, INT8 if is_quantized else "full")
    np.testing.assert_allclose(found.astype(float), expected, atol=1 if is_quantized else 1e-4)


@pytest.mark.parametrize("per_channel", [False, True])
def test_an_image_of_bytes_is_normalised_by_tables(per_channel, tmp_path):
    net = Net()
    x = net.Div(net.Cast(net.input(1, 6, 5, 3, dtype=np.uint8), to=FP32), F32(255))
    x = net.Div(net.Sub(x, F32([0.48, 0.45, 0.4])), F32([0.23, 0.22, 0.21])) if per_channel else x
    x = net.regrid(net.Transpose(x, perm=[0, 3, 1, 2]), 0.0207, np.int8(-14))
    w = net.DequantizeLinear(net.integers(np.int8, 4, 3, 3, 3), F32(0.004), np.int8(0))
    model = net.save(tmp_path, net.QuantizeLinear(net.Conv(x, w), F32(0.03), np.int8(0)))
    assert kinds(model) == ["lut", "conv2d"]
    assert_agrees(*model)


@pytest.mark.parametrize("is_narrow_inside", [False, True])
def test_fp16_casts_around_the_pairs(is_narrow_inside, tmp_path):
    """Either the convolution is in FP16, or only the tensors between the nodes are."""
    net = Net()

    def narrowed(x):
        return net.Cast(x, to=FP16) if is_narrow_inside else through_fp16(net, x)

    def pair(x, scale):
        wide = net.Cast(x, to=FP32) if is_narrow_inside else through_fp16(net, x)
        return narrowed(net.regrid(wide, scale, np.int8(-3)))

    x = pair(net.input(1, 3, 6, 6, dtype=np.float16 if is_narrow_inside else F32), 0.031)
    w = net.integers(np.int8, 4, 3, 3, 3), F32([2e-3, 1e-3, 3e-3, 1e-3]), np.zeros(4, np.int8)
    y = pair(net.Conv(x, narrowed(net.DequantizeLinear(*w, axis=0))), 0.027)
    y = net.QuantizeLinear(net.Cast(net.Sigmoid(y), to=FP32), F32(1 / 255), np.uint8(0))
    model = net.save(tmp_path, y)
    assert kinds(model) == ["conv2d+lut"]
    assert_agrees(*model)


@pytest.mark.thorough
@pytest.mark.parametrize("config", [TINY, INT8], ids=str)
@pytest.mark.parametrize("network", [residual_silu, squeeze_excite, u_shaped])
def test_on_the_rtl(network, config, tmp_path):
    model = quantized(network, tmp_path, per_channel=True)
    with wc.Device(config, "compiled") as device:
        own = device.compile(*model)
        device.run(own, model[1])
        assert own.compare_with_golden().difference is None
        assert device.estimate(own).cycles == pytest.approx(device.last_run.cycles, rel=0.05)
