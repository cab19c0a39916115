"""Strategies for products in each mode of an MMA unit."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.golden.mma import Sparse24
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.operators.arguments import FROM_NCHW
from weftcore.golden.spec.commands import float_elements, mma_modes
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import E4M3, E5M2, FP16, FP32, FP64, INT32, Mode
from weftcore.golden.spec.reduction_order import CHANNEL_GROUP, stretches
from weftcore.testbench.strategies import seeds, shapes
from weftcore.verification.constants import product_scale, requantizations, windows
from weftcore.verification.float_calls import Arguments, FloatDraws
from weftcore.verification.results import Call


@st.composite
def product_calls(
    draw: st.DrawFn, operator: str, config: Config, max_side: int, mode: Mode | None = None
) -> Call:
    """A call of one of `PRODUCTS` whose weights are the A of `mode`, or of any mode."""
    if mode is None:
        # Integers have many modes, and would crowd out the floats.
        family = draw(st.sampled_from(config.plain_formats))
        mode = draw(st.sampled_from([m for m in mma_modes(config) if m.a.family == family]))
    assert mode is not None
    draws = _ProductDraws(draw, config, max_side, mode)
    arguments = _ARGUMENTS[operator](draws)
    weights = [name for name in ("b", "c", "w", "bias") if arguments.get(name) is not None]
    return Call(operator, arguments, frozenset(name for name in weights if draw(st.booleans())))


@dataclass(frozen=True)
class _ProductDraws(FloatDraws):
    mode: Mode

    def depth(self, unit: int | None = None) -> int:
        """Any length, or one at or beside the end of a row of the unit."""
        row = self.config.rows * 16 // self.mode.a.bits << self.mode.sparse
        edge = self.one_of(1, 2, 3, 5) * (unit or row) + self.one_of(0, 0, -1, 1, 4)
        return max(self.draw(st.integers(1, 3 * row) | st.just(edge)), 1)

    def factors(self, batch: Sequence[int], m: int, n: int, k: int) -> tuple[Any, Any, Any]:
        """Dense a [..., m, k], b [..., k, n] and c of one input class. In a long sum most classes
        drown in one NaN or one huge term, so ordinary values have a larger share.
        """
        mode, classes = self.mode, input_classes(self.mode)
        kind = self.draw(st.just(classes[0]) | st.sampled_from(classes))
        random = np.random.default_rng(self.draw(seeds()))
        kept = -(-k // 4) * 2 if mode.sparse else k
        a, b, c = stress_operands(mode, kind, random, math.prod(batch), (m, n, kept))
        a = a.to_dense() if mode.sparse else a
        a, b, c = (x.reshape(*batch, *x.shape[1:]) for x in (a[..., :k], b[:, :k], c))
        return a, b, c

    def weights(self, dense: NDArray[Any]) -> Any:
        return Sparse24.from_dense(dense, axis=-1) if self.mode.sparse else self.laid_out(dense)

    def broadcasting(self, array: NDArray[Any], kept_axes: int = 0) -> NDArray[Any]:
        """A part of `array` that broadcasts to its shape."""
        loose = array.ndim - kept_axes
        sides = self.broadcast_from(array.shape[:loose])
        return array[(*[0] * (loose - len(sides)), *map(slice, sides), ...)]

    def bias(self, c: NDArray[Any]) -> NDArray[Any] | None:
        if self.one_of(False, False, True):
            return None
        if self.mode.accumulator in (FP32, FP16):
            return self.array(c.shape, None, "normal", "normal", "specials")
        return self.laid_out(c)

    def keywords(self, depth: int, channels: int, *, can_promote: bool = False) -> Arguments:
        mode, sums = self.mode, self.mode.accumulator
        if sums == INT32:
            scales = st.none() | requantizations(product_scale(depth), channels)
            return {"saturate": mode.saturate, "requantize": self.draw(scales)}
        if sums == FP64:
            return {}
        formats = [kind.format for kind in float_elements(self.config) if kind.format.is_float]
        keywords = {"out_dtype": self.one_of(None, self.one_of(*(x.dtype for x in formats)))}
        if can_promote and mode.a in (E4M3, E5M2) and sums == FP32 and self.one_of(False, True):
            assert self.config.mma is not None
            step = 4 * self.config.rows if mode.sparse else self.config.mma.block_length(mode.a)
            return keywords | {"promote_every": step * self.one_of(1, 2, 3, 4)}
        return keywords


def _matmul(draws: _ProductDraws) -> Arguments:
    m, n, k, batch = draws.side(), draws.side(), draws.depth(), draws.draw(shapes(0, 2, 2))
    a, b, c = draws.factors(batch, m, n, k)
    a, b = draws.broadcasting(a, 2), draws.broadcasting(b, 2)
    c = c[tuple(map(slice, np.broadcast_shapes((1,) * len(batch), a.shape[:-2], b.shape[:-2])))]
    c = c.reshape(c.shape[-max(a.ndim, b.ndim) :])
    if b.ndim == 2 and draws.one_of(False, False, False, True):
        b, c, n = b[:, 0], c[..., 0], 1
    elif a.ndim == 2 and not draws.mode.sparse and draws.one_of(False, False, False, True):
        a, c = a[0], c[..., 0, :]
    has_c = draws.mode.accumulator == FP16 or draws.one_of(True, True, False)
    c = draws.laid_out(draws.broadcasting(c)) if has_c else None
    keywords = draws.keywords(k, n, can_promote=True)
    return {"a": draws.weights(a), "b": draws.laid_out(b), "c": c, **keywords}


def _linear(draws: _ProductDraws) -> Arguments:
    rows, outputs, k = draws.shape()[:3], draws.side(), draws.depth()
    w, x, c = draws.factors((), outputs, math.prod(rows), k)
    x, keywords = (
        draws.laid_out(x.T.reshape(*rows, k)),
        draws.keywords(k, outputs, can_promote=True),
    )
    return {"x": x, "w": draws.weights(w), "bias": draws.bias(c[:, 0]), **keywords}


def _conv2d(draws: _ProductDraws) -> Arguments:
    mode, groups, images = draws.mode, draws.one_of(1, 1, 1, 2, 3), draws.one_of(1, 1, 2)
    size = [draws.draw(st.integers(1, math.isqrt(draws.most) + 2)) for _ in range(2)]
    window = dataclasses.asdict(draws.draw(windows(size, 3)))
    kernel, outputs = window.pop("kernel"), groups * -(-draws.side() // groups)
    channels = draws.one_of(draws.one_of(1, 2, 3, 4), min(draws.depth(), 200))
    channels = draws.one_of(channels, channels, min(draws.depth(CHANNEL_GROUP), 132))
    if mode.a.is_packed and (mode.sparse or mode.saturate):
        channels += channels % 2

    k = channels * math.prod(kernel)
    flat, _, c = draws.factors((), outputs, 1, k)
    w = np.empty((outputs, channels, *kernel), flat.dtype)
    for start, tap, part in stretches(kernel, channels, CHANNEL_GROUP):
        w[:, part.start : part.stop, *tap] = flat[:, start : start + len(part)]
    pixels = draws.factors((), 1, images * math.prod(size), groups * channels)[1]
    layout = draws.one_of("NCHW", "NHWC")
    x = pixels.reshape(-1, images, *size).swapaxes(0, 1).transpose(FROM_NCHW[layout])
    return {
        "x": draws.laid_out(np.ascontiguousarray(x)),
        "w": Sparse24.from_dense(w, axis=1) if mode.sparse and _fits(w) else draws.laid_out(w),
        "bias": draws.bias(c[:, 0]),
        "groups": groups,
        "layout": layout,
        **window,
        **draws.keywords(k, outputs),
    }


def _fits(w: NDArray[Any]) -> bool:
    """Whether weights that are 2:4 along k are so along their channels too."""
    pruned = Sparse24.prune(w, axis=1).to_dense()
    return np.count_nonzero(pruned) == np.count_nonzero(w)


_ARGUMENTS: dict[str, Callable[[_ProductDraws], Arguments]] = {
    "matmul": _matmul,
    "linear": _linear,
    "conv2d": _conv2d,
}
PRODUCTS = tuple(_ARGUMENTS)
