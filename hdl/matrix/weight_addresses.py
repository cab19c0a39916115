"""The scratchpad reads that fetch a tile of weights."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import LOCAL_ADDRESS_BITS, packed_elements, packed_vector_bytes
from weftcore.golden.spec.config import PACKED_VECTORS_PER_READ, Config
from weftcore.golden.spec.formats import SCALE_FORMATS
from weftcore.golden.spec.timing import EXPANDED_VECTORS
from weftcore.hdl.common.byte_lanes import low_mask
from weftcore.hdl.common.commands import fields_from
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import (
    assign,
    fifo,
    fires,
    named,
    new_request,
    skid_buffer,
    stage,
    struct,
)
from weftcore.hdl.matrix.engine import (
    Part,
    for_expander,
    most_weight_vectors,
    packed_read,
    weight_bytes,
    weight_format,
)
from weftcore.hdl.matrix.tile_addresses import activation_run, read_bytes, setup_port, tile
from weftcore.hdl.memories.access import access_layout, locate
from weftcore.hdl.mma.stages import FormatSelect

# Cycles from the address of a packed tile's scales until its vectors leave a full buffer.
_EXPANDER_LEAD = 16


class WeightAddressGenerator(wiring.Component):
    """The reads of a tile's weight vectors, one per cycle.

    tiles : stream in
    reads : stream out
        Two cycles after their tile. A vector outside the tile has an empty `mask`. A command with a
        zero point per column starts with one more read, marked `is_zeros`. The reads of a packed
        tile are marked `expands`, and `packed` describes them.
    runs : stream out
        The tile's activations, a cycle after its last vector starts out; two with an expander.
    """

    tiles: Any
    setup: Any
    reads: Any
    runs: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        self._packed = for_expander(config, expands=1, packed=packed_read(config))
        self._read = data.StructLayout(
            {
                "access": access_layout(config),
                "mask": weight_bytes(config),
                "number": range(most_weight_vectors(config)),
                "is_zeros": 1,
                "ends_tile": 1,
                **weight_format(config),
                **self._packed,
            }
        )
        super().__init__(
            {
                "tiles": In(stream.Signature(tile(config))),
                "reads": Out(stream.Signature(self._read)),
                "runs": Out(stream.Signature(activation_run(config))),
                **setup_port(config),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, tile = self._config, self.tiles.payload
        size, formats = tile.vectors.shape(), weight_format(config)
        m.submodules.loop = loop = LoopNest(
            1,
            address=LOCAL_ADDRESS_BITS,
            number=self._read["number"].width,
            tag=data.StructLayout(
                {"vectors": size, "length": size, "is_zeros": 1, **formats, **self._packed}
            ),
        )

        has_zeros = Signal()
        is_zeros = named(
            m, "is_zeros", tile.run.starts_command & tile.column_zeros.any() & ~has_zeros
        )
        with m.If(fires(loop.nests)):
            m.d.sync += has_zeros.eq(is_zeros)
        m.d.comb += loop.describe(
            [Mux(is_zeros, 0, tile.last_vector)],
            address=(Mux(is_zeros, tile.zeros, tile.address), [tile.pitch]),
            number=(0, [1]),
        )
        m.d.comb += assign(
            loop.nests.p.tag,
            vectors=tile.vectors,
            length=Mux(is_zeros, tile.width, tile.length),
            is_zeros=is_zeros,
            **fields_from(tile, formats),
        )
        runs = new_request("next_run", tile.run.shape())
        m.d.comb += [
            loop.nests.valid.eq(self.tiles.valid & runs.ready),
            self.tiles.ready.eq(runs.ready & loop.nests.ready & ~is_zeros),
            *assign(runs, valid=fires(self.tiles), payload=tile.run),
        ]
        if config.weight_formats:
            self._describe_packed(m, loop)
            # The expander's reads run ahead of the activations, by several short tiles.
            ahead = -(-_EXPANDER_LEAD * EXPANDED_VECTORS // config.cols)
            tail, head = fifo(m, "runs", tile.run.shape(), ahead + 2)
            wiring.connect(m, runs, tail)
            wiring.connect(m, head, wiring.flipped(self.runs))
        else:
            skid_buffer(m, "runs", runs, self.runs)

        point, shape = loop.points.payload, loop.points.p.tag
        mask = Mux(point.number < shape.vectors, low_mask(shape.length, read_bytes(config)), 0)
        mask = named(m, "mask", mask)
        read = struct(
            m,
            "read",
            self._read,
            access=locate(m, "access", config, point.address, mask),
            mask=mask,
            number=point.number,
            ends_tile=point.last & ~shape.is_zeros,
            **fields_from(shape, ["is_zeros", *formats, *self._packed]),
        )
        if config.weight_formats:
            m.d.comb += read.packed.number.eq(point.number)
        wiring.connect(m, stage(m, "located", loop.points, read), wiring.flipped(self.reads))
        return m

    def _describe_packed(self, m: Module, loop: LoopNest) -> None:
        """A packed tile is a nest for each `Part`."""
        config, setup, tile, tag = self._config, self.setup, self.tiles.payload, loop.nests.p.tag
        part = Signal(range(len(Part)))
        with m.If(fires(loop.nests) & tile.expands):
            has_zeros = (part == Part.SCALES) & setup.column_zeros
            following = Mux(has_zeros, Part.ZEROS, Part.VECTORS)
            m.d.sync += part.eq(Mux(part == Part.VECTORS, Part.SCALES, following))

        formats = [element.format for element in packed_elements(config)]
        weight_type = FormatSelect(m, "weight", tile.weight_type, formats)
        scale_type = FormatSelect(m, "scale", setup.scale_type, SCALE_FORMATS)
        count = PACKED_VECTORS_PER_READ
        step = named(m, "step", weight_type.pick(lambda f: count * packed_vector_bytes(config, f)))
        m.d.comb += tag.expands.eq(tile.expands)
        m.d.comb += assign(
            tag.packed,
            part=part,
            terms=tile.run.depth + 1 >> 1,
            weight_type=tile.weight_type,
            input_type=tile.run.input_type,
        )
        with m.If(tile.expands):
            m.d.comb += tag.vectors.eq(config.cols)
            with m.If(part == Part.VECTORS):
                last = config.cols // count - 1
                m.d.comb += loop.describe([last], address=(tile.address, [step]))
                m.d.comb += tag.length.eq(step)
            with m.Else():
                is_zeros = named(m, "reads_zeros", part == Part.ZEROS)
                address = tile.scales + Mux(is_zeros, setup.zeros, 0)
                sizes = (
                    x.pick(lambda f: f.packed_bytes(config.cols)) for x in (weight_type, scale_type)
                )
                m.d.comb += loop.describe([0], address=(address, []))
                m.d.comb += [tag.length.eq(Mux(is_zeros, *sizes)), self.tiles.ready.eq(0)]
