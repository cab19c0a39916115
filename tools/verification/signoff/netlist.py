"""The exported Verilog as data. Yosys writes one operator a line, which makes that simple."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from weftcore.golden.spec.errors import Error
from weftcore.verilog.syntax import NAME

# A signal and the number of one of its bits. A constant has no name, and its value for a number.
Bit = tuple[str, int]
ZERO: Bit = ("", 0)

_ATOM = rf"\d+'s?[hdb][\da-fx]+|{NAME}(?:\[\d+(?::\d+)?\])?"
_PLAIN = rf"\{{[^{{}}]*\}}|{_ATOM}"
_OPERAND = rf"(\$signed\((?:{_PLAIN})\)|{_PLAIN})"
_DECLARATION = re.compile(rf"(input|output|wire|reg)(?: signed)?(?: \[(\d+):0\])? ({NAME});")
_ASSIGNMENT = re.compile(rf"assign ({_PLAIN}) = (.*);")
_REGISTER = re.compile(rf"({_PLAIN}) <= ({_PLAIN});")
_INSTANCE = re.compile(rf"(\w+) {NAME} \(")
_CONNECTION = re.compile(rf"\.({NAME})\(({_PLAIN})?\),?")
_RESET = re.compile(r"rst|\\?(\w*soft_)?reset(\$\d+ )?")
_FORMS = {
    "?": re.compile(rf"{_OPERAND} \? {_OPERAND} : {_OPERAND}"),
    "case": re.compile(rf"_\d+_\({_OPERAND}, {_OPERAND}, {_OPERAND}\)"),
}
_UNARY = re.compile(rf"([-~!&|^]) {_OPERAND}")
_BINARY = re.compile(rf"{_OPERAND} ([-+*&|^<>=!~]+) {_OPERAND}")
_SKIPPED = re.compile(
    r"^(module .*?\);|  function .*?endfunction|//.*?|/\*.*?)$", re.MULTILINE | re.DOTALL
)


@dataclass(frozen=True)
class Statement:
    """`assign target = expression;` on a line of its module.

    A "?" has the operands (condition, if so, if not), and a "case" (default, values, selects).
    """

    line: int
    target: str
    expression: str
    operator: str
    operands: tuple[str, ...]


@dataclass
class Module:
    """`instances` has, for each, the module's name and what its ports are connected to."""

    name: str
    lines: list[str]
    widths: dict[str, int] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    registers: dict[Bit, Bit] = field(default_factory=dict)
    aliases: dict[Bit, Bit] = field(default_factory=dict)
    instances: list[tuple[str, dict[str, str]]] = field(default_factory=list)

    def written_bits(self, operand: str) -> list[Bit]:
        """From the lowest up."""
        bits: list[Bit] = []
        for atom in reversed(re.findall(_ATOM, operand.removeprefix("$signed"))):
            if constant := re.fullmatch(r"(\d+)'s?([hdb])(.*)", atom):
                value = int(constant[3].replace("x", "0"), {"h": 16, "d": 10, "b": 2}[constant[2]])
                bits += [("", value >> place & 1) for place in range(int(constant[1]))]
            elif part := re.fullmatch(rf"({NAME})\[(\d+)(?::(\d+))?\]", atom):
                bits += [(part[1], n) for n in range(int(part[3] or part[2]), int(part[2]) + 1)]
            else:
                bits += [(atom, place) for place in range(self.widths[atom])]
        return bits

    def origin(self, bit: Bit) -> Bit:
        """The operator's output, register, input or constant for which this is another name."""
        while bit in self.aliases:
            bit = self.aliases[bit]
        return bit

    def bits(self, operand: str) -> list[Bit]:
        return [self.origin(bit) for bit in self.written_bits(operand)]

    @cached_property
    def drivers(self) -> dict[Bit, Statement]:
        return {bit: each for each in self.statements for bit in self.bits(each.target)}

    @cached_property
    def names(self) -> dict[Bit, str]:
        """Of the bits that have one in the source."""
        wires = [(name, n) for name in sorted(self.widths) for n in range(self.widths[name])]
        named = [bit for bit in wires if not re.fullmatch(r"_\d+_|\\\$\d+ ", bit[0])]
        own = {bit: bit[0] for bit in named if bit not in self.aliases}
        return {self.origin(bit): bit[0] for bit in reversed(named)} | own

    @cached_property
    def readers(self) -> dict[Statement, list[tuple[Statement, int]]]:
        """The statements that read each, and as which of their operands."""
        found: dict[Statement, list[tuple[Statement, int]]] = {s: [] for s in self.statements}
        for reader in self.statements:
            for place, operand in enumerate(reader.operands):
                for source in dict.fromkeys(map(self.drivers.get, self.bits(operand))):
                    if source:
                        found[source].append((reader, place))
        return found

    @cached_property
    def results(self) -> dict[Statement, str]:
        """The statements that are no mere part of an expression, with the signal of each."""
        ends = {source: register[0] for register, source in self.registers.items()}
        for _, connections in self.instances:
            for port, operand in connections.items():
                ends |= dict.fromkeys(self.written_bits(operand), port)
        ends = {self.origin(bit): name for bit, name in ends.items()} | self.names
        return {self.drivers[bit]: name for bit, name in ends.items() if bit in self.drivers}

    def is_reset(self, statement: Statement) -> bool:
        """Whether Amaranth added this multiplexer, for the hard or the soft reset."""
        if statement.operator != "?":
            return False
        (condition,), value = self.bits(statement.operands[0]), self.bits(statement.operands[1])
        is_constant = not any(name for name, _ in value)
        return is_constant and _RESET.fullmatch(condition[0]) is not None

    def text(self, replaced: Mapping[int, str], added: list[str]) -> str:
        """The Verilog, with some lines replaced and others added at its end."""
        lines = [replaced.get(number, line) for number, line in enumerate(self.lines)]
        end = lines.index("endmodule")
        return "\n".join([*lines[:end], *added, *lines[end:], ""])


def read_design(files: Mapping[str, str]) -> dict[str, Module]:
    """All that Yosys wrote. That leaves out the harness, and the models of SRAMs and ROMs."""
    return {
        name.removesuffix(".v"): _read_module(name.removesuffix(".v"), text)
        for name, text in files.items()
        if name != "harness.v" and not re.search(r"\boutput reg\b", text)
    }


def _read_module(name: str, text: str) -> Module:
    module = Module(name, text.splitlines())
    for number, line in _meaningful_lines(text):
        if found := _DECLARATION.fullmatch(line):
            module.widths[found[3]] = int(found[2] or 0) + 1
            if found[1] in ("input", "output"):
                (module.inputs if found[1] == "input" else module.outputs).append(found[3])
        elif found := _REGISTER.fullmatch(line):
            module.registers |= _paired(module, found[1], found[2])
        elif (found := _ASSIGNMENT.fullmatch(line)) and re.fullmatch(_PLAIN, found[2]):
            module.aliases |= _paired(module, found[1], found[2])
        elif found and (operation := _operation(found[2])):
            module.statements.append(Statement(number, found[1], found[2], *operation))
        elif found := _INSTANCE.fullmatch(line):
            module.instances.append((found[1], {}))
        elif found := _CONNECTION.fullmatch(line):
            module.instances[-1][1][found[1]] = found[2] or ""
        else:
            raise Error(f"{name}.v, line {number + 1}: cannot analyse {line!r}")
    return module


def _meaningful_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = _SKIPPED.sub(lambda skipped: "\n" * skipped[0].count("\n"), text).splitlines()
    for number, line in enumerate(map(str.strip, lines)):
        if line not in ("", ");", "endmodule", "always @(posedge clk)"):
            yield number, line


def _paired(module: Module, target: str, source: str) -> dict[Bit, Bit]:
    return dict(zip(module.written_bits(target), module.written_bits(source), strict=True))


def _operation(expression: str) -> tuple[str, tuple[str, ...]] | None:
    for operator, form in _FORMS.items():
        if found := form.fullmatch(expression):
            return operator, found.groups()
    if found := _UNARY.fullmatch(expression):
        return found[1], (found[2],)
    if found := _BINARY.fullmatch(expression):
        return found[2], (found[1], found[3])
    return None
