"""The commands find a bug in the RTL, and name its unit, its cycle and a waveform."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from support.planted import PlantedPackage

# Two cores with an MMA unit and a float lane.
GPU = """gpu = "volta"\nrows = 4\ncols = 2\nbus_bits = 32\nlanes = 2\nfloat_lanes = 1\ncores = 2"""
PACKED = (
    """gpu = "volta"\nrows = 4\ncols = 4\nlanes = 1\nfloat_lanes = 1\nweight_formats = ["int4"]"""
)
thorough, long = pytest.mark.thorough, pytest.mark.long


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return PlantedPackage(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def cli(package, tmp_path):
    (tmp_path / "gpu.toml").write_text(GPU)
    (tmp_path / "packed.toml").write_text(PACKED)
    return lambda bug, line: package.run(bug, tmp_path, *shlex.split(line))


def changes_of(waves):
    """The times and values of each signal of a VCD file, by its name in a save file."""
    header, body = Path(waves).read_text().split("$enddefinitions")
    scopes, names, changes = [], {}, {}
    for words in map(str.split, header.splitlines()):
        if words[:1] == ["$scope"]:
            scopes.append(words[2])
        elif words[:1] == ["$upscope"]:
            scopes.pop()
        elif words[:1] == ["$var"]:
            names[".".join([*scopes, "".join(words[4:-1])])] = changes.setdefault(words[3], [])
    for time, bits, bit, code in re.findall(r"^(?:#(\d+)|(?:b(\w+) |([01]))(\S+))$", body, re.M):
        if time:
            now = int(time)
        else:
            changes[code].append((now, int(bits or bit, 2)))
    return names


def check_waveform(diagnosis, block):
    """The save file's signals exist, `block` has some, and its marker is at the cycle."""
    text, changes = Path(diagnosis["save_file"]).read_text(), changes_of(diagnosis["waves"])
    shown = [line.replace("\\", "") for line in text.splitlines() if line[0].isalpha()]
    assert [name for name in shown if not changes.get(name)] == []
    assert any(f".{block}." in name for name in shown)
    marker = int(re.search(r"^\*\S+ (\d+)", text, re.M)[1])
    cycles = next(changes[name] for name in shown if ".elapsed[" in name)
    assert dict(cycles)[marker] == diagnosis["cycle"]
    # 400 cycles before it and 100 after, and the value from before those.
    assert len(cycles) <= 502


def case(bug, options, unit, words, block, mark=long):
    return pytest.param(bug, options, unit, words, block, id=bug, marks=mark)


TINY, CORES = "--config tiny", "--config gpu.toml"


@pytest.mark.parametrize(
    ("bug", "options", "unit", "words", "block"),
    [
        case("pe", TINY, "systolic array", "to accumulator row", r"pe_0_{column}", thorough),
        case("mma block", CORES, "MMA unit", "to accumulator row", "dot_{column}_0.block_0"),
        case(
            "expander",
            "--config packed.toml --only commands",
            "MMA unit with its weight expander",
            "to accumulator row",
            "sequencer.expander",
        ),
        case("realigner", TINY, "load unit", "scratchpad byte", "loader.realigner", thorough),
        case("integer lane", TINY, "integer lanes", "from lane", "lane_{lane}", thorough),
        case("float lane", CORES, "float lanes", "from lane 0", "float_path.lane_0"),
        case("lost strobe", TINY, "store unit", "without having written memory", "storer"),
        case("ignored stall", TINY, "store unit", "", "storer"),
        case("ignored bank conflict", TINY, "scratchpad", "which holds", "scratchpad"),
        case("early token", TINY, "scheduler", "a token must make it wait", "tokens"),
        case("endless transpose", TINY, "transposer", "does not finish", "transposer"),
        case("wrong base", f"{TINY} --only scopes", "scheduler", "handed memory=", "load_queue"),
        case("open barrier", f"{CORES} --only cores", "front end", "a barrier", "distributor"),
        case("wrong writer", f"{CORES} --only cores", "arbiter", "", "arbiter"),
    ],
)
def test_verify_names_the_unit_of_a_planted_bug(cli, bug, options, unit, words, block):
    status, output, report = cli(bug, f"verify --jobs 1 {options}")
    (failure,) = (each["failure"] for each in report["properties"] if each["failure"])
    diagnosis = failure["diagnosis"]
    assert (status, diagnosis["unit"]) == (1, unit)
    assert words in diagnosis["difference"]
    assert diagnosis["text"] in output
    assert len(failure["example"].splitlines()) <= 12
    numbers = dict(re.findall(r"(column|lane) (\d+)", diagnosis["element"] or ""))
    check_waveform(diagnosis, block.format(**numbers))


@long
def test_verify_blames_no_unit_for_a_wrong_counter(cli):
    status, _, report = cli("wrong counter", f"verify --jobs 1 {TINY}")
    diagnosis = report["properties"][0]["failure"]["diagnosis"]
    assert (status, diagnosis["unit"], diagnosis["command"]) == (1, None, None)
    assert ".counters." in Path(diagnosis["save_file"]).read_text()


@pytest.mark.parametrize(
    "options", [pytest.param("", marks=thorough), pytest.param("--batch 2 --jobs 2", marks=long)]
)
def test_run_names_the_layer(cli, options):
    status, output, report = cli("ignored bank conflict", f"run --digits 8 {TINY} {options}")
    diagnosis = report["diagnosis"]
    assert (status, diagnosis["unit"]) == (1, "scratchpad")
    assert diagnosis["layer"] in [f"{x['name']} ({x['operator']})" for x in report["layers"]]
    assert diagnosis["started"] <= diagnosis["cycle"] < diagnosis["retired"]
    assert diagnosis["text"] in output
    check_waveform(diagnosis, "scratchpad")


@long
def test_matmul_names_the_first_wrong_partial_sum(cli, tmp_path):
    a = np.ones((3, 40), np.int8)
    a[2, 21] = 77
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", np.ones((40, 4), np.int8))
    status, _, report = cli("pe", f"matmul a.npy b.npy {TINY}")
    diagnosis = report["diagnosis"]
    assert (status, diagnosis["element"]) == (1, "accumulator row 1, column 0")
    # The 77 spoils the product before it, in the sixth of ten tiles of four terms.
    assert re.search(r"writes 23 .* writes 24 .* after the tile", diagnosis["difference"])


@long
def test_a_hang_in_run_names_its_unit(cli):
    status, output, _ = cli("ignored stall", f"run --digits 1 {TINY} --stall 0.5")
    assert (status, "The first difference is in the store unit" in output) == (2, True)
