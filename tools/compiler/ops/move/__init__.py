"""Operators that only move elements, of any type. Axes count from 0."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.compiler.backend.lowering.elementwise import copy
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Array, Graph, Layer, Shape, TensorType
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ir.ranges import Range
from weftcore.compiler.ops.move import packed_rows, transfers
from weftcore.golden.operators.moves import (
    checked_indices,
    concatenated,
    interleaved,
    interleaved_shape,
    padded,
    phases,
    picked,
)
from weftcore.golden.spec.gpus import Gpu


class Move(Layer):
    """It runs on one core, which keeps the bus busy."""

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        return operands[0]


class Reshape(Move):
    """The same elements in C order. It is a view where the strides allow that."""

    operator = "reshape"

    shape: Shape

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.shape

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        return operands[0].reshape(self.shape)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        x = placement.view(self.inputs[0])
        if (view := x.reshaped(self.shape)) is None:
            dense = placement.temporary(x.shape, x.dtype)
            copy(workspace, x, dense)
            view = View.dense(dense.address, self.shape, x.dtype)
        placement.views[self.output] = view


class Permute(Move):
    """numpy's transpose. It is a view."""

    operator = "transpose"

    axes: tuple[int, ...]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return tuple(shapes[0][axis] for axis in self.axes)

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        return operands[0].transpose(self.axes)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        placement.views[self.output] = placement.view(self.inputs[0]).transpose(*self.axes)


class Slice(Move):
    """x[key], with one slice for each axis. It is a view."""

    operator = "slice"

    key: tuple[slice, ...]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return tuple(len(range(size)[part]) for size, part in zip(shapes[0], self.key, strict=True))

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        return operands[0][self.key]

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        placement.views[self.output] = placement.view(self.inputs[0])[self.key]


class Broadcast(Move):
    """numpy's broadcast_to. It is a view."""

    operator = "broadcast"

    shape: Shape

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.shape

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        return np.broadcast_to(operands[0], self.shape)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        placement.views[self.output] = placement.view(self.inputs[0]).broadcast_to(self.shape)


class Copy(Move):
    """The same elements in memory of their own, in C order."""

    operator = "copy"

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        return operands[0].copy()

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        x = placement.view(self.inputs[0])
        placement.views[self.output] = y = placement.temporary(x.shape, x.dtype)
        copy(workspace, x, y)


class Join(Move, ABC):
    """Inputs of one type that together fill the result. Those that lie in it already stay."""

    @abstractmethod
    def keys(self, graph: Graph) -> list[tuple[slice, ...]]:
        """Where each input lies in the result."""

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        return Range.hull(operands)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        parts = list(map(placement.view, self.inputs))
        y = transfers.result_like(placement, self.output, max(parts, key=lambda view: view.size))
        for part, key in zip(parts, self.keys(placement.graph), strict=True):
            if part.size and part != y[key]:
                copy(workspace, part, y[key])


class Concat(Join):
    """One after another along `axis`."""

    operator = "concat"
    definition = concatenated

    axis: int

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        first, axis = shapes[0], self.axis
        return *first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :]

    def keys(self, graph: Graph) -> list[tuple[slice, ...]]:
        ends = itertools.accumulate((graph.shape(x)[self.axis] for x in self.inputs), initial=0)
        return [(*[slice(None)] * self.axis, slice(*part)) for part in itertools.pairwise(ends)]


class Interleave(Join):
    """Along each axis, `steps[axis]` inputs take turns. They are listed in C order of that."""

    operator = "interleave"
    definition = interleaved

    steps: tuple[int, ...]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return interleaved_shape(shapes, self.steps)

    def keys(self, graph: Graph) -> list[tuple[slice, ...]]:
        return phases(self.steps)


class Pad(Move):
    """(before, after) elements of `value` on each axis, none of them negative."""

    operator = "pad"
    definition = padded

    padding: tuple[tuple[int, int], ...]
    value: float = 0

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return tuple(size + sum(sides) for size, sides in zip(shapes[0], self.padding, strict=True))

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        border = np.array(self.value).astype(graph.dtype(self.output))
        return Range.hull([*operands, Range.of_array(border)])

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        x = placement.view(self.inputs[0])
        y = transfers.result_like(placement, self.output, x)
        transfers.pad(workspace, x, y, self.padding, self.value)


class Resize(Move):
    """x[np.ix_(*picks)]: along each axis, output i is the input `picks[axis][i]`.

    That covers nearest resizing with any rounding, padding by reflection or edge, and tiling.
    """

    operator = "resize"
    definition = picked

    picks: tuple[tuple[int, ...], ...]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return tuple(map(len, self.picks))

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        x = placement.view(self.inputs[0])
        y = transfers.result_like(placement, self.output, x)
        transfers.resize(workspace, x, y, self.picks)


class Gather(Move):
    """numpy's take. Inputs: the table and the indices, which may count from the end.

    The indices are int32 or int64, and are a constant or directly a graph input. The host turns
    them into the addresses of loads, anew for each run, and refuses one that is out of range.
    """

    operator = "gather"
    quantized_input = 0

    axis: int = 0

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        table, indices = shapes
        return *table[: self.axis], *indices, *table[self.axis + 1 :]

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        table, indices = operands
        checked = checked_indices(self.inputs[1], indices, table.shape[self.axis])
        if isinstance(table, QuantizedWeights) and self.axis == 0 and not table.is_transposed:
            return np.asarray(table.rows(checked.ravel())).reshape(result.shape)
        return np.asarray(table).take(checked, self.axis)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        if isinstance(packed := placement.graph.constants.get(self.inputs[0]), QuantizedWeights):
            y = placement.result(self.output)
            packed_rows.gather(workspace, placement, packed, self.inputs[1], y)
            return
        table, y = placement.view(self.inputs[0]), placement.result(self.output)
        transfers.gather(workspace, placement, table, self.inputs[1], y, self.axis)
