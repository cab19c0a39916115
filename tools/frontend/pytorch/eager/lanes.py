"""The handlers of the operators whose rules are formulas."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weftcore.compiler.ir import GraphTensor
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.frontend.operators.arithmetic import converted
from weftcore.frontend.pytorch.eager.layouts import layout_of
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.pytorch.operators.elementwise import Handler, Operand
from weftcore.frontend.values import Value
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.eager.rules import formula_for, no_rule
from weftcore.golden.spec.formulas import cuda

# A kernel loads so many elements at once, and takes those before an aligned address apart.
_VECTOR = 4
_MOST_WIDENED_SCORES = 1024
_WHEREVER_IT_LIES = (
    "PyTorch's result depends on whether that lies on the GPU or the host; use a Python number"
)


def ruled(node: AtenNode, name: str, *operands: Operand, **constants: Any) -> GraphTensor:
    """The rule of this name, rounded to the node's type."""
    values = [_promoted(node, operand) for operand in operands]
    formula = formula_for(name, [x.shape for x in values], node.dtype, **constants)
    return node.lanes(formula, values, node.dtype)


def _promoted(node: AtenNode, x: Operand) -> Value:
    """A Python number is float32. A kernel converts a tensor to its own type as it loads it."""
    if isinstance(x, int | float):
        with np.errstate(over="ignore"):
            return np.asarray(x, np.float32)
    if node.dtype == FLOAT32 and x.dtype != np.float64:
        return x
    y = converted(node, x, node.dtype)
    if isinstance(x, np.ndarray) and not x.shape and x.astype(np.float32) != y:
        raise no_rule(f"a scalar tensor of {x.dtype} among {node.dtype}", _WHEREVER_IT_LIES)
    return y


def rule(name: str) -> Handler:
    return lambda node, *operands: ruled(node, name, *operands)


def sum_or_difference(name: str, *, is_reversed: bool = False) -> Handler:
    def handler(node: AtenNode, x: Operand, y: Operand, alpha: float = 1) -> Value:
        if alpha != 1:
            raise no_rule(f"{name} with alpha={alpha}")
        return ruled(node, name, *((y, x) if is_reversed else (x, y)))

    return handler


def divide(node: AtenNode, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise no_rule(f"div with rounding_mode={rounding_mode!r}")
    if isinstance(y, int | float):
        return ruled(node, "div_by_number", x, divisor=float(y))
    if isinstance(y, np.ndarray) and not y.shape and abs(math.frexp(float(y))[0]) != 0.5:
        raise no_rule("div by a scalar tensor", _WHEREVER_IT_LIES)
    return ruled(node, "div", x, y)


def reciprocal(node: AtenNode, x: Value) -> Value:
    return ruled(node, "div", 1.0, x)


def power(node: AtenNode, x: Operand, exponent: Operand = 2) -> Value:
    """PyTorch has kernels of their own for a few exponents."""
    if not isinstance(exponent, int | float):
        raise no_rule("pow with a tensor as its exponent")
    if exponent == -1:
        return ruled(node, "div", 1.0, x)
    return ruled(node, {0.5: "sqrt", -0.5: "rsqrt"}.get(exponent, f"pow_{exponent:.17g}"), x)


def of_angle(name: str) -> Handler:
    """Beyond the rule, a constant is refused here, and any other tensor by a run's range check."""

    def handler(node: AtenNode, x: Value) -> Value:
        largest = float(np.nextafter(np.float32(cuda.MOST_ANGLE), np.float32(0)))
        if isinstance(x, np.ndarray) and (abs(x.astype(np.float32)) > largest).any():
            raise no_rule(f"{name} of an angle of {cuda.MOST_ANGLE:,.0f} or more")
        formula = formula_for(name, [x.shape], node.dtype)
        return node.lanes(formula, [x], node.dtype, largest_angle=largest)

    return handler


def gelu(node: AtenNode, x: Value, approximate: str = "none") -> Value:
    return ruled(node, "gelu_tanh" if approximate == "tanh" else "gelu", x)


def softmax(node: AtenNode, x: Value, dim: int, _: Any = None) -> Value:
    """PyTorch first copies a tensor that is not contiguous, so its layout has no say."""
    _check_last_axis("softmax", x, [dim])
    if (x.dtype, node.dtype) == (np.float16, FLOAT32) and x.shape[-1] > _MOST_WIDENED_SCORES:
        what = f"softmax from float16 to float32 over {x.shape[-1]:,} elements"
        raise no_rule(what, "it is another kernel")
    return ruled(node, "softmax", x)


def reduction(name: str) -> Handler:
    def handler(
        node: AtenNode, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False
    ) -> Value:
        _check_last_axis(name, x, dims or range(len(x.shape)))
        _check_rows(name, node)
        if not is_float(x) or x.dtype != node.dtype:
            raise no_rule(f"{name} of {x.dtype} in {node.dtype}")
        return node.reshape(ruled(node, name, x), node.shape)

    return handler


def layer_norm(
    node: AtenNode,
    x: Value,
    shape: Sequence[int],
    gain: Value | None,
    bias: Value | None,
    eps: float,
    *_: Any,
) -> Value:
    _check_last_axis("layer_norm", x, range(-len(shape), 0))
    if layout_of(node, 0).is_contiguous():
        _check_rows("layer_norm", node)
    if any(part is not None and part.dtype != x.dtype for part in (gain, bias)):
        raise no_rule(f"layer_norm of {x.dtype} with weights of another type")
    if gain is None and bias is not None:
        raise no_rule("layer_norm with a bias and no weight")
    affine = 1.0 if gain is None else gain, -0.0 if bias is None else bias
    return ruled(node, "layer_norm", x, *affine, epsilon=eps)


def _check_last_axis(name: str, x: Value, dims: Sequence[int]) -> None:
    if not x.shape or [dim % len(x.shape) for dim in dims] != [len(x.shape) - 1]:
        raise no_rule(f"{name} along the axes {list(dims)} of {list(x.shape)}", "only the last")


def _check_rows(name: str, node: AtenNode) -> None:
    x = layout_of(node, 0)
    steps = [stride for size, stride in zip(x.shape[:-1], x.stride(), strict=False) if size > 1]
    is_aligned = not any(start % _VECTOR for start in (x.storage_offset(), *steps))
    if x.stride(-1) != 1 or 0 in steps or not (is_aligned or x.shape[-1] % _VECTOR):
        raise no_rule(f"{name} of a view with the strides {list(x.stride())}", "copy it first")
