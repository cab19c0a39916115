"""A formula over whole tensors, from memory to memory."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weftcore.compiler.backend.kernel.loops import at_least, loops_over, merged
from weftcore.compiler.backend.lowering.axes import growing_plans, tile_counts
from weftcore.compiler.backend.lowering.dma import DmaPlan, needs_of, with_shape, without_repeats
from weftcore.compiler.backend.lowering.lanes.code import LaneCode
from weftcore.compiler.backend.lowering.lanes.reductions import along, order_of, sliced
from weftcore.compiler.backend.lowering.lanes.simplify import rounded, simplified
from weftcore.compiler.backend.lowering.workspace import Need, Workspace, footprint
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.formats import FP32
from weftcore.golden.spec.formulas import (
    Along,
    Input,
    Order,
    Reduce,
    ReduceOp,
    Step,
    Subrange,
    Term,
)
from weftcore.golden.spec.formulas.terms import (
    Shape,
    halves,
    in_order,
    operands,
    rewritten,
    shapes_of,
)


def compute(
    workspace: Workspace,
    results: Sequence[Step],
    inputs: Sequence[View],
    targets: Sequence[View],
    order: Sequence[int],
) -> None:
    """Write each result to its target. The lanes lie along the last axis of `order`.

    A tile holds the reduced axes whole. Where it cannot, each reduction goes through memory.
    """
    inputs = [view[(None,) * (len(order) - view.ndim)] for view in inputs]
    results = simplified(results, [view.shape for view in inputs])
    if _run_if_it_fits(workspace, _Problem.of(results, inputs, targets, order)):
        return

    shapes = shapes_of(results, [view.shape for view in inputs])
    if any(isinstance(term, Subrange) for term in shapes):
        _compute_term_by_term(
            workspace, shapes, inputs, dict(zip(results, targets, strict=True)), order
        )
        return
    reduction = next(term for term in shapes if isinstance(term, Reduce))

    def in_memory(term: Term) -> View:
        if isinstance(term, Input):
            return inputs[term.place]
        view = workspace.temporary(shapes[term], FP32.dtype, order)
        compute(workspace, [rounded(term, Element.FP32)], inputs, [view], order)
        return view

    source = in_memory(reduction.a)
    stand_ins = {reduction.a: Input(len(inputs)), reduction: Input(len(inputs) + 1)}
    rest = rewritten(results, lambda old, term: stand_ins.get(old, term))
    rest = [
        term if isinstance(term, Step) else rounded(term, old.rounding)
        for old, term in zip(results, rest, strict=True)
    ]
    reduced = _reduce_in_memory(workspace, reduction, source, order)
    compute(workspace, rest, [*inputs, source, reduced], targets, order)


def _compute_term_by_term(
    workspace: Workspace,
    shapes: Mapping[Term, Shape],
    inputs: Sequence[View],
    targets: Mapping[Step, View],
    order: Sequence[int],
) -> None:
    """Every term goes through memory, where a slice is a view."""
    views: dict[Term, View] = {}
    for term, shape in shapes.items():
        if isinstance(term, Input | Subrange):
            views[term] = inputs[term.place] if isinstance(term, Input) else term.of(views[term.a])
            continue
        read = operands(term)
        fields = {name: getattr(term, name, None) for name in "abc"}
        alone = replace(term, **{k: Input(read.index(x)) for k, x in fields.items() if x in read})
        step = alone if isinstance(alone, Step) else rounded(alone, Element.FP32)
        target = targets.get(term) if isinstance(term, Step) else None
        views[term] = target or workspace.temporary(shape, step.rounding.format.dtype, order)
        compute(workspace, [step], [views[x] for x in read], [views[term]], order)


def _reduce_in_memory(
    workspace: Workspace, reduction: Reduce, x: View, order: Sequence[int]
) -> View:
    """Halve the axis until the rest of the reduction fits a tile."""
    axis = reduction.axis
    if reduction.how is ReduceOp.FIRST:
        return along(x, axis, 0, 1)
    join = Step(Input(0), c=Input(1), operation=reduction.how.operation)
    move = rounded(Input(0), Element.FP32)
    if (own := order_of(reduction)) != Order():
        sums = along(x, axis, 0, own.partials(x.shape[axis]))
        work = workspace.temporary(sums.shape, FP32.dtype, order)
        compute(workspace, [move], [sums], [work], order)
        for low, high in own.joins(x.shape[axis]):
            source = x if high.start >= work.shape[axis] else work
            pairs = sliced(work, axis, low), sliced(source, axis, high)
            compute(workspace, [join], pairs, pairs[:1], order)
        x = sliced(work, axis, own.left(x.shape[axis]))

    rest = [rounded(replace(reduction, a=Input(0), order=Order()), Element.FP32)]
    result = workspace.temporary(along(x, axis, 0, 1).shape, FP32.dtype, order)
    for length, half in halves(x.shape[axis]):
        if _run_if_it_fits(workspace, _Problem.of(rest, [x], [result], order)):
            return result
        paired = length - half
        work = workspace.temporary(along(x, axis, 0, half).shape, FP32.dtype, order)
        pairs = along(x, axis, 0, paired), along(x, axis, half, length)
        compute(workspace, [join], pairs, [along(work, axis, 0, paired)], order)
        if paired < half:
            source, target = (along(view, axis, paired, half) for view in (x, work))
            compute(workspace, [move], [source], [target], order)
        x = work
    return x


@dataclass(frozen=True)
class _Problem:
    """Views with their axes in the order on chip, and a size of 1 where they broadcast."""

    results: list[Step]
    inputs: list[View]
    targets: list[View]
    shape: Shape
    reduced: frozenset[int]

    @classmethod
    def of(
        cls,
        results: Sequence[Step],
        inputs: Sequence[View],
        targets: Sequence[View],
        order: Sequence[int],
    ) -> "_Problem":
        """With only the inputs that are read, and as few axes as all views allow."""
        terms = in_order(results)
        places = sorted({term.place for term in terms if isinstance(term, Input)})
        views = [*(inputs[place] for place in places), *targets]
        shape = np.broadcast_shapes(*(view.shape for view in views))

        # Strides that no view has: they keep apart the axes that reduce, and those that broadcast.
        def marker(is_marked: Callable[[int], bool]) -> View:
            sizes = [size if is_marked(axis) else 1 for axis, size in enumerate(shape)]
            return View.dense(0, sizes, np.uint8, order).broadcast_to(shape)

        axes = sorted({term.axis % len(shape) for term in terms if isinstance(term, Along)})
        markers = [marker(lambda axis, view=view: view.shape[axis] > 1) for view in views]
        markers += [marker(axis.__eq__) for axis in axes]
        columns = [*(view.broadcast_to(shape) for view in views), *markers]
        loops = at_least(1, merged(loops_over(columns, order)), len(columns))
        counts, strides = zip(*loops, strict=True)
        strides = list(zip(*strides, strict=True))
        new_axes = {
            axis: next(place for place, stride in enumerate(marks) if stride) - len(loops)
            for axis, marks in zip(axes, strides[2 * len(views) :], strict=True)
        }

        def aligned(number: int) -> View:
            marks = strides[len(views) + number]
            sizes = tuple(size if mark else 1 for size, mark in zip(counts, marks, strict=True))
            return replace(views[number], shape=sizes, strides=strides[number])

        def renumbered(_: Term, term: Term) -> Term:
            if isinstance(term, Along):
                return replace(term, axis=new_axes[term.axis % len(shape)])
            return Input(places.index(term.place)) if isinstance(term, Input) else term

        views = [aligned(number) for number in range(len(views))]
        reduced = frozenset(axis % len(loops) for axis in new_axes.values())
        count = len(places)
        return cls(rewritten(results, renumbered), views[:count], views[count:], counts, reduced)


@dataclass(frozen=True)
class _FormulaPlan:
    tile: Shape
    code: LaneCode
    inputs: list[DmaPlan]
    targets: list[DmaPlan]

    @property
    def needs(self) -> dict[str, Need]:
        scratch = Need(self.code.scratch_bytes, slots=1)
        return {"scratch": scratch, **needs_of(*self.inputs, *self.targets)}

    def cycles(self, workspace: Workspace, shape: Shape) -> float:
        """Nothing hides the first load and the last store."""
        tiles = math.prod(tile_counts(shape, self.tile))
        reads, writes = (
            workspace.bus_cycles(*(r.work for r in side)) for side in (self.inputs, self.targets)
        )
        vector = self.code.cycles + sum(r.vector_cycles for r in (*self.inputs, *self.targets))
        bus, refill = workspace.memory.both_ways(reads, writes), workspace.memory.refill
        return tiles * max(vector, bus, (vector + bus + refill) / 2) + reads + writes


def _part_of(view: View, place: Sequence[slice]) -> View:
    """A tile of a view that broadcasts along its axes of size 1."""
    sizes = zip(view.shape, place, strict=True)
    return view[tuple(slice(None) if size == 1 else part for size, part in sizes)]


def _plan(workspace: Workspace, problem: _Problem) -> _FormulaPlan | None:
    """The quickest, or None if no tile holds the reduced axes whole."""
    config, shape, order = workspace.config, problem.shape, tuple(range(len(problem.shape)))

    def plan_for(tile: Sequence[int]) -> _FormulaPlan | None:
        def part(view: View) -> View:
            return with_shape(view, list(map(min, view.shape, tile)))

        inputs = [
            DmaPlan(config, f"input {number}", without_repeats(part(view)), order)
            for number, view in enumerate(problem.inputs)
        ]
        targets = [
            DmaPlan(config, f"output {number}", part(view), order)
            for number, view in enumerate(problem.targets)
        ]
        shapes = [part(view).shape for view in problem.inputs]
        code = LaneCode(config, problem.results, shapes, fuses=True)
        plan = _FormulaPlan(tuple(tile), code, inputs, targets)
        return plan if footprint(config, plan.needs) <= workspace.room else None

    tile = [size if axis in problem.reduced else 1 for axis, size in enumerate(shape)]
    if problem.reduced:
        tile[-1] = max(tile[-1], min(shape[-1], config.fp32_lanes))
    if (least := plan_for(tile)) is None:
        return None
    larger = growing_plans(shape, tile, (*problem.inputs, *problem.targets), plan_for)
    return min([least, *larger], key=lambda plan: plan.cycles(workspace, shape))


def _run_if_it_fits(workspace: Workspace, problem: _Problem) -> bool:
    if (plan := _plan(workspace, problem)) is None:
        return False
    largest = sorted(plan.inputs, key=lambda dma: dma.tile.size)[-1:]
    workspace.divide(plan.needs, first=tuple(dma.first_pool for dma in largest))
    workspace.emit_loop(problem, plan, lambda: _emit_tiles(workspace, problem, plan))
    return True


def _emit_tiles(workspace: Workspace, problem: _Problem, plan: _FormulaPlan) -> None:
    for place in workspace.tile_places(problem.shape, plan.tile):
        inputs = []
        for dma, view in zip(plan.inputs, problem.inputs, strict=True):
            part = _part_of(view, place)
            inputs.append(dma.fetch(workspace, without_repeats(part)).broadcast_to(part.shape))
        parts = [_part_of(view, place) for view in problem.targets]
        sides = list(zip(plan.targets, parts, strict=True))
        results = [dma.room_for(workspace, part) for dma, part in sides]
        plan.code.emit(workspace, inputs, results)
        for (dma, part), result in zip(sides, results, strict=True):
            dma.send(workspace, part, result)
