"""A launch that skips its checks, and chains of Mma commands, against one command at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import weftcore as wc
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import Element, Load, Mma, Queue, Scope, Store, encode
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import Limits

TINY, MEMORY_BYTES = wc.Config.preset("tiny"), 1 << 14
LOAD, MATRIX, _, STORE = (1 << queue for queue in Queue)

# The last two loads are not ordered against the store, so some bases and counts make a race.
PROGRAM = b"".join(
    map(
        encode,
        [
            Scope(base=1),
            Load(memory=0, scratchpad=0, length=64, signal=STORE),
            Scope(base=2),
            Store(memory=0, scratchpad=0, length=64, wait=LOAD),
            Scope(),
            Load(memory=8192, scratchpad=64, length=64),
            Scope(least_count=3),
            Load(memory=0, scratchpad=32, length=8),
        ],
    )
)
_bases = st.sampled_from([0, 64, 4096, 8128, 8129, 8255, 8256, MEMORY_BYTES - 63])
_arguments = st.builds(
    LaunchArguments, bases=st.tuples(st.just(0), _bases, _bases), count=st.integers(0, 3)
)


def new_machine(config=TINY, limits=Limits()):
    memory = np.random.default_rng(0).integers(0, 256, MEMORY_BYTES, np.uint8)
    return Machine(config, memory, limits)


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except wc.Error as error:
        return type(error), str(error)


@given(st.lists(_arguments, min_size=2, max_size=6), st.sampled_from([12288, 1 << 32]))
def test_a_launch_does_what_a_checked_run_does(launches, window_end):
    launched, plain = (new_machine(limits=Limits(window=range(window_end))) for _ in range(2))
    for arguments in launches:
        plain.reset()
        plain.arguments = arguments
        assert outcome(launched.launch, PROGRAM, arguments) == outcome(plain.run, PROGRAM)
        assert np.array_equal(launched.memory, plain.memory)


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (LaunchArguments(bases=(0, 0, 8129)), "reads memory byte 0x2000.* in a race"),
        (LaunchArguments(bases=(0, 0, 4096), count=3), "writes scratchpad byte 0x20.* in a race"),
        (LaunchArguments(bases=(0, MEMORY_BYTES, 4096)), "BUS_READ"),
    ],
)
def test_a_launch_still_finds_what_new_arguments_break(later, message):
    machine = new_machine()
    machine.launch(PROGRAM, LaunchArguments(bases=(0, 0, 4096)))
    with pytest.raises(wc.Error, match=message):
        machine.launch(PROGRAM, later)


def test_a_launch_finds_a_race_with_a_transfer_that_an_earlier_one_moved():
    unordered = Scope(base=1), Store(length=64), Scope(base=2), Load(scratchpad=64, length=64)
    machine, words = new_machine(), b"".join(map(encode, unordered))
    for store in (0, 8192):
        machine.launch(words, LaunchArguments(bases=(0, store, 4096)))
    with pytest.raises(wc.Error, match=r"reads memory byte 0x2000.* in a race"):
        machine.launch(words, LaunchArguments(bases=(0, 8192, 8192)))


_mma = st.builds(
    Mma,
    input_type=st.just(Element.FP16),
    weight_type=st.just(Element.FP16),
    counts=st.tuples(*(st.integers(1, most) for most in (2, 1, 1, 2, 1, 2))),
    input=st.sampled_from([0, 64]),
    input_strides=st.tuples(st.sampled_from([0, 256]), *map(st.just, (0, 0, 32, 0, 64))),
    weights=st.sampled_from([1024, 2048]),
    weight_strides=st.just((1024, 0, 0, 32)),
    pitch=st.just(64),
    width=st.sampled_from([5, 16]),
    depth=st.sampled_from([6, 32]),
    accumulator=st.integers(0, 1),
    accumulate=st.sampled_from([True, True, False]),
    half_sums=st.booleans(),
    wait=st.just(LOAD),
    signal=st.just(LOAD),
)


@given(st.lists(st.tuples(_mma, st.integers(1, 3), st.booleans()), min_size=1, max_size=4))
def test_chained_commands_give_the_sums_of_single_ones(groups):
    commands = [Load(length=8192, signal=MATRIX)]
    for command, repeats, moves in groups:
        for turn in range(repeats):
            overwrite = Load(memory=4096 * turn * moves, length=4096, wait=MATRIX, signal=MATRIX)
            commands += [command, overwrite]
    words = b"".join(map(encode, commands))
    chained, single = machines = [new_machine(wc.Config.preset("hopper")) for _ in range(2)]
    for machine in machines:
        machine.memory.view(np.float16)[:] = np.random.default_rng(1).normal(size=MEMORY_BYTES // 2)
    chained.run(words)
    list(single.steps(words))
    assert np.array_equal(chained.accumulators, single.accumulators)
