"""An attention layer as views of memory, and its softmax as passes over the keys."""

from dataclasses import dataclass
from typing import NamedTuple

from weftcore.compiler.backend.lowering.lanes.simplify import rounded, simplified
from weftcore.compiler.backend.view import View
from weftcore.golden.operators.attending import QueryBlock, Softmax, query_blocks
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.formulas import Input, Reduce, ReduceOp, Step, Term
from weftcore.golden.spec.formulas.terms import in_order, operands, rewritten


@dataclass(frozen=True)
class Problem:
    """q, the masks and the targets are [*heads, group, queries, ·], and k and v are
    [*heads, keys, ·]: the queries of a group share their keys and values.

    With a `causal_offset`, the last mask is the causal one. `results` are over the matmuls that
    `softmax.output` takes. If it `is_counted`, the masks hide the keys from DYNAMIC_COUNT on.
    """

    q: View
    k: View
    v: View
    masks: list[View]
    softmax: Softmax
    results: list[Step]
    targets: list[View]
    causal_offset: int | None
    is_counted: bool

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def blocks(self) -> list[QueryBlock]:
        return query_blocks(self.q.shape[-2], self.keys, self.causal_offset)


class Pass(NamedTuple):
    """`values` makes a number for each query and key. `statistic` reduces a row of those, as its
    input 0, to one number, by the `reduction` in it.

    The first pass reads q kᵀ and the masks. Each other reads the values and the statistic of the
    one before. The values of the last are the weights.
    """

    values: Step
    reduction: Reduce | None = None
    statistic: Step | None = None


def passes_of(weights: Term, rounding: Element) -> list[Pass] | None:
    """The formula cut at its reductions, or None if it is no such chain of passes."""
    places = [term.place for term in in_order([weights]) if isinstance(term, Input)]
    (rest,) = simplified([rounded(weights, rounding)], [(2,)] * (max(places) + 1))
    passes: list[Pass] = []
    while reductions := _reductions(rest):
        reduction = reductions[0]
        if reduction.axis != -1 or reduction.how not in (ReduceOp.MAX, ReduceOp.SUM):
            return None
        # As much as can be is done once for the row, and not for each chunk.
        for term in reversed(_made_of(rest, reduction)):
            later = _cut_at(rest, reduction.a, term)
            if later and len(_reductions(later)) < len(reductions):
                passes.append(Pass(_as_step(reduction.a), reduction, _cut_at(term, reduction.a)))
                rest = later
                break
        else:
            return None
    return [*passes, Pass(rest)] if passes else None


def _reductions(result: Term) -> list[Reduce]:
    return [term for term in in_order([result]) if isinstance(term, Reduce)]


def _made_of(result: Term, reduction: Reduce) -> list[Term]:
    """The terms that are made of the reduction and of numbers alone, in order."""
    found: list[Term] = [reduction]
    for term in in_order([result]):
        if isinstance(term, Step) and set(operands(term)) <= set(found):
            found.append(term)
    return found


def _cut_at(result: Term, *terms: Term) -> Step | None:
    """The result with these terms as its inputs, or None if it reads anything else."""
    inputs = {term: Input(place) for place, term in enumerate(terms)}
    (cut,) = rewritten([result], lambda old, term: inputs.get(old, term))
    reads = {term for term in in_order([cut]) if isinstance(term, Input)}
    return _as_step(cut) if reads == set(inputs.values()) else None


def _as_step(term: Term) -> Step:
    return term if isinstance(term, Step) else rounded(term, Element.FP32)
