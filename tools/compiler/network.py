"""Compiles a graph into one program."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from weftcore.compiler.backend.compiled import CompiledGraph, CompiledLayer
from weftcore.compiler.backend.kernel.transfers import split_padding
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.memory_planning import MemoryPlanner
from weftcore.compiler.backend.ordering import Mark
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.scheduling.forecast import Forecast
from weftcore.compiler.backend.scheduling.overlap import overlap_layers
from weftcore.compiler.backend.scheduling.prefetch import prefetch_weights
from weftcore.compiler.backend.tiling import Tiling
from weftcore.compiler.backend.view import View
from weftcore.compiler.collector import collector_paused
from weftcore.compiler.ir import Array, Graph, Layer
from weftcore.compiler.ir.needs import check_lanes
from weftcore.compiler.ops.conv.pooled import Pooled
from weftcore.compiler.optimisations import ALL, Optimisation
from weftcore.compiler.passes import (
    in_place,
    layout,
    on_chip,
    optimise,
    overlapping,
    pair_layers,
    sharding,
    streaming,
    weights,
)
from weftcore.errors import naming
from weftcore.golden.spec.commands import Command, Queue
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.timing import MemoryTiming


@collector_paused()
def compile_graph(
    graph: Graph,
    config: Config,
    inputs: Mapping[str, View],
    allocate: Callable[[int], int],
    optimisations: frozenset[Optimisation] = ALL,
    *,
    shares_memory: bool = False,
    memory: MemoryTiming = MemoryTiming(),  # noqa: B008 (it is frozen)
    share: Callable[[Array], int] | None = None,
) -> CompiledGraph:
    """`inputs` says where the graph's inputs lie, and `allocate` gives device memory.

    An output is in C order, unless it is only a view of a tensor that must lie otherwise. With
    `shares_memory`, results take the memory of those that no later layer reads. Tiles are
    chosen to be quickest on `memory`, and are correct on any. `share` places the constants, if
    other programs use them too.
    """
    for layer in graph.layers:
        with naming(layer.name):
            check_lanes(config, graph, layer)
    graph = graph.copy()
    weights.widen(graph, config)
    graph = optimise(graph, config, optimisations)
    program = Program(config)
    planner = MemoryPlanner(program, allocate) if shares_memory else None
    orders = layout.wanted_orders(graph)
    placement = Placement(graph, inputs, allocate, planner, orders, share)
    if Optimisation.IN_PLACE in optimisations:
        placement.parts = in_place.joined_parts(graph, orders)
    pair_layers(graph, config, optimisations)

    workspaces = _workspaces(program, placement, memory, optimisations)
    spans, aside = _lower(workspaces, placement)
    views = placement.finish()
    tilings = [tiling for workspace in workspaces for tiling in workspace.tilings]
    lookups = list(placement.lookups.values())
    if workspaces[0].ring or aside:
        positions = _reschedule(program, aside, memory)
        spans = [(layer, _moved(commands, positions)) for layer, commands in spans]
        tilings = [replace(own, commands=_moved(own.commands, positions)) for own in tilings]
        lookups = [lookup.moved(positions) for lookup in lookups]

    commands = program.commands
    return CompiledGraph(
        program=program,
        constants=placement.constants,
        views=views,
        layers=[_describe(graph, config, commands, tilings, *span) for span in spans],
        host_work=_host_work(placement),
        lookups=lookups,
        tilings=tilings,
        bases=placement.bases,
        graph=graph,
    )


def _workspaces(
    program: Program,
    placement: Placement,
    memory: MemoryTiming,
    optimisations: frozenset[Optimisation],
) -> list[Workspace]:
    """One for each core. They share the plans that any of them finds."""
    # Planners are in reference cycles with their caches, and must not hold on to device memory.
    temporary = partial(Placement.temporary, weakref.proxy(placement))
    cores = range(program.config.cores)
    workspaces = [Workspace(program, memory, optimisations, temporary) for _ in cores]
    for workspace in workspaces[1:]:
        workspace.plans = workspaces[0].plans
    return workspaces


def _lower(
    workspaces: Sequence[Workspace], placement: Placement
) -> tuple[list[tuple[Layer, Sequence[int]]], set[int]]:
    """Appends each layer's calls to the program.

    Gives the layers that have commands, with the positions of those, and the places in the log of
    the calls that may run aside.
    """
    first, program = workspaces[0], workspaces[0].program
    spans, aside = list[tuple[Layer, Sequence[int]]](), set[int]()
    parts = _scratchpad_parts(first, placement)
    for layer, part in zip(placement.graph.layers, parts, strict=True):
        first_call, start = len(program._log), len(program)
        if Optimisation.PREFETCH not in first.optimisations:
            program.barrier()
        program._log.mark(Mark.GRID)
        first.floor, first.room = part.start, len(part)
        with naming(layer.name):
            sharding.lower_on_cores(workspaces, placement, layer)
        # Any earlier, they would hold up this layer's first loads.
        _fill_margins(program, placement, layer)
        for residual in filter(None, map(placement.on_chip.get, layer.inputs[1:])):
            first.note_residual(*residual.padded.bounds)
        if len(program) > start:
            spans.append((layer, range(start, len(program))))
        if part.start:
            aside.update(range(first_call, len(program._log)))
    return spans, aside


def _fill_margins(program: Program, placement: Placement, layer: Layer) -> None:
    """Those of the layer's results that stay on chip."""
    for image in filter(None, map(placement.on_chip.get, layer.outputs)):
        if not image.has_margin_already:
            for border in split_padding(image.padded, image.sides)[1]:
                program.fill(border, image.zero_point)


def _host_work(placement: Placement) -> list[str]:
    graph, packed = placement.graph, placement.constant_bytes
    work = [f"packed {packed:,} bytes of constants"] if packed else []
    work += graph.quantizing_work
    work += [f"widened {n:,} quantized weights, as {why}" for why, n in graph.widened.items()]
    work += [f"turned the indices {x.name!r} into addresses" for x in placement.lookups]
    work += [f"turned the index {x.name!r} into a base register" for x in placement.bases]
    return list(dict.fromkeys(work))


def _scratchpad_parts(workspace: Workspace, placement: Placement) -> list[range]:
    """The bytes that each layer has for its tiles. The others hold the ring of streamed weights,
    the tiles of layers that run beside it, or images that stay on chip.
    """
    config, graph, optimisations = workspace.config, placement.graph, workspace.optimisations
    rooms = [config.scratchpad_bytes] * len(graph.layers)
    # No core can read another's scratchpad, and their calls are interleaved already.
    if config.cores > 1:
        return list(map(range, rooms))
    for layer in graph.layers:
        # A layer that no engine can run is refused here, by its name.
        with naming(layer.name):
            layer.engine(config, graph)
    if {Optimisation.PREFETCH, Optimisation.DOUBLE_BUFFERING} <= optimisations:
        if ring := streaming.weight_ring(config, graph):
            workspace.reserve_ring(ring)
            rooms = [workspace.room] * len(graph.layers)
            if Optimisation.ON_CHIP in optimisations:
                placement.on_chip_vectors, rooms = streaming.on_chip_vectors(
                    config, graph, workspace.room
                )
            return list(map(range, rooms))
        if parts := overlapping.scratchpad_parts(config, graph):
            workspace.is_overlapped = True
            return parts
    if Optimisation.ON_CHIP in optimisations:
        placement.on_chip, rooms = on_chip.allocate(config, graph)
    return list(map(range, rooms))


def _reschedule(program: Program, aside: set[int], memory: MemoryTiming) -> list[list[int]]:
    """Overlaps the calls `aside` with the others, or else prefetches streamed weights.

    Gives the new positions of each command.
    """
    log, forecast = program._log, Forecast(program.config, memory)
    if aside:
        return log.reorder(overlap_layers(log.entries, aside, forecast))
    return log.reorder(prefetch_weights(log.entries, forecast))


def _moved(commands: Sequence[int], positions: list[list[int]]) -> list[int]:
    return sorted(new for old in commands for new in positions[old])


def _describe(
    graph: Graph,
    config: Config,
    program: list[Command],
    tilings: list[Tiling],
    layer: Layer,
    commands: Sequence[int],
) -> CompiledLayer:
    engine, closing = layer.engine(config, graph), _closing(program, commands)
    if isinstance(layer, Pooled) and config.cores == 1:
        # A pooling that took a turn of its own would otherwise count for the next layer.
        last = max(place for place in commands if program[place].queue == Queue.VECTOR)
        closing = closing if any(last in own.commands for own in tilings) else [last]
    return CompiledLayer(
        name=layer.name,
        operator=layer.kind,
        output=layer.output,
        macs=layer.macs(graph),
        peak_macs=engine.peak_macs if engine else 0,
        commands=commands,
        closing=closing,
    )


def _closing(program: list[Command], places: Sequence[int]) -> list[int]:
    last = {(program[place].core, program[place].queue): place for place in places}
    if any(command.barrier for command in program[places[-1] + 1 : places[-1] + 2]):
        return list(last.values())
    matmuls = [place for (_, queue), place in last.items() if queue == Queue.MATRIX]
    return matmuls or list({program[place].core: place for place in places}.values())
