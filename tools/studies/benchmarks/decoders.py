"""SmolLM2-135M on `llm` or `blackwell_mx`: a token, a prompt, and what the number formats cost."""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from weftcore import golden
from weftcore.compiler.ir import Graph
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.ops.matmul import MatMul
from weftcore.compiler.passes.roundings import keep_wide
from weftcore.frontend.decoder import IDS, LOGITS, Decoder, Settings, weight_and_cache_bytes
from weftcore.frontend.pretrained import Tokenizer, load_decoder
from weftcore.golden.spec.config import Config
from weftcore.reports.errors import relative_error
from weftcore.runtime.generation import step_inputs
from weftcore.runtime.model import CompiledModel
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.run import Run
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.requirements import require
from weftcore.studies.benchmarks.dram import MOST_ESTIMATE_ERROR
from weftcore.studies.benchmarks.figure import Figure, accounts
from weftcore.studies.benchmarks.networks import estimate_error
from weftcore.studies.benchmarks.operators import utilization
from weftcore.studies.benchmarks.workloads import checked, cycles_of, random

_MODEL, _PRESET = "HuggingFaceTB/SmolLM2-135M-Instruct", "llm"
_TOKENS, _LATE = 128, 2000
# From the last paragraph of Darwin's "On the Origin of Species" (1859), in the public domain.
_TEXT = (
    "It is interesting to contemplate an entangled bank, clothed with many plants of many kinds, "
    "with birds singing on the bushes, with various insects flitting about, and with worms "
    "crawling through the damp earth, and to reflect that these elaborately constructed forms, so "
    "different from each other, and dependent on each other in so complex a manner, have all been "
    "produced by laws acting around us. There is grandeur in this view of life, with its several "
    "powers, having been originally breathed into a few forms or into one; and that, whilst this "
    "planet has gone cycling on according to the fixed law of gravity, from so simple a beginning "
    "endless forms most beautiful and most wonderful have been, and are being, evolved."
)


class _Formats(NamedTuple):
    weights: str | None = None
    precision: str | None = None
    preset: str = _PRESET


_COMPARED = {
    name: _Formats(weights, precision, "blackwell_mx")
    for name, weights, precision in (
        ("BF16", None, None),
        ("FP8 (E4M3)", None, "e4m3"),
        ("MXFP8", None, "mxfp8"),
        ("INT4", "int4", None),
        ("MXFP4", None, "mxfp4"),
        ("NVFP4", None, "nvfp4"),
    )
}
_BF16, _INT4 = _Formats(), _Formats("int4")


class _Step(NamedTuple):
    run: Run
    estimated_cycles: int
    needed_bytes: int


@cache
def smollm2() -> Decoder:
    require("torch", "transformers")
    return load_decoder(_MODEL)


def token_int4() -> Iterator[Figure]:
    step = _step(_INT4, _TOKENS)
    yield from _token_figures("INT4", step, 0.94)
    ratio = step.run.bytes_read / step.needed_bytes
    yield Figure("  all bytes read, over those", ratio, "×", 1.05, is_limit=True)


def token_on_ddr3() -> Iterator[Figure]:
    """At this clock the bus is twice as fast as the DRAM."""
    memory = MemoryModel.dram("ddr3-1600", clock_mhz=400)
    run, estimated_cycles, needed = _step(_INT4, _TOKENS, memory=memory)
    assert memory.part is not None
    assert run.seconds is not None
    share = needed / (run.seconds * memory.part.peak_bytes_per_second)
    label = f"SmolLM2 in INT4 at {_TOKENS}, at 400 MHz: weights and cache, of DDR3-1600's peak"
    details = accounts(run) | {"weight_and_cache_bytes": needed}
    yield Figure(label, share, target=0.92, details=details)
    yield estimate_error(run, estimated_cycles, MOST_ESTIMATE_ERROR)


def token_bf16() -> Iterator[Figure]:
    yield from _token_figures("BF16", _step(_BF16, _TOKENS), 0.96)


def late_token() -> Iterator[Figure]:
    early, late = _step(_INT4, _TOKENS), _step(_INT4, _LATE)
    beats = (late.needed_bytes - early.needed_bytes) / late.run.config.bus_bytes
    share = beats / (cycles_of(late.run) - cycles_of(early.run))
    label = f"SmolLM2 in INT4 at {_LATE:,}, with a random cache: the extra cache's share of the bus"
    yield Figure(f"{label} in the extra cycles", share, target=0.85, details=accounts(late.run))


def prompt() -> Iterator[Figure]:
    yield utilization(f"SmolLM2 in BF16, a prompt of {_TOKENS}", _prompt(), 0.90)


def matched_token() -> Iterator[Figure]:
    plain, matched = _step(_BF16, _TOKENS), _step(_BF16, _TOKENS, match_gpu=True)
    yield _cost_of_matching(f"a token at {_TOKENS}", plain.run, matched.run, 0.05)


def matched_prompt() -> Iterator[Figure]:
    yield _cost_of_matching(f"a prompt of {_TOKENS}", _prompt(), _prompt(match_gpu=True), 0.25)


def golden_token() -> Iterator[Figure]:
    """The first token also checks the program, which later ones need not. Tokens and products take
    turns, and the quickest of each counts, since other work on the machine only slows them.
    """
    for name, own_formats in (("BF16", _BF16), ("INT4", _INT4)):
        with ModelDevice(_PRESET, "golden") as device:
            step, inputs = _placed_step(device, own_formats, _TOKENS)
            tokens, references = [], []
            for position, token in enumerate(_ids()[0, :4], _TOKENS):
                start = time.process_time()
                device.run(step, inputs | step_inputs(int(token), position))
                tokens.append(time.process_time() - start)
                references.append(_seconds_of_products(step.imported.graph))
        seconds, products = (tokens[0], min(tokens[1:])), min(references)
        labels = (
            f"SmolLM2 in {name} on the golden backend, over its products in wc.golden: first token",
            "  each later token",
        )
        for label, own, target in zip(labels, seconds, (None, 3), strict=True):
            details = {"seconds": round(own, 2), "seconds_of_products": round(products, 2)}
            yield Figure(label, own / products, "×", target, is_limit=True, details=details)


def accuracy() -> Iterator[Figure]:
    """By the golden operators, which every run of the device must equal."""
    smollm2()
    import torch

    def in_pytorch(dtype: torch.dtype) -> Any:
        with torch.no_grad():
            return _module(dtype)(torch.tensor(_ids())).logits[0].float().numpy()

    exact, bf16 = in_pytorch(torch.float32), _all_logits(_BF16)
    ours, theirs = (relative_error(x, exact) for x in (bf16, in_pytorch(torch.bfloat16)))
    label = f"SmolLM2's BF16 logits, off FP32's by {ours:.2%}, over PyTorch's own {theirs:.2%}"
    yield Figure(label, ours / theirs, "×", 1, is_limit=True)
    logits = {"fp32": exact, "bf16": bf16, "int4": _all_logits(_INT4)}
    found = {name: _perplexity(own) for name, own in logits.items()}
    label = f"Perplexity in INT4, {found['int4']:.2f}, over that in BF16, {found['bf16']:.2f}"
    yield Figure(label, found["int4"] / found["bf16"], "×", details=found)


def formats() -> Iterator[Figure]:
    """The perplexity by the golden operators, and the token at position 128 on the RTL."""
    base = 0.0
    for name, own in _COMPARED.items():
        perplexity = _perplexity(_all_logits(own))
        base = base or perplexity
        label = f"SmolLM2 in {name} on {own.preset}: perplexity {perplexity:.2f}, over BF16's"
        yield Figure(label, perplexity / base, "×", details={"perplexity": perplexity})
        run = _step(own, _TOKENS).run
        yield Figure(f"  read for the token at {_TOKENS}", run.bytes_read, "bytes")
        yield Figure("  that token takes", cycles_of(run), "cycles", details=accounts(run))


def _token_figures(name: str, step: _Step, target: float) -> Iterator[Figure]:
    share = step.needed_bytes / (cycles_of(step.run) * step.run.config.bus_bytes)
    label = f"SmolLM2 in {name} at {_TOKENS}, with a random cache: weights and cache, of the bus"
    details = accounts(step.run) | {"weight_and_cache_bytes": step.needed_bytes}
    yield Figure(label, share, target=target, details=details)
    yield estimate_error(step.run, step.estimated_cycles)


def _cost_of_matching(work: str, plain: Run, matched: Run, most: float) -> Figure:
    label = f"SmolLM2 in BF16, {work}: more cycles with match_gpu"
    more = cycles_of(matched) / cycles_of(plain) - 1
    return Figure(label, more, target=most, is_limit=True, details=accounts(matched))


@cache
def _prompt(match_gpu: bool = False) -> Run:
    with ModelDevice(_PRESET, "compiled") as device:
        settings = Settings.of(smollm2(), device.config, match_gpu=match_gpu)
        compiled = device.place_decoder(smollm2(), settings, _TOKENS, has_steps=False)
        assert compiled.prompt is not None
        return _checked_run(device, compiled.prompt, {IDS: _ids()} | compiled.cache)


@cache
def _step(
    own: _Formats, position: int, match_gpu: bool = False, memory: MemoryModel | None = None
) -> _Step:
    """No prompt is simulated: no command's time depends on the values in the cache."""
    with ModelDevice(own.preset, "compiled", memory or MemoryModel()) as device:
        step, inputs = _placed_step(device, own, position, match_gpu)
        return _Step(
            _checked_run(device, step, inputs),
            device.estimate_at(step, position).cycles,
            weight_and_cache_bytes(step.compiled.graph, position),
        )


def _placed_step(
    device: ModelDevice, own: _Formats, position: int, match_gpu: bool = False
) -> tuple[CompiledModel, dict[str, Any]]:
    """With its inputs."""
    settings = Settings.of(
        smollm2(), device.config, weights=own.weights, match_gpu=match_gpu, precision=own.precision
    )
    compiled = device.place_decoder(smollm2(), settings, 0, True)
    assert compiled.step is not None
    generator = np.random.default_rng(0)
    for array in compiled.cache.values():
        filled = array[..., :position, :]
        filled[...] = generator.standard_normal(filled.shape, np.float32)
    return compiled.step, step_inputs(int(_ids()[0, -1]), position) | compiled.cache


def _seconds_of_products(graph: Graph) -> float:
    """Those by the matrices of weights. For packed ones, that includes expanding them."""
    seconds = 0.0
    for layer in graph.layers:
        if isinstance(layer, MatMul) and layer.inputs[1] in graph.constants:
            weights = graph.constants[layer.inputs[1]]
            row = random((1, weights.shape[-2]), np.float32).astype(weights.dtype)
            start = time.process_time()
            golden.matmul(row, np.asarray(weights), gpu=Config.preset(_PRESET).gpu)
            seconds += time.process_time() - start
    return seconds


def _checked_run(device: ModelDevice, model: CompiledModel, inputs: dict[str, Any]) -> Run:
    return checked(device, device.run_checked(model, inputs)[1])


@cache
def _ids() -> Any:
    return np.array([Tokenizer(_MODEL).encode(_TEXT, is_chat=False)[:_TOKENS]])


def _module(dtype: Any) -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(_MODEL, dtype=dtype, attn_implementation="eager")


def _all_logits(own: _Formats) -> Any:
    """With the arithmetic of a prompt, which itself gives only the last."""
    import torch

    from weftcore.frontend.pytorch.importer import import_module

    config, inputs = Config.preset(own.preset), {IDS: _ids(), "use_cache": False}
    quantizer = Settings.of(smollm2(), config, weights=own.weights).quantizer
    imported = import_module(
        _module(torch.bfloat16), inputs, own.precision, config, quantizer=quantizer
    )
    keep_wide(imported.graph)
    tensors = evaluate(imported.graph, imported.prepare(inputs), config.gpu)
    return imported.finish(tensors)[LOGITS][0]


def _perplexity(logits: Any) -> float:
    scores = logits[:-1].astype(np.float64)
    chosen = np.take_along_axis(scores, _ids()[0, 1:, None], -1).ravel()
    return float(np.exp(np.mean(np.logaddexp.reduce(scores, -1) - chosen)))
