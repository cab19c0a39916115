"""A stack of inputs through a model. Workers share it in pieces, which are saved.

A model that has nodes on the host runs in this process.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from weftcore.compiler.ir.needs import quantized_formats
from weftcore.errors import naming
from weftcore.frontend.boundary import ImportedModel
from weftcore.golden.spec.errors import Error
from weftcore.runtime.backends import LONGEST_UNASKED_PYTHON_SECONDS, choose_backend
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.split_model import SplitModel
from weftcore.sim.build_cache import cache_limit, evict, in_use, unfinished_folder
from weftcore.sim.progress import Progress
from weftcore.sim.python import python_seconds
from weftcore.sim.timeline import Schedule
from weftcore.sim.toolchain import missing_tools
from weftcore.sim.workload import least_cycles
from weftcore.studies.cluster.workers import Workers
from weftcore.studies.data_set.arrays import npz_bytes, read_arrays
from weftcore.studies.data_set.runs import (
    DeviceSetup,
    Record,
    joined_record,
    numbered_record,
    pieces,
    run_piece,
)
from weftcore.studies.data_set.saved_work import SavedWork, arrays_digest, model_digest, work_key
from weftcore.studies.data_set.stack import Arrays, Stack

_Piece = tuple[Record, list[Arrays]]


def check_stack(
    setup: DeviceSetup, stack: Stack, model: CompiledModel, is_backend_chosen: bool
) -> None:
    """Every sample is looked at before the first is simulated."""
    for run in range(stack.runs):
        with naming(f"in the batch from sample {run * stack.batch}"):
            model.imported.prepare(stack.inputs(run))
    if setup.backend == "python" and not is_backend_chosen:
        cycles = stack.runs * least_cycles(model.program.commands, setup.config, setup.memory)
        if (seconds := python_seconds(setup.config, cycles)) > LONGEST_UNASKED_PYTHON_SECONDS:
            raise Error(
                f"these {stack.runs:,} runs would take about {seconds / 60:,.0f} minutes in "
                f"Amaranth's simulator: {missing_tools()}. --backend python runs them there anyway"
            )


def run_stack(
    workers: Workers,
    setup: DeviceSetup,
    stack: Stack,
    model: CompiledModel,
    on_resume: Callable[[int], None],
) -> tuple[Record, Arrays]:
    """The sum of all runs' records, and the outputs of all samples.

    `on_resume` is told how many runs were done before, if any were.
    """
    imported, layers = model.imported, model.compiled.layers
    spans = pieces(stack.runs, sum(layer.macs for layer in layers))
    causes = (
        model_digest(imported.path),
        arrays_digest(stack.arrays),
        stack.batch,
        imported.match_gpu,
    )
    key = work_key(*causes, imported.precision, *quantized_formats(imported.graph), setup.to_dict())
    saved = SavedWork(unfinished_folder() / key, ".npz")
    done = [saved.load(str(span.start), lambda path: _parse(path, imported)) for span in spans]
    missing = [number for number, piece in enumerate(done) if piece is None]
    if resumed := sum(len(span) for span, piece in zip(spans, done, strict=True) if piece):
        on_resume(resumed)

    tasks = [{run: stack.inputs(run) for run in spans[number]} for number in missing]
    if len(spans) > 1:
        saved.make_folder()
    with in_use(saved.folder), Progress(f"{stack.runs:,} runs") as progress:
        evict(cache_limit())
        workers.require(choose_backend, setup.backend)
        for count, (task, piece) in enumerate(workers.results(run_piece, (setup, imported), tasks)):
            done[missing[task]] = piece
            if len(spans) > 1:
                saved.save(str(spans[missing[task]].start), _piece_bytes(piece))
            progress.update("", (count + 1) / len(tasks))
    shutil.rmtree(saved.folder, ignore_errors=True)

    runs = [outputs for _, piece in done for outputs in piece]
    outputs = {name: stack.joined([run[name] for run in runs]) for name in imported.results}
    return joined_record([record for record, _ in done]), outputs


def _piece_bytes(piece: _Piece) -> bytes:
    record, runs = piece
    outputs = {str(n): np.stack([run[name] for run in runs]) for n, name in enumerate(runs[0])}
    return npz_bytes({"record": np.frombuffer(json.dumps(record).encode(), np.uint8), **outputs})


def _parse(path: Path, imported: ImportedModel) -> _Piece:
    arrays = read_arrays(path)
    # The file keeps only the bits of a type such as bfloat16.
    outputs = {
        name: arrays[str(n)].view(result.dtype)
        for n, (name, result) in enumerate(imported.results.items())
    }
    runs = [{name: x[run, ...] for name, x in outputs.items()} for run in range(len(arrays["0"]))]
    return json.loads(arrays["record"].tobytes()), runs


def run_split_stack(
    device: ModelDevice, model: CompiledModel | SplitModel, stack: Stack
) -> tuple[Record, Arrays, Schedule]:
    """The sum of all runs' records, the outputs of all samples, and the first run's schedule."""
    records, outputs, schedules = [], list[Arrays](), []
    with Progress(f"{stack.runs:,} runs") as progress:
        for number in range(stack.runs):
            with naming(f"in the batch from sample {number * stack.batch}"):
                found, comparison = device.run_checked(model, stack.inputs(number))
                _check_shapes(found, outputs[0] if outputs else found)
            records.append(numbered_record(device.finished_run, comparison, number))
            outputs.append(found)
            schedules = schedules or [device.finished_run.schedule]
            progress.update("", (number + 1) / stack.runs)
    joined = {name: stack.joined([run[name] for run in outputs]) for name in model.output_names}
    return joined_record(records), joined, schedules[0]


def _check_shapes(found: Arrays, first: Arrays) -> None:
    for name, array in found.items():
        if array.shape != first[name].shape:
            raise Error(
                f"the output {name!r} is {list(array.shape)}, and {list(first[name].shape)} in "
                "the first batch. Outputs of different shapes cannot be stacked: run each alone"
            )
