"""The layers that need the float lanes."""

import math

from weftcore.compiler.lowering import attention, products
from weftcore.compiler.lowering.lanes import tiles
from weftcore.compiler.lowering.lanes.simplify import rounded
from weftcore.compiler.lowering.routes import without_repeats
from weftcore.compiler.lowering.workspace import Workspace
from weftcore.compiler.placement import Placement
from weftcore.compiler.rewrites.chains import Chain, alone
from weftcore.compiler.rewrites.expansions import attention_through_memory
from weftcore.compiler.rewrites.names import declare
from weftcore.golden.spec.commands import float_elements
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formulas import Input, Step
from weftcore.golden.spec.formulas.terms import element_for, in_order
from weftcore.graph.float_layers import Attention, DynamicProduct, Lanes
from weftcore.graph.graph import Graph
from weftcore.graph.layers import Layer, Product
from weftcore.graph.needs import needs_lanes


def check_lanes(config: Config, graph: Graph, layer: Layer) -> None:
    """Refuse a layer for which the configuration has no float lanes, or not its formats."""
    if not needs_lanes(graph, layer):
        return
    preset = "'full'" if isinstance(layer, DynamicProduct) else "'hopper', or 'full'"
    if not config.has_floats:
        raise Error(f"it needs float lanes, and {config} has none: take the preset {preset}")
    types = [graph.types[name] for name in (*layer.inputs, layer.output)]
    terms = in_order([layer.formula.result]) if isinstance(layer, Lanes) else []
    roundings = [term.rounding for term in terms if isinstance(term, Step)]
    for element in (*(element_for(kind.dtype) for kind in types), *roundings):
        if element not in float_elements(config):
            raise Error(f"{config} has no format {element.format}: take the preset {preset}")


def lower_chain(workspace: Workspace, placement: Placement, chain: Chain) -> None:
    if isinstance(chain.head, Product):
        products.multiply(workspace, placement, chain.head, chain)
    elif isinstance(chain.head, Attention):
        lower_attention(workspace, placement, chain.head, chain.results)
    else:
        _lower_lanes(workspace, placement, chain.operands, chain.results)


def lower_attention(
    workspace: Workspace,
    placement: Placement,
    layer: Attention,
    results: dict[str, Step] | None = None,
) -> None:
    """`results` are made from the layer's output, as their input 0, and take its place."""
    graph = placement.graph
    own = rounded(Input(0), element_for(graph.types[layer.output].dtype))
    written = results or {layer.output: own}
    targets = [placement.result(name) for name in written]
    problem = attention.Problem.of(placement, layer, list(written.values()), targets)
    if (plan := attention.plan(workspace.config, problem)) is not None:
        attention.attend(workspace, plan)
        return
    operands = {"q": problem.q, "k": problem.k.transpose(*range(problem.k.ndim - 2), -1, -2)}
    operands |= {"v": problem.v, **{f"mask {n}": mask for n, mask in enumerate(problem.masks)}}
    names = []
    for name, view in operands.items():
        names.append(declare(graph, f"{layer.output} {name}", view.shape, view.dtype))
        placement.views[names[-1]] = view
    for part in attention_through_memory(graph, layer, names):
        if isinstance(part, Lanes):
            lower_chain(workspace, placement, alone(graph, part))
        else:
            products.multiply(workspace, placement, part, None)
    if results:
        _lower_lanes(workspace, placement, (layer.output,), results)


def _lower_lanes(
    workspace: Workspace, placement: Placement, operands: tuple[str, ...], results: dict[str, Step]
) -> None:
    """The results lie as the largest operand does, unless their users need another order."""
    rank = len(placement.graph.types[next(iter(results))].shape)
    inputs = [placement.view(name) for name in operands]
    inputs = [view[(None,) * (rank - view.ndim)] for view in inputs]
    largest = max(inputs, key=lambda view: without_repeats(view).size, default=None)
    shapes = [placement.graph.types[name].shape for name in results]
    is_whole = largest and without_repeats(largest).size >= max(map(math.prod, shapes))
    order = largest.order if largest and is_whole else tuple(range(rank))
    targets = [placement.result(name, order) for name in results]
    tiles.compute(workspace, placement.temporary, list(results.values()), inputs, targets, order)
