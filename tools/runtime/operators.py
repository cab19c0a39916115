"""The operators of a device: each golden operator's checked call becomes a graph, and runs."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.ir import Builder, Graph
from weftcore.compiler.ir.builder import GraphTensor
from weftcore.compiler.ops.calls import build_call
from weftcore.golden.mma import BlockScaled, Sparse24
from weftcore.golden.operators import OperatorMethods
from weftcore.golden.operators.arguments import Operand
from weftcore.golden.operators.definition import Call
from weftcore.golden.operators.gemm_arithmetic import convolve, multiply_rows
from weftcore.golden.spec.arrays import host_array
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import is_packed
from weftcore.runtime.tensor import Tensor

Array = NDArray[Any] | Tensor

# The host packs these operands for the matrix engine, unless they are on the device already.
_PACKED: dict[object, tuple[str, ...]] = {convolve: ("w", "bias"), multiply_rows: ("bias",)}


class Operators(OperatorMethods[Array]):
    """Operands are device tensors, or arrays with `__array__` or DLPack, with any strides.

    The result is a device tensor if any operand is one.
    """

    config: Config

    @abstractmethod
    def _execute(self, graph: Graph, operands: dict[str, Array]) -> Array:
        """Run a graph that has one output, on the operands that its inputs name."""

    def _run_call(self, call: Call) -> Array:
        build = Builder()
        result = build_call(build, call, partial(_bind, build, _PACKED.get(call.definition, ())))
        graph, tensors = build.graph, [x for x in build.feeds.values() if isinstance(x, Tensor)]
        if 0 in result.shape:
            empty = np.empty(result.shape, result.dtype)
            return tensors[0].device.tensor(empty) if tensors else empty
        graph.outputs.append(result.name)
        graph.drop_unused()
        for name in sorted(graph.types):
            if 0 in graph.shape(name):
                raise Error(
                    f"{graph.label(name)} is empty, and the device runs no empty loops: "
                    "wc.golden has this operator for empty arrays"
                )
        return self._execute(graph, build.feeds)


def _bind(build: Builder, packed: tuple[str, ...], name: str, x: Operand) -> GraphTensor:
    """An input that the device reads in place, or a constant for the host to pack."""
    if isinstance(x, Sparse24 | BlockScaled):
        return build.constant(name, x)
    if isinstance(x, Tensor):
        feed = x._with(replace(x.view, dtype=np.dtype(np.uint8))) if x.dtype == bool else x
    else:
        feed = host_array(name, x)
        if name in packed or is_packed(x.dtype):
            return build.constant(name, feed)
        feed = feed.view(np.uint8) if x.dtype == bool else feed
    return build.input(name, feed.shape, feed.dtype, feed)
