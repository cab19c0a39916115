"""Every benchmark by its name."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from weftcore.studies.benchmarks import (
    attention,
    baseline,
    block_scaled,
    bus_width,
    compiling,
    cores,
    decoders,
    dram,
    litedram,
    mapping,
    networks,
    operators,
    scale_sim,
    slices,
    speed,
    stream_test,
    streaming,
    vision,
)
from weftcore.studies.benchmarks.figure import Figure

Benchmark = Callable[[], Iterator[Figure]]

# These need no download and only the simulator of `int8`.
QUICK = ("matmul", "first-layer", "matrix-vector", "copy", "transpose", "layouts", "mapping")


def benchmarks(models: Path) -> dict[str, Benchmark]:
    return {
        "matmul": operators.matmul_int8,
        "first-layer": operators.first_layer,
        "matrix-vector": operators.matrix_vector,
        "copy": operators.copies,
        "transpose": operators.transposes,
        "layouts": operators.layouts,
        "mapping": mapping.optimisations,
        "example": networks.example,
        "resnet18": partial(networks.resnet18, models),
        "latency": partial(networks.latency, models),
        "bus-width": bus_width.matrix_vector,
        "bus-width-resnet18": partial(bus_width.resnet18, models),
        "resnet50": partial(networks.resnet50, models),
        **{name: partial(vision.in_int8, name) for name in vision.TARGETS},
        "mobilenet-32x32": vision.on_a_larger_chip,
        "mobilenet-fp16": vision.in_fp16,
        "cores": cores.matmuls,
        "cores-resnet18": partial(cores.resnet18, models),
        "matmul-fp16": operators.matmul_fp16,
        "matmul-fp16-32x32": operators.matmul_fp16_32x32,
        "packed": streaming.matrix_vector,
        "block-scaled": block_scaled.matmuls,
        "block-scaled-vector": block_scaled.matrix_vector,
        "attention": attention.long_head,
        "minilm": networks.minilm,
        "token-int4": decoders.token_int4,
        "token-bf16": decoders.token_bf16,
        "late-token": decoders.late_token,
        "prompt": decoders.prompt,
        "match-token": decoders.matched_token,
        "match-prompt": decoders.matched_prompt,
        "golden-token": decoders.golden_token,
        "perplexity": decoders.accuracy,
        "token-formats": decoders.formats,
        "litedram": dram.against_litedram,
        "dram-rules": dram.timing_rules,
        "dram-token": decoders.token_on_ddr3,
        "dram-resnet18": partial(dram.resnet18, models),
        "simulation": speed.simulation,
        "testbench": stream_test.backends,
        "command": partial(speed.whole_command, models),
        "slices": partial(slices.resnet50, models),
        "baseline": baseline.simulators,
        "golden": speed.golden_model,
        "growth": speed.growth,
        "compile": compiling.compile_time,
        "memory": partial(compiling.memory_planning, models),
        "scale-sim": partial(scale_sim.comparison, models),
    }


def check_needs(names: Iterable[str], models: Path) -> None:
    """Refuse a missing model or package now, and not after minutes of other benchmarks."""
    resnet18 = partial(networks.resnet, models, "resnet18")
    needs: dict[str, list[Callable[[], object]]] = {
        "resnet18": [resnet18],
        "latency": [resnet18],
        "litedram": [litedram.require_litedram],
        "dram-resnet18": [resnet18],
        "bus-width-resnet18": [resnet18],
        "resnet50": [partial(networks.resnet, models, "resnet50")],
        "cores-resnet18": [resnet18],
        "minilm": [networks.minilm_file],
        "compile": [networks.minilm_file],
        "memory": [resnet18, networks.minilm_file],
        "command": [resnet18],
        "testbench": [stream_test.require_cocotb],
        "slices": [partial(networks.resnet, models, "resnet50")],
        "baseline": [baseline.baseline_folder],
        "golden": [speed.require_mma_sim],
        "scale-sim": [scale_sim.interpreter, resnet18],
    }
    for name in (
        "token-int4",
        "token-bf16",
        "dram-token",
        "late-token",
        "prompt",
        "match-token",
        "match-prompt",
        "golden-token",
        "perplexity",
        "token-formats",
    ):
        needs[name] = [decoders.smollm2]
    needs |= {name: [vision.require_quantizer] for name in (*vision.TARGETS, "mobilenet-32x32")}
    for name in names:
        for check in needs.get(name, []):
            check()
