"""Puts constant weights that are 2:4 sparse on the MMA unit's sparse path."""

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.ir import Array, Builder, GraphTensor, Layer, Matcher
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.gemm import Gemm
from weftcore.golden.mma import Sparse24
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import INSTRUCTION_BITS


def sparse_weights(matcher: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
    """That path sums twice the terms at a time, which may change a float's last bits."""
    config, graph = matcher.precision.config, matcher.graph
    if not (config and isinstance(layer, Gemm)) or layer.scaling:
        return None
    x, w, *bias = map(build.tensor, layer.inputs)
    weights, is_conv = graph.constants.get(w.name), isinstance(layer, Conv)
    has_zero_points = layer.input_zero or np.any(layer.weight_zero)
    if not isinstance(weights, np.ndarray) or has_zero_points:
        return None
    # A promoted chain must end with a tile.
    if layer.promote_every and layer.promote_every % (2 * config.mma_line_bytes):
        return None
    rows, axis = (weights, 1) if is_conv else (weights.swapaxes(-1, -2), -1)
    along_k = np.moveaxis(rows, axis, -1)
    if not (_is_sparse(along_k[..., :1, :]) and _is_sparse(along_k)):
        return None
    try:
        Engine.of(config, x.dtype, w.dtype, saturate=layer.saturate, sparse=True)
    except Error:
        return None
    # Those of a GPU's instruction, so that no bit depends on the size of the unit.
    terms = 2 * INSTRUCTION_BITS // 8 // x.dtype.itemsize
    # With fewer terms it saves no tile, and a convolution's taps would have to be gathered.
    if along_k.shape[-1] < terms or (is_conv and along_k.shape[-1] % terms):
        return None
    sparse = build.constant(f"{w.name} 2:4", Sparse24.prune(rows, axis), w.shape)
    return build.emit(layer, [x, sparse, *bias], graph.dtype(layer.output))


def _is_sparse(rows: Array) -> bool:
    counts = np.add.reduceat(rows != 0, np.arange(0, rows.shape[-1], 4), axis=-1, dtype=np.uint8)
    return bool(counts.max() <= 2)
