"""Depthwise."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.golden.machine.core import Core
from weftcore.golden.machine.overlaps import claim_apart
from weftcore.golden.machine.region import scratchpad
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.machine.vector import requantized, scaling, typed
from weftcore.golden.spec.commands import (
    TABLE_ENTRY_BYTES,
    VECTOR_ELEMENT_BYTES,
    Depthwise,
    Element,
)


def convolve_channels(command: Depthwise, core: Core, storage: Storage) -> Effect:
    (_, rows, columns), outputs = command.counts, command.channels * command.multiplier
    size = VECTOR_ELEMENT_BYTES[command.target_type]
    patch = scratchpad(
        command.source, (*command.patch, command.channels), (*command.source_strides, 1)
    )
    kernels = scratchpad(command.weights, (*command.kernel, outputs), (*command.weight_strides, 1))
    zeros = scratchpad(command.zeros, (outputs,), (1,))
    table = scratchpad(command.table, (outputs, TABLE_ENTRY_BYTES), (TABLE_ENTRY_BYTES, 1))
    target = scratchpad(
        command.target, (rows, columns, outputs, size), (*command.target_strides, size, 1)
    )
    reads = [patch, kernels, *[zeros] * command.column_zeros, *[table] * command.per_channel]
    claim_apart(storage, reads, target)

    weight_zeros = storage[zeros] if command.column_zeros else command.weight_zero
    entries = storage[table] if command.per_channel else None
    taps, source = storage[kernels], storage[patch]
    results = typed(storage[target], command.target_type)

    def effect() -> None:
        weights = _centered(taps, command.weight_type, weight_zeros)
        pixels = _centered(source, command.source_type, command.input_zero)
        pixels = pixels.repeat(command.multiplier, axis=2)
        sums, (down, across) = np.zeros((rows, columns, outputs), np.int32), command.stride
        for i, j in np.ndindex(*command.kernel):
            sums += pixels[i::down, j::across][:rows, :columns] * weights[i, j]

        bias, multiplier, shift = scaling(core.setup, entries)
        y = requantized(sums.astype(np.int64) + bias, multiplier, shift, core.setup, core.lut)
        np.copyto(results, y, casting="unsafe")

    return effect


def _centered(data: NDArray[np.uint8], kind: Element, zeros: ArrayLike) -> NDArray[np.int32]:
    dtype = kind.format.dtype
    return data.view(dtype).astype(np.int32) - np.asarray(zeros, np.uint8).view(dtype)
