"""Runs vector commands on the integer lanes."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import (
    LUT_ENTRIES,
    TABLE_ENTRY_BYTES,
    Combine,
    Depthwise,
    Element,
    Reduction,
    Setup,
    Vector,
    lanes_can_transpose,
)
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.commands import command_layout, decoded, fields_from, view_as
from weftcore.hdl.common.pipeline import assign, delayed, fires, named, registered
from weftcore.hdl.common.work import vector_work
from weftcore.hdl.memories import access, accumulators
from weftcore.hdl.memories.accumulators import SUM_BITS, drain_port
from weftcore.hdl.memories.sram import Sram
from weftcore.hdl.vector.addresses import Beat, VectorAddressGenerator, in_bytes, table_beat_bytes
from weftcore.hdl.vector.beats import issue
from weftcore.hdl.vector.block_buffers import lines_port
from weftcore.hdl.vector.depthwise.addresses import most_channels
from weftcore.hdl.vector.depthwise.path import sums_port
from weftcore.hdl.vector.groups import SUMS_LEAD, select_sums
from weftcore.hdl.vector.lane import LUT_MODE, MODE, SCALING, Lane, Requantizer
from weftcore.hdl.vector.lut_loader import LUT_WRITES
from weftcore.hdl.vector.ports import datapath_ports


class IntegerPath(wiring.Component):
    """Read, unpack, compute and pack: one group of channels per cycle, or one per two cycles with
    two operands in the scratchpad. A beat waits until both of its memories take it; after that
    nothing stalls. The ports are `datapath_ports`, and `enable` while a command is under way.
    The results of a `transposed` command leave as `lines`, for the `BlockBuffers`.
    With an activation unit, `lut_writes` fill each lane's look-up table between commands.
    With a depthwise unit, the lanes take its `sums` while `runs_depthwise`. If those are more
    than the lanes, the others have a requantizer each.
    `elements` is the number that enter the lanes in this cycle.
    """

    commands: Any
    reads: Any
    results: Any
    fault: Signal
    drain: Any
    lines: Any
    setup: Any
    enable: Signal
    elements: Signal
    lut_mode: Any
    lut_writes: Any
    sums: Any
    runs_depthwise: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        lut = {"lut_mode": In(LUT_MODE), "lut_writes": In(LUT_WRITES)}
        depthwise = {"sums": In(sums_port(config)), "runs_depthwise": In(1)}
        super().__init__(
            {
                **datapath_ports(config),
                "drain": Out(drain_port(config)),
                **({"lines": Out(lines_port(config))} if lanes_can_transpose(config) else {}),
                "setup": In(command_layout(Setup)),
                "enable": In(1),
                "elements": Out(vector_work(config)["integers"].shape),
                **(lut if config.activation_unit else {}),
                **(depthwise if config.taps_per_cycle else {}),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, decoded(m, Vector, self.commands.payload)
        m.submodules.addresses = addresses = VectorAddressGenerator(config)
        wiring.connect(m, wiring.flipped(self.commands), addresses.commands)

        beats = addresses.beats
        if lanes_can_transpose(config):
            is_last_read = (beats.p.tag.kind == Beat.STEP) & beats.p.tag.ends_block
            m.d.comb += self.lines.claim.eq(fires(beats) & is_last_read)
            issue(m, beats, self, when=self.lines.has_room)
        else:
            issue(m, beats, self)

        with m.If(self.enable):
            at_sums = delayed(m, "to_sums", beats.p.tag, accumulators.READ_LATENCY)
            tag = delayed(m, "to_data", at_sums, SUMS_LEAD)
            sums = select_sums(
                m, self.drain.sums, at_sums.column, config.byte_lanes, config.int32_lanes
            )
            step = self._register_step(m, tag)
        has_data = delayed(m, "has_data", fires(beats), access.READ_LATENCY, reset=True)
        is_step = registered(m, "is_step", has_data & (tag.kind == Beat.STEP), reset=True)
        if config.taps_per_cycle:
            command = self._take_depthwise_steps(m, command, step, is_step)
        m.d.comb += self.elements.eq(Mux(is_step, step.width, 0))

        lanes = [Lane(activation_unit=config.activation_unit) for _ in range(config.byte_lanes)]
        for number, lane in enumerate(lanes):
            m.submodules[f"lane_{number}"] = lane
            m.d.comb += assign(lane, enable=self.enable, step=is_step)
            m.d.comb += assign(lane.mode, **fields_from(command, MODE.members))
        others = self._add_requantizers(m, is_step)
        for own in (*lanes, *others):
            m.d.comb += assign(own, first=step.starts_window, setup=self.setup)
        if config.activation_unit:
            self._add_luts(m, [*lanes, *others])
        self._feed_scaling(m, command, lanes, others, has_data & (tag.kind == Beat.TABLE))
        self._feed_operands(m, command, lanes, has_data, tag, sums)
        self._pack(m, command, lanes, others, is_step & step.ends_window, step)
        return m

    def _register_step(self, m: Module, tag: Any) -> Any:
        """The depthwise unit's steps may be wider than the lanes."""
        fields = {name: field.shape for name, field in tag.shape()}
        widest = max(self._config.byte_lanes, self._config.depthwise_lanes)
        step = Signal(data.StructLayout(fields | {"width": range(widest + 1)}), reset_less=True)
        m.d.sync += assign(step, **fields_from(tag, fields))
        return step

    def _add_requantizers(self, m: Module, is_step: Value) -> list[Requantizer]:
        config, requantizers = self._config, list[Requantizer]()
        for number in range(config.byte_lanes, config.depthwise_lanes):
            own = Requantizer(activation_unit=config.activation_unit)
            m.submodules[f"requantizer_{number}"] = own
            with m.If(self.sums.steps.valid):
                value = registered(m, f"value_{number}", self.sums.steps.p.values[number])
            runs = self.runs_depthwise
            m.d.comb += assign(own, enable=self.enable & runs, step=is_step & runs, value=value)
            requantizers.append(own)
        return requantizers

    def _take_depthwise_steps(self, m: Module, command: Any, step: Any, is_step: Signal) -> Any:
        """Returns the command that the lanes follow: a plain one while they take those steps."""
        steps, own = self.sums.steps, view_as(Depthwise, self.commands.payload)
        with m.If(steps.valid):
            names = ["starts_window", "ends_window", "last", "target", "width"]
            m.d.sync += [is_step.eq(1), *assign(step, **fields_from(steps.p.tag, names))]
        plain = {"reduction": Reduction.SUM, "combine": Combine.NONE, "transposed": 0}
        followed = named(m, "followed", command)
        # In registers, as they reach every lane. No data arrive in a command's first cycles.
        for name, value in (plain | fields_from(own, ["target_type", "per_channel"])).items():
            chosen = Mux(self.runs_depthwise, value, command[name])
            m.d.comb += followed[name].eq(registered(m, f"followed_{name}", chosen))
        return followed

    def _add_luts(self, m: Module, lanes: Sequence[Requantizer]) -> None:
        """Each lane reads another entry in the same cycle, so each has a copy of the table."""
        writes, reads = self.lut_writes, named(m, "reads_lut", self.enable & self.lut_mode.is_on)
        for number, lane in enumerate(lanes):
            m.submodules[f"lut_{number}"] = lut = Sram(width=8, depth=LUT_ENTRIES)
            m.d.comb += assign(
                lut,
                read_enable=reads,
                read_address=lane.lut_index,
                write_enable=writes.valid,
                write_address=writes.p.index,
                write_data=writes.p.entry,
            )
            m.d.comb += assign(lane, lut_mode=self.lut_mode, lut_entry=lut.read_data)

    def _feed_scaling(
        self, m: Module, command: Any, lanes: list[Lane], others: list[Requantizer], is_table: Value
    ) -> None:
        entry_bits, beat_bits = 8 * TABLE_ENTRY_BYTES, 8 * table_beat_bytes(self._config)
        has_depthwise = self._config.taps_per_cycle
        channels = most_channels(self._config) if has_depthwise else len(lanes)
        table = Signal(entry_bits * channels, reset_less=True)
        with m.If(is_table | self.sums.has_table if has_depthwise else is_table):
            m.d.sync += table.eq(Cat(table[beat_bits:], self.reads.data[:beat_bits]))
        if channels > len(lanes):
            # A vector command's entries get no further than the upper half.
            steps, middle = self.sums.steps, entry_bits * len(lanes)
            is_lower = registered(m, "is_lower_half", steps.valid & ~steps.p.tag.is_upper_half)
            entries = named(m, "entries", Mux(is_lower, table[:middle], table[middle:]))
            table = Cat(entries, table[middle:])
        common = Cat(*fields_from(self.setup, SCALING.members).values())
        for number, lane in enumerate([*lanes, *others]):
            own = table.word_select(number, entry_bits)
            m.d.comb += lane.scaling.eq(Mux(command.per_channel, own, common))

    def _feed_operands(
        self, m: Module, command: Any, lanes: list[Lane], has_data: Value, tag: Any, sums: Value
    ) -> None:
        is_other = named(m, "is_other", command.from_accumulators | (tag.kind == Beat.OTHER))
        element = named(m, "element", Mux(is_other, command.other_type, command.source_type))
        for number, lane in enumerate(lanes):
            byte = self.reads.data.word_select(number, 8)
            unpacked = Signal(signed(32), name=f"unpacked_{number}")
            m.d.comb += unpacked.eq(Cat(byte, byte[-1] & (element == Element.INT8)).as_signed())
            if number < self._config.int32_lanes:
                with m.If(element == Element.INT32):
                    m.d.comb += unpacked.eq(self.reads.data.word_select(number, 32))
            source = Mux(command.from_accumulators, sums.word_select(number, SUM_BITS), unpacked)
            with m.If(has_data):
                value = registered(m, f"value_{number}", source[:32])
            if self._config.taps_per_cycle:
                with m.If(self.sums.steps.valid):
                    m.d.sync += value.eq(self.sums.steps.p.values[number])
            with m.If(has_data & is_other):
                other = registered(m, f"other_{number}", unpacked)
            m.d.comb += assign(lane, value=value, other=other)

    def _after_lut(self, m: Module, has_result: Value, at_result: Any) -> tuple[Value, Any]:
        is_on, tag = self.lut_mode.is_on, Signal(at_result.shape(), name="at_activated")
        has_entry = delayed(m, "has_entry", has_result & is_on, Lane.lut_cycles, reset=True)
        with m.If(self.enable & is_on):
            at_entry = delayed(m, "to_entry", at_result, Lane.lut_cycles)
        m.d.comb += tag.eq(Mux(is_on, at_entry, at_result))
        return named(m, "has_activated", Mux(is_on, has_entry, has_result)), tag

    def _pack(
        self,
        m: Module,
        command: Any,
        lanes: list[Lane],
        others: list[Requantizer],
        ends: Value,
        step: Any,
    ) -> None:
        """Only a look-up and a scaled add take the long ways through the lanes."""
        is_scaled_add = named(m, "is_scaled_add", command.combine == Combine.SCALED_ADD)
        further = Lane.scaled_sum_cycles - Lane.result_cycles
        has_result = delayed(m, "has_result", ends, Lane.result_cycles, reset=True)
        with m.If(self.enable):
            at_result = delayed(m, "to_result", step, Lane.result_cycles)
        if self._config.activation_unit:
            has_result, at_result = self._after_lut(m, has_result, at_result)
        has_sum = delayed(m, "has_sum", has_result & is_scaled_add, further, reset=True)
        with m.If(self.enable):
            at_sum = delayed(m, "to_sum", at_result, further)
        tag: Any = Signal(step.shape(), name="at_end")
        m.d.comb += tag.eq(Mux(is_scaled_add, at_sum, at_result))

        values = [
            named(m, f"output_{number}", Mux(is_scaled_add, lane.scaled_sum, lane.result))
            for number, lane in enumerate(lanes)
        ]
        words = Cat(values[: self._config.int32_lanes])
        low_bytes = named(m, "low_bytes", Cat(value[:8] for value in values))
        all_bytes = Cat(low_bytes, *(own.result[:8] for own in others))
        is_valid = named(m, "is_valid", Mux(is_scaled_add, has_sum, has_result))
        m.d.comb += self.results.valid.eq(is_valid)
        m.d.comb += assign(
            self.results.payload,
            address=tag.target,
            size=in_bytes(tag.width, command.target_type),
            data=Mux(command.target_type == Element.INT32, words, all_bytes),
            last=tag.last,
        )
        if lanes_can_transpose(self._config):
            lines, pitch = self.lines, command.target_strides[2]
            m.d.comb += [
                *assign(lines, data=low_bytes, ends_block=tag.ends_block),
                *assign(lines.block, target=tag.target, last_column=tag.width - 1, last=tag.last),
                *assign(lines.shape, last_line=command.counts[2], pitch=pitch),
            ]
            with m.If(command.transposed):
                m.d.comb += [lines.valid.eq(is_valid), self.results.valid.eq(0)]
