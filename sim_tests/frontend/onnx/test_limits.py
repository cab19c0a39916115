"""A small file that describes a huge model is refused before it takes the host's memory."""

import tracemalloc

import numpy as np
import pytest
from onnx import helper, numpy_helper

import weftcore as wc
from support.onnx_models import Net
from support.small_models import error_of, fed, result
from weftcore.compiler.backend.lowering import workspace
from weftcore.frontend import node

f32, i64 = np.float32, np.int64
IT = {"name": "it"}


def huge_constant(net):
    y = net.ConstantOfShape(i64([2**28]), value=numpy_helper.from_array(f32([1])), **IT)
    for _ in range(3):
        y = net.Add(y, y)
    return net.Add(fed(net, [1]), y)


def outer_sum(net):
    line = net.Range(f32(0), f32(2**16), f32(1))
    return net.Mul(fed(net, [1]), net.Add(line, net.Unsqueeze(line, i64([1])), **IT))


MODELS = {
    "constant": (huge_constant, "the constants that the host folds take 1,024 MiB"),
    "outer sum": (outer_sum, "the constants that the host folds take 16,384 MiB"),
    "tile": (lambda net: net.Tile(fed(net, [1]), i64([10**8]), **IT), "an axis of 100,000,000"),
    "resize": (lambda net: net.Resize(fed(net, [1]), "", f32([1e8]), **IT), "an axis of"),
    "pad": (lambda net: net.Pad(fed(net, [1]), i64([0, 10**8]), mode="edge", **IT), "an axis of"),
    "one-hot": (
        lambda net: net.OneHot(fed(net, [1], i64), i64(10**10), f32([0, 1]), **IT),
        "10,000,000,000 elements",
    ),
    "expand": (
        lambda net: net.Trilu(net.Expand(fed(net, [1]), i64([10**5, 10**5]), **IT)),
        "10,000,000,000 elements",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_is_refused_by_name_in_little_memory(name):
    net, (model, cause) = Net(), MODELS[name]
    device = wc.Device("hopper", "golden")
    proto = net.model(model(net))
    tracemalloc.start()
    try:
        with pytest.raises(wc.Error, match=f"it\\b.*{cause}"):
            device.compile(proto, net.inputs)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


def test_too_many_commands_are_foreseen_from_the_first_tiles(monkeypatch):
    net, emitted, emit = Net(), [], wc.Program._emit
    monkeypatch.setattr(wc.Program, "_emit", lambda *a, **k: emitted.append(emit(*a, **k)))
    shapes = (8192, 2048), (2048, 16384)
    y = net.MatMulInteger(*(net.Expand(fed(net, [1], np.int8), i64(s)) for s in shapes), **IT)
    with pytest.raises(wc.Error, match=r"it: .* about [\d,]+ commands, and the limit is 2,000,000"):
        result(net, y, "tiny")
    assert 0 < len(emitted) < 20_000


def test_many_short_layers_meet_the_limits_too(monkeypatch):
    net = Net()
    y = fed(net, [1])
    for _ in range(20):
        y = net.MatMul(y, f32([[2]]))
    monkeypatch.setattr(workspace, "MOST_COMMANDS", 50)
    with pytest.raises(wc.Error, match="commands, and the limit is 50"):
        result(net, y)
    monkeypatch.setattr(node, "MOST_LAYERS", 10)
    with pytest.raises(wc.Error, match=r"\(MatMul\): with it, the model has over 10 layers"):
        result(net, y)


def test_functions_that_double_at_each_level():
    net = Net()
    model = net.model(net.Twice40(fed(net, [1]), domain="local"))
    for level in range(41):
        inner = {"op_type": f"Twice{level - 1}", "domain": "local"} if level else {"op_type": "Neg"}
        nodes = [helper.make_node(inputs=[a], outputs=[b], **inner) for a, b in ("ab", "bc")]
        opsets = model.opset_import
        model.functions.append(
            helper.make_function("local", f"Twice{level}", "a", "c", nodes, opsets)
        )
    with pytest.raises(wc.Error, match="it has over 100,000 nodes"):
        wc.Device("hopper", "golden").compile(model, net.inputs)


CHAINS = {
    "relu": lambda net, x: net.Relu(x),
    "transpose": lambda net, x: net.Transpose(x),
    "pad": lambda net, x: net.Pad(x, i64([0, 1, 0, -1])),
    "sum": lambda net, x: net.Add(x, f32(0.25)),
}


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("link", CHAINS)
def test_no_depth_overflows_the_stack(link, is_quantized):
    net = Net()
    x = y = fed(net, [[1, -2], [3, 4]])
    y = (
        net.regrid(x, 0.25, np.int8(0))
        if is_quantized
        else net.MatMul(x, x)
        if link == "sum"
        else x
    )
    for _ in range(400 if link == "pad" else 1200):
        y = CHAINS[link](net, y)
    assert error_of(net, net.Add(net.MatMul(net.Softmax(y), x), x)) < 2**-9
