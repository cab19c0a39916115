"""A transposed convolution, as convolutions by its mirrored weights."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ops.move import Interleave
from weftcore.frontend.node import Node
from weftcore.frontend.operands import along, eight_bit, per_tensor
from weftcore.frontend.operators.joining import padded
from weftcore.frontend.operators.quantization import rounded
from weftcore.frontend.operators.volumes import conv
from weftcore.frontend.operators.windows import auto_pad, check_kernel_shape
from weftcore.frontend.values import QuantParams, Scaled, Unrounded, Value, as_constant, settled
from weftcore.golden.spec.errors import Error

# Each phase is a layer. With more, the input is spread out instead.
_MOST_PHASES = 1024


class _Axis(NamedTuple):
    """The output has `length` elements, from `first` on, of the whole transposed convolution."""

    size: int
    taps: int
    stride: int
    dilation: int
    first: int
    length: int


class _Phase(NamedTuple):
    """Every `stride`th output along an axis is a plain convolution of `inputs`, by some `taps`."""

    taps: list[int]
    dilation: int
    inputs: slice
    pads: tuple[int, int]


def conv_transpose(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    rank, groups = len(x.shape) - 2, node.get("group", 1)
    if len(w.shape) != len(x.shape) or x.shape[1] != w.shape[0] or w.shape[0] % groups:
        raise Error(f"weights of shape {list(w.shape)} do not fit an input of {list(x.shape)}")
    check_kernel_shape(node, w.shape)
    strides, dilations = (node.get(key) or [1] * rank for key in ("strides", "dilations"))
    axes = []
    for axis, (size, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        kept = _kept(node, axis, rank, size, strides[axis], (taps - 1) * dilations[axis])
        axes.append(_Axis(size, taps, strides[axis], dilations[axis], *kept))
    is_fixed = bias is None or as_constant(bias) is not None
    is_regular = all(axis.length > 0 for axis in axes) and np.prod(strides) <= _MOST_PHASES
    image = per_tensor(x) if is_fixed and is_regular else None
    if image and (filters := _integer_filters(node, w, groups)):
        return _by_phases(node, image, filters, bias, axes)
    return _spread_out(node, x, w, bias, axes)


def _spread_out(node: Node, x: Value, w: Value, bias: Value | None, axes: Sequence[_Axis]) -> Value:
    """One convolution, of the input with zeros between its elements."""
    before, after, crops = [], [], {}
    for place, axis in enumerate(axes, 2):
        reach = (axis.taps - 1) * axis.dilation
        spare = axis.first + axis.length - axis.size * axis.stride
        before.append(max(reach - axis.first, 0))
        after.append(max(spare, 0))
        crops[place] = slice(max(axis.first - reach, 0), min(spare, 0) or None)

    spread = node.reshape(x, (*x.shape[:2], *(n for axis in axes for n in (axis.size, 1))))
    gaps = {3 + 2 * place: (0, axis.stride - 1) for place, axis in enumerate(axes)}
    shape = *x.shape[:2], *(axis.size * axis.stride for axis in axes)
    spread = node.take_slices(node.reshape(padded(node, spread, gaps, 0), shape), crops)

    groups, dilations = node.get("group", 1), [axis.dilation for axis in axes]
    mirrored = node.take_slices(w, dict.fromkeys(crops, slice(None, None, -1)))
    attributes = {"group": groups, "dilations": dilations, "pads": before + after}
    filters = _as_filters(node, mirrored, groups)
    return conv(replace(node, attributes=attributes), spread, filters, bias)


def _as_filters(node: Node, w: Value, groups: int) -> Value:
    """[in, out / groups, ...] as [out, in / groups, ...]."""
    inputs, outputs, *kernel = w.shape
    w = node.reshape(w, (groups, inputs // groups, outputs, *kernel))
    w = node.transpose(w, (0, 2, 1, *range(3, len(kernel) + 3)))
    return node.reshape(w, (groups * outputs, inputs // groups, *kernel))


def _integer_filters(node: Node, w: Value, groups: int) -> Scaled | None:
    """Of 8-bit constants with one scale, or one for each output channel."""
    if (scaled := eight_bit(w)) is None or not isinstance(scaled.integers, np.ndarray):
        return None
    integers, *parameters = (
        np.asarray(_as_filters(node, np.broadcast_to(part, w.shape), groups))
        for part in (scaled.integers, scaled.scale, scaled.zero)
    )
    scale, zero = (along(x.reshape(len(x), -1)[:, 0], 0, x.ndim) for x in parameters)
    if (scale != parameters[0]).any() or (zero != parameters[1]).any():
        return None
    if not (np.ptp(scale) or np.ptp(zero)):
        scale, zero = np.asarray(scale.flat[0]), np.asarray(zero.flat[0])
    return Scaled(integers, scale, zero)


def _by_phases(
    node: Node, x: Scaled, w: Scaled, bias: Value | None, axes: Sequence[_Axis]
) -> Value:
    """Integer sums are the same in any order, so no zero needs to be stored or multiplied."""
    phases = [[_phase(axis, n) for n in range(min(axis.stride, axis.length))] for axis in axes]
    parts = [_convolved(node, x, w, bias, own) for own in itertools.product(*phases)]
    if len(parts) == 1:
        return parts[0]

    def join(tensors: Sequence[GraphTensor | Array]) -> GraphTensor:
        return node.emit(Interleave, tensors, tensors[0].dtype, steps=(1, 1, *map(len, phases)))

    def quantized(qparams: QuantParams) -> GraphTensor:
        return join([rounded(node, part, qparams) for part in parts])

    def exact() -> Scaled | GraphTensor:
        sums = [own for own in map(settled, parts) if isinstance(own, Scaled)]
        if len(sums) == len(parts) and all(
            np.array_equal(own.scale, sums[0].scale) for own in sums
        ):
            return replace(sums[0], integers=join([own.integers for own in sums]))
        return join([node.plain(part) for part in parts])

    return Unrounded((x.shape[0], w.shape[0], *(axis.length for axis in axes)), quantized, exact)


def _phase(axis: _Axis, number: int) -> _Phase:
    """Tap k takes input i to the place i * stride + k * dilation of the whole convolution."""
    place, outputs = axis.first + number, len(range(number, axis.length, axis.stride))
    taps = [k for k in range(axis.taps)[::-1] if (place - k * axis.dilation) % axis.stride == 0]
    inputs = [(place - k * axis.dilation) // axis.stride for k in taps]
    if not taps or inputs[0] >= axis.size or inputs[-1] + outputs <= 0:
        # These outputs are the bias alone.
        return _Phase([], 1, slice(outputs), (0, max(outputs - axis.size, 0)))
    start, stop = inputs[0], inputs[-1] + outputs
    dilation = inputs[1] - inputs[0] if len(taps) > 1 else 1
    pads = max(-start, 0), max(stop - axis.size, 0)
    return _Phase(taps, dilation, slice(max(start, 0), stop), pads)


def _convolved(
    node: Node, x: Scaled, w: Scaled, bias: Value | None, phases: Sequence[_Phase]
) -> Value:
    taps = np.asarray(w.integers)[:, :, *np.ix_(*(phase.taps or [0] for phase in phases))]
    if not all(phase.taps for phase in phases):
        taps = np.broadcast_to(w.zero, taps.shape).astype(taps.dtype)
    attributes = {
        "group": node.get("group", 1),
        "dilations": [phase.dilation for phase in phases],
        "pads": [phase.pads[side] for side in (0, 1) for phase in phases],
    }
    image = node.take_slices(x, {axis: phase.inputs for axis, phase in enumerate(phases, 2)})
    return conv(replace(node, attributes=attributes), image, replace(w, integers=taps), bias)


def _kept(node: Node, axis: int, rank: int, size: int, stride: int, reach: int) -> tuple[int, int]:
    """Where the output starts in the whole transposed convolution, and its length."""
    extra = node.get("output_padding")
    whole = (size - 1) * stride + reach + 1 + (extra[axis] if extra else 0)
    mode, pads = auto_pad(node), node.get("pads")
    if shape := node.get("output_shape"):
        # It may list the batch and the channels too.
        length = shape[axis - rank]
    elif mode.startswith("SAME"):
        length = size * stride
        if length > whole:
            raise Error(
                f"with auto_pad {mode} and a kernel shorter than its stride, ONNX and ONNX Runtime "
                "give different shapes: state its pads or its output_shape"
            )
    else:
        first, last = pads[axis::rank] if pads and mode == "NOTSET" else (0, 0)
        return first, whole - first - last
    total = max(whole - length, 0)
    return total // 2 if mode == "SAME_UPPER" else total - total // 2, length
