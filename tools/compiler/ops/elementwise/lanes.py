"""Formulas on the float lanes.

Precision is spelled out in the graph. A model's tensors are float32, and each operand of the matrix
engine comes from the formula `cast`, with the narrow type as its output (`round_to_tf32` for TF32);
a constant operand is simply narrow. Masks stay float32, and truth values are uint8. A constant with
one element costs nothing: it travels in the command.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from weftcore.compiler.backend.lowering.dma import without_repeats
from weftcore.compiler.backend.lowering.lanes import tiles
from weftcore.compiler.backend.lowering.lanes.simplify import rounded
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Shape
from weftcore.compiler.ir.fused import Fused, FusionHead
from weftcore.compiler.ir.ranges import Range
from weftcore.compiler.ir.shard import Box, Partition, Shard
from weftcore.compiler.ops.calls import builds
from weftcore.compiler.ops.elementwise import composites
from weftcore.compiler.ops.elementwise.formula_ranges import formula_range
from weftcore.golden.operators import lanes
from weftcore.golden.operators.arguments import broadcast
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import FORMULAS, Along, Formula, Input, Step, Term, Value
from weftcore.golden.spec.formulas.terms import element_for, in_order, shapes_of, substituted


class Lanes(FusionHead):
    """A formula over inputs that broadcast, rounded once to the output's type.

    Inputs and output are float32, float16, bfloat16, FP8, int8, uint8 or int32, in any mix. The
    arithmetic is FP32, so an int32 beyond 2**24 is rounded. An integer output is rounded to
    nearest and saturates. An axis that the formula reduces stays in the output, with a size of 1.
    `constants` are those that the formula was made with, for patterns to read.
    """

    operator = "lanes"
    definition = lanes.apply

    formula: Formula
    constants: Mapping[str, Any] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.formula.name

    @cached_property
    def terms(self) -> list[Term]:
        return in_order([self.formula.result])

    @property
    def reduced_axes(self) -> set[int]:
        return {term.axis for term in self.terms if isinstance(term, Along)}

    @property
    def roundings(self) -> list[Element]:
        return [term.rounding for term in self.terms if isinstance(term, Step)]

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        shape = list(np.broadcast_shapes(*shapes))
        if axes := self.reduced_axes:
            # Softmax and the norms reduce an axis, and then spread over it again.
            own = shapes_of([self.formula.result], shapes)[self.formula.result]
            for axis in axes:
                shape[axis] = own[axis]
        return tuple(shape)

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        inputs, shapes = [x.rounded(np.float32) for x in operands], map(graph.shape, self.inputs)
        exact = formula_range(self.formula.result, inputs, list(shapes))
        return exact.rounded(graph.dtype(self.output))

    def uses_float_lanes(self, graph: Graph) -> bool:
        return True

    def can_absorb(self, graph: Graph, epilogue: Sequence[Layer], guest: Layer) -> bool:
        """Formulas within its own extent, as long as all that reduce do so along the same axes."""
        if not isinstance(guest, Lanes):
            return False
        whole, own = (np.broadcast_shapes(*map(graph.shape, x.inputs)) for x in (self, guest))
        members = (x for x in (self, *epilogue, guest) if isinstance(x, Lanes))
        reductions = {frozenset(x.reduced_axes) for x in members if x.reduced_axes}
        return len(own) == len(whole) and broadcast(own, whole) == whole and len(reductions) < 2

    def partition(self, config: Config, graph: Graph, fused: Fused | None = None) -> Partition:
        """An axis stays whole if it is reduced, or if a result lacks it."""
        operands, results = composed(graph, fused or self)
        shape = np.broadcast_shapes(*map(graph.shape, (*operands, *results)))
        terms = in_order(results.values())
        whole = {term.axis % len(shape) for term in terms if isinstance(term, Along)}
        for name in results:
            whole |= {axis for axis, size in enumerate(graph.shape(name)) if size == 1}

        def cycles(part: Shape) -> float:
            return math.prod(part) * len(terms) / config.fp32_lanes

        return Partition(shape, cycles, {axis: shape[axis] for axis in whole})

    def shard(self, shard: Shard, box: Box) -> Self:
        inputs = (x if shard.graph.is_number(x) else shard.read(x, box) for x in self.inputs)
        return replace(self, inputs=tuple(inputs))

    def lower(self, workspace: Workspace, placement: Placement, fused: Fused | None = None) -> None:
        """The results lie as the largest operand does, unless their users need another order."""
        operands, results = composed(placement.graph, fused or self)
        shapes = [placement.graph.shape(name) for name in results]
        rank = len(shapes[0])
        inputs = [view[(None,) * (rank - view.ndim)] for view in map(placement.view, operands)]
        largest = max(inputs, key=lambda view: without_repeats(view).size, default=None)
        is_whole = largest and without_repeats(largest).size >= max(map(math.prod, shapes))
        order = largest.order if largest and is_whole else tuple(range(rank))
        targets = [placement.result(name, order) for name in results]
        tiles.compute(workspace, list(results.values()), inputs, targets, order)


def apply_formula(
    build: Builder,
    formula: str | Formula,
    operands: Sequence[GraphTensor | Array],
    dtype: DTypeLike = np.float32,
    **constants: Any,
) -> GraphTensor:
    """A name is that of a formula of the specification, or of a composite one."""
    if isinstance(formula, str):
        define = FORMULAS.get(formula) or getattr(composites, formula)
        formula = Formula.of(define, len(operands), **constants)
    build = build if build.name else build.named(formula.name)
    return build.emit(Lanes, operands, dtype, formula=formula, constants=constants)


@builds(lanes.apply)
def _build(
    build: Builder, *operands: GraphTensor | Array, formula: Formula, dtype: DTypeLike
) -> GraphTensor:
    return apply_formula(build, formula, operands, dtype)


def is_elementwise(graph: Graph, layer: Layer, shape: Shape) -> bool:
    """Whether it is a formula that makes each element of this shape apart from the others."""
    return (
        isinstance(layer, Lanes) and graph.shape(layer.output) == shape and not layer.reduced_axes
    )


def composed(graph: Graph, layer: Layer) -> tuple[list[str], dict[str, Step]]:
    """The tensors that the lanes read for a layer, and each of its outputs as a formula of those.

    Where its head is no formula, the head's result is the first.
    """
    operands, values, steps = list[str](), dict[str, Value](), dict[str, Step]()

    # Terms take their rank from the operands, so one number stays a tensor if nothing else is.
    has_tensors = not all(map(graph.is_number, layer.inputs))

    def value(name: str) -> Value:
        if name not in values and graph.is_number(name) and (has_tensors or operands):
            values[name] = float(graph.constants[name].astype(np.float32).item())
        elif name not in values:
            values[name] = Input(len(operands))
            operands.append(name)
        return values[name]

    for member in layer.members:
        if isinstance(member, Lanes):
            (exact,) = substituted([member.formula.result], list(map(value, member.inputs)))
        else:
            exact = value(member.output)
        rounding = element_for(graph.dtype(member.output))
        values[member.output] = steps[member.output] = rounded(exact, rounding)
    return operands, {name: steps[name] for name in layer.outputs}
