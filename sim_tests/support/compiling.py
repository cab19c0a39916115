"""Graphs compiled with no device."""

from weftcore.compiler.backend.view import View
from weftcore.compiler.network import compile_graph
from weftcore.compiler.optimisations import enabled


def compiled(graph, config, without=(), **options):
    end = 1 << 16

    def allocate(nbytes):
        nonlocal end
        start, end = end, end + nbytes + -nbytes % 64
        return start

    views = {name: View.dense(0, graph.shape(name), graph.dtype(name)) for name in graph.inputs}
    inputs = {name: View.dense(allocate(x.nbytes), x.shape, x.dtype) for name, x in views.items()}
    return compile_graph(graph, config, inputs, allocate, enabled(without), **options)
