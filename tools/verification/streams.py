"""Random programs on the RTL against the machine model."""

from dataclasses import replace

from weftcore.compiler.backend.program import Program
from weftcore.golden.spec import timing
from weftcore.testbench.arena import Arena
from weftcore.testbench.command_streams import NEAR_ONE, CommandStream, stream_of
from weftcore.verification.execution import Target, check_program
from weftcore.verification.kernels import KernelWriter
from weftcore.verification.paced_programs import one_product_per_engine


def check_stream(target: Target, stream: CommandStream) -> None:
    """Run random commands, one queue after another."""
    check_program(target, stream.program, stream.memory)


def check_kernel(target: Target, seed: int, count: int) -> None:
    """Run about `count` commands from random calls of `Program`, in all queues at once."""
    arena, program = Arena(target.config, seed), Program(target.config)
    arena.initialize(program)
    KernelWriter(program, seed, **arena.ranges).write(count)
    arena.save(program)
    check_program(target, program, arena.contents)


def check_hazards(target: Target, seed: int) -> None:
    """Tiles of each height at which a row returns while its last sum is still on the way."""
    config = target.config
    row_bytes = 4 * config.accumulator_cols
    most_rows = min(timing.accumulator_hazard(config) + 1, config.scratchpad_bytes // row_bytes)
    arena = Arena(config, seed, max(most_rows * row_bytes, 2 * config.word_bytes), most_rows)
    local, rows = arena.ranges["scratchpad"], arena.ranges["rows"]
    for product in one_product_per_engine(config):
        # In different banks, or each tile would wait for its weights instead.
        weights = local.start + config.word_bytes
        placed = replace(product, input=local.start, weights=weights, accumulator=rows.start)
        body = [
            replace(placed, counts=(1, 1, 3, 1, 1, height)) for height in range(1, len(rows) + 1)
        ]
        check_stream(target, stream_of(config, arena, body, NEAR_ONE))
