"""What `run` and `matmul` share: the device, the files, the report and the exit status."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from weftcore.cli.options import RUN_FILES, by_flag, chosen_config, chosen_memory
from weftcore.cli.output_files import check_outputs, write_json
from weftcore.cli.pages import Subject, check_pages, write_pages
from weftcore.compiler.optimisations import ALL, enabled
from weftcore.frontend.host.host_nodes import host_node_facts
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import Report, make_report, run_report
from weftcore.reports.exit_status import report_difference
from weftcore.reports.terminal import print_layers, print_report
from weftcore.runtime.estimate import EstimatedRun
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.summary import estimate_facts
from weftcore.sim.energy_table import EnergyTable
from weftcore.studies.data_set.runs import DeviceSetup, Record
from weftcore.studies.slices.device import SlicedModelDevice
from weftcore.text import printable
from weftcore.whole_files import write_whole


def setup_of(arguments: argparse.Namespace, config: Config, backend: str) -> DeviceSetup:
    """The options of `add_device`, for a device in another process."""
    without = sorted(map(str, ALL - enabled(arguments.without)))
    memory, energy = chosen_memory(arguments), EnergyTable.resolve(arguments.energy)
    return DeviceSetup(config, backend, memory, arguments.host_pace, tuple(without), energy)


class Simulation:
    """Checks the options of `add_simulation` and `-o`, before any work is done."""

    def __init__(self, arguments: argparse.Namespace, input_files: Sequence[str | Path]) -> None:
        self.arguments = arguments
        outputs = {"-o": arguments.output} | by_flag(arguments, RUN_FILES)
        check_outputs(outputs, [*input_files, arguments.config, arguments.memory, arguments.energy])
        check_pages(arguments)
        self.config = chosen_config(arguments)
        self.memory = chosen_memory(arguments)
        self._energy = EnergyTable.resolve(arguments.energy)
        self._slices: int | None = getattr(arguments, "slices", None)
        if self._slices is not None and self._slices < 1:
            raise Error(f"--slices must be at least 1, not {self._slices}")
        if self._slices is not None and arguments.waves:
            raise Error("--waves records one whole run, so it takes no --slices")

    def open(self, fitting: Config, backend: str | None = None) -> ModelDevice:
        """The device of `--config`, or without one the configuration that fits the job."""
        arguments = self.arguments
        kind: Callable[..., ModelDevice] = partial(ModelDevice, waves=arguments.waves)
        if self._slices is not None:
            workers = {"scheduler": arguments.scheduler, "jobs": arguments.jobs}
            kind = partial(SlicedModelDevice, slices=self._slices, **workers)
        self._device = kind(
            self.config or fitting,
            backend or arguments.backend,
            self.memory,
            host_pace=arguments.host_pace,
            without=arguments.without,
            energy=self._energy,
        )
        return self._device

    def announce(self, job: str, backend: str | None = None) -> None:
        how, device = "" if self.config else " (--config chooses another)", self._device
        print(printable(job))
        print(
            f"Configuration {device.config}{how}, backend {backend or device.backend}", flush=True
        )

    def finish(self, record: Record, subject: Subject, output: bytes, **results: Any) -> int:
        """Write the files and print the report. `results` are further keys of the report."""
        difference, diagnosis = record["golden_check"]["difference"], None
        if difference and self._device.backend != "golden":
            diagnosis = self._device.diagnose()
            results["diagnosis"] = diagnosis.to_dict()
        report = run_report(record, **results)
        if self.arguments.output:
            write_whole(self.arguments.output, output)
        self._save(report, subject)
        print_report(report, self.arguments.layers)
        return report_difference(difference, diagnosis)

    def finish_estimate(self, estimate: EstimatedRun, subject: Subject, **results: Any) -> int:
        config = self._device.config
        results |= estimate.to_dict()
        report = make_report(backend="estimate", config=config.to_dict(), **results)
        self._save(report, subject)
        facts = list(estimate_facts(report, f"for {config}: "))
        print_layers(report, facts, self.arguments.layers)
        for _, fact in host_node_facts(report["host_nodes"]):
            print(printable(f"No cycles for the host's {fact}"))
        return 0

    def _save(self, report: Report, subject: Subject) -> None:
        if self.arguments.program:
            write_whole(self.arguments.program, bytes(subject.schedule.program))
        write_json(self.arguments.json, report)
        setup = setup_of(self.arguments, self._device.config, self._device.backend)
        write_pages(self.arguments, setup, report, subject)
