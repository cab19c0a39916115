"""A hand-written matrix-vector kernel, which streams its weights past the MMA unit of `llm`."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from weftcore import golden
from weftcore.compiler.backend.kernel.packed import PackedLayout
from weftcore.compiler.backend.program import Program
from weftcore.golden.mma.expansion import expand
from weftcore.golden.spec.config import Config
from weftcore.runtime.comparison import compare
from weftcore.runtime.model_device import ModelDevice
from weftcore.runtime.run import Run
from weftcore.studies.benchmarks.figure import Figure
from weftcore.studies.benchmarks.operators import bus_share
from weftcore.studies.benchmarks.workloads import checked, random

_LLM = Config.preset("llm")
_BF16 = ml_dtypes.bfloat16
_K = 576
# The output channels in a buffer, and the buffers.
_CHUNK, _BUFFERS = 32, 4


def matrix_vector() -> Iterator[Figure]:
    x = random((1, _K), np.float32).astype(_BF16)
    for label, n, layout in (
        ("INT4", 4096, PackedLayout(_LLM, ml_dtypes.int4)),
        ("UINT4 with zero points", 4096, PackedLayout(_LLM, ml_dtypes.uint4, zero_point=None)),
        ("INT8", 2048, PackedLayout(_LLM, np.int8)),
    ):
        blocks = _K // layout.block
        values, zeros = (random((n, size)).astype(layout.dtype) for size in (_K, blocks))
        scales, own = random((n, blocks), np.float16), layout.zero_point is None
        records = layout.pack(values, scales, zeros if own else None)
        by_block = values.reshape(n, blocks, -1), scales[..., None], zeros[..., None] if own else 0
        run = _stream(x, records, expand(*by_block, _BF16).reshape(n, _K), layout)
        yield bus_share(f"1×{_K} by {_K}×{n}, {label}", run, records.nbytes, 0.96)
    weights = random((1024, _K), np.float32).astype(_BF16)
    yield bus_share(
        f"1×{_K} by {_K}×1024, BF16", _stream(x, weights, weights), weights.nbytes, 0.96
    )


def _stream(
    x: NDArray[Any], stored: NDArray[Any], weights: NDArray[Any], layout: PackedLayout | None = None
) -> Run:
    """x times `weights` [n, k], which lie in memory as `stored`."""
    with ModelDevice(_LLM, "compiled") as device:
        program, out = Program(_LLM), device.tensor(np.zeros((1, len(weights)), np.float32))
        chunks = device.tensor(stored.reshape(len(weights) // _CHUNK, -1, *stored.shape[1:]))
        row, y = program.scratchpad(x.shape, x.dtype), program.scratchpad(out.shape, out.dtype)
        buffers = program.scratchpad((_BUFFERS, *chunks.shape[1:]), stored.dtype)
        program.load(row, device.tensor(x))
        for number in range(chunks.shape[0]):
            program.load(buffer := buffers[number % _BUFFERS], chunks[number])
            operand = buffer.T if layout is None else layout.weights(buffer)
            sums = program.matrix(row, operand, at=number % 2 * _LLM.accumulator_rows // 2)
            channels = np.s_[:, number * _CHUNK : (number + 1) * _CHUNK]
            program.floats(y[channels], sums)
            program.store(out[channels], y[channels])
        device.launch(program)
        expected = golden.matmul(x, weights.T, gpu=_LLM.gpu)
        return checked(device, compare({"y": out.numpy()}, {"y": expected}))
