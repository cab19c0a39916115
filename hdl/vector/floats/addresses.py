"""The reads of a float command."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, ResetInserter, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from weftcore.golden.spec.commands import (
    LOCAL_ADDRESS_BITS,
    Element,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    Function,
    Operation,
    Source,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FORMAT_CODE_BITS, FP32
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import (
    COMMANDS,
    command_layout,
    field_shapes,
    fields_from,
    view_as,
)
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import assign, fires, named, new_stream, registered, stage, struct
from weftcore.hdl.vector.beats import beat_layout, located, read_layout
from weftcore.hdl.vector.floats.lane import MODE, OPERANDS
from weftcore.hdl.vector.floats.reducer import join_layout
from weftcore.hdl.vector.floats.sizes import in_bytes
from weftcore.hdl.vector.floats.sweeps import SweepSequencer
from weftcore.hdl.vector.floats.taps import TapSequencer
from weftcore.hdl.vector.groups import cut_into_groups

_LOCAL = LOCAL_ADDRESS_BITS
_MINUS_ZERO = 1 << FP32.bits - 1


def as_extended(m: Module, word: Any) -> Any:
    """A `Float` or an `ExtendedFloat` as the latter. The word must be there a cycle early."""
    layout, plain = command_layout(ExtendedFloat), view_as(Float, word)
    start = layout["operation"].offset
    own = {name: field.shape for name, field in layout if field.offset >= start}
    widened = {name: plain[name] for name in own if name in plain.shape().members}
    widened = struct(m, "widened_fields", data.StructLayout(own), **widened)
    fields = Mux(plain.opcode == Float.opcode, widened, word[start : layout.size])
    return layout(Cat(word[:start], registered(m, "extended_fields", fields)))


def is_depthwise(m: Module, word: Any) -> Any:
    """The word must be there a cycle early."""
    return registered(m, "is_depthwise", view_as(Float, word).opcode == FloatDepthwise.opcode)


def lane_fields(m: Module, word: Any, command: Any, sums_taps: Any) -> Any:
    """What the lanes do with each step. For a `FloatDepthwise`, which `sums_taps`, that is to
    multiply two operands of the scratchpad.
    """
    shapes = dict(MODE.members) | field_shapes(ExtendedFloat, "b_type", "c_type")
    fields = struct(m, "lane_fields", data.StructLayout(shapes), **fields_from(command, shapes))
    own = view_as(FloatDepthwise, word)
    with m.If(sums_taps):
        m.d.comb += assign(fields, a_source=Source.SCRATCHPAD, a_type=own.source_type)
        m.d.comb += assign(fields, b_source=Source.SCRATCHPAD, b_type=own.weight_type)
        m.d.comb += assign(fields, c_source=Source.CONSTANT, c=_MINUS_ZERO)
        m.d.comb += assign(fields, operation=Operation.MULTIPLY_ADD, function=Function.NONE)
        m.d.comb += assign(fields, low=Float.low, high=Float.high, target_type=Element.FP32)
    return fields


class FloatAddressGenerator(wiring.Component):
    """The reads of each point and each group of channels. A command is taken with its last beat.

    beats : stream out
        One per cycle. A step has a beat for each operand in the scratchpad whose bytes are not
        those of the step before, and at least one. Its last has `is_step`, and reads the sums.
        A reduction has further steps, which read nothing, and so may a depthwise command.
    """

    commands: Any
    beats: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        self._result = {
            "target": _LOCAL,
            "width": range(config.fp32_lanes + 1),
            "column": range(config.accumulator_cols),
            "join": join_layout(config.fp32_lanes),
            "is_written": 1,
            "last": 1,
        }
        span = data.StructLayout({"address": _LOCAL, "size": range(config.word_bytes + 1)})
        step = {**dict.fromkeys(OPERANDS, span), "row": _LOCAL, "has_operands": 1}
        self._step = data.StructLayout({**step, "result": data.StructLayout(self._result)})
        word = {"loads": len(OPERANDS), "type": FORMAT_CODE_BITS, "is_broadcast": 1}
        self._tag = data.StructLayout(
            {**word, "is_step": 1, "result": data.StructLayout(self._result)}
        )
        beats = stream.Signature(beat_layout(config, self._tag))
        super().__init__({"commands": In(COMMANDS), "beats": Out(beats)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word = self.commands.payload
        command, sums_taps = as_extended(m, word), is_depthwise(m, word)
        points = self._generate_addresses(m, command, self.commands.valid & ~sums_taps)
        taps = self._add_taps(m, self.commands.valid & sums_taps)
        either = new_stream("either", self._step)
        m.d.comb += [
            either.valid.eq(points.valid | taps.valid),
            either.payload.eq(Mux(sums_taps, taps.payload, points.payload)),
            *(source.ready.eq(either.ready) for source in (points, taps)),
        ]
        steps = stage(m, "steps", either, either.payload)
        reads = self._expand_into_reads(m, lane_fields(m, word, command, sums_taps), steps)
        wiring.connect(m, located(m, self._config, reads), wiring.flipped(self.beats))
        tag = self.beats.p.tag
        m.d.comb += self.commands.ready.eq(fires(self.beats) & tag.is_step & tag.result.last)
        return m

    def _add_taps(self, m: Module, is_due: Any) -> Any:
        m.submodules.taps = taps = TapSequencer(self._config, self._step)
        is_walked = Signal()
        m.d.comb += assign(taps.commands, valid=is_due & ~is_walked, payload=self.commands.payload)
        with m.If(fires(taps.commands) | self.commands.ready):
            m.d.sync += is_walked.eq(~self.commands.ready)
        return taps.steps

    def _generate_addresses(self, m: Module, command: Any, is_due: Any) -> Any:
        """The loops and the groups each go round and round, and either carries into the other.

        A reduction walks the groups between the two loops, so a third loop there counts them.
        """
        config, names = self._config, (*OPERANDS, "target")
        is_finished = Signal()
        address_bits: Any = dict.fromkeys(names, _LOCAL)
        reduces = named(m, "reduces", command.reduction != 0)
        log_lanes = self._log_lanes(m)
        loops = LoopNest(3, tag=0, **address_bits)
        m.submodules.loops = ResetInserter(is_finished)(loops)
        m.d.comb += loops.nests.valid.eq(is_due)
        last_group = Mux(reduces, command.channels >> log_lanes, 0)
        strides = {name: command[f"{name}_strides"] for name in names}
        m.d.comb += loops.describe(
            (command.counts[0], last_group, command.counts[1]),
            **{name: (_base(command[name]), (own[0], 0, own[1])) for name, own in strides.items()},
        )

        point = loops.points.payload
        pairs = new_stream("pairs", 0)
        next_group = Signal()
        from_accumulators = command.a_source == Source.ACCUMULATORS
        lanes = (Const(1) << log_lanes)[: config.fp32_lanes.bit_length()]
        group = cut_into_groups(m, config, command, lanes, from_accumulators, next_group)
        is_last_point = named(m, "is_last_point", point.last.all())
        ends_group = Mux(reduces, point.last[-1], ~command.channels_outermost | is_last_point)
        ends_point = reduces | command.channels_outermost | group.is_last
        m.d.comb += [
            pairs.valid.eq(loops.points.valid & ~is_finished),
            loops.points.ready.eq(pairs.ready & ends_point),
            next_group.eq(fires(pairs) & ends_group),
        ]
        with m.If(fires(pairs) & is_last_point & group.is_last):
            m.d.sync += is_finished.eq(1)
        with m.If(self.commands.ready):
            m.d.sync += is_finished.eq(0)

        def address(name: str) -> Value:
            return point[name] + in_bytes(config, group.channel, command[f"{name}_type"])

        due = new_stream("due", self._step)
        step = due.payload
        m.d.comb += assign(step, row=point.a + group.rows, has_operands=1)
        for name in OPERANDS:
            is_broadcast = command[f"{name}_source"] == Source.BROADCAST
            m.d.comb += assign(
                step[name],
                address=Mux(is_broadcast, point[name], address(name)),
                size=in_bytes(config, Mux(is_broadcast, 1, group.width), command[f"{name}_type"]),
            )
        m.d.comb += assign(
            step.result,
            target=address("target"),
            width=group.width,
            column=group.column,
            is_written=1,
            last=is_last_point & group.is_last,
        )

        sweeps = self._add_sweeps(m, point)
        m.d.comb += [
            due.valid.eq(pairs.valid | sweeps.is_sweeping),
            pairs.ready.eq(due.ready & (sweeps.takes_group | ~reduces)),
            sweeps.advance.eq(fires(due) & reduces),
        ]
        with m.If(reduces):
            m.d.comb += step.has_operands.eq(sweeps.takes_group)
            m.d.comb += assign(
                step.result,
                target=sweeps.target,
                width=Mux(sweeps.takes_group, group.width, 0),
                join=sweeps.join,
                is_written=sweeps.has_result,
                last=sweeps.is_last,
            )
        return due

    def _log_lanes(self, m: Module) -> Any:
        """Of the lanes that a group takes: a reduction may have fewer partial results than that."""
        word, most = (
            view_as(ExtendedFloat, self.commands.payload),
            exact_log2(self._config.fp32_lanes),
        )
        is_narrow = (word.opcode != Float.opcode) & (word.reduction != 0) & (word.log_ways < most)
        return registered(m, "log_lanes", Mux(is_narrow, word.log_ways, most)[: most.bit_length()])

    def _add_sweeps(self, m: Module, point: Any) -> SweepSequencer:
        word = view_as(ExtendedFloat, self.commands.payload)
        m.submodules.sweeps = sweeps = SweepSequencer(self._config.fp32_lanes)
        m.d.comb += assign(
            sweeps,
            log_ways=word.log_ways,
            neighbours=word.neighbours,
            last_row=word.counts[1],
            stride=word.target_strides[1],
            group_target=point.target,
            ends_row=point.last[1],
            ends_command=point.last[0],
        )
        return sweeps

    def _expand_into_reads(self, m: Module, command: Any, steps: Any) -> Any:
        config, step = self._config, steps.payload
        # What the lanes hold of each operand. At the start of a command, its size is 0.
        held: Any = [Signal(step[name].shape(), name=f"{name}_in_lanes") for name in OPERANDS]
        is_stale = Cat(
            _is_read(command, name) & (span.as_value() != step[name].as_value())
            for name, span in zip(OPERANDS, held, strict=True)
        )
        stale = named(m, "stale", Mux(step.has_operands, is_stale, 0))
        loads = named(m, "loads", (stale & -stale)[: len(OPERANDS)])
        is_step = named(m, "is_step", stale == loads)

        needs_row = is_step & (command.a_source == Source.ACCUMULATORS)
        read = struct(m, "read", read_layout(config, self._tag), row=step.row, needs_row=needs_row)
        m.d.comb += assign(read.tag, loads=loads, is_step=is_step, result=step.result)
        size = Signal(range(config.word_bytes + 1))
        for name, is_loaded in zip(OPERANDS, loads, strict=True):
            with m.If(is_loaded):
                m.d.comb += [
                    read.address.eq(step[name].address),
                    size.eq(step[name].size),
                    read.tag.type.eq(command[f"{name}_type"]),
                    read.tag.is_broadcast.eq(command[f"{name}_source"] == Source.BROADCAST),
                ]
        m.d.comb += read.mask.eq(low_mask(size, config.word_bytes))

        reads = stage(m, "reads", steps, read, last=is_step)
        for name, span, is_loaded in zip(OPERANDS, held, loads, strict=True):
            with m.If(self.commands.ready):
                m.d.sync += span.size.eq(0)
            with m.Elif(steps.valid & (~reads.valid | reads.ready) & is_loaded):
                m.d.sync += span.eq(step[name])
        return reads


def _base(field: Any) -> Value:
    """A field too large for an address still names a place that does not exist."""
    return field[:_LOCAL] | Cat(Const(0, _LOCAL - 1), field[_LOCAL:].any())


def _is_read(command: Any, name: str) -> Value:
    users = (operation for operation in Operation if name in operation.operands)
    is_local = command[f"{name}_source"].matches(Source.SCRATCHPAD, Source.BROADCAST)
    return is_local & command.operation.matches(*users)
