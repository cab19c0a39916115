"""The operators that can be explained, with operands small enough to check by eye."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from weftcore import golden
from weftcore.compiler.ir import Array
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import FORMATS
from weftcore.text import counted

_LARGEST_VALUE = 4
_MOST_MACS, _MOST_ELEMENTS = 1 << 28, 1 << 22


@dataclass(frozen=True)
class Operator:
    """A call of the method `name` of a device, and of the golden operator of that name.

    `axes` has what the mathematics calls the compiler's axes: height, width, outputs, taps down,
    taps across and channels.
    """

    name: str
    operands: dict[str, Array]
    options: dict[str, int]
    result: str
    mathematics: list[str]
    axes: tuple[str, ...]

    @classmethod
    def matmul(cls, config: Config, *, m: int, k: int, n: int) -> Self:
        _check_sizes(m * k * n, m * n, m=m, k=k, n=n)
        mathematics = [
            "d[m, n] = sum over k of a[m, k] * b[k, n]",
            f"a is {m} x {k}, b is {k} x {n} and d is {m} x {n}: {counted(m * k * n, 'MAC')}.",
            "Tiles of b stay in the engine, and the rows of a flow past them.",
        ]
        operands = _operands(config, a=(m, k), b=(k, n))
        return cls("matmul", operands, {}, "d", mathematics, ("h", "m", "n", "i", "j", "k"))

    @classmethod
    def conv2d(
        cls,
        config: Config,
        *,
        size: int,
        channels: int,
        filters: int,
        kernel: int,
        stride: int,
        padding: int,
    ) -> Self:
        _check_sizes(
            0, 0, size=size, channels=channels, filters=filters, kernel=kernel, stride=stride
        )
        if padding < 0:
            raise Error(f"--padding must not be negative, and is {padding}")
        if kernel > size + 2 * padding:
            raise Error(f"--kernel {kernel} is larger than --size {size} with --padding {padding}")
        out = (size + 2 * padding - kernel) // stride + 1
        macs = out * out * filters * kernel * kernel * channels
        _check_sizes(macs, out * out * filters)

        times, minus = f"{stride} * " * (stride > 1), f" - {padding}" * (padding > 0)
        mathematics = [
            "y[h, w, o] = sum over i, j, c of",
            f"    x[{times}h + i{minus}, {times}w + j{minus}, c] * f[o, c, i, j]",
            f"x is {size} x {size} x {channels}, f is {filters} x {channels} x {kernel} x {kernel} "
            f"and y is {out} x {out} x {filters}: {counted(macs, 'MAC')}.",
            "Each output pixel is a row, whose terms are the window under it. Tiles of f stay in "
            "the engine. No copy of the windows is made in memory.",
        ]
        shapes = {"x": (1, size, size, channels), "f": (filters, channels, kernel, kernel)}
        options: dict[str, Any] = {"stride": stride, "padding": padding, "layout": "NHWC"}
        axes = ("h", "w", "o", "i", "j", "c")
        return cls("conv2d", _operands(config, **shapes), options, "y", mathematics, axes)

    def on(self, device: Any) -> Array:
        return np.asarray(getattr(device, self.name)(*self.operands.values(), **self.options))

    def golden(self, config: Config) -> Array:
        first = next(iter(self.operands.values()))
        gpu = {} if first.dtype.name.startswith("int") else {"gpu": config.gpu}
        call = getattr(golden, self.name)
        return np.asarray(call(*self.operands.values(), **self.options, **gpu))


def _check_sizes(macs: int, results: int, **sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise Error(f"--{name} must be at least 1, not {size}")
    if macs > _MOST_MACS or results > _MOST_ELEMENTS:
        raise Error(
            f"explain is for small operators, and this one has {macs:,} MACs and {results:,} "
            f"results; the most are {_MOST_MACS:,} and {_MOST_ELEMENTS:,}"
        )


def _operands(config: Config, **shapes: tuple[int, ...]) -> dict[str, Array]:
    """Every format holds these whole numbers exactly. None is 0, so a 0 on the page is padding."""
    dtype = FORMATS["int8" if config.has_array else config.plain_formats[0]].dtype
    values = np.array([x for x in range(-_LARGEST_VALUE, _LARGEST_VALUE + 1) if x]).astype(dtype)
    for name, shape in shapes.items():
        if (size := math.prod(shape)) > _MOST_ELEMENTS:
            raise Error(f"explain is for small operators, and {name} has {size:,} elements")
    random = np.random.default_rng(0)
    return {name: random.choice(values, shape) for name, shape in shapes.items()}
