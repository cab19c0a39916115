"""Block-scaled formats: the arithmetic, the operators, and reads at the scratchpad's end."""

import dataclasses
import math
import random
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from weftcore.golden.floats import from_fp32
from weftcore.golden.mma import BlockScaled
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.operators.arguments import FROM_NCHW
from weftcore.golden.spec.commands import Element, Mma, Scales, float_elements, vector_bytes
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.formats import MXFP4, NVFP4, Format
from weftcore.golden.spec.formulas.blocks import TENSOR_SCALE_EXPONENTS, WRITTEN_FORMATS
from weftcore.golden.spec.limits import Limits
from weftcore.testbench.strategies import seeds, shapes
from weftcore.verification.constants import windows
from weftcore.verification.execution import Target
from weftcore.verification.faults import check_ends
from weftcore.verification.host import NO_FAULT, words_of
from weftcore.verification.results import Call, check_call

# Of each input class: for each pair of FP4, which has rules of its own, and for each other pair.
_GROUPED_TILES, _OTHER_TILES = 16, 2
_VECTORS = 8


def check_scaled_products(target: Target, seed: int) -> None:
    """Every pair of formats, on each of its classes of inputs."""
    config, dice = target.config, np.random.default_rng(seed)
    for mode in config.scaled_modes:
        tiles = _GROUPED_TILES if mode.is_grouped else _OTHER_TILES
        shape = _VECTORS, _VECTORS, 8 * config.mma_line_bytes // mode.wider.lane_bits
        parts = [stress_operands(mode, kind, dice, tiles, shape) for kind in input_classes(mode)]
        a, b, c = zip(*parts, strict=True)
        arguments = {"a": _stacked(a), "b": _stacked(b), "c": np.concatenate(c)}
        check_call(target, Call("matmul", arguments, frozenset("abc")))


def _stacked(parts: tuple[BlockScaled, ...]) -> BlockScaled:
    values, scales = zip(*((part.values, part.scales) for part in parts), strict=True)
    return BlockScaled(np.concatenate(values), np.concatenate(scales), parts[0].axis)


def check_scaled_ranges(target: Target, seed: int) -> None:
    """Vectors whose last scale just fits in the scratchpad, and that lie a byte further out."""
    config, dice, cases = target.config, random.Random(seed), []
    for mode in config.scaled_modes:
        setup, depth = Scales.for_mode(mode), dice.randint(1, config.mma_line_bytes)
        good = replace(Mma.for_mode(mode), depth=depth)
        for name, size in zip(("weights", "input"), vector_bytes(config, mode, depth), strict=True):
            for beyond in (0, 1):
                moved = replace(good, **{name: config.scratchpad_bytes - size + beyond})
                end = (Fault.SCRATCHPAD_RANGE, 2) if beyond else NO_FAULT
                cases.append((f"{moved} after {setup}", words_of([setup, good, moved, good]), end))
    target.attempt(check_ends, Limits(), cases)


@st.composite
def scaled_calls(draw: st.DrawFn, operator: str, config: Config, max_side: int) -> Call:
    """A call of `matmul`, `linear` or `conv2d` with block-scaled factors."""
    grouped = [mode for mode in config.scaled_modes if mode.is_grouped]
    mode = draw(st.sampled_from([*config.scaled_modes, *grouped * 4]))
    dice, block = np.random.default_rng(draw(seeds())), mode.a.block_length
    m, n = (draw(st.integers(1, max_side)) for _ in range(2))
    k = draw(st.integers(1, 4 * block) | st.integers(1, 12).map(lambda blocks: blocks * block))

    def factor(format: Format, shape: tuple[int, ...], axis: int) -> BlockScaled:
        x = np.ldexp(dice.normal(size=shape), dice.integers(-3, 4, shape))
        operand = BlockScaled.quantize(x, format.name, axis)
        tensor_scale = draw(st.sampled_from([None, None, None, 0.3]))
        return BlockScaled(operand.values, operand.scales, axis, tensor_scale=tensor_scale)

    def addend(*shape: int) -> Any:
        return dice.normal(size=shape).astype(np.float32) if draw(st.booleans()) else None

    arguments: dict[str, Any]
    if operator == "matmul":
        batch = draw(shapes(0, 2, 2))
        a_shape, b_shape = (
            draw(st.sampled_from([own, (*batch, *own), (*batch, *own), (k,)]))
            for own in ((m, k), (k, n))
        )
        a, b = factor(mode.b, a_shape, -1), factor(mode.a, b_shape, -min(len(b_shape), 2))
        result = (np.empty(a_shape, bool) @ np.empty(b_shape, bool)).shape
        arguments = {"a": a, "b": b, "c": addend(*result[draw(st.integers(0, len(result))) :])}
    elif operator == "linear":
        x, w = factor(mode.b, (*draw(shapes(0, 1, 3)), m, k), -1), factor(mode.a, (n, k), -1)
        arguments = {"x": x, "w": w, "bias": addend(n)}
    else:
        groups = 1 if k % block else draw(st.integers(1, 2))
        size = [draw(st.integers(1, math.isqrt(max_side) + 2)) for _ in range(2)]
        window, layout = (
            dataclasses.asdict(draw(windows(size, 3))),
            draw(st.sampled_from([*FROM_NCHW])),
        )
        x = factor(mode.b, (draw(st.integers(1, 2)), groups * k, *size), 1)
        w = factor(mode.a, (groups * n, k, *window.pop("kernel")), 1)
        arguments = {"x": x.transpose(FROM_NCHW[layout]), "w": w, "bias": addend(groups * n)}
        arguments |= {"groups": groups, "layout": layout, **window}
    floats = [kind.format.dtype for kind in float_elements(config) if kind.format.is_float]
    arguments["out_dtype"] = draw(st.none() | st.sampled_from(floats))
    return Call(operator, arguments, frozenset(draw(st.sets(st.sampled_from([*arguments])))))


def hard_to_quantize(
    dice: np.random.Generator, shape: tuple[int, ...], format: Format, tensor_scale: float | None
) -> Any:
    """Rows of ties and of their neighbours in float32, of any size, with zeros of both signs.
    Some blocks are all zeros or subnormal, and some have an infinity or a NaN.
    """
    rows = (*shape[:-1], 1)
    if tensor_scale is None:
        scales = np.ldexp(1.0, dice.integers(-160, 127, rows))
    else:
        scales = np.ldexp(dice.integers(16, 32, rows), dice.integers(-17, 6, rows)) * tensor_scale
    if format.bits == 4:
        steps = dice.integers(-24, 25, shape) / 4 * dice.choice([1, 1.25], rows)
    else:
        steps = np.ldexp(dice.integers(-31, 32, shape), dice.integers(-15, 1, shape))
    steps = np.where(dice.random(rows) < 0.3, dice.normal(size=shape), steps)
    with np.errstate(over="ignore", invalid="ignore"):
        x = (steps * scales).astype(np.float32)
        x = np.nextafter(x, dice.choice(np.array([0, 1, 1, 2], np.float32), shape) * x)
    x[dice.random(shape) < 0.05] = -0.0
    x[dice.random(shape[:-1]) < 0.05] = 0
    specials = np.array([np.nan, np.inf, -np.inf], np.float32)
    return np.where(dice.random(shape) < 0.002, dice.choice(specials, shape), x)


@st.composite
def quantizing_calls(draw: st.DrawFn, config: Config, max_side: int) -> Call:
    """A call of `quantize_blocks`."""
    format = draw(
        st.sampled_from(WRITTEN_FORMATS if Element.E4M3 in float_elements(config) else [MXFP4])
    )
    shape = (*draw(shapes(0, 2, math.isqrt(max_side) + 1)), draw(st.integers(1, 100)))
    exponents = st.sampled_from(TENSOR_SCALE_EXPONENTS) | st.integers(-8, 2)
    tensor_scale = 2.0 ** draw(exponents) if format == NVFP4 else None
    x = hard_to_quantize(np.random.default_rng(draw(seeds())), shape, format, tensor_scale)
    floats = [kind.format.dtype for kind in float_elements(config) if kind.format.is_float]
    x = from_fp32(x, draw(st.just(np.float32) | st.sampled_from(floats)))
    arguments = {"x": x, "format": format.name, "tensor_scale": tensor_scale}
    return Call("quantize_blocks", arguments, frozenset(draw(st.sets(st.just("x")))))
