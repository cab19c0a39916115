"""The host's driver. It knows the device through its registers, its interrupt and its memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec.commands import COMMAND_BYTES, COMMAND_SET_VERSION
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.ecc import Word
from weftcore.golden.spec.errors import DeviceFault, Fault, Malfunction
from weftcore.golden.spec.launch import LaunchArguments
from weftcore.golden.spec.limits import LONGEST_TIMEOUT, Limits
from weftcore.golden.spec.registers import (
    DEFAULT_BUS_TIMEOUT,
    MAGIC,
    Control,
    Counter,
    Interrupt,
    Register,
    Status,
    counter_offset,
)
from weftcore.hdl.control.ecc_monitor import wipe_cycles
from weftcore.sim.analyser import Launch
from weftcore.sim.dram_controller import DramCounts
from weftcore.sim.injection import NO_INJECTION, Injection
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.on_chip import OnChip, write_on_chip
from weftcore.sim.progress import Progress
from weftcore.sim.ring import Producer, Ring
from weftcore.sim.simulator import Simulator
from weftcore.sim.timeline import Timeline
from weftcore.sim.workload import decode_all, most_cycles

_LONGEST_POLL_CYCLES = 4096
_RESET_POLL_CYCLES = 32
_MOST_OPEN_BEATS = 4096
_ALL_INTERRUPTS = Interrupt.DONE | Interrupt.FAULT


@dataclass(frozen=True)
class SliceRun:
    """One of the parts in which a `SlicedDevice` simulated a run."""

    commands: int
    cycles: int
    simulation_seconds: float


@dataclass(frozen=True)
class Measurement:
    """What the RTL counted in one program, and how often the host rang the doorbell for it."""

    cores: list[dict[Counter, int]]
    timeline: Timeline
    doorbells: int
    corrected_errors: int | None = None
    slices: Sequence[SliceRun] = ()
    dram: DramCounts | None = None

    @property
    def counters(self) -> dict[Counter, int]:
        """The sums over the cores. CYCLES is the same in each, and counts once."""
        sums = {counter: sum(core[counter] for core in self.cores) for counter in Counter}
        return sums | {Counter.CYCLES: self.cores[0][Counter.CYCLES]}


class Driver:
    """Runs one program at a time, each from a soft reset, so that none affects the next's cycles.

    `checkpoint` is called several times a second, and stops a run by raising. `arguments` are
    written after each reset: set them between runs.
    """

    def __init__(
        self,
        simulator: Simulator,
        config: Config,
        memory: MemoryModel,
        contents: NDArray[np.uint8],
        ring: Ring,
        checkpoint: Callable[[], None] = lambda: None,
        limits: Limits = Limits(),
    ) -> None:
        self._simulator = simulator
        self._config = config
        self._memory = memory
        self._contents = contents
        self._ring = ring
        self._checkpoint = checkpoint
        self._limits = limits
        self._needs_power_on = True
        self.arguments = LaunchArguments()

    def run(
        self, words: bytes, injection: Injection = NO_INJECTION, on_chip: Sequence[OnChip] = ()
    ) -> Measurement:
        """Run these commands to their end, or raise `DeviceFault` with a position among them.

        `on_chip` is what the cores' memories hold at the start, if not what the last run left.
        """
        simulator = self._simulator
        try:
            if self._needs_power_on:
                self._power_on()
            # A run that is stopped, or hangs, leaves the device in no known state.
            self._needs_power_on = True
            self._soft_reset()
            write_on_chip(simulator, self._config, on_chip)
            for register, value in self.arguments.registers(self._config.address_bits).items():
                simulator.write(register, value)
            if self._config.ecc:
                for register, value in injection.registers.items():
                    simulator.write(register, value)
            simulator.reseed()
            simulator.write(Register.CONTROL, Control.CLEAR_COUNTERS)
            simulator.write(Register.INTERRUPT_PENDING, _ALL_INTERRUPTS)
            simulator.take_trace()
            simulator.announce(Launch(words, self._contents, self.arguments, self._limits))
            timeline = Timeline(words)
            with Progress(f"simulating {self._config}") as progress:
                doorbells = self._feed(words, timeline, progress)
            dram = simulator.dram_counts() if self._memory.part else None
            if (code := simulator.read(Register.FAULT)) not in list(Fault):
                raise Malfunction(f"the device stopped with the unknown fault {code}")
            if code:
                raise self._recover(Fault(code))
            counters = [
                {counter: self._read_counter(counter, core) for counter in Counter}
                for core in range(self._config.cores)
            ]
            timeline.record(simulator.take_trace())
            corrected = simulator.read(Register.ECC_CORRECTED) if self._config.ecc else None
            self._needs_power_on = False
            return Measurement(counters, timeline, doorbells, corrected, dram=dram)
        finally:
            simulator.flush_waves()

    def _recover(self, fault: Fault) -> DeviceFault:
        simulator, word = self._simulator, None
        position = simulator.read(Register.FAULT_POSITION)
        core = simulator.read(Register.FAULT_CORE) if self._config.cores > 1 else None
        if fault == Fault.UNCORRECTABLE:
            word = Word.from_register(simulator.read(Register.ECC_ADDRESS))
        # Open bursts end now, before the host touches the memory again. A silent memory would not
        # end them: the next run then resets it together with the device.
        if fault != Fault.BUS_TIMEOUT:
            self._soft_reset()
            self._needs_power_on = False
        return DeviceFault(fault, position, word, core)

    def _power_on(self) -> None:
        simulator = self._simulator
        simulator.reset()
        expected = {
            Register.MAGIC: MAGIC,
            Register.VERSION: COMMAND_SET_VERSION,
            Register.IDENTITY: self._config.identity,
        }
        for register, value in expected.items():
            if (found := simulator.read(register)) != value:
                raise Malfunction(
                    f"the device is not {self._config}: its {register.name} register "
                    f"holds {found:#x}, not {value:#x}"
                )
        simulator.write(Register.RING_BASE, self._ring.address)
        simulator.write(Register.RING_MASK, self._ring.slots - 1)
        simulator.write(Register.INTERRUPT_ENABLE, _ALL_INTERRUPTS)
        simulator.write(Register.WINDOW_BASE, self._limits.window.start)
        simulator.write(Register.WINDOW_LIMIT, self._limits.window.stop - 1)
        simulator.write(Register.COMMAND_TIMEOUT, self._limits.command_timeout)
        simulator.write(Register.BUS_TIMEOUT, self._bus_timeout())

    def _bus_timeout(self) -> int:
        if self._limits.bus_timeout is not None:
            return self._limits.bus_timeout
        patience = most_cycles([], self._config, self._memory)
        return min(max(DEFAULT_BUS_TIMEOUT, patience), LONGEST_TIMEOUT)

    def _soft_reset(self) -> None:
        simulator = self._simulator
        patience = most_cycles([], self._config, self._memory) + wipe_cycles(self._config)
        beats = _MOST_OPEN_BEATS * self._config.cores
        deadline = (
            simulator.cycles + patience + 4 * beats * self._memory.timing.slowest_beat(self._config)
        )
        simulator.write(Register.CONTROL, Control.RESET)
        while simulator.read(Register.STATUS) & Status.RESETTING:
            if simulator.cycles > deadline:
                raise Malfunction("the device hangs: it does not finish its reset")
            self._sleep(_RESET_POLL_CYCLES, self._checkpoint)

    def _feed(self, words: bytes, timeline: Timeline, progress: Progress) -> int:
        """Keep the ring filled until the device has finished or faulted. Returns the doorbells."""
        simulator, total = self._simulator, len(words) // COMMAND_BYTES
        start = last_advance = simulator.cycles
        producer = Producer(self._ring, self._contents, words, start)
        fetched = retired = doorbells = 0
        finished = retired, len(timeline.retired)

        def between_steps() -> None:
            self._checkpoint()
            timeline.record(simulator.take_trace())
            progress.update(f"{simulator.cycles - start:,} cycles", len(timeline.retired) / total)

        while retired < total:
            if producer.produce(simulator.cycles, max(fetched, retired)):
                simulator.write(Register.DOORBELL, producer.written)
                doorbells += 1
                last_advance = simulator.cycles
            cycles = _LONGEST_POLL_CYCLES
            if producer.remaining:
                cycles = min(cycles, producer.cycles_to_next_visit(simulator.cycles))
                # A quick host has its next command ready once it has rung the doorbell.
                if producer.written - max(fetched, retired) < self._ring.slots:
                    cycles = min(cycles, self._ring.pace)
            if self._sleep(cycles, between_steps):
                simulator.write(Register.INTERRUPT_PENDING, _ALL_INTERRUPTS)
                if simulator.read(Register.STATUS) & Status.FAULTED:
                    break
            if producer.remaining:
                fetched = simulator.read(Register.FETCHED)
            retired = simulator.read(Register.RETIRED)
            # The trace is a few cycles ahead of the register, and sets the watchdog's limit.
            timeline.record(simulator.take_trace())
            finished_before, finished = finished, (retired, len(timeline.retired))
            if finished != finished_before or retired == producer.written:
                last_advance = simulator.cycles
            elif simulator.cycles - last_advance >= _LONGEST_POLL_CYCLES:
                self._check_alive(words, timeline, simulator.cycles - last_advance)
        return doorbells

    def _sleep(self, cycles: int, between_steps: Callable[[], None]) -> bool:
        """Let `cycles` pass, unless the interrupt comes first; say whether it did."""
        step = self._simulator.step_cycles
        for done in range(0, cycles, step):
            between_steps()
            if self._simulator.run(min(step, cycles - done)):
                return True
        return False

    def _check_alive(self, words: bytes, timeline: Timeline, quiet_cycles: int) -> None:
        """The watchdog. One command may take millions of cycles, so the commands set its limit."""
        positions = timeline.oldest_unfinished()
        oldest = b"".join(words[p * COMMAND_BYTES : (p + 1) * COMMAND_BYTES] for p in positions)
        commands = decode_all(oldest)
        if quiet_cycles > most_cycles(commands, self._config, self._memory):
            waiting = ", ".join(
                f"{position} ({type(command).__name__}, "
                f"{'started' if position in timeline.started else 'not started'})"
                for position, command in zip(positions, commands, strict=True)
            )
            raise Malfunction(
                f"the device hangs: no command finished in {quiet_cycles:,} cycles. "
                f"The oldest of each queue: {waiting or 'none'}"
            )

    def _read_counter(self, counter: Counter, core: int = 0) -> int:
        """The low word first, which latches the high word."""
        offset = counter_offset(core, counter)
        low = self._simulator.read(offset)
        return low | self._simulator.read(offset + 4) << 32
