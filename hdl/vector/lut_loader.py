"""Copies a look-up table from the scratchpad into the integer lanes."""

from typing import Any

from amaranth import Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import Out

from weftcore.golden.spec.commands import LOCAL_ADDRESS_BITS, LUT_ENTRIES, LutSetup
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.commands import decoded
from weftcore.hdl.common.pipeline import decoupled_stage, delayed, fires, pass_on, registered, stage
from weftcore.hdl.memories.access import READ_LATENCY, locate
from weftcore.hdl.vector.ports import reading_ports

LUT_WRITES = stream.Signature(
    data.StructLayout({"index": range(LUT_ENTRIES), "entry": 8}), always_ready=True
)


class LutLoader(wiring.Component):
    """One entry per cycle, so that each lane's copy is a plain SRAM of bytes. The ports are
    `reading_ports`, the `writes` to all copies, and `done`, which comes with the last of those.
    """

    commands: Any
    reads: Any
    fault: Signal
    writes: Any
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__({**reading_ports(config), "writes": Out(LUT_WRITES), "done": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, decoded(m, LutSetup, self.commands.payload)
        offset = Signal(range(LUT_ENTRIES))
        address = (command.lut + offset)[:LOCAL_ADDRESS_BITS]
        addresses = stage(m, "addresses", self.commands, address, last=offset.all())
        with m.If(self.commands.valid & (~addresses.valid | addresses.ready)):
            m.d.sync += offset.eq(offset + 1)

        access = locate(m, "access", config, addresses.payload, Const(1, config.word_bytes))
        reads = decoupled_stage(m, "located", addresses, access)
        pass_on(m, reads, self.reads.requests)
        m.d.comb += self.reads.requests.payload.eq(reads.payload)
        with m.If(reads.valid & reads.p.is_outside):
            m.d.comb += self.fault.eq(Fault.SCRATCHPAD_RANGE)

        writes, index = self.writes, Signal(range(LUT_ENTRIES))
        has_data = delayed(m, "has_data", fires(reads), READ_LATENCY, reset=True)
        with m.If(has_data):
            entry = registered(m, "entry", self.reads.data[:8])
        m.d.sync += writes.valid.eq(has_data)
        with m.If(writes.valid):
            m.d.sync += index.eq(index + 1)
        m.d.comb += [writes.p.index.eq(index), writes.p.entry.eq(entry)]
        m.d.comb += self.done.eq(writes.valid & index.all())
        return m
