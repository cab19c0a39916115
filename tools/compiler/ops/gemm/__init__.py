"""What convolutions and matmuls share: both are a GEMM, and then its drain."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.ir import Array, Graph, Layer, Shape
from weftcore.compiler.ir.fused import FusionHead
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ir.ranges import SLACK, UNKNOWN, Range
from weftcore.compiler.ops.elementwise.integers import Add, Lut, of_channels
from weftcore.compiler.ops.elementwise.lanes import is_elementwise
from weftcore.golden.mma import BlockScaled, Sparse24
from weftcore.golden.operators.gemm_arithmetic import Arithmetic
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import Format
from weftcore.golden.spec.quantization import Requantization
from weftcore.golden.spec.timing import engine_timing


class Scaling(NamedTuple):
    """The block-scaled formats of a GEMM's factors, and the terms of each sum."""

    x: Format
    weights: Format
    terms: int


class Gemm(FusionHead):
    """Inputs: x, weights and, if there is one, a bias. `wc.golden.linear` has the arithmetic.

    Integer accumulators are int32, and wrap; `weight_zero` is one zero point, or one per output
    channel. Float ones take their bias in FP32, and are rounded once to the output's type. With
    `preloads`, the bias is preloaded into the accumulators instead, as the c of `matmul` is.

    Constant weights may be a `Sparse24`, which for a matmul is [..., n, k]. 4-bit operands must be
    constants. A layer that `is_correction` of another's zero points counts as no work.

    With `scaling`, both factors are uint8: the bytes of `BlockScaled.pack`. `depth` counts those.
    """

    factors = 2
    # Of the result, counted from the end.
    channel_axis: ClassVar[int]

    input_zero: int = 0
    weight_zero: NDArray[np.int64] = field(default_factory=lambda: np.zeros((), np.int64))
    requantization: Requantization | None = None
    preloads: bool = False
    saturate: bool = False
    promote_every: int | None = None
    is_correction: bool = False
    scaling: Scaling | None = None

    @abstractmethod
    def depth(self, graph: Graph) -> int:
        """k: the terms of each sum."""

    @abstractmethod
    def as_matrix(self, weights: Array) -> Array:
        """[..., k, output channels]."""

    def value_range(self, graph: Graph, operands: Sequence[Range]) -> Range:
        (x, w, *bias), dtype = operands, graph.dtype(self.output)
        if self.scaling:
            return UNKNOWN
        if self.requantization:
            return Range(self.requantization.low, self.requantization.high)
        if dtype.kind in "iu":
            return Range.around_zero(self.accumulator_peak(graph, x)).wrapped(dtype)
        peak = (self.depth(graph) * x.peak * w.peak + sum(b.peak for b in bias)) * SLACK
        is_finite = all(operand.is_finite for operand in operands)
        return Range.around_zero(peak).rounded(dtype) if is_finite else UNKNOWN

    def accumulator_peak(self, graph: Graph, x: Range) -> float:
        """The largest magnitude of integer accumulators, with the bias, before they wrap."""
        if (weights := graph.constants.get(self.inputs[1])) is None:
            columns = np.array(255 * self.depth(graph))
        else:
            centred = self.as_matrix(weights) - self.weight_zero.astype(np.int16)
            columns = abs(centred).sum(-2, keepdims=True)
        addend = sum(abs(graph.constants[name].astype(np.int64)) for name in self.inputs[2:])
        return float(np.max(x.shifted(-self.input_zero).peak * columns + addend))

    def scaled_formats(self) -> tuple[Format, ...]:
        return self.scaling[:2] if self.scaling else ()

    def engine(self, config: Config, graph: Graph) -> Engine:
        x, weights, *addend = map(graph.dtype, self.inputs)
        preloaded = addend[0] if addend and self.preloads else None
        sparse = isinstance(graph.constants.get(self.inputs[1]), Sparse24)
        names = [graph.label(name) for name in self.inputs[:2]]
        if self.scaling:
            return Engine.scaled(config, self.scaling.x, self.scaling.weights, names)
        return Engine.of(
            config, x, weights, preloaded, saturate=self.saturate, sparse=sparse, names=names
        )

    def macs(self, graph: Graph) -> int:
        terms = self.scaling.terms if self.scaling else self.depth(graph)
        return 0 if self.is_correction else terms * math.prod(graph.shape(self.output))

    def unpacked(self, operands: list[Any], axes: tuple[int, int]) -> list[Any]:
        """As the golden definitions take them. `axes` are the factors' k."""
        for side, format in enumerate(self.scaled_formats()):
            factor = BlockScaled.unpack(operands[side], format.name, axes[side])
            operands = [*operands[:side], factor, *operands[side + 1 :]]
        return operands

    def can_absorb(self, graph: Graph, epilogue: Sequence[Layer], guest: Layer) -> bool:
        """The drain does a table and then a residual add, or else formulas on the float lanes."""
        shape = graph.shape(self.output)
        if isinstance(guest, Lut):
            return guest.is_one_table and self.requantization is not None and not epilogue
        if not isinstance(guest, Add):
            return all(is_elementwise(graph, layer, shape) for layer in (*epilogue[:1], guest))
        # A bias that the table cannot hold takes the drain's one other operand.
        is_other_free = len(self.inputs) == 2 or self.has_channel_bias(graph)
        is_next = all(isinstance(layer, Lut) for layer in epilogue)
        is_scaled = self.requantization is not None and guest.scaled is not None
        return is_other_free and is_next and is_scaled and graph.shape(guest.output) == shape

    def along_channels(self, shape: Shape) -> Shape:
        """The shape of a bias or a gain, with its last axis lined up with the result's channels."""
        return *shape, *[1] * (-1 - self.channel_axis)

    def has_channel_bias(self, graph: Graph) -> bool:
        """Whether it adds a constant integer bias that varies along the channels alone."""
        bias = graph.constants.get(self.inputs[2]) if len(self.inputs) > 2 else None
        if bias is None or self.preloads or bias.dtype.kind != "i":
            return False
        return set(bias.shape[:-1]) <= {1}

    def arithmetic(self, dtype: np.dtype[Any]) -> Arithmetic:
        """As the golden definitions take it, for a result of `dtype`."""
        return Arithmetic(dtype, *(getattr(self, name) for name in Arithmetic._fields[1:]))

    def _engine_cycles(self, engine: Engine, graph: Graph, rows: int, outputs: int) -> float:
        """For one matrix."""
        tiles = -(-self.depth(graph) // engine.vector_elements) * -(-outputs // engine.columns)
        is_packed = isinstance(graph.constants.get(self.inputs[1]), QuantizedWeights)
        timing = engine_timing(engine.config, True, packed=True) if is_packed else engine.timing
        tile = timing.tile(rows, -(-outputs // engine.columns) if is_packed else 1)
        return max(tiles * tile, rows * outputs / engine.config.byte_lanes)

    def _with_channels(self, channels: range, **changes: Any) -> Self:
        if (zero := np.asarray(self.weight_zero)).size > 1:
            changes["weight_zero"] = zero[channels.start : channels.stop]
        if self.requantization is not None:
            changes["requantization"] = of_channels(self.requantization, channels)
        return replace(self, **changes)
