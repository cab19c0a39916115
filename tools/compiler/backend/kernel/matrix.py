"""The commands of the matrix queue."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.loops import (
    MOST_COUNT,
    Loop,
    at_least,
    loops_over,
    merged,
    nests,
)
from weftcore.compiler.backend.kernel.operands import AccumulatorView, is_run
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.commands import Element, Matrix, Mma, Product, Seed
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FP16, is_packed

NO_ZERO_POINTS = "the MMA unit has no zero points; the array of 'int8' and 'full' has"


def reduction_loops(engine: Engine, rows: View, weights: View) -> tuple[list[Loop], Loop]:
    """The loops over k: those from tile to tile, and the one along a row.

    Axes that continue each other in both operands merge, which packs k across them.
    """
    first, size = rows.ndim - (weights.ndim - 1), rows.dtype.itemsize
    along_k = replace(rows, shape=rows.shape[first:], strides=rows.strides[first:])
    axes = range(along_k.ndim) if engine.keeps_order else along_k.order
    loops = loops_over((along_k, weights), axes)
    if engine.mode.sparse or engine.mode.is_scaled:
        return merged(loops[:-1]), Loop(loops[-1].trips, (size, size))
    loops = merged(loops)
    if loops and loops[-1].strides[0] == size:
        return loops[:-1], loops[-1]
    return loops, Loop(1, (size, size))


def matmuls(
    engine: Engine,
    sums: AccumulatorView,
    rows: View,
    weights: View,
    accumulate: bool,
    zero_points: tuple[int, int | View],
) -> Iterator[Product]:
    outer, along = reduction_loops(engine, rows, weights)
    *lines, m1, m0 = _row_loops(rows, len(sums.shape) - 1)
    if engine.on_mma:
        template = _on_mma(engine, rows, weights, along, zero_points)
    else:
        template = _on_array(rows, weights, along, zero_points)
    template = replace(
        template,
        depth=engine.last_depth(along.trips * rows.dtype.itemsize),
        input_type=Element(engine.mode.b.code),
        weight_type=Element(engine.mode.a.code),
    )
    k0 = Loop(-(-along.trips // engine.vector_elements), (0, 0))
    if k0.trips > 1:
        line = engine.weight_elements(engine.vector_elements)
        k0 = Loop(k0.trips, (engine.vector_bytes, line * along.strides[1]))

    # A command holds the zero points of one block of columns. It has two loops over rows, and its
    # blocks follow each other in the accumulators.
    columns, zeros = weights.shape[-1], zero_points[1]
    step = engine.columns if isinstance(zeros, View) or lines else columns
    starts = enumerate(_addresses(rows.address, lines))
    for column, (line, address) in itertools.product(range(0, columns, step), starts):
        count = min(step, columns - column)
        blocks = -(-count // engine.columns)
        block_stride = engine.columns * weights.strides[-1] * (blocks > 1)
        start = address, weights.address + column * weights.strides[-1]
        row = sums.row + column // engine.columns * sums.block_rows + line * m1.trips * m0.trips
        own: dict[str, Any] = {"zeros": zeros.address + column} if isinstance(zeros, View) else {}
        for number, nest in enumerate(nests(outer, 2, start)):
            yield replace(
                template,
                input=nest.offsets[0],
                weights=nest.offsets[1],
                accumulator=row,
                counts=(blocks, *nest.counts, k0.trips, m1.trips, m0.trips),
                input_strides=(0, *nest.strides[0], k0.strides[0], *m1.strides, *m0.strides),
                weight_strides=(block_stride, *nest.strides[1], k0.strides[1]),
                width=(count - 1) % engine.columns + 1,
                accumulate=int(accumulate or number > 0),
                **own,
            )


def seed(config: Config, sums: AccumulatorView, source: View) -> Seed:
    if not is_run(source, -1):
        raise Error("the values to preload must lie side by side along their last axis")
    (m1, m0), size = row_loops(source, source.ndim - 1), min(source.dtype.itemsize, 4)
    words = sums.as_words().shape[-1]
    return Seed(
        source=source.address,
        accumulator=sums.row,
        counts=(-(-words // config.cols), m1.trips, m0.trips),
        strides=(config.cols * size, *m1.strides, *m0.strides),
        width=(words - 1) % config.cols + 1,
        half_sums=int(size == 2),
    )


def row_loops(view: View, axes: int) -> list[Loop]:
    if len(loops := _row_loops(view, axes)) > 2:
        raise Error(f"the rows take {len(loops)} loops, and a command has two for them")
    return loops


def _row_loops(view: View, axes: int) -> list[Loop]:
    return at_least(2, merged(loops_over([view], range(axes)), MOST_COUNT), 1)


def _addresses(start: int, loops: list[Loop]) -> Iterator[int]:
    offsets = ([trip * loop.strides[0] for trip in range(loop.trips)] for loop in loops)
    return (start + sum(point) for point in itertools.product(*offsets))


def _on_mma(engine: Engine, rows: View, weights: View, along: Loop, zero_points: Any) -> Product:
    if any(isinstance(zero, View) or zero != 0 for zero in zero_points):
        raise Error(NO_ZERO_POINTS)
    are_runs = is_run(rows, -1) and is_run(weights, -2)
    if along.strides[1] != weights.dtype.itemsize or (engine.keeps_order and not are_runs):
        raise Error("for the MMA unit, rows and weights must both lie side by side along k")
    return Mma(
        pitch=weights.strides[-1],
        half_sums=int(engine.mode.accumulator == FP16),
        saturate=int(engine.mode.saturate),
        sparse=int(engine.mode.sparse),
    )


def _on_array(rows: View, weights: View, along: Loop, zero_points: Any) -> Product:
    transposed, (input_zero, weight_zero) = not is_run(weights, -1), zero_points
    if transposed and along.strides[1] != 1:
        raise Error("weights must lie side by side along n, or along k as the rows do")
    has_column_zeros = isinstance(weight_zero, View)
    if has_column_zeros and is_packed(weights.dtype):
        raise Error(f"{weights.dtype} has no zero points")
    return Matrix(
        pitch=weights.strides[-1] if transposed else along.strides[1],
        input_zero=as_byte(input_zero, rows),
        weight_zero=0 if has_column_zeros else as_byte(weight_zero, weights),
        column_zeros=int(has_column_zeros),
        transposed=int(transposed),
    )


def as_byte(zero_point: int, operand: View) -> int:
    limits = None if is_packed(operand.dtype) else np.iinfo(operand.dtype)
    low, high = (limits.min, limits.max) if limits else (0, 0)
    if not isinstance(zero_point, int | np.integer) or not low <= zero_point <= high:
        raise Error(f"a zero point of {operand.dtype} is from {low} to {high}, not {zero_point!r}")
    return int(zero_point) % 256
