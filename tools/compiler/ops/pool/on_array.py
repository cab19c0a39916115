"""The mean of a whole image, as a vector of ones times its pixels."""

import math
from typing import TYPE_CHECKING

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.lowering.contraction import Contraction
from weftcore.compiler.backend.lowering.contraction_search import plan
from weftcore.compiler.backend.lowering.contraction_tiles import contract
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ops.pool.integers import mean_of
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.window import NO_PADDING, Window

if TYPE_CHECKING:
    from weftcore.compiler.ops.pool import AveragePool

# Less than this is not worth the array's longer start.
_LEAST_CYCLES = 1024


def pixels_as_weights(config: Config, window: Window, x: View) -> View | None:
    """[image, channel, 1, 1, pixel], where the array takes those in at twice the lanes' rate."""
    images, channels, *size = x.shape
    is_whole = (window.kernel, window.padding, window.dilation) == (tuple(size), NO_PADDING, (1, 1))
    rate = min(config.rows, config.cols, config.bus_bytes, channels, math.prod(size))
    is_quicker = rate >= 2 * config.byte_lanes and x[0].size >= _LEAST_CYCLES * config.byte_lanes
    if not (is_whole and is_quicker and config.has_array and x.dtype.itemsize == 1):
        return None
    return x.reshaped((images, channels, 1, 1, math.prod(size)))


def average(
    workspace: Workspace, placement: Placement, layer: "AveragePool", pixels: View, y: View
) -> None:
    """Each image is a group."""
    images, count = pixels.shape[0], pixels.shape[-1]
    ones = placement.constant(np.ones(count, np.int8)).broadcast_to((images, 1, 1, 1, count))
    problem = Contraction(
        Engine.of(workspace.config, ones.dtype, pixels.dtype),
        ones,
        pixels,
        {"output": y.transpose(0, 2, 3, 1)[:, None]},
        Window(),
        weight_zero=layer.input_zero,
        requantize=mean_of(layer, count),
    )
    contract(workspace, problem, plan(workspace, problem, packs_weights=False))
