"""weftcore: an open matrix accelerator. The names below are the public interface.

They load on first use, so that importing `weftcore.hdl` pulls in neither ONNX nor the compiler.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from weftcore import golden, hdl, testbench
    from weftcore.compiler.backend.kernel.packed import PackedLayout
    from weftcore.compiler.backend.program import Program
    from weftcore.golden.mma.block_scaled import BlockScaled
    from weftcore.golden.mma.sparse import Sparse24
    from weftcore.golden.spec.config import Config
    from weftcore.golden.spec.dram import DramPart
    from weftcore.golden.spec.errors import DeviceFault, Error
    from weftcore.golden.spec.gpus import Datapath, Gpu
    from weftcore.golden.spec.limits import Limits
    from weftcore.golden.spec.quantization import Requantization, ScaledAdd
    from weftcore.runtime.device import Device
    from weftcore.sim.energy_table import EnergyTable
    from weftcore.sim.memory_model import MemoryModel
    from weftcore.studies.slices.device import SlicedDevice

__all__ = [
    "BlockScaled",
    "Config",
    "Datapath",
    "Device",
    "DeviceFault",
    "DramPart",
    "EnergyTable",
    "Error",
    "Gpu",
    "Limits",
    "MemoryModel",
    "PackedLayout",
    "Program",
    "Requantization",
    "ScaledAdd",
    "SlicedDevice",
    "Sparse24",
    "golden",
    "hdl",
    "testbench",
]

_HOMES = {
    "BlockScaled": "golden.mma.block_scaled",
    "Config": "golden.spec.config",
    "Datapath": "golden.spec.gpus",
    "Device": "runtime.device",
    "DeviceFault": "golden.spec.errors",
    "EnergyTable": "sim.energy_table",
    "DramPart": "golden.spec.dram",
    "Error": "golden.spec.errors",
    "Gpu": "golden.spec.gpus",
    "Limits": "golden.spec.limits",
    "MemoryModel": "sim.memory_model",
    "PackedLayout": "compiler.backend.kernel.packed",
    "Program": "compiler.backend.program",
    "Requantization": "golden.spec.quantization",
    "ScaledAdd": "golden.spec.quantization",
    "SlicedDevice": "studies.slices.device",
    "Sparse24": "golden.mma.sparse",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"weftcore.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"weftcore.{name}")
    raise AttributeError(f"module 'weftcore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
