"""Pooling of floats: a formula that reduces the two axes of each window."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from weftcore.compiler.backend.lowering.lanes import tiles
from weftcore.compiler.backend.lowering.lanes.simplify import rounded
from weftcore.compiler.backend.lowering.pooling import alike_windows
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import CHANNELS_LAST, Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ops.move import transfers
from weftcore.golden.operators.images import counted_taps
from weftcore.golden.operators.pooling import WINDOW_AXES, float_mean, lowest
from weftcore.golden.spec.formulas import Input, Value, table
from weftcore.golden.spec.formulas.terms import element_for
from weftcore.golden.spec.window import NO_PADDING, Window

if TYPE_CHECKING:
    from weftcore.compiler.ops.pool import AveragePool

# Of [batch, channel, out height, out width, kh, kw].
_CHANNELS_IN_LANES = (0, 2, 3, 4, 5, 1)


def maximum(workspace: Workspace, window: Window, x: View, y: View) -> None:
    """Windows are cut off at the border: padding with -∞ would raise the NOT_FINITE flag."""
    sides = (alike_windows(window, n, x.shape[2 + n], range(y.shape[2 + n])) for n in (0, 1))
    for (rows, top, down, _), (columns, left, across, _) in itertools.product(*sides):
        part, result, inputs = y[..., rows, columns], lowest(x.dtype), []
        if down and across:
            result = table.reduce_max(Input(0), axes=WINDOW_AXES)
            inputs = [_taps(x[..., top:, left:], window, part, (down, across))]
        _compute(workspace, result, inputs, part)


def average(
    workspace: Workspace, placement: Placement, layer: "AveragePool", x: View, y: View
) -> None:
    window, others = layer.window, []
    shares = 1 / counted_taps(window, layer.counted_padding, x.shape[2:]).astype(np.float32)
    share: Value = float(shares[0, 0])
    if (shares != share).any():
        share, others = Input(1), [placement.constant(shares[..., None, None])]
    if window.padding != NO_PADDING:
        sides = ((0, 0), (0, 0), *window.padding)
        shape = [size + sum(side) for size, side in zip(x.shape, sides, strict=True)]
        padded = placement.temporary(shape, x.dtype, CHANNELS_LAST)
        transfers.pad(workspace, x, padded, sides, 0)
        x = padded
    _compute(workspace, float_mean(share), [_taps(x, window, y, window.kernel), *others], y)


def _taps(x: View, window: Window, y: View, kernel: Sequence[int]) -> View:
    steps = np.multiply([*window.stride, *window.dilation], 2 * x.strides[2:]).tolist()
    return View(x.address, (*y.shape, *kernel), (*x.strides[:2], *steps), x.dtype)


def _compute(workspace: Workspace, result: Value, inputs: list[View], y: View) -> None:
    # A wide window with few channels fills the lanes better by itself.
    is_wide = inputs and y.shape[1] < min(inputs[0].shape[-1], workspace.config.fp32_lanes)
    order = range(6) if is_wide else _CHANNELS_IN_LANES
    results, targets = [rounded(result, element_for(y.dtype))], [y[..., None, None]]
    tiles.compute(workspace, results, inputs, targets, order)
