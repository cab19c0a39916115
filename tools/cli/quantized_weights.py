"""What `--weights` or a low `--precision` did, for the commands that print no run's report."""

from weftcore.compiler.ir import Graph


def print_quantized(graph: Graph) -> None:
    for work in graph.quantizing_work:
        print(f"The host {work}")
