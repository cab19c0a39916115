"""Runs behind a DRAM: on both RTL backends, in the estimate, and in each command's report."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import weftcore as wc
from support.command_line import runner
from support.onnx_decoders import Grouped
from weftcore.compiler.backend.estimate import estimate_program
from weftcore.example import digits
from weftcore.golden.spec.dram import DRAM_PARTS
from weftcore.studies.benchmarks import dram
from weftcore.studies.benchmarks.workloads import random
from weftcore.verification.dram_rules import violations

TINY = wc.Config.preset("tiny")
# Its 3.2 GB/s are half of what the bus of `tiny` moves at this clock.
SLOW = wc.MemoryModel.dram("ddr3-1600", clock_mhz=1600)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    run = runner(tmp_path, monkeypatch, capsys)

    def report(line):
        status, text, error = run(f"{line} --json report.json")
        assert status == 0, error
        return json.loads(Path("report.json").read_text()), " ".join(text.split())

    report.run = run
    return report


def copied(device, view):
    assert (device.tensor(view).contiguous().numpy() == view).all()
    return device.last_run


def test_a_copy_shares_one_data_bus_and_repeats_exactly():
    data = random((1 << 15,))
    with wc.Device(TINY, "compiled", SLOW) as device:
        source, target = device.tensor(data), device.tensor(0 * data)
        device.memcpy(target, source)
        run = device.last_run
        device.launch(run.program)
        assert (device.last_run.cycles, device.last_run.dram) == (run.cycles, run.dram)
        assert (target.numpy() == data).all()
    assert (run.limit, run.dram_part, run.seconds) == ("bus", "ddr3-1600", run.cycles / 1.6e9)
    assert (run.dram["bytes_read"], run.dram["bytes_written"]) == (run.bytes_read, data.size)
    assert 0.8 < run.dram_utilization < 1 - 208 / 6240
    assert run.bytes_per_second == pytest.approx(3.2e9 * run.dram_utilization)
    assert run.dram["refreshes"] == int(run.seconds / 7.8e-6)


@pytest.mark.parametrize("stride", [64, 2048 + 64, 16384])
def test_the_estimate_follows_scattered_rows(stride):
    with wc.Device(TINY, "compiled", SLOW) as device:
        run = copied(device, random((600, stride))[:, :48])
    estimate = estimate_program(run.program, SLOW.timing)
    assert estimate.cycles == pytest.approx(run.cycles, rel=0.1)


@pytest.mark.parametrize("name", DRAM_PARTS)
def test_the_native_controller_breaks_no_rule_under_a_model(name):
    memory = wc.MemoryModel.dram(name, clock_mhz=300)
    with wc.Device(TINY, "golden", memory) as device:
        device.matmul(random((48, 40)), random((40, 300)))
        commands = dram.dram_commands(TINY, memory, device.last_run.program.words)
    assert {command.kind.name for command in commands} >= {"READ", "WRITE", "ACTIVATE", "REFRESH"}
    assert list(violations(memory.part, commands)) == []


@pytest.mark.thorough
def test_both_backends_count_the_same():
    part = DRAM_PARTS["ddr4-3200"].replace(rfc=30, refi=700)
    runs = []
    for backend in ("compiled", "python"):
        with wc.Device(TINY, backend, wc.MemoryModel.dram(part, 333, stall=0.1)) as device:
            device.matmul(random((8, 8)), random((8, 8)))
            runs.append((device.last_run.counters, device.last_run.dram))
    assert runs[0] == runs[1]
    assert runs[0][1]["refreshes"] > 1


def test_the_watchdog_waits_for_a_very_slow_dram():
    part = DRAM_PARTS["ddr3-1600"].replace(data_rate=100, queue_depth=1)
    with wc.Device(TINY, "compiled", wc.MemoryModel.dram(part, 2000)) as device:
        assert copied(device, random((60, 16384))[:, :4]).cycles > 60 * 39 * 40


def test_a_report_gives_time_bandwidth_and_row_hits(cli):
    line = "run --config tiny --digits 2 --memory LPDDR4-2400 --mhz 1000"
    (run, text), (estimate, _) = cli(line), cli(f"{line} --estimate")
    for report in (run, estimate):
        assert report["seconds"] == report["cycles"] / 1e9
        assert report["inferences_per_second"] == 2 / report["seconds"]
    assert estimate["dram"]["accesses"] == pytest.approx(run["dram"]["accesses"], rel=0.02)
    assert f"at 1000 MHz, {run['inferences_per_second']:,.0f} inferences a second" in text
    assert f"Row hits {run['dram']['row_hits'] / run['dram']['accesses']:.1%}" in text


def test_a_clock_alone_gives_the_ideal_memory_a_time(cli):
    timed, plain = (cli(f"run --digits 1 --estimate {option}")[0] for option in ("--mhz 50", ""))
    assert (timed["seconds"], timed["dram"]) == (plain["cycles"] / 5e7, None)
    assert plain["seconds"] is plain["inferences_per_second"] is None


def test_the_golden_backend_names_the_part_and_has_no_time(cli):
    report, _ = cli("run --digits 1 --backend golden --memory hbm2")
    assert (report["dram_part"], report["seconds"], report["dram"]) == ("hbm2", None, None)


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["--batch 1 --jobs 1", "--slices 2 --jobs 1"])
def test_a_sum_of_runs_adds_up(cli, how):
    np.save("x.npy", next(iter(digits.held_out(3)[0].values())))
    Path("<b>.toml").write_text('preset = "ddr3-1600"\nwidth_bits = 8')
    options = f"--input x.npy --config tiny --memory '<b>.toml' {how} --html page.html"
    report, _ = cli(f"run {digits.MODEL} {options}")
    moved, seconds = (
        report["dram"]["bytes_read"] + report["dram"]["bytes_written"],
        report["seconds"],
    )
    assert seconds == pytest.approx(report["cycles"] / 4e8)
    assert report["dram"]["bytes_read"] >= report["bytes_read"]
    assert report["dram_utilization"] == pytest.approx(moved / seconds / 1.6e9)
    assert report["inferences_per_second"] == pytest.approx(3 / seconds)
    assert "&lt;b&gt; · memory latency 16" in Path("page.html").read_text()


@pytest.mark.thorough
def test_a_parts_name_stays_text_in_the_page(cli):
    Path("slow.toml").write_text(
        'preset = "ddr3-1600"\ndata_rate = 100\nname = "<i>\\u202e\\u001b"'
    )
    cli("run --config tiny --digits 1 --estimate --memory slow.toml --html page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.count(r"&lt;i&gt;\u202e\x1b") == 2  # In the heading, and in the advice.
    assert not {"\u202e", "\x1b"} & set(page)


@pytest.mark.thorough
def test_generate_gives_tokens_a_second(cli):
    onnx.save(Grouped(opset=21, is_packed=True).decoder(), "model.onnx")
    report, text = cli("generate model.onnx --estimate --position 30 --memory ddr3-1600")
    (step,) = report["runs"]
    assert step["tokens_per_second"] == pytest.approx(4e8 / step["cycles"])
    assert step["dram_share"] == pytest.approx(2 * step["bus_share"])
    assert f"{step['tokens_per_second']:,.0f} tokens a second" in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--memory 512M", "is a size, which --memory-size takes"),
        ("--memory ddr5", "unknown DRAM part 'ddr5'"),
        ("--mhz 0", "a clock of 1 to 10000 MHz"),
        ("--memory mine.toml --json mine.toml", "that file is also an input"),
    ],
)
def test_a_wrong_option(cli, options, words):
    Path("mine.toml").write_text('preset = "hbm2"')
    status, _, error = cli.run(f"run --estimate {options}")
    assert (status, words in error) == (2, True), error


@pytest.mark.thorough
def test_the_bandwidth_is_that_of_litedram():
    figures = list(dram.against_litedram())
    assert sum(figure.target is not None for figure in figures) == 4
    assert [str(figure) for figure in figures if not figure.is_met] == []
