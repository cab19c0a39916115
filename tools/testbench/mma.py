"""Whole matrix products on an `MmaUnit` that stands alone."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.golden import mma as golden
from weftcore.golden.mma import packing
from weftcore.golden.mma.operands import Operands
from weftcore.golden.mma.rounding import from_patterns, to_patterns
from weftcore.golden.spec.formats import FP64, SCALE_SHIFT, Mode
from weftcore.hdl.mma.mma_unit import MmaUnit
from weftcore.hdl.mma.ports import MODE, SCALED_BITS, encode_mode
from weftcore.testbench import evidence
from weftcore.testbench.bench import Bench, checked_stall
from weftcore.testbench.products import multiply
from weftcore.testbench.scoreboard import assert_equal
from weftcore.testbench.streams import Driver, Monitor

_SATURATE = 1 << MODE["saturate"].offset
_FP64_CYCLES_PER_TERM = 10


@multiply.register
def _multiply_on_mma(
    unit: MmaUnit,
    a: Any,
    b: Any,
    c: Any = None,
    stall: float = 0.0,
    seed: int = 0,
    *,
    saturate: bool = False,
    backend: str = "python",
) -> NDArray[Any]:
    operands = Operands.of(unit.gpu, a, b, c, saturate=saturate)
    return _Product(unit, operands, stall, seed, backend).d


def check_mma(
    unit: MmaUnit,
    a: Any,
    b: Any,
    c: Any = None,
    stall: float = 0.0,
    seed: int = 0,
    *,
    saturate: bool = False,
    backend: str = "python",
) -> None:
    """Fail, with the element and its cycle, unless `multiply` gives the golden model's bits."""
    operands = Operands.of(unit.gpu, a, b, c, saturate=saturate)
    product = _Product(unit, operands, stall, seed, backend)
    expected = golden.matmul(a, b, c, gpu=unit.gpu, saturate=saturate)
    with evidence.watching(product.bench.simulation):
        assert_equal(product.d, expected, "d", product.cycles)


class _Product:
    """One product on a unit: `d`, and the cycle in which each of its elements came out."""

    def __init__(
        self, unit: MmaUnit, operands: Operands, stall: float, seed: int, backend: str
    ) -> None:
        self._unit, self._mode, self._index = unit, operands.mode, operands.index
        mode = operands.mode
        self._a, self._b = to_patterns(operands.a, mode.a), to_patterns(operands.b, mode.b)
        self._rows, self._columns, self._terms = unit.tile_of(mode.wider)
        batch, m, n = operands.c.shape
        self._tiles = list(
            itertools.product(range(batch), _slices(0, m, self._rows), _slices(0, n, self._columns))
        )
        self._steps = self._steps_of_k()
        self._sums = to_patterns(operands.c, mode.accumulator).copy()
        self._wrapped = [0] * len(self._tiles)
        self._cycles = np.full(self._sums.shape, -1)

        cycles = self._terms * (self._rows * self._columns + _FP64_CYCLES_PER_TERM)
        cycles = cycles + unit.latency if mode.a == FP64 else 1
        work = len(self._steps) * (len(self._tiles) * cycles + unit.latency)
        timeout = math.ceil(8 * (work + 100) / (1 - checked_stall(stall)) ** 2)
        self.bench = Bench(unit, stall=stall, seed=seed, timeout=timeout, backend=backend)
        self._inputs = Driver(self.bench, unit.inputs)
        self._results = Monitor(self.bench, unit.results)
        self.bench.run(self._flow)
        self.d = from_patterns(self._sums, mode.accumulator).reshape(operands.shape)
        self.cycles = self._cycles.reshape(operands.shape)

    def _steps_of_k(self) -> list[tuple[slice, bool]]:
        """The terms of each operation, and whether it ends a saturating instruction."""
        total = self._a.shape[2]
        if not self._mode.saturate or self._unit.gpu.can_saturate(self._unit.tile[2]):
            return [(step, self._mode.saturate) for step in _slices(0, total, self._terms)]
        return [
            (step, step.stop == instruction.stop)
            for instruction in _slices(0, total, self._mode.instruction_terms)
            for step in _slices(instruction.start, instruction.stop, self._terms)
        ]

    async def _flow(self) -> None:
        """Each step of K takes the sums of the step before. Tiles take turns, to hide latency."""
        for number, (step, clamps) in enumerate(self._steps):
            for tile in range(len(self._tiles)):
                if number > 0:
                    await self._collect(tile)
                self._inputs.put([self._operation(tile, step, clamps)])
        for tile in range(len(self._tiles) if self._steps else 0):
            await self._collect(tile)
        self._results.expect([])

    def _operation(self, tile: int, step: slice, clamps: bool) -> dict[str, Any]:
        mode, (t, i, j) = self._mode, self._tiles[tile]
        facing = slice(step.start << mode.sparse, step.stop << mode.sparse)
        given = self._sums[t, i, j]
        c = np.zeros((self._rows, self._columns), given.dtype)
        c[: len(given), : given.shape[1]] = given
        operation = {
            "mode": encode_mode(mode) & ~_SATURATE | _SATURATE * clamps,
            **self._vectors("a", self._a[t, i, step]),
            **self._vectors("b", self._b[t, facing, j].T),
            "c": _lines(c.reshape(1, -1), max(32, mode.accumulator.bits))[0],
        }
        if self._index is not None:
            operation["index"] = _lines(self._index[t, i, step], 2)
        if self._unit.has_wrapped:
            operation["wrapped"] = self._wrapped[tile]
        if mode.a == FP64:
            operation["fp64_skip"] = self._terms - (step.stop - step.start)
        return operation

    def _vectors(self, name: str, patterns: NDArray[Any]) -> dict[str, Any]:
        return {key: _lines(*own) for key, own in vector_fields(self._mode, name, patterns).items()}

    async def _collect(self, tile: int) -> None:
        result, place = await self._results.receive(), self._tiles[tile]
        words = np.array(result["d"], np.uint32)
        sums = packing.unpack(words, 64) if self._mode.a == FP64 else words
        sums = sums[: self._rows * self._columns].reshape(self._rows, self._columns)
        rows, columns = self._sums[place].shape
        self._sums[place] = sums[:rows, :columns]
        self._wrapped[tile] = result.get("wrapped", 0)
        self._cycles[place] = self._results.received_in


def vector_fields(mode: Mode, name: str, rows: NDArray[Any]) -> dict[str, tuple[NDArray[Any], int]]:
    """The unit's inputs for the patterns of "a" or "b", each with the bits of an element."""
    bits = mode.wider.lane_bits
    if not mode.is_scaled:
        return {name: (rows, bits)}
    scales, values = np.divmod(rows, 1 << SCALE_SHIFT)
    return {name: (values, bits), f"{name}_scales": (scales[:, :: SCALED_BITS // bits], 8)}


def _slices(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def _lines(patterns: NDArray[Any], bits: int) -> list[int]:
    return [int.from_bytes(row.tobytes(), "little") for row in packing.pack(patterns, bits)]
