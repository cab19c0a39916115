"""Random commands, amid what must not change their results."""

import random
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weftcore.golden.spec.commands import (
    COMMAND_BYTES,
    COUNT_BITS,
    LUT_ENTRIES,
    OPCODE_BITS,
    Command,
    Load,
    LutSetup,
    Vector,
    encode,
)
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.encoding import fields_of
from weftcore.sim.memory_model import MemoryModel
from weftcore.sim.workload import least_cycles
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import CommandStream, command_kinds, run_of, stream_of
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, ModelledMemory, words_of
from weftcore.verification.paced_programs import one_product_per_engine
from weftcore.verification.samples import small_arena

_COMMANDS_OF_A_KIND = 8
_TABLES = 4
# Longer than any pipeline, so that a stall reaches its first stage.
_LONGEST_STALL = 40
# To fetch and to start a command.
_CYCLES_OF_A_COMMAND = 64


def check_spare_bits(target: Target, seed: int) -> None:
    """Whatever follows a command's last field is ignored."""
    dice = random.Random(seed)
    for stream in _stream_of_each_kind(target.config, Arena(target.config, seed), dice):
        words = b"".join(_with_junk(each, dice) for each in stream.program.commands)
        _check_same_result(target, stream, words, "junk in their spare bits")


def check_contention(target: Target, seed: int) -> None:
    """The other queues keep taking the banks that a command needs."""
    config, dice = target.config, random.Random(seed)
    arena = small_arena(config, seed)
    for stream in _stream_of_each_kind(config, arena, dice):
        _check_beside_hogs(target, arena, stream, dice)
    for _ in range(_TABLES * config.activation_unit):
        arena = Arena(config, dice.getrandbits(32), 3 * LUT_ENTRIES)
        _check_beside_hogs(target, arena, _whole_table(config, arena, dice), dice)


def _check_beside_hogs(
    target: Target, arena: Arena, stream: CommandStream, dice: random.Random
) -> None:
    config, commands = target.config, list(stream.program.commands)
    cycles = least_cycles(commands, config, MemoryModel()) + _CYCLES_OF_A_COMMAND * len(stream.body)
    in_use = {each.queue for each in stream.body}
    hogs = [each for each in _hogs(config, arena, cycles, dice) if each.queue not in in_use]
    commands[stream.body_start : stream.body_start] = hogs
    _check_same_result(target, stream, words_of(commands), f"{hogs} beside them")


def _whole_table(config: Config, arena: Arena, dice: random.Random) -> CommandStream:
    """Random commands look up too few entries to find a single wrong one."""
    memory, indices = (arena.ranges[name].start for name in ("memory", "scratchpad"))
    arena.contents[memory:][:LUT_ENTRIES] = np.arange(LUT_ENTRIES)
    body = [
        Load(memory=memory, scratchpad=indices, length=LUT_ENTRIES),
        LutSetup(lut=indices + LUT_ENTRIES + dice.randrange(LUT_ENTRIES)),
        Vector(source=indices, target=indices, channels=LUT_ENTRIES),
    ]
    return stream_of(config, arena, body)


def _stream_of_each_kind(
    config: Config, arena: Arena, dice: random.Random
) -> Iterator[CommandStream]:
    for kind in command_kinds(config):
        body = run_of(config, arena, kind, dice.getrandbits(32), _COMMANDS_OF_A_KIND)
        yield stream_of(config, arena, body)


def _with_junk(command: Command, dice: random.Random) -> bytes:
    used = OPCODE_BITS + sum(field.bits for field in fields_of(type(command)).values())
    junk = dice.getrandbits(8 * COMMAND_BYTES - used) << used
    return (int.from_bytes(encode(command), "little") | junk).to_bytes(COMMAND_BYTES, "little")


def _hogs(config: Config, arena: Arena, cycles: int, dice: random.Random) -> Iterator[Command]:
    """Each holds one bank after another, for `cycles` in all. What they write is undefined, as
    they race and overlap, but lies outside the arena.
    """
    banks, word = config.scratchpad_banks, config.word_bytes

    def loops(longest: int = _LONGEST_STALL) -> tuple[int, int, int]:
        stall = dice.randint(1, min(longest, _LONGEST_STALL))
        return min(cycles // (banks * stall) + 1, 1 << COUNT_BITS), banks, stall

    if rows := _larger_gap(arena.ranges["rows"], range(config.accumulator_rows)):
        for product in one_product_per_engine(config)[:1]:
            rounds, _, stall = loops(len(rows))
            counts, strides = (1, 1, rounds, banks, 1, stall), (0, 0, 0, word, 0, 0)
            yield replace(product, accumulator=rows.start, counts=counts, input_strides=strides)
    # Saving the arena passes its sums through the start of the scratchpad.
    sums = 4 * config.accumulator_cols * len(arena.ranges["rows"])
    free = _larger_gap(arena.ranges["scratchpad"], range(sums, config.scratchpad_bytes))
    if len(free) >= banks * word:
        # With ECC, a write of one byte reads its word ahead of all other reads.
        strides = (0, 0, word, 0)
        yield Load(fill=1, scratchpad=free.start, counts=(1, *loops()), scratchpad_strides=strides)
        yield Vector(
            target=free.start,
            counts=(*loops(), 1, 1),
            source_strides=(0, word, 0, 0, 0),
            target_strides=(0, word, 0),
        )


def _larger_gap(used: range, whole: range) -> range:
    below, above = range(whole.start, used.start), range(max(used.stop, whole.start), whole.stop)
    return max(below, above, key=len)


def _check_same_result(target: Target, stream: CommandStream, words: bytes, cause: str) -> None:
    memory = ModelledMemory(target.config, stream.memory, stream.program.words)
    target.attempt(_check_run, words, memory, f"after {stream.body}, with {cause}")


def _check_run(target: Target, words: bytes, memory: ModelledMemory, when: str) -> None:
    with Host(target) as host:
        memory.prepare(host)
        host.driver.run(words)
        memory.check(host, when)
