"""The named configurations, as the keys in which each differs from the defaults."""

from typing import Any

from weftcore.golden.spec.gpus import GPUS


def _tensor_core(name: str, **keys: Any) -> dict[str, Any]:
    return {"gpu": name, "sparsity": GPUS[name].sparsity, **keys}


PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "rows": 4,
        "cols": 4,
        "bus_bits": 32,
        "scratchpad_kib": 32,
        "accumulator_kib": 8,
        "lanes": 1,
    },
    "int8": {},
    "volta": _tensor_core("volta", rows=4),
    "turing": _tensor_core("turing", cols=4),
    **{name: _tensor_core(name) for name in ("ampere", "ada", "hopper", "blackwell")},
    "full": _tensor_core("hopper", array=True, ecc=True),
    "llm": _tensor_core("hopper", formats=("fp16", "bf16"), weight_formats=("int4", "int8")),
    "blackwell_mx": _tensor_core("blackwell_mx", weight_formats=("int4", "int8")),
}
