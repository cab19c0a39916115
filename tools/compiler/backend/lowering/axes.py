"""Cutting axes into tiles."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from weftcore.compiler.backend.kernel.loops import MOST_COUNT
from weftcore.compiler.backend.kernel.operands import run_axis
from weftcore.compiler.backend.view import View

_Plan = TypeVar("_Plan")
_Value = TypeVar("_Value")


def cut(size: int, tile: int) -> list[range]:
    """An axis in tiles."""
    return [range(first, min(first + tile, size)) for first in range(0, size, tile)]


def at(*ranges: range) -> tuple[slice, ...]:
    """The index that takes these ranges from a view."""
    return tuple(slice(part.start, part.stop) for part in ranges)


def image_tiles(images: int, tile: int) -> list[int | slice]:
    """The index of each tile of a batch. Tiles of one image have no axis for it."""
    return [*(at(*cut(images, tile)) if tile > 1 else range(images))]


def equal_runs(values: Iterable[_Value]) -> Iterator[tuple[slice, _Value]]:
    """Each run of equal neighbours: where it lies, and their value."""
    stop = 0
    for value, run in itertools.groupby(values):
        start, stop = stop, stop + len(list(run))
        yield slice(start, stop), value


def tile_counts(shape: Sequence[int], tile: Sequence[int]) -> list[int]:
    return [-(-size // part) for size, part in zip(shape, tile, strict=True)]


def tile_sizes(size: int, multiple: int = 1, most: int | None = None) -> list[int]:
    """Sizes worth trying for an axis, largest first: they cut it into nearly equal parts."""
    units, limit = -(-size // multiple), size if most is None else most
    parts, sizes = 1, set()
    while parts < 2 * units:
        sizes.add(min(-(-units // parts) * multiple, size))
        parts += max(1, parts // 3)
    return sorted((tile for tile in sizes if tile <= limit), reverse=True) or [min(size, limit)]


def growing_plans(
    shape: Sequence[int],
    tile: list[int],
    views: Iterable[View],
    plan_for: Callable[[list[int]], _Plan | None],
) -> Iterator[_Plan]:
    """The plans for ever larger tiles than `tile`, until `plan_for` finds that none fits.

    The tile doubles along its shortest run first, so that every view moves in long bursts.
    """
    runs = {len(shape) - 1, *(axis for axis in map(run_axis, views) if axis is not None)}
    for growing in [runs, *({axis} for axis in reversed(range(len(shape))))]:
        while growing := {axis for axis in growing if tile[axis] < min(shape[axis], MOST_COUNT)}:
            axis = min(growing, key=lambda axis: (tile[axis], -axis))
            larger = [*tile[:axis], min(2 * tile[axis], shape[axis]), *tile[axis + 1 :]]
            if (plan := plan_for(larger)) is None:
                growing.remove(axis)
            else:
                tile = larger
                yield plan
