import functools
import random

import numpy as np
import pytest
from hypothesis import strategies as st

import weftcore as wc
from weftcore.golden.systolic import lane_numbers, wrapped_sums
from weftcore.hdl import SystolicArray
from weftcore.testbench import (
    Bench,
    Coverage,
    Driver,
    Monitor,
    check_multiply,
    given,
    measure_multiply,
    multiply,
)
from weftcore.testbench.strategies import seeds, stalls

ARRAYS = {
    "2x2": {"rows": 2, "cols": 2, "addends": False},
    "all": {"rows": 3, "cols": 2, "int4": True, "zero_points": True, "tag_shape": 5},
    "narrow": {"rows": 2, "cols": 5, "operand_bits": 2, "sum_bits": 4},
    "widest": {"rows": 5, "cols": 2, "operand_bits": 32, "sum_bits": 64},
}


@functools.cache
def array_named(name):
    return SystolicArray(**ARRAYS[name], dataflow="output")


class Traffic:
    """Random blocks on an array's ports, against the golden model."""

    def __init__(self, array, stall=0.0, seed=0):
        self.array, self.random, self.samples = array, random.Random(seed), []
        self.bench = bench = Bench(array, stall=stall, seed=seed, timeout=5000)
        self.weights, self.inputs = Driver(bench, array.weights), Driver(bench, array.inputs)
        self.addends = array.addends and Driver(bench, array.addend_rows)
        self.sums = Monitor(bench, array.sums)

    def patterns(self, count, width):
        extremes = [0, 1, (1 << width - 1) - 1, 1 << width - 1, (1 << width) - 1]
        others = [self.random.getrandbits(width) for _ in range(5)]
        return self.random.choices(extremes + others, k=count)

    def vector(self, lanes, packed):
        bits = self.array.operand_bits
        item = {"values": self.patterns(lanes, bits), "signed": self.random.getrandbits(1)}
        item |= {"zeros": self.patterns(lanes, bits)} if self.array.zero_points else {}
        item |= {"packed": packed} if self.array.int4 else {}
        return item, lane_numbers(bits=bits, **item)

    def block(self, terms, add=False):
        array, a, b = self.array, [], []
        add, half = add and array.addends, 1 << array.sum_bits - 1
        for k in range(terms):
            packed = array.int4 and self.random.getrandbits(1)
            (column, x), (row, w) = (self.vector(n, packed) for n in (array.rows, array.cols))
            # Only the last term's tag and `add` count.
            tag, is_last = self.random.getrandbits(len(array.inputs.p.tag)), k == terms - 1
            flag = {"add": add == is_last} if array.addends else {}
            self.inputs.put([column | flag | {"last": is_last, "tag": tag}])
            self.weights.put([row])
            a, b = [*a, x], [*b, w]
            self.samples.append({"a": column["signed"], "b": row["signed"], "packed": packed})
        c = [[x - half for x in self.patterns(array.cols, array.sum_bits)] for _ in a[0]]
        if add:
            self.addends.put({"values": row} for row in c)
        d = wrapped_sums(np.hstack(a), np.hstack(b).T, c if add else 0, array.sum_bits)
        rows = enumerate(d, start=1)
        self.sums.expect({"values": x, "tag": tag, "last": m == array.rows} for m, x in rows)
        self.samples.append({"terms": terms, "add": add})

    def blocks(self, plan):
        for terms, add in plan:
            self.block(terms, add)


plans = st.lists(st.tuples(st.integers(1, 7), st.booleans()), min_size=1, max_size=4)


@pytest.mark.parametrize("name", ARRAYS)
@given(plan=plans, stall=stalls(), seed=seeds())
def test_blocks_of_any_depth_under_back_pressure(name, plan, stall, seed):
    traffic = Traffic(array_named(name), stall, seed)
    traffic.blocks(plan)
    traffic.bench.run()


def test_every_bin_is_hit():
    array, coverage = array_named("all"), Coverage()
    inputs, weights, addends, sums = array.inputs, array.weights, array.addend_rows, array.sums
    coverage.point("terms", {"one": 1, "too few": 2, "rows": 3, "more": range(4, 99)})
    for flag in ("add", "a", "b", "packed"):
        coverage.point(flag, {"no": 0, "yes": 1})
    coverage.cross("terms", "add")
    coverage.cross("a", "b", "packed")
    events = {
        "an input waits for its weights": inputs.valid & ~weights.valid,
        "weights wait for their input": weights.valid & ~inputs.valid,
        "a last term waits": inputs.valid & weights.valid & ~inputs.ready & sums.ready,
        "sums wait for addends": addends.ready & ~addends.valid,
        "addends wait for sums": addends.valid & ~addends.ready,
        "a term waits for the sums": inputs.valid & ~inputs.p.last & ~inputs.ready & weights.valid,
        "a last row waits": sums.valid & sums.p.last & ~sums.ready,
        "a block ends as sums leave": inputs.valid & inputs.ready & inputs.p.last & sums.valid,
    }
    coverage.point("event", list(events))
    traffic = Traffic(array, stall=0.3)
    traffic.blocks((terms, add) for terms in (1, 2, 3, 6) for add in (0, 1, 1, 0))

    async def watch():
        while True:
            for name in (name for name, holds in events.items() if traffic.bench.get(holds)):
                coverage.sample(event=name)
            await traffic.bench.clock()

    traffic.bench.start(watch)
    traffic.bench.run()
    for sample in traffic.samples:
        coverage.sample(sample)
    coverage.check()


@pytest.mark.parametrize(("rows", "cols"), [(2, 3), (4, 2), (7, 4), (64, 2), (2, 64)])
def test_blocks_of_as_many_terms_as_rows_follow_with_no_gap(rows, cols):
    traffic = Traffic(SystolicArray(rows, cols, dataflow="output", addends=False))
    traffic.blocks([(2, False), (rows, False), (1, False)])
    traffic.bench.run()
    assert traffic.inputs.cycles == traffic.weights.cycles == [*range(rows + 2), 2 * rows + 1]
    first = 1 + traffic.array.latency
    assert traffic.sums.cycles == list(range(first, first + 3 * rows))


@given(before=plans, cycles=st.integers(0, 25), after=plans, stall=stalls(), seed=seeds())
def test_nothing_survives_a_reset_in_mid_run(before, cycles, after, stall, seed):
    traffic = Traffic(array_named("all"), stall, seed)

    async def test():
        traffic.blocks(before)
        await traffic.bench.clock(cycles)
        await traffic.bench.reset()
        traffic.blocks(after)

    traffic.bench.run(test)


def test_an_array_that_falls_asleep_within_a_block_loses_nothing():
    traffic = Traffic(array_named("all"), stall=0.95, seed=1)
    traffic.blocks([(4, True), (1, False), (4, False)])
    traffic.bench.run()
    assert (np.diff(traffic.inputs.cycles) > traffic.array.latency + 3).sum() >= 4


@pytest.mark.parametrize(("m", "k", "n"), [(7, 5, 3), (3, 1, 2), (0, 2, 2), (2, 0, 3), (2, 2, 0)])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int4"])
def test_products_of_any_size(m, k, n, dtype):
    numbers = np.random.default_rng(0).integers
    a, b = (numbers(-128, 128, shape).astype(dtype) for shape in ((m, k), (k, n)))
    check_multiply(array_named("all"), a, b, numbers(-(2**31), 2**31, n), stall=0.2)


def test_without_addends_k_has_no_limit():
    assert multiply(array_named("2x2"), [[1, 2, 3]], [[4], [5], [-6]]).tolist() == [[-4]]
    with pytest.raises(wc.Error, match=r"takes no c$"):
        multiply(array_named("2x2"), [[1]], [[1]], c=1)


@pytest.mark.parametrize(
    ("dataflow", "figures"),
    [
        # Two tiles of b, whose first sums come back. The pipeline takes six cycles.
        ("weight", (2 + 16 + 6, 32, 8, 8 * 8, 16 * 8)),
        # Four blocks of four terms, each with all of b.
        ("output", (16 + 6 + 1, 32, 32, 0, 8 * 8)),
    ],
)
def test_what_each_dataflow_moves(dataflow, figures):
    a, b = np.ones((8, 4), np.int8), np.ones((4, 2), np.int8)
    own = measure_multiply(SystolicArray(2, 2, dataflow=dataflow), a, b)
    assert (own.cycles, own.a_bytes, own.b_bytes, own.sums_in, own.sums_out) == figures
    assert (own.d == 4).all()


def test_the_golden_model_reads_lanes():
    read = functools.partial(lane_numbers, [0x8F, 0x71], 8)
    assert read(signed=True, zeros=[0xFF, 1]).tolist() == [[-112], [112]]
    assert read(signed=False, zeros=0xFF).tolist() == [[-112], [-142]]
    assert read(signed=True, zeros=9, packed=True).tolist() == [[-1, -8], [1, 7]]


def test_an_unknown_dataflow_is_refused():
    with pytest.raises(wc.Error, match="'weight' or 'output', not 'input'"):
        SystolicArray(dataflow="input")
