"""What a GEMM gives: on a tensor core for floats, saturation and sparsity, and else exactly.

A float depthwise convolution is summed as the float lanes do.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weftcore.golden import mma
from weftcore.golden.floats import from_fp32, sum_products, to_fp32
from weftcore.golden.integers import centered, sums_of_products
from weftcore.golden.mma import BlockScaled, Sparse24
from weftcore.golden.mma.block_scaled import from_scaled_patterns, tensor_gain
from weftcore.golden.operators.arguments import gpu_of
from weftcore.golden.operators.images import windows
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.operators.scaling import requantized
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.gpus import Gpu
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.reduction_order import (
    CHANNEL_GROUP,
    is_summed_on_lanes,
    lane_part,
    stretches,
)
from weftcore.golden.spec.window import Window

Factor = NDArray[Any] | Sparse24 | BlockScaled


class Arithmetic(NamedTuple):
    """With `preloads`, the addend starts the chain; otherwise it is added to the finished sum."""

    dtype: np.dtype[Any]
    input_zero: int
    weight_zero: NDArray[np.int64]
    requantization: Requantization | None
    preloads: bool
    saturate: bool
    promote_every: int | None


def multiply(
    a: Factor, b: Factor, addend: Any = None, *, arithmetic: Arithmetic, gpu: Gpu | str | None
) -> NDArray[Any]:
    """a @ b with the addend. A sparse `b` is given as [..., n, k]."""
    gain = None
    if isinstance(a, BlockScaled) and isinstance(b, BlockScaled):
        gain, (a, b) = tensor_gain(a, b), (BlockScaled(x.values, x.scales, x.axis) for x in (a, b))
    c, bias = (addend, None) if arithmetic.preloads and gain is None else (None, addend)
    sums = _accumulate(a, b, c, arithmetic, gpu_of(gpu))
    return _drain(_times(sums, gain), bias, arithmetic)


def _times(sums: NDArray[Any], gain: np.float32 | None) -> NDArray[Any]:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        return sums if gain is None else mma.round_to(np.asarray(sums * gain), np.float32)


def multiply_rows(x: NDArray[Any], w: Factor, *bias: NDArray[Any], **options: Any) -> NDArray[Any]:
    """`multiply`, for weights [n, k]."""
    return multiply(x, w if isinstance(w, Sparse24) else w.T, *bias, **options)


def convolve(
    x: Any,
    w: Any,
    bias: NDArray[Any] | None = None,
    *,
    window: Window,
    groups: int,
    arithmetic: Arithmetic,
    gpu: Gpu | str | None,
) -> NDArray[Any]:
    """For x, and the result, in NCHW order."""
    (batch, _, *size), (outputs, depth), gpu = x.shape, w.shape[:2], gpu_of(gpu)
    height, width = window.output_size(*size)
    if isinstance(x, BlockScaled):
        sums = _times(_convolve_blocks(x, w, window, groups, gpu), tensor_gain(x, w))
    elif _needs_lanes(x, w, groups):
        sums = _sum_on_lanes(x.repeat(outputs // groups, axis=1), w, window).transpose(0, 2, 3, 1)
    elif _needs_tensor_core(x, w, arithmetic):
        padded = windows(x.view(f"u{x.itemsize}"), window, fill=0).view(x.dtype)
        rows, weights = _flat_windows(padded, groups), flat_weights(w, groups)
        weights = weights if isinstance(weights, Sparse24) else weights.swapaxes(1, 2)
        c = bias.reshape(groups, 1, -1) if bias is not None and arithmetic.preloads else None
        sums = _accumulate(rows, weights, c, arithmetic, gpu).swapaxes(0, 1)
    else:
        # Tap by tap, as all windows at once would take many times the image's memory.
        taps = windows(x, window, fill=arithmetic.input_zero)
        filters = centered(w, np.reshape(arithmetic.weight_zero, (-1, 1, 1, 1)))
        filters = filters.reshape(groups, outputs // groups, *w.shape[1:])
        sums = np.zeros((batch, groups, outputs // groups, height * width), np.int64)
        for tap in np.ndindex(window.kernel):
            pixels = centered(taps[..., *tap], arithmetic.input_zero)
            pixels = pixels.reshape(batch, groups, depth, height * width)
            # BLAS takes only matrices with a unit stride.
            sums += sums_of_products(np.ascontiguousarray(filters[..., *tap]), pixels)
        sums = sums.transpose(0, 3, 1, 2)
    sums = sums.reshape(batch, height, width, outputs)
    return _drain(sums, None if arithmetic.preloads else bias, arithmetic).transpose(0, 3, 1, 2)


def _flat_windows(taps: NDArray[Any], groups: int) -> NDArray[Any]:
    """[batch, channel, h, w, kh, kw] as [group, pixel, k]."""
    batch, channels, height, width, *kernel = taps.shape
    taps = taps.reshape(batch, groups, channels // groups, height, width, *kernel)
    rows = in_order_of_k(taps.transpose(1, 0, 3, 4, 5, 6, 2))
    return rows.reshape(groups, batch * height * width, rows.shape[-1])


def _convolve_blocks(
    x: BlockScaled, w: BlockScaled, window: Window, groups: int, gpu: Gpu
) -> NDArray[Any]:
    """[pixel, group, output]"""
    image, filters = (BlockScaled.unpack(y.pack(), y.format.name, 1).patterns for y in (x, w))
    rows = from_scaled_patterns(_flat_windows(windows(image, window, fill=0), groups), x.format)
    weights = from_scaled_patterns(flat_weights(filters, groups), w.format).transpose((0, 2, 1))
    return mma.matmul(rows, weights, gpu=gpu).swapaxes(0, 1)


def _needs_lanes(x: NDArray[Any], w: Factor, groups: int) -> bool:
    return not isinstance(w, Sparse24) and is_summed_on_lanes(x.dtype, w.shape, groups)


def _sum_on_lanes(x: NDArray[Any], w: NDArray[Any], window: Window) -> NDArray[Any]:
    pixels, (down, across) = windows(to_fp32(x), window, fill=0), lane_part(window.kernel)

    def part(top: int, left: int) -> NDArray[Any]:
        key = ..., slice(top, top + down), slice(left, left + across)
        taps, filters = pixels[key], w[:, :, None][key]
        places = np.ndindex(taps.shape[-2:])
        return sum_products((taps[..., *tap], filters[..., *tap]) for tap in places)

    corners = itertools.product(*map(range, (0, 0), window.kernel, (down, across)))
    return functools.reduce(mma.ieee_add, itertools.starmap(part, corners))


def _needs_tensor_core(a: Factor, b: Factor, arithmetic: Arithmetic) -> bool:
    is_special = any(isinstance(x, Sparse24 | BlockScaled) for x in (a, b))
    return is_special or arithmetic.saturate or is_float(a)


def _accumulate(a: Any, b: Any, c: Any, arithmetic: Arithmetic, gpu: Gpu) -> NDArray[Any]:
    if not _needs_tensor_core(a, b, arithmetic):
        return sums_of_products(
            centered(a, arithmetic.input_zero), centered(b, arithmetic.weight_zero)
        )
    options = {
        "gpu": gpu,
        "saturate": arithmetic.saturate,
        "promote_every": arithmetic.promote_every,
    }
    if not isinstance(b, Sparse24):
        return mma.matmul(a, b, c, **options)
    c = None if c is None else np.atleast_2d(c).swapaxes(-1, -2)
    sums = mma.matmul(b, np.atleast_2d(a).swapaxes(-1, -2), c, **options).swapaxes(-1, -2)
    return sums if a.ndim > 1 else sums[..., 0, :]


def _drain(sums: NDArray[Any], bias: NDArray[Any] | None, arithmetic: Arithmetic) -> NDArray[Any]:
    """Add a bias that did not start the chain, and round once."""
    if not is_float(sums):
        total = sums.astype(np.int64) + (0 if bias is None else bias)
        return requantized(total, arithmetic.requantization)
    if bias is not None:
        sums = mma.ieee_add(sums, np.broadcast_to(bias.astype(np.float32), sums.shape))
    rounded = sums if sums.dtype == arithmetic.dtype else from_fp32(sums, arithmetic.dtype)
    return np.asarray(rounded, order="C")


def in_order_of_k(taps: NDArray[Any], group: int = CHANNEL_GROUP) -> NDArray[Any]:
    """[..., kh, kw, channel] as [..., k]."""
    *_, down, across, channels = taps.shape
    parts = [
        taps[..., *part.tap, part.channels.start : part.channels.stop]
        for part in stretches((down, across), channels, group)
    ]
    return np.concatenate(parts, axis=-1) if parts else taps.reshape(*taps.shape[:-3], 0)


def flat_weights(w: Any, groups: int, group: int = CHANNEL_GROUP) -> Any:
    """[out, in / groups, kh, kw] as [group, out / groups, k]. Sparse ones are 2:4 along k."""

    def grouped(flat: NDArray[Any]) -> NDArray[Any]:
        return flat.reshape(groups, len(flat) // groups, flat.shape[-1])

    if not isinstance(w, Sparse24):
        return grouped(in_order_of_k(w.transpose(0, 2, 3, 1), group))
    if keeps_its_metadata(w):
        values, index = (grouped(in_order_of_k(x, CHANNEL_GROUP // 2)) for x in (w.values, w.index))
        return Sparse24(values, index, math.prod(w.shape[1:]))
    try:
        flat = Sparse24.from_dense(in_order_of_k(w.to_dense().transpose(0, 2, 3, 1)))
    except Error as error:
        raise Error(
            "w must be 2:4 along its input channels, tap after tap, as Sparse24.prune(w, axis=1) "
            f"is for a multiple of four channels; in that order it is {error}"
        ) from error
    return Sparse24(grouped(flat.values), grouped(flat.index), flat.shape[-1])


def keeps_its_metadata(w: Sparse24) -> bool:
    """Whether the groups of four of these filters are those of k. Which zeros are kept then stays
    as given, and that decides the result where one faces an infinity.
    """
    return w.axis == 1 and (w.shape[1] % 4 == 0 or w.shape[2:] == (1, 1))
