"""What every command has in common: its help, and output that fits 80 columns."""

import re
import shlex
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest

from support.command_line import runner
from support.manual import ROOT, furnish
from weftcore.cli import COMMANDS, _parser
from weftcore.reports.synthesis import print_synthesis
from weftcore.studies.benchmarks import suite
from weftcore.studies.benchmarks.figure import Figure

LONG_NAME = "core_0.vector.float_path.lane_15." * 3

# A cheap use of each command that prints a table.
TABLES = {
    "run": "--backend golden --digits 1",
    "matmul": "a.npy a.npy --backend golden",
    "quantize": "model.onnx --calibration samples.npy -o small.onnx",
    "verify": "--config tiny --backend golden --only int.add --jobs 1",
    "sweep": "--vary rows,cols=8 --vary scratchpad_kib=64 --vary latency=9 --estimate --jobs 1",
    "bench": "all",
    "gpu-check": "--rtl-count 0",
    "explain": "conv2d --backend golden",
    "doctor": "",
}
# These print sentences or assembly text. `synth` has a test of its own below, and so has `generate`
# in test_generate.py.
OTHERS = {"generate", "verilog", "compile", "disasm", "synth", "soc"}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "200")
    return runner(tmp_path, monkeypatch, capsys)


def too_wide(lines):
    return [line for line in lines if len(line) > 80]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "weftcore", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in result.stdout for name in COMMANDS)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "argparse" in loaded
    assert loaded.isdisjoint({"numpy", "amaranth", "onnx", "rich", "hypothesis", "matplotlib"})


def test_version(cli):
    assert cli("--version") == (0, f"weftcore {metadata.version('weftcore')}\n", "")


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_and_has_examples_that_parse(command, cli):
    status, text, _ = cli(f"{command} --help")
    assert (status, too_wide(text.splitlines())) == (0, [])
    examples = text.partition("\nexamples:\n")[2].replace("\\\n", "").splitlines()
    assert any(example.startswith(f"  weftcore {command}") for example in examples)
    for example in examples:
        if "--help" not in example:
            _parser().parse_args(shlex.split(example, comments=True)[1:])


def test_no_command_is_left_out():
    assert {*TABLES, *OTHERS} == set(COMMANDS)


@pytest.mark.parametrize("command", TABLES)
def test_tables_fit(command, cli, tmp_path, monkeypatch):
    furnish(ROOT, tmp_path)
    np.save("a.npy", np.ones((3, 3), np.int8))
    missed = Figure(LONG_NAME, 4096, "MiB", target=2048, is_limit=True)
    monkeypatch.setattr(suite, "benchmarks", lambda _: {"wide": suite.Benchmark(lambda: [missed])})
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, text, _ = cli(f"{command} {TABLES[command]}")
    rows = [line for line in text.splitlines() if re.search(r"\S  +\S", line)]
    assert (status, bool(rows), too_wide(rows)) == (int(command == "bench"), True, [])


def test_the_tables_of_synth_fit(capsys):
    size = dict.fromkeys(["area", "cells", "flip_flops", "with_enable", "memory_bits"], 123456789)
    path = {"from": LONG_NAME, "to": LONG_NAME, "ns": 9, "steps": [{"signal": LONG_NAME, "ns": 9}]}
    report = {"total": size, "blocks": {"accumulators": size}, "stage": "synthesis", "clock_mhz": 9}
    print_synthesis(report | {"critical_path": path, "slowest_paths": [path]})
    text = capsys.readouterr().out
    assert too_wide(text.splitlines()) == []
    assert "".join(text.split()).count(LONG_NAME) == 3
