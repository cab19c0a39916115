"""The arithmetic of a float command, for one channel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import ExtendedFloat, Function, Operation, Source
from weftcore.golden.spec.formats import FORMAT_CODE_BITS, FP32, Format
from weftcore.hdl.common.commands import field_shapes
from weftcore.hdl.common.pipeline import assign, named, registered
from weftcore.hdl.common.replicated import Replicated
from weftcore.hdl.mma.ieee import FusedMultiplyAdd
from weftcore.hdl.vector.floats import comparisons
from weftcore.hdl.vector.floats.conversions import CONVERSION_CYCLES, from_fp32, to_fp32
from weftcore.hdl.vector.floats.divider import Divider
from weftcore.hdl.vector.floats.functions import FunctionUnit

OPERANDS = "abc"
MODE = data.StructLayout(
    field_shapes(
        ExtendedFloat,
        *OPERANDS,
        *("low", "high", "a_source", "b_source", "c_source", "a_type", "target_type"),
        *("operation", "function"),
    )
)

MULTIPLYING = tuple(operation for operation in Operation if operation.multiplies)
_MULTIPLY_ADD_STEPS = ("multiply", "align", "add", "count", "normalise", "round")
_CHOICE_CYCLES = _CLAMP_CYCLES = 1


class Sections(NamedTuple):
    """The parts of a lane that a command passes only if it needs them."""

    multiplier: Any
    divider: Any
    function: Any
    narrowing: Any


def sections_in_use(mode: Any) -> Sections:
    return Sections(
        mode.operation.matches(*MULTIPLYING),
        mode.operation == Operation.DIVIDE,
        mode.function != Function.NONE,
        mode.target_type != FP32.code,
    )


class FloatLane(Replicated):
    """One element per cycle: widen, operate, apply the function, clamp, and narrow.

    `word` holds an element of `word_type`, which replaces the operands in `loads`; the others stay.
    `sum` is `a` from the accumulators. The `result` for the operands as they then stand follows by
    `least_cycles`, and by `further_cycles` more for each section in use. `mode` holds still
    meanwhile. All holds without `enable`, and so does a section that is not in use.
    """

    least_cycles = CONVERSION_CYCLES + 1 + _CHOICE_CYCLES + _CLAMP_CYCLES
    further_cycles = Sections(
        len(_MULTIPLY_ADD_STEPS) - _CHOICE_CYCLES,
        Divider.latency - _CHOICE_CYCLES,
        FunctionUnit.latency,
        CONVERSION_CYCLES,
    )
    assert least_cycles == timing.FLOAT_LANE, f"golden/spec/timing.py must say {least_cycles}"
    assert further_cycles == (
        timing.FLOAT_MULTIPLY_ADD,
        timing.FLOAT_DIVIDE,
        timing.FLOAT_FUNCTION,
        timing.FLOAT_NARROWING,
    ), f"golden/spec/timing.py must say {further_cycles}"

    enable: Signal
    mode: Any
    loads: Signal
    word: Signal
    word_type: Signal
    sum: Signal
    result: Signal
    not_finite: Signal

    def __init__(self, formats: Sequence[Format]) -> None:
        self._formats = tuple(formats)
        super().__init__(
            {
                "enable": In(1),
                "mode": In(MODE),
                "loads": In(len(OPERANDS)),
                "word": In(32),
                "word_type": In(FORMAT_CODE_BITS),
                "sum": In(32),
                "result": Out(32),
                "not_finite": Out(1),
            }
        )

    @property
    def kind(self) -> str:
        return "_".join(["float_lane", *(format.name for format in self._formats)])

    def build(self) -> Module:
        m = Module()
        mode = self.mode
        in_use = sections_in_use(mode)._asdict()
        uses = Sections(*(named(m, f"uses_{name}", is_used) for name, is_used in in_use.items()))
        a, b, c = self._operands(m)

        multiplier = FusedMultiplyAdd(FP32, _MULTIPLY_ADD_STEPS, has_floor=True)
        m.submodules.multiplier = multiplier
        addend = c ^ (mode.operation == Operation.MULTIPLY_SUBTRACT).shift_left(FP32.bits - 1)
        m.d.comb += assign(multiplier, enable=self.enable & uses.multiplier, a=a, b=b, c=addend)
        m.d.comb += multiplier.floors.eq(mode.operation == Operation.FLOOR)
        m.submodules.divider = divider = Divider()
        m.d.comb += assign(divider, enable=self.enable & uses.divider, a=a, b=b)
        choice = comparisons.choose(m, mode.operation, a, b, c)
        with m.If(self.enable & ~uses.multiplier):
            chosen = registered(m, "chosen", choice)
        x = named(
            m, "operated", Mux(uses.multiplier, multiplier.d, Mux(uses.divider, divider.q, chosen))
        )

        m.submodules.function = function = FunctionUnit()
        m.d.comb += assign(
            function, enable=self.enable & uses.function, function=mode.function, x=x
        )
        y = named(m, "applied", Mux(uses.function, function.y, x))
        with m.If(self.enable):
            clamped = registered(m, "clamped", comparisons.clamp(y, mode.low, mode.high))

        narrow = [format for format in self._formats if format != FP32]
        pattern, flag = from_fp32(
            m, clamped, mode.target_type, narrow, self.enable & uses.narrowing
        )
        m.d.comb += [
            self.result.eq(Mux(uses.narrowing, pattern, clamped)),
            self.not_finite.eq(Mux(uses.narrowing, flag, comparisons.is_not_finite(clamped))),
        ]
        return m

    def _operands(self, m: Module) -> list[Signal]:
        mode, formats = self.mode, self._formats
        has_sums = named(m, "has_sums", self.enable & (mode.a_source == Source.ACCUMULATORS))
        wide_word = to_fp32(m, "word", self.word, self.word_type, formats, self.loads.any())
        wide_word = named(m, "wide_word", wide_word)
        wide_sum = to_fp32(m, "sum", self.sum, mode.a_type, formats, has_sums)
        loads = registered(m, "widened_loads", self.loads)

        operands = [Signal(32, name=name, reset_less=True) for name in OPERANDS]
        for name, operand, is_loaded in zip(OPERANDS, operands, loads, strict=True):
            with m.If(is_loaded):
                m.d.sync += operand.eq(wide_word)
            with m.If(mode[f"{name}_source"] == Source.CONSTANT):
                m.d.sync += operand.eq(mode[name])
        with m.If(has_sums):
            m.d.sync += operands[0].eq(wide_sum)
        return operands
