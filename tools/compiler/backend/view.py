"""A strided view of device memory or of the scratchpad, with numpy's rules for indexing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import EllipsisType, NoneType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from weftcore.golden.spec.encoding import with_fields
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.strides import reach

# A program has thousands of tiles, of a few shapes.
_remembered = lru_cache(maxsize=4096)
_WHOLE = slice(None)


@dataclass(frozen=True)
class View:
    """Element `index` is at the byte `address` + sum(index * strides)."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]

    @classmethod
    def dense(
        cls,
        address: int,
        shape: Sequence[int],
        dtype: DTypeLike,
        order: Sequence[int] | None = None,
    ) -> Self:
        """A view with no gaps. `order` lists the axes from outermost to innermost."""
        dtype = np.dtype(dtype)
        order = tuple(range(len(shape)) if order is None else order)
        return cls(
            address, tuple(shape), _dense_strides(tuple(shape), dtype.itemsize, order), dtype
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest byte, and the one after the highest."""
        low, high = reach(self.shape, self.strides, self.dtype.itemsize)
        return self.address + low, self.address + high

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost. Broadcast and single ones come first."""
        return _order(self.shape, self.strides)

    def is_contiguous(self) -> bool:
        dense = View.dense(0, self.shape, self.dtype)
        axes = zip(self.shape, self.strides, dense.strides, strict=True)
        return self.size == 0 or all(count == 1 or own == wanted for count, own, wanted in axes)

    def __getitem__(self, key: Any) -> Self:
        """Numbers, slices, `None` and `...`."""
        keys = self._one_for_each_axis(key if isinstance(key, tuple) else (key,))
        address, shape, strides = self.address, [], []
        axes = zip(self.shape, self.strides, strict=True)
        for key in keys:
            count, stride = (1, 0) if key is None else next(axes)
            if key is None or key is _WHOLE:
                shape.append(count)
                strides.append(stride)
                continue
            if isinstance(key, bool):
                raise Error(f"{key} is no index or slice: numpy would take it as a mask, and copy")
            try:
                chosen = range(count)[key]
            except (IndexError, TypeError, ValueError) as error:
                raise Error(f"{key!r} is no index or slice of an axis of size {count}") from error
            if isinstance(chosen, range):
                address += chosen.start * stride if chosen else 0
                shape.append(len(chosen))
                strides.append(chosen.step * stride)
            else:
                address += chosen * stride
        return with_fields(self, address=address, shape=tuple(shape), strides=tuple(strides))

    def _one_for_each_axis(self, keys: tuple[Any, ...]) -> tuple[Any, ...]:
        kinds = list(map(type, keys))
        ellipses = kinds.count(EllipsisType)
        spare = len(self.shape) - len(keys) + ellipses + kinds.count(NoneType)
        if spare < 0 or ellipses > 1:
            raise Error(f"too many indices for the shape {self.shape}")
        place = kinds.index(EllipsisType) if ellipses else len(keys)
        return *keys[:place], *[_WHOLE] * spare, *keys[place + 1 :]

    def transpose(self, *axes: int) -> Self:
        order = [axis + self.ndim if axis < 0 else axis for axis in axes or range(self.ndim)[::-1]]
        if sorted(order) != list(range(self.ndim)):
            raise Error(f"{axes} is no order of {self.ndim} axes")
        shape = tuple(self.shape[axis] for axis in order)
        strides = tuple(self.strides[axis] for axis in order)
        return type(self)(self.address, shape, strides, self.dtype)

    @property
    def T(self) -> Self:
        return self.transpose()

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        if tuple(shape) == self.shape and 1 not in self.shape:
            return self
        own = self[(None,) * max(len(shape) - self.ndim, 0)]
        if own.ndim != len(shape) or any(
            count not in (1, wanted) for count, wanted in zip(own.shape, shape, strict=True)
        ):
            raise Error(f"the shape {self.shape} does not broadcast to {tuple(shape)}")
        axes = zip(own.shape, own.strides, strict=True)
        strides = tuple(0 if count == 1 else stride for count, stride in axes)
        return replace(self, shape=tuple(shape), strides=strides)

    def reshaped(self, shape: Sequence[int]) -> Self | None:
        """The same elements in C order in another shape, or None if that needs a copy."""
        if math.prod(shape) != self.size:
            raise Error(f"the shape {self.shape} cannot become {tuple(shape)}")
        if self.size == 0:
            return self.dense(self.address, shape, self.dtype)
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1]
        strides, left, stride = [], 1, self.dtype.itemsize
        for wanted in reversed(shape):
            if left == 1 and wanted > 1:
                left, stride = axes.pop()
            while left % wanted:
                count, outer_stride = axes.pop()
                if outer_stride != left * stride:
                    return None
                left *= count
            strides.append(stride)
            left, stride = left // wanted, stride * wanted
        return replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))


def split_axis(view: View, axis: int, parts: int) -> View:
    """One axis, counted from 0, as two: `parts`, and the size of each."""
    size, stride = view.shape[axis] // parts, view.strides[axis]
    shape = (*view.shape[:axis], parts, size, *view.shape[axis + 1 :])
    strides = (*view.strides[:axis], size * stride, stride, *view.strides[axis + 1 :])
    return replace(view, shape=shape, strides=strides)


@_remembered
def _dense_strides(shape: tuple[int, ...], size: int, order: tuple[int, ...]) -> tuple[int, ...]:
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = size
        size *= int(shape[axis])
    return tuple(strides)


@_remembered
def _order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    def step(axis: int) -> float:
        return (shape[axis] > 1 and abs(strides[axis])) or math.inf

    return tuple(sorted(range(len(shape)), key=step, reverse=True))
