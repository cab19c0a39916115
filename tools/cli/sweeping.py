"""The work of `weftcore sweep`: its options, its progress, its files and its exit status."""

import argparse
import os
import sys
from pathlib import Path

from weftcore.cli.generating import DecoderJob
from weftcore.cli.images import ImageOptions
from weftcore.cli.model_inputs import given_inputs, parse_inputs, placeholders
from weftcore.cli.options import (
    by_flag,
    chosen_config,
    decoder_preset,
    flag,
    refuse_options,
    refuse_quantizing_the_example,
)
from weftcore.cli.output_files import check_outputs
from weftcore.cli.quantized_weights import print_quantized
from weftcore.cli.simulation import setup_of
from weftcore.cli.workers import backend_of, workers_of
from weftcore.example import digits
from weftcore.frontend.pretrained import folder_files
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import Report, json_bytes
from weftcore.reports.exit_status import report_difference
from weftcore.reports.sweep import csv_bytes, point_name, print_sweep
from weftcore.runtime.sources import declared_inputs, source_files
from weftcore.sim.requirements import how_to_install, is_installed
from weftcore.sim.toolchain import missing_tools
from weftcore.studies.data_set.saved_work import SavedWork
from weftcore.studies.data_set.stack import Arrays, Stack, holds_a_stack
from weftcore.studies.sweep.document import read_sweep
from weftcore.studies.sweep.engine import Point, Sweep, filled
from weftcore.studies.sweep.measure import ESTIMATE
from weftcore.studies.sweep.space import MEMORY_KEYS, Values, parse_points
from weftcore.text import counted, printable
from weftcore.whole_files import write_together

_DEFAULT_FOLDER = "sweep"
_EXAMPLE_DIGITS = 16
_MODEL_SUFFIXES = (".onnx", ".pt2")
# A sweep, and the files that it reads.
_Plan = tuple[Sweep, list[str]]

_NAMES = {"json": "sweep.json", "csv": "sweep.csv", "plot": "sweep.svg"}
_PLOT_FORMS = ("svg", "png", "pdf")
_NEEDS_MATPLOTLIB = f"the plot needs matplotlib: {how_to_install('matplotlib')}"


def run_sweep(arguments: argparse.Namespace) -> int:
    space, folder = parse_points(arguments.vary), arguments.output or _DEFAULT_FOLDER
    backend, files = _backend(arguments, space[0]), _files(arguments, folder)
    if arguments.latency is not None and "memory" in space[0]:
        # Otherwise each memory would bring its default latency.
        space = [values | {"latency": arguments.latency} for values in space]
    name = arguments.model or digits.MODEL.name
    plan = _plan_token if _is_decoder(arguments) else _plan_run
    sweep, read = plan(arguments, space, backend)
    read += [values["memory"] for values in space if "memory" in values]
    saved = SavedWork(Path(folder, "points"), ".json")
    check_outputs(
        files, [*read, arguments.config, arguments.memory, arguments.energy], saved.folder
    )
    saved.make_folder()

    count = counted(len(sweep.points), "point")
    print(printable(f"{name}: {count} around {sweep.base.config}, backend {backend}"))
    print_quantized(sweep.imported.graph)
    with workers_of(arguments) as workers:
        sweep.measure(workers, saved, arguments.synth, _PrintedProgress())
    _write(sweep.report(name, arguments.synth), files)
    return _exit_status(sweep.points)


def _is_decoder(arguments: argparse.Namespace) -> bool:
    """A folder or a name on the hub is one, and so is a file that is given a position."""
    if (model := arguments.model) is None:
        return False
    if arguments.position is not None or arguments.context:
        return True
    return not os.path.isfile(model) and Path(model).suffix.lower() not in _MODEL_SUFFIXES


def _plan_run(arguments: argparse.Namespace, space: list[Values], backend: str) -> _Plan:
    refuse_options(arguments, ("context", "position"), "{} is for a language model")
    (path, inputs, read), config = _model_and_inputs(arguments), chosen_config(arguments)
    setup, is_open = setup_of(arguments, config or Config(), backend), config is None
    options = {"weights": arguments.weights, "fits_config": is_open}
    return Sweep.plan(path, inputs, space, setup, arguments.precision, **options), read


def _plan_token(arguments: argparse.Namespace, space: list[Values], backend: str) -> _Plan:
    options = ("input", "format", *vars(ImageOptions()), "batch")
    refuse_options(arguments, options, "a language model's token takes no {}")
    config = chosen_config(arguments) or Config.preset(decoder_preset(arguments))
    setup = setup_of(arguments, config, backend)
    job = DecoderJob.of(arguments, setup.config)
    position, step = job.position, job.decoder.import_step(job.settings)
    print(f"Each point runs the token at position {position:,}, with random values in the cache")
    return Sweep.of_token(step, position, space, setup), folder_files(arguments.model)


class _PrintedProgress:
    def begin(self, stage: str, to_do: int, done_before: int) -> None:
        print(f"{stage.capitalize()}: {to_do:,} to do, {done_before:,} done before", flush=True)

    def finish(self, point: Point, count: int, to_do: int) -> None:
        outcome = f"{point_name(point.values)}: {point.result['status']}"
        print(f"[{count}/{to_do}] {outcome}", file=sys.stderr, flush=True)


def _backend(arguments: argparse.Namespace, point: Values) -> str:
    backend = backend_of(arguments)
    if "preset" in point and arguments.config is not None:
        raise Error("--vary preset replaces the whole configuration, so it takes no --config")
    for key in point.keys() & MEMORY_KEYS.keys():
        if getattr(arguments, key) is not None:
            raise Error(f"{key} is given both by --{key} and by --vary")
    if arguments.estimate:
        if arguments.backend:
            raise Error("--estimate simulates nothing, so it takes no backend")
        return ESTIMATE
    if backend == "golden":
        raise Error("the golden backend has no cycles to compare: use the RTL, or --estimate")
    if backend == "python" and arguments.backend is None:
        raise Error(f"a sweep on the RTL needs Verilator: {missing_tools()}. --estimate needs none")
    return backend


def _model_and_inputs(arguments: argparse.Namespace) -> tuple[str, Arrays, list[str]]:
    """Also the files that they come from."""
    if not arguments.input:
        options = ("format", *vars(ImageOptions()), "batch")
        refuse_options(arguments, options, "{} is for the files of --input, and there are none")
    if arguments.model is None:
        if arguments.input:
            raise Error("--input needs a model: weftcore sweep MODEL.onnx --input FILE")
        refuse_quantizing_the_example(arguments)
        return str(digits.MODEL), digits.held_out(_EXAMPLE_DIGITS)[0], []
    declared = declared_inputs(arguments.model)
    options = parse_inputs(arguments.input, declared)
    if options:
        inputs = given_inputs(arguments, declared)
        if arguments.batch is not None or holds_a_stack(inputs, declared):
            inputs = Stack.of(inputs, declared, arguments.batch).inputs(0)
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in inputs.items())
        print(printable(f"Each point runs on {shapes}"))
    else:
        inputs = {name: filled(zeros) for name, zeros in placeholders(declared).items()}
    return arguments.model, inputs, [*source_files(arguments.model), *(o.path for o in options)]


def _exit_status(points: list[Point]) -> int:
    def first(status: str) -> str | None:
        found = (point for point in points if point.result["status"] == status)
        return next((f"{point_name(p.values)}: {p.result['reason']}" for p in found), None)

    if difference := first("differs"):
        return report_difference(difference)
    if failure := first("failed"):
        raise Error(f"not all points ran, and a repeated command tries those again. {failure}")
    return 0


def show_sweep(arguments: argparse.Namespace) -> int:
    usual = {"show": arguments.show, "command": "sweep"}
    for option, value in vars(arguments).items():
        if value and option not in _NAMES and value != usual.get(option):
            name = "model" if option == "model" else flag(option)
            raise Error(f"--show takes only --csv, --json and --plot, and no {name}")
    files = _files(arguments, None)
    check_outputs(files, [arguments.show])
    _write(read_sweep(arguments.show), files)
    return 0


def _files(arguments: argparse.Namespace, folder: str | None) -> dict[str, str]:
    """By option: the paths that were given, and with a `folder` the others in it."""
    if arguments.plot is not None and not is_installed("matplotlib"):
        raise Error(_NEEDS_MATPLOTLIB)
    if arguments.plot is not None and _form(arguments.plot) not in _PLOT_FORMS:
        raise Error(f"--plot {arguments.plot}: the name must end in .svg, .png or .pdf")
    usual = {flag(kind): os.path.join(folder, name) for kind, name in _NAMES.items() if folder}
    return usual | {k: path for k, path in by_flag(arguments, _NAMES).items() if path is not None}


def _write(sweep: Report, files: dict[str, str]) -> None:
    """Prints the table too."""
    written: dict[str, bytes] = {}
    for option, path in files.items():
        if option != "--plot":
            written[path] = json_bytes(sweep) if option == "--json" else csv_bytes(sweep)
        elif is_installed("matplotlib"):
            from weftcore.reports.sweep_plot import plot_bytes

            written[path] = plot_bytes(sweep, _form(path))
        else:
            print(f"weftcore: {_NEEDS_MATPLOTLIB}, and repeat the command", file=sys.stderr)
    write_together(written)
    print_sweep(sweep)
    if written:
        print(printable(f"Wrote {', '.join(written)}"))


def _form(path: str) -> str:
    return Path(path).suffix.lower().removeprefix(".")
