"""Which commands of the vector queue a configuration can run."""

from typing import Any

from amaranth import Cat, Value

from weftcore.golden.spec.commands import (
    VECTOR_ELEMENT_BYTES,
    Combine,
    Command,
    Element,
    ExtendedFloat,
    Float,
    LutSetup,
    Reduction,
    Scope,
    Setup,
    Source,
    Transpose,
    Vector,
    float_elements,
    lanes_can_transpose,
)
from weftcore.golden.spec.commands.floats import can_join_neighbours, rows_at_once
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
        (opcode == Float.opcode) & _float_is_legal(config, Float, word),
        (opcode == ExtendedFloat.opcode)
        & _float_is_legal(config, ExtendedFloat, word)
        & _reduction_is_legal(config, view_as(ExtendedFloat, word)),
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


def _float_is_legal(config: Config, kind: type[Float], word: Any) -> Value:
    command = view_as(kind, word)
    types = (command.a_type, command.b_type, command.c_type, command.target_type)
    return Cat(
        config.has_floats,
        *(element.matches(*float_elements(config)) for element in types),
        *(source != Source.ACCUMULATORS for source in (command.b_source, command.c_source)),
        *(command[name].matches(*choices_of(kind, name)) for name in ("operation", "function")),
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
