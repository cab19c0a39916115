"""tools/dev on a bare machine, whose programs are stand-ins that log how they were called."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UTILITIES = ["cmp", "cp", "dirname", "env", "ln", "mkdir", "readlink", "rm", "sed"]
PROGRAMS = {
    "id": 'echo "$USER_ID"',
    "sudo": 'exec "$@"',
    "apt-get": '[ "$1" = update ] || { shift 3; for p; do ln -s id "$PATH/${p#open}"; done; }',
    "python3": """
        [ "$2" = venv ] || exit 0
        mkdir -p "$3/bin"
        for p in pip python weftcore; do cp "$0" "$3/bin/$p"; done
    """,
}


class Machine:
    def __init__(self, home):
        self.home, self.bin, self.checkout = home, home / "bin", home / "my checkout"
        self.bin.mkdir()
        (self.checkout / "tools").mkdir(parents=True)
        for name in ("tools/dev", "pyproject.toml"):
            shutil.copy(ROOT / name, self.checkout / name)
        for name in UTILITIES:
            (self.bin / name).symlink_to(shutil.which(name))
        for name, body in PROGRAMS.items():
            (self.bin / name).write_text(f'#!/bin/sh\necho "${{0##*/}} $*" >> log\n{body}\n')
            (self.bin / name).chmod(0o755)

    def dev(self, *arguments, user_id=0, status=0):
        """The calls that it made from the caller's directory, and what it said."""
        (self.home / "log").write_text("")
        result = subprocess.run(
            [self.checkout / "tools" / "dev", *arguments],
            cwd=self.home,
            env={"PATH": str(self.bin), "USER_ID": str(user_id)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stderr
        return (self.home / "log").read_text(), result.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_run_sets_up_once(machine):
    (machine.bin / "make").symlink_to("id")
    calls, said = machine.dev("run", "model.onnx")
    assert "installing with apt: verilator g++\n" in said
    assert f"-e {machine.checkout}\n" in calls
    assert "sudo" not in calls
    assert machine.dev("run", "model.onnx") == ("weftcore run model.onnx\n", "")


def test_a_changed_pyproject_is_installed_again(machine):
    machine.dev("verilog")
    with (machine.checkout / "pyproject.toml").open("a") as file:
        file.write("\n")
    assert "pip install" in machine.dev("verilog")[0]


def test_tests_bring_what_run_needs_too(machine):
    calls, said = machine.dev("test", "-k", "array", user_id=1000)
    assert "verilator g++ make iverilog" in said
    assert "sudo env" in calls
    assert f"-e {machine.checkout}[test]" in calls
    assert calls.endswith(f"{machine.checkout}/sim_tests -k array\n")
    (machine.home / "mine.py").touch()
    assert machine.dev("test", "mine.py::test_one")[0].endswith("worksteal mine.py::test_one\n")
    assert machine.dev("run") == ("weftcore run\n", "")


@pytest.mark.parametrize("command", ["verilog -o rtl", "run --backend python", "run --help"])
def test_jobs_that_need_no_program_install_none(machine, command):
    calls, _ = machine.dev(*command.split())
    assert "apt-get" not in calls
    assert calls.endswith(f"weftcore {command}\n")


@pytest.mark.parametrize("command", ["soc --board sim", "test -m thorough", "programs"])
def test_the_soc_and_its_tests_get_a_compiler_for_the_firmware(machine, command):
    assert "gcc-riscv64-unknown-elf\n" in machine.dev(*command.split())[1]


@pytest.mark.parametrize("command", ["bench dram-rules", "verify", "soc"])
def test_jobs_that_simulate_get_verilator(machine, command):
    assert "installing with apt: verilator g++ make" in machine.dev(*command.split())[1]


def test_without_apt_the_programs_are_named(machine):
    (machine.bin / "apt-get").unlink()
    calls, said = machine.dev("run")
    assert "please install verilator g++ make\n" in said
    assert calls.endswith("weftcore run\n")
    assert "please install verilator g++ make iverilog" in machine.dev("test", status=1)[1]


@pytest.mark.parametrize(
    ("command", "extras"),
    [
        ("explain --html page.html", "plot"),
        ("run --html=page.html", "plot,quantize"),
        ("generate gpt2 --prompt Hello", "pytorch"),
        ("run model.pt2 --input x.npy", "pytorch"),
        ("run model.onnx --labels labels.csv", "quantize"),
        ("run model.onnx --on-host", "quantize"),
        ("sweep --scheduler tcp://host:8786 --synth ecp5", "plot,cluster,fpga"),
        ("soc --board ulx3s-sim", "soc"),
        ("soc --board=ULX3S -o out", "soc,fpga"),
        ("bench litedram dram-rules", "soc"),
        ("soc model.pt2 --board ulx3s -o out", "soc,fpga,pytorch"),
    ],
)
def test_an_option_brings_its_extra(machine, command, extras):
    assert f"-e {machine.checkout}[{extras}]\n" in machine.dev(*command.split())[0]
