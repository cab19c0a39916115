"""Runs transpose commands."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

from weftcore.golden.spec.commands import LOCAL_ADDRESS_BITS, Transpose
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import decoded
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import (
    assign,
    carried,
    decoupled_stage,
    fires,
    pass_on,
    registered,
    struct,
)
from weftcore.hdl.memories.access import READ_LATENCY, access_layout, locate
from weftcore.hdl.vector.block_buffers import lines_port
from weftcore.hdl.vector.ports import reading_ports


class Transposer(wiring.Component):
    """Reads a line per cycle, for the `BlockBuffers`, which give the results."""

    commands: Any
    reads: Any
    fault: Signal
    lines: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__({**reading_ports(config), "lines": Out(lines_port(config))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, bits = self._config, LOCAL_ADDRESS_BITS
        command = decoded(m, Transpose, self.commands.payload)
        m.submodules.source_loops = loops = LoopNest(
            5, source=bits, target=bits, tag=0, counts_lead=True
        )
        pass_on(m, self.commands, loops.nests)
        m.d.comb += loops.describe(
            [*command.counts, command.height],
            source=(command.source, [*command.source_strides, command.source_pitch]),
            target=(command.target, command.target_strides),
        )

        point = loops.points.payload
        size = (command.width + 1 << command.log_size)[: config.transposer_bytes.bit_length()]
        with m.If(self.commands.valid):
            mask = registered(m, "source_mask", low_mask(size, config.transposer_bytes))
        layout = data.StructLayout({"access": access_layout(config), "point": point.shape()})
        access = locate(m, "access", config, point.source, mask)
        lines = decoupled_stage(
            m, "lines", loops.points, struct(m, "read", layout, access=access, point=point)
        )

        m.d.comb += self.lines.claim.eq(fires(lines) & lines.p.point.last[-1])
        pass_on(m, lines, self.reads.requests, when=self.lines.has_room)
        m.d.comb += self.reads.requests.payload.eq(lines.p.access)
        with m.If(lines.valid & lines.p.access.is_outside):
            m.d.comb += self.fault.eq(Fault.SCRATCHPAD_RANGE)

        has_data, line = carried(m, "to_data", lines, lines.p.point, READ_LATENCY)
        m.d.comb += [
            *assign(self.lines, valid=has_data, data=self.reads.data, ends_block=line.last[-1]),
            *assign(
                self.lines.block,
                target=line.target,
                last_column=command.width,
                last=line.last.all(),
            ),
            *assign(
                self.lines.shape,
                last_line=command.height,
                pitch=command.target_pitch,
                log_size=command.log_size,
            ),
        ]
        return m
