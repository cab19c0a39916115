"""Operators on single elements, which all run on the float lanes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weftcore.compiler.ir import GraphTensor
from weftcore.frontend.operators import arithmetic, selection
from weftcore.frontend.pytorch.node import AtenNode
from weftcore.frontend.values import Value
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error

Operand = Value | float
Handler = Callable[..., Any]


def as_value(operand: Operand, dtype: np.dtype[Any]) -> Value:
    """A Python number is float32, unless it is an integer among integers."""
    if not isinstance(operand, int | float):
        return operand
    is_whole = isinstance(operand, int) and dtype.kind in "biu"
    with np.errstate(over="ignore"):
        return np.asarray(operand, np.int64 if is_whole else np.float32)


def computed(node: AtenNode, formula: str, *operands: Operand, **constants: Any) -> GraphTensor:
    """In a type that holds the node's result: float32 for all floats."""
    like = np.zeros((), np.int32 if node.dtype == np.bool_ else node.dtype)
    values = [as_value(operand, node.dtype) for operand in operands]
    return node.lanes(formula, values, arithmetic.result_type(formula, like), **constants)


def formula(name: str, *constants: str) -> Handler:
    """The operator's last arguments are the formula's `constants`."""

    def handler(node: AtenNode, *arguments: Any) -> Value:
        tensors = len(arguments) - len(constants)
        named = dict(zip(constants, map(float, arguments[tensors:]), strict=True))
        return computed(node, name, *arguments[:tensors], **named)

    return handler


def predicate(name: str) -> Handler:
    """A number is first rounded to the type of the floats that it is compared with."""

    def handler(node: AtenNode, x: Value, *others: Operand) -> Value:
        values = [as_value(other, x.dtype) for other in others]
        if is_float(x) and x.shape:
            values = [y if y.shape else arithmetic.converted(node, y, x.dtype) for y in values]
        return node.lanes(name, [x, *values], np.bool_)

    return handler


def not_equal(node: AtenNode, x: Value, y: Operand) -> Value:
    return node.lanes("logical_not", [predicate("equal")(node, x, y)], np.bool_)


def is_infinite(node: AtenNode, x: Value) -> Value:
    return node.lanes("is_infinite", [x], np.bool_, positive=True, negative=True)


def bitwise(name: str) -> Handler:
    def handler(node: AtenNode, *operands: Operand) -> Value:
        if node.dtype != np.bool_:
            raise Error(f"the device has it for truth values, and not for {node.dtype}")
        return node.lanes(name, [as_value(x, node.dtype) for x in operands], np.bool_)

    return handler


def add(node: AtenNode, x: Operand, y: Operand, alpha: float = 1) -> Value:
    if alpha == 1:
        return computed(node, "add", x, y)
    return computed(node, "multiply_add", y, alpha, x)


def subtract(node: AtenNode, x: Operand, y: Operand, alpha: float = 1) -> Value:
    return computed(node, "subtract", x, y) if alpha == 1 else add(node, x, y, -alpha)


def subtract_from(node: AtenNode, x: Operand, y: Operand, alpha: float = 1) -> Value:
    return subtract(node, y, x, alpha)


def divide(node: AtenNode, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return computed(node, "divide", x, y)
    quotient, dividend = _whole_quotient(node, x, y, rounding_mode), as_value(x, node.dtype)
    if rounding_mode == "trunc" or _is_always_finite(dividend):
        return quotient
    # PyTorch floors by way of the remainder, and that of an infinity is NaN.
    return computed(node, "where", is_infinite(node, dividend), math.nan, quotient)


def floor_divide(node: AtenNode, x: Operand, y: Operand) -> Value:
    return divide(node, x, y, "floor")


def remainder(rounding_mode: str) -> Handler:
    return lambda node, x, y: _rest(node, x, y, _whole_quotient(node, x, y, rounding_mode))


def _whole_quotient(node: AtenNode, x: Operand, y: Operand, rounding_mode: str) -> Value:
    quotient = computed(node, "whole_quotient", x, y)
    if rounding_mode == "trunc":
        return quotient
    rest = computed(node, "multiply", _rest(node, x, y, quotient), computed(node, "sign", y))
    return computed(node, "subtract", quotient, computed(node, "less", rest, 0))


def _is_always_finite(x: Value) -> bool:
    return not is_float(x) or (isinstance(x, np.ndarray) and bool(np.isfinite(x).all()))


def _rest(node: AtenNode, x: Operand, y: Operand, quotient: Value) -> Value:
    rest = computed(node, "multiply_add", computed(node, "negate", quotient), y, x)
    if _is_always_finite(as_value(y, node.dtype)):
        return rest
    # A quotient of 0 leaves x, though its product with an infinite divisor is NaN.
    return computed(node, "where", quotient, rest, x)


def power(node: AtenNode, x: Operand, exponent: Operand) -> Value:
    base = as_value(x, node.dtype)
    if is_float(node.results[0]) and not is_float(base):
        base = arithmetic.converted(node, base, node.dtype)
    return arithmetic.power(node, base, as_value(exponent, node.dtype))


def square(node: AtenNode, x: Value) -> Value:
    return power(node, x, 2)


def logarithm(base: float) -> Handler:
    return lambda node, x: node.times(node.lanes("log", [x]), 1 / math.log(base))


def tangent(node: AtenNode, x: Value) -> Value:
    return node.lanes("divide", [node.lanes("sin", [x]), node.lanes("cos", [x])])


def hyperbolic(join: str) -> Handler:
    """By expm1, which keeps the accuracy of sinh near 0."""

    def handler(node: AtenNode, x: Value) -> Value:
        rising, falling = (node.lanes("expm1", [node.times(x, sign)]) for sign in (1, -1))
        halves = node.lanes(join, [node.times(rising, 0.5), node.times(falling, 0.5)])
        return computed(node, "add", halves, 1) if join == "add" else halves

    return handler


def clamp(
    node: AtenNode, x: Value, low: Operand | None = None, high: Operand | None = None
) -> Value:
    if is_float(x) and all(isinstance(bound, int | float | None) for bound in (low, high)):
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        least, most = (float(np.asarray(as_value(bound, x.dtype))) for bound in bounds)
        if least <= most:
            return computed(node, "clip", x, low=least, high=most)
    x = x if low is None else computed(node, "maximum", x, low)
    return x if high is None else computed(node, "minimum", x, high)


def clamp_max(node: AtenNode, x: Value, high: Operand) -> Value:
    return clamp(node, x, None, high)


def relu6(node: AtenNode, x: Value) -> Value:
    return clamp(node, x, 0, 6)


def gelu(node: AtenNode, x: Value, approximate: str = "none") -> Value:
    return computed(node, "gelu_tanh" if approximate == "tanh" else "gelu", x)


def hard_sigmoid(node: AtenNode, x: Value) -> Value:
    return computed(node, "hard_sigmoid", x, alpha=1 / 6)


def elu(node: AtenNode, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    below = node.times(node.lanes("expm1", [node.times(x, input_scale)]), alpha * scale)
    return computed(node, "where", computed(node, "greater", x, 0), node.times(x, scale), below)


def softplus(node: AtenNode, x: Value, beta: float, threshold: float) -> Value:
    scaled = node.times(x, beta)
    smooth = node.times(node.lanes("softplus", [scaled]), 1 / beta)
    return computed(node, "where", computed(node, "greater", scaled, threshold), x, smooth)


def prelu(node: AtenNode, x: Value, slopes: Value) -> Value:
    shape = (math.prod(slopes.shape), *[1] * (len(x.shape) - 2))
    return computed(node, "prelu", x, node.reshape(slopes, shape if x.shape else ()))


def where(node: AtenNode, condition: Value, x: Operand, y: Operand) -> Value:
    sides = [as_value(side, node.dtype) for side in (x, y)]
    if isinstance(condition, np.ndarray) and (condition.all() or not condition.any()):
        return selection.where(node, condition, *sides)
    return computed(node, "where", condition, *sides)


def masked_fill(node: AtenNode, x: Value, mask: Value, fill: Operand) -> Value:
    return where(node, mask, fill, x)


def convert(node: AtenNode, x: Value, *_: Any, **__: Any) -> Value:
    """The other arguments say the type, which the node knows, and where the tensor is to lie."""
    return arithmetic.converted(node, x, node.dtype)
