"""Operators that ONNX Runtime's optimiser writes in place of several standard ones."""

from typing import Any

from weftcore.frontend.node import Node
from weftcore.frontend.operators.arithmetic import Importer
from weftcore.frontend.operators.gemms import matmul
from weftcore.frontend.operators.normalization import normalized
from weftcore.frontend.operators.quantization import dynamic_quantize_linear
from weftcore.frontend.values import Value


def biased(formula: str) -> Importer:
    return lambda node, x, bias=None: node.lanes(formula, [node.plus(x, bias)])


def quick_gelu(node: Node, x: Value) -> Value:
    gate = node.lanes("sigmoid", [node.times(x, node.get("alpha", 1.702))])
    return node.lanes("multiply", [x, gate])


def skip_layer_normalization(
    node: Node,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    formula: str = "layer_norm",
) -> tuple[Value | None, ...]:
    total = node.lanes("add", [node.plus(x, bias), skip])
    return last_axis_norm(node, formula, total, scale, shift), None, None, total


def skip_rms_normalization(
    node: Node, x: Value, skip: Value, scale: Value, bias: Value | None = None
) -> tuple[Value | None, ...]:
    return skip_layer_normalization(node, x, skip, scale, None, bias, formula="rms_norm")


def last_axis_norm(node: Node, formula: str, x: Value, scale: Value, shift: Value | None) -> Value:
    """With the default epsilon of ONNX Runtime's operators."""
    node = node.with_attributes(epsilon=node.get("epsilon", 1e-12))
    return normalized(node, formula, x, range(len(x.shape))[-1:], scale, shift)


def fused_matmul(node: Node, a: Value, b: Value) -> Value:
    def operand(x: Value, side: str) -> Value:
        order = list(range(len(x.shape)))
        if node.get(f"transBatch{side}"):
            order.insert(-1, order.pop(0))
        if node.get(f"trans{side}"):
            order[-2:] = reversed(order[-2:])
        return node.transpose(x, order)

    y, alpha = matmul(node, operand(a, "A"), operand(b, "B")), node.get("alpha", 1.0)
    return y if alpha == 1 else node.times(y, alpha)


def matmul_to_float(
    node: Node,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    accumulators = matmul(node, a, b, zeros=(a_zero, b_zero))
    step = node.lanes("multiply", [a_scale, b_scale])
    return node.plus(node.lanes("multiply", [accumulators, step]), bias)


def dynamic_quantize_matmul(node: Node, a: Value, b: Value, b_scale: Value, *others: Any) -> Value:
    """The `others` are b's zero point and the bias, which are optional."""
    integers, scale, zero = dynamic_quantize_linear(node, a)
    return matmul_to_float(node, integers, b, scale, b_scale, zero, *others)
