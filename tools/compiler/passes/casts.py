"""Keeps tensors narrow in memory: casts move towards a tensor's maker, or into its readers."""

from collections import defaultdict

from weftcore.compiler.ir import Builder, Graph, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.graph import FLOAT32
from weftcore.compiler.ir.patterns import rewrite
from weftcore.compiler.ops.elementwise.lanes import Lanes
from weftcore.compiler.ops.move import Broadcast, Concat, Copy, Permute, Reshape, Resize, Slice

_MOVES = (Permute, Reshape, Copy, Broadcast, Concat, Resize, Slice)


def narrow_early(graph: Graph) -> None:
    """A move whose result is only ever cast, in one way, moves the cast values instead.

    Equal casts of one tensor become one.
    """
    early = _early_casts(graph)
    made: dict[tuple[str, object], GraphTensor] = {}

    def narrow(_: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
        if kind := _kind(graph, layer):
            first = made.setdefault((layer.inputs[0], kind), build.tensor(layer.output))
            if first.name != layer.output:
                return build.emit(Reshape, [first], shape=first.shape)
        elif cast := early.get(layer.output):
            kind, dtype = _kind(graph, cast), graph.dtype(cast.output)
            for name in layer.inputs:
                if (name, kind) not in made:
                    casting = build.named(cast.name, f"{name} as {dtype.name}")
                    made[name, kind] = casting.emit(cast, [build.tensor(name)], dtype)
            # The wide move goes once its casts have found this one.
            moving = build.named(layer.name, f"{layer.output} as {dtype.name}")
            made[layer.output, kind] = moving.emit(layer, [made[x, kind] for x in layer.inputs])
        return None

    rewrite(graph, narrow)


def read_narrow(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """The lanes widen what they read, so they need no cast of 16-bit floats to float32."""
    if not isinstance(layer, Lanes):
        return None
    graph, sources = matcher.graph, []
    for name in layer.inputs:
        found = matcher.first(("cast", "x"), name) if graph.dtype(name) == FLOAT32 else None
        is_widened = found and graph.dtype(found["x"]).name in ("float16", "bfloat16")
        sources.append(found["x"] if found and is_widened else name)
    if tuple(sources) == layer.inputs:
        return None
    return build.emit(layer, list(map(build.tensor, sources)), graph.dtype(layer.output))


def _kind(graph: Graph, layer: Layer) -> object:
    """What tells one cast from another; None for other layers, and for a cast that widens."""
    if not isinstance(layer, Lanes) or layer.formula.name not in ("cast", "round_to_tf32"):
        return None
    source, result = graph.types[layer.inputs[0]], graph.types[layer.output]
    is_narrowing = result.dtype.itemsize <= source.dtype.itemsize
    return (layer.formula.name, result.dtype) if is_narrowing else None


def _early_casts(graph: Graph) -> dict[str, Lanes]:
    """For the output of each move that can be narrow, the cast that makes it so."""
    # A slice qualifies only if nothing needs its source wide: a small one would cast too much.
    wide_slices: set[str] = set()
    while True:
        wanted: dict[str, list[Lanes | None]] = defaultdict(list)
        wanted.update({name: [None] for name in graph.kept})
        early: dict[str, Lanes] = {}
        for layer in reversed(graph.layers):
            cast = layer if isinstance(layer, Lanes) and _kind(graph, layer) else None
            if isinstance(layer, _MOVES) and layer.output not in wide_slices:
                cast = _only_cast(graph, wanted[layer.output])
                early |= {layer.output: cast} if cast else {}
            for name in layer.inputs:
                wanted[name].append(cast)
        wasteful = {
            layer.output
            for layer in graph.layers
            if isinstance(layer, Slice) and layer.output in early
            if not _only_cast(graph, wanted[layer.inputs[0]])
        }
        if not wasteful:
            return early
        wide_slices |= wasteful


def _only_cast(graph: Graph, casts: list[Lanes | None]) -> Lanes | None:
    kinds = {cast and _kind(graph, cast) for cast in casts}
    return casts[0] if len(kinds) == 1 else None
