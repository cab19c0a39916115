"""Models in FP8 and FP4: those that a user asks it of, and those that come so."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import weftcore as wc
from support.configs import SMALL_FULL
from support.onnx_decoders import Grouped
from support.onnx_models import Net
from support.small_models import fed, result
from weftcore.compiler.ir.needs import fitting_config
from weftcore.frontend.onnx.importer import import_model
from weftcore.reports.errors import relative_error

f32, e4m3, e5m2 = np.float32, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
MX = "blackwell_mx"
# Of a product of two operands with normal values, with some room.
ERRORS = {"e4m3": 0.05, "mxfp8": 0.06, "mxfp4": 0.22, "nvfp4": 0.18}
EACH = pytest.mark.parametrize("precision", ERRORS)


def reference(net, y):
    return ReferenceEvaluator(net.model(y)).run(None, net.inputs)[0]


def imported(net, y, **options):
    return import_model(net.model(y), net.inputs, **options)


def factor_types(model):
    graph = model.graph
    return [[graph.dtype(x) for x in layer.inputs[:2]] for layer in graph.layers if layer.factors]


def rounded(x, precision, axis):
    """What the manual says of the activations (axis 1) and the weights (axis 0) of a matmul."""
    peaks = abs(x).max(axis, keepdims=True)
    if precision == "e4m3":
        scales = np.ldexp(f32(1), np.frexp(peaks)[1] - 8) if axis else peaks / f32(448)
        return (x / scales).astype(e4m3).astype(f32) * scales
    if precision == "nvfp4" and axis:
        scales = np.ldexp(f32(1), np.frexp(peaks)[1] - 11)
        return wc.BlockScaled.quantize(x / scales, precision, tensor_scale=1).dequantize() * scales
    return wc.BlockScaled.quantize(x, precision, axis).dequantize()


@EACH
def test_a_matmul_rounds_as_documented_at_any_size_of_its_rows(precision):
    net = Net()
    x = f32(net.random.normal(size=(5, 70)) * [[1], [1e-25], [1e25], [500], [0]])
    w = net.floats(70, 9)
    found = result(net, net.MatMul(fed(net, x), w), MX, precision=precision)
    right = rounded(x, precision, 1).astype(float) @ rounded(w, precision, 0)
    assert (abs(found - right) <= 1e-5 * abs(right).max(1, keepdims=True)).all()


NETWORKS = {
    "gemm": lambda net: net.Relu(net.linear(net.input(3, 40), 24, 40)),
    "batch": lambda net: net.MatMul(net.input(2, 3, 64), net.floats(2, 64, 5)),
    "transposed": lambda net: net.MatMul(net.Transpose(net.input(48, 3)), net.floats(48, 8)),
    "conv": lambda net: net.conv(net.input(2, 20, 5, 4), 6, 20, 3, 3, pads=[1] * 4),
}


@EACH
@pytest.mark.parametrize("name", NETWORKS)
def test_a_float_model_runs_in_the_format_on_its_default_configuration(name, precision):
    net = Net()
    y = NETWORKS[name](net)
    model = imported(net, y, precision=precision)
    assert model.precision == precision
    config = fitting_config(model.graph)
    error = relative_error(result(net, y, config, precision=precision), reference(net, y))
    assert ERRORS[precision] / 10 < error < ERRORS[precision]


def test_other_products_have_16_bits():
    net = Net()
    x = net.conv(net.conv(net.input(1, 3, 4, 4), 16, 3, 1, 1), 16, 8, 1, 1, group=2)
    model = imported(net, net.MatMul(x, x), precision="mxfp4")
    assert (model.precision, factor_types(model)) == ("bf16", [[ml_dtypes.bfloat16] * 2] * 3)


@pytest.mark.parametrize(("channels", "count"), [(16, 32), (3, 0)])
def test_the_report_counts_the_quantized_weights(channels, count):
    net, device = Net(), wc.Device(MX, "golden")
    y = net.conv(net.input(1, channels, 1, 1), 2, channels, 1, 1)
    device.run(net.model(y), net.inputs, precision="mxfp8")
    assert f"quantized {count} weights to mxfp8" in device.last_run.host_work


def test_a_decoder_of_integer_weights_refuses_a_low_precision():
    model = Grouped(opset=21, is_packed=True).decoder()
    with pytest.raises(wc.Error, match="the precision nvfp4 quantizes float weights, and"):
        wc.Device(MX, "golden").generate(model, [5], 1, context=8, precision="nvfp4")


def test_matmuls_share_their_quantized_input():
    net = Net()
    x = net.input(2, 32)
    y = net.Mul(*(net.MatMul(x, net.floats(32, 4)) for _ in range(2)))
    kinds = [layer.kind for layer in imported(net, y, precision="nvfp4").graph.layers]
    assert (kinds.count("quantize_blocks"), kinds.count("matmul")) == (1, 2)


@EACH
def test_an_infinity_spoils_its_own_row_and_is_reported(precision):
    net = Net()
    y = net.MatMul(fed(net, [[np.inf, 1], [1, 1]]), f32([[1], [1]]))
    with pytest.warns(RuntimeWarning):
        found = result(net, y, MX, precision=precision)
    np.testing.assert_allclose(found, [[np.nan], [2]], rtol=0.1)


@pytest.mark.parametrize(
    ("config", "weight", "options", "message"),
    [
        ("hopper", 1, {"precision": "mxfp4"}, "take the preset 'blackwell_mx'"),
        ("llm", 1, {"precision": "e4m3"}, "take the preset 'hopper'"),
        (MX, 1, {"precision": "nvfp4", "weights": "int4"}, "quantizes the weights itself"),
        (MX, np.inf, {"precision": "e4m3"}, "must be finite to become e4m3"),
    ],
)
def test_refusals(config, weight, options, message):
    net = Net()
    with pytest.raises(wc.Error, match=message):
        result(net, net.MatMul(net.input(1, 2), f32([[weight], [1]])), config, **options)


@pytest.mark.thorough
@pytest.mark.parametrize("precision", ["e4m3", "nvfp4"])
def test_a_decoder_generates(precision):
    model, device = Grouped(opset=21).decoder(), wc.Device(MX, "golden")
    wide = device.generate(model, [5, 9, 3], 1, context=8)
    text = device.generate(model, [5, 9, 3], 2, context=8, precision=precision)
    assert 0.005 < relative_error(text.logits[0], wide.logits[0]) < 4 * ERRORS[precision]
    # A step gives what a prompt with its token does.
    longer = device.generate(model, [5, 9, 3, text.tokens[0]], 1, context=8, precision=precision)
    assert relative_error(text.logits[1], longer.logits[0]) < ERRORS[precision]


def fp8_weights(net, shape, axis, dtype=e4m3):
    scales = f32(net.random.uniform(0.01, 0.1, shape[axis]))
    return net.DequantizeLinear(net.floats(*shape).astype(dtype), scales, axis=axis)


def fp8_input(net, *shape, dtype=e4m3):
    """Some of its values saturate in E4M3."""
    return net.regrid(net.input(*shape), 0.004, dtype(0))


QDQ = {
    "matmul": lambda net: net.MatMul(fp8_input(net, 2, 3, 40), fp8_weights(net, (40, 6), 1)),
    "gemm": lambda net: net.Gemm(
        fp8_input(net, 3, 40), fp8_weights(net, (6, 40), 0, e5m2), net.floats(6), transB=1
    ),
    "transposed weights that the model quantizes": lambda net: net.MatMul(
        fp8_input(net, 3, 40, dtype=e5m2),
        net.Transpose(net.regrid(net.floats(6, 40), 0.01, e4m3(0))),
    ),
    "moved in FP8": lambda net: net.MatMul(
        net.DequantizeLinear(
            net.Transpose(net.QuantizeLinear(net.input(40, 3), f32(0.1), e4m3(0))), f32(0.1)
        ),
        fp8_weights(net, (40, 6), 1),
    ),
    "casts to FP16": lambda net: net.MatMul(
        *(
            net.Cast(x, to=TensorProto.FLOAT16)
            for x in (fp8_input(net, 3, 40), fp8_weights(net, (40, 6), 1))
        )
    ),
    "conv in 1-D": lambda net: net.Conv(fp8_input(net, 2, 4, 5), fp8_weights(net, (4, 4, 4), 0)),
    "conv and batch norm": lambda net: net.BatchNormalization(
        net.Conv(fp8_input(net, 2, 3, 5, 5), fp8_weights(net, (4, 3, 3, 3), 0)),
        *(abs(net.floats(4)) for _ in range(4)),
    ),
    "reshaped weights": lambda net: net.MatMul(
        fp8_input(net, 3, 40), net.Reshape(fp8_weights(net, (10, 4, 6), 2), np.array([40, 6]))
    ),
    "activations": lambda net: net.MatMul(x := fp8_input(net, 3, 40), net.Transpose(x)),
    "conv": lambda net: net.Conv(
        fp8_input(net, 2, 3, 5, 5), fp8_weights(net, (4, 3, 3, 3), 0), net.floats(4), pads=[1] * 4
    ),
}


@pytest.mark.parametrize("name", QDQ)
def test_fp8_qdq_runs_on_the_fp8_path(name):
    net = Net(opset=21)
    y = QDQ[name](net)
    model = imported(net, y)
    assert {dtype.itemsize for (pair,) in [factor_types(model)] for dtype in pair} == {1}
    # Hopper sums FP8 products with 13 fraction bits.
    assert relative_error(result(net, y, fitting_config(model.graph)), reference(net, y)) < 2**-10


@pytest.mark.parametrize("form", ["asked", "stated", "sparse"])
@pytest.mark.parametrize("config", ["ada", "hopper", "blackwell"])
def test_a_long_fp8_sum_keeps_its_later_terms(config, form):
    net, k = Net(opset=21), 4100
    x, w = fed(net, np.full((1, k), 1.125)), np.full((k, 2), 1.125, f32)
    w[::2] *= form != "sparse"
    options = {"precision": "e4m3"} if form == "asked" else {}
    y = net.MatMul(x, w) if options else net.MatMul(*(net.regrid(z, 1, e4m3(0)) for z in (x, w)))
    graph = imported(net, y, config=wc.Config.preset(config), **options).graph
    (layer,) = (layer for layer in graph.layers if layer.factors)
    assert isinstance(graph.constants[layer.inputs[1]], wc.Sparse24) == (form == "sparse")
    assert layer.promote_every == (None if config == "blackwell" else 128)
    assert relative_error(result(net, y, config, **options), reference(net, y)) < 2**-10


# By the channels and the kernel: how a chain meets the taps.
LONG_CONVOLUTIONS = {
    "one tap": (4100, 1, 1),
    "ends with a tap": (480, 3, 3),
    "ends within a tap": (455, 3, 3),
    "within one window": (20, 14, 15),
}


@pytest.mark.parametrize(
    ("shape", "config", "form"),
    [
        *((shape, "hopper", "stated") for shape in LONG_CONVOLUTIONS),
        ("ends with a tap", "ada", "asked"),
        ("ends with a tap", "blackwell", "asked"),
    ],
)
def test_a_long_fp8_convolution_keeps_its_later_terms(shape, config, form):
    net, shape = Net(opset=21), LONG_CONVOLUTIONS[shape]
    x, w = fed(net, np.full((1, *shape), 1.125)), np.full((2, *shape), 1.125, f32)
    options = {"precision": "e4m3"} if form == "asked" else {}
    y = net.Conv(x, w) if options else net.Conv(*(net.regrid(z, 1, e4m3(0)) for z in (x, w)))
    graph = imported(net, y, config=wc.Config.preset(config), **options).graph
    (layer,) = (layer for layer in graph.layers if layer.factors)
    assert layer.promote_every == (None if config == "blackwell" else 128)
    np.testing.assert_allclose(result(net, y, config, **options), w[0].size * 1.125**2, 2**-10)


@pytest.mark.parametrize(
    ("channels", "kernel", "attributes", "keys"),
    [
        (3, (7, 7), {"strides": [2, 2]}, {}),
        (96, (3, 3), {}, {"cores": 2}),
        (80, (2, 3), {"dilations": [2, 1]}, {"rows": 8, "gpu": "ada"}),
        (70, (3, 2), {}, {"rows": 48}),
        (128, (3, 3), {}, {"sparsity": True}),
    ],
)
def test_a_convolution_s_chains_end_where_the_golden_model_s_do(channels, kernel, attributes, keys):
    net, config = Net(opset=21), wc.Config.preset("hopper").replace(**{"sparsity": False} | keys)
    w = wc.Sparse24.prune(net.floats(5, channels, *kernel).astype(e4m3), axis=1).to_dense()
    x, w = fp8_input(net, 2, channels, 6, 5), net.DequantizeLinear(w, f32(0.1))
    y = net.Conv(x, w, net.floats(5), pads=[1, 2, 1, 0], **attributes)
    graph = imported(net, y, config=config).graph
    (layer,) = (layer for layer in graph.layers if layer.factors)
    assert isinstance(graph.constants[layer.inputs[1]], wc.Sparse24) == config.sparsity
    assert layer.promote_every == 128
    assert relative_error(result(net, y, config), reference(net, y)) < 2**-10


@pytest.mark.parametrize(
    "backend", ["golden", pytest.param("compiled", marks=pytest.mark.thorough)]
)
def test_a_convolution_starts_its_chains_anew_within_a_tap(backend):
    net = Net(opset=21)
    y = net.Conv(fp8_input(net, 1, 70, 4, 3), fp8_weights(net, (3, 70, 3, 2), 0), pads=[1] * 4)
    (layer,) = (x for x in imported(net, y, config=SMALL_FULL).graph.layers if x.factors)
    assert layer.promote_every == 128
    assert relative_error(result(net, y, SMALL_FULL, backend), reference(net, y)) < 2**-10


def test_fp8_weights_beyond_fp16_stay_fp8_with_that_precision():
    net = Net(opset=21)
    w = net.DequantizeLinear(net.floats(40, 3).astype(e4m3), f32([1e-9, 1, 1e9]), axis=1)
    y = net.MatMul(fp8_input(net, 3, 40), w)
    assert imported(net, y, precision="fp16").precision == "e4m3"
    found = result(net, y, "blackwell", precision="fp16")
    np.testing.assert_allclose(found, reference(net, y), rtol=1e-4)


def test_an_fp8_output_is_refused():
    net = Net(opset=21)
    with pytest.raises(wc.Error, match="output 't0': the device has no tensors of float8_e4m3fn"):
        imported(net, net.QuantizeLinear(net.input(2), f32(1), e4m3(0)))


def test_the_host_can_take_fp8_that_the_configuration_lacks():
    net = Net(opset=21)
    y = net.Neg(fp8_input(net, 3, 4))
    found = wc.Device("llm", "golden").run(net.model(y), net.inputs, on_host=True)
    np.testing.assert_array_equal(found[y], reference(net, y))


def test_scales_along_the_sum_leave_the_fp8_path():
    net = Net(opset=21)
    y = net.MatMul(fp8_input(net, 3, 8), fp8_weights(net, (8, 8), 0))
    assert imported(net, y).precision == "tf32"
    assert relative_error(result(net, y), reference(net, y)) < 2**-10


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", [e4m3, e5m2])
def test_quantize_linear_saturates_if_told_to(dtype, saturate):
    net = Net(opset=21)
    x = fed(net, [0, 1e-9, 0.3, -51, 1400, -1e6, np.inf, np.nan])
    y = net.DequantizeLinear(net.QuantizeLinear(x, f32(3), dtype(0), saturate=saturate), f32(3))
    np.testing.assert_array_equal(result(net, y), reference(net, y))


def fp4_matmul(net, form, k=80, n=24, change=lambda weights: weights):
    """With the floats that its weights stand for."""
    name = "mxfp4" if form in ("e8m0", "powers") else "nvfp4"
    w = wc.BlockScaled.quantize(net.floats(n, k), name)
    scales = w.scales.astype(f32) * (w.tensor_scale or f32(1))
    blocks = {"axis": 1, "block_size": w.format.block_length}
    if form == "e8m0":
        scales, blocks = w.scales, blocks | {"output_dtype": TensorProto.FLOAT}
    elif form == "two levels":
        scales = net.DequantizeLinear(w.scales, w.tensor_scale)
    weights = change(net.DequantizeLinear(w.values, scales, **blocks))
    y = net.Gemm(net.input(3, k), weights, bias := net.floats(n), transB=1)
    return y, net.inputs["x"] @ w.dequantize().T + bias, w


@pytest.mark.parametrize("form", ["e8m0", "powers", "two levels", "products"])
def test_fp4_weights_stay_packed_at_no_cost_in_accuracy(form):
    net = Net(opset=24)
    y, right, w = fp4_matmul(net, form)
    graph = imported(net, y).graph
    (packed,) = (graph.constants[layer.inputs[1]] for layer in graph.layers if layer.factors)
    np.testing.assert_array_equal(packed, w.T.pack(), strict=True)
    assert relative_error(result(net, y, fitting_config(graph)), right) < 2**-8


@pytest.mark.parametrize(
    ("form", "precision"), [("e8m0", "mxfp8"), ("e8m0", "mxfp4"), ("two levels", "nvfp4")]
)
def test_a_precision_rounds_the_activations_beside_fp4_weights_once(form, precision):
    net = Net(opset=24)
    y, right, w = fp4_matmul(net, form)
    x = net.inputs["x"]
    right += (rounded(x, precision, 1) - x) @ w.dequantize().T
    assert relative_error(result(net, y, MX, precision=precision), right) < 1e-5


@pytest.mark.parametrize(
    ("form", "formats", "missing"),
    [
        ("e8m0", [], "mxfp4"),
        ("e8m0", ["mxfp4"], "mxfp8"),
        ("two levels", ["mxfp8", "mxfp4"], "nvfp4"),
        ("two levels", ["nvfp4"], "e4m3"),
    ],
)
def test_fp4_weights_are_widened_where_a_format_is_missing(form, formats, missing):
    net, config = Net(opset=24), wc.Config.preset(MX).replace(formats=["fp16", *formats])
    y, right, w = fp4_matmul(net, form)
    ((why, count),) = imported(net, y, config=config).graph.widened.items()
    assert (f"lacks {missing};" in why, count) == (True, w.values.size)
    assert relative_error(result(net, y, config), right) < 2**-10


@pytest.mark.parametrize("operator", ["Cast", "Abs"])
def test_fp4_weights_stay_packed_through_a_cast_and_are_counted_after_other_nodes(operator):
    net, is_cast = Net(opset=24), operator == "Cast"
    change = partial(net.Cast, to=TensorProto.FLOAT) if is_cast else net.Abs
    y, _, w = fp4_matmul(net, "two levels", change=change)
    model = imported(net, y)
    expected = ("nvfp4", 0) if is_cast else ("tf32", w.values.size)
    assert (model.precision, model.graph.widened.total()) == expected
    assert relative_error(result(net, y, MX), reference(net, y)) < 2**-8


@pytest.mark.parametrize(
    ("block", "scales", "message"),
    [(32, 3, "needs 2 scales along axis 0"), (32, 1, "needs 2 scales"), (-32, 2, "at least 1")],
)
def test_scales_must_fit_their_blocks(block, scales, message):
    net = Net(opset=24)
    operands = net.floats(64, 6).astype(e4m3), np.ones((scales, 6), f32)
    y = net.MatMul(net.input(3, 64), net.DequantizeLinear(*operands, axis=0, block_size=block))
    with pytest.raises(wc.Error, match=message):
        imported(net, y)
