"""The device at the level of its registers, for properties that `Device` would keep from it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import COMMAND_BYTES, Command, encode
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import DeviceFault, Fault
from weftcore.golden.spec.limits import Limits
from weftcore.golden.spec.registers import Counter, Interrupt, Register, Status, counter_offset
from weftcore.sim.analyser import Launch
from weftcore.sim.compiled import CompiledSimulator
from weftcore.sim.driver import Driver
from weftcore.sim.ring import Ring
from weftcore.testbench import Mismatch, Timeout, assert_equal
from weftcore.verification.execution import Target

MEMORY_BYTES = 1 << 20
RING = Ring(MEMORY_BYTES // 2, 1024)
_MOST_POLLED_CYCLES = 1 << 20

# How a program ends: with a fault and its position, or with neither.
End = tuple[Fault, int | None]
NO_FAULT: End = (Fault.NONE, None)


class Host:
    """A compiled simulator of the target, after a hard reset, with its memory and its driver."""

    def __init__(
        self, target: Target, limits: Limits = Limits(), ring: Ring = RING, size: int = MEMORY_BYTES
    ) -> None:
        config, memory = target.config, replace(target.memory, size=size)
        self.contents, self.ring, self._cores = memory.allocate(), ring, config.cores
        self.simulator = CompiledSimulator(
            config, memory, self.contents, target.waves, target.analyser
        )
        self.driver = Driver(self.simulator, config, memory, self.contents, ring, limits=limits)
        self.read, self.write = self.simulator.read, self.simulator.write
        self.simulator.reset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.simulator.close()

    def expect(self, what: str, **registers: int) -> None:
        for name, value in registers.items():
            expect(f"{name} {what}", self.read(Register[name]), value)

    def set_up_ring(self) -> None:
        """As is needed after a hard reset, if `start` takes the driver's place."""
        self.write(Register.RING_BASE, self.ring.address)
        self.write(Register.RING_MASK, self.ring.slots - 1)
        self.write(Register.INTERRUPT_ENABLE, Interrupt.DONE | Interrupt.FAULT)

    def await_reset(self) -> None:
        self._poll(lambda: not self.read(Register.STATUS) & Status.RESETTING, "finish its reset")

    def await_count(self, register: Register, count: int) -> None:
        self._poll(lambda: self.read(register) >= count, f"reach {count} in {register.name}")

    def _poll(self, is_done: Callable[[], bool], what: str) -> None:
        deadline = self.simulator.cycles + _MOST_POLLED_CYCLES
        while not is_done():
            if self.simulator.cycles > deadline:
                raise Timeout(f"the device does not {what}")
            self.simulator.run(64)

    def start(self, commands: Sequence[Command]) -> None:
        """Ring the doorbell, straight after a reset, and leave the device running."""
        words = np.frombuffer(words_of(commands), np.uint8)
        self.contents[self.ring.address :][: self.ring.slots * COMMAND_BYTES][: len(words)] = words
        self.await_reset()
        self.write(Register.INTERRUPT_PENDING, Interrupt.DONE | Interrupt.FAULT)
        self.simulator.take_trace()
        self.simulator.reseed()
        self.simulator.announce(Launch(words.tobytes(), self.contents))
        self.write(Register.DOORBELL, len(commands))

    def counters(self) -> dict[str, int]:
        offsets = {
            f"{counter.name} of core {core}": counter_offset(core, counter)
            for core in range(self._cores)
            for counter in Counter
        }
        return {name: self.read(at) | self.read(at + 4) << 32 for name, at in offsets.items()}


class ModelledMemory:
    """The memory before a program, and after it by the machine model."""

    def __init__(self, config: Config, before: NDArray[np.uint8], words: bytes) -> None:
        self._before, self._after = before, before.copy()
        Machine(config, self._after).run(words)

    def prepare(self, host: Host) -> None:
        host.contents[: len(self._before)] = self._before

    def check(self, host: Host, when: str) -> None:
        assert_equal(host.contents[: len(self._after)], self._after, f"{when}, memory")


def words_of(commands: Iterable[Command]) -> bytes:
    return b"".join(map(encode, commands))


def end_of(runner: Any, words: bytes) -> End:
    """On a `Driver` or a `Machine`."""
    try:
        runner.run(words)
    except DeviceFault as stop:
        return stop.fault, stop.position
    return NO_FAULT


def expect(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise Mismatch(f"{what} is {found!r}, expected {expected!r}")
