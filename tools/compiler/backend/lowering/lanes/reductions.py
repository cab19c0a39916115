"""The commands for a `Reduce` term: one along the last axis, and otherwise a pass for each join."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from weftcore.compiler.backend.kernel import reductions
from weftcore.compiler.backend.kernel.operands import Local, whole_words
from weftcore.compiler.backend.lowering.costs import VECTOR_COMMAND_CYCLES, float_pass_cycles
from weftcore.compiler.backend.program import Program
from weftcore.golden.spec.commands import FloatReduction
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP32
from weftcore.golden.spec.formulas import Order, Reduce, ReduceOp
from weftcore.golden.spec.formulas.terms import Shape, halves


def along(view: Any, axis: int, start: int, stop: int, step: int | None = None) -> Any:
    """A slice of one axis, which counts from the end."""
    return view[(..., slice(start, stop, step), *[slice(None)] * (-1 - axis))]


def sliced(view: Any, axis: int, places: slice) -> Any:
    return along(view, axis, places.start, places.stop, places.step)


def order_of(reduction: Reduce) -> Order:
    return reduction.order if reduction.how is ReduceOp.SUM else Order()


class ReductionCode:
    """For an operand of at most `shape`. Its block has the result, and then a work buffer.

    What is too long for one command is halved until it is not.
    """

    def __init__(self, config: Config, reduction: Reduce, shape: Shape) -> None:
        self._config, self._shape, self._axis = config, shape, reduction.axis
        self._how, self._order = reduction.how, order_of(reduction)
        self._length = shape[self._axis]
        self._rows = math.prod(shape) // self._length
        self._result_bytes = self._bytes(1) if self._axis == -1 else 0
        self.is_one_command = bool(self._ways(self._length, self._order))

    @property
    def block_bytes(self) -> int:
        if self.is_one_command:
            return self._result_bytes
        return self._result_bytes + self._bytes(self._work_length(self._length))

    def cycles(self, reads: int = 1) -> int:
        """An estimate, for so many `reads` of each element by the one command."""
        order, length = self._order, self._length
        if self.is_one_command:
            return self._command_cycles(length, order, reads)
        sizes = [len(range(length)[low]) for low, _ in order.joins(length)]
        total = 0
        for number, (left, half) in enumerate(halves(len(range(length)[order.left(length)]))):
            if number and order.neighbours == 1 and self._ways(left, Order()):
                total = self._command_cycles(left, Order(), 1)
                break
            sizes.append(half)
        shapes = (_resized(self._shape, self._axis, size) for size in sizes)
        return total + sum(float_pass_cycles(self._config, shape, 2) for shape in shapes)

    def emit(self, program: Program, x: Local, address: int) -> Local:
        axis, order, length = self._axis, self._order, x.shape[self._axis]
        if self.is_one_command:
            return self.emit_command(program, x.shape, address, [x])
        shape = _resized(x.shape, axis, self._work_length(length))
        work, moved = Local.dense(address + self._result_bytes, shape, FP32.dtype), 0
        if order != Order():
            program.floats(work, along(x, axis, 0, shape[axis]))
            for low, high in order.joins(length):
                source = x if high.start >= shape[axis] else work
                sums = sliced(work, axis, low)
                self._join(program, sums, sums, sliced(source, axis, high))
            x = work = sliced(work, axis, order.left(length))
            length = moved = work.shape[axis]

        # An element stays in x until it has a partner. The first `moved` lie in the work buffer.
        for left, half in halves(length):
            if moved >= left and order.neighbours == 1 and self._ways(left, Order()):
                rest = along(work, axis, 0, left)
                return self._reduce(program, rest.shape, address, Order(), [rest], {})
            paired = left - half
            ends = {0, paired, *(end for end in (moved, moved - half) if 0 < end < paired)}
            for start, stop in itertools.pairwise(sorted(ends)):
                low, high = (
                    along(work if start + shift < moved else x, axis, start + shift, stop + shift)
                    for shift in (0, half)
                )
                self._join(program, along(work, axis, start, stop), low, high)
            moved = paired
        return first(work if moved else x, axis)

    def emit_command(
        self, program: Program, shape: Shape, address: int, operands: Sequence[Any], **steps: Any
    ) -> Local:
        """The one command, with the operands and the steps that `Program.floats` would take."""
        return self._reduce(program, shape, address, self._order, operands, steps)

    def _reduce(
        self,
        program: Program,
        shape: Shape,
        address: int,
        order: Order,
        operands: Sequence[Any],
        steps: dict[str, Any],
    ) -> Local:
        result = Local.dense(address, _resized(shape, -1, 1), FP32.dtype)
        program.reduce(result, *operands, how=self._how.value, **vars(order), **steps)
        return first(result, -1)

    def _join(self, program: Program, target: Local, low: Local, high: Local) -> None:
        program.floats(target, low, c=high, operation=self._how.operation)

    def _ways(self, length: int, order: Order) -> int:
        if self._axis != -1:
            return 0
        how = FloatReduction[self._how.name]
        return reductions.ways_for(self._config, how, order, self._rows, length)

    def _command_cycles(self, length: int, order: Order, reads: int) -> int:
        shape = self._rows, length, self._ways(length, order), order.neighbours > 1
        return reductions.cycles(self._config, *shape, reads) + VECTOR_COMMAND_CYCLES

    def _work_length(self, length: int) -> int:
        if self._order != Order():
            return self._order.partials(length)
        return max((half for _, half in halves(length)), default=1)

    def _bytes(self, length: int) -> int:
        return whole_words(self._config, self._rows * length * FP32.dtype.itemsize)


def first(x: Local, axis: int) -> Local:
    view = along(x, axis, 0, 1)
    return replace(view, strides=_resized(view.strides, axis, 0))


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)
