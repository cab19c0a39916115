"""Whole matrix products on an engine that stands alone."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from weftcore.golden.spec.arrays import as_numpy
from weftcore.golden.spec.errors import Error
from weftcore.golden.systolic import wrapped_sums
from weftcore.hdl.array.systolic_array import SystolicArray
from weftcore.testbench import evidence
from weftcore.testbench.bench import Bench, checked_stall
from weftcore.testbench.scoreboard import assert_equal
from weftcore.testbench.streams import Driver, Monitor


@functools.singledispatch
def multiply(
    unit: Any,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    stall: float = 0.0,
    seed: int = 0,
    *,
    backend: str = "python",
) -> NDArray[Any]:
    """a @ b + c for matrices of any size, with every addition done by `unit` on the bench.

    A `SystolicArray` takes integers of any type whose values fit its operands, and packs two
    4-bit types if it has `int4`. Its sums wrap at `sum_bits`, and are int32, or int64 if wider.
    """
    raise Error(f"multiply drives a matrix engine, such as a SystolicArray, not {unit!r}")


@multiply.register
def _multiply_on_array(
    unit: SystolicArray,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    stall: float = 0.0,
    seed: int = 0,
    *,
    backend: str = "python",
) -> NDArray[Any]:
    return array_product(unit, a, b, c, stall, seed, backend).run().d


def check_multiply(
    array: SystolicArray,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    stall: float = 0.0,
    seed: int = 0,
    *,
    backend: str = "python",
) -> None:
    """Fail, with the element and its cycle, unless `multiply` gives the exact sums, wrapped."""
    product = array_product(array, a, b, c, stall, seed, backend)
    product.run()
    expected = wrapped_sums(product.a, product.b, product.c, array.sum_bits).astype(product.d.dtype)
    with evidence.watching(product.bench.simulation):
        assert_equal(product.d, expected, "d", product.cycles)


@dataclass(frozen=True)
class MeasuredProduct:
    """The result `d`, the `cycles` until its last element, and the bytes through the array's ports.

    Each vector counts whole, with its padding. Partial sums that leave and come back count in both
    `sums_out` and `sums_in`.
    """

    d: NDArray[Any] = field(repr=False)
    cycles: int
    a_bytes: int
    b_bytes: int
    sums_in: int
    sums_out: int

    @property
    def bytes_moved(self) -> int:
        """Through all ports."""
        return self.a_bytes + self.b_bytes + self.sums_in + self.sums_out


def measure_multiply(
    array: SystolicArray,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    backend: str = "python",
) -> MeasuredProduct:
    """`multiply` on an array with no stalls, and what it took."""
    return array_product(array, a, b, c, backend=backend).run()


def array_product(
    array: SystolicArray,
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    stall: float = 0.0,
    seed: int = 0,
    backend: str = "python",
) -> "ArrayProduct":
    """In the array's dataflow, on a bench that has yet to run."""
    if not isinstance(array, SystolicArray):
        raise Error(f"expected a SystolicArray, not {array!r}")
    kind = _OutputStationary if array.dataflow == "output" else _WeightStationary
    return kind(array, a, b, c, stall, seed, backend)


class ArrayProduct(ABC):
    """One product on an array: `d`, and the cycle in which each of its elements came out."""

    def __init__(
        self, array: SystolicArray, a: Any, b: Any, c: Any, stall: float, seed: int, backend: str
    ) -> None:
        a, b = as_numpy("a", a), as_numpy("b", b)
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise Error(f"a must be M×K and b K×N, but their shapes are {a.shape} and {b.shape}")
        self._array = array
        self._packed = array.int4 and max(_type_bits("a", a), _type_bits("b", b)) <= 4
        bits = 4 if self._packed else array.operand_bits
        mode = {"packed": self._packed} if array.int4 else {}
        self._a_flags = {"signed": _is_signed("a", a, bits), **mode}
        self._b_flags = {"signed": _is_signed("b", b, bits), **mode}
        self.a, self.b = a.astype(np.int64), b.astype(np.int64)
        self.c = _addends(array, c, (len(a), b.shape[1]))

        self._depth = self._step_lanes << self._packed
        self._steps = max(math.ceil(len(b) / self._depth), 1)
        self._panels = _cuts(b.shape[1] if len(a) else 0, array.cols)
        if not array.addends:
            self._check_without_addends(has_c=c is not None)

        transfers = self._steps * (len(self._panels) * (len(a) + array.rows) + array.latency)
        timeout = math.ceil(8 * (transfers + 100) / (1 - checked_stall(stall)) ** 2)
        self.bench = Bench(array, stall=stall, seed=seed, timeout=timeout, backend=backend)
        self._connect()
        self._addend_rows = 0
        self.d = self.c.astype(np.int32 if array.sum_bits <= 32 else np.int64)
        self.cycles = np.zeros(self.d.shape, int)

    def run(self) -> MeasuredProduct:
        self.bench.run(self._multiply)
        array, last = self._array, max(self._sums.cycles, default=-1)
        operand, row = -(-array.operand_bits // 8), array.cols * -(-array.sum_bits // 8)
        return MeasuredProduct(
            self.d,
            cycles=last + 1,
            a_bytes=len(self._inputs.cycles) * array.rows * operand,
            b_bytes=len(self._weights.cycles) * array.cols * operand,
            sums_in=self._addend_rows * row,
            sums_out=len(self._sums.cycles) * row,
        )

    @property
    @abstractmethod
    def _step_lanes(self) -> int:
        """The lanes along K that enter the array together, as one step."""

    @abstractmethod
    def _check_without_addends(self, has_c: bool) -> None:
        """Refuse a product that needs them."""

    @abstractmethod
    async def _multiply(self) -> None:
        """Send the operands, and collect every row of sums."""

    def _connect(self) -> None:
        self._weights = Driver(self.bench, self._array.weights)
        self._inputs = Driver(self.bench, self._array.inputs)
        self._sums = Monitor(self.bench, self._array.sums)

    def _lanes(self, matrix: NDArray[np.int64]) -> NDArray[np.int64]:
        """[row, k] as [step, row, lane], padded with zeros."""
        matrix = np.pad(matrix, ((0, 0), (0, self._steps * self._depth - matrix.shape[1])))
        if self._packed:
            matrix = matrix[:, 0::2] & 0xF | (matrix[:, 1::2] & 0xF) << 4
        return matrix.reshape(len(matrix), self._steps, self._step_lanes).swapaxes(0, 1)

    async def _collect(self, m: int, panel: slice) -> None:
        sums = await self._sums.receive()
        self.d[m, panel] = sums["values"][: len(self.d[m, panel])]
        self.cycles[m, panel] = self._sums.received_in


class _WeightStationary(ArrayProduct):
    """Each step of K takes the sums of the step before as its addends."""

    @property
    def _step_lanes(self) -> int:
        return self._array.rows

    def _check_without_addends(self, has_c: bool) -> None:
        if has_c or self._steps > 1:
            limit = f"K up to {self._depth}, not {len(self.b)}"
            raise Error(f"an array without addends takes no c, and {limit}")

    async def _multiply(self) -> None:
        rows_of_a, columns_of_b = self._lanes(self.a), self._lanes(self.b.T)
        places = [(m, panel) for panel in self._panels for m in range(len(self.a))]
        has_c = self.c.any()
        for step in range(self._steps):
            for panel in self._panels:
                vectors = columns_of_b[step, panel].T
                self._weights.put({"values": x} | self._b_flags for x in vectors)
        for step in range(self._steps):
            for m, panel in places:
                if step > 0:
                    await self._collect(m, panel)
                row = {"values": rows_of_a[step, m], "swap": m == 0} | self._a_flags
                addends = {"addends": self.d[m, panel]} if step or has_c else {}
                self._addend_rows += bool(addends)
                self._inputs.put([row | addends])
        for m, panel in places:
            await self._collect(m, panel)
        self._sums.expect([])


class _OutputStationary(ArrayProduct):
    """Each block of the result takes all of K, and leaves once."""

    @property
    def _step_lanes(self) -> int:
        return 1

    def _check_without_addends(self, has_c: bool) -> None:
        if has_c:
            raise Error("an array without addends takes no c")

    def _connect(self) -> None:
        super()._connect()
        if self._array.addends:
            self._addends = Driver(self.bench, self._array.addend_rows)

    async def _multiply(self) -> None:
        rows, a, b = self._array.rows, self._lanes(self.a)[..., 0], self._lanes(self.b.T)[..., 0]
        blocks = list(itertools.product(_cuts(len(self.a), rows), self._panels))
        add = {"add": 1} if self.c.any() else {}
        for band, panel in blocks:
            self._inputs.put({"values": x} | self._a_flags for x in a[:-1, band])
            self._inputs.put([{"values": a[-1, band], "last": 1} | self._a_flags | add])
            self._weights.put({"values": x} | self._b_flags for x in b[:, panel])
            if add:
                c = self.c[band, panel]
                self._addends.put({"values": x} for x in np.pad(c, ((0, rows - len(c)), (0, 0))))
                self._addend_rows += rows
        for band, panel in blocks:
            for m in range(band.start, band.stop):
                await (self._collect(m, panel) if m < len(self.a) else self._sums.receive())
        self._sums.expect([])


def _cuts(length: int, most: int) -> list[slice]:
    return [slice(start, start + most) for start in range(0, length, most)]


def _type_bits(name: str, matrix: NDArray[Any]) -> int:
    try:
        return ml_dtypes.iinfo(matrix.dtype.type).bits
    except ValueError:
        raise Error(f"{name} is {matrix.dtype}, but the array multiplies integers") from None


def _extent(name: str, matrix: NDArray[Any]) -> tuple[int, int]:
    wide = matrix.astype(np.int8) if _type_bits(name, matrix) < 8 else matrix
    return (int(wide.min()), int(wide.max())) if wide.size else (0, 0)


def _is_signed(name: str, matrix: NDArray[Any], bits: int) -> bool:
    """As the type says, unless the values fit only the other way."""
    low, high = _extent(name, matrix)
    fits_signed = -(1 << bits - 1) <= low and high < 1 << bits - 1
    fits_unsigned = low >= 0 and high < 1 << bits
    if not (fits_signed or fits_unsigned):
        raise Error(f"{name} holds values from {low} to {high}, which do not fit in {bits} bits")
    return fits_signed and (ml_dtypes.iinfo(matrix.dtype.type).min < 0 or not fits_unsigned)


def _addends(array: SystolicArray, c: Any, shape: tuple[int, int]) -> NDArray[np.int64]:
    c = as_numpy("c", 0 if c is None else c)
    (low, high), half = _extent("c", c), 1 << (array.sum_bits - 1)
    if low < -half or high >= half:
        raise Error(f"c holds values from {low} to {high}, beyond {array.sum_bits} signed bits")
    try:
        return np.broadcast_to(c, shape).astype(np.int64)
    except ValueError:
        raise Error(f"c has the shape {c.shape}, which does not broadcast to {shape}") from None
