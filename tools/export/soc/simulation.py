"""A simulated board, and a terminal on its UART."""

import ctypes
import re
from pathlib import Path
from typing import Self

from litex.tools import litex_term

from weftcore.export.soc.core import MODULE
from weftcore.export.soc.gateware import TOP, Gateware
from weftcore.golden.spec.errors import Error
from weftcore.sim.harness_verilog import compiled_once
from weftcore.sim.native import Recipe
from weftcore.sim.progress import Progress
from weftcore.sim.sinking import with_sunk_logic

# Python looks at the UART, and at Ctrl-C, after each of these.
_STRIDE_CYCLES, _STRIDE_BYTES = 2000, 4096
# No command works this long on what fits in the on-chip memories.
_MOST_QUIET_CYCLES = 1 << 24
_LAST_LINE = re.compile(rb"^(PASS|FAIL|ERROR).*\n", re.M)
_REPLY = re.compile(rb"[KCUE]")
_RECIPE = Recipe(
    (Path(__file__).with_name(f"{TOP}.cpp"),),
    ("--output-split-cfuncs", "100000", "--expand-limit", "256"),
)


class SimulatedBoard:
    """The SoC in Verilator, from power-on. `write`, `read` and `in_waiting` are its UART, as
    pyserial would give it. The clock runs only during a call.
    """

    def __init__(self, gateware: Gateware, title: str) -> None:
        own = {name: text for name, text in gateware.verilog.items() if name.startswith(MODULE)}
        top = ["`verilator_config", *compiled_once(own), "`verilog", gateware.verilog[f"{TOP}.v"]]
        sunk = {name: with_sunk_logic(text) for name, text in own.items()}
        files = {**gateware.verilog, **sunk, f"{TOP}.v": "\n".join(top)}
        self._library = library = ctypes.CDLL(str(_RECIPE.build(files, title)))
        pointer, count = ctypes.c_void_p, ctypes.c_uint64
        for function, result, arguments in (
            (library.soc_open, pointer, []),
            (library.soc_close, None, [pointer]),
            (library.soc_run, count, [pointer, count]),
            (library.soc_send, None, [pointer, pointer, count]),
            (library.soc_receive, count, [pointer, pointer, count]),
            (library.soc_access, None, [pointer, count, pointer, count, ctypes.c_int]),
        ):
            function.restype, function.argtypes = result, arguments
        self._soc = library.soc_open()
        self._received = bytearray()
        self.cycles = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._library.soc_close(self._soc)

    def write(self, data: bytes) -> None:
        self._library.soc_send(self._soc, data, len(data))

    @property
    def in_waiting(self) -> int:
        if not self._received:
            self._advance()
        return len(self._received)

    def read(self) -> bytes:
        """One byte."""
        while not self.in_waiting:
            pass
        return bytes([self._received.pop(0)])

    def read_until(self, end: re.Pattern[bytes], progress: Progress | None = None) -> bytes:
        while not (found := end.search(self._received)):
            self._advance()
            if progress:
                progress.update(f"{self.cycles:,} cycles")
        text = bytes(self._received[: found.end()])
        del self._received[: len(text)]
        return text

    def write_memory(self, address: int, data: bytes) -> None:
        """Over the SoC's bus, as a debugger would. It is rounded up to whole words."""
        self._access(address, bytearray(data), is_write=True)

    def read_memory(self, address: int, size: int) -> bytes:
        return self._access(address, bytearray(size), is_write=False)[:size]

    def run_firmware(self, address: int, firmware: bytes) -> str:
        """What it prints. To save the UART's time, only the jump goes through the boot ROM."""
        request = re.escape(litex_term.sfl_magic_req)
        if failure := _LAST_LINE.search(self.read_until(re.compile(request + rb"|ERROR.*\n"))):
            return failure[0].decode()
        with Progress("simulating the SoC") as progress:
            for start in range(0, len(firmware), _STRIDE_BYTES):
                progress.update("loading the firmware")
                self.write_memory(address + start, firmware[start : start + _STRIDE_BYTES])
            jump = litex_term.SFLFrame()
            jump.cmd, jump.payload = litex_term.sfl_cmd_jump, address.to_bytes(4, "big")
            self.write(litex_term.sfl_magic_ack + jump.encode())
            # A long load outlasts the ROM's patience, and it asks again.
            if (reply := self.read_until(_REPLY)[-1:]) != litex_term.sfl_ack_success:
                raise Error(f"the boot ROM answers {reply!r} to a jump to {address:#x}")
            return self.read_until(_LAST_LINE, progress).decode(errors="replace")

    def _advance(self) -> None:
        quiet = self._library.soc_run(self._soc, _STRIDE_CYCLES)
        self.cycles += _STRIDE_CYCLES
        buffer = ctypes.create_string_buffer(_STRIDE_BYTES)
        while count := self._library.soc_receive(self._soc, buffer, len(buffer)):
            self._received += buffer.raw[:count]
        if quiet > _MOST_QUIET_CYCLES:
            raise Error(
                f"the SoC hangs: it has used neither its UART nor its DRAM for {quiet:,} cycles, "
                f"and last printed {bytes(self._received[-200:])!r}"
            )

    def _access(self, address: int, data: bytearray, *, is_write: bool) -> bytes:
        data += bytes(-len(data) % 4)
        words = (ctypes.c_uint32 * (len(data) // 4)).from_buffer(data)
        self._library.soc_access(self._soc, address, words, len(words), is_write)
        return bytes(data)
