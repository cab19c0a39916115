"""Attention as its parts, for rows of scores or heads that are too long for the scratchpad."""

from dataclasses import replace

import numpy as np

from weftcore.compiler.backend.lowering.axes import at
from weftcore.compiler.backend.lowering.lanes import tiles
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder, GraphTensor, Layer
from weftcore.compiler.ops.attention.problem import Problem
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move.building import swap_last_axes
from weftcore.golden.spec.formulas import Formula


def attend(workspace: Workspace, placement: Placement, problem: Problem, layer: Layer) -> None:
    """The bits are the kernel's. A cache is read whole."""
    build = Builder(replace(placement.graph, layers=[]), layer.name, f"{layer.output} part")
    softmax = Formula("softmax", 1 + len(problem.masks), problem.softmax.weights)

    def given(view: View) -> GraphTensor:
        tensor = build.declare(build.output, view.shape, view.dtype)
        placement.views[tensor.name] = view
        return tensor

    for queries, keys in problem.blocks:
        own = (..., *at(queries), slice(None))
        k, v = (given(x[..., None, :keys, :]) for x in (problem.k, problem.v))
        dots = build.emit(MatMul, [given(problem.q[own]), swap_last_axes(build, k)], np.float32)
        masks = [given(mask[own][..., :keys]) for mask in problem.masks]
        weights, factors = apply_formula(build, softmax, [dots, *masks], v.dtype), [v]
        if problem.softmax.needs_total:
            factors.append(build.constant(build.output, np.ones((keys, 1), v.dtype)))
        sums = [build.emit(MatMul, [weights, factor], np.float32) for factor in factors]
        while build.graph.layers:
            build.graph.layers.pop(0).lower(workspace, placement)

        inputs, targets = [placement.view(x.name) for x in sums], [x[own] for x in problem.targets]
        tiles.compute(workspace, problem.results, inputs, targets, range(problem.q.ndim))
