"""Float commands."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from weftcore.compiler.backend.kernel.loops import (
    MOST_COUNT,
    Loop,
    add,
    loops_over,
    merged,
    nests,
    pieces,
)
from weftcore.compiler.backend.kernel.operands import AccumulatorView
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.commands import (
    Element,
    Float,
    Function,
    Operation,
    Source,
    float_elements,
)
from weftcore.golden.spec.commands.floats import float_command
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error

Operand = View | AccumulatorView | float

_LOOPS = 2
# The bits of b = 1.0 and c = -0.0.
_AS_A_COPY = 0x3F80_0000, 0x8000_0000


def template(
    config: Config,
    target: View,
    operands: Mapping[str, Operand],
    operation: Operation,
    function: Function,
    bounds: Mapping[str, float],
    tf32: bool = False,
    **reduction: Any,
) -> Float:
    """The fields that do not depend on where the operands lie."""
    fields: dict[str, Any] = {name: _bits(name, x) for name, x in bounds.items()} | reduction
    for name, operand in operands.items():
        if isinstance(operand, View | AccumulatorView):
            fields[f"{name}_type"] = float_element(config, name, operand.dtype)
        else:
            fields[name] = _bits(name, operand)
    is_copy = (fields.get("b"), fields.get("c")) == _AS_A_COPY
    if operation == Operation.MULTIPLY_ADD and is_copy:
        operation = Operation.MOVE
    target_type = float_element(config, "the target", target.dtype)
    if tf32 and (target_type != Element.FP32 or Element.TF32 not in float_elements(config)):
        raise Error(f"tf32 needs a float32 target and that format, not {target.dtype} on {config}")
    target_type = Element.TF32 if tf32 else target_type
    return float_command(operation=operation, function=function, target_type=target_type, **fields)


def floats(
    config: Config, command: Float, target: View, operands: Mapping[str, Operand]
) -> Iterator[Float]:
    """The views among `operands` have the target's shape."""
    views = {name: view for name, view in operands.items() if isinstance(view, View)}
    has_sums = isinstance(sums := operands["a"], AccumulatorView)
    if isinstance(sums, AccumulatorView) and sums.block_words:
        for part, block in sums.blocks():
            own = {name: view[..., part] for name, view in views.items()}
            yield from floats(config, command, target[..., part], {**operands, **own, "a": block})
        return
    views = {"target": target} | views
    if isinstance(sums, AccumulatorView):
        views["a"] = sums.first_block().broadcast_to(target.shape)
        command = replace(command, block_stride=sums.block_rows)
    loops, channels = _channel_loop(list(views.values()), has_sums)

    sources = local_sources(list(views)[1:], channels.strides[1:])
    if has_sums:
        sources["a_source"] = Source.ACCUMULATORS
    command = replace(command, **sources)

    reads = [place for place, name in enumerate(views) if isinstance(operands.get(name), View)]
    lanes = min(config.fp32_lanes, config.accumulator_cols) if has_sums else config.fp32_lanes
    for shift, runs, count in pieces(channels, MOST_COUNT):
        groups = Loop(-(-count // lanes), tuple(lanes * stride for stride in channels.strides))
        ordered, channels_outermost = _quickest_order((runs, *loops), groups, tuple(reads))
        for nest in nests(ordered, _LOOPS, add([view.address for view in views.values()], shift)):
            places: dict[str, Any] = dict(zip(views, nest.offsets, strict=True))
            places |= {f"{name}_strides": s for name, s in zip(views, nest.strides, strict=True)}
            yield replace(
                command,
                channels=count,
                counts=nest.counts,
                channels_outermost=int(channels_outermost),
                **places,
            )


def local_sources(names: Sequence[str], channel_strides: Sequence[int]) -> dict[str, Any]:
    return {
        f"{name}_source": Source.SCRATCHPAD if stride else Source.BROADCAST
        for name, stride in zip(names, channel_strides, strict=True)
    }


def _channel_loop(views: Sequence[View], has_sums: bool) -> tuple[list[Loop], Loop]:
    """The loops over points, and the one that the lanes share. The first view is the target."""
    target, sizes = views[0], tuple(view.dtype.itemsize for view in views)
    loops = loops_over(views, range(target.ndim))

    def fills_lanes(loop: Loop) -> bool:
        steps = zip(loop.strides, sizes, strict=True)
        return loop.trips == 1 or all(stride in (0, size) for stride, size in steps)

    if has_sums:
        if not fills_lanes(loops[-1]) or loops[-1].trips > MOST_COUNT:
            raise Error(
                f"with sums, the last axis must be at most {MOST_COUNT} elements "
                "that lie side by side, or are broadcast, in every operand"
            )
        return merged(loops[axis] for axis in target.order if axis < target.ndim - 1), loops[-1]

    loops = merged(loops[axis] for axis in target.order)
    if loops and fills_lanes(loops[-1]):
        return loops[:-1], loops[-1]
    return loops, Loop(1, sizes)


@lru_cache(maxsize=1024)
def _quickest_order(
    unordered: tuple[Loop, ...], groups: Loop, reads: tuple[int, ...]
) -> tuple[tuple[Loop, ...], bool]:
    """An order of the loops, and whether the channels go outside those of one command. The longest
    loops go into the command, as each iteration of the others is a command of its own.
    """
    loops = sorted(unordered, key=lambda loop: loop.trips)
    choices = itertools.product(itertools.permutations(loops[-_LOOPS:]), (False, True))

    def cycles(choice: tuple[Sequence[Loop], bool]) -> int:
        inner, channels_outermost = choice
        return walk_cycles([groups, *inner] if channels_outermost else [*inner, groups], reads)

    inner, channels_outermost = min(choices, key=cycles)
    return (*loops[:-_LOOPS], *inner), channels_outermost


def walk_cycles(loops: Sequence[Loop], reads: Sequence[int]) -> int:
    """A step takes a cycle for each operand whose address changes, and at least one."""
    total = 0
    for level, loop in enumerate(loops):
        inside = loops[level + 1 :]
        changes = sum(
            loop.strides[read] != sum((inner.trips - 1) * inner.strides[read] for inner in inside)
            for read in reads
        )
        steps = math.prod(outer.trips for outer in loops[:level]) * (loop.trips - 1)
        total += steps * max(changes, 1)
    return total


@lru_cache(maxsize=256)
def float_element(config: Config, name: str, dtype: np.dtype[Any]) -> Element:
    elements = {kind.format.dtype: kind for kind in float_elements(config) if kind != Element.TF32}
    if np.dtype(dtype) not in elements:
        known = ", ".join(known.name for known in elements)
        raise Error(f"{name} is {np.dtype(dtype)}, and the float lanes of {config} take {known}")
    return elements[np.dtype(dtype)]


def _bits(name: str, number: Any) -> int:
    if not isinstance(number, Real) and not (
        isinstance(number, np.generic) and np.can_cast(number.dtype, np.float64)
    ):
        views = "" if name in ("low", "high") else " or a view from `Program.scratchpad`"
        raise Error(f"{name} must be a number{views}, not {type(number).__name__}")
    with np.errstate(over="ignore"):
        return int(np.array(number, np.float32).view(np.uint32))
