"""The 32-bit registers that the host reaches over AXI4-Lite."""

from enum import IntEnum, IntFlag

REGISTER_ADDRESS_BITS = 12
MAGIC = int.from_bytes(b"WEFT", "big")
COUNTER_BASE = 0x100
COUNTER_BITS = 48
COUNTER_CORE_STRIDE = 0x100
MOST_RING_SLOTS = 1 << 16
WINDOW_PAGE_BYTES = 4096
DEFAULT_BUS_TIMEOUT = 1 << 20
DEFAULT_COMMAND_TIMEOUT = 1 << 30
MEMORY_BASES = 4
DYNAMIC_COUNT_BITS = 24


class Register(IntEnum):
    """Byte offsets. An access to any other offset, the counters aside, gets SLVERR, and reads as 0.

    The ECC registers exist only in a configuration with ECC. The host writes DYNAMIC_COUNT and the
    MEMORY_BASE registers only while the device is idle. The HIGH registers exist only with
    `address_bits` above 32, and are 0 after a hard reset: the window is then the first 4 GiB.
    """

    MAGIC = 0x00
    VERSION = 0x04
    IDENTITY = 0x08
    CONTROL = 0x0C
    STATUS = 0x10
    RING_BASE = 0x14
    RING_MASK = 0x18
    DOORBELL = 0x1C
    FETCHED = 0x20
    RETIRED = 0x24
    FAULT = 0x28
    FAULT_POSITION = 0x2C
    INTERRUPT_ENABLE = 0x30
    INTERRUPT_PENDING = 0x34
    WINDOW_BASE = 0x38
    WINDOW_LIMIT = 0x3C
    BUS_TIMEOUT = 0x40
    COMMAND_TIMEOUT = 0x44
    FAULT_CORE = 0x48
    DYNAMIC_COUNT = 0x4C
    RING_BASE_HIGH = 0x50
    WINDOW_BASE_HIGH = 0x54
    WINDOW_LIMIT_HIGH = 0x58
    ECC_CORRECTED = 0x60
    ECC_UNCORRECTABLE = 0x64
    ECC_ADDRESS = 0x68
    ECC_TARGET = 0x6C
    ECC_DATA_FLIPS = 0x70
    ECC_CHECK_FLIPS = 0x74
    MEMORY_BASE_0 = 0x80
    MEMORY_BASE_0_HIGH = 0x84
    MEMORY_BASE_1 = 0x88
    MEMORY_BASE_1_HIGH = 0x8C
    MEMORY_BASE_2 = 0x90
    MEMORY_BASE_2_HIGH = 0x94
    MEMORY_BASE_3 = 0x98
    MEMORY_BASE_3_HIGH = 0x9C


BASE_REGISTERS = tuple(Register[f"MEMORY_BASE_{number}"] for number in range(MEMORY_BASES))
# For each register that holds an address, the one with its upper bits.
HIGH_WORDS = {Register[x.name.removesuffix("_HIGH")]: x for x in Register if "_HIGH" in x.name}

REGISTER_MEANINGS = {
    Register.MAGIC: "read: the letters WEFT",
    Register.VERSION: "read: the version of the command set",
    Register.IDENTITY: "read: `Config.identity`",
    Register.CONTROL: "write: 1 resets the device once open bursts end; 2 clears the counters",
    Register.STATUS: "read: 1 idle, 2 faulted, 4 resetting",
    Register.RING_BASE: "address of the ring, a multiple of 64",
    Register.RING_MASK: "slots in the ring, less one; the slots are a power of two",
    Register.DOORBELL: "commands written since reset; command i is in slot i & RING_MASK",
    Register.FETCHED: "read: commands read from the ring since reset, whose slots are free again",
    Register.RETIRED: "read: commands finished since reset",
    Register.FAULT: "read: the code of the first fault",
    Register.FAULT_POSITION: "read: the faulty command's number, counted as DOORBELL counts",
    Register.INTERRUPT_ENABLE: "which pending bits drive the interrupt line",
    Register.INTERRUPT_PENDING: "1 became idle, 2 faulted; write a 1 to clear a bit",
    Register.WINDOW_BASE: "first byte of memory that may be touched; the low 12 bits read as 0",
    Register.WINDOW_LIMIT: "last byte of memory that may be touched; the low 12 bits read as 1",
    Register.BUS_TIMEOUT: "cycles for which the memory may leave the device waiting; 0 is for ever",
    Register.COMMAND_TIMEOUT: "cycles for which one command may be the oldest; 0 is for ever",
    Register.FAULT_CORE: "read: the core in which the fault arose",
    Register.DYNAMIC_COUNT: "a Scope with a greater `least_count` has its commands skipped",
    Register.ECC_CORRECTED: "read: reads of a bank in which a word was corrected",
    Register.ECC_UNCORRECTABLE: "read: reads of a bank in which a word had two wrong bits",
    Register.ECC_ADDRESS: "read: the word that caused the latest UNCORRECTABLE fault",
    Register.ECC_TARGET: "the word into which errors are injected, whenever it is written",
    Register.ECC_DATA_FLIPS: "the data bits of that word that are stored wrong",
    Register.ECC_CHECK_FLIPS: "the check bits of that word that are stored wrong",
    Register.MEMORY_BASE_0: "added to the address of each load and store, by default",
    **dict.fromkeys(BASE_REGISTERS[1:], "added in its place, under a Scope that names it"),
    **{high: f"the bits of {low.name} from 32 up" for low, high in HIGH_WORDS.items()},
}


class Control(IntFlag):
    """A reset keeps all that the host has written but DOORBELL. It keeps the contents of the
    memories too, except after an UNCORRECTABLE fault.
    """

    RESET = 1
    CLEAR_COUNTERS = 2


class Status(IntFlag):
    """IDLE means RETIRED equals DOORBELL. FAULTED stays until a reset. RESETTING includes the wipe
    of memories with ECC, during which commands wait.
    """

    IDLE = 1
    FAULTED = 2
    RESETTING = 4


class Interrupt(IntFlag):
    DONE = 1
    FAULT = 2


class Counter(IntEnum):
    """Counter i has its low word at COUNTER_BASE + 8 * i and its high word after it. Each core
    has its own counters, COUNTER_CORE_STRIDE after those of the core before.

    Read the low word and then the high word, with no other access between them: the two are then
    those of one cycle, even while the device runs. Any other read of a high word gives its
    present value.

    ACTIVE and the STALL counters add up to CYCLES: each cycle counts in exactly one.

    The counters from SCRATCHPAD_ACCESSES on give the work that takes energy. The MACS counters
    include the padding of tiles, and count two formats that mix under the wider one.
    """

    CYCLES = 0
    ACTIVE = 1
    STALL_LOAD = 2
    STALL_STORE = 3
    STALL_DEPENDENCY = 4
    STALL_BANK_CONFLICT = 5
    STALL_TILE = 6
    STALL_EMPTY_RING = 7
    BUSY_LOAD = 8
    BUSY_MATRIX = 9
    BUSY_VECTOR = 10
    BUSY_STORE = 11
    BYTES_READ = 12
    BYTES_WRITTEN = 13
    USEFUL_BYTES_READ = 14
    USEFUL_BYTES_WRITTEN = 15
    NOT_FINITE = 16
    STALL_BARRIER = 17
    SCRATCHPAD_ACCESSES = 18
    ACCUMULATOR_ACCESSES = 19
    INTEGER_OPERATIONS = 20
    FLOAT_OPERATIONS = 21
    EXPANDED_WEIGHTS = 22
    MACS_INT8 = 23
    MACS_INT4 = 24
    MACS_FP16 = 25
    MACS_BF16 = 26
    MACS_TF32 = 27
    MACS_FP64 = 28
    MACS_FP8 = 29
    MACS_FP6 = 30
    MACS_FP4 = 31


WORK_COUNTERS = tuple(counter for counter in Counter if counter >= Counter.SCRATCHPAD_ACCESSES)
MAC_COUNTERS = tuple(counter for counter in Counter if counter >= Counter.MACS_INT8)

COUNTER_MEANINGS = {
    Counter.CYCLES: "from the first doorbell after a clear until the last command finished",
    Counter.ACTIVE: "cycles in which an activation vector entered the matrix engine",
    Counter.STALL_LOAD: "the engine idled for a load",
    Counter.STALL_STORE: "the engine idled for a store",
    Counter.STALL_DEPENDENCY: "the engine idled for the vector unit or a token",
    Counter.STALL_BANK_CONFLICT: "the engine idled as its weights had lost a scratchpad bank",
    Counter.STALL_TILE: "the engine idled for its next tile, or for sums still in its pipeline",
    Counter.STALL_EMPTY_RING: "the device had no command to run",
    Counter.BUSY_LOAD: "cycles with a load under way",
    Counter.BUSY_MATRIX: "cycles with a matrix command under way",
    Counter.BUSY_VECTOR: "cycles with a vector command under way",
    Counter.BUSY_STORE: "cycles with a store under way",
    Counter.BYTES_READ: "whole beats read over AXI; in core 0, those of all commands too",
    Counter.BYTES_WRITTEN: "whole beats written over AXI",
    Counter.USEFUL_BYTES_READ: "bytes that loads copied to the scratchpad",
    Counter.USEFUL_BYTES_WRITTEN: "bytes written with their strobe set",
    Counter.NOT_FINITE: "cycles in which the float lanes wrote an infinity or a NaN",
    Counter.STALL_BARRIER: "the core had no command to run, and another core had",
    Counter.SCRATCHPAD_ACCESSES: "reads and writes of the scratchpad, each of up to a word",
    Counter.ACCUMULATOR_ACCESSES: "rows of the accumulators that were read or written",
    Counter.INTEGER_OPERATIONS: "elements that entered the integer lanes",
    Counter.FLOAT_OPERATIONS: "elements that entered the float lanes",
    Counter.EXPANDED_WEIGHTS: "packed weights that became floats",
    **{x: f"MACs in {x.name.removeprefix('MACS_')}" for x in MAC_COUNTERS},
    Counter.MACS_INT8: "MACs in INT8, with those of the depthwise unit",
}


def counter_offset(core: int, counter: int) -> int:
    """Of the counter's low word."""
    return COUNTER_BASE + COUNTER_CORE_STRIDE * core + 8 * counter
