"""Whole networks, and how near the estimate comes to each."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from weftcore.example import digits
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.run import Run
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.requirements import require
from weftcore.studies.benchmarks.figure import Figure, accounts
from weftcore.studies.benchmarks.operators import utilization
from weftcore.studies.benchmarks.workloads import Network, NetworkRun, cycles_of, run_network

_TOKENS = 128
_MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


def resnet(folder: Path, name: str) -> Network:
    path, photo = folder / f"{name}_int8.onnx", folder / "photo.npy"
    if not (path.is_file() and photo.is_file()):
        raise Error(
            f"{folder} lacks {path.name} or {photo.name}: make them with `python "
            f"docs/examples/resnet18.py --network {name} --build-only --folder {folder}`"
        )
    return Network(path, {"input": np.load(photo)}, Config.preset("int8"))


@cache
def resnet_run(folder: Path, name: str) -> NetworkRun:
    return run_network(resnet(folder, name))


def resnet18(folder: Path) -> Iterator[Figure]:
    yield from _figures("ResNet-18", resnet_run(folder, "resnet18"), 0.975)


def resnet50(folder: Path) -> Iterator[Figure]:
    yield from _figures("ResNet-50", resnet_run(folder, "resnet50"), 0.90)


def example() -> Iterator[Figure]:
    network = Network(digits.MODEL, digits.held_out()[0], Config.preset("int8"))
    result = run_network(network)
    yield utilization("The built-in example, all digits", result.run, 0.40)
    yield estimate_error(result.run, result.estimated_cycles)


def latency(folder: Path) -> Iterator[Figure]:
    slow = run_network(resnet(folder, "resnet18"), MemoryModel(latency=256)).run
    more = cycles_of(slow) / cycles_of(resnet_run(folder, "resnet18").run) - 1
    label = "ResNet-18, latency 256 for 64: more cycles"
    yield Figure(label, more, target=0.02, is_limit=True, details=accounts(slow))


def minilm_file() -> Path:
    require("huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(*_MINILM))
    except OSError as error:
        raise Error(f"cannot get {_MINILM[0]} from Hugging Face: {error}") from error


def minilm_network() -> Network:
    ids = np.random.default_rng(0).integers(1000, 30000, (1, _TOKENS))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    config = Config.preset("hopper").replace(formats=["fp16"], sparsity=False)
    return Network(minilm_file(), inputs, config, "fp16")


def minilm() -> Iterator[Figure]:
    name = f"all-MiniLM-L6-v2 in FP16, {_TOKENS} tokens"
    yield from _figures(name, run_network(minilm_network()), 0.85)


def estimate_error(run: Run, estimated_cycles: int, most: float = 0.03) -> Figure:
    error = abs(estimated_cycles / cycles_of(run) - 1)
    details = {"estimated_cycles": estimated_cycles}
    return Figure("  the estimate's error", error, target=most, is_limit=True, details=details)


def _figures(name: str, result: NetworkRun, target: float) -> Iterator[Figure]:
    yield utilization(name, result.run, target)
    yield estimate_error(result.run, result.estimated_cycles)
    yield Figure("  the estimate's time", result.estimate_seconds, "s", target=10, is_limit=True)
