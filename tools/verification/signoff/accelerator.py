"""A whole accelerator, judged by one regression pass of `weftcore verify` in this process."""

import contextlib
import ctypes
import math
import operator
import re
import sys
from collections.abc import Iterator, Mapping
from unittest import mock

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.sim import compiled
from weftcore.sim.build import library_from_verilog
from weftcore.sim.harness_verilog import harness_verilog
from weftcore.testbench.coverage import Coverage
from weftcore.verification.coverage_plan import CoveragePlan
from weftcore.verification.properties import properties
from weftcore.verification.search import Outcome, search
from weftcore.verification.signoff.instrumented import Design, RunTrial, keeping_multiplexers

# In each cycle, all that the device says on its pins, but for the data that it writes to memory.
_PINS = """
always @(posedge clk) if (!rst && !_rst) $c(
  "signoff_fingerprint = signoff_fingerprint * 0x9E3779B97F4A7C15 + 1 + 3ull * ",
  {interrupt_line, trace_started, trace_retired, m_axi_arvalid, m_axi_awvalid, m_axi_wvalid,
   m_axi_rready, m_axi_bready, s_axil_awready, s_axil_wready, s_axil_arready,
   s_axil_bvalid ? {1'b1, s_axil_bresp} : 3'b0},
  " + 5ull * ", s_axil_rvalid ? {1'b1, s_axil_rresp, s_axil_rdata} : 0,
  " + 7ull * ", m_axi_arvalid ? {m_axi_arburst, m_axi_arsize, m_axi_arlen, m_axi_araddr} : 0,
  " + 11ull * ", m_axi_awvalid ? {m_axi_awburst, m_axi_awsize, m_axi_awlen, m_axi_awaddr} : 0,
  " + 13ull * ", m_axi_wvalid ? {m_axi_wlast, m_axi_wstrb} : 0, ";");
endmodule
"""


class AcceleratorDesign(Design):
    def __init__(self, config: Config) -> None:
        self._config = config
        with keeping_multiplexers():
            super().__init__(str(config), "accelerator", harness_verilog(config))

    def empty_bins(self) -> Coverage:
        return CoveragePlan(self._config).coverage

    def passing_regression(
        self, seed: int, only: str, run_trial: RunTrial = operator.call
    ) -> Iterator[Outcome]:
        config = self._config
        for name in properties(config, "compiled"):
            if re.search(only, name):
                outcome = search(config, "compiled", name, seed, math.inf, run_trial)
                if failure := outcome.failure:
                    raise Error(f"{name} fails on {config}: {failure.message}\n{failure.example}")
                print(f"{name}: {outcome.cases} cases, {outcome.seconds:.1f} s", file=sys.stderr)
                yield outcome

    def with_fingerprint(self, changed: Mapping[str, str]) -> dict[str, str]:
        return {**changed, "harness.v": self.files["harness.v"].replace("endmodule\n", _PINS)}

    @contextlib.contextmanager
    def _simulating(
        self, files: dict[str, str], headers: dict[str, str], flags: tuple[str, ...]
    ) -> Iterator[ctypes.CDLL]:
        library = library_from_verilog(self._config, files | headers, flags)
        with mock.patch.object(compiled, "simulator_library", return_value=library):
            yield ctypes.CDLL(str(library))
