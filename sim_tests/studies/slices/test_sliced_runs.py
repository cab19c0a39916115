"""`SlicedDevice` and `--slices`, against whole runs."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.command_line import runner
from support.configs import SMALL_FULL, THREE_CORES, TINY
from support.rig import square_product
from weftcore.diagnosis.memory_copy import loaded_memory
from weftcore.example import digits
from weftcore.golden.spec.commands import Store
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.registers import Counter
from weftcore.studies.slices import sliced_run
from weftcore.studies.slices.device import SlicedModelDevice

RUN = "run --config tiny --digits 3"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    return runner(tmp_path, monkeypatch, capsys)


def spoil(monkeypatch, number, change):
    """As if the RTL had gone wrong in that slice."""
    real, calls = sliced_run.simulate, itertools.count(1)

    def simulate(platform, task):
        outcome = real(platform, task)
        if next(calls) == number:
            change(outcome)
        return outcome

    monkeypatch.setattr(sliced_run, "simulate", simulate)


@pytest.mark.parametrize("config", [TINY, pytest.param(THREE_CORES, marks=pytest.mark.thorough)])
def test_a_model_in_slices_gives_the_same_bits_and_nearly_the_same_cycles(config):
    inputs, _ = digits.held_out(24)
    with wc.Device(config) as whole, wc.SlicedDevice(config, slices=3, jobs=1) as sliced:
        expected, found = (own.run(digits.MODEL, inputs)[digits.OUTPUT] for own in (whole, sliced))
        run, reference = sliced.last_run, whole.last_run
    assert found.tobytes() == expected.tobytes()
    assert (len(run.slices), reference.slices) == (3, [])
    assert sum(own.commands for own in run.slices) == len(run.program)
    assert sum(own.cycles for own in run.slices) == run.cycles == sum(x.cycles for x in run.layers)
    # Several cores are cut between layers: anywhere else, their commands overlap too much.
    slack = run.cycles / 12 if config.cores == 1 else max(x.cycles for x in reference.layers)
    assert [own.cycles for own in run.slices] == pytest.approx([run.cycles / 3] * 3, abs=slack)
    assert reference.cycles < run.cycles < reference.cycles + 2 * 700
    assert run.counters["active"] == reference.counters["active"]
    assert max(run.schedule.retired) <= run.cycles


@pytest.mark.thorough
def test_a_cut_after_every_command_keeps_sums_of_the_tensor_core():
    """The last block is narrow, so some sums are undefined."""
    a, b = np.random.default_rng(0).standard_normal((2, 19, 19)).astype(np.float16)
    with wc.SlicedDevice(SMALL_FULL, slices=1000, jobs=1) as device:
        found = device.matmul(a, b)
        assert len(device.last_run.slices) == len(device.last_run.program)
    assert found.tobytes() == wc.golden.matmul(a, b, gpu="hopper").tobytes()


def test_the_scratchpad_lasts_from_one_launch_to_the_next():
    with wc.SlicedDevice(TINY, slices=2, jobs=1) as device:
        x, y = device.tensor(np.arange(9, dtype=np.int8)), device.tensor(np.zeros(9, np.int8))
        first, second = wc.Program(TINY), wc.Program(TINY)
        first.load(first.scratchpad(9), x)
        second.store(y, second.scratchpad(9))
        device.launch(first)
        device.launch(second)
        device.launch(wc.Program(TINY))
        assert y.numpy().tolist() == list(range(9))


@pytest.mark.parametrize(
    ("change", "place"),
    [
        (lambda x: np.put(x.end.cores[0].scratchpad, 0x7FFF, 0), "scratchpad byte 0x7fff is 0"),
        (lambda x: np.put(x.end.cores[0].accumulators, 9, 7), "row 2, column 1 is 7"),
        (lambda x: np.put(x.end.memory[0x9000], 0xFFF, 5), "memory byte 0x9fff is 5"),
        (lambda x: x.measurement.cores[0].update({Counter.USEFUL_BYTES_WRITTEN: 65}), "stored 65"),
    ],
)
def test_a_wrong_end_state_is_an_error(monkeypatch, change, place):
    spoil(monkeypatch, 5, change)
    with wc.SlicedDevice(TINY, slices=5, jobs=1) as device:
        device.launch(wc.Program.from_commands(TINY, square_product(target=0x9000)))
        with pytest.raises(wc.Error, match=rf"slice 5 of 5 \(commands 4 to 4\), .*{place}"):
            device.synchronize()
        assert device.last_run is None


@pytest.mark.parametrize(
    ("last", "fault"),
    [(Store(memory=1 << 31), Fault.BUS_WRITE), (Store(core=3), Fault.ILLEGAL_COMMAND)],
)
def test_a_fault_has_its_position_in_the_whole_program(last, fault):
    with wc.SlicedDevice(TINY, slices=3, jobs=1) as device:
        device.launch(wc.Program.from_commands(TINY, [*square_product(), last]))
        with pytest.raises(wc.DeviceFault) as stop:
            device.synchronize()
    assert (stop.value.fault, stop.value.position) == (fault, 5)


def test_a_cut_hides_no_race():
    *commands, store = square_product()
    with wc.SlicedDevice(TINY, slices=5, jobs=1) as device:
        device.launch(wc.Program.from_commands(TINY, [*commands, replace(store, wait=0)]))
        with pytest.raises(wc.Error, match="in a race"):
            device.synchronize()


@pytest.mark.thorough
def test_the_command_on_local_processes(cli):
    assert cli(f"{RUN} -o whole.npy")[0] == 0
    status, out, _ = cli(f"{RUN} -o y.npy --slices 2 --jobs 2 --json r.json --html r.html")
    report = json.loads(Path("r.json").read_text())
    assert (status, report["matches_golden"], len(report["slices"])) == (0, True, 2)
    assert all("the cycles are a sum of 2 parts" in x for x in (out, Path("r.html").read_text()))
    assert Path("y.npy").read_bytes() == Path("whole.npy").read_bytes()


def test_each_run_of_a_stack_is_cut(cli):
    assert cli(f"{RUN} --batch 2 --slices 2 --jobs 1 --json r.json")[0] == 0
    report = json.loads(Path("r.json").read_text())
    assert len(report["slices"]) == 4
    assert sum(own["cycles"] for own in report["slices"]) == report["cycles"]


@pytest.mark.thorough
def test_the_command_reports_a_difference_that_no_output_shows(cli, monkeypatch):
    spoil(monkeypatch, 1, lambda outcome: outcome.end.cores[0].scratchpad.fill(0))
    status, out, error = cli(f"{RUN} --slices 2 --jobs 1")
    assert (status, "DIFFERENT" in out, "after slice 1 of 2" in error) == (1, True, True)


def test_the_slice_is_named_if_an_output_differs_too(monkeypatch):
    spoil(monkeypatch, 2, lambda result: [data.fill(1) for data in result.end.memory.values()])
    inputs, _ = digits.held_out(1)
    with SlicedModelDevice(TINY, slices=2, jobs=1) as device:
        model = device.compile(digits.MODEL, inputs)
        assert device.run_checked(model, inputs)[1].difference.startswith("after slice 2 of 2")
        assert not model.compare_with_golden(model.golden_tensors(inputs)).matches


def test_of_a_stack_the_run_whose_slice_differed_is_diagnosed(monkeypatch):
    spoil(monkeypatch, 1, lambda outcome: outcome.end.cores[0].scratchpad.fill(0))
    monkeypatch.setattr(SlicedModelDevice, "_diagnose", lambda _, launch, __: loaded_memory(launch))
    first, second = ({digits.INPUT: x[None]} for x in digits.held_out(2)[0][digits.INPUT])
    with SlicedModelDevice(TINY, memory=wc.MemoryModel(size=1 << 20), slices=2, jobs=1) as device:
        model = device.compile(digits.MODEL, first)
        assert not device.run_checked(model, first)[1].matches
        after_first = device.diagnose()
        assert device.run_checked(model, second)[1].matches
        assert (device.diagnose() == after_first).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--slices 0", "--slices must be at least 1"),
        ("--slices 2 --waves w.vcd", "takes no --slices"),
        ("--slices 2 --estimate", "takes no --slices"),
        ("--slices 2 --backend golden", "the golden backend simulates nothing"),
    ],
)
def test_refusals(cli, options, cause):
    status, _, error = cli(f"{RUN} {options}")
    assert (status, cause in error) == (2, True), error
