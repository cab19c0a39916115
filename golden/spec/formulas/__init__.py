"""Operators of the float lanes, as data that the golden model evaluates and the compiler lowers.

`formula("leaky_relu", slope=0.1)` takes one from `table`. Its functions also compose:
`Formula("softsign", 1, table.divide(x, table.add(table.absolute(x), 1.0)))`, with `x = Input(0)`.
"""

import inspect
from collections.abc import Callable
from typing import Any

from weftcore.golden.spec.formulas import table
from weftcore.golden.spec.formulas.terms import (
    Along,
    Formula,
    Input,
    Order,
    Reduce,
    ReduceOp,
    Step,
    Subrange,
    Term,
    Value,
)

__all__ = [
    "FORMULAS",
    "Along",
    "Formula",
    "Input",
    "Order",
    "Reduce",
    "ReduceOp",
    "Step",
    "Subrange",
    "Term",
    "Value",
    "formula",
]

FORMULAS: dict[str, Callable[..., Term]] = {
    name.rstrip("_"): define
    for name, define in vars(table).items()
    if inspect.isfunction(define) and define.__module__ == table.__name__ and name[0] != "_"
}


def formula(name: str, arity: int | None = None, **constants: Any) -> Formula:
    """The formula of this name. `arity` says how many tensors it gets, where some are optional."""
    if arity is None:
        parameters = inspect.signature(FORMULAS[name]).parameters.values()
        arity = sum(p.kind == p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)
    return Formula.of(FORMULAS[name], arity, **constants)
