"""The on-chip operands of a program."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weftcore.compiler.backend.view import View
from weftcore.golden.spec.commands import VECTOR_ELEMENT_BYTES, Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error

_INT32 = np.dtype(np.int32)


class Local(View):
    """A view of the scratchpad."""


@dataclass(frozen=True)
class AccumulatorView:
    """The results of `Program.matrix`, from accumulator `row` on.

    The last axis is cut into blocks of `cols`, and each block takes a row per other index.
    The sums of the narrower of two engines fill only the first `block_words` of each row.
    """

    row: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any] = _INT32
    block_words: int | None = None

    @property
    def block_rows(self) -> int:
        return math.prod(self.shape[:-1])

    def as_words(self) -> "AccumulatorView":
        """As the accumulators hold them: a float64 takes two words."""
        words = self.shape[-1] * max(self.dtype.itemsize // 4, 1)
        return AccumulatorView(self.row, (*self.shape[:-1], words), block_words=self.block_words)

    def of_engine(self, config: Config, on_mma: bool) -> "AccumulatorView":
        """In the blocks of the MMA unit, or else of the array."""
        cols = config.engine_cols(on_mma)
        return replace(self, block_words=cols) if cols < config.accumulator_cols else self

    def blocks(self) -> list[tuple[slice, "AccumulatorView"]]:
        """Each with its part of the last axis. A drain takes whole rows as its blocks, so narrower
        ones need a command each.
        """
        *others, count = self.shape
        step = self.block_words or count
        return [
            (
                slice(first, first + step),
                AccumulatorView(
                    self.row + number * self.block_rows,
                    (*others, min(step, count - first)),
                    self.dtype,
                ),
            )
            for number, first in enumerate(range(0, count, step))
        ]

    def first_block(self) -> View:
        """The row of each sum of the first block, as if rows were bytes. The last axis is 1."""
        return View.dense(self.row, self.shape[:-1], np.uint8)[..., None]

    def rows(self, config: Config) -> View:
        """The rows that are taken, as if each were a byte."""
        words = self.block_words or config.accumulator_cols
        count = self.block_rows * -(-self.as_words().shape[-1] // words)
        return View.dense(self.row, (count,), np.uint8)


def whole_words(config: Config, size: int) -> int:
    """The bytes that a buffer takes, so that the next starts on a word of the scratchpad."""
    return size + -size % config.word_bytes


def element_of(name: str, view: View) -> Element:
    """As the integer lanes read it."""
    for element in VECTOR_ELEMENT_BYTES:
        if element.format.dtype == view.dtype:
            return element
    raise Error(f"{name} must be one of int8, uint8, int32, not {view.dtype}")


def is_run(view: View, axis: int) -> bool:
    """Whether the elements along this axis lie side by side."""
    return view.shape[axis] == 1 or view.strides[axis] == view.dtype.itemsize


def run_axis(view: View) -> int | None:
    """The axis along which several elements lie side by side, if there is one."""
    axes = (axis for axis in range(view.ndim) if view.shape[axis] > 1 and is_run(view, axis))
    return max(axes, key=lambda axis: view.shape[axis], default=None)
