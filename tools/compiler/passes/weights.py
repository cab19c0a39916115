"""Quantizes a float model's matrices, and widens those that the device cannot keep packed."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import ml_dtypes
import numpy as np

from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Matcher
from weftcore.compiler.ir.patterns import rewrite
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.ops.move import Gather
from weftcore.errors import naming
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import BF16, FP16, FP32, INT4, INT8, Format

BLOCK = 32
NOT_A_MATMUL = "weight_formats serves only matmuls and look-ups, with scales for each output or row"
# A block's largest magnitude is tried at each of these levels. A level beyond the format's
# clips it, for finer steps among the others.
_LEVELS = {INT4: (7.0, 7.5, 8.0, 8.5, 9.0), INT8: (127.0,)}
_FLOATS = {format.dtype: format for format in (FP16, BF16, FP32)}
_CHUNK_BLOCKS = 2048


class WeightQuantizer:
    """Gives each block of 32 weights one 16-bit scale, and no zero point.

    It remembers the matrices that it has seen, so graphs with equal weights share the result.
    """

    def __init__(self, weights: str) -> None:
        formats = {format.name: format for format in _LEVELS}
        if not isinstance(weights, str) or weights.lower() not in formats:
            raise Error(f"weights must be {' or '.join(formats)}, not {weights!r}")
        self.format = formats[weights.lower()]
        self._known = defaultdict[Hashable, list[tuple[Array, QuantizedWeights]]](list)

    def apply(self, graph: Graph) -> None:
        """To the constant matrices of matmuls, and to the tables of look-ups that equal one."""
        # By identity, as a matrix that several matmuls share is quantized once.
        sizes: dict[int, int] = {}

        def matmul(_: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
            if (matrix := _float_weights(graph, layer)) is None:
                return None
            if (weights := self._find(matrix.T)) is None:
                with naming(layer.name):
                    weights = quantize(matrix.T, self.format)
                self._known[_outline(matrix.T)].append((matrix.T, weights))
            sizes[id(weights)] = matrix.size
            return _with_constant(build, layer, 1, weights.T)

        def look_up(_: Matcher, build: Builder, layer: Layer) -> GraphTensor | None:
            is_rows = isinstance(layer, Gather) and layer.axis == 0
            table = _matrix(graph, layer.inputs[0]) if is_rows else None
            weights = None if table is None else self._find(table)
            return weights and _with_constant(build, layer, 0, weights)

        rewrite(graph, matmul)
        rewrite(graph, look_up)
        graph.quantized[self.format.name] = sum(sizes.values())

    def _find(self, matrix: Array) -> QuantizedWeights | None:
        for known, weights in self._known[_outline(matrix)]:
            is_same = known.__array_interface__ == matrix.__array_interface__
            if is_same or np.array_equal(known, matrix):
                return weights
        return None


def has_float_weights(graph: Graph) -> bool:
    """Whether a `WeightQuantizer` would change it."""
    return any(_float_weights(graph, layer) is not None for layer in graph.layers)


def quantize(matrix: Array, format: Format) -> QuantizedWeights:
    """[n, k]. The scales are FP16, or BF16 for a matrix beyond its range."""
    n, k = matrix.shape
    blocks, limits = -(-k // BLOCK), ml_dtypes.iinfo(format.dtype)
    step = -(-_CHUNK_BLOCKS // blocks)
    parts = [slice(start, start + step) for start in range(0, n, step)]
    peak = np.max([abs(matrix[part].astype(np.float32)).max() for part in parts])
    if not np.isfinite(peak):
        raise Error(f"its weights must be finite to become {format.name}, and one is {peak}")
    # The scales of blocks far below the peak should be normal numbers too.
    is_in_range = 2.0**-12 <= peak / limits.max <= 2.0**15
    values = np.empty((n, k), np.uint8)
    scales = np.empty((n, blocks), FP16.dtype if is_in_range else BF16.dtype)
    for part in parts:
        floats = np.pad(matrix[part].astype(np.float32), ((0, 0), (0, -k % BLOCK)))
        # With a block in each column, its sums are sums of whole rows.
        columns = np.ascontiguousarray(floats.reshape(-1, BLOCK).T)
        own = _best_scales(columns, format).astype(scales.dtype)
        integers = _nearest(columns / _nonzero(own.astype(np.float32)), limits).astype(np.int8)
        patterns = integers.view(np.uint8).T & (1 << format.bits) - 1
        values[part], scales[part] = (
            patterns.reshape(len(floats), -1)[:, :k],
            own.reshape(-1, blocks),
        )
    return QuantizedWeights(values.view(format.dtype), scales, np.zeros((), format.dtype), BLOCK)


def _best_scales(columns: Array, format: Format) -> Array:
    """For each column, the least-squares scale of the level with the least squared error.

    The largest magnitude becomes negative, as that side has one integer more.
    """
    low, high = columns.min(0), columns.max(0)
    extreme = np.where(high > -low, -high, -low)
    unit, limits = columns / _nonzero(extreme), ml_dtypes.iinfo(format.dtype)
    best, most = np.zeros_like(extreme), np.zeros_like(extreme)
    for level in _LEVELS[format]:
        integers = _nearest(unit * np.float32(level), limits)
        overlap = np.einsum("ij,ij->j", unit, integers)
        scale = overlap / _nonzero(np.einsum("ij,ij->j", integers, integers))
        explained = scale * overlap
        best, most = np.where(explained > most, scale, best), np.maximum(explained, most)
    return best * extreme


def _nearest(steps: Array, limits: Any) -> Array:
    return np.clip(np.rint(steps, out=steps), int(limits.min), int(limits.max), out=steps)


def _nonzero(divisors: Array) -> Array:
    return np.where(divisors == 0, np.float32(1), divisors)


def _float_weights(graph: Graph, layer: Layer) -> Array | None:
    matrix = _matrix(graph, layer.inputs[1]) if isinstance(layer, MatMul) else None
    return None if matrix is None or len(matrix) < BLOCK else matrix


def _matrix(graph: Graph, name: str) -> Array | None:
    array = graph.constants.get(name)
    if isinstance(array, np.ndarray) and array.ndim == 2 and array.dtype in _FLOATS:
        return array
    return None


def _outline(matrix: Array) -> Hashable:
    return matrix.shape, matrix[0].astype(np.float32).tobytes()


def _with_constant(
    build: Builder, layer: Layer, place: int, weights: QuantizedWeights
) -> GraphTensor:
    operands = [*map(build.tensor, layer.inputs)]
    name, dtype = f"{operands[place].name} {weights.format.name}", operands[place].dtype
    operands[place] = build.constant(name, weights.rounded(_FLOATS[dtype]))
    return build.emit(layer, operands, build.graph.dtype(layer.output))


def widen(graph: Graph, config: Config) -> None:
    """Makes floats of the quantized weights that cannot stay packed."""
    obstacles: dict[str, str] = {}
    for layer in graph.layers:
        for place, name in enumerate(layer.inputs):
            if isinstance(weights := graph.constants.get(name), QuantizedWeights) and (
                obstacle := _obstacle(config, layer, place, weights)
            ):
                obstacles[name] = obstacle
    for name, obstacle in obstacles.items():
        graph.constants[name] = np.asarray(graph.constants[name])
        graph.widened[obstacle] += graph.constants[name].size


def _obstacle(config: Config, layer: Layer, place: int, weights: QuantizedWeights) -> str | None:
    if (family := weights.format.family) not in config.weight_formats:
        return f"the configuration's weight_formats lacks {family}; the preset 'llm' has it"
    if weights.block % config.rows and weights.block < weights.values.shape[1]:
        return f"weight_formats takes blocks of a multiple of {config.rows}, not {weights.block}"
    if isinstance(layer, Gather) and layer.axis == place == 0 and not weights.is_transposed:
        is_read = _FLOATS[weights.scales.dtype].name in (FP32.name, *config.formats)
        return None if is_read else "weight_formats needs the format of their scales for a look-up"
    if not (isinstance(layer, MatMul) and place == 1 and weights.is_transposed):
        return NOT_A_MATMUL
    if set(weights.roundings) - {FP32} not in ({FP16}, {BF16}) or layer.promote_every:
        return "weight_formats serves only plain matmuls in one precision, fp16 or bf16"
    return None
