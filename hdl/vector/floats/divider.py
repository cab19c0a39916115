"""IEEE 754 division, rounded to nearest even."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.formats import FP32
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.mma import floats
from weftcore.hdl.mma.stages import pipeline, sized

_PRECISION = FP32.fraction_bits + 1
# The first may be 0, and the last decides the rounding, with the remainder as the sticky bit.
_QUOTIENT_BITS = _PRECISION + 2
# Two subtractions are about as slow as the lane's multiplier.
_BITS_PER_STAGE = 2
_ROOM = signed(FP32.exponent_bits + 2)


class Divider(wiring.Component):
    """q = a / b, `latency` cycles of `enable` later, by restoring division.

    It takes a pair in each cycle of `enable`, and holds still in the others.
    """

    enable: Signal
    a: Signal
    b: Signal
    q: Signal

    latency = _QUOTIENT_BITS // _BITS_PER_STAGE + 3

    def __init__(self) -> None:
        super().__init__({"enable": In(1), "a": In(32), "b": In(32), "q": Out(32)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        layouts = _layouts()
        split, *subtractions, scaled, rounded = pipeline(m, layouts, self.enable, layouts)

        a, b = (floats.unpack_as(m, name, getattr(self, name), FP32) for name in "ab")
        a_zeros = named(m, "a_zeros", floats.leading_zeros(a.significand))
        b_zeros = named(m, "b_zeros", floats.leading_zeros(b.significand))
        negative = named(m, "negative", a.negative ^ b.negative)
        is_nan = a.nan | b.nan | a.zero & b.zero | a.special & b.special
        split.take(
            remainder=Mux(b.special, 0, (a.significand << a_zeros)[:_PRECISION]),
            divisor=b.significand << b_zeros,
            quotient=0,
            room=(a.exponent - a_zeros) - (b.exponent - b_zeros) + (FP32.bias - 1),
            negative=negative,
            infinite=Mux(is_nan, 3, Mux(a.special | b.zero, Mux(negative, 2, 1), 0)),
        )

        s = split
        for following in subtractions:
            remainder, quotient = s.remainder, s.quotient
            for _ in range(_BITS_PER_STAGE):
                bit = len(quotient)
                difference = named(m, f"difference_{bit}", remainder - s.divisor)
                kept = Mux(difference[-1], remainder, difference)[:_PRECISION]
                remainder = sized(m, f"remainder_{bit}", len(remainder), kept.shift_left(1))
                quotient = Cat(~difference[-1], quotient)
            following.take(remainder=remainder, quotient=quotient)
            s = following

        magnitude = named(m, "magnitude", Cat(s.remainder.any(), s.quotient))
        fraction, field = floats.denormalise(m, "quotient", magnitude, ~magnitude[-1], s.room)
        scaled.take(fraction=fraction, field=field)

        s = scaled
        magnitude = floats.pack(m, "rounded", FP32, s.fraction, s.field, nearest=True)
        rounded.take(q=floats.result(FP32, s.negative, magnitude, s.infinite))
        m.d.comb += self.q.eq(rounded.q)
        return m


def _layouts() -> dict[str, data.StructLayout]:
    """`room` is the exponent of the quotient's first bit, above FP32's lowest."""
    common = {"negative": 1, "infinite": 2}
    dividing = common | {"room": _ROOM, "remainder": _PRECISION + 1, "divisor": _PRECISION}
    fields = {
        f"with_{bits}_bits": dividing | {"quotient": bits}
        for bits in range(0, _QUOTIENT_BITS + 1, _BITS_PER_STAGE)
    }
    fields["scale"] = common | {"fraction": _QUOTIENT_BITS, "field": _ROOM.width}
    fields["round"] = {"q": FP32.bits}
    return {step: data.StructLayout(own) for step, own in fields.items()}
