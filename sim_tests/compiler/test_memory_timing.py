"""The planners plan for the device's own memory. Cycles are the estimate's."""

import itertools

import numpy as np
import pytest

import weftcore as wc
from support.configs import INT8
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder
from weftcore.compiler.network import compile_graph
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.pool import MaxPool
from weftcore.golden.spec.commands import Queue
from weftcore.golden.spec.window import Window
from weftcore.studies.benchmarks.bus_width import estimated_matmul
from weftcore.studies.benchmarks.workloads import random

X = random((1, 576))
WEIGHTS = {"kn": random((576, 1536)), "nk": random((1536, 576)).T}


@pytest.mark.parametrize("layout", WEIGHTS)
@pytest.mark.parametrize("latency", [64, 300])
def test_a_wider_bus_never_costs_cycles(latency, layout):
    cycles = list(estimated_matmul(X, WEIGHTS[layout], wc.MemoryModel(latency)).values())
    assert cycles == sorted(cycles, reverse=True)


@pytest.mark.parametrize("memory", [wc.MemoryModel(300), wc.MemoryModel(1000, stall=0.5)], ids=str)
def test_a_memory_is_quicker_with_its_own_plan_than_with_the_default_one(memory):
    def cycles(planned_for):
        with wc.Device(INT8.replace(bus_bits=512), "golden", planned_for) as device:
            device.matmul(X, WEIGHTS["nk"])
            return estimate_program(device.last_run.program, memory.timing).cycles

    assert cycles(memory) < 0.95 * cycles(wc.MemoryModel())


def chain(shape, *layers):
    """Each layer is a window and the output channels, or a window alone for a max pool."""
    build = Builder()
    x = build.input("x", shape, np.int8, random(shape))
    for window, *outputs in layers:
        if not outputs:
            x = build.emit(MaxPool, [x], window=window)
            continue
        weights = random((*outputs, x.shape[1], *window.kernel))
        scales = wc.Requantization(np.linspace(1e-4, 2e-4, len(weights), dtype=np.float32))
        x = build.emit(Conv, [x, weights], window=window, requantization=scales)
    build.graph.outputs.append(x.name)
    return build.graph


def estimate(graph, latency, config=INT8):
    addresses, timing = iter(range(1 << 24, 1 << 31, 1 << 24)), wc.MemoryModel(latency).timing
    inputs = {"x": View.dense(0, graph.shape("x"), np.int8)}
    compiled = compile_graph(graph, config, inputs, lambda _: next(addresses), memory=timing)
    return estimate_program(compiled.program, timing)


@pytest.mark.parametrize(("latency", "most"), [(256, 1.03), (300, 1.12)])
def test_a_pooled_first_layer_hides_a_long_latency(latency, most):
    graph = chain((1, 3, 224, 224), (Window.of(7, 2, 3), 64), (Window.of(3, 2, 1),))
    assert estimate(graph, latency).cycles < most * estimate(graph, 64).cycles


@pytest.mark.parametrize("bus_bits", [128, 256, 512])
def test_the_engine_does_not_wait_between_large_convolutions(bus_bits):
    same, halving = Window.of(3, 1, 1), Window.of(3, 2, 1)
    graph = chain((1, 256, 14, 14), *[(same, 256)] * 3, (halving, 512), (same, 512))
    run = estimate(graph, 300, INT8.replace(bus_bits=bus_bits))
    products = [place for place, queue in enumerate(run.queues) if queue == Queue.MATRIX]
    assert all(run.started[b] < run.retired[a] for a, b in itertools.pairwise(products))
