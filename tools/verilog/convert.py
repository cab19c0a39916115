"""From an Amaranth component to Verilog that relies on no initial value."""

import re
from collections.abc import Mapping
from typing import Any

from amaranth import ClockDomain, ClockSignal, Instance, ResetSignal, Shape, Signal, Value
from amaranth.back import rtlil  # pyright: ignore[reportAttributeAccessIssue]
from amaranth.hdl import Fragment
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from weftcore.golden.spec.errors import Error
from weftcore.hdl.common.replicated import ModuleLibrary, Replicated
from weftcore.hdl.common.rom import Rom
from weftcore.hdl.memories.sram import Sram
from weftcore.verilog.folders import MARK
from weftcore.verilog.ports import flat_ports
from weftcore.verilog.readable import made_readable
from weftcore.verilog.rom import rom_module
from weftcore.verilog.sram import sram_module
from weftcore.verilog.yosys import run_yosys

_FILE_WAIVERS = {
    "WIDTH": "Extension and truncation are left to Verilog's rules.",
    "CASEOVERLAP": "A one-hot select is a casez.",
}
_INTERRUPT_WAIVER = {"SYMRSVDWORD": "Vendor tools look for this name, which is reserved in C++."}

# Unlike Amaranth's script, this one turns processes into multiplexers: an event simulator never
# runs an `always @*` whose inputs have not changed since time 0, and so leaves its outputs at X.
# `opt_expr` folds comparisons such as `x >= 0`, of which lint would complain.
_SCRIPT = """
    proc -norom
    clean_zerowidth
    opt_expr -fine t:$lt t:$le t:$gt t:$ge
    memory_collect
    write_verilog -noattr
"""

# Yosys sorts the cells that it numbers as text. With numbers of one length, a module's text is the
# same whatever else is in the design, and synthesis can reuse its work on it.
_FIRST_NUMBER = 10**8


def to_verilog(
    component: wiring.Component, name: str, *, keeps_aliases: bool = False
) -> dict[str, str]:
    """The text of each file by its name: one module a file, the top module `name` first.

    The ports are `clk`, a synchronous `rst` and those of `flat_ports`. Every module's name starts
    with `name`. The same component gives the same bytes on every run. With `keeps_aliases`, for
    waveforms, every signal and field of the source is a wire, even if nothing reads it.
    """
    check_name(name)
    library = _Library(name)
    library.convert(component, name, split_structs=True)
    design = _name_modules_plainly(_drop_initial_values("".join(library.designs.values())))
    # Beyond a signed value `bit_select` reads its sign, where the cell `$shift` would read zeros.
    design = design.replace("cell $shift ", "cell $sshr ")
    design = f"autoidx {_FIRST_NUMBER}\n{design}"
    verilog = _drop_idle_wires(run_yosys(f"read_rtlil <<rtlil\n{design}\nrtlil\n{_SCRIPT}"))
    verilog += "".join(library.memories.values())
    modules = re.findall(r"^(module (\w+).*?^endmodule\n)", verilog, re.M | re.S)
    modules.sort(key=lambda module: module[1])
    return {
        f"{module}.v": _with_waivers(made_readable(text, keeps_aliases=keeps_aliases))
        for text, module in modules
    }


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise Error(
            f"{name!r} cannot name a Verilog module: "
            "use letters, digits and underscores, and no digit first"
        )


class _Library(ModuleLibrary):
    """Converts the top, and each kind of `Replicated` component in it once, to RTLIL."""

    def __init__(self, prefix: str) -> None:
        self.designs: dict[str, str] = {}
        self.memories: dict[str, str] = {}
        self._prefix = prefix
        self._converting: wiring.Component | None = None

    def convert(self, component: wiring.Component, name: str, *, split_structs: bool) -> None:
        outer, self._converting = self._converting, component
        fragment: Any = Fragment.get(component, self)
        self._converting = outer
        domain: Any = ClockDomain("sync")
        fragment.add_domains(domain)
        ports: dict[str, Any] = {
            "clk": (domain.clk, PortDirection.Input),
            "rst": (domain.rst, PortDirection.Input),
        }
        for port in flat_ports(component, split_structs=split_structs):
            pin = port.value
            if not isinstance(pin, Signal):
                pin = Signal(len(port.value), name=port.name)
                link = port.value.eq(pin) if port.is_input else pin.eq(port.value)
                fragment.add_statements("comb", link)
            ports[port.name] = pin, PortDirection.Input if port.is_input else PortDirection.Output
        self.designs[name] = rtlil.convert(fragment, name=name, ports=ports, emit_src=False)

    def instantiate(self, component: Replicated, pins: Mapping[str, Any] | None = None) -> Any:
        if component is self._converting:
            return component.build()
        connections: list[Any] = [
            ("i" if port.is_input else "o", port.name, pins[port.name] if pins else port.value)
            for port in flat_ports(component, split_structs=False)
        ]
        if isinstance(component, Rom | Sram):
            name = f"{self._prefix}_{component.kind}"
            write: Any = rom_module if isinstance(component, Rom) else sram_module
            self.memories[name] = write(component, name)
            return Instance(name, ("i", "clk", ClockSignal()), *connections)
        name = f"{self._prefix}.{component.kind}"
        if name not in self.designs:
            self.convert(component, name, split_structs=False)
        clocking: list[Any] = [("i", "clk", ClockSignal()), ("i", "rst", ResetSignal())]
        return Instance(name, *clocking, *connections)

    def get_memory(self, memory: Any) -> Any:
        """Amaranth's hook for a `Memory`. That of a FIFO, or of a user, becomes an `Sram` too."""
        if not _is_plain_ram(memory):
            return memory.elaborate(None)
        (read,), (write,) = memory.read_ports, memory.write_ports
        sram = Sram(
            width=len(Value.cast(read.data)),
            depth=memory.depth,
            parts=len(write.en),
            read_first=not memory.attrs.get("no_rw_check"),
        )
        Fragment.get(sram, self)  # Or Amaranth warns that it is unused.
        pins = {
            "read_enable": read.en,
            "read_address": read.addr,
            "read_data": read.data,
            "write_enable": write.en,
            "write_address": write.addr,
            "write_data": write.data,
        }
        return self.instantiate(sram, pins)


def _is_plain_ram(memory: Any) -> bool:
    """Whether an `Sram` does all that this memory does."""
    reads, writes = memory.read_ports, memory.write_ports
    return (
        [port.domain for port in reads] == [port.domain for port in writes] == ["sync"]
        and not reads[0].transparent_for
        and isinstance(memory.shape, int | Shape)
        and memory.depth > 1
        and not any(memory.init)
    )


def _drop_initial_values(design: str) -> str:
    def drop_contents(cell: re.Match[str]) -> str:
        if re.search(r"connect \\DATA \d+'0*1", cell[0]):
            memory = re.findall(r'MEMID "\\*(.*)"', cell[0])[0]
            raise Error(f"the memory {memory!r} has initial contents, which the Verilog would lose")
        return ""

    design = re.sub(r"^ *cell \$meminit_v2 .*?^ *end\n", drop_contents, design, flags=re.M | re.S)
    return re.sub(r"^ *attribute \\init .*\n", "", design, flags=re.M)


def _name_modules_plainly(design: str) -> str:
    """Amaranth's `top.unit` would be an escaped identifier, and an awkward name for a file."""
    names: dict[str, str] = {}
    for dotted in re.findall(r"^module \\(\S+)", design, re.M):
        plain = re.sub(r"\W+", "_", dotted, flags=re.ASCII)
        while plain in names.values():
            plain += "_"
        names[dotted] = plain
    return re.sub(
        r"^( *(?:module|cell) \\)(\S+)",
        lambda use: use[1] + names.get(use[2], use[2]),
        design,
        flags=re.M,
    )


def _drop_idle_wires(verilog: str) -> str:
    """Wires of no width, and aliases such as `\\east$13.swap` for the fields of a numbered copy.

    Nothing reads either kind, and the aliases are most of the text of an array.
    """
    no_width = r"(?:wire|reg)(?: signed)? \[-1:0\] "
    alias = r"(?:wire(?: signed)?(?: \[\d+:0\])?|assign) \\\w+\$\d+[.\[]"
    return re.sub(rf"^  (?:{no_width}|{alias}).*\n", "", verilog, flags=re.M)


def _with_waivers(module: str) -> str:
    port = r"^  output interrupt;\n  (?:wire|reg) interrupt;\n"
    module = re.sub(port, lambda lines: _waived(lines[0], _INTERRUPT_WAIVER), module, flags=re.M)
    return f"// {MARK}\n{_waived(module, _FILE_WAIVERS)}"


def _waived(text: str, reasons: Mapping[str, str]) -> str:
    waivers = "".join(f"/* verilator lint_off {rule} */ // {reasons[rule]}\n" for rule in reasons)
    return f"/* verilator lint_save */\n{waivers}{text}/* verilator lint_restore */\n"
