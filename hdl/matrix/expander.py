"""Turns packed tiles into tiles of FP16 or BF16.

scratchpad ─► scales, zero points ─┐
    └───────► four weight vectors ─┴─► buffer ─► subtract ─► issue ─► lanes ─► two weight vectors
"""

import functools
from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import packed_elements, packed_vector_bytes
from weftcore.golden.spec.config import PACKED_VECTORS_PER_READ, Config
from weftcore.golden.spec.formats import EXPANDED_FORMATS, FP32, INT8, SCALE_FORMATS, Format
from weftcore.golden.spec.timing import EXPANDED_VECTORS
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.handshakes import Valid
from weftcore.hdl.common.pipeline import (
    assign,
    carried,
    fifo,
    fires,
    level,
    named,
    new_stream,
    registered,
    stage,
    struct,
)
from weftcore.hdl.matrix.engine import Part, expanded_port, packed_read, setup_layout
from weftcore.hdl.matrix.expansion_lane import (
    DIFFERENCE,
    LANE_LATENCY,
    SCALE,
    ExpansionLane,
    normalised_scale,
)
from weftcore.hdl.memories.access import READ_LATENCY
from weftcore.hdl.mma.stages import FormatSelect, Stage, sized

# A read keeps its entry for 7 cycles, and the lanes use one in 2. The rest covers the reads of
# scales and zero points, and a bank conflict.
_ENTRIES = 5

assert LANE_LATENCY == READ_LATENCY, "expanded weights must arrive when others would"


class WeightExpander(wiring.Component):
    """To the ping-pong control its buffer is a scratchpad: weights that issue from there reach the
    engine READ_LATENCY cycles later, EXPANDED_VECTORS in each cycle.

    reads : valid in
        A read of a packed tile that the scratchpad takes. `data` follows by READ_LATENCY cycles.
        One of VECTORS needs `has_room`. `is_empty` says that all those have issued.
    setup : in
        The Scales command in force. It holds still while a tile is under way.
    may_issue, has_vectors, ends_tile, is_outside
        Vectors issue when the first two are high. The others say that these are their tile's last,
        and that one of the reads so far lay outside the scratchpad.
    expanded : valid out
        It cannot be stalled. Without `may_issue` the buffer fills, and then `has_room` falls.
    """

    setup: Any
    reads: Any
    data: Signal
    has_room: Signal
    is_empty: Signal
    may_issue: Signal
    has_vectors: Signal
    ends_tile: Signal
    is_outside: Signal
    expanded: Any

    def __init__(self, config: Config) -> None:
        self._config, self._formats = config, [each.format for each in packed_elements(config)]
        flags = ("has_room", "is_empty", "has_vectors", "ends_tile", "is_outside")
        super().__init__(
            {
                "setup": In(setup_layout(config)),
                "reads": In(Valid(packed_read(config))),
                "data": In(8 * config.word_bytes),
                "may_issue": In(1),
                **dict.fromkeys(flags, Out(1)),
                "expanded": Out(expanded_port(config)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        entries = self._buffer(m)
        steps, operands = self._subtract(m, entries)
        self._multiply(m, steps, operands)

        asks = self.reads.valid & (self.reads.p.part == Part.VECTORS)
        reserved = level(m, "reserved", _ENTRIES, up=named(m, "asks", asks), down=fires(entries))
        m.d.comb += steps.ready.eq(self.may_issue)
        m.d.comb += assign(
            self,
            has_room=reserved != _ENTRIES,
            is_empty=(reserved == 0) & ~steps.valid,
            has_vectors=steps.valid,
            ends_tile=steps.p.number == self._config.cols // EXPANDED_VECTORS - 1,
            is_outside=steps.p.is_outside,
        )
        return m

    def _buffer(self, m: Module) -> Any:
        """The stream of reads of weight vectors, each with its own scales and zero points."""
        config, count = self._config, PACKED_VECTORS_PER_READ
        reads = new_stream("reads", self.reads.payload.shape())
        m.d.comb += assign(reads, valid=self.reads.valid, ready=1, payload=self.reads.payload)
        has_data, read = carried(m, "read", reads, reads.payload, READ_LATENCY)

        with m.If(has_data & (read.part == Part.SCALES)):
            scales = registered(m, "scales", self.data[: FP32.bits * config.cols])
        with m.If(has_data & (read.part == Part.ZEROS)):
            zeros = registered(m, "zeros", self.data[: INT8.bits * config.cols])
        was_outside = Signal()
        with m.If(has_data & read.is_outside):
            m.d.sync += was_outside.eq(1)

        longest = max(packed_vector_bytes(config, format) for format in self._formats)
        layout = {"values": 8 * longest, "scales": FP32.bits, "zeros": INT8.bits}
        layout = {name: count * bits for name, bits in layout.items()} | {"read": read.shape()}
        tail, head = fifo(m, "entries", data.StructLayout(layout), _ENTRIES - 1)
        weight_type = FormatSelect(m, "read", read.weight_type, self._formats)
        scale_type = FormatSelect(m, "scale", self.setup.scale_type, SCALE_FORMATS)
        m.d.comb += tail.valid.eq(has_data & (read.part == Part.VECTORS))
        m.d.comb += assign(
            tail.payload,
            values=self.data,
            scales=_element(scale_type, scales, read.number, count),
            zeros=_element(weight_type, zeros, read.number, count),
            read=read,
        )
        m.d.comb += tail.p.read.is_outside.eq(read.is_outside | was_outside)
        return head

    def _subtract(self, m: Module, entries: Any) -> tuple[Any, Stage]:
        """Each entry gives several steps. Returns their stream, and the operands of the lanes."""
        rows, entry, read = self._config.rows, entries.payload, entries.p.read
        turn = Signal(range(PACKED_VECTORS_PER_READ // EXPANDED_VECTORS))
        tag = {"number": len(read.number) + len(turn), "format": len(read.input_type)}
        tag = struct(
            m,
            "step",
            data.StructLayout(tag | {"is_outside": 1}),
            number=Cat(turn, read.number),
            format=read.input_type,
            is_outside=read.is_outside,
        )
        steps = stage(m, "steps", entries, tag, last=turn.all())
        moves = named(m, "moves", entries.valid & (steps.ready | ~steps.valid))
        with m.If(moves):
            m.d.sync += turn.eq(turn + 1)

        weight_type = FormatSelect(m, "entry", read.weight_type, self._formats)
        scale_type = FormatSelect(m, "entry_scale", self.setup.scale_type, SCALE_FORMATS)
        live = named(m, "live", low_mask(read.terms, rows))
        count, scales, differences = EXPANDED_VECTORS, [], []
        own_scales = named(m, "own_scales", _element(scale_type, entry.scales, turn, count))
        own_zeros = named(m, "own_zeros", _element(weight_type, entry.zeros, turn, count))
        vectors = named(m, "vectors", _element(weight_type, entry.values, turn, count * rows))
        for vector in range(EXPANDED_VECTORS):
            word = named(m, f"word_{vector}", _element(scale_type, own_scales, vector))
            scales.append(normalised_scale(m, f"scale_{vector}", word, self.setup.scale_type))
            own = _element(weight_type, own_zeros, vector)
            zero = named(m, f"zero_{vector}", Mux(self.setup.column_zeros, own, self.setup.zero))
            zero = named(m, f"zero_point_{vector}", _number(weight_type, zero, 0))
            values = named(m, f"values_{vector}", _element(weight_type, vectors, vector, rows))
            for k in range(rows):
                exact = _number(weight_type, values, k) - zero
                exact = sized(m, f"exact_{vector}_{k}", signed(INT8.bits + 1), exact)
                fields = {"magnitude": abs(exact), "negative": exact[-1], "live": live[k]}
                differences.append(struct(m, f"difference_{vector}_{k}", DIFFERENCE, **fields))

        layout = {
            "scales": data.ArrayLayout(SCALE, EXPANDED_VECTORS),
            "differences": data.ArrayLayout(DIFFERENCE, EXPANDED_VECTORS * rows),
        }
        operands = Stage(m, "operands", data.StructLayout(layout), moves)
        operands.take(scales=scales, differences=differences)
        return steps, operands

    def _multiply(self, m: Module, steps: Any, operands: Stage) -> None:
        config, valid, tags = self._config, [named(m, "issues", fires(steps))], [steps.payload]
        for cycle in range(1, LANE_LATENCY + 1):
            with m.If(valid[-1]):
                tags.append(registered(m, f"tag_{cycle}", tags[-1]))
            valid.append(registered(m, f"valid_{cycle}", valid[-1], reset=True))
        m.d.comb += [self.expanded.valid.eq(valid[-1]), self.expanded.p.number.eq(tags[-1].number)]

        formats = tuple(format for format in EXPANDED_FORMATS if format.name in config.formats)
        enables = named(m, "enables", Cat(valid[:-1]))
        for number, difference in enumerate(operands.differences):
            vector, k = divmod(number, config.rows)
            m.submodules[f"lane_{vector}_{k}"] = lane = ExpansionLane(formats)
            m.d.comb += assign(
                lane,
                enables=enables,
                difference=difference,
                scale=operands.scales[vector],
                format=tags[-2].format,
            )
            m.d.comb += self.expanded.p.values[vector][k].eq(lane.weight)


def _element(select: FormatSelect, word: Any, index: Any, count: int = 1) -> Any:
    """Group `index` of `count` elements, in the format at hand."""
    group = functools.cache(lambda bits: word.word_select(index, count * bits))
    return select.pick(lambda format: group(format.bits))


def _number(select: FormatSelect, word: Any, index: int) -> Any:
    """Integer `index` of the word, in the format at hand."""

    def value(format: Format) -> Any:
        bits = word.word_select(index, format.bits)
        return bits.as_signed() if format.signed else bits

    return select.pick(value)
