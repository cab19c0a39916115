"""Pooling of integers, on the integer lanes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.lowering.axes import (
    at,
    cut,
    equal_runs,
    image_tiles,
    tile_counts,
    tile_sizes,
)
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES
from weftcore.compiler.backend.lowering.dma import DmaPlan, first_images, needs_of, with_shape
from weftcore.compiler.backend.lowering.patches import Patch, Patches, Reach
from weftcore.compiler.backend.lowering.pooling import Pooling
from weftcore.compiler.backend.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.backend.placement import CHANNELS_LAST
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir.shard import Box
from weftcore.golden.operators.images import taps_along


class _PoolPlan(NamedTuple):
    """`tile` is (height, width, channels) of so many `images`, and `taps` the part of the window
    taken at once.
    """

    cycles: float
    images: int
    tile: tuple[int, int, int]
    taps: tuple[int, int]
    input: Patches
    output: DmaPlan
    needs: dict[str, Need]


def planned_cycles(workspace: Workspace, pooling: Pooling, x: View, y: View) -> float:
    return _plan(workspace, pooling, *(view.transpose(*CHANNELS_LAST) for view in (x, y))).cycles


def pool(workspace: Workspace, pooling: Pooling, x: View, y: View) -> None:
    """`x` and `y` are [batch, channel, h, w]."""
    x, y = x.transpose(*CHANNELS_LAST), y.transpose(*CHANNELS_LAST)
    plan = _plan(workspace, pooling, x, y)
    workspace.divide(plan.needs, first=(plan.input.dma.first_pool,))
    images = image_tiles(y.shape[0], plan.images)
    tiles = list(itertools.product(*map(cut, y.shape[1:], plan.tile)))
    of_all_images = itertools.product(images, tiles)
    for image, tile in workspace.within_limit(of_all_images, len(images) * len(tiles)):
        target = y[(image, *at(*tile))]
        is_on_chip = isinstance(target, Local)
        result = target if is_on_chip else plan.output.reserve(workspace, target.shape)
        windows = partial(_windows, workspace, plan, x[image], tile)
        if pooling.requantization is None:
            workspace.program.vector(result, windows("max", np.iinfo(x.dtype).min), reduce="max")
        else:
            _average(workspace, pooling, result, windows("sum", pooling.input_zero), x, tile)
        plan.output.send(workspace, target, result)


def _plan(workspace: Workspace, pooling: Pooling, x: View, y: View) -> _PoolPlan:
    window = pooling.window
    down, across = (tile_sizes(size, most=MOST_COUNT) for size in window.kernel)
    for taps in [(part, across[0]) for part in down] + [(1, part) for part in across[1:]]:
        plans = _plans(workspace, pooling, x, y, taps)
        best = min(plans, key=lambda plan: plan.cycles, default=None)
        if best is not None:
            return best
    raise AssertionError("every configuration has room for the smallest tile")


def _plans(
    workspace: Workspace, pooling: Pooling, x: View, y: View, taps: Any
) -> Iterator[_PoolPlan]:
    config, window = workspace.config, pooling.window
    heights, widths = ([*tile_sizes(size, most=MOST_COUNT)[::2], 1] for size in y.shape[1:3])
    depths = tile_sizes(y.shape[3], config.byte_lanes, most=MOST_COUNT)
    shapes = [(1, tile) for tile in itertools.product(heights, widths, depths)]
    if taps == window.kernel:
        shapes += [(n, shapes[0][1]) for n in tile_sizes(y.shape[0], most=MOST_COUNT) if n > 1]
    for images, tile in shapes:
        if images * math.prod(tile) > workspace.room // 4:
            continue
        reaches = Reach(range(tile[0]), range(taps[0])), Reach(range(tile[1]), range(taps[1]))
        patch = Patch(window, first_images(x, images), reaches, range(tile[2]))
        patches, result = Patches(config, patch), first_images(y, images)
        result = with_shape(result, (*patch.images, *tile))
        output = DmaPlan(config, "output", result, patch.behind_images(0, 1, 2))
        needs = needs_of(patches.dma, output)
        # For each row of outputs.
        reads, columns = tile[1] * math.prod(taps), patches.dma.tile.shape[-2]
        in_two_passes = columns * taps[0] + tile[1] * taps[1]
        if taps == window.kernel and pooling.requantization is None and in_two_passes < reads:
            size = images * tile[0] * columns * tile[2] * x.dtype.itemsize
            needs["columns"], reads = Need(size, slots=1), in_two_passes
        if taps != window.kernel:
            # Three int32 for each output: see `_windows`.
            needs["partial"] = Need(3 * 4 * math.prod(tile), slots=1)
        if footprint(config, needs) > workspace.room:
            continue
        tiles = math.prod(tile_counts(y.shape, (images, *tile)))
        lanes = images * tile[0] * reads * -(-tile[2] // config.byte_lanes)
        vector = lanes + VECTOR_COMMAND_CYCLES + patches.dma.vector_cycles + output.vector_cycles
        memory, ways = workspace.memory, map(workspace.bus_cycles, (patches.work, output.work))
        bus = memory.both_ways(*ways) + memory.refill
        cycles = tiles * max(vector, bus) + min(vector, bus)
        yield _PoolPlan(cycles, images, tile, taps, patches, output, needs)


def _average(
    workspace: Workspace, pooling: Pooling, result: Local, windows: Local, x: View, tile: Box
) -> None:
    """One command for each rectangle of outputs whose windows count the same number of taps."""
    window, counted = pooling.window, pooling.counted_padding
    bias = pooling.bias(math.prod(window.kernel))
    runs = (
        equal_runs(taps_along(window, counted, axis, x.shape[1 + axis], tile[axis]))
        for axis in (0, 1)
    )
    for (down, height), (across, width) in itertools.product(*runs):
        place = *[slice(None)] * (result.ndim - 3), down, across
        mean = pooling.mean(height * width)
        workspace.program.vector(result[place], windows[place], bias=bias, requantize=mean)


def _column_maxima(workspace: Workspace, windows: Local) -> Local:
    """Windows that overlap share the maxima of their columns. Gives each window's row of those."""
    *rows, width, down, across, channels = windows.shape
    *row_strides, per_output, per_row, per_tap, per_channel = windows.strides
    step = math.gcd(per_output, per_tap)
    columns = ((width - 1) * per_output + (across - 1) * per_tap) // step + 1
    maxima = workspace.buffer("columns", (*rows, columns, channels), windows.dtype)
    shape, strides = (*rows, columns, down, channels), (*row_strides, step, per_row, per_channel)
    workspace.program.vector(maxima, replace(windows, shape=shape, strides=strides), reduce="max")
    *row_strides, column, per_channel = maxima.strides
    strides = *row_strides, per_output // step * column, per_tap // step * column, per_channel
    return replace(maxima, shape=(*rows, width, across, channels), strides=strides)


def _windows(
    workspace: Workspace, plan: _PoolPlan, image: View, tile: Box, how: str, padding: int
) -> Local:
    """The taps of each output; or, for a window too large for that, what they reduce to."""
    program, window, (rows, columns, channels) = workspace.program, plan.input.largest.window, tile
    patches = (
        Patch(window, image, (Reach(rows, down), Reach(columns, across)), channels)
        for down, across in itertools.product(*map(cut, window.kernel, plan.taps))
    )
    fetches = (plan.input.fetch(workspace, patch, padding) for patch in patches)
    if "columns" in plan.needs:
        return _column_maxima(workspace, next(fetches))
    if "partial" not in plan.needs:
        return next(fetches)
    # The newest part is in the middle. It joins the total on one side, into the other side.
    shape = len(rows), len(columns), 3, len(channels)
    totals = workspace.buffer("partial", shape, np.int32, (2, 0, 1, 3))
    program.vector(totals[:, :, 0], next(fetches), reduce=how)
    for taps in fetches:
        program.vector(totals[:, :, 1], taps, reduce=how)
        program.vector(totals[:, :, 2], totals[:, :, :2], reduce=how)
        totals = totals[:, :, ::-1]
    return totals[:, :, :1]
