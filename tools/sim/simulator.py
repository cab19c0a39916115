"""What the host's driver needs of a simulator."""

import ctypes
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec.errors import Malfunction, ToolError
from weftcore.hdl.common.axi import Response
from weftcore.sim.analyser import Analyser, Launch
from weftcore.sim.dram_controller import DramCommand, DramCounts

RESET_CYCLES = 4
_MOST_ACCESS_CYCLES = 64

HOST_PINS = ("awvalid", "awaddr", "wvalid", "wdata", "arvalid", "araddr")
DEVICE_PINS = ("awready", "wready", "bvalid", "bresp", "arready", "rvalid", "rdata", "rresp")


class RegisterPins(ctypes.Structure):
    """The AXI4-Lite port, laid out as in harness.cpp.

    The host writes whole words, and is always ready for a response.
    """

    _fields_ = [(name, ctypes.c_uint32) for name in (*HOST_PINS, *DEVICE_PINS)]


class TraceEvent(NamedTuple):
    """Bit 4c + q of a mask: the next command of core c's queue q started, or finished, then."""

    cycle: int
    started: int
    retired: int


class Simulator(ABC):
    """An accelerator with a memory on its AXI4 port.

    Every input of the accelerator comes from a register: what the host puts in `pins` is driven
    from the next clock on, and after `run` the device's pins are those of that same clock.
    """

    # Cycles that take a fraction of a second. Pausing after them changes no cycle count.
    step_cycles: ClassVar[int]

    def __init__(self, waves: Path | None = None, analyser: Analyser | None = None) -> None:
        """An `analyser` chooses the waveform, in place of `waves`."""
        self._analyser, self._recorded = analyser, None
        if analyser is not None:
            waves, self._recorded = analyser.attach()
        self.pins = RegisterPins()
        self.cycles = 0
        self._waves_path = waves
        self._has_lost_waves = False

    @abstractmethod
    def run(self, cycles: int) -> bool:
        """Run for `cycles`, or until a clock in which the interrupt is high; say whether it is."""

    @abstractmethod
    def reset(self) -> None:
        """Pulse the reset pin, and make the memory forget its open bursts."""

    @abstractmethod
    def reseed(self) -> None:
        """Start the memory's random pauses again from the seed, and its DRAM from a refresh."""

    @abstractmethod
    def dram_counts(self) -> DramCounts:
        """Since `reseed`. The memory must have a DRAM, as for the next two."""

    @abstractmethod
    def record_dram(self) -> None:
        """Keep the DRAM's commands from now on."""

    @abstractmethod
    def dram_commands(self) -> list[DramCommand]:
        """Those that were kept since `reseed`."""

    @abstractmethod
    def silence_memory(self, is_silent: bool) -> None:
        """Make the memory pause on all its channels, or go on where it stopped."""

    @abstractmethod
    def take_trace(self) -> list[TraceEvent]:
        """The events since the last call."""

    @abstractmethod
    def read_sram(self, path: str) -> NDArray[np.uint8]:
        """A copy of the `Sram` at this dotted path in the accelerator, as [row, byte]. No cycle
        passes. A row may have more bytes than its bits need.
        """

    @abstractmethod
    def write_sram(self, path: str, rows: NDArray[np.uint8]) -> None:
        """Set its first rows."""

    @abstractmethod
    def flush_waves(self) -> None:
        """Bring the waveform file, if there is one, up to the present clock."""

    @abstractmethod
    def close(self) -> None:
        """Finish the waveform file and release the model. A failure is raised only once."""

    def announce(self, launch: Launch | None) -> None:
        """Tell the analyser, if there is one, of the program that the host is about to start."""
        if self._analyser is not None:
            self._analyser.begin(self, launch)

    def read(self, offset: int) -> int:
        """Read a register over AXI4-Lite."""
        pins = self.pins
        pins.arvalid, pins.araddr = 1, offset
        for _ in range(_MOST_ACCESS_CYCLES):
            self.run(1)
            if pins.arready:
                pins.arvalid = 0
            if pins.rvalid:
                _check_response(pins.rresp, f"a read of register {offset:#x}")
                return pins.rdata
        raise Malfunction(f"the device did not answer a read of register {offset:#x}")

    def write(self, offset: int, value: int) -> None:
        """Write a register over AXI4-Lite."""
        pins = self.pins
        pins.awvalid, pins.awaddr, pins.wvalid, pins.wdata = 1, offset, 1, value
        for _ in range(_MOST_ACCESS_CYCLES):
            self.run(1)
            if pins.awready:
                pins.awvalid = 0
            if pins.wready:
                pins.wvalid = 0
            if pins.bvalid:
                _check_response(pins.bresp, f"a write to register {offset:#x}")
                return
        raise Malfunction(f"the device did not answer a write to register {offset:#x}")

    def _check_waves(self, errno: int | None) -> None:
        if errno:
            self._has_lost_waves = True
            raise ToolError(f"{self._waves_path}: cannot write the waveform: {os.strerror(errno)}")

    def _drop_register_access(self) -> None:
        self.pins.awvalid = self.pins.wvalid = self.pins.arvalid = 0


def _check_response(response: int, access: str) -> None:
    if response != Response.OKAY:
        raise Malfunction(f"the device answered {access} with {Response(response).name}")
