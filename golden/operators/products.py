"""Matrix products and convolution."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weftcore.golden.integers import centered, sums_of_products
from weftcore.golden.mma import Sparse24
from weftcore.golden.operators import ordered
from weftcore.golden.operators import product_calls as calls
from weftcore.golden.operators.arguments import Operand, gpu_of, host_array
from weftcore.golden.operators.images import from_nchw, to_nchw, windows
from weftcore.golden.operators.scaling import requantized
from weftcore.golden.spec.arrays import takes_any_array
from weftcore.golden.spec.gpus import Gpu
from weftcore.golden.spec.quantization import Requantization


@takes_any_array
def matmul(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    out_dtype: DTypeLike | None = None,
    zero_points: calls.ZeroPoints = (0, 0),
    requantize: Requantization | None = None,
    saturate: bool = False,
    promote_every: int | None = None,
    gpu: Gpu | str | None = None,
) -> NDArray[Any]:
    """(a - zero_points[0]) @ (b - zero_points[1]) + c, with numpy's rules for shapes.

    The sums are int32, and wrap. `requantize` scales them; an 8-bit `out_dtype` alone saturates
    them. The second zero point and the scale may be one per output column. Integer results are
    the same on every `gpu`.

    Floats are summed as `gpu` does, by default "hopper": a chain in rising k that starts from c.
    The sums are float32, or float64, or float16 if c is; `out_dtype` rounds them once. `saturate`
    clamps integer sums after each GPU instruction. `promote_every` starts a chain of FP8 from zero
    for each so many values of k, and adds the chains in FP32. `a` may be a `Sparse24`.
    """
    options = calls.Options(out_dtype, zero_points, requantize, saturate, promote_every)
    call = calls.matmul(a, b, c, options)
    addend = None if c is None else host_array("c", c)
    return multiply(ordered.factor("a", a), host_array("b", b), addend, call, gpu)


@takes_any_array
def linear(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    out_dtype: DTypeLike | None = None,
    zero_points: calls.ZeroPoints = (0, 0),
    requantize: Requantization | None = None,
    saturate: bool = False,
    promote_every: int | None = None,
    gpu: Gpu | str | None = None,
) -> NDArray[Any]:
    """x @ w.T + bias: w is [out, in] and may be a `Sparse24`, and the bias is [out].

    A float bias is added in FP32 to the finished sum. In FP64, and with `saturate`, it starts the
    chain. The keywords are those of `matmul`.
    """
    options = calls.Options(out_dtype, zero_points, requantize, saturate, promote_every)
    call = calls.linear(x, w, bias, options)
    addend = None if bias is None else host_array("bias", bias)
    weights = w if isinstance(w, Sparse24) else host_array("w", w).T
    return multiply(host_array("x", x), weights, addend, call, gpu)


@takes_any_array
def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    layout: str = "NCHW",
    *,
    out_dtype: DTypeLike | None = None,
    zero_points: calls.ZeroPoints = (0, 0),
    requantize: Requantization | None = None,
    saturate: bool = False,
    gpu: Gpu | str | None = None,
) -> NDArray[Any]:
    """Cross-correlate x with w, which is [out, in / groups, kh, kw] in both layouts.

    `padding` is a number, a pair, or ((top, bottom), (left, right)), and holds the zero point of
    x. The bias and the keywords are those of `linear`. Floats are summed by group of 64 channels,
    then kernel row, kernel column and channel; a `Sparse24` w is 2:4 in that order.
    """
    options, gpu = calls.Options(out_dtype, zero_points, requantize, saturate), gpu_of(gpu)
    call, window, groups = calls.conv2d(
        x, w, bias, stride, padding, dilation, groups, layout, options
    )
    if call.needs_tensor_core:
        addend = None if bias is None else host_array("bias", bias)
        image, weights = to_nchw(x, layout), ordered.factor("w", w)
        y = ordered.convolve(image, weights, addend, window, groups, call, gpu)
        return from_nchw(y.transpose(0, 3, 1, 2), layout)

    batch, outputs, height, width = call.shape
    taps = windows(to_nchw(x, layout), window, fill=call.input_zero)
    weights = centered(host_array("w", w), call.weight_zero.reshape(-1, 1, 1, 1))
    weights = weights.reshape(groups, outputs // groups, *w.shape[1:])

    sums = np.zeros(call.shape, np.int64)
    for tap in np.ndindex(window.kernel):
        pixels = centered(taps[..., *tap], call.input_zero)
        pixels = pixels.reshape(batch, groups, w.shape[1], height * width)
        # BLAS takes only matrices with a unit stride.
        factors = np.ascontiguousarray(weights[..., *tap])
        sums += sums_of_products(factors, pixels).reshape(call.shape)
    if bias is not None:
        sums += host_array("bias", bias)[:, None, None]
    return from_nchw(requantized(sums, call.requantization, axis=-3), layout)


def multiply(
    a: ordered.Factor,
    b: ordered.Factor,
    c: NDArray[Any] | None,
    call: calls.ProductCall,
    gpu: Gpu | str | None,
) -> NDArray[Any]:
    """The product of a checked call. A sparse `b` is given as [..., n, k]."""
    gpu = gpu_of(gpu)
    if call.needs_tensor_core or isinstance(a, Sparse24) or isinstance(b, Sparse24):
        return ordered.multiply(a, b, c, call, gpu)
    sums = sums_of_products(centered(a, call.input_zero), centered(b, call.weight_zero))
    if c is not None:
        sums += c
    return requantized(sums, call.requantization)
