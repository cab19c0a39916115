"""The reads of a vector command."""

from enum import IntEnum
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import (
    LOCAL_ADDRESS_BITS,
    TABLE_ENTRY_BYTES,
    Combine,
    Element,
    Vector,
    lanes_can_transpose,
)
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import COMMANDS, decoded, fields_from
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import assign, fires, named, pass_on, registered, stage, struct
from weftcore.hdl.vector.beats import beat_layout, located, read_layout
from weftcore.hdl.vector.groups import Group, cut_into_groups

_LOCAL = LOCAL_ADDRESS_BITS


class Beat(IntEnum):
    """What a read is for. A step from the accumulators reads its second operand as it goes."""

    TABLE = 0
    OTHER = 1
    STEP = 2


def table_beat_bytes(config: Config) -> int:
    return min(config.word_bytes, config.byte_lanes * TABLE_ENTRY_BYTES)


def in_bytes(elements: Any, element: Any) -> Value:
    return Mux(element == Element.INT32, elements.shift_left(2), elements)


class VectorAddressGenerator(wiring.Component):
    """Cuts the channels into groups that fill the lanes, and runs the loops for each group.

    beats : stream out
        One read per cycle: a group's constants, then a step for each point of the loops. Where
        both operands are in the scratchpad, a read of the second precedes a window's last step.
        A factor that stays the same along o0 is read once for that loop.
    """

    commands: Any
    beats: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        self._group = {
            "width": range(config.byte_lanes + 1),
            "column": range(config.accumulator_cols),
        }
        self.tag = data.StructLayout(
            {
                "kind": range(len(Beat)),
                "starts_window": 1,
                "ends_window": 1,
                "ends_block": int(lanes_can_transpose(config)),
                "last": 1,
                "target": _LOCAL,
                **self._group,
            }
        )
        beats = stream.Signature(beat_layout(config, self.tag))
        super().__init__({"commands": In(COMMANDS), "beats": Out(beats)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, decoded(m, Vector, self.commands.payload)
        carried = {"table": _LOCAL, "is_last": 1, **self._group}
        m.submodules.loops = loops = LoopNest(
            5,
            source=_LOCAL,
            other=_LOCAL,
            target=_LOCAL,
            tag=data.StructLayout(carried),
            counts_lead=True,
            decoupled=True,
        )
        groups = self._cut_into_groups(m, command, carried)
        pass_on(m, groups, loops.nests)
        m.d.comb += assign(loops.nests.p.tag, **fields_from(groups.payload, carried))
        # A transposed block has one address.
        *outer, pitch = command.target_strides
        if lanes_can_transpose(config):
            pitch = Mux(command.transposed, 0, pitch)
        m.d.comb += loops.describe(
            command.counts,
            source=(groups.p.source, command.source_strides),
            other=(groups.p.other, command.other_strides),
            target=(groups.p.target, [*outer, pitch]),
        )

        reads = self._expand_into_reads(m, command, loops.points)
        wiring.connect(m, located(m, config, reads), wiring.flipped(self.beats))
        return m

    def _cut_into_groups(self, m: Module, command: Any, carried: dict[str, Any]) -> Any:
        config, advance = self._config, Signal()
        is_wide = Cat(
            (command.source_type == Element.INT32) & ~command.from_accumulators,
            (command.other_type == Element.INT32) & (command.combine != Combine.NONE),
            command.target_type == Element.INT32,
        ).any()
        is_wide = registered(m, "is_wide", is_wide)
        lanes = Mux(is_wide, config.int32_lanes, config.byte_lanes)
        cut = cut_into_groups(m, config, command, lanes, command.from_accumulators, advance)

        source_offset = in_bytes(cut.channel, command.source_type)
        target_offset = in_bytes(cut.channel, command.target_type)
        if lanes_can_transpose(config):
            line = self._line_offset(m, command.target_strides[2], cut, is_wide, advance)
            target_offset = Mux(command.transposed, line, target_offset)
        group = struct(
            m,
            "group",
            data.StructLayout({"source": _LOCAL, "other": _LOCAL, "target": _LOCAL, **carried}),
            source=command.source + Mux(command.from_accumulators, cut.rows, source_offset),
            other=command.other + in_bytes(cut.channel, command.other_type),
            target=command.target + target_offset,
            table=command.table + cut.channel * TABLE_ENTRY_BYTES,
            width=cut.width,
            column=cut.column,
            is_last=cut.is_last,
        )
        groups = stage(m, "groups", self.commands, group, last=cut.is_last)
        m.d.comb += advance.eq(self.commands.valid & (~groups.valid | groups.ready))
        return groups

    def _line_offset(self, m: Module, pitch: Any, cut: Group, is_wide: Any, advance: Any) -> Value:
        """`cut.channel * pitch` as a running sum: a multiplier would be the slowest path."""

        def step(lanes: int) -> Value:
            at_the_end = (self._config.accumulator_cols - 1) % lanes + 1
            return Mux(cut.ends_block, pitch * at_the_end, pitch * lanes)

        offset = Signal(_LOCAL, name="line_offset")
        steps = step(self._config.int32_lanes), step(self._config.byte_lanes)
        with m.If(advance):
            m.d.sync += offset.eq(Mux(cut.is_last, 0, offset + Mux(is_wide, *steps)))
        return offset

    def _expand_into_reads(self, m: Module, command: Any, points: Any) -> Any:
        config, point, group = self._config, points.payload, points.p.tag
        beat_bytes = table_beat_bytes(config)
        table_beats = config.byte_lanes * TABLE_ENTRY_BYTES // beat_bytes
        table_beat = Signal(range(table_beats + 1))
        has_other = Signal()

        ends_window = point.last[3:].all()
        uses_other = (command.combine != Combine.NONE) & ends_window
        if config.activation_unit:
            is_held = (command.combine == Combine.MULTIPLY) & (command.other_strides[2] == 0)
            needs_read = ~registered(m, "holds_other", is_held) | point.first[2]
        else:
            needs_read = 1
        read = struct(m, "read", read_layout(config, self.tag), row=point.source)
        m.d.comb += assign(
            read.tag,
            starts_window=point.first[3:].all(),
            ends_window=ends_window,
            ends_block=command.transposed & point.last[2:].all(),
            last=group.is_last & point.last.all(),
            target=point.target,
            **fields_from(group, self._group),
        )

        def operand(name: str) -> list[Any]:
            size = in_bytes(group.width, command[f"{name}_type"])
            return assign(read, address=point[name], mask=low_mask(size, config.word_bytes))

        with m.If(command.per_channel & point.first.all() & (table_beat != table_beats)):
            entries = low_mask(group.width * TABLE_ENTRY_BYTES, table_beats * beat_bytes)
            m.d.comb += [
                read.tag.kind.eq(Beat.TABLE),
                read.address.eq(group.table + table_beat * beat_bytes),
                read.mask.eq(named(m, "table_mask", entries).word_select(table_beat, beat_bytes)),
            ]
        with m.Elif(command.from_accumulators):
            m.d.comb += [read.tag.kind.eq(Beat.STEP), read.needs_row.eq(1)]
            with m.If(uses_other):
                m.d.comb += operand("other")
        with m.Elif(uses_other & needs_read & ~has_other):
            m.d.comb += [read.tag.kind.eq(Beat.OTHER), *operand("other")]
        with m.Else():
            m.d.comb += [read.tag.kind.eq(Beat.STEP), *operand("source")]

        reads = stage(m, "reads", points, read, last=read.tag.kind == Beat.STEP)
        with m.If(fires(points)):
            m.d.sync += [table_beat.eq(0), has_other.eq(0)]
        with m.Elif(points.valid & (~reads.valid | reads.ready)):
            with m.If(read.tag.kind == Beat.TABLE):
                m.d.sync += table_beat.eq(table_beat + 1)
            with m.Else():
                m.d.sync += has_other.eq(1)
        return reads
