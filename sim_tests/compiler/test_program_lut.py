"""The activation unit, as `Program.vector` gives it."""

import numpy as np
import pytest

import weftcore as wc
from support.configs import TINY
from weftcore.golden.spec.commands import LutSetup, Setup


def operands(program):
    return [program.scratchpad(256, np.int8) for _ in range(3)]


def test_a_table_is_copied_again_only_after_a_change_or_another_setup():
    program = wc.Program(TINY)
    x, y, lut = operands(program)
    for call in ("lut", "lut", "other bytes", "lut", "its bytes", "lut", "plain", "lut"):
        if call.endswith("bytes"):
            program.fill(lut[255:] if call == "its bytes" else x, 1)
        else:
            program.vector(y, x, lut=lut if call == "lut" else None)
    setups = [type(command) for command in program.commands if isinstance(command, Setup)]
    assert setups == [LutSetup, LutSetup, Setup, LutSetup]


def test_a_product_and_then_a_table():
    a, b, entries = np.random.default_rng(0).integers(-128, 128, (3, 256), np.int8)
    with wc.Device(TINY, "golden") as device:
        program, result = wc.Program(TINY), device.tensor(np.zeros(256, np.int8))
        x, y, lut = operands(program)
        for local, array in (x, a), (y, b), (lut, entries):
            program.load(local, device.tensor(array))
        scale = wc.Requantization(2**-8, 3)
        program.vector(x, x, y, multiply=True, bias=-5, other_zero=-128, requantize=scale, lut=lut)
        program.store(result, x)
        device.launch(program)
        product = np.rint((a.astype(int) - 5) * (b.astype(int) + 128) / 256) + 3
        np.testing.assert_array_equal(result.numpy(), entries[product.clip(-128, 127).astype(int)])


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("256 int8 or uint8", lambda p, x, y, lut: p.vector(y, x, lut=lut[:255])),
        ("Program.scratchpad", lambda p, x, y, lut: p.vector(y, x, lut=np.zeros(256, np.int8))),
        ("takes bytes", lambda p, x, y, lut: p.vector(y, x, bias=1, lut=lut)),
        ("overlaps", lambda p, x, y, lut: p.vector(lut, x, lut=lut)),
        ("needs `other`", lambda p, x, y, lut: p.vector(y, x, multiply=True)),
        ("no int8", lambda p, x, y, lut: p.vector(y, x, lut, multiply=True, other_zero=128)),
        ("would be ignored", lambda p, x, y, lut: p.vector(y, x, lut, other_zero=1)),
    ],
)
def test_refusals(message, call):
    program = wc.Program(TINY)
    with pytest.raises(wc.Error, match=message):
        call(program, *operands(program))
    assert not len(program)


def test_a_configuration_without_it_refuses_both():
    program = wc.Program(TINY.replace(activation_unit=False))
    x, y, lut = operands(program)
    for options in {"lut": lut}, {"other": lut, "multiply": True}:
        with pytest.raises(wc.Error, match="needs the activation unit"):
            program.vector(y, x, **options)
