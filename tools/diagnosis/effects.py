"""Compares what one command wrote and read in the RTL with the machine model's state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.diagnosis.accesses import Accesses
from weftcore.diagnosis.finding import Finding
from weftcore.diagnosis.samples import Bytes, Numbers
from weftcore.diagnosis.units import ACCUMULATORS, SCRATCHPAD, unit_of
from weftcore.golden.machine.region import Region, Space
from weftcore.golden.spec.commands import (
    Command,
    Element,
    Float,
    FloatDepthwise,
    Product,
    Source,
    Vector,
)
from weftcore.golden.spec.commands.floats import reduces
from weftcore.golden.spec.config import Config


def wrong_write(
    config: Config, command: Command, target: Region, writes: Accesses, after: Bytes, end: int
) -> Finding | None:
    """The first write outside `target`, or the first of the last writes of each byte that is not
    the model's byte in `after`. Failing those, a byte that is still unwritten at the clock `end`.
    """
    clocks, addresses, values = writes.by_byte()
    due, unit = places(config, target), unit_of(command)
    written, from_end = np.unique(addresses[::-1], return_index=True)
    last = len(addresses) - 1 - from_end
    is_due = np.isin(written, due, assume_unique=True)
    strays = np.flatnonzero(np.isin(addresses, written[~is_due]))
    wrong = last[is_due][values[last[is_due]] != after[written[is_due]]]

    if len(bad := np.concatenate([strays, wrong])):
        clock, address = int(clocks[first := bad.min()]), int(addresses[first])
        if first in strays:
            element = _byte_name(config, target.space, address)
            return Finding(clock, unit, f"It writes {element}, outside its target.", element)
        element, part, dtype, start = _element(config, command, target, address)
        expected = after[start : start + dtype.itemsize]
        found = expected.copy()
        own = last[(written >= start) & (written < start + dtype.itemsize)]
        found[addresses[own] - start] = values[own]
        what = f"It writes {_shown(found, dtype)} to {element}, "
        what += f"where the machine model writes {_shown(expected, dtype)}."
        return Finding(clock, unit, what, element, part)
    if len(missing := np.setdiff1d(due, written, assume_unique=True)):
        element, part, *_ = _element(config, command, target, int(missing[0]))
        what = f"It finishes without having written {element}. "
        what += f"{len(missing):,} of its {len(due):,} bytes are missing."
        return Finding(end, unit, what, element, part)
    return None


def wrong_read(
    config: Config, space: Space, steady: Numbers, reads: Accesses, contents: Bytes
) -> Finding | None:
    """The first read of one of the `steady` bytes for which the memory gives another value."""
    clocks, addresses, values = reads.by_byte()
    counted = np.flatnonzero(np.isin(addresses, steady))
    wrong = counted[values[counted] != contents[addresses[counted]]]
    if not len(wrong):
        return None
    address, unit = (
        int(addresses[wrong[0]]),
        SCRATCHPAD if space is Space.SCRATCHPAD else ACCUMULATORS,
    )
    element = _byte_name(config, space, address)
    what = f"It reads {values[wrong[0]]:#04x} from {element}, which holds {contents[address]:#04x}."
    return Finding(int(clocks[wrong[0]]), unit, what, element)


def places(config: Config, *regions: Region) -> Numbers:
    """The addresses of their bytes, in order. An accumulator row is four bytes for each column."""
    found = [np.zeros(0, np.int64)]
    for region in regions:
        addresses = _addresses(region.footprint).ravel()
        if region.space is Space.ACCUMULATORS:
            size = 4 * config.accumulator_cols
            addresses = np.add.outer(size * addresses, np.arange(size)).ravel()
        found.append(addresses)
    return np.unique(np.concatenate(found))


def _addresses(region: Region) -> NDArray[np.int64]:
    addresses: Any = np.array(region.address, np.int64)
    for count, stride in zip(region.shape, region.strides, strict=True):
        addresses = np.add.outer(addresses, stride * np.arange(count))
    return addresses


def _byte_name(config: Config, space: Space, address: int) -> str:
    if space is not Space.ACCUMULATORS:
        return f"{space.value} {address:#x}"
    row, column = divmod(address // 4, config.accumulator_cols)
    return f"{space.value} {row}, column {column}"


def _element(
    config: Config, command: Command, target: Region, address: int
) -> tuple[str, int | None, np.dtype[Any], int]:
    """Of the element with this byte: its name, its column or lane, its type and its first byte."""
    if target.space is Space.ACCUMULATORS:
        dtype = command.mode.accumulator.dtype if isinstance(command, Product) else np.dtype("i4")
        # An FP16 sum has an upper half of zeros.
        dtype = np.dtype("u4") if address % 4 >= dtype.itemsize else dtype
        start = address - address % max(dtype.itemsize, 4)
        column = start // 4 % config.accumulator_cols
        return _byte_name(config, target.space, start), column, dtype, start
    if not isinstance(command, Vector | Float | FloatDepthwise):
        return _byte_name(config, target.space, address), None, np.dtype("u1"), address
    *point, channel, byte = np.argwhere(_addresses(target) == address)[0].tolist()
    lane = None if reduces(command) else _lane(config, command, channel)
    name = _byte_name(config, target.space, address - byte)
    index = _listed(point[:3])
    if lane is None:
        name += f" (the reduction at the loop indices {index})"
    else:
        name += f" (channel {channel} at the loop indices {index}, from lane {lane})"
    kind = Element.FP32 if isinstance(command, FloatDepthwise) else command.target_type
    return name, lane, kind.format.dtype, address - byte


def _lane(config: Config, command: Vector | Float | FloatDepthwise, channel: int) -> int:
    """A group of channels fills the lanes, and ends with a row of the accumulators."""
    if isinstance(command, FloatDepthwise):
        return channel % config.fp32_lanes
    if isinstance(command, Float):
        lanes, drains = config.fp32_lanes, command.a_source == Source.ACCUMULATORS
    else:
        lanes = command.lanes(config)
        drains = command.from_accumulators
    return (channel % config.accumulator_cols if drains else channel) % lanes


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def _shown(data: Bytes, dtype: np.dtype[Any]) -> str:
    pattern = int.from_bytes(data.tobytes(), "little")
    return f"{data.view(dtype)[0]!s} ({pattern:#0{2 + 2 * dtype.itemsize}x})"
