"""One error for all that keeps an imported graph from running."""

from collections.abc import Mapping, Sequence

from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ir.needs import Needs, fitting_config
from weftcore.frontend.boundary import Refusal
from weftcore.golden.spec.config import Config


def refuse(
    graph: Graph,
    config: Config | None,
    operators: Mapping[str, str],
    problems: Sequence[tuple[str, str, str]],
    wrong: Sequence[tuple[Layer, str]],
    outputs: Mapping[str, str],
) -> None:
    """`problems` has the name, the operator and the reason of each node that has no layers.

    `wrong` has the layers that cannot be right, and `outputs` what is wrong with each of those.
    """

    def line(name: str, reason: str) -> str:
        return f"node {name!r} ({operators.get(name, 'input or output')}): {reason}"

    lines = [f"node {name!r} ({operator}): {reason}" for name, operator, reason in problems]
    lines += [line(layer.name, reason) for layer, reason in wrong]
    lines += [f"output {name!r}: {reason}" for name, reason in outputs.items()]
    lines = ["this cannot run on the device:", *(f"  {text}" for text in lines)] if lines else []

    reasons = ((x.name, config and Needs.of(graph, x).unmet(config)) for x in graph.layers)
    unmet = {name: reason for name, reason in reasons if reason}
    if unmet:
        preset = str(fitting_config(graph)).partition(" ")[0]
        lines.append(
            f"the configuration {config} cannot run these nodes; use the preset {preset!r}:"
        )
        lines += [f"  {line(name, reason)}" for name, reason in unmet.items()]
    if lines:
        nodes = unmet | {layer.name: reason for layer, reason in wrong}
        nodes |= {name: reason for name, _, reason in problems}
        raise Refusal("\n".join(lines), nodes, outputs)
