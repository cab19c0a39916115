"""The `python` backend: the RTL in Amaranth's simulator."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol, TextIO

import numpy as np
from amaranth import Cat, ClockDomain, Module, Signal, Value, sim
from amaranth.hdl import Fragment
from numpy.typing import NDArray

from weftcore.golden.spec.config import Config
from weftcore.hdl import Accelerator
from weftcore.sim.analyser import Analyser, Channel, channels, sample_type
from weftcore.sim.dram_controller import DramCommand, DramController, DramCounts
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.memory_port import ManagerPins, MemoryPins, MemoryPort
from weftcore.sim.simulator import (
    DEVICE_PINS,
    HOST_PINS,
    RESET_CYCLES,
    Simulator,
    TraceEvent,
)
from weftcore.verilog.ports import flat_ports

_HALF_PERIOD = 5e-9
_MEMORY_PINS = [field.name for field in dataclasses.fields(MemoryPins)]


class _Bundle:
    """Several ports as one signal, so that a clock costs one access to the simulator."""

    def __init__(self, name: str, ports: list[Value]) -> None:
        self.ports = Cat(*ports)
        self.signal = Signal(len(self.ports), name=name, reset_less=True)
        self._widths = [len(port) for port in ports]

    def pack(self, values: list[int]) -> int:
        bits = 0
        for value, width in zip(reversed(values), reversed(self._widths), strict=True):
            bits = bits << width | value
        return bits

    def unpack(self, bits: int) -> list[int]:
        values = []
        for width in self._widths:
            values.append(bits & (1 << width) - 1)
            bits >>= width
        return values


class _WavesFile(io.TextIOBase):
    """Keeps the first failure, which would leave Amaranth's simulator in the middle of a step."""

    def __init__(self) -> None:
        self.errno: int | None = None
        self._file: TextIO = io.StringIO()

    def open(self, path: Path) -> None:
        with self._recording_failure():
            self._file = path.open("w", encoding="utf-8")

    def write(self, text: str) -> int:
        try:
            return self._file.write("" if self.errno else text)
        except OSError as error:
            self.errno = error.errno
            return 0

    def flush(self) -> None:
        with self._recording_failure():
            self._file.flush()

    def close(self) -> None:
        file, self._file = self._file, io.StringIO()
        with self._recording_failure():
            file.close()

    @contextlib.contextmanager
    def _recording_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.errno = self.errno or error.errno


class SignalProbe(Protocol):
    """Watches any signal inside the accelerator, and drives none. Only this simulator can do that.

    An `Analyser` works on both, and sees only the ports between blocks.
    """

    def attach(self, accelerator: Accelerator, design: Fragment) -> None: ...

    def sample(self, ctx: Any) -> None:
        """Called in every clock, once its signals have settled."""


class PythonSimulator(Simulator):
    step_cycles = 8

    def __init__(
        self,
        config: Config,
        memory: MemoryModel,
        contents: NDArray[np.uint8],
        waves: Path | None,
        analyser: Analyser | None = None,
        probe: SignalProbe | None = None,
    ) -> None:
        """Amaranth cannot start a waveform late, so an analyser's begins at clock 0."""
        super().__init__(waves, analyser)
        waves = self._waves_path
        self._memory = MemoryPort(memory, contents, config.bus_bytes, config.used_id_bits)
        self._trace: list[TraceEvent] = []
        self._edges = 0
        self._is_resetting = False

        accelerator, self._probe = Accelerator(config), probe
        design = Fragment.get(self._harness(accelerator), None)
        if probe is not None:
            probe.attach(accelerator, design)
        self._design: Any = design
        watched = channels(config) if analyser else ()
        self._channels = [(self._signal_of(each), each.size) for each in watched]
        self._sample_type, self._samples = sample_type(config), bytearray()
        self._simulator = sim.Simulator(design)
        self._simulator.add_testbench(self._drive_clock, background=True)
        self._files = contextlib.ExitStack()
        self._waves = _WavesFile()
        if waves is not None:
            self._waves.open(waves)
            self._files.callback(self._waves.close)
            self._files.enter_context(self._simulator.write_vcd(self._waves))
        # Starts the coroutine, which would otherwise warn if the simulator were never used.
        self._clock()

    def _harness(self, accelerator: Accelerator) -> Module:
        ports = {port.name: port.value for port in flat_ports(accelerator)}

        def bundle(name: str, *pins: str) -> _Bundle:
            return _Bundle(name, [ports[pin] for pin in pins])

        self._inputs = bundle(
            "inputs",
            *(f"m_axi_{pin}" for pin in _MEMORY_PINS),
            *(f"s_axil_{pin}" for pin in HOST_PINS),
        )
        self._manager = bundle("manager", *(f"m_axi_{pin}" for pin in ManagerPins._fields))
        self._registers = bundle("registers", *(f"s_axil_{pin}" for pin in DEVICE_PINS))
        self._status = bundle("status", "interrupt", *(f"trace_{f}" for f in TraceEvent._fields))

        m = Module()
        self._domain: Any = ClockDomain("sync")
        m.domains.sync = self._domain
        m.submodules.accelerator = accelerator
        m.d.sync += self._inputs.ports.eq(self._inputs.signal)
        m.d.comb += [ports[f"s_axil_{pin}"].eq(-1) for pin in ("wstrb", "bready", "rready")]
        for outputs in (self._manager, self._registers, self._status):
            m.d.comb += outputs.signal.eq(outputs.ports)
        return m

    async def _drive_clock(self, ctx: Any) -> None:
        def sample(outputs: _Bundle) -> list[int]:
            return outputs.unpack(ctx.get(outputs.signal))

        self._ctx = ctx
        while True:
            if not self._is_resetting:
                self._memory.step(ManagerPins(*sample(self._manager)))
            inputs = [getattr(self._memory.pins, pin) for pin in _MEMORY_PINS]
            inputs += [getattr(self.pins, pin) for pin in HOST_PINS]
            ctx.set(self._inputs.signal, self._inputs.pack(inputs))
            ctx.set(self._domain.clk, 0)
            ctx.set(self._domain.rst, self._is_resetting)
            await ctx.delay(_HALF_PERIOD)
            ctx.set(self._domain.clk, 1)
            for pin, value in zip(DEVICE_PINS, sample(self._registers), strict=True):
                setattr(self.pins, pin, value)
            self._interrupt, cycle, started, retired = sample(self._status)
            if started or retired:
                self._trace.append(TraceEvent(cycle, started, retired))
            if self._probe is not None:
                self._probe.sample(ctx)
            for signal, size in self._channels:
                self._samples += ctx.get(signal).to_bytes(size, "little")
            self._edges += 1
            await ctx.delay(_HALF_PERIOD)

    def _clock(self) -> None:
        edges = self._edges
        while self._edges == edges:
            self._simulator.advance()
        if self._analyser is not None:
            sample, self._samples = self._samples, bytearray()
            self._analyser.observe(np.frombuffer(sample, self._sample_type))

    def run(self, cycles: int) -> bool:
        for _ in range(cycles):
            self._clock()
            self.cycles += 1
            self._check_waves(self._waves.errno)
            if self._interrupt:
                return True
        return False

    def reset(self) -> None:
        self._drop_register_access()
        self._memory.reset()
        self.announce(None)
        self._is_resetting = True
        for _ in range(RESET_CYCLES):
            self._clock()
        self._is_resetting = False

    def reseed(self) -> None:
        self._memory.reseed()

    def dram_counts(self) -> DramCounts:
        return self._dram.counts

    def record_dram(self) -> None:
        self._dram.commands = []

    def dram_commands(self) -> list[DramCommand]:
        return list(self._dram.commands or ())

    @property
    def _dram(self) -> DramController:
        assert self._memory.dram is not None
        return self._memory.dram

    def silence_memory(self, is_silent: bool) -> None:
        self._memory.is_silent = is_silent

    def take_trace(self) -> list[TraceEvent]:
        events, self._trace = self._trace, []
        return events

    def read_sram(self, path: str) -> NDArray[np.uint8]:
        words = self._sram(path)
        size = -(-words.shape // 8)
        rows = (self._ctx.get(words[row]).to_bytes(size, "little") for row in range(words.depth))
        return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, size)

    def write_sram(self, path: str, rows: NDArray[np.uint8]) -> None:
        words = self._sram(path)
        for number, row in enumerate(rows):
            self._ctx.set(words[number], int.from_bytes(row.tobytes(), "little"))

    def _sram(self, path: str) -> Any:
        return self._block(f"{path}.words").data

    def _signal_of(self, channel: Channel) -> Value:
        port = self._block(channel.instance)
        for name in channel.port.split("."):
            port = port[int(name)] if name.isdigit() else getattr(port, name)
        return Value.cast(port)

    def _block(self, path: str) -> Any:
        fragment = self._design
        for name in ("accelerator", *path.split(".")):
            fragment = fragment.find_subfragment(name)
        return fragment.origins[0]

    def flush_waves(self) -> None:
        self._waves.flush()
        self._check_waves(self._waves.errno)

    def close(self) -> None:
        self._files.close()
        if not self._has_lost_waves:
            self._check_waves(self._waves.errno)


def python_seconds(config: Config, cycles: int) -> float:
    """Roughly how long this many busy cycles take here."""
    cells = max(config.rows * config.cols, config.pe_rows * config.pe_cols)
    return cycles * config.cores * (2e-3 + 30e-6 * cells)
