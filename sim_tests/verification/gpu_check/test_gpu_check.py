"""`weftcore gpu-check`, and through it the Verilated unit against real GPUs."""

import json
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from support import silicon
from support.fake_cupy import fake_cupy
from weftcore import Error, cli
from weftcore.golden import mma
from weftcore.golden.mma import capture as captures
from weftcore.golden.mma.capture import BUNDLED, Capture
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.gpus import GPUS
from weftcore.sim import toolchain
from weftcore.testbench import assert_equal
from weftcore.verification.gpu_check import dot_unit, instructions
from weftcore.verification.gpu_check.compare import Comparison

HOPPER = GPUS["hopper"]
compiled = cache(dot_unit.CompiledDotUnit)


@pytest.fixture
def gpu_check(monkeypatch, capsys):
    """Runs the command on a machine with no CuPy, or with the one given."""
    monkeypatch.setattr(dot_unit, "CompiledDotUnit", compiled)

    def run(*arguments, cupy=None):
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        status = cli.main(["gpu-check", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


def test_the_rtl_gives_an_h100s_bits():
    comparison = Comparison(HOPPER, compiled(HOPPER))
    for sample in silicon.h100().values():
        comparison.add(sample.first(40) if sample.mode.a.bits == 64 else sample)
    for gpu, sample in silicon.published().values():
        if gpu == HOPPER:
            comparison.add(sample)
    assert comparison.first_difference is None
    assert comparison.total.rtl_checked > 100_000


def test_the_rtl_gives_the_golden_bits_in_every_mode_and_input_class():
    random = np.random.default_rng(0)
    for mode in HOPPER.modes:
        for kind in input_classes(mode):
            a, b, c = stress_operands(mode, kind, random, 12, (3, 3, mode.instruction_terms))
            d = compiled(HOPPER).matmul(a, b, c, saturate=mode.saturate)
            expected = mma.matmul(a, b, c, gpu=HOPPER, saturate=mode.saturate)
            assert_equal(d, expected, f"{mode} {kind}")


def test_without_a_gpu_it_replays_the_bundled_captures_and_says_so(gpu_check, tmp_path):
    status, output = gpu_check("--json", tmp_path / "report.json")
    assert status == 0
    assert "No GPU: CuPy is not installed" in output
    assert "Replaying bundled captures from NVIDIA H100" in output
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["format_version"] == 1
    assert (report["replayed"], report["matches"], report["rtl_differ"]) == (True, True, 0)
    assert f"{report['rtl_checked']:,}" in output
    assert [x["golden_checked"] for x in report["functions"].values()] == [1024] * 3
    assert report["golden_checked"] > report["rtl_checked"] > 100_000


def test_a_run_is_saved_and_replays_alike(gpu_check, tmp_path):
    path = tmp_path / "my capture"
    status, live = gpu_check("--count", "1e3", "--rtl-count", 0, "--save", path, cupy=fake_cupy())
    assert status == 0
    assert f"with seed {Capture.load(path).seed}" in live
    status, replayed = gpu_check("--replay", path, "--rtl-count", 0)
    assert status == 0
    assert replayed.partition("Instruction")[2] == live.partition("Instruction")[2] != ""


def test_a_gpu_with_other_arithmetic_is_found_out(gpu_check):
    status, output = gpu_check(
        "--count", 1, "--seed", 5, "--rtl-count", 0, cupy=fake_cupy("blackwell")
    )
    assert status == 1
    assert "First difference: wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3" in output


def test_one_wrong_bit_is_counted_for_both_and_shown(gpu_check, tmp_path):
    sample = silicon.h100()["sparse_fp16_fp32"].first(10)
    d = sample.d.copy()
    d.view(np.uint32)[3, 2, 1] ^= 1
    (path := tmp_path / "bad.npz").write_bytes(
        bytes(Capture("H100", HOPPER, 0, [replace(sample, d=d)]))
    )
    status, output = gpu_check("--replay", path)
    assert status == 1
    assert ["Total", "1,280", "1", "1,280", "1"] in [line.split() for line in output.split("\n")]
    assert f"cancel inputs, d[3, 2, 1]: the GPU gives {d.view(np.uint32)[3, 2, 1]:08x}" in output


def test_a_wrong_bit_of_a_special_function_is_shown(gpu_check, tmp_path):
    capture = Capture.load(BUNDLED)
    del capture.samples[1:]
    rcp = capture.functions[-1]
    rcp.y.view(np.uint32)[700] ^= 1
    (path := tmp_path / "bad.npz").write_bytes(bytes(capture))
    status, output = gpu_check("--replay", path, "--rtl-count", 0)
    assert status == 1
    assert f"difference: rcp.approx.ftz.f32 of {rcp.x.view(np.uint32)[700]:08x}" in output


def test_without_verilator_it_says_that_the_rtl_is_not_checked(gpu_check, monkeypatch):
    monkeypatch.setattr(toolchain, "missing_tools", lambda: "verilator not found")
    status, output = gpu_check()
    assert (status, "The RTL is not checked: verilator not found" in output) == (0, True)
    assert gpu_check("--rtl-count", 5)[0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--count", "1e8"], "--count needs a GPU"),
        (["--count", "0"], "at least 1"),
        (["--replay", BUNDLED, "--seed", 1], "does not go with --replay"),
        (["--replay", BUNDLED, "--json", BUNDLED], "also an input"),
        (["--replay", BUNDLED, "--model", "gpt2"], "holds instructions, not a model"),
        (["--prompt", "Hello"], "--prompt is for the check of a model"),
        (["--model", "gpt2", "--count", 5], "--count is for instructions"),
        (["--replay", "absent.npz"], "absent.npz: No such file"),
        (["--replay", __file__], "not a whole capture"),
        (["--replay", silicon.CUT / "h100_lanes" / "fp16_fp32.npz"], "not a whole capture"),
    ],
)
def test_refusals_name_the_cause(gpu_check, arguments, message):
    status, output = gpu_check(*arguments)
    assert status == 2
    assert message in output


def test_damaged_and_newer_captures_are_refused(tmp_path, monkeypatch):
    sample, path = silicon.h100()["fp16_fp32"].first(2), tmp_path / "capture.npz"
    path.write_bytes(BUNDLED.read_bytes()[:5000])
    with pytest.raises(Error, match="not a whole capture"):
        Capture.load(path)
    path.write_bytes(bytes(Capture("H100", HOPPER, 0, [replace(sample, d=sample.d[:1])])))
    with pytest.raises(Error, match=r"sample 0 .* are not tiles"):
        Capture.load(path)
    monkeypatch.setattr(captures, "CAPTURE_VERSION", 0)
    with pytest.raises(Error, match="version 1: this weftcore reads version 0"):
        Capture.load(BUNDLED)


def test_instructions_are_named_as_the_captured_ones():
    known = {str(instruction) for instruction in instructions.instructions_of(90)}
    assert {sample.instruction for sample in silicon.h100().values()} <= known


def test_each_compute_capability_has_its_profile():
    names = [instructions.profile_of(x).name for x in (75, 80, 86, 89, 90, 100, 120)]
    assert names == ["turing", "ampere", "ampere", "ada", "hopper", "blackwell", "blackwell"]
    with pytest.raises(Error, match=r"7\.0 has no m16n8"):
        instructions.profile_of(70)
