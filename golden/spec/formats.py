"""Number formats, and the mode of one operation of the MMA unit."""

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


class BlockScale(NamedTuple):
    """Each `length` elements along k are multiplied by one number of `format`."""

    format: "Format"
    length: int


@dataclass(frozen=True, repr=False)
class Format:
    """A float's fields are, from the top: sign, exponent, fraction, and bits that are ignored."""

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
        """What so many elements take in device memory."""
        return -(-count // 2) if self.packing is Packing.NIBBLES else count * self.dtype.itemsize

    @property
    def family(self) -> str:
        """The name in a list of `formats`: `int8` and `int4` bring their unsigned forms."""
        return self.name.removeprefix("u")

    @property
    def ignored_bits(self) -> int:
        return self.bits - 1 - self.exponent_bits - self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def lowest_exponent(self) -> int:
        return 1 - self.bias

    @property
    def exponent_mask(self) -> int:
        return (1 << self.exponent_bits) - 1 << self.bits - 1 - self.exponent_bits

    @property
    def magnitude_mask(self) -> int:
        """All bits but the sign."""
        return (1 << self.bits - 1) - 1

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

OPERAND_FORMATS = (FP16, BF16, TF32, FP64, E4M3, E5M2, INT8, UINT8, INT4, UINT4)
FORMATS = {format.name: format for format in (*OPERAND_FORMATS, FP32, INT32)}
# Packed weights, their scales, and what the two are expanded to.
WEIGHT_FORMATS = (INT4, UINT4, INT8, UINT8)
SCALE_FORMATS = (FP16, BF16, FP32)
EXPANDED_FORMATS = (FP16, BF16)

# A saturating sum is clamped once per instruction, which takes this many bits of a row of A.
INSTRUCTION_BITS = 256


def operand_format(dtype: Any, name: str) -> Format:
    """The format in which the operand `name` of this type is read. float32 is read as TF32."""
    for format in OPERAND_FORMATS:
        if format.dtype == np.dtype(dtype).newbyteorder("="):
            return format
    known = ", ".join(format.dtype.name for format in OPERAND_FORMATS)
    raise Error(f"{name} is {np.dtype(dtype).name}, but the operands of a matmul are {known}")


def is_packed(dtype: Any) -> bool:
    """Whether the device holds several elements of this numpy type in a byte."""
    return any(format.is_packed and format.dtype == dtype for format in OPERAND_FORMATS)


def can_multiply(a: Format, b: Format) -> bool:
    """Only the two FP8 formats mix, and the signed and unsigned integers of one width."""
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
        if self.sparse and self.a == FP64:
            raise Error("a is 2:4 sparse and fp64, which has no sparse form")

    @classmethod
    def of(
        cls, a: Any, b: Any, c: Any = None, *, saturate: bool = False, sparse: bool = False
    ) -> "Mode":
        """The mode for operands of the numpy types `a`, `b` and `c`."""
        a, b = operand_format(a, "a"), operand_format(b, "b")
        for accumulator in accumulator_formats(a):
            if c is None or accumulator.dtype == np.dtype(c).newbyteorder("="):
                return cls(a, b, accumulator, bool(saturate), sparse)
        raise _wrong_accumulator(np.dtype(c), a)

    @classmethod
    def parse(cls, name: str) -> "Mode":
        """The inverse of `str`: `[sparse_]A[xB]_ACCUMULATOR[_saturate]`."""
        core = name.removeprefix("sparse_").removesuffix("_saturate")
        operands, _, accumulator = core.partition("_")
        a, _, b = operands.partition("x")
        if not {a, b or a, accumulator} <= set(FORMATS):
            raise Error(f"{name!r} is not a mode such as 'fp16_fp32' or 'sparse_uint8xint8_int32'")
        formats = FORMATS[a], FORMATS[b or a], FORMATS[accumulator]
        return cls(*formats, name.endswith("_saturate"), name.startswith("sparse_"))

    def __str__(self) -> str:
        operands = f"{self.a}" if self.a == self.b else f"{self.a}x{self.b}"
        return (
            f"{'sparse_' * self.sparse}{operands}_{self.accumulator}{'_saturate' * self.saturate}"
        )

    @property
    def instruction_terms(self) -> int:
        """Products in one GPU instruction: kept ones, if sparse."""
        return INSTRUCTION_BITS // self.a.bits


def _wrong_accumulator(dtype: np.dtype, operand: Format) -> Error:
    known = " or ".join(format.dtype.name for format in accumulator_formats(operand))
    return Error(f"c is {dtype.name}, but products of {operand} are added to {known}")
