"""Float convolutions: depthwise ones on the lanes, activations on chip, and first layers."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.configs import INT8, SMALL_FULL, gpu_configs
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.network import compile_graph
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.optimisations import Optimisation, enabled
from weftcore.golden.spec.commands import Float, FloatDepthwise, Load, Mma, Source
from weftcore.golden.spec.formulas import formula
from weftcore.golden.spec.window import Window
from weftcore.runtime.model_device import ModelDevice
from weftcore.studies.benchmarks.workloads import random
from weftcore.testbench import given
from weftcore.verification.execution import Target, targets
from weftcore.verification.float_cnns import float_cnns
from weftcore.verification.results import check_graph

HOPPER = wc.Config.preset("hopper")
CHANNELS_LAST = 0, 2, 3, 1
SAME = Window.of(3, padding=1)


def network(shape, *layers, dtype=np.float16):
    """Each layer is (outputs, window, groups), and has a bias and a clip."""
    build = Builder()
    x = build.input("x", shape, dtype, random(shape, dtype))
    for outputs, window, groups in layers:
        w = random((outputs, x.shape[1] // groups, *window.kernel), np.float32)
        w = build.constant("w", (w / math.sqrt(w[0].size)).astype(dtype))
        x = build.emit(Conv, [x, w, random((outputs,), np.float32)], window=window, groups=groups)
        x = apply_formula(build, formula("clip", low=0.0, high=6.0), [x], dtype)
    build.graph.outputs.append(x.name)
    return build.graph, build.feeds


def compiled(graph, *without, order=CHANNELS_LAST):
    addresses = iter(range(1 << 22, 1 << 31, 1 << 22))
    x = View.dense(next(addresses), graph.shape("x"), graph.dtype("x"), order)
    return compile_graph(graph, HOPPER, {"x": x}, lambda _: next(addresses), enabled(without))


def cycles(program):
    return estimate_program(program, wc.MemoryModel().timing).cycles


@given(
    data=st.data(),
    config=gpu_configs().filter(lambda config: config.has_floats),
    cores=st.sampled_from([1, 1, 1, 3]),
    without=st.just(()) | st.sets(st.sampled_from(list(Optimisation))),
)
def test_any_chain_gives_the_golden_result(data, config, cores, without):
    target = data.draw(targets(st.just(config.replace(cores=cores)), "golden"))
    check_graph(target, *data.draw(float_cnns(config, max_side=7)), without)


LAYERS = {
    "3x3": ((1, 64, 28, 28), SAME, np.float16, 13),
    "stride 2": ((1, 64, 56, 56), Window.of(3, 2, 1), np.float16, 12),
    "5x5": ((1, 64, 28, 28), Window.of(5, padding=2), ml_dtypes.bfloat16, 14),
    "7x7": ((1, 64, 14, 14), Window.of(7, padding=3), np.float32, 14),
    "1x15": ((1, 64, 1, 500), Window.of((1, 15), padding=(0, 7)), ml_dtypes.float8_e4m3fn, 13),
    "dilation 3": ((1, 64, 33, 33), Window.of(3, 1, 3, 3), np.float16, 12),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_depthwise_layer_keeps_the_lanes_busy(name):
    """There are 16. The output's transposition is left out."""
    shape, window, dtype, least = LAYERS[name]
    graph, _ = network(shape, (shape[1], window, shape[1]), dtype=dtype)
    graph.outputs, graph.watched = [], graph.outputs
    program = compiled(graph).program
    assert Mma not in map(type, program.commands)
    assert graph.layers[0].macs(graph) / cycles(program) > least


@pytest.mark.parametrize("images", [1, 5])
def test_a_depthwise_layer_of_one_tap_before_a_pointwise_one(images):
    graph, inputs = network((images, 24, 8, 3), (48, Window(), 24), (32, Window(), 1))
    check_graph(Target(HOPPER, "golden"), graph, inputs)


def test_the_running_sum_has_32_bits_and_is_rounded_to_odd():
    x = np.float32([[2**31, 1, -(2**31)], [2**40, 1, -(2**40)], [2**40, -(2**40), 1], [0, 0, 0]])
    w = np.float32([1, 1, 1, -1]).repeat(3).reshape(4, 1, 1, 3).repeat(2, axis=0)
    with wc.Device(HOPPER, "golden") as dev:
        for y in (f(x[None, :, None], w, groups=4) for f in (wc.golden.conv2d, dev.conv2d)):
            assert y.tobytes() == np.float32([1, 2**9, 1, 0]).repeat(2).tobytes()


@pytest.mark.parametrize("side", [3, 5, 7])
@pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32, ml_dtypes.float8_e4m3fn]
)
def test_the_lanes_are_at_least_as_accurate_as_the_tensor_core(dtype, side):
    """A convolution of one channel is no depthwise one, so the tensor core sums it."""
    x, w = (
        random(shape, np.float32).astype(dtype) for shape in [(1, 8, 20, 20), (8, 1, side, side)]
    )
    taps = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (side, side), (2, 3))
    exact = (taps * w.astype(np.float64)[:, :, None]).sum((-2, -1))
    on_lanes = wc.golden.conv2d(x, w, groups=8)
    on_mma = np.concatenate([wc.golden.conv2d(x[:, [c]], w[[c]]) for c in range(8)], axis=1)
    assert abs(on_lanes - exact).mean() <= abs(on_mma - exact).mean()


@pytest.mark.parametrize(
    ("kernel", "dilation"), [((2, 600), 1), ((300, 2), 1), ((31, 31), 1), ((1, 3), (1, 9000))]
)
def test_a_window_beyond_the_scratchpad(kernel, dilation):
    window, options = Window.of(kernel, dilation=dilation), {"groups": 2, "dilation": dilation}
    x = random((1, 2, window.span(0) + 1, window.span(1)), np.float32)
    w = random((8, 1, *kernel), np.float32)
    with wc.Device(HOPPER.replace(scratchpad_kib=32), "golden") as dev:
        y = dev.conv2d(x, w, **options)
    assert (y == wc.golden.conv2d(x, w, **options)).all()
    exact = wc.golden.conv2d(x.astype(np.float64), w.astype(np.float64), **options)
    np.testing.assert_allclose(y, exact, atol=1e-5)


@pytest.mark.parametrize("is_watched", [False, True])
def test_the_mma_unit_runs_beside_the_lanes(is_watched):
    graph, inputs = network((1, 192, 14, 14), (192, SAME, 192), (96, Window(), 1))
    between = graph.layers[1].output
    graph.watched = [between] * is_watched
    chained = compiled(graph)
    assert len(chained.layers) == 1
    assert (between in chained.views) == is_watched
    assert cycles(chained.program) < 0.85 * cycles(compiled(graph, "chained").program)
    check_graph(Target(HOPPER, "golden"), graph, inputs)


@pytest.mark.parametrize("is_watched", [False, True])
def test_an_image_between_convolutions_is_never_loaded(is_watched):
    graph, inputs = network((1, 32, 10, 10), (32, SAME, 1), (32, SAME, 1), (32, SAME, 32))
    between = [layer.output for layer in graph.layers[1:4:2]]
    graph.watched = between * is_watched
    result = compiled(graph)
    assert [name in result.views for name in between] == [is_watched] * 2
    loads = [x for x in result.program.commands if isinstance(x, Load) and not x.fill]
    for low, high in (result.views[name].bounds for name in graph.watched):
        assert not any(low <= load.memory < high for load in loads)
    check_graph(Target(HOPPER, "golden"), graph, inputs)


@pytest.mark.parametrize("window", [Window.of(3, 2, 1), Window.of(7, 2, 3), SAME], ids=str)
def test_a_planar_first_layer_keeps_the_mma_unit_fed(window):
    graph, _ = network((1, 3, 96, 96), (32, window, 1))
    graph.outputs, graph.watched = [], graph.outputs
    fed, starved = (compiled(graph, *x, order=None).program for x in ((), ["packed-taps"]))
    assert cycles(fed) < 0.6 * cycles(starved)
    graph, inputs = network((1, 3, 21, 40), (5, window, 1))
    check_graph(Target(HOPPER, "golden"), graph, inputs)


def test_bias_rounding_and_clip_take_one_pass():
    graph, _ = network((1, 16, 4, 4), (16, Window(), 1))
    passes = [x for x in compiled(graph).program.commands if isinstance(x, Float)]
    assert {x.a_source for x in passes} == {Source.ACCUMULATORS}


@pytest.mark.parametrize(
    ("message", "config", "change"),
    [
        ("no float lanes", INT8, lambda y, x, w: (y, x, w, {})),
        ("target of float32", HOPPER, lambda y, x, w: (replace(y, dtype=x.dtype), x, w, {})),
        ("windows' 2 channels", HOPPER, lambda y, x, w: (y, x[..., :2], w, {})),
        ("do not fit a target", HOPPER, lambda y, x, w: (y, x, w[1:], {})),
        ("overlaps an operand", HOPPER, lambda y, x, w: (replace(y, address=w.address), x, w, {})),
        ("no zero points", HOPPER, lambda y, x, w: (y, x, w, {"zero_points": (1, 0)})),
        (
            "float lanes of volta",
            wc.Config.preset("volta"),
            lambda y, x, w: (y, x, replace(w, dtype=np.dtype(ml_dtypes.bfloat16)), {}),
        ),
    ],
)
def test_the_call_refuses(message, config, change):
    program = wc.Program(config)
    y = program.scratchpad((2, 2, 4), np.float32)
    x, w = (program.scratchpad(shape, np.float16) for shape in [(2, 2, 5, 5, 4), (5, 5, 4)])
    *views, options = change(y, x, w)
    with pytest.raises(wc.Error, match=message):
        program.depthwise(*views, **options)
    assert not len(program)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "layers",
    [
        [(16, SAME, 16)],
        [(16, Window.of((5, 3), 2, 2, (1, 2)), 16)],
        [(16, Window.of(14), 16)],
        [(16, Window(), 1), (16, SAME, 16), (8, Window(), 1)],
    ],
    ids=["3x3", "strided", "one output", "block"],
)
def test_the_estimate_follows_the_rtl(layers):
    graph, inputs = network((1, 16, 14, 14), *layers)
    with ModelDevice(SMALL_FULL, "compiled") as dev:
        found, run = dev._execute(graph, dict(inputs)), dev.finished_run
    assert FloatDepthwise in map(type, run.program.commands)
    assert (found == evaluate(graph, inputs)[graph.outputs[0]]).all()
    assert cycles(run.program) == pytest.approx(run.cycles, rel=0.03)
