"""The mean of a whole image, as a vector of ones times its pixels."""

import math

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.lowering.contraction import Contraction
from weftcore.compiler.backend.lowering.contraction_search import plan
from weftcore.compiler.backend.lowering.contraction_tiles import contract
from weftcore.compiler.backend.lowering.pooling import Pooling
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.window import NO_PADDING, Window

# Less than this is not worth the array's longer start.
_LEAST_CYCLES = 1024


def pixels_as_weights(config: Config, window: Window, x: View) -> View | None:
    """[image, channel, 1, 1, pixel], where the array takes those in at twice the lanes' rate."""
    images, channels, *size = x.shape
    is_whole = (window.kernel, window.padding, window.dilation) == (tuple(size), NO_PADDING, (1, 1))
    rate = min(config.pe_rows, config.pe_cols, config.bus_bytes, channels, math.prod(size))
    is_quicker = rate >= 2 * config.byte_lanes and x[0].size >= _LEAST_CYCLES * config.byte_lanes
    if not (is_whole and is_quicker and config.has_array and x.dtype.itemsize == 1):
        return None
    return x.reshaped((images, channels, 1, 1, math.prod(size)))


def planned_cycles(workspace: Workspace, pooling: Pooling, pixels: View, y: View) -> float:
    ones = View.dense(0, pixels.shape[-1:], np.int8)
    problem = _problem(workspace.config, pooling, ones, pixels, y)
    return plan(workspace, problem, packs_weights=False).cycles


def average(
    workspace: Workspace, placement: Placement, pooling: Pooling, pixels: View, y: View
) -> None:
    ones = placement.constant(np.ones(pixels.shape[-1], np.int8))
    problem = _problem(workspace.config, pooling, ones, pixels, y)
    contract(workspace, problem, plan(workspace, problem, packs_weights=False))


def _problem(config: Config, pooling: Pooling, ones: View, pixels: View, y: View) -> Contraction:
    """Each image is a group."""
    images, count = pixels.shape[0], pixels.shape[-1]
    return Contraction(
        Engine.of(config, ones.dtype, pixels.dtype),
        ones.broadcast_to((images, 1, 1, 1, count)),
        pixels,
        {"output": y.transpose(0, 2, 3, 1)[:, None]},
        Window(),
        weight_zero=pooling.input_zero,
        requantize=pooling.mean(count),
    )
