"""Range analysis: the values that each tensor of a graph can take, whatever the inputs are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.ir.graph import Graph
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.golden import floats
from weftcore.golden.mma import Sparse24
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.formats import Format

# More than the relative error of a function's table, or of any order of float sums.
SLACK = 1 + 2.0**-7


@dataclass(frozen=True)
class Range:
    """From `low` to `high`, both included."""

    low: float
    high: float
    may_be_nan: bool = False

    @classmethod
    def of_type(cls, dtype: np.dtype[Any]) -> "Range":
        """All that is known of a tensor with no rule."""
        return cls(np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else UNKNOWN

    @classmethod
    def of_array(cls, array: NDArray[Any] | QuantizedWeights | Sparse24) -> "Range":
        array = array.bounds() if isinstance(array, QuantizedWeights) else array
        if isinstance(array, Sparse24):
            array = np.append(array.values, np.zeros(1, array.dtype))
        if array.dtype.kind not in "iuf":
            array = array.astype(np.float32)
        low, high = array.min().item(), array.max().item()
        return UNKNOWN if math.isnan(low) else cls(low, high)

    @classmethod
    def around_zero(cls, peak: float) -> Self:
        return cls(-peak, peak)

    @classmethod
    def hull(cls, parts: Iterable["Range"]) -> Self:
        lows, highs, nans = zip(*((x.low, x.high, x.may_be_nan) for x in parts), strict=True)
        return cls(min(lows), max(highs), any(nans))

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return self.peak < math.inf and not self.may_be_nan

    def holds(self, other: "Range") -> bool:
        is_inside = self.low <= other.low and other.high <= self.high
        return is_inside and (self.may_be_nan or not other.may_be_nan)

    def shifted(self, offset: float) -> Self:
        return replace(self, low=self.low + offset, high=self.high + offset)

    def rounded(self, dtype: Any | Format) -> "Range":
        """Rounding keeps order. An integer takes 0 for a NaN."""
        ends = floats.from_fp32([self.low, self.high], dtype)
        if is_float(ends):
            low, high = map(float, ends)
            return UNKNOWN if np.isnan(ends).any() else Range(low, high, self.may_be_nan)
        return Range.hull([Range(*ends.tolist()), *[ZERO] * self.may_be_nan])

    def wrapped(self, dtype: np.dtype[Any]) -> "Range":
        """Nothing is known of integers that may not fit their type."""
        anything = Range.of_type(dtype)
        return self if anything.holds(self) else anything


UNKNOWN = Range(-math.inf, math.inf, may_be_nan=True)
ZERO = Range(0, 0)


class Ranges:
    """`ranges[name]`, for the tensors of a graph that may still be growing at its end."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._layers_done = graph, 0
        self._known: dict[str, Range] = {}

    def __getitem__(self, name: str) -> Range:
        for layer in self._graph.layers[self._layers_done :]:
            operands = [self._operand(source) for source in layer.inputs]
            self._known[layer.output] = layer.value_range(self._graph, operands)
        self._layers_done = len(self._graph.layers)
        return self._operand(name)

    def _operand(self, name: str) -> Range:
        if name not in self._known:
            array, dtype = self._graph.constants.get(name), self._graph.dtype(name)
            self._known[name] = Range.of_type(dtype) if array is None else Range.of_array(array)
        return self._known[name]
