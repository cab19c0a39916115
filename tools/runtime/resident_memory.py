"""What stays in a device's memory for several programs and runs."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import TensorType
from weftcore.errors import naming
from weftcore.runtime.memory import Allocation, DeviceMemory


class ResidentMemory:
    """Constants, each once whichever program asks, and the `views` of inputs that stay from one
    run to the next, such as a decoder's cache.
    """

    def __init__(self, memory: DeviceMemory, inputs: Mapping[str, TensorType]) -> None:
        self._memory = memory
        self._blocks: dict[str | bytes, Allocation] = {}
        self.views: dict[str, View] = {}
        for name, kind in inputs.items():
            with naming(f"the input {name!r}, of shape {list(kind.shape)}"):
                block = memory.block(View.dense(0, kind.shape, kind.dtype).nbytes)
            self._blocks[name] = block
            self.views[name] = View.dense(block.address, kind.shape, kind.dtype)

    def place(self, constant: NDArray[Any]) -> int:
        """The address of a contiguous array's bytes."""
        data = constant.reshape(-1).view(np.uint8)
        if (digest := hashlib.sha256(data.data).digest()) not in self._blocks:
            self._blocks[digest] = block = self._memory.block(data.size)
            self._memory.write(View.dense(block.address, data.shape, np.uint8), data)
        return self._blocks[digest].address

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The resident inputs, in place."""
        return {name: self._memory.window(view) for name, view in self.views.items()}
