"""Mma and Seed."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden import mma
from weftcore.golden.machine.chain import ChainTarget, Reader
from weftcore.golden.machine.core import Core
from weftcore.golden.machine.matrix import full_and_last, row_region
from weftcore.golden.machine.region import Region, accumulator_blocks, scratchpad
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.mma.packing import unpack, unpack_blocks
from weftcore.golden.spec.commands import Mma, Seed, vector_bytes
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP64, UINT8, Format, Mode

_Parts = list[NDArray[np.uint8]]


def multiply(command: Mma, core: Core, storage: Storage) -> list[Effect]:
    config, (blocks, _, _, k0, _, _) = core.config, command.counts
    mode = command.mode_after(core.scales, config)
    whole, columns = config.mma_line_bytes << mode.sparse, config.cols >> (mode.a == FP64)
    weight_bytes, row_bytes = vector_bytes(config, mode, whole)
    steps = [
        (x, *vector_bytes(config, mode, n)) for x, n in full_and_last(k0, whole, command.depth)
    ]
    parts = []
    for block, width in full_and_last(blocks, columns, command.width):
        rows = [row_region(command, block, step, size) for step, _, size in steps]
        tiles = [_tiles(command, block, width, step, size) for step, size, _ in steps]
        parts.append((block, width, rows, tiles))
    effects = claim(command, core, storage, [each for *_, a, b in parts for each in a + b])

    for block, width, rows, tiles in parts:
        target = accumulators(command, mode, config, storage, block, width)
        b = rows_in(target, [storage[region] for region in rows], row_bytes)
        weights = [storage[region] for region in tiles]
        if mode.sparse:
            a = reader(weights, weight_bytes, UINT8, (len(block), width, -1, weight_bytes))
            effects += [core.chain.close, partial(_add_sparse, config, target, a, b)]
        else:
            a = reader(weights, weight_bytes, mode.a, (len(block), width, -1))
            effects.append(partial(core.chain.extend, target, a, b))
    return effects


def claim(command: Mma, core: Core, storage: Storage, reads: list[Region]) -> list[Effect]:
    """Claim these and the accumulators. The effects clear those, unless the command accumulates."""
    blocks, *_, m1, m0 = command.counts
    target = accumulator_blocks(command.accumulator, blocks, m1 * m0)
    storage.claim(reads, [target])
    if not command.accumulate:
        return [core.chain.close, partial(storage[target].fill, 0)]
    cols = core.config.cols
    has_more = core.config.accumulator_cols > cols
    return [partial(storage[target][..., cols:].fill, 0)] if has_more else []


def accumulators(
    command: Mma, mode: Mode, config: Config, storage: Storage, blocks: range, width: int
) -> ChainTarget:
    gpu, rows = config.mma, command.counts[-2] * command.counts[-1]
    assert gpu is not None
    region = accumulator_blocks(command.accumulator + blocks.start * rows, len(blocks), rows)
    return ChainTarget(gpu, mode, region, width, storage[region])


def rows_in(target: ChainTarget, parts: _Parts, step_bytes: int) -> Reader:
    """[block or 1, m, k]"""
    return reader(parts, step_bytes, target.mode.b, (len(parts[0]), target.words.shape[1], -1))


def seed(command: Seed, config: Config, storage: Storage) -> Effect:
    (blocks, m1, m0), size = command.counts, 2 if command.half_sums else 4
    sources = []
    for block, width in full_and_last(blocks, config.cols, command.width):
        start = command.source + block.start * command.strides[0]
        shape = len(block), m1, m0, width * size
        sources.append((block, scratchpad(start, shape, (*command.strides, 1))))
    target = accumulator_blocks(command.accumulator, blocks, m1 * m0)
    storage.claim([source for _, source in sources], [target])
    words, views = storage[target], [(block, storage[source]) for block, source in sources]

    def effect() -> None:
        words[...] = 0
        for block, view in views:
            values = unpack(view, 8 * size).reshape(len(block), m1 * m0, -1)
            words[block.start : block.stop, :, : values.shape[-1]] = values.astype(np.int32)

    return effect


def _tiles(command: Mma, blocks: range, width: int, steps: range, length: int) -> Region:
    """[block, n, k2, k1, k0, byte]"""
    by_block, by_k2, by_k1, by_k0 = command.weight_strides
    return scratchpad(
        command.weights + blocks.start * by_block + steps.start * by_k0,
        (len(blocks), width, *command.counts[1:3], len(steps), length),
        (by_block, command.pitch, by_k2, by_k1, by_k0, 1),
    )


def reader(parts: _Parts, length: int, format: Format, shape: tuple[int, ...]) -> Reader:
    """For [..., k0, byte] in parts. A short last step is padded to `length`, but not in FP64."""
    missing = -parts[-1].shape[-1] % (8 if format == FP64 else length)
    if len(parts) == 1 and not missing and not (format.is_packed or format.block_scale):
        values = parts[0].view(format.dtype)
        return lambda: values.copy().reshape(shape)

    def read() -> NDArray[Any]:
        runs = [part.reshape(*part.shape[:-2], -1) for part in parts]
        padding = np.zeros((*runs[0].shape[:-1], missing), np.uint8)
        # numpy orders the axes of a join by their strides, of which any may be 0.
        data = np.ascontiguousarray(np.concatenate([*runs, padding], axis=-1))
        return values_in(data, format).reshape(shape)

    return read


def values_in(data: NDArray[np.uint8], format: Format) -> NDArray[Any]:
    if format.block_scale:
        return unpack_blocks(data, format)
    return (unpack(data, format.bits) if format.is_packed else data).view(format.dtype)


def _add_sparse(config: Config, target: ChainTarget, tiles: Reader, read_rows: Reader) -> None:
    """The tiles are [block, n, step, byte], and the rows [block or 1, m, k]."""
    weights, rows = tiles(), read_rows()
    mode, dense_bytes, (blocks, width) = target.mode, config.mma_line_bytes, weights.shape[:2]
    # Nothing keeps two kept values of a group from having one index, so select the rows here.
    kept = values_in(weights[..., :dense_bytes], mode.a)
    index = unpack(weights[..., dense_bytes:], 2)[..., : kept.shape[-1]].reshape(blocks, width, -1)
    selected_k = np.arange(index.shape[-1]) // 2 * 4 + index
    rows = np.broadcast_to(rows, (blocks, *rows.shape[1:]))
    selected = np.take_along_axis(rows[:, None], selected_k[:, :, None], axis=3)
    kept = kept.reshape(blocks, width, -1, 1)
    c = target.values.swapaxes(1, 2)[..., None]
    results = mma.matmul(selected, kept, c, gpu=target.gpu, saturate=mode.saturate)
    target.write(results[..., 0].swapaxes(1, 2))
