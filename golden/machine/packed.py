"""Mma on packed weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine.matrix import full_and_last, row_region
from weftcore.golden.machine.mma import dense_product, joined, sums_in, values_in
from weftcore.golden.machine.region import Region, accumulator_blocks, scratchpad
from weftcore.golden.machine.storage import Storage
from weftcore.golden.mma.expansion import expand
from weftcore.golden.spec.commands import Mma, Scales, packed_vector_bytes
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP16


def multiply_packed(command: Mma, setup: Scales, config: Config, storage: Storage) -> None:
    assert config.mma is not None
    mode, (blocks, _, _, k0, m1, m0) = command.mode, command.counts
    steps = full_and_last(k0, config.mma_line_bytes, command.depth)
    rows = [row_region(command, range(blocks), step, depth) for step, depth in steps]
    regions = packed_regions(command, setup, config)
    target = accumulator_blocks(command.accumulator, blocks, m1 * m0)
    storage.claim(rows + regions, [target])

    tiles = _expanded(command, setup, config, *(storage[region] for region in regions))
    b = joined([storage[region] for region in rows], config.mma_line_bytes, mode.b)
    b = values_in(b, mode.b).reshape(len(b), m1 * m0, -1)
    words = storage[target]
    if not command.accumulate:
        words[...] = 0
    sums = sums_in(words, mode.accumulator)
    sums[...] = dense_product(config.mma, mode, tiles, b, sums)
    if mode.accumulator == FP16:
        words &= 0xFFFF


def packed_regions(command: Mma, setup: Scales, config: Config) -> list[Region]:
    """Of the tiles, their scales, and their zero points if they have any: [tile loops, byte]."""
    format, cols, scales = command.weight_type.format, config.cols, command.weights + setup.scales
    runs = [
        (command.weights, command.weight_strides, cols * packed_vector_bytes(config, format)),
        (scales, setup.strides, setup.scale_type.format.packed_bytes(cols)),
        *[(scales + setup.zeros, setup.strides, format.packed_bytes(cols))] * setup.column_zeros,
    ]
    return [
        scratchpad(address, (*command.counts[:4], length), (*strides, 1))
        for address, strides, length in runs
    ]


def _expanded(
    command: Mma,
    setup: Scales,
    config: Config,
    tiles: NDArray[np.uint8],
    scales: NDArray[np.uint8],
    zeros: NDArray[np.uint8] | None = None,
) -> NDArray[Any]:
    """[block, n, k]"""
    format, to = command.weight_type.format, command.input_type.format
    if zeros is None:
        zero_points = values_in(np.array([setup.zero], np.uint8), format)[0]
    else:
        zero_points = values_in(zeros, format)[..., None]
    values = values_in(tiles, format).reshape(*command.counts[:4], config.cols, config.rows)
    factors = values_in(scales, setup.scale_type.format)[..., None]
    weights = expand(values, factors, zero_points, to.dtype)
    weights[:, :, :, -1, :, -(-command.depth // to.dtype.itemsize) :] = 0
    return np.moveaxis(weights, -2, 1).reshape(len(weights), config.cols, -1)
