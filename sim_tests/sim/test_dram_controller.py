"""The DRAM's controller alone, and the checker of its commands."""

import dataclasses
import random

import pytest

from weftcore.golden.spec.dram import DRAM_PARTS
from weftcore.sim.dram_controller import DramCommand, DramController, Kind
from weftcore.verification.dram_rules import violations

DDR3, DDR4 = DRAM_PARTS["ddr3-1600"], DRAM_PARTS["ddr4-3200"]
# Every timing shows in its trace: none hides behind another.
TIGHT = DDR4.replace(name="tight", ccd_s=5, ccd_l=11, wtr_s=6, rrd_l=12, faw=50, refi=2000)


def served(part, requests, every=0):
    """The controller, and the clock in which each request was done. A cycle is one clock."""
    controller, done = DramController(part, part.data_rate * 500), {}
    controller.commands = []
    for number, request in enumerate(requests):
        controller.run_until(number * every)
        controller.request(*request, lambda clock, number=number: done.update({number: clock}))
    clock = len(requests) * every
    while len(done) < len(requests):
        controller.run_until(clock := clock + 16)
    return controller, [done[number] for number in range(len(requests))]


def mixed(part, count=500):
    """Short runs in a few rows of each bank, both ways."""
    dice, size = random.Random(1), part.burst_bytes
    span = 3 * part.banks * part.row_bytes
    return [
        (dice.randrange(span), dice.choice([1, size, 4 * size]), dice.random() < 0.4)
        for _ in range(count)
    ]


def test_a_read_takes_the_data_sheets_time_for_a_closed_an_open_and_another_row():
    other_row = DDR3.banks * DDR3.row_bytes
    _, done = served(DDR3, [(address, 16, False) for address in (0, 16, other_row)], every=100)
    assert done == [11 + 11 + 4, 100 + 11 + 4, 200 + 11 + 11 + 11 + 4]


def test_a_row_hit_passes_an_older_miss():
    other_row = DDR3.banks * DDR3.row_bytes
    controller, done = served(DDR3, [(address, 16, False) for address in (0, other_row, 16)])
    assert done[0] < done[2] < done[1]
    assert controller.counts == (3, 0, 1, 2, 0)


def test_a_write_waits_for_one_queue_of_reads_and_no_longer():
    _, (reads, write) = served(DDR3, [(0, 8192, False), (1 << 20 | 8192, 16, True)])
    assert 64 * 4 < write < 64 * 4 + 50 < reads


@pytest.mark.parametrize("part", DRAM_PARTS.values(), ids=DRAM_PARTS)
def test_a_stream_loses_only_its_refreshes(part):
    accesses = 3 * part.refi // (2 * part.burst_clocks)
    controller, (end,) = served(part, [(0, accesses * part.burst_bytes, False)])
    assert controller.counts.refreshes == 1
    idle = end - accesses * part.burst_clocks - part.rfc
    assert part.cl + 2 * part.rcd + part.rp <= idle <= part.cl + 2 * part.rcd + part.rp + 25


@pytest.mark.parametrize("part", [*DRAM_PARTS.values(), TIGHT], ids=lambda part: part.name)
@pytest.mark.parametrize("every", [0, 30])
def test_mixed_traffic_breaks_no_rule_and_makes_each_access_once(part, every):
    requests = mixed(part)
    controller, _ = served(part, requests, every)
    assert list(violations(part, controller.commands)) == []
    asked = [
        (Kind(is_write), *part.locate(burst))
        for address, size, is_write in requests
        for burst in range(
            address // part.burst_bytes, (address + size - 1) // part.burst_bytes + 1
        )
    ]
    assert sorted(x[1:] for x in controller.commands if x.kind <= Kind.WRITE) == sorted(asked)


@pytest.fixture(scope="module")
def trace():
    return served(TIGHT, mixed(TIGHT, 400), every=14)[0].commands


TIMINGS = "rcd", "rp", "ras", "rtp", "wr", "wtr_s", "wtr_l", "ccd_s", "ccd_l", "rrd_s", "rrd_l"


@pytest.mark.parametrize("key", [*TIMINGS, "faw", "rfc", "turnaround"])
def test_the_checker_finds_each_timing_one_clock_short(trace, key):
    slower = dataclasses.replace(TIGHT, **{key: getattr(TIGHT, key) + 1})
    rule = key if key == "turnaround" else f"t{key.upper()}"
    assert rule in {found.rule for found in violations(slower, trace)}


@pytest.mark.parametrize(
    ("rule", "commands"),
    [
        ("row is not open", [(0, "READ", 0, 0)]),
        ("row is not open", [(0, "ACTIVATE", 0, 1), (50, "WRITE", 0, 2)]),
        ("bank is open", [(0, "ACTIVATE", 0, 1), (50, "ACTIVATE", 0, 2)]),
        ("bank is open", [(0, "ACTIVATE", 0, 1), (50, "REFRESH", 0, 0)]),
        ("one command per clock", [(0, "ACTIVATE", 0, 1), (0, "PRECHARGE", 1, 0)]),
        ("tREFI", [(9 * 8660, "ACTIVATE", 0, 1)]),
        ("data bus", [(0, "ACTIVATE", 0, 1), (50, "READ", 0, 1), (57, "READ", 0, 1)]),
    ],
)
def test_the_checker_finds_a_wrong_sequence(rule, commands):
    trace = [DramCommand(clock, Kind[kind], *place) for clock, kind, *place in commands]
    assert [found.rule for found in violations(DRAM_PARTS["lpddr4-2400"], trace)] == [rule]
