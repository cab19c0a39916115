"""Single operators: the share of the engine, or of the bus, that they use."""

from collections.abc import Iterator

import numpy as np

from weftcore.golden.spec.config import Config
from weftcore.golden.spec.quantization import Requantization
from weftcore.runtime.run import Run
from weftcore.studies.benchmarks.figure import Figure, accounts
from weftcore.studies.benchmarks.workloads import (
    cycles_of,
    random,
    run_copy,
    run_memcpy,
    run_operator,
)

_INT8 = Config.preset("int8")
_MIB = 1 << 20
REQUANTIZE = Requantization(2.0**-10)


def utilization(label: str, run: Run, target: float | None = None) -> Figure:
    return Figure(label, run.utilization or 0, target=target, details=accounts(run))


def bus_share(label: str, run: Run, size: int, target: float) -> Figure:
    """`size` is the bytes that the work itself needs in one direction."""
    share = size / run.config.bus_bytes / cycles_of(run)
    return Figure(f"{label}: share of the bus", share, target=target, details=accounts(run))


def matmul_int8() -> Iterator[Figure]:
    for side, target in ((512, 0.98), (250, 0.90)):
        run = run_operator(_INT8, "matmul", random((side, side)), random((side, side))[::-1].copy())
        yield utilization(f"{side}³ matmul, INT8", run, target)


def matmul_fp16() -> Iterator[Figure]:
    a = random((512, 512), np.float16)
    config = Config.preset("hopper").replace(formats=["fp16"], sparsity=False)
    yield utilization("512³ matmul, FP16", run_operator(config, "matmul", a, a[::-1].copy()), 0.98)


def matmul_fp16_32x32() -> Iterator[Figure]:
    """With four times the multipliers of `hopper`, and twice its bus and memories."""
    a, memories = random((1024, 1024), np.float16), {"scratchpad_kib": 512, "accumulator_kib": 128}
    config = Config(gpu="hopper", formats=("fp16",), rows=32, cols=32, bus_bits=256)
    config = config.replace(**memories)
    run = run_operator(config, "matmul", a, a[::-1].copy())
    yield utilization("1024³ matmul, FP16, 32×32 with a 256-bit bus", run, 0.95)


def first_layer() -> Iterator[Figure]:
    weights = random((64, 3, 3, 3))
    for layout, shape in (("NCHW", (1, 3, 224, 224)), ("NHWC", (1, 224, 224, 3))):
        options = {"padding": 1, "layout": layout, "requantize": REQUANTIZE}
        run = run_operator(_INT8, "conv2d", random(shape), weights, **options)
        yield utilization(f"3×3 convolution, 3 → 64, 224×224, {layout}", run, 0.70)


def matrix_vector() -> Iterator[Figure]:
    x, weights = random((1, 4096)), random((4096, 4096))
    for layout, b in (("[k, n]", weights), ("[n, k]", weights.T)):
        run = run_operator(_INT8, "matmul", x, b)
        yield bus_share(f"1×4096 by 4096×4096 as {layout}", run, weights.size, 0.90)


def copies() -> Iterator[Figure]:
    for source, target in ((0, 0), (1, 0), (0, 7), (13, 5)):
        run = run_memcpy(_INT8, _MIB, source, target)
        yield bus_share(f"Copy 1 MiB, offsets {source} → {target}", run, _MIB, 0.95)


def transposes() -> Iterator[Figure]:
    for label, view in (
        ("Transpose 1024×1024", random((1024, 1024)).T),
        ("NCHW → NHWC, 64×56×56", random((64, 56, 56)).transpose(1, 2, 0)),
        ("NHWC → NCHW, 64×56×56", random((56, 56, 64)).transpose(2, 0, 1)),
    ):
        yield bus_share(label, run_copy(_INT8, view), view.size, 0.70)


def layouts() -> Iterator[Figure]:
    """The same work from views that lie differently."""
    wide, b = random((256, 513)), random((256, 256))
    unaligned = random((256, 257))[:, 1:]
    for label, a in (
        ("contiguous", wide[:, :256].copy()),
        ("rows unaligned", unaligned),
        ("transposed", wide[:, :256].copy().T),
        ("every second element", wide[:, :512:2]),
    ):
        yield utilization(f"256³ matmul, a {label}", run_operator(_INT8, "matmul", a, b))
    weights = random((64, 64, 3, 3))
    for layout, shape in (("NHWC", (1, 28, 28, 64)), ("NCHW", (1, 64, 28, 28))):
        options = {"padding": 1, "layout": layout, "requantize": REQUANTIZE}
        run = run_operator(_INT8, "conv2d", random(shape), weights, **options)
        yield utilization(f"3×3 convolution, 64 → 64, 28×28, {layout}", run)
