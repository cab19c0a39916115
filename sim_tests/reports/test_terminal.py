import json
import re

import numpy as np
import pytest

from support.onnx_models import Net
from weftcore.cli import main
from weftcore.reports.document import describe_outputs
from weftcore.reports.terminal import print_report
from weftcore.runtime.summary import CAUSE_LABELS, layer_table, run_facts


def test_names_stay_text_and_lines_fit_80_columns(capsys):
    figures = {"macs": 123_456_789_012, "cycles": 987_654_321, "utilization": 0.4883}
    figures["energy_joules"] = 0.0123
    names = ["[bold]x[/] :smile:", "\x1b[2J\n", "q" * 150]
    print_report(
        {
            **figures,
            "layers": [{"name": name, "operator": "conv2d", **figures} for name in names],
            "energy": {"macs": 0.0123},
            "energy_source": "[/red]\x1b",
            "commands": 5,
            "simulation_seconds": 1.0,
            "limit": "bus",
            "bus_utilization": 0.95,
            "core_counters": [{"active": 600_000_000}, {"active": 375_308_642}],
            "stalls": {"load": 1_000_000_000, "store": 0},
            "bytes_read": 1,
            "bytes_written": 2,
            "host_work": ["quantized '[/red]'"],
            "matches_golden": True,
            "golden_check": {"tensors": 1, "elements": 3},
        }
    )
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80
    assert "\x1b" not in text
    for shown in ("[bold]x[/] :smile:", r"\x1b[2J\n", "'[/red]'", "loads 50.6%", "memory bus"):
        assert shown in text
    assert "60.7%, 38.0%" in text
    assert text.count("q") >= 150
    assert "useful MACs 48.8%, loads 50.6%, padding 0.6%" in text
    assert text.count("123,456,789,012") == text.count("48.8%") - 1 == 4


@pytest.mark.parametrize(
    ("shape", "is_scores"),
    [((6,), True), ((1, 6), True), ((1, 6, 1, 1), True), ((6, 1), False), ((2, 3), False)],
)
def test_only_a_vector_of_scores_has_top_classes(shape, is_scores):
    (output,) = describe_outputs({"y": np.uint8([0, 9, 3, 9, 200, 1]).reshape(shape)})
    classes = [one["index"] for one in output["top_classes"] or ()]
    assert classes == ([4, 1, 3, 2, 5] if is_scores else [])


def test_infinities_and_nans_of_an_output_are_counted():
    outputs = {"y": np.float32([1, np.inf, np.nan]), "z": np.array(True)}
    assert [output["not_finite"] for output in describe_outputs(outputs)] == [2, 0]


@pytest.mark.parametrize("cores", [1, 3])
def test_the_causes_add_up_to_100_percent_with_the_padding(cores):
    dice = np.random.default_rng(cores)
    for _ in range(200):
        stalls = {cause: int(10 ** dice.uniform(0, 5)) for cause in list(CAUSE_LABELS)[2:]}
        active = int(dice.integers(50_000, 100_000))
        cycles = active + sum(stalls.values())
        run = dict.fromkeys(("commands", "simulation_seconds", "bytes_read", "bytes_written"), 1)
        run |= {"limit": "bus", "bus_utilization": 0.5, "host_work": [], "cycles": cycles}
        run |= {
            "utilization": 0.75 * active / cycles,
            "core_counters": [{"active": active}] * cores,
        }
        run["stalls"] = {cause: own * cores for cause, own in stalls.items()}
        line = dict(run_facts(run))["Engine cycles"]
        shares = {name: float(x) for name, x in re.findall(r"(\w[\w ]*) ([\d.]+)%", line)}
        assert sum(shares.values()) == pytest.approx(100)
        assert shares["useful MACs"] == pytest.approx(75 * active / cycles, abs=0.1)
        assert shares["padding"] == pytest.approx(25 * active / cycles, abs=0.1)


def test_an_operators_utilization_is_weighted_by_its_layers_cycles():
    keys = ("name", "operator", "macs", "cycles", "utilization", "energy_joules")
    kinds = [("a", "add", 0, 0, 0.0), ("b", "conv2d", 9, 10, 0.9), ("c", "conv2d", 3, 30, 0.1)]
    layers = [dict(zip(keys, (*kind, 1e-3), strict=True)) for kind in kinds] * 20
    total = {"macs": 240, "cycles": 800, "utilization": 0.3, "energy_joules": 0.06}
    table = layer_table({"layers": layers, **total})
    rows = zip(*(map(str, column.cells) for column in table.columns), strict=True)
    assert list(rows)[:2] == [
        ("40", "conv2d", "240", "800", "30.0%", "40.0 mJ"),
        ("20", "add", "0", "0", "-", "20.0 mJ"),
    ]


@pytest.mark.parametrize("how", [["--estimate"], ["--backend", "golden"]])
def test_a_long_model_is_summed_by_operator_unless_layers_are_asked_for(how, tmp_path, capsys):
    net = Net()
    y = x = net.input(4, 4, name="x")
    for _ in range(45):
        y = net.MatMul(y, x)
    path, _ = net.save(tmp_path, y)
    np.save(tmp_path / "x.npy", np.eye(4, dtype=np.float32))
    command = ["run", str(path), "--input", str(tmp_path / "x.npy"), *how]
    assert main([*command, "--json", str(tmp_path / "run.json")]) == 0
    layers = json.loads((tmp_path / "run.json").read_text())["layers"]
    short = capsys.readouterr().out
    assert f"{len(layers)} layers, summed by operator; --layers lists each" in short
    rows = re.findall(r"^(\d+) +\S.*? +([\d,]+) +\S+ +\S+ +(?:-|\S+ .J)$", short, re.MULTILINE)
    assert len(rows) == len({layer["operator"] for layer in layers})
    assert sum(int(count) for count, _ in rows) == len(layers)
    assert sum(int(macs.replace(",", "")) for _, macs in rows) == 45 * 4**3
    assert main([*command, "--layers"]) == 0
    whole = capsys.readouterr().out
    assert "summed by operator" not in whole
    assert len(whole.splitlines()) > len(layers)
