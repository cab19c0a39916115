"""The order of the terms of a convolution, wherever it can change the result."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from weftcore.golden.spec.formulas.terms import LANE_ELEMENTS

# The order of cuDNN's channels-last kernels on an H100.
CHANNEL_GROUP = 64
# A tensor core is quicker than the float lanes with fewer outputs in all than the first of these,
# and from the second on for each input channel.
_LEAST_OUTPUTS, _TENSOR_CORE_MULTIPLIER = 8, 16
# The most taps in one sum of the float lanes. Any scratchpad holds so many.
_LANE_TAPS = 256


class Stretch(NamedTuple):
    """Neighbouring terms: some channels of one tap. `start` counts the terms before them."""

    start: int
    tap: tuple[int, int]
    channels: range


def stretches(kernel: tuple[int, int], channels: int, group: int = CHANNEL_GROUP) -> list[Stretch]:
    """By group of channels, then kernel row, kernel column and channel, with nothing between."""
    result, start = [], 0
    for first in range(0, channels, group):
        part = range(first, min(first + group, channels))
        for down, across in itertools.product(*map(range, kernel)):
            result.append(Stretch(start, (down, across), part))
            start += len(part)
    return result


def is_summed_on_lanes(dtype: np.dtype[Any], filters: tuple[int, ...], groups: int) -> bool:
    """Whether a convolution with dense filters of this shape is a depthwise one of floats, which is
    summed by the float lanes and not by a tensor core.
    """
    is_float = any(kind.format.is_float and kind.format.dtype == dtype for kind in LANE_ELEMENTS)
    is_depthwise = groups > 1 and filters[1] == 1
    return (
        is_float
        and is_depthwise
        and _LEAST_OUTPUTS <= filters[0] < _TENSOR_CORE_MULTIPLIER * groups
    )


def lane_part(kernel: tuple[int, int]) -> tuple[int, int]:
    """The rows and columns of a kernel that the lanes sum at once. The sums of such parts are then
    added in FP32, row by row.
    """
    across = min(kernel[1], _LANE_TAPS)
    return min(kernel[0], _LANE_TAPS // across), across
