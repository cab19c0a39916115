"""Follows a matmul tile by tile, to the first partial sum that is wrong.

Its last write to a row may come thousands of cycles after the mistake.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.diagnosis.accesses import Accesses
from weftcore.diagnosis.effects import wrong_write
from weftcore.diagnosis.finding import Finding
from weftcore.golden.machine import Machine
from weftcore.golden.machine.core import Core
from weftcore.golden.machine.region import accumulator_blocks
from weftcore.golden.spec.commands import Product, Scales, encode
from weftcore.golden.spec.config import Config


def wrong_partial_sum(
    config: Config,
    command: Product,
    writes: Accesses,
    core: Core,
    sums_before: NDArray[np.int32],
) -> Finding | None:
    """The engine writes one row for each point of the six loops, in their order."""
    if len(writes.clocks) != math.prod(command.counts):
        return None
    machine, rows = Machine(config, np.zeros(1, np.uint8)), math.prod(command.counts[4:])
    machine.scratchpad[:], machine.accumulators[:] = core.scratchpad, sums_before
    after = machine.accumulators.view(np.uint8).ravel()
    for number, (index, tile) in enumerate(_tiles(config, command)):
        machine.cores[0].scales = _scales_of(command, core.scales, index)
        machine.run(encode(tile))
        own = writes.part(number * rows, (number + 1) * rows)
        adopt_undefined_sums(machine.cores[0], own)
        target = accumulator_blocks(tile.accumulator, 1, rows)
        if finding := wrong_write(config, tile, target, own, after, int(own.clocks[-1])):
            where = f" That is after the tile at (block, k2, k1, k0) = {index}."
            return finding._replace(what=finding.what + where * (len(writes.clocks) > rows))
    return None


def adopt_undefined_sums(core: Core, writes: Accesses) -> None:
    """The model takes the RTL's word for those, so that it expects the same of later commands."""
    rows = writes.addresses // core.accumulators[0].nbytes
    exists = rows < len(core.accumulators)
    rows, sums = rows[exists], writes.data[exists].view(np.int32)
    core.accumulators[rows] = np.where(core.undefined_sums[rows], sums, core.accumulators[rows])


def _scales_of(command: Product, setup: Scales, index: tuple[int, ...]) -> Scales:
    """For the tile at `index` as a command of its own."""
    further = np.dot(index, np.subtract(setup.strides, command.weight_strides))
    return replace(setup, scales=setup.scales + int(further))


def _tiles(config: Config, command: Product) -> Iterator[tuple[tuple[int, ...], Product]]:
    """Commands of one tile each that together do the same."""
    engine, (blocks, _, _, k0, m1, m0) = Engine.running(config, command), command.counts
    indices = list(itertools.product(*map(range, command.counts[:4])))
    # The blocks of packed tiles take turns.
    for index in sorted(indices, key=lambda index: index[1:]) if command.expands else indices:
        tile = replace(
            command,
            input=command.input + int(np.dot(index, command.input_strides[:4])),
            weights=command.weights + int(np.dot(index, command.weight_strides)),
            accumulator=command.accumulator + index[0] * m1 * m0,
            counts=(1, 1, 1, 1, m1, m0),
            width=command.width if index[0] == blocks - 1 else engine.columns,
            depth=command.depth if index[3] == k0 - 1 else engine.whole_depth,
            accumulate=int(command.accumulate or any(index[1:])),
            **dict.fromkeys(("wait", "signal", "core", "barrier"), 0),
        )
        yield index, tile
