"""A module of Yosys's as its operators and the bits that they read, seen through all aliases."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from weftcore.verilog.syntax import NAME, OPERAND

_ATOM = re.compile(rf"(\d+)'([hdb])([\da-fx]+)|({NAME})(?:\[(\d+)(?::(\d+))?\])?")
_OPERANDS = re.compile(rf"(?<![\w$']){OPERAND}(?![\w(])")
_DECLARATION = re.compile(rf"  (input|output|wire|reg)( signed)?(?: \[(\d+):0\])? ({NAME});")
_ASSIGNMENT = re.compile(rf"  assign ({OPERAND}) = (.*);")
_EXPRESSION = re.compile(r"@ \? @ : @|_\d+_\(@, @, @\)|(\S+ )?[-+*&|^<>=!~]+ (@|\$signed\(@\))")
_FUNCTION = re.compile(r"^  function .*? (_\d+_);$.*?^  endfunction\n", re.M | re.S)
_CONNECTION = re.compile(rf"(    \.{NAME}\()({OPERAND})(\),?)")
_CONDITION = re.compile(rf"( +(?:end else )?if \(!?)({OPERAND})(\) begin)")
_UPDATE = re.compile(rf"( +)({OPERAND}) <= ({OPERAND});")
_FRAME = re.compile(rf"  \w+ {NAME} \(|  \);|  always @\(posedge clk\) begin| +end( else begin)?")
_FIELD = re.compile(r"\\(.+?)[.\[]")
_CUT = re.compile(r"[.\[]")


class UnknownStatement(Exception):
    """Such as a memory with a combinational read, or a user's `Print`."""


class Span(NamedTuple):
    """Neighbouring bits of a wire, of the result `#N` of operator N, or of a constant `'01x`."""

    source: str
    low: int
    width: int

    @property
    def end(self) -> int:
        return self.low + self.width

    @property
    def is_constant(self) -> bool:
        return self.source[0] == "'"


# From the lowest bit up, as are a constant's digits.
Bits = tuple[Span, ...]


def width_of(bits: Bits) -> int:
    return sum(span.width for span in bits)


def sliced(bits: Bits, low: int, end: int) -> Bits:
    if low <= 0 and end >= width_of(bits):
        return bits
    spans, start = [], 0
    for span in bits:
        first, last = max(low - start, 0), min(end - start, span.width)
        if first < last:
            spans.append(Span(span.source, span.low + first, last - first))
        start += span.width
    return _joined(spans)


def _joined(spans: Iterable[Span]) -> Bits:
    """In the one form in which equal bits compare equal."""
    joined: list[Span] = []
    for span in spans:
        if span.is_constant:
            before = joined.pop().source if joined and joined[-1].is_constant else "'"
            digits = before + span.source[1 + span.low : 1 + span.end]
            joined.append(Span(digits, 0, len(digits) - 1))
        elif joined and (joined[-1].source, joined[-1].end) == span[:2]:
            joined[-1] = joined[-1]._replace(width=joined[-1].width + span.width)
        else:
            joined.append(span)
    return tuple(joined)


@dataclass
class Wire:
    width: int
    is_signed: bool
    direction: str = ""
    is_register: bool = False


class Operator(NamedTuple):
    """`form` is its expression, with an @ for each operand."""

    target: Bits
    form: str
    operands: list[Bits]


class Line(NamedTuple):
    """Of an instance or of the `always` block. It reads `value`, and may update `register`."""

    before: str
    value: Bits = ()
    after: str = ""
    register: Bits = ()


class Nets:
    """All `Bits` are as they were written, until `origin` is applied to them."""

    def __init__(self, module: str) -> None:
        heading, end, body = module.partition(");\n")
        self.heading = heading + end
        self.functions = {found[1]: found[0] for found in _FUNCTION.finditer(body)}
        self.wires: dict[str, Wire] = {}
        self.operators: dict[str, Operator] = {}
        self.instances: list[Line] = []
        self.block: list[Line] = []
        # For each wire, the first bit of each driven part, and what drives it.
        self.drivers: dict[str, list[tuple[int, Bits]]] = defaultdict(list)
        self._origins: dict[Span, Bits] = {}
        for line in _FUNCTION.sub("", body).removesuffix("endmodule\n").splitlines():
            self._read(line)

    def whole(self, name: str) -> Bits:
        return (Span(name, 0, self.wires[name].width),)

    def root(self, name: str) -> str:
        """The signal of which a wire is a field, or else the wire itself."""
        field = _FIELD.match(name)
        spellings = (field[1], f"\\{field[1]} ") if field else ()
        return next((root for root in spellings if root in self.wires), name)

    @cached_property
    def leaves(self) -> dict[str, list[str]]:
        """The innermost fields of each signal from the lowest bit up, if they tile it."""
        outer = {f"{name[: cut.start()]} " for name in self.wires for cut in _CUT.finditer(name)}
        fields = defaultdict(list)
        # Yosys keeps Amaranth's order of assignments, and Amaranth that of the layout.
        for name in self.drivers:
            if self.root(name) != name and name not in outer:
                fields[self.root(name)].append(name)
        return {
            root: leaves
            for root, leaves in fields.items()
            if self.origin(tuple(Span(x, 0, self.wires[x].width) for x in leaves))
            == self.origin(self.whole(root))
        }

    def origin(self, bits: Bits) -> Bits:
        """The operators' results, constants and undriven wires for which these are other names."""
        for span in bits:
            if span not in self._origins:
                self._origins[span] = _joined(self._origin(span))
        if len(bits) == 1:
            return self._origins[bits[0]]
        return _joined(found for span in bits for found in self._origins[span])

    def split(self, register: str) -> None:
        """Make each of its `leaves` a register, and it a wire that gathers them."""
        leaves = self.leaves[register]
        self.wires[register].is_register = False
        self.drivers[register] = [(0, sum(map(self.whole, leaves), ()))]
        for leaf in leaves:
            self.wires[leaf].is_register = True
            del self.drivers[leaf]
        self._origins.clear()

    def _origin(self, span: Span) -> Iterator[Span]:
        place = span.low
        for low, driver in sorted(self.drivers.get(span.source, ())):
            if low < span.end and (part := sliced(driver, place - low, span.end - low)):
                if low > place:
                    yield Span(span.source, place, low - place)
                yield from self.origin(part)
                place = max(place, low) + width_of(part)
        if place < span.end:
            yield Span(span.source, place, span.end - place)

    def _read(self, line: str) -> None:
        if found := _DECLARATION.fullmatch(line):
            kind, signed, top, name = found.groups()
            wire = self.wires.setdefault(name, Wire(int(top or 0) + 1, bool(signed)))
            wire.is_register |= kind == "reg"
            wire.direction += kind * (kind in ("input", "output"))
        elif found := _ASSIGNMENT.fullmatch(line):
            self._assign(self._bits(found[1]), found[2])
        elif found := _CONNECTION.fullmatch(line):
            self.instances.append(Line(found[1], self._bits(found[2]), found[3]))
        elif found := _CONDITION.fullmatch(line):
            self.block.append(Line(found[1], self._bits(found[2]), found[3]))
        elif found := _UPDATE.fullmatch(line):
            self.block.append(Line(found[1], self._bits(found[3]), ";", self._bits(found[2])))
        elif _FRAME.fullmatch(line):
            (self.instances if line[-1] in "(;" else self.block).append(Line(line))
        else:
            raise UnknownStatement(line)

    def _assign(self, target: Bits, expression: str) -> None:
        form = _OPERANDS.sub("@", expression)
        operands = [self._bits(operand) for operand in _OPERANDS.findall(expression)]
        if form == "@" and width_of(operands[0]) == width_of(target):
            (value,) = operands
        elif _EXPRESSION.fullmatch(form):
            result = f"#{len(self.operators)}"
            self.operators[result] = Operator(target, form, operands)
            value = (Span(result, 0, width_of(target)),)
        else:
            raise UnknownStatement(expression)
        start = 0
        for span in target:
            self.drivers[span.source].append((span.low, sliced(value, start, start + span.width)))
            start += span.width

    def _bits(self, operand: str) -> Bits:
        spans = []
        for width, base, digits, name, top, low in reversed(_ATOM.findall(operand)):
            if not name:
                spans.append(Span(f"'{_binary(int(width), base, digits)[::-1]}", 0, int(width)))
            elif name not in self.wires:
                raise UnknownStatement(operand)
            elif top:
                spans.append(Span(name, int(low or top), int(top) - int(low or top) + 1))
            else:
                spans += self.whole(name)
        return _joined(spans)


def _binary(width: int, base: str, digits: str) -> str:
    if base == "d":
        digits = f"{int(digits):b}"
    elif base == "h":
        digits = "".join("xxxx" if digit == "x" else f"{int(digit, 16):04b}" for digit in digits)
    return digits.rjust(width, "x" if digits[0] == "x" else "0")[-width:]
