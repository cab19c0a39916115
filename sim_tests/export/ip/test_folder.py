import re
import subprocess
import sys

import pytest

import weftcore as wc
from support.configs import ODD, SMALL_FULL, TINY, WIDE_AXI
from support.verilog import ports_of, run_in_icarus
from weftcore.cli import main
from weftcore.export.ip.datasheet import datasheet
from weftcore.export.ip.folder import write_ip
from weftcore.verilog.folders import CHECKSUMS
from weftcore.verilog.tops import design, mma_tile

SMALL_MMA = wc.Config.preset("volta").replace(cols=2)
FP16_ECC = SMALL_FULL.replace(
    array=False, formats=["fp16"], sparsity=False, scratchpad_kib=32, accumulator_kib=1
)


def make_test(directory):
    result = subprocess.run(["make", "-C", directory, "test"], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def check_with_yosys(directory):
    subprocess.run(["make", "-C", directory, "check"], check=True)


def edit(path, old, new):
    text = path.read_text()
    changed = re.sub(old, new, text, count=1, flags=re.M)
    assert changed != text
    path.write_text(changed)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ip") / "my rtl"
    assert main(["verilog", "--config", "tiny", "--prefix", "small", "-o", str(directory)]) == 0
    return directory


@pytest.mark.thorough
def test_the_accelerator_passes_its_testbench(tiny):
    status, said = make_test(tiny)
    assert status == 0, said
    assert "PASS" in said


@pytest.mark.thorough
def test_fusesoc_lints_and_simulates_the_core(tmp_path):
    write_ip("array", TINY, tmp_path / "ip")
    fusesoc = [sys.executable, "-m", "fusesoc.main", "--cores-root", "ip", "run", "--target"]
    for target, sign in [("lint", "verilator -f"), ("sim", "PASS")]:
        command = [*fusesoc, target, "weftcore:ip:weftcore_array"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert sign in result.stdout


@pytest.mark.thorough
def test_yosys_finds_no_fault(tiny):
    check_with_yosys(tiny)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [("assign y = x & ~y;", "logic loop"), ("always @* if (x) y = 1;", "latch")],
)
def test_the_check_finds_loops_and_latches(body, complaint, tmp_path):
    write_ip("array", TINY, tmp_path)
    (tmp_path / "weftcore_array.v").write_text(
        f"module m(input x, output logic y); {body} endmodule"
    )
    (tmp_path / "files.f").write_text("weftcore_array.v\n")
    result = subprocess.run(["make", "-sC", tmp_path, "check"], capture_output=True, text=True)
    assert result.returncode != 0
    assert complaint in result.stdout + result.stderr


@pytest.mark.long
def test_the_buses_come_from_registers(tiny):
    script = (
        "hierarchy -auto-top; proc; flatten; opt_clean; techmap; splitnets; "
        "select -assert-any o:m_axi_*; select -assert-any o:s_axil_*; "
        "select -assert-none o:m_axi_* o:s_axil_* %u %cie* i:* %i"
    )
    files = (tiny / "files.f").read_text().split()
    subprocess.run(["yosys", "-q", "-f", "verilog -sv", "-p", script, *files], cwd=tiny, check=True)


@pytest.mark.thorough
def test_the_strictest_lint_finds_few_unused_signals_and_nothing_else(tiny):
    command = ["verilator", "--lint-only", "-Wall", "-Wno-fatal", "-f", "files.f"]
    said = subprocess.run(command, cwd=tiny, capture_output=True, text=True, check=True).stderr
    warnings = re.findall(r"^%Warning-(\w+)", said, re.M)
    assert set(warnings) == {"UNUSEDSIGNAL"}
    assert len(warnings) < 250
    # Verilator keeps quiet about a name with this word.
    assert not any("unused" in path.read_text() for path in tiny.glob("*.v"))


def test_every_file_has_a_timescale(tiny):
    for name in (tiny / "files.f").read_text().split():
        assert "\n`timescale 1ns / 1ps\n" in (tiny / name).read_text().partition("\nmodule ")[0]


@pytest.mark.parametrize("config", [WIDE_AXI, ODD.replace(address_bits=33)])
def test_the_testbench_runs_above_4_gib(config, tmp_path):
    write_ip("lsu", config, tmp_path)
    status, said = make_test(tmp_path)
    assert (status, "PASS" in said) == (0, True), said

    ports = ports_of((top := tmp_path / "weftcore_lsu.v").read_text())
    assert ports["m_axi_araddr"] == ports["m_axi_awaddr"] == ("output", config.address_bits)
    edit(top, r"(assign m_axi_araddr =) (.*);", r"\1 \2 & 32'hffffffff;")
    assert "lies outside the memory" in make_test(tmp_path)[1]


def test_the_sideband_is_that_of_plain_accesses_and_ids_are_widened(tmp_path):
    write_ip("lsu", WIDE_AXI, tmp_path)
    ports = ports_of((tmp_path / "weftcore_lsu.v").read_text())
    assert {ports[f"m_axi_{channel}id"][1] for channel in ("aw", "b", "ar", "r")} == {6}
    fields = ("lock", "cache", "prot", "qos", "id[5:1]")
    signals = ", ".join(f"lsu.m_axi_{side}{field}" for side in ("ar", "aw") for field in fields)
    bench = f"""module bench;
        weftcore_lsu lsu(); initial #1 $display("{" %b" * 10}", {signals});
    endmodule"""
    assert run_in_icarus(tmp_path, bench).split() == ["0", "0010", "010", "0000", "00000"] * 2


def test_only_two_waivers_cover_whole_files(tiny):
    text = "".join((tiny / name).read_text() for name in (tiny / "files.f").read_text().split())
    assert set(re.findall(r"lint_off (\w+)", text)) == {"WIDTH", "CASEOVERLAP", "SYMRSVDWORD"}
    for waived in re.findall(
        r"lint_off SYMRSVDWORD \*/(.*?)/\* verilator lint_restore", text, re.S
    ):
        assert re.fullmatch(r" // .+\n(  \w+ interrupt;\n){2}", waived)


def test_every_module_has_the_prefix_and_every_memory_its_own_module(tiny):
    for name in (tiny / "files.f").read_text().split():
        text = (tiny / name).read_text()
        assert re.findall(r"^module (\w+)", text, re.M) == [name.removesuffix(".v")]
        assert name.startswith("small_accelerator")
        assert bool(re.search(r"^  reg .* \[\d+:0\];", text, re.M)) == ("_sram_" in name)


def test_the_page_and_the_core_follow_the_verilog(tiny):
    page = (tiny / "small_accelerator.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \| (input|output) \| (\d+) \|", page, re.M)
    ports = ports_of((tiny / "small_accelerator.v").read_text())
    assert {name: (direction, int(bits)) for name, direction, bits in listed} == ports
    assert f"{TINY.identity:#010x}" in page
    assert "| `small_accelerator_sram_2048x32_4` | 4 | 2048 | 32 | 4 |" in page

    named = re.findall(r"^ +- ([\w/.]+)", (tiny / "small_accelerator.core").read_text(), re.M)
    tests = [f"test/{path.name}" for path in (tiny / "test").iterdir()]
    assert sorted(named) == sorted((tiny / "files.f").read_text().split() + tests)


@pytest.mark.parametrize("top", ["array", "output_array"])
def test_the_page_of_an_array_has_its_own_size(top):
    config = SMALL_FULL.replace(array_rows=3, array_cols=5)
    page = datasheet(top, design(top, config), config, {})
    assert "| `rows` | 3 |\n| `cols` | 5 |" in page


@pytest.mark.parametrize(
    ("top", "config"), [("array", ODD), ("output_array", ODD), ("mma", SMALL_MMA), ("lsu", ODD)]
)
def test_yosys_finds_no_fault_in_the_other_tops(top, config, tmp_path):
    write_ip(top, config, tmp_path)
    check_with_yosys(tmp_path)


@pytest.mark.parametrize(
    ("top", "config", "file", "old", "new", "complaint"),
    [
        ("array", ODD, "weftcore_array_pe_*.v", r" \+ ", " - ", "FAIL: item"),
        ("array", TINY, "test/sums.txt", r"^1_[\s\S]*", "", "FAIL: item 0"),
        ("output_array", ODD, "weftcore_output_array_pe_*.v", r" \+ ", " - ", "FAIL: item"),
        ("output_array", TINY, "test/addend_rows.txt", r"^1_[01]", "1_x", "FAIL: item 8"),
        ("mma", SMALL_MMA, "test/results.txt", r"^1_0(?=.*\n\Z)", "1_1", "FAIL: item 127"),
        ("lsu", ODD, "test/expected.hex", r"^\w\w \w\w", "00 00", "FAIL: the byte at 1773"),
        ("lsu", TINY, "test/expected.hex", r"^\w\w .*\n\Z", "", "FAIL: expected.hex has"),
        ("lsu", TINY, "weftcore_lsu.v", r"(assign m_axi_wstrb =).*", r"\1 -1;", "stray write"),
        ("lsu", TINY, "weftcore_lsu.v", r"(assign m_axi_awlen =).*", r"\1 0;", "wlast"),
        ("lsu", TINY, "weftcore_lsu.v", r"(assign m_axi_arsize =).*", r"\1 0;", "whole beats"),
        (
            "lsu",
            TINY,
            "test/design.vh",
            r"\.m_axi_bvalid\(\w+",
            ".m_axi_bvalid(1'b0",
            "not finished",
        ),
    ],
)
def test_a_testbench_fails_on_a_wrong_result(top, config, file, old, new, complaint, tmp_path):
    write_ip(top, config, tmp_path)
    assert make_test(tmp_path)[0] == 0
    edit(next(tmp_path.glob(file)), old, new)
    status, said = make_test(tmp_path)
    assert status != 0
    assert complaint in said
    assert "PASS" not in said


@pytest.mark.thorough
def test_a_wrong_adder_fails_the_accelerator(tmp_path):
    write_ip("accelerator", TINY, tmp_path)
    edit(next(tmp_path.glob("*_pe_*.v")), r" \+ ", " - ")
    status, said = make_test(tmp_path)
    assert status != 0
    assert "FAIL: the byte at" in said


@pytest.mark.parametrize(
    ("top", "config"),
    [
        pytest.param("accelerator", FP16_ECC, marks=pytest.mark.long),
        pytest.param("mma", SMALL_FULL, marks=pytest.mark.thorough),
    ],
)
def test_floats_pass_their_testbench(top, config, tmp_path):
    write_ip(top, config, tmp_path)
    subprocess.run(["make", "-C", tmp_path, "lint", "compile", "check"], check=True)
    status, said = make_test(tmp_path)
    assert status == 0, said


@pytest.mark.thorough
def test_large_memories_take_no_line_per_word(tiny, tmp_path):
    write_ip("accelerator", TINY.replace(scratchpad_kib=8192, accumulator_kib=512), tmp_path)
    small, large = (
        sum(path.read_text().count("\n") for path in folder.glob("*.v"))
        for folder in (tiny, tmp_path)
    )
    assert large < 1.05 * small


def test_the_files_of_a_user_are_never_replaced(tmp_path):
    write_ip("array", TINY, tmp_path)
    write_ip("array", ODD, tmp_path)
    before = (tmp_path / "weftcore_array.v").read_text()
    (tmp_path / "Makefile").write_text("all:\n")
    with pytest.raises(wc.Error, match="Makefile would be replaced, and it was edited"):
        write_ip("array", TINY, tmp_path)
    assert (tmp_path / "Makefile").read_text() == "all:\n"
    assert (tmp_path / "weftcore_array.v").read_text() == before

    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "files.f").write_text("mine.v\n")
    with pytest.raises(wc.Error, match="would be replaced, and weftcore did not write it"):
        write_ip("array", TINY, tmp_path / "own")


def test_no_two_modules_differ_only_in_their_names(tiny):
    names = (tiny / "files.f").read_text().split()
    texts = {(tiny / name).read_text().replace(name.removesuffix(".v"), "") for name in names}
    assert len(texts) == len(names)
    assert "small_accelerator_scheduler_queue_records.v" in names


@pytest.mark.thorough
def test_another_process_writes_the_same_bytes(tiny, tmp_path):
    command = "-m weftcore verilog --config tiny --prefix small -o ."
    subprocess.run([sys.executable, *command.split()], cwd=tmp_path, check=True)
    assert (tmp_path / CHECKSUMS).read_text() == (tiny / CHECKSUMS).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--top mma --config tiny", "tiny has no MMA unit"),
        ("--top array --config hopper", "hopper has an MMA unit and no systolic array"),
        ("--prefix 2x", "'2x' cannot name a Verilog module"),
    ],
)
def test_refusals(options, message, tmp_path, capsys):
    assert main(["verilog", *options.split(), "-o", str(tmp_path / "rtl")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "rtl").exists()


def test_the_tile_of_the_mma_top():
    tiles = {name: mma_tile(wc.Config.preset(name)) for name in ("volta", "hopper")}
    assert tiles == {"volta": (4, 4, 4), "hopper": (4, 4, 16)}
