"""Verilator, with the model in this process."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint8, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from amaranth import Value

from weftcore import sim
from weftcore.golden.spec.errors import Error
from weftcore.sim.build_cache import explaining_disk_errors
from weftcore.sim.native import Recipe
from weftcore.testbench.backends.backend import Backend, Changes, Halt
from weftcore.testbench.backends.variables import Variables
from weftcore.testbench.designs.design import Design, Domain
from weftcore.testbench.designs.verilator import FLAGS, TOP, require_verilator
from weftcore.testbench.failures import DesignFailure

_HERE = Path(__file__).parent
RECIPE = Recipe(
    (_HERE / f"{TOP}.cpp", _HERE / "hooks.h", Path(sim.__file__).with_name("waves.h")),
    (
        *FLAGS,
        *("--trace", "--trace-structs", "--trace-max-width", "65536", "--x-assign", "0"),
        # The makefile must not look for the files from which the text was made.
        "--no-MMD",
        *("-CFLAGS", "-I. -DWAVES_VCD '-DVL_VERILATED_INCLUDE=<hooks.h>'"),
    ),
    as_written=True,
)
_FUNCTIONS = {
    "open": (c_void_p, [c_char_p]),
    "close": (c_int, [c_void_p]),
    "variable": (c_void_p, [c_void_p, c_char_p]),
    "output": (c_char_p, [c_void_p]),
    "power_on": (None, [c_void_p, c_char_p]),
    "settle": (c_int, [c_void_p, c_uint64]),
    "finish": (c_int, [c_void_p]),
    "run_until_change": (
        c_int,
        [c_void_p, c_void_p, c_uint8, c_uint64, c_void_p, c_uint64, c_void_p, c_size_t]
        + [c_void_p] * 2,
    ),
}
_STOPPED = 2


def simulator_library(design: Design) -> Path:
    return RECIPE.build({f"{TOP}.v": design.model.verilog}, f"a simulator of {design.name}")


class CompiledBackend(Backend):
    runs_ahead = True

    def __init__(self, design: Design) -> None:
        require_verilator()
        self._design, self._model = design, design.model
        try:
            with explaining_disk_errors():
                self._library = ctypes.CDLL(str(simulator_library(design)))
        except Error as error:
            raise type(error)(self._model.readable(str(error))) from None
        for name, signature in _FUNCTIONS.items():
            function = getattr(self._library, f"bench_{name}")
            function.restype, function.argtypes = signature
        self._initial_lines = "\n".join(["", *self._model.initial_lines, ""]).encode()
        self._run: int | None = None
        self._variables: Any = None
        self._is_replay = False

    def run(self, body: Callable[[], None]) -> None:
        with self._opened():
            self._power_on()
            body()
            self._check(self._library.bench_finish(self._run))

    def get(self, value: Value) -> int:
        return self._variables.get(value)

    def apply(self, time: int, changes: Changes) -> None:
        for signal, bits in changes:
            self._variables.set(signal, bits)
        if status := self._library.bench_settle(self._run, time):
            self._check(status)

    def run_until_change(
        self, domain: Domain, period: int, cycle: int, last_cycle: int, watched: Iterable[Value]
    ) -> Halt:
        cells = [cell for value in watched for cell in self._variables.storage(value)]
        clock, reached, is_halfway = c_uint8(), c_uint64(cycle), c_bool()
        if domain.clock is not None:
            (clock,) = self._variables.storage(domain.clock)
        status = self._library.bench_run_until_change(
            *(self._run, ctypes.addressof(clock), domain.clock_level, period),
            *(ctypes.byref(reached), last_cycle, ctypes.byref(is_halfway), len(cells)),
            (c_void_p * len(cells))(*map(ctypes.addressof, cells)),
            (c_size_t * len(cells))(*map(ctypes.sizeof, cells)),
        )
        try:
            self._check(status)
        except DesignFailure as failure:
            return Halt(reached.value, is_halfway.value, failure)
        return Halt(reached.value, is_halfway.value, None)

    def write_waves(self, path: Path, events: Iterable[tuple[int, Changes]]) -> None:
        with self._opened(path), contextlib.suppress(DesignFailure):
            self._power_on()
            for time, changes in events:
                self.apply(time, changes)

    @contextlib.contextmanager
    def _opened(self, waves: Path | None = None) -> Iterator[None]:
        if self._run is not None:
            raise Error("this design is already running on another bench")
        library = self._library
        self._run = run = library.bench_open(waves and os.fsencode(waves))
        self._variables = Variables(self._model, lambda n: library.bench_variable(run, n.encode()))
        self._is_replay = waves is not None
        try:
            yield
        finally:
            self._run = self._variables = None
            error = library.bench_close(run)
        if error:
            raise OSError(error, os.strerror(error), str(waves))

    def _power_on(self) -> None:
        """Run the `initial` blocks, and any first reset, all at time 0."""
        cycles, domains = self._design.reset_cycles, self._design.domains.values()
        if cycles is None:
            self.apply(0, [])
            return
        resets = [(one.reset, one.reset_level) for one in domains if one.reset is not None]
        clocks = [(one.clock, one.clock_level) for one in domains if one.clock is not None]
        # An asynchronous reset needs an edge.
        held = [resets, *[_inverted(clocks), clocks] * cycles] if resets and cycles else []
        self._library.bench_power_on(self._run, self._initial_lines)
        for changes in [_inverted(resets), *held, _inverted(resets)]:
            self.apply(0, changes)
        self._library.bench_power_on(self._run, None)

    def _check(self, status: int) -> None:
        if not status:
            return
        output = self._library.bench_output(self._run).decode(errors="replace")
        if status == _STOPPED:
            raise DesignFailure(self._model.readable(output).strip())
        if not self._is_replay:
            sys.stdout.write(self._model.readable(output))


def _inverted(levels: Changes) -> Changes:
    return [(signal, 1 - level) for signal, level in levels]
