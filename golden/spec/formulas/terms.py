"""What a formula is made of. Terms compare by identity, so one that is used twice runs once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.commands import Element, Function, Operation
from weftcore.golden.spec.errors import Error

Shape = tuple[int, ...]
LANE_ELEMENTS = tuple(
    Element[name] for name in ("FP32", "FP16", "BF16", "E4M3", "E5M2", "INT8", "UINT8", "INT32")
)


@dataclass(frozen=True, eq=False)
class Input:
    """The tensor at this place among the formula's operands."""

    place: int


@dataclass(frozen=True, eq=False)
class Step:
    """One float command over operands that broadcast. Its result is rounded to `rounding`."""

    a: "Value"
    b: "Value" = 1.0
    c: "Value" = -0.0
    operation: Operation = Operation.MULTIPLY_ADD
    function: Function = Function.NONE
    low: float = -math.inf
    high: float = math.inf
    rounding: Element = Element.FP32


class ReduceOp(Enum):
    SUM = "sum"
    MAX = "max"
    MIN = "min"
    FIRST = "first"

    @property
    def operation(self) -> Operation:
        """What joins two halves, as `a` and `c`."""
        return Operation.MULTIPLY_ADD if self is ReduceOp.SUM else Operation[self.name]


@dataclass(frozen=True)
class Order:
    """The order of a sum, each addition of which is rounded to FP32.

    Element i joins partial sum i % `ways`, in rising order; without `ways`, each element is one.
    Each run of `neighbours` partial sums is then added from left to right. Last, while n > 1 are
    left, with h the largest power of two below n: x[:n - h] += x[h:n], and h are left.
    """

    ways: int | None = None
    neighbours: int = 1

    def __post_init__(self) -> None:
        for name in ("neighbours", *["ways"] * (self.ways is not None)):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, 1 << 31))

    def partials(self, length: int) -> int:
        return min(self.ways or length, length)

    def joins(self, length: int) -> list[tuple[slice, slice]]:
        """(low, high) for each x[low] += x[high] that comes before the halving."""
        count, run = self.partials(length), self.neighbours
        parts = [range(length)[start : start + count] for start in range(count, length, count or 1)]
        chain = [(slice(0, len(part)), slice(part.start, part.stop)) for part in parts]
        shifts = range(1, min(run, count))
        return chain + [(slice(0, count - k, run), slice(k, count, run)) for k in shifts]

    def left(self, length: int) -> slice:
        """Where the `joins` leave the sums that are then halved."""
        return slice(0, self.partials(length), self.neighbours)


@dataclass(frozen=True, eq=False)
class Reduce:
    """Reduces an axis, counted from the end, to a size of 1. FIRST is x[0].

    The order is part of a sum's definition. It makes no difference to the others.
    """

    a: "Term"
    how: ReduceOp
    axis: int = -1
    order: Order = Order()


@dataclass(frozen=True, eq=False)
class Subrange:
    """The elements at these places along an axis, counted from the end. It computes nothing."""

    a: "Term"
    places: range
    axis: int = -1

    def of(self, array: Any) -> Any:
        """That part of an array or a view."""
        part = slice(self.places.start, self.places.stop, self.places.step)
        return array[(..., part, *[slice(None)] * (-1 - self.axis))]


# The terms that need an axis of their operand whole.
Along: TypeAlias = Reduce | Subrange
Term: TypeAlias = Input | Step | Along
Value: TypeAlias = Term | float


def operands(term: Term) -> tuple[Term, ...]:
    """The terms that this one reads."""
    if isinstance(term, Step):
        return tuple(value for value in (term.a, term.b, term.c) if isinstance(value, Term))
    return (term.a,) if isinstance(term, Along) else ()


def in_order(results: Iterable[Term]) -> list[Term]:
    """Every term that the results depend on, once, and after those that it reads."""
    ordered: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in ordered:
            for operand in operands(term):
                visit(operand)
            ordered[term] = None

    for result in results:
        visit(result)
    return list(ordered)


def rewritten(results: Sequence[Term], change: Callable[[Term, Term], Value]) -> list[Any]:
    """`change` gets each term as it was and with its operands rewritten, and gives its stand-in."""
    new: dict[Term, Value] = {}
    for term in in_order(results):
        fields = {name: getattr(term, name, None) for name in ("a", "b", "c")}
        changed = {name: new[old] for name, old in fields.items() if isinstance(old, Term)}
        new[term] = change(term, replace(term, **changed))
    return [new[result] for result in results]


def substituted(results: Sequence[Term], values: Sequence[Value]) -> list[Any]:
    """The terms with these values for their inputs."""

    def change(_: Term, term: Term) -> Value:
        if isinstance(term, Along) and not isinstance(term.a, Term):
            return term.a
        return values[term.place] if isinstance(term, Input) else term

    return rewritten(results, change)


def shapes_of(results: Iterable[Term], inputs: Sequence[Shape]) -> dict[Term, Shape]:
    """The shape of every term, in order. All have as many axes as the input with the most."""
    ones, shapes = (1,) * max(map(len, inputs), default=0), {}
    for term in in_order(results):
        own = [inputs[term.place]] if isinstance(term, Input) else map(shapes.get, operands(term))
        shape = list(np.broadcast_shapes(ones, *own))  # pyright: ignore[reportArgumentType]
        if isinstance(term, Along):
            shape[term.axis] = len(term.places) if isinstance(term, Subrange) else 1
        shapes[term] = tuple(shape)
    return shapes


def element_for(dtype: Any) -> Element:
    """The rounding that a tensor of this type has had."""
    for element in LANE_ELEMENTS:
        if element.format.dtype == np.dtype(dtype):
            return element
    known = ", ".join(element.format.dtype.name for element in LANE_ELEMENTS)
    raise Error(f"the float lanes take {known}, not {np.dtype(dtype).name}")


def operand_rounding(dtype: Any) -> Element:
    """The rounding for a matmul's operand of this type."""
    return Element.TF32 if np.dtype(dtype) == np.float32 else element_for(dtype)


def halves(length: int) -> list[tuple[int, int]]:
    """(n, h) for each round of a `Reduce`."""
    lefts = [1 << power for power in reversed(range((length - 1).bit_length()))]
    return list(zip([length, *lefts], lefts, strict=False))


@dataclass(frozen=True, eq=False)
class Formula:
    """`result` as a function of `arity` tensors."""

    name: str
    arity: int
    result: Term

    @classmethod
    def of(cls, define: Callable[..., Term], arity: int, **constants: Any) -> "Formula":
        """`define(*tensors, **constants)`, under its name."""
        return cls(
            define.__name__.strip("_"), arity, define(*map(Input, range(arity)), **constants)
        )
