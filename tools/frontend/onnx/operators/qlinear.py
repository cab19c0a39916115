"""The QOperator form. Each is its float operator between a dequantization and a quantization."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from weftcore.compiler.ir import Array, Shape
from weftcore.frontend.node import Node
from weftcore.frontend.operands import finite
from weftcore.frontend.operators import gemms, joining, reductions, volumes
from weftcore.frontend.operators.arithmetic import Importer, arithmetic
from weftcore.frontend.operators.quantization import dequantize, quantize
from weftcore.frontend.values import Value

Inputs = tuple[Value | None, ...]


def conv(node: Node, *inputs: Value | None) -> Value:
    x, w = _operand(node, inputs), _operand(node, inputs[3:], axis=0)
    bias = _bias(inputs[8] if inputs[8:] else None, inputs)
    y = _channels_first(node, x, lambda node, image: volumes.conv(node, image, w, bias))
    return _output(node, y, inputs[0], *inputs[6:8])


def gemm(node: Node, *inputs: Value | None) -> Value:
    """The bias is in accumulator steps, so alpha scales it too. Without a scale, y is float."""
    a, b = _operand(node, inputs), _operand(node, inputs[3:], axis=0 if node.get("transB") else 1)
    c, scale, zero = (*inputs[6:], None, None, None)[:3]
    node = node.with_attributes(beta=node.get("alpha", 1.0))
    y = gemms.gemm(node, a, b, _bias(c, inputs))
    return y if scale is None else _output(node, y, inputs[0], scale, zero)


def unary(operator: Importer, node: Node, *inputs: Value | None) -> Value:
    y = _channels_first(node, _operand(node, inputs), operator)
    return _output(node, y, inputs[0], *inputs[3:])


def binary(operator: Importer, node: Node, *inputs: Value | None, axes: Shape = (1, 1)) -> Value:
    y = operator(node, _operand(node, inputs, axes[0]), _operand(node, inputs[3:], axes[1]))
    return _output(node, y, inputs[0], *inputs[6:])


def softmax(node: Node, *inputs: Value | None) -> Value:
    node = replace(node, opset=node.attributes["opset"], attributes={"axis": node.get("axis", -1)})
    return unary(partial(reductions.softmax, "softmax"), node, *inputs)


def concat(node: Node, *inputs: Value | None) -> Value:
    parts = [_operand(node, inputs[start:]) for start in range(2, len(inputs), 3)]
    return _output(node, joining.concat(node, *parts), inputs[2], *inputs[:2])


def where(node: Node, condition: Value, *inputs: Value | None) -> Value:
    return binary(lambda node, x, y: arithmetic(node, "where", condition, x, y), node, *inputs)


def _operand(node: Node, inputs: Inputs, axis: int = 1) -> Value:
    """From the first three inputs: integers, scale and zero point."""
    integers, scale, zero = inputs[:3]
    if integers is None or scale is None:
        raise ValueError("an operand or its scale is missing")
    return dequantize(node, integers, scale, zero, axis)


def _output(node: Node, y: Value, like: Value | None, *parameters: Value | None) -> Value:
    scale, zero = (*parameters, None, None)[:2]
    if scale is None or like is None:
        raise ValueError("the output's scale is missing")
    return quantize(node, y, scale, zero, like.dtype)


def _bias(integers: Value | None, inputs: Inputs) -> Array | None:
    if integers is None:
        return None
    first, second = (finite(inputs[place], "scale").squeeze() for place in (1, 4))
    return np.asarray(finite(integers, "bias") * first * second)


def _channels_first(node: Node, x: Value, operator: Callable[[Node, Value], Value]) -> Value:
    if not node.get("channels_last"):
        return operator(node, x)
    last = len(x.shape) - 1
    y = operator(node, node.transpose(x, (0, last, *range(1, last))))
    return node.transpose(y, (0, *range(2, last + 1), 1))
