"""The arithmetic of each generation of tensor core, as data. docs/tensor-core.md has the rules."""

import dataclasses
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import (
    ALL_FORMATS,
    FP16,
    FP32,
    FP64,
    INSTRUCTION_BITS,
    OPERAND_FORMATS,
    SCALED_FORMATS,
    Format,
    Mode,
    accumulator_formats,
    can_multiply,
)

FAMILIES = tuple(dict.fromkeys(format.family for format in OPERAND_FORMATS))
SCALED_FAMILIES = tuple(dict.fromkeys(format.family for format in SCALED_FORMATS))
# The floor of a block's largest exponent, where its terms are groups of FP4 products.
GROUP_FLOOR = -139
_EXACT_FAMILIES = ("fp64", "int8", "int4")
# The families that mix or share their aligners, and those that come with another at no cost.
_ALIGNED_ALIKE = ("e4m3", "e5m2", "mxfp8", "mxfp6"), ("mxfp4", "nvfp4")
_BRINGS = {"mxfp8": ("e4m3", "e5m2"), "nvfp4": ("mxfp4",)}


@dataclass(frozen=True)
class Datapath:
    """One format of a profile. `alignment_bits` is F: the fraction bits that each term of a block
    keeps. Integers and FP64 have none. `evidence` says what stands behind the numbers."""

    format: str
    alignment_bits: int | None = None
    evidence: str = "none"

    def __post_init__(self) -> None:
        if self.format not in (known := FAMILIES + SCALED_FAMILIES):
            raise Error(f"unknown format {self.format!r}; choose from {', '.join(known)}")
        if self.format not in _EXACT_FAMILIES:
            bits = whole_number(f"alignment_bits of {self.format}", self.alignment_bits, 10, 40)
            object.__setattr__(self, "alignment_bits", bits)
        elif self.alignment_bits is not None:
            raise Error(f"{self.format} is not aligned in blocks, so it takes no alignment_bits")


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """A profile, from which both the golden model and the circuit are made.

    `block` is L for 16-bit formats. A block takes as many bits in every format, so it has twice
    the terms in FP8 and half in TF32. The floors bound a block's largest exponent from below, for
    FP32 and FP16 results. `fp8_via_fp16` says that the GPU's `mma.sync` widens FP8 to FP16.
    """

    name: str
    block: int
    datapaths: tuple[Datapath, ...]
    fp32_floor: int | None = None
    fp16_floor: int | None = None
    sparsity: bool = False
    fp8_via_fp16: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise Error(f"a profile's name must be text, not {self.name!r}")
        paths = tuple(self.datapaths) if isinstance(self.datapaths, Iterable) else ()
        if not paths or not all(isinstance(path, Datapath) for path in paths):
            raise Error(f"{self}: datapaths must be a list of Datapath, not {self.datapaths!r}")
        object.__setattr__(self, "datapaths", paths)
        if len(set(self.formats)) != len(paths):
            raise Error(f"{self}: datapaths names a format twice: {', '.join(self.formats)}")
        object.__setattr__(self, "block", whole_number(f"{self}: block", self.block, 2, 16))
        if self.block % 2:
            raise Error(f"{self}: block must be even, not {self.block}")
        if self.block % 4 and self.sparsity and "tf32" in self.formats:
            raise Error(f"{self}: sparse tf32 needs a block that is a multiple of 4")
        for format in (FP32, FP16):
            if self.floor(format) is not None:
                key, highest = f"{format}_floor", format.lowest_exponent
                floor = whole_number(f"{self}: {key}", self.floor(format), -252, highest)
                object.__setattr__(self, key, floor)
        for alike in _ALIGNED_ALIKE:
            own = {path.format: path.alignment_bits for path in paths if path.format in alike}
            if len(set(own.values())) > 1:
                raise Error(f"{self}: {' and '.join(own)} need the same alignment_bits")
        for name in self.formats:
            if not set(brought := _BRINGS.get(name, ())) <= set(self.formats):
                raise Error(f"{self}: {name} needs a datapath for {' and '.join(brought)} too")
        if self.scaled_formats and 16 * self.block != INSTRUCTION_BITS:
            raise Error(f"{self}: block-scaled formats need a block of 16, not {self.block}")
        if self.fp8_via_fp16 and "fp16" not in self.formats:
            raise Error(f"{self}: fp8_via_fp16 needs an fp16 datapath")

    def __str__(self) -> str:
        return self.name

    @classmethod
    def resolve(cls, gpu: "Gpu | str") -> "Gpu":
        """Take a profile or the name of one."""
        if isinstance(gpu, Gpu):
            return gpu
        if not isinstance(gpu, str) or gpu.lower() not in GPUS:
            raise Error(f"unknown gpu {gpu!r}; choose from {', '.join(GPUS)}, or pass a Gpu")
        return GPUS[gpu.lower()]

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    @property
    def formats(self) -> tuple[str, ...]:
        """The names of the formats that have a datapath."""
        return tuple(path.format for path in self.datapaths)

    def datapath(self, format: Format) -> Datapath:
        """The datapath that this format's products take."""
        return self.datapaths[self.formats.index(format.family)]

    def block_length(self, format: Format) -> int:
        """L: the products that are aligned and added together."""
        return self.block * 16 // format.lane_bits

    def can_saturate(self, k: int) -> bool:
        """Whether a chain over k elements of 16 bits is whole instructions, each of whole blocks.
        A saturating sum is clamped where an instruction ends.
        """
        return 16 * k % INSTRUCTION_BITS == 0 == INSTRUCTION_BITS % (16 * self.block)

    def alignment_bits(self, format: Format) -> int:
        """The fraction bits that a term of this format keeps when it is aligned."""
        bits = self.datapath(format).alignment_bits
        assert bits is not None
        return bits

    def result_bits(self, operand: Format, accumulator: Format) -> int:
        """The fraction bits that a result keeps: no more than its terms did."""
        return min(accumulator.fraction_bits, self.alignment_bits(operand))

    def floor(self, accumulator: Format) -> int | None:
        """`fp16_floor` or `fp32_floor`, by the format of the accumulators."""
        return self.fp16_floor if accumulator == FP16 else self.fp32_floor

    def select_formats(self, formats: Iterable[str] | str | None) -> tuple[str, ...]:
        """A user's list of formats, checked and in the profile's order. None is all of them."""
        if formats is None:
            return self.formats
        if isinstance(formats, str) or not isinstance(formats, Iterable):
            formats = [str(formats)]
        names = [str(name).lower() for name in formats]
        families = [ALL_FORMATS[name].family if name in ALL_FORMATS else name for name in names]
        for name in families:
            if name not in self.formats:
                have = ", ".join(self.formats) + _where_to_find(name)
                raise Error(f"formats: {self} has no {name!r}, only {have}")
        families += [other for name in families for other in _BRINGS.get(name, ())]
        if not families:
            raise Error(f"formats is empty; choose from {', '.join(self.formats)}")
        return tuple(name for name in self.formats if name in families)

    def cut_down(self, formats: Iterable[str] | str | None, sparsity: bool) -> Self:
        """The same arithmetic with only some of the formats, and with or without sparsity."""
        if sparsity and not self.sparsity:
            raise Error(f"sparsity: {self} has no 2:4 sparsity")
        names = self.select_formats(formats)
        return self.replace(
            datapaths=tuple(path for path in self.datapaths if path.format in names),
            sparsity=bool(sparsity),
            fp8_via_fp16=self.fp8_via_fp16 and "fp16" in names,
        )

    def check(self, mode: Mode) -> None:
        """Refuse a mode that this profile lacks."""
        for operand, format in (("a", mode.a), ("b", mode.b)):
            if format.family not in self.formats:
                have = ", ".join(self.formats) + _where_to_find(format.family)
                raise Error(f"{operand} is {format}, but this {self} MMA unit has only {have}")
        if mode.sparse and not self.sparsity:
            raise Error(f"a is 2:4 sparse, but this {self} MMA unit has no sparsity")

    @property
    def operand_formats(self) -> tuple[Format, ...]:
        """Every format that a factor without block scales may have."""
        return tuple(format for format in OPERAND_FORMATS if format.family in self.formats)

    @property
    def modes(self) -> tuple[Mode, ...]:
        """Every mode without block scales that `check` accepts."""
        return tuple(
            Mode(a, b, accumulator, saturate, sparse)
            for sparse in (False, True)[: 1 + self.sparsity]
            for a, b in itertools.product(self.operand_formats, repeat=2)
            if can_multiply(a, b) and not (sparse and a == FP64)
            for accumulator in accumulator_formats(a)
            for saturate in ((False,) if a.is_float else (False, True))
        )

    @property
    def scaled_formats(self) -> tuple[Format, ...]:
        """Every block-scaled format that a factor may have."""
        return tuple(format for format in SCALED_FORMATS if format.family in self.formats)

    @property
    def scaled_modes(self) -> tuple[Mode, ...]:
        """The other modes that `check` accepts."""
        pairs = itertools.product(self.scaled_formats, repeat=2)
        return tuple(Mode(a, b, FP32) for a, b in pairs if can_multiply(a, b))


def _where_to_find(family: str) -> str:
    return "; 'blackwell_mx' has the block-scaled formats" * (family in SCALED_FAMILIES)


def _paths(formats: str, alignment_bits: int | None, evidence: str) -> tuple[Datapath, ...]:
    return tuple(Datapath(format, alignment_bits, evidence) for format in formats.split())


_LITERATURE = "literature only"
_AS_ON_H100 = "assumed to be as on the H100"
_MMA_SIM = "MMA-Sim, a model; no silicon"

GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu(name="volta", block=4, datapaths=_paths("fp16", 23, "V100, published"), fp16_floor=-19),
        Gpu(
            name="turing",
            block=8,
            datapaths=_paths("fp16", 24, _LITERATURE) + _paths("int8 int4", None, _AS_ON_H100),
            fp32_floor=-132,
            fp16_floor=-20,
        ),
        Gpu(
            name="ampere",
            block=8,
            datapaths=_paths("fp16 bf16 tf32", 24, "A100 and A2, published")
            + _paths("fp64 int8 int4", None, _AS_ON_H100),
            fp32_floor=-132,
            fp16_floor=-20,
            sparsity=True,
        ),
        Gpu(
            name="ada",
            block=8,
            datapaths=_paths("fp16 bf16 tf32", 24, "RTX Ada and L40S, published")
            + _paths("e4m3 e5m2", 13, "RTX Ada and L40S, published")
            + _paths("fp64 int8 int4", None, _AS_ON_H100),
            fp32_floor=-132,
            fp16_floor=-20,
            sparsity=True,
        ),
        Gpu(
            name="hopper",
            block=16,
            datapaths=_paths("fp16 bf16 tf32", 25, "H100 stress captures; H100 and H200, published")
            + _paths("e4m3 e5m2", 13, "H100 stress captures; H100 and H200, published")
            + _paths("fp64 int8 int4", None, "H100 stress captures"),
            fp32_floor=-133,
            fp16_floor=-21,
            sparsity=True,
            fp8_via_fp16=True,
        ),
        Gpu(
            name="blackwell",
            block=16,
            datapaths=_paths("fp16 bf16 tf32", 25, "B200, published")
            + _paths("e4m3 e5m2", 25, _LITERATURE)
            + _paths("fp64 int8 int4", None, _AS_ON_H100),
            fp32_floor=-133,
            fp16_floor=-21,
            sparsity=True,
            fp8_via_fp16=True,
        ),
    )
}
GPUS["blackwell_mx"] = GPUS["blackwell"].replace(
    name="blackwell_mx",
    datapaths=GPUS["blackwell"].datapaths
    + _paths("mxfp8 mxfp6", 25, _MMA_SIM)
    + _paths("mxfp4 nvfp4", 35, _MMA_SIM),
)
