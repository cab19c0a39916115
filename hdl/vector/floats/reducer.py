"""The partial results of a reduction, and what joins them."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import FloatReduction
from weftcore.golden.spec.commands.floats import NEIGHBOURS, PARTIALS_PER_LANE
from weftcore.golden.spec.formats import FP32
from weftcore.hdl.common.pipeline import assign, delayed, named, registered
from weftcore.hdl.memories.sram import Sram
from weftcore.hdl.vector.floats.joiner import EXTRA_BITS, WIDE, Joiner

SLOT = range(PARTIALS_PER_LANE)
_SIGN = 1 << FP32.bits - 1


def join_layout(lanes: int) -> data.StructLayout:
    """What joins the word of partial results in `slot`, which is empty if it `is_new`.

    That is the word in `slot | far`, if `far`, a power of two, is not 0; else its own lanes `shift`
    further up, if that is not 0; and else the elements that arrive. A sum that `is_running`
    keeps its extra bits.
    """
    shift = range(max(_shifts(lanes), default=0) + 1)
    flags = dict.fromkeys(("is_valid", "is_new", "is_running"), 1)
    return data.StructLayout({**flags, "slot": SLOT, "far": SLOT, "shift": shift})


def _shifts(lanes: int) -> dict[int, list[int]]:
    """The lanes that take a partner at each distance. The others keep their value."""
    takers = {shift: set(range(shift)) for shift in range(1, lanes) if shift.bit_count() == 1}
    for shift in range(1, NEIGHBOURS) if lanes >= NEIGHBOURS else ():
        takers.setdefault(shift, set()).update(range(0, lanes, NEIGHBOURS))
    return {shift: sorted(own) for shift, own in takers.items()}


class Reducer(wiring.Component):
    """One `join` in each cycle of `enable`. The first `width` of the `elements` count.

    `results` are the joined word, `latency` cycles later. From the cycle after that
    on, another join may use the word. Nothing stalls: `enable` stays high meanwhile, and
    `reduction` holds still. With `from_zero`, an empty word is +0 and not what changes nothing.

    The slots lie in two banks by their parity, so two that differ in one bit are read at once.
    """

    enable: Signal
    reduction: Signal
    from_zero: Signal
    join: Any
    width: Signal
    elements: Signal
    results: Any

    latency = 1 + Joiner.latency
    assert latency == timing.FLOAT_REDUCTION, f"golden/spec/timing.py must say {latency}"

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        super().__init__(
            {
                "enable": In(1),
                "reduction": In(range(len(FloatReduction))),
                "from_zero": In(1),
                "join": In(join_layout(lanes)),
                "width": In(range(lanes + 1)),
                "elements": In(FP32.bits * lanes),
                "results": Out(data.ArrayLayout(FP32.bits, lanes)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        banks = [
            Sram(width=WIDE.bits * self._lanes, depth=PARTIALS_PER_LANE // 2) for _ in range(2)
        ]
        with m.If(self.enable):
            join = registered(m, "reading", self.join)
            width = registered(m, "arrived_width", self.width)
            elements = registered(m, "arrived", self.elements)
            slot = delayed(m, "joining", join.slot, Joiner.latency)
        is_valid = named(m, "is_valid", self.enable & self.join.is_valid)
        is_done = delayed(m, "is_joining", is_valid, self.latency, reset=True)

        even, odd = (bank.read_data for bank in banks)
        is_odd = named(m, "is_odd", join.slot.xor())
        own, other = (
            [named(m, f"{name}_{lane}", Mux(is_odd, *pair)) for lane, pair in self._by_lane(*words)]
            for name, words in (("own", (odd, even)), ("other", (even, odd)))
        )
        neutral = named(m, "neutral", self._neutral())
        start = named(m, "start", Mux(self.from_zero, 0, neutral))
        joiners = [Joiner() for _ in range(self._lanes)]
        for lane, joiner in enumerate(joiners):
            m.submodules[f"joiner_{lane}"] = joiner
            partner = Mux(lane < width, elements.word_select(lane, FP32.bits), neutral)
            for shift, takers in _shifts(self._lanes).items():
                if lane in takers:
                    partner = Mux(join.shift == shift, own[lane + shift][EXTRA_BITS:], partner)
            m.d.comb += assign(
                joiner,
                enable=self.enable,
                reduction=self.reduction,
                is_running=join.is_running,
                a=Mux(join.is_new, start.shift_left(EXTRA_BITS), own[lane]),
                b=Mux(join.far != 0, other[lane][EXTRA_BITS:], partner).shift_left(EXTRA_BITS),
            )

        for parity, bank in enumerate(banks):
            m.submodules[f"partials_{parity}"] = bank
            is_own = named(m, f"has_slot_{parity}", self.join.slot.xor() == parity)
            m.d.comb += assign(
                bank,
                read_enable=is_valid & Mux(is_own, ~self.join.is_new, self.join.far != 0),
                read_address=(self.join.slot | Mux(is_own, 0, self.join.far))[1:],
                write_enable=is_done & (slot.xor() == parity),
                write_address=slot[1:],
                write_data=Cat(joiner.y for joiner in joiners),
            )
        m.d.comb += self.results.eq(Cat(joiner.y[EXTRA_BITS:] for joiner in joiners))
        return m

    def _by_lane(self, *words: Signal) -> Any:
        for lane in range(self._lanes):
            yield lane, [word.word_select(lane, WIDE.bits) for word in words]

    def _neutral(self) -> Any:
        """What changes no number that it joins. For a sum, +0 would change -0."""
        extreme = Cat(Const(FP32.infinity, FP32.bits - 1), self.reduction == FloatReduction.MAX)
        return Mux(self.reduction == FloatReduction.SUM, _SIGN, extreme)
