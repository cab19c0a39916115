"""Arrays of FP8, FP6 or FP4 in which each few elements along one axis share a scale."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from weftcore.golden.mma.packing import pack_blocks, unpack_blocks
from weftcore.golden.spec.arrays import host_array
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import (
    E2M1,
    MXFP4,
    SCALE_SHIFT,
    SCALED_FORMATS,
    UE8M0,
    Format,
    can_multiply,
    scaled_format,
)

_FLOAT32 = np.finfo(np.float32)


class BlockScaled:
    """`values` times `scales`, of which there is one for each 32 or 16 values along `axis`.

    The types are those of `ml_dtypes`, and with the shapes they give the `format`. Values of FP8,
    FP6 or FP4 with a `float8_e8m0fnu` for each 32 are the MX formats. FP4 may have one for each 16
    instead, or a `float8_e4m3fn`, whose sign is ignored: that is NVFP4. A last block may be short.

    A `tensor_scale` is one float32 that multiplies all values. A matmul applies it to its sums.
    """

    def __init__(
        self, values: Any, scales: Any, axis: int = -1, *, tensor_scale: float | None = None
    ) -> None:
        self.values, self.scales = host_array("values", values), host_array("scales", scales)
        self.axis = _checked_axis("values", self.values, axis)
        self.format = self._format()
        self.tensor_scale = _checked_tensor_scale(tensor_scale)

    @classmethod
    def quantize(
        cls, x: Any, format: str, axis: int = -1, *, tensor_scale: float | None = None
    ) -> Self:
        """Round to "mxfp8" (E4M3), "mxfp6" (E2M3), "mxfp4" or "nvfp4"; or to "mxfp8_e5m2",
        "mxfp6_e3m2" or "mxfp4_16". Values round to nearest even, and saturate.

        An MX scale is the power of two that gives its block's largest magnitude the elements'
        largest exponent. NVFP4's is that magnitude / 6, rounded; by default its `tensor_scale`
        makes the largest such scale 448. A block with an infinity or a NaN has the scale NaN.
        """
        to, array = scaled_format(format), host_array("x", x)
        if array.dtype.kind == "c":
            raise Error(f"x must hold real numbers, not {array.dtype}")
        axis = _checked_axis("x", array, axis)
        rows = np.moveaxis(array, axis, -1)
        (*others, k), length = rows.shape, to.block_length
        blocks = np.zeros((*others, -(-k // length) * length))
        with np.errstate(invalid="ignore"):
            blocks[..., :k] = rows
        blocks = blocks.reshape(*others, -(-k // length), length)
        peaks = abs(blocks).max(axis=-1, keepdims=True)
        is_finite = np.isfinite(peaks)
        blocks, peaks = np.where(is_finite, blocks, 0), np.where(is_finite, peaks, 0)

        if tensor_scale is None and to.scale_format != UE8M0:
            fitting = peaks.max(initial=0) / (to.largest * to.scale_format.largest)
            tensor_scale = float(np.clip(fitting or 1, _FLOAT32.smallest_normal, _FLOAT32.max))
        whole = float(_checked_tensor_scale(tensor_scale) or 1)
        scales = _scales_for(peaks / whole, to)
        values = _rounded(blocks / np.where(scales == 0, np.inf, scales * whole), to)
        values = values.reshape(*others, -(-k // length) * length)[..., :k]
        scales = np.where(is_finite, scales, np.nan)[..., 0]
        parts = values.astype(to.dtype), _as_scales(scales, to.scale_format)
        values, scales = (np.moveaxis(part, -1, axis) for part in parts)
        return cls(values, scales, axis, tensor_scale=tensor_scale)

    @classmethod
    def unpack(cls, data: Any, format: str, axis: int = -1) -> Self:
        """The inverse of `pack`, with whole blocks."""
        to, data = scaled_format(format), host_array("data", data)
        axis = _checked_axis("data", data, axis)
        if data.dtype != np.uint8 or data.shape[axis] % to.block_bytes:
            raise Error(
                f"data must be uint8, with blocks of {to.block_bytes} bytes along axis {axis}, "
                f"not {data.dtype} of shape {data.shape}"
            )
        rows = from_scaled_patterns(unpack_blocks(np.moveaxis(data, axis, -1), to), to)
        values, scales = (np.moveaxis(part, -1, axis) for part in (rows.values, rows.scales))
        return cls(values, scales, axis)

    def pack(self) -> np.ndarray:
        """The bytes that the device reads. Along `axis`, each block's values are followed by its
        scale. The `tensor_scale` is not among them.
        """
        rows = pack_blocks(np.moveaxis(self.patterns, self.axis, -1), self.format)
        return np.moveaxis(rows, -1, self.axis)

    def transpose(self, axes: Sequence[int] | None = None) -> Self:
        """As numpy's. The blocks stay as they are."""
        moved = copy.copy(self)
        moved.values, moved.scales = self.values.transpose(axes), self.scales.transpose(axes)
        order = range(self.ndim)[::-1] if axes is None else [axis % self.ndim for axis in axes]
        moved.axis = order.index(self.axis)
        return moved

    def dequantize(self) -> np.ndarray:
        """The values that it stands for, rounded once to float32."""
        with np.errstate(over="ignore", invalid="ignore"):
            scales = abs(self.scales.astype(np.float64)) * float(self.tensor_scale or 1)
            return (self.values.astype(np.float64) * self._spread(scales)).astype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the values."""
        return self.values.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self.values.ndim

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """What it takes in device memory: packed, in whole blocks, and with the scales."""
        return self.scales.size * self.format.block_bytes

    @property
    def T(self) -> Self:
        """With the axes in reverse order."""
        return self.transpose()

    @property
    def patterns(self) -> np.ndarray:
        """Each value's bits, with those of its scale in the byte above."""
        scales = self._spread(self.scales.view(np.uint8).astype(np.uint16))
        return self.values.view(np.uint8) & (1 << self.format.bits) - 1 | scales << SCALE_SHIFT

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("a BlockScaled is an operand of matmul, linear or conv2d: dequantize it")

    def __repr__(self) -> str:
        return f"<BlockScaled {self.format} of shape {self.shape}, along axis {self.axis}>"

    def _spread(self, scales: np.ndarray) -> np.ndarray:
        return scales.take(np.arange(self.shape[self.axis]) // self.format.block_length, self.axis)

    def _format(self) -> Format:
        formats = [format for format in SCALED_FORMATS if format.dtype == self.dtype]
        if not formats:
            known = ", ".join(dict.fromkeys(format.dtype.name for format in SCALED_FORMATS))
            raise Error(
                f"values must be one of ml_dtypes' {known}, not {self.dtype}: "
                "BlockScaled.quantize takes other numbers"
            )
        fitting = [format for format in formats if format.scale_format.dtype == self.scales.dtype]
        if not fitting:
            known = " or ".join(dict.fromkeys(x.scale_format.dtype.name for x in formats))
            raise Error(
                f"the scales of {self.dtype} values must be {known}, not {self.scales.dtype}: "
                "pass bit patterns with view, and numbers with astype"
            )
        before, (k, *after), choices = self.shape[: self.axis], self.shape[self.axis :], []
        for format in fitting:
            shape = (*before, -(-k // format.block_length), *after)
            if self.scales.shape == shape:
                return format
            choices.append(f"{shape} for blocks of {format.block_length}")
        raise Error(
            f"values of shape {self.shape} with blocks along axis {self.axis} need scales of shape "
            f"{' or '.join(choices)}, not {self.scales.shape}"
        )


def from_scaled_patterns(rows: np.ndarray, format: Format) -> BlockScaled:
    """The inverse of `patterns`, for blocks along the last axis."""
    scales, values = (part.astype(np.uint8) for part in np.divmod(rows, 1 << SCALE_SHIFT))
    scales = scales[..., :: format.block_length].view(format.scale_format.dtype)
    return BlockScaled(values.view(format.dtype), scales)


def tensor_gain(a: BlockScaled, b: BlockScaled) -> np.float32 | None:
    """What multiplies the sums of a @ b, if either has a `tensor_scale`."""
    if a.tensor_scale is None and b.tensor_scale is None:
        return None
    with np.errstate(over="ignore", under="ignore"):
        return np.float32(a.tensor_scale or 1) * np.float32(b.tensor_scale or 1)


def scaled_pair(operands: Mapping[str, tuple[Any, int]]) -> tuple[BlockScaled, BlockScaled]:
    """The two factors of a GEMM, each given by its name with its axis k, of which at least one is
    `BlockScaled`. The other may be a plain array of FP8, FP6 or FP4, whose scales are then 1.
    """
    known = next(x.format for x, _ in operands.values() if isinstance(x, BlockScaled))
    pair = []
    for name, (x, axis) in operands.items():
        x = x if isinstance(x, BlockScaled) else _with_unit_scales(name, x, axis, known)
        if x.axis != (axis := max(axis, -x.ndim) % x.ndim):
            raise Error(
                f"{name} has its blocks along axis {x.axis}, but they must run along k, which is "
                f"its axis {axis}: quantize it with axis={axis}"
            )
        pair.append(x)
    (first, second), (a, b) = operands, pair
    if not can_multiply(a.format, b.format):
        raise Error(
            f"{first} is {a.format} and {second} is {b.format}, whose scales differ in type or "
            "in the length of their blocks: quantize both to one format"
        )
    return a, b


def _with_unit_scales(name: str, x: Any, axis: int, other: Format) -> BlockScaled:
    like = other if getattr(x, "dtype", None) == E2M1.dtype else MXFP4
    is_narrow = isinstance(x, np.ndarray) and any(x.dtype == f.dtype for f in SCALED_FORMATS)
    if not is_narrow or like.block_scale != other.block_scale or not x.ndim:
        kind = x.dtype if isinstance(x, np.ndarray) else f"a {type(x).__name__}"
        raise Error(
            f"{name} is {kind}, which does not mix with {other}: "
            f"pass wc.BlockScaled.quantize({name}, {other.name!r}, axis={axis})"
        )
    axis, shape = max(axis, -x.ndim), list(x.shape)
    shape[axis] = -(-shape[axis] // like.block_length)
    return BlockScaled(x, np.ones(shape, like.scale_format.dtype), axis)


def _checked_axis(name: str, array: np.ndarray, axis: Any) -> int:
    if not array.ndim:
        raise Error(f"{name} must have at least one axis, and is a scalar")
    return whole_number("axis", axis, -array.ndim, array.ndim - 1) % array.ndim


def _checked_tensor_scale(value: Any) -> np.float32 | None:
    if value is None:
        return None
    given = host_array("tensor_scale", value)
    is_number = given.size == 1 and given.dtype.kind not in "bc"
    if not (
        is_number and float(_FLOAT32.smallest_subnormal) <= given.item() <= float(_FLOAT32.max)
    ):
        raise Error(f"tensor_scale must be one positive, finite float32, not {value!r}")
    return np.float32(given.item())


def _scales_for(peaks: np.ndarray, to: Format) -> np.ndarray:
    if to.scale_format != UE8M0:
        return _rounded(peaks / to.largest, to.scale_format)
    exponents = np.frexp(peaks)[1] - math.frexp(to.largest)[1]
    scales = np.ldexp(1.0, exponents.clip(UE8M0.lowest_exponent, UE8M0.bias))
    return np.where(peaks == 0, 2.0**UE8M0.lowest_exponent, scales)


def _rounded(x: np.ndarray, format: Format) -> np.ndarray:
    """To nearest even, with saturation. ml_dtypes would round twice, and overflow."""
    x = x.clip(-format.largest, format.largest)
    shift = format.fraction_bits - np.maximum(np.frexp(x)[1] - 1, format.lowest_exponent)
    return np.ldexp(np.rint(np.ldexp(x, shift)), -shift)


def _as_scales(x: np.ndarray, format: Format) -> np.ndarray:
    """Values that the format holds, in its type."""
    if format != UE8M0:
        return x.astype(format.dtype)
    fields = np.where(np.isnan(x), format.nan, np.frexp(x)[1] - 1 + format.bias)
    return fields.astype(np.uint8).view(format.dtype)
