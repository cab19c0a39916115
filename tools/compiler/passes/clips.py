"""A layer that only clips becomes the bounds of the one before, if nothing else reads that."""

from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.ir import Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ops.elementwise.integers import Add, Requantize
from weftcore.compiler.ops.gemm import Gemm
from weftcore.compiler.ops.pool import AveragePool
from weftcore.golden.spec.quantization import Requantization, ScaledAdd


def into_bounds(matcher: Matcher, build: Builder, clip: Layer) -> GraphTensor | None:
    if not isinstance(clip, Requantize):
        return None
    step, dtype = clip.requantization, matcher.graph.dtype(clip.inputs[0])
    if step.zero_point != clip.input_zero or step.dtype != dtype or np.any(step.scale != 1):
        return None

    def bounded(old: Requantization | ScaledAdd) -> Any:
        low, high = (min(max(end, step.low), step.high) for end in (old.low, old.high))
        return replace(old, low=low, high=high)

    layer = matcher.private_maker(clip.inputs[0])
    if isinstance(layer, Gemm | Requantize | AveragePool) and layer.requantization:
        layer = replace(layer, requantization=bounded(layer.requantization))
    elif isinstance(layer, Add) and layer.scaled:
        layer = replace(layer, scaled=bounded(layer.scaled))
    else:
        return None
    return build.named(layer.name, clip.output).emit(
        layer, [*map(build.tensor, layer.inputs)], dtype
    )
