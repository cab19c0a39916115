"""Vector commands and their constants."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.compiler.backend.kernel.loops import (
    MOST_COUNT,
    Loop,
    Nest,
    add,
    at_least,
    loops_over,
    merged,
    nests,
    pieces,
)
from weftcore.compiler.backend.kernel.operands import AccumulatorView, element_of, is_run, run_axis
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.commands import (
    MULTIPLIER_BITS,
    TABLE_ENTRY_BYTES,
    Combine,
    Element,
    LutSetup,
    Reduction,
    Setup,
    Vector,
    lanes_can_transpose,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.quantization import Requantization, ScaledAdd

TABLE_ENTRY = np.dtype(f"<u{TABLE_ENTRY_BYTES}")
# The target, the source's first taps, and the other operand.
_Operands = tuple[View, View, View]


def channel_table(bias: ArrayLike, requantize: Requantization | None = None) -> NDArray[Any]:
    """The constants of each channel, as `Program.vector` takes them in `table`: a uint64 each."""
    biases = as_numpy("bias", bias)
    if (
        biases.dtype.kind not in "iu"
        or biases.ndim > 1
        or (biases != biases.astype(np.int32)).any()
    ):
        raise Error(f"bias must be an int32, or one for each channel, not {bias!r}")
    if not isinstance(requantize, Requantization | None):
        raise Error(f"requantize must be a Requantization, not {requantize!r}")
    multiplier, shift = (1, 0) if requantize is None else requantize.fixed_point()
    scaling = np.asarray(shift << MULTIPLIER_BITS | multiplier).astype(TABLE_ENTRY)
    if len({biases.size, scaling.size} - {1}) > 1:
        raise Error(f"{biases.size} biases and {scaling.size} scales make no table")
    return np.atleast_1d(scaling << 32 | biases.astype(np.uint32))


def setup(
    bias: int,
    requantize: Requantization | None,
    scaled: ScaledAdd | None,
    has_table: bool,
    lut: View | None = None,
    other_zero: int = 0,
) -> Setup:
    # A scaled add wants its first operand less the zero point: the stage before takes that off.
    first_zero = 0 if scaled is None else scaled.zero_points[0]
    centre = first_zero if lut is None else 0
    if requantize is None:
        command = Setup(zero=-centre)
    else:
        zero, low, high = (
            x - centre for x in (requantize.zero_point, requantize.low, requantize.high)
        )
        command = Setup(zero=zero, low=low, high=high)
    if requantize is not None and not has_table:
        if requantize.scale.size > 1:
            raise Error("a scale per channel needs a `table`, which `Program.table` makes")
        multiplier, shift = requantize.fixed_point()
        command = replace(command, multiplier=multiplier.item(), shift=shift.item())
    command = replace(command, bias=bias, other_zero=other_zero)
    if scaled is not None:
        first, other, shift = scaled.fixed_point()
        command = replace(
            command,
            first_multiplier=first,
            other_multiplier=other,
            other_zero=scaled.zero_points[1],
            sum_shift=shift,
            sum_zero=scaled.zero_point,
            sum_low=scaled.low,
            sum_high=scaled.high,
        )
    if lut is None:
        return command
    is_signed = int(lut.dtype == np.int8)
    return LutSetup(**asdict(command), lut=lut.address, lut_signed=is_signed, lut_zero=first_zero)


def vectors(
    config: Config,
    target: View,
    source: View | AccumulatorView,
    other: View | None,
    table: View | None,
    reduction: Reduction,
    combine: Combine,
) -> Iterator[Vector]:
    """`other` has the target's shape. The source has its window's axes before the last."""
    if isinstance(source, AccumulatorView) and source.block_words:
        for part, block in source.blocks():
            beside, entries = other and other[..., part], table and table[part]
            yield from vectors(
                config, target[..., part], block, beside, entries, reduction, combine
            )
        return
    template = Vector(
        target_type=element_of("the target", target),
        other_type=element_of("other", other or target),
        reduction=reduction,
        combine=combine,
        per_channel=int(table is not None),
        table=0 if table is None else table.address,
    )
    if isinstance(source, AccumulatorView):
        template = replace(
            template, from_accumulators=1, source_type=Element.INT32, block_stride=source.block_rows
        )
        source = source.first_block().broadcast_to(source.shape)
    else:
        template = replace(template, source_type=element_of("the source", source))

    outputs = target.ndim - 1
    windows = merged(loops_over([source], range(outputs, source.ndim - 1)), MOST_COUNT)
    if len(windows) > 2:
        raise Error(f"the window takes {len(windows)} loops, and a command has two for it")
    w1, w0 = at_least(2, windows, 1)

    first_taps = source[(slice(None),) * outputs + (0,) * (source.ndim - target.ndim)]
    operands = target, first_taps, other or View(0, target.shape, (0,) * target.ndim, target.dtype)
    template = replace(template, transposed=int(_is_transposed(config, template, operands)))
    walk = _blocks(config, operands) if template.transposed else _runs(template, operands)
    for channels, nest in walk:
        yield replace(
            template,
            target=nest.offsets[0],
            source=nest.offsets[1],
            other=nest.offsets[2],
            channels=channels,
            counts=(*nest.counts, w1.trips, w0.trips),
            target_strides=nest.strides[0],
            source_strides=(*nest.strides[1], *w1.strides, *w0.strides),
            other_strides=nest.strides[2],
        )


def can_transpose(config: Config, target: View) -> bool:
    """Whether the lanes can write a target that has its runs along another axis than the last."""
    is_turned = not is_run(target, -1) and run_axis(target) is not None
    return is_turned and target.dtype.itemsize == 1 and lanes_can_transpose(config)


def channel_groups(channels: int, lanes: int, block: int | None) -> int:
    """How often the lanes fill. A group also ends with each `block`, a row of the accumulators."""
    whole, rest = divmod(channels, block or channels)
    return whole * -(-(block or channels) // lanes) + -(-rest // lanes)


def table_cycles(config: Config) -> int:
    """To read the table's entries for one group of channels."""
    return -(-config.byte_lanes * TABLE_ENTRY_BYTES // config.word_bytes)


def _is_transposed(config: Config, command: Vector, operands: _Operands) -> bool:
    target, source, other = operands
    read = [source] * (not command.from_accumulators) + [other] * (command.combine != Combine.NONE)
    are_runs = all(is_run(view, -1) for view in read) and target.shape[-1] <= MOST_COUNT
    return are_runs and can_transpose(config, target)


def _runs(command: Vector, operands: _Operands) -> Iterator[tuple[int, Nest]]:
    """The channels and the loops of each command."""
    loops, channels = _channel_loop(command, operands)
    for shift, groups, count in pieces(channels, MOST_COUNT):
        start = add([view.address for view in operands], shift)
        yield from ((count, nest) for nest in nests([groups, *loops], 3, start))


def _blocks(config: Config, operands: _Operands) -> Iterator[tuple[int, Nest]]:
    """As `_runs`, with the target's runs cut into the transposer's lines as the innermost loop."""
    target = operands[0]
    loops = merged(loops_over(operands, range(target.ndim - 1)))
    along = next(loop for loop in loops if loop.strides[0] == 1)
    loops.remove(along)
    inner = target.strides[-1], *along.strides[1:]
    for shift, blocks, lines in pieces(along, config.transposer_bytes):
        start = add([view.address for view in operands], shift)
        for nest in nests([*loops, blocks], 2, start):
            strides = tuple((*outer, own) for outer, own in zip(nest.strides, inner, strict=True))
            yield target.shape[-1], Nest(nest.offsets, (*nest.counts, lines), strides)


def _channel_loop(command: Vector, operands: _Operands) -> tuple[list[Loop], Loop]:
    """The loops over outputs, and the one that the lanes share."""
    target, source, other = operands
    has_other = command.combine != Combine.NONE
    loops = loops_over(operands, range(target.ndim))
    if command.per_channel or command.from_accumulators:
        in_scratchpad = [target] + [source] * (not command.from_accumulators) + [other] * has_other
        if not all(is_run(view, -1) for view in in_scratchpad) or loops[-1].trips > MOST_COUNT:
            raise Error(
                f"with sums or a table, the last axis must be at most {MOST_COUNT} elements "
                "that lie side by side in every operand"
            )
        return merged(loops[:-1]), loops[-1]

    loops = merged(loops[axis] for axis in target.order)
    side_by_side = target.dtype.itemsize, source.dtype.itemsize, other.dtype.itemsize * has_other
    if loops and loops[-1].strides == side_by_side:
        return loops[:-1], loops[-1]
    return loops, Loop(1, side_by_side)
