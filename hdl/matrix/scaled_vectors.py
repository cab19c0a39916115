"""Block-scaled vectors, from how they lie in the scratchpad to how the MMA unit takes them.

A vector and its scales come in one read, so this is only wiring and one multiplexer.
"""

from functools import cache
from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal

from weftcore.golden.spec.commands import Scales
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import Format, Mode, Packing
from weftcore.hdl.common.pipeline import assign
from weftcore.hdl.mma.ports import SCALED_BITS, SCALED_MODE, scale_code


class _Form(NamedTuple):
    """Blocks of `length` elements of `bits`, of which each takes `lane_bits` in the unit."""

    packing: Packing
    bits: int
    length: int
    block_bytes: int
    lane_bits: int

    @classmethod
    def of(cls, mode: Mode, operand: Format) -> "_Form":
        sizes = operand.bits, operand.block_length, operand.block_bytes, mode.wider.lane_bits
        return cls(operand.packing, *sizes)

    @property
    def unit_bytes(self) -> int:
        """Of a block's elements, in the unit."""
        return self.length * self.lane_bits // 8


@cache
def _forms(config: Config) -> dict[_Form, int]:
    """With their numbers. A vector without block scales has 0."""
    forms = dict.fromkeys(_Form.of(mode, mode.a) for mode in config.scaled_modes)
    return {form: number for number, form in enumerate(forms, 1)}


def weight_fields(config: Config) -> dict[str, Any]:
    """What travels with each weight vector, where there are block-scaled formats."""
    return {"weight_form": range(len(_forms(config)) + 1)} if config.scaled_modes else {}


def activation_fields(config: Config) -> dict[str, Any]:
    fields = {"input_form": range(len(_forms(config)) + 1)}
    return fields | {"scale_format": SCALED_MODE["scale_format"].shape} if _forms(config) else {}


def decode(m: Module, config: Config, command: Any, setup: Any, fields: Any) -> None:
    """Drive those fields for an Mma `command`, with the Scales command `setup` in force."""
    for mode in config.scaled_modes:
        needed = Scales.for_mode(mode)
        conditions = [command.weight_type == mode.a.code, command.input_type == mode.b.code]
        if needed.scaled_fp8:
            conditions += [setup.scaled_fp8, ~command.half_sums, ~command.sparse]
        if mode.is_grouped:
            conditions += [setup.fp4_format == needed.fp4_format]
        with m.If(Cat(conditions).all()):
            m.d.comb += assign(
                fields,
                weight_form=_forms(config)[_Form.of(mode, mode.a)],
                input_form=_forms(config)[_Form.of(mode, mode.b)],
                scale_format=scale_code(mode.a),
            )


def has_wider_weights(config: Config, fields: Any) -> Any:
    pairs = [(x.a.code, x.b.code) for x in config.scaled_modes if x.a.bits > x.b.bits]
    return Cat((fields.weight_type == a) & (fields.input_type == b) for a, b in pairs).any()


def stored_bytes(config: Config, number: Any, depth: Any) -> Any:
    """What a vector of this form and `depth` takes in the scratchpad."""
    size = depth
    for form, own in _forms(config).items():
        blocks = depth + (form.unit_bytes - 1) >> form.unit_bytes.bit_length() - 1
        size = Mux(number == own, blocks * form.block_bytes, size)
    return size


def unpacked(m: Module, name: str, config: Config, number: Any, stored: Any) -> Signal:
    """The vector for the unit, and then its scales. Any other passes as it is."""
    vector = Signal(len(stored), name=name)
    m.d.comb += vector.eq(stored)
    for form, own in _forms(config).items():
        count = config.mma_line_bytes // form.unit_bytes
        blocks = [stored.word_select(index, 8 * form.block_bytes) for index in range(count)]
        scales = (block[-8:].replicate(8 * form.unit_bytes // SCALED_BITS) for block in blocks)
        with m.If(number == own):
            m.d.comb += vector.eq(Cat(*(_elements(form, block) for block in blocks), *scales))
    return vector


def _elements(form: _Form, block: Any) -> Any:
    elements = [block.word_select(k, form.bits) for k in range(form.length)]
    if form.packing is Packing.HALVES:
        elements = elements[::2] + elements[1::2]
    return Cat(Cat(element, Const(0, form.lane_bits - form.bits)) for element in elements)
