"""Corners of each operator, in models written node by node."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx import helper

from support.onnx_models import Net
from support.onnx_oracle import assert_agrees, run_onnxruntime
from weftcore.compiler.ir.reference import evaluate
from weftcore.frontend.onnx.importer import declared_inputs, import_model

f32, i8, u8 = np.float32, np.int8, np.uint8
MICROSOFT = {"domain": "com.microsoft"}


def activation(net, *shape, name="x"):
    return net.DequantizeLinear(net.input(*shape, name=name, dtype=i8), f32(0.05), i8(-9))


def weights(net, *shape):
    return net.DequantizeLinear(net.integers(i8, *shape), f32(0.004), i8(3))


def rounded(net, x, scale=0.11):
    return net.QuantizeLinear(x, f32(scale), u8(120))


def operators(path, inputs):
    return [layer.operator for layer in import_model(path, inputs).graph.layers]


def outputs(path, inputs):
    model = import_model(path, inputs)
    return model.finish(evaluate(model.graph, model.prepare(inputs)))


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.data(), st.sampled_from(["Conv", "MaxPool", "AveragePool"]), st.integers(1, 2))
def test_windows(tmp_path_factory, data, operator, rank):
    def sizes(least, most):
        return data.draw(st.lists(st.integers(least, most), min_size=rank, max_size=rank))

    image, kernel, strides = sizes(5, 9), sizes(1, 3), sizes(1, 3)
    attributes = {"strides": strides, "kernel_shape": kernel}
    if mode := data.draw(st.sampled_from(["", "", "", "VALID", "SAME_UPPER", "SAME_LOWER"])):
        assume(all(k >= s for k, s in zip(kernel, strides, strict=True)))
        attributes["auto_pad"] = mode
    else:
        attributes["pads"] = [data.draw(st.integers(0, k - 1)) for k in kernel * 2]
        attributes["dilations"] = sizes(1, 2)
    if operator != "Conv":
        attributes["ceil_mode"] = data.draw(st.integers(0, 1))
    if operator == "AveragePool":
        attributes["count_include_pad"] = data.draw(st.integers(0, 1))

    net = Net(opset=22)
    others = [weights(net, 3, 2, *kernel)] if operator == "Conv" else []
    y = getattr(net, operator)(activation(net, 2, 2, *image), *others, **attributes)
    assert_agrees(*net.save(tmp_path_factory.getbasetemp(), rounded(net, y)))


@pytest.mark.parametrize("operator", ["ReduceMean", "ReduceMax"])
@pytest.mark.parametrize("axes", [[2, 3], [-1, -2], [1, 2], [1], [0, 3], [0, 1, 2, 3]])
@pytest.mark.parametrize(("opset", "keepdims"), [(13, 0), (18, 1)])
def test_reductions(operator, axes, opset, keepdims, tmp_path):
    net = Net(opset)
    y = net.with_axes(operator, activation(net, 2, 3, 4, 5), axes, since=18, keepdims=keepdims)
    assert_agrees(*net.save(tmp_path, rounded(net, y, 0.06), y))


@pytest.mark.parametrize(
    ("left", "right"),
    [((5,), (5, 3)), ((4, 5), (5,)), ((5,), (5,)), ((2, 1, 4, 5), (3, 5, 2)), ((5,), (2, 5, 3))],
)
@pytest.mark.parametrize("constant", ["left", "right", "neither"])
def test_matmul_shapes(left, right, constant, tmp_path):
    net = Net()
    a = weights(net, *left) if constant == "left" else activation(net, *left, name="a")
    b = weights(net, *right) if constant == "right" else activation(net, *right, name="b")
    assert_agrees(*net.save(tmp_path, rounded(net, net.MatMul(a, b), 0.5)))


@pytest.mark.parametrize("scale", [0.05 * 0.004, 0.003, 1e-6])
def test_a_bias_of_any_scale(scale, tmp_path):
    net = Net()
    bias = net.DequantizeLinear(np.int32([4, -3, 2] / np.float64(scale)), f32(scale))
    y = net.Conv(activation(net, 1, 2, 5, 5), weights(net, 3, 2, 3, 3), bias)
    assert_agrees(*net.save(tmp_path, rounded(net, y)))


@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (4, 1), (4, 3)])
def test_a_float_bias_joins_the_product(shape, tmp_path):
    net = Net()
    x, w, bias = activation(net, 4, 6), weights(net, 6, 3), net.random.normal(0, 3, shape)
    added = net.Add(f32(bias), net.MatMul(x, w))
    gemm = net.Gemm(x, w, f32(bias), alpha=-1.5, beta=0.7)
    model = net.save(tmp_path, rounded(net, net.Relu(added)), rounded(net, gemm))
    assert operators(*model) == ["matmul", "matmul"]
    assert_agrees(*model)


def test_a_bias_at_the_limit_of_int32_does_not_wrap(tmp_path):
    net = Net()
    bias = net.DequantizeLinear(np.int32([2**31 - 1, -(2**31)]), f32(0.05 * 0.004))
    y = net.Gemm(activation(net, 16, 9), weights(net, 9, 2), bias)
    assert_agrees(*net.save(tmp_path, rounded(net, y, 5000)))


def test_adding_a_float_constant(tmp_path):
    net = Net()
    y = net.Add(activation(net, 2, 3, 8), f32([[-2.2], [0.3], [4.1]]))
    assert_agrees(*net.save(tmp_path, rounded(net, y)))


def test_nodes_with_no_quantization_of_their_own_are_exact(tmp_path):
    net = Net()
    x = net.MaxPool(net.Relu(activation(net, 2, 3, 4, 4)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.Flatten(net.Transpose(x, perm=[0, 2, 3, 1]))
    y = net.Relu(net.MatMul(x, net.Transpose(weights(net, 5, 12))))
    assert_agrees(*net.save(tmp_path, x, y, rounded(net, x, 0.05)), steps=0)


@pytest.mark.parametrize(("low", "high"), [(-1.0, 2.03), (0.5, ""), ("", -0.2), (2.0, 1.0)])
def test_a_clip_becomes_the_bounds_of_its_producer(low, high, tmp_path):
    net = Net()
    y = net.regrid(net.MatMul(activation(net, 30, 6), weights(net, 6, 3)), 0.11, u8(120))
    y = net.Clip(y, *(bound and f32(bound) for bound in (low, high)))
    model = net.save(tmp_path, rounded(net, y))
    assert operators(*model) == ["matmul"]
    assert_agrees(*model)


def test_a_relu_stays_a_layer_if_its_input_has_another_reader(tmp_path):
    net = Net()
    y = net.regrid(net.MatMul(activation(net, 30, 6), weights(net, 6, 3)), 0.11, u8(120))
    model = net.save(tmp_path, rounded(net, net.Relu(y)), y)
    assert operators(*model) == ["matmul", "requantize"]
    assert_agrees(*model)


def test_a_relu_on_the_input_runs_on_the_device(tmp_path):
    net = Net()
    path, inputs = net.save(tmp_path, rounded(net, net.Relu(net.input(4, 9))))
    assert import_model(path, inputs).prepare(inputs)["x"].min() < 120
    assert operators(path, inputs) == ["requantize"]
    assert_agrees(path, inputs, steps=0)


def test_inputs_round_to_even_and_saturate(tmp_path):
    net = Net()
    path, _ = net.save(tmp_path, net.QuantizeLinear(net.input(8), f32(0.5), i8(1)))
    x = f32([0.25, 0.75, -0.25, 1.25, 3e38, np.inf, -np.inf, -0.0])
    for same in (x, x.astype(">f4"), x.repeat(2)[::2]):
        (y,) = outputs(path, {"x": same}).values()
        assert y.tolist() == [1, 3, 1, 3, 127, 127, -128, 1]


def test_one_input_on_two_grids_and_one_that_is_unused(tmp_path):
    net = Net()
    x = net.input(3, 7)
    net.input(2, name="unused")
    y = net.Add(net.regrid(x, 0.02, i8(0)), net.regrid(x, 0.07, u8(90)))
    assert_agrees(*net.save(tmp_path, rounded(net, y)))


def test_rescaling_per_channel_and_default_types(tmp_path):
    net = Net(opset=21)
    x = net.DequantizeLinear(net.input(2, 3, 4, dtype=u8), f32([0.011, 0.023, 0.037]))
    signed = net.QuantizeLinear(net.Transpose(x), f32(0.07), output_dtype=onnx.TensorProto.INT8)
    split = net.Reshape(x, np.array([2, 3, 2, 2]))
    assert_agrees(*net.save(tmp_path, net.QuantizeLinear(x, f32(0.03)), signed, split))


def test_integer_operators_are_exact(tmp_path):
    net = Net()
    x = net.input(2, 4, 5, 5, dtype=u8)
    conv = net.ConvInteger(x, net.integers(u8, 6, 2, 3, 3), u8(7), u8(130), group=2, pads=[1] * 4)
    product = net.MatMulInteger(x, net.integers(u8, 5, 3), u8(7), u8([1, 200, 99]))
    plain = net.MatMulInteger(net.MaxPool(x, kernel_shape=[1, 2]), net.integers(u8, 4, 3))
    biased = net.Relu(net.Add(product, np.int32([5, -70000, 9])))
    assert_agrees(*net.save(tmp_path, conv, product, plain, biased), steps=0)


def test_channels_last(tmp_path):
    net = Net()
    x = (net.input(2, 6, 5, 3, dtype=u8), f32(0.05), u8(100))
    w = (net.integers(i8, 4, 3, 3, 2) // 2, f32(0.004), i8(0))
    y, last = (f32(0.06), u8(90)), {**MICROSOFT, "channels_last": 1}
    results = [
        net.QLinearGlobalAveragePool(*x, *y, **last),
        net.QLinearAveragePool(*x, *y, kernel_shape=[3, 2], pads=[1, 0, 1, 1], **last),
        net.QLinearConv(*x, *w, *y, **last),
    ]
    assert_agrees(*net.save(tmp_path, *results), spell_out=False)


def test_optional_inputs_of_the_contrib_operators(tmp_path):
    net = Net()
    x = net.input(4, 6, dtype=u8)
    total = net.QLinearAdd(x, f32(0.02), u8(3), x, f32(0.03), u8(9), f32(0.07), **MICROSOFT)
    w = (net.integers(i8, 6, 3) // 2, f32([0.01, 0.02, 0.03]), i8([0, 0, 0]))
    floats = net.QGemm(x, f32(0.02), u8(5), *w, np.int32([900, -5, 70]), alpha=0.5, **MICROSOFT)
    assert_agrees(*net.save(tmp_path, total, floats), spell_out=False)


def test_float16_inputs_and_outputs(tmp_path):
    net = Net(opset=21)
    grid = np.float16(0.03), i8(2)
    y = net.DequantizeLinear(net.QuantizeLinear(net.input(9, 9, dtype=np.float16), *grid), *grid)
    path, inputs, model = tmp_path / "model.onnx", net.inputs, net.model(y)
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    ours = outputs(path, inputs)[y]
    assert ours.dtype == np.float16
    np.testing.assert_allclose(ours, run_onnxruntime(onnx.load(path), inputs)[y], atol=0.032)


def test_constant_outputs_and_nodes_that_nothing_reads(tmp_path):
    net = Net()
    x = activation(net, 2, 3, 4)
    net.Softmax(x)
    path, inputs = net.save(tmp_path, net.Shape(x, start=1, output="size"), rounded(net, x))
    assert outputs(path, inputs)["size"].tolist() == [3, 4]
    assert import_model(path, inputs).host_work == ["nodes folded on constants and shapes: 1"]


def test_functions_unsorted_nodes_and_weights_among_the_inputs(tmp_path):
    net = Net()
    y = net.Rectify(net.MatMul(activation(net, 4, 6), weights(net, 6, 3)), domain="local")
    model = net.model(rounded(net, y))
    body = [helper.make_node("Relu", ["a"], ["b"])]
    opsets = model.opset_import[:1]
    model.functions.append(helper.make_function("local", "Rectify", ["a"], ["b"], body, opsets))
    model.graph.node.reverse()
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert list(declared_inputs(tmp_path / "model.onnx")) == ["x"]
    assert_agrees(tmp_path / "model.onnx", net.inputs)


def test_the_comparison_notices_a_wrong_layer(tmp_path, monkeypatch):
    net = Net()
    model = net.save(tmp_path, rounded(net, net.Relu(activation(net, 4, 9))))
    monkeypatch.setattr("weftcore.frontend.values.QuantParams.after_clip", lambda grid, *_: grid)
    with pytest.raises(AssertionError):
        assert_agrees(*model)
