"""A strategy for chains of float convolutions, as the compiler keeps them on chip or pairs them."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.compiler.ir import Builder, Graph, GraphTensor
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.elementwise.lanes import apply_formula
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import formula
from weftcore.golden.spec.window import Window
from weftcore.verification import constants
from weftcore.verification.float_calls import FloatDraws


@st.composite
def float_cnns(
    draw: st.DrawFn, config: Config, max_side: int = 12
) -> tuple[Graph, dict[str, NDArray[Any]]]:
    """A graph and its inputs. Some of its tensors are watched, as for FP16's range checks."""
    network = _Network(draws := FloatDraws(draw, config, max_side))
    graph, x = network.build.graph, network.images[0]
    steps = [network.pointwise, network.pointwise, network.depthwise, network.dense]
    block = [network.pointwise, network.depthwise, network.pointwise]
    for step in draw(st.just(block) | st.lists(st.sampled_from(steps), min_size=1, max_size=4)):
        x = network.activated(step(network.narrowed(x)))
    graph.outputs.append(x.name)
    made = [layer.output for layer in graph.layers]
    graph.watched = [x for x in network.operands if x in made and draws.one_of(False, True)]
    return graph, network.build.feeds


class _Network:
    """Each step takes an image, and returns another."""

    def __init__(self, draws: FloatDraws) -> None:
        self.draws, self.build, self.dtype = draws, Builder(), draws.factor_type()
        shape = draws.one_of(1, 1, 2), self._channels(), draws.side(), draws.side()
        x = draws.array(shape, self.dtype, "normal", "normal", "specials", "tiny", "huge")
        self.images, self.operands = [self.build.input("x", shape, x.dtype, x)], list[str]()

    def narrowed(self, x: GraphTensor) -> GraphTensor:
        if x.dtype != self.dtype:
            x = apply_formula(self.build, "cast", [x], self.dtype)
        self.operands.append(x.name)
        return x

    def pointwise(self, x: GraphTensor) -> GraphTensor:
        return self._conv(x, self._channels(), Window())

    def dense(self, x: GraphTensor) -> GraphTensor:
        return self._conv(x, self._channels(), self._window(x, 3))

    def depthwise(self, x: GraphTensor) -> GraphTensor:
        multiplier, side = self.draws.one_of(1, 1, 1, 1, 3, 16), self.draws.one_of(3, 5, 9)
        return self._conv(x, x.shape[1] * multiplier, self._window(x, side), groups=x.shape[1])

    def activated(self, x: GraphTensor) -> GraphTensor:
        draws = self.draws
        clip = formula("clip", low=draws.one_of(0.0, -0.3), high=draws.one_of(6.0, 0.7))
        if activation := draws.one_of(None, clip, clip, "relu", "silu"):
            x = apply_formula(self.build, activation, [x], x.dtype)
        if residual := draws.one_of(None, *(y for y in self.images if y.shape == x.shape)):
            x = apply_formula(self.build, "add", [x, residual], x.dtype)
        self.images.append(x)
        return x

    def _channels(self) -> int:
        """Often whole activation vectors, which an image on chip needs."""
        vector = self.draws.config.mma_line_bytes // self.dtype.itemsize
        return self.draws.one_of(vector, vector, 2 * vector, 3, self.draws.side())

    def _window(self, x: GraphTensor, side: int) -> Window:
        same = st.just(Window.of(side, padding=side // 2))
        return self.draws.draw(same | constants.windows(x.shape[2:], side))

    def _conv(self, x: GraphTensor, outputs: int, window: Window, groups: int = 1) -> GraphTensor:
        draws, build = self.draws, self.build
        shape = outputs, x.shape[1] // groups, *window.kernel
        w = draws.array(shape, self.dtype, "normal")
        is_given = draws.one_of(False, False, False, True)
        inputs = [x, build.input("w", shape, w.dtype, w) if is_given else build.constant("w", w)]
        if draws.one_of(True, False):
            inputs.append(build.constant("bias", draws.array((outputs,), np.float32, "normal")))
        dtype = draws.one_of(np.float32, self.dtype)
        return build.emit(Conv, inputs, dtype, window=window, groups=groups)
