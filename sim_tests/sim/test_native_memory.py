"""Both backends' memories under the same random traffic, before the AXI protocol checker."""

import ctypes
import dataclasses
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.axi_traffic import BEHAVIOURS, PORT, WIRES, Traffic
from weftcore import sim
from weftcore.golden.spec.dram import DRAM_PARTS
from weftcore.sim.compiled import memory_settings
from weftcore.sim.memory_model import STALL_BITS, MemoryModel
from weftcore.sim.memory_port import ManagerPins, MemoryPins, MemoryPort
from weftcore.testbench import Agent, AxiChecker, Bench

BUS_BYTES, ID_BITS = 16, 2
MEMORY_PINS = [field.name for field in dataclasses.fields(MemoryPins)]


class Pins(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint8 * (BUS_BYTES if "data" in name else 8))
        for name in (*MEMORY_PINS, *ManagerPins._fields)
    ]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "memory.so"
    flags = ["-std=c++17", "-shared", "-fPIC", f"-DSTALL_BITS={STALL_BITS}"]
    source, headers = Path(__file__).with_name("native_memory.cpp"), Path(sim.__file__).parent
    subprocess.run(["c++", *flags, "-I", headers, source, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.memory_open.restype = ctypes.c_void_p
    return library


def wire(pin):
    prefix = pin[:2] if pin.startswith("a") else pin[0]
    channel, name = getattr(PORT, prefix), pin.removeprefix(prefix)
    return getattr(channel, name) if name in ("valid", "ready") else channel.payload[name]


class Twins(Agent):
    """The Python memory drives the port, and the native one must do the same on every pin."""

    def __init__(self, bench, library, model, contents):
        super().__init__(bench, "the memories")
        self.library, self.pins, self.native_contents = library, Pins(), contents.copy()
        self.python = MemoryPort(model, contents, BUS_BYTES, ID_BITS)
        settings = memory_settings(model, self.native_contents, ID_BITS)
        self.native = ctypes.c_void_p(
            library.memory_open(*map(ctypes.byref, (self.pins, settings)))
        )
        self.wires = {pin: wire(pin) for pin, _ in Pins._fields_}

    def drive(self):
        native = {pin: int.from_bytes(getattr(self.pins, pin), "little") for pin in MEMORY_PINS}
        assert MemoryPins(**native) == self.python.pins, f"cycle {self.bench.cycle}"
        for pin, value in native.items():
            self.bench.set(self.wires[pin], value)

    def sample(self):
        manager = {pin: self.bench.get(self.wires[pin]) for pin in ManagerPins._fields}
        for pin, value in manager.items():
            field = getattr(self.pins, pin)
            field[:] = value.to_bytes(len(field), "little")
        self.python.step(ManagerPins(**manager))
        self.library.memory_step(self.native)


@pytest.mark.parametrize("options", BEHAVIOURS, ids=lambda options: "+".join(options) or "plain")
@pytest.mark.parametrize("stall", [0.0, 0.3])
def test_both_memories_keep_the_rules_and_agree_on_every_pin(library, options, stall):
    agree(library, MemoryModel(3, stall, seed=2**64 - 2, size=4096, **options))


@pytest.mark.parametrize(
    ("name", "mhz", "options"),
    [
        ("ddr3-1600", 400, {}),
        ("ddr4-3200", 333.3, {"stall": 0.3, "reorder": True, "interleave": True}),
        ("lpddr4-2400", 600, {"single_queue": True}),
        ("hbm2", 50, {"hold_b": 9, "aw_waits_for_w": True}),
    ],
)
def test_both_memories_agree_behind_a_dram(library, name, mhz, options):
    """Its rows are short and its refreshes frequent, so that a few bursts meet all of them."""
    part = DRAM_PARTS[name].replace(row_bytes=64, rfc=20, refi=600, queue_depth=8)
    counts = agree(library, MemoryModel.dram(part, mhz, size=4096, **options)).python.dram.counts
    assert min(counts.reads, counts.writes, counts.activates, counts.refreshes) > 0


def agree(library, model):
    bench = Bench(WIRES, stall=model.stall)
    traffic = Traffic(bench)
    twins = Twins(bench, library, model, traffic.data)
    AxiChecker(bench, PORT)
    bench.run()
    library.memory_close(twins.native)
    traffic.check()
    assert np.array_equal(twins.native_contents, traffic.data)
    return twins
