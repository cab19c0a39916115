"""Packed weights: the expander's arithmetic, and its reads at the ends of the scratchpad."""

import itertools
import random
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.kernel.packed import PackedLayout
from weftcore.compiler.backend.program import Program
from weftcore.compiler.backend.view import View
from weftcore.golden.machine.packed import packed_regions
from weftcore.golden.spec.commands import Element, Mma, Scales, packed_elements
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Fault
from weftcore.golden.spec.formats import EXPANDED_FORMATS, SCALE_FORMATS, Format
from weftcore.golden.spec.limits import Limits
from weftcore.verification import float_values
from weftcore.verification.execution import FIRST_ADDRESS, Target, check_program
from weftcore.verification.faults import check_ends
from weftcore.verification.host import NO_FAULT, words_of

# For each pair of formats. Their weights and sums fit in the smallest scratchpad.
_CHANNELS = 192


def check_expansion(target: Target, seed: int) -> None:
    """Every type of weight, scale and result. A product with the identity shows each weight."""
    config, dice = target.config, np.random.default_rng(seed)
    types = itertools.product(packed_elements(config), SCALE_FORMATS, _results(config))
    for element, scale, result in types:
        dtype, limits = element.format.dtype, ml_dtypes.iinfo(element.format.dtype)
        shape = _CHANNELS // config.cols * config.cols, config.rows + 1
        drawn = dice.integers(limits.min, limits.max + 1, shape)
        drawn = np.where(
            dice.random(shape) < 0.2, dice.choice([limits.min, limits.max], shape), drawn
        )
        zero = None if dice.random() < 0.7 else int(drawn[0, 0])
        zeros, values = drawn[:, :1] if zero is None else zero, drawn[:, 1:]
        aimed = (values - zeros)[
            np.arange(len(values)), dice.integers(config.rows, size=len(values))
        ]
        scales = hard_scales(dice, aimed, scale, result)[:, None]
        layout = PackedLayout(config, dtype, config.rows, scale.dtype, zero)
        own = drawn[:, :1].astype(dtype) if zero is None else None
        records = layout.pack(values.astype(dtype), scales, own)
        # Beside an infinity the identity's zeros give NaN, so the first weight also comes alone.
        for k in (config.rows, 1):
            _check_identity(target, layout, records, np.eye(k, dtype=result.dtype))


def hard_scales(
    dice: np.random.Generator, factors: NDArray[Any], scale: Format, result: Format
) -> NDArray[Any]:
    """Half are anywhere. The others bring their factor beside a tie of the result's format, where
    it matters that the product is rounded to FP32 first.
    """
    count, normal = len(factors), 1 << result.fraction_bits
    ends = dice.choice([0, normal - 1, normal, result.infinity - 1], count)
    spans = [dice.integers(0, top, count) for top in (2 * normal, result.infinity, result.infinity)]
    below = np.choose(dice.integers(4, size=count), [ends, *spans]).astype(np.uint16)
    exponents = np.maximum(below >> result.fraction_bits, 1).astype(int) - result.bias
    ties = below.view(result.dtype).astype(float) + np.ldexp(0.5, exponents - result.fraction_bits)
    with np.errstate(all="ignore"):
        near = (ties / np.where(factors == 0, 1, factors)).astype(scale.dtype)
        wild = float_values.anywhere(dice, count, -scale.bias - scale.fraction_bits, scale.bias + 1)
        wild = np.where(
            dice.random(count) < 0.1, dice.choice([np.inf, -np.inf, np.nan], count), wild
        )
        near = float_values.bits(near) + dice.choice([-1, 0, 0, 0, 1], count)
        near = near.astype(scale.pattern_dtype).view(scale.dtype)
        return np.where(dice.random(count) < 0.5, near, wild.astype(scale.dtype))


def _results(config: Config) -> list[Format]:
    return [format for format in EXPANDED_FORMATS if format.name in config.formats]


def _check_identity(
    target: Target, layout: PackedLayout, records: NDArray[np.uint8], identity: NDArray[Any]
) -> None:
    config, program = target.config, Program(target.config)
    data = bytes(FIRST_ADDRESS)
    rows, local = (program.scratchpad(each.shape, each.dtype) for each in (identity, records))
    for view, array in ((rows, identity), (local, records)):
        program.load(view, View.dense(len(data), array.shape, array.dtype))
        data += array.tobytes()
    y = program.scratchpad((len(records), len(identity), config.cols), np.float32)
    # Two blocks at a time fit in the smallest accumulators.
    for first in range(0, len(records), step := min(2, config.accumulator_rows // config.rows)):
        sums = program.matrix(rows, layout.weights(local[first : first + step]))
        program.floats(program.scratchpad(sums.shape, y.dtype, address=y[first].address), sums)
    program.store(View.dense(FIRST_ADDRESS, y.shape, y.dtype), y)
    memory = data.ljust(FIRST_ADDRESS + y.nbytes, b"\0")
    check_program(target, program, np.frombuffer(memory, np.uint8))


def check_packed_ranges(target: Target, seed: int) -> None:
    """Tiles, scales and zero points that just fit at either end of the scratchpad, and that lie a
    byte further out. The reads run ahead of the engine, but the fault must name its own command.
    """
    config, dice, cases = target.config, random.Random(seed), []
    size = config.scratchpad_bytes
    for element, part, is_top in itertools.product(packed_elements(config), range(3), (0, 1)):
        setup = Scales(scale_type=Element(dice.choice(SCALE_FORMATS).code), column_zeros=1)
        # The chosen part lies beyond the others.
        gap = (2 * is_top - 1) * size // 8
        setup = replace(setup, scales=(-gap, gap, 0)[part], zeros=(0, -gap, gap)[part])
        good = Mma(
            weights=size // 2,
            weight_type=element,
            input_type=Element(dice.choice(_results(config)).code),
            counts=(1, 1, 1, dice.randint(1, 3), 1, dice.randint(1, 12)),
        )
        low, high = packed_regions(good, setup, config)[part].bounds
        for beyond in (0, 1):
            shift = size - high + beyond if is_top else -low - beyond
            moved = replace(good, weights=(good.weights + shift) % (1 << 24))
            end = (Fault.SCRATCHPAD_RANGE, 2) if beyond else NO_FAULT
            cases.append((f"{moved} after {setup}", words_of([setup, good, moved, good]), end))
    target.attempt(check_ends, Limits(), cases)
