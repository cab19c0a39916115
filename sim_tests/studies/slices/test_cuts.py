"""Slices as programs of their own, on the machine model."""

import numpy as np
from hypothesis import strategies as st

from support.configs import TINY
from support.rig import LOAD, STORE
from weftcore.compiler.backend.program import Program
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import Load, LutSetup, Queue, Scope, Setup, Store, Vector, encode
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.workload import rough_times
from weftcore.studies.slices.cuts import choose_cuts, cut
from weftcore.studies.slices.state import extents_of
from weftcore.testbench import given
from weftcore.testbench.arena import Arena
from weftcore.testbench.strategies import seeds
from weftcore.verification.kernels import KernelWriter


@given(seed=seeds(), data=st.data())
def test_slices_in_turn_do_what_the_whole_program_does(seed, data):
    arena, program = Arena(TINY, seed), Program(TINY)
    arena.initialize(program)
    KernelWriter(program, seed, **arena.ranges).write(40)
    arena.save(program)
    whole, sliced = (Machine(TINY, arena.contents.copy()) for _ in range(2))
    whole.run(program.words)
    cuts = sorted({0, *data.draw(st.sets(st.integers(0, len(program) - 1), min_size=3))})
    for own in cut(program.commands, cuts, LaunchArguments()):
        sliced.reset()
        sliced.run(b"".join(map(encode, own.prologue + own.commands)))
    assert np.array_equal(sliced.memory, whole.memory)


def test_a_table_is_copied_again_only_by_a_slice_that_uses_it():
    commands = [LutSetup(), Load(), Vector(), Load(), Setup(), Vector()]
    slices = cut(commands, [0, 1, 2, 3], LaunchArguments())
    assert [own.prologue for own in slices] == [[], [], [LutSetup()], []]


def test_only_the_waits_for_earlier_tokens_are_dropped():
    give, take = Load(signal=STORE), Store(wait=LOAD)
    commands = [give, give, take, give, take, take, take]
    _, second = cut(commands, [0, 3], LaunchArguments())
    assert second.commands == [give, Store(), take, take]


def test_the_prologue_has_the_set_up_commands_that_are_in_force():
    skipping, other = Scope(least_count=2, base=1), Setup(bias=3, core=1)
    commands = [Setup(bias=1, signal=STORE, barrier=1), skipping, Setup(bias=2), other, Load()]
    _, second = cut(commands, [0, 4], LaunchArguments(count=1))
    assert second.prologue == [Setup(bias=1), other, skipping]
    assert second.transfers == []
    assert [second.position_of(place) for place in (0, 3)] == [4, 4]
    _, second = cut(commands, [0, 4], LaunchArguments(bases=(0, 0x5000), count=2))
    assert second.prologue[0] == Setup(bias=2)
    assert extents_of(second.transfers, 1 << 20) == [range(0x5000, 0x6000)]


def test_a_cut_moves_to_where_no_commands_overlap():
    started, retired = [0, 10, 20, 30, 45, 55], [30, 30, 40, 45, 60, 70]
    assert choose_cuts(started, retired, 2) == [0, 4]
    assert (
        choose_cuts(started, retired, 6) == choose_cuts(started, retired, 99) == [0, 1, 2, 3, 4, 5]
    )
    assert choose_cuts([], [], 2) == [0]


def test_extents_are_whole_pages_below_the_ring():
    backwards = {"counts": (1, 1, 1, 2), "memory_strides": (0, 0, 0, -0x1000)}
    loads = [Load(memory=0x1FFF, length=2), Load(memory=0x3004), Load(memory=0x9000, **backwards)]
    found = extents_of([*loads, Load(memory=0xB000)], 0x9800)
    assert found == [range(0x1000, 0x4000), range(0x8000, 0x9800)]


def test_rough_times_follow_queues_and_tokens():
    config, memory = Config.preset("tiny"), MemoryModel(latency=30)
    commands = [
        Load(length=400, signal=1 << Queue.STORE),
        Load(length=40),
        Store(length=80, wait=1 << Queue.LOAD),
        Scope(least_count=2),
        Store(length=4000),
    ]
    started, retired = rough_times(commands, config, memory, count=1)
    assert started == [0, 100, 130, 0, 150]
    assert retired == [130, 140, 180, 1, 181]
    assert rough_times(commands, config, memory, count=2)[1][-1] == 1180
