"""Every benchmark by its name."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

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


class Benchmark(NamedTuple):
    """Each of its `needs` refuses at once if a model or a package is missing."""

    run: Callable[[], Iterator[Figure]]
    needs: Sequence[Callable[[], object]] = ()


# These need no download and only the simulator of `int8`.
QUICK = ("matmul", "first-layer", "matrix-vector", "copy", "transpose", "layouts", "mapping")


def benchmarks(models: Path) -> dict[str, Benchmark]:
    """`models` is the folder of the ResNets."""

    def on_resnet(
        run: Callable[[Path], Iterator[Figure]], *needs: Callable[[], object], depth: int = 18
    ) -> Benchmark:
        network = partial(networks.resnet, models, f"resnet{depth}")
        return Benchmark(partial(run, models), [*needs, network])

    minilm, quantizer = [networks.minilm_file], [vision.require_quantizer]
    smollm2 = [decoders.smollm2]
    return {
        "matmul": Benchmark(operators.matmul_int8),
        "first-layer": Benchmark(operators.first_layer),
        "matrix-vector": Benchmark(operators.matrix_vector),
        "copy": Benchmark(operators.copies),
        "transpose": Benchmark(operators.transposes),
        "layouts": Benchmark(operators.layouts),
        "mapping": Benchmark(mapping.optimisations),
        "example": Benchmark(networks.example),
        "resnet18": on_resnet(networks.resnet18),
        "latency": on_resnet(networks.latency),
        "bus-width": Benchmark(bus_width.matrix_vector),
        "bus-width-resnet18": on_resnet(bus_width.resnet18),
        "resnet50": on_resnet(networks.resnet50, depth=50),
        **{name: Benchmark(partial(vision.in_int8, name), quantizer) for name in vision.TARGETS},
        "mobilenet-32x32": Benchmark(vision.on_a_larger_chip, quantizer),
        "mobilenet-fp16": Benchmark(vision.in_fp16),
        "cores": Benchmark(cores.matmuls),
        "cores-resnet18": on_resnet(cores.resnet18),
        "matmul-fp16": Benchmark(operators.matmul_fp16),
        "matmul-fp16-32x32": Benchmark(operators.matmul_fp16_32x32),
        "packed": Benchmark(streaming.matrix_vector),
        "block-scaled": Benchmark(block_scaled.matmuls),
        "block-scaled-vector": Benchmark(block_scaled.matrix_vector),
        "attention": Benchmark(attention.long_head),
        "minilm": Benchmark(networks.minilm, minilm),
        "token-int4": Benchmark(decoders.token_int4, smollm2),
        "token-bf16": Benchmark(decoders.token_bf16, smollm2),
        "late-token": Benchmark(decoders.late_token, smollm2),
        "prompt": Benchmark(decoders.prompt, smollm2),
        "match-token": Benchmark(decoders.matched_token, smollm2),
        "match-prompt": Benchmark(decoders.matched_prompt, smollm2),
        "golden-token": Benchmark(decoders.golden_token, smollm2),
        "perplexity": Benchmark(decoders.accuracy, smollm2),
        "token-formats": Benchmark(decoders.formats, smollm2),
        "litedram": Benchmark(dram.against_litedram, [litedram.require_litedram]),
        "dram-rules": Benchmark(dram.timing_rules),
        "dram-token": Benchmark(decoders.token_on_ddr3, smollm2),
        "dram-resnet18": on_resnet(dram.resnet18),
        "simulation": Benchmark(speed.simulation),
        "testbench": Benchmark(stream_test.backends, [stream_test.require_cocotb]),
        "command": on_resnet(speed.whole_command),
        "slices": on_resnet(slices.resnet50, depth=50),
        "baseline": Benchmark(baseline.simulators, [baseline.baseline_folder]),
        "golden": Benchmark(speed.golden_model, [speed.require_mma_sim]),
        "growth": Benchmark(speed.growth),
        "compile": Benchmark(compiling.compile_time, minilm),
        "memory": on_resnet(compiling.memory_planning, networks.minilm_file),
        "scale-sim": on_resnet(scale_sim.comparison, scale_sim.interpreter),
    }
