"""`on_host=True`, against ONNX Runtime on the whole model."""

import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime.quantization import QuantType

import weftcore as wc
from support.onnx_checks import all_outputs
from support.onnx_models import NETWORKS, Net, quantized
from support.onnx_oracle import run_onnxruntime
from support.split_models import positives, top, warp, yolo_end

f32, i8 = np.float32, np.int8


def assert_right(device, split, model, inputs, tolerance=4e-3):
    found, right = device.run(split, inputs), run_onnxruntime(model, inputs)
    assert list(found) == list(right)
    for name, x in right.items():
        assert (found[name].shape, found[name].dtype) == (x.shape, x.dtype), name
        most = tolerance * np.abs(x).max(initial=0) if x.dtype.kind == "f" else 0
        np.testing.assert_allclose(found[name], x, rtol=0, atol=most, err_msg=name)
    assert split.compare_with_golden().matches
    assert device.last_run.host_nodes == split.host_nodes


def split_of(model, inputs, preset="hopper", **options):
    """The names of the host's nodes, and the number of runs of the device."""
    device = wc.Device(preset, "golden")
    with pytest.raises(wc.Error, match=r"--on-host.*on_host=True"):
        device.run(model, inputs)
    split = device.compile(model, inputs, on_host=True)
    assert_right(device, split, model, inputs, **options)
    return [node.name for node in split.host_nodes], len(split.parts)


def split_network(network, preset="hopper", opset=17, **options):
    net = Net(opset)
    return split_of(net.model(*network(net)), net.inputs, preset, **options)


def test_the_end_of_yolov10():
    assert split_network(yolo_end, tolerance=1e-6) == (["anchors", "classes", "labels"], 3)


def test_a_bilinear_grid_sample():
    assert split_network(warp) == (["warp"], 2)


def test_qdq_with_uint16_activations(tmp_path):
    options = {"opset": 21, "activation_type": QuantType.QUInt16}
    path, inputs = quantized(NETWORKS["residual"], tmp_path, **options)
    model = onnx.load(path)
    names, _ = split_of(model, inputs)
    operators = {node.op_type for node in model.graph.node if node.name in names}
    assert operators == {"QuantizeLinear", "DequantizeLinear"}


@pytest.mark.parametrize("zero", [ml_dtypes.int4(0), ml_dtypes.float8_e4m3fnuz(0), np.int16(0)])
def test_types_that_numpy_or_the_device_lacks_pass_between_host_nodes(zero):
    def network(net):
        return [net.Neg(net.regrid(net.Abs(net.input(3, 4)), 0.25, zero))]

    assert split_network(network, opset=21) == (["QuantizeLinear1", "DequantizeLinear2"], 2)


def test_float64_stays_on_the_host_until_it_is_cast():
    def network(net):
        x = net.Transpose(net.input(3, 4, dtype=np.float64), name="turn")
        x = net.Sub(net.Add(x, np.float64(1e12), name="add"), np.float64(1e12), name="sub")
        return [net.Exp(net.Cast(x, to=TensorProto.FLOAT, name="cast"))]

    assert split_network(network, tolerance=1e-6) == (["turn", "add", "sub", "cast"], 1)


def test_the_integer_preset_keeps_all_that_it_can_run():
    def network(net):
        def dense(x):
            weights = net.DequantizeLinear(net.integers(i8, 6, 6), f32(0.005))
            return net.regrid(net.MatMul(x, weights), 0.05, i8(0))

        skip = dense(net.regrid(net.input(4, 6), 0.05, i8(0)))
        x = net.regrid(net.Relu(net.Softmax(skip, name="shares")), 0.01, i8(0))
        x = net.regrid(net.Tanh(net.regrid(net.Add(x, skip), 0.05, i8(0))), 0.01, i8(0))
        return [net.Softmax(dense(x), name="odds")]

    assert split_network(network, "int8", tolerance=0.05) == (["shares", "odds"], 2)


def test_side_by_side_nodes_share_the_runs_of_the_device():
    def network(net):
        x = net.input(2, 4)
        # It needs only a shape from the device, so it runs first.
        rows = net.Slice(net.Shape(net.Exp(x)), np.array([0]), np.array([1]))
        net.TopK(x, rows, name="early")
        early, _ = all_outputs(net, 2)
        return [net.Neg(early), net.Exp(x)]

    def branches(net):
        x = net.input(2, 4)
        ends = [net.Atan(net.Exp(x)), net.Atan(net.Neg(net.Abs(x))), net.Sinh(net.Asinh(x))]
        return [net.Sum(*ends)]

    assert split_network(network) == (["early"], 1)
    names, runs = split_network(branches)
    assert (len(names), runs) == (4, 2)


def test_the_device_goes_on_after_a_shape_that_depends_on_the_data():
    net, device = Net(), wc.Device("hopper", "golden")
    model = net.model(*positives(net))
    split = device.compile(model, net.inputs, on_host=True)
    used = []
    for count in (3, 8, 0, 1, 3, 3):
        x = np.abs(net.inputs["x"])
        x[count:, 0] *= -1
        assert_right(device, split, model, {"x": x})
        assert device.last_run.macs == count * 4 * 6
        assert count == 0 or [node.name for node in split.host_nodes] == ["places"]
        used.append(device._memory.allocator.used_bytes)
    assert used[0] == used[-1]


def test_non_max_suppression():
    def network(net):
        corner = net.Abs(net.input(1, 12, 2))
        boxes = net.Concat(corner, net.Add(corner, f32(1)), axis=-1)
        scores = net.Neg(net.input(1, 1, 12, name="scores"))
        kept = net.NonMaxSuppression(boxes, scores, np.array([9]), f32([0.2]), name="nms")
        return [net.Mul(net.Gather(boxes, net.Gather(kept, np.array(2), axis=1), axis=1), f32(2))]

    assert split_network(network) == (["nms"], 2)


def _graph(net, build, inputs=()):
    """The nodes that `build` adds, as a subgraph."""
    start = len(net.nodes)
    outputs = [helper.make_empty_tensor_value_info(name) for name in build()]
    graph = helper.make_graph(net.nodes[start:], "body", inputs, outputs)
    # Idle nodes keep the names of later ones apart.
    net.nodes[start:] = [
        helper.make_node("Identity", ["x"], [f"idle {node.output[0]}"]) for node in graph.node
    ]
    return graph


def test_control_flow_reads_what_the_device_made():
    def network(net):
        x = net.Exp(net.input(2, 3))
        scalars = (("turn", TensorProto.INT64), ("go", TensorProto.BOOL))
        state = [helper.make_tensor_value_info(name, kind, []) for name, kind in scalars]
        state.append(helper.make_tensor_value_info("sum", TensorProto.FLOAT, None))
        body = _graph(net, lambda: [net.Identity("go"), net.Add("sum", x)], state)
        looped = net.Loop(np.array(3), np.True_, net.Neg(x), body=body, name="loop")
        branches = {
            "then_branch": _graph(net, lambda: [net.Mul(looped, x)]),
            "else_branch": _graph(net, lambda: [net.Neg(looped)]),
        }
        is_large = net.Greater(net.ReduceSum(x, keepdims=0), f32(1))
        return [net.Sqrt(net.If(is_large, **branches, name="if"))]

    assert split_network(network) == (["loop", "if"], 2)


def test_of_a_constant_branch_only_the_unsupported_node_is_the_hosts():
    def network(net):
        x = net.input(2, 3)
        taken = _graph(net, lambda: [net.Exp(net.Atan(net.MatMul(x, net.floats(3, 3)), name="a"))])
        other = _graph(net, lambda: [net.Neg(x)])
        return [net.Abs(net.If(np.True_, then_branch=taken, else_branch=other))]

    assert split_network(network) == (["a"], 2)


def test_a_sequence_stays_on_the_host():
    def network(net):
        pieces = net.SplitToSequence(net.Exp(net.input(4, 3)), name="cut")
        return [net.Neg(net.ConcatFromSequence(pieces, axis=1, name="join"))]

    assert split_network(network) == (["cut", "join"], 2)


def test_host_nodes_get_the_float_type_that_the_model_declares():
    def network(net):
        x = net.input(3, 4, dtype=np.float16)
        y = net.Gelu(net.Add(x, x), domain="com.microsoft")
        return [net.Neg(net.Mod(net.Abs(y), np.float16(64), fmod=1, name="mod"))]

    assert split_network(network) == (["mod"], 2)


def test_bfloat16():
    net = Net(22)
    x = net.Cast(net.input(3, 4), to=TensorProto.BFLOAT16)
    model = net.model(net.Atan(net.Neg(x)))
    (y,) = wc.Device("hopper", "golden").run(model, net.inputs, on_host=True).values()
    assert y.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(y.astype(f32), -np.arctan(net.inputs["x"]), rtol=2**-6)


def test_inputs_and_constants_as_outputs_and_nodes_with_one_name():
    net = Net()
    y = net.Atan(net.Exp(net.input(2, 3), name="t1"), name="")
    model = net.model(net.initializer(f32([1, 2])), net.Shape(y), net.Neg(y, name=""), y)
    model.graph.output.extend(model.graph.input)
    assert split_of(model, net.inputs) == (["t1#2"], 2)


def test_integers_beyond_32_bits_stay_on_the_host():
    net, device = Net(), wc.Device("hopper", "golden")
    model = net.model(net.Neg(net.Mod(net.Abs(net.input(3, dtype=np.int64)), np.array(1000))))
    split = device.compile(model, {"x": np.array([1, -2, 3])}, on_host=True)
    assert [node.operator for node in split.host_nodes] == ["Mod"]
    assert_right(device, split, model, {"x": np.array([1, -(2**40), 3])})
    assert [node.operator for node in split.host_nodes] == ["Abs", "Mod"]


def test_a_node_whose_values_leave_the_devices_range_goes_to_the_host():
    net, device = Net(), wc.Device("hopper", "golden")
    whole = net.Cast(net.Abs(net.input(2)), to=TensorProto.INT64, name="whole")
    model = net.model(whole)
    split = device.compile(model, net.inputs, on_host=True)
    assert split.host_nodes == []
    assert_right(device, split, model, {"x": f32([-3e9, 1])})
    assert [node.name for node in split.host_nodes] == ["whole"]


def test_a_model_that_needs_no_host_has_the_same_program(tmp_path):
    device, model = wc.Device("int8", "golden"), quantized(NETWORKS["residual"], tmp_path)
    whole, split = device.compile(*model), device.compile(*model, on_host=True)
    assert (split.host_nodes, len(split.program)) == ([], len(whole.program))
    np.testing.assert_equal(device.run(split, model[1]), device.run(whole, model[1]))


def test_failures_on_the_host_name_the_node():
    net, device = Net(), wc.Device("hopper", "golden")
    model = net.model(net.Mystery(net.Exp(net.input(2)), name="odd", domain="example"))
    with pytest.raises(wc.Error, match=r"ONNX Runtime cannot run node 'odd' \(example.Mystery\)"):
        device.compile(model, net.inputs, on_host=True)

    net = Net()
    places = net.input(1, 1, name="places", dtype=np.int64)
    model = net.model(net.GatherND(net.Exp(net.input(3)), places, name="pick"))
    inputs = net.inputs | {"places": np.array([[2]])}
    split = device.compile(model, inputs, on_host=True)
    with pytest.raises(wc.Error, match="cannot run node 'pick'"):
        device.run(split, inputs | {"places": np.array([[3]])})
    assert device.last_run is None
    with pytest.raises(wc.Error, match=r"as compiled: the input 'x' must be float32 \[3\]"):
        device.run(split, inputs | {"x": f32([1])})


def test_without_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    net = Net()
    with pytest.raises(wc.Error, match="pip install"):
        wc.Device("hopper", "golden").run(net.model(*warp(net)), net.inputs, on_host=True)


def test_a_model_in_memory_is_left_as_it_was(tmp_path):
    net, device = Net(), wc.Device("hopper", "golden")
    model = net.model(*NETWORKS["perceptron"](net))
    before = model.SerializeToString()
    onnx.save(model, tmp_path / "model.onnx")
    found = device.run(model, net.inputs)
    np.testing.assert_equal(found, device.run(tmp_path / "model.onnx", net.inputs))
    assert model.SerializeToString() == before
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(wc.Error, match="external data is not loaded"):
        device.run(model, net.inputs)


_HOST_OPERATORS = ("Atan", "Asinh", "TopK")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_has_the_fewest_host_nodes_and_runs(seed):
    """`level` counts the runs of the device that a tensor waits for."""
    net = Net(seed=seed)
    pool, on_host = [(net.input(4, 4), 0, False)], []
    for _ in range(net.random.integers(5, 60)):
        operator = str(net.random.choice([*_HOST_OPERATORS, *["Tanh", "Max", "Mean", "Neg"] * 4]))
        count = 2 if operator in ("Max", "Mean") else 1
        operands = [pool[-net.random.integers(1, min(len(pool), 4) + 1)] for _ in range(count)]
        names, is_device = [name for name, *_ in operands], operator not in _HOST_OPERATORS
        if operator == "TopK":
            y, _ = top(net, names[0], 4, None)
        else:
            y = getattr(net, operator)(*names)
        level = max(level + (is_device and not own) for _, level, own in operands)
        pool.append((y, level, is_device))
        on_host += [] if is_device else [net.nodes[-1].name]
    read = {name for node in net.nodes for name in node.input}
    model = net.model(*(name for name, *_ in pool if name not in read))
    device = wc.Device("hopper", "golden")
    split = device.compile(model, net.inputs, on_host=True)
    assert_right(device, split, model, net.inputs, tolerance=1e-4)
    assert sorted(node.name for node in split.host_nodes) == sorted(on_host)
    assert len(split.parts) == max(level for _, level, _ in pool)
