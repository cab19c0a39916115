"""The operators whose results are read, and how many of their bits."""

import re

from weftcore.verilog.nets import Bits, Nets, Operator, sliced, width_of

# The operands of which the low bits of a result need only as many low bits.
_NARROWING = (
    (re.compile(r"@ \? @ : @"), (1, 2)),
    (re.compile(r"\S+ [-+*&|^] \S+"), (0, 1)),
    (re.compile(r"[-~] \S+|\S+ << \S+"), (0,)),
    (re.compile(r"@ >> @|\S+ >>> @"), ()),
)


def live_operators(nets: Nets) -> dict[str, tuple[int, list[Bits]]]:
    """For each, in the module's order, the width of its result and the origins of its operands.

    Amaranth widens every sum so that it cannot overflow, and most readers then drop the carry.
    """
    outputs = [nets.whole(name) for name, wire in nets.wires.items() if wire.direction == "output"]
    unvisited = [*outputs, *(line.value for line in (*nets.instances, *nets.block))]
    unvisited = [nets.origin(bits) for bits in unvisited]
    live: dict[str, tuple[int, list[Bits]]] = {}
    while unvisited:
        for span in unvisited.pop():
            if span.source in nets.operators and span.end > live.get(span.source, (0,))[0]:
                width, operands = _narrowed(nets.operators[span.source], span.end)
                live[span.source] = width, [nets.origin(operand) for operand in operands]
                unvisited += live[span.source][1]
    return {result: live[result] for result in nets.operators if result in live}


def _narrowed(operator: Operator, width: int) -> tuple[int, list[Bits]]:
    for form, places in _NARROWING:
        if form.fullmatch(operator.form):
            return width, [
                sliced(operand, 0, width) if place in places else operand
                for place, operand in enumerate(operator.operands)
            ]
    return width_of(operator.target), operator.operands
