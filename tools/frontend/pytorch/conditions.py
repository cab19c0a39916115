"""What an exported program assumes of its open sizes, such as that one is even.

The trace took one side of each such branch, and is wrong for sizes on the other. PyTorch keeps
these guards as Python source. Here they are interpreted, as a file's text is never executed.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from torch.export import ExportedProgram

from weftcore.frontend.pytorch.exporting import explained
from weftcore.golden.spec.errors import Error

# The key in a graph module's `meta` for the guards of a file, which PyTorch does not get.
SAVED_CONDITIONS = "weftcore_conditions"

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: math.pow},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.USub: operator.neg, ast.Not: operator.not_},
    **{ast.And: all, ast.Or: any},
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"max": max, "min": min, "abs": abs, "round": round, "torch.sym_float": float},
    **{"math.floor": math.floor, "math.ceil": math.ceil, "math.trunc": math.trunc},
    **{"torch.sym_max": max, "torch.sym_min": min, "torch._sym_sqrt": math.sqrt},
}


def check_conditions(program: ExportedProgram, arguments: Mapping[str, Any]) -> None:
    """`arguments` has every array and number that `forward` takes, in the program's order."""
    for code in (*program._guards_code, *program.graph_module.meta.get(SAVED_CONDITIONS, ())):
        # Where a tensor lies in memory does not change its values.
        if ".stride()" in code or ".storage_offset()" in code:
            continue
        with explained(f"its condition {code!r:.200} cannot be checked, so export fixed sizes"):
            holds = _value(ast.parse(code, mode="eval").body, arguments)
        if not holds:
            raise Error(
                f"it was exported for sizes with {code!r:.200}, and these inputs have others"
            )


def _value(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    def value(part: ast.expr) -> Any:
        return _value(part, arguments)

    match node:
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
            return _OPERATORS[type(kind)](value(left), value(right))
        case ast.UnaryOp(kind, operand):
            return _OPERATORS[type(kind)](value(operand))
        case ast.BoolOp(kind, operands):
            return _OPERATORS[type(kind)](map(value, operands))
        case ast.IfExp(test, chosen, other):
            return value(chosen if value(test) else other)
        case ast.Call(function, operands):
            return _FUNCTIONS[ast.unparse(function)](*map(value, operands))
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
            return _argument(tensor, arguments).shape[axis]
        case _:
            return int(_argument(node, arguments))


def _argument(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    """The one that is written as `L['x'][0].field`."""
    first, *rest = _keys(node)
    if first == "flat_args":
        return list(arguments.values())[int(rest[0])]
    # As it is named if `first` is an ordinary parameter, `*args`, or `**kwargs`.
    names = ".".join([first, *rest]), f"{first}_{'.'.join(rest)}", ".".join(rest)
    return arguments[next(filter(arguments.__contains__, names), names[0])]


def _keys(node: ast.expr) -> list[str]:
    match node:
        case ast.Name("L"):
            return []
        case ast.Subscript(whole, ast.Constant(key)) | ast.Attribute(whole, key):
            return [*_keys(whole), str(key)]
        case _:
            raise ValueError(f"{ast.unparse(node)!r} is no argument")
