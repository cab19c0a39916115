"""Number formats, and the mode of one operation of the MMA unit."""

import re
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from weftcore.golden.spec.errors import Error

FORMAT_CODE_BITS = 4


class Specials(Enum):
    """Which patterns of a format are no numbers."""

    IEEE = "the top exponent is infinity with a fraction of 0, and NaN with any other"
    NAN_ONLY = "all ones below the sign are NaN, and there is no infinity"
    NONE = "every pattern is a number"


class Packing(Enum):
    """How a vector of elements lies in device memory. A numpy array never packs them."""

    WHOLE_BYTES = "each element has its own bytes"
    NIBBLES = "two elements share a byte, the first in its low half"
    SIXES = "four elements share three bytes, the first in the lowest bits"
    HALVES = "a block's first half is in the low nibbles of its bytes, and its second in the high"


class BlockScale(NamedTuple):
    """Each `length` elements along k are multiplied by one number of `format`."""

    format: "Format"
    length: int


@dataclass(frozen=True, repr=False)
class Format:
    """A float's fields are, from the top: sign, exponent, fraction, and bits that are ignored.

    With a `block_scale` all other fields describe the elements. In device memory each block of
    them is followed by its scale, and in the golden model each pattern has its scale in the byte
    above it.
    """

    name: str
    code: int
    scalar_type: Any
    bits: int
    exponent_bits: int = 0
    fraction_bits: int = 0
    _: KW_ONLY
    specials: Specials
    packing: Packing = Packing.WHOLE_BYTES
    block_scale: BlockScale | None = None
    signed: bool = True
    # Without them, the lowest exponent is like any other, and there is no zero.
    has_subnormals: bool = True

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(self.scalar_type)

    @cached_property
    def pattern_dtype(self) -> np.dtype:
        """The unsigned type that holds one bit pattern. INT4 takes the low half of a byte."""
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def is_float(self) -> bool:
        return self.exponent_bits > 0

    @property
    def is_packed(self) -> bool:
        return self.packing is not Packing.WHOLE_BYTES

    def packed_bytes(self, count: int) -> int:
        """What so many elements take in device memory. Block scales make it whole blocks."""
        if self.block_scale is None:
            return -(-count * self.bits // 8)
        return -(-count // self.block_length) * (self.block_length * self.bits // 8 + 1)

    @property
    def block_length(self) -> int:
        """The elements that share a scale."""
        assert self.block_scale is not None
        return self.block_scale.length

    @property
    def block_bytes(self) -> int:
        """Of those elements and their scale."""
        return self.packed_bytes(self.block_length)

    @property
    def scale_format(self) -> "Format":
        assert self.block_scale is not None
        return self.block_scale.format

    @property
    def lane_bits(self) -> int:
        """What an element takes of the MMA unit's vector."""
        return 1 << (self.bits - 1).bit_length()

    @property
    def family(self) -> str:
        """The name in a list of `formats`: `int8` brings `uint8`, and `mxfp8` `mxfp8_e5m2`."""
        return self.name.removeprefix("u").partition("_")[0]

    @property
    def ignored_bits(self) -> int:
        return self.bits - self.signed - self.exponent_bits - self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def lowest_exponent(self) -> int:
        return self.has_subnormals - self.bias

    @property
    def largest(self) -> float:
        """The largest finite value."""
        return float(ml_dtypes.finfo(self.dtype).max)

    @property
    def exponent_mask(self) -> int:
        return (1 << self.exponent_bits) - 1 << self.fraction_bits + self.ignored_bits

    @property
    def magnitude_mask(self) -> int:
        """All bits but the sign."""
        return (1 << self.bits - self.signed) - 1

    @property
    def has_infinity(self) -> bool:
        return self.specials is Specials.IEEE

    @property
    def infinity(self) -> int:
        """The pattern of +∞."""
        if not self.has_infinity:
            raise Error(f"{self} has no infinity")
        return self.exponent_mask

    @cached_property
    def nan(self) -> int:
        """The pattern of every NaN result."""
        if self.specials is Specials.NONE:
            raise Error(f"{self} has no NaN")
        return self.magnitude_mask


FP16 = Format("fp16", 0, np.float16, 16, 5, 10, specials=Specials.IEEE)
BF16 = Format("bf16", 1, ml_dtypes.bfloat16, 16, 8, 7, specials=Specials.IEEE)
TF32 = Format("tf32", 2, np.float32, 32, 8, 10, specials=Specials.IEEE)
FP64 = Format("fp64", 3, np.float64, 64, 11, 52, specials=Specials.IEEE)
E4M3 = Format("e4m3", 4, ml_dtypes.float8_e4m3fn, 8, 4, 3, specials=Specials.NAN_ONLY)
E5M2 = Format("e5m2", 5, ml_dtypes.float8_e5m2, 8, 5, 2, specials=Specials.IEEE)
INT8 = Format("int8", 6, np.int8, 8, specials=Specials.NONE)
UINT8 = Format("uint8", 7, np.uint8, 8, specials=Specials.NONE, signed=False)
INT4 = Format("int4", 8, ml_dtypes.int4, 4, specials=Specials.NONE, packing=Packing.NIBBLES)
UINT4 = replace(INT4, name="uint4", code=9, scalar_type=ml_dtypes.uint4, signed=False)
FP32 = Format("fp32", 10, np.float32, 32, 8, 23, specials=Specials.IEEE)
INT32 = Format("int32", 11, np.int32, 32, specials=Specials.NONE)

# These occur only in block-scaled formats: as elements, and as scales. UE4M3 ignores its top bit.
E3M2 = Format("e3m2", 12, ml_dtypes.float6_e3m2fn, 6, 3, 2, specials=Specials.NONE)
E2M3 = Format("e2m3", 13, ml_dtypes.float6_e2m3fn, 6, 2, 3, specials=Specials.NONE)
E2M1 = Format("e2m1", 14, ml_dtypes.float4_e2m1fn, 4, 2, 1, specials=Specials.NONE)
UE4M3 = replace(E4M3, name="ue4m3", bits=7, signed=False)
UE8M0 = Format(
    "ue8m0",
    15,
    ml_dtypes.float8_e8m0fnu,
    bits=8,
    exponent_bits=8,
    specials=Specials.NAN_ONLY,
    signed=False,
    has_subnormals=False,
)

MXFP8 = replace(E4M3, name="mxfp8", block_scale=BlockScale(UE8M0, 32))
MXFP8_E5M2 = replace(E5M2, name="mxfp8_e5m2", block_scale=BlockScale(UE8M0, 32))
MXFP6 = replace(E2M3, name="mxfp6", packing=Packing.SIXES, block_scale=BlockScale(UE8M0, 32))
MXFP6_E3M2 = replace(
    E3M2, name="mxfp6_e3m2", packing=Packing.SIXES, block_scale=BlockScale(UE8M0, 32)
)
MXFP4 = replace(E2M1, name="mxfp4", packing=Packing.HALVES, block_scale=BlockScale(UE8M0, 32))
MXFP4_16 = replace(MXFP4, name="mxfp4_16", block_scale=BlockScale(UE8M0, 16))
NVFP4 = replace(MXFP4, name="nvfp4", block_scale=BlockScale(UE4M3, 16))

OPERAND_FORMATS = (FP16, BF16, TF32, FP64, E4M3, E5M2, INT8, UINT8, INT4, UINT4)
FORMATS = {format.name: format for format in (*OPERAND_FORMATS, FP32, INT32)}
SCALED_FORMATS = (MXFP8, MXFP8_E5M2, MXFP6, MXFP6_E3M2, MXFP4, MXFP4_16, NVFP4)
ALL_FORMATS = FORMATS | {format.name: format for format in (E3M2, E2M3, E2M1, *SCALED_FORMATS)}
# Packed weights, their scales, and what the two are expanded to.
WEIGHT_FORMATS = (INT4, UINT4, INT8, UINT8)
SCALE_FORMATS = (FP16, BF16, FP32)
EXPANDED_FORMATS = (FP16, BF16)

# A saturating sum is clamped once per instruction, which takes this many bits of a row of A.
INSTRUCTION_BITS = 256
# Two operands of FP4 are summed exactly in groups of so many products, and the groups are aligned.
GROUP_TERMS = 16
# The bits of a block-scaled pattern below its scale.
SCALE_SHIFT = 8


def operand_format(dtype: Any, name: str) -> Format:
    """The format in which the operand `name` of this type is read. float32 is read as TF32."""
    for format in OPERAND_FORMATS:
        if format.dtype == np.dtype(dtype).newbyteorder("="):
            return format
    known = ", ".join(format.dtype.name for format in OPERAND_FORMATS)
    raise Error(f"{name} is {np.dtype(dtype).name}, but the operands of a matmul are {known}")


def scaled_format(name: Any) -> Format:
    """The block-scaled format with this name."""
    for format in SCALED_FORMATS:
        if name is format or (isinstance(name, str) and name.lower() == format.name):
            return format
    known = ", ".join(format.name for format in SCALED_FORMATS)
    raise Error(f"{name!r} is no block-scaled format; choose from {known}")


def is_packed(dtype: Any) -> bool:
    """Whether the device holds several elements of this numpy type in a byte."""
    return any(format.is_packed and format.dtype == dtype for format in OPERAND_FORMATS)


def can_multiply(a: Format, b: Format) -> bool:
    """The two FP8 formats mix, the signed and unsigned integers of one width, and block-scaled
    formats whose scales are alike.
    """
    if a.block_scale or b.block_scale:
        return a.block_scale == b.block_scale
    return a in OPERAND_FORMATS and (a.family == b.family or {a, b} == {E4M3, E5M2})


def accumulator_formats(operand: Format) -> tuple[Format, ...]:
    """The formats of C and D that go with an operand's. The first is the default."""
    if not operand.is_float:
        return (INT32,)
    if operand == FP64:
        return (FP64,)
    return (FP32, FP16) if operand in (FP16, E4M3, E5M2) else (FP32,)


@dataclass(frozen=True)
class Mode:
    """What one D = A·B + C means. With `sparse`, A is 2:4 sparse."""

    a: Format
    b: Format
    accumulator: Format
    saturate: bool = False
    sparse: bool = False

    def __post_init__(self) -> None:
        if not can_multiply(self.a, self.b):
            raise Error(f"a is {self.a} and b is {self.b}: convert one, as the two do not mix")
        if self.accumulator not in accumulator_formats(self.a):
            raise _wrong_accumulator(self.accumulator.dtype, self.a)
        if self.saturate and self.a.is_float:
            raise Error(f"saturate is for integers, but a is {self.a}")
        if self.sparse and (self.a == FP64 or self.is_scaled):
            raise Error(f"a is 2:4 sparse and {self.a}, which has no sparse form")

    @classmethod
    def of(
        cls, a: Any, b: Any, c: Any = None, *, saturate: bool = False, sparse: bool = False
    ) -> "Mode":
        """The mode for operands of the numpy types `a`, `b` and `c`, or of these formats."""
        a = a if isinstance(a, Format) else operand_format(a, "a")
        b = b if isinstance(b, Format) else operand_format(b, "b")
        for accumulator in accumulator_formats(a):
            if c is None or accumulator.dtype == np.dtype(c).newbyteorder("="):
                return cls(a, b, accumulator, bool(saturate), sparse)
        raise _wrong_accumulator(np.dtype(c), a)

    @classmethod
    def parse(cls, name: str) -> "Mode":
        """The inverse of `str`: `[sparse_]A[xB]_ACCUMULATOR[_saturate]`."""
        known = f"({'|'.join(ALL_FORMATS)})"
        match = re.fullmatch(f"(sparse_)?{known}(?:x{known})?_{known}(_saturate)?", name)
        if match is None:
            raise Error(f"{name!r} is not a mode such as 'fp16_fp32' or 'sparse_uint8xint8_int32'")
        sparse, a, b, accumulator, saturate = match.groups()
        formats = ALL_FORMATS[a], ALL_FORMATS[b or a], ALL_FORMATS[accumulator]
        return cls(*formats, bool(saturate), bool(sparse))

    def __str__(self) -> str:
        operands = f"{self.a}" if self.a == self.b else f"{self.a}x{self.b}"
        return (
            f"{'sparse_' * self.sparse}{operands}_{self.accumulator}{'_saturate' * self.saturate}"
        )

    @property
    def instruction_terms(self) -> int:
        """Products in one GPU instruction: kept ones, if sparse."""
        return INSTRUCTION_BITS // self.wider.lane_bits

    @property
    def wider(self) -> Format:
        """The operand whose datapath and rate the products have."""
        return self.a if self.a.bits >= self.b.bits else self.b

    @property
    def is_scaled(self) -> bool:
        """Whether the operands have block scales."""
        return self.a.block_scale is not None

    @property
    def is_grouped(self) -> bool:
        """Whether both are FP4, whose products are summed in groups of GROUP_TERMS."""
        return self.wider.dtype == E2M1.dtype


def _wrong_accumulator(dtype: np.dtype, operand: Format) -> Error:
    known = " or ".join(format.dtype.name for format in accumulator_formats(operand))
    return Error(f"c is {dtype.name}, but products of {operand} are added to {known}")
