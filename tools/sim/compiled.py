"""The `compiled` backend: the RTL in Verilator, with a native clock loop and memory model."""

import ctypes
import os
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_uint8, c_uint64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from weftcore.axi.behaviour import OPTIONS
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.dram import NUMBERS
from weftcore.golden.spec.errors import ToolError
from weftcore.sim.analyser import Analyser, sample_type
from weftcore.sim.build import simulator_library
from weftcore.sim.dram_controller import DramCommand, DramCounts, Kind
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.simulator import RESET_CYCLES, RegisterPins, Simulator, TraceEvent

_SETTINGS = ("latency", "stall_threshold", "seed", *OPTIONS)
_PART_SETTINGS = ("burst_bytes", "burst_clocks", "interleaved_groups", *NUMBERS)


class _MemorySettings(ctypes.Structure):
    _fields_ = [
        ("contents", c_void_p),
        *((name, c_uint64) for name in ("size", "id_bits", *_SETTINGS)),
        *((name, c_int64) for name in ("clock_khz", *_PART_SETTINGS)),
    ]


def memory_settings(
    memory: MemoryModel, contents: NDArray[np.uint8], id_bits: int
) -> ctypes.Structure:
    values = [getattr(memory, name) for name in _SETTINGS]
    if memory.part is not None:
        values += [memory.clock_khz, *(getattr(memory.part, name) for name in _PART_SETTINGS)]
    return _MemorySettings(contents.ctypes.data, contents.size, id_bits, *values)


# The result and the arguments of each function in harness.cpp.
_FUNCTIONS = {
    "harness_open": (c_void_p, [POINTER(_MemorySettings), c_char_p]),
    "harness_close": (c_int, [c_void_p]),
    "harness_waves_error": (c_int, [c_void_p]),
    "harness_flush_waves": (None, [c_void_p]),
    "harness_reset": (None, [c_void_p, c_uint64]),
    "harness_reseed": (None, [c_void_p]),
    "harness_dram_counts": (None, [c_void_p, c_void_p]),
    "harness_record_dram": (None, [c_void_p]),
    "harness_dram_commands": (c_void_p, [c_void_p, POINTER(c_uint64)]),
    "harness_silence": (None, [c_void_p, c_bool]),
    "harness_run": (c_bool, [c_void_p, POINTER(RegisterPins), c_uint64, POINTER(c_uint64)]),
    "harness_sram": (POINTER(c_uint8), [c_void_p, c_char_p, POINTER(c_uint64)]),
    "harness_record_only": (None, [c_void_p, c_uint64, c_uint64]),
    "harness_take_samples": (c_void_p, [c_void_p, POINTER(c_uint64)]),
    "harness_trace_length": (c_uint64, [c_void_p]),
    "harness_take_trace": (None, [c_void_p, c_void_p]),
}


class CompiledSimulator(Simulator):
    """Works on `contents` in place, and releases the GIL while it runs."""

    step_cycles = 2048

    def __init__(
        self,
        config: Config,
        memory: MemoryModel,
        contents: NDArray[np.uint8],
        waves: Path | None,
        analyser: Analyser | None = None,
    ) -> None:
        super().__init__(waves, analyser)
        if analyser is None:
            library = simulator_library(config, waves.suffix.lower() if waves else None)
        else:
            library = simulator_library(config, ".vcd", is_sampled=True)
            waves, self._sample_type = self._waves_path or Path(os.devnull), sample_type(config)
        self._library = _load(library)
        # The library holds only its address.
        self._contents = contents
        settings = memory_settings(memory, contents, config.used_id_bits)
        self._harness = self._library.harness_open(settings, os.fsencode(waves or ""))
        if self._recorded is not None:
            self._library.harness_record_only(
                self._harness, self._recorded.start, self._recorded.stop
            )

    def run(self, cycles: int) -> bool:
        ran = c_uint64()
        interrupt = self._library.harness_run(self._harness, self.pins, cycles, ran)
        self.cycles += ran.value
        if self._waves_path:
            self._check_waves(self._library.harness_waves_error(self._harness))
        self._pass_samples_on()
        return interrupt

    def reset(self, cycles: int = RESET_CYCLES) -> None:
        self._drop_register_access()
        self._library.harness_reset(self._harness, cycles)
        self.announce(None)
        self._pass_samples_on()

    def reseed(self) -> None:
        self._library.harness_reseed(self._harness)

    def dram_counts(self) -> DramCounts:
        counts = (c_int64 * len(DramCounts._fields))()
        self._library.harness_dram_counts(self._harness, counts)
        return DramCounts(*counts)

    def record_dram(self) -> None:
        self._library.harness_record_dram(self._harness)

    def dram_commands(self) -> list[DramCommand]:
        count, width = c_uint64(), len(DramCommand._fields)
        start = self._library.harness_dram_commands(self._harness, count)
        rows = np.frombuffer(ctypes.string_at(start, 8 * width * count.value), np.int64)
        return [
            DramCommand(clock, Kind(kind), bank, row)
            for clock, kind, bank, row in rows.reshape(-1, width).tolist()
        ]

    def silence_memory(self, is_silent: bool) -> None:
        self._library.harness_silence(self._harness, is_silent)

    def take_trace(self) -> list[TraceEvent]:
        length = self._library.harness_trace_length(self._harness)
        events = np.empty((length, len(TraceEvent._fields)), np.uint64)
        self._library.harness_take_trace(self._harness, events.ctypes.data)
        return [TraceEvent(*event) for event in events.tolist()]

    def read_sram(self, path: str) -> NDArray[np.uint8]:
        return self._sram(path).copy()

    def write_sram(self, path: str, rows: NDArray[np.uint8]) -> None:
        self._sram(path)[: len(rows), : rows.shape[1]] = rows

    def _sram(self, path: str) -> NDArray[np.uint8]:
        shape = (c_uint64 * 2)()
        if not (words := self._library.harness_sram(self._harness, path.encode(), shape)):
            raise ToolError(f"the simulator has no SRAM {path}")
        return np.ctypeslib.as_array(words, tuple(shape))

    def _pass_samples_on(self) -> None:
        if self._analyser is not None:
            size = c_uint64()
            samples = self._library.harness_take_samples(self._harness, size)
            rows = ctypes.string_at(samples, size.value)
            self._analyser.observe(np.frombuffer(rows, self._sample_type))

    def flush_waves(self) -> None:
        self._library.harness_flush_waves(self._harness)
        self._check_waves(self._library.harness_waves_error(self._harness))

    def close(self) -> None:
        harness, self._harness = self._harness, None
        errno = harness and self._library.harness_close(harness)
        if not self._has_lost_waves:
            self._check_waves(errno)


@cache
def _load(path: Path) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ToolError(f"cannot load the simulator that was built: {error}") from error
    for name, (result, arguments) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
