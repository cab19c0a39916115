"""`weftcore soc`. The thorough tests share one simulator, that of `tiny` on the board `sim`."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.command_line import runner
from support.configs import SMALL_FULL, TINY
from support.onnx_models import Net
from weftcore.example import digits
from weftcore.export.soc import boards, inference


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    return runner(tmp_path, monkeypatch, capsys)


@pytest.fixture
def soc(cli):
    def run(options, status=0):
        found, _, errors = cli(f"soc {options} --json soc.json")
        assert found == status, errors
        return json.loads(Path("soc.json").read_text())

    return run


def two_outputs(folder, rows=5):
    """Of odd sizes, so that the firmware copies bytes that are not aligned."""
    net = Net()
    x, y = net.input(rows, 7, name="x", dtype=np.int8), net.input(3, 7, name="y", dtype=np.uint8)
    first = net.MatMulInteger(x, net.integers(np.int8, 7, 9), output="sums\nPASS %s")
    path, inputs = net.save(folder, net.Transpose(y), first)
    np.savez(folder / "inputs.npz", **inputs)
    return path, inputs


@pytest.mark.thorough
@pytest.mark.early
def test_the_example_gives_the_golden_logits_and_the_driver_costs_little(soc, tmp_path):
    report = soc("--board sim --config tiny -o out")
    inputs, (label,) = digits.held_out(1)
    logits = wc.Device(TINY, "golden").run(digits.MODEL, inputs)[digits.OUTPUT].ravel()
    best = report["outputs"][0]["top_classes"]
    assert best[0]["index"] == label
    assert [one["score"] for one in best] == sorted(logits.tolist(), reverse=True)[:5]
    assert (report["matches_golden"], report["interrupts"]) == (True, 1)
    assert report["cycles"] < report["host_cycles"] <= 1.2 * report["cycles"]
    assert report["uart"].endswith("PASS: the outputs equal the golden model's\n")
    assert (tmp_path / "out/uart.log").read_text() == report["uart"]

    subprocess.run(["make", "-s", "-C", "out/firmware"], check=True)
    assert Path("out/firmware/firmware.bin").read_bytes() == Path("out/firmware.bin").read_bytes()


@pytest.mark.thorough
@pytest.mark.parametrize("option", ["--input inputs.npz", ""])
def test_a_model_of_ones_own(option, soc, tmp_path):
    path, inputs = two_outputs(tmp_path)
    report = soc(f"model.onnx {option}")
    assert report["matches_golden"]
    _, sums = wc.Device(TINY, "golden").run(path, inputs).values()
    line = f"output sums?PASS %s, int32: {' '.join(map(str, sums.ravel()[:16]))} ...\n"
    assert (line in report["uart"]) == bool(option)


@pytest.mark.thorough
def test_a_wrong_output_is_found_by_the_firmware_and_the_host(soc, tmp_path, monkeypatch):
    def one_off(graph, inputs, gpu, evaluate=inference.evaluate):
        tensors = evaluate(graph, inputs, gpu)
        tensors[graph.outputs[-1]][-1, -1] ^= 1
        return tensors

    two_outputs(tmp_path)
    monkeypatch.setattr(inference, "evaluate", one_off)
    report = soc("model.onnx", status=1)
    assert report["matches_golden"] is False
    assert report["difference"].endswith("differs in 1 of 45 elements")
    assert report["uart"].endswith("FAIL: bytes that differ from the golden model's: 1\n")


@pytest.mark.thorough
def test_firmware_for_another_configuration_says_so(cli, monkeypatch):
    other, files = TINY.replace(scratchpad_kib=64), inference.folder_files
    monkeypatch.setattr(inference, "folder_files", lambda model, _: files(model, other))
    status, _, errors = cli("soc")
    assert status == 2
    assert "weftcore_load_model: the firmware was built for another accelerator" in errors


@pytest.mark.thorough
@pytest.mark.parametrize("board", ["sim", "ulx3s"])
def test_the_gateware_is_the_same_for_any_model_and_process(board, soc, tmp_path):
    """The caches of the simulator and the bitstream rely on that."""
    for _ in range(2):
        assert soc(f"--board {board} --only-files -o here")["matches_golden"] is None
    two_outputs(tmp_path)
    command = ["soc", "model.onnx", "--board", board, "--only-files", "-o", "there"]
    subprocess.run([sys.executable, "-m", "weftcore", *command], check=True)
    here, there = (
        {path.name: path.read_text() for path in Path(name, "gateware").iterdir()}
        for name in ("here", "there")
    )
    assert here == there
    assert ('"sdram_clock" SITE "F19"' in here.get("soc.lpf", "")) == (board == "ulx3s")


@pytest.mark.long
@pytest.mark.parametrize(
    ("config", "dram_bits"),
    [
        (TINY, 16),
        (TINY.replace(cores=2, address_bits=40, axi_sideband=True), 128),
        (SMALL_FULL, None),
    ],
    ids=["narrow", "wide", "full"],
)
def test_other_memories_cores_and_floats(config, dram_bits, soc, tmp_path, monkeypatch):
    monkeypatch.setitem(boards.BOARDS, "sim", replace(boards.BOARDS["sim"], dram_bits=dram_bits))
    keys = {key: value for key, value in config.to_dict().items() if value is not None}
    Path("chip.toml").write_text("".join(f"{k} = {json.dumps(x)}\n" for k, x in keys.items()))
    net = Net()
    net.save(tmp_path, net.Softmax(net.linear(net.input(3, 20), 7, 20)))
    model = "model.onnx --precision fp16" if config.gpu else ""
    assert soc(f"{model} --config chip.toml")["matches_golden"]


@pytest.mark.long
@pytest.mark.early
def test_the_ulx3s_meets_timing(soc):
    report = soc("--board ulx3s --config tiny -o ulx3s")
    assert report["clock_mhz"] >= 50
    assert report["utilization"]["multipliers"]["used"] > 16
    assert b"LFE5U-85F" in Path("ulx3s/soc.bit").read_bytes()[:100]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--board arty", "unknown board 'arty'; choose from sim, ulx3s, ulx3s-sim"),
        ("--board ulx3s", "--board ulx3s needs a folder for its files: add -o DIR"),
        ("--only-files", "--only-files needs a folder"),
        ("--seed 2", "--seed is for an FPGA's placer"),
        ("--input x.npy", "--input needs a model"),
        ("model.onnx --mean 1", "--mean needs --input FILE"),
        ("model.onnx --json model.onnx", "that file is also an input"),
        ("-o out --json out/firmware.bin", "-o writes firmware.bin there"),
        ("--board ulx3s --config int8 -o out", "need 256 multipliers, and the FPGA of ulx3s has"),
    ],
)
def test_refusals_need_no_tools(options, message, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    two_outputs(tmp_path)
    status, _, errors = cli(f"soc {options}")
    assert (status, message in errors, Path("out").exists()) == (2, True, False), errors


@pytest.mark.thorough
def test_a_model_that_is_too_large_is_refused(cli, tmp_path):
    net = Net()
    net.save(tmp_path, net.Transpose(net.input(2, 2, 3 << 20, dtype=np.int8), perm=[1, 0, 2]))
    status, _, errors = cli("soc model.onnx --board ulx3s -o out")
    assert status == 2
    assert "too large for the board ulx3s, whose DRAM has 33,554,432 bytes" in errors


def test_what_is_missing_is_named_with_its_package(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    monkeypatch.setitem(sys.modules, "litex", None)
    status, _, errors = cli("soc")
    assert status == 2
    assert "litex, riscv64-unknown-elf-gcc, make not found" in errors
    assert '`sudo apt install gcc-riscv64-unknown-elf make` and `pip install ".[soc]"`' in errors
