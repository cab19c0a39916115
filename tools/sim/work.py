"""What a command adds to the counters of work, from its fields. `weftcore verify` checks that the
RTL counts the same.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from weftcore.golden.spec.commands import (
    LUT_ENTRIES,
    TABLE_ENTRY_BYTES,
    Combine,
    Command,
    Depthwise,
    Float,
    FloatDepthwise,
    Load,
    LutSetup,
    Matrix,
    Mma,
    Product,
    Scales,
    Seed,
    Source,
    Store,
    Transpose,
    Vector,
)
from weftcore.golden.spec.commands.floats import reduces
from weftcore.golden.spec.config import PACKED_VECTORS_PER_READ, Config
from weftcore.golden.spec.macs import vector_macs
from weftcore.golden.spec.registers import Counter
from weftcore.sim.traffic import beats_of

Work = Mapping[Counter, int]

_SCRATCHPAD, _ACCUMULATORS = Counter.SCRATCHPAD_ACCESSES, Counter.ACCUMULATOR_ACCESSES


class WorkModel:
    """Takes a program's commands in order, as a Scales command changes the work of later ones."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._scales = [Scales()] * config.cores

    def work(self, command: Command) -> Work:
        config, beat = self._config, self._config.bus_bytes
        match command:
            case Load() if command.fill:
                return {_SCRATCHPAD: math.prod(command.counts) * -(-command.length // beat)}
            case Load():
                beats = beats_of(command, beat)
                return {_SCRATCHPAD: beats, Counter.BYTES_READ: beats * beat}
            case Store():
                reads = beats_of(command, beat, config.beats_per_store_read)
                return {_SCRATCHPAD: reads, Counter.BYTES_WRITTEN: beats_of(command, beat) * beat}
            case Scales():
                self._scales[command.core] = command
                return {}
            case Product():
                return _product(config, command, self._scales[command.core])
            case Seed():
                return dict.fromkeys((_SCRATCHPAD, _ACCUMULATORS), math.prod(command.counts))
            case LutSetup():
                return {_SCRATCHPAD: LUT_ENTRIES}
            case Vector():
                return _vector(config, command)
            case Transpose():
                return {_SCRATCHPAD: math.prod(command.counts) * (command.height + command.width)}
            case Depthwise():
                return _depthwise(config, command)
            case Float():
                return _float(config, command)
            case FloatDepthwise():
                return _float_depthwise(config, command)
            case _:
                return {}


def _product(config: Config, command: Product, scales: Scales) -> Work:
    blocks, k2, k1, k0, m1, m0 = command.counts
    tiles, vectors = blocks * k2 * k1 * k0, math.prod(command.counts)
    counter, macs = vector_macs(config, command.mode, isinstance(command, Mma))
    if command.expands:
        weights = tiles * (1 + scales.column_zeros + config.cols // PACKED_VECTORS_PER_READ)
    elif isinstance(command, Matrix) and not command.transposed:
        weights = blocks * k2 * k1 * ((k0 - 1) * config.pe_rows + command.depth)
    else:
        columns = config.engine_cols(isinstance(command, Mma)) >> (command.mode.a.bits == 64)
        weights = k2 * k1 * k0 * ((blocks - 1) * columns + command.width)
    zeros = isinstance(command, Matrix) and command.column_zeros
    fresh = 0 if command.accumulate else blocks * m1 * m0
    return {
        counter: vectors * macs,
        _SCRATCHPAD: vectors + weights + zeros,
        _ACCUMULATORS: 2 * vectors - fresh,
        Counter.EXPANDED_WEIGHTS: command.expands * tiles * config.rows * config.cols,
    }


def _vector(config: Config, command: Vector) -> Work:
    block = config.accumulator_cols if command.from_accumulators else None
    widths = _group_widths(command.channels, command.lanes(config), block)
    lines, outputs, steps = (math.prod(command.counts[:loops]) for loops in (2, 3, 5))
    sources = len(widths) * steps
    holds = command.holds_other and not command.from_accumulators
    others = len(widths) * (command.combine != Combine.NONE) * (lines if holds else outputs)
    results = command.channels * lines if command.transposed else len(widths) * outputs
    table = command.per_channel * sum(_table_reads(config, width) for width in widths)
    return {
        _SCRATCHPAD: sources * (not command.from_accumulators) + others + results + table,
        _ACCUMULATORS: sources * command.from_accumulators,
        Counter.INTEGER_OPERATIONS: command.channels * steps,
    }


def _depthwise(config: Config, command: Depthwise) -> Work:
    (groups, rows, columns), taps = command.counts, math.prod(command.kernel)
    widths = [x * command.multiplier for x in [command.group] * (groups - 1) + [command.last_group]]
    results = rows * columns * sum(-(-width // config.depthwise_lanes) for width in widths)
    steps = -(-taps // config.taps_per_cycle)
    table = command.per_channel * sum(_table_reads(config, width) for width in widths)
    reads = groups * (math.prod(command.patch) + taps + command.column_zeros) + table
    return {
        Counter.MACS_INT8: results * steps * config.taps_per_cycle * config.depthwise_lanes,
        _SCRATCHPAD: reads + results,
        Counter.INTEGER_OPERATIONS: rows * columns * steps * sum(widths),
    }


def _float(config: Config, command: Float) -> Work:
    lanes, points = config.fp32_lanes, math.prod(command.counts)
    # The place of the loop over groups of channels, among the command's two.
    if reduces(command):
        lanes, level = min(lanes, 1 << command.log_ways), 1
    else:
        level = 0 if command.channels_outermost else 2
    has_sums = command.a_source == Source.ACCUMULATORS
    widths = _group_widths(command.channels, lanes, config.accumulator_cols if has_sums else None)
    accesses = points if reduces(command) else points * len(widths)
    for name in command.operation.operands:
        source, strides = (getattr(command, f"{name}_{key}") for key in ("source", "strides"))
        if source in (Source.SCRATCHPAD, Source.BROADCAST):
            size = getattr(command, f"{name}_type").format.dtype.itemsize
            size *= source == Source.SCRATCHPAD
            accesses += _operand_reads(command.counts, strides, widths, size, level)
    return {
        _SCRATCHPAD: accesses,
        _ACCUMULATORS: has_sums * points * len(widths),
        Counter.FLOAT_OPERATIONS: points * command.channels,
    }


def _float_depthwise(config: Config, command: FloatDepthwise) -> Work:
    widths = _group_widths(command.channels, config.fp32_lanes, None)
    loops = (*command.kernel, *command.counts), (*command.tap_strides, *command.source_strides)
    pixel, weight = (x.format.dtype.itemsize for x in (command.source_type, command.weight_type))
    reads = _operand_reads(*loops, widths, pixel, 0)
    reads += _operand_reads(command.kernel, command.weight_strides, widths, weight, 0)
    return {
        _SCRATCHPAD: reads + math.prod(command.counts) * len(widths),
        Counter.FLOAT_OPERATIONS: math.prod(loops[0]) * command.channels,
    }


@lru_cache(maxsize=4096)
def _operand_reads(
    counts: tuple[int, ...],
    strides: tuple[int, ...],
    widths: tuple[int, ...],
    size: int,
    level: int,
) -> int:
    """The float lanes read an operand only when its bytes are not those of the step before. A
    broadcast has the `size` 0.
    """
    lengths = size * np.array(widths)
    # A read's address is in the real part, and its length in the imaginary one.
    loops: list[Any] = [
        stride * np.arange(count) for count, stride in zip(counts, strides, strict=True)
    ]
    loops.insert(level, np.cumsum(lengths) - lengths + 1j * lengths)
    reads = sum(np.ix_(*loops), np.zeros(1))
    return 1 + int(np.count_nonzero(np.diff(reads.ravel())))


@lru_cache(maxsize=4096)
def _group_widths(channels: int, lanes: int, block: int | None) -> tuple[int, ...]:
    """A group of channels also ends with each `block`, a row of the accumulators."""
    blocks = _pieces(channels, block or channels)
    return tuple(width for own in blocks for width in _pieces(own, lanes))


def _pieces(total: int, most: int) -> list[int]:
    return [min(most, total - start) for start in range(0, total, most)]


def _table_reads(config: Config, channels: int) -> int:
    entries = min(config.word_bytes, config.byte_lanes * TABLE_ENTRY_BYTES)
    return -(-channels * TABLE_ENTRY_BYTES // entries)
