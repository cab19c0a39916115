"""The functions of a float lane, as golden/spec/functions.py defines them."""

from collections.abc import Mapping
from typing import Any

from amaranth import Cat, Module, Mux, Shape, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from weftcore.golden.spec.commands import Function
from weftcore.golden.spec.formats import FP32
from weftcore.golden.spec.functions import (
    BEND_BITS,
    FLUSHING,
    LINEAR,
    LOG2_E,
    LOG2_E_BITS,
    OFFSET_BITS,
    POSITION_BITS,
    SATURATION,
    SLOPE_SHIFT,
    SQUARE_BITS,
    SUM_BITS,
    VALUE_BITS,
    Segment,
    Table,
    table,
)
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.common.rom import Rom
from weftcore.hdl.mma import floats
from weftcore.hdl.mma.stages import pipeline, sized, tree
from weftcore.hdl.vector.floats.comparisons import ONE

_FUNCTIONS = [function for function in Function if function != Function.NONE]
_POWERS = (Function.EXP, Function.EX2)
_RECIPROCALS = (Function.RECIPROCAL, Function.RCP)
_GPU_ROOTS = (Function.RSQRT, Function.RSQRT_SUBNORMAL)
_ROOTS = (Function.INVERSE_ROOT, *_GPU_ROOTS)
_ODD = (Function.ERF, Function.TANH)
# Holds the exponent of any FP32 number, and any that exp gives before it saturates.
_EXPONENT = signed(FP32.exponent_bits + 1)
# No curve reaches 4, or falls below a quarter.
_WHOLE_BITS, _LEADING_BITS = 2, 4
# t = x·log₂e has its point where the largest x that exp takes would have it.
_LARGEST_EXPONENT = SATURATION[Function.EXP] - 1
_DROPPED_BITS = FP32.fraction_bits + LOG2_E_BITS - POSITION_BITS - _LARGEST_EXPONENT


class FunctionUnit(wiring.Component):
    """y = function(x), `latency` cycles of `enable` later. `function` holds still meanwhile.

    All tables share one ROM and two multipliers.
    """

    enable: Signal
    function: Signal
    x: Signal
    y: Signal

    _STEPS = ("split", "reduce", "locate", "table", "bend", "slope", "scale", "round")
    latency = len(_STEPS)

    def __init__(self) -> None:
        function = range(max(Function) + 1)
        super().__init__({"enable": In(1), "function": In(function), "x": In(32), "y": Out(32)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        split, reduced, located, looked_up, bent, sloped, scaled, rounded = pipeline(
            m, _layouts(), self.enable, self._STEPS
        )
        flushes = named(m, "flushes", self.function.matches(*FLUSHING))
        of_gpu = (function for function in _FUNCTIONS if table(function).is_gpus)
        is_gpus = named(m, "is_gpus", self.function.matches(*of_gpu))

        x = floats.unpack_as(m, "x", self.x, FP32)
        x = x._replace(zero=named(m, "is_zero", Mux(flushes, ~x.significand[-1], x.zero)))
        zeros = named(m, "zeros", floats.leading_zeros(x.significand))
        split.take(
            significand=x.significand << zeros,
            exponent=x.exponent - FP32.bias - zeros,
            negative=x.negative,
            limit=self._limit(x),
        )

        s = split
        as_it_is = s.significand.shift_left(LOG2_E_BITS)
        reduced.take(
            t=Mux(self.function == Function.EX2, as_it_is, s.significand * LOG2_E)[_DROPPED_BITS:],
            distance=_LARGEST_EXPONENT - s.exponent,
            fraction=s.significand[:-1],
        )

        s = reduced
        address, offset, scale = self._locate(m, s)
        negative = s.negative & ~self.function.matches(*_POWERS)
        located.take(address=address, offset=offset, scale=scale, negative=negative)

        s = located
        segment = self._look_up(m, s.address)
        square = _truncated_square(m, s.offset[-SQUARE_BITS:])
        looked_up.take(factor=Mux(is_gpus, square, s.offset[-BEND_BITS:]))

        s = looked_up
        bending = named(m, "bending", segment.bend * s.factor)
        bent.take(
            value=segment.value + Mux(is_gpus, bending, 0),
            slope=segment.slope + Mux(is_gpus, 0, bending.shift_right(BEND_BITS)),
        )

        s = bent
        value = s.value + (s.slope * s.offset).shift_right(SLOPE_SHIFT)
        kept = {function: -1 << VALUE_BITS - table(function).value_bits for function in _FUNCTIONS}
        sloped.take(value=value.shift_right(SUM_BITS - VALUE_BITS) & self._pick(kept))

        s = sloped
        room = s.scale + (FP32.bias + _WHOLE_BITS - 2)
        zeros = floats.leading_zeros(s.value[-_LEADING_BITS:])
        fraction, field = floats.denormalise(m, "y", s.value, zeros, room)
        scaled.take(fraction=fraction, field=field)

        s = scaled
        y = floats.pack(m, "rounded", FP32, s.fraction, s.field, nearest=True)
        y = Mux(flushes & (s.field == 0), 0, y)
        for code, pattern in enumerate(_LIMITS, start=1):
            y = Mux(s.limit == code, pattern, y)
        negative = s.negative & (s.limit != _code(FP32.nan))
        rounded.take(y=Cat(y, negative))
        m.d.comb += self.y.eq(rounded.y)
        return m

    def _pick(self, values: Mapping[Function, Any]) -> Any:
        """Functions with the very same value share an input of the multiplexer."""
        cases: dict[int, list[Function]] = {}
        for function, value in values.items():
            cases.setdefault(value if isinstance(value, int) else id(value), []).append(function)
        first, *others = cases.values()
        chosen = values[first[0]]
        for functions in others:
            chosen = Mux(self.function.matches(*functions), values[functions[0]], chosen)
        return chosen

    def _limit(self, x: floats.UnpackedFloat) -> Any:
        """The code of the result's magnitude where it does not come from a table, or 0."""
        zero, one, infinity, nan = map(_code, _LIMITS)

        def saturates(function: Function) -> Any:
            return x.exponent >= FP32.bias + SATURATION[function]

        limits = {
            **{own: Mux(saturates(own), Mux(x.negative, zero, infinity), 0) for own in _POWERS},
            **dict.fromkeys(_RECIPROCALS, Mux(x.zero, infinity, Mux(x.special, zero, 0))),
            **dict.fromkeys(
                _ROOTS, Mux(x.zero, infinity, Mux(x.negative, nan, Mux(x.special, zero, 0)))
            ),
            **{odd: Mux(x.zero, zero, Mux(saturates(odd), one, 0)) for odd in _ODD},
        }
        return Mux(x.nan, nan, self._pick(limits))

    def _locate(self, m: Module, s: Any) -> tuple[Any, Any, Any]:
        """The segment's address, the offset in it, and the scale."""
        cut = named(m, "cut", s.t >> s.distance)
        is_ex2, below_last = self.function == Function.EX2, POSITION_BITS - FP32.fraction_bits
        # The GPU keeps fewer bits, and takes the ones' complement of all but whole numbers.
        cut = named(m, "kept", Cat(Mux(is_ex2, 0, cut[:below_last]), cut[below_last:]))
        complement = (~Cat(cut[below_last:], 0)).as_signed().shift_left(below_last)
        negated = Mux(is_ex2 & cut[:POSITION_BITS].any(), complement, -cut)
        t = named(m, "t", Mux(s.negative, negated, cut))
        f, e = s.fraction.shift_left(POSITION_BITS - len(s.fraction)), s.exponent
        odd = Mux(e < LINEAR, 0, e - LINEAR), f, Mux(e < 0, e, 0)
        positions = {
            **dict.fromkeys(_POWERS, (Cat(), t[:POSITION_BITS], t.shift_right(POSITION_BITS))),
            **dict.fromkeys(_RECIPROCALS, (Cat(), f, -e)),
            **dict.fromkeys(_ROOTS, (e[0], f, -e.shift_right(1))),
            **dict.fromkeys(_ODD, odd),
        }
        addresses, offsets, scales = {}, {}, {}
        for function, (curve, position, scales[function]) in positions.items():
            below = POSITION_BITS - table(function).index_bits
            index = Cat(position[below:], curve)[: ceil_log2(len(table(function).segments))]
            addresses[function] = _start(function) + index
            offsets[function] = position[:below].shift_left(OFFSET_BITS - below)
        # The GPU's root is exact at powers of 4, as the start of our own table is.
        is_exact = self.function.matches(*_GPU_ROOTS) & (Cat(s.fraction, e[0]) == 0)
        address = Mux(is_exact, _start(Function.INVERSE_ROOT), self._pick(addresses))
        return address, self._pick(offsets), self._pick(scales)

    def _look_up(self, m: Module, address: Any) -> Any:
        """The segment at `address` of all the tables, one after another, a cycle later."""
        layout = _segment_layout()
        entries = [layout.const({**segment._asdict()}).as_bits() for segment in _segments()]
        m.submodules.tables = rom = Rom("function_tables", layout.size, entries)
        m.d.comb += [rom.enable.eq(self.enable), rom.address.eq(address)]
        return layout(rom.data)


_LIMITS = (0, ONE, FP32.infinity, FP32.nan)


def _truncated_square(m: Module, k: Any) -> Any:
    rows = [Mux(k[bit], k[len(k) + 1 - bit :], 0) for bit in range(2, len(k))]
    total = tree(rows, lambda name, x, y: named(m, name, x + y), "square")
    return sized(m, "square", BEND_BITS, total[1:])


def _layouts() -> dict[str, data.StructLayout]:
    precision, value = FP32.fraction_bits + 1, VALUE_BITS + _WHOLE_BITS
    t = precision + LOG2_E.bit_length() - _DROPPED_BITS
    common = {"negative": 1, "limit": range(1 + len(_LIMITS))}
    with_x, with_scale = common | {"exponent": _EXPONENT}, common | {"scale": _EXPONENT}
    segment = {"value": SUM_BITS + _WHOLE_BITS, "slope": _segment_layout()["slope"].shape}
    fields = {
        "split": with_x | {"significand": precision},
        "reduce": with_x | {"t": t, "distance": FP32.exponent_bits, "fraction": precision - 1},
        "locate": with_scale | {"offset": OFFSET_BITS, "address": range(len(_segments()))},
        "table": with_scale | {"offset": OFFSET_BITS, "factor": BEND_BITS},
        "bend": with_scale | {"offset": OFFSET_BITS, **segment},
        "slope": with_scale | {"value": value},
        "scale": common | {"fraction": value - 1, "field": _EXPONENT.width + 1},
        "round": {"y": FP32.bits},
    }
    return {step: data.StructLayout(own) for step, own in fields.items()}


def _tables() -> list[Table]:
    return list(dict.fromkeys(map(table, _FUNCTIONS)))


def _segments() -> list[Segment]:
    return [segment for own in _tables() for segment in own.segments]


def _segment_layout() -> data.StructLayout:
    columns = zip(Segment._fields, zip(*_segments(), strict=True), strict=True)
    return data.StructLayout(
        {name: Shape.cast(range(min(own), max(own) + 1)) for name, own in columns}
    )


def _code(limit: int) -> int:
    return 1 + _LIMITS.index(limit)


def _start(function: Function) -> int:
    tables = _tables()
    return sum(len(other.segments) for other in tables[: tables.index(table(function))])
