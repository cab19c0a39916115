"""What the host does to constant operands before they go to memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.ir import Graph
from weftcore.golden.mma import Sparse24
from weftcore.golden.mma.packing import pack
from weftcore.golden.spec.errors import Error


def host_operand(graph: Graph, name: str) -> Any:
    if name not in graph.constants:
        raise Error("the host packs 4-bit operands, two to a byte: pass numpy arrays, not tensors")
    return graph.constants[name]


def packed_weights(engine: Engine, operand: NDArray[Any] | Sparse24) -> NDArray[Any]:
    """[..., k] as the engine reads it."""
    if isinstance(operand, Sparse24):
        return engine.pack(operand)
    return pack_nibbles(operand, axis=-1) if engine.packs_nibbles else operand


def pack_nibbles(values: NDArray[Any], axis: int) -> NDArray[Any]:
    """Two neighbours along `axis` in each byte, the first in its low half. The type stays."""
    patterns = np.moveaxis(values.view(np.uint8) & 0xF, axis, -1)
    return np.moveaxis(pack(patterns, 4), -1, axis).view(values.dtype)


def join_groups(weights: NDArray[Any], zeros: NDArray[Any], count: int) -> NDArray[Any]:
    """[g, o, kh, kw, c] with each `count` groups as one, so that narrow groups share the array.

    Where an output meets another group's channels, its weight is its zero point, `zeros[g, o]`.
    """
    if count == 1:
        return weights
    groups, outputs, down, across, channels = weights.shape
    shape = groups // count, count, outputs, down, across
    joined = np.empty((*shape, count, channels), weights.dtype)
    joined[...] = zeros.astype(weights.dtype).reshape(*shape[:3], 1, 1, 1, 1)
    own = weights.reshape(*shape, channels)
    for member in range(count):
        joined[:, member, :, :, :, member] = own[:, member]
    return joined.reshape(groups // count, count * outputs, down, across, count * channels)
