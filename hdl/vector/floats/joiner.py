"""The sum, the larger or the smaller of two floats."""

from dataclasses import replace

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import FloatReduction
from weftcore.golden.spec.commands.floats import RUNNING_SUM_BITS
from weftcore.golden.spec.formats import FP32
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.common.replicated import Replicated
from weftcore.hdl.mma import floats
from weftcore.hdl.mma.stages import pipeline

# FP32, with further bits below its fraction.
EXTRA_BITS = RUNNING_SUM_BITS - 1 - FP32.fraction_bits
WIDE = replace(FP32, bits=FP32.bits + EXTRA_BITS, fraction_bits=RUNNING_SUM_BITS - 1)
# Enough to round after cancelling one bit, and a sticky bit.
_GUARD_BITS = 3
_TOTAL_BITS = 1 + RUNNING_SUM_BITS + _GUARD_BITS
_RESULT = {"negative": 1, "infinite": 2, "is_running": 1}
_STAGES = {
    "order": {"first": WIDE.bits, "second": WIDE.bits, "is_running": 1},
    "add": _RESULT | {"total": _TOTAL_BITS, "room": FP32.exponent_bits},
    "normalise": _RESULT | {"fraction": _TOTAL_BITS - 1, "field": FP32.exponent_bits + 1},
    "round": {"y": WIDE.bits},
}


class Joiner(Replicated):
    """y joins a and b, `latency` cycles of `enable` later. `reduction` holds still meanwhile.

    A sum puts the larger magnitude first. MAX and MIN put their result first, and add nothing.
    All three are `WIDE`. A sum is rounded to FP32, or if it `is_running` to odd in all its bits.
    """

    enable: Signal
    reduction: Signal
    is_running: Signal
    a: Signal
    b: Signal
    y: Signal

    latency = len(_STAGES)

    def __init__(self) -> None:
        mode = {"enable": In(1), "reduction": In(range(len(FloatReduction)))}
        super().__init__(
            {
                **mode,
                "is_running": In(1),
                "a": In(WIDE.bits),
                "b": In(WIDE.bits),
                "y": Out(WIDE.bits),
            }
        )

    @property
    def kind(self) -> str:
        return "float_joiner"

    def build(self) -> Module:
        m = Module()
        layouts = {step: data.StructLayout(fields) for step, fields in _STAGES.items()}
        ordered, added, normalised, rounded = pipeline(m, layouts, self.enable, layouts)
        a, b, adds = self.a, self.b, named(m, "adds", self.reduction == FloatReduction.SUM)

        is_smaller = named(m, "is_smaller", a[:-1] < b[:-1])
        is_below = a[-1] ^ (is_smaller & (a[-1] == b[-1]))
        loses = is_below ^ (self.reduction == FloatReduction.MIN)
        swaps = named(m, "swaps", Mux(adds, is_smaller, loses))
        ordered.take(first=Mux(swaps, b, a), second=Mux(swaps, a, b), is_running=self.is_running)

        first = floats.unpack_as(m, "first", ordered.first, WIDE)
        second = floats.unpack_as(m, "second", ordered.second, WIDE)
        distance = (first.exponent - second.exponent)[: FP32.exponent_bits]
        aligned = floats.shift_sticky(m, Mux(adds, second.significand, 0), _GUARD_BITS, distance)
        aligned, larger = named(m, "aligned", aligned), first.significand.shift_left(_GUARD_BITS)
        subtracts = named(m, "subtracts", adds & (first.negative != second.negative))
        cancels = subtracts & (ordered.first[:-1] == ordered.second[:-1])
        added.take(
            total=Mux(subtracts, larger - aligned, larger + aligned),
            room=first.exponent,
            negative=first.negative & ~cancels,
            infinite=floats.infinities(first)
            | Mux(adds | second.nan, floats.infinities(second), 0),
        )

        s = added
        zeros = named(m, "zeros", floats.leading_zeros(s.total))
        fraction, field = floats.normalise(m, "sum", s.total, zeros, s.room)
        normalised.take(fraction=fraction, field=field)

        s = normalised
        magnitude = floats.pack(m, "rounded", FP32, s.fraction, s.field, nearest=True)
        odd = s.fraction[-WIDE.fraction_bits :] | s.fraction[: -WIDE.fraction_bits].any()
        running = floats.pack(m, "running", WIDE, odd, s.field, nearest=False)
        magnitude = Mux(s.is_running, running, magnitude.shift_left(EXTRA_BITS))
        rounded.take(y=floats.result(WIDE, s.negative, magnitude, s.infinite))
        m.d.comb += self.y.eq(rounded.y)
        return m
