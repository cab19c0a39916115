"""One-bit logic as people write it: `valid & (!is_full | ready)`, not a numbered wire per gate.

Only expressions of one bit are joined. They mean the same in any context, where Verilog would widen
the operands of a longer one to suit its surroundings.
"""

import re
from collections import Counter

from weftcore.verilog.syntax import DECLARATION, OPERAND, TEMPORARY

_ASSIGNMENT = re.compile(r"^  assign (_\d+_) = (.*);\n", re.M)
_SCALAR = re.compile(r"^  (?:wire|reg) (\\\S+ |\w+);", re.M)
_GATE = re.compile(rf"({OPERAND}) [&|^] ({OPERAND})")
_INVERTER = re.compile(rf"~ ({OPERAND})")
_REDUCTION = re.compile(rf"([!&|^]) ({OPERAND})")
_NUMBER = rf"(?:\$signed\({OPERAND}\)|{OPERAND})"
_COMPARISON = re.compile(rf"{_NUMBER} (?:[=!]=|[<>]=?) {_NUMBER}")
# A wire by itself, whose value needs no parentheses; or any other mention that has no index.
_USE = re.compile(rf"(?<= = )({TEMPORARY})(?=;)|(?<=if \()({TEMPORARY})(?=\))|({TEMPORARY})(?!\[)")
_BEFORE_OPERAND = re.compile(r"(?:^|[=?:,{] |[\w\] ] [&|^] )$")
_LONGEST = 100


def with_joined_flags(module: str) -> str:
    """Each numbered one-bit wire that has a single reader becomes a part of that reader."""
    scalars, mentions = set(_SCALAR.findall(module)), Counter(re.findall(TEMPORARY, module))
    indexed = set(re.findall(rf"({TEMPORARY})\[", module))
    flags = {
        name: expression
        for name, value in _ASSIGNMENT.findall(module)
        # It is declared, driven and read once.
        if name in scalars and mentions[name] == 3 and name not in indexed
        if (expression := _as_flag(value, scalars))
    }
    joined: dict[str, str | None] = {}

    def expression_of(name: str) -> str | None:
        if name in flags and name not in joined:
            whole = _USE.sub(substitute, flags[name])
            joined[name] = whole if len(whole) <= _LONGEST else None
        return joined.get(name)

    def substitute(use: re.Match[str]) -> str:
        if (expression := expression_of(use[0])) is None:
            return use[0]
        before = use.string[max(use.start() - 4, 0) : use.start()]
        # A negation binds tightly enough, but may not follow another unary operator.
        is_negation = flags[use[0]].startswith("!") and bool(_BEFORE_OPERAND.search(before))
        is_bare = use[3] is None or is_negation
        return expression if is_bare else f"({expression})"

    def keep(line: re.Match[str], name: str) -> str:
        return line[0] * (expression_of(name) is None)

    module = _ASSIGNMENT.sub(lambda line: keep(line, line[1]), module)
    module = DECLARATION.sub(lambda line: keep(line, line[2]), module)
    return _USE.sub(substitute, module)


def _as_flag(value: str, scalars: set[str]) -> str | None:
    """The expression, in a form that is one bit wide wherever it stands."""

    def is_bit(operand: str) -> bool:
        return operand in scalars or bool(re.fullmatch(r"1'h[01]|[^{]*\[\d+\]", operand))

    if (gate := _GATE.fullmatch(value)) and all(map(is_bit, gate.groups())):
        return value
    if (inverter := _INVERTER.fullmatch(value)) and is_bit(inverter[1]):
        return f"!{inverter[1]}"
    if reduction := _REDUCTION.fullmatch(value):
        return reduction[1] + reduction[2]
    return value if _COMPARISON.fullmatch(value) else None
