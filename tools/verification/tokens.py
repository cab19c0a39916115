"""A token that is given in the very cycle in which the one before it is taken."""

import itertools
from dataclasses import replace

from weftcore.golden.spec.commands import Command, Load, Product, Queue, Store, Vector
from weftcore.golden.spec.config import Config
from weftcore.sim.memory_model import MemoryModel
from weftcore.verification.execution import Target
from weftcore.verification.host import Host, expect, words_of
from weftcore.verification.samples import ONE_STEP_CYCLES, one_step_commands


def check_crossing_tokens(target: Target, seed: int) -> None:
    """Neither is lost, between any two queues."""
    steady = replace(target, memory=MemoryModel(latency=4))
    for giver, taker in itertools.permutations(Queue, 2):
        steady.attempt(_check_crossing, giver, taker)


def _check_crossing(target: Target, giver: Queue, taker: Queue) -> None:
    # The long commands outlast the program's fetch, and the giver's first command.
    config, steps = target.config, dict.fromkeys((giver, taker), ONE_STEP_CYCLES)
    with Host(target) as host:

        def lateness_of_the_giver() -> int:
            gives = [replace(_busy(config, giver, n), signal=1 << taker) for n in (1, steps[giver])]
            takes = [replace(_busy(config, taker, 1), wait=1 << giver)] * 2
            commands = [*gives, _busy(config, taker, steps[taker]), *takes]
            timeline = host.driver.run(words_of(commands)).timeline
            return timeline.retired[1] - timeline.started[3]

        # The matrix queue's steps may take several cycles, so the other one keeps up with it.
        if giver == Queue.MATRIX:
            steps[taker] += lateness_of_the_giver()
        else:
            steps[giver] -= lateness_of_the_giver()
        expect(f"the cycles from {taker!r}'s take to {giver!r}'s give", lateness_of_the_giver(), 0)


def _busy(config: Config, queue: Queue, steps: int) -> Command:
    """No two queues read the same bank, or write one."""
    word = config.word_bytes
    match queue:
        case Queue.LOAD:
            return Load(fill=1, length=4, counts=(1, 1, 1, steps))
        case Queue.STORE:
            return Store(scratchpad=2 * word, counts=(1, 1, 1, steps))
        case Queue.VECTOR:
            return Vector(source=3 * word, target=3 * word + 1, counts=(1, 1, 1, 1, steps))
    product = next(each for each in one_step_commands(config) if isinstance(each, Product))
    return replace(product, weights=word, counts=(1, 1, steps, 1, 1, 1))
