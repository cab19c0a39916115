"""Compare a GPU's tensor core, or a whole model on it, with weftcore.

Stress inputs go through the real instructions, and every bit of every result is compared.
Without a GPU, the bundled captures of an H100 are replayed. With --model, eager PyTorch runs a
model on the GPU, and the first operator whose result differs on weftcore is named.

  weftcore gpu-check --count 1e8 --rtl-count 1e7
  weftcore gpu-check --save capture.npz
  weftcore gpu-check --replay capture.npz
  weftcore gpu-check --model distilbert/distilgpt2 --prompt "Once upon a time"
"""

import argparse
import dataclasses
import json
import re
import secrets
from collections.abc import Iterable
from decimal import Decimal
from typing import TYPE_CHECKING

from weftcore.cli.options import add_memory_size, at_least, option_type, refuse_options
from weftcore.golden.spec.errors import Error
from weftcore.reports.exit_status import FALLS_SHORT
from weftcore.text import aligned, printable, printable_lines

if TYPE_CHECKING:
    from weftcore.golden.mma.capture import Capture, Sample
    from weftcore.verification.gpu_check.compare import Comparison

_COMMON_PARTS = re.compile(r"\.mma_async|\.sync\.aligned|\.row\.col|::ordered_metadata")
_DEFAULT_COUNT = 1_000_000
_MOST_ARGUMENTS = 1 << 22
_FOR_A_GPU = ("count", "seed", "save")
_FOR_INSTRUCTIONS = ("count", "rtl_count")
_FOR_A_MODEL = ("prompt", "prompts", "precision", "backend", "memory_size", "jobs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--count", type=_whole, metavar="N", help="dot products on the GPU (default: 1e6)"
    )
    parser.add_argument(
        "--rtl-count", type=_whole, metavar="N", help="of them, also on the RTL (default: all)"
    )
    parser.add_argument("--seed", type=_whole, metavar="N", help="for the inputs (default: fresh)")
    parser.add_argument("--save", metavar="FILE", help="keep the inputs and the GPU's results")
    parser.add_argument("--replay", metavar="FILE", help="use a saved capture in place of a GPU")
    parser.add_argument("--json", metavar="FILE", help="the report")

    group = parser.add_argument_group("a whole model")
    add = group.add_argument
    add("--model", metavar="NAME", help="on the Hugging Face hub, or a folder; it must take tokens")
    add("--prompt", action="append", default=[], metavar="TEXT", help="once for each prompt")
    add(
        "--prompts",
        type=at_least(1),
        metavar="N",
        help="prompts of 8 to 128 random tokens (default: 5, or none with --prompt)",
    )
    add(
        "--precision",
        choices=["bf16", "fp16"],
        type=str.lower,
        help="the type in which the model is loaded (default: bf16)",
    )
    add("--backend", metavar="NAME", help="golden, compiled or python (default: golden)")
    add_memory_size(group)
    add(
        "--jobs", type=at_least(1), metavar="N", help="local processes (default: one for each core)"
    )


def run(arguments: argparse.Namespace) -> int:
    from weftcore.cli.gpu_check_model import check_model
    from weftcore.cli.output_files import check_outputs
    from weftcore.frontend.pretrained import folder_files
    from weftcore.golden.mma.capture import Capture
    from weftcore.verification.gpu_check.model_capture import load_any

    inputs = [arguments.replay, *folder_files(arguments.model or "")]
    check_outputs({"--save": arguments.save, "--json": arguments.json}, inputs)
    saved = None
    if arguments.replay is not None:
        message = "{} is for a run on a GPU, so it does not go with --replay"
        refuse_options(arguments, (*_FOR_A_GPU, "prompt", "prompts", "precision"), message)
        saved = load_any(arguments.replay)
    if isinstance(saved, Capture) or (saved is None and arguments.model is None):
        refuse_options(arguments, ["model"], f"{arguments.replay} holds instructions, not a model")
        refuse_options(arguments, _FOR_A_MODEL, "{} is for the check of a model: give --model")
        return _check_instructions(arguments, saved)
    refuse_options(arguments, _FOR_INSTRUCTIONS, "{} is for instructions, not for a model")
    return check_model(arguments, saved)


def _check_instructions(arguments: argparse.Namespace, saved: "Capture | None") -> int:
    from weftcore.sim import toolchain
    from weftcore.sim.progress import Progress
    from weftcore.verification.gpu_check.compare import Comparison
    from weftcore.verification.gpu_check.dot_unit import CompiledDotUnit
    from weftcore.whole_files import write_whole

    missing = toolchain.missing_tools()
    if missing and arguments.rtl_count:
        raise Error(f"--rtl-count needs the compiled RTL: {missing}")
    capture, samples, count, rtl_eligible = _source(arguments, saved)

    comparison = Comparison(capture.gpu)
    if missing and arguments.rtl_count is None:
        print(f"The RTL is not checked: {missing}")
    elif arguments.rtl_count != 0:
        comparison.rtl = CompiledDotUnit(capture.gpu)
        comparison.rtl_share = min(1, (arguments.rtl_count or count) / max(rtl_eligible, 1))
    with Progress("comparing") as progress:
        for sample in samples:
            comparison.add(sample)
            if arguments.save is not None:
                capture.samples.append(sample)
            progress.update(sample.instruction, comparison.total.golden_checked / count)
    for function in capture.functions:
        comparison.add_function(function)

    _print_table(comparison)
    if comparison.first_difference is None:
        print("No bit differs.")
    else:
        print(printable_lines(f"First difference: {comparison.first_difference}"))
    if arguments.save is not None:
        write_whole(arguments.save, bytes(capture))
    if arguments.json is not None:
        write_whole(arguments.json, _report(capture, comparison, not isinstance(samples, list)))
    return 0 if comparison.first_difference is None else FALLS_SHORT


def _source(
    arguments: argparse.Namespace, saved: "Capture | None"
) -> "tuple[Capture, Iterable[Sample], int, float]":
    """The capture, its samples, their dot products, and those of them that the RTL can run."""
    from weftcore.golden.mma.capture import BUNDLED, Capture
    from weftcore.verification.gpu_check.gpu import NoGpu, RealGpu

    if arguments.count == 0:
        raise Error("--count must be at least 1")
    if saved is not None:
        capture, origin = saved, f"Replaying {arguments.replay}"
    else:
        try:
            gpu = RealGpu()
        except NoGpu as reason:
            refuse_options(arguments, _FOR_A_GPU, f"{{}} needs a GPU, but {reason}")
            capture, origin = Capture.load(BUNDLED), f"No GPU: {reason}. Replaying bundled captures"
        else:
            seed = secrets.randbits(32) if arguments.seed is None else arguments.seed
            count = arguments.count or _DEFAULT_COUNT
            print(f"Running on {gpu.name}, against the {gpu.profile} profile, with seed {seed}")
            native = sum(not x.via_fp16 for x in gpu.instructions) / len(gpu.instructions)
            capture = Capture(gpu.name, gpu.profile, seed)
            capture.functions = gpu.functions(min(count // 10 + 1, _MOST_ARGUMENTS), seed)
            return capture, gpu.samples(count, seed), count, count * native
    print(printable(f"{origin} from {capture.device}, against the {capture.gpu} profile"))
    count = sum(sample.d.size for sample in capture.samples)
    native = sum(sample.d.size for sample in capture.samples if not sample.via_fp16)
    return capture, capture.samples, count, native


def _print_table(comparison: "Comparison") -> None:
    rows = [("Instruction", "Golden", "differ", "RTL", "differ")]
    tallies = {**comparison.tallies, "Total": comparison.total, **comparison.functions}
    for name, tally in tallies.items():
        golden = f"{tally.golden_checked:,}", f"{tally.golden_differ:,}"
        rtl = (f"{tally.rtl_checked:,}", f"{tally.rtl_differ:,}") if tally.rtl_checked else "--"
        rows.append((_COMMON_PARTS.sub("", name), *golden, rtl[0], rtl[1]))
    print(f"\n{aligned(rows)}\n")


def _report(capture: "Capture", comparison: "Comparison", is_live: bool) -> bytes:
    from weftcore.reports.document import FORMAT_VERSION

    report = {
        "format_version": FORMAT_VERSION,
        "device": capture.device,
        "gpu": capture.gpu.name,
        "seed": capture.seed,
        "replayed": not is_live,
        "matches": comparison.first_difference is None,
        "first_difference": comparison.first_difference,
        **dataclasses.asdict(comparison.total),
        "instructions": {name: dataclasses.asdict(x) for name, x in comparison.tallies.items()},
        "functions": {name: dataclasses.asdict(x) for name, x in comparison.functions.items()},
    }
    return f"{json.dumps(report, indent=2, ensure_ascii=False)}\n".encode()


def _whole(text: str) -> int:
    """1000000, 1_000_000 or 1e6."""
    expected = "a whole number such as 5000 or 1e6"
    return int(option_type(expected, lambda n: 0 <= n < 2**63 and n == int(n), Decimal)(text))
