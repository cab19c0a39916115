"""A constant matrix of 4-bit or 8-bit integers with scales, which stands for floats."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.compiler.backend.kernel.packed import PackedLayout
from weftcore.golden.floats import from_fp32
from weftcore.golden.mma.expansion import expand
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP32, Format, operand_format

# Widening takes so many elements at a time, so that its temporaries stay in the cache.
_CHUNK = 1 << 16
# The scratchpad holds about so many of the largest records.
_LEAST_RECORDS = 32


@dataclass(frozen=True, eq=False)
class QuantizedWeights:
    """The floats (values - zeros) * scales in FP32, then rounded to each of `roundings` in turn.

    `values` is [n, k]. `scales` has one for each `block` along k, and `zeros` is like that or a
    single one, of the values' type. If it `is_transposed` it stands for [k, n], as a matmul's
    weights do. Whatever treats it as an array gets the floats, which are not kept.
    """

    values: NDArray[Any]
    scales: NDArray[Any]
    zeros: NDArray[Any]
    block: int
    is_transposed: bool = False
    roundings: tuple[Format, ...] = ()
    # Transposed and rounded copies share it, so tied weights lie in device memory once.
    _records: dict[PackedLayout, NDArray[np.uint8]] = field(default_factory=dict, repr=False)

    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:: -1 if self.is_transposed else 1]

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def nbytes(self) -> int:
        """Packed, with the scales and the zero points, and with no padding."""
        integers = self.size + (self.zeros.size if np.ptp(self.zeros.astype(np.int16)) else 0)
        return integers * self.format.bits // 8 + self.scales.nbytes

    @property
    def dtype(self) -> np.dtype[Any]:
        return (FP32, *self.roundings)[-1].dtype

    @property
    def format(self) -> Format:
        """Of the values."""
        return operand_format(self.values.dtype, "the weights")

    @property
    def T(self) -> Self:
        return replace(self, is_transposed=not self.is_transposed)

    def transpose(self, axes: Any) -> Self:
        return self if list(axes) == [0, 1] else self.T

    def reshape(self, shape: Any) -> "Self | NDArray[Any]":
        return self if tuple(shape) == self.shape else np.asarray(self).reshape(shape)

    def rounded(self, format: Format) -> Self:
        return replace(self, roundings=(*self.roundings, format))

    def rows(self, key: Any) -> Self:
        """Some of the n."""
        zeros = self.zeros[key] if self.zeros.ndim else self.zeros
        parts = {"values": self.values[key], "scales": self.scales[key], "zeros": zeros}
        return replace(self, **parts, _records={})

    def shifted(self, exponents: NDArray[Any]) -> Self:
        """Times a power of two: one for all, or one for each of the n."""
        scales = np.ldexp(self.scales.astype(np.float32), exponents.reshape(-1, 1))
        with np.errstate(over="ignore"):
            narrow = scales.astype(self.scales.dtype)
        return replace(self, scales=narrow if (narrow == scales).all() else scales, _records={})

    def bounds(self) -> NDArray[Any]:
        """Two floats between which all lie."""
        limits = ml_dtypes.iinfo(self.values.dtype)
        peak = np.float32(int(limits.max) - int(limits.min)) * abs(self.scales).max()
        return self._rounded(np.array([-peak, peak], np.float32))

    def layout(self, config: Config) -> PackedLayout:
        """It depends on no other operand, so that all programs for a device can share the records.

        A long block is cut into those that take the fewest bytes, as a record must fit a buffer.
        """
        depth, rows = self.values.shape[1], config.rows
        zeros = self.zeros.astype(np.int16)
        zero = None if np.ptp(zeros) else int(zeros.flat[0])
        most = max(config.scratchpad_bytes // (_LEAST_RECORDS * config.cols), rows)
        layouts = (
            PackedLayout(config, self.values.dtype, block, self.scales.dtype, zero)
            for block in range(rows, min(most, self.block + rows - 1) + 1, rows)
            if self.block % block == 0 or self.block >= depth
        )
        return min(layouts, key=lambda layout: layout.record_bytes * -(-depth // layout.block))

    def records(self, layout: PackedLayout) -> NDArray[np.uint8]:
        """As they lie in device memory. A layout's block may be a part of their own."""
        if layout not in self._records:
            own = np.arange(0, self.values.shape[1], layout.block) // self.block
            zeros = self.zeros[:, own] if layout.zero_point is None else None
            self._records[layout] = layout.pack(self.values, self.scales[:, own], zeros)
        return self._records[layout]

    def astype(self, dtype: DTypeLike, copy: bool = True) -> NDArray[Any]:
        return np.asarray(self).astype(dtype, copy=False)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        (n, k), blocks = self.values.shape, self.scales.shape[1]
        floats, step = np.empty((n, k), self.dtype), math.ceil(_CHUNK / k)
        # The integers by their bit patterns, as numpy converts 4-bit types slowly.
        integers = np.arange(256, dtype=np.uint8).view(self.values.dtype).astype(np.float32)
        for start in range(0, n, step):
            part = self.rows(slice(start, start + step))
            values = integers.take(part.values.view(np.uint8))
            if ragged := blocks * min(self.block, k) - k:
                values = np.pad(values, ((0, 0), (0, ragged)))
            values = values.reshape(len(values), blocks, -1)
            exact = expand(values, part.scales[..., None], part.zeros[..., None], np.float32)
            floats[start : start + step] = self._rounded(exact).reshape(len(values), -1)[:, :k]
        return np.asarray(floats.T if self.is_transposed else floats, dtype)

    def _rounded(self, floats: NDArray[Any]) -> NDArray[Any]:
        for format in self.roundings:
            floats = from_fp32(floats, format)
        return floats
