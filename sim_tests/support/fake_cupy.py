"""Stands in for CuPy and an H100: a kernel's fragments go to the golden model."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

from weftcore.golden import floats, mma
from weftcore.golden.mma.capture import SPECIAL_FUNCTIONS
from weftcore.golden.mma.fragments import Fragments, from_fragments, to_fragments
from weftcore.golden.spec.commands import Function
from weftcore.verification.gpu_check import instructions

CAPABILITY = 90


class DeviceArray(np.ndarray):
    def get(self):
        return np.asarray(self)


def fake_cupy(gpu="hopper"):
    """It claims to be an H100, and computes as `gpu` does."""
    known = {
        instructions.kernel(instruction, CAPABILITY): instruction
        for instruction in instructions.instructions_of(CAPABILITY)
    }

    functions = {instructions.function_kernel(ptx): x for x, ptx in SPECIAL_FUNCTIONS.items()}

    def function_module(name):
        def launch(grid, block, arrays):
            x, y = (array.view(np.float32) for array in arrays)
            assert grid[0] * block[0] == len(y)
            y[...] = floats.apply(Function.named(name), x)

        return SimpleNamespace(get_function=lambda name: launch)

    def raw_module(path):
        if (ptx := Path(path).read_text()) in functions:
            return function_module(functions[ptx])
        instruction = known[ptx]
        mode, selector = instruction.mode, instruction.selector

        def launch(grid, block, arrays):
            *given, out = arrays
            assert grid[0] * block[0] == 32 * len(out)
            a, b, c = from_fragments(mode, Fragments(*given), selector=selector)
            d = mma.matmul(a, b, c, gpu=gpu, saturate=mode.saturate, via_fp16=instruction.via_fp16)
            out[...] = to_fragments(a, b, d).c

        return SimpleNamespace(get_function=lambda name: launch)

    properties = {"name": b"Stand-in", "major": CAPABILITY // 10, "minor": CAPABILITY % 10}
    return SimpleNamespace(
        cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceProperties=lambda _: properties)),
        RawModule=raw_module,
        asarray=np.asarray,
        zeros=lambda shape, dtype: np.zeros(shape, dtype).view(DeviceArray),
    )
