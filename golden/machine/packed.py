"""Mma on packed weights."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.machine.core import Core
from weftcore.golden.machine.matrix import full_and_last, row_region
from weftcore.golden.machine.mma import accumulators, claim, rows_in, values_in
from weftcore.golden.machine.region import Region, scratchpad
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.mma.expansion import expand
from weftcore.golden.spec.commands import Mma, Scales, packed_vector_bytes
from weftcore.golden.spec.config import Config


def multiply_packed(command: Mma, core: Core, storage: Storage) -> list[Effect]:
    config, setup, (blocks, _, _, k0, _, _) = core.config, core.scales, command.counts
    steps = full_and_last(k0, config.mma_line_bytes, command.depth)
    row_regions = [row_region(command, range(blocks), step, depth) for step, depth in steps]
    regions = packed_regions(command, setup, config)
    clearing = claim(command, core, storage, row_regions + regions)
    rows, packed = [storage[each] for each in row_regions], [storage[each] for each in regions]
    target = accumulators(command, command.mode, config, storage, range(blocks), config.cols)

    tiles = partial(_expanded, command, setup, config, *packed)
    b = rows_in(target, rows, config.mma_line_bytes)
    return [*clearing, partial(core.chain.extend, target, tiles, b)]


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
