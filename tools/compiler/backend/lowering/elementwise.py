"""Operators that take one element of each operand for each of the result, copies included."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from weftcore.compiler.backend.kernel.loops import at_least, loops_over, merged
from weftcore.compiler.backend.kernel.operands import Local
from weftcore.compiler.backend.lowering.axes import growing_plans
from weftcore.compiler.backend.lowering.dma import DmaPlan, needs_of, with_shape, without_repeats
from weftcore.compiler.backend.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.backend.view import View

# Small tiles keep short the first load and the last store, which nothing hides. Several of them
# in flight hide the memory's latency.
_TILE_BEATS = 256
_SLOTS = 4


def copy(workspace: Workspace, source: View, target: View) -> None:
    views = _aligned({"output": target, "source": source}, target.order)
    dmas, tile = _divide(workspace, views, on_chip=["source"])
    for place in workspace.tile_places(views["output"].shape, tile):
        local = _fetch(workspace, dmas["source"], views["source"][place])
        workspace.program.store(views["output"][place], local)


def compute(
    workspace: Workspace,
    target: View,
    source: View,
    other: View | None = None,
    table: tuple[View, int] | None = None,
    lut: View | None = None,
    **arithmetic: Any,
) -> None:
    """`Program.vector` over whole tensors. `table` comes with the axis that it runs along."""
    operands = {"output": target, "source": source.broadcast_to(target.shape)}
    order = target.order
    if other is not None:
        operands["other"] = other.broadcast_to(target.shape)
    if table is not None:
        entries, axis = table
        lined_up = entries[(..., *[None] * (target.ndim - 1 - axis))]
        operands["table"] = lined_up.broadcast_to(target.shape)
        order = (*(own for own in order if own != axis), axis)
    views = _aligned(operands, order)
    dmas, tile = _divide(workspace, views, on_chip=list(views), lut=lut)
    if lut is not None:
        arithmetic["lut"] = dmas.pop("lut").fetch(workspace, lut)
    output = dmas.pop("output")
    for place in workspace.tile_places(views["output"].shape, tile):
        part = views["output"][place]
        local = {name: _fetch(workspace, dma, views[name][place]) for name, dma in dmas.items()}
        result = output.reserve(workspace, part.shape)
        entries = local["table"][(0,) * (part.ndim - 1)] if table is not None else None
        inputs = local["source"], local.get("other")
        workspace.program.vector(result, *inputs, table=entries, **arithmetic)
        output.send(workspace, part, result)


def _aligned(views: dict[str, View], order: Sequence[int]) -> dict[str, View]:
    """The views with their axes in this order, and as few of them as all views allow."""
    loops = at_least(1, merged(loops_over(list(views.values()), order)), len(views))
    shape = tuple(loop.trips for loop in loops)
    return {
        name: replace(view, shape=shape, strides=tuple(loop.strides[number] for loop in loops))
        for number, (name, view) in enumerate(views.items())
    }


def _fetch(workspace: Workspace, dma: DmaPlan, part: View) -> Local:
    return dma.fetch(workspace, without_repeats(part, keeps_last=True)).broadcast_to(part.shape)


def _divide(
    workspace: Workspace, views: dict[str, View], on_chip: list[str], lut: View | None = None
) -> tuple[dict[str, DmaPlan], list[int]]:
    """Divide the scratchpad for the largest tile that fits. Gives its DMA plans, and that tile."""
    config, shape = workspace.config, views["output"].shape
    fixed = {} if lut is None else {"lut": DmaPlan(config, "lut", lut, (0,))}

    def dma(name: str, tile: list[int]) -> DmaPlan:
        part = without_repeats(with_shape(views[name], tile), keeps_last=True)
        return DmaPlan(config, name, part, tuple(range(len(shape))))

    def needs(tile: list[int]) -> dict[str, Need]:
        own = needs_of(*(dma(name, tile) for name in on_chip))
        tiles = {name: Need(need.size, _SLOTS) for name, need in own.items()}
        return tiles | {name: Need(plan.tile.nbytes, slots=1) for name, plan in fixed.items()}

    def if_it_fits(tile: list[int]) -> list[int] | None:
        own = needs(tile)
        is_small = max(need.size for need in own.values()) <= _TILE_BEATS * config.bus_bytes
        return tile if is_small and footprint(config, own) <= workspace.room else None

    least = [1] * len(shape)
    tile = [least, *growing_plans(shape, least, views.values(), if_it_fits)][-1]
    workspace.divide(needs(tile), first=(dma("source", tile).first_pool,))
    return {name: dma(name, tile) for name in on_chip} | fixed, tile
