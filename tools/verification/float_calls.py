"""Strategies for legal calls of the operators on the float lanes, and of the moves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from weftcore.golden.spec.commands import float_elements
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FORMATS
from weftcore.testbench.strategies import memory_views, seeds, shapes
from weftcore.verification.results import Call

Arguments = dict[str, Any]
_KINDS = ("normal", "normal", "normal", "huge", "tiny", "constant rows", "specials", "any bits")


@dataclass(frozen=True)
class FloatDraws:
    """Draws operands in the formats of a configuration, with sides up to `most`."""

    draw: st.DrawFn
    config: Config
    most: int

    def one_of(self, *choices: Any) -> Any:
        return self.draw(st.sampled_from(choices))

    def side(self) -> int:
        most = self.most
        return self.draw(st.integers(1, min(most, 3)) | st.integers(1, most) | st.just(most))

    def shape(self) -> list[int]:
        sides = self.draw(st.permutations([*self.draw(shapes(0, 2, 3)), self.side(), self.side()]))
        return sides[self.one_of(0, 0, 0, 1) :]

    def broadcast_from(self, shape: Sequence[int]) -> list[int]:
        sides = [self.one_of(side, side, 1) for side in shape]
        return sides[self.one_of(0, *range(len(sides) + 1)) :]

    def float_type(self) -> np.dtype[Any]:
        kinds = [kind.format for kind in float_elements(self.config) if kind.format.is_float]
        return self.one_of(np.dtype(np.float32), *(format.dtype for format in kinds))

    def any_type(self) -> np.dtype[Any]:
        return self.one_of(self.float_type(), *map(np.dtype, ("int8", "uint8", "int32")))

    def factor_type(self) -> np.dtype[Any]:
        formats = [FORMATS[name] for name in self.config.plain_formats if name != "fp64"]
        return self.one_of(*(format.dtype for format in formats if format.is_float))

    def out_dtype(self) -> Arguments:
        return {"out_dtype": self.one_of(None, self.float_type())}

    def array(self, shape: Sequence[int], dtype: Any = None, *kinds: str) -> NDArray[Any]:
        """Values of one of the `kinds`, with any strides."""
        dtype = self.float_type() if dtype is None else np.dtype(dtype)
        kind = self.one_of(*kinds or _KINDS)
        random = np.random.default_rng(self.draw(seeds()))
        return self.laid_out(_values(random, kind, tuple(shape), dtype))

    def laid_out(self, values: NDArray[Any]) -> NDArray[Any]:
        """With any strides. Where one is zero, the values repeat."""
        if self.one_of(True, True, False):
            return values
        shape, dtype = values.shape, values.dtype
        view = self.draw(memory_views(dtype, shape))
        array = np.ndarray(shape, dtype, bytearray(view.bounds[1]), view.address, view.strides)
        array[...] = values
        return array

    def mask(self, shape: Sequence[int]) -> NDArray[Any]:
        """Some rows are hidden whole."""
        random, shape = np.random.default_rng(self.draw(seeds())), self.broadcast_from(shape)
        visible = (random.random(shape) < 0.7) & (
            random.random((*shape[:-1], 1)[: len(shape)]) < 0.7
        )
        hidden = self.one_of(None, -np.inf, np.finfo(np.float32).min, -1e4)
        if hidden is None:
            return np.asarray(visible)
        return np.where(visible, random.normal(size=shape), hidden).astype(np.float32)


def _values(random: np.random.Generator, kind: str, shape: Any, dtype: Any) -> NDArray[Any]:
    if kind == "any bits" or dtype.kind in "iu":
        bits = np.dtype(f"u{dtype.itemsize}")
        return np.asarray(random.integers(0, 1 << 8 * bits.itemsize, shape, bits)).view(dtype)
    limits, values = ml_dtypes.finfo(dtype), np.asarray(random.normal(size=shape))
    if kind == "huge":
        values = values * float(limits.max) ** random.choice([0.5, 0.99])
    elif kind == "tiny":
        values = values * float(limits.smallest_normal)
    elif kind == "constant rows" and shape:
        values = np.broadcast_to(values[..., :1] * 100, shape)
    elif kind == "specials":
        specials = random.choice([0.0, -0.0, -np.inf, -np.inf, np.inf, np.nan], shape)
        values = np.where(random.random(shape) < 0.1, specials, values)
    with np.errstate(all="ignore"):
        return np.array(values, order="C").astype(dtype)


@st.composite
def float_calls(draw: st.DrawFn, operator: str, config: Config, max_side: int) -> Call:
    """A call of one of `FLOAT_OPERATORS`, for a configuration with float lanes."""
    arguments = _ARGUMENTS[operator](FloatDraws(draw, config, max_side))
    weights = [name for name in ("x2", "weight", "bias", "mask") if name in arguments]
    return Call(operator, arguments, frozenset(name for name in weights if draw(st.booleans())))


def _unary(draws: FloatDraws) -> Arguments:
    return {"x": draws.array(draws.shape()), **draws.out_dtype()}


def _binary(draws: FloatDraws) -> Arguments:
    shape = draws.shape()
    x1, x2 = (draws.array(draws.broadcast_from(shape)) for _ in range(2))
    return {"x1": x1, "x2": draws.one_of(x2, x2, x2, 3, -0.1, 0.0), **draws.out_dtype()}


def _axis(draws: FloatDraws, x: NDArray[Any]) -> int:
    return draws.one_of(-1, -1, *range(x.ndim))


def _softmax(draws: FloatDraws) -> Arguments:
    call = _unary(draws)
    return call | {"axis": _axis(draws, call["x"])}


def _layer_norm(draws: FloatDraws) -> Arguments:
    call = _softmax(draws) | {"epsilon": draws.one_of(1e-5, 1e-12, 0.0)}
    names = [name for name in ("weight", "bias") if draws.one_of(True, False)]
    return call | {name: draws.array(draws.broadcast_from(call["x"].shape)) for name in names}


def _image(draws: FloatDraws, dtype: Any = None) -> Arguments:
    layout, channels, size = draws.one_of("NCHW", "NHWC"), draws.side(), draws.draw(shapes(2, 2, 9))
    shape = (channels, *size) if layout == "NCHW" else (*size, channels)
    return {"x": draws.array((draws.one_of(1, 2), *shape), dtype), "layout": layout}


def _pool(draws: FloatDraws) -> Arguments:
    call = _image(draws)
    size = call["x"].shape[2:] if call["layout"] == "NCHW" else call["x"].shape[1:3]
    padding = [(draws.one_of(0, 0, 1, 2), draws.one_of(0, 0, 1, 2)) for _ in size]
    dilation = [draws.one_of(1, 1, 2) for _ in size]
    kernel = [
        draws.draw(st.integers(1, (side + sum(sides) - 1) // step + 1))
        for side, sides, step in zip(size, padding, dilation, strict=True)
    ]
    window = {"kernel": kernel, "padding": padding, "dilation": dilation}
    return call | window | {"stride": draws.draw(shapes(2, 2, 3))}


def _attention(draws: FloatDraws) -> Arguments:
    dtype, batch, heads = draws.factor_type(), draws.draw(shapes(0, 1, 2)), draws.one_of(None, 1, 3)
    queries, keys, depth, width = (draws.side() for _ in range(4))
    sizes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, width)}
    kinds = draws.one_of(("normal",), ("normal", "constant rows", "huge"), _KINDS)
    call: Arguments = {
        name: draws.array((*batch, tokens, features * (heads or 1)), dtype, *kinds)
        for name, (tokens, features) in sizes.items()
    }
    if batch and draws.one_of(True, False):
        call["k"], call["v"] = call["k"][:1], call["v"][0]
    if draws.one_of(True, True, False):
        call["mask"] = draws.mask((*batch, *[heads] * (heads is not None), queries, keys))
    options = {"causal": draws.one_of(False, True), "scale": draws.one_of(None, None, 1e4, -0.5)}
    return call | options | draws.out_dtype() | {"heads": heads}


def _concat(draws: FloatDraws) -> Arguments:
    shape, dtype = draws.shape(), draws.any_type()
    axis = draws.one_of(*range(len(shape)))
    sizes = [draws.side() for _ in range(draws.one_of(1, 2, 3))]
    parts = [draws.array([*shape[:axis], size, *shape[axis + 1 :]], dtype) for size in sizes]
    return {"parts": parts, "axis": axis}


def _pad(draws: FloatDraws) -> Arguments:
    x = draws.array(draws.shape(), draws.any_type())
    padding = [(draws.one_of(0, 0, 1, 5), draws.one_of(0, 0, 1, 5)) for _ in x.shape]
    value = draws.one_of(0, 7) if x.dtype.kind in "iu" else draws.one_of(0, -0.0, 0.3, -np.inf)
    return {"x": x, "padding": padding, "value": value}


def _resize(draws: FloatDraws) -> Arguments:
    size = draws.one_of({"scale": 2}, {"scale": (1.5, 3)}, {"size": draws.draw(shapes(2, 2, 20))})
    return _image(draws, draws.any_type()) | size


_ARGUMENTS: dict[str, Callable[[FloatDraws], Arguments]] = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), _binary),
    **dict.fromkeys(("sigmoid", "tanh", "silu"), _unary),
    "cast": lambda d: {"x": d.array(d.shape(), d.any_type()), "dtype": d.any_type()},
    "relu": lambda d: {"x": d.array(d.shape())},
    "clip": lambda d: {"x": d.array(d.shape()), "low": d.one_of(None, -0.5), "high": 0.7},
    "leaky_relu": lambda d: _unary(d) | {"slope": d.one_of(0.01, 0.0, 1.0, 3.0, -0.5)},
    "gelu": lambda d: _unary(d) | {"approximate": d.one_of("none", "tanh")},
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "max_pool2d": _pool,
    "avg_pool2d": lambda d: _pool(d) | {"count_padding": d.one_of(False, True)},
    "global_avg_pool2d": _image,
    "attention": _attention,
    "concat": _concat,
    "pad": _pad,
    "resize": _resize,
}
FLOAT_OPERATORS = tuple(_ARGUMENTS)
