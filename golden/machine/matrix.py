"""Matrix."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.golden.integers import centered, sums_of_products
from weftcore.golden.machine.region import Region, accumulator_blocks, scratchpad
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.spec.commands import Element, Matrix, Product
from weftcore.golden.spec.config import Config

# Operands larger than this are multiplied in parts, as float32 takes four times their memory.
_MOST_BYTES_AT_ONCE = 1 << 21


def multiply(command: Matrix, config: Config, storage: Storage) -> Effect:
    blocks, _, _, k0, m1, m0 = command.counts
    parts = [
        (
            block,
            row_region(command, block, steps, depth),
            _tiles(command, block, width, steps, depth),
        )
        for block, width in full_and_last(blocks, config.pe_cols, command.width)
        for steps, depth in full_and_last(k0, config.pe_rows, command.depth)
    ]
    zeros = scratchpad(command.zeros, [command.width if blocks == 1 else config.pe_cols], [1])
    target = accumulator_blocks(command.accumulator, blocks, m1 * m0)
    reads = [region for _, *operands in parts for region in operands]
    storage.claim([*reads, zeros] if command.column_zeros else reads, [target])

    shared_zero = np.array([command.weight_zero], np.uint8)
    weight_zeros = storage[zeros] if command.column_zeros else shared_zero
    sums = storage[target]
    views = [(block, storage[rows], storage[tiles]) for block, rows, tiles in parts]

    def effect() -> None:
        if not command.accumulate:
            sums[...] = 0
        for block, rows, tiles in views:
            width = tiles.shape[-1]
            product = _product(command, rows, tiles, weight_zeros[:width])
            sums[block.start : block.stop, :, :width] += product.astype(np.int32)

    return effect


def full_and_last(count: int, full: int, last: int) -> list[tuple[range, int]]:
    """The points of a loop, grouped by how many rows or columns their tiles have."""
    if count == 1 or last == full:
        return [(range(count), last)]
    return [(range(count - 1), full), (range(count - 1, count), last)]


def row_region(command: Product, blocks: range, steps: range, depth: int) -> Region:
    """[block, m1, m0, k2, k1, k0, k], with one block if they all have the same rows."""
    _, k2, k1, _, m1, m0 = command.counts
    by_block, by_k2, by_k1, by_k0, by_m1, by_m0 = command.input_strides
    return scratchpad(
        command.input + blocks.start * by_block + steps.start * by_k0,
        (len(blocks) if by_block else 1, m1, m0, k2, k1, len(steps), depth),
        (by_block, by_m1, by_m0, by_k2, by_k1, by_k0, 1),
    )


def _tiles(command: Matrix, blocks: range, width: int, steps: range, depth: int) -> Region:
    """[block, k2, k1, k0, k, n]"""
    by_block, _, _, by_k0 = command.weight_strides
    within_tile = (1, command.pitch) if command.transposed else (command.pitch, 1)
    return scratchpad(
        command.weights + blocks.start * by_block + steps.start * by_k0,
        (len(blocks), *command.counts[1:3], len(steps), depth, width),
        (*command.weight_strides, *within_tile),
    )


def _product(
    command: Matrix, rows: NDArray[np.uint8], tiles: NDArray[np.uint8], zeros: NDArray[Any]
) -> NDArray[np.int64]:
    """[block, m1 * m0, n]"""
    k_loops = tiles.shape[1:4]
    if max(rows.size, tiles.size) > _MOST_BYTES_AT_ONCE and max(k_loops) > 1:
        loop = k_loops.index(max(k_loops))
        halves = zip(
            np.array_split(rows, 2, 3 + loop), np.array_split(tiles, 2, 1 + loop), strict=True
        )
        first, second = (_product(command, *half, zeros) for half in halves)
        return first + second

    factors = zip(
        _values(rows, command.input_type, np.uint8(command.input_zero)),
        _values(tiles, command.weight_type, zeros),
        strict=True,
    )
    row_count, width = rows.shape[1] * rows.shape[2], tiles.shape[-1]
    sums = np.zeros((len(tiles), row_count, width), np.int64)
    for a, b in factors:
        sums += sums_of_products(a.reshape(len(a), row_count, -1), b.reshape(len(b), -1, width))
    return sums


def _values(data: NDArray[np.uint8], kind: Element, zero: ArrayLike) -> list[NDArray[np.float32]]:
    """The bytes less their zero point, or their low nibbles and their high ones."""
    dtype = np.int8 if kind.format.signed else np.uint8
    values = data.view(dtype)
    if kind.format.is_packed:
        return [centered(values << 4 >> 4, 0), centered(values >> 4, 0)]
    return [centered(values, np.asarray(zero).view(dtype))]
