"""Runs Seed commands, which preload the accumulators."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import ACCUMULATOR_ADDRESS_BITS, LOCAL_ADDRESS_BITS, Seed
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import COMMANDS, OUTCOME, decoded, field_shapes, fields_from
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import assign, carried, fires, named, pass_on, stage, struct
from weftcore.hdl.matrix.engine import row_tag
from weftcore.hdl.memories.access import READ_LATENCY, access_layout, locate, read_port
from weftcore.hdl.memories.accumulators import SUM_BITS, update_port

_CARRIED = field_shapes(Seed, "accumulator", "width", "half_sums")


class AccumulatorPreload(wiring.Component):
    """Copies a row per cycle from the scratchpad to the accumulators, past the engines."""

    commands: Any
    reads: Any
    accumulators: Any
    outcome: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "commands": In(COMMANDS),
                "reads": Out(read_port(config)),
                "accumulators": Out(update_port(config)),
                "outcome": Out(OUTCOME),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        requests = self._generate_addresses(m)
        pass_on(m, requests, self.reads.requests)
        m.d.comb += self.reads.requests.payload.eq(requests.p.access)

        has_data, request = carried(m, "to_data", requests, requests.payload, READ_LATENCY)
        tag = request.tag
        halves = (self.reads.data.word_select(n, 16) for n in range(self._config.cols))
        widened = Cat(Cat(half, Const(0, SUM_BITS - len(half))) for half in halves)
        m.d.comb += assign(
            self.accumulators,
            write=has_data & (tag.fault == Fault.NONE),
            write_row=tag.row,
            write_sums=Mux(request.half_sums, widened, self.reads.data),
        )
        with m.If(has_data):
            m.d.comb += assign(self.outcome, done=tag.last, fault=tag.fault)
        return m

    def _generate_addresses(self, m: Module) -> Any:
        config, command = self._config, decoded(m, Seed, self.commands.payload)
        m.submodules.loops = loops = LoopNest(
            3, source=LOCAL_ADDRESS_BITS, tag=data.StructLayout(_CARRIED)
        )
        pass_on(m, self.commands, loops.nests)
        m.d.comb += loops.describe(command.counts, source=(command.source, command.strides))
        m.d.comb += assign(loops.nests.p.tag, **fields_from(command, _CARRIED))

        point, seed = loops.points.payload, loops.points.p.tag
        next_row = Signal(ACCUMULATOR_ADDRESS_BITS, reset_less=True)
        row = named(m, "row", Mux(point.first.all(), seed.accumulator, next_row))
        with m.If(fires(loops.points)):
            m.d.sync += next_row.eq(row + 1)
        words = Mux(point.last[0], seed.width + 1, config.cols)[: config.cols.bit_length()]
        mask = low_mask(Mux(seed.half_sums, 2 * words, 4 * words), config.word_bytes)
        access = locate(m, "access", config, point.source, mask)

        layout = {"access": access_layout(config), "tag": row_tag(config), "half_sums": 1}
        request = struct(
            m, "request", data.StructLayout(layout), access=access, half_sums=seed.half_sums
        )
        m.d.comb += assign(request.tag, row=row, last=point.last.all())
        with m.If(access.is_outside):
            m.d.comb += request.tag.fault.eq(Fault.SCRATCHPAD_RANGE)
        with m.Elif(row >= config.accumulator_rows):
            m.d.comb += request.tag.fault.eq(Fault.ACCUMULATOR_RANGE)
        return stage(m, "located", loops.points, request)
