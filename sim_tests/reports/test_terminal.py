import numpy as np
import pytest

from weftcore.reports.document import describe_outputs
from weftcore.reports.terminal import print_report


def test_names_stay_text_and_lines_fit_80_columns(capsys):
    figures = {"macs": 123_456_789_012, "cycles": 987_654_321, "utilization": 0.4883}
    names = ["[bold]x[/] :smile:", "\x1b[2J\n", "q" * 150]
    print_report(
        {
            **figures,
            "layers": [{"name": name, "operator": "conv2d", **figures} for name in names],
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
    assert text.count("123,456,789,012") == text.count("48.8%") == 4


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
