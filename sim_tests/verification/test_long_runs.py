"""One case of each property that makes many runs. `weftcore verify` on `tiny` has more."""

import math

import pytest

from support.configs import INT8, ODD, SMALL_FULL, THREE_CORES, TINY, TINY_ECC
from weftcore.golden.spec.commands import Matrix
from weftcore.golden.spec.config import Config
from weftcore.sim.memory_model import MemoryModel
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import stream_of
from weftcore.verification.coverage_plan import CoveragePlan
from weftcore.verification.execution import Target
from weftcore.verification.host import RING
from weftcore.verification.paced_programs import FEWEST_STEPS, MOST_STEPS, each_unit_alone
from weftcore.verification.properties import long_runs
from weftcore.verification.rates import check_rates

CONFIGS = {"odd": ODD, "tiny_ecc": TINY_ECC, "int8": INT8, "small_full": SMALL_FULL}
SLOW = ("int8", "small_full")


@pytest.mark.parametrize(
    ("config", "name"),
    [
        pytest.param(config, name, id=f"{key}-{name}", marks=[pytest.mark.thorough] * (key in SLOW))
        for key, config in CONFIGS.items()
        for name in long_runs(config)
    ],
)
def test_the_property_holds(config, name):
    plan = CoveragePlan(config)
    target = Target(config, "compiled", MemoryModel(latency=9, stall=0.1), plan=plan)
    long_runs(config)[name].check(target, 1)
    if name == "arithmetic.mma":
        assert all(plan.coverage.hits["mma.mode"].values())


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["faults.dispatch", "faults.timeouts", "ecc.counts", "rates"])
def test_the_property_holds_on_a_shared_bus(name):
    long_runs(THREE_CORES)[name].check(Target(THREE_CORES, "compiled"), 1)


def test_overruns_leave_an_arena_at_the_start_of_the_scratchpad():
    seed = next(n for n in range(99) if Arena(ODD, n).ranges["scratchpad"].start == 0)
    long_runs(ODD)["faults.overruns"].check(Target(ODD, "compiled"), seed)


def test_the_arena_of_the_widest_unit_ends_before_the_ring():
    config = Config.preset("hopper").replace(cols=64, scratchpad_kib=1024)
    assert len(Arena(config, 0).contents) < RING.address


@pytest.mark.parametrize("seed", range(8))
def test_a_small_arena_preloads_its_accumulators_from_its_own_bytes(seed):
    config = Config.preset("hopper")
    arena = Arena(config, seed, 768)
    assert 0 < 4 * config.cols * len(arena.ranges["rows"]) <= len(arena.ranges["scratchpad"])
    assert stream_of(config, arena, []).body_start


def test_a_unit_of_fp64_alone_has_legal_programs_for_its_rates(monkeypatch):
    config, attempts = Config(gpu="ampere", formats=("fp64",)), []
    monkeypatch.setattr(Target, "attempt", lambda _, *arguments: attempts.extend(arguments))
    check_rates(Target(config, "compiled"), 1)
    commands = [command for each in attempts if isinstance(each, list) for command in each]
    assert commands
    assert not any(command.illegal_field(config) for command in commands)
    assert "hazards" not in long_runs(config)


@pytest.mark.parametrize("kib", [5, 6, 7])
def test_short_and_long_runs_of_the_rates_have_the_same_commands(kib):
    config = INT8.replace(scratchpad_kib=kib)
    short, long = (
        [type(commands[0]) for commands, _ in each_unit_alone(config, steps)]
        for steps in (FEWEST_STEPS, MOST_STEPS - 1)
    )
    assert short == long


@pytest.mark.long
@pytest.mark.parametrize(
    ("config", "name"),
    [
        (TINY.replace(bus_bits=32, cores=5), "faults.timeouts"),
        (Config(gpu="volta", rows=64, cols=2, accumulator_kib=3, lanes=1, float_lanes=1), "rates"),
        (TINY.replace(ecc=True, lanes=1, depthwise_taps=3, depthwise_outputs=2), "rates"),
        (TINY.replace(rows=64, cols=2, bus_bits=512, cores=2, accumulator_kib=1), "tokens"),
    ],
    ids=[
        "five cores on a narrow bus",
        "a deep unit",
        "narrow depthwise writes with ECC",
        "a deep array on a wide bus",
    ],
)
def test_the_property_holds_at_the_edge_of_the_configurations(config, name):
    long_runs(config)[name].check(Target(config, "compiled"), 1)


@pytest.mark.long
def test_the_rates_hold_on_an_array_of_eight_rows():
    check_rates(Target(TINY.replace(rows=8, cols=2), "compiled"), 1)


def test_the_rates_ask_for_no_more_accumulators_than_there_are(monkeypatch):
    config, attempts = TINY.replace(cols=64, accumulator_kib=1), []
    monkeypatch.setattr(Target, "attempt", lambda _, *arguments: attempts.extend(arguments))
    check_rates(Target(config, "compiled"), 1)
    programs = [each if isinstance(each, list) else [each] for each in attempts]
    products = [each for program in programs for each in program if isinstance(each, Matrix)]
    assert 0 < max(math.prod(each.counts[4:]) for each in products) <= config.accumulator_rows
