"""Writes the Verilog that Verilator compiles: the accelerator, behind a register on each input.

Verilator evaluates all the logic that depends on a model's inputs at every call, so twice a clock,
and the reset reaches most of the design. Behind registers it is evaluated once.

The build runs this module as a program, in the folder to fill: a child can be stopped at once,
reads the sources as they are now, and takes the memory of the elaboration with it.
"""

import gc
import itertools
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from weftcore.golden.spec.config import Config
from weftcore.hdl import Accelerator
from weftcore.sim.analyser import channels, sample_type
from weftcore.verilog.convert import to_verilog
from weftcore.verilog.ports import flat_ports

# Verilator would mangle a name that some C++ compilers reserve.
_RENAMED = {"interrupt": "interrupt_line"}
_SRAM_BACK_DOOR = 'public_flat_rw -module "accelerator_sram_*" -var "words"'
# Dot products and float lanes are beyond this; the array's cells and the memories are not.
_MOST_INLINED_CHARACTERS = 50_000


def harness_verilog(config: Config, is_sampled: bool = False) -> dict[str, str]:
    """If it `is_sampled`, the port `sample` has the analyser's channels."""
    accelerator = Accelerator(config)
    ports = [(port.name, len(port.value), port.is_input) for port in flat_ports(accelerator)]
    pins, registers, connections = ["input clk"], [], [".clk(clk)"]
    for name, width, is_input in [("rst", 1, True), *ports]:
        bits, outside = f"[{width - 1}:0]", _RENAMED.get(name, name)
        pins.append(f"{'input' if is_input else 'output'} {bits} {outside}")
        if is_input:
            registers.append(f"reg {bits} _{name}; always @(posedge clk) _{name} <= {outside};")
        connections.append(f".{name}({f'_{name}' if is_input else outside})")
    if is_sampled:
        pins.append(f"output [{8 * sample_type(config).itemsize - 1}:0] sample")
    # Waveforms and the analyser need the names, and Verilator makes faster code of this form.
    design = to_verilog(accelerator, "accelerator", keeps_aliases=True)
    lines = [
        "`verilator_config",
        _SRAM_BACK_DOOR,
        *compiled_once(design),
        "`verilog",
        f"module harness({', '.join(pins)});",
        *registers,
        f"accelerator accelerator({', '.join(connections)});",
        *(_sampling(config) if is_sampled else ()),
        "endmodule\n",
    ]
    return {"harness.v": "\n".join(lines), **design}


def _sampling(config: Config) -> Iterator[str]:
    offset = 0
    for channel in channels(config):
        signal = f"accelerator.{channel.instance}.{channel.port.replace('.', '__')}"
        yield f"assign sample[{8 * offset} +: {8 * channel.size}] = {signal};"
        offset += channel.size


def compiled_once(design: dict[str, str]) -> list[str]:
    """Directives that make the copies of a large module share their C++, which would otherwise be
    most of a build. A public port keeps each copy's surroundings out of its code.
    """
    texts = {name.removesuffix(".v"): text for name, text in design.items()}
    parts = {
        name: re.findall(r"^  (\w*accelerator_\w+) ", text, re.M) for name, text in texts.items()
    }

    def size(name: str) -> int:
        return len(texts[name]) + sum(map(size, parts[name]))

    directives = []
    for name, copies in Counter(itertools.chain(*parts.values())).items():
        if copies > 1 and size(name) > _MOST_INLINED_CHARACTERS:
            ports = re.findall(r"^  (?:input|output) .*?(\w+);", texts[name], re.M)
            directives.append(f'no_inline -module "{name}"')
            directives += [
                f'public_flat_rd -module "{name}" -var "{port}"'
                for port in ports
                if port not in ("clk", "rst")
            ]
    return directives


if __name__ == "__main__":
    gc.disable()  # An elaboration makes millions of objects, and keeps nearly all.
    keys, is_sampled = json.loads(sys.argv[1])
    for file_name, text in harness_verilog(Config.from_dict(keys), is_sampled).items():
        Path(file_name).write_text(text, encoding="utf-8")
