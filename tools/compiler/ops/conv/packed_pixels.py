"""A convolution with few outputs, with neighbouring pixels side by side in the array's columns."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel.operands import is_run
from weftcore.compiler.backend.lowering.contraction import PER_CHANNEL, Contraction
from weftcore.compiler.backend.view import View


def pixel_counts(problem: Contraction) -> Iterator[int]:
    """How many pixels of a row could act as one, whose outputs are all of theirs."""
    engine, (groups, _, _, width, outputs) = problem.engine, problem.y.shape
    is_exact = not engine.keeps_order and not engine.mode.a.is_packed
    views = [view for view in map(problem.drained.get, ("output", "other")) if view is not None]
    adjoin = all(is_run(v, 4) and v.strides[3] == outputs * v.dtype.itemsize for v in views)
    is_plain = problem.epilogue is None and "preload" not in problem.drained
    if is_exact and adjoin and groups == 1 and is_plain:
        yield from (n for n in range(2, engine.columns // outputs + 1) if width % n == 0)


def packed_problem(problem: Contraction, count: int) -> Contraction:
    """Its window covers those of `count` pixels. Constants per output are still one pixel's."""
    window, (step, per_pixel, per_tap) = problem.window, _spacing(problem)
    taps = (count - 1) * per_pixel + (window.kernel[1] - 1) * per_tap + 1
    window = replace(
        window,
        kernel=(window.kernel[0], taps),
        stride=(window.stride[0], count * window.stride[1]),
        dilation=(window.dilation[0], step),
    )

    def joined(name: str, view: View) -> View:
        if name == "pooled":
            return view
        if name in PER_CHANNEL:
            return View.dense(view.address, (1, count * view.shape[1]), view.dtype)
        shape = (*view.shape[:3], view.shape[3] // count, count * view.shape[4])
        strides = (*view.strides[:3], count * view.strides[3], view.dtype.itemsize)
        return replace(view, shape=shape, strides=strides)

    _, outputs, down, _, channels = problem.weights.shape
    weights = View.dense(0, (1, count * outputs, down, taps, channels), problem.weights.dtype)
    drained = {name: joined(name, view) for name, view in problem.drained.items()}
    return replace(problem, window=window, weights=weights, drained=drained)


def shifted_weights(
    problem: Contraction, weights: NDArray[Any], zeros: NDArray[Any], count: int
) -> NDArray[Any]:
    """[1, o, kh, kw, c] once for each pixel, under its own taps. The others have the weight's zero
    point, `zeros[o]`.
    """
    _, per_pixel, per_tap = _spacing(problem)
    _, outputs, down, across, channels = weights.shape
    span = (across - 1) * per_tap + 1
    wide = np.empty((count, outputs, down, (count - 1) * per_pixel + span, channels), weights.dtype)
    wide[...] = zeros.astype(weights.dtype)[:, None, None, None]
    for pixel in range(count):
        first = pixel * per_pixel
        wide[pixel, :, :, first : first + span : per_tap] = weights[0]
    return wide.reshape(1, count * outputs, *wide.shape[2:])


def _spacing(problem: Contraction) -> tuple[int, int, int]:
    """The step between the columns that are read, and how many such lead to the next pixel and to
    the next tap.
    """
    window = problem.window
    stride, dilation = window.stride[1], window.dilation[1] * (window.kernel[1] > 1)
    step = math.gcd(stride, dilation)
    return step, stride // step, dilation // step or 1
