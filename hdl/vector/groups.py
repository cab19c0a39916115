"""The channels of a command, cut into groups that fill the lanes."""

from typing import Any, NamedTuple

from amaranth import Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from weftcore.golden.spec.commands import COUNT_BITS, LOCAL_ADDRESS_BITS
from weftcore.golden.spec.config import Config
from weftcore.hdl.common.pipeline import delayed, named
from weftcore.hdl.memories import access, accumulators
from weftcore.hdl.memories.accumulators import SUM_BITS

# How much sooner a row of sums arrives than a word of the scratchpad.
SUMS_LEAD = access.READ_LATENCY - accumulators.READ_LATENCY


class Group(NamedTuple):
    """`width` channels from `channel` on. Their sums are from `column` on, `rows` further down."""

    channel: Any
    width: Any
    column: Any
    rows: Any
    ends_block: Any
    is_last: Any


def cut_into_groups(
    m: Module, config: Config, command: Any, lanes: Any, from_accumulators: Any, advance: Any
) -> Group:
    """The present group. With `advance` the next follows, and after the last one the first.

    A group ends at the last channel, and at the end of a row of the accumulators.
    """
    channel = Signal(COUNT_BITS)
    column = Signal(range(config.accumulator_cols))
    rows = Signal(LOCAL_ADDRESS_BITS, name="block_offset")

    lanes = named(m, "lanes", Value.cast(lanes))
    columns_left = named(m, "columns_left", (config.accumulator_cols - column).as_unsigned())
    ends_block = named(m, "ends_block", from_accumulators & (columns_left <= lanes))
    room = named(m, "room", Mux(ends_block, columns_left, lanes)[: len(lanes)])
    channels_after = named(m, "channels_after", (command.channels - channel)[:COUNT_BITS])
    is_last = named(m, "is_last_group", channels_after < room)
    width = named(m, "width", Mux(is_last, channels_after + 1, room)[: len(lanes)])

    with m.If(advance & is_last):
        m.d.sync += [channel.eq(0), column.eq(0), rows.eq(0)]
    with m.Elif(advance):
        m.d.sync += [channel.eq(channel + room), column.eq(Mux(ends_block, 0, column + room))]
        with m.If(ends_block):
            m.d.sync += rows.eq(rows + command.block_stride)
    return Group(channel, width, column, rows, ends_block, is_last)


def select_sums(m: Module, row: Any, column: Any, lanes: int, narrowest: int) -> Value:
    """A group's sums, when its word of the scratchpad arrives. A group starts at a multiple of the
    `narrowest` group's width.
    """
    first = column[exact_log2(narrowest) :] * (narrowest * SUM_BITS)
    return delayed(m, "sums", (row >> first)[: lanes * SUM_BITS], SUMS_LEAD)
