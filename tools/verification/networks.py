"""A strategy for small networks, in which the compiler chooses layouts and fuses layers."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.integers import Add, Lut, Multiply, Requantize
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Concat, Copy, Interleave, Permute, Reshape, Resize, Slice
from weftcore.compiler.ops.pool import AveragePool, MaxPool
from weftcore.golden.operators.arguments import broadcast
from weftcore.golden.operators.moves import phases
from weftcore.golden.spec.commands import LUT_ENTRIES
from weftcore.golden.spec.window import NO_PADDING, Window
from weftcore.testbench.strategies import tensors
from weftcore.verification import constants
from weftcore.verification.calls import operands
from weftcore.verification.constants import BYTES, requantizations, values_of
from weftcore.verification.results import Arrays


@st.composite
def networks(
    draw: st.DrawFn, max_side: int, max_layers: int = 6, *, activation_unit: bool = True
) -> tuple[Graph, Arrays]:
    """A graph and its inputs. Every tensor has four axes of bytes, so any layer can follow."""
    shape = [draw(st.integers(1, most)) for most in (2, max_side, max_side, max_side)]
    x = draw(operands(BYTES, shape))
    network = _Network(draw, max_side, x)
    graph, (latest,) = network.build.graph, network.tensors
    steps = [network.conv, network.residual, network.matmul, network.attention, network.pool]
    steps += [network.add, network.requantize, network.permute, network.reshape, network.copy]
    steps += [network.concat, network.interleave, network.upsample]
    steps += [network.lut, network.activated, network.multiply] * activation_unit
    for _ in range(draw(st.integers(2, max_layers))):
        source = latest if draw(st.integers(0, 3)) < 3 else draw(st.sampled_from(network.tensors))
        latest = steps[draw(st.integers(0, len(steps) - 1))](source)
    uses, results = graph.uses(), [layer.output for layer in graph.layers]
    also = draw(st.none() | st.sampled_from(results))
    graph.outputs += [name for name in results if not uses[name] or name == also]
    return graph, network.build.feeds


@st.composite
def depthwise_networks(
    draw: st.DrawFn, max_side: int, *, activation_unit: bool = True
) -> tuple[Graph, Arrays]:
    """A depthwise layer, with any of what an inverted block has around it."""
    shape = [draw(st.integers(1, most)) for most in (2, max_side, max_side, max_side)]
    network = _Network(draw, max_side, draw(operands(BYTES, shape)))
    graph, (x,) = network.build.graph, network.tensors
    if draw(st.booleans()):
        x = network.pointwise(x)
    y = network.depthwise(x)
    fitting = [network.add] * (y.shape == x.shape)
    for step in (*[network.lut] * activation_unit, *fitting, *[network.multiply] * activation_unit):
        y = step(y) if draw(st.integers(0, 2)) == 2 else y
    if draw(st.integers(0, 3)) < 3:
        y = network.pointwise(y)
    graph.outputs.append(y.name)
    return graph, network.build.feeds


@st.composite
def pooled_networks(
    draw: st.DrawFn, max_side: int, *, activation_unit: bool = True
) -> tuple[Graph, Arrays]:
    """A convolution and its pooling, on one image that may take several tiles or on many small
    ones. A join may lie between them, and either result may be read by further layers.
    """
    sides = (2, 2 * max_side) if draw(st.booleans()) else (max_side, 5)
    shape = [draw(st.integers(1, most)) for most in (sides[0], max_side, sides[1], sides[1])]
    network = _Network(draw, max_side, draw(operands(BYTES, shape)))
    graph, (x,) = network.build.graph, network.tensors
    if draw(st.booleans()):
        x = network.pointwise(x)
    steps = [network.conv, network.conv, network.residual, *[network.activated] * activation_unit]
    y = steps[draw(st.integers(0, len(steps) - 1))](x)
    y = network.concat(y) if draw(st.integers(0, 3)) == 3 else y
    usual = [(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2)]
    fitting = [Window.of(*own) for own in usual if own[0] <= min(y.shape[2:]) + 2 * own[2]]
    z = network.pool(y, draw(st.sampled_from(fitting) | constants.windows(y.shape[2:])))
    graph.outputs.append((network.residual(z) if draw(st.booleans()) else z).name)
    if draw(st.integers(0, 3)) == 3:
        other_user = draw(st.sampled_from([None, network.pool, network.conv]))
        graph.outputs.append((other_user(y) if other_user else y).name)
    return graph, network.build.feeds


class _Network:
    """Each step adds layers after the tensor `x`, and returns their result."""

    def __init__(self, draw: st.DrawFn, max_side: int, x: Array) -> None:
        self._draw, self._sides, self.build = draw, st.integers(1, max_side), Builder()
        self.tensors = [self.build.input("x", x.shape, x.dtype, x)]

    def conv(
        self, x: GraphTensor, filters: int | None = None, window: Window | None = None
    ) -> GraphTensor:
        _, channels, *size = x.shape
        window = window or self._draw(constants.windows(size, 3))
        filters = filters or self._draw(self._sides)
        groups = self._draw(st.sampled_from([1, math.gcd(channels, filters)]))
        w = self._draw(tensors(BYTES, (filters, channels // groups, *window.kernel)))
        return self._gemm(Conv, x, w, w[0].size, filters, window=window, groups=groups)

    def pointwise(self, x: GraphTensor) -> GraphTensor:
        filters = self._draw(self._sides)
        w = self._draw(tensors(BYTES, (filters, x.shape[1], 1, 1)))
        return self._gemm(Conv, x, w, x.shape[1], filters, window=Window())

    def depthwise(self, x: GraphTensor) -> GraphTensor:
        """Its weights may be an input of the graph."""
        (_, channels, *size), side = x.shape, self._draw(st.sampled_from([3, 5, 13]))
        same = st.just(Window.of(side, padding=side // 2))
        window = self._draw(constants.windows(size, side) | same)
        filters = channels * self._draw(st.sampled_from([1, 1, 1, 2, 3, 19]))
        w = self._draw(tensors(BYTES, (filters, 1, *window.kernel)))
        weights = self.build.input("w", w.shape, w.dtype, w) if self._draw(st.booleans()) else w
        return self._gemm(Conv, x, weights, w[0].size, filters, window=window, groups=channels)

    def residual(self, x: GraphTensor) -> GraphTensor:
        if self._draw(st.booleans()):
            return self.add(self.matmul(x, x.shape[-1]), x)
        return self.add(self.conv(x, x.shape[1], Window.of(3, padding=1)), x)

    def matmul(self, x: GraphTensor, columns: int | None = None) -> GraphTensor:
        w = self._draw(tensors(BYTES, (x.shape[-1], columns or self._draw(self._sides))))
        return self._gemm(MatMul, x, w, *w.shape)

    def attention(self, x: GraphTensor) -> GraphTensor:
        """Both factors are results."""
        keys = self._layer(Permute, [x], axes=(0, 1, 3, 2))
        return self._gemm(MatMul, x, keys, *keys.shape[2:])

    def pool(self, x: GraphTensor, window: Window | None = None) -> GraphTensor:
        window = window or self._draw(constants.windows(list(x.shape[2:]), 3))
        if self._draw(st.booleans()):
            return self._layer(MaxPool, [x], window=window)
        counted = self._draw(st.sampled_from([NO_PADDING, window.padding]))
        return self._requantized(AveragePool, [x], 1.0, 1, window=window, counted_padding=counted)

    def add(self, x: GraphTensor, other: GraphTensor | None = None) -> GraphTensor:
        fitting = [y for y in self.tensors if broadcast(y.shape, x.shape) == x.shape]
        inputs = self._draw(st.permutations([x, other or self._draw(st.sampled_from(fitting))]))
        scaled = self._draw(constants.scaled_adds(*(y.dtype for y in inputs)))
        return self._layer(Add, inputs, scaled.dtype, scaled=scaled)

    def requantize(self, x: GraphTensor) -> GraphTensor:
        axis = self._draw(st.integers(-4, 3))
        return self._requantized(Requantize, [x], 0.5, x.shape[axis], axis=axis)

    def lut(self, x: GraphTensor) -> GraphTensor:
        tables = self._draw(st.sampled_from([(), (), (), (x.shape[1], 1, 1)]))
        entries = self._draw(tensors(BYTES, (*tables, LUT_ENTRIES)))
        return self._layer(Lut, [x], entries.dtype, entries=entries)

    def activated(self, x: GraphTensor) -> GraphTensor:
        """A table in a drain, perhaps ahead of a residual add."""
        y = self.lut(self.conv(x, x.shape[1], Window.of(3, padding=1)))
        return self.add(y, x) if self._draw(st.booleans()) else y

    def multiply(self, x: GraphTensor) -> GraphTensor:
        """By a gate that lacks any of the axes."""
        key = tuple(slice(self._draw(st.sampled_from([None, 1]))) for _ in x.shape)
        inputs = self._draw(st.permutations([x, self.requantize(self._layer(Slice, [x], key=key))]))
        zeros = tuple(self._draw(values_of(y.dtype)) for y in inputs)
        how = self._draw(requantizations(constants.product_scale(1), 1, BYTES))
        return self._layer(Multiply, inputs, how.dtype, zero_points=zeros, requantization=how)

    def concat(self, x: GraphTensor) -> GraphTensor:
        """Its parts may have other users, come twice, or be joins themselves."""
        self.conv(x, x.shape[1], Window.of(1))
        alike = [y for y in self.tensors if (y.shape, y.dtype) == (x.shape, x.dtype)]
        parts = self._draw(st.permutations([x, self._draw(st.sampled_from(alike[::-1]))]))
        return self._layer(Concat, parts, axis=self._draw(st.sampled_from([1, 1, 0, 2, 3])))

    def interleave(self, x: GraphTensor) -> GraphTensor:
        """As a transposed convolution does, with a rescaling after it."""
        steps = 1, 1, *(self._draw(st.integers(1, min(size, 2))) for size in x.shape[2:])
        first = self.conv(self._layer(Slice, [x], key=phases(steps)[0]), window=Window.of(1))
        conv = self.build.makers[first.name]
        operands = list(map(self.build.tensor, conv.inputs[1:]))
        others = [
            self.build.emit(conv, [self._layer(Slice, [x], key=key), *operands], first.dtype)
            for key in phases(steps)[1:]
        ]
        return self.requantize(self._layer(Interleave, [first, *others], steps=steps))

    def upsample(self, x: GraphTensor) -> GraphTensor:
        repeats = 1, 1, *(self._draw(st.integers(1, 2)) for _ in range(2))
        picks = (
            np.arange(size).repeat(n).tolist() for size, n in zip(x.shape, repeats, strict=True)
        )
        return self.requantize(self._layer(Resize, [x], picks=tuple(map(tuple, picks))))

    def permute(self, x: GraphTensor) -> GraphTensor:
        return self._layer(Permute, [x], axes=tuple(self._draw(st.permutations(range(4)))))

    def reshape(self, x: GraphTensor) -> GraphTensor:
        return self._layer(Reshape, [x], shape=tuple(self._draw(st.permutations(x.shape))))

    def copy(self, x: GraphTensor) -> GraphTensor:
        return self._layer(Copy, [x])

    def _gemm(
        self,
        kind: type[Gemm],
        x: GraphTensor,
        w: GraphTensor | Array,
        depth: int,
        width: int,
        **fields: Any,
    ) -> GraphTensor:
        bias = (
            [self._draw(tensors(np.int32, [width], bits=14))] if self._draw(st.booleans()) else []
        )
        zero = np.asarray(self._draw(constants.zero_points(w.dtype, width)), np.int64)
        scale = constants.product_scale(depth)
        return self._requantized(kind, [x, w, *bias], scale, width, weight_zero=zero, **fields)

    def _requantized(
        self, kind: type[Layer], inputs: list[Any], scale: float, channels: int, **fields: Any
    ) -> GraphTensor:
        fields["requantization"] = self._draw(requantizations(scale, channels, BYTES))
        fields["input_zero"] = self._draw(values_of(inputs[0].dtype))
        return self._layer(kind, inputs, fields["requantization"].dtype, **fields)

    def _layer(
        self, kind: type[Layer], inputs: Any, dtype: Any = None, **fields: Any
    ) -> GraphTensor:
        self.tensors.append(self.build.emit(kind, inputs, dtype, **fields))
        return self.tensors[-1]
