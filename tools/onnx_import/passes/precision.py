"""Rounds the operands of float products to the format in which the matrix engine takes them."""

from dataclasses import replace

import numpy as np

from weftcore.golden.floats import from_fp32
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import BF16, FP16, TF32, Format
from weftcore.graph.float_layers import Attention
from weftcore.graph.layers import Layer, Product
from weftcore.onnx_import.builder import Builder, Node
from weftcore.onnx_import.operators.lanes import lanes
from weftcore.onnx_import.values import is_float

PRECISIONS = {format.name: format for format in (FP16, BF16, TF32)}


def precision_format(precision: str) -> Format:
    if not isinstance(precision, str) or precision.lower() not in PRECISIONS:
        raise Error(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    return PRECISIONS[precision.lower()]


def narrow(builder: Builder, format: Format) -> list[tuple[Layer, str]]:
    """Gives the layers whose weights the format cannot hold, each with the reason."""
    graph, problems = builder.graph, []
    layers, graph.layers = graph.layers, []
    narrowed: dict[str, str] = {}

    def rounded(layer: Layer, name: str) -> str:
        if name in graph.constants:
            array = graph.constants[name]
            weights = from_fp32(array, format)
            if (lost := np.isinf(weights) & np.isfinite(array)).any():
                reason = (
                    f"{array[lost].flat[0]:g} is beyond {format.name}: use precision bf16 or tf32"
                )
                problems.append((layer, f"its weight {reason}"))
            return builder.constant(f"{name} {format.name}", weights)
        x, node = builder.tensor(name), Node(builder, layer.name, f"{name} {format.name}")
        if format != TF32 and x.dtype == format.dtype:
            return name
        return lanes(node, "round_to_tf32" if format == TF32 else "cast", [x], format.dtype).name

    for layer in layers:
        count = 3 if isinstance(layer, Attention) else 2 * isinstance(layer, Product)
        if count and is_float(builder.tensor(layer.inputs[0])):
            for name in layer.inputs[:count]:
                if name not in narrowed:
                    narrowed[name] = rounded(layer, name)
            operands = [narrowed[name] for name in layer.inputs[:count]]
            layer = replace(layer, inputs=(*operands, *layer.inputs[count:]))
        builder.add(layer)
    return problems
