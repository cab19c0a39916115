"""From the ring to the cores, and back to the host."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import CORE_BITS
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.commands import FAULT_BITS
from weftcore.hdl.common.guards import watchdog, window_port
from weftcore.hdl.common.pipeline import assign, named, registered
from weftcore.hdl.control.distributor import Distributor
from weftcore.hdl.control.fault_collector import FaultCollector
from weftcore.hdl.control.ring_reader import RingReader, ring_port
from weftcore.hdl.control.scheduler import link
from weftcore.hdl.lsu.controller import fetch_port

# What the host can read of the device's progress.
PROGRESS = wiring.Signature(
    {
        "fetched": Out(32),
        "retired": Out(32),
        "is_idle": Out(1),
        "fault": Out(FAULT_BITS),
        "fault_position": Out(32),
        "fault_core": Out(CORE_BITS),
    }
)


class FrontEnd(wiring.Component):
    """Reads the ring, feeds the `cores`, and keeps the account of what they have finished.

    A fault in any core, or `stop`, halts them all; `halt` says that they stand. The faults that no
    core can see reach them all as an alarm: `bus_timed_out`, a slot of the ring outside the
    `window` once all before it have finished, and a command that is the oldest for `timeout`
    cycles.
    """

    ring: Any
    window: Any
    timeout: Signal
    bus_timed_out: Signal
    stop: Signal
    halt: Signal
    fetch: Any
    cores: Any
    progress: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "ring": In(ring_port(config)),
                "window": In(window_port(config)),
                "timeout": In(32),
                "bus_timed_out": In(1),
                "stop": In(1),
                "halt": Out(1),
                "fetch": Out(fetch_port(config)),
                "cores": Out(link(config)).array(config.cores),
                "progress": Out(PROGRESS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.ring_reader = reader = RingReader(self._config)
        wiring.connect(m, wiring.flipped(self.ring), reader.ring)
        wiring.connect(m, wiring.flipped(self.window), reader.window)
        wiring.connect(m, reader.fetch, wiring.flipped(self.fetch))
        serve = self._serve_one if self._config.cores == 1 else self._serve_several
        retiring = serve(m, reader)

        progress, alarm = self.progress, self._alarm(m, reader)
        m.d.sync += progress.retired.eq(progress.retired + retiring)
        m.d.comb += [
            progress.fetched.eq(reader.fetched),
            progress.is_idle.eq(progress.retired == self.ring.doorbell),
        ]
        for core in self.cores:
            m.d.comb += assign(core, retired=progress.retired, alarm=alarm)
        return m

    def _serve_one(self, m: Module, reader: RingReader) -> Any:
        """Returns the number of commands that retire in this cycle."""
        (core,) = self.cores
        wiring.connect(m, reader.beats, wiring.flipped(core.beats))
        m.d.comb += [core.stop.eq(self.stop), self.halt.eq(core.halt), reader.halt.eq(core.halt)]
        m.d.comb += assign(self.progress, fault=core.fault, fault_position=core.fault_position)
        return sum(core.activity.retired)

    def _serve_several(self, m: Module, reader: RingReader) -> Any:
        """Returns the number of commands that retired two cycles ago."""
        m.submodules.distributor = distributor = Distributor(self._config)
        m.submodules.fault_collector = collector = FaultCollector(self._config.cores)
        wiring.connect(m, reader.beats, distributor.beats)
        m.d.comb += [
            distributor.retired.eq(self.progress.retired),
            collector.stop.eq(self.stop),
            reader.halt.eq(collector.stops_cores),
            self.halt.eq(collector.halt),
        ]
        first = collector.first
        m.d.comb += assign(
            self.progress, fault=first.fault, fault_position=first.position, fault_core=first.core
        )
        counts = []
        for number, core in enumerate(self.cores):
            wiring.connect(m, distributor.cores[number], wiring.flipped(core.beats))
            m.d.comb += assign(core, position=distributor.position, stop=collector.stops_cores)
            m.d.comb += assign(
                collector.reports[number],
                fault=core.fault,
                position=core.fault_position,
                core=number,
            )
            counts.append(
                registered(m, f"retired_in_{number}", sum(core.activity.retired), reset=True)
            )
        return registered(m, "retired_in_all", sum(counts), reset=True)

    def _alarm(self, m: Module, reader: RingReader) -> Value:
        progress, oldest = self.progress, self.progress.fault_position
        is_same = oldest == registered(m, "last_oldest", oldest, reset=True)
        is_overdue = watchdog(m, "oldest", is_same & ~progress.is_idle & ~self.halt, self.timeout)
        is_due = ~reader.halt & (progress.retired == reader.position)
        refusal = registered(m, "refusal", Mux(is_due, reader.fault, Fault.NONE), reset=True)
        other = Mux(self.bus_timed_out, Fault.BUS_TIMEOUT, refusal)
        return named(m, "alarm", Mux(is_overdue, Fault.COMMAND_TIMEOUT, other))
