"""Which engine runs a matmul, and the shape of its tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden.mma import Sparse24
from weftcore.golden.mma.packing import pack
from weftcore.golden.mma.rounding import to_patterns
from weftcore.golden.spec.commands import (
    Mma,
    Product,
    Scales,
    mma_modes,
    sparse_vector_bytes,
    vector_bytes,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import (
    FP32,
    FP64,
    Format,
    Mode,
    Packing,
    can_multiply,
    operand_format,
)
from weftcore.golden.spec.timing import EngineTiming, engine_timing


@dataclass(frozen=True)
class Engine:
    """The weights are the `mode`'s A, and the rows its B. Sizes along k count the elements of a
    view, and a byte with two 4-bit values is one of those. Block-scaled operands are views of
    their bytes.
    """

    config: Config
    mode: Mode
    on_mma: bool

    @classmethod
    def of(
        cls,
        config: Config,
        rows: DTypeLike,
        weights: DTypeLike,
        sums: DTypeLike | None = None,
        *,
        saturate: bool = False,
        sparse: bool = False,
        names: Sequence[str] = ("rows", "weights"),
    ) -> "Engine":
        """The array where it can, and otherwise the MMA unit. `names` are for the refusals."""
        first, second = (
            _configured(config, name, np.dtype(dtype))
            for name, dtype in zip(names, (rows, weights), strict=True)
        )
        if not can_multiply(first, second):
            raise Error(
                f"{names[0]} is {first.dtype.name} and {names[1]} is {second.dtype.name}, "
                "which do not mix: convert one"
            )
        if sparse and second == FP64:
            raise Error(f"{names[1]} is 2:4 sparse and float64, which has no sparse form")
        mode = Mode.of(weights, rows, sums, saturate=saturate, sparse=sparse)
        if mode.a.family in config.array_formats and not (saturate or sparse):
            return cls(config, mode, on_mma=False)
        if mode not in mma_modes(config):
            feature = "2:4 sparsity" if sparse and not config.sparsity else "saturation"
            advice = "; the preset 'hopper' does"
            if config.mma and mode in config.mma.modes:
                advice = ": rows must be a multiple of 16, and the profile's block must divide 16"
            raise Error(f"{config} has no {feature} for {mode.a}{advice}")
        return cls(config, mode, on_mma=True)

    @classmethod
    def scaled(
        cls,
        config: Config,
        rows: Format,
        weights: Format,
        names: Sequence[str] = ("rows", "weights"),
    ) -> "Engine":
        """For these block-scaled formats."""
        for name, format in zip(names, (rows, weights), strict=True):
            if format.family not in config.formats:
                raise Error(
                    f"{name} is {format}, but the configuration {config} multiplies only "
                    f"{', '.join(config.formats)}: take the preset 'blackwell_mx'"
                )
        if not can_multiply(rows, weights):
            raise Error(f"{names[0]} is {rows} and {names[1]} is {weights}, whose scales differ")
        return cls(config, Mode(weights, rows, FP32), on_mma=True)

    @classmethod
    def running(cls, config: Config, command: Product) -> "Engine":
        return cls(config, command.mode, on_mma=isinstance(command, Mma))

    @property
    def is_ordered(self) -> bool:
        """Whether the order of k, and where the tiles cut it, can change a result."""
        return self.mode.a.is_float or self.mode.saturate

    @property
    def keeps_order(self) -> bool:
        """Whether k must be walked as it is given: also for the groups of four of 2:4 sparsity."""
        return self.is_ordered or self.mode.sparse

    @property
    def packs_nibbles(self) -> bool:
        """Whether the host must put two 4-bit integers of each operand in a byte."""
        return self.mode.a.packing is Packing.NIBBLES

    @property
    def whole_depth(self) -> int:
        """A command's `depth`, for a whole vector."""
        config = self.config
        return config.mma_line_bytes << self.mode.sparse if self.on_mma else config.pe_rows

    @cached_property
    def vector_bytes(self) -> int:
        """Of a whole activation vector in the scratchpad."""
        return vector_bytes(self.config, self.mode, self.whole_depth)[1]

    def last_depth(self, size: int) -> int:
        """A command's `depth`, for a row of so many bytes."""
        return ((size - 1) % self.vector_bytes + 1) * self.whole_depth // self.vector_bytes

    @property
    def setup(self) -> Scales | None:
        """What must be in force, where it can change this mode."""
        mode = self.mode
        is_fp8 = mode.a.is_float and mode.a.bits == mode.b.bits == 8
        may_differ = mode.is_grouped or (is_fp8 and "mxfp8" in self.config.formats)
        return Scales.for_mode(mode) if may_differ else None

    @property
    def vector_elements(self) -> int:
        return self.vector_bytes // self.mode.b.dtype.itemsize

    @property
    def columns(self) -> int:
        return self.config.engine_cols(self.on_mma) >> (self.mode.a == FP64)

    @cached_property
    def timing(self) -> EngineTiming:
        return engine_timing(self.config, self.on_mma, self.mode.a == FP64)

    @property
    def peak_macs(self) -> int:
        return self.config.peak_macs(
            self.mode.wider.name, on_mma=self.on_mma, sparse=self.mode.sparse
        )

    def weight_elements(self, k: int) -> int:
        """What a column of weights takes for `k` elements of a row."""
        if self.mode.is_scaled:
            return k // self.mode.b.block_bytes * self.mode.a.block_bytes
        if not self.mode.sparse:
            return k
        line = sparse_vector_bytes(self.config, self.mode.a) // self.mode.a.dtype.itemsize
        return -(-k // self.vector_elements) * line

    def pack(self, weights: Sparse24) -> NDArray[Any]:
        """[..., n, k] as weight vectors of kept values and metadata, in the weights' own type."""
        format, line = self.mode.a, self.config.mma_line_bytes
        kept = 8 * line // format.bits

        def lines(patterns: NDArray[Any], bits: int, size: int) -> NDArray[np.uint8]:
            whole = _padded(patterns, -patterns.shape[-1] % kept)
            packed = pack(whole.reshape(*whole.shape[:-1], -1, kept), bits)
            return _padded(packed, size - packed.shape[-1])

        values = lines(to_patterns(weights.values, format), format.bits, line)
        metadata = lines(weights.index, 2, sparse_vector_bytes(self.config, format) - line)
        joined = np.concatenate([values, metadata], axis=-1)
        return joined.reshape(*joined.shape[:-2], -1).view(format.dtype)


@lru_cache(maxsize=256)
def _configured(config: Config, name: str, dtype: np.dtype[Any]) -> Format:
    format, known = operand_format(dtype, name), (*config.array_formats, *config.formats)
    if format.family not in known:
        raise Error(
            f"{name} is {format.dtype.name}, but the configuration {config} multiplies only "
            f"{', '.join(dict.fromkeys(known))}: convert it with astype, or take one that has "
            f"{format.family}, such as 'hopper'"
        )
    return format


def _padded(array: NDArray[Any], zeros: int) -> NDArray[Any]:
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, zeros)])
