"""Constant floats that remember the FP8 or FP4 numbers which a model made them of."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Origin(NamedTuple):
    """`scales` has the rank of `values`. It broadcasts, or has one for each `block` along an axis.

    The floats are values * scales * gain.
    """

    values: NDArray[Any]
    scales: NDArray[Any]
    block: int = 0
    gain: float = 1.0

    @property
    def is_per_channel(self) -> bool:
        """Whether it has no blocks, and its scales vary along one axis at most."""
        return not self.block and max(self.scales.shape, default=1) == self.scales.size


class Dequantized(np.ndarray):
    """An array like any other, but that it and its transposes have an `origin`."""

    origin: Origin | None = None

    @classmethod
    def of(cls, floats: NDArray[Any], origin: Origin) -> "Dequantized":
        array = floats.view(cls)
        array.origin = origin
        return array

    def transpose(self, *axes: Any) -> Any:
        floats = np.asarray(self).transpose(*axes)
        if self.origin is None:
            return floats
        values, scales = (part.transpose(*axes) for part in self.origin[:2])
        return self.of(floats, self.origin._replace(values=values, scales=scales))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic gives plain arrays and numbers."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


def origin_of(value: object) -> Origin | None:
    return value.origin if isinstance(value, Dequantized) else None
