"""One packed weight times its scale, as FP16 or BF16."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.formats import FORMAT_CODE_BITS, FP32, SCALE_FORMATS, Format
from weftcore.hdl.common.pipeline import named, struct
from weftcore.hdl.common.replicated import Replicated
from weftcore.hdl.mma import floats
from weftcore.hdl.mma.stages import FormatSelect, Stage, sized

LANE_LATENCY = 3
WEIGHT_BITS = 16

_MAGNITUDE_BITS = 8
_PRECISION = FP32.fraction_bits + 1
# With FP32's bias. A subnormal number is normalised, so its exponent may be negative.
_EXPONENT = signed(FP32.exponent_bits + 2)
# The longest fraction of a result, the bit worth a half, and a sticky bit.
_KEPT_BITS = 12

# A value less its zero point. One that is not `live` lies beyond the end of k, and gives +0.
DIFFERENCE = StructLayout({"magnitude": _MAGNITUDE_BITS, "negative": 1, "live": 1})
SCALE = StructLayout(
    {"significand": _PRECISION, "exponent": _EXPONENT}
    | dict.fromkeys(("negative", "zero", "special", "nan"), 1)
)

_CARRIED = {"exponent": _EXPONENT, "negative": 1, "zero": 1, "infinite": 2}
_MULTIPLIED = StructLayout(
    _CARRIED | {"product": _MAGNITUDE_BITS + _PRECISION, "zeros": range(_MAGNITUDE_BITS)}
)
_IN_FP32 = StructLayout(_CARRIED | {"fraction": _KEPT_BITS})


def normalised_scale(m: Module, name: str, word: Any, code: Any) -> Any:
    """The `SCALE` in the low bits of `word`. All lanes of a weight vector share it."""
    select = FormatSelect(m, f"{name}_type", code, SCALE_FORMATS)
    widths = FP32.exponent_bits, FP32.fraction_bits
    x = floats.unpack(
        m, name, select.pick(lambda f: floats.widen(word[: f.bits], f, *widths)), *widths
    )
    significand = named(m, f"{name}_significand", x.significand)
    zeros = named(m, f"{name}_zeros", floats.leading_zeros(significand))
    exponent = x.exponent + select.pick(lambda format: FP32.bias - format.bias) - zeros
    fields = x._replace(significand=significand << zeros, exponent=exponent)
    return struct(m, name, SCALE, **fields._asdict())


class ExpansionLane(Replicated):
    """`weight` is `difference` times `scale`, rounded to FP32 and then to one of `formats`.

    It takes LANE_LATENCY cycles, and bit i of `enables` moves stage i. `format` is a
    `Format.code`, which the last stage reads.
    """

    enables: Signal
    difference: Any
    scale: Any
    format: Signal
    weight: Signal

    def __init__(self, formats: tuple[Format, ...]) -> None:
        self._formats = formats
        super().__init__(
            {
                "enables": In(LANE_LATENCY),
                "difference": In(DIFFERENCE),
                "scale": In(SCALE),
                "format": In(FORMAT_CODE_BITS),
                "weight": Out(WEIGHT_BITS),
            }
        )

    @property
    def kind(self) -> str:
        return "_".join(["expansion_lane", *(format.name for format in self._formats)])

    def build(self) -> Module:
        m = Module()
        multiplied = Stage(m, "multiplied", _MULTIPLIED, self.enables[0])
        in_fp32 = Stage(m, "in_fp32", _IN_FP32, self.enables[1], multiplied)
        narrowed = Stage(m, "narrowed", StructLayout({"weight": WEIGHT_BITS}), self.enables[2])
        multiplied.take(**self._multiply(m))
        in_fp32.take(**_round_to_fp32(m, multiplied))
        narrowed.take(weight=self._narrow(m, in_fp32))
        m.d.comb += self.weight.eq(narrowed.weight)
        return m

    def _multiply(self, m: Module) -> dict[str, Any]:
        """`exponent` is that of the product's top bit, once its `zeros` are shifted out."""
        x, scale = self.difference, self.scale
        zeros = named(m, "zeros", floats.leading_zeros(x.magnitude))
        factor = floats.UnpackedFloat(
            x.negative, 0, x.magnitude, x.magnitude == 0, special=0, nan=0
        )
        return {
            "product": x.magnitude * scale.significand,
            "zeros": zeros,
            "exponent": scale.exponent + _MAGNITUDE_BITS - zeros,
            "negative": x.live & (x.negative ^ scale.negative),
            "zero": ~x.live | factor.zero | scale.zero,
            "infinite": Mux(x.live, floats.infinities(scale, factor), 0),
        }

    def _narrow(self, m: Module, s: Stage) -> Any:
        select = FormatSelect(m, "weight", self.format, self._formats)
        field = named(m, "field", s.exponent - select.pick(lambda f: FP32.bias - f.bias))
        is_normal = named(m, "is_normal", field > 0)
        distance = Mux(is_normal, 0, 1 - field).as_unsigned()
        shifted = named(m, "aligned", floats.shift_sticky(m, Cat(s.fraction, 1), 0, distance))
        field = sized(m, "kept_field", _EXPONENT.width - 1, Mux(is_normal, field, 0))

        def pattern(format: Format) -> Any:
            rounded = floats.pack(m, f"in_{format}", format, shifted[:-1], field, nearest=True)
            magnitude = Mux(s.zero, 0, rounded)
            return floats.result(format, s.negative, magnitude, s.infinite)

        return select.pick(pattern)


def _round_to_fp32(m: Module, s: Stage) -> dict[str, Any]:
    """A product below FP32's normal range is a whole multiple of its scale, and so exact."""
    shifted = sized(m, "shifted", len(s.product), s.product << s.zeros)
    fraction = named(m, "fraction", Mux(shifted[-1], shifted[:-1], Cat(Const(0, 1), shifted[:-2])))
    exponent = sized(m, "exponent", _EXPONENT, s.exponent - ~shifted[-1])
    kept, lost = fraction[-FP32.fraction_bits :], fraction[: -FP32.fraction_bits]
    rounded = named(m, "rounded", Cat(kept, exponent) + (lost[-1] & (lost[:-1].any() | kept[0])))
    sticky_bits = FP32.fraction_bits - _KEPT_BITS + 1
    return {
        "fraction": Cat(rounded[:sticky_bits].any(), rounded[sticky_bits : len(kept)]),
        "exponent": rounded[len(kept) :],
    }
