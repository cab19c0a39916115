"""The check itself, for any simulator: run, compare, shrink and explain.

It is a coroutine so that a cocotb test can await it, and cancel it at a time limit.
"""

import inspect
import math
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.testbench.failures import Failure
from weftcore.testbench.units import reports
from weftcore.testbench.units.near_misses import Observation, explanations
from weftcore.testbench.units.operations import Operation, Operations, Specification
from weftcore.testbench.units.reports import Tally, UnitMismatch, UnitReport
from weftcore.testbench.units.shrinking import shrink
from weftcore.testbench.units.stimulus import Batch, batches

# Runs operations on the unit, from its reset, and gives what the adapter returned.
Simulate = Callable[[list[Operation]], Awaitable[Any]]

# Enough results for all of a mode's captures, and enough operations for each stress class to vary.
_RESULTS, _FEWEST_OPERATIONS = 12_000, 240


def called(adapter: Callable[..., Any], target: Any, operations: list[Operation]) -> Any:
    """What an adapter gives to await, for a bench or for cocotb's `dut`."""
    if not inspect.isawaitable(results := adapter(target, operations)):
        raise Error(f"the adapter must be an `async def` function, not {adapter!r}")
    return results


class Search:
    def __init__(
        self, unit: Specification, simulate: Simulate, count: int | None, seed: int
    ) -> None:
        self._unit, self._simulate = unit, simulate
        if count is None:
            count = max(_RESULTS // (unit.shape[0] * unit.shape[1]), _FEWEST_OPERATIONS)
        self._count = whole_number("count", count, 1, 10**7)
        self._seed = whole_number("seed", seed, 0)
        self._seen: list[Observation] = []
        self._seen_in_shrinking: list[Observation] = []
        self._smallest: Observation | None = None

    async def run(self) -> UnitReport | UnitMismatch:
        """Every batch runs, also after a difference: an explanation must hold for them all."""
        unit, start, fewest = self._unit, None, math.inf
        tallies: dict[str, Tally] = {}
        for batch in batches(unit, self._count, self._seed):
            if not self._seen:
                # A unit or an adapter that hangs does so here, after one operation's timeout.
                self._seen.append((batch.operations[:1], await self._results(batch.operations[:1])))
            d = await self._results(batch.operations)
            self._seen.append((batch.operations, d))
            differs = unit.differs(d, batch.expected)
            checked, differ = tallies.get(batch.source, Tally())
            tallies[batch.source] = Tally(checked + d.size, differ + int(differs.sum()))
            # Shrinking gets furthest from the wrong operation that has the fewest terms.
            terms = np.count_nonzero(batch.operations.a != 0, axis=(1, 2))
            terms = np.where(differs.any(axis=(1, 2)), terms, math.inf)
            if terms.min() < fewest:
                start, fewest = (batch, d, int(terms.argmin())), terms.min()
        report = UnitReport(unit.gpu.name, str(unit.mode), tallies)
        return report if start is None else await self._mismatch(report, *start)

    async def _results(self, operations: Operations) -> NDArray[Any]:
        results = await self._simulate(self._unit.for_adapter(operations))
        return self._unit.from_adapter(results, len(operations))

    async def _fails(self, case: Operations) -> bool:
        try:
            d = await self._results(case)
        except Failure:
            return False  # Another failure than the one that is being shrunk.
        self._seen_in_shrinking.append((case, d))
        if fails := bool(self._unit.differs(d, self._unit.expected(case)).any()):
            self._smallest = case, d
        return fails

    async def _mismatch(
        self, report: UnitReport, batch: Batch, d: NDArray[Any], wrong: int
    ) -> UnitMismatch:
        unit = self._unit
        await shrink(unit.mode, batch.operations, wrong, self._fails)
        if self._smallest is None:
            case, d, expected = batch.operations[[wrong]], d[[wrong]], batch.expected[[wrong]]
            heading = "This case did not fail again, so something differs from one run to the next"
        else:
            case, d = self._smallest
            expected, heading = unit.expected(case), "The smallest case found"
            heading += f" takes {len(case)} operations in a row" * (len(case) > 1)
        if self._seen_in_shrinking:
            cases, results = zip(*self._seen_in_shrinking, strict=True)
            self._seen.append((Operations.join(cases), np.concatenate(results)))
        found = explanations(unit, self._seen)
        lines = [
            str(report),
            f"{heading}. Operands that are not listed are 0.",
            *reports.case_lines(unit, case),
            reports.difference_line(unit, case, d, expected),
            *reports.explanation_lines(found),
        ]
        mismatch = UnitMismatch("\n".join(lines))
        mismatch.report, mismatch.explanations = report, found
        mismatch.operations = unit.for_adapter(case)
        mismatch.actual, mismatch.expected = d, expected
        return mismatch
