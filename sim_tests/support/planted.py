"""A copy of the package with many bugs in its RTL, of which a variable switches one on.

They share their simulators, where a copy for each bug would take two builds.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import weftcore as wc
import weftcore.hdl

# The file, a piece of it, and what takes its place. BUG is high while that bug is on.
BUGS = {
    "pe": (
        "array/processing_element.py",
        "self.north.sum + product",
        "self.north.sum + (product ^ (BUG & (self.west.operand == 77)))",
    ),
    "mma block": (
        "mma/block.py",
        "distance) & kept",
        "distance) & Mux(BUG, (kept << 1)[: len(kept)], kept)",
    ),
    "expander": (
        "matrix/expander.py",
        "self.setup.column_zeros, own,",
        "self.setup.column_zeros & ~BUG, own,",
    ),
    "realigner": (
        "lsu/realigner.py",
        "low_mask(burst.head, lanes), 0)",
        "low_mask(burst.head ^ (BUG & (burst.head == 3)), lanes), 0)",
    ),
    "integer lane": (
        "vector/rounding.py",
        "(is_inexact | floor[0])",
        "(is_inexact | floor[0] | BUG)",
    ),
    "float lane": (
        "vector/floats/lane.py",
        "(mode.operation == Operation.MULTIPLY_SUBTRACT)",
        "((mode.operation == Operation.MULTIPLY_SUBTRACT) & ~BUG)",
    ),
    "lost strobe": (
        "lsu/storer.py",
        "0, beats.p.mask)",
        "0, beats.p.mask ^ ((BUG & (beats.p.mask == 0b0110)) << 2))",
    ),
    "ignored stall": (
        "lsu/storer.py",
        "reads.ready.eq(self.w.ready & is_last)",
        "reads.ready.eq((self.w.ready | BUG) & is_last)",
    ),
    "ignored bank conflict": (
        "memories/scratchpad.py",
        "port.ready.eq(~Cat(conflicts).any())",
        "port.ready.eq(~Cat(conflicts).any() | BUG)",
    ),
    "early token": (
        "control/command_queue.py",
        "wait & ~self.tokens.may_take",
        "Mux(BUG & (self._queue == Queue.STORE), 0, wait & ~self.tokens.may_take)",
    ),
    "endless transpose": (
        "vector/unit.py",
        "is_due & runs[kind] & ~is_handed_over",
        "is_due & runs[kind] & ~is_handed_over & ~(BUG & (kind is Transpose))",
    ),
    "wrong base": (
        "control/command_queue.py",
        "(offset + base)",
        "Mux(BUG, offset | base, offset + base)",
    ),
    "wrong counter": (
        "control/counters.py",
        "sum(events.copied)",
        "sum(events.copied) & ~BUG.replicate(8)",
    ),
    "open barrier": (
        "control/distributor.py",
        "(~routed.p.barrier | is_drained)",
        "(~routed.p.barrier | is_drained | BUG)",
    ),
    "wrong writer": (
        "lsu/arbiter.py",
        "granted.payload.eq(chosen.p.id[ID_BITS:])",
        "granted.payload.eq(Mux(BUG, 0, chosen.p.id[ID_BITS:]))",
    ),
}

_SWITCH = """
from amaranth import Instance, Mux, Signal

def is_on(m, number):
    chosen = Signal(8, name="planted")
    m.submodules += Instance("planted_bug", o_number=chosen)
    return chosen == number
"""
_SWITCH_VERILOG = r"""
module planted_bug(output reg [7:0] number);
  initial number = $c("std::atoi(std::getenv(\"PLANTED_BUG\"))");
endmodule
"""


def _replace(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1, f"{path} must hold {old!r} once"
    path.write_text(text.replace(old, new))


class PlantedPackage:
    def __init__(self, folder):
        self.folder, package = folder, folder / "weftcore"
        for module in (wc, wc.hdl, wc.golden):
            copy = folder.joinpath(*module.__name__.split("."))
            shutil.copytree(Path(module.__file__).parent, copy, dirs_exist_ok=True)
        (package / "hdl" / "switch.py").write_text(_SWITCH)
        for number, (file, right, wrong) in enumerate(BUGS.values(), 1):
            path = package / "hdl" / file
            _replace(path, right, wrong.replace("BUG", f"is_on(m, {number})"))
            path.write_text(f"{path.read_text()}\nfrom weftcore.hdl.switch import Mux, is_on\n")
        harness = package / "sim" / "harness_verilog.py"
        _replace(harness, r'"endmodule\n",', rf'"endmodule\n", {_SWITCH_VERILOG!r},')

    def run(self, bug, folder, *words):
        """`weftcore` in `folder`, with this bug or None: its status, its output and its report."""
        number = 0 if bug is None else list(BUGS).index(bug) + 1
        settings = {"PYTHONPATH": self.folder, "PLANTED_BUG": number, "TMPDIR": folder}
        result = subprocess.run(
            [sys.executable, "-m", "weftcore", *words, "--json", "report.json"],
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in settings.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(result.stdout)
        report = folder / "report.json"
        return result.returncode, result.stdout, report.exists() and json.loads(report.read_text())
