"""Stress inputs on a real GPU, through CuPy."""

import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from weftcore.golden.mma.capture import SPECIAL_FUNCTIONS, FunctionSample, Sample
from weftcore.golden.mma.fragments import sums_from_fragment, to_fragments
from weftcore.golden.mma.sparse import Sparse24
from weftcore.golden.mma.stress import input_classes, stress_operands
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.fragments import COLUMNS, ROWS, THREADS
from weftcore.sim.requirements import how_to_install
from weftcore.verification.gpu_check import instructions
from weftcore.verification.gpu_check.instructions import Instruction

_RESULTS_PER_LAUNCH = 1 << 18


class NoGpu(Error):
    """There is no GPU to run on, or no way to reach it."""


class RealGpu:
    """The first GPU that CUDA shows."""

    def __init__(self) -> None:
        try:
            self._cupy: Any = import_module("cupy")
        except ImportError:
            raise NoGpu(f"CuPy is not installed ({how_to_install('cupy')})") from None
        try:
            properties = self._cupy.cuda.runtime.getDeviceProperties(0)
        except RuntimeError as error:
            raise NoGpu(f"CUDA finds no GPU ({error})") from None
        self.name: str = properties["name"].decode()
        self._capability = 10 * properties["major"] + properties["minor"]
        self.profile = instructions.profile_of(self._capability)
        self.instructions = instructions.instructions_of(self._capability)

    def samples(self, count: int, seed: int) -> Iterator[Sample]:
        """At least `count` dot products, shared evenly by the instructions and, for each, by its
        input classes. A sample has tiles of every class, in turn."""
        for number, instruction in enumerate(self.instructions):
            random = np.random.default_rng([seed, number])
            kernel = self._compile(instruction, instructions.kernel(instruction, self._capability))
            kinds, (m, n, _) = input_classes(instruction.mode), instruction.shape
            per_round = len(kinds) * m * n
            rounds = -(-count // (len(self.instructions) * per_round))
            step = _RESULTS_PER_LAUNCH // per_round
            for first in range(0, rounds, step):
                tiles = min(step, rounds - first)
                a, b, c = _interleaved(instruction, random, tiles)
                d = self._launch(kernel, instruction, a, b, c)
                mode, kind = instruction.mode, np.tile(kinds, tiles)
                yield Sample(str(instruction), mode, instruction.via_fp16, kind, a, b, c, d)

    def functions(self, count: int, seed: int) -> list[FunctionSample]:
        """Each special function, for at least `count` arguments."""
        x, found = stress_arguments(np.random.default_rng(seed), count).view(np.uint32), []
        for name, instruction in SPECIAL_FUNCTIONS.items():
            kernel = self._compile(instruction, instructions.function_kernel(instruction))
            y = self._cupy.zeros(x.shape, np.uint32)
            kernel((len(x) // THREADS,), (THREADS,), (self._cupy.asarray(x), y))
            found.append(FunctionSample.from_patterns(name, x, y.get()))
        return found

    def _compile(self, instruction: Instruction | str, ptx: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "kernel.ptx"
            path.write_text(ptx)
            try:
                return self._cupy.RawModule(path=str(path)).get_function(instructions.KERNEL)
            except RuntimeError as error:
                raise Error(
                    f"the driver of {self.name} cannot compile {instruction} ({error}); "
                    "one for CUDA 12.8 or newer is needed"
                ) from error

    def _launch(
        self, kernel: Any, instruction: Instruction, a: Any, b: np.ndarray, c: np.ndarray
    ) -> np.ndarray:
        def by_warp(x: np.ndarray) -> np.ndarray:
            return x.reshape(-1, ROWS, x.shape[-1])

        a = Sparse24(by_warp(a.values), by_warp(a.index)) if instruction.mode.sparse else by_warp(a)
        b_of_warps = np.repeat(b, instruction.warps, axis=0)
        given = to_fragments(a, b_of_warps, by_warp(c), selector=instruction.selector)
        arrays = [self._cupy.asarray(np.ascontiguousarray(0 if x is None else x)) for x in given]
        d = self._cupy.zeros(given.c.shape, np.uint32)
        kernel((len(c),), (THREADS * instruction.warps,), (*arrays, d))
        return sums_from_fragment(d.get(), instruction.mode.accumulator).reshape(
            len(c), -1, COLUMNS
        )


def stress_arguments(random: np.random.Generator, count: int) -> np.ndarray:
    """FP32 values for whole warps: of any pattern, of usual sizes, and at the edges."""
    count = -(-count // THREADS) * THREADS
    x = random.integers(1 << 32, size=count, dtype=np.uint32).view(np.float32)
    x[::2] = random.standard_normal(count // 2) * np.exp2(random.integers(-4, 6, count // 2))
    edges = np.array([0, 2**-149, 2**-127, 2**-126, 0.5, 1, 2, 4, 126, 128, 2**127, np.inf])
    x[: 2 * len(edges) + 1] = *edges, *-edges, np.nan
    return x


def _interleaved(
    instruction: Instruction, random: np.random.Generator, tiles: int
) -> tuple[Any, np.ndarray, np.ndarray]:
    def in_turn(arrays: Any) -> np.ndarray:
        return np.stack(arrays, axis=1).reshape(-1, *arrays[0].shape[1:])

    mode, shape = instruction.mode, instruction.shape
    classes = [stress_operands(mode, kind, random, tiles, shape) for kind in input_classes(mode)]
    a, b, c = zip(*classes, strict=True)
    if mode.sparse:
        left = Sparse24(in_turn([x.values for x in a]), in_turn([x.index for x in a]))
        return left, in_turn(b), in_turn(c)
    return in_turn(a), in_turn(b), in_turn(c)
