"""Random calls of `Program`, which leave it to the tokens to order four busy queues."""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.backend.kernel.operands import AccumulatorView, Local
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.commands import LUT_ENTRIES
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.quantization import Requantization

_BYTES = (np.int8, np.uint8)
_ELEMENTS = (*_BYTES, np.int32)


class KernelWriter:
    """Its calls stay within these ranges of memory, scratchpad and accumulator rows."""

    def __init__(
        self, program: Program, seed: int, *, memory: range, scratchpad: range, rows: range
    ) -> None:
        self._program, self._random = program, random.Random(seed)
        self._memory, self._scratchpad, self._rows = memory, scratchpad, rows

    def write(self, commands: int) -> None:
        """Add at least this many commands."""
        end = len(self._program) + commands
        calls = [self._load, self._store, self._transpose, self._multiply, self._drain, self._add]
        calls += [self._activate] * self._program.config.activation_unit
        while len(self._program) < end:
            # A call whose operands overlap or do not fit is refused, and changes nothing.
            with contextlib.suppress(Error):
                self._random.choice(calls)()

    def _shape(self, most_axes: int) -> list[int]:
        sides = [self._random.randint(1, 3) for _ in range(self._random.randrange(most_axes))]
        return [*sides, self._random.randint(1, 2 * self._program.config.pe_cols + 1)]

    def _view(self, kind: Any, shape: Sequence[int], dtype: Any, *, has_rows: bool = False) -> Any:
        """With `has_rows`, the elements of the last axis lie side by side."""
        dice, within = self._random, self._scratchpad if kind is Local else self._memory
        order = dice.sample(range(len(shape)), len(shape))
        steps = [dice.choice([1, 1, 1, 1, -1, 2, -2]) for _ in shape]
        if has_rows:
            order, steps[-1] = sorted(order, key=lambda axis: axis == len(shape) - 1), 1
        sides = [side * abs(step) for side, step in zip(shape, steps, strict=True)]
        view = kind.dense(0, sides, dtype, order)[tuple(slice(None, None, step) for step in steps)]
        if dice.random() < 0.1:
            view = view[:1].broadcast_to(shape)
        low, high = view.bounds
        if high - low > len(within):
            raise Error("the view does not fit")
        start = within.start + dice.randint(0, len(within) - (high - low))
        return replace(view, address=view.address - low + start)

    def _load(self) -> None:
        shape, dtype = self._shape(5), self._random.choice([*_ELEMENTS, np.int16])
        padding = [self._random.choices([0, 0, 0, 0, 1], k=2) for _ in shape]
        padded = [side + sum(sides) for side, sides in zip(shape, padding, strict=True)]
        self._program.load(
            self._view(Local, padded, dtype),
            self._view(View, shape, dtype),
            padding=[(before, after) for before, after in padding],
            value=self._random.randrange(128),
        )

    def _store(self) -> None:
        shape, dtype = self._shape(5), self._random.choice(_ELEMENTS)
        self._program.store(self._view(View, shape, dtype), self._view(Local, shape, dtype))

    def _transpose(self) -> None:
        shape, dtype = self._shape(4), self._random.choice([np.int8, np.int16, np.int32])
        self._program.transpose(self._view(Local, shape, dtype), self._view(Local, shape, dtype))

    def _sums(self, shape: Sequence[int]) -> AccumulatorView:
        config = self._program.config
        sums = AccumulatorView(0, tuple(shape)).of_engine(config, on_mma=False)
        spare = len(self._rows) - sums.rows(config).size
        if spare < 0:
            raise Error("the sums do not fit")
        return replace(sums, row=self._rows.start + self._random.randint(0, spare))

    def _multiply(self) -> None:
        dice, (*m, n), k = self._random, self._shape(3), self._shape(2)
        rows = self._view(Local, [*m, *k], dice.choice(_BYTES), has_rows=dice.random() < 0.8)
        weights = self._view(Local, [*k, n], dice.choice(_BYTES))
        zeros = self._view(Local, [n], weights.dtype, has_rows=True)
        self._program.matrix(
            rows,
            weights,
            at=self._sums([*m, n]).row,
            accumulate=dice.random() < 0.7,
            zero_points=(dice.randrange(128), dice.choice([dice.randrange(128), zeros])),
        )

    def _drain(self) -> None:
        shape, dtype = self._shape(3), self._random.choice(_ELEMENTS)
        scale = Requantization(2 ** self._random.uniform(-12, -6), 3, dtype)
        target = self._view(Local, shape, dtype, has_rows=True)
        self._program.vector(target, self._sums(shape), requantize=scale)

    def _add(self) -> None:
        dice, shape = self._random, self._shape(4)
        window = [dice.randint(1, 3) for _ in range(dice.randrange(3))]
        target = self._view(Local, shape, dice.choice(_ELEMENTS))
        source = self._view(Local, [*shape[:-1], *window, shape[-1]], dice.choice(_ELEMENTS))
        other = dice.choice([None, target, self._view(Local, shape[-1:], dice.choice(_ELEMENTS))])
        reduce, bias = dice.choice(["sum", "max"]), dice.randrange(-9, 9)
        self._program.vector(target, dice.choice([source, target]), other, reduce=reduce, bias=bias)

    def _activate(self) -> None:
        """A product and a look-up. The table is often the last one, whose bytes may be new."""
        dice, shape = self._random, self._shape(4)
        target, source = (self._view(Local, shape, dice.choice(_BYTES)) for _ in range(2))
        other = self._view(Local, shape[dice.choice([0, -1]) :], dice.choice(_BYTES))
        lut = Local.dense(self._scratchpad.start, [LUT_ENTRIES], target.dtype)
        if dice.random() < 0.3 or lut.bounds[1] > self._scratchpad.stop:
            lut = self._view(Local, lut.shape, target.dtype, has_rows=True)
        scale = Requantization(2**-7)
        self._program.vector(target, source, other, multiply=True, requantize=scale, lut=lut)
