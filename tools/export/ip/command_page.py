"""Writes docs/commands.md from the specification:

python -m weftcore.export.ip.command_page > docs/commands.md
"""

from collections.abc import Iterator
from typing import Any

from weftcore.export.ip import interface
from weftcore.export.ip.datasheet import table
from weftcore.golden.spec import commands
from weftcore.golden.spec.commands import COMMAND_BYTES, COMMAND_SET_VERSION, COMMANDS, Command
from weftcore.golden.spec.encoding import Field

_INTRODUCTION = f"""\
# Commands and registers

This page is the reference for a driver or a compiler: every command, register, counter and fault.

The host writes commands of {COMMAND_BYTES} bytes into a ring in memory, and their number into the
register DOORBELL. Each command goes to one of four queues, which run at once and are ordered by
tokens. The command set has version {COMMAND_SET_VERSION}.

This page and the C header `weftcore.h` are generated from `golden/spec/`. After a change there, run
`python -m weftcore.export.ip.command_page > docs/commands.md`.
"""


def command_page() -> str:
    summary = [
        (kind.opcode, _link(kind), kind.queue.name, _gist(kind))
        for kind in sorted(COMMANDS.values(), key=lambda kind: kind.opcode)
    ]
    sections = [_INTRODUCTION, table(["Opcode", "Command", "Queue", "What it does"], summary)]
    sections += ["## Commands\n", _text((commands.__doc__ or "").partition("\n\n")[2])]
    sections.append(
        "A count n is stored as n - 1. The first number of a tuple has the lowest bits.\n"
    )
    for kind in dict.fromkeys(base for own in COMMANDS.values() for base in _lineage(own)):
        sections += _command(kind)
    sections += ["## Values of fields\n", *map(_enum, interface.command_enums())]
    sections += ["## Registers, counters and faults\n", *map(_enum, interface.register_enums())]
    numbers = [(f"`{name}`", _number(value)) for name, value in interface.constants().items()]
    return "\n".join([*sections, "## Constants\n", table(["Name", "Value"], numbers)])


def _link(kind: type) -> str:
    return f"[{kind.__name__}](#{kind.__name__.lower()})"


def _gist(kind: type) -> str:
    paragraph = interface.description(kind).partition("\n\n")[0].replace("\n", " ")
    return paragraph.partition(". ")[0].rstrip(".")


def _lineage(kind: type[Command]) -> list[type[Command]]:
    return [base for base in reversed(kind.__mro__) if issubclass(base, Command)]


def _command(kind: type[Command]) -> Iterator[str]:
    bases = _lineage(kind)[:-1]
    yield f"### {kind.__name__}\n"
    yield _text(interface.description(kind))
    if len(bases) > 1:
        yield f"It starts with the fields of {_link(bases[-1])}.\n"
    inherited = list(interface.placed_fields(bases[-1])) if bases else []
    rows = [
        (f"`{name}`", _span(bit, field.bits), _values(field), field.meaning)
        for name, bit, field in interface.placed_fields(kind)
        if (name, bit, field) not in inherited
    ]
    if rows:
        yield table(["Field", "Bits", "Values", "Meaning"], rows)


def _span(bit: int, bits: int) -> str:
    return str(bit) if bits == 1 else f"{bit + bits - 1}:{bit}"


def _values(field: Field) -> str:
    if field.choices is not None:
        values = _link(field.choices)
    elif field.offset:
        values = f"{field.values[0]} to {field.values[-1]:,}"
    else:
        values = "flag" if field.width == 1 else f"{'int' if field.signed else 'uint'}{field.width}"
    return values if field.repeat is None else f"{field.repeat} × {values}"


def _enum(enum: Any) -> str:
    meanings = interface.meanings(enum)
    is_hex = enum.__name__ == "Register"
    rows = [
        (f"{member.value:#04x}" if is_hex else member.value, f"`{name}`")
        + ((meanings.get(member, ""),) if meanings else ())
        for name, member in enum.__members__.items()
    ]
    headings = ["Offset" if is_hex else "Value", "Name", "Meaning"][: len(rows[0])]
    parts = [f"### {enum.__name__}\n", _text(interface.description(enum)), table(headings, rows)]
    return "\n".join(filter(None, parts))


def _text(docstring: str) -> str:
    """The stars of a power would be emphasis in Markdown."""
    return docstring.strip().replace("**", "^") + "\n" if docstring else ""


def _number(value: int) -> str:
    return f"{value:#x}" if value > 1 << 16 else str(value)


if __name__ == "__main__":
    print(command_page(), end="")
