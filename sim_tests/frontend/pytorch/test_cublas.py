"""The orders of cuBLAS's sums, against corners of an H100's results for each kind of kernel."""

import json
from dataclasses import replace

import numpy as np
import pytest

import weftcore as wc
from support.eager import differing, module_of
from support.seeded_models import CAPTURES
from weftcore.golden import mma
from weftcore.golden.operators.formulas import evaluate
from weftcore.golden.spec.eager import cublas
from weftcore.golden.spec.eager.cublas import GemmCall, Joining, Summation, summation_of
from weftcore.golden.spec.eager.rules import MEASURED
from weftcore.golden.spec.formulas import Formula
from weftcore.golden.spec.formulas.terms import element_for
from weftcore.studies.cublas_survey import shapes
from weftcore.studies.cublas_survey.table import table_text

GPU = dict(np.load(CAPTURES / "gemms.npz"))
GEMMS = [GemmCall(**fields) for fields in json.loads(str(GPU["gemms"]))]


def arrays(number):
    """a, b, the bias if there is one, and the result."""
    names = (f"{number}.{name}" for name in ("a", "b", "bias", "d"))
    return [GPU[name].view(GEMMS[number].dtype) for name in names if name in GPU]


def differing_by(summation, number):
    a, b, *bias, d = arrays(number)
    parts = []
    for runs in summation.chains(len(b)):
        c = np.zeros(d.shape, np.float32)
        for run in runs:
            for start in run[:: summation.block]:
                k = slice(start, min(start + summation.block, run.stop))
                c = mma.matmul(a[:, k], b[k], c, gpu="hopper")
        parts.append(c)
    keywords = {"joining": summation.joining, "rounding": element_for(d.dtype)}
    formula = Formula.of(cublas.split_sum, len(parts + bias), has_bias=bool(bias), **keywords)
    return differing(evaluate(formula.result, parts + bias, d.dtype), d)


@pytest.mark.parametrize("number", range(len(GEMMS)))
def test_the_table_gives_the_gpus_bits(number):
    assert differing_by(summation_of(GEMMS[number]), number) == 0


@pytest.mark.parametrize(
    "change",
    [{"block": 16}, {"tile": 0}, {"tile": 32}, {"part": 0}, *({"joining": x} for x in Joining)],
    ids=str,
)
def test_the_captures_tell_a_summation_from_its_near_miss(change):
    misses = (replace(summation_of(gemm), **change) for gemm in GEMMS)
    assert any(differing_by(miss, number) for number, miss in enumerate(misses))


@pytest.mark.thorough
def test_the_device_gives_the_gpus_bits(monkeypatch):
    """A corner is summed as its whole matmul was."""
    import torch

    from weftcore.frontend.pytorch.eager import gemms

    summations = iter(map(summation_of, GEMMS))
    monkeypatch.setattr(gemms, "summation_of", lambda _: next(summations))

    def forward(_, cases):
        return [torch.addmm(*bias, a, b) if bias else a @ b for a, b, *bias in cases]

    cases = list(map(arrays, range(len(GEMMS))))
    inputs = {"cases": [case[:-1] for case in cases]}
    results = wc.Device("llm", "golden").run(module_of(forward), inputs, match_gpu=True)
    wrong = [differing(y, case[-1]) for y, case in zip(results.values(), cases, strict=True)]
    assert wrong == [0] * len(GEMMS)


@pytest.mark.thorough
def test_the_table_is_the_surveys_on_the_gpu_of_the_rules():
    table = cublas.survey()
    found = {
        dtype: {
            family: {
                m: Summation.parse(text)
                for text, rows in cells.items()
                for run in cublas.parse_runs(rows)
                for m in run
            }
            for family, cells in table[dtype].items()
        }
        for dtype in cublas.TYPES
    }
    assert table_text(table["device"], table["software"], found) == cublas.SURVEY.read_text()
    assert table["device"].endswith(MEASURED.gpu)
    for family, members in shapes.families():
        assert family in members[-1].families()
        assert family in found[members[-1].dtype]


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ({"m": 8, "n": 64, "k": 4864}, "may split its sums"),
        ({"m": 1, "n": 50257, "k": 768}, "does not use the tensor cores"),
        ({"m": 4, "n": 50257, "k": 768}, "few shapes have one"),
        ({"m": 513, "n": 513, "k": 64, "batch": 12}, "few shapes have one"),
    ],
)
def test_a_shape_that_is_not_in_the_table_is_refused(sizes, reason):
    with pytest.raises(wc.Error, match=reason):
        summation_of(GemmCall(operator="linear", dtype="bfloat16", b_is_transposed=True, **sizes))
