"""The passes, in their order.

`prepare_model` follows a model's import, and chooses its arithmetic: the golden operators run the
graph that it leaves. `optimise` starts every compilation and changes no bit: a tensor that keeps
its name keeps its value. Then `layout` and `in_place` decide how results lie in memory,
`pair_layers` joins the layers that run tile by tile together, `streaming`, `overlapping` and
`on_chip` divide the scratchpad, and `sharding` splits each layer over the cores.
"""

from collections.abc import Collection

from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ir.needs import Precision, quantized_formats
from weftcore.compiler.ir.patterns import Rule, rewrite
from weftcore.compiler.optimisations import Optimisation
from weftcore.compiler.passes import (
    casts,
    chaining,
    clips,
    fusion,
    luts,
    patterns,
    pooling,
    value_ranges,
)
from weftcore.compiler.passes.guards import Guard
from weftcore.compiler.passes.low_precision import quantize_gemms
from weftcore.compiler.passes.patterns import REWRITES
from weftcore.compiler.passes.patterns.attention import exact_attention
from weftcore.compiler.passes.precision import narrow
from weftcore.compiler.passes.weights import WeightQuantizer, has_float_weights
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error


def prepare_model(
    graph: Graph,
    precision: Precision,
    rewrites: Collection[Rule] = REWRITES,
    decisive: Collection[str] = (),
    quantizer: WeightQuantizer | None = None,
    *,
    is_exact: bool = False,
) -> tuple[list[Guard], list[tuple[Layer, str]]]:
    """Gives the guards in running order, and the layers that cannot be right, each with why.

    The `decisive` outputs are compared or cut outside the graph. If the graph `is_exact`, its
    layers already have the bits that are wanted, and only rewrites that keep those apply.
    """
    if quantizer and precision.low:
        raise Error(f"the precision {precision.low} quantizes the weights itself: give only one")
    if (quantizer and has_float_weights(graph)) or quantized_formats(graph):
        precision = precision.for_quantized_weights()
    if is_exact:
        rewrite(graph, exact_attention)
    else:
        patterns.apply(graph, precision, rewrites, decisive)
    rewrite(graph, clips.into_bounds)
    if quantizer:
        quantizer.apply(graph)
    quantize_gemms(graph, precision)
    in_fp16, overflows = narrow(graph, precision)
    in_range, inexact = value_ranges.guard_ranges(graph)
    guards = [
        guard
        for layer in graph.layers
        for guard in (*in_fp16.get(layer.output, ()), *in_range.get(layer.output, ()))
    ]
    graph.watched = list(dict.fromkeys(guard.tensor for guard in guards))
    luts.find(graph, precision.config, may_change_bits=not is_exact)
    if rewrites and not is_exact:
        patterns.find_sparsity(graph, precision, decisive)
    graph.drop_unused()
    return guards, overflows + inexact


def optimise(graph: Graph, config: Config, optimisations: Collection[Optimisation]) -> Graph:
    """A new graph, of layers that can all be lowered."""
    graph = graph.copy()
    rewrite(graph, lambda _, build, layer: layer.expand(build))
    if may_fuse := Optimisation.FUSED_ADD in optimisations:
        casts.narrow_early(graph)
        luts.move_to_drains(graph, config)
    if Optimisation.FUSED_POOL in optimisations:
        rewrite(graph, pooling.before_concat)
    if may_fuse:
        fusion.fuse(graph)
    return graph


def pair_layers(graph: Graph, config: Config, optimisations: Collection[Optimisation]) -> None:
    """A convolution takes the layer of the vector unit before it, or the pooling after it."""
    has_depthwise = Optimisation.DEPTHWISE in optimisations
    if Optimisation.CHAINED in optimisations:
        chaining.chain(graph, config, has_depthwise)
    if Optimisation.FUSED_POOL in optimisations:
        pooling.join(graph, config, has_depthwise)
