"""The RTL stops where the machine model does, with the same code, and runs on after a reset."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

from support.configs import COMPILED, SMALL_FULL, TINY
from support.rig import SIZE, TARGET, Rig, copy_in_pieces
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    MOST_TOKENS,
    Combine,
    Depthwise,
    Element,
    Load,
    Matrix,
    Mma,
    Queue,
    Seed,
    Setup,
    Store,
    Transpose,
    Vector,
    encode,
)
from weftcore.golden.spec.errors import DeviceFault, Fault
from weftcore.golden.spec.registers import Register
from weftcore.testbench import given
from weftcore.testbench.commands import CommandSource, in_order
from weftcore.testbench.strategies import seeds, stalls


def bad_commands(config):
    end, rows, beat = config.scratchpad_bytes, config.accumulator_rows, config.bus_bytes
    twice = {"counts": (1, 1, 1, 2)}
    return {
        Fault.ILLEGAL_COMMAND: [
            Matrix(depth=config.rows + 1),
            Matrix(width=config.cols + 1),
            Matrix(input_type=Element.INT32),
            Matrix(input_type=Element.INT4),
            Matrix(weight_type=Element.UINT4),
            Vector(source_type=Element.INT4),
            Vector(other_type=Element.UINT4),
            Vector(target_type=15),
            Vector(reduction=3),
            Vector(combine=Combine.MULTIPLY, counts=(1, 1, 1, 1, 2)),
            Depthwise(patch=(1, 2)),
            Depthwise(weight_type=Element.INT4),
            Vector(transposed=1, target_type=Element.INT32),
            Vector(transposed=1, counts=(1, 1, config.transposer_bytes + 1, 1, 1)),
            Transpose(log_size=3),
            Transpose(height=beat + 1),
            Transpose(width=beat // 2 + 1, log_size=1),
        ],
        Fault.SCRATCHPAD_RANGE: [
            Load(scratchpad=end - 3, length=4),
            Load(scratchpad=end - 3, length=4, fill=1),
            Load(scratchpad=(1 << 24) - 1, length=2),
            Load(scratchpad_strides=(0, 0, 0, -1), **twice),
            Load(length=end + 1),
            Store(memory=TARGET, scratchpad=end - 1, length=2),
            Store(memory=TARGET, scratchpad_strides=(0, 0, 0, -1), **twice),
            Matrix(input=end - 1, depth=2),
            Matrix(weights=end - 1, width=2),
            Matrix(weights=end - 1, depth=2, transposed=1),
            Matrix(depth=2, pitch=-1),
            Matrix(zeros=end - 1, width=2, column_zeros=1),
            Vector(source=end - 3, source_type=Element.INT32),
            Vector(other=end, combine=Combine.ADD),
            Vector(target=end - 1, channels=2),
            Vector(table=end - 7, per_channel=1),
            Transpose(source=end - 1, width=2, target_pitch=1),
            Transpose(target=end - 1, height=2),
        ],
        Fault.ACCUMULATOR_RANGE: [
            Matrix(accumulator=rows),
            Matrix(accumulator=rows - 1, counts=(1, 1, 1, 1, 1, 2)),
            Matrix(accumulator=rows - 1, counts=(2, 1, 1, 1, 1, 1)),
            Matrix(accumulator=(1 << 16) - 1, counts=(1, 1, 1, 1, 1, 2)),
            Vector(from_accumulators=1, source=rows),
            Vector(from_accumulators=1, source=1 << 16),
            Vector(from_accumulators=1, channels=config.cols + 1, block_stride=rows),
            Vector(from_accumulators=1, counts=(1, 1, 1, 1, 2), source_strides=(0, 0, 0, 0, -1)),
        ],
        Fault.BUS_READ: [
            Load(memory=SIZE - 1, length=2),
            Load(memory=SIZE, length=2000),
            Load(memory=(1 << 32) - 1, length=2),
            Load(memory_strides=(0, 0, 0, -1), **twice),
        ],
        Fault.BUS_WRITE: [
            Store(memory=SIZE, length=2000),
            Store(memory=TARGET, memory_strides=(0, 0, 0, SIZE), **twice),
        ],
    }


def bad_mma_commands(config):
    end, rows, line = config.scratchpad_bytes, config.accumulator_rows, config.mma_line_bytes

    def of(element):
        return {"input_type": element, "weight_type": element}

    return {
        Fault.ILLEGAL_COMMAND: [
            Mma(depth=line + 1),
            Mma(depth=2 * line + 1, sparse=1),
            Mma(width=config.cols + 1),
            Mma(**of(Element.FP64), width=config.cols // 2 + 1),
            Mma(**of(Element.FP64), sparse=1),
            Mma(**of(Element.FP16), saturate=1),
            Mma(**of(Element.BF16), half_sums=1),
            Mma(**of(Element.FP32)),
            Mma(**of(15)),
            Mma(input_type=Element.FP16),
            Mma(weight_type=Element.INT4),
            Mma(half_sums=1),
            Seed(width=config.cols + 1),
            Matrix(**of(Element.INT4)),
            Matrix(**of(Element.FP16)),
        ],
        Fault.SCRATCHPAD_RANGE: [
            Mma(input=end - 1, depth=2),
            Mma(input=end - line, depth=line + 1, sparse=1),
            Mma(weights=end - 1, depth=2),
            Mma(weights=end - line, sparse=1),
            Mma(width=2, pitch=-1),
            Mma(**of(Element.FP64), input=end - 7, depth=8),
            Mma(counts=(1, 1, 1, 1, 1, 2), input_strides=(0, 0, 0, 0, 0, -1)),
            Seed(source=end - 3),
            Seed(source=end - 1, half_sums=1),
            Seed(counts=(1, 1, 2), strides=(0, 0, -1)),
        ],
        Fault.ACCUMULATOR_RANGE: [
            Mma(accumulator=rows),
            Mma(**of(Element.FP64), accumulator=rows - 1, counts=(1, 1, 1, 1, 1, 2), depth=8),
            Mma(accumulator=rows - 1, counts=(2, 1, 1, 1, 1, 1)),
            Mma(accumulator=(1 << 16) - 1, counts=(1, 1, 1, 1, 1, 2)),
            Seed(accumulator=rows),
            Seed(accumulator=rows - 1, counts=(2, 1, 1)),
            Seed(accumulator=(1 << 16) - 1, counts=(1, 1, 2)),
        ],
    }


def check_fault(rig, config, words, fault, position):
    for run in (Machine(config, rig.contents.copy()).run, rig.driver.run):
        with pytest.raises(DeviceFault) as stop:
            run(words)
        assert (stop.value.fault, stop.value.position) == (fault, position)
    rig.contents[:0x8000] += 1
    rig.run(copy_in_pieces(3, 100))
    assert rig.has_copied(300)


def words_of(commands):
    return b"".join(map(encode, commands))


@pytest.mark.parametrize("fault", bad_commands(TINY), ids=lambda fault: fault.name)
@pytest.mark.parametrize("config", COMPILED.values(), ids=COMPILED)
def test_a_bad_command_between_good_ones_of_its_queue(config, fault):
    rig = Rig(config=config)
    for bad in bad_commands(config)[fault]:
        good = Setup() if bad.queue == Queue.VECTOR else type(bad)()
        check_fault(rig, config, words_of([good, good, bad, good, good]), fault, 2)


@given(
    config=st.sampled_from(list(COMPILED.values())), stall=stalls(), seed=seeds(), data=st.data()
)
def test_a_bad_command_among_random_ones(config, stall, seed, data):
    places = {"memory": range(0x8000), "scratchpad": range(2048), "rows": range(32)}
    commands = CommandSource(config, seed, **places).commands(20)
    fault, choices = data.draw(st.sampled_from(list(bad_commands(config).items())))
    position = data.draw(st.integers(0, len(commands)))
    commands.insert(position, data.draw(st.sampled_from(choices)))
    rig = Rig(config=config, stall=stall, seed=seed)
    check_fault(rig, config, words_of(in_order(commands)), fault, position)


@pytest.mark.thorough
@pytest.mark.parametrize("fault", bad_mma_commands(SMALL_FULL), ids=lambda fault: fault.name)
@pytest.mark.parametrize("good", [Mma(), Seed(), Matrix()], ids=lambda c: type(c).__name__)
def test_a_bad_command_for_the_mma_unit(good, fault):
    rig = Rig(config=SMALL_FULL)
    for bad in bad_mma_commands(SMALL_FULL)[fault]:
        check_fault(rig, SMALL_FULL, words_of([good, good, bad, good, good]), fault, 2)


@pytest.mark.parametrize("command", [Mma(), Seed()], ids=lambda c: type(c).__name__)
def test_a_command_for_an_mma_unit_that_is_not_there(command):
    check_fault(Rig(), TINY, words_of([Matrix(), command]), Fault.ILLEGAL_COMMAND, 1)


@pytest.mark.parametrize("opcode", [0, 0x7F, 0xFF])
def test_an_unknown_opcode(opcode):
    words = words_of(copy_in_pieces(2, 500)) + bytes([opcode]) * COMMAND_BYTES + encode(Load())
    check_fault(Rig(), TINY, words, Fault.ILLEGAL_COMMAND, 4)


@pytest.mark.parametrize("taker", [Load(), Matrix(), Setup(), Store()], ids=lambda c: c.queue.name)
def test_a_token_too_few_and_a_token_too_many(taker):
    rig = Rig()
    for other in set(Queue) - {taker.queue}:
        waiting, giving = replace(taker, wait=1 << other), replace(taker, signal=1 << other)
        check_fault(rig, TINY, words_of([giving, waiting]), Fault.TOKEN_MISSING, 1)
        check_fault(rig, TINY, words_of([giving] * 300), Fault.TOKEN_OVERFLOW, MOST_TOKENS)


def test_a_ring_beyond_the_memory():
    rig = Rig()
    rig.run([Setup()])
    rig.simulator.write(Register.RING_BASE, SIZE)
    with pytest.raises(DeviceFault) as stop:
        rig.run([Setup(), Setup()])
    assert (stop.value.fault, stop.value.position) == (Fault.BUS_FETCH, 0)
    rig.simulator.write(Register.RING_BASE, rig.ring.address)
    rig.run(copy_in_pieces(3, 100))
    assert rig.has_copied(300)


@pytest.mark.parametrize("config", COMPILED.values(), ids=COMPILED)
def test_a_store_from_beyond_the_scratchpad_spoils_nothing_but_its_target(config):
    rig = Rig(config=config)
    before = rig.contents.copy()
    with pytest.raises(DeviceFault):
        rig.run([Store(memory=0x1003, scratchpad=config.scratchpad_bytes - 50, length=100)])
    changed = np.flatnonzero((rig.contents != before)[: rig.ring.address])
    assert set(changed) <= set(range(0x1003, 0x1003 + 100))
