"""The commands of the matrix queue."""

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from weftcore.golden.spec.commands.base import (
    ACCUMULATOR_ADDRESS_BITS,
    COUNT_BITS,
    LOCAL_ADDRESS_BITS,
    Command,
    Element,
    Queue,
    first_illegal,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import choice, count, flag, number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import (
    EXPANDED_FORMATS,
    FP16,
    FP32,
    MXFP4,
    SCALE_FORMATS,
    SCALED_FORMATS,
    WEIGHT_FORMATS,
    Format,
    Mode,
    accumulator_formats,
    scaled_format,
)

_LOCAL = LOCAL_ADDRESS_BITS
_WEIGHT_TYPES, _SCALE_TYPES, _EXPANDED_TYPES = (
    {format.code for format in formats}
    for formats in (WEIGHT_FORMATS, SCALE_FORMATS, EXPANDED_FORMATS)
)
# For each type of element, its format with one UE8M0 scale for each 32.
MX_FORMATS = {Element(x.code): x for x in SCALED_FORMATS if x.block_scale == MXFP4.block_scale}
ALWAYS_SCALED = Element.E3M2, Element.E2M3, Element.E2M1


class Fp4Format(IntEnum):
    """The scales of two E2M1 operands: UE8M0 for each 32 or each 16, or UE4M3 for each 16."""

    MXFP4 = 0
    MXFP4_16 = 1
    NVFP4 = 2

    @property
    def format(self) -> Format:
        return scaled_format(self.name)


@dataclass(frozen=True, kw_only=True)
class Product(Command):
    """Multiply activation vectors by tiles of weights, into the accumulators.

    The six loops are (block, k2, k1, k0, m1, m0). Each point of the first four has one tile, at
    `weights` plus its strides. Each point of all six has one activation vector, at `input` plus its
    strides, whose sums go to accumulator row `accumulator` + (block * M1 + m1) * M0 + m0. Without
    `accumulate`, the first tile of each block starts those accumulator rows from zero.

    On the last k0 an activation vector has only `depth` bytes, and in the last block a tile has
    only `width` columns. Nothing beyond those is read.
    """

    queue = Queue.MATRIX

    input: int = number(_LOCAL, "address of the first activation vector")
    weights: int = number(_LOCAL, "address of the first tile")
    accumulator: int = number(ACCUMULATOR_ADDRESS_BITS, "first accumulator row")
    counts: tuple[int, ...] = count(COUNT_BITS, "block, k2, k1, k0, m1, m0", repeat=6)
    input_strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=6)
    weight_strides: tuple[int, ...] = number(_LOCAL, "block, k2, k1, k0", signed=True, repeat=4)
    pitch: int = number(_LOCAL, "from one weight vector to the next", signed=True)
    depth: int = count(8, "bytes of an activation vector in the last k0")
    width: int = count(8, "columns in the last block")
    input_type: Element = choice(4, Element.INT8, "type of the activations")
    weight_type: Element = choice(4, Element.INT8, "type of the tiles")
    accumulate: int = flag("continue the sums that are there")

    @property
    def expands(self) -> bool:
        """Whether the tiles are packed weights, which become floats on their way to the engine."""
        return self.weight_type in _WEIGHT_TYPES and self.input_type in _EXPANDED_TYPES

    @property
    def mode(self) -> Mode:
        """The tile is A, and the activation vector is B."""
        a = self.weight_type.format
        return Mode(a, self.input_type.format, accumulator_formats(a)[0])


@dataclass(frozen=True, kw_only=True)
class Matrix(Product):
    """A matmul on the systolic array. An activation vector x has `rows` bytes, and a tile `cols`
    columns. Here those stand for `array_rows` and `array_cols`, if the configuration has them.

    Element (k, n) of a tile is the byte at k * pitch + n, or at n * pitch + k if `transposed`.
    The sums of (x[k] - input_zero) * (tile[k, n] - weight_zero) over k are added modulo 2**32.
    Terms beyond `depth` or `width` are 0.

    Zero points are bytes of their operand's type. With `column_zeros`, the weight zero point of
    column n, in every block, is the byte at `zeros` + n; `width` bytes are read there if there is
    one block, and otherwise `cols`.

    With 4-bit types, each pair of bytes gives low nibble * low nibble + high nibble * high nibble,
    and zero points count as 0.
    """

    opcode = 3

    input_zero: int = number(8, "zero point of the activations")
    weight_zero: int = number(8, "zero point of the tiles")
    zeros: int = number(_LOCAL, "address of a zero point per column")
    column_zeros: int = flag("use `zeros` in place of `weight_zero`")
    transposed: int = flag("a weight vector runs along k")

    def illegal_field(self, config: Config) -> str | None:
        eight_bit, four_bit = (Element.INT8, Element.UINT8), (Element.INT4, Element.UINT4)
        is_packed = "int4" in config.array_formats and self.input_type in four_bit
        types = four_bit if is_packed else eight_bit
        return first_illegal(
            opcode=config.has_array,
            input_type=self.input_type in types,
            weight_type=self.weight_type in types,
            depth=self.depth <= config.pe_rows,
            width=self.width <= config.pe_cols,
        )


@dataclass(frozen=True, kw_only=True)
class Mma(Product):
    """A matmul on the MMA unit: each tile continues the sums by one operation of the unit, in
    the order of the loops.

    An activation vector has 2 * `rows` bytes. Column n of a tile is a weight vector of as many, at
    n * pitch, and on the last k0 it too has only `depth`. Bytes beyond count as zeros; in FP64 they
    are no terms. The sums of columns beyond `width` are left undefined. A sum takes a word of the
    accumulator row, in FP16 its lower half; in FP64 it takes two, and a tile has `cols` / 2
    columns. Where a wider array makes the rows longer than `cols` words, the others become 0.

    With `sparse`, an activation vector has twice the bytes. A weight vector is always whole: its
    kept values, and then their sparsity metadata, which is each one's index in its group of four,
    in two bits.

    With `weight_formats`, tiles of an integer type may meet activations of FP16 or BF16. Such a
    tile is packed: it is always whole, and its `cols` weight vectors of `rows` values lie side by
    side, whatever `pitch` is. The latest Scales command expands them to the activations' type. Only
    the first ceil(`depth` / 2) weights count on the last k0, and `sparse` is illegal. The loop
    over blocks runs inside k0, so that a row of sums need not wait for itself.

    With block-scaled formats, a vector of either operand is a run of blocks: each is 32 or 16
    values, and then one byte of scale. FP6 has four values in three bytes, lowest bits first. FP4
    has a block's first half in the low nibbles, and its second half in the high ones. A vector has
    2 * `rows` values, or twice as many if both operands are E2M1; `depth` counts those in the same
    units, and is rounded up to whole blocks. FP6 and FP4 always have scales, and so has FP8 beside
    them. The latest Scales command says whether two operands of FP8 do, and which scales two of
    FP4 have. All others are UE8M0, for each 32. Such a matmul is dense, with FP32 sums.
    """

    opcode = 7

    half_sums: int = flag("accumulate in FP16")
    saturate: int = flag("clamp integer sums after each 32 bytes of a weight vector")
    sparse: int = flag("the tiles are 2:4 sparse")

    @classmethod
    def for_mode(cls, mode: Mode) -> "Mma":
        """One with block scales also needs `Scales.for_mode` before it."""
        return cls(
            input_type=Element(mode.b.code),
            weight_type=Element(mode.a.code),
            half_sums=int(mode.accumulator == FP16),
            saturate=int(mode.saturate),
            sparse=int(mode.sparse),
        )

    @property
    def mode(self) -> Mode:
        """After a reset. A Scales command can change only the scales: see `mode_after`."""
        types = self.weight_type, self.input_type
        a, b = self.weight_type.format, self.input_type.format
        if any(kind in ALWAYS_SCALED for kind in types):
            a, b = (MX_FORMATS.get(kind, kind.format) for kind in types)
        a = b if self.expands else a
        sums = FP16 if self.half_sums else accumulator_formats(a)[0]
        return Mode(a, b, sums, bool(self.saturate), bool(self.sparse))

    def mode_after(self, setup: "Scales", config: Config) -> Mode:
        """With this Scales command in force."""
        mode, types = self.mode, (self.weight_type, self.input_type)
        if mode.is_grouped:
            return Mode(setup.fp4_format.format, setup.fp4_format.format, FP32)
        may_scale = config.scaled_modes and not (self.half_sums or self.sparse)
        if setup.scaled_fp8 and may_scale and all(kind in MX_FORMATS for kind in types):
            return Mode(MX_FORMATS[self.weight_type], MX_FORMATS[self.input_type], FP32)
        return mode

    def illegal_field(self, config: Config) -> str | None:
        is_known = all(isinstance(kind, Element) for kind in (self.input_type, self.weight_type))
        try:
            mode = self.mode if is_known else None
        except Error:
            mode = None
        if self.expands and (self.sparse or self.weight_type not in packed_elements(config)):
            mode = None
        is_fp64 = self.weight_type == Element.FP64
        return first_illegal(
            opcode=config.mma is not None,
            weight_type=mode in mma_modes(config) or mode in config.scaled_modes,
            depth=self.depth <= config.mma_line_bytes << self.sparse,
            width=self.width <= config.cols >> is_fp64,
        )


@dataclass(frozen=True, kw_only=True)
class Seed(Command):
    """Set accumulator rows from the scratchpad, so that chains of the MMA unit start from C.

    The three loops are (block, m1, m0), and the rows follow each other from `accumulator`. A row
    takes `cols` words from `source` plus its strides, but `width` in the last block, where the
    others become 0. With `half_sums`, a word is two bytes, and goes to the lower half.
    """

    opcode = 8
    queue = Queue.MATRIX

    source: int = number(_LOCAL, "address of the first row")
    accumulator: int = number(ACCUMULATOR_ADDRESS_BITS, "first accumulator row")
    counts: tuple[int, ...] = count(COUNT_BITS, "block, m1, m0", repeat=3)
    strides: tuple[int, ...] = number(_LOCAL, "per loop", signed=True, repeat=3)
    width: int = count(8, "words in the last block")
    half_sums: int = flag("the words are FP16")

    def illegal_field(self, config: Config) -> str | None:
        return first_illegal(opcode=config.mma is not None, width=self.width <= config.cols)


@dataclass(frozen=True, kw_only=True)
class Scales(Command):
    """Say which scales the operands of later Mma commands have, and where. After a reset all
    fields are 0.

    A packed tile has `cols` scales side by side, one for each column. They are at the Mma's
    `weights` plus `scales` plus the `strides`, so one Scales command serves every buffer of the
    same layout. With `column_zeros`, its `cols` zero points lie `zeros` bytes after its scales.
    Zero points have the type and the packing of the weights.

    A weight is (value - zero point) * scale, rounded to FP32 and then to the activations' type,
    both times to nearest with ties to even. Subnormals are kept, and an overflow is infinite.

    Block scales lie within their vectors, so they need only the last two fields. A configuration
    with no block-scaled format ignores those.
    """

    opcode = 11
    queue = Queue.MATRIX

    scales: int = number(_LOCAL, "from the first tile to its scales", signed=True)
    strides: tuple[int, ...] = number(_LOCAL, "block, k2, k1, k0", signed=True, repeat=4)
    zeros: int = number(_LOCAL, "from a tile's scales to its zero points", signed=True)
    scale_type: Element = choice(4, Element.FP16, "FP16, BF16 or FP32")
    zero: int = number(8, "zero point of all weights; of 4-bit ones, in its low half")
    column_zeros: int = flag("use `zeros` in place of `zero`")
    scaled_fp8: int = flag("two dense FP8 operands with FP32 sums have block scales")
    fp4_format: Fp4Format = choice(2, Fp4Format.MXFP4, "of two E2M1 operands")

    @classmethod
    def for_mode(cls, mode: Mode) -> "Scales":
        """The one after which an Mma of this mode's types has this mode."""
        fp4 = Fp4Format[mode.a.name.upper()] if mode.is_grouped else Fp4Format.MXFP4
        is_fp8 = mode.is_scaled and mode.a.bits == mode.b.bits == 8
        return cls(scaled_fp8=int(is_fp8), fp4_format=fp4)

    def illegal_field(self, config: Config) -> str | None:
        is_ignored = not config.scaled_modes
        return first_illegal(
            opcode=config.has_scales,
            scale_type=self.scale_type in _SCALE_TYPES,
            scaled_fp8=is_ignored or not self.scaled_fp8 or "mxfp8" in config.formats,
            fp4_format=is_ignored or self.fp4_format in fp4_formats(config),
        )


def fp4_formats(config: Config) -> list[Fp4Format]:
    """The legal values of that field. The one that a reset leaves always is."""
    return [x for x in Fp4Format if not x or x.format.family in config.formats]


def vector_bytes(config: Config, mode: Mode, depth: int) -> tuple[int, int]:
    """What a weight vector and an activation vector of this `depth` take in the scratchpad."""
    if mode.is_scaled:
        terms = 8 * depth // mode.wider.lane_bits
        return mode.a.packed_bytes(terms), mode.b.packed_bytes(terms)
    return sparse_vector_bytes(config, mode.a) if mode.sparse else depth, depth


@cache
def packed_elements(config: Config) -> tuple[Element, ...]:
    """The types of weights that the configuration expands."""
    return tuple(Element(x.code) for x in WEIGHT_FORMATS if x.family in config.weight_formats)


def packed_vector_bytes(config: Config, format: Format) -> int:
    return format.packed_bytes(config.rows)


@cache
def mma_modes(config: Config) -> tuple[Mode, ...]:
    """Those without block scales."""
    if (gpu := config.mma) is None:
        return ()
    return tuple(mode for mode in gpu.modes if gpu.can_saturate(config.rows) or not mode.saturate)


def sparse_vector_bytes(config: Config, format: Format) -> int:
    """The kept values of a weight vector and their sparsity metadata, padded to a whole element."""
    size, metadata = format.dtype.itemsize, 2 * config.mma_line_bytes / format.bits
    return config.mma_line_bytes + math.ceil(metadata / size) * size
