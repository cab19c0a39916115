"""Logic as people write it: it reads `west__swap`, not `west[9]`, and no wire is there unread.

Yosys has all logic read the first name of a net, and hangs every other name and field beside it.
"""

from collections.abc import Iterator, Mapping

from weftcore.verilog.live import live_operators
from weftcore.verilog.names import Names
from weftcore.verilog.nets import Bits, Line, Nets, Span, UnknownStatement, sliced


def with_named_fields(module: str) -> str:
    """For the text of `with_plain_registers`. A module with other statements stays as it is."""
    try:
        nets = Nets(module)
    except UnknownStatement:
        return module
    _split_registers(nets)
    operators = live_operators(nets)
    names = Names(nets, {result: width for result, (width, _) in operators.items()})
    for name, wire in nets.wires.items():
        if wire.direction or wire.is_register:
            names.whole(name)

    logic = list(_operations(nets, names, operators))
    instances = [_connection(nets, names, line) for line in nets.instances]
    block = [text for line in nets.block for text in _updates(nets, names, line)]
    parts, gathering = (
        [f"  assign {names.plain(name)} = {values[name]};" for name in nets.wires if name in values]
        for values in names.aliases()
    )
    called = {nets.operators[result].form.partition("(")[0] for result in operators}
    functions = [text.rstrip() for name, text in nets.functions.items() if name in called]
    lines = [
        *_declarations(nets, names),
        *functions,
        *parts,
        *logic,
        *gathering,
        *instances,
        *block,
    ]
    return nets.heading + "\n".join([*lines, "endmodule\n"])


def _split_registers(nets: Nets) -> None:
    """One that is written field by field becomes a register for each field."""
    targets = (span for line in nets.block for span in line.register)
    partial = [span.source for span in targets if (span,) != nets.whole(span.source)]
    for register in dict.fromkeys(partial):
        if register in nets.leaves:
            nets.split(register)


def _operations(
    nets: Nets, names: Names, operators: Mapping[str, tuple[int, list[Bits]]]
) -> Iterator[str]:
    signed = {names.plain(name) for name, wire in nets.wires.items() if wire.is_signed}
    for result, (width, operands) in operators.items():
        form = nets.operators[result].form
        *befores, expression = form.split("@")
        for before, text in reversed([*zip(befores, map(names.spelled, operands), strict=True)]):
            # Braces keep an operand unsigned, where its name would make Verilog extend its sign.
            is_misread = text in signed and "?" not in form and not before.endswith("(")
            expression = before + (f"{{ {text} }}" if is_misread else text) + expression
        yield f"  assign {names.at_home(Span(result, 0, width))} = {expression};"


def _connection(nets: Nets, names: Names, line: Line) -> str:
    """An instance drives only whole wires, and must drive them under their own names."""
    bits = nets.origin(line.value)
    is_a_home = bits and bits[0].source in nets.wires and bits == nets.whole(bits[0].source)
    return line.before + (names.at_home(*bits) if is_a_home else names.spelled(bits)) + line.after


def _updates(nets: Nets, names: Names, line: Line) -> Iterator[str]:
    value, start = nets.origin(line.value), 0
    if not line.register:
        yield line.before + names.spelled(value) + line.after
    for span in nets.origin(line.register):
        part = names.spelled(sliced(value, start, start + span.width))
        yield f"{line.before}{names.at_home(span)} <= {part};"
        start += span.width


def _declarations(nets: Nets, names: Names) -> Iterator[str]:
    """The ports first. An alias has only the bits that are read."""
    ports = [name for name, wire in nets.wires.items() if wire.direction]
    for name in dict.fromkeys([*ports, *filter(names.read.__contains__, nets.wires), *names.read]):
        wire, bits = nets.wires.get(name), names.read[name]
        is_signed = wire is not None and wire.is_signed and len(bits) == wire.width
        shape = " signed" * is_signed + f" [{bits[-1]}:{bits[0]}]" * (not names.is_scalar(name))
        kinds = [wire.direction, "reg" if wire.is_register else "wire"] if wire else ["wire"]
        yield from (f"  {kind}{shape} {names.plain(name)};" for kind in kinds if kind)
