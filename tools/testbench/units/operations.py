"""What a unit under test computes, and stacks of operations for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from weftcore.golden import mma
from weftcore.golden.mma.sparse import Sparse24
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FP64, INT32, Mode
from weftcore.golden.spec.gpus import Gpu
from weftcore.testbench.bits import is_float, patterns, typed_array
from weftcore.testbench.differences import differing
from weftcore.testbench.mma_strategies import checked_shape, resolve_mode

Operation = tuple[Any, NDArray[Any], Any]


@dataclass(frozen=True)
class Operations:
    """a [count, m, k], b [count, k, n] and c [count, m, n].

    With 2:4 sparsity, `a` holds the kept values, `index` their metadata, and `b` has 2k rows.
    """

    a: NDArray[Any]
    b: NDArray[Any]
    c: NDArray[Any]
    index: NDArray[Any] | None = None

    @classmethod
    def of(cls, a: Any, b: NDArray[Any], c: NDArray[Any]) -> Self:
        return cls(a.values, b, c, a.index) if isinstance(a, Sparse24) else cls(a, b, c)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        arrays: Any = [None if field[0] is None else np.concatenate(field) for field in fields]
        return cls(*arrays)

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, chosen: Any) -> Self:
        return replace(self, **{name: x[chosen] for name, x in vars(self).items() if x is not None})

    @property
    def left(self) -> Any:
        """`a`, with its metadata if it is sparse."""
        return self.a if self.index is None else Sparse24(self.a, self.index)

    def dot_products(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """a [results, k], b [results, k] and c [results]: the terms of each element of d."""
        rows, columns = self.a[:, :, None], self.b.swapaxes(1, 2)[:, None]
        if self.index is not None:
            columns = np.take_along_axis(columns, self.left.positions[:, :, None], axis=3)
        a, b = (x.reshape(self.c.size, -1) for x in np.broadcast_arrays(rows, columns))
        return a, b, self.c.ravel()


@dataclass(frozen=True)
class Specification:
    """One operation of the unit is d = a @ b + c in `mode`, with `shape` as (m, n, k)."""

    gpu: Gpu
    mode: Mode
    shape: tuple[int, int, int]
    is_dot_product: bool
    addends: bool
    sum_bits: int

    @classmethod
    def of(
        cls, gpu: Gpu | str, mode: Mode | str, shape: Any, addends: bool, sum_bits: int | None
    ) -> Self:
        gpu = Gpu.resolve(gpu)
        mode = resolve_mode(gpu, mode)
        if mode.is_scaled:
            raise Error(f"mode is {mode}, but a unit's check has no operands for block scales")
        if shape is None:
            has_blocks = mode.a.is_float and mode.a != FP64
            shape = gpu.block_length(mode.a) if has_blocks else mode.instruction_terms
        is_dot_product = not isinstance(shape, tuple | list)
        shape = checked_shape(mode, (1, 1, shape) if is_dot_product else shape)
        bits = mode.accumulator.bits
        if sum_bits not in (None, bits):
            if mode.a.is_float or mode.saturate:
                raise Error(f"sum_bits is for integer sums that wrap, not for {mode}")
            bits = whole_number("sum_bits", sum_bits, 2, INT32.bits)
        return cls(gpu, mode, shape, is_dot_product, bool(addends), bits)

    @property
    def has_narrow_sums(self) -> bool:
        return self.sum_bits < self.mode.accumulator.bits

    def expected(self, operations: Operations) -> NDArray[Any]:
        a, b, c = operations.left, operations.b, operations.c
        d = mma.matmul(a, b, c, gpu=self.gpu, saturate=self.mode.saturate)
        return wrap(d, self.sum_bits) if self.has_narrow_sums else d

    def differs(self, d: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
        """A GPU's FP64 NaNs carry payloads, which the profiles do not describe."""
        return differing_beyond_nan(d, expected) if self.mode.a == FP64 else differing(d, expected)

    def for_adapter(self, operations: Operations) -> list[Operation]:
        """Copies, so that an adapter can do with them as it likes."""
        items = []
        for number in range(len(operations)):
            one = operations[[number]]
            a, b, c = one.a[0], one.b[0], one.c[0]
            if self.is_dot_product:
                a, b, c = a[0], b[:, 0], c[0, 0]
            items.append((a if one.index is None else Sparse24(one.a[0], one.index[0]), b, c))
        return items

    def from_adapter(self, results: Any, count: int) -> NDArray[Any]:
        """d [count, m, n]."""
        if not isinstance(results, list | tuple | np.ndarray) or not np.iterable(results):
            raise Error(f"the adapter must return a list of results, not {results!r}")
        if len(results) != count:
            raise Error(f"the adapter returned {len(results)} results for {count} operations")
        out = self.mode.accumulator
        d = np.array([self._elements(result) for result in results], out.pattern_dtype)
        d = d.view(out.dtype).reshape(count, *self.shape[:2])
        return wrap(d, self.sum_bits) if self.has_narrow_sums else d

    def _elements(self, result: Any) -> list[int]:
        """The bits of each element. A word may hold one, a row of them or all."""
        words, size = self._words(result), self.shape[0] * self.shape[1]
        if not words or size % len(words):
            raise Error(f"the adapter returned {len(words)} numbers for a d of {size} elements")
        width, mask = size // len(words) * self.sum_bits, (1 << self.sum_bits) - 1
        for word in words:
            if not -(1 << width - 1) <= word < 1 << width:
                raise Error(f"the adapter returned {word:#x}, which is wider than {width} bits")
        return [word >> low & mask for word in words for low in range(0, width, self.sum_bits)]

    def _words(self, result: Any) -> list[int]:
        if isinstance(result, int):
            return [result]
        if isinstance(result, list | tuple):
            return [word for part in result for word in self._words(part)]
        array, dtype = typed_array(result), self.mode.accumulator.dtype
        if array is None or (is_float(array.dtype) and array.dtype.type is not dtype.type):
            raise Error(
                f"the adapter returned {result!r} for a d, which must be its bits or {dtype.name}"
            )
        return (patterns(array) if is_float(array.dtype) else array).ravel().tolist()


def wrap(sums: NDArray[Any], bits: int) -> NDArray[np.int32]:
    half = 1 << bits - 1
    return ((sums.astype(np.int64) + half) % (2 * half) - half).astype(np.int32)


def differing_beyond_nan(d: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    return differing(d, expected) & ~(np.isnan(d) & np.isnan(expected))
