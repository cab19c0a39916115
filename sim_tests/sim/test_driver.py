import re

import numpy as np
import pytest

from support.rig import SIZE, SOURCE, TARGET, TINY, Rig, copy_in_pieces, square_product
from weftcore.axi.behaviour import FLAGS
from weftcore.compiler.backend.program import Program
from weftcore.golden.spec.commands import Load, Matrix, Store, encode
from weftcore.golden.spec.errors import DeviceFault, Error, Fault
from weftcore.golden.spec.registers import Counter
from weftcore.sim import driver as driver_module
from weftcore.sim.compiled import CompiledSimulator
from weftcore.sim.driver import Driver
from weftcore.sim.python import PythonSimulator
from weftcore.sim.timeline import Timeline


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"latency": 0, "slots": 2},
        {"latency": 7, "stall": 0.5, "seed": 2**64 - 1},
        {"latency": 3, "stall": 0.2, "seed": 5, "pace": 40, "slots": 4},
        {"latency": 3, "stall": 0.2, "hold_b": 9, **dict.fromkeys(FLAGS, True)},
    ],
    ids=str,
)
def test_both_simulators_agree_on_every_cycle(settings):
    commands = [*square_product(target=0xA000), *copy_in_pieces(5, 67)[4:]]
    compiled, python = Rig(CompiledSimulator, **settings), Rig(PythonSimulator, **settings)
    one, other = compiled.run(commands), python.run(commands)
    assert one.counters == other.counters
    assert one.timeline.started == other.timeline.started
    assert one.timeline.retired == other.timeline.retired
    assert len(one.timeline.retired) == len(commands)
    assert np.array_equal(compiled.contents, python.contents)
    a = python.contents[SOURCE:][:16].view(np.int8).reshape(4, 4).astype(np.int32)
    assert np.array_equal(python.contents[0xA000:][:64].view(np.int32), (a @ a).ravel())


@pytest.mark.parametrize("slots", [1, 2, 8, 64])
def test_a_program_wraps_around_the_ring(slots):
    rig = Rig(slots=slots, stall=0.2)
    measurement = rig.run(copy_in_pieces(100, 37))
    assert rig.has_copied(3700)
    assert measurement.doorbells >= 200 / slots
    assert measurement.counters[Counter.USEFUL_BYTES_WRITTEN] == 3700


def test_a_slow_host_is_no_hang_and_gives_the_same_result():
    rig = Rig(pace=30_000)
    counters = rig.run(copy_in_pieces(2, 50)).counters
    assert rig.has_copied(100)
    assert 90_000 < counters[Counter.CYCLES] < 91_000
    assert counters[Counter.STALL_EMPTY_RING] > 89_000


def test_every_run_counts_as_on_a_fresh_device():
    commands, used = square_product(), Rig(stall=0.4, seed=9, slots=4)
    used.run(copy_in_pieces(7, 29))
    assert used.run(commands).counters == Rig(stall=0.4, seed=9, slots=4).run(commands).counters


def test_latency_and_stalls_cost_what_they_should():
    def cycles(**memory):
        return Rig(**memory).run([Load(length=8000)]).counters[Counter.CYCLES]

    # One round trip for the command and one for its data; 2000 beats.
    assert cycles(latency=30) - cycles(latency=10) == 2 * 20
    assert 2000 < cycles(latency=10) < 2100
    assert 3800 < cycles(latency=10, stall=0.5) < 4400
    assert cycles(stall=0.5, seed=1) != cycles(stall=0.5, seed=2)


@pytest.mark.parametrize("kind", [CompiledSimulator, PythonSimulator])
@pytest.mark.parametrize(
    ("bad", "fault"),
    [
        (b"\xff" * 64, Fault.ILLEGAL_COMMAND),
        (encode(Load(memory=SIZE - 4, length=8)), Fault.BUS_READ),
        (encode(Store(memory=SIZE, length=8)), Fault.BUS_WRITE),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_fault_has_its_position_and_spares_the_next_program(kind, bad, fault):
    rig, good = Rig(kind, latency=4, slots=4), copy_in_pieces(3, 9)
    fresh = rig.run(good)
    rig.contents[TARGET:][:27] = 0
    words = b"".join(map(encode, copy_in_pieces(3, 9, target=0xB000)))
    with pytest.raises(DeviceFault) as raised:
        rig.driver.run(words + bad + words)
    assert (raised.value.fault, raised.value.position) == (fault, 6)
    assert rig.run(good).counters == fresh.counters
    assert rig.has_copied(27)


def test_a_long_command_with_no_bus_traffic_is_no_hang():
    counters = Rig().run([Matrix(counts=(1, 1, 1, 200, 1, 500), depth=4, width=4)]).counters
    assert counters[Counter.ACTIVE] == 100_000


def test_a_long_command_that_ends_as_the_driver_polls_is_no_hang():
    rig, poll = Rig(latency=4), 4 * driver_module._LONGEST_POLL_CYCLES
    for beats in range(poll - 100, poll + 40):
        counters = rig.run([Load(fill=1, length=4, counts=(1, 1, 1, beats))]).counters
        assert beats < counters[Counter.CYCLES] < beats + 100


def test_the_watchdog_ends_a_run_whose_memory_never_answers():
    rig = Rig()
    deaf = Rig(latency=1 << 20)
    driver = Driver(deaf.simulator, TINY, rig.memory, deaf.contents, deaf.ring)
    with pytest.raises(Error, match=r"hangs.* 0 \(Load, not started\)"):
        driver.run(encode(Load(length=100)))
    assert deaf.simulator.cycles < 20_000


def test_a_device_of_another_configuration_is_refused():
    rig = Rig()
    driver = Driver(rig.simulator, TINY.replace(rows=8), rig.memory, rig.contents, rig.ring)
    with pytest.raises(Error, match="IDENTITY"):
        driver.run(encode(Load()))


@pytest.mark.thorough
@pytest.mark.parametrize("kind", [CompiledSimulator, PythonSimulator])
def test_waves_hold_the_design_and_change_no_count(kind, tmp_path):
    path = tmp_path / "my waves.vcd"
    rig = Rig(kind, waves=path, latency=2)
    counters = rig.run(copy_in_pieces(1, 5)).counters
    rig.simulator.close()
    header, changes = path.read_text().split("$enddefinitions")
    assert "$scope module scheduler" in header
    assert re.search(f"^b0*{SOURCE & ~3:b} ", changes, re.M)
    assert counters == Rig(latency=2).run(copy_in_pieces(1, 5)).counters


def test_a_trace_that_lacks_a_command_is_an_error():
    program = Program.from_commands(TINY, [Load(), Load()])
    timeline = Timeline(program.words)
    timeline.record([(1, 1, 0), (2, 1, 1)])
    with pytest.raises(Error, match="its trace lacks command 1"):
        timeline.schedule(program, [])
