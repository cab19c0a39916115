"""The files under `test/` in an IP folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from amaranth.lib import wiring

from weftcore.export.ip.benches import programs, streams
from weftcore.export.ip.benches.vectors import Vectors
from weftcore.golden.spec.config import Config
from weftcore.verilog.ports import flat_ports

TESTBENCH = "test/testbench.v"

_VECTORS: dict[str, Callable[[Any, Config], Vectors]] = {
    "accelerator": programs.for_accelerator,
    "array": streams.for_array,
    "output_array": streams.for_output_array,
    "mma": streams.for_mma,
    "lsu": programs.for_lsu,
}


def testbench(top: str, name: str, component: wiring.Component, config: Config) -> dict[str, str]:
    """The text of each file by its path. `name` is the design's module."""
    vectors, ports = _VECTORS[top](component, config), flat_ports(component)
    parameters = {"MACS": vectors.macs, "MOST_CYCLES": vectors.cycles, **vectors.parameters}
    connections = (f"  .{port}({port})" for port in ("clk", "rst", *(p.name for p in ports)))
    vectors.add_file(
        "design.vh",
        [
            *(f"localparam [31:0] {key} = 32'd{value};" for key, value in parameters.items()),
            "\n// An input that nothing drives is 0.",
            *(
                f"{'tri0' if p.is_input else 'wire'} [{len(p.value) - 1}:0] {p.name};"
                for p in ports
            ),
            f"\n{name} dut (\n" + ",\n".join(connections) + "\n);\n",
            *vectors.instances,
            *(f'`include "{source}"' for source in vectors.sources),
        ],
    )
    for source in ("testbench.v", "stream_ends.v", *vectors.sources):
        vectors.add_file(source, Path(__file__).with_name(source).read_text().splitlines())
    return {f"test/{file}": text for file, text in vectors.files.items()}
