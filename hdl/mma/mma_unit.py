"""D = A·B + C on one tile per cycle, with the bits of a GPU's tensor core."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FP64, INSTRUCTION_BITS, Format
from weftcore.golden.spec.gpus import Gpu
from weftcore.hdl.common.pipeline import assign, delayed, fires, named
from weftcore.hdl.mma.block import STEPS_BY_NEED
from weftcore.hdl.mma.dot_product import DotProduct, chain_latency, index_bits
from weftcore.hdl.mma.fp64_tile import Fp64Tile
from weftcore.hdl.mma.ports import encode_mode, mode_layout, scale_bits

_LARGEST_SIDE = 64


class MmaUnit(wiring.Component):
    """D = A·B + C on an m×n×k `tile`, where k counts 16-bit elements.

    `gpu` is a profile or its name. `formats` and `sparsity` default to all that it has; what is
    left out costs no gates. `depth`, 1 to 8, is the number of register stages in one block. It
    defaults to 8, or to 7 where k is a chain of blocks, each of which adds to `latency`.

    inputs : stream in, one operation
        mode : `a_format` and `b_format` (a `Format.code`), `fp16_sums`, `saturate` and `sparse`;
            `encode_mode` gives its bits. It may change with every operation.
        a[i] : row i of A, 16·k bits as they lie in memory, lowest k first: k of FP16 or BF16,
            2k of FP8 or INT8, 4k of INT4, k/2 of TF32. If `sparse`, the kept values.
        b[j] : column j of B, likewise. With sparsity it is twice as long, and a dense operation
            reads the lower half.
        index[i] : with sparsity, two bits for each element of a[i]: its index in its group of four.
        a_scales[i], b_scales[j] : with block-scaled formats, a byte for each 64 bits of a[i] or
            b[j]: the scale of the elements there. `mode` then also has `scale_format`. Two
            operands of FP4 have 4k elements; in any other pair each element has the low bits of a
            byte.
        c[i·n + j] : FP32 or INT32; FP16 in the lower half.
        tag : comes back with the result.
    results : stream out, in order, `latency` cycles after the operation was taken
        d[i·n + j] : as c; the upper half of an FP16 result is zero.
        unsupported : the mode is not one of this unit's, and d means nothing.

    One operation is taken per cycle. While a result waits for `ready`, the whole unit holds still
    and takes nothing: `inputs.ready` depends on `results.ready` in the same cycle. Zeros in both
    operands pad a short vector.

    A GPU clamps after each 256 bits of a row of A. `saturate` does so wherever a block ends there,
    and at the end of the operation. A unit with integers and k below 16 has `wrapped` in both
    payloads, the 33rd bit of each sum, set while the exact sum is outside 32 bits: pass it along
    with d, start it at zero, and set `saturate` only on the operation that ends the 256 bits.

    FP64 runs on one FMA. Its tile is ⌈m/2⌉ × n × k/4, so that c and d keep their width: element
    e takes words 2e and 2e + 1. The operation is worked on while it waits on `inputs`; it is
    taken when that is done, and `latency` counts from then. As adding +0 would turn -0 into +0, a
    short vector says in `fp64_skip` how many of its last terms are padding.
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
        tag_shape: Any = 0,
    ) -> None:
        gpu = Gpu.resolve(gpu)
        self.gpu = gpu.cut_down(formats, gpu.sparsity if sparsity is None else sparsity)
        if not self.gpu.operand_formats:
            if sparsity:
                raise Error(f"sparsity: {self.gpu.formats[0]} has no sparse form")
            self.gpu = self.gpu.replace(sparsity=False)
        self.formats, self.sparsity = self.gpu.formats, self.gpu.sparsity
        self.tile = m, n, k = _checked_tile(self.gpu, (4, 4, gpu.block) if tile is None else tile)
        if depth is None:
            depth = timing.mma_block_depth(gpu, k)
        if isinstance(depth, bool) or depth not in range(1, len(STEPS_BY_NEED) + 1):
            raise Error(f"depth must be from 1 to {len(STEPS_BY_NEED)}, not {depth!r}")
        self.depth = int(depth)
        self.latency = chain_latency(self.gpu, k, self.depth)

        self._has_fp64 = "fp64" in self.formats
        has_integers = any(not format.is_float for format in self.gpu.operand_formats)
        self.has_wrapped = has_integers and 16 * k < INSTRUCTION_BITS
        sums = data.ArrayLayout(32, (m + m % 2 * self._has_fp64) * n)
        operation: dict[str, Any] = {
            "mode": mode_layout(self.gpu),
            "a": data.ArrayLayout(16 * k, m),
            "b": data.ArrayLayout(16 * k << self.sparsity, n),
            "c": sums,
            "tag": tag_shape,
        }
        result = {"d": sums, "unsupported": 1, "tag": tag_shape}
        if self.sparsity:
            operation["index"] = data.ArrayLayout(index_bits(self.gpu, k), m)
        if self.gpu.scaled_formats:
            operation["a_scales"] = data.ArrayLayout(scale_bits(self.gpu, k), m)
            operation["b_scales"] = data.ArrayLayout(scale_bits(self.gpu, k), n)
        if self.has_wrapped:
            operation["wrapped"] = result["wrapped"] = m * n
        if self._has_fp64:
            operation["fp64_skip"] = range(k // 4)
        super().__init__(
            {
                "inputs": In(stream.Signature(data.StructLayout(operation))),
                "results": Out(stream.Signature(data.StructLayout(result))),
            }
        )

    def tile_of(self, format: Format) -> tuple[int, int, int]:
        """The rows, columns and terms of one operation in this format; kept terms, if sparse."""
        m, n, k = self.tile
        return -(-m // 2) if format == FP64 else m, n, 16 * k // format.lane_bits

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        inputs, results = self.inputs, self.results
        advance = named(m, "advance", results.ready | ~results.valid)
        taken = named(m, "taken", fires(inputs))
        occupied = Signal(self.latency)
        enable = named(m, "enable", advance & (taken | occupied.any()))
        with m.If(enable):
            m.d.sync += occupied.eq(Cat(taken, occupied))

        def along(name: str, value: Any) -> Any:
            with m.If(enable):
                return delayed(m, name, value, self.latency)

        modes = dict.fromkeys(map(encode_mode, self.gpu.modes + self.gpu.scaled_modes))
        supported = inputs.payload.mode.as_value().matches(*modes)
        m.d.comb += [
            inputs.ready.eq(advance),
            results.valid.eq(occupied[-1]),
            results.payload.tag.eq(along("tag", inputs.payload.tag)),
            results.payload.unsupported.eq(along("unsupported", ~supported)),
        ]
        d = self._grid(m, enable) if self.formats != ("fp64",) else 0
        if self._has_fp64:
            is_fp64 = named(m, "is_fp64", inputs.payload.mode.a_format == FP64.code)
            was_fp64 = along("was_fp64", is_fp64)
            d = Mux(was_fp64, self._fp64(m, is_fp64, was_fp64), d)
        m.d.comb += results.payload.d.eq(d)
        return m

    def _grid(self, m: Module, enable: Any) -> Any:
        rows, columns, k = self.tile
        operation, sums = self.inputs.payload, []
        for number, (i, j) in enumerate(itertools.product(range(rows), range(columns))):
            dot = m.submodules[f"dot_{i}_{j}"] = DotProduct(self.gpu, k, self.depth)
            c, wrapped = operation.c[number], operation.wrapped[number] if self.has_wrapped else 0
            m.d.comb += [
                dot.enable.eq(enable),
                dot.mode.eq(operation.mode),
                dot.a.eq(operation.a[i]),
                dot.b.eq(operation.b[j]),
                dot.c.eq(Cat(c, c[-1] ^ wrapped)),
            ]
            if self.sparsity:
                m.d.comb += dot.index.eq(operation.index[i])
            if self.gpu.scaled_formats:
                m.d.comb += assign(
                    dot, a_scales=operation.a_scales[i], b_scales=operation.b_scales[j]
                )
            sums.append(dot.d)
        if self.has_wrapped:
            m.d.comb += self.results.payload.wrapped.eq(Cat(d[32] ^ d[31] for d in sums))
        return Cat(d[:32] for d in sums)

    def _fp64(self, m: Module, is_fp64: Any, was_fp64: Any) -> Any:
        rows, columns, terms = self.tile_of(FP64)
        tile = m.submodules.fp64 = Fp64Tile(rows, columns, terms)
        operation = self.inputs.payload
        # The tile's registers hold the result until it has left, so the next must wait for that.
        claimed, finished = Signal(name="fp64_claimed"), Signal(name="fp64_finished")
        m.d.comb += [
            tile.start.eq(self.inputs.valid & is_fp64 & ~claimed),
            tile.skip.eq(operation.fp64_skip),
            tile.a.eq(Cat(operation.a[i] for i in range(rows))),
            tile.b.eq(Cat(operation.b[j][: 64 * terms] for j in range(columns))),
            tile.c.eq(operation.c),
        ]
        with m.If(is_fp64 & ~finished):
            m.d.comb += self.inputs.ready.eq(0)
        m.d.sync += [
            claimed.eq(tile.start | claimed & ~(fires(self.results) & was_fp64)),
            finished.eq(tile.done | finished & ~fires(self.inputs)),
        ]
        return tile.d.as_value()


def _checked_tile(gpu: Gpu, tile: Any) -> tuple[int, int, int]:
    try:
        m, n, k = map(operator.index, tile)
    except (TypeError, ValueError):
        raise Error(f"tile must be three whole numbers (m, n, k), not {tile!r}") from None
    if not all(1 <= side <= _LARGEST_SIDE for side in (m, n, k)):
        raise Error(f"tile is {tile}, but each side must be from 1 to {_LARGEST_SIDE}")
    if k % gpu.block:
        raise Error(f"tile has k = {k}, which is not a multiple of {gpu}'s block of {gpu.block}")
    if "fp64" in gpu.formats and k % 4:
        raise Error(f"tile has k = {k}, but fp64 needs a multiple of 4")
    return m, n, k
