"""No optimisation changes a result, and each does what its name says."""

import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.configs import INT8, TINY
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.backend.lowering import contraction_search
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder
from weftcore.compiler.ir.graph import Graph, TensorType
from weftcore.compiler.network import compile_graph
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.integers import Add
from weftcore.compiler.ops.move import Copy, Permute
from weftcore.compiler.ops.pool import AveragePool, MaxPool
from weftcore.compiler.optimisations import Optimisation, enabled
from weftcore.golden.spec.commands import Load, Queue, Transpose
from weftcore.golden.spec.window import Window
from weftcore.studies.benchmarks import mapping
from weftcore.studies.benchmarks.workloads import random, run_operator
from weftcore.testbench import given
from weftcore.testbench.strategies import configs, tensors
from weftcore.verification.execution import Target, targets
from weftcore.verification.networks import networks
from weftcore.verification.results import check_graph

SOME_OFF = st.sets(st.sampled_from(list(Optimisation)))
BYTE = np.dtype(np.int8)


@st.composite
def convolution_chains(draw):
    """Padded convolutions with zero points and residual adds: the images can stay on chip."""
    graph, shape = Graph(inputs=["t0"]), (draw(st.integers(1, 2)), 8, 7, 6)
    graph.types["t0"] = TensorType(shape, BYTE)
    for number in range(1, draw(st.integers(3, 6))):
        source, name = f"t{draw(st.integers(max(number - 2, 0), number - 1))}", f"t{number}"
        kernel, groups = draw(st.integers(1, 3)), draw(st.sampled_from([1, 1, 8]))
        before = draw(st.integers(0, kernel - 1))
        graph.constants[f"w{number}"] = weights = draw(
            tensors(BYTE, (8, 8 // groups, kernel, kernel))
        )
        graph.types[f"w{number}"] = TensorType(weights.shape, BYTE)
        has_add = draw(st.booleans())
        product = f"p{number}" if has_add else name
        graph.layers.append(
            Conv(
                name=product,
                inputs=(source, f"w{number}"),
                output=product,
                window=Window.of(kernel, padding=((before, kernel - 1 - before),) * 2),
                groups=groups,
                input_zero=draw(st.sampled_from([0, -7])),
                requantization=wc.Requantization(2**-8),
            )
        )
        if has_add:
            inputs = product, f"t{draw(st.integers(0, number - 1))}"
            scaled = wc.ScaledAdd((0.6, 0.5))
            graph.layers.append(Add(name=name, inputs=inputs, output=name, scaled=scaled))
        graph.types |= dict.fromkeys((product, name), TensorType(shape, BYTE))
    graph.outputs.append(graph.layers[-1].output)
    return graph, {"t0": draw(tensors(BYTE, shape))}


def compiled(*without, graph=None, order=None):
    graph, addresses = graph or mapping.network(), iter(range(1 << 20, 1 << 30, 1 << 20))
    x = View.dense(0, graph.types["x"].shape, BYTE, order)
    return compile_graph(graph, INT8, {"x": x}, lambda _: next(addresses), enabled(without))


def bytes_loaded(program):
    loads = (command for command in program.commands if isinstance(command, Load))
    return sum(load.length * np.prod(load.counts) for load in loads if not load.fill)


@given(target=targets(configs(), "golden"), network=networks(max_side=10), without=SOME_OFF)
def test_any_choice_gives_the_same_result(target, network, without):
    check_graph(target, *network, without)


@given(
    target=targets(configs(max_side=8), "golden") | st.just(Target(TINY, "compiled")),
    network=convolution_chains(),
)
def test_images_on_chip_give_the_same_result(target, network):
    check_graph(target, *network)


def test_only_the_output_and_the_narrow_image_of_a_small_network_reach_memory():
    graph = mapping.network()
    assert compiled().views.keys() == {"x", graph.layers[-2].output, *graph.outputs}
    assert len(compiled("on-chip", "fused-add", "chained").views) == 1 + len(graph.layers)


def test_reuse_saves_loads():
    with_reuse, without = compiled("on-chip"), compiled("on-chip", "reuse")
    assert bytes_loaded(with_reuse.program) < 0.8 * bytes_loaded(without.program)


def test_without_prefetch_no_layer_overlaps_the_next():
    result = compiled("prefetch")
    timeline = estimate_program(result.program, wc.MemoryModel().timing)
    for layer in result.layers[1:]:
        own = [timeline.started[p] for p in layer.commands if timeline.queues[p] != Queue.LOAD]
        assert min(own) >= max(timeline.retired[: layer.commands.start])


def test_an_unknown_name_is_refused():
    with pytest.raises(wc.Error, match="unknown optimisation 'fusion'; choose from all, reuse"):
        wc.Device("tiny", "golden", without=["fusion"])


def test_a_channels_first_output_needs_no_pass_through_the_transposer():
    def transposes(*without):
        commands = compiled(*without, order=(0, 2, 3, 1)).program.commands
        return sum(isinstance(c, Transpose) for c in commands)

    assert transposes() == 0 < transposes("fused-transpose")


@pytest.mark.parametrize(
    "shape", [(1, 3, 5, 37), (2, 20, 7, 7), (3, 5, 2, 1), (1, 4, 40, 33)], ids=str
)
@pytest.mark.parametrize("outputs", [1, 9, 40])
def test_the_drain_transposes_any_tile(shape, outputs):
    x, weights = random(shape), random((outputs, shape[1], 3, 3))
    scales = np.linspace(2**-10, 2**-8, outputs, dtype=np.float32)
    bias = np.arange(outputs, dtype=np.int32) * 99
    run_operator(INT8, "conv2d", x, weights, bias, padding=1, requantize=wc.Requantization(scales))


@pytest.mark.parametrize(
    "window",
    [
        {"kernel": 1},
        {"kernel": 1, "stride": 2},
        {"kernel": 3, "padding": 1},
        {"kernel": 3, "padding": 1, "stride": 2},
        {"kernel": 3, "padding": 2, "stride": 2, "dilation": 2},
        {"kernel": 3, "padding": 2, "dilation": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_narrow_layer_packs_pixels(window, outputs):
    window, x = Window.of(**window), random((2, 4, 16, 48))
    shape = (2, outputs, *window.output_size(16, 48))
    graph = Graph(inputs=["x"], outputs=["last"])
    graph.constants = {
        "w": random((outputs, 4, *window.kernel)),
        "bias": np.arange(1, 1 + outputs, dtype=np.int32) * 999,
        "w2": random((outputs, outputs, 1, 1)),
    }
    types = {**graph.constants, "x": x} | dict.fromkeys(["y", "p", "s"], np.empty(shape, BYTE))
    graph.types = {name: TensorType(array.shape, array.dtype) for name, array in types.items()}
    graph.types["last"] = graph.types["y"]
    scale = wc.Requantization(np.linspace(2**-10, 2**-9, outputs, dtype=np.float32))
    zeros = {"input_zero": 5, "weight_zero": np.arange(outputs) - 3, "requantization": scale}
    graph.layers += [
        Conv(name="y", inputs=("x", "w", "bias"), output="y", window=window, **zeros),
        Conv(name="p", inputs=("y", "w2"), output="p", window=Window(), **zeros),
        Add(name="s", inputs=("p", "y"), output="s", scaled=wc.ScaledAdd((0.6, 0.5))),
        Copy(name="last", inputs=("s",), output="last"),
    ]
    check_graph(Target(INT8, "golden"), graph, {"x": x})

    def rows(*without):
        commands = compiled(*without, graph=graph).program.commands
        return sum(np.prod(c.counts) for c in commands if c.queue == Queue.MATRIX)

    assert rows() < 0.8 * rows("packed-pixels")


def one_convolution(shape, outputs, kernel, channels_last=False, **fields):
    graph = Graph(inputs=["x"], outputs=["z"])
    graph.constants["w"] = weights = random((outputs, shape[1], kernel, kernel))
    axes, result = (0, 2, 3, 1) if channels_last else (0, 1, 2, 3), (1, outputs, *shape[2:])
    shapes = {"x": shape, "w": weights.shape, "y": result, "z": tuple(result[a] for a in axes)}
    graph.types = {name: TensorType(size, BYTE) for name, size in shapes.items()}
    fields = {"requantization": wc.Requantization(2**-10)} | fields
    window = Window.of(kernel, padding=kernel // 2)
    graph.layers += [
        Conv(name="y", inputs=("x", "w"), output="y", window=window, **fields),
        Permute(name="z", inputs=("y",), output="z", axes=axes),
    ]
    return graph


def estimated(graph, *without, order=None):
    return estimate_program(
        compiled(*without, graph=graph, order=order).program, wc.MemoryModel().timing
    ).cycles


@pytest.mark.parametrize(
    "fields",
    [
        {"requantization": wc.Requantization(np.linspace(2**-10, 2**-9, 64, dtype=np.float32))},
        {"weight_zero": np.arange(64) % 3},
    ],
    ids=["scales", "zero points"],
)
def test_constants_per_channel_do_not_slow_a_first_layer(fields):
    shape = 1, 3, 224, 224
    graph = one_convolution(shape, 64, 3, **fields)
    assert estimated(graph) < 1.02 * estimated(one_convolution(shape, 64, 3))
    check_graph(Target(INT8, "golden"), graph, {"x": random(shape)})


def test_a_layer_that_waits_for_the_bus_packs_no_pixels():
    graph, order = one_convolution((1, 64, 56, 56), 2, 1, channels_last=True), (0, 2, 3, 1)
    assert estimated(graph, order=order) <= estimated(graph, "packed-pixels", order=order)


def test_layers_that_differ_only_in_their_constants_share_a_plan(monkeypatch):
    searches, search = [], contraction_search._best_plan
    monkeypatch.setattr(
        contraction_search, "_best_plan", lambda *job: searches.append(job) or search(*job)
    )
    graph = Graph(inputs=["t0"], outputs=["t4"])
    graph.types = {f"t{n}": TensorType((1, 12, 6, 6), BYTE) for n in range(5)}
    for n in range(1, 5):
        graph.constants[f"w{n}"] = random((n, 12, 12, 1, 1))[0]
        graph.types[f"w{n}"] = TensorType((12, 12, 1, 1), BYTE)
        inputs, scale = (f"t{n - 1}", f"w{n}"), wc.Requantization(2**-7 / n)
        fields = {"inputs": inputs, "window": Window(), "requantization": scale}
        graph.layers.append(Conv(name=f"t{n}", output=f"t{n}", **fields))
    check_graph(Target(INT8, "golden"), graph, {"t0": random((1, 12, 6, 6))})
    # The first layer reads channels first, and the last writes so.
    assert len(searches) == 3


@pytest.mark.parametrize("order", [None, (0, 2, 3, 1)], ids=["planar", "channels last"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_the_array_averages_a_whole_image(order, dtype):
    build, x = Builder(), random((2, 40, 15, 17)).view(dtype)
    x = x if order is None else np.ascontiguousarray(x.transpose(order)).transpose(0, 3, 1, 2)
    how = {"requantization": wc.Requantization(9.0), "input_zero": 127 * (dtype == np.uint8) + 1}
    y = build.emit(
        AveragePool,
        [build.input("x", x.shape, dtype, x)],
        np.int8,
        window=Window.of((15, 17)),
        **how,
    )
    build.graph.outputs.append(y.name)
    check_graph(Target(INT8, "golden"), build.graph, build.feeds)
    inputs = {"x": View.dense(0, x.shape, dtype, order)}
    program = compile_graph(build.graph, INT8, inputs, lambda _: 1 << 20).program
    assert estimate_program(program, wc.MemoryModel().timing).cycles < 0.9 * x.size / INT8.lanes


@pytest.mark.parametrize("padding", [0, 1])
def test_a_planar_first_layer_takes_its_columns_through_the_transposer(padding):
    build, x = Builder(), random((1, 3, 65, 96))
    how = {
        "window": Window.of(3, 2, padding),
        "input_zero": -7,
        "requantization": wc.Requantization(2**-9),
    }
    y = build.emit(Conv, [build.input("x", x.shape, BYTE, x), random((32, 3, 3, 3))], **how)
    build.graph.outputs.append(build.emit(MaxPool, [y], window=Window.of(2, 2)).name)
    wide = wc.Config(rows=32, cols=32, bus_bits=256, lanes=16)
    check_graph(Target(wide, "golden"), build.graph, build.feeds)
    inputs = {"x": View.dense(0, x.shape, BYTE)}
    commands = compile_graph(build.graph, wide, inputs, lambda _: 1 << 20).program.commands
    assert any(isinstance(c, Transpose) and c.height > 9 for c in commands)
    assert all(c.length > 9 for c in commands if isinstance(c, Load) and not c.fill)
