"""The layers and the registers by which one program serves every position."""

import ml_dtypes
import numpy as np
import pytest

import weftcore as wc
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Builder, Graph
from weftcore.compiler.ir.reference import evaluate
from weftcore.compiler.ops.cache import CacheUpdate, CausalMask
from weftcore.compiler.ops.move import Copy, Gather
from weftcore.compiler.optimisations import ALL
from weftcore.runtime.executable import Executable

CONTEXT = 24


class Step:
    """A graph with a position, which runs again and again in one device's memory."""

    def __init__(self, cores=1):
        self.device = wc.Device(wc.Config.preset("hopper").replace(cores=cores), "golden")
        self.build, self.values = Builder(), {}
        self.position = self.input("position", np.zeros((), np.int32))
        self.build.graph.position = "position"

    def input(self, name, array):
        self.values[name] = array
        return self.build.input(name, array.shape, array.dtype)

    def compile(self, *outputs):
        self.build.graph.outputs = [output.name for output in outputs]
        self.views = {
            name: View.dense(self.device.malloc(x.nbytes).address, x.shape, x.dtype)
            for name, x in self.values.items()
        }
        job = self.build.graph, self.device.config, self.device._memory, self.views, ALL
        self.executable = Executable(*job)
        return self.executable.compiled

    def run(self, position, **inputs):
        for name, array in (inputs | {"position": np.array(position, np.int32)}).items():
            self.device._memory.write(self.views[name], array)
        before = {name: self.executable.read(name) for name in self.views}
        self.device._run_executable(self.executable, [])
        golden = evaluate(self.build.graph, before)
        found = [self.executable.read(name) for name in self.build.graph.outputs]
        for name, array in zip(self.build.graph.outputs, found, strict=True):
            assert array.tobytes() == golden[name].tobytes()
        return found


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize(("depths", "changed"), [((8, 8, 20), 0), ((4, 8, 12, 16), 1)])
def test_a_cache_keeps_each_token_in_its_place(cores, depths, changed):
    step, copies, rng = Step(cores), [], np.random.default_rng(0)
    for number, depth in enumerate(depths):
        cache = step.input(f"cache {number}", np.zeros((1, 3, CONTEXT, depth), np.float16))
        new = step.input(f"new {number}", np.zeros((1, 3, 1, depth), np.float16))
        updated = step.build.emit(CacheUpdate, [cache, new, step.position])
        copies.append(step.build.emit(Copy, [updated]))
    assert len(step.compile(*copies).lookups) == changed
    expected = [np.zeros((1, 3, CONTEXT, depth), np.float16) for depth in depths]
    for position in (0, 5, CONTEXT - 1, 5):
        for cache in expected:
            cache[:, :, position] = rng.normal(size=cache[:, :, 0].shape)
        new = {f"new {i}": cache[:, :, position, None] for i, cache in enumerate(expected)}
        for found, cache in zip(step.run(position, **new), expected, strict=True):
            np.testing.assert_array_equal(found, cache)
    with pytest.raises(wc.Error, match="'position' holds the index 24"):
        step.run(CONTEXT)


@pytest.mark.parametrize("window", [None, 1, 7])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, ml_dtypes.bfloat16])
def test_a_mask_shows_the_keys_up_to_the_position(window, dtype):
    step = Step()
    step.compile(step.build.emit(CausalMask, [step.position], dtype, keys=CONTEXT, window=window))
    band = np.tri(CONTEXT, dtype=bool) & ~np.tri(CONTEXT, k=-(window or CONTEXT), dtype=bool)
    for position in (0, 6, 7, CONTEXT - 1):
        (mask,) = step.run(position)
        np.testing.assert_array_equal(mask == (dtype == np.uint8), band[position])


def test_a_step_looks_up_a_table_with_unchanged_commands():
    step, table = Step(), np.arange(CONTEXT * 5, dtype=np.float32).reshape(CONTEXT, 5)
    compiled = step.compile(step.build.emit(Gather, [table, step.position]))
    for position in (3, CONTEXT - 1):
        np.testing.assert_array_equal(step.run(position)[0], table[position])
        assert step.device.last_run.program is compiled.program
    assert "turned the index 'position' into a base register" in step.device.last_run.host_work


def test_a_constant_that_programs_share_counts_once():
    placement = Placement(Graph(), {}, lambda _: 0, share=lambda constant: 64 * len(constant))
    for length in (3, 3, 5):
        placement.constant(np.ones(length, np.uint8))
    assert placement.constant_bytes == 8
