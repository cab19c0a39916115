"""Operators that are a convolution or a matmul of rearranged operands."""

import math
import string
from dataclasses import replace

import numpy as np

from weftcore.frontend.node import Node
from weftcore.frontend.operators.gemms import matmul
from weftcore.frontend.operators.joining import padded
from weftcore.frontend.operators.reductions import reduced
from weftcore.frontend.operators.volumes import conv
from weftcore.frontend.operators.windows import auto_pad, check_kernel_shape
from weftcore.frontend.values import Value
from weftcore.golden.spec.errors import Error

Labelled = tuple[Value, str]


def conv_transpose(node: Node, x: Value, w: Value, bias: Value | None = None) -> Value:
    """A convolution by the mirrored weights, of the input with zeros between its elements."""
    rank, groups = len(x.shape) - 2, node.get("group", 1)
    if len(w.shape) != len(x.shape) or x.shape[1] != w.shape[0] or w.shape[0] % groups:
        raise Error(f"weights of shape {list(w.shape)} do not fit an input of {list(x.shape)}")
    check_kernel_shape(node, w.shape)
    strides, dilations = (node.get(key) or [1] * rank for key in ("strides", "dilations"))
    before, after, crops = [], [], {}
    for axis, (size, taps) in enumerate(zip(x.shape[2:], w.shape[2:], strict=True)):
        reach = (taps - 1) * dilations[axis]
        first, length = _kept(node, axis, rank, size, strides[axis], reach)
        spare = first + length - size * strides[axis]
        before.append(max(reach - first, 0))
        after.append(max(spare, 0))
        crops[axis + 2] = slice(max(first - reach, 0), min(spare, 0) or None)

    spread = node.reshape(x, (*x.shape[:2], *(n for size in x.shape[2:] for n in (size, 1))))
    spread = padded(node, spread, {3 + 2 * i: (0, s - 1) for i, s in enumerate(strides)}, 0)
    sizes = (size * stride for size, stride in zip(x.shape[2:], strides, strict=True))
    spread = node.take_slices(node.reshape(spread, (*x.shape[:2], *sizes)), crops)

    inputs, outputs, *kernel = w.shape
    mirrored = node.take_slices(w, dict.fromkeys(range(2, rank + 2), slice(None, None, -1)))
    mirrored = node.reshape(mirrored, (groups, inputs // groups, outputs, *kernel))
    mirrored = node.transpose(mirrored, (0, 2, 1, *range(3, rank + 3)))
    mirrored = node.reshape(mirrored, (groups * outputs, inputs // groups, *kernel))
    attributes = {"group": groups, "dilations": dilations, "pads": before + after}
    return conv(replace(node, attributes=attributes), spread, mirrored, bias)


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


def einsum(node: Node, *operands: Value) -> Value:
    terms, result = _labels(node.attributes["equation"], [len(x.shape) for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise Error("a label that is repeated in one operand is not supported")
    left = operands[0], terms[0]
    for index in range(1, len(operands)):
        later = result + "".join(terms[index + 1 :])
        right = _summed(node, (operands[index], terms[index]), later + left[1])
        left = _contracted(node, _summed(node, left, later + right[1]), right, later)
    y, labels = _summed(node, left, result)
    return node.transpose(y, [labels.index(label) for label in result])


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """With a digit for each axis of an ellipsis."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms, widest = [], ""
    for term, rank in zip(inputs.split(","), ranks, strict=True):
        dots = string.digits[: max(rank - len(term) + 3, 0)][::-1] if "..." in term else ""
        terms.append(term.replace("...", dots))
        widest = max(widest, dots, key=len)
    if list(map(len, terms)) != ranks:
        raise Error(f"the equation {equation!r} does not fit inputs of ranks {ranks}")
    once = sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1)
    return terms, output.replace("...", widest) if arrow else widest + "".join(once)


def _summed(node: Node, operand: Labelled, needed: str) -> Labelled:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    kept = "".join(label for label in labels if label in needed)
    if isinstance(x, np.ndarray) and not x.size:
        return np.asarray(x.sum(tuple(axes), x.dtype)), kept
    return reduced(node, "reduce_sum", x, axes, keep=False), kept


def _contracted(node: Node, left: Labelled, right: Labelled, needed: str) -> Labelled:
    sizes: dict[str, int] = {}
    for x, labels in (left, right):
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
            if size not in (1, sizes[label]):
                raise Error(f"the label {label!r} has the sizes {sizes[label]} and {size}")
    batch = [label for label in left[1] if label in right[1] and label in needed]
    inner = [label for label in left[1] if label in right[1] and label not in needed]
    rows = [label for label in left[1] if label not in right[1]]
    columns = [label for label in right[1] if label not in left[1]]

    def matrix(operand: Labelled, down: list[str], across: list[str]) -> Value:
        x, labels = operand
        x = node.expand(x, tuple(sizes[label] for label in labels))
        x = node.transpose(x, [labels.index(label) for label in batch + down + across])
        sides = (math.prod(sizes[label] for label in side) for side in (down, across))
        return node.reshape(x, (*(sizes[label] for label in batch), *sides))

    y = matmul(node, matrix(left, rows, inner), matrix(right, inner, columns))
    labels = "".join(batch + rows + columns)
    return node.reshape(y, tuple(sizes[label] for label in labels)), labels
