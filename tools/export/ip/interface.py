"""The host's interface as the specification has it, for the header and the page of commands."""

import inspect
import re
from collections.abc import Iterator, Mapping
from enum import IntEnum, IntFlag
from typing import Any

from weftcore.golden.spec import commands, errors, registers
from weftcore.golden.spec.commands import COMMANDS, OPCODE_BITS, Command
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import Field, fields_of


def placed_fields(kind: type[Command]) -> Iterator[tuple[str, int, Field]]:
    """Each with its name and its lowest bit."""
    bit = OPCODE_BITS
    for name, field in fields_of(kind).items():
        yield name, bit, field
        bit += field.bits


def constants() -> dict[str, int]:
    spec = {**vars(registers), **vars(commands)}
    return {name: value for name, value in spec.items() if name.isupper() and type(value) is int}


def register_enums() -> list[Any]:
    """The registers, and the values that they hold."""
    return _enums([*vars(registers).values(), *vars(errors).values()])


def command_enums() -> list[Any]:
    """The values that the fields of commands hold."""
    choices = [field.choices for kind in COMMANDS.values() for field in fields_of(kind).values()]
    return _enums([commands.Queue, *choices, *vars(commands).values()])


def meanings(enum: Any) -> Mapping[Any, str]:
    return getattr(inspect.getmodule(enum), f"{snake_case(enum).upper()}_MEANINGS", {})


def description(kind: type) -> str:
    """The class's own docstring. An enum with none has a stand-in, which is dropped."""
    text = inspect.cleandoc(vars(kind).get("__doc__") or "")
    return "" if text == "An enumeration." or text.startswith(f"{kind.__name__}(") else text


def snake_case(kind: type) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower()


def _enums(values: list[Any]) -> list[Any]:
    classes = dict.fromkeys(value for value in values if isinstance(value, type))
    return [kind for kind in classes if issubclass(kind, IntEnum | IntFlag) and kind.__members__]


def parameters(config: Config) -> dict[str, Any]:
    """The keys of a configuration, with the values that its hardware really has."""
    built = {
        "array": config.has_array,
        "lanes": config.byte_lanes,
        "float_lanes": config.fp32_lanes,
        "id_bits": config.id_bits or config.used_id_bits,
    }
    return config.to_dict() | built
