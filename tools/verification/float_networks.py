"""A strategy for graphs of float layers, in the patterns that the compiler joins and rewrites."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.compiler.ir import Builder, Graph, GraphTensor, Shape
from weftcore.compiler.ops.attention import Attention
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.dynamic_gemm import DynamicGemm
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Concat, Gather, Permute, Reshape, Slice
from weftcore.golden.operators.arguments import broadcast
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import FORMULAS, formula
from weftcore.golden.spec.window import Window
from weftcore.testbench.strategies import seeds
from weftcore.verification.float_calls import FloatDraws

_ALONG_ROWS = ("reduce_sum", "reduce_max", "reduce_min", "reduce_mean", "softmax", "layer_norm")
_NOT_ELEMENTWISE = ("attention", "dynamic", "power", "rms_norm", "round_to_tf32", *_ALONG_ROWS)
_ELEMENTWISE = [name for name in FORMULAS if not name.startswith(_NOT_ELEMENTWISE)]


@st.composite
def float_networks(
    draw: st.DrawFn, config: Config, max_side: int = 12, max_steps: int = 8
) -> tuple[Graph, dict[str, NDArray[Any]]]:
    """A graph and its inputs."""
    network = _Network(FloatDraws(draw, config, max_side))
    steps = [network.elementwise] * 4 + [network.along_rows, network.matmul] * 2
    steps += [network.attention, network.view, network.concat, network.gather, network.convolution]
    steps += [network.dynamic_gemm] * config.has_array
    for _ in range(draw(st.integers(2, max_steps))):
        x = network.draws.one_of(network.tensors[-1], network.tensors[-1], *network.tensors)
        network.tensors.append(network.draws.one_of(*steps)(x))
    graph, uses = network.build.graph, network.build.graph.uses()
    extra = [x for x in network.tensors[1:-1] if network.draws.one_of(False, False, True)]
    graph.outputs = [x.name for x in network.tensors[1:] if x in extra or not uses[x.name]]
    return graph, network.build.feeds


class _Network:
    """Each step takes a tensor with three axes, and returns another."""

    def __init__(self, draws: FloatDraws) -> None:
        self.draws, self.build = draws, Builder()
        self.tensors = [self._operand((draws.one_of(1, 2), draws.side(), draws.side()))]

    def elementwise(self, x: GraphTensor) -> GraphTensor:
        draws = self.draws
        chosen = formula(draws.one_of("add", "multiply", "gelu", "relu", *_ELEMENTWISE))
        fitting = [y for y in self.tensors if broadcast(y.shape, x.shape) == x.shape]
        others = [
            draws.one_of(None, *fitting) or self._operand(draws.broadcast_from(x.shape))
            for _ in range(chosen.arity - 1)
        ]
        inputs = draws.draw(st.permutations([x, *others]))
        dtype = draws.one_of(np.float32, draws.float_type(), draws.any_type())
        return apply_formula(self.build, chosen, inputs, dtype)

    def along_rows(self, x: GraphTensor) -> GraphTensor:
        name, axes = (
            self.draws.one_of(*_ALONG_ROWS),
            self.draws.one_of((-1,), (-1,), (-2,), (-2, -1)),
        )
        count = {"count": math.prod(x.shape[axis] for axis in axes)}
        chosen = formula(name, axes=axes, **count if name in ("reduce_mean", "layer_norm") else {})
        return apply_formula(self.build, chosen, [x], self.draws.float_type())

    def matmul(self, x: GraphTensor) -> GraphTensor:
        dtype, columns = self.draws.factor_type(), self.draws.side()
        inputs = [self._cast(x, dtype), self._operand((x.shape[-1], columns), dtype)]
        inputs += [self._operand((columns,), np.float32)] * self.draws.one_of(0, 1)
        return self.build.emit(MatMul, inputs, self.draws.float_type())

    def convolution(self, x: GraphTensor) -> GraphTensor:
        dtype, outputs = self.draws.factor_type(), 5
        image = self._cast(self._reshaped(x, (1, *x.shape)), dtype)
        inputs = [image, self._operand((outputs, x.shape[0], 3, 3), dtype)]
        inputs.append(self._operand((outputs,), np.float32))
        y = self.build.emit(Conv, inputs, np.float32, window=Window.of(3, padding=1))
        gate = self._operand(self.draws.broadcast_from(y.shape))
        return self._reshaped(apply_formula(self.build, "prelu", [y, gate]), y.shape[1:])

    def dynamic_gemm(self, x: GraphTensor) -> GraphTensor:
        draws, columns, axes = self.draws, self.draws.side(), (-3, -2, -1)
        scale = apply_formula(self.build, "dynamic_scale", [x], axes=axes)
        zero = apply_formula(self.build, "dynamic_zero", [x, scale], np.uint8, axes=axes)
        levels = apply_formula(self.build, "quantize", [x, scale, zero], np.uint8)
        dtype = draws.one_of(np.int8, np.uint8)
        w_zero = self._operand(draws.one_of((), (columns,)), dtype)
        if draws.one_of(False, True):
            window, w = None, self._operand((x.shape[-1], columns), dtype)
        else:
            window, levels = Window.of(3, padding=1), self._reshaped(levels, (1, *x.shape))
            w = self._operand((columns, x.shape[0], 3, 3), dtype)
        y = self.build.emit(DynamicGemm, [levels, w, zero, w_zero], np.int32, window=window)
        return self._reshaped(apply_formula(self.build, "dequantize", [y, scale]), y.shape[-3:])

    def attention(self, x: GraphTensor) -> GraphTensor:
        draws, dtype = self.draws, self.draws.factor_type()
        inputs = [self._cast(x, dtype) for _ in "qkv"]
        causal = {"causal": draws.one_of(False, True), "causal_offset": draws.one_of(0, -1, 2)}
        return self.build.emit(Attention, inputs, draws.float_type(), scale=0.3, **causal)

    def view(self, x: GraphTensor) -> GraphTensor:
        axes = tuple(self.draws.draw(st.permutations(range(3))))
        if self.draws.one_of(False, True):
            return self._reshaped(self.build.emit(Permute, [x], axes=axes), x.shape)
        key = tuple(slice(None, None, self.draws.one_of(1, 2, -1)) for _ in x.shape)
        return self.build.emit(Slice, [x], key=key)

    def concat(self, x: GraphTensor) -> GraphTensor:
        axis, other = self.draws.one_of(0, 1, 2), self._operand(x.shape, x.dtype)
        return self.build.emit(Concat, [x, other], axis=axis)

    def gather(self, x: GraphTensor) -> GraphTensor:
        axis, random = self.draws.one_of(0, 1, 2), np.random.default_rng(self.draws.draw(seeds()))
        indices = self._given(random.integers(-x.shape[axis], x.shape[axis], self.draws.side()))
        return self.build.emit(Gather, [x, indices], axis=axis)

    def _reshaped(self, x: GraphTensor, shape: Shape) -> GraphTensor:
        return self.build.emit(Reshape, [x], shape=shape)

    def _cast(self, x: GraphTensor, dtype: np.dtype[Any]) -> GraphTensor:
        return apply_formula(
            self.build, "round_to_tf32" if dtype == np.float32 else "cast", [x], dtype
        )

    def _operand(self, shape: Sequence[int], dtype: Any = None) -> GraphTensor:
        return self._given(self.draws.array(shape, dtype, "normal"))

    def _given(self, array: NDArray[Any]) -> GraphTensor:
        if self.build.feeds and self.draws.one_of(True, False):
            return self.build.constant("constant", array)
        return self.build.input("input", array.shape, array.dtype, array)
