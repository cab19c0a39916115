"""A network repeats its layers. The calls of one serve the others, at other addresses."""

import io
import itertools
import pickle
from collections.abc import Callable, Hashable
from typing import Any

from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.view import View


class LoopKey(pickle.Pickler):
    """The `views` of memory in a loop's problem, and a `fingerprint` of all else in that and in
    its plan, whose views only describe tiles.

    Two loops with one fingerprint differ only in where their views lie. The pickle is never
    loaded: it is a key that misses no field, and no bit of a number or an array.
    """

    def __init__(self, problem: object, plan: object) -> None:
        super().__init__(stream := io.BytesIO())
        self._seen: list[View] = []
        self.dump(problem)
        self.views = list(self._seen)
        # The first of equal layers shares objects with their plan, and the others do not.
        self.clear_memo()
        self.dump(plan)
        # Views that overlap must keep their distance, as an address does not say whose it is.
        distances = [
            other.address - one.address if _bounds_overlap(one, other) else None
            for one, other in itertools.combinations(self.views, 2)
        ]
        self.fingerprint: Hashable = stream.getvalue(), *distances

    def reducer_override(self, obj: Any) -> Any:
        """A view of memory goes into the pickle without its address."""
        if type(obj) is not View:
            return NotImplemented
        self._seen.append(obj)
        return View, (repr((obj.shape, obj.strides)), obj.dtype)


class Recording:
    """Runs a loop, and keeps its calls."""

    def __init__(self, program: Program, operands: LoopKey, loop: Callable[[], None]) -> None:
        start = len(program._log)
        loop()
        self._groups, self._views = program._log.since(start), operands.views
        self._scopes = program._log.scopes_since(start)

    def replay(self, program: Program, operands: LoopKey) -> None:
        """Append the calls again, for operands of the same fingerprint."""
        moves = {
            range(*old.bounds): new.address - old.address
            for old, new in zip(self._views, operands.views, strict=True)
        }

        def distance_at(address: int) -> int:
            return next(distance for span, distance in moves.items() if address in span)

        log, outer = program._log, program._log.scope
        for group, scope in zip(self._groups, self._scopes, strict=True):
            log.scope = scope
            program._append(group.moved(distance_at))
        log.scope = outer


def _bounds_overlap(one: View, other: View) -> bool:
    return one.bounds[0] < other.bounds[1] and other.bounds[0] < one.bounds[1]
