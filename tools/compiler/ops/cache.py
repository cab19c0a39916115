"""What a decoder does with its position: it stores new keys and values, and hides later places."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.compiler.backend.compiled import Index
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Shape, TensorType
from weftcore.compiler.ir.ranges import Range
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.move import Move, transfers
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Formula, Step, Value, table
from weftcore.golden.spec.gpus import Gpu


class CacheUpdate(Move):
    """The cache, with `new` in its places along `axis` from the position on.

    Inputs: the cache, `new` and the position. The cache is an input of the graph, which the layer
    changes in place, so no other layer may read it. The position is a constant or an input too.
    """

    operator = "cache_update"

    axis: int = 2

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return shapes[0]

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        """The cache holds zeros, and what this layer stored in earlier runs."""
        return Range.hull([operands[1], Range(0, 0)])

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        cache, new, position = operands
        updated = cache.copy()
        updated[self._places(cache.shape, new.shape, int(position))] = new
        return updated

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        (cache, new), name = map(placement.view, self.inputs[:2]), self.inputs[2]
        position = int(placement.graph.constants.get(name, 0))
        target = cache[self._places(cache.shape, new.shape, position)]
        entries = cache.shape[self.axis] - new.shape[self.axis] + 1
        index = Index(name, entries, cache.strides[self.axis])
        transfers.scatter(workspace, placement, new, target, index)
        placement.views[self.output] = cache

    def _places(self, cache: Shape, new: Shape, position: int) -> tuple[slice, ...]:
        size, stop = cache[self.axis], position + new[self.axis]
        if position < 0 or stop > size:
            raise Error(f"the places from {position} to {stop - 1} are not in a cache of {size}")
        return *[slice(None)] * self.axis, slice(position, stop)


def seen_keys(position: int, keys: int, window: int) -> Array:
    age = position - np.arange(keys)
    return (age >= 0) & (age < window)


class CausalMask(Layer):
    """For each of the `keys`, whether the token at the position, its one input, sees that key.

    It sees itself and those before it, and with a `window` only so many of them. A float result is
    0 for those and `hidden` for the others. A uint8 one is 1 and 0.
    """

    operator = "causal_mask"

    keys: int
    window: int | None = None
    hidden: float = -math.inf

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return (self.keys,)

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        return Range.of_array(self._values(graph.types[self.output]))

    def uses_float_lanes(self, graph: Graph) -> bool:
        return True

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        is_seen = seen_keys(int(operands[0]), self.keys, self.window or self.keys)
        return np.where(is_seen, *self._values(result))

    def expand(self, build: Builder) -> GraphTensor:
        kind = build.graph.types[self.output]
        seen, hidden = self._values(kind).astype(np.float32).tolist()

        def causal_mask(position: Value, key: Value) -> Step:
            age = table.subtract(position, key)
            mask = table.where(table.less(age, 0.0), hidden, seen)
            if self.window is None:
                return mask
            return table.where(table.less(age, float(self.window)), mask, hidden)

        operands = [build.tensor(self.inputs[0]), np.arange(self.keys, dtype=np.float32)]
        return apply_formula(build, Formula.of(causal_mask, 2), operands, kind.dtype)

    def _values(self, kind: TensorType) -> Array:
        """For a key that is seen, and for one that is hidden."""
        return np.array([0, self.hidden] if is_float(kind) else [1, 0]).astype(kind.dtype)
