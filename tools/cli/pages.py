"""The options `--html` and `--trace` of `run` and `matmul`."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace

from weftcore.compiler.backend.program import Program
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import Report
from weftcore.reports.errors import LayerErrors
from weftcore.reports.html import require_page_libraries
from weftcore.reports.losses import Surroundings
from weftcore.reports.trace import trace_bytes
from weftcore.runtime.model_device import ModelDevice
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.timeline import Schedule
from weftcore.studies.data_set.runs import DeviceSetup
from weftcore.whole_files import write_whole


@dataclass(frozen=True)
class Subject:
    """What a page needs beyond the report. Only a page calls the two functions.

    `program` gives the job's program on a device with the golden backend. `run` is the record that
    `schedule` belongs to, where the report sums several.
    """

    title: str
    schedule: Schedule
    program: Callable[[ModelDevice], Program]
    errors: Callable[[], LayerErrors]
    run: Report | None = None


def check_pages(arguments: argparse.Namespace) -> None:
    if arguments.html is not None:
        require_page_libraries()
    if arguments.trace is not None and str(arguments.backend).lower() == "golden":
        raise Error(
            f"--trace {arguments.trace}: the golden backend has no clock; use an RTL backend"
        )


def write_pages(
    arguments: argparse.Namespace, setup: DeviceSetup, report: Report, subject: Subject
) -> None:
    run = subject.run or report
    if arguments.trace:
        write_whole(arguments.trace, trace_bytes(run, subject.schedule))
    if arguments.html:
        from weftcore.reports.page.run_page import page_bytes

        def compile(config: Config, memory: MemoryModel) -> Program:
            with replace(setup, config=config, memory=memory, backend="golden").open() as device:
                return subject.program(device)

        surroundings = Surroundings(setup.memory, setup.host_pace, compile)
        errors = subject.errors()
        page = page_bytes(subject.title, report, run, subject.schedule, surroundings, errors)
        write_whole(arguments.html, page)
