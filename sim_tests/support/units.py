"""One unit on real on-chip memories, to be compared with the machine model."""

import numpy as np
from amaranth import Elaboratable, Module, Signal
from amaranth.lib import wiring

from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import encode
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.memories import accumulators
from weftcore.hdl.memories.access import READ_LATENCY, locate
from weftcore.hdl.memories.scratchpad import Scratchpad
from weftcore.testbench import Agent, assert_equal
from weftcore.testbench.commands import CommandSource

ROWS = 12


class Probe:
    """A read port and a write port of the scratchpad, at one byte address."""

    def __init__(self, config, reads, writes):
        self.config, self.reads, self.writes = config, reads, writes
        self.address, self.mask = Signal(24), Signal(config.word_bytes)
        self.data = Signal(8 * config.word_bytes)

    def attach(self, m, name):
        access = locate(m, name, self.config, self.address, self.mask)
        m.d.comb += [self.reads.requests.payload.eq(access), self.writes.p.access.eq(access)]
        m.d.comb += self.writes.p.data.eq(self.data)


class OnChip(Elaboratable):
    """`connections(self)` pairs the unit's ports with those of the memories.

    The probe has the last write port and the read port `probe_rank`. It takes banks away from the
    read ports after that one.
    """

    def __init__(self, config, unit, connections, *, probe_rank=0):
        self.config, self.unit, self._connections = config, unit, connections
        self.scratchpad = Scratchpad(config, readers=3, writers=2)
        self.accumulators = accumulators.Accumulators(config)
        self.probe = Probe(config, self.scratchpad.reads[probe_rank], self.scratchpad.writes[1])
        self.size = config.word_bytes * 32

    def elaborate(self, platform):
        m = Module()
        for name in ("unit", "scratchpad", "accumulators"):
            m.submodules[name] = getattr(self, name)
        self.probe.attach(m, "probe")
        for one, other in self._connections(self):
            wiring.connect(m, one, other)
        return m


class QueueDriver:
    """Sends commands as a queue does: each stands for a clock before it is valid."""

    def __init__(self, bench, port):
        self.bench, self.port = bench, port

    def put(self, words):
        self.bench.start(self._send(list(words)))

    async def _send(self, words):
        bench, port = self.bench, self.port
        for word in words:
            bench.set(port.payload, word)
            await bench.clock()
            bench.set(port.valid, 1)
            await bench.until(lambda: bench.get(port.ready))
            await bench.clock()
            bench.set(port.valid, 0)


def as_number(array):
    return int.from_bytes(array.tobytes(), "little")


def as_array(number, nbytes, dtype=np.uint8):
    return np.frombuffer(number.to_bytes(nbytes, "little"), dtype)


class UnitRun(Agent):
    """Gives the machine model and the circuit the same contents, and then the same commands."""

    def __init__(self, bench, chip, seed, memory=range(1), *, contention=0.0):
        super().__init__(bench, "the unit")
        self.chip, self.contention, self.is_running = chip, contention, False
        self.random = np.random.default_rng(seed)
        self.machine = Machine(chip.config, self.random.integers(0, 256, memory.stop, np.uint8))
        self.machine.scratchpad[:] = self.random.integers(0, 256, self.machine.scratchpad.size)
        places = {"memory": memory, "scratchpad": range(chip.size), "rows": range(ROWS)}
        self.source = CommandSource(chip.config, seed, **places)

    def drive(self):
        if self.is_running:
            probe = self.chip.probe
            self.bench.set(probe.address, int(self.random.integers(self.chip.size)))
            self.bench.set(probe.reads.requests.valid, int(self.random.random() < self.contention))

    async def fill_scratchpad(self):
        bench, probe, width = self.bench, self.chip.probe, self.chip.config.word_bytes
        bench.set(probe.mask, (1 << width) - 1)
        bench.set(probe.writes.valid, 1)
        for address in range(0, self.chip.size, width):
            bench.set(probe.address, address)
            bench.set(probe.data, as_number(self.machine.scratchpad[address:][:width]))
            await bench.clock()
        bench.set(probe.writes.valid, 0)

    async def fill_accumulators(self):
        bench, port = self.bench, self.chip.accumulators.update
        bench.set(port.write, 1)
        for row, sums in enumerate(self.machine.accumulators[:ROWS]):
            bench.set(port.write_row, row)
            bench.set(port.write_sums, as_number(sums))
            await bench.clock()
        bench.set(port.write, 0)

    async def execute(self, driver, outcome, commands):
        """Until each command has been reported done, with no fault."""
        self.machine.run(b"".join(map(encode, commands)))
        driver.put(int.from_bytes(encode(command), "little") for command in commands)
        self.is_running, left = True, len(commands)
        while left:
            assert self.bench.get(outcome.fault) == Fault.NONE
            left -= self.bench.get(outcome.done)
            await self.bench.clock()
        self.is_running = False

    async def check_scratchpad(self):
        probe, width = self.chip.probe, self.chip.config.word_bytes
        addresses = range(0, self.chip.size, width)
        port = probe.reads.requests.valid, probe.address, probe.reads.data
        words = await self._read(*port, addresses, READ_LATENCY)
        found = np.concatenate([as_array(word, width) for word in words])
        assert_equal(found, self.machine.scratchpad[: self.chip.size], "scratchpad")

    async def check_accumulators(self):
        drain, cols = self.chip.accumulators.drain, self.chip.config.accumulator_cols
        port = drain.rows.valid, drain.rows.payload, drain.sums
        rows = await self._read(*port, range(ROWS), accumulators.READ_LATENCY)
        found = np.stack([as_array(row, 4 * cols, np.int32) for row in rows])
        assert_equal(found, self.machine.accumulators[:ROWS], "accumulators")

    async def _read(self, valid, address, data, addresses, latency):
        answers = []
        for place in [*addresses, *[0] * latency]:
            self.bench.set(valid, 1)
            self.bench.set(address, place)
            answers.append(self.bench.get(data))
            await self.bench.clock()
        self.bench.set(valid, 0)
        return answers[latency:]
