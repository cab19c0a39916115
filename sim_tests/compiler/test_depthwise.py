"""Depthwise layers on their unit, alone and beside the convolution that reads them."""

import math
from dataclasses import replace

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
from weftcore.compiler.ops.elementwise.integers import Multiply
from weftcore.compiler.optimisations import Optimisation, enabled
from weftcore.golden.spec.commands import Depthwise, Load, Matrix
from weftcore.golden.spec.window import Window
from weftcore.runtime.model_device import ModelDevice
from weftcore.studies.benchmarks.vision import LARGER_CHIP
from weftcore.studies.benchmarks.workloads import random
from weftcore.testbench import given
from weftcore.testbench.strategies import configs
from weftcore.verification.execution import Target, targets
from weftcore.verification.networks import depthwise_networks
from weftcore.verification.results import check_graph

SMALL = TINY.replace(lanes=2, depthwise_taps=4)
WITH_UNIT = st.sampled_from([1, 4, 9]).flatmap(lambda taps: configs(depthwise_taps=taps))


def conv(build, x, outputs, window, groups=1):
    weights = random((outputs, x.shape[1] // groups, *window.kernel))
    scale = wc.Requantization(1 / 74 / math.sqrt(weights[0].size))
    return build.emit(Conv, [x, weights], window=window, groups=groups, requantization=scale)


def block(shape, window, multiplier=1, outputs=None):
    """A depthwise layer, and perhaps a 1×1 convolution after it."""
    build, x = Builder(), random(shape)
    y = conv(build, build.input("x", shape, np.int8, x), shape[1] * multiplier, window, shape[1])
    build.graph.outputs.append((conv(build, y, outputs, Window()) if outputs else y).name)
    return build.graph, build.feeds


def gated(shape, outputs):
    build = Builder()
    x, gate = (
        build.input(name, own, np.int8, random(own))
        for name, own in (("x", shape), ("gate", (*shape[:2], 1, 1)))
    )
    how = {"zero_points": (3, -128), "requantization": wc.Requantization(2**-8)}
    y = conv(build, build.emit(Multiply, [x, gate], np.int8, **how), outputs, Window())
    build.graph.outputs.append(y.name)
    return build.graph, build.feeds


def compiled(graph, *without, config=INT8):
    addresses = iter(range(1 << 20, 1 << 30, 1 << 20))
    inputs = {
        x: View.dense(next(addresses), graph.shape(x), np.int8, (0, 2, 3, 1)) for x in graph.inputs
    }
    return compile_graph(graph, config, inputs, lambda _: next(addresses), enabled(without))


def cycles(graph, *without, config=INT8):
    program = compiled(graph, *without, config=config).program
    return estimate_program(program, wc.MemoryModel().timing).cycles


@given(
    target=targets(WITH_UNIT | configs(depthwise_taps=4, cores=2), "golden"),
    network=depthwise_networks(max_side=10),
    without=st.just(()) | st.sets(st.sampled_from(list(Optimisation))),
)
def test_any_layer_gives_the_golden_result(target, network, without):
    check_graph(target, *network, without)


LAYERS = {
    "3x3": ((1, 64, 28, 28), Window.of(3, padding=1), 1, 60),
    "stride 2": ((1, 64, 56, 56), Window.of(3, 2, 1), 1, 25),
    "5x5": ((1, 64, 28, 28), Window.of(5, padding=2), 1, 55),
    "7x7": ((1, 64, 28, 28), Window.of(7, padding=3), 1, 55),
    "1x15": ((1, 64, 1, 500), Window.of((1, 15), padding=(0, 7)), 1, 45),
    "dilation 3": ((1, 64, 33, 33), Window.of(3, 1, 3, 3), 1, 45),
    "multiplier 4": ((1, 16, 28, 28), Window.of(3, padding=1), 4, 55),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_sums_many_taps_a_cycle(name):
    """The unit of `int8` has 72 multipliers. The array would reach 16 or so."""
    shape, window, multiplier, least = LAYERS[name]
    graph, _ = block(shape, window, multiplier)
    program = compiled(graph).program
    work = (x for x in program.commands if isinstance(x, Depthwise | Matrix))
    only = wc.Program.from_commands(INT8, [replace(x, wait=0, signal=0) for x in work])
    assert set(map(type, only.commands)) == {Depthwise}
    taken = estimate_program(only, wc.MemoryModel().timing).cycles
    assert graph.layers[0].macs(graph) / taken > least


@pytest.mark.parametrize(
    "network",
    [block((1, 192, 14, 14), Window.of(3, padding=1), outputs=64), gated((1, 192, 14, 14), 64)],
    ids=["depthwise", "product"],
)
def test_the_array_hides_the_layer_before_it(network):
    graph, inputs = network
    (layer,) = compiled(graph).layers
    assert layer.macs == sum(own.macs(graph) for own in graph.layers)
    assert graph.layers[0].output not in compiled(graph).views
    assert cycles(graph) < 0.85 * cycles(graph, "chained")
    check_graph(Target(INT8, "golden"), graph, inputs)


@pytest.mark.parametrize("config", [INT8, SMALL.replace(scratchpad_kib=4)], ids=str)
@pytest.mark.parametrize(("gates", "outputs"), [(16, 64), (16, 2), (1, 8)])
def test_both_factors_of_a_product_may_be_on_chip(config, gates, outputs):
    build = Builder()
    x = build.input("x", (1, 16, 5, 6), np.int8, random((1, 16, 5, 6)))
    factors = [conv(build, x, count, Window()) for count in (16, gates)]
    how = {"zero_points": (0, 5), "requantization": wc.Requantization(2**-6)}
    y = conv(build, build.emit(Multiply, factors, np.int8, **how), outputs, Window())
    build.graph.outputs.append(y.name)
    assert factors[0].name not in check_graph(Target(config, "golden"), build.graph, build.feeds)


@pytest.mark.parametrize("without", ["reuse", "double-buffering", "prefetch"])
def test_a_chained_layer_of_several_tiles_and_steps_needs_no_other_optimisation(without):
    graph, inputs = block((1, 192, 20, 20), Window.of(3, padding=1), outputs=64)
    assert graph.layers[0].output not in check_graph(
        Target(INT8, "golden"), graph, inputs, [without]
    )


def test_a_result_that_is_an_output_too_reaches_memory():
    graph, inputs = block((1, 32, 6, 6), Window.of(3, padding=1), outputs=32)
    graph.outputs.append(graph.layers[0].output)
    assert set(graph.outputs) <= check_graph(Target(INT8, "golden"), graph, inputs).keys()


@pytest.mark.parametrize("config", [TINY, INT8.replace(depthwise_taps=0)], ids=str)
def test_without_the_unit_the_array_runs_it(config):
    graph, _ = block((1, 8, 6, 6), Window.of(3))
    kinds = set(map(type, compiled(graph, config=config).program.commands))
    assert Matrix in kinds
    assert Depthwise not in kinds


def test_the_default_follows_the_array():
    taps = [wc.Config.preset(name).taps_per_cycle for name in ("tiny", "int8", "full", "hopper")]
    assert taps == [0, 9, 9, 0]
    assert INT8.replace(rows=8, cols=8).taps_per_cycle == 0
    with pytest.raises(wc.Error, match="depthwise_taps must be"):
        INT8.replace(depthwise_taps=33)


def test_a_large_array_has_two_outputs_for_each_lane_that_a_word_holds():
    changes = {}, {"depthwise_outputs": 1}, {"lanes": 32}, {"depthwise_taps": 0}, {"rows": 16}
    assert [LARGER_CHIP.replace(**own).depthwise_lanes for own in changes] == [32, 16, 32, 0, 16]
    with pytest.raises(wc.Error, match="depthwise_outputs must be"):
        INT8.replace(depthwise_outputs=3)


def test_two_outputs_for_each_lane_save_a_third_of_a_layer():
    graph, _ = block((1, 64, 28, 28), Window.of(5, padding=2))
    one, two = (cycles(graph, config=INT8.replace(depthwise_outputs=n)) for n in (1, 2))
    assert two < 2 / 3 * one


def test_repeated_blocks_share_the_margin_of_their_image_on_chip():
    build = Builder()
    y = build.input("x", (1, 16, 5, 5), np.int8, random((1, 16, 5, 5)))
    for zero in (0, 0, 9):
        y, weights = conv(build, y, 48, Window()), random((48, 1, 3, 3))
        how = {"input_zero": zero, "requantization": wc.Requantization(2**-8)}
        y = build.emit(Conv, [y, weights], window=Window.of(3, padding=1), groups=48, **how)
        y = conv(build, y, 16, Window())
    build.graph.outputs.append(y.name)
    check_graph(Target(INT8, "golden"), build.graph, build.feeds)
    commands = compiled(build.graph).program.commands
    assert sum(isinstance(x, Load) and x.fill for x in commands) == 2 * 4


@given(
    shape=st.tuples(*[st.integers(1, 4)] * 4),
    steps=st.tuples(*[st.integers(-10, 10)] * 4),
    multiplier=st.sampled_from([1, 2, 5]),
)
def test_the_call_takes_windows_of_any_strides(shape, steps, multiplier):
    channels, outputs = 3, 3 * multiplier
    values, kernels = random(4096), random((*shape[2:], outputs))
    strides = (*(7 * step for step in steps), 1)
    with wc.Device(SMALL, "golden") as dev:
        program, y = wc.Program(SMALL), dev.tensor(np.zeros((*shape[:2], outputs), np.int32))
        x, weights = program.scratchpad(4096), program.scratchpad(kernels.shape)
        sums = program.scratchpad(y.shape, np.int32)
        program.load(x, dev.tensor(values))
        program.load(weights, dev.tensor(kernels))
        windows = replace(x, address=2048, shape=(*shape, channels), strides=strides)
        program.depthwise(sums, windows, weights, zero_points=(-5, 9))
        program.store(y, sums)
        dev.launch(program)
        found = y.numpy()
    taps = np.lib.stride_tricks.as_strided(values[2048:], windows.shape, strides)
    terms = (taps.repeat(multiplier, -1).astype(int) + 5) * (kernels.astype(int) - 9)
    assert (found == terms.sum((2, 3))).all()


@pytest.mark.parametrize(
    ("message", "config", "change"),
    [
        ("no depthwise unit", TINY, lambda y, x, w: (y, x, w)),
        ("do not fit a target", SMALL, lambda y, x, w: (y[..., :3], x, w[..., :3])),
        ("do not fit a target", SMALL, lambda y, x, w: (y, x, w[1:])),
        ("side by side", SMALL, lambda y, x, w: (y, x[..., ::2], w)),
        ("must be int8 or uint8", SMALL, lambda y, x, w: (y, x, replace(w, dtype=np.dtype("i4")))),
        ("overlaps an operand", SMALL, lambda y, x, w: (replace(y, address=x.address), x, w)),
        ("has 25 taps", SMALL.replace(depthwise_taps=1), lambda y, x, w: (y, x, w)),
    ],
)
def test_the_call_refuses(message, config, change):
    program = wc.Program(config)
    views = map(program.scratchpad, [(2, 2, 4), (2, 2, 5, 5, 4), (5, 5, 4)])
    with pytest.raises(wc.Error, match=message):
        program.depthwise(*change(*views))
    assert not len(program)


@pytest.mark.thorough
@pytest.mark.parametrize("name", LAYERS)
def test_the_estimate_follows_the_rtl(name):
    shape, window, multiplier, _ = LAYERS[name]
    graph, inputs = block((1, shape[1] // 2, *shape[2:]), window, multiplier)
    with ModelDevice(INT8, "compiled") as dev:
        found, run = dev._execute(graph, dict(inputs)), dev.finished_run
        estimated = estimate_program(run.program, dev.memory.timing).cycles
    assert (found == evaluate(graph, inputs)[graph.outputs[0]]).all()
    assert estimated == pytest.approx(run.cycles, rel=0.03)


@pytest.mark.thorough
@pytest.mark.parametrize("stride", [1, 2])
def test_the_unit_and_the_array_share_the_scratchpad(stride):
    network = block((1, 96, 14, 14), Window.of(3, stride, 1), outputs=48)
    check_graph(Target(INT8, "compiled"), *network)
