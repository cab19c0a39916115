"""The operands of a matrix product: checked, broadcast, and stacked into three dimensions."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from weftcore.golden.mma.block_scaled import BlockScaled, scaled_pair, tensor_gain
from weftcore.golden.mma.sparse import Sparse24
from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import Mode
from weftcore.golden.spec.gpus import Gpu


@dataclass(frozen=True)
class Operands:
    """a [batch, M, K], b [batch, K, N] and c [batch, M, N]; the result is to have `shape`.

    If sparse, `a` holds the kept values, `index` their sparsity metadata, and `b` has 2K rows.
    Block-scaled operands are patterns.
    """

    mode: Mode
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    index: np.ndarray | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, gpu: Gpu, a: Any, b: Any, c: Any = None, *, saturate: bool = False) -> Self:
        """Follow the shapes of `numpy.matmul`; `c` broadcasts to the result."""
        if isinstance(b, Sparse24):
            raise Error("b is 2:4 sparse, but only a can be: transpose the matmul")
        sparse = isinstance(a, Sparse24)
        if sparse:
            a.check_along_rows()
        if isinstance(a, BlockScaled) or isinstance(b, BlockScaled):
            a, b = scaled_pair({"a": (a, -1), "b": (b, -2)})
            if tensor_gain(a, b) is not None:
                raise Error("an MMA unit applies no tensor_scale: multiply its results by that")
            a, b, types = a.patterns, b.patterns, (a.format, b.format)
        else:
            a, b = a if sparse else as_numpy("a", a), as_numpy("b", b)
            types = a.dtype, b.dtype
        c = None if c is None else as_numpy("c", c)
        c_dtype = None if c is None else c.dtype
        mode = Mode.of(*types, c_dtype, saturate=saturate, sparse=sparse)
        gpu.check(mode)

        batch, shape = _result_shape(a.shape, b.shape)
        c = np.zeros((), mode.accumulator.dtype) if c is None else c
        try:
            c = np.broadcast_to(c, shape)
        except ValueError:
            raise Error(f"c has shape {c.shape}, but the result has {shape}") from None

        def stacked(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x, batch + x.shape[-2:]).reshape(math.prod(batch), *x.shape[-2:])

        b, index = stacked(b[:, None] if b.ndim == 1 else b), None
        if isinstance(a, Sparse24):
            a, index = a.values, stacked(a.index)
            if padding := -b.shape[1] % 4:
                b = np.concatenate([b, np.zeros((len(b), padding, b.shape[2]), b.dtype)], axis=1)
        a = stacked(np.atleast_2d(a))
        return cls(mode, a, b, c.reshape(len(a), a.shape[1], b.shape[2]), index, shape)


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    if not a or not b:
        raise Error(f"a and b need at least one dimension, but have shapes {a} and {b}")
    if a[-1] != (rows := b[-min(len(b), 2)]):
        raise Error(f"a {a} has {a[-1]} columns, but b {b} has {rows} rows")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise Error(f"the batch dimensions of a {a} and b {b} do not broadcast") from None
    return batch, batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())
