"""The options --html and --trace of `run` and `matmul`."""

import base64
import html
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import weftcore as wc
from support.browser import cells, opened
from support.command_line import runner
from support.configs import TINY
from support.onnx_models import NETWORKS, Net, quantized
from weftcore.example import digits
from weftcore.reports.losses import Surroundings, advice
from weftcore.studies.data_set.layer_errors import FloatTensors
from weftcore.text import printable

NAMES = [
    '</td><script>document.title="run"</script>',
    '"><img src=missing.png onerror=alert(1)>',
    "$\\frac{${{7}}&amp;]]>",
    "=1+1\x1b[31m\x01\u202e 卷积",
]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    return runner(tmp_path, monkeypatch, capsys)


def text_of(element_id):
    page = Path("page.html").read_text(encoding="utf-8")
    found = re.search(rf'<(\w+)[^>]* id="{element_id}"[^>]*>(.*?)</\1>', page, re.DOTALL)
    return found and " ".join(html.unescape(re.sub("<[^>]*>", "", found[2])).split())


def errors_shown():
    return re.findall('<td class="error">(.*?)</td>', Path("page.html").read_text(encoding="utf-8"))


def plots():
    page = Path("page.html").read_text(encoding="utf-8")
    found = re.findall(r'id="(\w+)" src="data:image/svg\+xml;base64,([^"]*)"', page)
    return {name: ElementTree.fromstring(base64.b64decode(svg)) for name, svg in found}


def save_oddly_named_model(folder):
    def network(net):
        x = net.input("n", 4, 6, 6)
        for name in NAMES:
            x = net.Relu(net.conv(x, 4, 4, 3, 3, pads=[1] * 4, name=name))
        return [x]

    np.savez(folder / "x.npz", **quantized(network, folder)[1])


def test_names_stay_text_in_the_page_the_plots_and_the_trace(cli, tmp_path):
    save_oddly_named_model(tmp_path)
    line = "run model.onnx --input x.npz --config tiny --html page.html --trace trace.json"
    assert cli(line)[0] == 0
    page, shown = Path("page.html").read_text(encoding="utf-8"), [printable(x) for x in NAMES]
    assert "<script" not in page
    assert [html.unescape(x) for x in re.findall('"text name">([^<]*)</td>', page)] == shown
    assert set(plots()) == {"timeline", "roofline", "errors"}
    labels = {text.strip() for text in plots()["timeline"].itertext()}
    assert {f"3 {shown[2]}", f"4 {shown[3]}"} <= labels
    events = json.loads(Path("trace.json").read_bytes())["traceEvents"]
    assert set(shown) <= {event["name"] for event in events}


@pytest.mark.thorough
def test_the_page_in_a_browser(cli, tmp_path):
    save_oddly_named_model(tmp_path)
    Path("model.onnx").rename("<b>&.onnx")
    line = "run '<b>&.onnx' --input x.npz --config tiny --html page.html --json report.json"
    assert cli(line)[0] == 0
    report = json.loads(Path("report.json").read_bytes())
    with opened(Path("page.html")) as browser:
        assert browser.title == "<b>&.onnx · weftcore"
        rows = cells(browser, "#layers tbody tr")
        expected = [[printable(x["name"]), f"{x['cycles']:,}"] for x in report["layers"]]
        assert [[row[1], row[4]] for row in rows] == expected
        moved = [f"{report[key]:,}" for key in ("bytes_read", "bytes_written")]
        assert [row[1] for row in cells(browser, "#bus tbody tr")] == moved
        drawn = "return [...document.images].map(image => [image.id, image.naturalWidth > 0])"
        assert browser.execute_script(drawn) == [
            [x, True] for x in ("timeline", "roofline", "errors")
        ]
        assert browser.execute_script("return document.scripts.length") == 0
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_the_largest_loss_is_that_of_the_counters(cli):
    np.save("a.npy", np.ones((1, 64), np.int8))
    np.save("b.npy", np.ones((64, 4), np.int8))
    line = "matmul a.npy b.npy --config tiny --latency 2000 --html page.html --json report.json"
    assert cli(line)[0] == 0
    report = json.loads(Path("report.json").read_bytes())
    cause = max(report["stalls"], key=report["stalls"].get)
    waits_for = {"load": "loads", "store": "stores", "empty_ring": "commands"}[cause]
    share = report["stalls"][cause] / report["cycles"]
    assert f"in {share:.1%} of the cycles the matrix engine waits for {waits_for}." in text_of(
        "loss"
    )
    assert "--latency 1000 would help most" in text_of("loss")
    assert (text_of("cycles"), errors_shown()) == (f"{report['cycles']:,}", ["0"])


def test_advice_holds_on_the_rtl():
    """Half the latency, as advised, saves what the sentence says."""
    a, runs = np.ones((4, 8), np.int8), {}
    for latency in (400, 200):
        with wc.Device(TINY, memory=wc.MemoryModel(latency=latency)) as device:
            device.matmul(a, a.T)
            runs[latency] = device.last_run
    around = Surroundings(
        wc.MemoryModel(latency=400), 0, lambda _, memory: runs[memory.latency].program
    )
    said = advice("load", runs[400].schedule, around)
    saved = float(
        re.fullmatch(r"Setting --latency 200 would help most: (.*)% fewer cycles.*", said)[1]
    )
    assert saved == pytest.approx(100 * (1 - runs[200].cycles / runs[400].cycles), abs=5)
    assert "no step of lanes or float_lanes" in advice("dependency", runs[400].schedule, around)


@pytest.mark.parametrize(("dtype", "key"), [(np.int8, "array_rows"), (np.float16, "cols")])
def test_advice_shrinks_the_engine_that_works(dtype, key):
    def program(config, memory):
        device = wc.Device(config, "golden")
        device.matmul(np.ones((64, 64), dtype), np.ones((64, 12), dtype))
        return device.last_run.program

    config, memory = (
        wc.Config.preset("full").replace(array_rows=16, array_cols=16),
        wc.MemoryModel(),
    )
    schedule = SimpleNamespace(program=program(config, memory))
    said = advice("padding", schedule, Surroundings(memory, 0, program))
    assert said.startswith(f"Setting {key} = 8 would help most")
    assert "on 50% of the cells" in said


def errors_of(path, inputs, config, baseline=None):
    with wc.Device(config, "golden") as device:
        model = device.compile(path, inputs)
        outputs = device.run(model, inputs)
    floats = FloatTensors(model, inputs, baseline and str(baseline))
    return floats.errors(model.tensors()), len(model.compiled.layers), outputs


@pytest.mark.parametrize("network", ["residual", "signal", "perceptron"])
def test_errors_are_small_and_the_last_is_that_of_the_output(network, tmp_path):
    import onnxruntime

    path, inputs = quantized(NETWORKS[network], tmp_path)
    inputs = {name: x / np.float32(1.1) for name, x in inputs.items()}
    floats = tmp_path / "float.onnx"
    (expected,) = onnxruntime.InferenceSession(floats).run(None, inputs)
    for model, config, baseline, most in [
        (path, "int8", None, 0.05),
        (path, "int8", floats, 0.1),
        (floats, "hopper", None, 0.003),
    ]:
        found, layers, outputs = errors_of(model, inputs, config, baseline)
        assert len(found.errors) == layers
        assert all(0 <= error < most for error in found.errors.values())
        if floats in (model, baseline):
            (output,) = outputs.values()
            error = np.linalg.norm(output - expected) / np.linalg.norm(expected)
            assert found.errors[layers - 1] == pytest.approx(error, rel=0.02)


def test_a_result_that_stays_on_chip_has_the_error_it_has_in_memory(cli, tmp_path):
    save_oddly_named_model(tmp_path)
    line = "run model.onnx --input x.npz --config tiny --backend golden --html page.html"
    assert cli(line)[0] == 0
    on_chip = errors_shown()
    assert (plots().keys(), text_of("loss")) == ({"errors"}, None)
    assert cli(f"{line} --without on-chip")[0] == 0
    assert on_chip != errors_shown() == [error.removesuffix(" †") for error in on_chip]


def test_a_page_says_why_there_is_no_baseline(cli, tmp_path, monkeypatch):
    net = Net()
    product = net.MatMulInteger(net.input(2, 3, dtype=np.int8), net.integers(np.int8, 3, 2))
    onnx.save(net.model(product), "model.onnx")
    np.savez("x.npz", **net.inputs)
    assert cli("run model.onnx --input x.npz --backend golden --html page.html")[0] == 0
    assert "no float baseline: its MatMulInteger computes in integers" in text_of("baseline")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert cli("run --digits 1 --backend golden --html page.html")[0] == 0
    assert "no float baseline: it needs ONNX Runtime" in text_of("baseline")
    assert set(errors_shown()) == {"–"}


def test_an_estimate_for_several_cores(cli):
    Path("chip.toml").write_text("cores = 2")
    assert cli("run --digits 4 --config chip.toml --estimate --html page.html --trace t")[0] == 0
    assert "an estimate: nothing was simulated" in Path("page.html").read_text(encoding="utf-8")
    assert {"core 0", "core 1"} <= {text.strip() for text in plots()["timeline"].itertext()}
    assert json.loads(Path("t").read_bytes())["otherData"]["backend"] == "estimate"


def test_the_page_of_a_stack_has_its_first_run(cli):
    np.save("x.npy", digits.held_out(3)[0][digits.INPUT])
    line = f"run '{digits.MODEL}' --input x.npy --config tiny --batch 1 --jobs 1"
    assert cli(f"{line} --html page.html --json report.json")[0] == 0
    report = json.loads(Path("report.json").read_bytes())
    assert "first_run" not in report
    assert text_of("cycles") == f"{report['cycles'] // 3:,}"
    assert "the first of 3 runs" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "absent", "message"),
    [
        (
            "run --html page.html",
            "matplotlib",
            'matplotlib not found (install with `pip install ".[plot]"',
        ),
        ("explain --html page.html", "jinja2", "jinja2 not found"),
        ("run --trace page.html --backend golden", None, "the golden backend has no clock"),
        ("run --html page.html --trace page.html", None, "also the file of --html"),
        ("run --html nowhere/page.html", None, "there is no folder"),
        ("run model.onnx --check-only --html page.html", None, "no file for --html"),
    ],
)
def test_refusals_come_before_the_simulation(cli, monkeypatch, line, absent, message):
    if absent:
        monkeypatch.setitem(sys.modules, absent, None)
    status, printed, said = cli(line)
    assert (status, printed, Path("page.html").exists()) == (2, "", False)
    assert message in said


@pytest.mark.parametrize("operator", ["Flatten", "Relu"])
def test_a_model_without_products_or_even_commands(cli, operator):
    net = Net(opset=14)
    onnx.save(net.model(getattr(net, operator)(net.input(2, 3, 4, dtype=np.int8))), "model.onnx")
    np.savez("x.npz", **net.inputs)
    assert cli("run model.onnx --input x.npz --config tiny --html page.html --trace t")[0] == 0
    assert "roofline" not in plots()
    assert "measured on the RTL" in Path("page.html").read_text(encoding="utf-8")


def test_a_product_that_overflows(cli):
    np.save("a.npy", np.full((2, 2), 3e38, np.float32))
    assert cli("matmul a.npy a.npy --backend golden --html page.html")[0] == 0
    assert errors_shown() == ["not finite"]
