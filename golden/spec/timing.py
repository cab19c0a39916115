"""How long things take, in cycles. No result depends on any of it.

The RTL takes its depths from here, or checks that it has them. The planners, the split over cores,
the estimate and the watchdog read the same figures.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

from weftcore.golden.spec.commands import (
    LINE_BUFFER_PIXELS,
    LUT_ENTRIES,
    TABLE_ENTRY_BYTES,
    Depthwise,
    Element,
    FloatDepthwise,
    Matrix,
    Product,
    depthwise_group,
)
from weftcore.golden.spec.commands.floats import NEIGHBOURS
from weftcore.golden.spec.config import PACKED_VECTORS_PER_READ, Config
from weftcore.golden.spec.dram import DramPart
from weftcore.golden.spec.gpus import Gpu

# Capacities. The longest burst is at most 1 KiB, and divides a 4 KiB page.
MOST_BEATS = 16
# Each way, across commands.
BURSTS_IN_FLIGHT = 64
# For each core.
PREFETCHED_COMMANDS = 16
# Commands that a queue knows of: waiting, or under way in its unit.
QUEUE_DEPTH = 32
# Blocks in the transposer. One fills while one empties; the others cover the cycles between.
TRANSPOSER_BUFFERS = 4
# Packed weight vectors that become floats in a cycle.
EXPANDED_VECTORS = 2

# Latencies of the datapaths, which are parameters of the RTL.
SCRATCHPAD_READ = 3
ACCUMULATOR_READ = 2
INTEGER_LANE = 7
# What each optional section adds to its lane.
SCALED_ADD = 5
LUT_READ = 2
# From a step of the depthwise unit until the lanes have its sums.
DEPTHWISE_SUMS = 8
FLOAT_LANE = 4
FLOAT_MULTIPLY_ADD = 5
FLOAT_DIVIDE = 15
FLOAT_FUNCTION = 8
FLOAT_NARROWING = 1
FLOAT_REDUCTION = 5
FP64_MULTIPLY_ADD = 7
# The stages of an MMA block, and those of them that need no C.
MMA_BLOCK, MMA_BLOCK_BEFORE_C = 8, 2

# Latencies of the control paths. They are sums over handshakes, measured on the RTL.
COMMAND_REQUEST = 2
COMMAND_QUEUE = 3
# From the end of the last command before a barrier until the next one is dispatched.
BARRIER = 6
# From a command's start until its first read.
MATRIX_START, PRELOAD_START, VECTOR_START = 8, 24, 7
# Hidden behind the drain of a float command before it.
FLOAT_START = 5
VECTOR_WRITE = 2
PRELOAD_DRAIN = 6
# What packed weights add to a matmul's start: their scales, a buffer and two stages.
EXPANDER_START = 8
# Through the transposer's buffers.
TRANSPOSER = 4
# The stages of the load/store controller around the memory's own latency.
BUS_REQUEST, WRITE_RESPONSE = 10, 4
# The arbiter's registers, there and back.
ARBITER = 2
# From a tile's last use until the bus is asked to refill its buffer, and from there to the engine.
BUFFER_TURNAROUND = 86

# What a command of the vector unit takes beyond its reads, as the next waits until it has left.
INTEGER_COMMAND = VECTOR_START + SCRATCHPAD_READ + INTEGER_LANE
SCALED_ADD_COMMAND = INTEGER_COMMAND + SCALED_ADD + 1
LUT_SETUP_COMMAND = LUT_ENTRIES + SCRATCHPAD_READ + 3
DEPTHWISE_COMMAND = VECTOR_START + DEPTHWISE_SUMS + INTEGER_LANE
FLOAT_COMMAND = SCRATCHPAD_READ + FLOAT_LANE + VECTOR_WRITE
# From one use of a reduction's partial result to the next.
REDUCTION_RECURRENCE = FLOAT_REDUCTION + 1
FLOAT_DEPTHWISE_COMMAND = FLOAT_COMMAND + FLOAT_MULTIPLY_ADD + FLOAT_REDUCTION
TRANSPOSE_COMMAND = VECTOR_START + TRANSPOSER


def array_latency(rows: int, cols: int) -> int:
    return rows + cols + 2


def mma_block_depth(gpu: Gpu, k: int) -> int:
    """Where k is a chain of blocks, each has a stage fewer."""
    return MMA_BLOCK - (k > gpu.block)


def mma_latency(gpu: Gpu, k: int) -> int:
    depth = mma_block_depth(gpu, k)
    return depth + (k // gpu.block - 1) * (depth - MMA_BLOCK_BEFORE_C)


def accumulator_hazard(config: Config) -> int:
    """How long an activation vector's accumulators are in the pipeline of the deepest engine."""
    return ACCUMULATOR_READ + (1 if config.mma is None else mma_latency(config.mma, config.rows))


def transposed_block(reads: float, columns: int) -> float:
    """From one block that the integer lanes transpose to the next."""
    round_trip = SCRATCHPAD_READ + INTEGER_LANE + TRANSPOSER + reads + columns
    return max(reads, columns, round_trip / TRANSPOSER_BUFFERS)


def depthwise_cycles(config: Config, command: Depthwise) -> int:
    """The steps or the scratchpad's port set the pace, whichever has more to do."""
    (groups, rows, columns), (height, width) = command.counts, command.patch
    taps, (down, across) = math.prod(command.kernel), command.stride
    table = depthwise_group(config, Element.INT8) * TABLE_ENTRY_BYTES
    table //= min(config.word_bytes, config.byte_lanes * TABLE_ENTRY_BYTES)
    constants = command.column_zeros + taps + table * command.per_channel
    # A table must not reach the lanes before the steps that need the one before it.
    table_wait = max(DEPTHWISE_SUMS - SCRATCHPAD_READ - command.column_zeros - taps, 0)
    window = (command.kernel[0] - 1) * width + command.kernel[1]

    def times(channels: int) -> tuple[int, int, int]:
        """A group's steps, its wait for the first window, and the steps after its last pixel."""
        per_output = -(-channels * command.multiplier // config.depthwise_lanes)
        per_output *= -(-taps // config.taps_per_cycle)

        def wait(pixels: int) -> int:
            """For a window so far on that the line buffer could not hold it beside the last."""
            missing = pixels + window - LINE_BUFFER_PIXELS
            return max(missing + SCRATCHPAD_READ - per_output, 0) * (missing > 0)

        row = columns * per_output + (columns - 1) * wait(across)
        steps = rows * row + (rows - 1) * wait(down * width - (columns - 1) * across)
        return steps, wait(window), max(row - (columns - 1) * across, per_output)

    (whole, wait, _), (last, _, tail) = map(times, (command.group, command.last_group))
    pixels = height * width
    earlier = (groups - 1) * max(whole + wait + table_wait * command.per_channel, pixels)
    total = max(window + earlier + last, groups * pixels + tail)
    return groups * constants + total + DEPTHWISE_COMMAND


def float_depthwise_steps(config: Config, command: FloatDepthwise) -> int:
    """A tap reads its weights, and then a pixel for each output. With few outputs it lasts until
    the first of their sums can be used again, except at the end.
    """
    taps = -(-command.channels // config.fp32_lanes) * math.prod(command.kernel)
    outputs = math.prod(command.counts)
    return (taps - 1) * max(outputs, REDUCTION_RECURRENCE) + outputs + taps


def reduction_steps(config: Config, rows: int, channels: int, ways: int, neighbours: bool) -> int:
    """What the float lanes take, beyond their reads, for `rows` that they reduce together.

    A sweep over partial results takes a cycle for each word of them, and lasts at least until the
    first can be used again.
    """
    lanes = config.fp32_lanes
    words = rows * max(ways // lanes, 1)
    waits = (-(-channels // ways) - 1) * max(REDUCTION_RECURRENCE - words, 0)
    distances = [ways >> level for level in range(1, max(ways.bit_length(), 2))]
    sweeps = [rows * max(far // lanes, 1) for far in distances if far >= NEIGHBOURS * neighbours]
    sweeps += [words] * (NEIGHBOURS - 1) * neighbours
    return waits + sum(max(sweep, REDUCTION_RECURRENCE) for sweep in sweeps)


@dataclass(frozen=True)
class EngineTiming:
    """A matrix engine takes an activation vector every `interval` cycles, and the same accumulators
    every `recurrence`. A command ends `drain` cycles after its last vector.
    """

    weight_vectors: int
    interval: int
    recurrence: int
    drain: int

    def tile(self, vectors: int, blocks: int = 1) -> int:
        """For so many activation vectors. A tile lasts at least while the next one loads. Packed
        tiles of several `blocks` take turns, and so share the wait for their accumulators.
        """
        return max(vectors * self.interval, self.weight_vectors, -(-self.recurrence // blocks))


@cache
def engine_timing(
    config: Config,
    on_mma: bool,
    is_fp64: bool = False,
    transposed: bool | None = None,
    packed: bool = False,
) -> EngineTiming:
    """The array's weights lie along k if `transposed`. None stands for the slower way."""
    rows, cols, recurrence = config.rows, config.cols, accumulator_hazard(config) + 1
    if config.mma is None or not on_mma:
        rows, cols = config.pe_rows, config.pe_cols
        weight_vectors = {False: rows, True: cols, None: max(rows, cols)}[transposed]
        return EngineTiming(weight_vectors, 1, recurrence, array_latency(rows, cols) + 2)
    interval, drain = 1, mma_latency(config.mma, rows) + 2
    if packed:
        # Scales and zero points take a read each.
        loading = max(cols // EXPANDED_VECTORS, cols // PACKED_VECTORS_PER_READ + 2)
        return EngineTiming(loading, interval, recurrence, drain)
    if is_fp64:
        # It has one multiplier, each term waits for the one before, and vectors do not overlap.
        terms = config.mma_line_bytes // 8
        interval = terms * (cols // 2 + FP64_MULTIPLY_ADD) + drain + SCRATCHPAD_READ + 1
    return EngineTiming(cols, interval, recurrence, drain)


def product_timing(config: Config, command: Product) -> EngineTiming:
    """Of the engine that runs this command."""
    if isinstance(command, Matrix):
        return engine_timing(config, False, transposed=bool(command.transposed))
    return engine_timing(config, True, command.input_type == Element.FP64, packed=command.expands)


def tile_cycles(config: Config, command: Product) -> int:
    """What each tile of this command takes."""
    blocks = command.counts[0] if command.expands else 1
    return product_timing(config, command).tile(math.prod(command.counts[4:]), blocks)


@dataclass(frozen=True)
class DramTiming:
    """A DRAM's mean times, in cycles of an accelerator at `clock_mhz`."""

    part: DramPart
    clock_mhz: float

    @cached_property
    def clock(self) -> float:
        """One of the DRAM's clocks."""
        return 2 * self.clock_mhz / self.part.data_rate

    @cached_property
    def working_clock(self) -> float:
        """The same, with its share of the refreshes, which also close the rows."""
        part = self.part
        lost = part.rfc + part.rp + part.rcd + max(part.rtp - part.burst_clocks, 0)
        return self.clock / (1 - lost / part.refi)

    @cached_property
    def access(self) -> float:
        """From one read or write to the next, in a stream."""
        part = self.part
        clocks = max(part.burst_clocks, part.ccd_s, part.ccd_l / part.interleaved_groups)
        return clocks * self.working_clock

    @cached_property
    def activate(self) -> float:
        """From one to the next, in different banks."""
        part = self.part
        rrd = part.rrd_s if part.bank_groups > 1 else part.rrd_l
        return max(rrd, part.faw / 4) * self.working_clock

    @cached_property
    def row_cycle(self) -> float:
        """The same within one bank."""
        return (self.part.ras + self.part.rp) * self.working_clock

    @cached_property
    def turnarounds(self) -> float:
        """What the data bus idles from reading to writing, and back."""
        return (self.part.turnaround + self.part.wtr_l + self.part.cl) * self.working_clock

    @cached_property
    def latency(self) -> float:
        """Until the first data, if half of the requests find another row open."""
        part = self.part
        return (part.cl + (part.rp + part.rcd + part.rfc**2 / part.refi) / 2) * self.clock

    def transfer(self, size: float, runs: float) -> float:
        """Of so many bytes in so many `runs`, which each take at least one access."""
        return max(size / self.part.burst_bytes, runs) * self.access


@dataclass(frozen=True)
class MemoryTiming:
    """What a `MemoryModel` does to time. Times are means over its random pauses."""

    latency: int = 64
    stall: float = 0.0
    dram: DramTiming | None = None

    @cached_property
    def handshake(self) -> float:
        """From one to the next, on any channel."""
        return 1 / (1 - self.stall)

    def beat(self, config: Config) -> float:
        """From one to the next, in a stream."""
        return max(self.handshake, self.dram.transfer(config.bus_bytes, 0) if self.dram else 0)

    def slowest_beat(self, config: Config) -> float:
        """If each needs another row of the same bank, and the data bus to turn."""
        if (dram := self.dram) is None:
            return self.handshake
        part = dram.part
        waits = part.cwl + part.wr + part.rtp + part.faw + part.rrd_l + part.ccd_l
        opening = dram.row_cycle + dram.turnarounds + waits * dram.working_clock
        return self.beat(config) + dram.access + opening

    @cached_property
    def response(self) -> float:
        """The latency, with the pause that a read's address or a write's response waits out."""
        # A DRAM's burst leaves only once all of it has been read.
        dram = self.dram.latency + MOST_BEATS if self.dram else 0
        return max(self.latency, 1) + self.stall * self.handshake + dram

    @cached_property
    def refill(self) -> float:
        """From the end of a tile's last use until new data starts to fill its buffer."""
        return BUFFER_TURNAROUND + self.response

    def transfer(self, config: Config, beats: float, bursts: float) -> float:
        """Short bursts leave the bus idle, as only so many can wait for the memory at once."""
        dram = self.dram.transfer(beats * config.bus_bytes, bursts) if self.dram else 0
        return max(beats * self.handshake, bursts * self.response / BURSTS_IN_FLIGHT, dram)

    def both_ways(self, reads: float, writes: float) -> float:
        """Of transfers that overlap. AXI has a channel for each way, and a DRAM one data bus."""
        return reads + writes if self.dram else max(reads, writes)
