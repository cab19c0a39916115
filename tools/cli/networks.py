"""The work of `weftcore run`."""

import argparse
import sys
from typing import Any, cast

from weftcore.cli.model_inputs import split_name
from weftcore.cli.network_jobs import Job, example_job, model_job
from weftcore.cli.options import flag
from weftcore.cli.pages import Subject
from weftcore.cli.quantized_weights import print_quantized
from weftcore.cli.simulation import setup_of
from weftcore.cli.workers import backend_of, workers_of
from weftcore.compiler.ir.needs import fitting_config
from weftcore.errors import naming
from weftcore.example import digits
from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import describe_outputs
from weftcore.reports.errors import LayerErrors
from weftcore.runtime.run import checked_record
from weftcore.sim.timeline import Schedule
from weftcore.sim.toolchain import missing_tools
from weftcore.studies.data_set.accuracy import Scoring, check_labels, scored_output
from weftcore.studies.data_set.arrays import file_bytes
from weftcore.studies.data_set.labels import read_labels
from weftcore.studies.data_set.runs import Record
from weftcore.studies.data_set.stack import Arrays, Stack
from weftcore.studies.data_set.stack_runs import check_stack, run_split_stack, run_stack

_EXAMPLE = "The built-in example"
# What Amaranth's simulator gets through in about two minutes.
_PYTHON_CONFIG, _PYTHON_DIGITS = "tiny", 8
_OF_A_SIMULATION = (
    "output",
    "waves",
    "backend",
    "labels",
    "baseline",
    "jobs",
    "scheduler",
    "slices",
)


def run_example(arguments: argparse.Namespace) -> int:
    is_slow = backend_of(arguments) == "python"
    count = _PYTHON_DIGITS if is_slow and arguments.digits is None else arguments.digits
    job, labels = example_job(arguments, count)
    small = Config.preset(_PYTHON_CONFIG) if is_slow else None
    title = f"{_EXAMPLE}: a CNN on {len(labels)} held-out handwritten digits"
    return _simulate(job, title, Scoring(digits.OUTPUT, labels, {}), small)


def run_model(arguments: argparse.Namespace) -> int:
    backend_of(arguments)  # Its refusals come before the slow import.
    job, scoring = model_job(arguments), None
    if job.stack and arguments.labels is not None:
        scoring = _scoring(job, job.stack, arguments.labels, arguments.baseline)
    return _simulate(job, arguments.model, scoring)


def _scoring(job: Job, stack: Stack, option: str, baseline: str | None) -> Scoring:
    """`option` is that of --labels, [OUTPUT=]FILE."""
    # A plan has the path and the output types, which are all that scoring reads.
    model = cast(ImportedModel, job.imported)
    types = model.output_types
    parsed = split_name(option, list(types))
    if (name := parsed.unknown_name) is not None:
        raise Error(
            f"--labels {option}: there is no such file, and the model has no output "
            f"{name!r}, only {list(types)}"
        )
    labels = read_labels(parsed.path, stack.samples, stack.arrays)
    with naming(f"--labels {option}"):
        output = scored_output(types, stack.batch, parsed.name)
        check_labels(labels, stack.samples, types[output], stack.batch)
    return Scoring.beside_baseline(output, labels, baseline, model, stack)


def estimate(arguments: argparse.Namespace) -> int:
    for option in _OF_A_SIMULATION:
        if getattr(arguments, option) is not None:
            raise Error(f"--estimate simulates nothing, so it takes no {flag(option)}")
    is_example = arguments.model is None
    job = example_job(arguments, arguments.digits)[0] if is_example else model_job(arguments)
    with job.simulation.open(fitting_config(job.imported.graph), backend="golden") as device:
        model = device.place(job.imported)
        print_quantized(job.imported.graph)
        if job.stack and job.stack.runs > 1:
            print(f"One of the {job.stack.runs:,} runs that these inputs take:")
        estimated = device.estimate(model)
        errors = LayerErrors("An estimate computes no values, and so has no errors.")
        title = arguments.model or _EXAMPLE
        subject = Subject(title, estimated.schedule, job.program_on, lambda: errors)
        results = job.stack_sizes | {"host_nodes": job.host_nodes}
        results |= _rate(job.batch, estimated.seconds)
        return job.simulation.finish_estimate(estimated, subject, **results)


def _simulate(job: Job, title: str, scoring: Scoring | None, default: Config | None = None) -> int:
    simulation, stack, arguments = job.simulation, job.stack, job.simulation.arguments
    config = default or fitting_config(job.imported.graph)
    is_sliced = arguments.slices is not None
    if not is_sliced:
        _check_workers(job)
    if stack is None and (is_sliced or arguments.scheduler is None):
        subject, record, outputs = _run_here(job, title, config)
    elif arguments.waves:
        raise Error("--waves records one run on this machine: no stack of inputs, no --scheduler")
    elif isinstance(job.imported, ImportedModel) and not is_sliced:
        subject, record, outputs = _run_on_workers(job, job.imported, title, config)
    else:
        subject, record, outputs = _run_stack_here(job, title, config)
    results = job.stack_sizes | _rate(stack.samples if stack else job.batch, record["seconds"])
    if arguments.model is not None:
        results["outputs"] = describe_outputs(outputs)
    if scoring:
        results["accuracy"] = scoring.report(outputs)
    output = file_bytes(arguments.output, outputs, ".npz")
    return simulation.finish(record, subject, output, **results)


def _rate(samples: int, seconds: float | None) -> dict[str, Any]:
    return {"inferences_per_second": samples / seconds if seconds else None}


def _check_workers(job: Job) -> None:
    """Without slices, they share the runs of a stack."""
    arguments = job.simulation.arguments
    if job.host_nodes and (arguments.scheduler or arguments.jobs not in (None, 1)):
        raise Error("a model with nodes on the host runs in this process: no --jobs or --scheduler")
    if job.stack is None and (arguments.jobs or arguments.scheduler):
        advice = "--batch N cuts them into many, and --slices N cuts the run"
        print(f"weftcore: these inputs are one run; {advice}", file=sys.stderr)


def _run_here(job: Job, title: str, config: Config) -> tuple[Subject, Record, Arrays]:
    with job.simulation.open(config) as device:
        model = device.place(job.imported)
        errors = job.errors_of(model, is_run_here=True)
        job.simulation.announce(title)
        outputs, comparison = device.run_checked(model, job.inputs)
    run = device.finished_run
    subject = Subject(title, run.schedule, job.program_on, errors)
    return subject, checked_record(run, comparison), outputs


def _run_stack_here(job: Job, title: str, config: Config) -> tuple[Subject, Record, Arrays]:
    assert job.stack is not None
    with job.simulation.open(config) as device:
        model = device.place(job.imported)
        errors = job.errors_of(model, is_run_here=False)
        job.simulation.announce(title)
        record, outputs, schedule = run_split_stack(device, model, job.stack)
    record.pop("differing_run", None)
    subject = Subject(title, schedule, job.program_on, errors, record.pop("first_run"))
    return subject, record, outputs


def _run_on_workers(
    job: Job, imported: ImportedModel, title: str, config: Config
) -> tuple[Subject, Record, Arrays]:
    arguments = job.simulation.arguments
    # Only the workers simulate. This device shows that the model compiles.
    with job.simulation.open(config, backend="golden") as device:
        model = device.place(imported)
    setup = setup_of(arguments, device.config, backend_of(arguments))
    stack = job.stack or Stack({name: x[None] for name, x in job.inputs.items()}, 1, 1, True)
    check_stack(setup, stack, model, is_backend_chosen=arguments.backend is not None)
    errors = job.errors_of(model, is_run_here=False)
    job.simulation.announce(title, setup.backend)

    def note_resumed(runs: int) -> None:
        print(f"weftcore: {runs:,} of {stack.runs:,} runs were done before", file=sys.stderr)

    with workers_of(arguments) as workers:
        record, outputs = run_stack(workers, setup, stack, model, note_resumed)
    if (number := record.pop("differing_run", None)) is not None:
        _repeat_here(job, imported, config, stack.inputs(number))
    first = record.pop("first_run")
    schedule = Schedule(model.program, model.compiled.layers, first["started"], first["retired"])
    subject = Subject(title, schedule, job.program_on, errors, first)
    if job.stack is None:
        outputs = {name: x[0, ...] for name, x in outputs.items()}
    return subject, record, outputs


def _repeat_here(job: Job, imported: ImportedModel, config: Config, inputs: Arrays) -> None:
    """A run that differed on a worker, so that its waveform is on this machine."""
    if backend_of(job.simulation.arguments) == "compiled" and missing_tools():
        return
    with job.simulation.open(config) as device:
        device.run_checked(device.place(imported), inputs)
