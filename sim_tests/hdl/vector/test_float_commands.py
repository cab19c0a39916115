"""Float commands on the compiled RTL, against the machine model."""

import dataclasses

import numpy as np
import pytest

import weftcore as wc
from support.configs import SMALL_FULL as CONFIG
from support.rig import Rig
from support.silicon import function_samples
from weftcore.compiler.backend.program import Program
from weftcore.golden.floats import apply, from_fp32, operate, to_fp32
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import (
    Element,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    FloatReduction,
    Function,
    Load,
    Matrix,
    Operation,
    Setup,
    Source,
    Store,
    Transpose,
    Vector,
    encode,
    float_elements,
)
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import Counter
from weftcore.testbench.commands import CommandSource, in_order
from weftcore.verification.float_values import anywhere, arguments, bits, for_rounding, triples

# They need the simulator of a GPU configuration.
pytestmark = pytest.mark.thorough

BYTES, COPY, PART = 0x4000, 0x10000, 1 << 13
KINDS = [Float] * 4 + [ExtendedFloat] * 3 + [FloatDepthwise] * 2 + [Setup, Vector, Transpose]


def assert_as_the_machine(rig, commands):
    fill = Matrix(counts=(1, 1, 1, 1, 1, 24), input_strides=(0, 0, 0, 0, 0, 5), pitch=9)
    fill = dataclasses.replace(fill, depth=CONFIG.rows, width=CONFIG.cols)
    commands = in_order([Load(length=BYTES), fill, *commands, Store(memory=COPY, length=BYTES)])
    machine = Machine(CONFIG, rig.contents.copy())
    machine.run(b"".join(map(encode, commands)))
    counters = rig.run(commands).counters
    assert np.array_equal(rig.contents[COPY:][:BYTES], machine.memory[COPY:][:BYTES]), commands
    assert (counters[Counter.NOT_FINITE] > 0) == machine.not_finite
    return machine.not_finite


def test_random_commands_back_to_back():
    """They share a small space, so many read what the one before has just written."""
    rig, seed = Rig(config=CONFIG), 0
    rig.contents[:BYTES] = anywhere(np.random.default_rng(seed), BYTES // 4, -4, 5).view(np.uint8)
    source = CommandSource(CONFIG, seed, memory=range(1), scratchpad=range(600), rows=range(24))
    flags = {assert_as_the_machine(rig, source.commands(count, KINDS)) for count in [1, 3, 12] * 30}
    assert flags == {False, True}


def test_a_group_is_read_again_where_a_narrower_one_was():
    rows = {"counts": (1, 3), "a_strides": (0, 4 * CONFIG.fp32_lanes), "target_strides": (0, 64)}
    copy = Float(**rows, a_source=Source.SCRATCHPAD, target=256, channels=CONFIG.fp32_lanes + 1)
    assert_as_the_machine(Rig(config=CONFIG), [copy])


def test_lanes_beyond_the_last_channel_raise_no_flag():
    """They read zeros."""
    ones = Float(a=0x3F800000)
    invert = Float(a_source=Source.SCRATCHPAD, function=Function.RECIPROCAL)
    assert not assert_as_the_machine(Rig(config=CONFIG), [ones, invert])


@pytest.mark.parametrize("backend", ["golden", "compiled"])
def test_the_flag_lasts_for_one_run(backend):
    with wc.Device(CONFIG, backend=backend) as dev:
        for values, is_raised in (([1, 65520, 1], True), ([65519], False), ([1, np.nan], True)):
            program = Program(CONFIG)
            x = program.scratchpad(1, np.float16)
            for value in values:
                program.floats(x, value)
            dev.launch(program)
            assert dev.last_run.not_finite is is_raised


END, LAST_ROW = CONFIG.scratchpad_bytes, CONFIG.accumulator_rows - 1
SUM = {"reduction": FloatReduction.SUM, "a_source": Source.SCRATCHPAD, "channels": 256}
READS = {"operation": Operation.MULTIPLY_ADD, "channels": 9}


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (Float(target=END - 35, channels=9), Fault.SCRATCHPAD_RANGE),
        (Float(counts=(1, 2), target_strides=(0, -4)), Fault.SCRATCHPAD_RANGE),
        (Float(**READS, a=END - 35, a_source=Source.SCRATCHPAD), Fault.SCRATCHPAD_RANGE),
        (Float(**READS, b=END - 3, b_source=Source.BROADCAST), Fault.SCRATCHPAD_RANGE),
        (Float(**READS, c=1 << 24 | 64, c_source=Source.SCRATCHPAD), Fault.SCRATCHPAD_RANGE),
        (Float(**READS, a=1 << 31, a_source=Source.ACCUMULATORS), Fault.ACCUMULATOR_RANGE),
        (
            Float(**READS, a=LAST_ROW, a_source=Source.ACCUMULATORS, block_stride=1),
            Fault.ACCUMULATOR_RANGE,
        ),
        (Float(b_source=Source.ACCUMULATORS), Fault.ILLEGAL_COMMAND),
        (Float(c_type=Element.INT4), Fault.ILLEGAL_COMMAND),
        (Float(target_type=Element.FP64), Fault.ILLEGAL_COMMAND),
        (Float(function=6), Fault.ILLEGAL_COMMAND),
        (ExtendedFloat(operation=10), Fault.ILLEGAL_COMMAND),
        (ExtendedFloat(**SUM, target=END - 3), Fault.SCRATCHPAD_RANGE),
        (ExtendedFloat(**SUM, log_ways=8), Fault.ILLEGAL_COMMAND),
        (ExtendedFloat(**SUM, log_ways=6, counts=(1, 3)), Fault.ILLEGAL_COMMAND),
        (ExtendedFloat(**SUM, log_ways=3, neighbours=1), Fault.ILLEGAL_COMMAND),
        (ExtendedFloat(**SUM, target_type=Element.FP16), Fault.ILLEGAL_COMMAND),
        (FloatDepthwise(target=64, kernel=(1, 2), tap_strides=(0, -4)), Fault.SCRATCHPAD_RANGE),
        (FloatDepthwise(weights=END - 3, target=64), Fault.SCRATCHPAD_RANGE),
        (FloatDepthwise(target=END - 35, channels=9), Fault.SCRATCHPAD_RANGE),
        (FloatDepthwise(counts=(5, 13)), Fault.ILLEGAL_COMMAND),
        (FloatDepthwise(weight_type=Element.FP64), Fault.ILLEGAL_COMMAND),
    ],
)
def test_a_fault_names_its_own_command_while_others_overlap_it(command, fault):
    # The first reads up to the last byte, and names an operand beyond it that it does not use.
    slow = Float(a=END - 4, a_source=Source.BROADCAST, function=Function.EXP, channels=40)
    commands = [dataclasses.replace(slow, b=END, b_source=Source.SCRATCHPAD), command, slow]
    rig = Rig(config=CONFIG)
    words = b"".join(map(encode, commands))
    for run in (Machine(CONFIG, rig.contents.copy()).run, rig.driver.run):
        with pytest.raises(wc.DeviceFault) as stopped:
            run(words)
        assert (stopped.value.fault, stopped.value.position) == (fault, 1)


def test_a_configuration_without_floats_stops_at_the_command():
    with pytest.raises(wc.DeviceFault) as stopped:
        Rig().run([Float()])
    assert stopped.value.fault == Fault.ILLEGAL_COMMAND


def cycles(rig, commands):
    return rig.run(commands).counters[Counter.CYCLES]


@pytest.mark.parametrize(
    ("fields", "per_group"),
    [
        ({}, 1),
        ({"function": Function.TANH, "target_type": Element.FP16}, 1),
        ({"c_source": Source.BROADCAST}, 1),
        ({"c_source": Source.SCRATCHPAD, "a_source": Source.ACCUMULATORS}, 1),
        ({"c_source": Source.SCRATCHPAD}, 2),
        ({"b_source": Source.SCRATCHPAD, "c_source": Source.SCRATCHPAD}, 3),
    ],
)
def test_a_group_takes_a_clock_for_each_operand_that_changes(fields, per_group):
    fields = {"operation": Operation.MULTIPLY_ADD, "a_source": Source.SCRATCHPAD, **fields}
    rig = Rig(config=CONFIG)
    short, long = (cycles(rig, [Float(**fields, target=BYTES, channels=n)]) for n in (120, 240))
    has_sums = fields["a_source"] == Source.ACCUMULATORS
    groups = 120 // CONFIG.cols * -(-CONFIG.cols // CONFIG.fp32_lanes)
    assert long - short == per_group * (groups if has_sums else 120 // CONFIG.fp32_lanes)


@pytest.mark.parametrize(
    ("fields", "each"),
    [
        ({"operation": Operation.MAX}, 10),
        ({"operation": Operation.MULTIPLY_ADD}, 15),
        ({"function": Function.EXP, "target_type": Element.FP16}, 19),
    ],
)
def test_cycles_from_one_short_command_to_the_next(fields, each):
    rig = Rig(config=CONFIG)
    # A long command first, so that the others wait in the queue.
    first, command = Float(channels=8000), Float(**fields, a_source=Source.SCRATCHPAD)
    few, more = (cycles(rig, [first, *[command] * count]) for count in (5, 15))
    assert more - few == 10 * each


def on_the_lanes(dev, format, operands, **steps):
    program, count, part = Program(dev.config), len(operands["a"]), PART
    inputs = {name: dev.tensor(x) for name, x in operands.items()}
    views = {name: program.scratchpad(part, x.dtype) for name, x in operands.items()}
    output = dev.tensor(np.zeros(count, format.dtype))
    target = program.scratchpad(part, format.dtype)
    for start in range(0, count, part):
        for name, view in views.items():
            program.load(view, inputs[name][start : start + part])
        program.floats(target, **views, **steps, tf32=format.name == "tf32")
        program.store(output[start : start + part], target)
    dev.launch(program)
    return bits(output.numpy())


def test_the_samples_of_the_gpus_special_functions():
    x, results = function_samples()
    padded = np.resize(x, -(-len(x) // PART) * PART)
    with wc.Device(CONFIG) as dev:
        for name, expected in results.items():
            found = on_the_lanes(dev, Element.FP32.format, {"a": padded}, function=name)
            assert np.array_equal(found[: len(x)], expected), name


def test_many_elements():
    """As many as a 16-bit format has values."""
    rng, fp32, count = np.random.default_rng(0), Element.FP32.format, 1 << 16
    with wc.Device(CONFIG) as dev:
        for operation in list(Operation)[1:]:
            operands = dict(zip("abc", triples(rng, count), strict=True))
            operands = {name: operands[name] for name in operation.operands}
            result = on_the_lanes(dev, fp32, operands, operation=operation)
            assert np.array_equal(result, bits(operate(operation, **operands))), operation
        for function in list(Function)[1:]:
            x = arguments(rng, function, count)
            result = on_the_lanes(dev, fp32, {"a": x}, function=function)
            assert np.array_equal(result, bits(apply(function, x))), function
        for format in (element.format for element in float_elements(CONFIG)):
            x = for_rounding(rng, format, count)
            assert np.array_equal(
                on_the_lanes(dev, format, {"a": x}), bits(from_fp32(x, format))
            ), format
            step = 0x9E3779B1 * np.arange(count)
            x = step.astype(format.pattern_dtype).view(format.dtype)
            assert np.array_equal(
                on_the_lanes(dev, fp32, {"a": x}), bits(from_fp32(to_fp32(x), fp32))
            )
