import functools

import pytest

from support.configs import ODD
from support.effort import one_case_in
from support.units import ROWS, OnChip, QueueDriver, UnitRun
from weftcore.golden.spec.commands import Matrix, Mma, Scales, Seed
from weftcore.golden.spec.config import Config
from weftcore.hdl.matrix.unit import MatrixUnit
from weftcore.testbench import Bench, given
from weftcore.testbench.mma_commands import MmaCommandSource
from weftcore.testbench.strategies import seeds, stalls

SMALLEST = ODD.replace(rows=2, cols=2, bus_bits=32, formats=["int8"])
TALL = ODD.replace(rows=5, cols=2)


def connections(chip):
    yield chip.unit.activation_reads, chip.scratchpad.reads[0]
    yield chip.unit.weight_reads, chip.scratchpad.reads[2]
    yield chip.unit.accumulators, chip.accumulators.update


@functools.cache
def matrix_unit(config):
    return OnChip(config, MatrixUnit(config), connections, probe_rank=1)


def multiply(config, choose, *, stall=0.0, seed=0):
    """Returns the cycles in which a row entered the engine."""
    chip, active = matrix_unit(config), []
    bench = Bench(chip, stall=stall, seed=seed, timeout=50_000)
    run = UnitRun(bench, chip, seed, contention=stall)
    driver = QueueDriver(bench, chip.unit.commands)
    run.machine.accumulators[:] = 0

    async def watch():
        while True:
            active.extend([bench.cycle] * bench.get(chip.unit.is_active))
            await bench.clock()

    async def test():
        await run.fill_scratchpad()
        bench.start(watch())
        await run.execute(driver, chip.unit.outcome, choose(run.source))
        await run.check_accumulators()

    bench.run(test)
    return active


@pytest.mark.parametrize("config", [SMALLEST, ODD, TALL], ids=["2x2", "3x5", "5x2"])
@one_case_in(6)
@given(stall=stalls(), seed=seeds())
def test_random_commands(config, stall, seed):
    multiply(config, lambda source: source.commands(5, [Matrix]), stall=stall, seed=seed)


@pytest.mark.parametrize(
    "sizes",
    [
        {"cols": 2},
        pytest.param({"cols": 3, "array_rows": 9, "array_cols": 2}, marks=pytest.mark.thorough),
        pytest.param({"cols": 2, "array_rows": 2, "array_cols": 5}, marks=pytest.mark.thorough),
    ],
    ids=["one size", "a tall and narrow array", "a short and wide array"],
)
def test_both_engines_and_the_preload_share_the_ports(sizes):
    config = Config(gpu="volta", array=True, rows=4, bus_bits=32, scratchpad_kib=32, **sizes)
    places = {"memory": range(1), "scratchpad": range(32 * config.word_bytes), "rows": range(ROWS)}
    source = MmaCommandSource(config, 1, **places)
    drawn = [each for kind in (Seed, Mma, Matrix, Mma) * 3 for each in source.commands(1, [kind])]
    # A narrow tile of the MMA unit leaves sums undefined.
    commands = [each for each in drawn if not isinstance(each, Mma) or each.width == config.cols]
    assert set(map(type, commands)) == {Mma, Seed, Matrix}
    multiply(config, lambda _: commands, stall=0.2)


def test_packed_and_plain_tiles_follow_each_other():
    config = Config(gpu="volta", rows=4, cols=4, scratchpad_kib=32, weight_formats=["int4", "int8"])
    places = {"memory": range(1), "scratchpad": range(32 * config.word_bytes), "rows": range(ROWS)}
    drawn = MmaCommandSource(config, 3, **places).commands(16, [Mma, Mma, Scales])
    commands = [each for each in drawn if not isinstance(each, Mma) or each.width == config.cols]
    assert {getattr(each, "expands", None) for each in commands} == {True, False, None}
    multiply(config, lambda _: commands, stall=0.2)


@pytest.mark.thorough
def test_block_scaled_and_plain_tiles_follow_each_other():
    formats = ["mxfp8", "mxfp6", "nvfp4"]
    config = Config(gpu="blackwell_mx", formats=formats, cols=2, scratchpad_kib=32)
    places = {"memory": range(1), "scratchpad": range(16 * config.word_bytes), "rows": range(ROWS)}
    drawn = MmaCommandSource(config, 3, **places).commands(20, [Mma, Mma, Scales])
    commands = [each for each in drawn if not isinstance(each, Mma) or each.width == config.cols]
    multiply(config, lambda _: commands, stall=0.2)


def test_a_row_enters_in_every_clock_across_tiles_and_commands():
    """Rows and weights lie in neighbouring words, so they never want the same bank."""
    command = Matrix(counts=(1, 1, 1, 3, 1, ROWS), weights=8, depth=3, width=5, accumulate=1)
    active = multiply(ODD, lambda _: [command] * 3)
    assert active == list(range(active[0], active[0] + 9 * ROWS))
