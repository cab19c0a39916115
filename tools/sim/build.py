"""Builds the compiled simulator of a configuration, or finds it in the cache.

The cache has two levels. KEY.link, under a hash of the sources, names a library, so a hit
elaborates nothing. The library's own name is a hash of its Verilog, so an edit that leaves the
Verilog as it was compiles nothing.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from weftcore import hdl
from weftcore.golden import spec
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error, ToolError
from weftcore.sim import toolchain
from weftcore.sim.analyser import sample_type
from weftcore.sim.build_cache import (
    build_directory,
    cache_folder,
    claim_library,
    digest,
    explaining_disk_errors,
    fetch,
    store,
)
from weftcore.sim.memory_model import STALL_BITS
from weftcore.sim.native import Recipe
from weftcore.sim.progress import Progress

_HERE = Path(__file__).parent
_NATIVE_SOURCES = tuple(
    _HERE / name for name in ("harness.cpp", "axi_memory.h", "dram_controller.h", "waves.h")
)
_DESIGN_FOLDERS = (Path(hdl.__file__).parent, Path(spec.__file__).parent, _HERE.parent / "verilog")
_HARNESS_WRITERS = (_HERE / "harness_verilog.py", _HERE / "analyser.py")
# Verilator would leave commands and rows of sums out of the waveform.
_WIDE_SIGNALS = ("--trace-max-width", "4096")
_FLAGS_BY_WAVES = {
    # A temporary that two functions share is stored in memory, and a concatenation of more words
    # than the limit is copied again for each of its parts.
    None: ["--output-split-cfuncs", "100000", "--expand-limit", "256"],
    ".vcd": ["--trace", "-CFLAGS", "-DWAVES_VCD"],
    ".fst": ["--trace-fst", "-CFLAGS", "-DWAVES_FST"],
}


def simulator_library(
    config: Config, waves_suffix: str | None = None, is_sampled: bool = False
) -> Path:
    """The shared library for this configuration; a traced one for `.vcd` or `.fst`. One that
    `is_sampled` serves an analyser.
    """
    recipe = _recipe(config, waves_suffix)
    if is_sampled:
        sampling = ("-CFLAGS", f"-DSAMPLE_BYTES={sample_type(config).itemsize}")
        recipe = replace(recipe, flags=(*recipe.flags, *sampling, *_WIDE_SIGNALS))
    try:
        with explaining_disk_errors():
            key = _source_key(config, recipe)
            return _linked_library(key) or _build(config, recipe, key, is_sampled)
    except Error as error:
        raise ToolError(str(error)) from error


def library_from_verilog(config: Config, files: dict[str, str], flags: tuple[str, ...]) -> Path:
    """The same from other `files` than `harness_verilog` gives, with more flags for Verilator."""
    recipe = _recipe(config, None)
    recipe = replace(recipe, flags=recipe.flags + flags)
    return recipe.build(files, f"a changed simulator of {config}")


def _recipe(config: Config, waves_suffix: str | None) -> Recipe:
    c_flags = f"-DBUS_BYTES={config.bus_bytes} -DSTALL_BITS={STALL_BITS}"
    flags = ("-CFLAGS", c_flags, *_FLAGS_BY_WAVES[waves_suffix])
    return Recipe(_NATIVE_SOURCES, flags, sinks_logic=waves_suffix is None)


def design_fingerprint(config: Config) -> list[str | bytes]:
    """All that decides the accelerator's Verilog."""
    sources = [path for folder in _DESIGN_FOLDERS for path in sorted(folder.rglob("*.py"))]
    settings = [json.dumps(config.to_dict()), *toolchain.generator_versions()]
    return [*settings, *(path.read_bytes() for path in sources)]


def _source_key(config: Config, recipe: Recipe) -> str:
    writers = [path.read_bytes() for path in _HARNESS_WRITERS]
    return digest([*design_fingerprint(config), *writers, *recipe.fingerprint])


def _linked_library(key: str) -> Path | None:
    name = fetch(cache_folder() / f"{key}.link")
    library = cache_folder() / name.decode() if name else None
    return library if library and claim_library(library) else None


def _build(config: Config, recipe: Recipe, key: str, is_sampled: bool) -> Path:
    purpose = " that traces a difference" * is_sampled
    with (
        Progress(f"building the simulator of {config}{purpose}, once") as progress,
        build_directory(key, lambda: progress.update("in another process")) as folder,
    ):
        if library := _linked_library(key):
            return library

        module, keys = "weftcore.sim.harness_verilog", json.dumps([config.to_dict(), is_sampled])
        search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        step, command = "writing Verilog", [sys.executable, "-P", "-m", module, keys]
        toolchain.run_tool(
            step, command, folder, lambda: progress.update(step), {"PYTHONPATH": search_path}
        )
        files = {path.name: path.read_text("utf-8") for path in sorted(folder.glob("*.v"))}
        library = recipe.compile(files, folder, progress)

        # If the sources were edited meanwhile, the key may not describe this library.
        if _source_key(config, recipe) == key:
            store(cache_folder() / f"{key}.link", library.name.encode())
        return library
