"""The two sequences of a depthwise command: the pixels that it reads, and all else that it does."""

from enum import IntEnum
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import (
    DEPTHWISE_STEPS,
    DEPTHWISE_STRIDE,
    LINE_BUFFER_PIXELS,
    LOCAL_ADDRESS_BITS,
    TABLE_ENTRY_BYTES,
    Depthwise,
    Element,
    depthwise_group,
)
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import COMMANDS, decoded
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import (
    assign,
    decoupled_stage,
    fires,
    named,
    pass_on,
    registered,
    stage,
    struct,
)
from weftcore.hdl.memories.access import access_layout, locate
from weftcore.hdl.vector.addresses import table_beat_bytes
from weftcore.hdl.vector.depthwise.tap import PLACE, STEP

# Pixels are numbered as they are read. Two numbers that meet differ by less than half of this.
POSITION_BITS = (4 * DEPTHWISE_STRIDE * LINE_BUFFER_PIXELS - 1).bit_length()
PLACE_BITS = PLACE[-1].bit_length()
_LOCAL = LOCAL_ADDRESS_BITS


class Phase(IntEnum):
    """The phases of a group of channels, in their order. All but a step read the scratchpad."""

    ZEROS = 0
    WEIGHTS = 1
    TABLE = 2
    STEP = 3


def most_channels(config: Config) -> int:
    return depthwise_group(config, Element.INT8)


def channel_count(config: Config, last_index: Any) -> Value:
    """Of a field that counts channels, in the bits that a legal command needs."""
    return last_index[: (most_channels(config) - 1).bit_length()] + 1


def step_tag(config: Config) -> data.StructLayout:
    """What goes with a step's sums to the lanes."""
    flags = dict.fromkeys(("starts_window", "ends_window", "is_upper_half", "last"), 1)
    width = range(config.depthwise_lanes + 1)
    return data.StructLayout({**flags, "target": _LOCAL, "width": width})


def beat_tag(config: Config) -> data.StructLayout:
    """A step has its window's origin as its `place`, and a weight its offset from there."""
    own = {"kind": range(len(Phase)), "place": PLACE, "step": STEP, "starts_kernel": 1}
    return data.StructLayout({**own, "output": step_tag(config)})


class PixelAddressGenerator(wiring.Component):
    """The reads of the patch, one per cycle: group by group, and within a group row by row."""

    commands: Any
    reads: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {"commands": In(COMMANDS), "reads": Out(stream.Signature(access_layout(config)))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, decoded(m, Depthwise, self.commands.payload)
        m.submodules.loops = loops = LoopNest(3, address=_LOCAL, tag=0, counts_lead=True)
        pass_on(m, self.commands, loops.nests)
        group = registered(m, "group", channel_count(config, command.group))
        m.d.comb += loops.describe(
            [command.counts[0], command.patch[0], command.patch[1][:PLACE_BITS]],
            address=(command.source, [group, *command.source_strides]),
        )
        point = loops.points.payload
        last_group = registered(m, "last_group", channel_count(config, command.last_group))
        mask = low_mask(Mux(point.last[0], last_group, group), most_channels(config))
        access = locate(m, "access", config, point.address, mask)
        located = decoupled_stage(m, "located", loops.points, access)
        wiring.connect(m, located, wiring.flipped(self.reads))
        return m


class StepAddressGenerator(wiring.Component):
    """For each group of channels, the reads of its constants and then its steps, one per cycle.

    The steps' loops are (row, column, half of the group, taps). A step's window lies between the
    pixels numbered `first` and `last`.
    """

    commands: Any
    beats: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        window = dict.fromkeys(("first", "last"), POSITION_BITS)
        self._beat = data.StructLayout(
            {"access": access_layout(config), **window, "tag": beat_tag(config)}
        )
        super().__init__({"commands": In(COMMANDS), "beats": Out(stream.Signature(self._beat))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        command = decoded(m, Depthwise, self.commands.payload)
        points = self._run_phases(m, command, self._cut_into_groups(m, command))
        beats = self._describe(m, points)
        wiring.connect(m, beats, wiring.flipped(self.beats))
        return m

    def _cut_into_groups(self, m: Module, command: Any) -> Any:
        """A stream of each group's first output channel, and how many it has."""
        config, bits = self._config, most_channels(self._config).bit_length()
        multiplier = channel_count(config, command.multiplier)
        whole, rest = (
            registered(
                m, f"{name}_outputs", (channel_count(config, command[name]) * multiplier)[:bits]
            )
            for name in ("group", "last_group")
        )
        m.submodules.groups = groups = LoopNest(1, channel=_LOCAL, tag=0, counts_lead=True)
        pass_on(m, self.commands, groups.nests)
        m.d.comb += groups.describe([command.counts[0]], channel=(0, [whole]))
        point = groups.points.payload
        layout = data.StructLayout({"channel": _LOCAL, "width": bits, "is_last": 1})
        width = Mux(point.last, rest, whole)
        group = struct(m, "group", layout, channel=point.channel, width=width, is_last=point.last)
        return stage(m, "group", groups.points, group)

    def _run_phases(self, m: Module, command: Any, groups: Any) -> Any:
        config, group, lanes = self._config, groups.payload, self._config.depthwise_lanes
        tag = data.StructLayout(
            {"kind": range(len(Phase)), "width": len(group.width), "is_last": 1}
        )
        m.submodules.loops = loops = LoopNest(
            4, address=_LOCAL, position=POSITION_BITS, step=STEP[-1].bit_length(), tag=tag
        )
        # A group starts with its zero points or its weights, and so does the next command.
        phase, is_fresh = Signal(range(len(Phase))), Signal(init=1)
        opening = Mux(command.column_zeros, Phase.ZEROS, Phase.WEIGHTS)
        kind = named(m, "kind", Mux(is_fresh, opening, phase))
        skips_table = (kind == Phase.WEIGHTS) & ~command.per_channel
        with m.If(fires(loops.nests)):
            m.d.sync += [phase.eq(kind + 1 + skips_table), is_fresh.eq(kind == Phase.STEP)]
        m.d.comb += [
            loops.nests.valid.eq(groups.valid),
            groups.ready.eq(loops.nests.ready & (kind == Phase.STEP)),
            *assign(loops.nests.p.tag, kind=kind, width=group.width, is_last=group.is_last),
        ]

        width = registered(m, "patch_width", command.patch[1][:PLACE_BITS] + 1)
        row_step = registered(m, "row_step", width * (command.stride[0] + 1))
        last_step, beat_bytes = self._last_step(m, command), table_beat_bytes(config)
        with m.Switch(kind):
            with m.Case(Phase.ZEROS):
                m.d.comb += loops.describe([], address=(command.zeros + group.channel, []))
            with m.Case(Phase.WEIGHTS):
                m.d.comb += loops.describe(
                    command.kernel,
                    address=(command.weights + group.channel, command.weight_strides),
                    position=(0, [width, 1]),
                )
            with m.Case(Phase.TABLE):
                m.d.comb += loops.describe(
                    [most_channels(config) * TABLE_ENTRY_BYTES // beat_bytes - 1],
                    address=(command.table + group.channel * TABLE_ENTRY_BYTES, [beat_bytes]),
                    position=(0, [beat_bytes]),
                )
            with m.Case(Phase.STEP):
                is_wide = command.target_type == Element.INT32
                target = command.target + Mux(is_wide, group.channel << 2, group.channel)
                columns = command.counts[2][:PLACE_BITS]
                m.d.comb += loops.describe(
                    [command.counts[1], columns, group.width > lanes, last_step],
                    address=(target, [*command.target_strides, lanes]),
                    position=(0, [row_step, command.stride[1] + 1]),
                    step=(0, [0, 0, 0, 1]),
                )
        return loops.points

    def _last_step(self, m: Module, command: Any) -> Value:
        height, width = (last + 1 for last in command.kernel)
        taps = registered(m, "taps", (height * width)[: PLACE_BITS + 1])
        bounds = range(
            0, DEPTHWISE_STEPS * self._config.taps_per_cycle, self._config.taps_per_cycle
        )
        last_step = Signal(STEP, reset_less=True)
        for step, bound in enumerate(bounds):
            with m.If(taps > bound if step else 1):
                m.d.sync += last_step.eq(step)
        return last_step

    def _describe(self, m: Module, points: Any) -> Any:
        config, point, group = self._config, points.payload, points.p.tag
        lanes, channels = config.depthwise_lanes, most_channels(config)
        # The last tap's offset, and the number of the group's first pixel.
        reach, origin = Signal(PLACE, reset_less=True), Signal(POSITION_BITS)
        first = named(m, "first", (origin + point.position)[:POSITION_BITS])
        last = named(m, "last", (first + reach)[:POSITION_BITS])
        with m.If(fires(points) & (group.kind == Phase.WEIGHTS)):
            m.d.sync += reach.eq(point.position)
        with m.If(fires(points) & (group.kind == Phase.STEP) & point.last.all()):
            m.d.sync += origin.eq(last + 1)

        beat_bytes, table_bytes = table_beat_bytes(config), channels * TABLE_ENTRY_BYTES
        entries = named(m, "entries", low_mask(group.width * TABLE_ENTRY_BYTES, table_bytes))
        beat_number = point.position[beat_bytes.bit_length() - 1 : (table_bytes - 1).bit_length()]
        mask = Signal(config.word_bytes)
        with m.If(group.kind == Phase.TABLE):
            m.d.comb += mask.eq(entries.word_select(beat_number, beat_bytes))
        with m.Elif(group.kind != Phase.STEP):
            m.d.comb += mask.eq(low_mask(group.width, channels))

        access = locate(m, "access", config, point.address, mask)
        beat = struct(m, "beat", self._beat, access=access, first=first, last=last)
        m.d.comb += assign(
            beat.tag,
            kind=group.kind,
            place=Mux(group.kind == Phase.STEP, first, point.position),
            step=point.step,
            starts_kernel=point.first.all(),
        )
        is_upper_half = ~point.first[2]
        m.d.comb += assign(
            beat.tag.output,
            starts_window=point.first[3],
            ends_window=point.last[3],
            is_upper_half=is_upper_half,
            last=Cat(group.is_last, point.last).all(),
            target=point.address,
            width=Mux(point.last[2], group.width - Mux(is_upper_half, lanes, 0), lanes),
        )
        return decoupled_stage(m, "located", points, beat)
