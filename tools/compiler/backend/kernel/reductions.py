"""Float commands that reduce the last axis."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from weftcore.compiler.backend.kernel.floats import Operand, local_sources
from weftcore.compiler.backend.kernel.loops import (
    MOST_COUNT,
    add,
    at_least,
    loops_over,
    merged,
    nests,
    pieces,
)
from weftcore.compiler.backend.view import View
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import Float, FloatReduction
from weftcore.golden.spec.commands.floats import (
    NEIGHBOURS,
    PARTIALS_PER_LANE,
    can_join_neighbours,
    reduces,
    rows_at_once,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Order


@lru_cache(maxsize=4096)
def ways_for(config: Config, how: FloatReduction, order: Order, rows: int, length: int) -> int:
    """The partial results with which a command reduces in this order, or 0 if none can."""
    powers = [1 << power for power in range(length.bit_length())]
    if how != FloatReduction.SUM:
        choices = powers
    elif order.neighbours > 1:
        ways = order.partials(length)
        can_join = order.neighbours == NEIGHBOURS and can_join_neighbours(config, ways)
        choices = [ways] if can_join and ways in powers else []
    elif order.partials(length) < length:
        choices = [ways for ways in powers if ways == order.ways]
    else:
        # The first halving joins elements that are `ways` apart, just as the command does.
        choices = [ways for ways in powers if 2 * ways >= length]
    choices = [ways for ways in choices if length <= MOST_COUNT and rows_at_once(config, ways)]
    return min(choices, key=lambda ways: cycles(config, rows, length, ways), default=0)


def cycles(
    config: Config, rows: int, length: int, ways: int, neighbours: bool = False, reads: int = 1
) -> int:
    """For so many `reads` of each group of elements."""
    most = rows_at_once(config, ways)
    batches = {most: rows // most, rows % most: int(rows % most > 0)}
    return rows * reads * -(-length // min(ways, config.fp32_lanes)) + sum(
        count * timing.reduction_steps(config, size, length, ways, neighbours)
        for size, count in batches.items()
    )


def fields(config: Config, how: FloatReduction, order: Order, rows: int, length: int) -> Any:
    """Those of a command that say how it reduces."""
    if not (ways := ways_for(config, how, order, rows, length)):
        raise Error(
            f"no command of {config} takes the {how.name.lower()} of {length} elements with "
            f"ways={order.ways} and neighbours={order.neighbours}. There are at most {MOST_COUNT} "
            f"elements. ways, by default about half of them, is a power of two up to "
            f"{PARTIALS_PER_LANE * config.fp32_lanes}. neighbours is 1, or {NEIGHBOURS} with at "
            f"least {2 * NEIGHBOURS} ways and {NEIGHBOURS} float lanes"
        )
    neighbours = int(how == FloatReduction.SUM and order.neighbours > 1)
    return {"reduction": how, "log_ways": ways.bit_length() - 1, "neighbours": neighbours}


def reductions(
    config: Config, command: Float, target: View, operands: Mapping[str, Operand]
) -> Iterator[Float]:
    """The views among `operands` have the target's shape, but for the last axis."""
    assert reduces(command), f"{command} reduces nothing"
    read = {name: view for name, view in operands.items() if isinstance(view, View)}
    views = {**read, "target": target}
    *loops, channels = loops_over(list(views.values()), range(target.ndim))
    sources = local_sources(list(read), channels.strides[:-1])
    command = replace(command, channels=channels.trips, **sources)

    loops = merged(loops[axis] for axis in target.order if axis < len(loops))
    *others, rows = sorted(at_least(1, loops, len(views)), key=lambda loop: loop.trips)
    addresses = [view.address for view in views.values()]
    for shift, batches, count in pieces(rows, rows_at_once(config, 1 << command.log_ways)):
        outer = sorted([*others, batches], key=lambda loop: loop.trips)
        for nest in nests(outer, 1, add(addresses, shift)):
            places: dict[str, Any] = dict(zip(views, nest.offsets, strict=True))
            for name, (across,), within in zip(views, nest.strides, rows.strides, strict=True):
                places[f"{name}_strides"] = across, within
            yield replace(command, counts=(*nest.counts, count), **places)
