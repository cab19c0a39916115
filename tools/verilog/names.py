"""The names by which a module's logic reads its bits."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from weftcore.verilog.nets import Bits, Nets, Span, sliced

_NAMELESS = re.compile(r"_\d+_|\\(port)?\$.*")
# Beyond this, a range says more than the list of its fields.
_MOST_LISTED_FIELDS = 16


class Names:
    """Every origin has a home: the wire that its operator, register, port or instance drives. Any
    other name is an alias. `read` has the range of bits that has been asked for of each wire.

    `results` has the width of each operator's result.
    """

    def __init__(self, nets: Nets, results: Mapping[str, int]) -> None:
        self._nets, self._results = nets, results
        self._bits = {name: nets.origin(nets.whole(name)) for name in nets.wires}
        self._plain = _plain_names(nets)
        candidates = sorted(filter(_has_name, nets.wires), key=self._preference)
        self._homes = {name: name for name in nets.wires if name not in nets.drivers}
        self._house_results(candidates)
        self._is_home = set(self._homes.values()).__contains__
        self._exact: dict[Bits, str] = {}
        self._fields: dict[str, list[tuple[Span, str]]] = defaultdict(list)
        for name in candidates:
            self._offer(name)
        self.read: dict[str, range] = {}

    def plain(self, wire: str) -> str:
        return self._plain.get(wire, wire)

    def is_scalar(self, wire: str) -> bool:
        """An alias of which only bit 0 is read keeps its index."""
        return self.read[wire].stop == 1 and (self._is_home(wire) or self._width(wire) == 1)

    def whole(self, wire: str) -> str:
        return self._part(wire, 0, self._width(wire), self._width(wire))

    def at_home(self, span: Span) -> str:
        width = self._results.get(span.source) or self._width(span.source)
        return self._part(self._homes[span.source], span.low, span.end, width)

    def spelled(self, bits: Bits) -> str:
        """An operand for these origins."""
        if len(bits) > 1 and bits in self._exact:
            return self.whole(self._exact[bits])
        return self._listed(bits)

    def aliases(self) -> tuple[dict[str, str], dict[str, str]]:
        """The values of all that have been read: of those that take a home apart, and of those that
        gather bits. Only the second kind reads other aliases, so there is no loop.
        """
        gathering: dict[str, str] = {}
        while names := [
            name for name in self.read if name not in gathering and self._gathers(name)
        ]:
            gathering |= {name: self._gathered(name) for name in names}
        parts = {
            name: self.at_home(*sliced(self._bits[name], bits.start, bits.stop))
            for name, bits in list(self.read.items())
            if not (self._is_home(name) or name in gathering)
        }
        return parts, gathering

    def _width(self, wire: str) -> int:
        return self._nets.wires[wire].width

    def _preference(self, name: str) -> tuple[bool, ...]:
        """Amaranth numbers a name that is taken with a `$`."""
        root = self._nets.root(name)
        is_alias, is_port = root in self._nets.drivers, bool(self._nets.wires[name].direction)
        return "$" in name, is_alias and root != name, is_alias, not is_port

    def _house_results(self, candidates: list[str]) -> None:
        """In the wire that Yosys chose if it has a name, or else in another that is all of it."""
        nets = self._nets
        chosen = [operator.target[0].source for operator in nets.operators.values()]
        for name in [*filter(_has_name, chosen), *candidates]:
            (source, low, width), *others = self._bits[name]
            if source in self._results and not (low or others):
                is_port, needed = nets.wires[name].direction, self._results[source]
                if width == needed or (width > needed and not is_port):
                    self._homes.setdefault(source, name)
        numbered = (f"_{number}_" for number in itertools.count())
        free = (name for name in numbered if name not in nets.wires and name not in nets.functions)
        self._homes |= {result: next(free) for result in self._results if result not in self._homes}

    def _offer(self, name: str) -> None:
        """As a way to read its bits. The field of a signal that only borrows them would mislead,
        so it serves only where they have no name of their own.
        """
        bits, root = self._bits[name], self._nets.root(name)
        if all(span.is_constant for span in bits):
            return
        is_own = len(self._bits[root]) == 1 or not _has_name(self._homes.get(bits[0].source, ""))
        if root == name or (len(bits) == 1 and is_own):
            self._exact.setdefault(bits, name)
            if root != name and not self._is_home(name):
                self._fields[bits[0].source].append((bits[0], name))

    def _part(self, wire: str, low: int, end: int, width: int) -> str:
        before = self.read.get(wire, range(low, end))
        self.read[wire] = range(min(before.start, low), max(before.stop, end))
        index = f"[{low}]" if end == low + 1 else f"[{end - 1}:{low}]"
        return self.plain(wire) + index * (end - low < width)

    def _listed(self, bits: Bits) -> str:
        return _concatenation([text for span in bits for text in self._texts(span)])

    def _texts(self, span: Span) -> list[str]:
        if span.is_constant:
            return [_constant(span.source[:0:-1])]
        if name := self._exact.get((span,)):
            home = self._homes[span.source]
            is_home_as_good = (
                self._bits.get(home) == (span,) and _has_name(home) and "$" not in home
            )
            return [self.at_home(span) if is_home_as_good or name == home else self.whole(name)]
        pieces = list(self._pieces(span))
        if len(pieces) > _MOST_LISTED_FIELDS:
            return [self.at_home(span)]
        return [
            self._part(name, piece.low - field.low, piece.end - field.low, field.width)
            if name
            else self.at_home(piece)
            for piece, field, name in pieces
        ]

    def _pieces(self, span: Span) -> Iterator[tuple[Span, Span, str]]:
        """Each with the field that holds it: the widest that fits, or else the narrowest."""
        fields, place = self._fields[span.source], span.low
        while place < span.end:
            holders = [(own, name) for own, name in fields if own.low <= place < own.end]
            fitting = [
                (own, name) for own, name in holders if own.low == place and own.end <= span.end
            ]
            if fitting:
                field, name = max(fitting, key=lambda each: each[0].width)
            elif holders:
                field, name = min(holders, key=lambda each: each[0].width)
            else:
                end = min((own.low for own, _ in fields if own.low > place), default=span.end)
                field, name = Span(span.source, place, end - place), ""
            end = min(field.end, span.end)
            yield Span(span.source, place, end - place), field, name
            place = end

    def _gathers(self, name: str) -> bool:
        if self._is_home(name):
            return False
        first, *others = bits = self._bits[name]
        is_offered = self._exact.get(bits) == name or (first, name) in self._fields[first.source]
        return bool(others) or not is_offered

    def _gathered(self, name: str) -> str:
        bits, leaves = self._bits[name], self._nets.leaves.get(name, [])
        if self._exact.get(bits) != name:
            return self.spelled(bits) if self._nets.root(name) == name else self._listed(bits)
        return _concatenation([*map(self.whole, leaves)]) if leaves else self._listed(bits)


def _has_name(wire: str) -> bool:
    return not _NAMELESS.fullmatch(wire)


def _plain_names(nets: Nets) -> dict[str, str]:
    """A field's name needs no escape once it is joined as Amaranth joins those of ports."""
    plain, taken = {}, set(nets.wires)
    for name in nets.wires:
        joined = re.sub(r"[.\[]", "__", name[1:-1]).replace("]", "")
        if nets.root(name) != name and re.fullmatch(r"\w+", joined, re.A) and joined not in taken:
            plain[name] = joined
            taken.add(joined)
    return plain


def _constant(digits: str) -> str:
    return f"{len(digits)}'b{digits}" if "x" in digits else f"{len(digits)}'h{int(digits, 2):x}"


def _concatenation(lowest_first: list[str]) -> str:
    joined = ", ".join(reversed(lowest_first))
    return f"{{ {joined} }}" if len(lowest_first) > 1 else joined
