"""Pooling of a contraction's result on the integer lanes, as each of its tiles is drained."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from weftcore.compiler.backend.kernel.operands import Local, whole_words
from weftcore.compiler.backend.kernel.vectors import channel_groups
from weftcore.compiler.backend.lowering.axes import at, cut, equal_runs, tile_counts, tile_sizes
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES
from weftcore.compiler.backend.lowering.dma import DmaPlan
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.view import View
from weftcore.golden.operators.images import tap_places, taps_along
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.window import NO_PADDING, Padding, Window

_WIDTHS_TRIED = 3


@dataclass(frozen=True)
class Pooling:
    """The maximum of each window; or with a `requantization`, the mean that `AveragePool` is."""

    window: Window
    requantization: Requantization | None = None
    input_zero: int = 0
    counted_padding: Padding = NO_PADDING

    def mean(self, taps: int) -> Requantization:
        """For a sum in which so many taps count."""
        whole = self.requantization
        assert whole is not None
        # A scale too small for a float32 rounds every sum to 0, as the smallest one does.
        scale = whole.scale / np.float32(max(taps, 1))
        return replace(whole, scale=np.maximum(scale, np.finfo(np.float32).smallest_subnormal))

    def bias(self, taps: int) -> int:
        """What takes the zero point off a sum of so many taps. It wraps, as the sum does."""
        return int(np.int64(-self.input_zero * taps).astype(np.int32))


class AlikeWindows(NamedTuple):
    """Neighbouring `outputs` whose windows have the same `taps` in the image, and as many
    `counted` ones. The first of those taps of the first output is at `start`.
    """

    outputs: slice
    start: int
    taps: int
    counted: int


@lru_cache(maxsize=1 << 12)
def alike_windows(
    window: Window, axis: int, size: int, outputs: range, counted: Padding = NO_PADDING
) -> tuple[AlikeWindows, ...]:
    """Windows are cut off at the border, so that the image needs no padding."""
    places = tap_places(window, axis, outputs)
    inside = ((places >= 0) & (places < size)).tolist()
    kinds = zip(inside, taps_along(window, counted, axis, size, outputs), strict=True)
    return tuple(
        AlikeWindows(own, int(places[own.start, np.argmax(taps)]), sum(taps), count)
        for own, (taps, count) in equal_runs(kinds)
    )


class _Part(NamedTuple):
    """The `outputs` whose windows end in a part of an axis, and how many positions before that
    part they, or later outputs, still read.
    """

    outputs: range
    carried: int


@lru_cache(maxsize=1 << 10)
def _parts(window: Window, axis: int, size: int, tile: int) -> dict[range, _Part]:
    count = (size + sum(window.padding[axis]) - window.span(axis)) // window.stride[axis] + 1
    firsts, lasts = tap_places(window, axis, range(count))[:, [0, -1]].clip(0, size - 1).T.tolist()

    def part(own: range) -> _Part:
        start, stop = (bisect_left(lasts, edge) for edge in (own.start, own.stop))
        carried = own.start - firsts[start] if start < count else 0
        return _Part(range(start, stop), max(carried, 0))

    return {own: part(own) for own in cut(size, tile)}


class _AxisWork(NamedTuple):
    """The most that a part of an axis has of the first two, and the means of the others."""

    outputs: int
    carried: int
    taps: float
    has_outputs: float
    commands: float


@lru_cache(maxsize=1 << 10)
def _axis_work(window: Window, axis: int, size: int, tile: int) -> _AxisWork:
    parts = _parts(window, axis, size, tile).values()
    whole = alike_windows(window, axis, size, range(max(part.outputs.stop for part in parts)))
    taps = sum((own.outputs.stop - own.outputs.start) * own.taps for own in whole)
    has_outputs = fmean(bool(part.outputs) for part in parts)
    return _AxisWork(
        max(len(part.outputs) for part in parts),
        max(part.carried for part in parts),
        taps / len(parts),
        has_outputs,
        has_outputs + (len(whole) - 1) / len(parts),
    )


@dataclass(frozen=True)
class BandPlan:
    """A tile is drained into a band: a buffer with room above it for the `carried` rows, which
    windows share with earlier tiles. So no row is computed twice. No window may straddle two tiles
    of one row.

    `tile` is (height, width, outputs), and `pooled` the shape of the most that it completes.
    In the `unpooled_share` of the tiles no window ends, and `cycles` is the mean over all.
    """

    tile: tuple[int, ...]
    pooled: tuple[int, ...]
    carried: int
    bands: Need
    cycles: float
    unpooled_share: float

    @property
    def need(self) -> Need:
        """As one buffer, since the bands must take turns even without double buffering."""
        return Need(self.bands.size * self.bands.slots, slots=1)


@dataclass(frozen=True)
class PooledResult:
    """`target` is the `pooling` of `source`. Both are [group, image, h, w, channel], but the
    source may have several neighbouring pixels as the channels of one.
    """

    pooling: Pooling
    source: View
    target: View

    @property
    def pixels(self) -> int:
        return self.source.shape[-1] // self.target.shape[-1]

    @property
    def size(self) -> tuple[int, int]:
        return self.source.shape[2], self.source.shape[3] * self.pixels

    def pixel_tiles(self, most: int) -> list[tuple[int, int]]:
        """The shapes worth trying of at most so many of the source's pixels."""
        window, (height, width) = self.pooling.window, self.source.shape[2:4]
        unit = math.lcm(window.stride[1], self.pixels) // self.pixels
        widths = [
            own
            for own in tile_sizes(width, unit, most)
            if not _axis_work(window, 1, self.size[1], own * self.pixels).carried
        ]
        return [
            (rows, own)
            for own in dict.fromkeys(widths[:_WIDTHS_TRIED] + widths[-1:])
            for rows in tile_sizes(height, window.stride[0], most // own)
        ]

    def plan(self, config: Config, shape: tuple[int, ...]) -> BandPlan:
        """For tiles of the source of this shape, which may start with a number of images."""
        *images, height, width, outputs = shape
        window, channels = self.pooling.window, outputs // self.pixels
        down = _axis_work(window, 0, self.size[0], height)
        across = _axis_work(window, 1, self.size[1], width * self.pixels)
        reads = down.taps * across.taps * channel_groups(channels, config.byte_lanes, None)
        copied = down.carried * width * outputs / config.byte_lanes
        commands = down.commands * across.commands + bool(down.carried)
        cycles = math.prod(images) * (reads + copied) + commands * VECTOR_COMMAND_CYCLES

        size = whole_words(config, math.prod(images) * (down.carried + height) * width * outputs)
        # A band lasts until the tile below it, or else until it has been stored.
        in_a_row = math.prod(tile_counts(self.source.shape[3:], shape[-2:]))
        bands = 1 + (in_a_row if down.carried else not isinstance(self.source, Local))
        pooled = *images, down.outputs, across.outputs, channels
        unpooled = 1 - down.has_outputs
        return BandPlan(shape[-3:], pooled, down.carried, Need(size, bands), cycles, unpooled)


class Bands:
    """The bands of one loop over tiles, in the pool "output". `dma` stores what is pooled."""

    def __init__(
        self, workspace: Workspace, result: PooledResult, plan: BandPlan, dma: DmaPlan
    ) -> None:
        self._workspace, self._result, self._plan, self._dma = workspace, result, plan, dma
        self._offsets = itertools.cycle(range(0, plan.need.size, plan.bands.size))
        self._above: dict[Hashable, Local] = {}

    def reserve(self, shape: tuple[int, ...]) -> Local:
        """Room for the next tile, below that for the carried rows."""
        *images, height, width, outputs = shape
        address = self._workspace.take("output")[0] + next(self._offsets)
        whole = *images, self._plan.carried + height, width, outputs
        band = Local.dense(address, whole, self._result.source.dtype)
        return band[..., self._plan.carried :, :, :]

    def pool(
        self, tile: Local, image: tuple[int, int | slice], rows: range, columns: range, own: range
    ) -> None:
        """Finish the windows that end in a drained tile. It has these rows, columns and channels
        of the source's `image`.
        """
        result, workspace, pixels = self._result, self._workspace, self._result.pixels
        columns = range(columns.start * pixels, columns.stop * pixels)
        channels = range(own.start, own.start + len(own) // pixels)
        window, (height, width, _) = result.pooling.window, self._plan.tile
        down = _parts(window, 0, result.size[0], height)[rows]
        across = _parts(window, 1, result.size[1], width * pixels)[columns]

        shape = *tile.shape[:-3], down.carried + len(rows), len(columns), len(channels)
        band = Local.dense(tile.address - down.carried * tile.strides[-3], shape, tile.dtype)
        if down.carried:
            above = self._above[columns, channels][-down.carried :]
            workspace.program.vector(band[: down.carried], above)
        self._above[columns, channels] = band
        if not (down.outputs and across.outputs):
            return
        target = result.target[*image, *at(down.outputs, across.outputs, channels)]
        local = target if isinstance(target, Local) else self._dma.reserve(workspace, target.shape)
        self._reduce(local, band, (rows.start - down.carried, columns.start), (down, across))
        self._dma.send(workspace, target, local)

    def _reduce(
        self, target: Local, band: Local, corner: tuple[int, int], parts: tuple[_Part, _Part]
    ) -> None:
        pooling, program = self._result.pooling, self._workspace.program
        window, counted = pooling.window, pooling.counted_padding
        pieces = (
            alike_windows(window, axis, size, part.outputs, counted)
            for axis, (size, part) in enumerate(zip(self._result.size, parts, strict=True))
        )
        for down, across in itertools.product(*pieces):
            part = target[..., down.outputs, across.outputs, :]
            first = band[..., down.start - corner[0] :, across.start - corner[1] :, :]
            steps = np.multiply([*window.stride, *window.dilation], 2 * band.strides[-3:-1])
            windows = replace(
                first,
                shape=(*part.shape[:-1], down.taps, across.taps, part.shape[-1]),
                strides=(*band.strides[:-3], *steps.tolist(), 1),
            )
            if pooling.requantization is None:
                program.vector(part, windows, reduce="max")
            else:
                bias = pooling.bias(down.taps * across.taps)
                mean = pooling.mean(down.counted * across.counted)
                program.vector(part, windows, bias=bias, requantize=mean)
