"""Patterns over the layers that make a tensor, and the loop that rewrites a graph by rules.

A pattern is a name, which stands for any one tensor; a number, for a constant near it; a list of
alternatives; or a tuple of a layer's kind and the patterns of its inputs. `Called` names a part.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes

from weftcore.compiler.ir.builder import Builder, GraphTensor
from weftcore.compiler.ir.graph import Graph
from weftcore.compiler.ir.layer import Layer
from weftcore.compiler.ir.needs import Precision

Pattern = Any
Bindings = dict[str, str]

_COMMUTATIVE = ("add", "multiply")
# Constants are written with seven digits, or rounded to the model's type.
_TOLERANCE = 2.0**-21


@dataclass(frozen=True)
class Called:
    name: str
    pattern: Pattern


# A rule that applies emits layers, and gives the last one's result, which replaces the layer's.
Rule = Callable[["Matcher", Builder, Layer], GraphTensor | None]


def rewrite(graph: Graph, *rules: Rule, precision: Precision | None = None) -> None:
    """Try the rules on each layer in running order, until one applies. Unused layers go.

    A rule sees the earlier layers as they have been rewritten, and `uses` as they were before.
    """
    graph.drop_unused()
    root = Builder(graph)
    matcher, layers, graph.layers = Matcher(root, precision), graph.layers, []
    for layer in layers:
        place = len(graph.layers)
        build = root.named(layer.name, layer.output, float_type=graph.float_type(layer.output))
        build.add(layer)
        for rule in rules:
            better = rule(matcher, build, layer)
            if better is not None and better.shape == graph.shape(layer.output):
                build.add(replace(graph.layers.pop(), output=layer.output))
                graph.float_types[layer.output] = graph.float_type(better.name)
                del graph.layers[place]
                break
    graph.drop_unused()


class Matcher:
    """Looks back from a tensor, through the `makers` of a graph that is being rewritten."""

    def __init__(self, build: Builder, precision: Precision | None) -> None:
        self.precision = precision or Precision.of(None, None)
        self.graph, self.makers, self.uses = build.graph, build.makers, build.graph.uses()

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
            layer = self.makers.get(name)
            if layer and layer.kind == kind and len(layer.inputs) == len(operands):
                yield from self._all(operands, layer.inputs, bound)
                if kind in _COMMUTATIVE:
                    yield from self._all(operands, layer.inputs[::-1], bound)
        elif (value := self.number(name)) is not None:
            rounding = float(ml_dtypes.finfo(self.graph.float_type(name)).eps) / 2
            if math.isclose(value, pattern, rel_tol=max(rounding, _TOLERANCE)):
                yield bound

    def first(self, pattern: Pattern, name: str) -> Bindings | None:
        return next(self.matches(pattern, name), None)

    def number(self, name: str) -> float | None:
        """The value of a constant with one element."""
        return float(self.graph.constants[name].item()) if self.graph.is_number(name) else None

    def private_maker(self, name: str) -> Layer | None:
        """The layer that makes a tensor which has just one use, and so may be absorbed by it."""
        return self.makers.get(name) if self.uses[name] <= 1 else None

    def _all(
        self, patterns: Sequence[Pattern], names: Sequence[str], bound: Bindings
    ) -> Iterator[Bindings]:
        if not patterns:
            yield bound
            return
        for more in self.matches(patterns[0], names[0], bound):
            yield from self._all(patterns[1:], names[1:], more)
