import functools

import numpy as np
import pytest

import weftcore as wc
from weftcore.golden.systolic import lane_numbers
from weftcore.hdl import SystolicArray
from weftcore.testbench import (
    Bench,
    Mismatch,
    Verilog,
    check_multiply,
    check_output_array,
    measure_multiply,
    multiply,
)
from weftcore.testbench.output_array import Traffic, coverage_plan
from weftcore.verilog.convert import to_verilog

ARRAYS = {
    "2x2": {"rows": 2, "cols": 2, "addends": False},
    "all": {"rows": 3, "cols": 2, "int4": True, "zero_points": True, "tag_shape": 5},
    "narrow": {"rows": 2, "cols": 5, "operand_bits": 2, "sum_bits": 4},
    "widest": {"rows": 5, "cols": 2, "operand_bits": 32, "sum_bits": 64},
}


@functools.cache
def array_named(name):
    return SystolicArray(**ARRAYS[name], dataflow="output")


@pytest.mark.parametrize("name", ARRAYS)
def test_random_blocks_give_their_sums_in_their_cycles(name):
    check_output_array(array_named(name), cases=1)


def test_every_bin_is_hit():
    check_output_array(array_named("all"), cases=2).check()


@pytest.mark.parametrize(("rows", "cols"), [(2, 3), (4, 2), (7, 4), (64, 2), (2, 64)])
def test_blocks_of_as_many_terms_as_rows_follow_with_no_gap(rows, cols):
    array = SystolicArray(rows, cols, dataflow="output", addends=False)
    traffic = Traffic(Bench(array), array, coverage_plan(array))
    for terms in (2, rows, 1):
        traffic.put_block(terms)
    traffic.bench.run()
    cycles = {name: port.cycles for name, port in traffic.ports.items()}
    assert cycles["inputs"] == cycles["weights"] == [*range(rows + 2), 2 * rows + 1]
    assert cycles["sums"] == list(range(1 + array.latency, 1 + array.latency + 3 * rows))


def test_right_sums_in_the_wrong_cycle_fail():
    array = SystolicArray(2, 2, dataflow="output")
    check_output_array(array, cases=1)
    array.latency -= 1
    with pytest.raises(Mismatch, match=r"cycle \d+: \w+\.(valid|ready) is 0, expected 1"):
        check_output_array(array, cases=1)


@pytest.mark.thorough
def test_an_export_runs_in_place_of_its_array(tmp_path):
    for name, text in to_verilog(array_named("2x2"), "grid").items():
        (tmp_path / name).write_text(text)
    export = Verilog(sorted(tmp_path.iterdir()), "grid")
    check_output_array(array_named("2x2"), verilog=export).check()
    with pytest.raises(wc.Error, match=r"weights has 17 bits in Verilog.*, but 11 in the array"):
        check_output_array(array_named("narrow"), verilog=export)


def test_only_an_output_stationary_array_is_checked():
    with pytest.raises(wc.Error, match='takes a SystolicArray with dataflow="output"'):
        check_output_array(SystolicArray(2, 2))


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
