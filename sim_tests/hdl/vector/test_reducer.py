"""The sequencer and the reducer together, on more lanes than the compiled tests have."""

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring

from weftcore.golden.floats import reduce
from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import FloatReduction
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formulas import Order
from weftcore.hdl.vector.floats.reducer import Reducer
from weftcore.hdl.vector.floats.sweeps import SweepSequencer
from weftcore.testbench.simulation import Simulation
from weftcore.verification.float_values import SPECIALS, bits, with_exponents

LANES = 8


class Reduction(wiring.Component):
    def __init__(self):
        self.sweeps, self.reducer = SweepSequencer(LANES), Reducer(LANES)
        super().__init__({})

    def elaborate(self, platform):
        m = Module()
        m.submodules += self.sweeps, self.reducer
        m.d.comb += self.reducer.join.eq(self.sweeps.join)
        m.d.comb += self.reducer.enable.eq(self.sweeps.advance)
        return m


@pytest.fixture(scope="module")
def dut():
    return Reduction()


def simulate(dut, how, x, order):
    """The rows' results, and the steps that they took."""
    sweeps, reducer, simulation = dut.sweeps, dut.reducer, Simulation(dut)
    width, seen, due = min(order.ways, LANES), [], []
    starts = range(0, x.shape[1], width)
    groups = [(row[start:][:width], start == starts[-1]) for start in starts for row in x]

    def tick():
        seen.append(simulation.get(reducer.results[0]))
        simulation.tick()

    def body():
        simulation.set(reducer.reduction, FloatReduction.named(how))
        simulation.set(sweeps.log_ways, order.ways.bit_length() - 1)
        simulation.set(sweeps.neighbours, order.neighbours > 1)
        simulation.set(sweeps.last_row, len(x) - 1)
        simulation.tick()
        simulation.set(sweeps.advance, 1)
        while len(due) < len(x):
            elements, ends_row = np.float32([]), False
            if simulation.get(sweeps.takes_group):
                elements, ends_row = groups.pop(0)
            simulation.set(reducer.elements, int.from_bytes(elements.tobytes(), "little"))
            simulation.set(reducer.width, len(elements))
            simulation.set(sweeps.ends_row, ends_row)
            due.extend([len(seen) + reducer.latency] * simulation.get(sweeps.has_result))
            tick()
        for _ in range(reducer.latency):
            tick()

    simulation.run(body)
    return [[seen[cycle]] for cycle in due], len(seen) - reducer.latency


@pytest.mark.parametrize(
    ("rows", "length", "order"),
    [
        (1, 5, Order(1)),
        (7, 11, Order(4)),
        (1, 100, Order(32)),
        (2, 27, Order(8, 4)),
        (2, 70, Order(32, 4)),
    ],
    ids=str,
)
def test_sums_in_each_order(dut, rows, length, order):
    rng = np.random.default_rng(length)
    x = with_exponents(rng, rng.integers(-3, 3, rows * length)).reshape(rows, length)
    results, steps = simulate(dut, "sum", x, order)
    assert results == bits(reduce("sum", x, order=order)).tolist()
    config = Config.preset("hopper").replace(float_lanes=LANES)
    joins = timing.reduction_steps(config, rows, length, order.ways, order.neighbours > 1)
    assert steps == pytest.approx(rows * -(-length // min(order.ways, LANES)) + joins, abs=5)


@pytest.mark.parametrize("how", ["sum", "max", "min"])
def test_special_values(dut, how):
    x = np.reshape(np.meshgrid(*[SPECIALS[[0, 1, 3, 10, 12, 13, 15]]] * 2), (2, -1)).T.copy()
    assert simulate(dut, how, x, Order(2))[0] == bits(reduce(how, x)).tolist()
