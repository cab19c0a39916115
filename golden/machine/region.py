"""The places that a nest of loops reaches."""

import math
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec.strides import reach

_Loops = tuple[int, ...]
# A program has thousands of regions, of a few shapes.
_remembered = lru_cache(maxsize=4096)


class Space(StrEnum):
    """The value names one place in it."""

    MEMORY = "memory byte"
    SCRATCHPAD = "scratchpad byte"
    ACCUMULATORS = "accumulator row"


class Region(NamedTuple):
    """Point `index` of the loops is the place `address` + sum(index * strides)."""

    space: Space
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def footprint(self) -> "Region":
        """The same places in as few loops as are easily found, with positive, falling strides."""
        low, _ = reach(self.shape, self.strides)
        return Region(self.space, self.address + low, *_fewest_loops(self.shape, self.strides))

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest place, and the one after the highest."""
        low, high = reach(self.shape, self.strides)
        return self.address + low, self.address + high

    def may_meet(self, other: Self) -> bool:
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        return self.space is other.space and low < other_high and other_low < high

    def may_repeat(self) -> bool:
        """False if each loop steps over all the finer ones, so that no place comes twice."""
        return _may_repeat(self.shape, self.strides)

    def first_repeat(self) -> int | None:
        """A place that two points share, if there is one."""
        if not self.may_repeat():
            return None
        low, high = self.bounds
        # Among more points than there are places, two must share one.
        from_zero = self._replace(address=self.address - low)
        offsets = from_zero.view(np.arange(high - low)).flat[: high - low + 1]
        repeats = np.flatnonzero(np.bincount(offsets) > 1)
        return low + int(repeats[0]) if repeats.size else None

    def place(self, flat_index: int | np.integer[Any]) -> int:
        """The place of a point, counted in loop order."""
        index = np.unravel_index(flat_index, self.shape)
        steps = zip(index, self.strides, strict=True)
        return self.address + sum(int(step) * stride for step, stride in steps)

    def point(self, index: int) -> Self:
        """What the inner loops reach at one point of the outermost."""
        address = self.address + index * self.strides[0]
        return type(self)(self.space, address, self.shape[1:], self.strides[1:])

    def view(self, places: NDArray[Any]) -> NDArray[Any]:
        """A view of a C-contiguous array whose first axis is the space."""
        shape, strides = self.shape + places.shape[1:], _in_bytes(self.strides, places.strides)
        return np.ndarray(shape, places.dtype, places, self.address * places.strides[0], strides)


def scratchpad(address: int, shape: Sequence[int], strides: Sequence[int]) -> Region:
    return Region(Space.SCRATCHPAD, address, tuple(shape), tuple(strides))


def accumulator_blocks(first: int, blocks: int, rows: int) -> Region:
    """[block, row]: the accumulators of a matmul."""
    return Region(Space.ACCUMULATORS, first, (blocks, rows), (rows, 1))


@_remembered
def _fewest_loops(shape: _Loops, strides: _Loops) -> tuple[_Loops, _Loops]:
    counts: list[int] = []
    steps: list[int] = []
    for stride, count in sorted(zip(map(abs, strides), shape, strict=True)):
        if stride == 0 or count == 1:
            continue
        if steps and stride % steps[-1] == 0 and stride <= steps[-1] * counts[-1]:
            counts[-1] += (count - 1) * (stride // steps[-1])
        else:
            counts.append(count)
            steps.append(stride)
    return tuple(counts[::-1]), tuple(steps[::-1])


@_remembered
def _may_repeat(shape: _Loops, strides: _Loops) -> bool:
    extent = 1
    for stride, count in sorted(zip(map(abs, strides), shape, strict=True)):
        if count > 1 and stride < extent:
            return True
        extent += stride * (count - 1)
    return False


@_remembered
def _in_bytes(strides: _Loops, array_strides: _Loops) -> _Loops:
    return *(stride * array_strides[0] for stride in strides), *array_strides[1:]
