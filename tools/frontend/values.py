"""What the importer knows about a tensor of the model.

It is a constant array, or a `GraphTensor`. In a quantized model, a float tensor may also be
integers with a scale (`Scaled`), or a result whose layers wait until a later node says how to round
it (`Unrounded`). Those keep a model on the integer units for as long as it allows that.
Matmuls and look-ups also take `QuantizedWeights` in place of a constant array.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from weftcore.compiler.ir import Array, GraphTensor, Shape
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.spec.quantization import Requantization

QUANTIZED_TYPES = (*BYTES, "int32")
FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True, eq=False)
class Scaled:
    """The floats (integers - zero) * scale.

    `scale` and `zero` have one shape: that of a scalar, or the integers' rank with one long axis.
    The model may then have cast the floats to each of `casts`. Formulas get those roundings;
    integer GEMMs and pools work on the integers, and so leave them out.
    """

    integers: GraphTensor | Array
    scale: Array
    zero: Array
    casts: tuple[np.dtype[Any], ...] = ()

    dtype = FLOAT32

    @property
    def shape(self) -> Shape:
        return self.integers.shape

    @property
    def axis(self) -> int:
        """The one along which the scales differ, if they do."""
        return int(np.argmax(self.scale.shape)) if self.scale.ndim else -1

    def floats(self, integers: Array) -> Array:
        exact = np.asarray((integers.astype(np.int64) - self.zero) * self.scale.astype(np.float64))
        if not self.casts:
            return exact
        return exact.astype(self.scale.dtype).astype(np.float16).astype(np.float64)


@dataclass(frozen=True)
class QuantParams:
    """A float is rounded to (n - zero) * scale, for n from `low` to `high`."""

    scale: np.floating[Any]
    zero: int
    dtype: np.dtype[Any]
    low: int
    high: int

    @classmethod
    def whole(cls, scale: np.floating[Any], zero: int, dtype: np.dtype[Any]) -> Self:
        return cls(scale, zero, dtype, np.iinfo(dtype).min, np.iinfo(dtype).max)

    def unclipped(self) -> Self:
        return self.whole(self.scale, self.zero, self.dtype)

    def after_clip(self, low: float, high: float) -> Self:
        """Rounding keeps order, so a clip before it is a clip to the rounded bounds after it."""
        first, last = self.round([low, high]).tolist()
        return replace(self, low=first, high=last)

    def round(self, floats: ArrayLike) -> Array:
        return to_integers(floats, self.scale, self.zero, self.low, self.high).astype(self.dtype)

    def scaled(self, integers: GraphTensor | Array) -> Scaled:
        return Scaled(integers, np.asarray(self.scale), np.asarray(self.zero))

    def requantization(self, scale: ArrayLike) -> Requantization:
        """What brings integers of the given scale to these parameters."""
        ratio = np.asarray(scale, np.float64) / float(self.scale)
        # Channels that training has killed can underflow; any scale this small gives 0.
        ratio = np.maximum(ratio, np.finfo(np.float32).tiny)
        return Requantization(ratio, self.zero, self.dtype, self.low, self.high)


class Unrounded:
    """Floats that are not yet computed. Each function adds its layers once, when first called.

    `rounded` gives them quantized. `exact` has no parameters to go by: it gives scaled integers,
    often int32, or else floats. `plus`, where there is one, adds a constant before any rounding.
    """

    dtype = FLOAT32

    def __init__(
        self,
        shape: Shape,
        rounded: Callable[[QuantParams], GraphTensor],
        exact: Callable[[], Scaled | GraphTensor],
        plus: Callable[[Array], "Unrounded"] | None = None,
    ) -> None:
        self.shape = shape
        self.rounded = cache(rounded)
        self.exact = cache(exact)
        self.plus = plus

    @property
    def is_settled(self) -> bool:
        """Whether `exact` has added its layers."""
        return self.exact.cache_info().currsize > 0


Value = Array | GraphTensor | Scaled | Unrounded
VALUE_TYPES = (np.ndarray, GraphTensor, Scaled, Unrounded, QuantizedWeights)


def settled(value: Value) -> Array | GraphTensor | Scaled:
    return value.exact() if isinstance(value, Unrounded) else value


def stored(value: Array | GraphTensor | Scaled) -> Array | GraphTensor:
    """What lies in memory for it."""
    return value.integers if isinstance(value, Scaled) else value


def scalar(value: float) -> Value:
    return np.asarray(value, np.float32)


def as_constant(value: object) -> Array | None:
    if isinstance(value, Scaled) and isinstance(value.integers, np.ndarray):
        return value.floats(value.integers).astype((value.scale.dtype, *value.casts)[-1])
    return value if isinstance(value, np.ndarray) else None


def to_integers(floats: ArrayLike, scale: Any, zero: ArrayLike, low: int, high: int) -> Array:
    """QuantizeLinear, which divides in the scale's own type."""
    with np.errstate(over="ignore"):
        steps = np.rint(np.asarray(floats).astype(scale.dtype) / scale)
    return np.asarray(np.clip(steps.astype(np.float64) + zero, low, high), np.int64)
