"""The LiteX core in other SoCs than ours. docs/soc.md has one more, which test_manual.py builds."""

import random
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

import weftcore as wc
from support.configs import TINY


@pytest.mark.thorough
def test_an_soc_with_ddr3_and_an_l2_cache_takes_the_core_and_its_c(tmp_path):
    from litex_boards.targets import digilent_arty_s7

    from weftcore.export.ip import model_folder
    from weftcore.export.soc.core import add_weftcore
    from weftcore.export.soc.firmware import build
    from weftcore.export.soc.gateware import headers_of
    from weftcore.verilog.folders import write_folder

    soc = digilent_arty_s7.BaseSoC(integrated_rom_size=0x1000)
    add_weftcore(soc, TINY)
    with pytest.raises(wc.Error, match="has an accelerator already"):
        add_weftcore(soc, TINY)
    soc.platform.output_dir = str(tmp_path)
    soc.build(build_dir=str(tmp_path), build_name="top", run=False)
    assert "weftcore_accelerator weftcore(" in (tmp_path / "top.v").read_text()
    assert "weftcore/weftcore_accelerator.v" in (tmp_path / "top.tcl").read_text()

    write_folder(tmp_path, build.sources(headers_of(soc)))
    driver = Path(model_folder.__file__).with_name("driver")
    command = [build.PROGRAMS[0], "-Wall", "-Werror", "-ffreestanding", "-I.", "-Iinclude"]
    command += [f"-I{driver}", "-S", "-o-", "weftcore/weftcore_litex.c"]
    assert b"flush_l2_cache" in subprocess.check_output(command, cwd=tmp_path)


def test_an_soc_that_lacks_something_is_refused():
    from weftcore.export.soc.core import add_weftcore

    with pytest.raises(wc.Error, match="no LiteDRAM: call add_sdram first"):
        add_weftcore(SimpleNamespace())
    with pytest.raises(wc.Error, match="no CPU with interrupts"):
        add_weftcore(SimpleNamespace(sdram=None, irq=SimpleNamespace(enabled=False)))


def test_a_narrow_port_reads_and_writes_its_own_lanes():
    from litedram.common import LiteDRAMNativePort
    from migen import run_simulation

    from weftcore.export.soc.narrow_port import NarrowPort

    wide = LiteDRAMNativePort("both", 1, 128)
    dut, draw = NarrowPort(wide, 32), random.Random(1)
    port, expected, words = dut.port, bytearray(32), bytearray(32)

    def bench():
        for _ in range(12):
            waiting = []
            # All of a round's commands go ahead of their data, as in the controller's queue.
            for _ in range(draw.randint(1, 8)):
                address, is_write = draw.randrange(8), draw.randrange(2)
                yield [port.cmd.valid.eq(1), wide.cmd.ready.eq(1)]
                yield [port.cmd.addr.eq(address), port.cmd.we.eq(is_write)]
                yield
                waiting.append((4 * address, 16 * (yield wide.cmd.addr), (yield wide.cmd.we)))
            yield port.cmd.valid.eq(0)
            for own, word, is_write in waiting:
                data, strobes = draw.randbytes(4), draw.randrange(16)
                yield [port.wdata.valid.eq(is_write), wide.wdata.ready.eq(is_write)]
                yield [
                    port.wdata.data.eq(int.from_bytes(data, "little")),
                    port.wdata.we.eq(strobes),
                ]
                yield [wide.rdata.valid.eq(not is_write), port.rdata.ready.eq(1)]
                yield wide.rdata.data.eq(int.from_bytes(words[word : word + 16], "little"))
                yield
                if is_write:
                    store(expected, own, data, strobes)
                    written = (yield wide.wdata.data).to_bytes(16, "little")
                    store(words, word, written, (yield wide.wdata.we))
                else:
                    assert (yield port.rdata.data).to_bytes(4, "little") == expected[own : own + 4]
            yield [wide.wdata.ready.eq(0), wide.rdata.valid.eq(0)]

    def store(memory, address, data, strobes):
        for i, byte in enumerate(data):
            if strobes >> i & 1:
                memory[address + i] = byte

    run_simulation(dut, bench())
    assert words == expected != bytes(32)
