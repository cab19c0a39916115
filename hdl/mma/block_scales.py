"""The steps of a `Block` that block-scaled formats add.

Beside FP8 and FP6, the two scales only move the block's exponent. Two operands of FP4 take the
multipliers' path for INT4, as whole numbers of halves. Each four lanes are then one group, whose
exact sum is multiplied by the scales' significands and aligned by their exponents.
"""

from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux

from weftcore.golden.spec.formats import E2M1, E4M3, GROUP_TERMS, UE8M0, Format
from weftcore.hdl.common.pipeline import named
from weftcore.hdl.mma import floats
from weftcore.hdl.mma.block_layouts import GROUP_SUM_BITS, SCALE_EXPONENT_BITS, BlockWidths
from weftcore.hdl.mma.multiplier import INT4_SCALE, is_grouped, is_narrow
from weftcore.hdl.mma.stages import FormatSelect, sized


class _Scale(NamedTuple):
    """`exponent` has the bias `_scale_bias`."""

    exponent: Any
    significand: Any
    nan: Any


def exponent_bias(format: Format) -> int | None:
    """What one operand adds to the exponents that a block compares, beyond their true values."""
    if format.block_scale is None:
        return format.bias if format.is_float else None
    return _scale_bias(format.scale_format) + format.bias * (not is_grouped(format))


def _scale_bias(format: Format) -> int:
    """The lowest exponent is 1, as that of the elements is."""
    return 1 - format.lowest_exponent


def unpack(
    m: Module, widths: BlockWidths, select: FormatSelect, vectors: list[Any], scales: list[Any]
) -> tuple[dict[str, Any], Any]:
    """The fields of the first stage, and whether a scale is NaN."""
    exponents, factors, nans = [], [], []
    for group in range(max(widths.groups, 1)):
        x, y = (
            _scale(m, f"{name}_scale_{group}", widths, select, own.word_select(group, 8))
            for name, own in zip("ab", scales, strict=True)
        )
        exponents.append(sized(m, f"scale_{group}", SCALE_EXPONENT_BITS, x.exponent + y.exponent))
        factors.append(named(m, f"factor_{group}", x.significand * y.significand))
        nans.append(x.nan | y.nan)

    fields = {"scale_exponent": select.choose(_moves_exponent, exponents[0], 0)}
    if widths.groups:
        live = Cat(_is_live(group, vectors, factor) for group, factor in enumerate(factors))
        live = named(m, "live_groups", select.choose(is_grouped, live, 0))
        fields["group_exponents"] = [Mux(live[n], x, 0) for n, x in enumerate(exponents)]
        fields["group_factors"] = factors
    return fields, Cat(nans).any()


def _moves_exponent(format: Format) -> bool:
    return format.block_scale is not None and is_narrow(format)


def _scale(m: Module, name: str, widths: BlockWidths, select: FormatSelect, byte: Any) -> _Scale:
    """In a format with no scales, it is no NaN."""
    bits = widths.scale_fraction_bits
    forms = {UE8M0: _Scale(byte + 1, Const(1 << bits), byte.all())}
    for format in {f.scale_format for f in widths.scaled} - {UE8M0}:
        # UE4M3 is E4M3, whose sign nothing here reads.
        x = floats.unpack_as(m, name, byte, E4M3)
        forms[format] = _Scale(x.exponent, x.significand, x.nan)

    def field(index: int, otherwise: Any) -> Any:
        return select.pick(lambda f: forms[f.scale_format][index] if f.block_scale else otherwise)

    return _Scale(field(0, None), field(1, None), field(2, 0))


def _is_live(group: int, vectors: list[Any], factor: Any) -> Any:
    """A group whose products cancel still has its say in the block's exponent."""
    terms = range(group * GROUP_TERMS, (group + 1) * GROUP_TERMS)
    a, b = (Cat(x.word_select(k, E2M1.bits)[:-1].any() for k in terms) for x in vectors)
    return (a & b).any() & factor.any()


def sum_groups(
    m: Module, widths: BlockWidths, select: FormatSelect, lanes: list[Any]
) -> dict[str, Any]:
    """From the sum of each lane's four products, which `multiplier.shared_product` gives."""
    count, sums = len(lanes) // widths.groups, []
    for group in range(widths.groups):
        own = [lane[INT4_SCALE:] for lane in lanes[group * count :][:count]]
        sums.append(sized(m, f"group_{group}", GROUP_SUM_BITS + 1, sum(own)).as_signed())
    return {
        "group_sums": [abs(total) for total in sums],
        "group_negative": select.choose(is_grouped, Cat(total[-1] for total in sums), 0),
    }
