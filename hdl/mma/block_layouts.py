"""What each stage of a `Block` hands to the next.

      a, b                       c
       │                         │
       ▼                         ▼
    unpack ─► multiply ─► exponent ─► align ─► add ─► count ─► normalise ─► round ─► d

Each 16 bits of the operands have a wide lane, which every format uses. FP8 has twice the terms, so
with it there is also a narrow lane, only as wide as FP8's alignment needs. The mode, and the two
bits of `floats.infinities`, travel through every stage. A field that a step does not compute
passes through it unchanged.

The main widths follow from the terms of a block (L), the precision of a wide lane (P), and the
fraction bits that an aligned term keeps (F). The last column is Hopper's, with all its formats.

| After     | Field          | Bits                                        | Hopper      |
|-----------|----------------|---------------------------------------------|-------------|
| unpack    | `factors`      | L × 2 × P; with integers L × 2 × 16         | 16 × 2 × 16 |
|           | `exponents`    | L × (the widest exponent + 1)               | 16 × 9      |
| multiply  | `high`         | L × 2P; with integers L × 17, as is `low`   | 16 × 17     |
| exponent  | `products`     | L × 2P                                      | 16 × 22     |
|           | `exponent`     | 9                                           | 9           |
| align     | `terms`        | (L + 1) × (F + 3), the last of which is c   | 17 × 28     |
|           | `narrow_terms` | L × (FP8's F + 3)                           | 16 × 16     |
| add       | `total`        | F + 4 + log₂(wide and narrow lanes)         | 34          |
| count     | `magnitude`    | `total` - 1, and any padding for subnormals | 33          |
| normalise | `fraction`     | `magnitude` - 1                             | 32          |
| round     | `d`            | 33                                          | 33          |

Block scales widen `exponent` to 10 bits. With FP4 there are four groups, which block_scales.py
describes. Their terms keep more fraction bits, and have more whole ones. They take the places of
the first four lanes in the adder tree: those and c are the `long_terms`, of 47 bits on Blackwell.
"""

from dataclasses import replace
from typing import Any

from amaranth import signed
from amaranth.lib.data import ArrayLayout, StructLayout

from weftcore.golden.spec.formats import (
    E2M1,
    FORMAT_CODE_BITS,
    FP16,
    FP32,
    GROUP_TERMS,
    Format,
    Packing,
    accumulator_formats,
)
from weftcore.golden.spec.gpus import GROUP_FLOOR, Gpu
from weftcore.hdl.mma.multiplier import (
    HALF,
    NARROW_PRECISION,
    SHARED_PRECISION,
    is_grouped,
    is_integer,
    is_narrow,
)
from weftcore.hdl.mma.ports import SCALED_MODE, mode_layout, scale_code

# What the elements' exponents can take away from those of two scales.
_SCALED_HEADROOM = 32
SCALE_EXPONENT_BITS = 10
# A group's sum counts quarters.
GROUP_FRACTION_BITS = 2 * E2M1.fraction_bits
_LARGEST_GROUP = int(GROUP_TERMS * E2M1.largest**2)
GROUP_SUM_BITS = _LARGEST_GROUP.bit_length() + GROUP_FRACTION_BITS
# An integer sum has a 33rd bit, so that a clamp after a later block still sees the exact value.
SUM_BITS = 33


class BlockWidths:
    """The sizes of a block's datapath, from a GPU's profile."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.formats = [format for format in gpu.operand_formats if format.bits <= 32]
        self.scaled = _scaled_formats(gpu)
        self.formats += self.scaled
        self.floats = [format for format in self.formats if format.is_float]
        self.fp8 = list(filter(is_narrow, self.floats))
        self.has_integers = any(map(is_integer, self.formats))
        self.groups = 4 * gpu.block // GROUP_TERMS * any(map(is_grouped, self.formats))
        self.splits_multipliers = self.has_integers or bool(self.groups)
        # Every exponent that a block compares has the bias of a product of two FP32 numbers.
        self.bias = 2 * FP32.bias + _SCALED_HEADROOM * bool(self.scaled)
        self.block_exponent_bits = SCALE_EXPONENT_BITS if self.scaled else FP32.exponent_bits + 1
        self.outputs = [FP32, *{FP16} & {x for f in self.floats for x in accumulator_formats(f)}]
        self.lanes, self.narrow_lanes = gpu.block, gpu.block * bool(self.fp8)

        in_lanes = [format for format in self.floats if not is_grouped(format)]
        precisions = [format.fraction_bits + 1 for format in in_lanes]
        self.precision = SHARED_PRECISION if self.splits_multipliers else max(precisions)
        self.exponent_bits = max((format.exponent_bits for format in in_lanes), default=1)
        self.narrow_exponent_bits = max((format.exponent_bits for format in self.fp8), default=0)
        # Integers cross the aligners unshifted, so then these are as wide as a whole product.
        whole_product = (2 * self.precision - 2) * self.has_integers
        self.fraction_bits = max([whole_product, *map(gpu.alignment_bits, in_lanes)])
        self.sum_fraction_bits = max([self.fraction_bits, *map(gpu.alignment_bits, self.floats)])
        self.narrow_fraction_bits = max(map(gpu.alignment_bits, self.fp8), default=0)

        self.scale_fraction_bits = max(
            (f.scale_format.fraction_bits for f in self.scaled), default=0
        )
        largest_group = int(_LARGEST_GROUP * (2 - 2**-self.scale_fraction_bits) ** 2)
        self.group_whole_bits = largest_group.bit_length()
        # The sum's top bit, above the largest exponent: a product is below 4, and c below 2.
        largest = max(4 * (self.lanes + self.narrow_lanes), self.groups * largest_group)
        self.top = (largest + 1).bit_length() - 1
        # Zeros on top let a sum below the normal range be shifted left, like any other.
        self.padding = max(
            min(max(f.lowest_exponent - floor - self.top, 0), f.fraction_bits + 2)
            for f in self.outputs
            for floor in [self.floor(f), *[GROUP_FLOOR] * (f == FP32 and self.groups)]
        )

    def floor(self, output: Format) -> int:
        """The profile's floor, or the lowest exponent of any term if that is higher."""
        operands = [f for f in self.floats if output in accumulator_formats(f)]
        # With block scales a term can be lower still, but is then too small for any result.
        exponents = ((FP32 if f.block_scale else f).lowest_exponent for f in operands)
        lowest = min([output.lowest_exponent, *(2 * exponent for exponent in exponents)])
        return max(lowest, self.gpu.floor(output) or lowest)


def _scaled_formats(gpu: Gpu) -> list[Format]:
    """As a block tells them apart. Above its element's code each has that of its scales, and then
    a bit for FP4 beside a wider operand, which is then of that one's family and lies in bytes.
    """
    formats: dict[int, Format] = {}
    for mode in gpu.scaled_modes:
        format = mode.a
        code = format.code | scale_code(format) << FORMAT_CODE_BITS
        if is_grouped(format) and not mode.is_grouped:
            code |= 1 << FORMAT_CODE_BITS + SCALED_MODE["scale_format"].width
            format = replace(format, name=f"{mode.b.family}_e2m1", packing=Packing.WHOLE_BYTES)
        formats.setdefault(code, replace(format, code=code))
    return list(formats.values())


def block_layouts(widths: BlockWidths) -> dict[str, StructLayout]:
    """By stage, in order."""
    lanes, narrow_lanes, is_split = widths.lanes, widths.narrow_lanes, widths.splits_multipliers
    exponent_bits, groups = widths.block_exponent_bits, widths.groups
    total_bits = widths.sum_fraction_bits + widths.top + 2
    magnitude_bits = total_bits - 1 + widths.padding
    common = {"mode": mode_layout(widths.gpu), "infinite": 2}
    per_product = {
        "negative": lanes + narrow_lanes,
        "exponents": ArrayLayout(widths.exponent_bits + 1, lanes),
        "narrow_exponents": ArrayLayout(widths.narrow_exponent_bits + 1, narrow_lanes),
    }
    # `exponent` is the block's largest. An integer c passes the adder by, and joins after it.
    per_sum = {"exponent": exponent_bits, "integer_c": SUM_BITS * widths.has_integers}

    unpack: dict[str, Any] = {
        "factors": ArrayLayout(ArrayLayout(16 if is_split else widths.precision, 2), lanes),
        # With integers, the narrow significands lie within `factors`.
        "narrow_factors": ArrayLayout(
            ArrayLayout(NARROW_PRECISION, 2), 0 if is_split else narrow_lanes
        ),
    }
    multiply = {
        "low": ArrayLayout(HALF if is_split else 2 * NARROW_PRECISION * bool(widths.fp8), lanes),
        "high": ArrayLayout(HALF if is_split else 2 * widths.precision, lanes),
        "largest": widths.exponent_bits + 1,
    }
    exponent = {
        "products": ArrayLayout(2 * widths.precision, lanes),
        "narrow_products": ArrayLayout(2 * NARROW_PRECISION, narrow_lanes),
        # `exponent` again, with the bias that the lanes have.
        "lane_exponent": exponent_bits,
        "c_exponent": exponent_bits,
        "c_negative": 1,
        "c_significand": FP32.fraction_bits + 1,
    }
    align = {
        "terms": ArrayLayout(signed(widths.fraction_bits + 3), lanes + 1),
        "narrow_terms": ArrayLayout(signed(widths.narrow_fraction_bits + 3), narrow_lanes),
        # A negative term is only inverted. These count the ones that complete them.
        "ones": range(lanes + 2),
        "narrow_ones": range(narrow_lanes + 1),
    }
    count = {
        "negative": 1,
        "magnitude": magnitude_bits,
        "zeros": range(magnitude_bits),
        # How far the sum can shift left before it is subnormal.
        "room": exponent_bits,
        "underflow": 1,
        "integer": signed(SUM_BITS),
    }
    normalise = {
        "negative": 1,
        "fraction": magnitude_bits - 1,
        "field": exponent_bits + 1,
        "integer": SUM_BITS,
    }
    if widths.scaled:
        unpack["scale_exponent"] = multiply["scale_exponent"] = SCALE_EXPONENT_BITS
    if groups:
        per_product["group_exponents"] = ArrayLayout(SCALE_EXPONENT_BITS, groups)
        per_product["group_factors"] = ArrayLayout(2 * widths.scale_fraction_bits + 2, groups)
        multiply["largest"] = SCALE_EXPONENT_BITS
        exponent |= {"group_sums": ArrayLayout(GROUP_SUM_BITS, groups), "group_negative": groups}
        long_term = signed(widths.sum_fraction_bits + widths.group_whole_bits + 1)
        align["terms"] = ArrayLayout(signed(widths.fraction_bits + 3), lanes - groups)
        align |= {"long_terms": ArrayLayout(long_term, groups + 1), "long_ones": range(groups + 2)}
    return {
        "unpack": StructLayout(common | per_product | unpack),
        "multiply": StructLayout(common | per_product | multiply),
        "exponent": StructLayout(common | per_product | per_sum | exponent),
        "align": StructLayout(common | per_sum | align),
        "add": StructLayout(common | per_sum | {"total": signed(total_bits)}),
        "count": StructLayout(common | count),
        "normalise": StructLayout(common | normalise),
        "round": StructLayout({"d": SUM_BITS}),
    }
