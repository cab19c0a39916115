"""A GEMM whose zero points are computed at run time, as dynamic quantization has it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Shape, TensorType
from weftcore.compiler.ir.ranges import Range
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.integers import Add
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Broadcast, Copy
from weftcore.compiler.ops.move.building import reshape
from weftcore.golden.operators.arguments import broadcast
from weftcore.golden.spec.formulas import Formula, Input, table
from weftcore.golden.spec.gpus import Gpu
from weftcore.golden.spec.window import Window


class DynamicGemm(Layer):
    """8-bit factors whose zero points are tensors, into exact int32 accumulators.

    Inputs: x, weights, the zero point of x, and that of the weights, each of its operand's type.
    The first has one element; the second has one, or is [output channels]. Either may be constant.
    With a `window` it is a convolution, and else a matmul.
    """

    operator = "dynamic_gemm"
    factors = 2

    window: Window | None = None
    groups: int = 1

    @property
    def gemm(self) -> Conv | MatMul:
        """x by the weights, with no zero points."""
        own: dict[str, Any] = {"name": self.name, "inputs": self.inputs[:2], "output": self.output}
        return Conv(**own, window=self.window, groups=self.groups) if self.window else MatMul(**own)

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        return self.gemm.result_shape(shapes)

    def evaluate(self, operands: list[Any], result: TensorType, gpu: Gpu | str | None) -> Array:
        x, w, x_zero, w_zero = operands
        zeros = {"input_zero": x_zero.item(), "weight_zero": w_zero.ravel().astype(np.int64)}
        return replace(self.gemm, **zeros).evaluate([x, w], result, gpu)

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        peak = self.accumulator_peak(graph, operands[0])
        return Range.around_zero(peak).wrapped(graph.dtype(self.output))

    def accumulator_peak(self, graph: Graph, x: Range) -> float:
        return 255 * 255 * self.gemm.depth(graph)

    def uses_float_lanes(self, graph: Graph) -> bool:
        return True

    def expand(self, build: Builder) -> GraphTensor | None:
        """(x - a)(w - b) = xw + (-a)w + x(-b) + (-a)(-b), where a and b fill tensors of their own.

        In a matmul one row of -a, and one column of -b, serve all the others.
        """
        gemm, (x, w, x_zero, w_zero) = self.gemm, map(build.tensor, self.inputs)
        channels = math.prod(w_zero.shape)
        if self.window:
            rows = _terms(build, x, x_zero, (1,), (1, *x.shape[1:]))
            columns = _terms(build, w, w_zero, (channels, 1, 1, 1), w.shape)
        else:
            rows = _terms(build, x, x_zero, (1,), (1, x.shape[-1]))
            columns = _terms(build, w, w_zero, (channels,), (w.shape[-2], channels))

        total = None
        for (a, input_zero), (b, weight_zero) in itertools.product(rows, columns):
            like = replace(gemm, input_zero=int(input_zero), weight_zero=weight_zero)
            like = replace(like, is_correction=(a, b) != (x, w))
            shape = gemm.result_shape([a.shape, b.shape])
            if total is None:
                total = build.emit(like, [a, b], np.int32)
            elif not self.window and broadcast(total.shape, shape) == shape:
                total = build.emit(like, [a, b, total], np.int32)
            else:
                total = build.emit(Add, [total, build.emit(like, [a, b], np.int32)])
        return total


def _terms(
    build: Builder, x: GraphTensor, zero: GraphTensor, zero_shape: Shape, filled: Shape
) -> list[tuple[GraphTensor, Array]]:
    """Operands with their constant zero points, which add up to x - `zero`.

    A zero point z of 8 bits negates exactly as the operand `top - z`, with the zero point `top`.
    """
    if (constant := build.graph.constants.get(zero.name)) is not None:
        return [(x, np.squeeze(constant).astype(np.int64))]
    top = -1 if x.dtype == np.int8 else 255
    flip = Formula("complement", 1, table.subtract(float(top), Input(0)))
    flipped = reshape(build, apply_formula(build, flip, [zero], x.dtype), zero_shape)
    spread = build.emit(Copy, [build.emit(Broadcast, [flipped], shape=filled)])
    return [(spread, np.array(top)), (x, np.array(0))]
