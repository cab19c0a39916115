import random

import numpy as np
import pytest
from amaranth import Module

from support.configs import INT8, ODD, TINY
from support.units import Probe, as_array, as_number
from weftcore.hdl.memories.access import READ_LATENCY
from weftcore.hdl.memories.scratchpad import Scratchpad
from weftcore.testbench import Bench, assert_equal


def probed(config):
    m = Module()
    m.submodules.scratchpad = pad = Scratchpad(config, readers=2, writers=2)
    probes = [Probe(config, *ports) for ports in zip(pad.reads, pad.writes, strict=True)]
    for number, probe in enumerate(probes):
        probe.attach(m, f"probe_{number}")
    return Bench(m), probes


@pytest.mark.parametrize(
    "config",
    [TINY, ODD.replace(scratchpad_kib=3), ODD.replace(cols=9, scratchpad_kib=3)],
    ids=["tiny", "3 KiB", "eight banks"],
)
def test_two_ports_read_and_write_any_bytes_as_one_flat_memory(config):
    (bench, probes), dice, width = probed(config), random.Random(0), config.word_bytes
    size, waits = config.scratchpad_bytes, [0, 0]
    model = np.zeros(size, np.uint8)
    starts = [0, size // 3, size // 2 - 2 * width, size - 5 * width]

    async def expect(port, expected):
        await bench.clock(READ_LATENCY)
        assert_equal(as_array(bench.get(port.data), width), expected, "read")

    async def test():
        for _ in range(600):
            is_write, accesses = dice.getrandbits(1), []
            for probe in probes:
                address = dice.choice(starts) + dice.randint(0, 4 * width)
                mask = np.array([dice.random() < 0.8 for _ in range(width)])
                word = np.frombuffer(dice.randbytes(width), np.uint8)
                bench.set(probe.address, address)
                bench.set(probe.mask, as_number(np.packbits(mask, bitorder="little")))
                bench.set(probe.data, as_number(word))
                bench.set(probe.writes.valid, is_write)
                bench.set(probe.reads.requests.valid, 1 - is_write)
                accesses.append((probe, model[address:][:width], mask, word))
            for number, (probe, held, mask, word) in enumerate(accesses):
                if not bench.get((probe.writes if is_write else probe.reads.requests).ready):
                    waits[number] += 1
                elif is_write:
                    held[mask] = word[mask]
                else:
                    bench.start(expect(probe.reads, held * mask))
            await bench.clock()
        await bench.clock(READ_LATENCY + 1)

    bench.run(test)
    assert waits[0] == 0
    assert 0 < waits[1] < 500


def test_an_access_is_outside_only_if_one_of_its_own_bytes_is():
    config = ODD.replace(scratchpad_kib=3)
    (bench, (probe, _)), end = probed(config), config.scratchpad_bytes

    async def test():
        for address in [*range(end - 9, end + 9), 4096, (1 << 24) - 1]:
            for length in range(config.word_bytes + 1):
                bench.set(probe.address, address)
                bench.set(probe.mask, (1 << length) - 1)
                is_outside = length > 0 and address + length > end
                assert bench.get(probe.writes.p.access.is_outside) == is_outside

    bench.run(test)


@pytest.mark.parametrize(("rows", "cols", "banks"), [(8, 8, 4), (8, 9, 8), (9, 8, 8)])
def test_the_array_and_not_the_bus_sets_the_number_of_banks(rows, cols, banks):
    for bus_bits in (32, 128, 512):
        assert INT8.replace(rows=rows, cols=cols, bus_bits=bus_bits).scratchpad_banks == banks
