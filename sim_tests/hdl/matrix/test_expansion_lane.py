"""One lane against numpy, down to the signs of zeros, which no sum shows."""

import numpy as np
import pytest
from amaranth import Elaboratable, Module, Signal

from weftcore.golden.mma.expansion import expand
from weftcore.golden.spec.formats import BF16, EXPANDED_FORMATS, FP16, FP32, SCALE_FORMATS
from weftcore.hdl.matrix.expansion_lane import LANE_LATENCY, ExpansionLane, normalised_scale
from weftcore.testbench import Bench, assert_equal
from weftcore.verification.packed import hard_scales


class ScaledLane(Elaboratable):
    def __init__(self):
        self.lane, self.word, self.code = ExpansionLane(EXPANDED_FORMATS), Signal(32), Signal(4)

    def elaborate(self, platform):
        m = Module()
        m.submodules.lane = self.lane
        m.d.comb += self.lane.scale.eq(normalised_scale(m, "scale", self.word, self.code))
        return m


DUT = ScaledLane()


def operands(scale, result, count):
    random = np.random.default_rng([scale.code, result.code])
    factors = random.integers(-255, 256, count) // random.choice([1, 16, 128], count)
    return factors, hard_scales(random, factors, scale, result)


def simulate(factors, scales, scale, result, live=1):
    bench, lane, found = Bench(DUT, timeout=10 * len(factors) + 100), DUT.lane, []

    async def test():
        bench.set(DUT.code, scale.code)
        bench.set(lane.format, result.code)
        bench.set(lane.enables, (1 << LANE_LATENCY) - 1)
        pairs = zip(factors.tolist(), scales.view(scale.pattern_dtype).tolist(), strict=True)
        for factor, word in [*pairs, *[(0, 0)] * LANE_LATENCY]:
            sign = int(factor < 0)
            bench.set(lane.difference, {"magnitude": abs(factor), "negative": sign, "live": live})
            bench.set(DUT.word, word)
            found.append(bench.get(lane.weight))
            await bench.clock()

    bench.run(test)
    return np.array(found[LANE_LATENCY:], np.uint16)


@pytest.mark.parametrize("result", EXPANDED_FORMATS, ids=str)
@pytest.mark.parametrize("scale", SCALE_FORMATS, ids=str)
@pytest.mark.parametrize("count", [400, pytest.param(30_000, marks=pytest.mark.long)])
def test_every_bit(scale, result, count):
    factors, scales = operands(scale, result, count)
    weights = expand(factors, scales, 0, result.dtype)
    expected = np.where(weights != weights, result.nan, weights.view(np.uint16)).astype(np.uint16)
    assert_equal(simulate(factors, scales, scale, result), expected, "weights")


def test_a_weight_beyond_the_end_of_k_is_zero_whatever_its_scale():
    scales = np.float16([np.nan, -np.inf, -1, 3])
    assert not simulate(np.array([1, 2, 3, -4]), scales, FP16, BF16, live=0).any()


def test_the_operands_tell_two_roundings_from_one():
    factors, scales = operands(FP32, FP16, 400)
    with np.errstate(all="ignore"):
        once = (factors * scales.astype(np.float64)).astype(np.float16)
    twice = expand(factors, scales, 0, np.float16)
    assert ((once != twice) & np.isfinite(twice)).sum() > 10
