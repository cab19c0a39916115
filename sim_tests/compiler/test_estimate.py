"""The estimate against the RTL."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import weftcore as wc
from support.configs import INT8, TINY
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.example import digits
from weftcore.golden.spec.commands import Load, Store
from weftcore.studies.benchmarks.workloads import random

WORK = {
    "engine": lambda device: device.matmul(random((90, 200)), random((200, 70)), out_dtype=np.int8),
    "reads": lambda device: device.matmul(random((1, 700)), random((700, 500))),
    "transposing": lambda device: device.conv2d(
        random((1, 16, 24, 40)), random((64, 16, 1, 1)), requantize=wc.Requantization(2**-9)
    ),
    "lanes": lambda device: device.max_pool2d(random((1, 30, 30, 32)), 3, 2, 1, layout="NHWC"),
}


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize(("config", "latency"), [(TINY, 20), (INT8, 64), (INT8, 256)], ids=str)
def test_an_operator_is_within_five_percent(config, latency, work):
    with wc.Device(config, "compiled", wc.MemoryModel(latency=latency)) as device:
        WORK[work](device)
        run = device.last_run
    assert estimate_program(run.program, wc.MemoryModel(latency).timing).cycles == pytest.approx(
        run.cycles, rel=0.05
    )


def test_the_built_in_example_is_within_three_percent():
    """Its layers are so small that the commands themselves are the limit."""
    inputs, _ = digits.held_out(40)
    with wc.Device(INT8, "compiled") as device:
        model = device.compile(digits.MODEL, inputs)
        device.run(model, inputs)
        assert device.estimate(model).cycles == pytest.approx(device.last_run.cycles, rel=0.03)


def estimated_and_simulated(config, count, memory, **host):
    inputs, _ = digits.held_out(count)
    with wc.Device(config, "compiled", memory, **host) as device:
        model = device.compile(digits.MODEL, inputs)
        device.run(model, inputs)
        return device.estimate(model).cycles, device.last_run.cycles


@pytest.mark.parametrize(
    ("stall", "host"),
    [(0.9, {}), (0, {"host_pace": 500}), (0, {"host_pace": 1}), (0, {"ring_slots": 1})],
    ids=str,
)
@pytest.mark.parametrize(("config", "count"), [(TINY, 1), (INT8, 4)], ids=str)
def test_stalls_a_slow_host_and_a_small_ring_are_within_three_percent(config, count, stall, host):
    """The estimate is that of an average seed."""
    memories = (wc.MemoryModel(stall=stall, seed=seed) for seed in range(5 if stall else 1))
    runs = [estimated_and_simulated(config, count, memory, **host) for memory in memories]
    estimated, simulated = np.mean(runs, axis=0)
    assert estimated == pytest.approx(simulated, rel=0.03)


@settings(max_examples=8, phases=[Phase.generate])
@given(
    memory=st.builds(
        wc.MemoryModel, st.integers(0, 400), st.integers(0, 95).map(lambda n: n / 100), st.just(0)
    ),
    ring_slots=st.sampled_from([1, 2, 4, 16, 64, None]),
    host_pace=st.just(0) | st.integers(0, 300),
)
def test_any_memory_and_host_are_within_five_percent(memory, ring_slots, host_pace):
    host = {"ring_slots": ring_slots, "host_pace": host_pace}
    estimated, simulated = estimated_and_simulated(TINY, 4, memory, **host)
    assert estimated == pytest.approx(simulated, rel=0.05)


@pytest.mark.parametrize("kind", [Load, Store])
@pytest.mark.parametrize(("latency", "stall"), [(64, 0), (500, 0), (64, 0.8)])
def test_bursts_of_one_beat_are_within_five_percent(kind, latency, stall):
    strides = {"memory_strides": (0, 0, 0, 64), "scratchpad_strides": (0, 0, 0, 4)}
    transfer = kind(memory=0, scratchpad=0, length=4, counts=(1, 1, 1, 4000), **strides)
    program = wc.Program.from_commands(TINY, [transfer])
    with wc.Device(TINY, "compiled", wc.MemoryModel(latency, stall)) as device:
        device.launch(program)
        simulated = device.last_run.cycles
    assert estimate_program(program, wc.MemoryModel(latency, stall).timing).cycles == pytest.approx(
        simulated, rel=0.05
    )


@pytest.mark.parametrize("option", [{"single_queue": True}, {"hold_b": 9}], ids=str)
def test_a_memory_that_it_does_not_model_is_refused(option):
    inputs, _ = digits.held_out(1)
    with wc.Device(TINY, "golden", wc.MemoryModel(junk=True, **option)) as device:
        model = device.compile(digits.MODEL, inputs)
        with pytest.raises(wc.Error, match=f"does not model a memory with {next(iter(option))}"):
            device.estimate(model)


def test_a_model_has_the_layers_of_its_run():
    inputs, _ = digits.held_out(4)
    with wc.Device(TINY, "compiled") as device:
        model = device.compile(digits.MODEL, inputs)
        estimated = device.estimate(model)
        device.run(model, inputs)
        run = device.last_run
    assert [layer.name for layer in estimated.layers] == [layer.name for layer in run.layers]
    assert sum(layer.cycles for layer in estimated.layers) == estimated.cycles
    assert estimated.cycles == pytest.approx(run.cycles, rel=0.05)


@pytest.mark.parametrize(
    ("count", "memory", "host_pace", "limit"),
    [
        (4, wc.MemoryModel(), 0, "engine"),
        (1, wc.MemoryModel(latency=600), 0, "bus"),
        (1, wc.MemoryModel(stall=0.8), 0, "bus"),
        (4, wc.MemoryModel(), 100, "host"),
    ],
    ids=str,
)
def test_bytes_stalls_and_the_limit_follow_the_counters(count, memory, host_pace, limit):
    inputs, _ = digits.held_out(count)
    with wc.Device(TINY, "compiled", memory, host_pace=host_pace) as device:
        model = device.compile(digits.MODEL, inputs)
        device.run(model, inputs)
        estimated, run = device.estimate(model), device.last_run
    assert (estimated.bytes_read, estimated.bytes_written) == (run.bytes_read, run.bytes_written)
    assert estimated.limit == run.limit == limit
    assert estimated.stalls == pytest.approx(run.stalls, abs=0.04 * run.cycles)
    assert estimated.core_counters[0]["active"] == run.counters["active"]
    assert run.counters["active"] + sum(estimated.stalls.values()) == estimated.cycles
