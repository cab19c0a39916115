"""What happens to a GEMM's accumulators: the bias, requantization, and any fused epilogue."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.loops import at_least, loops_over, merged
from weftcore.compiler.backend.kernel.matrix import NO_ZERO_POINTS
from weftcore.compiler.backend.kernel.vectors import channel_table
from weftcore.compiler.backend.lowering.contraction import COPY, Contraction
from weftcore.compiler.backend.lowering.epilogue import epilogue_of
from weftcore.compiler.backend.lowering.pooling import Pooling
from weftcore.compiler.backend.lowering.prologue import Prologue
from weftcore.compiler.backend.placement import Order, Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Array, Graph
from weftcore.compiler.ir.fused import Fused
from weftcore.compiler.ops.elementwise.integers import Add, Lut
from weftcore.compiler.ops.elementwise.lanes import composed
from weftcore.compiler.ops.gemm import Gemm
from weftcore.golden.mma.gemm import promotion_terms
from weftcore.golden.spec.commands import float_elements
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FP16, FP32
from weftcore.golden.spec.window import Window


@dataclass(frozen=True)
class GemmOutput:
    """The half of a `Contraction` that follows from a layer's result. `drained` has the views
    with the result's own axes, and `settings` the other fields.
    """

    engine: Engine
    drained: dict[str, View]
    settings: dict[str, Any]

    @classmethod
    def of(
        cls,
        config: Config,
        placement: Placement,
        layer: Gemm,
        fused: Fused | None,
        order: Order | None = None,
    ) -> Self:
        """It places the results, in this `order` unless their users need another."""
        graph, engine = placement.graph, layer.engine(config, placement.graph)
        _check_promotion(engine, layer.promote_every)
        _check_lanes(engine, graph, layer)
        targets = [placement.result(name, order) for name in (fused or layer).outputs]
        views, shape = {"output": targets[0]}, targets[0].shape
        constants = channel_constants(graph, engine, layer)
        channels = {name: placement.constant(values) for name, values in constants.items()}
        settings = {
            "input_zero": layer.input_zero,
            "weight_zero": int(np.ravel(layer.weight_zero)[0]),
            "requantize": layer.requantization,
            "promote_every": layer.promote_every,
        }

        if len(layer.inputs) > 2 and not layer.has_channel_bias(graph):
            addend = placement.view(layer.inputs[2])[(..., *[None] * (-1 - layer.channel_axis))]
            views["preload" if layer.preloads else "other"] = addend.broadcast_to(shape)
        for before, guest in pairwise((fused or layer).members):
            if isinstance(guest, Lut):
                settings["lut"] = placement.constant(guest.entries)
            elif isinstance(guest, Add):
                add = guest.starting_with(before.output)
                views["other"] = placement.view(add.inputs[1]).broadcast_to(shape)
                settings["scaled"] = add.scaled
        views |= channels
        if fused and not settings.keys() & {"lut", "scaled"}:
            (_, *names), results = composed(graph, fused)
            operands, dtype = list(map(placement.view, names)), graph.dtype(layer.output)
            settings["epilogue"], beside = epilogue_of(
                list(results.values()), operands, targets, dtype, has_bias="other" in views
            )
            views |= beside
        keys = settings["epilogue"].targets if "epilogue" in settings else ("output",)
        copies = zip(keys, map(placement.copy, (fused or layer).outputs), strict=True)
        views |= {COPY + key: copy for key, copy in copies if copy is not None}
        return cls(engine, views, settings)

    def into(self, target: View) -> Self:
        return replace(self, drained=self.drained | {"output": target})

    def pooled(self, pooling: Pooling, target: View) -> Self:
        drained, settings = self.drained | {"pooled": target}, self.settings | {"pooling": pooling}
        return replace(self, drained=drained, settings=settings)

    def contraction(
        self, views: dict[str, View], window: Window, prologue: Prologue | None = None
    ) -> Contraction:
        """`views` are x, the weights and its own, all with the axes that a contraction has."""
        # A prologue or a pooling must know each pixel's place in its image.
        if window == Window() and prologue is None and "pooled" not in views:
            views = _as_rows(views)
        drained = {name: views[name] for name in self.drained}
        return Contraction(
            self.engine,
            views["x"],
            views["weights"],
            drained,
            window,
            prologue=prologue,
            **self.settings,
        )


def channel_constants(graph: Graph, engine: Engine, layer: Gemm) -> dict[str, Array]:
    """The contraction's "table" and "zeros", where the channels need their own."""
    constants, requantize = {}, layer.requantization
    channels = graph.shape(layer.output)[layer.channel_axis]
    bias = _zero_point_bias(graph, engine, layer)
    if layer.has_channel_bias(graph):
        bias = bias + graph.constants[layer.inputs[2]].ravel()
    if np.any(bias) or (requantize is not None and requantize.scale.size > 1):
        constants["table"] = np.broadcast_to(channel_table(bias, requantize), channels)
    zeros = np.broadcast_to(layer.weight_zero, channels)
    if (zeros != zeros[0]).any():
        constants["zeros"] = zeros.astype(engine.mode.a.dtype)
    return constants


def _as_rows(views: dict[str, View]) -> dict[str, View]:
    """With a 1×1 window, pixels are only rows: tiles may run across image rows, and images."""
    pixels = {name: x for name, x in views.items() if x.ndim == 5 and name != "weights"}
    loops = at_least(3, merged(loops_over(list(pixels.values()), (1, 2, 3))), len(pixels))
    return views | {
        name: replace(
            view,
            shape=(view.shape[0], *(loop.trips for loop in loops), view.shape[4]),
            strides=(view.strides[0], *(loop.strides[number] for loop in loops), view.strides[4]),
        )
        for number, (name, view) in enumerate(pixels.items())
    }


def _zero_point_bias(graph: Graph, engine: Engine, layer: Gemm) -> NDArray[np.int64]:
    """The MMA unit has no zero points. With constant weights, the input's is only a bias."""
    if not (engine.on_mma and layer.input_zero):
        return np.zeros((), np.int64)
    weights = graph.constants.get(layer.inputs[1])
    if weights is None or (matrix := layer.as_matrix(weights)).ndim != 2:
        raise Error(NO_ZERO_POINTS)
    return -layer.input_zero * matrix.sum(0, np.int64)


def _check_lanes(engine: Engine, graph: Graph, layer: Gemm) -> None:
    """The float lanes read the bias and write the result."""
    if engine.mode.accumulator not in (FP32, FP16):
        return
    formats = [kind.format for kind in float_elements(engine.config)]
    known = dict.fromkeys(format.dtype.name for format in formats if format.is_float)
    for role, name in zip(
        ("the result", "the bias"), (layer.output, *layer.inputs[2:]), strict=False
    ):
        if (dtype := graph.types[name].dtype.name) not in known:
            raise Error(
                f"{role} is {dtype}, but the configuration {engine.config} converts only "
                f"{', '.join(known)}"
            )


def _check_promotion(engine: Engine, promote_every: int | None) -> None:
    if promote_every is None or engine.config.mma is None:
        return
    promotion_terms(engine.config.mma, engine.mode, promote_every)
    if engine.mode.sparse and promote_every % engine.vector_elements:
        raise Error(
            f"with sparsity, promote_every must be a multiple of {engine.vector_elements}, "
            f"as the configuration has rows = {engine.config.rows}"
        )
