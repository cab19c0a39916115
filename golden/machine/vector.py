"""Vector."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.integers import shift_rounded, wrap
from weftcore.golden.machine.core import Core
from weftcore.golden.machine.overlaps import claim_elements
from weftcore.golden.machine.region import Region, Space, scratchpad
from weftcore.golden.machine.storage import Effect, Storage
from weftcore.golden.spec.commands import (
    LUT_ENTRIES,
    MULTIPLIER_BITS,
    SHIFT_BITS,
    TABLE_ENTRY_BYTES,
    VECTOR_ELEMENT_BYTES,
    Combine,
    Element,
    LutSetup,
    Reduction,
    Setup,
    Vector,
)
from weftcore.golden.spec.config import Config

_WINDOW_AXES = (3, 4)
# An operand of a scaled add or a product is a byte less its zero point.
_CENTERED_BITS = 9


def set_up(command: Setup, core: Core, storage: Storage) -> Effect:
    """`core.lut` is what each byte becomes."""
    read_lut = _lut_reader(command, storage) if isinstance(command, LutSetup) else lambda: None

    def effect() -> None:
        core.setup, core.lut = command, read_lut()

    return effect


def _lut_reader(command: LutSetup, storage: Storage) -> Callable[[], NDArray[np.int64]]:
    region = scratchpad(command.lut, (LUT_ENTRIES,), (1,))
    storage.claim([region], [])
    entries = storage[region].view(np.int8 if command.lut_signed else np.uint8)
    return lambda: wrap(entries.astype(np.int64) - command.lut_zero, _CENTERED_BITS)


def compute(command: Vector, core: Core, storage: Storage) -> Effect:
    """Regions of the scratchpad are all [o2, o1, o0, w1, w0, channel, byte]."""
    source = _source(command, core.config)
    other = _per_output(command, command.other, command.other_strides, command.other_type)
    target = _target(command)
    table = _elements(command, command.table, target.shape[:5], (0,) * 5, TABLE_ENTRY_BYTES)
    reads = {"source": source}
    if command.combine != Combine.NONE:
        reads["other"] = other
    if command.per_channel:
        reads["table"] = table
    claim_elements(storage, reads, target)

    data = {name: storage[region] for name, region in reads.items()}
    entries = data["table"][0, 0, 0, 0, 0] if command.per_channel else None
    results = typed(storage[target], command.target_type)

    def effect() -> None:
        setup = core.setup
        bias, multiplier, shift = scaling(setup, entries)
        x = _reduced(command, data["source"]) + bias
        if command.combine == Combine.ADD:
            x += typed(data["other"], command.other_type)
        elif command.combine == Combine.MULTIPLY:
            factor = typed(data["other"], command.other_type).astype(np.int64) - setup.other_zero
            x = wrap(x, _CENTERED_BITS) * wrap(factor, _CENTERED_BITS)
        y = requantized(x, multiplier, shift, setup, core.lut)
        if command.combine == Combine.SCALED_ADD:
            y = _scaled_add(y, typed(data["other"], command.other_type).astype(np.int64), setup)
        np.copyto(results, y, casting="unsafe")

    return effect


def scaling(setup: Setup, table: NDArray[np.uint8] | None) -> tuple[Any, Any, Any]:
    """Bias, multiplier and shift: those of each channel, if there is a table[channel, byte]."""
    if table is None:
        return setup.bias, setup.multiplier, setup.shift
    entries = table.view("<i8")[:, 0]
    multiplier = entries >> 32 & (1 << MULTIPLIER_BITS) - 1
    return wrap(entries, 32), multiplier, entries >> 32 + MULTIPLIER_BITS & (1 << SHIFT_BITS) - 1


def requantized(
    x: NDArray[np.int64], multiplier: Any, shift: Any, setup: Setup, lut: NDArray[np.int64] | None
) -> NDArray[np.int64]:
    y = shift_rounded(wrap(x, 32) * multiplier, shift) + setup.zero
    y = np.minimum(np.maximum(y, setup.low), setup.high)
    return y if lut is None else lut[y % LUT_ENTRIES]


def _source(command: Vector, config: Config) -> Region:
    if command.from_accumulators:
        shape = (*command.counts, -(-command.channels // config.accumulator_cols))
        strides = (*command.source_strides, command.block_stride)
        return Region(Space.ACCUMULATORS, command.source, shape, strides)
    size = VECTOR_ELEMENT_BYTES[command.source_type]
    return _elements(command, command.source, command.counts, command.source_strides, size)


def _target(command: Vector) -> Region:
    if not command.transposed:
        return _per_output(command, command.target, command.target_strides, command.target_type)
    *outer, pitch = command.target_strides
    shape = (*command.counts[:3], 1, 1, command.channels, 1)
    return scratchpad(command.target, shape, (*outer, 1, 0, 0, pitch, 1))


def _per_output(command: Vector, address: int, strides: Sequence[int], kind: Element) -> Region:
    counts = (*command.counts[:3], 1, 1)
    return _elements(command, address, counts, (*strides, 0, 0), VECTOR_ELEMENT_BYTES[kind])


def _elements(
    command: Vector, address: int, counts: Sequence[int], strides: Sequence[int], size: int
) -> Region:
    return scratchpad(address, (*counts, command.channels, size), (*strides, size, 1))


def typed(data: NDArray[np.uint8], kind: Element) -> NDArray[Any]:
    return data.view(kind.format.dtype)[..., 0]


def _reduced(command: Vector, data: NDArray[Any]) -> NDArray[np.int64]:
    values = data if command.from_accumulators else typed(data, command.source_type)
    if command.reduction == Reduction.MAX:
        x = values.max(_WINDOW_AXES, keepdims=True).astype(np.int64)
    else:
        x = values.sum(_WINDOW_AXES, np.int64, keepdims=True)
    return x.reshape(*x.shape[:5], -1)[..., : command.channels]


def _scaled_add(y: NDArray[np.int64], other: NDArray[np.int64], setup: Setup) -> NDArray[np.int64]:
    total = wrap(y, _CENTERED_BITS) * setup.first_multiplier
    total += wrap(other - setup.other_zero, _CENTERED_BITS) * setup.other_multiplier
    rounded = shift_rounded(total, setup.sum_shift) + setup.sum_zero
    return np.minimum(np.maximum(rounded, setup.sum_low), setup.sum_high)
