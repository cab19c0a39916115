import functools
import itertools

import pytest

from support.configs import ODD
from support.effort import one_case_in
from support.units import OnChip, QueueDriver, UnitRun
from weftcore.golden.spec.commands import (
    Depthwise,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    Transpose,
    Vector,
)
from weftcore.golden.spec.config import Config
from weftcore.hdl.vector.unit import VectorUnit
from weftcore.testbench import Bench, given
from weftcore.testbench.strategies import seeds, stalls

NARROW, WIDE = ODD.replace(bus_bits=32, cols=3, lanes=8), ODD.replace(bus_bits=128, lanes=4)
FLOATS = Config.preset("volta").replace(cols=3, float_lanes=2, scratchpad_kib=32)


def connections(chip):
    yield chip.unit.reads, chip.scratchpad.reads[1]
    yield chip.unit.writes, chip.scratchpad.writes[0]
    yield chip.unit.drain, chip.accumulators.drain


@functools.cache
def vector_unit(config):
    return OnChip(config, VectorUnit(config), connections)


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        *itertools.product([NARROW, WIDE], [Vector, Transpose]),
        (WIDE.replace(activation_unit=False), Vector),
        (NARROW.replace(depthwise_taps=1, lanes=1), Depthwise),
        (WIDE.replace(depthwise_taps=4, lanes=2), Depthwise),
        (WIDE.replace(depthwise_taps=2, lanes=2, depthwise_outputs=2), Depthwise),
        (FLOATS, Float),
        (FLOATS, FloatDepthwise),
        (FLOATS.replace(float_lanes=1), ExtendedFloat),
    ],
    ids=str,
)
@one_case_in(6)
@given(stall=stalls(), seed=seeds())
def test_random_commands(config, kind, stall, seed):
    chip = vector_unit(config)
    bench = Bench(chip, stall=stall, seed=seed, timeout=50_000)
    run = UnitRun(bench, chip, seed, contention=stall)
    driver = QueueDriver(bench, chip.unit.commands)
    commands = [*run.source.vector_setup(), *run.source.commands(4, [kind])]

    async def test():
        await run.fill_scratchpad()
        await run.fill_accumulators()
        await run.execute(driver, chip.unit.outcome, commands)
        await run.check_scratchpad()

    bench.run(test)
