"""Which commands of the matrix queue a configuration can run."""

from typing import Any

from amaranth import Cat, Mux, Value

from weftcore.golden.spec.commands import (
    Command,
    Element,
    Matrix,
    Mma,
    Scales,
    Seed,
    fp4_formats,
    mma_modes,
    packed_elements,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import EXPANDED_FORMATS, SCALE_FORMATS
from weftcore.hdl.common.commands import view_as
from weftcore.hdl.mma.ports import MODE, encode_mode


def is_legal(config: Config, word: Any) -> Value:
    checks: dict[type[Command], Any] = {Matrix: _matrix_is_legal} if config.has_array else {}
    if config.mma is not None:
        checks |= {Mma: _mma_is_legal, Seed: _seed_is_legal}
    if config.has_scales:
        checks[Scales] = _scales_are_legal
    opcode = view_as(Command, word).opcode
    return Cat(
        (opcode == kind.opcode) & check(config, view_as(kind, word))
        for kind, check in checks.items()
    ).any()


def _matrix_is_legal(config: Config, command: Any) -> Value:
    pairs = [(Element.INT8, Element.UINT8)]
    if "int4" in config.array_formats:
        pairs.append((Element.INT4, Element.UINT4))
    types = Cat(command.input_type.matches(*p) & command.weight_type.matches(*p) for p in pairs)
    return types.any() & (command.depth < config.pe_rows) & (command.width < config.pe_cols)


def _mma_is_legal(config: Config, command: Any) -> Value:
    weight_type = command.weight_type
    if config.weight_formats:
        is_expanded = expands(config, command) & ~command.sparse
        weight_type = Mux(is_expanded, command.input_type, weight_type)
    # A block-scaled mode is legal with whatever scales a legal Scales command gives it.
    modes = (encode_mode(x) % (1 << MODE.size) for x in mma_modes(config) + config.scaled_modes)
    is_known = mode_of(command, weight_type).matches(*dict.fromkeys(modes))
    is_fp64 = command.weight_type == Element.FP64
    fits_row = command.depth >> command.sparse < config.mma_line_bytes
    return is_known & fits_row & (command.width < Value.cast(config.cols) >> is_fp64)


def _seed_is_legal(config: Config, command: Any) -> Value:
    return command.width < config.cols


def _scales_are_legal(config: Config, command: Any) -> Value:
    is_legal = command.scale_type.matches(*(format.code for format in SCALE_FORMATS))
    if not config.scaled_modes:
        return is_legal
    has_fp8 = ~command.scaled_fp8 | ("mxfp8" in config.formats)
    return is_legal & has_fp8 & command.fp4_format.matches(*fp4_formats(config))


def expands(config: Config, command: Any) -> Value:
    """Whether a matmul has packed tiles."""
    is_float = command.input_type.matches(*(format.code for format in EXPANDED_FORMATS))
    return is_float & command.weight_type.matches(*packed_elements(config))


def mode_of(command: Any, weight_type: Any) -> Value:
    """The MMA unit's `MODE` for the fields of an `Mma` command."""
    fields = {
        "a_format": weight_type,
        "b_format": command.input_type,
        "fp16_sums": command.half_sums,
        "saturate": command.saturate,
        "sparse": command.sparse,
    }
    return Cat(fields[name] for name in MODE.members)
