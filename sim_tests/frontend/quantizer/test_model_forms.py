"""`weftcore quantize` takes the float models that `run` takes, and `run` takes what it writes."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import weftcore as wc
from support.onnx_models import NETWORKS, Net
from support.vision_blocks import BLOCKS, silu
from weftcore.cli import main
from weftcore.studies.data_set.arrays import file_bytes

f32 = np.float32
MICROSOFT = {"domain": "com.microsoft"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def retyped(model, inputs, dtype):
    """With all its floats of another type."""
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for value in model.graph.input:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model, {name: x.astype(dtype) if x.dtype == f32 else x for name, x in inputs.items()}


def check(model, inputs, preset="full", options=(), most=0.04, **saving):
    """The reason for each layer that stayed in float, by its operator."""
    model = onnx.shape_inference.infer_shapes(model)
    onnx.save(model, "float.onnx", **saving)
    right = wc.Device("full", "golden").run("float.onnx", inputs)
    Path("data.safetensors").write_bytes(file_bytes("data.safetensors", inputs, ".npz"))
    line = "quantize float.onnx --calibration data.safetensors -o out.onnx --json report.json"
    assert main([*line.split(), *options]) == 0
    found = wc.Device(preset, "golden").run("out.onnx", inputs)
    assert list(found) == list(right)
    for name, x in right.items():
        assert (found[name].shape, found[name].dtype) == (x.shape, x.dtype)
        x, y = x.astype(float), found[name].astype(float)
        is_finite = np.isfinite(x)
        np.testing.assert_array_equal(x[~is_finite], y[~is_finite])
        assert np.linalg.norm(x[is_finite] - y[is_finite]) <= most * np.linalg.norm(x[is_finite])

    layers = json.loads(Path("report.json").read_text())["layers"]
    graph = onnx.load("out.onnx").graph
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    products = ("Conv", "ConvTranspose", "Gemm", "MatMul")
    listed = {layer["name"]: layer["weights"] != "float" for layer in layers}
    for node in graph.node:
        if node.op_type in products:
            assert listed[node.name] == dequantized.issuperset(node.input[:2]), node.name
    assert all((layer["weights"] == "float") == bool(layer["reason"]) for layer in layers)
    return {layer["operator"]: layer["reason"] for layer in layers if layer["reason"]}


def check_network(network, preset="full", opset=17, dtype=f32, **options):
    net = Net(opset)
    outputs = network(net)
    model = net.model(*([outputs] if isinstance(outputs, str) else outputs))
    model, inputs = retyped(model, net.inputs, dtype)
    for output in model.graph.output:
        output.MergeFrom(next((x for x in model.graph.input if x.name == output.name), output))
    return check(model, inputs, preset, **options)


def dense(net, x=None):
    return net.MatMul(x or net.input(6, 8), net.floats(8, 8))


def shared(net):
    x, w, bias = net.input(6, 8), *map(net.initializer, (net.floats(8, 8), net.floats(8)))
    return net.Gemm(net.Relu(net.Gemm(net.Gemm(x, w, bias), w, bias)), w, bias, transB=1)


IN_INTEGERS = {
    "a bias of one row": lambda n: n.Add(n.MatMul(n.input(1, 8), n.floats(8, 10)), n.floats(1, 10)),
    "a scalar bias": lambda n: n.Gemm(n.input(6, 8), n.floats(8, 3), f32(2), alpha=-2.0, beta=0.5),
    "a bias for each row": lambda n: n.Gemm(n.input(6, 8), n.floats(8, 3), n.floats(6, 1)),
    "a whole bias": lambda n: n.Add(dense(n), n.floats(6, 8)),
    "a beta of 0": lambda n: n.Gemm(n.input(6, 8), n.floats(8, 3), n.floats(3), beta=0.0),
    "an omitted bias": lambda n: n.Conv(n.input(1, 2, 5, 5), n.floats(3, 2, 3, 3), ""),
    "3-D weights": lambda n: n.MatMul(n.input(3, 6, 8), n.floats(3, 8, 5)),
    "4-D weights": lambda n: n.MatMul(n.input(6, 8), n.floats(2, 1, 8, 5)),
    "a vector of weights": lambda n: n.MatMul(n.input(6, 8), n.floats(8)),
    "one column": lambda n: n.linear(n.input(6, 8), 1, 8),
    "weights on the left": lambda n: n.MatMul(n.floats(5, 6), n.input(2, 6, 8)),
    "Gemm with weights on the left": lambda n: n.Gemm(n.floats(5, 6), n.input(6, 8), n.floats(8)),
    "weights of zero": lambda n: n.Gemm(n.input(6, 8), np.zeros((8, 3), f32), n.floats(3)),
    "ConvTranspose": lambda n: n.ConvTranspose(
        n.input(1, 4, 5, 5), n.floats(4, 3, 3, 3), n.floats(3), strides=[2, 2]
    ),
    "ConvTranspose in groups": lambda n: n.ConvTranspose(
        n.input(1, 4, 5), n.floats(4, 3, 2), n.floats(6), group=2
    ),
    "3-D Conv": lambda n: n.conv(n.input(1, 2, 4, 5, 5), 3, 2, 2, 3, 3),
    "an input that is an output": lambda n: [dense(n), "x"],
    "weights that are an output": lambda n: [dense(n), "c0"],
    "an output that is read": lambda n: [y := dense(n), dense(n, n.Relu(y))],
    "shared weights": shared,
    "an empty input": lambda n: dense(n, n.Concat(n.input(0, 8, name="e"), n.input(6, 8), axis=0)),
    "an empty constant": lambda n: dense(n, n.Concat(n.floats(0, 8), n.input(6, 8), axis=0)),
}


@pytest.mark.parametrize("form", IN_INTEGERS)
def test_a_model_that_runs_in_integers_throughout(form):
    assert check_network(IN_INTEGERS[form], "int8") == {}


def tied_embedding(net):
    table = net.initializer(net.floats(128, 8))
    ids = net.Cast(net.Abs(net.input(1, 9, dtype=np.int8)), to=TensorProto.INT64)
    net.inputs["x"] //= 2
    return net.MatMul(net.Gather(table, ids), net.Transpose(table))


def empty_slice(net):
    x = net.input(6, 8)
    return [dense(net, net.Slice(x, np.array([0]), np.array([0]))), dense(net, x)]


def recurrent(net):
    return net.LSTM(net.input(5, 1, 8), net.floats(1, 32, 8), net.floats(1, 32, 8), hidden_size=8)


def batch_first(net):
    weights, state = net.floats(1, 32, 8), net.floats(2, 1, 8)
    x = dense(net, net.input(2, 5, 8))
    y = net.LSTM(x, weights, weights, "", "", state, state, hidden_size=8, layout=1)
    net.nodes[-1].output.append("last")
    return [y, dense(net, "last")]


def masked(net):
    y = net.Softmax(net.Add(dense(net), net.input(6, 8, name="mask")))
    net.inputs["mask"][:, 3] = -np.inf
    return y


def self_attention(net):
    x = dense(net, net.input(2, 6, 8))
    return net.MatMul(net.Softmax(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))), x)


def fused_attention(net):
    x = net.input(1, 6, 8)
    return dense(net, net.Attention(x, net.floats(8, 24), net.floats(24), num_heads=2, **MICROSOFT))


NO_QDQ_FORM, NO_WEIGHTS = "this operator has no QDQ form", "it has no constant weights"
MIXED = {
    "tied embedding": (tied_embedding, {}),
    "an empty activation": (empty_slice, {}),
    "a computed bias": (lambda n: n.Gemm(n.input(8, 8), n.floats(8, 8), "x", beta=2.0), {}),
    "a mask": (lambda n: n.Add(n.Relu(dense(n)), f32([0, -np.inf] * 4)), {}),
    "after a fused operator": (lambda n: dense(n, n.Gelu(dense(n), **MICROSOFT)), {}),
    "LSTM": (lambda n: dense(n, recurrent(n)), {"LSTM": NO_QDQ_FORM}),
    "an LSTM with the batch first": (batch_first, {"LSTM": NO_QDQ_FORM}),
    "a mask as an input": (masked, {}),
    "nothing but an LSTM": (recurrent, {"LSTM": NO_QDQ_FORM}),
    "attention": (self_attention, {"MatMul": NO_WEIGHTS}),
    "fused attention": (fused_attention, {"Attention": NO_QDQ_FORM}),
    "Einsum": (
        lambda n: n.Einsum(dense(n), n.floats(8, 3), equation="ab,bc->ac"),
        {"Einsum": NO_QDQ_FORM},
    ),
}


@pytest.mark.filterwarnings("ignore:the output .* is infinite")
@pytest.mark.parametrize("form", MIXED)
def test_what_stays_in_float_is_listed(form, capsys):
    network, reasons = MIXED[form]
    assert check_network(network) == reasons
    printed = capsys.readouterr().out
    assert all(reason in printed for reason in reasons.values())


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("network", ["residual", "perceptron", "normalized"])
def test_16_bit_floats(network, dtype):
    assert check_network(NETWORKS[network], "int8", 22, dtype) == {}


def _image(net):
    return net.conv(net.input(1, 2, 5, 5), 3, 2, 1, 1)


_DOUBLE = f32([1, 1, 2, 2])
OTHER_OPSETS = {
    "Clip by attributes": (9, lambda n: n.Clip(_image(n), min=0.0, max=1.0)),
    "Softmax over the trailing axes": (11, lambda n: n.Softmax(_image(n), axis=1)),
    "linear Upsample": (9, lambda n: n.Upsample(_image(n), _DOUBLE, mode="linear")),
    "nearest Upsample": (7, lambda n: n.Upsample(_image(n), scales=[1.0, 1.0, 3.0, 2.0])),
    "linear Resize": (10, lambda n: n.Resize(_image(n), _DOUBLE, mode="linear")),
    "nearest Resize": (10, lambda n: n.Resize(_image(n), f32([1, 1, 3, 1.6]))),
    "nearest Resize down": (10, lambda n: n.Resize(_image(n), f32([1, 1, 0.6, 1.6]))),
    "ONNX Runtime's LayerNormalization": (
        11,
        lambda n: n.LayerNormalization(dense(n), n.floats(8)),
    ),
    "GroupNormalization": (
        18,
        lambda n: n.GroupNormalization(_image(n), f32([2]), f32([1]), num_groups=1),
    ),
    "an opset beyond ONNX Runtime's": (28, dense),
    "Split in equal parts": (13, lambda n: n.Split(dense(n), axis=1)),
}


@pytest.mark.parametrize(("weights", "most"), [("int8", 0.04), ("int4", 0.2)])
@pytest.mark.parametrize("form", OTHER_OPSETS)
def test_another_opset_keeps_its_meaning(form, weights, most):
    opset, network = OTHER_OPSETS[form]
    assert check_network(network, opset=opset, options=["--weights", weights], most=most) == {}


def test_functions_external_data_and_the_newest_format():
    net = Net()
    y = net.Block(net.input(6, 8), net.floats(8, 8), domain="local")
    model = net.model(net.Block(y, net.floats(8, 8), domain="local"))
    body = [
        helper.make_node("MatMul", ["a", "w"], ["p"], "dense"),
        helper.make_node("Relu", "p", "y"),
    ]
    opsets = [helper.make_opsetid("", 17)]
    model.functions.append(helper.make_function("local", "Block", "aw", "y", body, opsets))
    model.ir_version = onnx.IR_VERSION
    assert check(model, net.inputs, "int8", save_as_external_data=True, size_threshold=0) == {}


def _random_step(net, x, rows):
    """From one tensor of [rows, 8] to another."""
    bias = net.floats(*[(8,), (1, 8), (rows, 8), (rows, 1), (1,)][net.random.integers(5)])

    def as_image(layer):
        image = net.Reshape(x, np.array([1, rows, 2, 4]))
        return net.Reshape(layer(image, net.floats(rows, rows, 1, 1)), np.array([rows, 8]))

    steps = [
        lambda: net.Add(dense(net, x), bias),
        lambda: net.Gemm(x, net.floats(8, 8), bias, transB=int(net.random.integers(2)), beta=0.5),
        lambda: net.MatMul(net.floats(rows, rows), x),
        lambda: net.Squeeze(net.MatMul(x, net.floats(1, 8, 8)), np.array([0])),
        lambda: net.Add(x, net.Relu(dense(net, x))),
        lambda: net.Mul(x, net.Sigmoid(x)),
        lambda: net.Concat(x, net.floats(0, 8), axis=0),
        lambda: as_image(net.Conv),
        lambda: as_image(net.ConvTranspose),
    ]
    return steps[net.random.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(12))
def test_a_random_chain(seed):
    def network(net):
        net.random = np.random.default_rng(seed)
        rows = int(net.random.integers(2, 7))
        tensors = [net.input(rows, 8), dense(net, "x")]
        for _ in range(net.random.integers(1, 5)):
            tensors.append(_random_step(net, tensors[-1], rows))
        return [name for name in tensors[:-1] if net.random.random() < 0.3] + tensors[-1:]

    dtype = [f32, np.float16, ml_dtypes.bfloat16][seed % 3]
    assert check_network(network, opset=22, dtype=dtype, most=0.08) == {}


@pytest.mark.parametrize("block", BLOCKS)
def test_what_lies_between_convolutions_needs_no_float_lanes(block):
    def network(net):
        return [net.GlobalAveragePool(y) for y in block(net)]

    assert check_network(network, "int8", most=0.08) == {}


def linear_gate(net, x):
    """One matmul has its bias in a node of its own."""
    y = silu(net, net.linear(net.Flatten(net.GlobalAveragePool(x)), 4, 8))
    y = net.Sigmoid(net.Add(net.MatMul(y, net.floats(4, 8)), net.floats(8)))
    return net.Mul(x, net.Expand(net.Reshape(y, [-1, 8, 1, 1]), net.Shape(x)))


def spatial_gate(net, x):
    y = net.Concat(net.ReduceMean(x, axes=[1]), net.ReduceMax(x, axes=[1]), axis=1)
    return net.Mul(x, net.Sigmoid(net.conv(y, 1, 2, 3, 3, pads=[1] * 4)))


def normalized_first(net, x):
    return net.Relu(net.BatchNormalization(x, *(net.floats(8) for _ in range(3)), np.ones(8, f32)))


def shuffled_pixels(net, x):
    y = net.Pad(net.DepthToSpace(x, blocksize=2), [0, 0, 1, 1] * 2, mode="reflect")
    return net.GlobalMaxPool(net.SpaceToDepth(y, blocksize=2))


@pytest.mark.parametrize("block", [linear_gate, spatial_gate, normalized_first, shuffled_pixels])
def test_other_blocks_and_a_head_need_no_float_lanes(block):
    def network(net):
        x = block(net, silu(net, net.conv(net.input(2, 3, 6, 6), 8, 3, 3, 3)))
        x = net.Flatten(net.GlobalAveragePool(net.conv(x, 6, 8, 1, 1)))
        return net.linear(net.HardSwish(net.linear(x, 9, 6)), 4, 9)

    assert check_network(network, "int8") == {}
