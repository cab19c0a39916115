"""The four outer loops of a matmul."""

from typing import Any

from amaranth import Const, Module, Mux
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import (
    ACCUMULATOR_ADDRESS_BITS,
    COUNT_BITS,
    LOCAL_ADDRESS_BITS,
    Element,
    Matrix,
    Mma,
    Product,
    mma_modes,
    sparse_vector_bytes,
)
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.commands import (
    COMMANDS,
    decoded,
    field_shapes,
    fields_from,
    view_as,
)
from weftcore.hdl.common.loop_nest import LoopNest
from weftcore.hdl.common.pipeline import assign, named, pass_on
from weftcore.hdl.matrix import scaled_vectors
from weftcore.hdl.matrix.engine import (
    activation_format,
    for_expander,
    setup_layout,
    weight_bytes,
    weight_format,
)
from weftcore.hdl.matrix.legality import expands

_INNER_LOOPS = {
    "last_indices": data.ArrayLayout(COUNT_BITS, 2),
    "strides": data.ArrayLayout(LOCAL_ADDRESS_BITS, 2),
}


def activation_run(config: Config) -> data.StructLayout:
    """The activation vectors that flow past one tile."""
    flags = dict.fromkeys(("accumulate", "starts_command", "starts_block", "ends_command"), 1)
    addresses = {"address": LOCAL_ADDRESS_BITS, "accumulator": ACCUMULATOR_ADDRESS_BITS}
    return data.StructLayout({**addresses, **flags, **_INNER_LOOPS, **activation_format(config)})


def tile(config: Config) -> data.StructLayout:
    """Of the weight vectors up to `last_vector`, the first `vectors` hold `length` bytes each."""
    sizes = dict.fromkeys(("last_vector", "vectors", "length", "width"), range(_most(config) + 1))
    addresses = dict.fromkeys(("address", "pitch"), LOCAL_ADDRESS_BITS)
    zeros = LOCAL_ADDRESS_BITS * config.has_array
    return data.StructLayout(
        {
            **addresses,
            "zeros": zeros,
            **sizes,
            **weight_format(config),
            "run": activation_run(config),
            **for_expander(config, expands=1, scales=LOCAL_ADDRESS_BITS),
        }
    )


def _most(config: Config) -> int:
    return max(read_bytes(config), config.cols)


def read_bytes(config: Config) -> int:
    """The most that one read of weights takes."""
    return config.word_bytes if config.weight_formats else weight_bytes(config)


def setup_port(config: Config) -> dict[str, Any]:
    """The Scales command in force, which changes only while no matmul is under way."""
    return {"setup": In(setup_layout(config))} if config.has_scales else {}


class TileAddressGenerator(wiring.Component):
    """Turns each command into its tiles, one per cycle. A tile carries all that the stages after
    it need, so the next command starts while they still work on this one.
    """

    commands: Any
    setup: Any
    tiles: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        ports = {"commands": In(COMMANDS), "tiles": Out(stream.Signature(tile(config)))}
        super().__init__(ports | setup_port(config))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, command = self._config, decoded(m, Product, self.commands.payload)
        common = field_shapes(Product, "accumulator", "pitch", "depth", "width", "accumulate")
        formats = {
            **weight_format(config),
            **activation_format(config),
            "zeros": tile(config)["zeros"].shape,
        }
        formats |= field_shapes(Product, "weight_type") | common | {"on_mma": 1}
        m.submodules.loops = loops = LoopNest(
            4,
            input=LOCAL_ADDRESS_BITS,
            weights=LOCAL_ADDRESS_BITS,
            tag=data.StructLayout({**formats, **_INNER_LOOPS, **for_expander(config, expands=1)}),
            counts_lead=True,
            **for_expander(config, scales=LOCAL_ADDRESS_BITS),
        )
        pass_on(m, self.commands, loops.nests)
        m.d.comb += loops.describe(
            command.counts[:4],
            input=(command.input, command.input_strides[:4]),
            weights=(command.weights, command.weight_strides),
        )
        tag = loops.nests.p.tag
        m.d.comb += assign(tag, last_indices=command.counts[4:], strides=command.input_strides[4:])
        for kind in (Matrix, Mma):
            fields = view_as(kind, self.commands.payload)
            with m.If(command.opcode == kind.opcode):
                names = [name for name in formats if name in fields.shape().members]
                m.d.comb += assign(tag, on_mma=kind is Mma, **fields_from(fields, names))
        if config.scaled_modes:
            scaled_vectors.decode(m, config, view_as(Mma, self.commands.payload), self.setup, tag)

        pass_on(m, loops.points, self.tiles)
        self._describe_tile(m, loops.points.payload)
        if config.weight_formats:
            self._describe_packed_loops(m, loops, command)
            self._describe_packed_tile(m, loops.points.payload)
        return m

    def _describe_packed_loops(self, m: Module, loops: LoopNest, command: Any) -> None:
        """Packed tiles load faster than a row of sums comes back, so the blocks take turns."""

        def blocks_innermost(fields: Any) -> list[Any]:
            return [fields[loop] for loop in (1, 2, 3, 0)]

        is_packed, nest = named(m, "expands", expands(self._config, command)), loops.nests.payload
        scales = command.weights + self.setup.scales, blocks_innermost(self.setup.strides)
        m.d.comb += [nest.tag.expands.eq(is_packed), *loops.describe([], scales=scales)]
        with m.If(is_packed):
            m.d.comb += loops.describe(
                blocks_innermost(command.counts),
                input=(command.input, blocks_innermost(command.input_strides)),
                weights=(command.weights, blocks_innermost(command.weight_strides)),
            )

    def _describe_packed_tile(self, m: Module, point: Any) -> None:
        """The loops are (k2, k1, k0, block), so the rows of sums start again with each k0."""
        shared, tile = point.tag, self.tiles.payload
        m.d.comb += assign(tile, expands=shared.expands, scales=point.scales)
        with m.If(shared.expands):
            m.d.comb += assign(
                tile.run,
                depth=Mux(point.last[2], shared.depth + 1, self._config.mma_line_bytes),
                weight_type=shared.input_type,
                accumulate=shared.accumulate | ~point.first[:3].all(),
                starts_command=point.first[3],
                starts_block=1,
            )

    def _describe_tile(self, m: Module, point: Any) -> None:
        config, shared, tile = self._config, point.tag, self.tiles.payload
        on_mma = shared.on_mma if config.array else Const(not config.has_array)
        is_fp64 = shared.weight_type == Element.FP64 if "fp64" in config.formats else 0
        whole_depth = Mux(on_mma, Const(config.mma_line_bytes) << shared.sparse, config.pe_rows)

        def columns(less: int = 0) -> Any:
            own, of_array = Const(config.cols - less), Const(config.pe_cols - less)
            return own if config.cols == config.pe_cols else Mux(on_mma, own, of_array)

        depth = named(m, "depth", Mux(point.last[3], shared.depth + 1, whole_depth))
        width = named(m, "width", Mux(point.last[0], shared.width + 1, columns() >> is_fp64))
        along_k, weight_depth = named(m, "along_k", on_mma | shared.transposed), depth
        if config.scaled_modes:
            weight_depth, depth = (
                named(m, f"{name}_bytes", scaled_vectors.stored_bytes(config, form, depth))
                for name, form in (("weight", shared.weight_form), ("input", shared.input_form))
            )
        m.d.comb += assign(
            tile,
            address=point.weights,
            last_vector=Mux(along_k, columns(less=1), config.pe_rows - 1),
            vectors=Mux(along_k, width, weight_depth),
            length=Mux(along_k, weight_depth, width),
            width=width,
            **fields_from(shared, ["pitch", "zeros", *weight_format(config)]),
        )
        for format in dict.fromkeys(mode.a for mode in mma_modes(config) if mode.sparse):
            with m.If(shared.sparse & (shared.weight_type == format.code)):
                m.d.comb += tile.length.eq(sparse_vector_bytes(config, format))

        starts_block = point.first[1:].all()
        m.d.comb += assign(
            tile.run,
            **fields_from(shared, ["accumulator", *activation_format(config), *_INNER_LOOPS])
            | {"address": point.input, "depth": depth},
            accumulate=shared.accumulate | ~starts_block,
            starts_command=point.first.all(),
            starts_block=starts_block,
            ends_command=point.last.all(),
        )
