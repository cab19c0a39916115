"""The performance counters."""

from collections import defaultdict
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import Queue, mma_modes
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import INT32, OPERAND_FORMATS, Mode
from weftcore.golden.spec.macs import vector_macs
from weftcore.golden.spec.registers import COUNTER_BITS, Counter
from weftcore.golden.spec.timing import EXPANDED_VECTORS
from weftcore.hdl.common.pipeline import named, registered
from weftcore.hdl.common.work import MATRIX_WORK, vector_work
from weftcore.hdl.control.scheduler import ACTIVITY

SCRATCHPAD_PORTS = 6
_ACCUMULATOR_PORTS = 3


def event_layout(config: Config) -> data.StructLayout:
    """What happens in a cycle. `copied` and `strobes` have a bit per useful byte, and the two
    memories a bit per port that is used.
    """
    flags = ("is_idle", "is_active", "lost_bank", "is_preparing", "beat_read", "beat_written")
    masks = {"copied": config.bus_bytes, "strobes": config.bus_bytes}
    memories = {"scratchpad": SCRATCHPAD_PORTS, "accumulators": _ACCUMULATOR_PORTS}
    work = {"matrix": MATRIX_WORK, "vector": vector_work(config), **memories}
    return data.StructLayout(
        {**dict.fromkeys(flags, 1), **masks, "not_finite": 1, "others_work": 1, **work}
    )


class Counters(wiring.Component):
    """Counts from the first cycle in which the device is not idle, after a reset or a `clear`.

    `elapsed` runs on from there. CYCLES follows it only while there is work, so a pause of the
    host counts once more work arrives, and the time after the last command never does. `values`
    lags the events by two cycles.
    """

    events: Any
    activity: Any
    clear: Signal
    values: Any
    elapsed: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "events": In(event_layout(config)),
                "activity": In(ACTIVITY),
                "clear": In(1),
                "values": Out(COUNTER_BITS).array(len(Counter)),
                "elapsed": Out(COUNTER_BITS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        events, lanes = registered(m, "seen", self.events), self._config.bus_bytes
        has_begun = Signal()
        with m.If(has_begun | ~self.events.is_idle):
            m.d.sync += [has_begun.eq(1), self.elapsed.eq(self.elapsed + 1)]

        use = registered(m, "use", self._use_of_this_cycle(m))
        busy = registered(m, "busy", self.activity.busy)
        increments: dict[Counter, Any] = {
            **{counter: use == counter for counter in Counter if "STALL" in counter.name},
            **{Counter[f"BUSY_{queue.name}"]: busy[queue] for queue in Queue},
            Counter.ACTIVE: use == Counter.ACTIVE,
            Counter.BYTES_READ: Mux(events.beat_read, lanes, 0),
            Counter.BYTES_WRITTEN: Mux(events.beat_written, lanes, 0),
            Counter.USEFUL_BYTES_READ: sum(events.copied),
            Counter.USEFUL_BYTES_WRITTEN: sum(events.strobes),
            Counter.NOT_FINITE: events.not_finite,
            **self._work(m, events),
        }

        if self._config.cores == 1:
            del increments[Counter.STALL_BARRIER]
        counts = [self.values[counter] for counter in (Counter.CYCLES, *increments)]

        starved = Signal(COUNTER_BITS)
        starved_now = starved + increments.pop(Counter.STALL_EMPTY_RING)
        with m.If(has_begun):
            m.d.sync += starved.eq(starved_now)
            with m.If(~events.is_idle):
                m.d.sync += [
                    self.values[Counter.CYCLES].eq(self.elapsed),
                    self.values[Counter.STALL_EMPTY_RING].eq(starved_now),
                    *(self.values[c].eq(self.values[c] + more) for c, more in increments.items()),
                ]
        with m.If(self.clear):
            m.d.sync += [count.eq(0) for count in (has_begun, starved, self.elapsed, *counts)]
        return m

    def _work(self, m: Module, events: Any) -> dict[Counter, Any]:
        """Work that the configuration cannot do has no register."""
        config = self._config
        work = {
            Counter.SCRATCHPAD_ACCESSES: sum(events.scratchpad),
            Counter.ACCUMULATOR_ACCESSES: sum(events.accumulators),
            Counter.INTEGER_OPERATIONS: events.vector.integers,
            **self._macs(m, events.matrix),
        }
        if config.has_floats:
            work[Counter.FLOAT_OPERATIONS] = events.vector.floats
        if config.weight_formats:
            weights = EXPANDED_VECTORS * config.rows
            work[Counter.EXPANDED_WEIGHTS] = Mux(events.matrix.expands, weights, 0)
        if config.taps_per_cycle:
            multipliers = config.taps_per_cycle * config.depthwise_lanes
            macs = Mux(events.vector.depthwise_step, multipliers, 0)
            work[Counter.MACS_INT8] = work.get(Counter.MACS_INT8, 0) + macs
        return work

    def _macs(self, m: Module, matrix: Any) -> dict[Counter, Any]:
        config = self._config
        on_array = (x for x in OPERAND_FORMATS if x.family in config.array_formats)
        modes = [(Mode(x, x, INT32), False) for x in on_array]
        modes += [(mode, True) for mode in mma_modes(config) + config.scaled_modes]
        codes: dict[tuple[Counter, int, bool], set[int]] = defaultdict(set)
        for mode, on_mma in modes:
            codes[(*vector_macs(config, mode, on_mma), on_mma)].add(mode.wider.code)
        increments: dict[Counter, Any] = {}
        for (counter, macs, on_mma), own in codes.items():
            enters = matrix.has_vector & (matrix.on_mma == on_mma)
            enters &= matrix.input_type.matches(*sorted(own))
            enters = named(m, f"{counter.name.lower()}_on_{'mma' if on_mma else 'array'}", enters)
            increments[counter] = Mux(enters, macs, increments.get(counter, 0))
        return increments

    def _use_of_this_cycle(self, m: Module) -> Value:
        """The first of these that holds. An idle engine is blamed on the unit that it waits for."""
        events, busy = self.events, self.activity.busy
        causes = [
            (events.is_active, Counter.ACTIVE),
            (events.lost_bank, Counter.STALL_BANK_CONFLICT),
            (events.is_preparing, Counter.STALL_TILE),
            (self.activity.matrix_awaits[Queue.LOAD] & busy[Queue.LOAD], Counter.STALL_LOAD),
            (busy[Queue.VECTOR], Counter.STALL_DEPENDENCY),
            (busy[Queue.STORE], Counter.STALL_STORE),
            (busy[Queue.LOAD], Counter.STALL_LOAD),
            (self.activity.occupied.any(), Counter.STALL_DEPENDENCY),
        ]
        if self._config.cores > 1:
            causes.append((events.others_work, Counter.STALL_BARRIER))
        use = Signal(range(len(Counter)), name="use_now")
        m.d.comb += use.eq(Counter.STALL_EMPTY_RING)
        for holds, counter in reversed(causes):
            with m.If(holds):
                m.d.comb += use.eq(counter)
        return use
