"""Random commands, legal and not, against plain loops."""

import dataclasses
import math
import random
from collections import Counter
from dataclasses import asdict

import numpy as np
import pytest

import weftcore as wc
from support.plain_machine import PlainMachine
from weftcore.golden.machine import Machine, Traffic, matrix
from weftcore.golden.spec.commands import (
    Combine,
    Element,
    Load,
    LutSetup,
    Matrix,
    Reduction,
    Setup,
    Store,
    Transpose,
    Vector,
    encode,
)

CONFIG = wc.Config(
    rows=3, cols=5, bus_bits=64, scratchpad_kib=2, accumulator_kib=1, formats=("int8", "int4")
)
CASES = 400


class Dice(random.Random):
    def counts(self, loops):
        return tuple(self.choice([1, 1, 1, 2, 2, 3]) for _ in range(loops))

    def stride(self):
        return self.choice([0, 1, self.randint(-9, 9), *(self.randint(-90, 90) for _ in range(4))])

    def strides(self, loops):
        return tuple(self.stride() for _ in range(loops))

    def address(self):
        near_an_end = self.choice([self.randrange(20), self.randrange(2020, 2050)])
        return near_an_end if self.random() < 0.08 else self.randrange(700, 1000)

    def flag(self):
        return self.randrange(2)

    def bits(self, width, signed=False):
        low, high = (-(1 << width - 1), (1 << width - 1) - 1) if signed else (0, (1 << width) - 1)
        return self.choice([low, high, self.randint(0, 4), self.randint(low, high)])

    def transfer(self):
        return {
            "memory": self.address(),
            "scratchpad": self.address(),
            "length": self.randint(1, 9),
            "counts": self.counts(4),
            "memory_strides": self.strides(4),
            "scratchpad_strides": self.strides(4),
        }

    def load(self):
        return Load(**self.transfer(), fill=self.flag(), pattern=self.getrandbits(32))

    def store(self):
        return Store(**self.transfer())

    def matrix(self):
        types = self.choice([(Element.INT8, Element.UINT8)] * 2 + [(Element.INT4, Element.UINT4)])
        return Matrix(
            input=self.address(),
            weights=self.address(),
            zeros=self.address(),
            accumulator=self.randrange(CONFIG.accumulator_rows),
            counts=self.counts(6),
            input_strides=self.strides(6),
            weight_strides=self.strides(4),
            pitch=self.stride(),
            depth=self.randint(1, CONFIG.rows),
            width=self.randint(1, CONFIG.cols),
            input_type=self.choice(types),
            weight_type=self.choice(types),
            input_zero=self.bits(8),
            weight_zero=self.bits(8),
            column_zeros=self.flag(),
            transposed=self.flag(),
            accumulate=self.flag(),
        )

    def bounds(self, width):
        widest = -(1 << width - 1), (1 << width - 1) - 1
        return self.choice([widest, widest, (-128, 127), (self.bits(9, True), self.bits(9, True))])

    def setup(self, may_look_up):
        (low, high), (sum_low, sum_high) = self.bounds(32), self.bounds(9)
        setup = Setup(
            bias=self.bits(32, True),
            multiplier=self.bits(24),
            shift=self.bits(6),
            zero=self.bits(9, True),
            low=low,
            high=high,
            first_multiplier=self.bits(24),
            other_multiplier=self.bits(24),
            other_zero=self.bits(9, True),
            sum_shift=self.choice([24, 25, self.bits(6)]),
            sum_zero=self.bits(9, True),
            sum_low=sum_low,
            sum_high=sum_high,
        )
        if not (may_look_up and self.flag()):
            return setup
        lut = {
            "lut": self.randrange(1700),
            "lut_signed": self.flag(),
            "lut_zero": self.bits(9, True),
        }
        return LutSetup(**asdict(setup), **lut)

    def vector(self):
        types = [Element.INT8, Element.UINT8, Element.INT32]
        sums, other, other_strides = self.flag(), self.address(), self.strides(3)
        is_in_place, combine = self.random() < 0.3, self.choice(list(Combine))
        return Vector(
            source=self.randrange(CONFIG.accumulator_rows) if sums else self.address(),
            other=other,
            target=other if is_in_place else self.address(),
            table=self.address(),
            channels=self.randint(1, 12),
            counts=(*self.counts(3), 1, 1) if combine == Combine.MULTIPLY else self.counts(5),
            source_strides=[self.randint(-2, 3) for _ in range(5)] if sums else self.strides(5),
            other_strides=other_strides,
            target_strides=other_strides
            if is_in_place
            else self.choice([(450, 150, -50)] * 3 + [self.strides(3)]),
            block_stride=self.randrange(5),
            source_type=self.choice(types),
            other_type=self.choice(types),
            target_type=self.choice(types),
            reduction=self.choice(list(Reduction)),
            combine=combine,
            from_accumulators=sums,
            per_channel=self.flag(),
        )

    def transpose(self):
        log_size, counts = self.randrange(3), self.counts(4)
        command = Transpose(
            source=self.address(),
            target=self.address(),
            height=self.randint(1, 8 >> log_size),
            width=self.randint(1, 8 >> log_size),
            source_pitch=self.stride(),
            target_pitch=self.stride(),
            counts=counts,
            source_strides=self.strides(4),
            target_strides=self.strides(4),
            log_size=log_size,
        )
        if self.flag():
            return command
        # Random strides mostly overlap, so half the targets are laid out apart.
        strides = tuple(64 * math.prod(counts[loop + 1 :]) for loop in range(4))
        return dataclasses.replace(command, target=1300, target_pitch=-8, target_strides=strides)


def broken_rule(command, plain):
    if not isinstance(command, Vector | Transpose):
        return None
    if any(len(outputs) > 1 for outputs in plain.writes.values()):
        return "twice"
    both = plain.writes.keys() & plain.reads.keys()
    if isinstance(command, Transpose):
        return "both reads and writes" if both else None
    is_foreign = any(set(plain.reads[place]) != set(plain.writes[place]) for place in both)
    return "for another" if is_foreign else None


def contents(machine):
    return PlainMachine(machine).spaces


def check(setup, command):
    """Returns how the command ended."""
    machine = Machine(CONFIG, np.random.default_rng(1).integers(0, 256, 2040, np.uint8))
    before, plain = contents(machine), PlainMachine(machine)
    plain.execute(setup)
    plain.execute(command)
    words = encode(setup) + encode(command)
    if plain.faults:
        with pytest.raises(wc.DeviceFault) as stopped:
            machine.run(words)
        assert (stopped.value.fault, stopped.value.position) == (min(plain.faults), 1), command
        assert contents(machine) == before
        return stopped.value.fault.name
    if rule := broken_rule(command, plain):
        with pytest.raises(wc.Error, match=f"command 1 .*{rule}"):
            machine.run(words)
        assert contents(machine) == before
        return rule
    moved = (
        sum(len(times) for (space, _), times in touched.items() if space == "memory")
        for touched in (plain.reads, plain.writes)
    )
    assert machine.run(words) == Traffic(*moved)
    assert contents(machine) == plain.spaces, (setup, command)
    return "done"


@pytest.mark.parametrize(
    ("kind", "refusals"),
    [
        ("load", {"BUS_READ"}),
        ("store", {"BUS_WRITE"}),
        ("matrix", {"ACCUMULATOR_RANGE"}),
        ("vector", {"ACCUMULATOR_RANGE", "twice", "for another"}),
        ("transpose", {"twice", "both reads and writes"}),
    ],
)
def test_command_equals_plain_loops(kind, refusals):
    dice = Dice(0)
    endings = Counter(
        check(dice.setup(kind == "vector"), getattr(dice, kind)()) for _ in range(CASES)
    )
    assert endings.keys() == {"done", "SCRATCHPAD_RANGE", *refusals}
    assert endings["done"] > CASES / 4


def test_large_product_is_the_same_in_parts(monkeypatch):
    monkeypatch.setattr(matrix, "_MOST_BYTES_AT_ONCE", 8)
    dice = Dice(1)
    assert [check(Setup(), dice.matrix()) for _ in range(40)].count("done") > 20


@pytest.mark.parametrize("shift", [1, 2, 3])
def test_ties_round_to_even(shift):
    command = Vector(target=1024, channels=200, target_type=Element.INT32)
    assert check(Setup(shift=shift), command) == "done"
    scaled = Setup(first_multiplier=1, sum_shift=shift, sum_low=-256, sum_high=255)
    assert check(scaled, Vector(target=1024, channels=200, combine=Combine.SCALED_ADD)) == "done"
