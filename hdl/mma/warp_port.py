"""An MMA unit behind the registers of a warp."""

import itertools
from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import fragments as layout
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FP16, FP32, FP64, INSTRUCTION_BITS, INT8, Format
from weftcore.golden.spec.fragments import COLUMNS, ROWS, THREADS
from weftcore.golden.spec.gpus import SCALED_FAMILIES, Gpu
from weftcore.hdl.common.pipeline import fires, named
from weftcore.hdl.mma.mma_unit import MmaUnit
from weftcore.hdl.mma.ports import MODE
from weftcore.hdl.mma.stages import FormatSelect, sized

_WORDS = INSTRUCTION_BITS // 32


class WarpPort(wiring.Component):
    """One m16n8 `mma.sync` or `mma.sp` instruction at a time, as steps on an `MmaUnit`.

    The parameters are the unit's; m must divide 16, n 8, and k 16.

    inputs : stream in
        mode : as the unit's.
        a[t], b[t], c[t] : the 32-bit registers of thread t, from register 0 up. An FP64 element is
            two registers, and two FP16 sums share one. Registers that the shape lacks are ignored.
        short : the shape has half the largest k, such as m16n8k8 for FP16. Not for FP64.
        metadata[t], selector : with sparsity, as `mma.sp` takes them, for 16-bit and 8-bit formats.
    results : stream out
        d[t] : laid out as c. Registers that the format lacks are zero.
        unsupported : the instruction is not one of this port's, and d means nothing.

    The registers are read in place: an instruction stays on `inputs` until its last step has
    begun. Each step of k takes a cycle for each tile of D, plus the unit's latency. The next
    instruction starts once the result has been taken.
    """

    inputs: Any
    results: Any

    def __init__(
        self,
        gpu: Gpu | str = "hopper",
        formats: Iterable[str] | None = None,
        tile: tuple[int, int, int] | None = None,
        *,
        sparsity: bool | None = None,
        depth: int | None = None,
    ) -> None:
        gpu = Gpu.resolve(gpu)
        plain = [name for name in gpu.formats if name not in SCALED_FAMILIES]
        formats = gpu.select_formats(plain if formats is None else formats)
        if scaled := [name for name in formats if name not in plain]:
            raise Error(f"formats: the warp port has no registers for the scales of {scaled[0]}")
        unit = self._unit = MmaUnit(gpu, formats, tile, sparsity=sparsity, depth=depth)
        self.gpu, self.tile = unit.gpu, unit.tile
        if any(whole % side for whole, side in zip((ROWS, COLUMNS, 16), unit.tile, strict=True)):
            raise Error(f"tile is {unit.tile}, but a warp's must divide ({ROWS}, {COLUMNS}, 16)")
        self._has_fp64 = "fp64" in unit.formats
        # Only the width of a sum decides where it lies.
        self._sum_formats = [FP32, FP16, *[FP64] * self._has_fp64]

        def registers(count: int) -> Any:
            return data.ArrayLayout(data.ArrayLayout(32, count), THREADS)

        sums = registers(4 << self._has_fp64)
        instruction = {
            "mode": MODE,
            "short": 1,
            "a": registers(4),
            "b": registers(2 << unit.sparsity),
            "c": sums,
        }
        if unit.sparsity:
            instruction |= {"metadata": data.ArrayLayout(32, THREADS), "selector": 2}
        super().__init__(
            {
                "inputs": In(stream.Signature(data.StructLayout(instruction))),
                "results": Out(stream.Signature(data.StructLayout({"d": sums, "unsupported": 1}))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        unit = m.submodules.unit = self._unit
        inputs, results, operation = self.inputs, self.results, unit.inputs.payload
        mode = inputs.payload.mode
        select = FormatSelect(m, "a", mode.a_format, self.gpu.operand_formats)
        shapes = [len(self._tiles(format)) for format in self._sum_formats]
        steps = 16 // self.tile[2]

        issued, returned = Signal(range(max(shapes))), Signal(range(max(shapes)))
        step, waiting, is_over = Signal(range(steps)), Signal(), Signal()
        width = Signal(range(len(self._sum_formats)), reset_less=True)
        result_shape = unit.results.payload.shape()
        sums: list[Any] = [
            Signal(result_shape, name=f"sums_{n}", reset_less=True) for n in range(max(shapes))
        ]
        new_width = sized(m, "new_width", 2, select.choose(_is_fp64, 2, mode.fp16_sums))
        last_tile = select.choose(_is_fp64, shapes[-1] - 1, shapes[0] - 1)
        is_last_step = named(m, "is_last_step", step == steps - 1)

        self._feed_operands(m, select, issued, step)
        earlier: Any = data.View(data.ArrayLayout(result_shape, len(sums)), Cat(sums))[issued]
        c = [self._tile_of_c(format, issued) for format in self._sum_formats]
        m.d.comb += [
            unit.inputs.valid.eq(inputs.valid & ~waiting & ~results.valid),
            operation.mode.eq(mode),
            operation.mode.saturate.eq(mode.saturate & is_last_step),
            operation.c.eq(Mux(step == 0, _choose(new_width, c), earlier.d)),
            unit.results.ready.eq(1),
            results.payload.d.eq(_choose(width, [self._d(f, sums) for f in self._sum_formats])),
        ]
        if unit.has_wrapped:
            m.d.comb += operation.wrapped.eq(Mux(step == 0, 0, earlier.wrapped))

        last_issued, lacking = Signal.like(issued), Signal(reset_less=True)
        m.d.comb += results.payload.unsupported.eq(lacking | sums[0].unsupported)
        with m.If(fires(unit.inputs)):
            m.d.sync += issued.eq(issued + 1)
            with m.If(issued == last_tile):
                m.d.comb += inputs.ready.eq(is_last_step)
                m.d.sync += [issued.eq(0), last_issued.eq(issued), waiting.eq(1)]
                m.d.sync += [step.eq(step + 1), is_over.eq(is_last_step), width.eq(new_width)]
                m.d.sync += lacking.eq(self._lacks_shape(select))
        with m.If(unit.results.valid):
            m.d.sync += returned.eq(returned + 1)
            for number, register in enumerate(sums):
                with m.If(returned == number):
                    m.d.sync += register.eq(unit.results.payload)
            with m.If(waiting & (returned == last_issued)):
                m.d.sync += [returned.eq(0), waiting.eq(0), results.valid.eq(is_over)]
        with m.If(fires(results)):
            m.d.sync += results.valid.eq(0)
        return m

    def _lacks_shape(self, select: FormatSelect) -> Any:
        given = self.inputs.payload
        no_2_of_4 = given.mode.sparse & select.where(lambda format: format.bits not in (8, 16))
        return no_2_of_4 | given.short & select.where(_is_fp64)

    def _tiles(self, format: Format) -> list[list[tuple[int, int]]]:
        """For each operation in a step, the row and column of each of its sums."""
        rows, columns, _ = self._unit.tile_of(format)
        return [
            list(itertools.product(range(i, i + rows), range(j, j + columns)))
            for i, j in itertools.product(range(0, ROWS, rows), range(0, COLUMNS, columns))
        ]

    def _tile_of_c(self, format: Format, number: Any) -> Any:
        def word(row: int, column: int) -> Any:
            thread, slot = layout.c_place(row, column)
            element = self.inputs.payload.c[thread].as_value().word_select(slot, format.bits)
            return Cat(element, Const(0, max(0, 32 - format.bits)))

        return _choose(number, [Cat(word(*at) for at in tile) for tile in self._tiles(format)])

    def _d(self, format: Format, sums: list[Any]) -> Any:
        elements: dict[tuple[int, int], Any] = {
            layout.c_place(*at): held.d.as_value()[n * max(32, format.bits) :][: format.bits]
            for held, tile in zip(sums, self._tiles(format), strict=False)
            for n, at in enumerate(tile)
        }
        unused = Const(0, len(self.results.payload.d[0].as_value()) - 4 * format.bits)
        return Cat(Cat(*(elements[t, slot] for slot in range(4)), unused) for t in range(THREADS))

    def _feed_operands(self, m: Module, select: FormatSelect, tile: Any, step: Any) -> None:
        given, operation = self.inputs.payload, self._unit.inputs.payload
        rows, columns, k = self.tile
        across = (COLUMNS // columns).bit_length() - 1
        tile_row, tile_column = tile[across:], tile[:across]

        def step_of(name: str, vector: Any, bits: int) -> Any:
            """A short shape is a whole one whose upper half is zero."""
            vector = named(m, name, vector)
            return Mux(given.short, vector[: len(vector) // 2], vector).word_select(step, bits)

        for i in range(rows):
            row = _choose(tile_row, [self._row(FP32, r) for r in range(i, ROWS, rows)])
            if self._has_fp64 and i < (half := self._unit.tile_of(FP64)[0]):
                doubles = _choose(tile_row, [self._row(FP64, r) for r in range(i, ROWS, half)])
                row = select.choose(_is_fp64, doubles, row)
            m.d.comb += operation.a[i].eq(step_of(f"row_{i}", row, 16 * k))
            if self.gpu.sparsity:
                indices = {f.bits: self._index(f, i, tile_row, step) for f in (FP16, INT8)}
                index = select.pick(lambda format, indices=indices: indices.get(format.bits))
                m.d.comb += operation.index[i].eq(index)

        for j in range(columns):

            def column(format: Format, words: int, j: int = j) -> Any:
                vectors = [self._column(format, n, words) for n in range(j, COLUMNS, columns)]
                return _choose(tile_column, vectors)

            dense = select.choose(_is_fp64, column(FP64, _WORDS), column(FP32, _WORDS))
            vector = step_of(f"column_{j}", dense, 16 * k)
            if self.gpu.sparsity:
                facing = step_of(f"facing_{j}", column(FP32, 2 * _WORDS), 32 * k)
                vector = Mux(given.mode.sparse, facing, vector)
            m.d.comb += operation.b[j].eq(vector)

    def _row(self, format: Format, row: int) -> Any:
        locations = (layout.a_place(format, row, word) for word in range(_WORDS))
        return Cat(self.inputs.payload.a[thread][slot] for thread, slot in locations)

    def _column(self, format: Format, column: int, words: int) -> Any:
        locations = (layout.b_place(format, column, word) for word in range(words))
        return Cat(self.inputs.payload.b[thread][slot] for thread, slot in locations)

    def _index(self, format: Format, i: int, tile_row: Any, step: Any) -> Any:
        """The indices for vector i of the unit, in formats of this one's width."""
        given, whole = self.inputs.payload, INSTRUCTION_BITS // format.bits

        def indices(terms: int, selector: int, row: int) -> Any:
            parts = range(terms // layout.INDICES_PER_HALF)
            locations = (layout.index_place(format, terms, selector, row, n) for n in parts)
            return Cat(given.metadata[thread].word_select(slot, 16) for thread, slot in locations)

        def selected(terms: int) -> Any:
            rows = range(i, ROWS, self.tile[0])
            vectors = [
                _choose(tile_row, [indices(terms, selector, row) for row in rows])
                for selector in range(layout.selectors(terms))
            ]
            return _choose(given.selector, vectors)

        vector = Mux(given.short, selected(whole // 2), selected(whole))
        return vector.word_select(step, 2 * whole * self.tile[2] // 16)


def _is_fp64(format: Format) -> bool:
    return format == FP64


def _choose(number: Any, values: list[Any]) -> Any:
    """values[number], as a tree of multiplexers on the low bits of `number`."""
    if len(values) == 1:
        return values[0]
    bit = (len(values) - 1).bit_length() - 1
    return Mux(
        number[bit], _choose(number, values[1 << bit :]), _choose(number, values[: 1 << bit])
    )
