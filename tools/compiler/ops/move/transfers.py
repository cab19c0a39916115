"""Concatenation, padding, resizing and look-ups: loads and stores, with no arithmetic."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.compiled import Index
from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.kernel.transfers import split_padding
from weftcore.compiler.backend.lowering.dma import without_repeats
from weftcore.compiler.backend.lowering.elementwise import copy
from weftcore.compiler.backend.lowering.workspace import Need, Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.golden.operators.moves import checked_indices
from weftcore.golden.spec.errors import Error

_TILE_BYTES = 4096
_SLOTS = 4
# Beyond these, an axis is resized by a pass of its own, and no period is looked for.
_MOST_COPIES = 16
_MOST_PERIOD = 32


def result_like(placement: Placement, name: str, view: View) -> View:
    """Room for a result, in the view's order if that has a say on every axis."""
    sizes = zip(without_repeats(view).shape, placement.graph.shape(name), strict=True)
    return placement.result(name, None if any(own == 1 < n for own, n in sizes) else view.order)


def pad(workspace: Workspace, x: View, target: View, padding: Any, value: float) -> None:
    inside, borders = split_padding(target, padding)
    bits = np.array(value).astype(x.dtype).view(f"u{x.dtype.itemsize}")
    if borders:
        _fill(workspace, [replace(border, dtype=bits.dtype) for border in borders], int(bits))
    if inside.size:
        copy(workspace, x, inside)


def resize(workspace: Workspace, x: View, target: View, picks: Sequence[Any]) -> None:
    """One copy for each combination of evenly spaced picks. Repeats are strides of 0."""
    if all(map(_only_repeats, picks, x.shape)):
        shape = [
            n for own, size in zip(picks, x.shape, strict=True) for n in (size, len(own) // size)
        ]
        spread = target.reshaped(shape)
        assert spread is not None
        copy(workspace, x[(slice(None), None) * x.ndim].broadcast_to(shape), spread)
        return
    stretches = [_fewest_stretches(own) for own in picks]
    several = [axis for axis, own in enumerate(stretches) if len(own) > 1]
    if len(several) > 1 and math.prod(map(len, stretches)) > _MOST_COPIES:
        axis = several[0]
        first = [picks[own] if own == axis else range(size) for own, size in enumerate(x.shape)]
        between = workspace.temporary(list(map(len, first)), x.dtype, target.order)
        resize(workspace, x, between, first)
        rest = [range(len(own)) if place == axis else own for place, own in enumerate(picks)]
        resize(workspace, between, target, rest)
        return
    copies = math.prod(map(len, stretches))
    for chosen in workspace.within_limit(itertools.product(*stretches), copies):
        part = target[tuple(outputs for outputs, _ in chosen)]
        copy(workspace, x[tuple(inputs for _, inputs in chosen)].broadcast_to(part.shape), part)


def gather(
    workspace: Workspace,
    placement: Placement,
    table: View,
    name: str,
    y: View,
    axis: int,
    groups: tuple[int, int] | None = None,
) -> None:
    """A load for each index. Those of a graph's input are compiled for index 0, and moved.

    `groups` has the number of entries, and how many of them share each place along the axis.
    """
    graph, program = placement.graph, workspace.program
    count, (size, group) = math.prod(graph.shape(name)), groups or (table.shape[axis], 1)
    if name in graph.constants:
        indices: NDArray[Any] = checked_indices(name, graph.constants[name], size).ravel()
        indices = indices % size // group
    elif name in graph.inputs:
        indices = np.zeros(count, np.int64)
    else:
        raise Error(f"the indices {name!r} are computed on the device, and loads need the host's")

    # Both as [index, the other axes].
    order = axis, *(own for own in range(table.ndim) if own != axis)
    rows = table.transpose(*order)
    shape = (*table.shape[:axis], count, *table.shape[axis + 1 :])
    flat = y.reshaped(shape)
    target = (flat or placement.temporary(shape, y.dtype)).transpose(*order)
    tile = _tile(workspace, target, range(target.ndim))
    workspace.divide({"rows": Need(math.prod(tile) * y.dtype.itemsize, _SLOTS)}, first=("rows",))
    index, is_fixed = Index(name, size, rows.strides[0], group), name in graph.constants
    for chosen, *rest in workspace.tile_places(target.shape, tile):
        part = target[chosen, *rest]
        local = workspace.buffer("rows", part.shape, y.dtype)
        for row, place in enumerate(range(count)[chosen]):
            with contextlib.nullcontext() if is_fixed else placement.indexed(program, index, place):
                program.look_up(local[row], rows[:, *rest], int(indices[place]))
        program.store(part, local)
    if flat is None:
        copy(workspace, View.dense(target.address, y.shape, y.dtype), y)


def scatter(
    workspace: Workspace, placement: Placement, x: View, target: View, index: Index
) -> None:
    """Copy to `target`, which the host moves by the index unless that is a constant."""
    program = workspace.program
    if index.name in placement.graph.constants:
        copy(workspace, x, target)
        return
    tile = _tile(workspace, target, target.order)
    workspace.divide({"rows": Need(math.prod(tile) * x.dtype.itemsize, _SLOTS)}, first=("rows",))
    for place in workspace.tile_places(target.shape, tile):
        part = target[place]
        local = workspace.buffer("rows", part.shape, x.dtype)
        program.load(local, x[place])
        reach = View(
            part.address, (index.entries, *part.shape), (index.stride, *part.strides), x.dtype
        )
        with placement.indexed(program, index):
            program._store_within(part, local, reach)


def _tile_bytes(workspace: Workspace) -> int:
    return min(_TILE_BYTES, workspace.room // _SLOTS)


def _tile(workspace: Workspace, view: View, order: Sequence[int]) -> list[int]:
    tile, room = [1] * view.ndim, _tile_bytes(workspace) // view.dtype.itemsize
    for axis in reversed(order):
        tile[axis] = min(view.shape[axis], room)
        room //= tile[axis]
    return tile


def _fill(workspace: Workspace, targets: Sequence[View], bits: int) -> None:
    program, size, dtype = workspace.program, _tile_bytes(workspace), targets[0].dtype
    workspace.divide({"fill": Need(size, slots=1)}, first=("fill",))
    filled = workspace.buffer("fill", [size // dtype.itemsize], dtype)
    program.fill(filled, bits)
    for target in targets:
        tile = _tile(workspace, target, target.order)
        for place in workspace.tile_places(target.shape, tile):
            part = target[place]
            program.store(part, Local.dense(filled.address, part.shape, dtype, target.order))


def _only_repeats(picks: Sequence[int], size: int) -> bool:
    return np.array_equal(picks, np.arange(size).repeat(len(picks) // size))


def _fewest_stretches(picks: Sequence[int]) -> list[tuple[slice, slice]]:
    """(outputs, inputs) that cover the picks. Resizing by p / q repeats every p outputs."""
    best = list(_stretches(picks, 1))
    for period in range(2, _MOST_PERIOD + 1):
        if period < len(best):
            best = min(best, list(_stretches(picks, period)), key=len)
    return best


def _stretches(picks: Sequence[int], period: int) -> Iterator[tuple[slice, slice]]:
    for phase in range(period):
        own, start = picks[phase::period], 0
        while start < len(own):
            stop = min(start + 2, len(own))
            step = own[stop - 1] - own[start]
            while stop < len(own) and own[stop] - own[stop - 1] == step:
                stop += 1
            end = own[stop - 1] + (-1 if step < 0 else 1)
            outputs = slice(phase + start * period, phase + (stop - 1) * period + 1, period)
            yield outputs, slice(own[start], None if end < 0 else end, step or 1)
            start = stop
