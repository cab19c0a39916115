"""The designs that are measured, and their blocks."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from weftcore.golden.spec.config import Config
from weftcore.verification.signoff.accelerator import AcceleratorDesign
from weftcore.verification.signoff.instrumented import Design
from weftcore.verification.signoff.mutants import short_name
from weftcore.verification.signoff.netlist import Module
from weftcore.verification.signoff.output_array import OutputArrayDesign

# A module belongs to the first block whose pattern its name contains.
_BLOCKS = {
    "output_array": "^output_array",
    "cores": "arbiter|distributor|fault_collector",
    "expander": "expan(der|sion)",
    "mma": "^dot|mma_engine|preload",
    "reducer": "reducer|sweeps|joiner",
    "divider": "divider",
    "taps": "float_path_addresses_taps",
    "float": "float",
    "array": "^pe_|array",
    "matrix": "matrix(?!_queue)",
    "depthwise": "depthwise",
    "vector": "vector(?!_queue)",
    "lsu": "lsu",
    "memories": "scratchpad|accumulators|protected|ecc_monitor",
    "scope": "scope",
    "control": "",
}


@dataclass(frozen=True)
class Subject:
    """The mutants of `blocks` are made here, and meet the properties that `only` matches."""

    config: Config
    blocks: tuple[str, ...]
    only: str = ""

    def design(self) -> Design:
        return AcceleratorDesign(self.config)


@dataclass(frozen=True)
class ComponentSubject:
    """The same for a component that no accelerator has."""

    design: Callable[[], Design]
    blocks: tuple[str, ...]
    only: str = ""


_OF_ANY_UNIT = (
    "commands|disturbances|hazards|extents.(loops|counts)|rates"
    "|faults.(fields|legality|overruns)|resets"
)
# Small memories are quick to wipe and to fill.
SUBJECTS = {
    "small": Subject(
        Config.preset("tiny").replace(
            ecc=True,
            formats=("int8", "int4"),
            lanes=4,
            bus_bits=64,
            accumulator_kib=2,
            depthwise_taps=4,
        ),
        ("array", "matrix", "vector", "depthwise", "lsu", "memories", "scope", "control"),
    ),
    # The depthwise unit of large chips, which has requantizers of its own.
    "wide": Subject(
        Config.preset("tiny").replace(lanes=2, depthwise_taps=3, depthwise_outputs=2),
        ("depthwise",),
        only=f"{_OF_ANY_UNIT}|depthwise|arithmetic",
    ),
    "whole": Subject(
        Config.preset("full").replace(cols=2, float_lanes=2, scratchpad_kib=32, accumulator_kib=2),
        ("mma", "float", "divider", "taps"),
        only=f"{_OF_ANY_UNIT}|arithmetic",
    ),
    "packed": Subject(
        Config(
            gpu="ampere",
            formats=("fp16", "bf16"),
            weight_formats=("int4", "int8"),
            rows=8,
            cols=8,
            lanes=1,
            float_lanes=1,
            scratchpad_kib=32,
            accumulator_kib=4,
        ),
        ("expander",),
        only=f"{_OF_ANY_UNIT}|arithmetic.packed|faults.packed",
    ),
    # Without integers, FP4 alone splits the multipliers.
    "scaled": Subject(
        Config(
            gpu="blackwell_mx",
            formats=("bf16", "mxfp8", "mxfp6", "nvfp4"),
            cols=2,
            lanes=1,
            float_lanes=1,
            scratchpad_kib=32,
            accumulator_kib=2,
        ),
        ("mma", "matrix"),
        only=f"{_OF_ANY_UNIT}|arithmetic.mma|arithmetic.scaled|faults.scaled",
    ),
    # A dot product of two instructions, beside an array of another size.
    "deep": Subject(
        Config(
            gpu="ampere",
            formats=("fp16", "int8"),
            sparsity=True,
            rows=32,
            cols=2,
            array=True,
            array_rows=4,
            array_cols=3,
            lanes=1,
            float_lanes=1,
            scratchpad_kib=64,
            accumulator_kib=2,
        ),
        ("mma", "matrix"),
        only=f"{_OF_ANY_UNIT}|arithmetic.mma",
    ),
    # Two lanes have no neighbours to join, and only one distance to fold over.
    "lanes": Subject(
        Config.preset("volta").replace(cols=8, lanes=1, scratchpad_kib=32, accumulator_kib=4),
        ("reducer",),
        only=f"{_OF_ANY_UNIT}|arithmetic.reductions",
    ),
    "cores": Subject(
        Config.preset("tiny").replace(cores=2),
        ("cores",),
        only="cores|extents.addresses|scopes|rates|registers|faults|resets",
    ),
    "output_array": ComponentSubject(OutputArrayDesign, ("output_array",)),
}


def block_of(module: Module) -> str:
    return next(name for name, words in _BLOCKS.items() if re.search(words, short_name(module)))
