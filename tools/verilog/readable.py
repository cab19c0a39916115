"""The last step of the export, which changes only how a module reads."""

import re

from weftcore.verilog.clocked import with_plain_registers
from weftcore.verilog.fields import with_named_fields
from weftcore.verilog.flags import with_joined_flags

_HEADING = re.compile(r"^(module \w+\()([^;]+)\);$", re.M)


def made_readable(module: str, *, keeps_aliases: bool = False) -> str:
    module = with_plain_registers(module)
    module = module if keeps_aliases else with_named_fields(module)
    return _HEADING.sub(_with_a_port_a_line, with_joined_flags(module))


def _with_a_port_a_line(heading: re.Match[str]) -> str:
    ports = re.split(r"\n?, ", heading[2])  # Yosys wraps a long list before a comma.
    return heading[1] + ",".join(f"\n  {port}" for port in ports) + "\n);"
