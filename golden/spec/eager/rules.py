"""The rule of each ATen operator, with the types and shapes for which it holds."""

import inspect
import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from weftcore.golden.spec.eager import formulas
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Formula, Term, cuda, table
from weftcore.golden.spec.formulas.terms import Shape, element_for


@dataclass(frozen=True)
class ReferenceSystem:
    """Where the rules were measured. `profile` names that GPU's tensor core."""

    gpu: str
    profile: str
    pytorch: str
    cuda: str

    def __str__(self) -> str:
        return f"PyTorch {self.pytorch} with CUDA {self.cuda} on an {self.gpu}"


MEASURED = ReferenceSystem(gpu="H100 80GB HBM3", profile="hopper", pytorch="2.11", cuda="13.0")
FLOATS = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Rows:
    """Tensors with one of `counts` elements along the last axis, and one of `rows` such rows."""

    counts: Container[int]
    rows: Container[int] = range(1, 2**31)


@dataclass(frozen=True)
class OperatorRule:
    """`define` is a formula, which holds for results of these `types`.

    A rule along the last axis holds only for `shapes`. The formula is given the keywords `count`
    and `rows`, as in `Rows`, and `rounding`, the result's `Element`, if it has them.
    """

    define: Callable[..., Term]
    types: tuple[str, ...] = FLOATS
    shapes: tuple[Rows, ...] | None = None


RULES = {
    "to": OperatorRule(table.cast),
    "neg": OperatorRule(table.negate),
    "relu": OperatorRule(table.relu),
    "add": OperatorRule(table.add),
    "sub": OperatorRule(table.subtract),
    "mul": OperatorRule(table.multiply),
    "div": OperatorRule(formulas.div),
    "div_by_number": OperatorRule(formulas.div_by_number),
    "pow_2": OperatorRule(formulas.square),
    "pow_3": OperatorRule(formulas.cube),
    "outer": OperatorRule(formulas.outer_product, ("float32",)),
    "rsqrt": OperatorRule(cuda.rsqrt),
    "exp": OperatorRule(cuda.exp),
    "silu": OperatorRule(formulas.silu),
    "sigmoid": OperatorRule(formulas.sigmoid),
    "tanh": OperatorRule(cuda.tanh),
    "erf": OperatorRule(cuda.erf),
    "gelu": OperatorRule(formulas.gelu),
    "gelu_tanh": OperatorRule(formulas.gelu_tanh),
    "sin": OperatorRule(cuda.sin),
    "cos": OperatorRule(cuda.cos),
    "layer_norm": OperatorRule(formulas.layer_norm, shapes=(Rows(range(4, 8193, 4)),)),
    "softmax": OperatorRule(formulas.softmax, shapes=(Rows(range(1, 2049)),)),
    "mean": OperatorRule(
        formulas.mean, ("float32",), (Rows(range(1, 128)), Rows(range(128, 4097, 4)))
    ),
}


def formula_for(name: str, shapes: Sequence[Shape], dtype: DTypeLike, **constants: Any) -> Formula:
    """The rule for operands of these shapes and a result of `dtype`. It refuses all others."""
    if name not in RULES:
        raise no_rule(name)
    rule, dtype = RULES[name], np.dtype(dtype)
    if dtype.name not in rule.types:
        raise no_rule(f"{name} in {dtype.name}", f"it has one in {' and '.join(rule.types)}")
    *others, count = shapes[0] or (1,)
    rows = math.prod(others)
    if rule.shapes and not any(count in x.counts and rows in x.rows for x in rule.shapes):
        raise no_rule(f"{name} over {count:,} elements, in {rows:,} row{'s' * (rows != 1)}")
    known = {"count": count, "rows": rows, "rounding": element_for(dtype)}
    wanted = inspect.getfullargspec(rule.define).kwonlyargs
    constants |= {key: value for key, value in known.items() if key in wanted}
    return Formula.of(rule.define, len(shapes), **constants)


def no_rule(what: str, why: str = "") -> Error:
    return Error(f"match_gpu has no rule for {what}{why and ': '}{why}")
