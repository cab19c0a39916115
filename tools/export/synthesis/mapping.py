"""One part of a design in standard cells. A part that has been mapped comes from the cache."""

import itertools
import json
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from weftcore.export.synthesis.build_directory import BuildDirectory
from weftcore.export.synthesis.hierarchy import PART, Part
from weftcore.export.synthesis.liberty import Liberty
from weftcore.export.synthesis.netlist import Netlist
from weftcore.golden.spec.errors import Error
from weftcore.sim import build_cache
from weftcore.sim.progress import Progress
from weftcore.sim.requirements import banner
from weftcore.verilog.merging import renamed

_CELL = "weftcore_cell_"
_WITH_ENABLE = f"{_CELL}enabled_"
_MOST_PARTS_ON_A_NET = 4

# Areas compare only within one script: a single option can move a multiplier's by a third.
_SYNTHESIS = f"""
synth -noabc
rename -enumerate -pattern {_WITH_ENABLE}% t:$_*DFF*E_*
dfflibmap -liberty cells.lib
abc -liberty cells.lib -constr abc.constr -script abc.script
setundef -zero
read_liberty -lib cells.lib
opt_clean
rename -enumerate -pattern {_CELL}% t:*
write_json mapped.json
"""

# Yosys's own steps for a period of 3 ns, but with a limit on the effort to prove two nets equal.
# Without one, the float lanes' table of functions does not finish.
_ABC = """
strash; &get -n; &fraig -x -C 1000; &put; dc2
strash; &get -n; &dch -f; &nf -D 3000; &put
buffer; upsize -D 3000; dnsize -D 3000
"""

_WRITING = """
read_json buffered.json
splitnets
opt_clean -purge
write_verilog -noattr -noexpr -simple-lhs netlist.v
"""


@dataclass(frozen=True)
class Mapped:
    """Instances are paths in the RTL, from the part's module down.

    `costs` and `cells` hold the part's own gates by instance, `inner` the module of each part or
    memory in it, and `signals` the register or named wire that a cell drives. No path from or to a
    port passes the cells in `interior`.
    """

    netlist: str
    costs: dict[str, dict[str, float]]
    cells: dict[str, list[str]]
    inner: dict[str, str]
    signals: dict[str, str]
    interior: list[str]


def map_part(part: Part, liberty: Liberty) -> Mapped:
    def make(folder: Path) -> bytes:
        build = BuildDirectory(folder, PART, {f"{PART}.v": part.verilog})
        return json.dumps(asdict(_map(build, part, liberty))).encode()

    with Progress(f"mapping {part.name}") as progress:
        stored = build_cache.cached([part.verilog, liberty.text, *_recipe()], make, progress)
    mapped = Mapped(**json.loads(stored))
    inner = {instance: part.names[kind] for instance, kind in mapped.inner.items()}
    return replace(mapped, netlist=renamed(mapped.netlist, part.names), inner=inner)


@cache
def _recipe() -> list[str]:
    sources = (Path(__file__).with_stem(name) for name in ("mapping", "netlist", "build_directory"))
    return [banner("yosys"), *(path.read_text(encoding="utf-8") for path in sources)]


def _map(build: BuildDirectory, part: Part, liberty: Liberty) -> Mapped:
    build.write(f"{PART}.v", part.verilog)
    build.write("cells.lib", liberty.text)
    build.write("abc.script", _ABC)
    # Only with a driving cell does ABC buffer the outputs of registers.
    build.write("abc.constr", f"set_driving_cell {liberty.buffer}\nset_load 10\n")
    build.synthesize("yosys", _SYNTHESIS, step=f"synthesizing {part.name}")
    design = json.loads(build.read("mapped.json"))
    _buffer_shared_nets(design["modules"], part, liberty.buffer)
    build.write("buffered.json", json.dumps(design))
    build.write("writing.ys", _WRITING)
    build.run("writing the netlist", "yosys", ["-s", "writing.ys"])

    netlist = Netlist(design["modules"][PART], is_whole=part.inner.__contains__)
    costs: Any = defaultdict(Counter)
    cells, inner = defaultdict(list), {}
    for name, instance in netlist.instances().items():
        kind = netlist.cells[name]["type"]
        if kind in part.inner:
            inner[name] = kind
        elif kind in liberty.areas:
            cells[instance].append(name)
            costs[instance].update(
                area=liberty.areas[kind],
                cells=1,
                flip_flops=int(kind in liberty.flip_flops),
                with_enable=int(name.startswith(_WITH_ENABLE)),
            )
        else:
            raise Error(f"the library has no cell for Yosys's {kind}")
    signals = {name: signal for name in netlist.cells if (signal := netlist.signal_of(name))}
    plain_costs = {instance: dict(cost) for instance, cost in costs.items()}
    interior = netlist.cells.keys() - netlist.around_ports(liberty.flip_flops.__contains__)
    text = build.read("netlist.v")
    return Mapped(text, plain_costs, dict(cells), inner, signals, sorted(interior))


def _buffer_shared_nets(modules: dict[str, Any], part: Part, buffer: str) -> None:
    """ABC takes a net for one load, however many parts it feeds. Give such a net a tree."""
    cells, pins = modules[PART]["cells"], modules[buffer]["ports"]
    pin_of = {pins[name]["direction"]: name for name in pins}
    loads: dict[int, list[tuple[list[Any], int]]] = defaultdict(list)
    for cell in (cell for cell in cells.values() if cell["type"] in part.inner):
        for port, bits in cell["connections"].items():
            if cell["port_directions"][port] == "input" and port not in ("clk", "rst"):
                for place, bit in enumerate(bits):
                    loads[bit].append((bits, place))
    nets = [bit for net in modules[PART]["netnames"].values() for bit in net["bits"]]
    new_nets = itertools.count(1 + max(bit for bit in nets if isinstance(bit, int)))

    for net, waiting in loads.items():
        while isinstance(net, int) and len(waiting) > _MOST_PARTS_ON_A_NET:
            source, output = [net], next(new_nets)
            for bits, place in waiting[:_MOST_PARTS_ON_A_NET]:
                bits[place] = output
            cells[f"{_CELL}buffer_{output}"] = {
                "type": buffer,
                "port_directions": {name: direction for direction, name in pin_of.items()},
                "connections": {pin_of["input"]: source, pin_of["output"]: [output]},
            }
            waiting = [*waiting[_MOST_PARTS_ON_A_NET:], (source, 0)]
