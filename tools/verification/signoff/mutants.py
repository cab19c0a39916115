"""Single changes to the RTL, many in one build. A variable of the simulator chooses one."""

import hashlib
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from weftcore.verification.signoff.netlist import Module, Statement
from weftcore.verification.signoff.structure import Structure

_OTHER_OPERATORS = {
    **{"+": ["-"], "-": ["+"], "*": ["+"], "&": ["|"], "|": ["&"], "^": ["|"]},
    **{"==": ["!="], "!=": ["=="], "<<": [">>"], ">>": ["<<"], ">>>": ["<<"]},
    **{"<": ["<=", ">="], "<=": ["<", ">"], ">": [">=", "<="], ">=": [">", "<"]},
}
_SHOWN_DEPTH = 2
_MOST_SHOWN_PARTS = 4


@dataclass(frozen=True)
class Mutant:
    """`wrong` takes the place of the statement's expression, and may read it as `{right}`.

    `name` says where and how, in the source's names, so that it outlives changes elsewhere.
    """

    name: str
    module: str
    statement: Statement
    wrong: str

    @property
    def code(self) -> str:
        return hashlib.sha256(self.name.encode()).hexdigest()[:8]


def sample_mutants(
    modules: Iterable[Module], structure: Structure, count: int, seed: int
) -> list[Mutant]:
    """Each statement is as likely as any other, and then each of the changes that fit it.

    The draw depends on a statement's name alone, so an edit elsewhere leaves the sample as it is.
    """
    drawn = []
    for module in modules:
        for place, statement in _named_statements(module):
            dice = random.Random(f"{seed} {place}")
            rank, bits = dice.random(), structure.places(module, statement)
            is_soft_reset = module.is_reset(statement) and statement not in module.results
            if bits and not is_soft_reset:
                changes = _changes(module, statement, dice.choice(bits), dice)
                how, wrong = dice.choice(list(changes.items()))
                drawn.append((rank, Mutant(f"{place}: {how}", module.name, statement, wrong)))
    return [mutant for _, mutant in sorted(drawn, key=lambda pair: pair[0])[:count]]


def with_mutants(design: Mapping[str, Module], mutants: Sequence[Mutant]) -> dict[str, str]:
    """The files that change. Mutant i is in force when `signoff_mutant` is i + 1 at the start."""
    replaced: dict[str, dict[int, str]] = defaultdict(dict)
    for number, mutant in enumerate(mutants, 1):
        statement, right, wrong = mutant.statement, f"_right_{number}", f"_wrong_{number}"
        wire = f"wire [{len(design[mutant.module].bits(statement.target)) - 1}:0]"
        # In the export's own form, so that the simulator still skips idle logic.
        replaced[mutant.module][statement.line] = (
            f'  reg _is_{number}; initial _is_{number} = $c32("signoff_mutant") == {number};\n'
            f"  {wire} {right};\n"
            f"  {wire} {wrong};\n"
            f"  assign {right} = {statement.expression};\n"
            f"  assign {wrong} = {mutant.wrong.replace('{right}', right)};\n"
            f"  assign {statement.target} = _is_{number} ? {wrong} : {right};"
        )
    return {f"{name}.v": design[name].text(lines, []) for name, lines in replaced.items()}


def _changes(module: Module, statement: Statement, bit: int, dice: random.Random) -> dict[str, str]:
    operator, operands = statement.operator, statement.operands
    mask = f"{len(module.bits(statement.target))}'h{1 << bit:x}"
    bit_faults = [
        {f"bit {bit} stuck at 0": f"{{right}} & ~{mask}"},
        {f"bit {bit} stuck at 1": f"{{right}} | {mask}"},
        {f"bit {bit} inverted": f"{{right}} ^ {mask}"},
    ]
    changes = dice.choice(bit_faults)
    if module.is_reset(statement):
        inner = module.drivers.get(module.bits(operands[2])[0])
        return changes | {
            "no reset": (inner if inner and module.is_reset(inner) else statement).operands[2]
        }
    if operator == "?":
        condition, if_so, if_not = operands
        swapped = f"{condition} ? {if_not} : {if_so}"
        return changes | {"always": if_so, "never": if_not, "condition inverted": swapped}
    if len(operands) == 2:
        for other in _OTHER_OPERATORS.get(operator, []):
            changes[f"{operator} becomes {other}"] = f"{operands[0]} {other} {operands[1]}"
        if operator in ("&", "|", "^"):
            changes |= {"left operand alone": operands[0], "right operand alone": operands[1]}
    elif operator in ("~", "-"):
        changes[f"no {operator}"] = operands[0]
    elif operator in ("&", "|", "^") and len(module.bits(operands[0])) > 1:
        (other,) = _OTHER_OPERATORS[operator]
        changes[f"{operator} becomes {other}"] = f"{other} {operands[0]}"
    return changes


def _named_statements(module: Module) -> Iterator[tuple[str, Statement]]:
    seen: Counter[str] = Counter()
    for statement in module.statements:
        name = describe(module, statement)
        seen[name] += 1
        yield name + f" ({seen[name]})" * (seen[name] > 1), statement


def describe(module: Module, statement: Statement) -> str:
    """The module, the signal that the statement helps to compute, and its expression."""
    signal = plain(_first_result(module, statement) or "nothing")
    return f"{short_name(module)}.{signal}: {_spelt(module, statement, _SHOWN_DEPTH)}"


def _first_result(module: Module, statement: Statement) -> str | None:
    further = (_first_result(module, reader) for reader, _ in module.readers[statement])
    return module.results.get(statement) or next(filter(None, further), None)


def short_name(module: Module) -> str:
    """Without the prefix, and the parameters that only tell configurations apart."""
    name = module.name.removeprefix("accelerator_")
    return re.sub(r"_fp32\w*e5m2|_[a-z]+_k\d+_depth\d+_[0-9a-f]+", "", name)


def plain(name: str) -> str:
    return re.sub(r"^\\|\$\d+| ", "", name)


def _spelt(module: Module, statement: Statement, depth: int) -> str:
    parts = [_spelt_operand(module, operand, depth) for operand in statement.operands]
    if statement.operator == "?":
        return "{} ? {} : {}".format(*parts)
    return (
        statement.operator + parts[0] if len(parts) == 1 else f" {statement.operator} ".join(parts)
    )


def _spelt_operand(module: Module, operand: str, depth: int) -> str:
    bits = module.bits(operand)
    if not any(name for name, _ in bits):
        return f"{sum(value << place for place, (_, value) in enumerate(bits)):#x}"[:18]
    parts: dict[str, None] = {}
    for name in dict.fromkeys(name for name, _ in reversed(bits) if name):
        places = [place for each, place in bits if each == name]
        bit, span = (name, places[0]), ":".join(map(str, dict.fromkeys([max(places), min(places)])))
        if bit in module.names:
            is_part = module.names[bit] == name and len(set(places)) < module.widths[name]
            parts[plain(module.names[bit]) + f"[{span}]" * is_part] = None
        elif depth and bit in module.drivers:
            parts[f"({_spelt(module, module.drivers[bit], depth - 1)})"] = None
        else:
            parts["_"] = None
    shown = [*list(parts)[:_MOST_SHOWN_PARTS], *["..."] * (len(parts) > _MOST_SHOWN_PARTS)]
    return shown[0] if len(shown) == 1 else f"{{{', '.join(shown)}}}"
