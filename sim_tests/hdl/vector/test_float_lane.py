"""One float lane in Amaranth's simulator, an element per clock, against the golden model."""

import numpy as np
import pytest

from weftcore.golden.floats import apply, clamp, from_fp32, operate, to_fp32
from weftcore.golden.spec.commands import Function, Operation, Source
from weftcore.golden.spec.formats import FP16, FP32
from weftcore.hdl.vector.floats.lane import MULTIPLYING, FloatLane
from weftcore.testbench.simulation import Simulation
from weftcore.verification.float_values import (
    LANE_FORMATS,
    SPECIALS,
    anywhere,
    arguments,
    bits,
    for_rounding,
    near_whole,
    quotients,
    special_triples,
    triples,
)


@pytest.fixture(scope="module")
def lane():
    return FloatLane(LANE_FORMATS)


def check(lane, a, b=1, c=0, *, operation=Operation.MOVE, function=Function.NONE, **options):
    """`a` enters as a sum. `b` and `c` share the word, and take a clock only when they change."""
    source, target = options.get("source", FP32), options.get("target", FP32)
    low, high = np.float32(options.get("bounds", (-np.inf, np.inf)))
    b, c = (np.broadcast_to(to_fp32(operand), a.shape) for operand in (b, c))
    mode = {
        "low": int(bits(low)),
        "high": int(bits(high)),
        "a_source": Source.ACCUMULATORS,
        "b_source": Source.SCRATCHPAD,
        "c_source": Source.SCRATCHPAD,
        "a_type": source.code,
        "target_type": target.code,
        "operation": operation,
        "function": function,
    }
    divides = operation == Operation.DIVIDE
    uses = operation in MULTIPLYING, divides, function != Function.NONE, target != FP32
    latency = lane.least_cycles + np.dot(uses, lane.further_cycles)
    simulation, seen, steps = Simulation(lane), [], []

    def tick(loads, word):
        simulation.set(lane.loads, loads)
        simulation.set(lane.word, word)
        seen.append((simulation.get(lane.result), simulation.get(lane.not_finite)))
        simulation.tick()

    def body():
        simulation.set(lane.mode.as_value(), lane.mode.shape().const(mode).as_bits())
        simulation.set(lane.enable, 1)
        simulation.set(lane.word_type, FP32.code)
        held = None
        for x, y, z in zip(*(bits(operand).tolist() for operand in (a, b, c)), strict=True):
            if y != held:
                tick(0b010, held := y)
            # The bits above a narrow sum do not count.
            simulation.set(lane.sum, (x | 0xA5A5A5 << source.bits) & 0xFFFFFFFF)
            steps.append(len(seen))
            tick(0b100, z)
        for _ in range(latency):
            tick(0, 0)

    simulation.run(body)
    results, flags = np.array(seen)[np.array(steps) + latency].T
    x = apply(function, operate(operation, to_fp32(a), b, c))
    expected = from_fp32(clamp(x, low, high), target)
    wrong = np.flatnonzero(results.astype(target.pattern_dtype) != bits(expected))
    assert not wrong.size, [(a[i], b[i], c[i], hex(results[i]), expected[i]) for i in wrong[:5]]
    assert np.array_equal(flags, ~np.isfinite(to_fp32(expected)))


@pytest.mark.parametrize("operation", Operation, ids=lambda operation: operation.name)
def test_operations(lane, operation):
    count = 600 if operation in MULTIPLYING[:2] else 60
    check(lane, *triples(np.random.default_rng(operation), count), operation=operation)


def test_multiply_add_of_special_values(lane):
    values = np.float32([0, -0.0, 1e-45, -1, np.inf, -np.inf, np.nan])
    b, a, c = special_triples(values)
    check(lane, a, b, c, operation=Operation.MULTIPLY_ADD)


def test_division_beside_ties_and_of_special_values(lane):
    check(lane, *quotients(np.random.default_rng(0), 100), operation=Operation.DIVIDE)
    a, b = (grid.ravel() for grid in np.meshgrid(*[SPECIALS[[0, 1, 2, 9, 10, 13, 14]]] * 2))
    check(lane, a, b, operation=Operation.DIVIDE)


def test_floor_beside_whole_numbers(lane):
    check(lane, *near_whole(np.random.default_rng(0), 100), operation=Operation.FLOOR)


@pytest.mark.parametrize("name", ["max", "min", "less", "equal"])
def test_comparisons_of_special_values(lane, name):
    a, c = (grid.ravel() for grid in np.meshgrid(*[SPECIALS[[0, 1, 2, 3, 12, 13, 14, 15]]] * 2))
    check(lane, a, 1, c, operation=Operation.named(name))


@pytest.mark.parametrize("function", list(Function)[1:], ids=lambda function: function.name)
def test_functions(lane, function):
    check(lane, arguments(np.random.default_rng(function), function, 300), function=function)


@pytest.mark.parametrize("format", LANE_FORMATS, ids=str)
def test_conversions(lane, format):
    rng = np.random.default_rng(format.code)
    check(lane, np.concatenate([SPECIALS, for_rounding(rng, format, 200)]), target=format)
    patterns = rng.integers(0, 1 << format.bits, 120) >> rng.integers(0, format.bits, 120)
    patterns = np.concatenate([patterns, ~patterns[:40], [1 << format.bits - 1]])
    check(lane, patterns.astype(format.pattern_dtype).view(format.dtype), source=format)


@pytest.mark.parametrize("bounds", [(0, 6), (-0.0, 0), (2, -2), (np.nan, 1), (-1, np.nan)], ids=str)
def test_clamp(lane, bounds):
    values = np.concatenate([SPECIALS, anywhere(np.random.default_rng(0), 20, -2, 4)])
    check(lane, values, bounds=bounds)


def test_every_section_at_once(lane):
    a, b, c = anywhere(np.random.default_rng(0), 300, -2, 3).reshape(3, -1)
    steps = {"operation": Operation.MULTIPLY_SUBTRACT, "function": Function.EXP}
    check(lane, a, b, c, **steps, bounds=(0.01, 1e5), target=FP16)
