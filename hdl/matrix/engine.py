"""What the sequencer asks of a matrix engine: a stationary tile, and activations for it."""

from enum import IntEnum
from typing import Any

from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from weftcore.golden.spec.commands import Matrix, Mma, Scales, mma_modes, sparse_vector_bytes
from weftcore.golden.spec.config import PACKED_VECTORS_PER_READ, Config
from weftcore.golden.spec.formats import FP16
from weftcore.golden.spec.timing import EXPANDED_VECTORS
from weftcore.hdl.common.commands import FAULT_BITS, OUTCOME, command_layout, field_shapes
from weftcore.hdl.common.handshakes import Valid
from weftcore.hdl.matrix import scaled_vectors
from weftcore.hdl.memories.accumulators import update_port


class Part(IntEnum):
    """What a read of a packed tile fetches. The tile's reads come in this order."""

    SCALES = 0
    ZEROS = 1
    VECTORS = 2


def weight_bytes(config: Config) -> int:
    """The most that a weight vector takes, on any engine."""
    sizes = [max(config.pe_rows, config.pe_cols)] * config.has_array
    for mode in mma_modes(config):
        sizes.append(sparse_vector_bytes(config, mode.a) if mode.sparse else config.mma_line_bytes)
    return max([*sizes, config.scaled_vector_bytes])


def activation_bytes(config: Config) -> int:
    if config.mma is None:
        return config.rows
    return max(config.mma_line_bytes << config.sparsity, config.scaled_vector_bytes, config.pe_rows)


def most_weight_vectors(config: Config) -> int:
    """In a tile of any engine."""
    return max(config.pe_rows, config.pe_cols, config.cols)


def setup_layout(config: Config) -> data.StructLayout:
    """The Scales command, less the fields that the configuration ignores."""
    ignored = () if config.scaled_modes else ("scaled_fp8", "fp4_format")
    fields = command_layout(Scales).members
    return data.StructLayout({name: fields[name] for name in fields if name not in ignored})


def weight_format(config: Config) -> dict[str, Any]:
    """The fields of a command that an engine needs with each weight vector. Those of an engine
    that is not there have no bits.
    """
    array = field_shapes(Matrix, "weight_zero", "column_zeros", "transposed")
    common = field_shapes(Matrix, "weight_type") | scaled_vectors.weight_fields(config)
    return _with_engines(config, array, {}) | common


def activation_format(config: Config) -> dict[str, Any]:
    mma = field_shapes(Mma, "weight_type", "half_sums", "saturate", "sparse")
    common = {"depth": range(activation_bytes(config) + 1), **field_shapes(Matrix, "input_type")}
    common |= scaled_vectors.activation_fields(config)
    return _with_engines(config, field_shapes(Matrix, "input_zero"), mma) | common


def _with_engines(config: Config, array: dict[str, Any], mma: dict[str, Any]) -> dict[str, Any]:
    array = array if config.has_array else dict.fromkeys(array, 0)
    return array | (mma if config.mma is not None else dict.fromkeys(mma, 0))


def for_expander(config: Config, **fields: Any) -> dict[str, Any]:
    """Fields or ports that only a configuration with packed weights has."""
    return fields if config.weight_formats else {}


def packed_read(config: Config) -> data.StructLayout:
    """`number` counts the tile's reads of VECTORS, of whose values the first `terms` count."""
    return data.StructLayout(
        {
            "part": range(len(Part)),
            "number": range(config.cols // PACKED_VECTORS_PER_READ),
            "terms": range(config.rows + 1),
            "is_outside": 1,
            **field_shapes(Mma, "weight_type", "input_type"),
        }
    )


def expanded_port(config: Config) -> Valid:
    """Neighbouring weight vectors of a packed tile, as floats. `number` counts such groups."""
    values = data.ArrayLayout(data.ArrayLayout(FP16.bits, config.rows), EXPANDED_VECTORS)
    number = range(config.cols // EXPANDED_VECTORS)
    return Valid(data.StructLayout({"values": values, "number": number}))


def row_tag(config: Config) -> data.StructLayout:
    """An activation vector's accumulator row. `last` and `fault` become the command's outcome."""
    row = range(config.accumulator_rows)
    return data.StructLayout({"row": row, "accumulate": 1, "last": 1, "fault": FAULT_BITS})


def operand_ports(config: Config) -> wiring.Signature:
    """An engine never stalls. So the sequencer keeps to `PingPongControl`, and holds back
    activations whose accumulator row is that of one of the last `accumulator_hazard` vectors.
    The tag of each activation vector is on `announced` one cycle before it.
    """
    weights = {
        "values": 8 * weight_bytes(config),
        "mask": weight_bytes(config),
        "number": range(most_weight_vectors(config)),
        "is_zeros": 1,
        **weight_format(config),
    }
    activations = {"values": 8 * activation_bytes(config), "swap": 1, "tag": row_tag(config)}
    return wiring.Signature(
        {
            "weights": Out(Valid(data.StructLayout(weights))),
            "announced": Out(Valid(row_tag(config))),
            "activations": Out(Valid(data.StructLayout(activations | activation_format(config)))),
            **for_expander(config, expanded=Out(expanded_port(config))),
        }
    )


def engine_ports(config: Config) -> dict[str, wiring.Member]:
    return {
        "operands": In(operand_ports(config)),
        "accumulators": Out(update_port(config)),
        "outcome": Out(OUTCOME),
    }
