import json
import os
import shlex
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.command_line import runner
from support.onnx_models import NETWORKS, quantized
from weftcore.example import digits
from weftcore.runtime.device import Device
from weftcore.studies.data_set.arrays import npz_bytes, read_arrays
from weftcore.whole_files import write_whole

RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(-128, 128, (5, 7), np.int8), RANDOM.integers(0, 256, (7, 6), np.uint8)
PRODUCT = A.astype(np.int32) @ B


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    run = runner(tmp_path, monkeypatch, capsys)
    np.save("a.npy", A)
    np.save("b.npy", np.asfortranarray(B))
    return run


def test_matmul_writes_its_product_report_and_program(cli):
    line = "matmul a.npy b.npy --config tiny -o 'my d' --json r.json --program p.bin --stall 0.1"
    status, out, _ = cli(line)
    report = json.loads(Path("r.json").read_text())
    assert status == 0
    assert np.array_equal(np.load("my d"), PRODUCT)
    assert (report["format_version"], report["backend"]) == (1, "compiled")
    assert (report["macs"], report["matches_golden"]) == (5 * 7 * 6, True)
    assert report["utilization"] == pytest.approx(210 / 16 / report["cycles"])
    assert report["bytes_written"] >= PRODUCT.nbytes
    assert {"bytes_read", "simulation_seconds", "layers"} < set(report)
    assert wc.Config.from_dict(report["config"]) == wc.Config.preset("tiny")
    assert f"{report['cycles']:,}" in out

    status, text, _ = cli("disasm p.bin")
    assert status == 0
    assert bytes(wc.Program.parse(text, wc.Config.preset("tiny"))) == Path("p.bin").read_bytes()


def test_the_example_runs_on_the_compiled_rtl_of_int8(cli):
    status, out, _ = cli("run --digits 20 --json r.json")
    report = json.loads(Path("r.json").read_text())
    assert status == 0
    assert "Configuration int8" in out
    assert f"{report['accuracy']['correct']} of 20 right" in out
    assert report["accuracy"]["correct"] >= 18
    assert (report["backend"], report["matches_golden"]) == ("compiled", True)
    assert max(map(len, out.splitlines())) <= 80


def test_a_model_prints_its_top_classes(cli):
    inputs, (label,) = digits.held_out(1)
    np.save("lr=0.1.npy", inputs[digits.INPUT])
    model = shlex.quote(str(digits.MODEL))
    status, out, _ = cli(f"run {model} --input lr=0.1.npy --backend golden -o y.npy")
    assert status == 0
    assert f"Top classes   {label} (" in out
    assert np.load("y.npy").argmax() == label


def test_odd_names_survive_in_options_and_outputs(cli, tmp_path):
    path, inputs = quantized(NETWORKS["two_inputs"], tmp_path)
    np.save("first.npy", inputs["tokens:0"])
    np.save("second.npy", inputs["a/b c"])
    Path("both.npz").write_bytes(npz_bytes(inputs))
    expected = wc.Device("tiny", "golden").run(path, inputs)
    run = f"run {shlex.quote(str(path))} --config tiny --backend golden"
    for options in ("'a/b c=second.npy' --input first.npy", "both.npz"):
        assert cli(f"{run} --input {options} -o out.npz")[0] == 0
        written = read_arrays("out.npz")
        assert list(written) == ["Identity:0", "größe [1]"]
        assert all(np.array_equal(written[name], expected[name]) for name in expected)
    refusals = {
        "--input first.npy --input second.npy": "which input is this",
        "--input tokens:0=first.npy": f"needs 'a/b c', {inputs['a/b c'].dtype} [",
        "--input token=first.npy": "no input 'token'",
        "--input both.npz --input tokens:0=first.npy": "given twice",
        "--input both.npz -o out.npy": "2 outputs",
    }
    for options, words in refusals.items():
        status, _, error = cli(f"{run} {options}")
        assert (status, words in error) == (2, True), error


def test_an_npz_file_takes_any_name(tmp_path):
    arrays = {"file": A, "allow_pickle": B, "a/b:0": A.T}
    (tmp_path / "x.npz").write_bytes(npz_bytes(arrays))
    with np.load(tmp_path / "x.npz") as written:
        assert all(np.array_equal(written[name], array) for name, array in arrays.items())


def test_verilog_lists_its_files(cli):
    assert cli("verilog --top array --config tiny -o 'my rtl'")[0] == 0
    first = Path("my rtl/files.f").read_text().split()[0]
    assert "module weftcore_array" in Path("my rtl", first).read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("frobnicate", "invalid choice"),
        ("matmul a.npy", "B.npy"),
        ("matmul a.npy gone.npy", "gone.npy: No such file"),
        ("matmul a.npy .", "Is a directory"),
        ("matmul a.npy a.npy", "(5, 7)"),
        ("matmul a.npy float.npy", "float64"),
        ("matmul a.npy text.npy", "text.npy: not an intact"),
        ("matmul a.npy empty.npy", "empty.npy: not an intact"),
        ("matmul a.npy cut.npy", "cut.npy: not an intact"),
        ("matmul a.npy cut.npz", "cut.npz: not an intact"),
        ("matmul a.npy pickled.npy", "pickled.npy: not an intact"),
        ("matmul a.npy two.npz", "two.npz: expected one array"),
        ("matmul a.npy b.npy -o nowhere/d.npy", "no folder"),
        ("matmul a.npy b.npy -o .", "is a folder"),
        ("matmul a.npy b.npy -o ./a.npy", "also an input"),
        ("matmul a.npy b.npy -o d --json d", "also the file of -o"),
        ("matmul a.npy b.npy --config tinny", "did you mean 'tiny'"),
        ("matmul a.npy b.npy --backend gpu", "unknown backend"),
        ("matmul a.npy b.npy --waves w.txt", ".vcd or .fst"),
        ("matmul a.npy b.npy --stall 1", "stall"),
        ("run --input a.npy", "needs a model"),
        ("run --digits 0", "digits"),
        ("run --preset tiny", "--preset (see `weftcore run --help`)"),
        ("--preset", "--preset (see `weftcore --help`)"),
        ("run --precision mxfp4", "--precision mxfp4 quantizes a float model"),
        ("sweep --vary rows=4 --estimate --weights int4", "--weights quantizes a float model"),
        ("soc --precision e4m3", "--precision e4m3 quantizes a float model"),
        ("run gone.onnx", "gone.onnx"),
        ("run text.npy --input a.npy", "text.npy"),
        ("disasm gone.bin", "gone.bin: No such file"),
        ("disasm a.npy", "a.npy: "),
        ("verilog --top cpu -o rtl", "unknown top"),
    ],
)
def test_a_refusal_is_one_message_before_any_work(cli, line, words, monkeypatch):
    np.save("float.npy", B.astype(float))
    np.save("pickled.npy", np.array([{}]))
    np.savez("two.npz", A, B)
    Path("text.npy").write_text("1,2\n3,4\n")
    Path("empty.npy").touch()
    Path("cut.npy").write_bytes(Path("b.npy").read_bytes()[:-5])
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:-30])
    monkeypatch.setenv("WEFTCORE_CACHE", "cache")
    files = set(os.listdir())
    status, out, error = cli(line)
    assert (status, out) == (2, "")
    assert error.startswith("weftcore: error: ")
    assert error.count("\n") == 1
    assert words in error
    assert set(os.listdir()) == files


def test_a_file_may_lie_in_a_folder_that_the_command_makes(cli, monkeypatch):
    def synthesize(top, config, folder):
        folder.mkdir(parents=True, exist_ok=True)
        return {"stage": "synthesis", "total": {}, "blocks": {}, "clock_mhz": None}

    monkeypatch.setattr("weftcore.export.synthesis.flow.for_asic", synthesize)
    for name, words in {"new": "is a folder", "new/run/more/x.json": "no folder"}.items():
        assert words in cli(f"synth --target asic -o new/run --json {name}")[2]
    for name in ("new/run/x.json", "other/x.json"):
        assert cli(f"synth --target asic -o {Path(name).parts[0]}/run --json {name}")[0] == 0
        assert json.loads(Path(name).read_text())["stage"] == "synthesis"


def test_labels_in_the_home_folder_are_not_overwritten(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = shlex.quote(str(digits.MODEL))
    error = cli(f"run {model} --input b.npy --labels logits=~/a.npy -o a.npy")[2]
    assert "also an input" in error


def test_a_difference_is_status_1_and_shows_the_first_element(cli, monkeypatch):
    wrong = PRODUCT.copy()
    wrong[2:, 4] += 1
    monkeypatch.setattr(wc.golden, "matmul", lambda a, b, gpu: wrong)
    status, _, error = cli("matmul a.npy b.npy --backend golden --json r.json")
    assert status == 1
    assert f"d[2, 4] is {PRODUCT[2, 4]} on the device and {wrong[2, 4]} in the golden" in error
    assert json.loads(Path("r.json").read_text())["matches_golden"] is False


def test_ctrl_c_is_status_130_and_keeps_the_old_output(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("d.npy").write_text("old")
    monkeypatch.setattr(Device, "_run", interrupt)
    assert cli("matmul a.npy b.npy --backend golden -o d.npy")[0] == 130
    assert Path("d.npy").read_text() == "old"


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_up(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "d.npy").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(wc.Error, match=r"d\.npy: No space"):
        write_whole(str(tmp_path / "d.npy"), b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
