"""Which properties hold of a configuration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis import strategies as st

from weftcore.golden.spec.config import Config
from weftcore.testbench.command_streams import command_streams
from weftcore.testbench.strategies import seeds
from weftcore.verification.arithmetic import (
    check_dot_products,
    check_float_lanes,
    check_float_reductions,
    check_integer_lanes,
)
from weftcore.verification.attention_layers import attention_layers
from weftcore.verification.bit_errors import check_bit_errors
from weftcore.verification.calls import OPERATORS, calls
from weftcore.verification.cores import check_fault_in_one_core, check_relay, check_shared_kernel
from weftcore.verification.disturbances import check_contention, check_spare_bits
from weftcore.verification.error_counts import check_error_counts
from weftcore.verification.execution import Target
from weftcore.verification.extents import check_far_addresses, check_high_counts, check_long_loops
from weftcore.verification.faults import check_dispatch, check_faults
from weftcore.verification.float_calls import FLOAT_OPERATORS, float_calls
from weftcore.verification.float_cnns import float_cnns
from weftcore.verification.float_networks import float_networks
from weftcore.verification.legality import check_legality
from weftcore.verification.networks import depthwise_networks, networks, pooled_networks
from weftcore.verification.overruns import check_overruns
from weftcore.verification.paced_programs import one_product_per_engine
from weftcore.verification.packed import check_expansion, check_packed_ranges
from weftcore.verification.packed_networks import packed_networks, streamed_networks
from weftcore.verification.product_calls import PRODUCTS, product_calls
from weftcore.verification.rates import check_rates
from weftcore.verification.registers import check_registers
from weftcore.verification.resets import check_reset_moments, check_resets
from weftcore.verification.results import check_call, check_graph
from weftcore.verification.scaled import (
    check_scaled_products,
    check_scaled_ranges,
    quantizing_calls,
    scaled_calls,
)
from weftcore.verification.scopes import check_scopes
from weftcore.verification.streams import check_hazards, check_kernel, check_stream
from weftcore.verification.timeouts import check_timeouts
from weftcore.verification.tokens import check_crossing_tokens

_NEED_AN_ENGINE = ("matmul", "linear", "conv2d")


@dataclass(frozen=True)
class Property:
    """`check` must pass for all `cases`. A regression pass tries `count` of them."""

    cases: st.SearchStrategy[Any]
    check: Callable[[Target, Any], object]
    count: int


class Kernel(NamedTuple):
    """Random calls of `Program`."""

    seed: int
    commands: int


def properties(config: Config, backend: str) -> dict[str, Property]:
    """By name, and those first whose failures are the easiest to read."""
    is_slow = backend == "python"
    longest = max(config.rows, config.pe_rows, config.accumulator_cols)
    side = 4 if is_slow else max(min(3 * longest, 48), longest) + 1
    runs, commands, count = (2, 10, 2) if is_slow else (16, 200, 25)
    has_bytes = "int8" in config.formats or config.has_array

    found: dict[str, Property] = {}
    if backend != "golden":
        streams = command_streams(config, max_runs=runs)
        found["commands"] = Property(streams, check_stream, 4 * count)
    if config.has_array:
        kernels = st.builds(Kernel, seeds(), st.integers(1, commands))
        found["kernels"] = Property(kernels, lambda t, kernel: check_kernel(t, *kernel), count)
    if config.has_array and config.cores > 1:
        shared = st.builds(Kernel, seeds(), st.integers(1, commands))
        found["cores.kernels"] = Property(shared, lambda t, k: check_shared_kernel(t, *k), count)
        found["cores.faults"] = Property(shared, lambda t, k: check_fault_in_one_core(t, *k), count)

    groups = {
        "int": {
            name: calls(name, side)
            for name in OPERATORS
            if has_bytes or name not in _NEED_AN_ENGINE
        },
        "mma": {name: product_calls(name, config, side) for name in PRODUCTS if config.mma},
        "scaled": {
            name: scaled_calls(name, config, side) for name in PRODUCTS if config.scaled_modes
        },
        "float": {
            name: float_calls(name, config, side) for name in FLOAT_OPERATORS if config.has_floats
        },
    }
    if config.scaled_modes:
        groups["scaled"]["quantize_blocks"] = quantizing_calls(config, side)
    for group, operators in groups.items():
        found |= {
            f"{group}.{n}": Property(each, check_call, count) for n, each in operators.items()
        }
    if has_bytes:
        graphs = networks(min(side, 8), activation_unit=config.activation_unit)
        found["int.network"] = Property(graphs, _check_network, count)
        graphs = pooled_networks(min(side, 12), activation_unit=config.activation_unit)
        found["int.pooled"] = Property(graphs, _check_network, count)
    if config.has_array and config.taps_per_cycle:
        graphs = depthwise_networks(min(side, 20), activation_unit=config.activation_unit)
        found["int.depthwise"] = Property(graphs, _check_network, count)
    if config.has_floats:
        found["float.network"] = Property(
            float_networks(config, min(side, 12)), _check_network, count
        )
        found["float.cnn"] = Property(float_cnns(config, min(side, 12)), _check_network, count)
        found["float.decoder"] = Property(attention_layers(config, side), _check_network, count)
    if config.weight_formats:
        found["packed.network"] = Property(packed_networks(config, side), _check_network, count)
    if config.weight_formats and not is_slow:
        found["streamed.network"] = Property(streamed_networks(config), _check_network, 2)
    return found | (long_runs(config) if backend == "compiled" else {})


def long_runs(config: Config) -> dict[str, Property]:
    """Each case makes many runs from one seed, and needs the speed of the compiled RTL."""
    checks = {
        "arithmetic.mma": (check_dot_products, 2 * bool(config.mma)),
        "arithmetic.packed": (check_expansion, 2 * bool(config.weight_formats)),
        "arithmetic.scaled": (check_scaled_products, 2 * bool(config.scaled_modes)),
        "arithmetic.floats": (check_float_lanes, 2 * config.has_floats),
        "arithmetic.reductions": (check_float_reductions, int(config.has_floats)),
        "arithmetic.integers": (check_integer_lanes, 2),
        "cores.barriers": (check_relay, 10 * (config.cores > 1)),
        "disturbances.spare_bits": (check_spare_bits, 2),
        "disturbances.contention": (check_contention, 12),
        "extents.loops": (check_long_loops, 2),
        "extents.counts": (check_high_counts, 1),
        "extents.addresses": (check_far_addresses, 25),
        "hazards": (check_hazards, 6 * bool(one_product_per_engine(config))),
        "scopes": (check_scopes, 12),
        "tokens": (check_crossing_tokens, 1),
        "rates": (check_rates, 1),
        "registers": (check_registers, 3),
        "faults.fields": (check_faults, 6),
        "faults.legality": (check_legality, 2),
        "faults.overruns": (check_overruns, 2),
        "faults.packed": (check_packed_ranges, 2 * bool(config.weight_formats)),
        "faults.scaled": (check_scaled_ranges, 2 * bool(config.scaled_modes)),
        "faults.dispatch": (check_dispatch, 2),
        "faults.timeouts": (check_timeouts, 4),
        "resets": (check_resets, 12),
        "resets.moments": (check_reset_moments, 1),
        "ecc": (check_bit_errors, 6 * config.ecc),
        "ecc.counts": (check_error_counts, 2 * config.ecc),
    }
    return {name: Property(seeds(), *each) for name, each in checks.items() if each[1]}


def _check_network(target: Target, network: tuple[Any, Any]) -> None:
    check_graph(target, *network)
