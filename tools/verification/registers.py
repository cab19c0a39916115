"""The register map and the interrupt line."""

import itertools
import random
from dataclasses import replace

from weftcore.golden.spec.commands import COMMAND_SET_VERSION, Setup, Store
from weftcore.golden.spec.ecc import CHECK_BITS, CORE_SHIFT
from weftcore.golden.spec.errors import Error, Fault
from weftcore.golden.spec.registers import (
    BASE_REGISTERS,
    DEFAULT_BUS_TIMEOUT,
    DEFAULT_COMMAND_TIMEOUT,
    DYNAMIC_COUNT_BITS,
    HIGH_WORDS,
    MAGIC,
    MOST_RING_SLOTS,
    REGISTER_ADDRESS_BITS,
    WINDOW_PAGE_BYTES,
    Control,
    Counter,
    Interrupt,
    Register,
    Status,
    counter_offset,
)
from weftcore.sim.memory_model import MemoryModel
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, expect
from weftcore.verification.samples import Sample

_ALL = (1 << 32) - 1
_BEATS = 2000
# The bits that a write sets. The others stay as a hard reset leaves them.
_WRITABLE: dict[int, int] = {
    Register.RING_BASE: _ALL,
    Register.RING_MASK: MOST_RING_SLOTS - 1,
    Register.INTERRUPT_ENABLE: Interrupt.DONE | Interrupt.FAULT,
    Register.WINDOW_BASE: _ALL & -WINDOW_PAGE_BYTES,
    Register.WINDOW_LIMIT: _ALL & -WINDOW_PAGE_BYTES,
    Register.BUS_TIMEOUT: _ALL,
    Register.COMMAND_TIMEOUT: _ALL,
    Register.DYNAMIC_COUNT: (1 << DYNAMIC_COUNT_BITS) - 1,
    **dict.fromkeys(BASE_REGISTERS, _ALL),
    Register.ECC_DATA_FLIPS: _ALL,
    Register.ECC_CHECK_FLIPS: (1 << CHECK_BITS) - 1,
}


def check_registers(target: Target, seed: int) -> None:
    target.attempt(_check_map, seed)
    target.attempt(_check_interrupts, seed)
    target.attempt(_check_clear, Sample(target.config, random.Random(seed)))
    target.attempt(_check_clear_in_mid_run, seed)


def _check_map(target: Target, seed: int) -> None:
    """A write changes its own register alone. A soft reset keeps it, and a hard one does not."""
    dice, initial = random.Random(seed), _initial_values(target)
    word_bits = CORE_SHIFT + (target.config.cores - 1).bit_length()
    writable = _WRITABLE | {Register.ECC_TARGET: (1 << word_bits) - 1}
    writable |= dict.fromkeys(HIGH_WORDS.values(), (1 << target.config.address_bits - 32) - 1)
    with Host(target) as host:

        def expect_all(when: str, values: dict[int, int]) -> None:
            host.await_reset()
            for offset, value in values.items():
                expect(f"register {offset:#x} {when}", hex(host.read(offset)), hex(value))

        expect_all("at the start", initial)
        held, every = initial.copy(), range(0, 1 << REGISTER_ADDRESS_BITS, 4)
        words = {offset: dice.getrandbits(32) for offset in dice.sample(every, len(every))}
        for inversion in (0, _ALL, 0):
            for offset, word in words.items():
                if offset in initial and offset not in (Register.CONTROL, Register.DOORBELL):
                    _write_slowly(host, offset, word ^ inversion, dice)
                    mask = writable.get(offset, 0)
                    held[offset] = held[offset] & ~mask | (word ^ inversion) & mask
            expect_all("after writes", held)
        for offset in (offset for offset in words if offset not in initial):
            expect(f"the answer at {offset:#x}", _refusals(host, offset, words[offset]), 2)
            expect(f"the data of a refused read at {offset:#x}", host.simulator.pins.rdata, 0)
        host.write(Register.CONTROL, Control.RESET)
        expect_all("after a soft reset", held)
        host.simulator.reset()
        expect_all("after a hard reset", initial)


def _write_slowly(host: Host, offset: int, word: int, dice: random.Random) -> None:
    """The address comes before the data, or after it. Until then the other has junk."""
    pins, is_address_first = host.simulator.pins, dice.getrandbits(1)
    pins.awvalid, pins.wvalid = is_address_first, 1 - is_address_first
    junk = dice.choice(list(_WRITABLE))
    pins.awaddr, pins.wdata = (offset, ~word & _ALL) if is_address_first else (junk, word)
    for _ in range(dice.randrange(4)):
        host.simulator.run(1)
        expect("the answer to half a write", pins.awready | pins.wready | pins.bvalid, 0)
    host.write(offset, word)


def _initial_values(target: Target) -> dict[int, int]:
    present = [each for each in Register if target.config.ecc or not each.name.startswith("ECC")]
    if target.config.address_bits == 32:
        present = [each for each in present if each not in HIGH_WORDS.values()]
    counters = itertools.product(range(target.config.cores), Counter, (0, 4))
    halves = [counter_offset(core, counter) + half for core, counter, half in counters]
    return dict.fromkeys([*present, *halves], 0) | {
        Register.MAGIC: MAGIC,
        Register.VERSION: COMMAND_SET_VERSION,
        Register.IDENTITY: target.config.identity,
        Register.STATUS: Status.IDLE,
        Register.WINDOW_LIMIT: _ALL,
        Register.BUS_TIMEOUT: DEFAULT_BUS_TIMEOUT,
        Register.COMMAND_TIMEOUT: DEFAULT_COMMAND_TIMEOUT,
    }


def _refusals(host: Host, offset: int, word: int) -> int:
    """Of a read and a write."""
    count = 0
    for access in (lambda: host.read(offset), lambda: host.write(offset, word)):
        try:
            access()
        except Error as error:
            count += "SLVERR" in str(error)
    return count


def _check_interrupts(target: Target, seed: int) -> None:
    """A program ends, and then the ring leaves the window. Each event stays until it is cleared."""
    dice, both = random.Random(seed), Interrupt.DONE | Interrupt.FAULT
    count, doorbell = dice.randint(1, 20), dice.getrandbits(32) | 32
    with Host(target) as host:

        def await_event(event: Interrupt) -> None:
            expect(f"the interrupt line after {event!r}", host.simulator.run(100_000), True)
            for enabled in (0, both & ~event, event, both):
                host.write(Register.INTERRUPT_ENABLE, enabled)
                host.write(Register.INTERRUPT_PENDING, both & ~event)
                host.expect(f"after {event!r}", INTERRUPT_PENDING=event)
                line = host.simulator.run(1)
                expect(f"the line with {enabled!r} enabled", line, bool(enabled & event))
            host.write(Register.INTERRUPT_PENDING, event)
            host.expect("once cleared", INTERRUPT_PENDING=0)
            expect("the interrupt line once cleared", host.simulator.run(9), False)

        host.set_up_ring()
        host.start([Setup()] * count)
        await_event(Interrupt.DONE)
        host.expect(
            "at the end", STATUS=Status.IDLE, FETCHED=count, RETIRED=count, FAULT_POSITION=0
        )

        host.write(Register.WINDOW_LIMIT, 0)
        host.write(Register.DOORBELL, doorbell)
        await_event(Interrupt.FAULT)
        fault = {"FAULT": Fault.OUTSIDE_WINDOW, "FAULT_POSITION": count}
        host.expect("after a fault", STATUS=Status.FAULTED, DOORBELL=doorbell, **fault)
        host.write(Register.CONTROL, Control.RESET)
        host.await_reset()
        cleared = ("DOORBELL", "FETCHED", "RETIRED", "INTERRUPT_PENDING", *fault)
        host.expect("after a soft reset", STATUS=Status.IDLE, **dict.fromkeys(cleared, 0))

        host.write(Register.DOORBELL, 1)
        expect("the interrupt line after a fault", host.simulator.run(1000), True)
        host.simulator.reset(cycles=1)
        host.expect("after the shortest hard reset", **dict.fromkeys(cleared, 0))


def _check_clear(target: Target, sample: Sample) -> None:
    with Host(target) as host:
        sample.prepare(host)
        host.driver.run(sample.words)
        host.write(Register.CONTROL, Control.CLEAR_COUNTERS)
        left = {name: count for name, count in host.counters().items() if count}
    expect("what a clear leaves of the counters", left, {})


def _check_clear_in_mid_run(target: Target, seed: int) -> None:
    """All counters start again in the same cycle, so they still agree with each other."""
    store = Store(length=target.config.bus_bytes, counts=(1, 1, 1, _BEATS))
    with Host(replace(target, memory=MemoryModel(latency=4))) as host:
        host.set_up_ring()
        host.start([Setup(), store])
        host.await_count(Register.RETIRED, 1)
        host.simulator.run(random.Random(seed).randrange(_BEATS // 4, _BEATS // 2))
        host.write(Register.CONTROL, Control.CLEAR_COUNTERS)
        expect("the interrupt line at the end", host.simulator.run(100_000), True)
        found = {each: host.read(counter_offset(0, each)) for each in Counter}
    when, cycles = "after a clear in mid-run", found[Counter.CYCLES]
    stalls = sum(count for each, count in found.items() if "STALL" in each.name)
    expect(f"{when}, whether {cycles} cycles are the rest of the run", 0 < cycles < _BEATS, True)
    expect(f"{when}, the sum of the stalls", stalls, cycles)
    useful = found[Counter.USEFUL_BYTES_WRITTEN]
    expect(f"{when}, BYTES_WRITTEN", found[Counter.BYTES_WRITTEN], useful)
