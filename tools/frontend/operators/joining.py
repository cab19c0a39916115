"""Operators that put tensors side by side, or a border around one."""

from collections.abc import Mapping, Sequence

import numpy as np

from weftcore.compiler.ir import Array, GraphTensor
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ops.move import Concat, Pad
from weftcore.frontend.node import Node
from weftcore.frontend.operands import axis_of, per_tensor
from weftcore.frontend.operators.arithmetic import arithmetic, converted
from weftcore.frontend.operators.quantization import rounded
from weftcore.frontend.values import QuantParams, Scaled, Unrounded, Value, as_constant
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

Widths = Mapping[int, tuple[int, int]]


def concat(node: Node, *parts: Value) -> Value:
    return joined(node, parts, axis_of(node.attributes["axis"], len(parts[0].shape)))


def joined(node: Node, parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if 0 not in part.shape] or parts
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        raise Error(f"the shapes {[list(p.shape) for p in parts]} do not join along axis {axis}")
    if len({FLOAT32 if is_float(part) else part.dtype for part in parts}) > 1:
        raise Error("its inputs must be of one type")
    first = parts[0].shape
    shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])

    def join(tensors: Sequence[GraphTensor | Array]) -> GraphTensor:
        return node.emit(Concat, tensors, tensors[0].dtype, axis=axis)

    def exact() -> Scaled | GraphTensor:
        scaled = [x for x in map(per_tensor, parts) if x is not None]
        formats = {(float(x.scale), int(x.zero), x.integers.dtype) for x in scaled}
        if len(scaled) == len(parts) and len(formats) == 1:
            return Scaled(join([x.integers for x in scaled]), scaled[0].scale, scaled[0].zero)
        return join([node.plain(converted(node, part, FLOAT32)) for part in parts])

    if len(parts) == 1:
        return parts[0]
    if not is_float(parts[0]):
        return join([node.plain(part) for part in parts])
    if not any(isinstance(part, Scaled | Unrounded) for part in parts):
        return exact()
    return Unrounded(shape, lambda qparams: join([rounded(node, x, qparams) for x in parts]), exact)


def pad(
    node: Node,
    x: Value,
    pads: Value | None = None,
    value: Value | None = None,
    axes: Value | None = None,
) -> Value:
    sides, rank = node.listed("pads", pads), len(x.shape)
    chosen = [axis_of(axis, rank) for axis in node.listed("axes", axes)] or range(rank)
    if len(sides) != 2 * len(chosen):
        raise Error(f"{len(sides)} pads do not fit {len(chosen)} axes")
    widths = {axis: (sides[i], sides[i + len(chosen)]) for i, axis in enumerate(chosen)}
    crops = {axis: slice(max(-a, 0), b if b < 0 else None) for axis, (a, b) in widths.items()}
    for axis, (a, b) in widths.items():
        if (size := x.shape[axis]) + a + b < 0:
            raise Error(f"its pads {[a, b]} take more than the {size} elements of axis {axis}")
        # A crop that passes the far end goes on into the padding there.
        widths[axis] = max(a + min(size + b, 0), 0), max(b + min(size + a, 0), 0)
    x = node.take_slices(x, crops)

    mode, fill = node.choice("mode", "constant", "reflect", "edge", "wrap"), node.get("value", 0)
    if mode != "constant":
        places = {axis: np.pad(np.arange(x.shape[axis]), w, mode) for axis, w in widths.items()}
        return node.pick(x, places)
    return padded(node, x, widths, fill) if value is None else bordered(node, x, widths, value)


def bordered(node: Node, x: Value, widths: Widths, value: Value | None) -> Value:
    """Padded with a value that the device may compute, or else with 0."""
    if value is None or not any(map(any, widths.values())):
        return padded(node, x, widths, 0)
    if (fixed := as_constant(value)) is not None:
        return padded(node, x, widths, fixed.item() if fixed.size else 0)
    padding = [widths.get(axis, (0, 0)) for axis in range(len(x.shape))]
    sizes = [size if any(sides) else 1 for size, sides in zip(x.shape, padding, strict=True)]
    is_inside = np.pad(np.ones(sizes, bool), padding)
    return arithmetic(node, "where", is_inside, padded(node, x, widths, 0), value)


def padded(node: Node, x: Value, widths: Widths, value: float) -> Value:
    padding = tuple(widths.get(axis, (0, 0)) for axis in range(len(x.shape)))
    shape = tuple(size + sum(sides) for size, sides in zip(x.shape, padding, strict=True))

    def border(tensor: GraphTensor | Array, fill: float) -> GraphTensor:
        if tensor.dtype == np.int64 and np.int64(fill) != np.int64(fill).astype(np.int32):
            raise Error(f"its value is {fill}, and the device's integers have 32 bits")
        return node.emit(Pad, [tensor], tensor.dtype, padding=padding, value=fill)

    def quantized(qparams: QuantParams) -> GraphTensor:
        return border(rounded(node, x, qparams), qparams.round(value).item())

    def exact() -> Scaled | GraphTensor:
        if value == 0 and (scaled := per_tensor(x)):
            return Scaled(border(scaled.integers, int(scaled.zero)), scaled.scale, scaled.zero)
        return border(node.plain(x), value)

    if shape == x.shape:
        return x
    if isinstance(x, np.ndarray):
        return np.pad(x, padding, constant_values=value)
    return exact() if isinstance(x, GraphTensor) else Unrounded(shape, quantized, exact)


def stacked(node: Node, parts: Sequence[Value], axis: int) -> Value:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return joined(node, [node.reshape(part, shape) for part in parts], axis)
