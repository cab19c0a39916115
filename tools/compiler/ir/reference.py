"""A graph's results by the golden operators: what the device must equal in every bit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.ir.graph import Graph, TensorType
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.errors import naming
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.gpus import Gpu


def evaluate(
    graph: Graph, inputs: Mapping[str, NDArray[Any]], gpu: Gpu | str | None = None
) -> dict[str, NDArray[Any]]:
    """Every tensor by its name: the inputs, the constants and each layer's output.

    Float matmuls are those of `gpu`.
    """
    values = dict(graph.constants)
    for name in graph.inputs:
        if name not in inputs:
            raise Error(f"the input {name!r} is missing")
        values[name] = _checked(f"the input {name!r}", inputs[name], graph.types[name])
    for layer in graph.layers:
        operands, declared = [values[name] for name in layer.inputs], graph.types[layer.output]
        for place, operand in enumerate(operands):
            if isinstance(operand, QuantizedWeights) and place != layer.quantized_input:
                operands[place] = np.asarray(operand)
        with naming(f"layer {layer.name!r} ({layer.kind})"):
            result = layer.evaluate(operands, declared, gpu)
            values[layer.output] = _checked("its output", result, declared)
    return values


def _checked(what: str, value: NDArray[Any], declared: TensorType) -> NDArray[Any]:
    array, dtype = np.asarray(value), np.dtype(declared.dtype)
    if array.shape != tuple(declared.shape) or array.dtype.name != dtype.name:
        raise Error(
            f"{what} is {array.dtype.name} of shape {array.shape}, but the graph "
            f"declares {dtype.name} of shape {declared.shape}"
        )
    return array.astype(dtype, copy=False)
