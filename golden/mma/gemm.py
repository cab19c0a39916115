"""Whole matrix products, in the order of k and with the roundings of a tensor core."""

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from weftcore.golden.mma import blocks, fp64
from weftcore.golden.mma.operands import Operands
from weftcore.golden.mma.rounding import from_patterns, ieee_add, round_to, to_patterns
from weftcore.golden.mma.sparse import Sparse24
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import E4M3, E5M2, FP16, FP32, FP64, Mode
from weftcore.golden.spec.gpus import Gpu

# Results worked on together: a block's products for this many stay in the cache.
_CHUNK = 8192

# Takes patterns a[k, ...] and b[k, ...] and values c[...], and gives the values d[...].
Dot = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def matmul(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    gpu: Gpu | str,
    saturate: bool = False,
    promote_every: int | None = None,
    via_fp16: bool = False,
) -> np.ndarray:
    """a @ b + c as `gpu` computes it, with the shapes of `numpy.matmul`. `a` may be a `Sparse24`.

    The types choose the mode: float32 operands are read as TF32, and a float16 `c` accumulates in
    FP16. `saturate` clamps integers after each instruction. Two options are for FP8 alone:
    `promote_every` starts a chain from zero for each so many columns of `a`, and adds the chains
    to `c` in IEEE FP32; `via_fp16` takes the route of `mma.sync` on Hopper and Blackwell.

    Either operand may be `BlockScaled`, with no `tensor_scale`.
    """
    gpu = Gpu.resolve(gpu)
    operands = Operands.of(gpu, a, b, c, saturate=saturate)
    mode = operands.mode
    dot: Dot = partial(_chain, gpu, mode)
    if via_fp16:
        _check_via_fp16(gpu, mode)
        dot = partial(_via_fp16, gpu, mode)
    if promote_every is not None:
        dot = partial(_promoted, dot, promotion_terms(gpu, mode, promote_every))
    return product(gpu, operands, dot)


def product(gpu: Gpu, operands: Operands, dot: Dot | None = None) -> np.ndarray:
    """As `matmul`, for operands that are known to be right. A `dot` replaces the plain chain."""
    if not operands.mode.a.is_float:
        return _integer_product(operands).reshape(operands.shape)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        d = _in_chunks(dot or partial(_chain, gpu, operands.mode), operands)
    return d.reshape(operands.shape)


def promotion_terms(gpu: Gpu, mode: Mode, promote_every: Any) -> int:
    """The products in each promoted chain, after checking that `mode` can be promoted."""
    if mode.a not in (E4M3, E5M2) or mode.accumulator != FP32:
        raise Error(f"promote_every is for FP8 with FP32 results, not for {mode}")
    step = gpu.block_length(mode.a) << mode.sparse
    if not isinstance(promote_every, int | np.integer) or promote_every < 1 or promote_every % step:
        raise Error(f"promote_every must be a positive multiple of {step}, not {promote_every!r}")
    return int(promote_every) >> mode.sparse


def _chain(gpu: Gpu, mode: Mode, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    start = c.astype(np.float64, order="C")
    if mode.a == FP64:
        return round_to(fp64.chain(from_patterns(a, FP64), from_patterns(b, FP64), start), c.dtype)
    return round_to(blocks.chain(gpu, mode, a, b, start), c.dtype)


def _promoted(dot: Dot, terms: int, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    for k in range(0, len(a), terms):
        c = ieee_add(c, dot(a[k : k + terms], b[k : k + terms], np.zeros_like(c)))
    return c


def _check_via_fp16(gpu: Gpu, mode: Mode) -> None:
    if mode.a not in (E4M3, E5M2) or mode.sparse:
        raise Error(f"via_fp16 is for dense FP8, not for {mode}")
    if not gpu.fp8_via_fp16:
        raise Error(f"via_fp16: {gpu} does not widen FP8 to FP16")


def _via_fp16(gpu: Gpu, mode: Mode, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Per instruction: the terms with k & 2 == 0 from zero, then the others, and c last."""
    wide = dataclasses.replace(mode, a=FP16, b=FP16)
    a = to_patterns(from_patterns(a, mode.a), FP16)
    b = to_patterns(from_patterns(b, mode.b), FP16)
    for start in range(0, len(a), mode.instruction_terms):
        k = np.arange(start, min(start + mode.instruction_terms, len(a)))
        total = np.zeros_like(c)
        for half in (k[k & 2 == 0], k[k & 2 != 0]):
            total = _chain(gpu, wide, a[half], b[half], total)
        c = ieee_add(c, total)
    return c


def _in_chunks(dot: Dot, operands: Operands) -> np.ndarray:
    mode, index = operands.mode, operands.index
    a, b = to_patterns(operands.a, mode.a), to_patterns(operands.b, mode.b)
    c = operands.c.astype(mode.accumulator.dtype)
    batch, m, n = c.shape
    columns = max(1, min(n, max(256, _CHUNK // max(m, 1))))
    rows = max(1, min(m, _CHUNK // columns))
    tiles = max(1, _CHUNK // (rows * columns))
    # numpy is quick along the last axis only, so that is the longest of the three.
    axes = sorted(range(3), key=[min(batch, tiles), rows, columns].__getitem__)

    for t, i, j in itertools.product(_slices(batch, tiles), _slices(m, rows), _slices(n, columns)):
        left, right = a[t, i, None, :], b[t, None, :, j].swapaxes(2, 3)
        if index is not None:
            positions = Sparse24(operands.a[t, i], index[t, i]).positions
            right = np.take_along_axis(right, positions[:, :, None, :], axis=3)
        target = c[t, i, j].transpose(axes)
        target[...] = dot(left.transpose(3, *axes), right.transpose(3, *axes), target)
    return c


def _slices(count: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, count, step)]


def _integer_product(operands: Operands) -> np.ndarray:
    """BLAS is exact here: every partial sum is a whole number far below 2^53."""
    mode, a = operands.mode, operands.a
    if operands.index is not None:
        a = Sparse24(a, operands.index).to_dense()
    a, b, total = (x.astype(np.float64) for x in (a, operands.b, operands.c))
    if not mode.saturate:
        return (total + a @ b).astype(np.int64).astype(np.int32)
    for k in _slices(a.shape[2], mode.instruction_terms << mode.sparse):
        total = np.clip(total + a[:, :, k] @ b[:, k], -(2**31), 2**31 - 1)
    return total.astype(np.int32)
