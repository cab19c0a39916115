"""Rewrites of float arithmetic. They see layers, so every exporter's spelling looks the same."""

from collections.abc import Collection

from weftcore.compiler.ir import Graph
from weftcore.compiler.ir.needs import Precision
from weftcore.compiler.ir.patterns import Rule, rewrite
from weftcore.compiler.passes.patterns import attention, biases, formulas, quotients
from weftcore.compiler.passes.patterns.gemm_ranges import matmul_in_fp32, scaled_weights
from weftcore.compiler.passes.patterns.sparsity import sparse_weights
from weftcore.golden.operators.lanes import is_float

# These save cycles, and may change a result's last bits. Each round sees the layers of the last.
_ROUNDS = (
    (formulas.activation, formulas.normalisation, formulas.affine, attention.attention),
    (biases.into_gemm,),
)
REWRITES: tuple[Rule, ...] = tuple(rule for rules in _ROUNDS for rule in rules)

# The last bit of an operand can change the whole result of these.
_DISCONTINUOUS = (
    *("equal", "less", "less_equal", "greater", "greater_equal", "arg_extreme"),
    *("floor", "ceil", "round", "truncate", "sign", "truth"),
)


def apply(
    graph: Graph, precision: Precision, rewrites: Collection[Rule], decisive: Collection[str]
) -> None:
    """The `rewrites` apply only where a result's last bit decides nothing."""
    graph.drop_unused()
    for rules in _ROUNDS:
        free = _floats(graph) - _decisive(graph, decisive)
        rewrite(
            graph, *(_on(free, rule) for rule in rules if rule in rewrites), precision=precision
        )
    floats = _floats(graph)
    # These keep a result from being wrong.
    rewrite(
        graph,
        _on(floats, quotients.constant_divisor),
        _on(floats & _decisive(graph, decisive), quotients.exact_quotient),
        _on(floats & _magnified(graph), matmul_in_fp32),
        _on(floats, scaled_weights),
        precision=precision,
    )


def find_sparsity(graph: Graph, precision: Precision, decisive: Collection[str]) -> None:
    """It comes last, when the weights have the engine's format. Integer sums stay exact."""
    if precision.config and precision.config.sparsity:
        free = graph.types.keys() - (_floats(graph) & _decisive(graph, decisive))
        rewrite(graph, _on(free, sparse_weights), precision=precision)


def _on(tensors: set[str], rule: Rule) -> Rule:
    return lambda matcher, build, layer: (
        rule(matcher, build, layer) if layer.output in tensors else None
    )


def _floats(graph: Graph) -> set[str]:
    return {name for name, kind in graph.types.items() if is_float(kind)}


def _decisive(graph: Graph, outputs: Collection[str]) -> set[str]:
    """The tensors that are later compared, cut or used as an index."""
    found = set(outputs)
    for layer in reversed(graph.layers):
        if layer.output in found or layer.kind in _DISCONTINUOUS:
            found.update(layer.inputs)
        elif layer.kind == "any_power":
            # A negative base needs a whole exponent.
            found.add(layer.inputs[1])
    return found


def _magnified(graph: Graph) -> set[str]:
    """The tensors that become angles or integers, with no GEMM on the way."""
    found: set[str] = set()
    for layer in reversed(graph.layers):
        passes_on = layer.output in found and not layer.factors
        if passes_on or layer.kind in ("sin", "cos", "truncate"):
            found.update(layer.inputs)
    return found
