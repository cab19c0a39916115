"""Joins the pooling of an 8-bit image to the convolution that makes it."""

from weftcore.compiler.backend.lowering.pooling import alike_windows
from weftcore.compiler.ir import Builder, Graph, GraphTensor, Layer, Matcher
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.conv.pooled import Pooled
from weftcore.compiler.ops.elementwise.integers import Add, Lut
from weftcore.compiler.ops.move import Concat
from weftcore.compiler.ops.pool import Pool
from weftcore.compiler.passes.sharding import least_cycles
from weftcore.golden.spec.config import Config


def before_concat(matcher: Matcher, build: Builder, pool: Layer) -> GraphTensor | None:
    """Channels are pooled apart, so each of the convolutions that make them can do its own."""

    def is_drained(name: str) -> bool:
        maker = matcher.makers.get(name)
        return is_drained(maker.inputs[0]) if isinstance(maker, Lut) else isinstance(maker, Conv)

    if not isinstance(pool, Pool) or not matcher.graph.holds_bytes(pool.inputs[0]):
        return None
    concat, dtype = matcher.private_maker(pool.inputs[0]), matcher.graph.dtype(pool.output)
    if not (
        isinstance(concat, Concat) and concat.axis == 1 and all(map(is_drained, concat.inputs))
    ):
        return None
    parts = [build.emit(pool, [build.tensor(name)], dtype) for name in concat.inputs]
    return build.named(concat.name, pool.output).emit(concat, parts)


def join(graph: Graph, config: Config, has_depthwise: bool) -> None:
    """A pair runs where its convolution did. Of several pools of one image, the first joins."""
    uses, kept = graph.uses(), set(graph.kept)
    convs = {x.output: x for x in graph.layers if _can_pool(config, graph, x, has_depthwise)}
    pairs: dict[Layer, Pooled] = {}
    for pool in (layer for layer in graph.layers if isinstance(layer, Pool)):
        conv = convs.get(name := pool.inputs[0])
        if conv is None or conv in pairs or not _reads_the_image(graph, pool):
            continue
        pair = Pooled.of(conv, pool, is_shared=uses[name] > 1 or name in kept)
        if config.cores == 1 or _splits_well(config, graph, pair):
            pairs[conv] = pair
    taken = {pair.pool for pair in pairs.values()}
    graph.layers = [pairs.get(layer, layer) for layer in graph.layers if layer not in taken]


def _can_pool(config: Config, graph: Graph, layer: Layer, has_depthwise: bool) -> bool:
    """The depthwise unit keeps the lanes busy itself."""
    conv, *epilogue = layer.members
    if not (isinstance(conv, Conv) and all(isinstance(x, Lut | Add) for x in epilogue)):
        return False
    are_bytes = conv.multiplies_bytes(graph) and graph.holds_bytes(layer.output)
    is_dense = conv.has_dense_constants(graph)
    is_on_lanes = has_depthwise and conv.is_depthwise(config, graph)
    return are_bytes and is_dense and not (conv.saturate or conv.preloads or is_on_lanes)


def _reads_the_image(graph: Graph, pool: Pool) -> bool:
    """Whether no window lies wholly in the padding."""
    sizes = zip(graph.shape(pool.inputs[0])[2:], graph.shape(pool.output)[2:], strict=True)
    return all(
        windows.taps
        for axis, (size, outputs) in enumerate(sizes)
        for windows in alike_windows(pool.window, axis, size, range(outputs))
    )


def _splits_well(config: Config, graph: Graph, pair: Pooled) -> bool:
    """The pair's shards overlap, and they may be fewer than those of the convolution alone."""
    together, *apart = (least_cycles(config, graph, x) for x in (pair, pair.conv, pair.pool))
    return not pair.is_shared and together < sum(apart)
