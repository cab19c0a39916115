"""Patterns over the layers that make a tensor.

A pattern is a name, which stands for any one tensor; a number, for a constant near it; a list of
alternatives; or a tuple of a layer's kind and the patterns of its inputs. `Called` names a part.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from weftcore.graph.float_layers import Lanes
from weftcore.graph.layers import Layer
from weftcore.onnx_import.builder import Builder, Node
from weftcore.onnx_import.operators.lanes import Named
from weftcore.onnx_import.values import FLOAT32, Array, Tensor

Pattern = Any
Bindings = dict[str, str]

_COMMUTATIVE = ("add", "multiply")
# A float16 model's constants are this far from the true ones.
_TOLERANCE = 5e-4


@dataclass(frozen=True)
class Called:
    name: str
    pattern: Pattern


class Matcher:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.graph = builder, builder.graph
        self.uses = self.graph.uses()
        self._layers = list(self.graph.layers)

    def matches(
        self, pattern: Pattern, name: str, bound: Bindings | None = None
    ) -> Iterator[Bindings]:
        bound = bound or {}
        if isinstance(pattern, str):
            if bound.get(pattern, name) == name:
                yield {**bound, pattern: name}
        elif isinstance(pattern, Called):
            for named in self.matches(pattern.name, name, bound):
                yield from self.matches(pattern.pattern, name, named)
        elif isinstance(pattern, list):
            for alternative in pattern:
                yield from self.matches(alternative, name, bound)
        elif isinstance(pattern, tuple):
            kind, *operands = pattern
            layer = self.builder.makers.get(name)
            if layer and layer.kind == kind and len(layer.inputs) == len(operands):
                yield from self._all(operands, layer.inputs, bound)
                if kind in _COMMUTATIVE:
                    yield from self._all(operands, layer.inputs[::-1], bound)
        elif (value := self.number(name)) is not None and math.isclose(
            value, pattern, rel_tol=_TOLERANCE
        ):
            yield bound

    def first(self, pattern: Pattern, name: str) -> Bindings | None:
        return next(self.matches(pattern, name), None)

    def reaches(self, name: str, kinds: Collection[str]) -> bool:
        """Whether a layer of one of these kinds depends on the tensor."""
        after = {name}
        for layer in self._layers:
            if not after.isdisjoint(layer.inputs):
                if layer.kind in kinds:
                    return True
                after.add(layer.output)
        return False

    def number(self, name: str) -> float | None:
        """The value of a constant with one element."""
        array = self.graph.constants.get(name)
        return float(array.item()) if array is not None and array.size == 1 else None

    def constants(self, name: str) -> dict[str, Any]:
        """Those of the formula that makes a tensor."""
        layer = self.builder.makers[name]
        formula = layer.formula if isinstance(layer, Lanes) else None
        return formula.constants if isinstance(formula, Named) else {}

    def value(self, name: str) -> Tensor | Array:
        return self.graph.constants.get(name, self.builder.tensor(name))

    def shape(self, name: str) -> tuple[int, ...]:
        return self.graph.types[name].shape

    def _all(
        self, patterns: Sequence[Pattern], names: Sequence[str], bound: Bindings
    ) -> Iterator[Bindings]:
        if not patterns:
            yield bound
            return
        for more in self.matches(patterns[0], names[0], bound):
            yield from self._all(patterns[1:], names[1:], more)


# A rule that applies emits layers, and gives the tensor of the last, which replaces the layer.
Rule = Callable[[Matcher, Node, Layer], Tensor | None]


def rewrite(builder: Builder, rules: Sequence[Rule]) -> None:
    """Tries the rules on each layer that makes floats. What they replace stays, unused."""
    graph, matcher = builder.graph, Matcher(builder)
    layers, graph.layers = graph.layers, []
    for layer in layers:
        builder.add(layer)
        if graph.types[layer.output].dtype != FLOAT32:
            continue
        place = len(graph.layers) - 1
        for rule in rules:
            better = rule(matcher, Node(builder, layer.name, layer.output), layer)
            if better is not None and better.shape == matcher.shape(layer.output):
                builder.add(replace(graph.layers.pop(), output=layer.output))
                del graph.layers[place]
                break
