"""Pooling in a convolution's drain or beside other layers, and tiles of several images."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.configs import INT8, TINY
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.network import compile_graph
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.move import Concat
from weftcore.compiler.ops.pool import AveragePool, MaxPool, Pool
from weftcore.compiler.optimisations import Optimisation, enabled
from weftcore.compiler.passes import overlapping
from weftcore.example import digits
from weftcore.golden.spec.commands import Queue
from weftcore.golden.spec.window import Window
from weftcore.runtime.model_device import ModelDevice
from weftcore.studies.benchmarks.workloads import random
from weftcore.testbench import given
from weftcore.testbench.strategies import configs
from weftcore.verification import constants
from weftcore.verification.execution import Target, targets
from weftcore.verification.networks import networks, pooled_networks
from weftcore.verification.results import Call, check_call, check_graph

SAME = Window.of(3, padding=1)
CHANNELS_LAST = 0, 2, 3, 1
LAYOUTS = "NCHW", "NHWC"


def conv(build, x, outputs, window=SAME):
    weights = random((outputs, x.shape[1], *window.kernel))
    scales = np.linspace(1, 2, outputs, dtype=np.float32) / 99 / math.sqrt(weights[0].size)
    return build.emit(Conv, [x, weights], window=window, requantization=wc.Requantization(scales))


def network(shape, outputs, pool=None, is_mean=False, window=SAME):
    """A convolution, and perhaps a pooling."""
    build = Builder()
    y = conv(build, build.input("x", shape, np.int8, random(shape)), outputs, window)
    if is_mean:
        y = build.emit(AveragePool, [y], window=pool, requantization=wc.Requantization(1.0))
    elif pool:
        y = build.emit(MaxPool, [y], window=pool)
    build.graph.outputs.append(y.name)
    return build.graph, build.feeds


def inception(shape):
    """Its pooling reads the block's input, and so has no drain to join."""
    build = Builder()
    x = build.input("x", shape, np.int8, random(shape))
    branches = conv(build, x, 32), conv(build, build.emit(MaxPool, [x], window=SAME), 16, Window())
    build.graph.outputs.append(build.emit(Concat, branches, axis=1).name)
    return build.graph, build.feeds


def compiled(graph, *without, config=INT8):
    addresses = iter(range(1 << 24, 1 << 31, 1 << 24))
    inputs = {"x": View.dense(0, graph.shape("x"), np.int8, CHANNELS_LAST)}
    return compile_graph(graph, config, inputs, lambda _: next(addresses), enabled(without))


def cycles(graph, *without, config=INT8):
    program = compiled(graph, *without, config=config).program
    return estimate_program(program, wc.MemoryModel().timing).cycles


@given(
    target=targets(configs() | configs(cores=3) | st.just(wc.Config.preset("full")), "golden"),
    network=pooled_networks(max_side=10),
    without=st.just(()) | st.sets(st.sampled_from(list(Optimisation))),
    always_joins=st.booleans(),
)
def test_any_pair_gives_the_golden_result(target, network, without, always_joins):
    with pytest.MonkeyPatch.context() as patch:
        if always_joins:
            for kind in Pool, AveragePool:
                patch.setattr(kind, "planned_cycles", lambda *_: math.inf)
        check_graph(target, *network, without)


@given(network=pooled_networks(max_side=8) | networks(max_side=8), shares_memory=st.booleans())
def test_any_pool_can_run_aside(network, shares_memory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overlapping, "_hides_pools", lambda *_: True)
        check_graph(Target(INT8, "golden"), *network, ["fused-pool"], shares_memory=shares_memory)


@given(data=st.data(), config=configs() | st.just(wc.Config.preset("hopper")))
def test_any_batch_of_small_images_gives_the_golden_result(data, config):
    images, channels, *size = (data.draw(st.integers(1, most)) for most in (12, 20, 4, 4))
    window, layout = data.draw(constants.windows(size, 3)), data.draw(st.sampled_from(LAYOUTS))
    axes = CHANNELS_LAST if layout == "NHWC" else range(4)
    x = np.ascontiguousarray(random((images, channels, *size)).transpose(*axes))
    how = {name: getattr(window, name) for name in ("stride", "padding", "dilation")}
    target, how = Target(config, "golden"), how | {"layout": layout}
    for pool in "max_pool2d", "avg_pool2d":
        check_call(target, Call(pool, {"x": x, "kernel": window.kernel, **how}))
    filters = data.draw(st.integers(1, 20))
    weights, bias = random((filters, channels, *window.kernel)), np.arange(filters, dtype=np.int32)
    if config.has_floats and data.draw(st.booleans()):
        x, weights, bias = (own.astype(ml_dtypes.bfloat16) for own in (x, weights, bias))
    check_call(target, Call("conv2d", {"x": x, "w": weights, "bias": bias, **how}))


POOLS = {
    "2x2": (Window.of(2, 2), False),
    "3x3 by 2": (Window.of(3, 2, 1), False),
    "3x3 by 2, unpadded": (Window.of(3, 2), True),
    "3x3 by 1": (SAME, True),
    "dilated": (Window.of(2, 2, 1, 2), False),
    "4x4 by 3": (Window.of(4, 3, ((0, 2), (1, 1))), True),
}


@pytest.mark.parametrize("name", POOLS)
def test_the_engine_hides_the_pooling(name):
    """It also makes no row twice."""
    shape = 1, 64, 56, 56
    (graph, _), (alone, _) = network(shape, 32, *POOLS[name]), network(shape, 32)
    (layer,) = (result := compiled(graph)).layers
    assert graph.layers[0].output not in result.views
    matmuls = (x for x in result.program.commands if x.queue == Queue.MATRIX)
    assert sum(math.prod(x.counts) for x in matmuls) == layer.macs / layer.peak_macs
    assert cycles(graph) < 1.015 * cycles(alone) < 0.97 * cycles(graph, "fused-pool")


@pytest.mark.parametrize("name", POOLS)
def test_windows_span_the_tiles_of_a_small_chip(name):
    graph, inputs = network((2, 8, 23, 21), 9, *POOLS[name])
    config = TINY.replace(accumulator_kib=2)
    result = compiled(graph, config=config)
    assert graph.layers[0].output not in result.views
    assert result.tilings[0].tile.height < 23 / 2
    check_graph(Target(config, "golden"), graph, inputs)


def test_tiles_side_by_side_each_carry_their_own_rows():
    graph, inputs = network((1, 8, 9, 80), 9, Window.of((3, 2), 2, (1, 0)))
    config = TINY.replace(accumulator_kib=1)
    assert graph.layers[0].output not in (result := compiled(graph, config=config)).views
    assert result.tilings[0].tile.width < 80
    check_graph(Target(config, "golden"), graph, inputs)


@pytest.mark.parametrize("own_pass", [math.inf, -math.inf], ids=["joined", "in turn"])
def test_the_pooled_image_stays_on_chip_for_the_next_layer(own_pass, monkeypatch):
    monkeypatch.setattr(Pool, "planned_cycles", lambda *_: own_pass)
    graph, inputs = network((2, 8, 30, 30), 16, Window.of(3, 2, 1))
    build, pooled = Builder(graph), graph.outputs.pop()
    graph.outputs.append(conv(build, build.tensor(pooled), 4).name)
    assert pooled not in compiled(graph).views
    check_graph(Target(INT8, "golden"), graph, inputs)


def test_an_image_with_other_users_is_stored_as_well():
    graph, inputs = network((1, 16, 40, 40), 16, Window.of(3, 2, 1))
    graph.outputs.append(graph.layers[0].output)
    assert set(graph.outputs) == check_graph(Target(INT8, "golden"), graph, inputs).keys()
    assert cycles(graph) < 0.8 * cycles(graph, "fused-pool")


@pytest.mark.parametrize("own_pass", [math.inf, -math.inf], ids=["joined", "in turn"])
def test_a_convolution_reads_the_image_that_is_pooled_too(own_pass, monkeypatch):
    monkeypatch.setattr(Pool, "planned_cycles", lambda *_: own_pass)
    graph, inputs = network((1, 8, 9, 9), 16, Window.of(2, 2))
    build = Builder(graph)
    graph.outputs.append(conv(build, build.tensor(graph.layers[0].output), 4).name)
    check_graph(Target(INT8, "golden"), graph, inputs)


def test_they_take_turns_where_no_tile_spans_a_row():
    graph, inputs = network((1, 4, 4, 70), 4, Window.of(3, 2, 1))
    config = TINY.replace(accumulator_kib=1)
    result = compiled(graph, config=config)
    assert graph.layers[0].output in result.views
    assert result.layers[0].closing[0] > result.tilings[0].commands[-1]
    check_graph(Target(config, "golden"), graph, inputs)


def test_each_part_of_a_join_is_pooled_in_its_drain():
    build, shape = Builder(), (1, 32, 20, 20)
    x = build.input("x", shape, np.int8, random(shape))
    joined = build.emit(Concat, [conv(build, x, 16), conv(build, x, 32)], axis=1)
    build.graph.outputs.append(build.emit(MaxPool, [joined], window=Window.of(3, 2)).name)
    assert [layer.operator for layer in compiled(build.graph).layers] == 2 * ["conv2d+max_pool2d"]
    check_graph(Target(INT8, "golden"), build.graph, build.feeds)


def test_a_pool_runs_beside_another_branch():
    graph, inputs = inception((1, 64, 28, 28))
    macs = sum(layer.macs(graph) for layer in graph.layers)
    assert macs / cycles(graph) > 0.85 * INT8.rows * INT8.cols > macs / cycles(graph, "prefetch")
    check_graph(Target(INT8, "golden"), graph, inputs)


@pytest.mark.parametrize("window", [Window.of(5, 1, 2), Window.of(5, 2, 4, 2)], ids=str)
def test_windows_that_overlap_share_their_columns(window):
    build, x = Builder(), random((1, 16, 40, 40))
    y = build.emit(MaxPool, [build.input("x", x.shape, np.int8, x)], window=window)
    build.graph.outputs.append(y.name)
    assert cycles(build.graph) < 0.55 * math.prod(y.shape) * 25 / INT8.lanes
    check_graph(Target(INT8, "golden"), build.graph, build.feeds)


def test_several_cores_share_the_pair():
    graph, inputs = network((1, 16, 144, 24), 16, Window.of(3, 2, 1))
    config = INT8.replace(cores=2)
    assert cycles(graph, config=config) < 0.85 * cycles(graph, "fused-pool", config=config)
    assert cycles(graph, config=config) < 0.65 * cycles(graph)
    check_graph(Target(config, "golden"), graph, inputs)


@pytest.mark.parametrize("window", [SAME, Window.of(3, 2, 1)], ids=["stride 1", "stride 2"])
def test_small_images_share_their_weights(window):
    """One image has fewer pixels than the cycles that a tile of weights takes to load."""
    graph, _ = network((64, 32, 3, 3), 32, window=window)
    assert graph.layers[0].macs(graph) / cycles(graph) > 0.75 * INT8.rows * INT8.cols


def test_the_example_keeps_the_array_busy():
    with wc.Device("int8", "golden") as dev:
        assert dev.estimate(dev.compile(digits.MODEL, digits.held_out()[0])).utilization > 0.42


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(1, 16, 40, 40), (50, 8, 6, 6)], ids=str)
@pytest.mark.parametrize("name", ["2x2", "3x3 by 2", "3x3 by 1", "aside"])
def test_the_estimate_follows_the_rtl(shape, name):
    graph, inputs = inception(shape) if name == "aside" else network(shape, 32, *POOLS[name])
    with ModelDevice(INT8, "compiled") as dev:
        found, run = dev._execute(graph, dict(inputs)), dev.finished_run
        estimated = estimate_program(run.program, dev.memory.timing).cycles
    assert (found == evaluate(graph, inputs)[graph.outputs[0]]).all()
    assert estimated == pytest.approx(run.cycles, rel=0.03)
