"""The one problem that convolutions and matmuls both are."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.kernel.packed import PackedLayout
from weftcore.compiler.backend.lowering.epilogue import Epilogue
from weftcore.compiler.backend.lowering.patches import Patch, Reach, Terms
from weftcore.compiler.backend.lowering.pooling import PooledResult, Pooling
from weftcore.compiler.backend.lowering.prologue import Prologue
from weftcore.compiler.backend.tiling import Tile
from weftcore.compiler.backend.view import View
from weftcore.golden.spec.quantization import Requantization, ScaledAdd
from weftcore.golden.spec.reduction_order import CHANNEL_GROUP
from weftcore.golden.spec.window import Window

PER_CHANNEL = ("table", "zeros")
COPY = "copy of "


@dataclass(frozen=True)
class Contraction:
    """y[g, b, oh, ow, o] = Σ x[g, b, h, w, c] × weights[g, o, kh, kw, c], over the window's taps.

    A matmul is a 1×1 window over one row of pixels, with its batches as the groups g. If it
    `is_flat`, the weights are [g, o, 1, 1, k]. Sparse ones have their last axis packed. With
    a `layout` they are its records, [g, o / cols, 1, c / block, bytes]. Weights that are streamed
    go through the workspace's ring. The drain looks up each requantized byte in `lut`, if any.
    With a `prologue`, which makes each tile of x when it is needed, x has only a shape.

    All views are of memory. `drained` has y as "output", and whichever of these there are:

    - "preload" (as y), from which the accumulators start, or "other" (as y), which the drain adds
    - "table" [g, o], that of `Program.vector`, and "zeros" [g, o], in place of `weight_zero`
    - the further operands and results (as y) of an `epilogue`, whose first result is y
    - "pooled" [g, b, h, w, o], the `pooling` of y. A y on chip then has only a shape.
    - `COPY` and the name of a result that stays on chip, where that is stored as well
    """

    engine: Engine
    x: View
    weights: View
    drained: dict[str, View]
    window: Window
    input_zero: int = 0
    weight_zero: int = 0
    requantize: Requantization | None = None
    scaled: ScaledAdd | None = None
    promote_every: int | None = None
    epilogue: Epilogue | None = None
    layout: PackedLayout | None = None
    is_streamed: bool = False
    lut: View | None = None
    prologue: Prologue | None = None
    pooling: Pooling | None = None
    # The float lanes make its sums, tap by tap, and not the engine.
    on_lanes: bool = False

    @property
    def y(self) -> View:
        return self.drained["output"]

    @property
    def pooled(self) -> PooledResult | None:
        return self.pooling and PooledResult(self.pooling, self.y, self.drained["pooled"])

    @property
    def targets(self) -> tuple[str, ...]:
        """The keys of `drained` that are written."""
        if self.epilogue is not None:
            return self.epilogue.targets
        return ("output",) if self.pooling is None else ("output", "pooled")

    @property
    def can_span_images(self) -> bool:
        """Whether a tile may hold several images. These take the rows of one image only."""
        beside = self.prologue, self.epilogue, self.layout, self.promote_every
        return not (any(beside) or self.is_flat or "preload" in self.drained)

    @property
    def outline(self) -> Hashable:
        """All that decides the cost of a tiling, and so no address and no constant."""
        views = {"x": self.x, "weights": self.weights, **self.drained}
        layouts = [(name, replace(view, address=0)) for name, view in views.items()]
        epilogue = self.epilogue and self.epilogue.outline
        weights = self.layout, self.is_streamed
        drain = self.promote_every, epilogue, self.lut is None, self.pooling and self.pooling.window
        prologue = self.prologue and self.prologue.outline
        return self.engine, self.window, prologue, drain, weights, *layouts

    def weights_of(self, outputs: range, terms: Terms) -> tuple[range, ...]:
        """The part of a group's weights for these outputs and terms."""
        start, stop = terms.channels.start, terms.channels.stop
        if self.layout is None:
            return outputs, *terms[:2], range(*map(self.engine.weight_elements, (start, stop)))
        cols, block = self.engine.columns, self.layout.block
        groups = range(outputs.start // cols, -(-outputs.stop // cols))
        return (
            groups,
            range(1),
            range(start // block, -(-stop // block)),
            range(self.layout.record_bytes),
        )

    def patch(self, image: View, rows: range, columns: range, terms: Terms) -> Patch:
        """What these outputs read in one step. A flat step may take any of the taps."""
        down, across = map(range, self.window.kernel) if self.is_flat else terms[:2]
        reaches = Reach(rows, down), Reach(columns, across)
        return Patch(self.window, image, reaches, terms.channels)

    @cached_property
    def is_flat(self) -> bool:
        return not self.on_lanes and needs_flat_windows(self.engine, self.window, self.x.shape[-1])

    @cached_property
    def whole(self) -> Tile:
        """One image of one group, as a tile. The sum is in elements of x."""
        (height, width, outputs), (down, across) = self.y.shape[2:], self.window.kernel
        if self.is_flat:
            return Tile(height, width, outputs, 1, 1, down * across * self.x.shape[-1])
        return Tile(height, width, outputs, down, across, self.x.shape[-1])


def channel_group(engine: Engine) -> int:
    """In elements of a view: a byte holds two 4-bit channels, and block scales take room."""
    return engine.mode.b.packed_bytes(CHANNEL_GROUP) // engine.mode.b.dtype.itemsize


def needs_flat_windows(engine: Engine, window: Window, channels: int) -> bool:
    """Whether an activation vector would straddle two taps, where no padding may go between."""
    length = engine.vector_elements
    is_aligned = channels % length == 0 and channel_group(engine) % length == 0
    return engine.keeps_order and window.kernel != (1, 1) and not is_aligned
