"""How a packed weight becomes a float on its way into the MMA unit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


def expand(
    values: ArrayLike, scales: ArrayLike, zero_points: ArrayLike, dtype: DTypeLike
) -> NDArray[Any]:
    """(values - zero_points) * scales in FP32, rounded to `dtype`. The operands broadcast."""
    values, scales, zero_points = (
        np.asarray(each).astype(np.float32) for each in (values, scales, zero_points)
    )
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        return ((values - zero_points) * scales).astype(dtype)
