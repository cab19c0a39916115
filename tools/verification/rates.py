"""The rates that the units promise, and the counters in which their cycles appear."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import (
    Command,
    Load,
    Product,
    Setup,
    Store,
)
from weftcore.golden.spec.registers import Counter
from weftcore.sim.memory_model import MemoryModel
from weftcore.testbench import Mismatch
from weftcore.verification import paced_programs as paced
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, expect, words_of

_LATENCY = 40
_FEWEST_ROWS, _MOST_ROWS = 4, 140
# On a shared bus, the last turns may fall either way.
_ARBITRATION_CYCLES = 32
_MOST_OPEN_BEATS = timing.BURSTS_IN_FLIGHT * timing.MOST_BEATS


def check_rates(target: Target, seed: int) -> None:
    """Some more steps take exactly their cycles more, whatever it takes to start and to end."""
    config, dice = target.config, random.Random(seed)
    steady = replace(target, memory=MemoryModel(latency=_LATENCY))
    few, many = dice.randrange(paced.FEWEST_STEPS, 90), dice.randrange(100, paced.MOST_STEPS)
    core, on_all_cores = config.cores - 1, (paced.at_a_barrier, paced.on_one_bus)
    on_one_core = paced.each_unit_alone, paced.side_by_side, paced.two_causes_of_a_stall
    for work in (*on_one_core, *on_all_cores):
        for (short, step), (long, _) in zip(work(config, few), work(config, many), strict=True):
            if work in on_one_core:
                short, long = ([replace(each, core=core) for each in run] for run in (short, long))
            growth = {counter: cycles * (many - few) for counter, cycles in step.items()}
            slack = _ARBITRATION_CYCLES * config.cores**2 * (work is paced.on_one_bus)
            steady.attempt(_check_growth, short, long, growth, slack)
    if config.has_array and paced.steady_rows(config) <= config.accumulator_rows:
        for products in paced.conflicting(config, few):
            steady.attempt(_check_conflicts, *products)
    for product in paced.one_product_per_engine(config):
        steady.attempt(_check_lone_tile, product)
        steady.attempt(_check_every_height, product)
    steady.attempt(_check_first_fetch)
    for kind in (Load, Store) * (config.cores > 1):
        pausing = MemoryModel(latency=4, stall=0.5, seed=dice.getrandbits(32))
        replace(target, memory=pausing).attempt(_check_turns, kind)
    if config.cores > 1:
        distant = MemoryModel(latency=2 * _MOST_OPEN_BEATS)
        replace(target, memory=distant).attempt(_check_open_reads)
    for batch, cycles in paced.reductions(config) if config.has_floats else ():
        short, long = ([replace(batch, counts=(n, batch.counts[1]))] for n in (2, 3))
        steady.attempt(_check_growth, short, long, {Counter.CYCLES: cycles}, 0)


def _check_growth(
    target: Target,
    few: Sequence[Command],
    more: Sequence[Command],
    expected: Mapping[Counter, int],
    slack: int,
) -> None:
    with Host(target) as host:
        before, after = (host.driver.run(words_of(each)).counters for each in (few, more))
    for counter, growth in expected.items():
        what = f"from {len(few)} like {few[:2]} to {len(more)} like {more[:2]}, {counter.name}"
        if abs((found := after[counter] - before[counter]) - growth) > slack:
            raise Mismatch(f"{what} grows by {found}, expected {growth}")


def _check_lone_tile(target: Target, product: Product) -> None:
    """Its command has left the queue by the time that its weights enter the engine."""
    with Host(target) as host:
        found = host.driver.run(words_of([product])).counters[Counter.STALL_TILE]
    if found < (vectors := timing.product_timing(target.config, product).weight_vectors):
        raise Mismatch(f"STALL_TILE of {product} is {found}, for {vectors} weight vectors")


def _check_every_height(target: Target, product: Product) -> None:
    """A tile waits for its own rows of the accumulators, and mistakes no others for them."""
    engine, all_rows = timing.product_timing(target.config, product), target.config.accumulator_rows
    with Host(target) as host:

        def tile_cycles(rows: int, first_row: int) -> int:
            placed = replace(product, accumulator=first_row)
            runs = ([replace(placed, counts=(1, 1, tiles, 1, 1, rows))] for tiles in (3, 4))
            before, after = (host.driver.run(words_of(x)).counters[Counter.CYCLES] for x in runs)
            return after - before

        for rows in range(1, min(all_rows, _MOST_ROWS) + 1):
            if rows > max(engine.tile(1), _FEWEST_ROWS):
                expect(f"the cycles of a tile of {rows} rows", tile_cycles(rows, 0), rows)
            elif rows < engine.recurrence:
                # The weights or the addresses may set a slower pace.
                found = min(tile_cycles(rows, first_row) for first_row in (0, all_rows - rows))
                if found < engine.recurrence:
                    raise Mismatch(f"a tile of {rows} rows meets its sums after {found} cycles")


def _check_first_fetch(target: Target) -> None:
    """Until the first command has come, every core's idle cycles are the empty ring's."""
    stalls = []
    for latency in (_LATENCY, 2 * _LATENCY):
        with Host(replace(target, memory=MemoryModel(latency=latency))) as host:
            stalls.append(host.driver.run(words_of([Setup()])).counters[Counter.STALL_EMPTY_RING])
    more = _LATENCY * target.config.cores
    expect(
        f"what {_LATENCY} cycles of latency add to STALL_EMPTY_RING", stalls[1] - stalls[0], more
    )


def _check_turns(target: Target, kind: type[Load | Store]) -> None:
    """A core keeps its turn while the memory makes it wait, so equal transfers end together."""
    cores = range(target.config.cores)
    with Host(target) as host:
        host.driver.run(words_of(kind(counts=(1, 1, 1, 2000), core=core) for core in cores))
        counters = host.counters()
    busy = [counters[f"BUSY_{kind.queue.name} of core {core}"] for core in cores]
    if min(busy) < 0.95 * max(busy):
        raise Mismatch(f"with one {kind.__name__} each, the cores are busy for {busy} cycles")


def _check_open_reads(target: Target) -> None:
    """Two cores together get no further ahead of a distant memory than one may."""
    load = Load(length=timing.MOST_BEATS * target.config.bus_bytes)
    load = replace(load, counts=(1, 1, 2, timing.BURSTS_IN_FLIGHT))
    with Host(target) as host:
        one, two = (
            host.driver.run(words_of([load, replace(load, core=core)])).counters[Counter.CYCLES]
            for core in (0, 1)
        )
    if two < one - target.memory.latency:
        raise Mismatch(f"two of {load} take {one} cycles on one core, and only {two} on two")


def _check_conflicts(target: Target, product: Product, *after: Command) -> None:
    """The cycles that tiles lose to rows in their bank are counted as such."""
    with Host(target) as host:
        apart, together = (
            host.driver.run(words_of([replace(product, weights=at), *after])).counters
            for at in (product.weights, product.input)
        )
    tiles, rows = math.prod(product.counts[:4]), product.counts[-1]
    lost = (tiles - 1) * min(rows, target.config.pe_rows)
    found = [counters[Counter.STALL_BANK_CONFLICT] for counters in (apart, together)]
    expect(f"STALL_BANK_CONFLICT of {product}, and with its tiles at its rows,", found, [0, lost])
    # Short tiles also wait for their addresses at first, which a conflict hides.
    if rows >= paced.steady_rows(target.config):
        longer = together[Counter.CYCLES] - apart[Counter.CYCLES]
        expect(f"the cycles that conflicts add to {product}", longer, lost)
