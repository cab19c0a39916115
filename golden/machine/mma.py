"""Mma and Seed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden import mma
from weftcore.golden.machine.matrix import full_and_last, row_region
from weftcore.golden.machine.region import Region, accumulator_blocks, scratchpad
from weftcore.golden.machine.storage import Storage
from weftcore.golden.mma.gemm import product
from weftcore.golden.mma.operands import Operands
from weftcore.golden.mma.packing import unpack
from weftcore.golden.spec.commands import Mma, Seed, sparse_line_bytes
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP16, FP64, Format, Mode
from weftcore.golden.spec.gpus import Gpu


def multiply(command: Mma, config: Config, storage: Storage) -> None:
    mode, (blocks, _, _, k0, m1, m0) = command.mode, command.counts
    dense_bytes, columns = config.mma_line_bytes, config.cols >> (mode.a == FP64)
    weight_bytes = sparse_line_bytes(config, mode.a) if mode.sparse else dense_bytes
    parts = []
    for block, width in full_and_last(blocks, columns, command.width):
        steps = full_and_last(k0, dense_bytes << mode.sparse, command.depth)
        rows = [row_region(command, block, step, depth) for step, depth in steps]
        tiles = [
            _tiles(command, block, width, step, weight_bytes if mode.sparse else depth)
            for step, depth in steps
        ]
        parts.append((block, width, rows, tiles))
    target = accumulator_blocks(command.accumulator, blocks, m1 * m0)
    storage.claim([region for *_, rows, tiles in parts for region in rows + tiles], [target])

    words = storage[target]
    if not command.accumulate:
        words[...] = 0
    for block, width, rows, tiles in parts:
        b = joined([storage[region] for region in rows], dense_bytes << mode.sparse, mode.b)
        b = values_in(b, mode.b).reshape(len(b), m1 * m0, -1)
        weights = joined([storage[region] for region in tiles], weight_bytes, mode.a)
        sums = sums_in(words[block.start : block.stop], mode.accumulator)[..., :width]
        sums[...] = _product(command, config, weights, b, sums)
        if mode.accumulator == FP16:
            words[block.start : block.stop] &= 0xFFFF


def seed(command: Seed, config: Config, storage: Storage) -> None:
    (blocks, m1, m0), size = command.counts, 2 if command.half_sums else 4
    sources = []
    for block, width in full_and_last(blocks, config.cols, command.width):
        start = command.source + block.start * command.strides[0]
        shape = len(block), m1, m0, width * size
        sources.append((block, scratchpad(start, shape, (*command.strides, 1))))
    target = accumulator_blocks(command.accumulator, blocks, m1 * m0)
    storage.claim([source for _, source in sources], [target])
    words = storage[target]
    words[...] = 0
    for block, source in sources:
        values = unpack(storage[source], 8 * size).reshape(len(block), m1 * m0, -1)
        words[block.start : block.stop, :, : values.shape[-1]] = values.astype(np.int32)


def _tiles(command: Mma, blocks: range, width: int, steps: range, length: int) -> Region:
    """[block, n, k2, k1, k0, byte]"""
    by_block, by_k2, by_k1, by_k0 = command.weight_strides
    return scratchpad(
        command.weights + blocks.start * by_block + steps.start * by_k0,
        (len(blocks), width, *command.counts[1:3], len(steps), length),
        (by_block, command.pitch, by_k2, by_k1, by_k0, 1),
    )


def joined(parts: list[NDArray[np.uint8]], length: int, format: Format) -> NDArray[np.uint8]:
    """[..., k0, byte] in parts, as [..., byte]. A short last step is padded, but not in FP64."""
    runs = []
    for part in parts:
        if missing := -part.shape[-1] % (8 if format == FP64 else length):
            part = np.concatenate([part, np.zeros((*part.shape[:-1], missing), np.uint8)], axis=-1)
        runs.append(part.reshape(*part.shape[:-2], -1))
    return np.concatenate(runs, axis=-1)


def values_in(data: NDArray[np.uint8], format: Format) -> NDArray[Any]:
    return unpack(data, format.bits).astype(format.pattern_dtype, copy=False).view(format.dtype)


def sums_in(words: NDArray[np.int32], format: Format) -> NDArray[Any]:
    sums = words.view(format.dtype)
    return sums[..., ::2] if format == FP16 else sums


def dense_product(
    gpu: Gpu, mode: Mode, tiles: NDArray[Any], rows: NDArray[Any], sums: NDArray[Any]
) -> NDArray[Any]:
    """`tiles` is [block, n, k], `rows` [block or 1, m, k], and `sums` [block, m, n]."""
    blocks, m, n = sums.shape
    a, b, c = tiles, rows.swapaxes(1, 2), sums.swapaxes(1, 2)
    if len(rows) == 1:
        # As one tall matrix, which numpy works through sooner.
        a, c = a.reshape(1, blocks * n, -1), c.reshape(1, blocks * n, m)
    return product(gpu, Operands(mode, a, b, c, None, (blocks, n, m))).swapaxes(1, 2)


def _product(
    command: Mma, config: Config, weights: NDArray[np.uint8], rows: NDArray[Any], sums: NDArray[Any]
) -> NDArray[Any]:
    """`weights` is [block, n, ...], `rows` [block, m, k], and `sums` [block, m, n]."""
    assert config.mma is not None
    mode, dense_bytes, (blocks, width) = command.mode, config.mma_line_bytes, weights.shape[:2]
    options: dict[str, Any] = {"gpu": config.mma, "saturate": mode.saturate}
    if not mode.sparse:
        tiles = values_in(weights, mode.a).reshape(blocks, width, -1)
        return dense_product(config.mma, mode, tiles, rows, sums)

    # Nothing keeps two kept values of a group from having one place, so select the rows here.
    weights = weights.reshape(blocks, width, -1, sparse_line_bytes(config, mode.a))
    kept = values_in(weights[..., :dense_bytes], mode.a)
    index = unpack(weights[..., dense_bytes:], 2)[..., : kept.shape[-1]].reshape(blocks, width, -1)
    selected_k = np.arange(index.shape[-1]) // 2 * 4 + index
    rows = np.broadcast_to(rows, (blocks, *rows.shape[1:]))
    selected = np.take_along_axis(rows[:, None], selected_k[:, :, None], axis=3)
    kept = kept.reshape(blocks, width, -1, 1)
    results = mma.matmul(selected, kept, sums.swapaxes(1, 2)[..., None], **options)
    return results[..., 0].swapaxes(1, 2)
