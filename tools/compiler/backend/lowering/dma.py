"""How a tile travels between memory and the scratchpad."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.kernel.transfers import (
    needs_transposing,
    split_padding,
    transpose_cycles,
)
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES, DmaWork, dma_work
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import with_fields

Sides = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class DmaPlan:
    """How all tiles of one operand move, decided from the largest: `tile`, in memory.

    On chip a tile is dense, with its axes in `order`. If memory has its runs along another axis,
    the bus still moves whole runs, to or from a staging buffer, and the transposer does the rest.
    A tile of a tensor that is on chip already goes nowhere. The loads of a constant that
    `is_streamed` may move ahead of earlier layers.
    """

    config: Config
    name: str
    tile: View
    order: tuple[int, ...]
    may_stage: bool = True
    is_streamed: bool = False
    # The order of the axes in the staging buffer, if it is not memory's.
    staging: tuple[int, ...] | None = None

    def place(self, address: int, shape: Sequence[int]) -> Local:
        return Local.dense(address, shape, self.tile.dtype, self.order)

    @property
    def is_on_chip(self) -> bool:
        return isinstance(self.tile, Local)

    @property
    def is_turned(self) -> bool:
        """Whether a tile on chip has another axis than its last innermost."""
        return self.order[-1] != self.tile.ndim - 1

    @cached_property
    def is_staged(self) -> bool:
        can_stage = self.may_stage and self.tile.dtype.itemsize <= 4 and not self.is_on_chip
        return can_stage and needs_transposing(self.tile, self.place(0, self.tile.shape))

    @property
    def first_pool(self) -> str:
        """The pool that a load fills."""
        return f"{self.name} staging" if self.is_staged else self.name

    @cached_property
    def needs(self) -> dict[str, Need]:
        size = 0 if self.is_on_chip else self.tile.nbytes
        return dict.fromkeys((self.first_pool, self.name), Need(size))

    @cached_property
    def work(self) -> DmaWork:
        if self.is_on_chip:
            return DmaWork()
        return dma_work(self.config, self.tile, self._first_buffer)

    @cached_property
    def vector_cycles(self) -> int:
        if not self.is_staged:
            return 0
        local = self.place(0, self.tile.shape)
        return transpose_cycles(self.config, local, self._first_buffer) + 2 * VECTOR_COMMAND_CYCLES

    @property
    def _first_buffer(self) -> Local:
        order = self.staging or self.tile.order if self.is_staged else self.order
        return Local.dense(0, self.tile.shape, self.tile.dtype, order)

    def fetch(
        self, workspace: Workspace, source: View, padding: Sides = (), value: int = 0
    ) -> Local:
        """Bring a tile on chip, unless it is there still."""
        if isinstance(source, Local):
            return source
        program, sides = workspace.program, tuple(padding or [(0, 0)] * source.ndim)
        shape = [size + sum(side) for size, side in zip(source.shape, sides, strict=True)]
        address, is_there = workspace.take(self.name, (source, sides))
        local = self.place(address, shape)
        if is_there:
            return local
        if self.is_streamed:
            program._load_constant(local, source)
            return local
        inside, borders = split_padding(local, sides)
        if not (self.is_staged and source.size and needs_transposing(source, inside)):
            program.load(local, source, padding=sides if borders else None, value=value)
            return local
        order = self.staging or source.order
        staged = workspace.buffer(self.first_pool, source.shape, source.dtype, order)
        program.load(staged, source)
        for border in borders:
            program.fill(border, value)
        program.transpose(inside, staged)
        return local

    def reserve(self, workspace: Workspace, shape: Sequence[int]) -> Local:
        """Room for a tile of results."""
        return self.place(workspace.take(self.name)[0], shape)

    def room_for(self, workspace: Workspace, target: View) -> Local:
        """The same for a tile that goes to `target`, which may be on chip itself."""
        return target if isinstance(target, Local) else self.reserve(workspace, target.shape)

    def send(self, workspace: Workspace, target: View, local: Local) -> None:
        if self.is_on_chip:
            return
        if self.is_staged and needs_transposing(target, local):
            staged = workspace.buffer(self.first_pool, target.shape, target.dtype, target.order)
            workspace.program.transpose(staged, local)
            local = staged
        workspace.program.store(target, local)


def needs_of(*dmas: DmaPlan) -> dict[str, Need]:
    return {name: need for dma in dmas for name, need in dma.needs.items()}


def with_shape(view: View, shape: Sequence[int]) -> View:
    """A view with these strides and another shape, to judge a tile by. It is never accessed."""
    return with_fields(view, shape=tuple(shape))


def first_images(view: View, images: int) -> View:
    """Of [image, …], to judge a tile by. A tile of one image has no axis for it."""
    return view[:images] if images > 1 else view[0]


def without_repeats(view: View, *, keeps_last: bool = False) -> View:
    """One element of each axis that only repeats, except the last if that is to be kept."""
    key = [slice(None if stride else 1) for stride in view.strides]
    return view[tuple(key[:-1] if keeps_last else key)]
