import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from support.browser import cells, opened
from support.command_line import runner
from support.configs import ODD
from weftcore.studies.explain import dataflows
from weftcore.studies.explain.operators import Operator

DOCS = Path(__file__).parents[3] / "docs"
EXPLAIN = "explain --dataflow output"


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    return runner(tmp_path, monkeypatch, capsys)


def test_the_text_and_the_report_have_both_dataflows(cli):
    status, out, _ = cli(f"{EXPLAIN} --m 4 --k 9 --json r.json --waves w.vcd")
    weight, output = json.loads(Path("r.json").read_bytes())["dataflows"].values()
    # Nine terms, the pipeline's ten cycles, and three more rows.
    assert (status, output["cycles"], output["bytes_moved"]) == (0, 22, 9 * 8 + 64)
    assert (weight["sums_in"], weight["sums_out"]) == (2 * 64, 3 * 64)
    assert re.search(rf"Cycles +{weight['cycles']} +22\n", out)
    assert "partial_sum" in Path("w.vcd").read_text()


def test_the_recorded_cells_pass_on_and_multiply_their_operands():
    operator = Operator.matmul(ODD, m=4, k=2, n=6)
    found = dataflows.compare_dataflows(operator, ODD, None, with_frames=True, waves=None)
    frames = np.array([frame["cells"] for frame in found.frames])
    (operand, weight), after = np.moveaxis(frames[:-1, ..., :2], -1, 0), frames[1:]
    assert (found.difference, len(frames)) == (None, found.measured["output"].cycles)
    assert (after[:, :, 1:, 0] == operand[:, :, :-1]).all()
    assert (after[:, 1:, :, 1] == weight[:, :-1]).all()
    assert (after[..., 2] == operand * weight).all()
    assert after[..., 2].any()


def test_a_wrong_result_is_status_1(cli, monkeypatch):
    monkeypatch.setattr(Operator, "golden", lambda *_: np.zeros((2, 4), np.int32))
    status, out, error = cli(f"{EXPLAIN} --m 2 --k 1")
    assert (status, "DIFFERS" in out, "stationary array" in error) == (1, True, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("conv2d", "explains a matmul"),
        ("--config hopper", "no systolic array"),
        ("--backend golden", "python or compiled"),
        ("--backend compiled --html p.html", "leave out --backend"),
        ("--program p.bin", "takes no --program"),
        ("--memory hbm2", "takes no --memory"),
        ("--waves w.fst", "must end in .vcd"),
        ("--m 200 --k 200 --n 200", "would take minutes"),
    ],
)
def test_what_the_array_alone_cannot_do_is_refused(cli, options, words):
    status, _, error = cli(f"{EXPLAIN} {options}")
    assert (status, words in error) == (2, True), error


@pytest.mark.thorough
def test_the_page_colours_what_belongs_to_the_result(cli):
    state = """return [...document.querySelectorAll('#array .cell')].map(cell =>
        ['.product', '.result'].map(name => cell.querySelector(name))
        .map(span => span.classList.contains('idle') ? null : Number(span.textContent)))"""
    assert cli(f"{EXPLAIN} --k 4 --html page.html")[0] == 0
    with opened(Path("page.html")) as browser:
        a, b, d = (np.array(cells(browser, f"#matrix-{name} tr"), int) for name in "abd")
        states, sums = [], []
        for _ in range(int(browser.find_element("id", "clock").get_attribute("max")) + 1):
            states.append(browser.execute_script(state))
            ((_, *leaving),) = cells(browser, "#sums")
            sums += [leaving] * all(leaving)
            browser.find_element("id", "forward").click()
    assert np.array(sums, int).tolist() == d.tolist() == (a @ b).tolist()
    for r, c in np.ndindex(4, 4):
        products, results = (
            [x for x in own if x is not None]
            for own in zip(*(state[4 * r + c] for state in states), strict=True)
        )
        assert products == (a[3 - r :: 4] * b[:, c]).ravel().tolist()
        # A cell's own sum, and then those of the cells above it.
        assert set(results) == set(d.reshape(2, 4, 4)[:, 3 - r :, c].ravel())


@pytest.mark.thorough
def test_the_students_table_is_what_its_script_prints(capsys):
    runpy.run_path(str(DOCS / "examples/ideas/dataflows.py"))
    lines = capsys.readouterr().out.splitlines()[2:]
    rows = [f"| {' | '.join(re.split(' {2,}', line))} |\n" for line in lines]
    assert len(rows) == 5
    assert "".join(rows) in (DOCS / "students.md").read_text()
