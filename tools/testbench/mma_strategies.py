"""hypothesis strategies for a tensor core: its modes, profiles of one's own, and hard operands."""

from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from weftcore.golden.mma import BlockScaled, Sparse24
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.checks import whole_number
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.formats import ALL_FORMATS, Mode, accumulator_formats
from weftcore.golden.spec.gpus import FAMILIES, GPUS, Datapath, Gpu

__all__ = ["Product", "products", "profiles"]


class Product(NamedTuple):
    """The arguments of one a @ b + c, and the input class that they are of."""

    a: Any
    b: Any
    c: np.ndarray
    saturate: bool
    kind: str


@st.composite
def products(
    draw: st.DrawFn,
    gpu: Gpu | str,
    mode: Mode | str | None = None,
    *,
    shape: tuple[int, int, int] | st.SearchStrategy[Any] | None = None,
    max_side: int = 4,
    max_instructions: int = 2,
) -> Product:
    """Operands in `mode`, or in any mode of `gpu`, which may be a unit's `.gpu`.

    `mode` may be a name such as "bf16" or "fp16_fp16". `shape` fixes (m, n, k).

    Floats aim at cancellation, carries, ties, subnormals, underflow, overflow, zeros and special
    values; integers at their extremes and at the limits of 32 bits. A failure shrinks in shape.
    """
    gpu = Gpu.resolve(gpu)
    mode = (
        draw(st.sampled_from(gpu.modes + gpu.scaled_modes))
        if mode is None
        else resolve_mode(gpu, mode)
    )
    kind = draw(st.sampled_from(input_classes(mode)))
    if isinstance(shape, st.SearchStrategy):
        shape = draw(shape)
    elif shape is None:
        m, n = draw(st.integers(1, max_side)), draw(st.integers(1, max_side))
        k = draw(st.integers(1, max_instructions * mode.instruction_terms))
        shape = m, n, k + k % 2 * mode.sparse
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    a, b, c = stress_operands(mode, kind, random, 1, checked_shape(mode, shape))
    if mode.is_scaled:
        a, b = (BlockScaled(x.values[0], x.scales[0], x.axis - 1) for x in (a, b))
    else:
        a, b = Sparse24(a.values[0], a.index[0]) if mode.sparse else a[0], b[0]
    return Product(a, b, c[0], mode.saturate, kind)


@st.composite
def profiles(draw: st.DrawFn, *, max_block: int = 8) -> Gpu:
    """Profiles that no GPU has: any block, formats, alignment and floors."""
    formats = draw(st.lists(st.sampled_from(FAMILIES), min_size=1, max_size=4, unique=True))
    exact = [path.format for path in GPUS["hopper"].datapaths if path.alignment_bits is None]
    fp8_bits, datapaths = draw(st.integers(10, 40)), []
    for name in formats:
        bits = fp8_bits if name in ("e4m3", "e5m2") else draw(st.integers(10, 40))
        datapaths.append(Datapath(name, None if name in exact else bits))
    step = 4 if {"fp64", "tf32"} & set(formats) else 2
    return Gpu(
        name="custom",
        block=step * draw(st.integers(1, max(1, max_block // step))),
        datapaths=tuple(datapaths),
        fp32_floor=draw(st.none() | st.integers(-160, -126)),
        fp16_floor=draw(st.none() | st.integers(-30, -14)),
        sparsity=draw(st.booleans()),
    )


def resolve_mode(gpu: Gpu, mode: Mode | str) -> Mode:
    """A mode that `gpu` has. The name of a format alone takes its default accumulator."""
    if not isinstance(mode, Mode):
        name = str(mode).lower()
        if name in ALL_FORMATS:
            gpu.select_formats(name)
            name = f"{name}_{accumulator_formats(ALL_FORMATS[name])[0]}"
        mode = Mode.parse(name)
    gpu.check(mode)
    return mode


def checked_shape(mode: Mode, shape: Any) -> tuple[int, int, int]:
    if not isinstance(shape, tuple | list) or len(shape) != 3:
        raise Error(f"shape must be (m, n, k), not {shape!r}")
    m, n, k = (whole_number(name, side, 1, 4096) for name, side in zip("mnk", shape, strict=True))
    if mode.sparse and k % 2:
        raise Error(f"k counts the kept terms of {mode}, so it must be even, not {k}")
    return m, n, k
