"""The work of `weftcore run`."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from weftcore.cli.arrays import file_bytes, holds_one_array
from weftcore.cli.conversions import as_inputs
from weftcore.cli.data_sets import check_stack, run_stack
from weftcore.cli.model_inputs import parse_input, read_inputs
from weftcore.cli.pages import Subject
from weftcore.cli.scoring import Scoring
from weftcore.cli.simulation import Simulation, setup_of
from weftcore.cli.workers import backend_of
from weftcore.compiler.program import Program
from weftcore.data_set.layer_errors import FloatTensors
from weftcore.data_set.runs import Record
from weftcore.data_set.stack import Arrays, Stack, holds_a_stack
from weftcore.example import digits
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.graph.needs import fitting_config
from weftcore.onnx_import.importer import ImportedModel, declared_inputs, import_model
from weftcore.onnx_import.model_file import model_files
from weftcore.reports.document import describe_outputs
from weftcore.reports.errors import LayerErrors
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.run import checked_record
from weftcore.simulators.timeline import Schedule

_EXAMPLE = "The built-in example"
# What Amaranth's simulator gets through in about two minutes.
_PYTHON_CONFIG, _PYTHON_DIGITS = "tiny", 8


@dataclass(frozen=True)
class _Job:
    """With a `stack`, the model is imported for one batch of it, and `inputs` is the first."""

    simulation: Simulation
    imported: ImportedModel
    inputs: Arrays
    stack: Stack | None

    @property
    def stack_sizes(self) -> dict[str, Any]:
        """The report's key `stack`, if there is one."""
        sizes = ("samples", "batch", "runs", "padding")
        return {"stack": {name: getattr(self.stack, name) for name in sizes}} if self.stack else {}

    def program_on(self, device: ModelDevice) -> Program:
        return device.place(self.imported).program

    def errors_of(self, model: CompiledModel, is_run_here: bool) -> Callable[[], LayerErrors]:
        """Runs a page's baseline now, so that whatever is wrong shows before the simulation."""
        arguments = self.simulation.arguments
        if arguments.html is None:
            return lambda: LayerErrors("")
        floats = FloatTensors(model, self.inputs, arguments.baseline)
        return lambda: floats.errors(model.tensors() if is_run_here else {})


def run_example(arguments: argparse.Namespace) -> int:
    is_slow = backend_of(arguments) == "python"
    count = _PYTHON_DIGITS if is_slow and arguments.digits is None else arguments.digits
    job, labels = _example_job(arguments, count)
    small = Config.preset(_PYTHON_CONFIG) if is_slow else None
    title = f"{_EXAMPLE}: a CNN on {len(labels)} held-out handwritten digits"
    return _simulate(job, title, Scoring(digits.OUTPUT, labels, {}), small)


def run_model(arguments: argparse.Namespace) -> int:
    backend_of(arguments)
    job, scoring = _model_job(arguments), None
    if job.stack and arguments.labels is not None:
        scoring = Scoring.prepare(arguments.labels, arguments.baseline, job.imported, job.stack)
    return _simulate(job, arguments.model, scoring)


def estimate(arguments: argparse.Namespace) -> int:
    refused = (
        "output",
        "waves",
        "backend",
        "stall",
        "host_pace",
        "labels",
        "baseline",
        "jobs",
        "scheduler",
    )
    for option in refused:
        if getattr(arguments, option):
            raise Error(
                f"--estimate simulates nothing, so it takes no --{option.replace('_', '-')}"
            )
    is_example = arguments.model is None
    job = _example_job(arguments, arguments.digits)[0] if is_example else _model_job(arguments)
    with job.simulation.open(fitting_config(job.imported.graph), backend="golden") as device:
        model = device.place(job.imported)
        if job.stack and job.stack.runs > 1:
            print(f"One of the {job.stack.runs:,} runs that these inputs take:")
        estimated = device.estimate(model)
        errors = LayerErrors("An estimate computes no values, and so has no errors.")
        title = arguments.model or _EXAMPLE
        subject = Subject(title, estimated.schedule, job.program_on, lambda: errors)
        return job.simulation.finish_estimate(estimated, subject, **job.stack_sizes)


def _example_job(arguments: argparse.Namespace, count: int | None) -> tuple[_Job, Any]:
    for option in ("input", "format", "labels", "baseline"):
        if getattr(arguments, option) not in (None, []):
            raise Error(f"--{option} needs a model: weftcore run MODEL.onnx --input FILE")
    inputs, labels = digits.held_out(count)
    return _job(Simulation(arguments, []), str(digits.MODEL), inputs), labels


def _model_job(arguments: argparse.Namespace) -> _Job:
    if arguments.digits is not None:
        raise Error("--digits belongs to the built-in example, and a model was given")
    if arguments.baseline is not None and arguments.labels is None and arguments.html is None:
        raise Error("--baseline is for accuracies and errors, so it needs --labels or --html")
    declared = declared_inputs(arguments.model)
    names = list(declared)
    options = [parse_input(option, names) for option in arguments.input]
    files = [*model_files(arguments.model), *(option.path for option in options)]
    if arguments.labels is not None:
        # The path follows any of its equals signs, or none.
        parts = arguments.labels.split("=")
        files += ["=".join(parts[start:]) for start in range(len(parts))]
    if arguments.baseline is not None:
        files += model_files(arguments.baseline)
    simulation = Simulation(arguments, files)
    inputs = as_inputs(read_inputs(options, names), arguments.format, declared)
    return _job(simulation, arguments.model, inputs)


def _job(simulation: Simulation, path: str, inputs: Arrays) -> _Job:
    arguments, declared, stack = simulation.arguments, declared_inputs(path), None
    # An open first axis need not hold samples, unless one of these options says that it does.
    is_asked = arguments.labels is not None or arguments.batch is not None
    if is_asked or holds_a_stack(inputs, declared):
        stack = Stack.of(inputs, declared, arguments.batch)
        inputs = stack.inputs(0)
    imported = import_model(path, inputs, arguments.precision, simulation.config)
    if stack:
        stack.check_outputs({name: kind.shape for name, kind in imported.output_types.items()})
    if holds_one_array(arguments.output) and len(imported.results) > 1:
        raise Error(
            f"-o {arguments.output}: such a file holds one array, and the model "
            f"has {len(imported.results)} outputs; name a .npz file"
        )
    return _Job(simulation, imported, inputs, stack)


def _simulate(job: _Job, title: str, scoring: Scoring | None, default: Config | None = None) -> int:
    simulation, stack, arguments = job.simulation, job.stack, job.simulation.arguments
    config = default or fitting_config(job.imported.graph)
    if stack is None and (arguments.jobs or arguments.scheduler):
        print("weftcore: these inputs are one run; --batch N cuts them into many", file=sys.stderr)
    if stack is None and arguments.scheduler is None:
        subject, record, outputs = _run_here(job, title, config)
    else:
        subject, record, outputs = _run_on_workers(job, title, config)
    results = job.stack_sizes
    if arguments.model is not None:
        results["outputs"] = describe_outputs(outputs)
    if scoring:
        results["accuracy"] = scoring.report(outputs)
    output = file_bytes(arguments.output, outputs, ".npz")
    return simulation.finish(record, subject, output, **results)


def _run_here(job: _Job, title: str, config: Config) -> tuple[Subject, Record, Arrays]:
    with job.simulation.open(config) as device:
        model = device.place(job.imported)
        errors = job.errors_of(model, is_run_here=True)
        job.simulation.announce(title)
        outputs, comparison = device.run_checked(model, job.inputs)
    run = device.finished_run
    subject = Subject(title, run.schedule, job.program_on, errors)
    return subject, checked_record(run, comparison), outputs


def _run_on_workers(job: _Job, title: str, config: Config) -> tuple[Subject, Record, Arrays]:
    arguments = job.simulation.arguments
    if arguments.waves:
        raise Error("--waves records one run on this machine: no stack of inputs, no --scheduler")
    # Only the workers simulate. This device shows that the model compiles.
    with job.simulation.open(config, backend="golden") as device:
        model = device.place(job.imported)
    setup = setup_of(arguments, device.config, backend_of(arguments))
    stack = job.stack or Stack({name: x[None] for name, x in job.inputs.items()}, 1, 1, True)
    check_stack(arguments, setup, stack, model)
    errors = job.errors_of(model, is_run_here=False)
    job.simulation.announce(title, setup.backend)
    record, outputs = run_stack(arguments, setup, stack, model)
    first = record.pop("first_run")
    schedule = Schedule(model.program, model.compiled.layers, first["started"], first["retired"])
    subject = Subject(title, schedule, job.program_on, errors, first)
    return (
        subject,
        record,
        outputs if job.stack else {name: x[0, ...] for name, x in outputs.items()},
    )
