"""A full disk or a broken tool is exit status 2, and leaves no half of a file or a folder."""

import contextlib
import errno
import os
import resource
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import weftcore as wc
from support.command_line import runner
from weftcore.example import digits
from weftcore.export.synthesis import asic, flow
from weftcore.golden.spec.errors import Fault, Malfunction
from weftcore.sim import compiled, toolchain
from weftcore.studies.benchmarks import suite
from weftcore.studies.benchmarks.figure import Figure
from weftcore.verification import execution
from weftcore.verilog import folders
from weftcore.verilog.folders import write_folder

MATMUL = "matmul a.npy a.npy --config tiny"
VERIFY = "verify --config tiny --only relu --jobs 1"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    run = runner(tmp_path, monkeypatch, capsys)
    np.save("a.npy", np.ones((4, 4), np.int8))
    return run


@contextlib.contextmanager
def room_for(nbytes):
    """In each file. A write beyond it fails as on a full disk, but with EFBIG."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
    try:
        # Python would keep the half of a compiled module.
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def tree():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize("option", ["-o", "--json", "--html", "--trace", "--program"])
def test_a_file_that_does_not_fit_leaves_the_earlier_one(cli, option):
    assert cli(f"{MATMUL} {option} out")[0] == 0
    before = tree()
    with room_for(100):
        status, _, error = cli(f"{MATMUL} {option} out")
    assert (status, error, tree()) == (2, "weftcore: error: out: File too large\n", before)


@pytest.mark.parametrize("backend", ["compiled", "python"])
def test_waves_on_a_full_disk(cli, backend):
    Path("w.vcd").symlink_to("/dev/full")
    status, _, error = cli(f"{MATMUL} --backend {backend} --waves w.vcd")
    assert (status, error.count("error")) == (2, 1)
    assert "w.vcd: cannot write the waveform: No space left on device" in error


@pytest.mark.parametrize("name", ["w.vcd", pytest.param("w.fst", marks=pytest.mark.long)])
def test_a_disk_that_fills_during_the_waves(cli, name):
    assert cli(f"{MATMUL} --waves {name}")[0] == 0
    size = os.path.getsize(name)
    for room in (size // 2, size - 1):
        with room_for(room):
            status, _, error = cli(f"{MATMUL} --waves {name}")
        assert (status, "cannot write the waveform: File too large" in error) == (2, True)


@pytest.mark.parametrize("words", [["doctor"], ["--help"]])
def test_a_standard_output_on_a_full_disk(words):
    options = {"env": os.environ | {"PYTHONUNBUFFERED": ""}, "text": True}
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "weftcore", *words]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, **options)
        assert subprocess.run(command, stdout=full, stderr=full, **options).returncode == 2
    assert (result.returncode, result.stderr) == (2, "weftcore: error: No space left on device\n")


@pytest.mark.parametrize("line", [f"compile '{digits.MODEL}'", "verilog --top array"])
def test_a_folder_is_whole_or_as_it_was_and_a_repeat_works(cli, line):
    Path("small.toml").write_text("rows = 2\ncols = 2")
    for config in ("tiny", "small.toml"):
        before = tree()
        with mock.patch.object(folders, "replace_files", room_for(3000)(folders.replace_files)):
            status, _, error = cli(f"{line} --config {config} -o new/folder")
        assert (status, tree()) == (2, before), error
        assert cli(f"{line} --config {config} -o new/folder")[0] == 0
        assert tree() != before


def test_the_files_of_a_sweep_change_together(cli):
    sweep = "sweep --config tiny --estimate --jobs 1 --vary latency="
    assert cli(f"{sweep}8,9")[0] == 0
    Path("full.csv").symlink_to("/dev/full")
    before = tree()
    status, _, error = cli(f"{sweep}9 --csv full.csv")
    assert (status, "full.csv: No space left" in error, tree()) == (2, True, before)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_at_any_rename_is_undone(cli, monkeypatch, error):
    write_folder(Path("ip"), {"a": "old", "sub/b": "old"})
    Path("ip/mine").write_text("mine")
    before, rename, renames = tree(), Path.rename, 8
    new = dict.fromkeys(["a", "sub/b", "sub/c", "more/d"], "new")
    for allowed in range(renames):
        steps = iter([*[rename] * allowed, failing(error), *[rename] * renames])
        monkeypatch.setattr(Path, "rename", lambda *paths, steps=steps: next(steps)(*paths))
        with pytest.raises((wc.Error, KeyboardInterrupt)):
            write_folder(Path("ip"), new)
        assert tree() == before
    monkeypatch.setattr(Path, "rename", rename)
    write_folder(Path("ip"), new)
    assert [Path("ip", name).read_text() for name in (*new, "mine")] == [*new.values(), "mine"]


def test_a_synthesis_that_fails_leaves_no_folder(cli, monkeypatch):
    def estimate(build, *_, **__):
        build.write("netlist.v", "half")
        raise wc.Error("yosys failed")

    monkeypatch.setattr(asic, "estimate", estimate)
    monkeypatch.setattr(flow, "require", lambda *_: None)
    monkeypatch.setattr(flow.Liberty, "load", lambda _: None)
    status, _, error = cli("synth --target asic --top array --config tiny --no-timing -o run")
    assert (status, "yosys failed" in error, os.listdir()) == (2, True, ["a.npy"])


@pytest.mark.parametrize(("value", "status"), [(0.9, 0), (0.7, 1)])
def test_bench_gives_1_for_a_missed_target(cli, monkeypatch, value, status):
    figures = [Figure("first", value, target=0.8), Figure("second", 0.9, target=0.8)]
    monkeypatch.setattr(suite, "benchmarks", lambda _: {"some": suite.Benchmark(lambda: figures)})
    assert cli("bench some --json b.json")[0] == status
    assert "second" in Path("b.json").read_text()


def test_an_unexpected_exception_is_one_message(cli, monkeypatch):
    monkeypatch.setattr(wc.Device, "matmul", failing(KeyError("lost")))
    status, _, error = cli(f"{MATMUL} --backend golden")
    assert (status, error.count("\n")) == (2, 1)
    assert "an unexpected KeyError in test_failures.py, line" in error


def test_verify_blames_no_failed_build_on_the_rtl(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("WEFTCORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(toolchain, "run_tool", failing(wc.Error("g++ is broken")))
    status, out, error = cli(VERIFY)
    assert (status, "failed" in out, "g++ is broken" in error) == (2, False, True)


def test_verify_blames_no_library_that_does_not_load_on_the_rtl(cli, monkeypatch):
    monkeypatch.setattr(compiled, "simulator_library", lambda *_: Path("a.npy").absolute())
    status, out, error = cli(VERIFY)
    assert (status, "failed" in out, "cannot load the simulator" in error) == (2, False, True)


@pytest.mark.parametrize(
    ("tool", "error"),
    [
        ("Machine", KeyError("lost")),
        ("Machine", wc.Error("a race")),
        ("Machine", wc.DeviceFault(Fault.SCRATCHPAD_RANGE, 0)),
        ("run_on_device", wc.Error("the buffer does not fit")),
        ("run_on_device", AssertionError()),
    ],
)
def test_verify_shrinks_a_crash_of_its_tools_and_gives_2(cli, monkeypatch, tool, error):
    monkeypatch.setattr(execution, tool, failing(error))
    status, out, message = cli(VERIFY)
    blame = f"not the RTL: {type(error).__name__}"
    assert (status, "Replay:" in out, blame in message) == (2, True, True)


@pytest.mark.parametrize("error", [wc.DeviceFault(Fault.BUS_READ, 0), Malfunction("it hangs")])
def test_verify_gives_1_where_only_the_rtl_stops(cli, monkeypatch, error):
    monkeypatch.setattr(execution, "run_on_device", failing(error))
    assert cli(VERIFY)[0] == 1
