"""Which commands of the vector queue a configuration can run."""

from typing import Any

from amaranth import Cat, Mux, Value

from weftcore.golden.spec.commands import (
    DEPTHWISE_ELEMENTS,
    DEPTHWISE_STEPS,
    LINE_BUFFER_PIXELS,
    VECTOR_ELEMENT_BYTES,
    Combine,
    Command,
    Depthwise,
    Element,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    LutSetup,
    Reduction,
    Scope,
    Setup,
    Source,
    Transpose,
    Vector,
    depthwise_group,
    float_elements,
    lanes_can_transpose,
)
from weftcore.golden.spec.commands.floats import (
    PARTIALS_PER_LANE,
    can_join_neighbours,
    rows_at_once,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import choices_of
from weftcore.hdl.common.commands import view_as
from weftcore.hdl.common.pipeline import reaches


def is_legal(config: Config, word: Any) -> Value:
    opcode = view_as(Command, word).opcode
    return Cat(
        opcode.matches(Setup.opcode, Scope.opcode, *[LutSetup.opcode] * config.activation_unit),
        (opcode == Vector.opcode) & _vector_is_legal(config, view_as(Vector, word)),
        (opcode == Transpose.opcode) & _transpose_is_legal(config, view_as(Transpose, word)),
        (opcode == Depthwise.opcode) & _depthwise_is_legal(config, view_as(Depthwise, word)),
        (opcode == Float.opcode) & _float_is_legal(config, Float, word),
        (opcode == ExtendedFloat.opcode)
        & _float_is_legal(config, ExtendedFloat, word)
        & _reduction_is_legal(config, view_as(ExtendedFloat, word)),
        *[_is_legal_float_depthwise(config, view_as(FloatDepthwise, word))] * config.has_floats,
    ).any()


def _vector_is_legal(config: Config, command: Any) -> Value:
    types = (command.source_type, command.other_type, command.target_type)
    is_block = (command.target_type != Element.INT32) & (
        command.counts[2] < config.transposer_bytes
    )
    can_multiply = (command.counts[3] | command.counts[4]) == 0 if config.activation_unit else 0
    return Cat(
        *(element.matches(*VECTOR_ELEMENT_BYTES) for element in types),
        command.reduction.matches(*Reduction),
        (command.combine != Combine.MULTIPLY) | can_multiply,
        ~command.transposed | (is_block if lanes_can_transpose(config) else 0),
    ).all()


def _depthwise_is_legal(config: Config, command: Any) -> Any:
    """The fields that count hold their number less one."""
    if not config.taps_per_cycle:
        return 0

    covered = [
        outputs * stride + outputs + taps
        for outputs, stride, taps in zip(
            command.counts[1:], command.stride, command.kernel, strict=True
        )
    ]
    narrow, wide = (
        _product_fits(command.group, command.multiplier, depthwise_group(config, element))
        for element in (Element.INT8, Element.INT32)
    )
    return Cat(
        *(command[name].matches(*DEPTHWISE_ELEMENTS) for name in ("source_type", "weight_type")),
        command.target_type.matches(*VECTOR_ELEMENT_BYTES),
        _product_fits(
            command.kernel[0], command.kernel[1], DEPTHWISE_STEPS * config.taps_per_cycle
        ),
        *(size == own for size, own in zip(command.patch, covered, strict=True)),
        _product_fits(command.kernel[0], command.patch[1], LINE_BUFFER_PIXELS),
        Mux(command.target_type == Element.INT32, wide, narrow),
        command.last_group <= command.group,
    ).all()


def _float_is_legal(config: Config, kind: type[Float], word: Any) -> Value:
    command = view_as(kind, word)
    types = (command.a_type, command.b_type, command.c_type, command.target_type)
    return Cat(
        config.has_floats,
        *(element.matches(*float_elements(config)) for element in types),
        *(source != Source.ACCUMULATORS for source in (command.b_source, command.c_source)),
        *(command[name].matches(*choices_of(kind, name)) for name in ("operation", "function")),
    ).all()


def _is_legal_float_depthwise(config: Config, command: Any) -> Value:
    types = command.source_type, command.weight_type
    return Cat(
        command.opcode == FloatDepthwise.opcode,
        *(element.matches(*float_elements(config)) for element in types),
        _product_fits(command.counts[0], command.counts[1], PARTIALS_PER_LANE),
    ).all()


def _reduction_is_legal(config: Config, command: Any) -> Value:
    """The fields that count hold their number less one."""
    fits = Cat(
        (command.log_ways == log_ways)
        & (command.channels >= ways - 1)
        & ~reaches(command.counts[1], rows_at_once(config, ways))
        & (~command.neighbours | can_join_neighbours(config, ways))
        for log_ways in range(1 << len(command.log_ways))
        if rows_at_once(config, ways := 1 << log_ways)
    )
    has_places = (command.a_source != Source.ACCUMULATORS) & (command.target_type == Element.FP32)
    return (command.reduction == 0) | fits.any() & has_places


def _transpose_is_legal(config: Config, command: Any) -> Value:
    return Cat(
        (command.log_size == log_size) & ((command.height | command.width) < most)
        for log_size, most in enumerate(config.transposer_bytes >> step for step in range(3))
    ).any()


def _product_fits(one: Any, other: Any, most: int) -> Value:
    """As a staircase of comparisons, which is smaller and quicker than a multiplier."""
    corners = {most // count: count for count in range(1, most + 1)}
    return Cat(~reaches(one, x) & ~reaches(other, y) for x, y in corners.items()).any()
