"""Weights that stay packed in memory: their layout, and the commands that multiply by them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel import checks
from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.matrix import row_loops
from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local, is_run
from weftcore.golden.mma.packing import pack
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.commands import Element, Mma, Scales, packed_vector_bytes
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import (
    EXPANDED_FORMATS,
    FP16,
    SCALE_FORMATS,
    WEIGHT_FORMATS,
    Format,
)


@dataclass(frozen=True)
class PackedLayout:
    """How weights of 4 or 8 bits lie in memory, with a scale for each `block` along k.

    A record has the weights of `cols` output channels in one block: their tiles, then their scales,
    and then their zero points if `zero_point` is None. A weight is (value - zero point) * scale.
    """

    config: Config
    dtype: Any
    block: int = 32
    scale_dtype: Any = np.float16
    zero_point: int | None = 0

    def __post_init__(self) -> None:
        config, block = Config.resolve(self.config), whole_number("block", self.block)
        types = {key: checks.element_type(getattr(self, key)) for key in ("dtype", "scale_dtype")}
        vars(self).update(config=config, block=block, **types)
        _format_of("scale_dtype", self.scale_dtype, SCALE_FORMATS)
        if self.format.family not in config.weight_formats:
            raise Error(
                f"{config} cannot expand {self.format} weights: "
                f"add {self.format.family!r} to weight_formats, or take the preset 'llm'"
            )
        if block < 1 or block % config.rows:
            raise Error(f"block must be a multiple of rows = {config.rows}, not {block}")
        if self.zero_point is not None:
            limits = ml_dtypes.iinfo(self.dtype)
            zero = whole_number("zero_point", self.zero_point, int(limits.min), int(limits.max))
            vars(self).update(zero_point=zero)

    @property
    def format(self) -> Format:
        """Of the weights, and of their zero points."""
        return _format_of("dtype", self.dtype, WEIGHT_FORMATS)

    @property
    def vector_bytes(self) -> int:
        """Of one channel's weights in a tile."""
        return packed_vector_bytes(self.config, self.format)

    @property
    def tile_bytes(self) -> int:
        """Of `cols` weight vectors, side by side."""
        return self.config.cols * self.vector_bytes

    @property
    def scales_offset(self) -> int:
        """Where a record's scales start."""
        return self.block // self.config.rows * self.tile_bytes

    @property
    def zeros_offset(self) -> int:
        """Where a record's zero points start, if it has any."""
        return self.scales_offset + self.config.cols * self.scale_dtype.itemsize

    @property
    def record_bytes(self) -> int:
        """The size of a record."""
        has_zeros = self.zero_point is None
        return self.zeros_offset + has_zeros * self.format.packed_bytes(self.config.cols)

    def pack(
        self, values: NDArray[Any], scales: NDArray[Any], zero_points: NDArray[Any] | None = None
    ) -> NDArray[np.uint8]:
        """The records [⌈n / cols⌉, blocks, record_bytes] of `values` [n, k].

        `scales` and `zero_points` are [n, blocks], where there are ⌈k / block⌉ blocks.
        """
        _check_array("values", values, self.dtype)
        (n, k), rows, cols = values.shape, self.config.rows, self.config.cols
        shape = groups, blocks = -(-n // cols), -(-k // self.block)
        _check_array("scales", scales, self.scale_dtype, (n, blocks))

        def by_record(array: NDArray[Any], length: int) -> NDArray[Any]:
            """[group, block, column, k], as bit patterns."""
            whole = np.zeros((groups * cols, blocks * length), f"u{array.itemsize}")
            whole[:n, : array.shape[1]] = array.view(whole.dtype)
            if array.dtype == self.dtype:
                whole &= (1 << self.format.bits) - 1
            return whole.reshape(groups, cols, blocks, length).swapaxes(1, 2)

        tiles = by_record(values, self.block).reshape(*shape, cols, -1, rows).swapaxes(2, 3)
        parts = [
            pack(tiles, self.format.bits).reshape(*shape, -1),
            pack(by_record(scales, 1)[..., 0], 8 * scales.itemsize),
        ]
        if zero_points is None and self.zero_point is None:
            raise Error("the layout has zero_point=None, so give a zero point for each scale")
        if zero_points is not None:
            if self.zero_point is not None:
                raise Error("zero_points need a layout with zero_point=None")
            _check_array("zero_points", zero_points, self.dtype, (n, blocks))
            parts.append(pack(by_record(zero_points, 1)[..., 0], self.format.bits))
        return np.concatenate(parts, axis=-1)

    def weights(self, records: Local, n: int | None = None) -> "PackedWeights":
        """Records in the scratchpad, for `Program.matrix`. Only the first `n` channels count."""
        checks.local(self.config, "the records", records)
        is_whole = records.ndim == 3 and records.shape[-1] == self.record_bytes
        if not (is_whole and records.dtype == np.uint8 and is_run(records, -1)):
            raise Error(
                f"the records must be uint8 of shape [n / cols, k / block, {self.record_bytes}], "
                f"with their bytes side by side, not {records.dtype} of shape {records.shape}"
            )
        most = records.shape[0] * self.config.cols
        n = most if n is None else whole_number("n", n, most - self.config.cols + 1, most)
        return PackedWeights(self, records, n)


@dataclass(frozen=True)
class PackedWeights:
    """The operand that `PackedLayout.weights` gives."""

    layout: PackedLayout
    records: Local
    channels: int

    def checked_sums(self, engine: Engine, rows: Local, at: int) -> AccumulatorView:
        block, blocks, config = self.layout.block, self.records.shape[1], self.layout.config
        if (config.rows, config.cols) != (engine.config.rows, engine.config.cols) or (
            self.layout.format.family not in engine.config.weight_formats
        ):
            raise Error(f"the weights are packed for {config}, not for {engine.config}")
        if engine.mode.b not in EXPANDED_FORMATS or engine.mode.sparse:
            raise Error(
                f"packed weights are dense, and multiply rows of float16 or bfloat16, "
                f"but this matmul is {engine.mode}"
            )
        if rows.ndim == 0 or -(-rows.shape[-1] // block) != blocks:
            raise Error(f"rows of shape {rows.shape} do not fit {blocks} blocks of {block} weights")
        if not is_run(rows, -1):
            raise Error("for the MMA unit, rows must lie side by side along k")
        return checks.sums(engine, at, (*rows.shape[:-1], self.channels))

    def setup(self) -> Scales:
        layout, has_zeros = self.layout, self.layout.zero_point is None
        return Scales(
            scales=layout.scales_offset,
            strides=(self.records.strides[0], 0, self.records.strides[1], 0),
            zeros=has_zeros * (layout.zeros_offset - layout.scales_offset),
            scale_type=Element(_format_of("scale_dtype", layout.scale_dtype, SCALE_FORMATS).code),
            zero=(layout.zero_point or 0) % 256,
            column_zeros=int(has_zeros),
        )

    def matmuls(
        self, engine: Engine, sums: AccumulatorView, rows: Local, accumulate: bool
    ) -> Iterator[Mma]:
        """One command for the whole blocks along k, and one for what is left."""
        layout, (groups, *_), size = self.layout, self.records.shape, rows.dtype.itemsize
        (by_group, by_block, _), line = self.records.strides, engine.vector_bytes
        m1, m0 = row_loops(rows, rows.ndim - 1)
        whole, rest = divmod(rows.shape[-1], layout.block)
        for first, blocks, terms in ((0, whole, layout.block), (whole, 1, rest)):
            if not blocks * terms:
                continue
            yield Mma(
                input=rows.address + first * layout.block * size,
                weights=self.records.address + first * by_block,
                accumulator=sums.row,
                counts=(groups, 1, blocks, -(-terms * size // line), m1.trips, m0.trips),
                input_strides=(0, 0, layout.block * size, line, *m1.strides, *m0.strides),
                weight_strides=(by_group, 0, by_block, layout.tile_bytes),
                depth=(terms * size - 1) % line + 1,
                width=(self.channels - 1) % engine.columns + 1,
                input_type=Element(engine.mode.b.code),
                weight_type=Element(layout.format.code),
                accumulate=int(accumulate or first > 0),
                half_sums=int(engine.mode.accumulator == FP16),
            )


def _format_of(name: str, dtype: np.dtype[Any], formats: tuple[Format, ...]) -> Format:
    for format in formats:
        if format.dtype == dtype:
            return format
    raise Error(f"{name} must be one of {', '.join(x.dtype.name for x in formats)}, not {dtype}")


def _check_array(name: str, array: Any, dtype: Any, shape: tuple[int, int] | None = None) -> None:
    if not isinstance(array, np.ndarray):
        raise Error(f"{name} must be a numpy array, not {type(array).__name__}")
    if (
        array.dtype != dtype
        or array.ndim != 2
        or not array.size
        or shape not in (None, array.shape)
    ):
        raise Error(
            f"{name} must be {dtype} of shape {shape or '(n, k)'}, "
            f"not {array.dtype} of shape {array.shape}"
        )
