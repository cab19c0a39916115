"""The datapaths at full rate, on thousands of operands that are aimed at their corners."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.program import Program
from weftcore.golden.floats import from_fp32
from weftcore.golden.mma import Sparse24
from weftcore.golden.mma.rounding import from_patterns
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.commands import (
    MULTIPLIER_BITS,
    SHIFT_BITS,
    Combine,
    Command,
    Element,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    FloatReduction,
    Function,
    Load,
    Mma,
    Operation,
    Seed,
    Setup,
    Source,
    Store,
    Vector,
    float_elements,
    mma_modes,
)
from weftcore.golden.spec.commands.floats import (
    PARTIALS_PER_LANE,
    can_join_neighbours,
    float_command,
    rows_at_once,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import FP64, Format, Mode
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import run_of, stream_of
from weftcore.testbench.commands import in_order
from weftcore.testbench.mma_commands import MmaCommandSource
from weftcore.verification import float_values
from weftcore.verification.execution import FIRST_ADDRESS, Target, check_program
from weftcore.verification.results import Call, check_call
from weftcore.verification.streams import check_stream

# Of each input class: an equal share for each format, however many modes it has.
_DOT_PRODUCTS_OF_A_FORMAT = 2048
_COMMANDS_OF_A_MODE = 12
# The fewest vectors of each operand in a tile, however few columns the unit has.
_VECTORS = 16
_VALUES = 1024
# Their operands, table and results fit in the smallest scratchpad.
_INTEGER_CHANNELS = 96
# Operands for which the last bits of a fused multiply-add decide its result.
_LOW_BITS = (float_values.residues, float_values.broken_ties)


def check_dot_products(target: Target, seed: int) -> None:
    """Every mode of the MMA unit, on each of its classes of inputs."""
    config, random = target.config, np.random.default_rng(seed)
    for family in config.plain_formats:
        modes = [mode for mode in mma_modes(config) if mode.a.family == family]
        tiles = -(-_DOT_PRODUCTS_OF_A_FORMAT // (len(modes) * _VECTORS**2))
        for mode in modes:
            check_call(target, _product(target, mode, tiles, random))
            if (mode.a.has_infinity or mode.b.has_infinity) and not mode.sparse:
                check_call(target, _zeros_times_infinities(config, mode))
    if "fp64" in config.formats:
        for draw in _LOW_BITS:
            a, b, c = (x[:, None, None] for x in draw(random, _VALUES, np.float64))
            check_call(target, Call("matmul", {"a": a, "b": b, "c": c}, frozenset("abc")))
    if config.array:
        _check_modes_of_the_array(target, seed)


def _check_modes_of_the_array(target: Target, seed: int) -> None:
    """The compiler gives these to the array, so only commands bring them to the MMA unit."""
    config = target.config
    arena = Arena(config, seed)
    for mode in mma_modes(config):
        if mode.a.family == "int8" and not (mode.sparse or mode.saturate):
            body = run_of(config, arena, Mma, seed, _COMMANDS_OF_A_MODE, partial(_OneMode, mode))
            check_stream(target, stream_of(config, arena, body))


class _OneMode(MmaCommandSource):
    def __init__(self, mode: Mode, config: Config, seed: int, **ranges: range) -> None:
        super().__init__(config, seed, **ranges)
        self._only = mode

    def _mode(self) -> Mode:
        return self._only


def _product(target: Target, mode: Mode, tiles: int, random: np.random.Generator) -> Call:
    # In FP64 each term is rounded, and a long chain would hide what the early ones did.
    k = 2 if mode.a == FP64 else 8 * target.config.mma_line_bytes // mode.a.bits
    shape = max(target.config.cols, _VECTORS), _VECTORS, k
    parts = [stress_operands(mode, kind, random, tiles, shape) for kind in input_classes(mode)]
    a, b, c = ([part[operand] for part in parts] for operand in range(3))
    if mode.sparse:
        values, index = (np.concatenate([getattr(x, n) for x in a]) for n in ("values", "index"))
        weights = Sparse24(values, index)
    else:
        weights = np.concatenate(a)
    arguments = {"a": weights, "b": np.concatenate(b), "c": np.concatenate(c)}
    return Call("matmul", arguments | {"saturate": mode.saturate}, frozenset("abc"))


def _zeros_times_infinities(config: Config, mode: Mode) -> Call:
    """In each lane alone. Among random special values, another NaN would hide that of 0 × ∞."""
    is_special = np.eye(8 * config.mma_line_bytes // mode.a.bits, dtype=bool)

    def vectors(format: Format) -> NDArray[Any]:
        one = format.bias << format.fraction_bits + format.ignored_bits
        specials = [0, format.infinity] if format.has_infinity else [0]
        patterns = np.concatenate([np.where(is_special, each, one) for each in specials])
        return from_patterns(patterns.astype(format.pattern_dtype), format)

    a, b = vectors(mode.a), vectors(mode.b).T
    c = np.zeros((len(a), b.shape[1]), mode.accumulator.dtype)
    return Call("matmul", {"a": a, "b": b, "c": c}, frozenset("abc"))


def check_float_lanes(target: Target, seed: int) -> None:
    """Every operation, function and conversion."""
    random = np.random.default_rng(seed)
    for operation in Operation:
        for _ in range(4 if operation == Operation.MULTIPLY_ADD else 1):
            _check_floats(target, float_values.triples(random, _VALUES), operation=operation)
        specials = float_values.special_triples()
        chosen = specials[:, random.integers(specials.shape[1], size=_VALUES)]
        _check_floats(target, tuple(chosen), operation=operation)
        a = float_values.anywhere(random, _VALUES)
        _check_floats(target, (a, a, float_values.neighbours(random, a)), operation=operation)
        _check_constants(target, random, operation)
    for operand in "abc":
        _check_read_anew(target, operand)
    for draw in _LOW_BITS:
        _check_floats(target, draw(random, _VALUES, np.float32), operation=Operation.MULTIPLY_ADD)
    for draw in (float_values.quotients, float_values.nearest_ties):
        _check_floats(target, draw(random, _VALUES), operation=Operation.DIVIDE)
    # Every count of leading zeros, in both operands, with a quotient that is in range.
    tiny = (float_values.with_exponents(random, random.integers(-150, -120, _VALUES)) for _ in "ab")
    _check_floats(target, tuple(tiny), operation=Operation.DIVIDE)
    _check_floats(target, float_values.near_whole(random, _VALUES), operation=Operation.FLOOR)
    for _ in range(24):
        bound = float_values.anywhere(random, 1)
        bounds = np.append(bound, float_values.neighbours(random, bound))
        low, high = float_values.bits(random.choice([bounds, np.sort(bounds)])).tolist()
        values = float_values.neighbours(random, random.choice(bounds, 256))
        _check_floats(target, (values,), low=low, high=high)
    for function in (function for function in Function if function != Function.NONE):
        for _ in range(2):
            values = float_values.arguments(random, function, _VALUES)
            _check_floats(target, (values,), function=function)
    for element in float_elements(target.config):
        values = float_values.for_rounding(random, element.format, _VALUES)
        _check_floats(target, (values,), target_type=element)
        words = float_values.sparse_words(random, _VALUES)
        words = np.where(random.random(_VALUES) < 0.5, words, float_values.bits(values).view("i4"))
        noise = words.view(element.format.dtype)[:_VALUES]
        typed = np.where(random.random(_VALUES) < 0.5, noise, from_fp32(values, element.format))
        _check_floats(target, (typed,), a_type=element)
        for part in typed.reshape(4, -1):
            _check_sums(target, part, element)


def _check_constants(target: Target, random: np.random.Generator, operation: Operation) -> None:
    """A constant passes no converter, so only it brings a NaN to the lanes as it is."""
    others = np.array([random.permutation(float_values.SPECIALS) for _ in range(2)])
    work = []
    for name, constant in itertools.product(operation.operands, float_values.SPECIALS):
        fields = {name: int(float_values.bits(constant))}
        for number, other in enumerate("abc".replace(name, "")):
            fields |= {other: number * others[0].nbytes, f"{other}_source": Source.SCRATCHPAD}
        place = others.nbytes + len(work) * others[0].nbytes
        work.append(
            float_command(operation=operation, target=place, channels=len(others[0]), **fields)
        )
    _check_work(target, others.tobytes(), work, len(work) * others[0].nbytes)


def _check_read_anew(target: Target, operand: str) -> None:
    """The lanes keep an operand whose address stays, but not from one command to the next."""
    two = np.float32(2)
    fields: dict[str, Any] = dict.fromkeys("abc", int(float_values.bits(two)))
    fields |= {operand: 0, f"{operand}_source": Source.SCRATCHPAD}
    first = Float(operation=Operation.MULTIPLY_ADD, target=two.nbytes, **fields)
    work = [first, *[replace(first, **{operand: two.nbytes})] * 3]
    _check_work(target, two.tobytes(), work, two.nbytes)


def check_float_reductions(target: Target, seed: int) -> None:
    """The reducer's own arithmetic on pairs, and then every order on rows of like sizes."""
    config, random = target.config, np.random.default_rng(seed)
    for how in list(FloatReduction)[1:]:
        a, b, c = float_values.triples(random, _VALUES)
        near = float_values.neighbours(random, a)
        specials = float_values.special_triples()[:2, :: len(float_values.SPECIALS)]
        with np.errstate(all="ignore"):
            for pairs in ([a * b, c], [a, near], [a, -near], specials):
                _check_reduction(target, np.transpose(pairs), reduction=how, log_ways=1)
    # The last term cancels the first, and so uncovers the low bits of the running sum.
    a, b, c = float_values.triples(random, _VALUES)
    near, specials = float_values.neighbours(random, a), float_values.special_triples()
    with np.errstate(all="ignore"):
        small = float_values.with_exponents(random, np.frexp(a)[1] - random.integers(0, 40, len(a)))
        sums = [a, small, -near], [a * b, c, small, -c], [a, a, -near], [a]
    for terms, outputs in itertools.product(sums, (1, PARTIALS_PER_LANE // 2, PARTIALS_PER_LANE)):
        _check_running_sums(target, np.array(terms, np.float32), outputs)
    for start in range(0, specials.shape[1], _VALUES):
        _check_running_sums(target, specials[:, start : start + _VALUES])
    for log_ways in range((PARTIALS_PER_LANE * config.fp32_lanes).bit_length()):
        for neighbours in range(1 + can_join_neighbours(config, ways := 1 << log_ways)):
            length = int(random.integers(ways, 3 * ways + 1))
            rows = min(2 * rows_at_once(config, ways), max(4 * _VALUES // length, 1))
            values = float_values.with_exponents(random, random.integers(-3, 3, rows * length))
            order = {"log_ways": log_ways, "neighbours": neighbours}
            _check_reduction(
                target, values.reshape(rows, -1), reduction=FloatReduction.SUM, **order
            )
        # The first join may need any of the words that the last elements went to.
        for length in range(ways, 2 * ways, config.fp32_lanes):
            _check_one_row(target, random, length, log_ways)
    _check_one_row(target, random, 5 * _VALUES, log_ways=0)


def _check_one_row(target: Target, random: np.random.Generator, length: int, log_ways: int) -> None:
    row = float_values.with_exponents(random, random.integers(-3, 3, length))
    _check_reduction(target, row[None], reduction=FloatReduction.SUM, log_ways=log_ways)


def _check_reduction(target: Target, values: NDArray[Any], **fields: Any) -> None:
    rows, length = values.shape
    batch = math.gcd(rows, rows_at_once(target.config, 1 << fields["log_ways"]))
    command = ExtendedFloat(
        a_source=Source.SCRATCHPAD,
        target=values.nbytes,
        channels=length,
        counts=(rows // batch, batch),
        a_strides=(4 * batch * length, 4 * length),
        target_strides=(4 * batch, 4),
        **fields,
    )
    _check_work(target, values.tobytes(), [command], 4 * rows)


def _check_running_sums(target: Target, terms: NDArray[Any], outputs: int = 1) -> None:
    taps, count = terms.shape
    channels = count // outputs
    data = terms.tobytes() + np.ones(channels, np.float32).tobytes()
    command = FloatDepthwise(
        weights=terms.nbytes,
        target=len(data),
        channels=channels,
        counts=(1, outputs),
        kernel=(1, taps),
        source_strides=(0, 4 * channels),
        tap_strides=(0, 4 * count),
        target_strides=(0, 4 * channels),
    )
    _check_work(target, data, [command], 4 * count)


def _check_floats(target: Target, operands: tuple[NDArray[Any], ...], **fields: Any) -> None:
    count = len(operands[0])
    data = b"".join(operand.tobytes().ljust(4 * count, b"\0") for operand in operands)
    for number, name in enumerate("abc"[: len(operands)]):
        fields |= {name: 4 * count * number, f"{name}_source": Source.SCRATCHPAD}
    size = fields.get("target_type", Element.FP32).format.dtype.itemsize
    _check_work(
        target, data, [float_command(target=len(data), channels=count, **fields)], size * count
    )


def _check_sums(target: Target, values: NDArray[Any], element: Element) -> None:
    """The way from the accumulators has a converter of its own."""
    cols = target.config.cols
    rows = min(len(values) // cols, target.config.accumulator_rows)
    data = float_values.bits(values)[: rows * cols].astype(np.uint32).tobytes()
    seed = Seed(counts=(1, 1, rows), strides=(0, 0, 4 * cols), width=cols)
    source: dict[str, Any] = {"a_source": Source.ACCUMULATORS, "a_type": element, "block_stride": 1}
    work = [seed, Float(target=len(data), channels=rows * cols, **source)]
    _check_work(target, data, work, len(data))


def check_integer_lanes(target: Target, seed: int) -> None:
    """Requantization with every shift, values beside the bounds, and the scaled add."""
    random, count = np.random.default_rng(seed), _INTEGER_CHANNELS

    def some(bits: int, size: int) -> NDArray[Any]:
        return float_values.sparse_words(random, size).view(np.uint32) >> 32 - bits

    for turn in range(64):
        source, other, bias = (float_values.sparse_words(random, count) for _ in range(3))
        scales = some(MULTIPLIER_BITS, count) | 1 << random.integers(0, MULTIPLIER_BITS, count)
        scales |= random.integers(0, 1 << SHIFT_BITS, count) << MULTIPLIER_BITS
        table = np.stack([bias * (turn % 4 == 0), scales.astype(np.int32)], axis=1)
        setup = Setup(
            zero=int(random.integers(-256, 256)) * (turn % 3 == 0),
            first_multiplier=int(some(MULTIPLIER_BITS, 1)[0]),
            other_multiplier=int(some(MULTIPLIER_BITS, 1)[0]),
            sum_shift=turn // 2,
            sum_low=-256,
            sum_high=255,
        )
        if turn % 4 == 2:
            low, high = sorted(source[:2].tolist())
            source = float_values.neighbours(random, random.choice(source[:2], count))
            setup = replace(setup, low=low, high=high)
        vector = Vector(
            other=4 * count,
            table=8 * count,
            target=16 * count,
            channels=count,
            combine=Combine.SCALED_ADD if turn % 2 else Combine.NONE,
            per_channel=int(turn % 4 == 0),
            **dict.fromkeys(("source_type", "other_type", "target_type"), Element.INT32),
        )
        if turn % 2:
            source, other = (
                x >> random.choice([0, 23], count).astype("i4") for x in (source, other)
            )
        data = source.tobytes() + other.tobytes() + table.astype(np.int32).tobytes()
        _check_work(target, data, [setup, vector], 4 * count)


def _check_work(target: Target, data: bytes, work: Sequence[Command], result_bytes: int) -> None:
    """`work` finds `data` at the start of the scratchpad, and leaves its result behind it."""
    load = Load(memory=FIRST_ADDRESS, length=len(data))
    store = Store(memory=FIRST_ADDRESS, scratchpad=len(data), length=result_bytes)
    program = Program.from_commands(target.config, in_order([load, *work, store]))
    memory = bytes(FIRST_ADDRESS) + data.ljust(result_bytes, b"\0")
    check_program(target, program, np.frombuffer(memory, np.uint8))
