"""The sizes that an exported program leaves open, and their values for one set of inputs."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch

from weftcore.compiler.ir import TensorType
from weftcore.frontend.boundary import Expected
from weftcore.frontend.pytorch.exporting import explained
from weftcore.frontend.pytorch.tensors import dtype_of
from weftcore.golden.spec.errors import Error


def expected_of(declared: torch.Tensor) -> Expected:
    sizes = map(_expression, declared.shape)
    return Expected(dtype_of(declared), tuple(int(n) if n.is_number else str(n) for n in sizes))


class Sizes:
    """`ranges` has the values that the program allows for each of its symbols."""

    def __init__(self, ranges: Mapping[Any, Any]) -> None:
        self._ranges = ranges
        self._values: dict[Any, Any] = {}

    def note(self, declared: Any, value: Any) -> None:
        """Learn from a number, or from the shape of a tensor, that PyTorch declared so."""
        if isinstance(declared, torch.Tensor):
            for size, own in zip(declared.shape, value.shape, strict=True):
                self.note(size, own)
        elif isinstance(declared, torch.SymInt):
            self._solve(_expression(declared), value)

    def type_of(self, declared: torch.Tensor) -> TensorType:
        shape = [self.known(size) for size in declared.shape]
        if not all(isinstance(size, int) for size in shape):
            raise Error("the shape of its result depends on the values of a tensor")
        return TensorType(tuple(shape), dtype_of(declared))

    def known(self, size: int | torch.SymInt) -> Any:
        if isinstance(size, int):
            return size
        value = _expression(size).subs(self._values)
        return int(value) if value.is_number else value

    def _solve(self, size: sympy.Expr, value: int) -> None:
        rest = size.subs(self._values)
        if len(rest.free_symbols) == 1:
            (symbol,) = rest.free_symbols
            with explained(f"the program's size {size} cannot be solved, so export fixed sizes"):
                for root in sympy.solve(rest - value, symbol):
                    self._values[symbol] = root
        allowed = self._ranges.get(size)
        # PyTorch traces an open size as if it were at least 2, and runs the program for 1 too.
        least = 0 if allowed is None or allowed.lower <= 2 else allowed.lower
        is_outside = allowed is not None and not least <= value <= allowed.upper
        if is_outside or (len(rest.free_symbols) < 2 and size.subs(self._values) != value):
            bounds = f", from {allowed.lower} to {allowed.upper}" if allowed else ""
            raise Error(f"a size of {value} does not fit the program's {size}{bounds}")


def _expression(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
