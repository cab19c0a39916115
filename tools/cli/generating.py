"""The work of `weftcore generate`."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from weftcore.cli.options import chosen_memory, refuse_options
from weftcore.cli.output_files import write_json
from weftcore.cli.simulation import Simulation
from weftcore.cli.workers import backend_of
from weftcore.compiler.ir import Array
from weftcore.frontend.decoder import (
    DEFAULT_CONTEXT,
    DEFAULT_NEW_TOKENS,
    Decoder,
    Settings,
    weight_and_cache_bytes,
)
from weftcore.frontend.pretrained import Tokenizer, folder_files, is_onnx, load_decoder
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.memory_sizes import LARGEST_MEMORY_BYTES
from weftcore.reports.document import Report, make_report
from weftcore.reports.exit_status import report_difference
from weftcore.reports.generation import TextPrinter, print_generation
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.run import Run, checked_record
from weftcore.sim.progress import silenced
from weftcore.sim.requirements import require


class _DifferenceError(Exception):
    """It ends the generation: later tokens would follow from a wrong one."""


@dataclass(frozen=True)
class DecoderJob:
    """A decoder as the options ask for it."""

    arguments: argparse.Namespace
    decoder: Decoder
    settings: Settings

    @classmethod
    def of(cls, arguments: argparse.Namespace, config: Config | None) -> "DecoderJob":
        assert config is not None
        if not is_onnx(arguments.model):
            require("torch", "transformers")
        context = arguments.context or max(DEFAULT_CONTEXT, (arguments.position or 0) + 1)
        options = arguments.weights, getattr(arguments, "match_gpu", False), arguments.precision
        decoder = load_decoder(arguments.model)
        return cls(arguments, decoder, Settings.of(decoder, config, context, *options))

    @property
    def new_tokens(self) -> int:
        return self.arguments.tokens or DEFAULT_NEW_TOKENS

    @property
    def position(self) -> int:
        """Of the token to estimate. By default the last, which costs the most."""
        given, context = self.arguments.position, self.settings.context
        if given is not None and given >= context:
            beyond = self.decoder.context_text(context)
            raise Error(f"--position counts from 0, so {given:,} is beyond {beyond}")
        return context - 1 if given is None else given

    def tokenizer(self) -> Tokenizer:
        require("transformers")
        return Tokenizer(self.arguments.model)

    def prompt_ids(self, tokenizer: Tokenizer, new_tokens: int) -> Array:
        ids = tokenizer.encode(self.arguments.prompt, is_chat=not self.arguments.raw)
        return self.decoder.checked_prompt(ids, new_tokens, self.settings.context)

    def record(self, run: Report, model: CompiledModel, position: int | None) -> Report:
        """A run's record with the share of the bus. The prompt has no `position`."""
        needed, cycles = weight_and_cache_bytes(model.compiled.graph, position), run["cycles"]
        share = cycles and needed / (cycles * self.settings.config.bus_bytes)
        part, seconds = chosen_memory(self.arguments).part, run["seconds"]
        return run | {
            "position": position,
            "weight_and_cache_bytes": needed,
            "bus_share": share,
            "dram_share": part and seconds and needed / (seconds * part.peak_bytes_per_second),
            "tokens_per_second": seconds and (1 / seconds if position is not None else None),
        }

    def finish(self, backend: str, ids: Iterable[int], **results: Any) -> None:
        report = make_report(
            model=self.arguments.model,
            config=self.settings.config.to_dict(),
            backend=backend,
            context=self.settings.context,
            precision=self.settings.precision_name,
            cache_format=self.settings.format.name,
            weights=self.arguments.weights,
            match_gpu=self.settings.match_gpu,
            prompt_ids=list(map(int, ids)),
            **results,
        )
        write_json(self.arguments.json, report)
        print_generation(report)


def generate(arguments: argparse.Namespace) -> int:
    if arguments.prompt is None:
        raise Error("there is no text to continue: give --prompt TEXT, or --estimate")
    refuse_options(arguments, ["position"], "{} is for --estimate: a run starts after its prompt")
    if arguments.slices is None:
        refuse_options(arguments, ["jobs", "scheduler"], "{} needs --slices: tokens come in turn")
    backend_of(arguments)  # Its refusals come before the slow import.
    simulation = Simulation(arguments, folder_files(arguments.model))
    job = DecoderJob.of(arguments, simulation.config)
    tokenizer = job.tokenizer()
    ids, printer = job.prompt_ids(tokenizer, job.new_tokens), TextPrinter()
    tokens, records = list[int](), list[Report]()

    def run(model: CompiledModel, inputs: dict[str, Array]) -> tuple[dict[str, Array], Run]:
        with silenced(bool(tokens)):
            outputs, comparison = device.run_checked(model, inputs)
        position = len(ids) + len(records) - 1 if records else None
        record = checked_record(device.finished_run, comparison)
        records.append(job.record(record, model, position))
        if not comparison.matches:
            raise _DifferenceError(comparison.difference)
        return outputs, device.finished_run

    difference, diagnosis, results = None, None, {}
    with simulation.open(job.settings.config) as device:
        compiled = device.place_decoder(job.decoder, job.settings, len(ids), job.new_tokens > 1)
        simulation.announce(arguments.model)
        print()
        try:
            for token, _, _ in compiled.generate(ids, job.new_tokens, run):
                tokens.append(token)
                if token in job.decoder.end_ids | tokenizer.end_ids:
                    break
                printer.show(tokenizer.continuation(ids, tokens))
        except _DifferenceError as error:
            difference = str(error)
            if device.backend != "golden":
                diagnosis = device.diagnose()
                results["diagnosis"] = diagnosis.to_dict()
        finally:
            printer.finish()
    results |= {"tokens": tokens, "text": printer.text, "matches_golden": difference is None}
    job.finish(device.backend, ids, runs=records, **results)
    return report_difference(difference, diagnosis)


def estimate(arguments: argparse.Namespace) -> int:
    """Of the prompt and the token after it, if there is one, and of a token at `--position`."""
    simulated = "backend", "jobs", "scheduler", "slices"
    refuse_options(arguments, simulated, "--estimate simulates nothing, so it takes no {}")
    # The size changes no cycle, and a cache that nothing touches costs the host nothing.
    arguments.memory_size = arguments.memory_size or LARGEST_MEMORY_BYTES
    simulation = Simulation(arguments, folder_files(arguments.model))
    job = DecoderJob.of(arguments, simulation.config)
    context, ids = job.settings.context, []
    positions = {job.position}
    if arguments.prompt is not None:
        ids = job.prompt_ids(job.tokenizer(), arguments.tokens or 1)
        positions.add(min(len(ids), context - 1))
    with simulation.open(job.settings.config, backend="golden") as device:
        compiled = device.place_decoder(job.decoder, job.settings, len(ids), has_steps=True)
        runs = [(compiled.prompt, None), *((compiled.step, own) for own in sorted(positions))]
        records = []
        for model, position in runs:
            if model is not None:
                work = {"host_work": [*model.imported.host_work, *model.compiled.host_work]}
                record = device.estimate_at(model, position).to_dict() | work
                records.append(job.record(record, model, position))
    job.finish("estimate", ids, runs=records)
    return 0
