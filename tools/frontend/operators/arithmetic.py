"""Element-wise operators on the float lanes. Integers and truth values go through them too."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from weftcore.compiler.ir import GraphTensor
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.frontend.node import Node
from weftcore.frontend.operands import broadcast
from weftcore.frontend.values import FLOAT_TYPES, Value, as_constant
from weftcore.golden.operators.arguments import BYTES
from weftcore.golden.operators.lanes import is_float
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas.table import MOST_POWER

# It takes the node and its inputs, and gives its output or a tuple of them.
Importer = Callable[..., Any]

_CAN_OVERFLOW = (
    "add",
    "subtract",
    "multiply",
    "negate",
    "absolute",
    "prelu",
    "reduce_sum",
    "whole_power",
    "whole_quotient",
)


def result_type(formula: str, x: Value) -> np.dtype[Any]:
    """8-bit results that may overflow are int32 first, where their range can be checked."""
    if x.dtype.name in BYTES and formula in _CAN_OVERFLOW:
        return np.dtype(np.int32)
    return FLOAT32 if is_float(x) else x.dtype


def arithmetic(node: Node, formula: str, *operands: Value, **constants: Any) -> GraphTensor:
    """The result has the kind of the last operand."""
    y = node.lanes(formula, operands, result_type(formula, operands[-1]), **constants)
    return like_its_operand(node, y, operands[-1])


def like_its_operand(node: Node, y: GraphTensor, x: Value) -> GraphTensor:
    return y if is_float(x) or y.dtype == x.dtype else node.lanes("cast", [y], x.dtype)


def exact(formula: str) -> Importer:
    """For a formula that gives whole numbers from whole numbers."""
    return lambda node, *operands: arithmetic(node, formula, *operands)


def check_float(x: Value) -> None:
    if not is_float(x):
        raise Error(f"it takes floats, not {x.dtype}")


def function(formula: str, **defaults: float) -> Importer:
    """For floats. The formula's constants are the attributes of their names."""

    def importer(node: Node, *operands: Value) -> Value:
        check_float(operands[0])
        constants = {key: node.get(key, default) for key, default in defaults.items()}
        return node.lanes(formula, operands, **constants)

    return importer


def predicate(formula: str) -> Importer:
    return lambda node, *operands: node.lanes(formula, operands, np.bool_)


def chained(formula: str) -> Importer:
    """For any number of inputs."""
    return lambda node, *inputs: reduce(lambda a, b: arithmetic(node, formula, a, b), inputs)


def mean(node: Node, *inputs: Value) -> Value:
    return node.times(chained("add")(node, *inputs), 1 / len(inputs))


def divide(node: Node, a: Value, b: Value) -> Value:
    if is_float(a):
        return node.lanes("divide", [a, b])
    return arithmetic(node, "whole_quotient", a, b)


def power(node: Node, x: Value, exponent: Value) -> Value:
    if not is_float(x):
        if is_float(exponent):
            raise Error(f"with a base of {x.dtype}, its exponent must be an integer too")
        y = node.lanes("whole_power", [x, exponent], result_type("whole_power", x))
        return like_its_operand(node, y, x)
    fixed = as_constant(exponent)
    if fixed is not None and fixed.size == 1 and broadcast(x.shape, fixed.shape) == x.shape:
        value = float(fixed.item())
        if abs(value) <= MOST_POWER and (2 * value).is_integer():
            return node.lanes("power", [x], exponent=value)
    return node.lanes("any_power", [x, exponent])


def gelu(node: Node, x: Value) -> Value:
    is_tanh = node.choice("approximate", "none", "tanh") == "tanh"
    return node.lanes("gelu_tanh" if is_tanh else "gelu", [x])


def is_infinite(node: Node, x: Value) -> Value:
    signs = {sign: bool(node.get(f"detect_{sign}", 1)) for sign in ("positive", "negative")}
    return node.lanes("is_infinite", [x], np.bool_, **signs)


def cast(node: Node, x: Value) -> Value:
    return converted(node, x, ir.DataType(node.attributes["to"]).numpy())


def cast_like(node: Node, x: Value, like: Value) -> Value:
    return converted(node, x, like.dtype)


def converted(node: Node, x: Value, dtype: np.dtype[Any]) -> Value:
    if (array := as_constant(x)) is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(dtype)
    if dtype == np.float64:
        # float64 would hold any int32 exactly, so the integer's range is checked on the way.
        is_wide = x.dtype.name in ("int32", "int64")
        x, dtype = node.lanes("cast", [x], np.int32) if is_wide else x, FLOAT32
    if dtype == x.dtype:
        return x
    if dtype == np.bool_:
        return node.lanes("truth", [x], dtype)
    if dtype.name in FLOAT_TYPES:
        return node.lanes("cast", [x], dtype)
    if is_float(x):
        return node.lanes("truncate", [x], dtype)
    tensor = node.plain(x)
    if isinstance(tensor, GraphTensor) and {x.dtype.name, dtype.name} == {"int32", "int64"}:
        return replace(tensor, dtype=dtype)
    return node.lanes("cast", [tensor], dtype)
