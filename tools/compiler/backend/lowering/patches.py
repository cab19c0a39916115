"""The part of an image that a tile of a sliding window reads, and its place on chip."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from weftcore.compiler.backend.kernel.operands import Local, is_run
from weftcore.compiler.backend.lowering.axes import at, equal_runs
from weftcore.compiler.backend.lowering.costs import DmaWork
from weftcore.compiler.backend.lowering.dma import DmaPlan, with_shape
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import with_fields
from weftcore.golden.spec.window import Window


class Reach(NamedTuple):
    """Some outputs and taps along one axis of a window."""

    outputs: range
    taps: range


class Terms(NamedTuple):
    """A part of the sum over a window."""

    down: range
    across: range
    channels: range

    def within(self, outer: "Terms") -> "Terms":
        """Counted from the start of a part that holds this one."""
        pairs = zip(self, outer, strict=True)
        return Terms(*(range(own.start - x.start, own.stop - x.start) for own, x in pairs))


class _Positions(NamedTuple):
    """The input positions of a reach, and how many of them lie between outputs and taps."""

    positions: range
    per_output: int
    per_tap: int


def positions(window: Window, axis: int, reach: Reach, may_skip: bool) -> _Positions:
    stride = window.stride[axis] * (len(reach.outputs) > 1)
    dilation = window.dilation[axis] * (len(reach.taps) > 1)
    step = math.gcd(stride, dilation) or 1 if may_skip else 1
    start = reach.outputs[0] * window.stride[axis] + reach.taps[0] * window.dilation[axis]
    start -= window.padding[axis][0]
    end = start + (len(reach.outputs) - 1) * stride + (len(reach.taps) - 1) * dilation
    return _Positions(range(start, end + 1, step), stride // step, dilation // step)


def clip(places: range, size: int) -> tuple[slice, tuple[int, int]]:
    """The positions inside an axis, as a slice, and how many lie before and after it."""
    before = len(range(places.start, min(places.stop, 0), places.step))
    inside = range(places.start, min(places.stop, size), places.step)[before:]
    chosen = slice(inside.start, inside.stop, inside.step) if inside else slice(0, 0)
    return chosen, (before, len(places) - before - len(inside))


class Patch(NamedTuple):
    """What some outputs and taps of a window read of some channels of an image [h, w, channel].

    A first axis may hold several images. It is then also the first of all views of the patch.
    """

    window: Window
    image: View
    reaches: tuple[Reach, Reach]
    channels: range

    @property
    def source(self) -> View:
        return self.image[(..., *at(self.channels))]

    @property
    def images(self) -> tuple[int, ...]:
        return self.image.shape[:-3]

    @property
    def size(self) -> tuple[int, ...]:
        return self.image.shape[-3:-1]

    def behind_images(self, *order: int) -> tuple[int, ...]:
        """An order of one image's axes, as one of all axes."""
        return *range(len(self.images)), *(axis + len(self.images) for axis in order)

    def positions(self, axis: int) -> _Positions:
        # Skipping positions along a run would leave the bus with single elements.
        return positions(self.window, axis, self.reaches[axis], not is_run(self.image, axis - 3))

    def clipped(self, axis: int, reach: Reach) -> tuple[slice, tuple[int, int]]:
        """`clip` for exactly the positions that another reach reads."""
        return clip(positions(self.window, axis, reach, True).positions, self.size[axis])


@dataclass(frozen=True)
class Patches:
    """Each input element is on chip once, as [h, w, channel]; the taps are strides over it.

    `fetch` returns the view [output h, output w, tap h, tap w, channel].
    """

    config: Config
    largest: Patch
    pool: str = field(default="input", kw_only=True)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes (tap h, tap w, channel), from outermost to innermost on chip."""
        return 0, 1, 2

    @cached_property
    def dma(self) -> DmaPlan:
        return DmaPlan(self.config, self.pool, self._tile, self.largest.behind_images(0, 1, 2))

    @property
    def _tile(self) -> View:
        down, across = (self.largest.positions(axis).positions for axis in (0, 1))
        pixels = self.largest.source[..., :: down.step, :: across.step, :]
        return with_shape(pixels, (*self.largest.images, len(down), len(across), pixels.shape[-1]))

    @property
    def needs(self) -> dict[str, Need]:
        return self.dma.needs

    @property
    def first_pool(self) -> str:
        return self.dma.first_pool

    @property
    def vector_cycles(self) -> float:
        return self.dma.vector_cycles

    @cached_property
    def work(self) -> DmaWork:
        fills = sum(side > 0 for sides in self.largest.window.padding for side in sides)
        return self.dma.work.with_fills(fills)

    def taps(self) -> Local:
        """The largest tile's view, to judge it by."""
        return self._taps(self.dma.place(0, self.dma.tile.shape), self.largest)

    def fetch(self, workspace: Workspace, patch: Patch, value: int) -> Local:
        """`value` fills the padding."""
        (rows, above), (columns, beside) = (
            clip(patch.positions(axis).positions, patch.size[axis]) for axis in (0, 1)
        )
        padding = *[(0, 0)] * len(patch.images), above, beside, (0, 0)
        local = self.dma.fetch(workspace, patch.source[..., rows, columns, :], padding, value)
        return self._taps(local, patch)

    def _taps(self, local: Local, patch: Patch) -> Local:
        outputs, taps = (map(len, ranges) for ranges in zip(*patch.reaches, strict=True))
        shape = (*patch.images, *outputs, *taps, local.shape[-1])
        strides = *local.strides[: len(patch.images)], *self._tap_strides(local, patch)
        return with_fields(local, shape=shape, strides=strides)

    def _tap_strides(self, local: Local, patch: Patch) -> tuple[int, ...]:
        (down, across), (row, column, channel) = map(patch.positions, (0, 1)), local.strides[-3:]
        per_output = down.per_output * row, across.per_output * column
        return *per_output, down.per_tap * row, across.per_tap * column, channel


@dataclass(frozen=True)
class Columns(Patches):
    """For an image of few channels that has its runs along w. It is on chip as [w, h, channel], so
    the taps of a kernel's column lie side by side, and the transposer gets whole lines.
    """

    @property
    def order(self) -> tuple[int, ...]:
        return 1, 0, 2

    @cached_property
    def dma(self) -> DmaPlan:
        order, staging = (self.largest.behind_images(*own) for own in (self.order, (0, 2, 1)))
        return DmaPlan(self.config, self.pool, self._tile, order, staging=staging)


@dataclass(frozen=True)
class Strips(Patches):
    """The loader writes overlapping windows: for each output column, its taps of every input row.

    A whole window then lies side by side, so a layer with few channels packs k across all its
    taps. An element is on chip once for each tap that reads it along the width.
    """

    @property
    def order(self) -> tuple[int, ...]:
        is_planar = self.largest.size[1] > 1 and is_run(self.largest.image, -2)
        return (0, 2, 1) if is_planar else (0, 1, 2)

    @cached_property
    def dma(self) -> DmaPlan:
        order = self.largest.behind_images(0, *(axis + 1 for axis in self.order))
        return DmaPlan(self.config, "input", _strips(self.largest), order, may_stage=False)

    @cached_property
    def work(self) -> DmaWork:
        return self.dma.work.with_fills(2 * sum(self.largest.window.padding[1]))

    def fetch(self, workspace: Workspace, patch: Patch, value: int) -> Local:
        (address, is_there), whole = workspace.take("input", patch), _strips(patch)
        local, (outputs, taps) = self.dma.place(address, whole.shape), patch.reaches[1]
        rows, above = clip(patch.positions(0).positions, patch.size[0])

        def columns_of(place: int) -> tuple[slice, tuple[int, int]]:
            return patch.clipped(1, Reach(outputs[place : place + 1], taps))

        # Output columns that hang over the edges by the same taps are one load.
        overhangs = (columns_of(place)[1] for place in range(len(outputs)))
        for places, beside in () if is_there else equal_runs(overhangs):
            target = local[..., places, :, :, :]
            first = patch.source[..., rows, columns_of(places.start)[0], :]
            shape = *target.shape[:-3], *first.shape[-3:]
            source = replace(whole, address=first.address, shape=shape)
            padding = *[(0, 0)] * (target.ndim - 3), above, beside, (0, 0)
            workspace.program.load(target, source, padding=padding, value=value)
        return self._taps(local, patch)

    def _tap_strides(self, local: Local, patch: Patch) -> tuple[int, ...]:
        down, (column, row, tap, channel) = patch.positions(0), local.strides[-4:]
        return down.per_output * row, column, down.per_tap * row, tap, channel


def _strips(patch: Patch) -> View:
    """[output w, input h, tap w, channel] from the image's corner, as if it had no edges."""
    image, window, down = patch.source, patch.window, patch.positions(0).positions
    (outputs, taps), (*images, row, column, channel) = patch.reaches[1], image.strides
    strides = window.stride[1] * column, down.step * row, window.dilation[1] * column, channel
    shape = *patch.images, len(outputs), len(down), len(taps), image.shape[-1]
    return replace(image, shape=shape, strides=(*images, *strides))
