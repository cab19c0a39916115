"""Several cores on the RTL."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.configs import THREE_CORES, TINY, WIDE_AXI
from support.rig import SOURCE, TARGET, Rig
from weftcore.example import digits
from weftcore.export.ip.folder import write_ip
from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import Load, Matrix, Setup, Store, encode
from weftcore.golden.spec.ecc import Word
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import Control, Counter, Register, Status
from weftcore.runtime.summary import run_facts
from weftcore.testbench import given
from weftcore.testbench.strategies import seeds
from weftcore.verification.cores import check_fault_in_one_core, check_shared_kernel
from weftcore.verification.execution import targets
from weftcore.verification.networks import networks
from weftcore.verification.results import check_graph

# Each number of cores is a build of its own.
pytestmark = pytest.mark.thorough

LONG = Matrix(counts=(1, 1, 50, 1, 1, 40), depth=4, width=4)


def pytest_generate_tests(metafunc):
    if "config" in metafunc.fixturenames:
        counts = list(map(int, metafunc.config.getoption("--cores").split(",")))
        configs = [THREE_CORES if n == 3 else TINY.replace(cores=n) for n in counts]
        metafunc.parametrize("config", configs, ids=counts)


def integers(*shape):
    return np.random.default_rng(0).integers(-128, 128, shape, np.int8)


def stop_of(run, commands):
    with pytest.raises(wc.DeviceFault) as caught:
        run(b"".join(map(encode, commands)))
    return caught.value.fault, caught.value.position, caught.value.core


def on(core, command, **changes):
    return replace(command, core=core, **changes)


@given(data=st.data(), seed=seeds(), count=st.integers(1, 150))
def test_cores_that_share_memory_leave_it_as_the_machine_model_does(config, data, seed, count):
    check_shared_kernel(data.draw(targets(config, "compiled")), seed, count)


@given(data=st.data(), network=networks(8))
def test_a_network_is_right_behind_any_memory(config, data, network):
    check_graph(data.draw(targets(config, "compiled")), *network)


@given(data=st.data(), seed=seeds(), count=st.integers(1, 80))
def test_a_fault_in_one_core_stops_all_and_the_next_program_is_right(config, data, seed, count):
    check_fault_in_one_core(data.draw(targets(config, "compiled")), seed, count)


def test_the_other_cores_stop_in_mid_command():
    rig = Rig(config=THREE_CORES)
    long_store = Store(
        memory=TARGET, length=4096, counts=(1, 1, 1, 60), memory_strides=(0, 0, 0, 4096)
    )
    fill = Load(length=4096, fill=1, pattern=0x01010101, signal=1 << long_store.queue)
    commands = [fill, on(0, long_store, wait=1), on(1, LONG), on(1, Matrix(depth=99))]
    assert stop_of(rig.driver.run, commands) == (Fault.ILLEGAL_COMMAND, 3, 1)
    written = rig.contents[TARGET:][: 60 * 4096].sum()
    assert 4096 < written < 10 * 4096


@pytest.mark.parametrize(
    ("commands", "stop"),
    [
        ([Setup(), on(3, Setup())], (Fault.ILLEGAL_COMMAND, 1, 0)),
        ([on(1, Load(signal=8)), on(2, Store(wait=1))], (Fault.TOKEN_MISSING, 1, 2)),
        ([on(1, LONG), on(2, Load(memory=1 << 30))], (Fault.BUS_READ, 1, 2)),
    ],
)
def test_the_rtl_and_the_machine_model_blame_the_same_core(commands, stop):
    rig = Rig(config=THREE_CORES)
    machine = Machine(THREE_CORES, rig.contents.copy())
    assert stop_of(rig.driver.run, commands) == stop_of(machine.run, commands) == stop


@pytest.mark.parametrize("header", [{"core": 1}, {"barrier": 1}])
def test_a_lone_core_has_no_other_and_no_barrier(header):
    rig, commands = Rig(), [Setup(), Setup(**header)]
    for run in (rig.driver.run, Machine(TINY, rig.contents.copy()).run):
        assert stop_of(run, commands) == (Fault.ILLEGAL_COMMAND, 1, None)


def test_a_barrier_holds_every_later_command_and_the_counters_say_who_waited():
    commands = [on(1, LONG), Setup(), on(2, Setup(barrier=1)), Setup()]
    measured = Rig(config=THREE_CORES).run(commands)
    started, retired = measured.timeline.started, measured.timeline.retired
    assert started[1] < retired[0] < min(started[2], started[3]) < retired[0] + 30
    assert [core[Counter.ACTIVE] for core in measured.cores] == [0, 2000, 0]
    assert [core[Counter.STALL_BARRIER] > 2000 for core in measured.cores] == [True, False, True]


def test_the_limits_hold_for_every_core():
    limits = wc.Limits(window=range(0x1000, 0x20000), command_timeout=1500)
    run = Rig(config=THREE_CORES, limits=limits).driver.run
    assert stop_of(run, [Setup(), on(2, Store(memory=0xFFF))]) == (Fault.OUTSIDE_WINDOW, 1, 2)
    assert stop_of(run, [Setup(), on(1, LONG), Setup()]) == (Fault.COMMAND_TIMEOUT, 1, 1)


def test_only_a_silent_memory_times_out_and_not_one_that_serves_other_cores():
    rig = Rig(config=THREE_CORES, limits=wc.Limits(bus_timeout=100))
    commands = [Load(memory=SOURCE, length=16384), *(on(core, Load()) for core in (1, 2))]
    assert rig.run(commands).counters[Counter.USEFUL_BYTES_READ] == 16386
    rig.simulator.silence_memory(True)
    assert stop_of(rig.driver.run, commands)[:2] == (Fault.BUS_TIMEOUT, 0)


def test_a_reset_in_mid_run_gives_the_oldest_unfinished_command_of_any_core():
    rig = Rig(config=THREE_CORES)
    commands = [Setup(), on(1, Setup()), on(2, LONG), on(1, Setup()), on(0, LONG)]
    rig.run(commands)
    simulator = rig.simulator
    simulator.write(Register.CONTROL, Control.RESET)
    while simulator.read(Register.STATUS) & Status.RESETTING:
        pass
    simulator.write(Register.DOORBELL, len(commands))
    while simulator.read(Register.RETIRED) < 3:
        pass
    simulator.write(Register.CONTROL, Control.RESET)
    while simulator.read(Register.STATUS) & Status.RESETTING:
        pass
    assert simulator.read(Register.FAULT) == Fault.RESET_IN_MID_RUN
    assert simulator.read(Register.FAULT_POSITION) == 2


@pytest.mark.parametrize("core", range(3))
def test_bit_errors_are_corrected_or_named_in_their_own_core(core):
    with wc.Device(THREE_CORES) as device:
        x = np.arange(48, dtype=np.int32).reshape(3, 16)
        source, target = device.tensor(x), device.tensor(0 * x)
        program = wc.Program(THREE_CORES)
        row = program.scratchpad(16, np.int32)
        for own in range(3):
            with program.core(own):
                program.load(row, source[own])
                program.store(target[own], row)

        with pytest.raises(wc.DeviceFault) as caught, device.inject_errors(8, [0, 5], core=core):
            device.launch(program)
        assert (caught.value.core, caught.value.word) == (core, Word(8, core=core))
        assert program.commands[caught.value.position].core == core
        assert target.numpy()[core, 2] == 0
        with device.inject_errors(8, 5, core=core):
            device.launch(program)
        assert np.array_equal(target.numpy(), x)
        assert device.last_run.counters["corrected_errors"] == 1


def test_the_cores_share_the_work_and_the_peak_is_that_of_all():
    a, b = integers(96, 64), integers(64, 48)
    with wc.Device(THREE_CORES) as device:
        assert np.array_equal(device.matmul(a, b), wc.golden.matmul(a, b))
        run = device.last_run
    assert [core["active"] for core in run.core_counters] == [run.macs // 48] * 3
    assert run.utilization == pytest.approx(run.macs / (48 * run.cycles))
    assert (run.limit, run.utilization > 0.7) == ("engine", True)
    assert run.counters["active"] + sum(run.stalls.values()) == 3 * run.cycles


def test_where_the_bus_is_the_limit_the_report_says_so():
    with wc.Device(THREE_CORES) as device:
        device.linear(integers(1, 512), integers(192, 512))
        report = device.last_run.to_dict()
    assert (report["limit"], report["bus_utilization"] > 0.85) == ("bus", True)
    assert dict(run_facts(report))["Limit"] == "the memory bus"


def test_work_on_one_core_alone_is_reported_as_such():
    with wc.Device(THREE_CORES) as device:
        device.launch(wc.Program.from_commands(THREE_CORES, [LONG]))
        assert device.last_run.limit == "barrier"


@pytest.mark.parametrize("latency", [8, 64])
def test_the_estimate_follows_the_cores_and_their_bus(latency):
    inputs, _ = digits.held_out(40)
    with wc.Device(THREE_CORES, memory=wc.MemoryModel(latency)) as device:
        model = device.compile(digits.MODEL, inputs)
        device.run(model, inputs)
        assert model.compare_with_golden().matches
        run = device.last_run
        assert device.estimate(model).cycles == pytest.approx(run.cycles, rel=0.03)
    assert sum(layer.cycles for layer in run.layers) == run.cycles
    assert all(layer.utilization <= 1 for layer in run.layers)


def test_the_exported_verilog_holds_the_core_once_and_passes_its_testbench(tmp_path):
    write_ip("accelerator", WIDE_AXI.replace(cores=2), tmp_path)
    assert [path.name for path in tmp_path.glob("*_core.v")] == ["weftcore_accelerator_core.v"]
    result = subprocess.run(["make", "-C", tmp_path, "test"], capture_output=True, text=True)
    assert (result.returncode, "PASS" in result.stdout) == (0, True), result.stdout + result.stderr


def test_both_rtl_backends_count_the_same():
    a, b, counts = integers(32, 16), integers(16, 16), []
    for backend in ("compiled", "python"):
        with wc.Device(TINY.replace(cores=2), backend, wc.MemoryModel(4, stall=0.1)) as device:
            found = device.matmul(a, b, out_dtype=np.int8)
            assert np.array_equal(found, wc.golden.matmul(a, b, out_dtype=np.int8))
            counts.append(device.last_run.core_counters)
    assert counts[0] == counts[1]
    assert all(core["active"] for core in counts[0])
