"""DRAM parts by name and from files, and the memory models that they make."""

import pickle

import numpy as np
import pytest

import weftcore as wc
from weftcore.golden.spec.dram import DRAM_PARTS

DDR3 = DRAM_PARTS["ddr3-1600"]


def part_of(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_text(text, encoding="utf-8")
    return wc.DramPart.resolve(path)


def test_the_peaks_are_those_of_the_data_sheets():
    peaks = {name: part.peak_bytes_per_second / 1e9 for name, part in DRAM_PARTS.items()}
    assert peaks == {"ddr3-1600": 3.2, "ddr4-3200": 25.6, "lpddr4-2400": 4.8, "hbm2": 32}


@pytest.mark.parametrize("part", DRAM_PARTS.values(), ids=DRAM_PARTS)
def test_each_row_of_each_bank_gets_its_own_bytes(part):
    banks, rows = part.locate(np.arange(3 * part.banks * part.row_bytes // part.burst_bytes))
    bursts = np.bincount(rows * part.banks + banks)
    assert (bursts * part.burst_bytes).tolist() == [part.row_bytes] * 3 * part.banks


def test_a_file_changes_a_preset_and_may_spell_timings_as_data_sheets_do(tmp_path):
    found = part_of(
        tmp_path, '\ufeffPreset = "DDR3-1600"\r\nwidth_bits = 32\r\ntRCD = 13\r\nCL = 9'
    )
    assert found == DDR3.replace(name="mine", width_bits=32, rcd=13, cl=9)


def test_a_data_sheets_times_become_clocks_at_the_parts_own_rate(tmp_path):
    times = 'tRCD = "13.75 ns"\ntRAS = "35ns"\ntRRD = "6 ns"\ntWTR = "7.5 nS"\ntREFI = "7.8 µs"'
    assert part_of(tmp_path, f'preset = "ddr3-1600"\ntCCD = 4\n{times}') == DDR3.replace(
        name="mine"
    )
    fast = part_of(tmp_path, f'preset = "ddr3-1600"\n{times}\ndata_rate = 1866')
    assert (fast.rcd, fast.ras, fast.rrd_s, fast.rrd_l, fast.refi) == (13, 33, 6, 6, 7277)
    assert DDR3.replace(rfc="0.35 us").rfc == 280


def test_a_file_may_give_every_key(tmp_path):
    text = "\n".join(f"{key} = {value!r}" for key, value in DDR3.to_dict().items())
    assert part_of(tmp_path, text) == DDR3


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rcd = 13.75", 'rcd must be a whole number of clocks, or a time such as "13.75 ns"'),
        ("rcd = '13,75 ns'", "or a time such as"),
        ("rcd = '11'", "or a time such as"),
        ("rcd = '0 ns'", "rcd must be from 1"),
        ("banks = '8 ns'", "banks must be a whole number"),
        ("tRC = 39", "unknown key 'trc'; choose from"),
        ("BL = 8", "unknown key 'bl'; choose from"),
        ("tWTR = 6\nwtr_l = 8", "'wtr_l' is given twice"),
        ("rcd = 3\ntRCD = 4", "'rcd' is given twice"),
        ("width = 32", "did you mean 'width_bits'"),
        ("banks = 6", "banks must be a power of two"),
        ("bank_groups = 16", "bank_groups = 16 must not exceed banks = 8"),
        ("ccd_s = 5", "ccd_s = 5 must not exceed ccd_l = 4"),
        ("refi = 78", "too little time between refreshes"),
        ("row_bytes = 64\nwidth_bits = 128", "exceeds row_bytes"),
        ("name = 3", "name must be text"),
    ],
)
def test_a_wrong_file_is_refused_by_its_name_and_its_key(tmp_path, text, words):
    with pytest.raises(wc.Error, match=f"mine.toml: .*{words}"):
        part_of(tmp_path, f'preset = "ddr3-1600"\n{text}')


def test_a_file_with_no_preset_needs_every_key(tmp_path):
    with pytest.raises(wc.Error, match="lacks standard, width_bits"):
        part_of(tmp_path, "data_rate = 800")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ddr3"], "choose from ddr3-1600, "),
        (["absent.toml"], "absent.toml: No such file"),
        ([None], "expected a DramPart"),
        (["hbm2", 0], "from 1 to 10,000 MHz"),
        (["hbm2", 4e8], "from 1 to 10,000 MHz"),
        (["hbm2", float("nan")], "from 1 to 10,000 MHz"),
        (["hbm2", "400"], "from 1 to 10,000 MHz"),
    ],
)
def test_a_wrong_memory(arguments, words):
    with pytest.raises(wc.Error, match=words):
        wc.MemoryModel.dram(*arguments)


def test_a_change_of_part_brings_its_default_latency():
    ideal, dram = wc.MemoryModel(size=1 << 20), wc.MemoryModel.dram("hbm2", size=1 << 20)
    assert (dram.name, dram.latency, dram.clock_mhz) == ("hbm2", 16, 400)
    assert ideal.replace(part="HBM2") == dram
    assert dram.replace(part="ideal", clock_mhz=None) == ideal
    assert dram.replace(latency=5).replace(part="ddr3-1600").latency == 5


@pytest.mark.parametrize("part", [DDR3, DDR3.replace(cl=9)], ids=["preset", "own"])
def test_a_memory_reads_back_from_its_repr_and_its_pickle(part):
    memory = wc.MemoryModel.dram(part, 333.3, stall=0.25, junk=True)
    names = {"MemoryModel": wc.MemoryModel, "DramPart": wc.DramPart}
    assert eval(repr(memory), names) == pickle.loads(pickle.dumps(memory)) == memory
