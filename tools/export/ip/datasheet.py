"""The page of ports and parameters for one design in one configuration."""

import re
from collections.abc import Iterable, Mapping, Sequence

from amaranth.lib import wiring

from weftcore import hdl
from weftcore.export.ip import interface
from weftcore.golden.spec.config import Config
from weftcore.verilog.folders import MARK
from weftcore.verilog.ports import flat_ports

_MEMORY = re.compile(r"(\w+_sram_(\d+)x(\d+)_(\d+))\.v")
_ARRAY_KEYS = ("rows", "cols", "dataflow", "operand_bits", "sum_bits", "int4")
_OWN_KEYS = (*_ARRAY_KEYS, "tile", "latency")
_KEYS: dict[type, tuple[str, ...]] = {
    hdl.SystolicArray: (*_ARRAY_KEYS, "latency"),
    hdl.MmaUnit: ("gpu", "formats", "sparsity", "tile", "latency"),
}

_SWAPPING = """\
Each is a module with one read port and one write port on `clk`. `read_data`
follows `read_enable` by one clock, and holds while that is low. A word may be read in the clock
in which it is written: the parts that are written may then read as anything, but the others must
be right. So each write enable has an array of its own, which is right on any block RAM. To put a
macro in its place, replace the module's file. If a collision spoils the macro's whole word, use one
macro for each write enable.
"""


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """In Markdown."""
    lines = [" | ".join(str(cell).replace("|", "\\|") for cell in row) for row in (headings, *rows)]
    first, *others = (f"| {line} |" for line in lines)
    return "\n".join([first, "|---" * len(headings) + "|", *others, ""])


def datasheet(
    name: str, component: wiring.Component, config: Config, files: Mapping[str, str]
) -> str:
    summary, _, details = interface.description(type(component)).partition("\n\n")
    values = interface.parameters(config)
    values |= {key: getattr(component, key) for key in _OWN_KEYS if hasattr(component, key)}
    parameters = [(f"`{key}`", values[key]) for key in _KEYS.get(type(component), values)]
    ports = [("`clk`", "input", 1), ("`rst`", "input", 1)] + [
        (f"`{port.name}`", "input" if port.is_input else "output", len(port.value))
        for port in flat_ports(component)
    ]
    sections = [
        f"<!-- {MARK} -->\n# {name}\n\n{summary}\n",
        "## Parameters\n",
        f"The configuration is `{config}`, with the identity `{config.identity:#010x}`. "
        "The values are built into\nthe Verilog: for others, export again.\n",
        table(["Key", "Value"], [(key, _spelled(value)) for key, value in parameters]),
        "## Ports\n",
        "All are synchronous to the rising edge of `clk`. `rst` is active high, for one clock or "
        "more.\nA field `f` of the stream `s` is the port `s_f`. Element 0 of an array has the "
        "lowest bits. The text also describes optional ports; the table has those of this "
        "export.\n",
        f"```text\n{details}\n```\n",
        table(["Port", "Direction", "Bits"], ports),
    ]
    if memories := [found.groups() for found in map(_MEMORY.fullmatch, files) if found]:
        rows = [(f"`{module}`", _copies(module, files), *sizes) for module, *sizes in memories]
        headings = ["Module", "Instances", "Words", "Bits", "Write enables"]
        sections += ["## Memories\n", _SWAPPING, table(headings, rows)]
    return "\n".join(sections)


def _spelled(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()


def _copies(module: str, files: Mapping[str, str]) -> int:
    """How often the design holds a module. The top, which no other holds, counts once."""
    uses = {name.removesuffix(".v"): text.count(f"\n  {module} ") for name, text in files.items()}
    return sum(count * _copies(user, files) for user, count in uses.items() if count) or 1
