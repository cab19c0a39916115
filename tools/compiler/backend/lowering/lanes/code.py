"""The float commands for one tile of a formula, and the room that they need."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from weftcore.compiler.backend.kernel.operands import Local, whole_words
from weftcore.compiler.backend.lowering.costs import float_pass_cycles
from weftcore.compiler.backend.lowering.lanes.reductions import ReductionCode, first
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Along, Input, Reduce, ReduceOp, Step, Subrange, Term
from weftcore.golden.spec.formulas.terms import Shape, operands, shapes_of


class LaneCode:
    """`inputs` are the shapes of the largest tile's operands, in C order on chip.

    The lanes run their commands in order, so one block of `scratch_bytes` serves every tile.
    With `fuses`, a step that only a reduction reads runs in that reduction's command. No input may
    then be in the accumulators.
    """

    def __init__(
        self,
        config: Config,
        results: Sequence[Step],
        inputs: Sequence[Shape],
        *,
        fuses: bool = False,
    ) -> None:
        self.config, self.results = config, list(results)
        self._shapes = shapes_of(results, inputs)
        self._reductions = {
            term: ReductionCode(config, term, self._shapes[term.a])
            for term in self._shapes
            if isinstance(term, Reduce) and term.how is not ReduceOp.FIRST
        }
        self._fused = self._fusable() if fuses and self._reductions else {}
        self._terms = [term for term in self._shapes if term not in self._fused.values()]
        self._offsets: dict[Term, int] = {}
        self.scratch_bytes = 0
        self._allocate()

    @property
    def cycles(self) -> int:
        """An estimate."""
        total = 0
        for term in self._terms:
            if isinstance(term, Step):
                shape = self._shapes[term]
                reads = sum(self._shapes[operand] == shape for operand in operands(term))
                total += float_pass_cycles(self.config, shape, max(reads, 1))
            elif term in self._reductions:
                total += self._reductions[term].cycles(len(self._reads(term)))
        return total

    def emit(self, workspace: Workspace, inputs: Sequence[Any], targets: Sequence[Local]) -> None:
        """Input 0 may be in the accumulators: see `reading_accumulators_once`."""
        program, (scratch, _) = workspace.program, workspace.take("scratch")
        shapes = shapes_of(self.results, [operand.shape for operand in inputs])
        values: dict[Term, Any] = dict(zip(self.results, targets, strict=True))
        for term in self._terms:
            address = scratch + self._offsets.get(term, 0)
            if isinstance(term, Input):
                values[term] = inputs[term.place]
            elif isinstance(term, Step):
                if term not in values:
                    values[term] = Local.dense(address, shapes[term], term.rounding.format.dtype)
                tf32 = term.rounding == Element.TF32
                program.floats(values[term], *_operands(term, values), **_steps(term), tf32=tf32)
            elif isinstance(term, Subrange):
                values[term] = term.of(values[term.a])
            elif step := self._fused.get(term):
                values[term] = self._reductions[term].emit_command(
                    program, shapes[step], address, _operands(step, values), **_steps(step)
                )
            elif term in self._reductions:
                values[term] = self._reductions[term].emit(program, values[term.a], address)
            else:
                values[term] = first(values[term.a], term.axis)

    def _fusable(self) -> dict[Term, Step]:
        uses = Counter([*self.results, *(used for term in self._shapes for used in operands(term))])
        return {
            term: step
            for term, code in self._reductions.items()
            if code.is_one_command and isinstance(step := term.a, Step)
            if uses[step] == 1 and step.rounding == Element.FP32 and operands(step)
        }

    def _reads(self, term: Term) -> tuple[Term, ...]:
        return operands(self._fused.get(term, term))

    def _allocate(self) -> None:
        """A block is used again, for a term of its size, after the last step that reads it."""
        owner: dict[Term, Term] = {}
        last_reader: dict[Term, Term] = {}
        for term in self._terms:
            last_reader |= {owner[operand]: term for operand in self._reads(term)}
            is_view = isinstance(term, Along) and term not in self._reductions
            owner[term] = owner[term.a] if isinstance(term, Along) and is_view else term

        free: list[tuple[int, int]] = []
        for term in self._terms:
            if isinstance(term, Input):
                continue
            read = dict.fromkeys(owner[operand] for operand in self._reads(term))
            done = [old for old in read if last_reader[old] is term and old in self._offsets]
            if owner[term] is term and term not in self.results:
                aliased = [owner[used] for used in self._reads(term) if owner[used] is not used]
                in_place = [
                    old for old in done if self._can_overwrite(old, term) and old not in aliased
                ]
                if in_place:
                    done.remove(in_place[0])
                self._offsets[term] = (
                    self._offsets[in_place[0]] if in_place else self._take(free, term)
                )
            if owner[term] is term:
                free += [(self._bytes(old), self._offsets[old]) for old in done]

    def _can_overwrite(self, old: Term, new: Term) -> bool:
        """Whether each element of one lies where the same element of the other would."""
        if not (isinstance(old, Step) and isinstance(new, Step)):
            return False
        return (self._shapes[old], old.rounding) == (self._shapes[new], new.rounding)

    def _take(self, free: list[tuple[int, int]], term: Term) -> int:
        size = self._bytes(term)
        for block in free:
            if block[0] == size:
                free.remove(block)
                return block[1]
        self.scratch_bytes += size
        return self.scratch_bytes - size

    def _bytes(self, term: Term) -> int:
        if isinstance(term, Reduce):
            return self._reductions[term].block_bytes
        assert isinstance(term, Step)
        size = term.rounding.format.dtype.itemsize
        return whole_words(self.config, math.prod(self._shapes[term]) * size)


def _operands(step: Step, values: Mapping[Term, Any]) -> list[Any]:
    return [values[x] if isinstance(x, Term) else x for x in (step.a, step.b, step.c)]


def _steps(step: Step) -> dict[str, Any]:
    return {name: getattr(step, name) for name in ("operation", "function", "low", "high")}
