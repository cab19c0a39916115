"""`gpu-check --model`, and the replay of what it saved."""

import argparse
import dataclasses
import json
import secrets
from typing import TYPE_CHECKING

from weftcore.cli.options import chosen_memory
from weftcore.golden.spec.eager.rules import MEASURED
from weftcore.golden.spec.errors import Error
from weftcore.reports.document import FORMAT_VERSION
from weftcore.reports.exit_status import FALLS_SHORT
from weftcore.runtime.backends import choose_backend
from weftcore.sim.progress import Progress
from weftcore.sim.requirements import require
from weftcore.studies.cluster.workers import open_workers
from weftcore.text import aligned, printable, printable_lines
from weftcore.verification.gpu_check.model_capture import ModelCapture
from weftcore.whole_files import write_whole

if TYPE_CHECKING:
    from weftcore.verification.gpu_check.model_comparison import ModelCheck, Verdict

_DEFAULT_PROMPTS = 5


def check_model(arguments: argparse.Namespace, saved: ModelCapture | None) -> int:
    require("torch", "transformers")
    from weftcore.verification.gpu_check.model_comparison import (
        CONFIG,
        ModelCheck,
        function_differences,
    )

    backend, memory = choose_backend(arguments.backend or "golden"), chosen_memory(arguments)
    capture = _captured(arguments) if saved is None else _replayed(arguments, saved)
    print(f"weftcore: {CONFIG} on the {backend} backend, with the rules of {MEASURED}")
    check = ModelCheck(arguments.model or capture.model, capture.dtype, backend, memory)
    verdicts, functions = (
        _verdicts(check, capture, arguments.jobs),
        function_differences(capture.functions),
    )

    _print_table(verdicts)
    print(f"Special functions: {len(functions)} of {len(capture.functions)} differ.")
    numbered = list(enumerate(verdicts, 1))
    differences = [f"prompt {n}, {x.first_difference}" for n, x in numbered if x.first_difference]
    refusals = [f"prompt {n}, of {x.tokens} tokens: {x.refusal}" for n, x in numbered if x.refusal]
    first = next(iter(differences + functions), None)
    if arguments.json is not None:
        report = {
            "format_version": FORMAT_VERSION,
            **{x: getattr(capture, x) for x in ("device", "software", "model", "dtype", "seed")},
            "backend": backend,
            "replayed": saved is not None,
            "matches": first is None and not refusals,
            "first_difference": first,
            "functions_checked": len(capture.functions),
            "functions_differ": len(functions),
            "prompts": list(map(dataclasses.asdict, verdicts)),
        }
        write_whole(arguments.json, f"{json.dumps(report, indent=2)}\n".encode())
    if first is not None:
        print(printable_lines(f"First difference: {first}"))
        return FALLS_SHORT
    if refusals:
        raise Error(refusals[0])
    print("No bit differs.")
    return 0


def _captured(arguments: argparse.Namespace) -> ModelCapture:
    """It is saved at once, since the comparison takes far longer."""
    from weftcore.frontend.pretrained import Tokenizer
    from weftcore.verification.gpu_check import pretrained
    from weftcore.verification.gpu_check.gpu import NoGpu

    try:
        device = pretrained.gpu_name()
    except NoGpu as reason:
        raise Error(f"--model needs a GPU, or a capture to --replay, but {reason}") from None
    model = pretrained.Pretrained(arguments.model, arguments.precision or "bf16")
    seed = secrets.randbits(32) if arguments.seed is None else arguments.seed
    prompts = [Tokenizer(model.name).encode(text, is_chat=False) for text in arguments.prompt]
    prompts += model.random_prompts(arguments.prompts or (0 if prompts else _DEFAULT_PROMPTS), seed)
    print(printable(f"Running {model.name} in {model.dtype} on {device}, with seed {seed}"))
    capture = pretrained.capture_on_gpu(model, prompts, seed)
    print(f"GPU: {capture.software}")
    if arguments.save is not None:
        write_whole(arguments.save, bytes(capture))
    return capture


def _replayed(arguments: argparse.Namespace, capture: ModelCapture) -> ModelCapture:
    from weftcore.verification.gpu_check.pretrained import Pretrained

    what = f"{capture.model} in {capture.dtype} on {capture.device}"
    print(printable(f"Replaying {arguments.replay}: {what}"))
    print(printable(f"GPU: {capture.software}"))
    model = Pretrained(arguments.model or capture.model, capture.dtype)
    if model.weights() != capture.weights:
        raise Error(f"{model.name} has other weights than the model in {arguments.replay} had")
    return capture


def _verdicts(check: "ModelCheck", capture: ModelCapture, jobs: int | None) -> "list[Verdict]":
    from weftcore.verification.gpu_check.model_comparison import compare_prompt

    # The longest start first, so that no worker is left alone with one at the end.
    order = sorted(range(len(capture.prompts)), key=lambda n: -len(capture.prompts[n].tokens))
    found = {}
    with open_workers(None, jobs) as workers, Progress("comparing") as progress:
        for task, verdict in workers.results(
            compare_prompt, check, [capture.prompts[n] for n in order]
        ):
            found[order[task]] = verdict
            progress.update(f"{len(found)} of {len(order)} prompts", len(found) / len(order))
    return [found[number] for number in sorted(found)]


def _print_table(verdicts: "list[Verdict]") -> None:
    rows: list[tuple[str, ...]] = [("Prompt", "Tokens", "Operators", "differ", "Outputs", "differ")]
    for number, x in enumerate(verdicts, 1):
        wrong_outputs = sum(not is_equal for is_equal in x.outputs.values())
        counts = x.operators_checked, x.operators_differ, len(x.outputs), wrong_outputs
        cells = ("refused", "-", "-", "-") if x.refusal else (f"{count:,}" for count in counts)
        rows.append((str(number), str(x.tokens), *cells))
    print(f"\n{aligned(rows)}\n")
