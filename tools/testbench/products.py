"""Whole matrix products on an engine that stands alone."""

import functools
import itertools
import math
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
    return ArrayProduct(unit, a, b, c, stall, seed, backend).run().d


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
    product = ArrayProduct(array, a, b, c, stall, seed, backend)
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
    return ArrayProduct(array, a, b, c, backend=backend).run()


class ArrayProduct:
    """One product on an array: `d`, and the cycle in which each of its elements came out."""

    def __init__(
        self,
        array: SystolicArray,
        a: Any,
        b: Any,
        c: Any = None,
        stall: float = 0.0,
        seed: int = 0,
        backend: str = "python",
    ) -> None:
        if not isinstance(array, SystolicArray):
            raise Error(f"expected a SystolicArray, not {array!r}")
        a, b = as_numpy("a", a), as_numpy("b", b)
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise Error(f"a must be M×K and b K×N, but their shapes are {a.shape} and {b.shape}")
        self._array = array
        self._packed = array.int4 and max(_type_bits("a", a), _type_bits("b", b)) <= 4
        bits = 4 if self._packed else array.operand_bits
        self._a_signed, self._b_signed = _is_signed("a", a, bits), _is_signed("b", b, bits)
        self.a, self.b = a.astype(np.int64), b.astype(np.int64)
        self.c = _addends(array, c, (len(a), b.shape[1]))

        keeps_sums = array.dataflow == "output"
        self._lanes_per_step = 1 if keeps_sums else array.rows
        depth = self._lanes_per_step << self._packed
        if not array.addends and (c is not None or (len(b) > depth and not keeps_sums)):
            limit = f", and K up to {depth}, not {len(b)}" * (not keeps_sums)
            raise Error(f"an array without addends takes no c{limit}")
        self._steps = max(math.ceil(len(b) / depth), 1)
        self._padded_k = self._steps * depth
        self._panels = _cuts(b.shape[1] if len(a) else 0, array.cols)
        self._mode = {"packed": self._packed} if array.int4 else {}

        transfers = self._steps * (len(self._panels) * (len(a) + array.rows) + array.latency)
        timeout = math.ceil(8 * (transfers + 100) / (1 - checked_stall(stall)) ** 2)
        self.bench = Bench(array, stall=stall, seed=seed, timeout=timeout, backend=backend)
        self._weights = Driver(self.bench, array.weights)
        self._inputs = Driver(self.bench, array.inputs)
        self._sums = Monitor(self.bench, array.sums)
        if keeps_sums and array.addends:
            self._addends = Driver(self.bench, array.addend_rows)
        self._flow = self._keep_sums if keeps_sums else self._keep_weights
        self._addend_rows = 0
        self.d = self.c.astype(np.int32 if array.sum_bits <= 32 else np.int64)
        self.cycles = np.zeros(self.d.shape, int)

    def run(self) -> MeasuredProduct:
        self.bench.run(self._flow)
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

    def _lanes(self, matrix: NDArray[np.int64]) -> NDArray[np.int64]:
        """[row, k] as [step, row, lane], padded with zeros."""
        matrix = np.pad(matrix, ((0, 0), (0, self._padded_k - matrix.shape[1])))
        if self._packed:
            matrix = matrix[:, 0::2] & 0xF | (matrix[:, 1::2] & 0xF) << 4
        return matrix.reshape(len(matrix), self._steps, self._lanes_per_step).swapaxes(0, 1)

    async def _keep_weights(self) -> None:
        """Each step of K takes the sums of the step before as its addends."""
        rows_of_a, columns_of_b, mode = self._lanes(self.a), self._lanes(self.b.T), self._mode
        places = [(m, panel) for panel in self._panels for m in range(len(self.a))]
        has_c = self.c.any()
        for step in range(self._steps):
            for panel in self._panels:
                lines = columns_of_b[step, panel].T
                self._weights.put({"values": x, "signed": self._b_signed, **mode} for x in lines)
        for step in range(self._steps):
            for m, panel in places:
                if step > 0:
                    await self._collect(m, panel)
                row = {"values": rows_of_a[step, m], "signed": self._a_signed, "swap": m == 0}
                addends = {"addends": self.d[m, panel]} if step or has_c else {}
                self._addend_rows += bool(addends)
                self._inputs.put([row | mode | addends])
        for m, panel in places:
            await self._collect(m, panel)
        self._sums.expect([])

    async def _keep_sums(self) -> None:
        """Each block of the result takes all of K, and leaves once."""
        rows, a, b = self._array.rows, self._lanes(self.a)[..., 0], self._lanes(self.b.T)[..., 0]
        blocks = list(itertools.product(_cuts(len(self.a), rows), self._panels))
        of_a, of_b = ({"signed": x} | self._mode for x in (self._a_signed, self._b_signed))
        add = {"add": 1} if self.c.any() else {}
        for band, panel in blocks:
            self._inputs.put({"values": x} | of_a for x in a[:-1, band])
            self._inputs.put([{"values": a[-1, band], "last": 1} | of_a | add])
            self._weights.put({"values": x} | of_b for x in b[:, panel])
            if add:
                c = self.c[band, panel]
                self._addends.put({"values": x} for x in np.pad(c, ((0, rows - len(c)), (0, 0))))
                self._addend_rows += rows
        for band, panel in blocks:
            for m in range(band.start, band.stop):
                await (self._collect(m, panel) if m < len(self.a) else self._sums.receive())
        self._sums.expect([])

    async def _collect(self, m: int, panel: slice) -> None:
        sums = await self._sums.receive()
        self.d[m, panel] = sums["values"][: len(self.d[m, panel])]
        self.cycles[m, panel] = self._sums.received_in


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
