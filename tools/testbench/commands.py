"""Random legal commands, with every field in play: far more than a compiler would write."""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np

from weftcore.golden.machine import Machine
from weftcore.golden.spec.commands import (
    DEPTHWISE_ELEMENTS,
    DEPTHWISE_STEPS,
    DEPTHWISE_STRIDE,
    LINE_BUFFER_PIXELS,
    LUT_ENTRIES,
    VECTOR_ELEMENT_BYTES,
    Combine,
    Command,
    Depthwise,
    Element,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    FloatReduction,
    Function,
    Load,
    LutSetup,
    Matrix,
    Reduction,
    Setup,
    Source,
    Store,
    Transpose,
    Vector,
    depthwise_group,
    encode,
    float_elements,
    lanes_can_transpose,
)
from weftcore.golden.spec.commands.floats import (
    PARTIALS_PER_LANE,
    can_join_neighbours,
    rows_at_once,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import choices_of
from weftcore.golden.spec.errors import Error

KINDS = (Load, Store, Matrix, Setup, Vector, Transpose)


def in_order(commands: Sequence[Command]) -> list[Command]:
    """With a token wherever the queue changes. Neighbours in one queue still run back to back."""
    ordered = [replace(command, wait=0, signal=0) for command in commands]
    for place, (earlier, later) in enumerate(pairwise(commands)):
        if earlier.queue != later.queue:
            ordered[place] = replace(ordered[place], signal=1 << later.queue)
            ordered[place + 1] = replace(ordered[place + 1], wait=1 << earlier.queue)
    return ordered


class CommandSource:
    """Commands that stay within these ranges of memory, scratchpad and accumulator rows."""

    def __init__(
        self, config: Config, seed: int, *, memory: range, scratchpad: range, rows: range
    ) -> None:
        self._config, self._random = config, random.Random(seed)
        self._memory, self._scratchpad, self._rows = memory, scratchpad, rows
        self._last_row = rows.start
        self._judge = Machine(config, np.zeros(memory.stop, np.uint8))
        self._makers = {
            Load: self._load,
            Store: self._store,
            Matrix: self._matrix,
            Setup: self._setup,
            LutSetup: self._lut_setup,
            Vector: self._vector,
            Transpose: self._transpose,
            Depthwise: self._depthwise,
            Float: lambda: self._float(Float),
            ExtendedFloat: self._extended_float,
            FloatDepthwise: self._float_depthwise,
        }

    def commands(self, count: int, kinds: Sequence[type[Command]] = KINDS) -> list[Command]:
        """Those of one kind tend to come together."""
        chosen: list[Command] = []
        kind = self._random.choice(kinds)
        while len(chosen) < count:
            try:
                command = self._makers[kind]()
                self._check(command)
            except Error:
                # It does not fit, or overlaps itself in a way that has no defined result.
                continue
            chosen.append(command)
            kind = self._random.choice([kind, self._random.choice(kinds)])
        return chosen

    def vector_setup(self) -> list[Command]:
        """For vector commands to follow. The constants that a reset leaves make every result 0."""
        has_room = self._config.activation_unit and len(self._scratchpad) >= LUT_ENTRIES
        return self.commands(1, [Setup, Setup, *[LutSetup] * has_room])

    def _check(self, command: Command) -> None:
        self._judge.run(encode(command))

    def _counts(self, loops: int) -> tuple[int, ...]:
        choices = self._random.choice([(1,), (1, 1, 1, 2), (1, 1, 2, 3), (1, 1, 1, 2, 7)])
        return tuple(self._random.choice(choices) for _ in range(loops))

    def _up_to(self, most: int) -> int:
        return self._random.choice([1, most, *(self._random.randint(1, most) for _ in range(3))])

    def _walk(self, within: range, counts: Sequence[int], run: int) -> tuple[int, tuple[int, ...]]:
        """An address and strides for runs of this length: apart, overlapping, or all the same."""
        strides, covered, dice = [0] * len(counts), run, self._random
        for loop in dice.sample(range(len(counts)), len(counts)):
            step = dice.choice(
                [covered, covered, covered + dice.randrange(9), 0, dice.randrange(9)]
            )
            strides[loop] = dice.choice([step, step, -step])
            covered += (counts[loop] - 1) * step
        if covered > len(within):
            raise Error("the walk does not fit")
        below = sum((n - 1) * -step for n, step in zip(counts, strides, strict=True) if step < 0)
        return within.start + below + self._up_to(len(within) - covered + 1) - 1, tuple(strides)

    def _first_row(self, count: int) -> int:
        """Often the row of sums with which the product before ended, and which is still in use."""
        row = self._walk(self._rows, (), count)[0]
        if self._last_row + count <= self._rows.stop and self._random.random() < 0.4:
            row = self._last_row
        self._last_row = row + count - 1
        return row

    def _transfer(self) -> dict[str, Any]:
        counts = self._counts(4)
        length = self._up_to(self._random.choice([1, 3, 40]) * self._config.bus_bytes)
        memory, memory_strides = self._walk(self._memory, counts, length)
        scratchpad, scratchpad_strides = self._walk(self._scratchpad, counts, length)
        return {
            "counts": counts,
            "length": length,
            "memory": memory,
            "memory_strides": memory_strides,
            "scratchpad": scratchpad,
            "scratchpad_strides": scratchpad_strides,
        }

    def _load(self) -> Load:
        fill = int(self._random.random() < 0.2)
        return Load(**self._transfer(), fill=fill, pattern=self._random.getrandbits(32))

    def _store(self) -> Store:
        return Store(**self._transfer())

    def _matrix(self) -> Matrix:
        config, dice, counts = self._config, self._random, self._counts(6)
        depth, width = self._up_to(config.pe_rows), self._up_to(config.pe_cols)
        k, n = (
            config.pe_rows if counts[3] > 1 else depth,
            config.pe_cols if counts[0] > 1 else width,
        )
        transposed = dice.getrandbits(1)
        lines, run = (n, k) if transposed else (k, n)
        rows, input_strides = self._walk(self._scratchpad, counts, k)
        weights, (*weight_strides, pitch) = self._walk(self._scratchpad, (*counts[:4], lines), run)
        is_packed = "int4" in config.formats and dice.random() < 0.3
        types = (Element.INT4, Element.UINT4) if is_packed else (Element.INT8, Element.UINT8)
        return Matrix(
            input=rows,
            weights=weights,
            accumulator=self._first_row(counts[0] * counts[4] * counts[5]),
            counts=counts,
            input_strides=input_strides,
            weight_strides=tuple(weight_strides),
            pitch=pitch,
            depth=depth,
            width=width,
            input_type=dice.choice(types),
            weight_type=dice.choice(types),
            input_zero=self._up_to(256) - 1,
            weight_zero=self._up_to(256) - 1,
            zeros=self._walk(self._scratchpad, (), n)[0],
            column_zeros=dice.getrandbits(1),
            transposed=transposed,
            accumulate=int(dice.random() < 0.7),
        )

    def _signed(self, bits: int) -> int:
        return self._up_to(1 << bits) - 1 - (1 << bits - 1)

    def _setup(self) -> Setup:
        dice = self._random
        setup = Setup(
            bias=self._signed(dice.choice([8, 32])),
            multiplier=dice.choice([1, self._up_to(1 << 24) - 1]),
            shift=dice.choice([0, 1, 24, dice.randrange(64)]),
            zero=self._signed(9),
            first_multiplier=self._up_to(1 << 24) - 1,
            other_multiplier=self._up_to(1 << 24) - 1,
            other_zero=self._signed(9),
            sum_shift=dice.choice([24, 25, 26, dice.randrange(2), dice.randrange(64)]),
            sum_zero=self._signed(7),
            sum_low=-256,
            sum_high=255,
        )
        if dice.random() < 0.4:
            # A few bits after the point make ties common, and keep bytes clear of the bounds.
            shift = dice.randrange(1, 24)
            scales = (dice.choice([1, 3]) << max(shift - dice.randint(1, 3), 0) for _ in range(3))
            weights = dict(
                zip(("multiplier", "first_multiplier", "other_multiplier"), scales, strict=True)
            )
            setup = replace(setup, shift=shift, sum_shift=shift, **weights)
        if dice.random() < 0.7:
            return setup
        low, high, sum_low, sum_high = map(self._signed, (32, 32, 9, 9))
        return replace(setup, low=low, high=high, sum_low=sum_low, sum_high=sum_high)

    def _lut_setup(self) -> LutSetup:
        return LutSetup(
            **asdict(self._setup()),
            lut=self._walk(self._scratchpad, (), LUT_ENTRIES)[0],
            lut_signed=self._random.getrandbits(1),
            lut_zero=self._signed(9),
        )

    def _vector(self) -> Vector:
        config, dice, counts = self._config, self._random, self._counts(5)
        combine = dice.choice(
            [x for x in Combine if config.activation_unit or x != Combine.MULTIPLY]
        )
        if combine == Combine.MULTIPLY:
            counts = (*counts[:3], 1, 1)
        transposed = int(lanes_can_transpose(config) and dice.random() < 0.25)
        if transposed:
            counts = (*counts[:2], self._up_to(config.transposer_bytes), *counts[3:])
        channels = self._up_to(dice.choice([config.byte_lanes, 3 * config.accumulator_cols]))
        types = dice.choices(list(VECTOR_ELEMENT_BYTES), k=3)
        runs = [channels * VECTOR_ELEMENT_BYTES[element] for element in types]
        from_accumulators, block_stride = int(dice.random() < 0.4), 0
        if from_accumulators:
            blocks = -(-channels // config.accumulator_cols)
            source, (*source_strides, block_stride) = self._walk(self._rows, (*counts, blocks), 1)
            if block_stride < 0:
                source, block_stride = source + (blocks - 1) * block_stride, -block_stride
        else:
            source, source_strides = self._walk(self._scratchpad, counts, runs[0])
        other, other_strides = self._walk(self._scratchpad, counts[:3], runs[1])
        target, target_strides = self._walk(self._scratchpad, counts[:3], runs[2])
        in_place = dice.choice([None, None, None, "source", "other"])
        if transposed:
            types[2], in_place = dice.choice([Element.INT8, Element.UINT8]), None
            target, target_strides = self._walk(
                self._scratchpad, (*counts[:2], channels), counts[2]
            )
        if in_place == "other":
            target, target_strides, types[2] = other, other_strides, types[1]
        elif in_place == "source" and not from_accumulators:
            target, target_strides, types[2] = source, tuple(source_strides[:3]), types[0]
        return Vector(
            source=source,
            other=other,
            target=target,
            table=self._walk(self._scratchpad, (), 8 * channels)[0],
            channels=channels,
            counts=counts,
            source_strides=tuple(source_strides),
            other_strides=other_strides,
            target_strides=target_strides,
            block_stride=block_stride,
            source_type=types[0],
            other_type=types[1],
            target_type=types[2],
            reduction=dice.choice(list(Reduction)),
            combine=combine,
            from_accumulators=from_accumulators,
            per_channel=int(dice.random() < 0.3),
            transposed=transposed,
        )

    def _depthwise(self) -> Depthwise:
        config, dice, (groups, rows, columns) = self._config, self._random, self._counts(3)
        taps = self._up_to(dice.choice([9, 9, DEPTHWISE_STEPS * config.taps_per_cycle]))
        height = self._up_to(min(taps, dice.choice([3, LINE_BUFFER_PIXELS])))
        kernel = height, min(taps, LINE_BUFFER_PIXELS) // height
        down, across = (self._up_to(dice.choice([1, 2, DEPTHWISE_STRIDE])) for _ in range(2))
        # Often as wide as the line buffer allows, so that pixels and steps wait for each other.
        widest = (LINE_BUFFER_PIXELS // height - kernel[1]) // across + 1
        columns = dice.choice([min(columns, widest), min(columns, widest), self._up_to(widest)])
        patch = (rows - 1) * down + height, (columns - 1) * across + kernel[1]
        target_type = dice.choice(list(VECTOR_ELEMENT_BYTES))
        most = depthwise_group(config, target_type)
        multiplier = dice.choice([1, self._up_to(most)])
        group = self._up_to(most // multiplier)
        last_group = self._up_to(group)
        channels = (groups - 1) * group + last_group
        outputs = channels * multiplier
        size = outputs * VECTOR_ELEMENT_BYTES[target_type]
        source, source_strides = self._walk(self._scratchpad, patch, channels)
        weights, weight_strides = self._walk(self._scratchpad, kernel, outputs)
        target, target_strides = self._walk(self._scratchpad, (rows, columns), size)
        return Depthwise(
            source=source,
            weights=weights,
            target=target,
            table=self._walk(self._scratchpad, (), 8 * outputs)[0],
            zeros=self._walk(self._scratchpad, (), outputs)[0],
            counts=(groups, rows, columns),
            patch=patch,
            kernel=kernel,
            stride=(down, across),
            source_strides=source_strides,
            weight_strides=weight_strides,
            target_strides=target_strides,
            group=group,
            last_group=last_group,
            multiplier=multiplier,
            input_zero=self._up_to(256) - 1,
            weight_zero=self._up_to(256) - 1,
            source_type=dice.choice(DEPTHWISE_ELEMENTS),
            weight_type=dice.choice(DEPTHWISE_ELEMENTS),
            target_type=target_type,
            column_zeros=dice.getrandbits(1),
            per_channel=int(dice.random() < 0.3),
        )

    def _float_depthwise(self) -> FloatDepthwise:
        config, dice, kernel = self._config, self._random, self._counts(2)
        outputs = self._up_to(dice.choice([8, 8, PARTIALS_PER_LANE]))
        counts = (rows := self._up_to(outputs)), outputs // rows
        channels = self._up_to(dice.choice([config.fp32_lanes, 2 * config.fp32_lanes + 1]))
        types = [dice.choice([Element.FP32, dice.choice(float_elements(config))]) for _ in range(2)]
        pixel, tap = (channels * kind.format.dtype.itemsize for kind in types)
        source, strides = self._walk(self._scratchpad, (*counts, *kernel), pixel)
        weights, weight_strides = self._walk(self._scratchpad, kernel, tap)
        target, target_strides = self._walk(self._scratchpad, counts, 4 * channels)
        return FloatDepthwise(
            source=source,
            weights=weights,
            target=target,
            channels=channels,
            counts=counts,
            kernel=kernel,
            source_strides=strides[:2],
            tap_strides=strides[2:],
            weight_strides=weight_strides,
            target_strides=target_strides,
            source_type=types[0],
            weight_type=types[1],
        )

    def _extended_float(self) -> Float:
        config, dice = self._config, self._random
        if dice.random() < 0.4:
            return self._float(ExtendedFloat)
        log_ways = dice.randrange((config.fp32_lanes * PARTIALS_PER_LANE).bit_length())
        ways = 1 << log_ways
        rows = dice.choice([1, self._up_to(rows_at_once(config, ways))])
        shape = (self._counts(2)[0], rows), ways + self._up_to(3 * ways + 4) - 1
        command = self._float(
            ExtendedFloat,
            shape,
            reduction=dice.choice([FloatReduction.SUM, dice.choice(list(FloatReduction)[1:])]),
            log_ways=log_ways,
            neighbours=dice.randrange(2) * can_join_neighbours(config, ways),
        )
        target, strides = self._walk(self._scratchpad, command.counts, 4)
        return replace(command, target=target, target_strides=strides, target_type=Element.FP32)

    def _float(
        self, command: type[Float], shape: tuple[Any, int] | None = None, **reduction: Any
    ) -> Float:
        config, dice = self._config, self._random
        counts, channels = shape or (
            self._counts(2),
            self._up_to(dice.choice([config.fp32_lanes, 3 * config.fp32_lanes + 1])),
        )

        def constant() -> int:
            return int(np.float32(dice.choice([0, 1, -1, dice.uniform(-4, 4)])).view(np.uint32))

        def place(source: Source) -> tuple[int, tuple[int, ...], Element]:
            kind = dice.choice([Element.FP32, dice.choice(float_elements(config))])
            elements = 1 if source == Source.BROADCAST else channels
            address, strides = self._walk(
                self._scratchpad, counts, elements * kind.format.bits // 8
            )
            return constant() if source == Source.CONSTANT else address, strides, kind

        places = {"target": place(Source.SCRATCHPAD)}
        fields: dict[str, Any] = (
            {"low": constant(), "high": constant()} if dice.random() < 0.2 else {}
        )
        for name in "abc":
            source = dice.choice([Source.CONSTANT, Source.BROADCAST, *[Source.SCRATCHPAD] * 2])
            is_in_place = source == Source.SCRATCHPAD and dice.random() < 0.2
            places[name] = places["target"] if is_in_place else place(source)
            fields[f"{name}_source"] = source
        if not reduction and dice.random() < 0.3:
            blocks = -(-channels // config.accumulator_cols)
            row, (*strides, step) = self._walk(self._rows, (*counts, blocks), 1)
            places["a"] = row + (blocks - 1) * min(step, 0), tuple(strides), places["a"][2]
            fields |= {"a_source": Source.ACCUMULATORS, "block_stride": abs(step)}
        for name, (address, strides, kind) in places.items():
            fields |= {name: address, f"{name}_strides": strides, f"{name}_type": kind}
        return command(
            channels=channels,
            counts=counts,
            operation=dice.choice(choices_of(command, "operation")),
            function=dice.choice([Function.NONE, dice.choice(choices_of(command, "function"))]),
            channels_outermost=dice.randrange(2),
            **fields,
            **reduction,
        )

    def _transpose(self) -> Transpose:
        log_size, counts = self._random.randrange(3), self._counts(4)
        height, width = (self._up_to(self._config.bus_bytes >> log_size) for _ in range(2))
        source, source_strides = self._walk(self._scratchpad, (*counts, height), width << log_size)
        target, target_strides = self._walk(self._scratchpad, (*counts, width), height << log_size)
        return Transpose(
            source=source,
            target=target,
            height=height,
            width=width,
            source_pitch=source_strides[4],
            target_pitch=target_strides[4],
            counts=counts,
            source_strides=source_strides[:4],
            target_strides=target_strides[:4],
            log_size=log_size,
        )
