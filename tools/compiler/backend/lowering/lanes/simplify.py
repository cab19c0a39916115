"""Fewer commands for the same bits."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weftcore.golden.floats import from_fp32
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.spec.commands import Element, Function, Operation
from weftcore.golden.spec.formulas import Input, Reduce, Step, Subrange, Term, Value
from weftcore.golden.spec.formulas.terms import Shape, in_order, operands, rewritten, shapes_of


def rounded(value: Value, rounding: Element) -> Step:
    return Step(value, operation=Operation.MOVE, rounding=rounding)


def simplified(results: Sequence[Step], inputs: Sequence[Shape]) -> list[Step]:
    """Each result stays a step of its own, so that it can be written where it is wanted."""
    shapes = shapes_of(results, inputs)

    def without_trivia(old: Term, term: Term) -> Value:
        if isinstance(old, Reduce) and isinstance(term, Reduce):
            return term.a if shapes[old.a][old.axis] == 1 else term
        if not isinstance(term, Step):
            return term
        term = _plainest(term)
        if old in results:
            return term
        if not operands(term):
            return float(evaluate(term, []))
        # The lanes read a strided operand one element at a time, so its copy is worth keeping.
        if isinstance(term.a, Subrange) and term.a.places.step > 1:
            return term
        return term.a if term.operation == Operation.MOVE and _stage(term) == 0 else term

    # A clamp first takes the rounding after it, and can only then join a rounding before it.
    return _with_moves_joined(_with_moves_joined(rewritten(results, without_trivia)))


def _with_moves_joined(results: Sequence[Step]) -> list[Step]:
    uses = Counter([*results, *(used for term in in_order(results) for used in operands(term))])

    def joined(old: Term, term: Term) -> Value:
        is_move = isinstance(old, Step) and old.operation == Operation.MOVE
        if not (
            is_move and [uses[read] for read in operands(old)] == [1] and isinstance(term, Step)
        ):
            return term
        return _joined(term.a, term) if isinstance(term.a, Step) else term

    return rewritten(results, joined)


def _plainest(step: Step) -> Step:
    is_copy = (step.operation, step.b, step.c) == (Operation.MULTIPLY_ADD, 1.0, 0.0)
    if is_copy and not isinstance(step.c, Term) and math.copysign(1, step.c) < 0:
        return replace(step, operation=Operation.MOVE)
    return step


def _stages(step: Step) -> list[bool]:
    """Which of function, clamp and rounding a step uses."""
    is_clamped = (step.low, step.high) != (-math.inf, math.inf)
    return [step.function != Function.NONE, is_clamped, step.rounding != Element.FP32]


def _stage(step: Step) -> int:
    """The last stage in use, from 1; or 0."""
    return max((place for place, is_used in enumerate(_stages(step), 1) if is_used), default=0)


def _joined(first: Step, move: Step) -> Step:
    """One step for both, if the move needs only stages that come after those of the first."""
    has_function, is_clamped, _ = stages = _stages(move)
    if first.rounding.format.dtype == move.rounding.format.dtype and not any(stages[:2]):
        return first if move.rounding in (first.rounding, Element.FP32) else _then(first, move)
    # A clamp may go ahead of a rounding that keeps its bounds.
    if stages[:2] == [False, True] and first.rounding == move.rounding and _keeps_bounds(move):
        return move if _stages(first)[1] else replace(first, low=move.low, high=move.high)
    if any(stages[: _stage(first)]) or first.rounding != Element.FP32:
        return move
    first = replace(first, function=move.function) if has_function else first
    first = replace(first, low=move.low, high=move.high) if is_clamped else first
    return _then(first, move)


def _keeps_bounds(step: Step) -> bool:
    """In a format without infinities, an overflow is a NaN that no clamp removes."""
    format, bounds = step.rounding.format, np.array([step.low, step.high], np.float32)
    return format.has_infinity and np.array_equal(from_fp32(bounds, format), bounds)


def _then(first: Step, move: Step) -> Step:
    return replace(first, rounding=move.rounding)


def reading_accumulators_once(results: Sequence[Step], inputs: Sequence[Shape]) -> list[Step]:
    """`simplified`, for an input 0 in the accumulators, which only a step's `a` can read."""
    results = simplified(results, inputs)

    def is_sums(value: Value) -> bool:
        return isinstance(value, Input) and value.place == 0

    reads = [term for term in in_order(results) for used in operands(term) if is_sums(used)]
    if len(reads) == 1 and isinstance(reads[0], Step) and is_sums(reads[0].a):
        return results
    copy = rounded(Input(0), Element.FP32)
    return rewritten(results, lambda _, term: copy if is_sums(term) else term)
