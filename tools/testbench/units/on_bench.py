"""The check of a unit on the bench, with its stalls, time limits and waveforms."""

import contextlib
import functools
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.formats import Mode
from weftcore.golden.spec.gpus import Gpu
from weftcore.testbench import evidence
from weftcore.testbench.bench import Bench
from weftcore.testbench.failures import Failure
from weftcore.testbench.units.operations import Operation, Specification
from weftcore.testbench.units.reports import UnitMismatch, UnitReport
from weftcore.testbench.units.search import Search, called

Adapter = Callable[[Bench, list[Operation]], Coroutine[Any, Any, Any]]
_Result = TypeVar("_Result")

# Beyond `timeout`, each operation may take so many times the cycles that the first took alone.
_SLACK = 4


def check_unit(
    dut: Any,
    adapter: Adapter,
    *,
    mode: Mode | str,
    gpu: Gpu | str = "hopper",
    shape: int | tuple[int, int, int] | None = None,
    addends: bool = True,
    sum_bits: int | None = None,
    count: int | None = None,
    seed: int = 0,
    stall: float = 0.2,
    timeout: int = 10_000,
    backend: str | None = None,
) -> UnitReport:
    """Check that a tensor core or an integer array gives the bits of `gpu` in `mode`.

    `await adapter(bench, operations)` puts each (a, b, c) into `dut`, and returns each a @ b + c
    as bits or as typed numbers. `shape` is (m, n, k), or k alone for a dot product of vectors.
    Without `addends` every c is 0. Integer sums wrap at `sum_bits`.

    It runs `count` operations of stress inputs, and up to as many from the H100's captures; by
    default, enough for 12,000 results. A difference raises a `UnitMismatch` with a shrunk case,
    its waveform, and the near misses that explain it.
    """
    __tracebackhide__ = True
    unit = Specification.of(gpu, mode, shape, addends, sum_bits)
    make_bench = functools.partial(Bench, dut, seed=seed, backend=backend)
    runs = _Runs(make_bench, adapter, whole_number("timeout", timeout, 1))

    async def simulate(operations: list[Operation]) -> Any:
        return runs.run(operations, stall)

    try:
        outcome = _finished(Search(unit, simulate, count, seed).run())
        if not isinstance(outcome, UnitMismatch):
            return outcome
        with contextlib.suppress(Failure):
            calm = unit.from_adapter(runs.run(outcome.operations, 0.0), len(outcome.operations))
            if stall and not unit.differs(calm, outcome.expected).any():
                outcome.add_note("This case passes with stall=0, so the fault is one of timing.")
        runs.run(outcome.operations, stall)
        raise outcome
    except Exception:
        if runs.last is None:
            raise
        with evidence.watching(runs.last.simulation):
            raise


def _finished(coroutine: Coroutine[Any, Any, _Result]) -> _Result:
    """One that never waits needs no event loop, of which a notebook already runs its own."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("the search waited for something other than a bench")


class _Runs:
    """A new bench for each run. None of them writes a waveform, since only the last one matters."""

    def __init__(self, make_bench: Callable[..., Bench], adapter: Adapter, timeout: int) -> None:
        self._make_bench, self._adapter, self._timeout = make_bench, adapter, timeout
        self._cycles_for_one = 0
        self.last: Bench | None = None

    def run(self, operations: list[Operation], stall: float) -> Any:
        timeout = self._timeout + _SLACK * self._cycles_for_one * len(operations)
        bench = self.last = self._make_bench(stall=stall, timeout=timeout)
        outer = evidence.case_runs.set([])
        try:
            results = bench.run(called(self._adapter, bench, operations))
        finally:
            evidence.case_runs.reset(outer)
        self._cycles_for_one = self._cycles_for_one or bench.cycle
        return results
