"""The arithmetic of a vector command, for one channel."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import Combine, LutSetup, Reduction, Setup, Vector
from weftcore.hdl.common.commands import command_layout, field_shapes
from weftcore.hdl.common.pipeline import delayed, named, registered
from weftcore.hdl.common.replicated import Replicated
from weftcore.hdl.vector.rounding import ROUNDING_CYCLES, round_and_clamp

SCALING = data.StructLayout(field_shapes(Setup, "bias", "multiplier", "shift"))
MODE = data.StructLayout(field_shapes(Vector, "reduction", "combine"))
LUT_MODE = data.StructLayout({"is_on": 1, **field_shapes(LutSetup, "lut_signed", "lut_zero")})
_PIECE_BITS = 16


class Requantizer(Replicated):
    """One element per cycle: sum, add the bias, scale, round and clamp.

    With `step`, `value` joins the window, or starts one with `first`. `scaling` goes with a
    window's last step, and `result` follows that step by `result_cycles`. `setup` holds still
    meanwhile; all holds without `enable`.

    With an `activation_unit` it gives `lut_index` to an SRAM, whose `lut_entry` follows a cycle
    later. While `lut_mode` is on, the result takes `lut_cycles` more.
    """

    result_cycles, lut_cycles = 4 + ROUNDING_CYCLES, 2
    assert (result_cycles, lut_cycles) == (timing.INTEGER_LANE, timing.LUT_READ), (
        f"golden/spec/timing.py must say {result_cycles} and {lut_cycles}"
    )

    enable: Signal
    step: Signal
    first: Signal
    value: Signal
    scaling: Any
    setup: Any
    result: Signal
    lut_mode: Any
    lut_index: Signal
    lut_entry: Signal

    def __init__(self, *, activation_unit: bool = True, **ports: wiring.Member) -> None:
        self._activation_unit = activation_unit
        lut = {"lut_mode": In(LUT_MODE), "lut_index": Out(8), "lut_entry": In(8)}
        super().__init__(
            {
                "enable": In(1),
                "step": In(1),
                "first": In(1),
                "value": In(signed(32)),
                "scaling": In(SCALING),
                "setup": In(command_layout(Setup)),
                "result": Out(signed(32)),
                **ports,
                **(lut if activation_unit else {}),
            }
        )

    @property
    def kind(self) -> str:
        return "vector_requantizer" if self._activation_unit else "plain_vector_requantizer"

    def build(self) -> Module:
        m = Module()
        total = Signal(signed(32), reset_less=True)
        with m.If(self.step):
            m.d.sync += total.eq(Mux(self.first, self.value, total + self.value))
        with m.If(self.enable):
            result = self._scale(m, total + registered(m, "bias", self.scaling.bias))
        m.d.comb += self.result.eq(self._look_up(m, result))
        return m

    def _centred(self, difference: Any) -> Value:
        """A byte less its zero point."""
        return difference[: len(self.setup.other_zero)].as_signed()

    def _scale(self, m: Module, biased: Value) -> Value:
        biased = registered(m, "biased", biased[:32])
        multiplier = delayed(m, "multiplier", self.scaling.multiplier, 2)
        product = _product(m, "scaled", biased.as_signed(), multiplier)
        return round_and_clamp(
            m,
            "result",
            registered(m, "product", product),
            shift=delayed(m, "shift", self.scaling.shift, 4),
            zero=self.setup.zero,
            low=self.setup.low,
            high=self.setup.high,
        )

    def _look_up(self, m: Module, result: Value) -> Value:
        """The result through the table, if there is one and it is on."""
        if not self._activation_unit:
            return result
        mode, byte = self.lut_mode, self.lut_entry
        m.d.comb += self.lut_index.eq(result)
        with m.If(self.enable & mode.is_on):
            entry = Cat(byte, byte[-1] & mode.lut_signed) - mode.lut_zero
            entry = registered(m, "entry", self._centred(entry))
        return named(m, "activated", Mux(mode.is_on, entry, result))


class Lane(Requantizer):
    """A requantizer that can also take a window's maximum, and has a second operand.

    `other` goes with a window's last step. It is added, or with an `activation_unit` multiplied,
    ahead of the scaling, or else it joins the result in `scaled_sum`. That follows the step by
    `scaled_sum_cycles`, and those of a look-up. `mode` holds still meanwhile.
    """

    scaled_sum_cycles = Requantizer.result_cycles + 2 + ROUNDING_CYCLES
    assert scaled_sum_cycles == timing.INTEGER_LANE + timing.SCALED_ADD, (
        f"golden/spec/timing.py must say {scaled_sum_cycles - Requantizer.result_cycles}"
    )

    other: Signal
    mode: Any
    scaled_sum: Signal

    def __init__(self, *, activation_unit: bool = True) -> None:
        ports = {"other": In(signed(32)), "mode": In(MODE), "scaled_sum": Out(signed(32))}
        super().__init__(activation_unit=activation_unit, **ports)

    @property
    def kind(self) -> str:
        return "vector_lane" if self._activation_unit else "plain_vector_lane"

    def build(self) -> Module:
        m = Module()
        total = Signal(signed(32), reset_less=True)
        larger = Mux(self.value > total, self.value, total)
        joined = Mux(self.mode.reduction == Reduction.MAX, larger, total + self.value)
        with m.If(self.step):
            m.d.sync += total.eq(Mux(self.first, self.value, joined))

        is_scaled_add = named(m, "is_scaled_add", self.mode.combine == Combine.SCALED_ADD)
        with m.If(self.enable):
            other = self._centred(self.other - self.setup.other_zero)
            other = registered(m, "other_centred", other)
            result = self._scale(m, self._combine(m, total, other))
        result = self._look_up(m, result)
        with m.If(self.enable & is_scaled_add):
            other = delayed(m, "other_at_result", other, self.result_cycles - 1)
        if self._activation_unit:
            with m.If(self.enable & is_scaled_add):
                later = delayed(m, "other_at_entry", other, self.lut_cycles)
            other = named(m, "other_in_step", Mux(self.lut_mode.is_on, later, other))
        with m.If(self.enable & is_scaled_add):
            scaled_sum = self._add_scaled(m, result, other)
        m.d.comb += [self.result.eq(result), self.scaled_sum.eq(scaled_sum)]
        return m

    def _combine(self, m: Module, total: Signal, other: Value) -> Value:
        addend = self.scaling.bias + Mux(self.mode.combine == Combine.ADD, self.other, 0)
        biased = total + registered(m, "addend", addend[:32])
        if not self._activation_unit:
            return biased
        factor = registered(m, "factor", self._centred(self.value + self.scaling.bias))
        return Mux(self.mode.combine == Combine.MULTIPLY, factor * other, biased)

    def _add_scaled(self, m: Module, result: Value, other: Value) -> Value:
        setup = self.setup
        first_term = _product(m, "first_term", self._centred(result), setup.first_multiplier)
        other_term = _product(m, "other_term", other, setup.other_multiplier)
        return round_and_clamp(
            m,
            "sum",
            registered(m, "terms", first_term + other_term),
            shift=setup.sum_shift,
            zero=setup.sum_zero,
            low=setup.sum_low,
            high=setup.sum_high,
        )


def _product(m: Module, name: str, value: Any, multiplier: Any) -> Any:
    """A signed `value` times a `multiplier`, one cycle later.

    Each part fits an FPGA's multiplier block, whose wires leave no time to add in the same cycle.
    """
    parts = [
        registered(m, f"{name}_{own}_{other}", piece * factor).shift_left(own + other)
        for own, piece in _pieces(value)
        for other, factor in _pieces(multiplier)
    ]
    total: Any = sum(parts[1:], parts[0])
    return total[: len(value) + len(multiplier)].as_signed()


def _pieces(number: Any) -> list[tuple[int, Any]]:
    """The number in one or two pieces, each with the place of its lowest bit."""
    if len(number) <= _PIECE_BITS + 1:
        return [(0, number)]
    return [(0, number[:_PIECE_BITS]), (_PIECE_BITS, number.shift_right(_PIECE_BITS))]
