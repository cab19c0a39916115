"""Diagnoses in this process: of a correct RTL, and in Amaranth's simulator."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import weftcore as wc
from support.configs import SMALL_FULL, THREE_CORES, TINY
from weftcore.golden.spec.errors import ToolError
from weftcore.hdl.array import processing_element
from weftcore.hdl.common.pipeline import registered
from weftcore.sim import compiled
from weftcore.verification.search import search

A = np.arange(12, dtype=np.int8).reshape(2, 6)


@pytest.mark.long
@pytest.mark.parametrize(
    ("config", "name"),
    [
        (TINY, "kernels"),
        (TINY, "scopes"),
        (THREE_CORES, "cores.kernels"),
        (SMALL_FULL, "commands"),
        (SMALL_FULL, "float.network"),
    ],
    ids=str,
)
def test_a_correct_rtl_is_never_blamed(config, name):
    diagnoses = []

    def run_and_diagnose(trial):
        diagnoses.append(trial.diagnose())
        return trial()

    assert search(config, "compiled", name, 0, 20, run_and_diagnose).failure is None
    differences = {each.difference for each in diagnoses}
    assert [words.startswith("Run again, every command does") for words in differences] == [True]


@pytest.mark.thorough
def test_amaranths_simulator_gives_a_diagnosis_too(monkeypatch, tmp_path):
    def multiply(m, operand, weight, packed):
        return registered(m, "product", operand * weight + (operand == 3))

    monkeypatch.setattr(processing_element, "multiply", multiply)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    config = wc.Config(rows=2, cols=2, lanes=2, scratchpad_kib=2, accumulator_kib=1)
    with wc.Device(config, "python", wc.MemoryModel(latency=1)) as device:
        device.matmul(A, A.T)
        diagnosis, schedule = device.diagnose(), device.last_run.schedule
    assert (diagnosis.unit, diagnosis.element) == ("systolic array", "accumulator row 0, column 0")
    # 0 * 0 + 1 * 1 + 2 * 2 + 3 * 3, after the second of three tiles.
    assert "writes 15 (0x0000000f)" in diagnosis.difference
    times = schedule.started[diagnosis.command], schedule.retired[diagnosis.command]
    assert (diagnosis.started, diagnosis.retired) == times
    assert ".pe_1_0.product" in Path(diagnosis.save_file).read_text()


def test_a_broken_tool_is_told_and_not_raised(monkeypatch):
    def fail(*_, **__):
        raise ToolError("g++ is broken")

    with wc.Device("tiny") as device:
        device.matmul(A, A.T)
        monkeypatch.setattr(compiled, "simulator_library", fail)
        assert str(device.diagnose()).endswith("could not be traced: g++ is broken")
