"""Block-scaled formats against plain FP8."""

from collections.abc import Iterator

import numpy as np

from weftcore.compiler.backend.estimate import estimate_program
from weftcore.golden.mma import BlockScaled
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import E4M3
from weftcore.sim.memory_model import MemoryModel
from weftcore.studies.benchmarks.figure import Figure, accounts
from weftcore.studies.benchmarks.operators import bus_share
from weftcore.studies.benchmarks.workloads import cycles_of, random, run_operator

_CONFIG = Config.preset("blackwell_mx")


def matmuls() -> Iterator[Figure]:
    """Both operands lie along k, in every format."""
    x, cycles, errors = random((512, 512), np.float32), dict[str, int](), list[float]()
    for name in ("e4m3", "mxfp8", "mxfp6", "mxfp4", "nvfp4"):
        a, b = (
            own.astype(E4M3.dtype, order="C") if name == "e4m3" else BlockScaled.quantize(own, name)
            for own in (x, x[::-1])
        )
        run = run_operator(_CONFIG, "matmul", a, b.T)
        cycles[name] = cycles_of(run)
        errors.append(estimate_program(run.program, MemoryModel().timing).cycles / cycles[name] - 1)
        yield Figure(f"512³ matmul, {name.upper()}", cycles[name], "cycles", details=accounts(run))
    yield Figure("MXFP8's cycles over E4M3's", cycles["mxfp8"] / cycles["e4m3"], "×", 1.05, True)
    for name in ("mxfp4", "nvfp4"):
        yield Figure(
            f"{name.upper()}'s speed over MXFP8's", cycles["mxfp8"] / cycles[name], "×", 1.8
        )
    yield Figure("The estimate's largest error", max(map(abs, errors)), target=0.03, is_limit=True)


def matrix_vector() -> Iterator[Figure]:
    x, weights = random((1, 576), np.float32), random((4096, 576), np.float32)
    for own, other in (
        ("mxfp8", "mxfp8"),
        ("mxfp4", "mxfp8"),
        ("mxfp4", "mxfp4"),
        ("nvfp4", "nvfp4"),
    ):
        w = BlockScaled.quantize(weights, own)
        run = run_operator(_CONFIG, "linear", BlockScaled.quantize(x, other), w)
        yield bus_share(
            f"1×576 of {other.upper()} by 576×4096 of {own.upper()}", run, w.nbytes, 0.9
        )
