"""Programs whose cycles follow from the rates that the units promise."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from weftcore.golden.spec import timing
from weftcore.golden.spec.commands import (
    TABLE_ENTRY_BYTES,
    Combine,
    Command,
    Depthwise,
    Element,
    ExtendedFloat,
    Float,
    FloatDepthwise,
    FloatReduction,
    Load,
    LutSetup,
    Matrix,
    Mma,
    Operation,
    Product,
    Queue,
    Scales,
    Seed,
    Setup,
    Source,
    Store,
    Transpose,
    Vector,
    depthwise_group,
    mma_modes,
    packed_elements,
)
from weftcore.golden.spec.commands.floats import (
    PARTIALS_PER_LANE,
    can_join_neighbours,
    rows_at_once,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.formats import EXPANDED_FORMATS, FP64
from weftcore.golden.spec.registers import Counter
from weftcore.testbench.commands import in_order

# A program of some number of steps, and what each step adds to some counters.
_Work = tuple[Sequence[Command], Mapping[Counter, int]]
FEWEST_STEPS, MOST_STEPS = 64, 120


def steady_programs(config: Config) -> list[Sequence[Command]]:
    """For each way in which a unit works, a program that keeps all its stages full."""
    return [commands for commands, _ in each_unit_alone(config, MOST_STEPS - 1)]


def steady_rows(config: Config) -> int:
    """Enough to hide the next tile, the next command and the way back to the accumulators."""
    return max(config.pe_rows, config.accumulator_cols, timing.accumulator_hazard(config), 24) + 8


def each_unit_alone(config: Config, n: int) -> Iterator[_Work]:
    def work(commands: Sequence[Command], counter: Counter, cycles: int = 1) -> _Work:
        busy = Counter[f"BUSY_{commands[0].queue.name}"]
        others = {Counter.STALL_BARRIER: cycles * (config.cores - 1)}
        return commands, dict.fromkeys([Counter.CYCLES, counter, busy], cycles) | others

    beat, word, waits = config.bus_bytes, config.word_bytes, Counter.STALL_DEPENDENCY
    for kind, stall in ((Load, Counter.STALL_LOAD), (Store, Counter.STALL_STORE)):
        yield work([kind(length=beat, counts=(1, 1, 1, n))], stall)
        yield work([kind(length=16 * beat, counts=(1, n, 1, 1))], stall, 16)
    yield work([Load(fill=1, length=beat, counts=(n, 1, 1, 1))], Counter.STALL_LOAD)

    rows = steady_rows(config)
    for product in one_product_per_engine(config) if rows <= config.accumulator_rows else ():
        yield work([replace(product, counts=(1, 1, n, 1, 1, rows))], Counter.ACTIVE, rows)
        yield work([replace(product, counts=(1, 1, 2, 1, 1, rows))] * n, Counter.ACTIVE, 2 * rows)
    for commands, cycles in _packed(config, n):
        yield commands, {Counter.CYCLES: cycles, Counter.BUSY_MATRIX: cycles}
    if config.mma and config.accumulator_rows >= MOST_STEPS:
        yield work([Seed(counts=(1, 1, n))], Counter.STALL_TILE)

    window = Vector(target=word, channels=config.byte_lanes, counts=(1, 1, 1, 1, n))
    yield work([window], waits)
    yield work(
        [
            replace(
                window, channels=min(window.channels, config.accumulator_cols), from_accumulators=1
            )
        ],
        waits,
    )
    if config.activation_unit:
        # A factor that stays is read once. With ECC, writes of single bytes take reads too.
        product = Vector(combine=Combine.MULTIPLY, target=word, counts=(1, 1, n, 1, 1))
        product = replace(product, target_strides=(0, 0, 1))
        if not config.ecc:
            yield work([product], waits)
            yield work([replace(product, other=word, other_strides=(0, 0, 1))], waits, 2)
        yield work([LutSetup(), window], waits)
    # With ECC, a write of under four bytes takes a read from the pixels.
    if config.taps_per_cycle and not (config.ecc and config.depthwise_lanes < 4):
        for command, cycles in (*_depthwise(config, n), *_depthwise_groups(config, n)):
            yield work([command], waits, cycles)
    if config.has_floats:
        yield work([Float(a_source=Source.SCRATCHPAD, channels=n * config.fp32_lanes)], waits)
        yield work(
            [ExtendedFloat(operation=Operation.DIVIDE, channels=n * config.fp32_lanes)], waits
        )
        # With one word of partial results, each group waits for the one before.
        total = ExtendedFloat(reduction=FloatReduction.SUM, channels=n)
        yield work([total], waits, timing.REDUCTION_RECURRENCE)
        rows = timing.REDUCTION_RECURRENCE
        yield work([replace(total, counts=(1, rows), target_strides=(0, 4))], waits, rows)
        # Each further tap reads its weights, and a pixel for each output.
        for outputs in (1, 9):
            taps = FloatDepthwise(
                target=4 * (n + outputs),
                counts=(1, outputs),
                kernel=(1, n),
                source_strides=(0, 4),
                tap_strides=(0, 4),
                weight_strides=(0, 4),
                target_strides=(0, 4),
            )
            yield work([taps], waits, max(outputs, timing.REDUCTION_RECURRENCE) + 1)
    if (side := config.transposer_bytes) >= 8:
        yield work([Transpose(height=side, width=side, counts=(1, 1, 1, n))], waits, side)


def _depthwise(config: Config, n: int) -> Iterator[tuple[Command, int]]:
    """n rows of 3×3 windows, with the cycles of a row: its steps, or else its pixels."""
    channels, columns = depthwise_group(config, Element.INT8), 4
    for stride in (1, 2):
        height, width = ((count - 1) * stride + 3 for count in (n, columns))
        steps = columns * channels // config.depthwise_lanes * -(-9 // config.taps_per_cycle)
        command = Depthwise(
            target=config.word_bytes,
            counts=(1, n, columns),
            patch=(height, width),
            kernel=(3, 3),
            stride=(stride, stride),
            target_strides=(columns * channels, channels),
            group=channels,
            last_group=channels,
        )
        if config.word_bytes + MOST_STEPS * columns * channels <= config.scratchpad_bytes:
            yield command, max(steps, stride * width)


def _depthwise_groups(config: Config, n: int) -> Iterator[tuple[Command, int]]:
    """n groups of channels with a kernel of one tap, whose weights hide no wait for a table."""
    channels, columns = depthwise_group(config, Element.INT8), 8
    for has_table in (0, 1):
        one, two, many = (
            Depthwise(
                counts=(groups, 1, columns),
                patch=(1, columns),
                target=(MOST_STEPS + columns) * channels,
                group=channels,
                last_group=channels,
                per_channel=has_table,
            )
            for groups in (1, 2, n)
        )
        cycles = timing.depthwise_cycles(config, two) - timing.depthwise_cycles(config, one)
        if MOST_STEPS * channels * TABLE_ENTRY_BYTES <= config.scratchpad_bytes:
            yield many, cycles


def reductions(config: Config) -> Iterator[tuple[ExtendedFloat, int]]:
    """Batches of so few rows that a join may have to wait for an earlier one, with their cycles."""
    for log_ways in range((PARTIALS_PER_LANE * config.fp32_lanes).bit_length()):
        ways = 1 << log_ways
        for rows in range(1, min(rows_at_once(config, ways), 2 * timing.REDUCTION_RECURRENCE) + 1):
            neighbours = can_join_neighbours(config, ways) and rows % 3 == 1
            batch = ExtendedFloat(
                reduction=FloatReduction.SUM,
                channels=ways,
                log_ways=log_ways,
                neighbours=int(neighbours),
                counts=(1, rows),
                target_strides=(4 * rows, 4),
            )
            reads = rows * max(ways // config.fp32_lanes, 1)
            yield batch, reads + timing.reduction_steps(config, rows, ways, ways, neighbours)


def _packed(config: Config, n: int) -> Iterator[tuple[list[Command], int]]:
    """Packed tiles with their scales and zero points, in one command and in many, for any number
    of rows. Each comes with the cycles of one of its n steps.
    """
    results = [Element(x.code) for x in EXPANDED_FORMATS if x.name in config.formats]
    setup = Scales(scale_type=Element.FP32, column_zeros=1)
    for element, rows in itertools.product(packed_elements(config)[::3], (1, 4, 9, 32)):
        # The first words lie in different banks, so rows never meet tiles.
        product = Mma(weight_type=element, input_type=results[0], weights=config.word_bytes)
        engine = timing.product_timing(config, product)
        tile = max(rows, engine.weight_vectors)
        blocks = -(-engine.recurrence // tile)
        # A command lasts long enough to hide the next.
        steps = -(-steady_rows(config) // (blocks * tile))
        if blocks * rows <= config.accumulator_rows:
            for k2, commands in ((n, 1), (1, n)):
                product = replace(product, counts=(blocks, k2, steps, 1, 1, rows), accumulate=1)
                yield [setup, *[product] * commands], blocks * steps * tile


def one_product_per_engine(config: Config) -> list[Product]:
    """One for each engine. Even and odd words lie in different banks, so rows never meet tiles."""
    products: list[Product] = [Matrix()] * config.has_array
    products += [Mma.for_mode(mode) for mode in mma_modes(config) if mode.a != FP64][:1]
    return [replace(each, weights=config.word_bytes, accumulate=1) for each in products]


def _whole_tile(config: Config) -> list[Product]:
    """For the first engine, unless that has only FP64."""
    first = one_product_per_engine(config)[:1]
    return [replace(each, depth=config.pe_rows, width=config.pe_cols) for each in first]


def side_by_side(config: Config, n: int) -> Iterator[_Work]:
    """Two readers or two writers of the scratchpad. Its first four words lie in four banks."""
    lines = config.pe_rows if config.has_array else config.cols
    # Fewer rows would wait for their own sums.
    can_stream = timing.accumulator_hazard(config) < FEWEST_STEPS

    def readers(at: int, aside: int) -> list[Command]:
        products: list[Command] = []
        for product in _whole_tile(config) if config.accumulator_rows >= MOST_STEPS else ():
            rows = replace(product, input=at, weights=aside, counts=(1, 1, 1, lines, 1, n))
            tiles = replace(product, input=aside, weights=at, counts=(n, 1, 1, 1, 1, 1))
            products = [*[rows] * can_stream, tiles]
        window = Vector(source=at, target=4 * config.word_bytes, counts=(1, 1, 1, lines, n))
        # With ECC, a write of part of a word reads the rest.
        merging = Load(fill=1, scratchpad=at, counts=(1, 1, lines, n))
        # So few blocks that they never set the pace, unless they meet the other reader.
        blocks = Transpose(source=at, target=aside, log_size=2, counts=(1, 1, 1, n // 8))
        return [merging, Store(scratchpad=at, counts=(1, 1, lines, n)), window, blocks, *products]

    def writers(at: int, _: int) -> list[Command]:
        drain = Vector(from_accumulators=1, target=at, target_type=Element.INT32)
        fill = Load(fill=1, scratchpad=at, length=4, counts=(1, 1, lines, n))
        return [fill, replace(drain, counts=(1, lines, n, 1, 1))]

    words = range(0, 4 * config.word_bytes, config.word_bytes)
    for users, places in itertools.product((readers, writers), itertools.permutations(words, 2)):
        aside = min(set(words) - set(places))
        for one, other in itertools.product(*(users(at, aside) for at in places)):
            if one.queue < other.queue:
                yield [one, other], {Counter.CYCLES: lines}


def two_causes_of_a_stall(config: Config, n: int) -> Iterator[_Work]:
    """Which of two busy units the engine's idle cycles are laid to."""
    load, store = (kind(length=4, counts=(1, 1, 1, n)) for kind in (Load, Store))
    store = replace(store, scratchpad=config.word_bytes)
    window = Vector(source=2 * config.word_bytes, counts=(1, 1, 1, 1, n))
    yield [load, store], {Counter.STALL_STORE: 1}
    yield [store, window], {Counter.STALL_DEPENDENCY: 1}
    yield [load, window], {Counter.STALL_DEPENDENCY: 1}
    for product in _whole_tile(config):
        awaited = [replace(load, signal=1 << Queue.MATRIX), replace(product, wait=1 << Queue.LOAD)]
        yield [*awaited, window], {Counter.STALL_LOAD: 1}
        if config.has_array and config.accumulator_rows >= MOST_STEPS:
            tiles = replace(product, counts=(n, 1, 1, 1, 1, 1))
            yield [tiles], {Counter.ACTIVE: 1, Counter.STALL_TILE: config.pe_rows - 1}


def at_a_barrier(config: Config, n: int) -> Iterator[_Work]:
    """A command is in no queue until its barrier opens."""
    if config.cores > 1:
        commands = [Load(fill=1, length=4, counts=(1, 1, 1, n)), Setup(core=1, barrier=1)]
        yield commands, {Counter.STALL_BARRIER: config.cores - 1, Counter.STALL_DEPENDENCY: 0}


def conflicting(config: Config, tiles: int) -> Iterator[Sequence[Command]]:
    """Tiles with fewer rows than weight vectors, and with more. Whatever follows the first command
    has idle cycles that are no conflict's.
    """
    (product,) = _whole_tile(config)
    short = replace(product, counts=(8, 1, 1, 1, 1, 1))
    # The count of a tile's lost cycles has seven bits, and each must carry and borrow.
    lengths = {
        *(2**bit + more for bit in range(8) for more in (0, 1)),
        config.pe_rows - 1,
        config.pe_rows,
    }
    for rows in sorted(each for each in lengths if each <= config.accumulator_rows):
        if rows < steady_rows(config):
            blocks = min(config.accumulator_rows // rows, 8)
            yield in_order([replace(product, counts=(blocks, 1, 1, 1, 1, rows)), Setup(), short])
        else:
            yield [replace(product, counts=(1, 1, 1, tiles, 1, rows)), short]


def on_one_bus(config: Config, n: int) -> Iterator[_Work]:
    """The cores keep it full, and take equal turns, so all are busy to the end."""
    for kind, beats in itertools.product((Load, Store) * (config.cores > 1), (1, 16)):
        transfer = kind(length=beats * config.bus_bytes, counts=(1, 1, 32 // beats, n))
        cycles, busy = 32 * config.cores, Counter[f"BUSY_{kind.queue.name}"]
        commands = [replace(transfer, core=core) for core in range(config.cores)]
        yield commands, {Counter.CYCLES: cycles, busy: cycles * config.cores}
