"""Sums in a stated order: the golden model, `Program.reduce`, and formulas on any lanes."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weftcore as wc
from weftcore.compiler.backend.kernel.operands import AccumulatorView
from weftcore.compiler.backend.program import Program
from weftcore.compiler.ir.builder import Builder
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.golden.floats import operate, reduce
from weftcore.golden.machine import Machine
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.spec.commands import Queue
from weftcore.golden.spec.eager.formulas import layer_norm
from weftcore.golden.spec.formulas import (
    Formula,
    Input,
    Order,
    Reduce,
    ReduceOp,
    Subrange,
    cuda,
    table,
)
from weftcore.verification.execution import Target
from weftcore.verification.float_values import bits
from weftcore.verification.results import check_graph

HOPPER = wc.Config.preset("hopper")
ORDERS = [Order(), Order(1), Order(32), Order(3, 2), Order(8, 4), Order(128, 4), Order(None, 4)]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def plain_sum(row, order):
    ways, run = order.ways or len(row), order.neighbours
    sums = [sum(row[way + ways :: ways], row[way]) for way in range(min(ways, len(row)))]
    sums = [sum(sums[i + 1 : i + run], sums[i]) for i in range(0, len(sums), run)]
    while len(sums) > 1:
        half = 1 << (len(sums) - 1).bit_length() - 1
        sums = [sum(sums[i + half :: half], sums[i]) for i in range(half)]
    return sums[0]


@pytest.mark.parametrize("order", ORDERS, ids=str)
def test_the_golden_model_adds_in_the_order(order):
    for length in (1, 2, 7, 33, 301):
        x = normal(3, length)
        expected = [[plain_sum(row, order)] for row in x]
        assert reduce("sum", x, order=order).tolist() == np.float32(expected).tolist()
        assert np.array_equal(reduce("sum", x.T, 0, order).T, expected)


@settings(max_examples=60)
@given(
    rows=st.lists(st.sampled_from([1, 2, 3, 70]), max_size=2),
    length=st.integers(1, 12) | st.integers(1, 500),
    lanes=st.sampled_from([4, 16]),
    how=st.sampled_from(["sum", "sum", "max", "min"]),
    order=st.sampled_from([Order(), Order(1), Order(32), Order(8, 4)]),
)
def test_program_reduce(rows, length, lanes, how, order):
    config = HOPPER.replace(float_lanes=lanes, scratchpad_kib=64)
    length = max(min(length, 15_000 // int(np.prod(rows))), 1)
    order = order if length >= 8 else Order()
    program, machine = Program(config), Machine(config, np.zeros(1, np.uint8))

    def array(view):
        return np.ndarray(view.shape, view.dtype, machine.scratchpad, view.address, view.strides)

    x = program.scratchpad((*rows, length), ml_dtypes.bfloat16)
    scale, target = (program.scratchpad(shape, np.float32) for shape in (length, (*rows, 1)))
    array(x)[...], array(scale)[...] = normal(*x.shape), normal(length)
    program.reduce(target, x, scale, 0.1, how=how, **vars(order))
    machine.run(program.words)
    values = operate("multiply_add", array(x), array(scale), 0.1)
    assert np.array_equal(bits(array(target)), bits(reduce(how, values, order=order)))


def test_what_program_reduce_refuses():
    program = Program(HOPPER)
    x, y = program.scratchpad((2, 4096), np.float32), program.scratchpad((2, 1), np.float32)
    rows = program.scratchpad((2, 16), np.float16)
    sums = program.matrix(rows, rows.T)
    assert isinstance(sums, AccumulatorView)
    cases = {
        "up to 1024": ((y, x), {}),
        "a power of two": ((y, x), {"ways": 3}),
        "neighbours is 1, or 4": ((y, x), {"ways": 32, "neighbours": 2}),
        "ways must be": ((y, x), {"ways": 0}),
        "how must be": ((y, x), {"how": "mean"}),
        "last axis of 1": ((x, x), {}),
        "side by side": ((y, x[:, :8:2]), {}),
        "cannot read the accumulators": ((y, sums), {}),
        "needs an operand": ((y, 1.0), {}),
        "overlap": ((x[:, :1], x[:, :8]), {}),
    }
    for message, (arguments, options) in cases.items():
        with pytest.raises(wc.Error, match=message):
            program.reduce(*arguments, **options)
    assert len(program) == 1


def check_formula(config, term, x):
    build = Builder()
    tensor = build.input("x", x.shape, x.dtype)
    build.named("y").emit(Lanes, [tensor], formula=Formula("reduced", 1, term), dtype=np.float32)
    build.graph.outputs = ["y"]
    check_graph(Target(config, "golden"), build.graph, {"x": x})


@pytest.mark.parametrize("order", ORDERS, ids=str)
@pytest.mark.parametrize("lanes", [1, 16])
def test_a_formula_has_the_same_bits_on_any_lanes(order, lanes):
    config = HOPPER.replace(float_lanes=lanes, scratchpad_kib=32)
    for shape, axis in ((3, 150), -1), ((21, 5), -2):
        weights = cuda.exp(Input(0))
        total = Reduce(table.multiply(weights, weights), ReduceOp.SUM, axis, order)
        check_formula(config, cuda.divide(weights, total), normal(*shape))


@pytest.mark.parametrize("order", [Order(), Order(2048, 4)], ids=str)
@pytest.mark.parametrize("length", [2500, 9001], ids=["for one command", "for the scratchpad"])
def test_rows_that_are_too_long(order, length):
    total = Reduce(Input(0), ReduceOp.SUM, order=order)
    check_formula(HOPPER.replace(scratchpad_kib=32), table.cast(total), normal(1, length))


@pytest.mark.parametrize(("shape", "lanes"), [((3, 4), 16), ((2, 164), 1), ((3, 520), 16)])
def test_a_formula_of_slices(shape, lanes):
    config = HOPPER.replace(float_lanes=lanes)
    check_formula(config, layer_norm(Input(0), count=shape[-1]), normal(*shape))


def test_slices_of_a_row_that_is_too_long_for_the_scratchpad():
    odd, even = (Subrange(Input(0), range(start, 9000, 1000)) for start in (1, 0))
    total = Reduce(table.multiply(odd, even), ReduceOp.SUM)
    config = HOPPER.replace(scratchpad_kib=32)
    check_formula(config, table.multiply(Input(0), total), normal(1, 9000))


def test_slices_of_an_outer_axis_beside_a_reduction():
    doubled = table.multiply(Input(0), 2.0)
    odd, even = (Subrange(doubled, range(start, 6, 2), -2) for start in (1, 0))
    spread = Reduce(table.subtract(odd, even), ReduceOp.MAX, -2)
    x = normal(6, 5)
    assert np.array_equal(evaluate(spread, [x])[0], (2 * x[1::2] - 2 * x[::2]).max(0))
    check_formula(HOPPER, table.multiply(doubled, spread), x)


@pytest.mark.parametrize(("operator", "commands"), [("softmax", 6), ("layer_norm", 6)])
def test_the_commands_do_not_grow_with_the_row(operator, commands):
    device = wc.Device(HOPPER, backend="golden")
    for length in (64, 576, 2048):
        getattr(device, operator)(normal(1, length))
        queues = [command.queue for command in device.last_run.program.commands]
        assert queues.count(Queue.VECTOR) == commands
