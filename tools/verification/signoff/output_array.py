"""The output-stationary array, which no accelerator has, on the cases of `check_output_array`."""

import contextlib
import ctypes
import operator
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from weftcore.golden.spec.errors import Error
from weftcore.hdl import SystolicArray
from weftcore.testbench import Coverage, Failure, Verilog, evidence
from weftcore.testbench.backends import compiled
from weftcore.testbench.designs.verilator import TOP
from weftcore.testbench.designs.verilog import design_of
from weftcore.testbench.output_array import CASES, SCENARIOS, check_case, coverage_plan
from weftcore.verification.search import Outcome
from weftcore.verification.signoff.instrumented import Design, RunTrial, keeping_multiplexers
from weftcore.verilog.convert import to_verilog

_NAME = "output_array"
# In each cycle, the handshakes. The checks compare all the data.
_PINS = """
always @(posedge clk) if (!rst) $c(
  "signoff_fingerprint = signoff_fingerprint * 0x9E3779B97F4A7C15 + 1 + 3ull * ",
  {inputs_ready, weights_ready, addend_rows_ready, sums_valid}, ";");
endmodule
"""


class OutputArrayDesign(Design):
    """A small one with every option."""

    def __init__(self) -> None:
        self._array = array = SystolicArray(
            4, 3, dataflow="output", int4=True, zero_points=True, tag_shape=2
        )
        self._verilog: Verilog | None = None
        title = f"a {array.rows}×{array.cols} output-stationary array"
        with keeping_multiplexers():
            super().__init__(title, _NAME, to_verilog(array, _NAME))

    def empty_bins(self) -> Coverage:
        return coverage_plan(self._array)

    def passing_regression(
        self, seed: int, only: str, run_trial: RunTrial = operator.call
    ) -> Iterator[Outcome]:
        for name in filter(partial(re.search, only), SCENARIOS):
            bins, start = self.empty_bins(), time.monotonic()
            try:
                for case in range(CASES):
                    arguments = self._array, name, f"{seed} {case}", bins, self._verilog
                    run_trial(partial(check_case, *arguments))
            except Failure as failure:
                raise Error(f"{name} fails on {self.title}: {failure}") from failure
            yield Outcome(name, CASES, time.monotonic() - start, bins.hits, None)

    def with_fingerprint(self, changed: Mapping[str, str]) -> dict[str, str]:
        files = {**self.files, **changed}
        return files | {f"{_NAME}.v": files[f"{_NAME}.v"].replace("endmodule\n", _PINS)}

    @contextlib.contextmanager
    def _simulating(
        self, files: dict[str, str], headers: dict[str, str], flags: tuple[str, ...]
    ) -> Iterator[ctypes.CDLL]:
        with tempfile.TemporaryDirectory(prefix="weftcore-") as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            self._verilog = Verilog([Path(folder, name) for name in files], _NAME)
        recipe = replace(compiled.RECIPE, flags=(*compiled.RECIPE.flags, *flags))
        sources = {f"{TOP}.v": design_of(self._verilog).model.verilog, **headers}
        library = recipe.build(sources, f"a changed simulator of {self.title}")
        # Each mutant that is caught would leave a waveform.
        with (
            mock.patch.object(compiled, "simulator_library", return_value=library),
            mock.patch.object(evidence, "explain"),
        ):
            yield ctypes.CDLL(str(library))
