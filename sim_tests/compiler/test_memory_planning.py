"""Results that share memory, on the machine model, which refuses any race."""

import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from support.configs import SMALL_FULL, TINY
from support.effort import one_case_in
from support.onnx_models import Net
from weftcore.compiler.backend.memory_planning import MemoryPlanner
from weftcore.compiler.backend.ordering import Mark
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir.graph import Graph, TensorType
from weftcore.compiler.network import compile_graph
from weftcore.compiler.ops.elementwise.integers import Requantize
from weftcore.compiler.ops.move import Permute
from weftcore.export.ip.layout import Layout
from weftcore.export.ip.manifest import package
from weftcore.frontend.onnx.importer import import_model
from weftcore.golden.spec.quantization import Requantization
from weftcore.runtime.allocator import Allocator
from weftcore.testbench import given
from weftcore.verification.execution import Target
from weftcore.verification.float_networks import float_networks
from weftcore.verification.networks import networks
from weftcore.verification.results import check_graph

INTEGERS, FLOATS = TINY.replace(bus_bits=256), SMALL_FULL.replace(bus_bits=512)
HOPPER = wc.Config.preset("hopper")
ROWS, WIDTH = 256, 16
TENSOR_BYTES = ROWS * WIDTH * 4


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize(
    ("config", "cases"),
    [(INTEGERS, networks(6, max_layers=12)), (FLOATS, float_networks(FLOATS, 8, max_steps=12))],
    ids=["int", "float"],
)
@one_case_in(8)
@given(data=st.data())
def test_planned_and_unplanned_programs_give_equal_outputs_with_no_race(config, cases, cores, data):
    target, (graph, inputs) = Target(config.replace(cores=cores)), data.draw(cases)
    unplanned = check_graph(target, graph, inputs)
    planned = check_graph(target, graph, inputs, shares_memory=True)
    assert {n: x.tobytes() for n, x in planned.items()} == {
        n: x.tobytes() for n, x in unplanned.items()
    }


def chain(length, shape=(16, 16), *, watched=()):
    """Each layer reads the one before through a transposed view."""
    kind = TensorType(shape, np.dtype(np.int8))
    graph = Graph(["y0"], [f"y{length}"], types={"y0": kind}, watched=list(watched))
    for n in range(1, length + 1):
        view, y, step = f"view{n}", f"y{n}", Requantization(0.9, n)
        graph.layers += [
            Permute(name=view, inputs=(f"y{n - 1}",), output=view, axes=(1, 0)),
            Requantize(name=y, inputs=(view,), output=y, requantization=step, input_zero=0),
        ]
        graph.types |= {view: kind, y: kind}
    return graph


def planned(graph, config=TINY):
    sizes, x = [], graph.types["y0"]

    def allocate(nbytes):
        sizes.append(nbytes)
        return 256 + np.prod(x.shape) + sum(sizes[:-1])

    inputs = {"y0": View.dense(256, x.shape, x.dtype)}
    return compile_graph(graph, config, inputs, allocate, shares_memory=True), sum(sizes)


def test_a_chain_takes_two_buffers_and_only_whole_tensors_have_views():
    compiled, size = planned(chain(6))
    assert size == 2 * 256
    assert set(compiled.views) == {"y0", "view1", "y5", "view6", "y6"}


def test_a_watched_view_keeps_its_buffer():
    compiled, size = planned(chain(6, watched=["view3"]))
    assert size == 3 * 256
    assert {"y2", "view3"} <= set(compiled.views)


def test_on_one_core_sharing_adds_no_token():
    graph, addresses = chain(6, (64, 64)), iter(range(1 << 16, 1 << 20, 1 << 16))
    inputs = {"y0": View.dense(256, (64, 64), np.int8)}
    separate = compile_graph(graph, TINY, inputs, lambda _: next(addresses))
    tokens = [
        [(command.wait, command.signal) for command in compiled.program.commands]
        for compiled in (separate, planned(graph)[0])
    ]
    assert tokens[0] == tokens[1]


def test_sharing_adds_barriers_only_where_memory_is_short():
    net, config = Net(), HOPPER.replace(cores=2, bus_bits=512)
    y = net.input(128, 16)
    for depth, width in itertools.pairwise((16, 32, 16, 48, 16, 32)):
        y = net.MatMul(y, net.floats(depth, width))
    graph = import_model(net.model(y), net.inputs, None, config).graph

    def barriers_and_bytes(room, shares_memory=True):
        allocator, x = Allocator(1 << 16, (1 << 16) + room), View.dense(256, (128, 16), np.float32)
        compiled = compile_graph(
            graph, config, {graph.inputs[0]: x}, allocator.allocate, shares_memory=shares_memory
        )
        return sum(command.barrier for command in compiled.program.commands), allocator.used_bytes

    needed, _ = barriers_and_bytes(1 << 20, shares_memory=False)
    barriers, size = barriers_and_bytes(1 << 20)
    assert barriers == needed < barriers_and_bytes(size - 256)[0]


def test_a_folder_ends_with_the_address_space():
    with pytest.raises(wc.Error, match="addresses have 32 bits"):
        Layout(end=(1 << 32) - 512).compile(chain(3), TINY)


def test_results_may_add_up_to_more_than_the_address_space():
    program = wc.Program(TINY)
    planner, local = MemoryPlanner(program, lambda _: 256), program.scratchpad(8)
    for _ in range(5):
        program._log.mark(Mark.GRID)
        program.store(View.dense(planner.reserve(1 << 30), [1 << 30], np.int8)[-8:], local)
    planner.place({}, [])
    assert [store.memory for store in program.commands] == [256 + (1 << 30) - 8] * 5


def test_the_rtl_runs_a_planned_program():
    x = np.random.default_rng(0).integers(-128, 128, (16, 16), np.int8)
    check_graph(Target(TINY, "compiled"), chain(4), {"y0": x}, shares_memory=True)


def deep(layers=12, on_host_after=None):
    """A look-up, then layers, and a residual over all of them."""
    net = Net()
    net.input(ROWS, name="ids", dtype=np.int64)
    net.inputs["ids"] = np.arange(ROWS) * 7 % 20
    first = y = net.Gather(net.floats(20, WIDTH), "ids")
    for layer in range(layers):
        y = net.Tanh(net.MatMul(y, net.floats(WIDTH, WIDTH)))
        if layer == on_host_after:
            y = net.Sin(net.Det(net.Reshape(y, np.array([ROWS, WIDTH, 1, 1]))))
    return net.model(net.Add(y, first)), net.inputs


def device(tensors):
    return wc.Device(HOPPER, "golden", wc.MemoryModel(size=tensors * TENSOR_BYTES), ring_slots=16)


def test_a_model_shares_memory_only_if_it_does_not_fit_otherwise():
    model, inputs = deep()
    roomy, cramped = device(32), device(8)
    separate, shared = roomy.compile(model, inputs), cramped.compile(model, inputs)
    for ids in (inputs["ids"], inputs["ids"][::-1]):
        (expected,), (found,) = (
            own.run(compiled, {"ids": ids}).values()
            for own, compiled in ((roomy, separate), (cramped, shared))
        )
        assert found.tobytes() == expected.tobytes()
    every, whole = separate.tensors(), shared.tensors()
    assert len(every) > 12 > len(whole) > 1
    assert all(array.tobytes() == every[name].tobytes() for name, array in whole.items())
    comparison = shared.compare_with_golden()
    assert (comparison.matches, comparison.tensors) == (True, len(whole))


def test_an_early_part_leaves_room_for_the_parts_after_it():
    model, inputs = deep(layers=14, on_host_after=11)
    (expected,), (found,) = (
        device(tensors).run(model, inputs, on_host=True).values() for tensors in (64, 17)
    )
    assert found.tobytes() == expected.tobytes()


def test_a_model_that_does_not_fit_even_so_is_refused_and_leaves_nothing():
    cramped = device(3)
    with pytest.raises(wc.Error, match="even where they share memory: out of device memory"):
        cramped.compile(*deep())
    assert cramped._memory.allocator.used_bytes <= 8 * ROWS


def test_a_compiled_folder_always_shares():
    manifest = package(import_model(*deep(), None, HOPPER), HOPPER).manifest
    constant_bytes = manifest["weights"]["bytes"] + 64 * manifest["commands"]["count"]
    assert manifest["memory_bytes"] - constant_bytes < 5 * TENSOR_BYTES
