"""The command set. Each docstring is the definition that the machine model and the RTL follow.

Tuples run from the outermost loop to the innermost, as numpy's shapes do. Addresses and strides
are in bytes, except in the accumulators, where they are in rows. Numbers are little-endian.
"""

from weftcore.golden.spec.commands.base import (
    ACCUMULATOR_ADDRESS_BITS,
    COMMAND_BYTES,
    COMMAND_SET_VERSION,
    CORE_BITS,
    COUNT_BITS,
    LOCAL_ADDRESS_BITS,
    MEMORY_ADDRESS_BITS,
    MOST_TOKENS,
    OPCODE_BITS,
    Command,
    Element,
    Queue,
)
from weftcore.golden.spec.commands.depthwise import (
    DEPTHWISE_ELEMENTS,
    DEPTHWISE_STEPS,
    DEPTHWISE_STRIDE,
    LINE_BUFFER_PIXELS,
    Depthwise,
    depthwise_group,
)
from weftcore.golden.spec.commands.floats import (
    ExtendedFloat,
    Float,
    FloatDepthwise,
    FloatReduction,
    Function,
    Operation,
    Source,
    float_elements,
)
from weftcore.golden.spec.commands.matrix import (
    Fp4Format,
    Matrix,
    Mma,
    Product,
    Scales,
    Seed,
    fp4_formats,
    mma_modes,
    packed_elements,
    packed_vector_bytes,
    sparse_vector_bytes,
    vector_bytes,
)
from weftcore.golden.spec.commands.scope import Scope
from weftcore.golden.spec.commands.transfers import Load, Store, Transfer
from weftcore.golden.spec.commands.vector import (
    LUT_ENTRIES,
    MULTIPLIER_BITS,
    SHIFT_BITS,
    TABLE_ENTRY_BYTES,
    VECTOR_ELEMENT_BYTES,
    Combine,
    LutSetup,
    Reduction,
    Setup,
    Transpose,
    Vector,
    lanes_can_transpose,
)
from weftcore.golden.spec.encoding import packer_of, unpacker_of

__all__ = [
    "ACCUMULATOR_ADDRESS_BITS",
    "COMMANDS",
    "COMMAND_BYTES",
    "COMMAND_SET_VERSION",
    "CORE_BITS",
    "COUNT_BITS",
    "DEPTHWISE_ELEMENTS",
    "DEPTHWISE_STEPS",
    "DEPTHWISE_STRIDE",
    "LINE_BUFFER_PIXELS",
    "LOCAL_ADDRESS_BITS",
    "LUT_ENTRIES",
    "MEMORY_ADDRESS_BITS",
    "MOST_TOKENS",
    "MULTIPLIER_BITS",
    "OPCODE_BITS",
    "SHIFT_BITS",
    "TABLE_ENTRY_BYTES",
    "VECTOR_ELEMENT_BYTES",
    "Combine",
    "Command",
    "Depthwise",
    "Element",
    "ExtendedFloat",
    "Float",
    "FloatDepthwise",
    "FloatReduction",
    "Fp4Format",
    "Function",
    "Load",
    "LutSetup",
    "Matrix",
    "Mma",
    "Operation",
    "Product",
    "Queue",
    "Reduction",
    "Scales",
    "Scope",
    "Seed",
    "Setup",
    "Source",
    "Store",
    "Transfer",
    "Transpose",
    "Vector",
    "core_of",
    "decode",
    "depthwise_group",
    "encode",
    "float_elements",
    "fp4_formats",
    "lanes_can_transpose",
    "mma_modes",
    "packed_elements",
    "packed_vector_bytes",
    "sparse_vector_bytes",
    "vector_bytes",
]

COMMANDS: dict[int, type[Command]] = {
    kind.opcode: kind
    for kind in (
        Load,
        Store,
        Matrix,
        Setup,
        Vector,
        Transpose,
        Mma,
        Seed,
        Float,
        ExtendedFloat,
        Scope,
        Scales,
        LutSetup,
        Depthwise,
        FloatDepthwise,
    )
}


def encode(command: Command) -> bytes:
    word = command.opcode | packer_of(type(command), OPCODE_BITS)(command)
    return word.to_bytes(COMMAND_BYTES, "little")


def core_of(data: bytes) -> int:
    """The `core` field of the command that these bytes start with, whatever its opcode."""
    place = OPCODE_BITS + 2 * len(Queue)
    return int.from_bytes(data[:4], "little") >> place & (1 << CORE_BITS) - 1


def decode(data: bytes) -> Command | None:
    """The command in these `COMMAND_BYTES` bytes, or None if its opcode is unknown."""
    kind = COMMANDS.get(data[0])
    if kind is None:
        return None
    return unpacker_of(kind, OPCODE_BITS)(int.from_bytes(data, "little"))
