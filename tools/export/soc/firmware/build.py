"""Compiles the boot ROM, and the firmware that runs a model."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from weftcore.sim.toolchain import run_tool
from weftcore.verilog.folders import write_folder

PROGRAMS = ("riscv64-unknown-elf-gcc", "make")
FIRMWARE = "firmware.bin"

_HERE = Path(__file__).parent

Files = dict[str, str | bytes]


def sources(headers: Mapping[str, str]) -> Files:
    """With the SoC's `headers`, all that is the same for every model."""
    own = (path for path in sorted(_HERE.iterdir()) if path.suffix in (".c", ".h", ".S", ".ld"))
    return {
        "Makefile": (_HERE / "Makefile.mk").read_text(),
        **{path.name: path.read_text() for path in own},
        **{f"include/{name}": text for name, text in headers.items()},
    }


def boot_rom(headers: Mapping[str, str]) -> bytes:
    return make("boot.bin", sources(headers))


def make(target: str, files: Files) -> bytes:
    with tempfile.TemporaryDirectory(prefix="weftcore-") as name:
        folder = Path(name)
        write_folder(folder, files)
        step, job = f"compiling {target}", "building the firmware"
        run_tool(step, ["make", target], folder, lambda: None, {"MAKEFLAGS": ""}, job=job)
        return (folder / target).read_bytes()
