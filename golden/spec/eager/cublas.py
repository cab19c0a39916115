"""The order in which cuBLAS adds a matmul's terms, which depends on the kernel that it chooses.

Where n and k are multiples of 8 and k is not long, that is one chain of the tensor core. For other
shapes the choice follows no law that we know, so cublas.toml lists those that were measured.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Any, Self

from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.eager.rules import no_rule
from weftcore.golden.spec.formulas import Step, Term, table

SURVEY = Path(__file__).with_name("cublas.toml")
TYPES = ("bfloat16", "float16")
ALIGNMENT = 8
MOST_UNSPLIT_TERMS = 2048
# The terms that the tensor core adds at once.
BLOCK = 16


class Joining(StrEnum):
    """How the FP32 sums of the parts of k, and the bias, are added. All go from left to right."""

    WIDE = "wide"  # In FP32, with the bias last.
    NARROW = "narrow"  # The same, after each part is rounded to the result's type.
    LATE = "late"  # As NARROW, and the total is rounded again before the bias.
    SERIAL = "serial"  # The bias joins the first part, and the total is rounded after each.


@dataclass(frozen=True)
class Summation:
    """k is cut into parts of `part` terms, each of which is a chain from c = 0.

    A kernel that works in tiles of `tile` terms takes the short tile first. Each instruction has
    up to `block` terms, all of one tile. A `part` or a `tile` of 0 is all of k.
    """

    block: int = BLOCK
    tile: int = 0
    part: int = 0
    joining: Joining = Joining.WIDE

    @classmethod
    def parse(cls, text: str) -> Self:
        *numbers, joining = text.split()
        block, tile, part = map(int, numbers)
        return cls(block, tile, part, Joining(joining))

    def __str__(self) -> str:
        return f"{self.block} {self.tile} {self.part} {self.joining}"

    def chains(self, k: int) -> list[list[range]]:
        """For each part, the runs of terms at whose start a new block begins."""
        parts = (range(k)[start:][: self.part or k] for start in range(0, k, self.part or k))
        shorts = ((part, len(part) % self.tile if self.tile else 0) for part in parts)
        return [[run for run in (part[:short], part[short:]) if run] for part, short in shorts]


def split_sum(*terms: Term, joining: Joining, has_bias: bool, rounding: Element) -> Step:
    """The formula for a `Joining`. Its operands are the parts, and then the bias."""

    def narrowed(x: Term) -> Step:
        return replace(table.cast(x), rounding=rounding)

    parts, bias = (terms[:-1], terms[-1]) if has_bias else (terms, -0.0)
    is_serial = joining is Joining.SERIAL
    total, *others = map(narrowed, parts) if joining in (Joining.NARROW, Joining.LATE) else parts
    total = table.add(total, bias) if is_serial else total
    for part in others:
        total = table.add(narrowed(total) if is_serial else total, part)
    total = narrowed(total) if joining is Joining.LATE else total
    return table.cast(total) if is_serial else table.add(total, bias)


@dataclass(frozen=True, kw_only=True)
class GemmCall:
    """`batch` products of [m, k] by [k, n], as PyTorch hands them to cuBLAS.

    `operator` is "linear", "addmm" or "matmul". If `b_is_transposed`, b lies in memory as [n, k].
    """

    operator: str
    dtype: str
    batch: int = 1
    m: int
    n: int
    k: int
    has_bias: bool = False
    b_is_transposed: bool = False

    def __str__(self) -> str:
        times = f"{self.batch} × " * (self.batch > 1)
        return f"{self.operator} of {times}[{self.m}, {self.k}] by [{self.k}, {self.n}]"

    def families(self) -> Iterator[str]:
        """Its names in the survey, each of which leaves m open.

        Attention's scores have as many columns as rows, and its values as many terms.
        """
        if self.batch == 1:
            layout = "nk" if self.b_is_transposed else "kn"
            yield f"{layout}{'+bias' * self.has_bias} {self.n} {self.k}"
        if self.b_is_transposed and self.m == self.n and not self.has_bias:
            yield f"scores {self.batch} {self.k}"
        if not self.b_is_transposed and self.m == self.k and not self.has_bias:
            yield f"values {self.batch} {self.n}"


def summation_of(gemm: GemmCall) -> Summation:
    """It refuses a matmul for which cuBLAS's kernel is unknown, or has no rule."""
    if gemm.dtype not in TYPES:
        raise no_rule(f"{gemm} in {gemm.dtype}", "cuBLAS does not use the tensor cores for it")
    is_aligned = gemm.k % ALIGNMENT == gemm.n % ALIGNMENT == 0
    if is_aligned and gemm.k <= MOST_UNSPLIT_TERMS:
        return Summation()
    for family in gemm.families():
        for text, rows in survey()[gemm.dtype].get(family, {}).items():
            if any(gemm.m in run for run in parse_runs(rows)):
                return Summation.parse(text)
    if is_aligned:
        raise no_rule(str(gemm), "cuBLAS may split its sums, and this shape was not measured")
    if gemm.m == 1:
        raise no_rule(str(gemm), "cuBLAS does not use the tensor cores for it")
    raise no_rule(str(gemm), f"few shapes have one, unless n and k are multiples of {ALIGNMENT}")


@cache
def survey() -> dict[str, Any]:
    """By type, family and `Summation`, the values of m; and the `device` that they are from."""
    return tomllib.loads(SURVEY.read_text())


def parse_runs(text: str) -> Iterator[range]:
    """Such as "3 8-12 21-27/2", where the last has steps of 2."""
    for word in text.split():
        ends, _, step = word.partition("/")
        first, _, last = ends.partition("-")
        yield range(int(first), int(last or first) + 1, int(step or 1))
