"""Verilog and a C++ loop around it, as a shared library."""

import contextlib
import ctypes
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from amaranth.lib import wiring

from weftcore.golden.spec.errors import Error
from weftcore.sim import sinking, toolchain, translation_units
from weftcore.sim.build_cache import (
    build_directory,
    cache_folder,
    claim_library,
    digest,
    explaining_disk_errors,
    fetch,
    in_use,
    store,
)
from weftcore.sim.progress import Progress
from weftcore.verilog.convert import to_verilog
from weftcore.verilog.sram import with_simulated_sram

_LIBRARY = "simulator.so"
_MOST_JOBS = 8
# No key of the cache holds these, so no build may depend on them.
_MAKE_READS = ("MAKEFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "LDLIBS")
# Verilator's makefile names those that built Verilator. conda's are absent, or link to a C++
# library that only conda's Python can load.
_COMPILERS = ("CXX=g++", "LINK=g++", "AR=ar")


@dataclass(frozen=True)
class Recipe:
    """All that decides a library but its Verilog. The top module has the name of the first of the
    C++ `sources`, and `flags` go to Verilator. Our SRAMs are replaced by their model for
    simulation, unless the Verilog is to run `as_written`. `sinks_logic` is for the text of
    `to_verilog`, if nothing looks at its inner wires.
    """

    sources: tuple[Path, ...]
    flags: tuple[str, ...] = ()
    as_written: bool = False
    sinks_logic: bool = False

    @property
    def fingerprint(self) -> list[str | bytes]:
        sources = (
            *self.sources,
            Path(__file__),
            Path(sinking.__file__),
            *translation_units.SOURCES,
        )
        texts = [path.read_bytes() for path in sources]
        return [*self._verilate, *self._make, *toolchain.compiler_versions(), *texts]

    def library_of(self, files: dict[str, str]) -> Path:
        """Its place in the cache."""
        texts = map(self._simulated, files.values())
        return cache_folder() / f"{digest([*texts, *self.fingerprint])}.so"

    def build(self, files: dict[str, str], title: str) -> Path:
        """`compile`, in a folder of its own."""
        key = self.library_of(files).stem
        with (
            Progress(f"building {title}, once") as progress,
            build_directory(key, lambda: progress.update("in another process")) as folder,
        ):
            return self.compile(files, folder, progress)

    def compile(self, files: dict[str, str], folder: Path, progress: Progress) -> Path:
        """Works in `folder`, unless the cache has the library."""
        library = self.library_of(files)
        if claim_library(library):
            return library
        if "--trace-fst" in self.flags:
            toolchain.require_fst_libraries()
        for name, text in files.items():
            (folder / name).write_text(self._simulated(text), encoding="utf-8")
        for source in self.sources:
            shutil.copy(source, folder)

        def run(step: str, command: list[str]) -> None:
            waiting = partial(progress.update, step)
            toolchain.run_tool(step, command, folder, waiting, dict.fromkeys(_MAKE_READS, ""))

        run("running Verilator", self._verilate)
        jobs = min(toolchain.usable_cores(), _MOST_JOBS)
        with self._shared_runtime(folder):
            units = translation_units.joined(folder, self.sources[0], jobs)
            run("compiling C++", [*self._make, *units, f"-j{jobs}"])
        store(library, (folder / _LIBRARY).read_bytes())
        claim_library(library)
        return library

    def _simulated(self, text: str) -> str:
        text = text if self.as_written else with_simulated_sram(text)
        return sinking.with_sunk_logic(text) if self.sinks_logic else text

    @contextlib.contextmanager
    def _shared_runtime(self, folder: Path) -> Iterator[None]:
        """Verilator's own sources are the same for every design, so they are compiled once."""
        flags = [flag for flag in self.flags if not flag.startswith("-D")]
        common = [*flags, Path(__file__).read_bytes(), *toolchain.compiler_versions()]
        runtime = cache_folder() / f"{digest(common)}.runtime"
        runtime.mkdir(exist_ok=True)
        with in_use(runtime):
            for cached in runtime.glob("*.o"):
                if contents := fetch(cached):
                    (folder / cached.name).write_bytes(contents)
            yield
            for compiled in folder.glob("verilated*.o"):
                store(runtime / compiled.name, compiled.read_bytes())

    @property
    def _verilate(self) -> list[str]:
        """Hidden symbols keep the libraries of two designs apart in one process."""
        loop = self.sources[0]
        return [
            *("verilator", "--cc", "--exe", "--Mdir", ".", "-o", _LIBRARY, "-Wno-fatal"),
            *("-Wno-lint", "-O3", "--x-assign", "fast", "--x-initial", "unique"),
            *("--timescale", "1ns/1ns", "-CFLAGS", "-fPIC -fvisibility=hidden"),
            *("-LDFLAGS", "-shared", *self.flags),
            *("--top-module", loop.stem, f"{loop.stem}.v", loop.name),
        ]

    @property
    def _make(self) -> list[str]:
        """Verilator's makefile refuses a folder with a space in its path. Ours are all relative."""
        makefile = f"V{self.sources[0].stem}.mk"
        return ["make", "-f", makefile, "CURDIR=.", "OPT_FAST=-O1", "OPT_GLOBAL=-O1", *_COMPILERS]


def native_library(component: wiring.Component, loop: Path, title: str) -> ctypes.CDLL:
    """One component, with a loop of its own. The build is cached by its Verilog."""
    if missing := toolchain.missing_tools():
        raise Error(f"the RTL cannot be compiled: {missing}")
    with explaining_disk_errors():
        return ctypes.CDLL(str(Recipe((loop,)).build(to_verilog(component, loop.stem), title)))
