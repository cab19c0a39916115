"""Counts where the golden model and the RTL differ from a GPU."""

import math
from dataclasses import dataclass, field

import numpy as np

from weftcore.golden import floats, mma
from weftcore.golden.mma.capture import FunctionSample, Sample
from weftcore.golden.mma.rounding import to_patterns
from weftcore.golden.spec.commands import Function
from weftcore.golden.spec.formats import FP64
from weftcore.golden.spec.gpus import Gpu
from weftcore.verification.gpu_check.dot_unit import CompiledDotUnit


@dataclass
class Tally:
    """Results of one instruction."""

    golden_checked: int = 0
    golden_differ: int = 0
    rtl_checked: int = 0
    rtl_differ: int = 0


@dataclass
class Comparison:
    """`tallies` by instruction. The RTL takes the first `rtl_share` of each sample's tiles, but
    none of FP8 via FP16, which is software around the tensor core."""

    gpu: Gpu
    rtl: CompiledDotUnit | None = None
    rtl_share: float = 1.0
    tallies: dict[str, Tally] = field(default_factory=dict)
    first_difference: str | None = None
    functions: dict[str, Tally] = field(default_factory=dict)

    def add(self, sample: Sample) -> None:
        tally = self.tallies.setdefault(sample.instruction, Tally())
        saturate, operands = sample.mode.saturate, (sample.a, sample.b, sample.c)
        d = mma.matmul(*operands, gpu=self.gpu, saturate=saturate, via_fp16=sample.via_fp16)
        tally.golden_checked += d.size
        tally.golden_differ += self._differences("the golden model", sample, d)
        if self.rtl is not None and not sample.via_fp16:
            # Whole turns of the input classes, so that the RTL meets them all.
            turn = len(set(sample.kind.tolist()))
            part = sample.first(math.ceil(len(sample.kind) * self.rtl_share / turn) * turn)
            d = self.rtl.matmul(part.a, part.b, part.c, saturate=saturate)
            tally.rtl_checked += d.size
            tally.rtl_differ += self._differences("the RTL", part, d)

    def add_function(self, sample: FunctionSample) -> None:
        results = floats.apply(Function.named(sample.name), sample.x)
        x, ours, theirs = (array.view(np.uint32) for array in (sample.x, results, sample.y))
        (places,) = np.nonzero(ours != theirs)
        self.functions[sample.instruction] = Tally(len(x), len(places))
        if len(places) and self.first_difference is None:
            first = places[0]
            self.first_difference = (
                f"{sample.instruction} of {_hex(x[first])}: the GPU gives {_hex(theirs[first])} "
                f"and the golden model {_hex(ours[first])}"
            )

    @property
    def total(self) -> Tally:
        columns = zip(*(vars(tally).values() for tally in self.tallies.values()), strict=True)
        return Tally(*map(sum, columns))

    def _differences(self, who: str, sample: Sample, d: np.ndarray) -> int:
        format = sample.mode.accumulator
        ours, theirs = to_patterns(d, format), to_patterns(sample.d, format)
        differs = ours != theirs
        if format == FP64:
            differs &= ~(np.isnan(d) & np.isnan(sample.d))
        if differs.any() and self.first_difference is None:
            tile, i, j = np.argwhere(differs)[0].tolist()
            given = sample.to_patterns()
            column = given["b"][tile, :, j]
            if sample.mode.sparse:
                column = column[sample.a.positions[tile, i]]
            self.first_difference = (
                f"{sample.instruction}, {sample.kind[tile]} inputs, d[{tile}, {i}, {j}]: "
                f"the GPU gives {_hex(theirs[tile, i, j])} and {who} {_hex(ours[tile, i, j])}\n"
                f"  a = {_hex(given['a'][tile, i])}\n  b = {_hex(column)}\n"
                f"  c = {_hex(given['c'][tile, i, j])}"
            )
        return int(differs.sum())


def _hex(patterns: np.ndarray) -> str:
    return " ".join(f"{x:0{2 * patterns.itemsize}x}" for x in np.ravel(patterns).tolist())
