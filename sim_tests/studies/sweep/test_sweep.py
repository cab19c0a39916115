"""`weftcore sweep` on this machine."""

import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from support.command_line import runner, untimed
from weftcore.example import digits
from weftcore.runtime import model
from weftcore.runtime.comparison import Comparison
from weftcore.studies.data_set import saved_work
from weftcore.studies.sweep import measure

QUICK = "sweep m.onnx --config tiny --estimate --jobs 1"
VERSION_1 = Path(__file__).with_name("version_1.json")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    run = runner(tmp_path, monkeypatch, capsys)
    shutil.copy(digits.MODEL, "m.onnx")
    np.save("x.npy", digits.held_out(1)[0][digits.INPUT])
    return run


@pytest.fixture
def unplotted(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def rows(path="sweep/sweep.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def texts(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def test_each_point_has_the_cycles_of_its_own_run(cli):
    options = "m.onnx --input x.npy --config tiny"
    assert cli(f"sweep {options} --vary latency=8,200 --vary cols=4,65 --jobs 1")[0] == 0
    fast, impossible, slow, _ = rows()
    for row in (fast, slow):
        cli(f"run {options} --latency {row['latency']} --json r.json")
        assert int(row["cycles"]) == untimed("r.json")["cycles"]
        assert (row["matches_golden"], row["backend"]) == ("true", "compiled")
    assert (fast["pareto"], slow["pareto"], impossible["pareto"]) == ("true", "false", "false")
    assert (impossible["status"], impossible["cycles"]) == ("impossible", "")
    assert impossible["reason"] == "cols must be from 2 to 64, not 65"
    assert {"8/4", "200/4", "Pareto front", "Cycles on the RTL"} < set(texts("sweep/sweep.svg"))


def test_a_configuration_that_cannot_run_the_model_is_a_row(cli, unplotted):
    status, out, error = cli("sweep m.onnx --estimate --jobs 1 --vary preset=volta,tiny")
    assert (status, [row["status"] for row in rows()]) == (0, ["impossible", "ok"])
    assert "'conv1': it multiplies in int8" in rows()[0]["reason"]
    assert "nothing was simulated" in out
    assert 'pip install ".[plot]"' in error


def test_more_cores_are_fewer_cycles_and_more_area(cli, unplotted):
    assert cli("sweep --config tiny --estimate --jobs 1 --vary cores=1,2")[0] == 0
    one, two = untimed("sweep/sweep.json")["points"]
    assert (two["cycles"] < one["cycles"], two["area"] > one["area"]) == (True, True)


def test_memories_compare_in_seconds_and_joules(cli):
    Path("Own4x2.toml").write_text('preset = "lpddr4-2400"\ndata_rate = 200')
    status, out, _ = cli(f"{QUICK} --vary memory=ideal,DDR3-1600,Own4x2.toml,ddr5")
    ideal, ddr3, own, unknown = rows()
    assert (status, unknown["status"], "clock_mhz" in ideal) == (0, "impossible", False)
    assert float(ideal["seconds"]) == pytest.approx(int(ideal["cycles"]) / 400e6)
    cli("run m.onnx --input x.npy --config tiny --estimate --memory ddr3-1600 --json r.json")
    assert float(ddr3["energy_joules"]) == pytest.approx(untimed("r.json")["energy_joules"], 1e-5)
    # The slow LPDDR4 is the best only in energy.
    assert (own["pareto"], own["energy_pareto"]) == ("false", "true")
    assert re.search(r"Own4x2.toml .* .J .* \+\n", out)
    assert {"Millijoules (an estimate)", "Own4x2.toml"} < set(texts("sweep/sweep.svg"))
    assert cli("sweep --show sweep/sweep.json --csv again.csv")[0] == 0
    assert rows("again.csv") == rows()


@pytest.mark.parametrize(
    ("option", "latencies"),
    [("", [64, 16]), ("--latency 200", [200, 200]), ("--latency 64", [64, 64])],
)
def test_a_given_latency_holds_for_every_memory(option, latencies, cli, unplotted):
    assert cli(f"{QUICK} --vary memory=ideal,hbm2 {option}")[0] == 0
    points = json.loads(Path("sweep/sweep.json").read_bytes())["points"]
    assert [point["memory"]["latency"] for point in points] == latencies


def test_a_faster_clock_wins_although_it_takes_more_cycles(cli, unplotted):
    assert cli(f"{QUICK} --memory ddr3-1600 --vary mhz=100,2000")[0] == 0
    slow, fast = rows()
    assert int(fast["cycles"]) > int(slow["cycles"])
    assert (slow["pareto"], fast["pareto"]) == ("false", "true")


def test_a_repeated_sweep_does_only_the_missing_points(cli, monkeypatch, unplotted):
    real, seen = measure._cycles, []

    def interrupted_once(imported, inputs, setup):
        seen.append(setup.config.rows)
        if seen == [2, 3, 4]:
            raise KeyboardInterrupt
        return real(imported, inputs, setup)

    monkeypatch.setattr(measure, "_cycles", interrupted_once)
    assert cli(f"{QUICK} --vary rows=2,3,4,5")[0] == 130
    assert cli(f"{QUICK} --vary rows=2,3,4,5")[0] == 0
    assert seen == [2, 3, 4, 4, 5]
    cli(f"{QUICK} --vary rows=2,3,4,5 -o whole")
    assert untimed("sweep/sweep.json") == untimed("whole/sweep.json")
    next(Path("sweep/points").iterdir()).write_text('{"stat')
    assert "2 to do, 3 done before" in cli(f"{QUICK} --vary rows=6,5,4,3,2")[1]


def test_no_point_of_another_job_is_reused(cli, monkeypatch, unplotted):
    def is_reused(options=""):
        status, out, _ = cli(f"{QUICK} --vary rows=4 --input x.npy {options}")
        assert status == 0
        return "0 to do" in out

    external = {"save_as_external_data": True, "size_threshold": 64, "location": "weights"}
    onnx.save(onnx.load(digits.MODEL), "m.onnx", **external)
    assert [is_reused(), is_reused()] == [False, True]
    Path("e.toml").write_text('source = "ours"\nmac_pj.int8 = 1')
    assert not is_reused("--energy e.toml")
    for options in ("--latency 9", "--without reuse", "--precision bf16", "--vary lanes=2"):
        assert not is_reused(options), options
    np.save("x.npy", np.load("x.npy") / 2)
    assert not is_reused()
    weights = Path("weights").read_bytes()
    Path("weights").write_bytes(bytes([weights[0] ^ 1]) + weights[1:])
    assert [is_reused(), is_reused()] == [False, True]
    assert "1 to do" in cli("sweep m.onnx --config tiny --vary rows=4 --input x.npy")[1]
    monkeypatch.setattr(saved_work, "source_version", lambda: "another")
    assert not is_reused()


def test_a_failed_point_is_tried_again_and_stops_no_other(cli, monkeypatch, unplotted):
    real = measure._cycles
    with monkeypatch.context() as patch:
        patch.setattr(measure, "_cycles", lambda *job: 1 / (job[2].config.rows - 2) and real(*job))
        status, _, error = cli(f"{QUICK} --vary rows=2,4")
    assert (status, [row["status"] for row in rows()]) == (2, ["failed", "ok"])
    assert "rows=2: ZeroDivisionError" in error
    status, out, _ = cli(f"{QUICK} --vary rows=2,4")
    assert (status, "1 to do, 1 done before" in out) == (0, True)


def test_a_difference_is_status_1_and_not_on_the_front(cli, monkeypatch, unplotted):
    monkeypatch.setattr(model, "compare", lambda *_: Comparison(1, 1, "y[0] is 1"))
    status, _, error = cli("sweep m.onnx --config tiny --vary rows=4")
    assert (status, "rows=4: y[0] is 1" in error) == (1, True)
    assert [(row["status"], row["pareto"]) for row in rows()] == [("differs", "false")]


def test_text_stays_text(cli):
    name = r"=$\bad{$ <b>&[red];@x.onnx"
    os.rename("m.onnx", name)
    status, out, _ = cli(f"sweep '{name}' --estimate --jobs 1 --vary 'gpu=none,=1+1,-[/b]'")
    assert status == 0
    assert [row["gpu"] for row in rows()] == ["none", "'=1+1", "'-[/b]"]
    assert rows()[0]["model"] == r"'=$\bad{$ <b>&[red];'@x.onnx"
    assert "-[/b]" in out
    assert name in texts("sweep/sweep.svg")
    assert untimed("sweep/sweep.json")["model"] == name


def test_a_file_of_version_1_opens(cli):
    status, out, _ = cli(f"sweep --show '{VERSION_1}' --csv a.csv --plot a.PNG")
    assert (status, "impossible" in out) == (0, True)
    assert Path("a.csv").read_text() == VERSION_1.with_suffix(".csv").read_text()
    assert Path("a.PNG").read_bytes().startswith(b"\x89PNG")
    sweep = json.loads(VERSION_1.read_text())
    for change, words in {
        "format_version": "it has version 2",
        "kind": "not the JSON file of a sweep",
        "points": "not an intact sweep",
    }.items():
        Path("b.json").write_text(json.dumps(sweep | {change: 2}))
        status, _, error = cli("sweep --show b.json")
        assert (status, words in error) == (2, True), error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--vary"),
        ("--vary rows", "expected KEY=VALUE"),
        ("--vary row=4", "did you mean 'rows'"),
        ("--vary rows=four", "whole numbers"),
        ("--vary scratchpad_kib=1,024", "'024'"),
        ("--vary rows=4 --vary rows,cols=8", "rows is given twice"),
        ("--vary rows=4:8", "2 values"),
        ("--vary ecc=maybe", "true or false"),
        ("--vary lanes=1 --backend python --estimate", "simulates nothing"),
        ("--vary latency=1 --latency 2", "both"),
        ("--vary memory=hbm2 --memory hbm2", "both"),
        ("--vary rows=4 --energy x.npy", "x.npy: not"),
        ("--vary preset=tiny --config int8", "takes no --config"),
        ("--vary rows=4 --backend golden", "no cycles"),
        ("--vary rows=4 --without speed", "unknown optimisation"),
        ("--vary rows=4 --jobs 0", "--jobs"),
        ("--vary rows=4 --jobs 2 --scheduler x", "not allowed with"),
        ("--vary rows=4 --plot p.gif", ".svg, .png or .pdf"),
        ("--vary rows=4 --csv m.onnx", "also an input"),
        ("--vary rows=4 -o x.npy", "cannot make the folder"),
        ("--show x.npy", "no model"),
    ],
)
def test_a_refusal_comes_before_any_point(cli, options, words, monkeypatch):
    monkeypatch.delattr(measure, "_cycles")
    status, out, error = cli(f"sweep m.onnx {options}")
    assert (status, words in error, "to do" in out) == (2, True, False), error
    assert not os.path.exists("sweep")


@pytest.mark.long
def test_synthesis_gives_the_area_and_the_model_is_near_it(cli):
    cli(f"{QUICK} --vary rows=4,1")
    modelled = rows()[0]
    status, out, _ = cli(f"{QUICK} --vary rows=4,1 --synth asic")
    found = rows()[0]
    assert (status, "Cycles: 0 to do" in out, "Synthesis: 1 to do" in out) == (0, True, True)
    assert (found["area_source"], float(found["clock_mhz"]) > 50) == ("asic", True)
    area, logic, sram = (float(found[f"{part}_mm2"]) for part in ("area", "logic", "sram"))
    assert area == pytest.approx(logic + sram, abs=0.02)
    assert float(modelled["logic_mm2"]) == pytest.approx(logic, rel=0.15)
    assert float(modelled["sram_mm2"]) == pytest.approx(sram, rel=0.15)


def test_a_batch_is_taken_from_a_stack(cli, unplotted):
    np.save("x.npy", digits.held_out(5)[0][digits.INPUT])
    status, out, _ = cli(f"{QUICK} --vary rows=4 --input x.npy --batch 2")
    assert (status, "[2, 1, 8, 8]" in out, "1 point around" in out) == (0, True, True)
