"""Inputs whose windows lie on chip as one run of k, in the order of the operator's definition.

A tensor core's blocks then fall where they do on a GPU, also where they straddle two taps.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.kernel.transfers import transpose_cycles
from weftcore.compiler.backend.lowering.axes import at
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES, DmaWork, dma_work
from weftcore.compiler.backend.lowering.dma import DmaPlan, with_shape
from weftcore.compiler.backend.lowering.patches import (
    Patch,
    Patches,
    Reach,
    Strips,
    clip,
    positions,
)
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.reduction_order import Stretch

# Of the axes of strips, as they are staged: the rows of the image stay runs.
_ROWS = 1, 2, 3, 0


@dataclass(frozen=True)
class FlatStrips(Strips):
    """Strips, for a whole window that is one group of channels and has no gaps between rows."""

    @property
    def order(self) -> tuple[int, ...]:
        return 0, 1, 2

    def _taps(self, local: Local, patch: Patch) -> Local:
        taps = super()._taps(local, patch)
        flat = taps.reshaped((*taps.shape[:2], 1, 1, taps[0, 0].size))
        assert flat is not None
        return flat


@dataclass(frozen=True)
class TransposedStrips(FlatStrips):
    """For an image that has its runs along w, of which the loader would move single elements.

    The bus brings whole rows, once for each column of the kernel, and the transposer makes a strip
    for every position along them. With a stride, the engine skips some.
    """

    @cached_property
    def dma(self) -> DmaPlan:
        tile = _at_every_column(self.largest)
        return DmaPlan(self.config, "input", tile, (0, 1, 2, 3))

    @property
    def needs(self) -> dict[str, Need]:
        return dict.fromkeys((self.first_pool, "input"), Need(self.dma.tile.nbytes))

    @property
    def first_pool(self) -> str:
        return "input staging"

    @property
    def vector_cycles(self) -> float:
        local = self.dma.place(0, shape := self.dma.tile.shape)
        staged = Local.dense(0, shape, local.dtype, _ROWS)
        return transpose_cycles(self.config, local, staged) + 2 * VECTOR_COMMAND_CYCLES

    @cached_property
    def work(self) -> DmaWork:
        (down, across), taps = self.largest.window.padding, self.dma.tile.shape[2]
        rows = self.dma.tile[:, :, 0]
        load = dma_work(self.config, rows, Local.dense(0, rows.shape, rows.dtype, (1, 2, 0)))
        return DmaWork(*(taps * part for part in load.with_fills(any(down) + any(across))))

    def fetch(self, workspace: Workspace, patch: Patch, value: int) -> Local:
        (address, is_there), shape = workspace.take("input", patch), _at_every_column(patch).shape
        local, (outputs, taps) = self.dma.place(address, shape), patch.reaches[1]
        if not is_there:
            staged = workspace.buffer(self.first_pool, shape, local.dtype, _ROWS)
            rows, above = clip(patch.positions(0).positions, patch.image.shape[0])
            for place in range(len(taps)):
                reach = Reach(outputs, taps[place : place + 1])
                places = positions(patch.window, 1, reach, may_skip=False).positions
                columns, beside = clip(places, patch.image.shape[1])
                target, padding = staged[:, :, place].transpose(1, 0, 2), (above, beside, (0, 0))
                source = patch.source[rows, columns]
                workspace.program.load(target, source, padding=padding, value=value)
            workspace.program.transpose(local, staged)
        return self._taps(local, patch)

    def _tap_strides(self, local: Local, patch: Patch) -> tuple[int, ...]:
        down, across, *others = super()._tap_strides(local, patch)
        return down, across * patch.window.stride[1], *others


def _at_every_column(patch: Patch) -> View:
    """[input w, input h, tap w, channel], to judge a tile by."""
    image, window, down = patch.source, patch.window, patch.positions(0).positions
    (outputs, taps), (row, column, channel) = patch.reaches[1], image.strides
    shape = (len(outputs) - 1) * window.stride[1] + 1, len(down), len(taps), image.shape[2]
    strides = column, down.step * row, window.dilation[1] * column, channel
    return replace(image, shape=shape, strides=strides)


@dataclass(frozen=True)
class Gathered(Patches):
    """Each output has its own copy of some terms of its window, loaded tap by tap. This takes
    any window, in any steps. The `channels` of a patch are those terms.
    """

    stretches: tuple[Stretch, ...]

    @cached_property
    def dma(self) -> DmaPlan:
        window, image, reaches, terms = self.largest
        pixels = image[:: window.stride[0], :: window.stride[1]]
        tile = with_shape(pixels, (*(len(reach.outputs) for reach in reaches), len(terms)))
        return DmaPlan(self.config, "input", tile, (0, 1, 2), may_stage=False)

    @cached_property
    def work(self) -> DmaWork:
        tile, depth = self.dma.tile, len(self.largest.channels)
        channels = min(len(self.stretches[0].channels), depth)
        sides = (view[..., :channels] for view in (tile, self.dma.place(0, tile.shape)))
        load = dma_work(self.config, *sides).with_fills(1)
        return DmaWork(*(part * depth / channels for part in load))

    def fetch(self, workspace: Workspace, patch: Patch, value: int) -> Local:
        terms, outputs = patch.channels, [reach.outputs for reach in patch.reaches]
        address, is_there = workspace.take("input", patch)
        local = Local.dense(address, (*map(len, outputs), 1, 1, len(terms)), patch.image.dtype)
        for start, tap, channels in () if is_there else self.stretches:
            first, end = max(start, terms.start), min(start + len(channels), terms.stop)
            if first >= end:
                continue
            (rows, above), (columns, beside) = (
                patch.clipped(axis, Reach(outputs[axis], range(tap[axis], tap[axis] + 1)))
                for axis in (0, 1)
            )
            source = patch.image[rows, columns, *at(channels[first - start : end - start])]
            target = local[:, :, 0, 0, first - terms.start : end - terms.start]
            workspace.program.load(target, source, padding=(above, beside, (0, 0)), value=value)
        return local
