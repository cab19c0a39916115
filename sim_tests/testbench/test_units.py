"""`check_unit`, on circuits and on units that an adapter computes in software."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from amaranth import Module, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from hypothesis import given
from hypothesis import strategies as st

import weftcore as wc
from weftcore.golden import mma
from weftcore.golden.mma import reference
from weftcore.golden.mma.rounding import to_patterns
from weftcore.golden.spec.formats import Mode
from weftcore.golden.spec.gpus import GPUS, Datapath, Gpu
from weftcore.hdl import MmaUnit, SystolicArray
from weftcore.hdl.mma.ports import encode_mode
from weftcore.testbench import (
    Driver,
    Monitor,
    Timeout,
    UnitMismatch,
    check_unit,
    strategies,
    to_bits,
)
from weftcore.testbench.units import stimulus
from weftcore.testbench.units.operations import Operations, Specification, differing_beyond_nan
from weftcore.testbench.units.rules import rules_of

HOPPER, FP16 = GPUS["hopper"], Mode.parse("fp16_fp32")


class Mac(wiring.Component):
    """d = a·b + c in two stages."""

    inputs: In(stream.Signature(data.StructLayout({"a": signed(8), "b": signed(8), "c": 32})))
    results: Out(stream.Signature(32))

    def __init__(self, bug=None):
        super().__init__()
        self._bug = bug

    def elaborate(self, platform):
        m, given, results = Module(), self.inputs.payload, self.results
        valid, product, c = Signal(), Signal(signed(16)), Signal(32)
        m.d.comb += self.inputs.ready.eq(results.ready | ~results.valid)
        with m.If(self.inputs.ready):
            m.d.sync += [valid.eq(self.inputs.valid), product.eq(given.a * given.b), c.eq(given.c)]
            addend = given.c if self._bug == "late c" else c
            m.d.sync += [results.valid.eq(valid), results.payload.eq(product + addend)]
        if self._bug == "no hold":
            m.d.sync += c.eq(given.c)
        if self._bug == "drops":
            with m.If(self.inputs.ready & (product == 0)):
                m.d.sync += results.valid.eq(0)
        return m


IDLE = Mac()


async def mac_adapter(bench, operations):
    Driver(bench, bench.dut.inputs).put({"a": a, "b": b, "c": c} for a, b, c in operations)
    results = Monitor(bench, bench.dut.results)
    return [await results.receive() for _ in operations]


async def array_adapter(bench, operations):
    array = bench.dut
    weights, inputs = Driver(bench, array.weights), Driver(bench, array.inputs)
    sums = Monitor(bench, array.sums)
    for a, b, c in operations:
        weights.put({"values": row, "signed": 1} for row in b)
        for m, row in enumerate(a):
            addends = {"addends": c[m]} if array.addends else {}
            inputs.put([{"values": row, "signed": 1, "swap": m == 0} | addends])
    return [[(await sums.receive())["values"] for _ in a] for a, _, _ in operations]


def in_software(function, **options):
    async def adapter(bench, operations):
        with np.errstate(all="ignore"):
            return [function(a, b, c) for a, b, c in operations]

    return check_unit(IDLE, adapter, **{"count": 110, "mode": "fp16"} | options)


def mismatch_of(check, *arguments, **options):
    with pytest.raises(UnitMismatch) as caught:
        check(*arguments, **options)
    return caught.value


def like(gpu, **options):
    def dot(a, b, c):
        return mma.matmul(a[None], b[:, None], c.reshape(1, 1), gpu=gpu, **options)

    return dot


def by_definition(a, b, c):
    return reference.dot(
        HOPPER,
        FP16,
        *(
            to_patterns(np.asarray(x), f).tolist()
            for x, f in ((a, FP16.a), (b, FP16.b), (c, FP16.accumulator))
        ),
    )


def assert_rules_give_the_golden_bits(gpu, mode, shape):
    unit = Specification.of(gpu, mode, shape, addends=True, sum_bits=None)
    batches = list(stimulus.batches(unit, 22, seed=1))
    operations = Operations.join([batch.operations for batch in batches])
    expected = np.concatenate([batch.expected for batch in batches])
    with np.errstate(all="ignore"):
        d = rules_of(unit).dot(*operations.dot_products())
    assert not differing_beyond_nan(d, expected.ravel()).any(), mode
    # So the captures were cut to this shape without harm.
    assert not unit.differs(unit.expected(operations), expected).any(), mode


@pytest.mark.parametrize("gpu", GPUS.values(), ids=str)
def test_the_rules_that_near_misses_start_from_are_the_profile(gpu):
    for mode in gpu.modes:
        assert_rules_give_the_golden_bits(gpu, mode, (3, 2, mode.instruction_terms + 2))


@given(strategies.profiles(), st.data())
def test_so_they_are_for_any_profile(gpu, data):
    mode = data.draw(st.sampled_from(gpu.modes))
    assert_rules_give_the_golden_bits(gpu, mode, (2, 3, 2 * data.draw(st.integers(1, 20))))


def hopper_with(bits):
    return HOPPER.replace(datapaths=[Datapath("fp16", bits)])


def flushed(x):
    return np.where(abs(x) < 2.0**-14, 0, x).astype(x.dtype)


def c_last(a, b, c):
    return mma.ieee_add(np.asarray(c), like(HOPPER)(a, b, np.float32(0))[0, 0])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (like(hopper_with(26)), "one more alignment bit (26 in place of 25)"),
        (like(hopper_with(23)), "2 fewer alignment bits (23 in place of 25)"),
        (like(HOPPER.replace(block=8)), "blocks of 8 terms in place of 16"),
        (like("ampere"), "the arithmetic of turing or ampere or ada"),
        (c_last, "c is added after each block, by an IEEE addition"),
        (
            lambda a, b, c: like(HOPPER)(flushed(a), flushed(b), c),
            "subnormal factors are flushed to zero",
        ),
        (
            like(hopper_with(27).replace(block=4)),
            "2 more alignment bits (27 in place of 25); and blocks of 4 terms in place of 16",
        ),
        (
            lambda *x: np.nan_to_num(like(HOPPER)(*x), nan=np.nan, posinf=np.inf, neginf=-np.inf),
            "a NaN result has other bits",
        ),
    ],
    ids=["26", "23", "block", "ampere", "c last", "flush", "pair", "nan"],
)
def test_a_near_miss_is_named(function, words):
    mismatch = mismatch_of(in_software, function)
    assert mismatch.explanations == [words]
    assert words in str(mismatch)
    ((a, b, c),) = mismatch.operations
    assert np.count_nonzero(a) <= 2
    assert to_bits(function(a, b, c)) == to_bits(mismatch.actual) != to_bits(mismatch.expected)
    assert to_bits(like(HOPPER)(a, b, c)) == to_bits(mismatch.expected)


@pytest.mark.parametrize(
    ("rule", "mistake", "words"),
    [
        ("align", round, "aligned terms are rounded to nearest even, not truncated toward zero"),
        (
            "round_result",
            lambda _, units: round(units),
            "the result is rounded to nearest even, not truncated toward zero",
        ),
    ],
    ids=["terms", "result"],
)
def test_a_mistake_in_the_definition_is_named(rule, mistake, words, monkeypatch):
    monkeypatch.setattr(reference, rule, mistake)
    assert words in mismatch_of(in_software, by_definition, shape=4).explanations


def test_a_bug_that_is_no_near_miss_gets_no_explanation_and_keeps_its_position():
    def skips_a_term(a, b, c):
        return like("volta")(a * np.float16([1, 1, 0, 1]), b, c)

    mismatch = mismatch_of(in_software, skips_a_term, gpu="volta", count=22)
    assert mismatch.explanations == []
    assert str(mismatch).splitlines()[2:] == [
        "  a[2] = 1.0 (0x3c00)",
        "  b[2] = 1.0 (0x3c00)",
        "  d is 0.0, expected 1.0: 0x00000000 against 0x3f800000, 1,065,353,216 ulps apart",
        "No near miss, nor any pair of them, gives all of the unit's results.",
    ]


def test_the_captured_results_are_expected_and_not_the_golden_ones(monkeypatch):
    capture = stimulus._bundled()
    samples = [replace(one, d=-one.d) for one in capture.samples if one.mode == FP16]
    monkeypatch.setattr(stimulus, "_bundled", lambda: replace(capture, samples=samples))
    report = mismatch_of(in_software, like(HOPPER), count=11).report
    assert report.differ == report.tallies["H100 results"].differ == 11


@pytest.mark.parametrize(
    ("mode", "gpu", "shape", "captured"),
    [
        ("fp16", "hopper", (16, 8, 16), "5,120 were captured on an H100"),
        ("e4m3", "hopper", (16, 8, 32), "10,240 were captured on an H100"),
        ("sparse_bf16_fp32", "blackwell", (16, 8, 16), "5,120 were captured on an H100"),
        ("tf32", "ampere", (16, 8, 8), "5,120 are the golden model's for captured operands"),
        ("uint8", "hopper", (16, 8, 8), "the captures lack this mode"),
    ],
)
def test_a_right_tile_passes_and_the_report_says_on_what(mode, gpu, shape, captured):
    def tile(a, b, c):
        return mma.matmul(a, b, c, gpu=gpu)

    report = in_software(tile, mode=mode, gpu=gpu, shape=shape, count=None)
    assert report.differ == 0
    assert str(report).startswith(f"All {report.checked:,} results equal {gpu}")
    assert str(report).endswith(f"{captured}.")


def test_a_sparse_tile_shrinks_to_a_few_elements():
    def tile(a, b, c):
        return mma.matmul(a, b, c, gpu=hopper_with(24))

    mismatch = mismatch_of(in_software, tile, mode="sparse_fp16_fp32", shape=(2, 3, 4), count=33)
    assert mismatch.explanations[0] == "one fewer alignment bit (24 in place of 25)"
    ((a, b, c),) = mismatch.operations
    assert sum(map(np.count_nonzero, (a.values, b, c))) <= 5


def exact(a, b, c):
    return int(a.astype(int) @ b.astype(int)) + int(c)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a, b, c: exact(a.view(np.uint8), b, c) % 2**32, "a is read as unsigned"),
        (lambda *x: (exact(*x) + 2**23) % 2**24 - 2**23, "sums have 24 bits in place of 32"),
        (lambda *x: min(max(exact(*x), -(2**31)), 2**31 - 1), "sums saturate after every 4 terms"),
        (lambda a, b, _: exact(a, b, 0), "c is not added"),
    ],
    ids=["unsigned", "narrow", "saturates", "no c"],
)
def test_an_integer_near_miss_is_named(function, words):
    assert mismatch_of(in_software, function, mode="int8", shape=4).explanations == [words]


def test_fp64_products_that_are_rounded_are_named():
    def unfused(a, b, c):
        return c + a[0] * b[0] + a[1] * b[1]

    mismatch = mismatch_of(in_software, unfused, mode="fp64", shape=2, count=22)
    assert mismatch.explanations == ["each product is rounded before it is added"]


def test_a_unit_without_clock_or_handshakes():
    class Products(wiring.Component):
        a: In(8)
        b: In(8)
        d: Out(signed(10))

        def elaborate(self, platform):
            m, a, b = Module(), self.a, self.b
            m.d.comb += self.d.eq(a[:4].as_signed() * b[:4].as_signed() + a[4:].as_signed() * b[4:])
            return m

    async def adapter(bench, operations):
        results = []
        for a, b, _ in operations:
            bench.set(bench.dut.a, a)
            bench.set(bench.dut.b, b)
            await bench.clock()
            results.append(bench.get(bench.dut.d))
        return results

    options = {"mode": "int4", "shape": 2, "addends": False, "count": 30}
    mismatch = mismatch_of(check_unit, Products(), adapter, **options)
    assert str(mismatch).splitlines()[2:5] == [
        "  a[1] = 1",
        "  b[1] = -1",
        "  d is 15, expected -1",
    ]


def test_an_amaranth_tensor_core_is_told_from_its_neighbour():
    def profile(bits):
        return Gpu(name=f"f{bits}", block=2, datapaths=[Datapath("fp16", bits)])

    async def adapter(bench, operations):
        items = ({"a": [a], "b": [b], "c": [c]} for a, b, c in operations)
        Driver(bench, unit.inputs).put(item | {"mode": encode_mode(FP16)} for item in items)
        results = Monitor(bench, unit.results)
        return [(await results.receive())["d"] for _ in operations]

    unit = MmaUnit(profile(24), tile=(1, 1, 2), depth=1)
    assert check_unit(unit, adapter, gpu=profile(24), mode="fp16", count=36).checked == 72
    mismatch = mismatch_of(check_unit, unit, adapter, gpu=profile(23), mode="fp16", count=33)
    assert mismatch.explanations[0] == "one more alignment bit (24 in place of 23)"


@pytest.mark.parametrize("addends", [True, False])
def test_an_array_with_narrow_sums(addends):
    array = SystolicArray(3, 2, sum_bits=15, addends=addends)
    options = {"mode": "int8", "shape": (2, 2, 3), "addends": addends, "count": 12}
    assert check_unit(array, array_adapter, sum_bits=15, **options).checked == 96


def test_an_array_whose_sums_are_too_narrow():
    array = SystolicArray(2, 2, sum_bits=15, addends=False)
    options = {"mode": "int8", "shape": (1, 2, 2), "addends": False, "count": 30}
    mismatch = mismatch_of(check_unit, array, array_adapter, **options)
    assert "sums have 15 bits in place of 32" in mismatch.explanations


def check_mac(bug, **options):
    return check_unit(Mac(bug), mac_adapter, **{"mode": "int8", "shape": 1, "count": 60} | options)


def waveforms(failure):
    return re.findall(r"Waveform: (\S+)", "\n".join(failure.__notes__))


def test_a_fault_between_operations_keeps_both_and_leaves_one_waveform():
    assert check_mac(None).differ == 0
    folder = Path(tempfile.gettempdir())
    before = set(folder.iterdir())
    mismatch = mismatch_of(check_mac, "late c", stall=0.0)
    assert "takes 2 operations in a row" in str(mismatch)
    assert sorted(abs(c) for _, _, c in mismatch.operations) == [0, 1]
    assert [str(path) for path in set(folder.iterdir()) - before] == waveforms(mismatch)
    assert "stall=0" not in "".join(mismatch.__notes__)


def test_a_fault_under_back_pressure_says_so():
    assert check_mac("no hold", stall=0.0).differ == 0
    assert "passes with stall=0" in "".join(mismatch_of(check_mac, "no hold").__notes__)


def test_a_lost_result_times_out_with_a_waveform():
    with pytest.raises(Timeout) as caught:
        check_mac("drops", timeout=50)
    assert len(waveforms(caught.value)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": "h100"}, "unknown gpu 'h100'"),
        ({"gpu": "volta", "mode": "bf16"}, "volta has no 'bf16'"),
        ({"mode": "half"}, "'half' is not a mode"),
        ({"shape": (4, 4)}, r"shape must be \(m, n, k\)"),
        ({"shape": 0}, "k must"),
        ({"sum_bits": 24}, "sum_bits is for integer sums that wrap"),
        ({"mode": "int8", "sum_bits": 48}, "sum_bits must"),
        ({"count": 0}, "count must"),
        ({"stall": 1}, "stall is a share"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(wc.Error, match=message):
        in_software(like(HOPPER), **options)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (None, "must return a list of results, not None"),
        ([], "0 results for 1 operations"),
        ([1.0], "must be its bits or float32"),
        ([np.float16(1)], "must be its bits or float32"),
        ([{"d": 0}], "must be its bits or float32"),
        ([[0, 0]], "2 numbers for a d of 1 elements"),
        ([1 << 32], "wider than 32 bits"),
    ],
)
def test_bad_results(results, message):
    async def adapter(bench, operations):
        return results

    with pytest.raises(wc.Error, match=message):
        check_unit(IDLE, adapter, mode="fp16", count=1)


def test_an_adapter_that_is_not_async():
    with pytest.raises(wc.Error, match="the adapter must be an `async def`"):
        check_unit(IDLE, lambda bench, operations: [0], mode="fp16", count=1)
