"""Faults, and what the machine keeps between runs."""

import dataclasses

import numpy as np
import pytest

import weftcore as wc
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import (
    MOST_TOKENS,
    Combine,
    Element,
    Load,
    Matrix,
    Mma,
    Queue,
    Setup,
    Store,
    Transpose,
    Vector,
    encode,
)
from weftcore.golden.spec.errors import Fault

TINY = wc.Config.preset("tiny")
END, ROWS, MEMORY = TINY.scratchpad_bytes, TINY.accumulator_rows, 4096
LOAD, VECTOR, STORE = (1 << queue for queue in (Queue.LOAD, Queue.VECTOR, Queue.STORE))


@pytest.fixture
def machine():
    return Machine(TINY, np.zeros(MEMORY, np.uint8))


def run(machine, *commands):
    return machine.run(b"".join(c if isinstance(c, bytes) else encode(c) for c in commands))


def fault_of(machine, *commands):
    with pytest.raises(wc.DeviceFault) as stopped:
        run(machine, *commands)
    return stopped.value.fault, stopped.value.position


@pytest.mark.parametrize(
    "command",
    [
        bytes(64),
        b"\xff" * 64,
        Matrix(depth=5),
        Matrix(width=5),
        Matrix(input_type=Element.INT4, weight_type=Element.INT4),
        Matrix(weight_type=Element.INT32),
        Vector(source_type=Element.INT4),
        Vector(reduction=2),
        Vector(combine=Combine.MULTIPLY, counts=(1, 1, 1, 1, 2)),
        Transpose(log_size=3),
        Transpose(height=5),
    ],
)
def test_illegal_command(machine, command):
    assert fault_of(machine, Setup(), command) == (Fault.ILLEGAL_COMMAND, 1)


@pytest.mark.parametrize(
    ("fault", "last_legal", "field", "command"),
    [
        (Fault.BUS_READ, MEMORY - 3, "memory", Load(length=3)),
        (Fault.BUS_WRITE, MEMORY - 3, "memory", Store(length=3)),
        (Fault.SCRATCHPAD_RANGE, END - 3, "scratchpad", Load(length=3)),
        (Fault.SCRATCHPAD_RANGE, END - 3, "scratchpad", Store(length=3)),
        (Fault.SCRATCHPAD_RANGE, END - 2, "input", Matrix(depth=2)),
        (Fault.SCRATCHPAD_RANGE, END - 7, "weights", Matrix(depth=2, width=3, pitch=4)),
        (Fault.SCRATCHPAD_RANGE, END - 2, "zeros", Matrix(width=2, column_zeros=1)),
        (Fault.SCRATCHPAD_RANGE, END - 4, "zeros", Matrix(counts=(2, *[1] * 5), column_zeros=1)),
        (Fault.ACCUMULATOR_RANGE, ROWS - 12, "accumulator", Matrix(counts=(2, 1, 1, 1, 2, 3))),
        (Fault.SCRATCHPAD_RANGE, END - 16, "table", Vector(channels=2, per_channel=1)),
        (Fault.SCRATCHPAD_RANGE, END - 2, "other", Vector(channels=2, combine=Combine.ADD)),
        (
            Fault.ACCUMULATOR_RANGE,
            ROWS - 8,
            "source",
            Vector(channels=5, block_stride=7, from_accumulators=1),
        ),
        (Fault.SCRATCHPAD_RANGE, END - 4, "target", Transpose(height=2, log_size=1)),
    ],
)
def test_range_ends_at_the_last_place_touched(machine, fault, last_legal, field, command):
    run(machine, dataclasses.replace(command, **{field: last_legal}))
    assert fault_of(machine, dataclasses.replace(command, **{field: last_legal + 1})) == (fault, 0)


def test_unused_addresses_are_not_touched(machine):
    far = (1 << 24) - 1
    run(machine, Matrix(zeros=far))
    run(machine, Vector(other=far, table=far))
    assert run(machine, Load(memory=(1 << 32) - 1, fill=1, pattern=7)).bytes_read == 0
    assert machine.scratchpad[0] == 7


def test_huge_loops_are_refused_without_walking_them(machine):
    most = (1 << 16,) * 4
    load = Load(counts=most, scratchpad_strides=(1, 1, 1, 1))
    assert fault_of(machine, load) == (Fault.SCRATCHPAD_RANGE, 0)
    vector = Vector(target=64, counts=(*most[:3], 1, 1))
    assert fault_of(machine, vector) == (Fault.COMMAND_TIMEOUT, 0)
    machine.limits = wc.Limits(command_timeout=0)
    with pytest.raises(wc.Error, match="byte 0x40 twice"):
        run(machine, vector)


def test_wait_needs_an_earlier_signal_to_its_own_queue(machine):
    assert fault_of(machine, Setup(wait=LOAD), Load(signal=VECTOR)) == (Fault.TOKEN_MISSING, 0)
    assert fault_of(machine, Load(signal=STORE), Setup(wait=LOAD)) == (Fault.TOKEN_MISSING, 1)
    twice = Load(signal=VECTOR), Setup(wait=LOAD), Setup(wait=LOAD)
    assert fault_of(machine, *twice) == (Fault.TOKEN_MISSING, 2)


def test_tokens_overflow_only_beyond_the_most(machine):
    give = Setup(signal=LOAD)
    commands = [*[give] * MOST_TOKENS, Load(wait=VECTOR), give, Setup(signal=STORE), give]
    assert fault_of(machine, *commands) == (Fault.TOKEN_OVERFLOW, MOST_TOKENS + 3)


def test_bit_for_own_queue_is_ignored(machine):
    run(machine, Load(wait=LOAD), *[Load(signal=LOAD)] * (MOST_TOKENS + 1))
    assert machine.scratchpad[0] == 0


def test_state_lasts_until_a_reset(machine):
    run(machine, Load(fill=1, pattern=5, signal=VECTOR | STORE), Setup(bias=2))
    run(machine, Vector(target=1, wait=LOAD))
    assert machine.scratchpad[:2].tolist() == [5, 7]

    machine.reset()
    assert fault_of(machine, Vector(target=1), Store(wait=LOAD)) == (Fault.TOKEN_MISSING, 1)
    assert machine.scratchpad[:2].tolist() == [5, 0]


def test_memories_start_with_the_same_junk(machine):
    other = Machine(TINY, machine.memory)
    for name in ("scratchpad", "accumulators"):
        assert getattr(machine, name).all()
        assert np.array_equal(getattr(machine, name), getattr(other, name))


def test_bad_arguments(machine):
    with pytest.raises(wc.Error, match="65 bytes"):
        machine.run(bytes(65))
    with pytest.raises(wc.Error, match="contiguous"):
        Machine(TINY, machine.memory[::2])


def test_an_mma_may_pad_one_byte_of_operands_that_repeat():
    config = wc.Config.preset("hopper")
    machine = Machine(config, np.zeros(MEMORY, np.uint8))
    machine.scratchpad[:64] = np.ones(32, np.float16).view(np.uint8)
    steps = {"weight_strides": (0, 0, 0, 32), "input_strides": (0, 0, 0, 32, 0, 0)}
    types = {"weight_type": Element.FP16, "input_type": Element.FP16}
    run(machine, Mma(counts=(1, 2, 1, 2, 1, 3), depth=31, **steps, **types))
    # The last element has lost its upper byte, and so is 0.
    assert machine.accumulators[:3, 0].view(np.float32).tolist() == [2 * 31] * 3
