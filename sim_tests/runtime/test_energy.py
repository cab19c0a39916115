import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.command_line import runner
from support.configs import TINY
from weftcore.example import digits
from weftcore.golden.spec.registers import WORK_COUNTERS, Counter
from weftcore.runtime.energy import EnergyModel
from weftcore.text import in_joules

INPUTS = digits.held_out(2)[0]
ROUND = {
    "source": "round figures",
    "mac_pj": {"int8": 1, "fp16": 2},
    "operation_pj": {"integer": 3, "float": 4, "expansion": 5},
    "sram_pj_per_64_bits": {"8_kib": 2, "128_kib": 10},
    "dram_pj_per_bit": {"other": 7, "hbm2": 1},
}
TABLE = wc.EnergyTable.from_dict(ROUND)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    return runner(tmp_path, monkeypatch, capsys)


def picojoules(run):
    return {part: pytest.approx(1e12 * joules) for part, joules in run.energy.items() if joules}


def test_one_tile_by_hand():
    device = wc.Device(TINY, energy=TABLE)
    device.matmul(np.ones((3, 4), np.int8), np.ones((4, 4), np.int8))
    run = device.last_run
    assert picojoules(run) == {
        "macs": 3 * 16,
        "lanes": 12 * 3,
        # Three rows are written, and one lane reads each four times. A row has 128 bits.
        "accumulators": (3 + 12) * 2 * 2,
        # Seven words are loaded and read, and twelve written and stored. 32 KiB lie halfway.
        "scratchpad": 2 * (7 + 12) * 6 / 2,
        "dram": (64 * len(run.program) + 28 + 48) * 8 * 7,
    }
    assert run.energy_source.startswith("round figures; built-in figures for the rest")


@pytest.mark.parametrize("memory", [wc.MemoryModel(), wc.MemoryModel.dram("hbm2")], ids=repr)
def test_the_estimate_counts_what_the_rtl_counts(memory):
    device = wc.Device(TINY, memory=memory, energy=TABLE)
    model = device.compile(digits.MODEL, INPUTS)
    estimate = device.estimate(model)
    device.run(model, INPUTS)
    run, names = device.last_run, [counter.name.lower() for counter in WORK_COUNTERS]
    assert [estimate.core_counters[0][x] for x in names] == [run.counters[x] for x in names]
    assert run.counters["macs_int8"] == 16 * run.counters["active"] > run.macs
    moved = run.dram or vars(run)
    per_bit = 1 if memory.part else 7
    assert picojoules(run)["dram"] == 8 * per_bit * (moved["bytes_read"] + moved["bytes_written"])
    for own in (run, estimate):
        assert sum(x.energy_joules for x in own.layers) == pytest.approx(own.energy_joules, 1e-9, 0)
        assert sum(own.energy.values()) == own.energy_joules
    # Only what a DRAM moves is modelled.
    tolerance = 0.02 if memory.part else 1e-9
    assert estimate.energy_joules == pytest.approx(run.energy_joules, tolerance, 0)


def test_the_golden_backend_counts_no_energy():
    device = wc.Device(TINY, "golden")
    device.run(digits.MODEL, INPUTS)
    assert (device.last_run.energy_joules, device.last_run.layers[0].energy_joules) == (None, None)
    assert "Energy table" not in str(device.last_run)


def test_prices_follow_the_hardware():
    def price(counter, config, memory=wc.MemoryModel()):  # noqa: B008
        model = EnergyModel(TABLE, config, memory)
        return round(1e12 * model.figures({counter: 1})["energy_joules"], 6)

    word = Counter.SCRATCHPAD_ACCESSES
    assert [price(word, TINY.replace(scratchpad_kib=x)) for x in (2, 16, 4096)] == [1, 2, 5]
    assert price(word, TINY.replace(ecc=True)) == 3 * 39 / 32
    assert price(word, TINY.replace(bus_bits=128)) == 12
    floats = Counter.MACS_FP16, Counter.FLOAT_OPERATIONS, Counter.EXPANDED_WEIGHTS
    assert [price(counter, TINY) for counter in floats] == [2, 4, 5]
    assert all(price(counter, TINY) > 0 for counter in WORK_COUNTERS)
    unlisted = wc.MemoryModel.dram(wc.DramPart.resolve("hbm2").replace(standard="gddr6"))
    memories = wc.MemoryModel.dram("lpddr4-2400"), unlisted
    assert [price(Counter.BYTES_READ, TINY, memory) for memory in memories] == [64, 56]


def test_a_table_may_price_a_standard_or_a_part_of_ones_own():
    figures = {"LPDDR5": 4, "ddr4-3200": 15, "ideal": 0}
    table = wc.EnergyTable.from_dict({"source": "ours", "dram_pj_per_bit": figures})
    own = wc.DramPart.resolve("lpddr4-2400").replace(standard="lpddr5")
    for part, per_bit in (own, 4), ("ddr4-3200", 15), ("ddr3-1600", 20.3), ("ideal", 0):
        model = EnergyModel(table, TINY, wc.MemoryModel().replace(part=part))
        joules = model.figures({Counter.BYTES_READ: 1})["energy_joules"]
        assert 1e12 * joules == pytest.approx(8 * per_bit)


def test_a_file_replaces_the_table_in_every_report(cli):
    text = '\N{BYTE ORDER MARK}Source = "<b>our\\tlibrary"\r\n[MAC_pJ]\r\nINT8 = 1_000\r\n'
    Path("e.toml").write_bytes(text.encode())
    status, out, _ = cli("run --config tiny --digits 2 --energy e.toml --json r.json --html r.html")
    report = json.loads(Path("r.json").read_bytes())
    assert report["energy"]["macs"] == pytest.approx(1e-9 * report["counters"]["macs_int8"])
    total = in_joules(report["energy_joules"])
    assert (status, f"an estimate of {total}: MACs 9" in out) == (0, True)
    assert "<b>our library; built-in figures for the rest" in out
    page = Path("r.html").read_text()
    assert (f'id="joules">{total}<' in page, "<b>our" in page) == (True, False)
    assert in_joules(report["layers"][0]["energy_joules"]) in page
    assert "also an input" in cli("run --energy e.toml --json e.toml")[2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[mac_pj]\nint8 = 1", "must name its source"),
        ("[mac_pj]\nsource = 'x'", "must name its source first"),
        ("source = 'x'\n[mac]", "did you mean 'mac_pj'"),
        ("source = 'x'\nmac_pj = 1", "must be a section"),
        ("source = 'x'\nmac_pj.int9 = 1", "[mac_pj]: unknown key 'int9'"),
        ("source = 'x'\nmac_pj.int8 = '1 pJ'", "int8 must be a number of picojoules"),
        ("source = 'x'\nmac_pj.int8 = -1", "not -1"),
        ("source = 'x'\nmac_pj.int8 = nan", "not nan"),
        ("source = 'x'\nmac_pj.int8 = true", "not True"),
        ("source = 'x'\nmac_pj.int8 = 0,5", "not valid TOML"),
        ("source = 'x'\nsram_pj_per_64_bits.1_mib = 1", "not a size such as 32_kib"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, text, words):
    (path := tmp_path / "e.toml").write_text(text)
    with pytest.raises(wc.Error, match=rf"e\.toml: .*{re.escape(words)}"):
        wc.Device(TINY, "golden", energy=path)


def test_the_manual_has_the_built_in_figures():
    page = (Path(__file__).parents[2] / "docs/memory-and-energy.md").read_text()
    rows = re.findall(r"^\| `(\w+_pj\w*)` \| ([^|]+) \| ([^|]+) \|", page, re.M)
    listed = {
        (section, key): float(figure)
        for section, keys, figures in rows
        for key, figure in zip(re.findall(r"`(\w+)`", keys), figures.split(", "), strict=True)
    }
    sections = {k: x for k, x in vars(wc.EnergyTable.built_in()).items() if k != "source"}
    assert listed == {(name, key): x for name, own in sections.items() for key, x in own.items()}


def test_joules_have_three_digits():
    amounts = 0, 1e-12, 9.996e-7, 1.234e-5, 0.1, math.pi, 12345
    expected = ["0 J", "1.00 pJ", "1.00 µJ", "12.3 µJ", "100 mJ", "3.14 J", "12,300 J"]
    assert list(map(in_joules, amounts)) == expected
