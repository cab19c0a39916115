"""What a decoder's step computes from the position alone. The host computes that as it compiles.

It starts from `position_ids`, from `attention_mask` and from the shapes that hold the cache's
length. Rotary angles and learned positions become tables, and masks become constants or bands.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor, Shape
from weftcore.frontend.decoder import CacheBuilder, sliding_window
from weftcore.frontend.node import Node
from weftcore.frontend.onnx.model_file import MALFORMED
from weftcore.frontend.onnx.operators.rotary import angles_at
from weftcore.frontend.operands import constant
from weftcore.frontend.values import Value
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

# Shapes and angles are kept for every position. Masks would take context² elements.
_MOST_KEPT = 128


class ByPosition:
    """An array for each of the `positions`. Its `shape` is that at the last one."""

    def __init__(self, compute: Callable[[int], Array], positions: range) -> None:
        self._compute, self.positions = compute, positions
        self._kept: dict[int, Array] = {}
        self._latest: dict[int, Array] = {}
        self.last = self.at(positions[-1])
        self.shape, self.dtype = self.last.shape, self.last.dtype

    def at(self, position: int) -> Array:
        if (array := self._kept.get(position, self._latest.get(position))) is not None:
            return array
        try:
            array = self._compute(position)
        except MALFORMED as error:
            raise Error(
                f"it fails at position {position:,} ({error}), so take a smaller context"
            ) from error
        if array.size <= _MOST_KEPT:
            self._kept[position] = array
        else:
            self._latest = {position: array}
        return array

    def follows(self, expected: Callable[[int], Any]) -> bool:
        return all(np.array_equal(self.at(p), expected(p)) for p in self.positions)

    @cached_property
    def has_one_shape(self) -> bool:
        return all(self.at(p).shape == self.shape for p in self.positions)

    @cached_property
    def counts_keys(self) -> Array | None:
        """Which elements are the number of keys, if all the others are constant."""
        if not self.has_one_shape:
            return None
        varies = self.at(self.positions[0]) != self.last
        return varies if self.follows(lambda p: np.where(varies, p + 1, self.last)) else None


class Positions:
    """Makes each `ByPosition` once, and its tensor too, as every layer asks for the same ones."""

    def __init__(self, cache: CacheBuilder) -> None:
        self.cache, self.context = cache, cache.settings.context
        # A step follows a prompt.
        self._range = range(min(1, self.context - 1), self.context)
        self._made: dict[Hashable, Any] = {}

    @property
    def is_single(self) -> bool:
        """With one position, all is constant, and no place of the cache is unwritten."""
        return len(self._range) == 1

    def once(self, key: Sequence[Any], make: Callable[[], Any]) -> Any:
        """Arrays in the key count by their contents."""
        found = tuple(_digest(x) if isinstance(x, np.ndarray) else x for x in key)
        if found not in self._made:
            self._made[found] = make()
        return self._made[found]

    def of(self, compute: Callable[[int], Array]) -> ByPosition:
        return ByPosition(compute, self._range)

    def computed(self, function: Callable[[list[Any]], Array], operands: Sequence[Any]) -> Any:
        """A plain array if the position turns out to make no difference."""
        y = self.of(
            lambda p: function([x.at(p) if isinstance(x, ByPosition) else x for x in operands])
        )
        return y.last if y.follows(lambda _: y.last) else y

    def shaped(self, shape: Shape, axis: int) -> ByPosition:
        """Zeros whose axis is as much shorter as the position is before the last."""

        def zeros(position: int) -> Array:
            sizes = list(shape)
            sizes[axis] -= self.context - 1 - position
            return np.broadcast_to(np.uint8(0), sizes)

        return self.once(["shaped", shape, axis], lambda: self.of(zeros))

    def offset(self, x: Any, offset: int) -> bool:
        """Whether it is one number, the position plus the offset."""
        y = x if isinstance(x, ByPosition) else self.of(lambda _: constant(x, "length"))
        key = ["offset", x, offset]
        return self.once(key, lambda: y.follows(lambda p: np.full(y.shape, p + offset)))

    def table(self, node: Node, x: ByPosition) -> GraphTensor:
        if not x.has_one_shape:
            raise Error("it reads a tensor whose shape grows with the text, and is no mask")
        return self.once(["table", x], lambda: self._table(node, self._rows(x)))

    def angles(
        self, node: Node, cos: Value, sin: Value, ids: Any, is_interleaved: bool
    ) -> tuple[Value, Value]:
        """In the place of `angles_at`."""
        if not isinstance(ids, ByPosition):
            return angles_at(node, cos, sin, ids, is_interleaved)
        tables = constant(cos, "cos_cache"), constant(sin, "sin_cache")

        def make() -> tuple[GraphTensor, ...]:
            rows: Any = angles_at(node, *tables, self._rows(ids), is_interleaved)
            return tuple(self._table(node, part) for part in rows)

        return self.once(["angles", *tables, ids, is_interleaved], make)

    def band(
        self, node: Node, dtype: Any, window: int | None = None, hidden: float = -np.inf
    ) -> GraphTensor:
        """The `CausalMask`, of one axis."""
        kind, shape = np.dtype(dtype), (self.context,)
        key = ["band", kind, window, hidden]
        return self.once(key, lambda: self.cache.mask(node, shape, kind, window, hidden))

    def mask(self, node: Node, x: ByPosition) -> Value:
        """For all places of the cache. What it has after the position is arbitrary."""
        return self.once(["mask", x], lambda: self._mask(node, x))

    def _mask(self, node: Node, x: ByPosition) -> Value:
        last = x.last
        if x.shape[-1:] == (self.context,):
            if x.follows(lambda p: last[..., : p + 1]):
                return last
            hidden, seen = last.flat[0], last.flat[-1]
            if window := sliding_window(x.at, x.positions, seen, hidden, grows=True):
                if is_float(last) and seen == 0:
                    y = self.band(node, np.float32, window, float(hidden))
                else:
                    values = [self.band(node, np.bool_, window), *map(np.asarray, (seen, hidden))]
                    y = node.lanes("where", values, np.float32 if is_float(last) else x.dtype)
                return node.expand(y, x.shape)
        raise Error("its mask changes with the position, and not as a sliding window does")

    def _rows(self, x: ByPosition) -> Array:
        return np.stack([x.at(max(position, self._range[0])) for position in range(self.context)])

    def _table(self, node: Node, rows: Array) -> GraphTensor:
        return self.cache.table(node, rows.astype(np.float32) if is_float(rows) else rows)


def _digest(array: Array) -> Hashable:
    return array.shape, array.dtype, hashlib.sha1(array.tobytes()).digest()
