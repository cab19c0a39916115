"""Cycle counts are exact, so a change that costs any is seen here. Lower a count that improves."""

import json
import sys
from types import SimpleNamespace

import pytest

from weftcore.cli import main
from weftcore.studies.benchmarks import networks, scale_sim, workloads

# For each figure of a benchmark, in order.
MOST_CYCLES = {
    "copy": [67998, 68254, 68036, 68255],
    "transpose": [74818, 15202, 14934],
}
MOST_CYCLES_OF_SLOW_ONES = {
    "matmul": [528166, 65780],
    "first-layer": [426074, 422370],
    "layouts": [67166, 67254, 68429, 83735, 114448, 114211],
    "mapping": [
        37074,
        40994,
        61972,
        38048,
        256372,
        39038,
        49118,
        42968,
        39110,
        38711,
        36700,
        38808,
        229495,
    ],
}


@pytest.mark.parametrize(
    "name",
    [
        *MOST_CYCLES,
        *(pytest.param(x, marks=pytest.mark.thorough) for x in MOST_CYCLES_OF_SLOW_ONES),
    ],
)
def test_no_benchmark_got_slower(name, tmp_path):
    assert main(["bench", name, "--json", str(tmp_path / "bench.json")]) == 0
    runs = [x["details"] for x in json.loads((tmp_path / "bench.json").read_text())["figures"]]
    most = (MOST_CYCLES | MOST_CYCLES_OF_SLOW_ONES)[name]
    found = [run["cycles"] for run in runs]
    assert all(cycles <= limit for cycles, limit in zip(found, most, strict=True)), found
    assert all(run["active"] + sum(run["stalls"].values()) == run["cycles"] for run in runs)


def test_a_wrong_result_gives_no_figure(monkeypatch, capsys):
    monkeypatch.setattr(workloads.ModelDevice, "memcpy", lambda *_: None)
    assert main(["bench", "copy"]) == 1
    printed = capsys.readouterr()
    assert not printed.out
    assert "difference: copy[" in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["matmuls"], "unknown benchmark 'matmuls'"),
        (["all", "matmuls"], "unknown benchmark 'matmuls'"),
        (["resnet18", "--models", "."], "--build-only"),
        (["all"], "--build-only"),
        (["copy", "scale-sim"], "set WEFTCORE_SCALESIM_PYTHON"),
        (["copy", "golden"], 'pip install ".[references]"'),
    ],
)
def test_refusals_come_before_any_benchmark(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WEFTCORE_SCALESIM_PYTHON", "no/python")
    monkeypatch.setitem(sys.modules, "mmasim", None)
    assert main(["bench", *arguments]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert message in printed.err


def test_minilm_without_a_network_is_refused(monkeypatch, capsys):
    def download(*_):
        raise FileNotFoundError("no connection")

    monkeypatch.setattr(networks, "require", lambda _: None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    assert main(["bench", "minilm"]) == 2
    assert "Hugging Face" in capsys.readouterr().err


def test_scale_sim_takes_a_relative_path_to_its_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "python").symlink_to(sys.executable)
    monkeypatch.setenv("WEFTCORE_SCALESIM_PYTHON", "./python")
    assert scale_sim.interpreter() == str(tmp_path / "python")
