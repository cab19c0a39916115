"""IEEE 754 arithmetic, rounded to nearest even, for what is not summed in blocks."""

from collections.abc import Collection
from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout, StructLayout
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.formats import FP64, Format
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.mma import floats
from weftcore.hdl.mma.stages import pipeline

# Bits below the last that counts: enough to round after cancelling one, and a sticky bit.
_GUARD_BITS = 4


class FusedMultiplyAdd(wiring.Component):
    """d = a·b + c, `latency` cycles of `enable` later: one for each step in `registered`.

    With `has_floor` there is an input `floors`, which rounds down to a whole number instead. It
    holds still meanwhile.
    """

    enable: Signal
    a: Signal
    b: Signal
    c: Signal
    d: Signal
    floors: Signal

    _STEPS = ("unpack", "multiply", "align", "add", "count", "normalise", "round")
    latency = len(_STEPS)
    assert latency == timing.FP64_MULTIPLY_ADD, f"golden/spec/timing.py must say {latency}"

    def __init__(
        self,
        format: Format = FP64,
        registered: Collection[str] = _STEPS,
        *,
        has_floor: bool = False,
    ) -> None:
        self._format, self._registered, self.latency = format, registered, len(registered)
        operands = dict.fromkeys("abc", In(format.bits))
        operands |= {"floors": In(1)} if has_floor else {}
        self._has_floor = has_floor
        super().__init__({"enable": In(1), **operands, "d": Out(format.bits)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        format = self._format
        unpacked, multiplied, aligned, added, counted, normalised, rounded = pipeline(
            m, _layouts(format), self.enable, self._registered
        )
        a, b, c = (floats.unpack_as(m, x, getattr(self, x), format) for x in "abc")
        unpacked.take(
            factors=[a.significand, b.significand],
            exponent=floats.product_exponent(a, b),
            c=c.significand,
            c_exponent=c.exponent,
            signs=Cat(a.negative ^ b.negative, c.negative),
            infinite=floats.infinities(a, b) | floats.infinities(c),
        )

        # c starts wholly above the product, two bits clear of it, and only ever shifts right.
        s = unpacked
        above = named(m, "above_product", s.exponent + (len(s.c) + 3 - format.bias))
        c_leads = named(m, "c_leads", above < s.c_exponent)
        multiplied.take(
            product=s.factors[0] * s.factors[1],
            distance=Mux(c_leads, 0, above - s.c_exponent),
            room=Mux(c_leads, s.c_exponent, above),
        )

        s = multiplied
        c = floats.shift_sticky(m, s.c, len(aligned.c) - len(s.c), s.distance)
        product = s.product.shift_left(_GUARD_BITS)
        aligned.take(product=product, c=c)

        s = aligned
        total = Mux(named(m, "subtract", s.signs.xor()), s.product - s.c, s.product + s.c)
        added.take(total=total)

        s = added
        magnitude = named(m, "magnitude", abs(s.total)[:-1])
        counted.take(
            magnitude=magnitude,
            zeros=floats.leading_zeros(magnitude),
            negative=Mux(s.total == 0, s.signs.all(), s.signs[0] ^ s.total[-1]),
        )

        s = counted
        fraction, field = floats.normalise(m, "sum", s.magnitude, s.zeros, s.room)
        normalised.take(fraction=fraction, field=field)

        s = normalised
        magnitude = floats.pack(m, "rounded", format, s.fraction, s.field, nearest=True)
        if self._has_floor:
            whole = floats.floor(m, format, s.fraction, s.field, s.negative)
            magnitude = Mux(self.floors, whole, magnitude)
        rounded.take(d=floats.result(format, s.negative, magnitude, s.infinite))
        m.d.comb += self.d.eq(rounded.d)
        return m


def _layouts(format: Format) -> dict[str, StructLayout]:
    """`signs` are the product's and c's. `room` is the exponent of the aligned c's top bit."""
    precision, exponent = format.fraction_bits + 1, format.exponent_bits + 1
    product, c = 2 * precision, 3 * precision + 2 + _GUARD_BITS
    before_sum, after_sum = {"signs": 2, "infinite": 2}, {"negative": 1, "infinite": 2}
    operands = {"factors": ArrayLayout(precision, 2), "c": precision, "c_exponent": exponent - 1}
    fields = {
        "unpack": before_sum | operands | {"exponent": exponent},
        "multiply": before_sum
        | {"product": product, "c": precision, "distance": exponent, "room": exponent},
        "align": before_sum | {"product": product + _GUARD_BITS, "c": c, "room": exponent},
        "add": before_sum | {"total": signed(c + 2), "room": exponent},
        "count": after_sum | {"magnitude": c + 1, "zeros": range(c + 1), "room": exponent},
        "normalise": after_sum | {"fraction": c, "field": exponent + 1},
        "round": {"d": format.bits},
    }
    return {step: StructLayout(own) for step, own in fields.items()}
