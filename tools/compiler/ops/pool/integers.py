"""Pooling of integers, on the integer lanes."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.lowering.axes import at, cut, equal_runs, tile_counts, tile_sizes
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES
from weftcore.compiler.backend.lowering.dma import DmaPlan, needs_of, with_shape
from weftcore.compiler.backend.lowering.patches import Patch, Patches, Reach
from weftcore.compiler.backend.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir.shard import Box
from weftcore.golden.operators.images import taps_along
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.window import Window

if TYPE_CHECKING:
    from weftcore.compiler.ops.pool import AveragePool


class _PoolPlan(NamedTuple):
    """`tile` is (height, width, channels), and `taps` the part of the window taken at once."""

    cycles: float
    tile: tuple[int, int, int]
    taps: tuple[int, int]
    input: Patches
    output: DmaPlan
    needs: dict[str, Need]


def pool(
    workspace: Workspace, window: Window, x: View, y: View, average: "AveragePool | None" = None
) -> None:
    """The maximum, or else the `average`. `x` and `y` are [batch, channel, h, w]."""
    x, y = x.transpose(0, 2, 3, 1), y.transpose(0, 2, 3, 1)
    plan = _plan(workspace, window, x, y)
    workspace.divide(plan.needs, first=(plan.input.dma.first_pool,))
    tiles = list(itertools.product(*map(cut, y.shape[1:], plan.tile)))
    of_all_images = itertools.product(range(y.shape[0]), tiles)
    for image, tile in workspace.within_limit(of_all_images, y.shape[0] * len(tiles)):
        target = y[(image, *at(*tile))]
        result = plan.output.reserve(workspace, target.shape)
        windows = partial(_windows, workspace, plan, x[image], tile)
        if average is None:
            workspace.program.vector(result, windows("max", np.iinfo(x.dtype).min), reduce="max")
        else:
            _average(workspace, average, result, windows("sum", average.input_zero), x, tile)
        plan.output.send(workspace, target, result)


def _plan(workspace: Workspace, window: Window, x: View, y: View) -> _PoolPlan:
    down, across = (tile_sizes(size, most=MOST_COUNT) for size in window.kernel)
    for taps in [(part, across[0]) for part in down] + [(1, part) for part in across[1:]]:
        plans = _plans(workspace, window, x, y, taps)
        best = min(plans, key=lambda plan: plan.cycles, default=None)
        if best is not None:
            return best
    raise AssertionError("every configuration has room for the smallest tile")


def _plans(
    workspace: Workspace, window: Window, x: View, y: View, taps: Any
) -> Iterator[_PoolPlan]:
    config = workspace.config
    heights, widths = ([*tile_sizes(size, most=MOST_COUNT)[::2], 1] for size in y.shape[1:3])
    depths = tile_sizes(y.shape[3], config.byte_lanes, most=MOST_COUNT)
    for tile in itertools.product(heights, widths, depths):
        if math.prod(tile) > workspace.room // 4:
            continue
        reaches = Reach(range(tile[0]), range(taps[0])), Reach(range(tile[1]), range(taps[1]))
        patches = Patches(config, Patch(window, x[0], reaches, range(tile[2])))
        output = DmaPlan(config, "output", with_shape(y[0], tile), (0, 1, 2))
        needs = needs_of(patches.dma, output)
        if taps != window.kernel:
            # Three int32 for each output: see `_windows`.
            needs["partial"] = Need(3 * 4 * math.prod(tile), slots=1)
        if footprint(config, needs) > workspace.room:
            continue
        tiles = math.prod(tile_counts(y.shape, (1, *tile)))
        lanes = tile[0] * tile[1] * math.prod(taps) * -(-tile[2] // config.byte_lanes)
        vector = lanes + VECTOR_COMMAND_CYCLES + patches.dma.vector_cycles + output.vector_cycles
        memory, ways = workspace.memory, map(workspace.bus_cycles, (patches.work, output.work))
        bus = memory.both_ways(*ways) + memory.refill
        yield _PoolPlan(
            tiles * max(vector, bus) + min(vector, bus), tile, taps, patches, output, needs
        )


def _average(
    workspace: Workspace, layer: "AveragePool", result: Local, windows: Local, x: View, tile: Box
) -> None:
    """One command for each rectangle of outputs whose windows count the same number of taps."""
    window = layer.window
    bias = int(np.int64(-layer.input_zero * math.prod(window.kernel)).astype(np.int32))
    runs = (
        equal_runs(taps_along(window, layer.counted_padding, axis, x.shape[1 + axis], tile[axis]))
        for axis in (0, 1)
    )
    for (down, height), (across, width) in itertools.product(*runs):
        place, mean = (down, across), mean_of(layer, height * width)
        workspace.program.vector(result[place], windows[place], bias=bias, requantize=mean)


def mean_of(layer: "AveragePool", taps: int) -> Requantization:
    """For a sum in which so many taps count."""
    whole = layer.requantization
    assert whole is not None
    # A scale too small for a float32 rounds every sum to 0, as the smallest one does.
    scale = whole.scale / np.float32(max(taps, 1))
    return replace(whole, scale=np.maximum(scale, np.finfo(np.float32).smallest_subnormal))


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
