"""Registers as people write them: `if (rst) … else if (enable) …`, not a multiplexer that feeds a
register its own value. Synthesis tools find clock gates in that form, and simulators skip it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from weftcore.verilog.syntax import DECLARATION, OPERAND, TEMPORARY

_REGISTER = re.compile(r"^  always @\(posedge clk\)\n    (\S+ ?) <= (.*);\n", re.M)
_ASSIGNMENT = re.compile(r"^  assign (_\d+_)(\[[\d:]+\])? = (.*);\n", re.M)
_CHOICE = re.compile(rf"({OPERAND}) \? ({OPERAND}) : ({OPERAND})")


@dataclass
class _Body:
    """Assignments, and for each condition what happens if it holds and if it does not."""

    assignments: list[str] = field(default_factory=list)
    branches: dict[str, tuple["_Body", "_Body"]] = field(default_factory=dict)

    def lines(self) -> list[str]:
        lines = list(self.assignments)
        for condition, (if_so, if_not) in self.branches.items():
            first, second = if_so.lines(), if_not.lines()
            if first and not if_not.assignments and second.count("end") == 1:
                ending = [f"end else {second[0]}", *second[1:]]
            elif first and second:
                ending = ["end else begin", *_indented(second), "end"]
            else:
                ending = ["end"]
            if first or second:
                lines += [f"if ({'!' * (not first)}{condition}) begin"]
                lines += [*_indented(first or second), *ending]
        return lines


def with_plain_registers(module: str) -> str:
    """Yosys's text of a module, with all its registers in one `always` block."""
    registers = _REGISTER.findall(module)
    if not registers:
        return module
    wires, body = _Temporaries(module), _Body()
    for register, value in registers:
        for bits, part in wires.parts(value):
            target = register + bits
            if not _place(body, wires, target, part):
                # A register that only holds its value would otherwise have no driver.
                body.assignments.append(f"{target} <= {target};")
    block = _indented(["always @(posedge clk) begin", *_indented(body.lines()), "end"])
    rest = wires.without_absorbed(_REGISTER.sub("", module)).removesuffix("endmodule\n")
    return rest + "\n".join([*block, "endmodule\n"])


def _place(body: _Body, wires: "_Temporaries", target: str, value: str) -> bool:
    """Whether the target ever gets a new value."""
    value = wires.resolve(value)
    if choice := wires.choice(value):
        condition, *values = choice
        bodies = body.branches.setdefault(wires.resolve(condition), (_Body(), _Body()))
        if_so, if_not = (_place(bodies[n], wires, target, values[n]) for n in (0, 1))
        return if_so or if_not
    if value != target:
        body.assignments.append(f"{target} <= {value};")
    return value != target


class _Temporaries:
    """Yosys's numbered wires. One that has a single reader can be absorbed into that reader."""

    def __init__(self, module: str) -> None:
        self._widths = {name: int(top or 0) + 1 for top, name in DECLARATION.findall(module)}
        self._drivers: dict[str, dict[str, str]] = defaultdict(dict)
        for name, bits, value in _ASSIGNMENT.findall(module):
            self._drivers[name][bits] = value
        self._mentions = Counter(re.findall(TEMPORARY, module))
        self._absorbed: set[str] = set()

    def resolve(self, value: str) -> str:
        """What a wire is another name for."""
        while found := self._absorb(value, re.compile(OPERAND)):
            value = found[0]
        return value

    def choice(self, value: str) -> tuple[str, ...] | None:
        """The condition and the two inputs, if the wire is a multiplexer's."""
        found = self._absorb(value, _CHOICE)
        return found.groups() if found else None

    def parts(self, value: str) -> Iterator[tuple[str, str]]:
        """The ranges of bits in which a wire is driven, each with its value."""
        drivers = self._private_drivers(value)
        ranges = [[int(end) for end in re.findall(r"\d+", bits)] for bits in drivers if bits]
        if ranges and sum(ends[0] - ends[-1] + 1 for ends in ranges) == self._widths[value]:
            self._absorbed.add(value)
            yield from drivers.items()
        else:
            yield "", value

    def without_absorbed(self, module: str) -> str:
        module = _ASSIGNMENT.sub(lambda line: line[0] * (line[1] not in self._absorbed), module)
        return DECLARATION.sub(lambda line: line[0] * (line[2] not in self._absorbed), module)

    def _absorb(self, name: str, form: re.Pattern[str]) -> re.Match[str] | None:
        if found := form.fullmatch(self._private_drivers(name).get("", "")):
            self._absorbed.add(name)
        return found

    def _private_drivers(self, name: str) -> dict[str, str]:
        """None unless the wire is mentioned only by them, its declaration and one reader."""
        drivers = self._drivers.get(name, {})
        return drivers if self._mentions[name] == len(drivers) + 2 else {}


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
