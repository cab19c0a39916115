"""A graph that has been compiled into one device's memory."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from numpy.typing import NDArray

from weftcore.compiler.backend.compiled import CompiledGraph
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Graph
from weftcore.compiler.network import compile_graph
from weftcore.compiler.optimisations import Optimisation
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.runtime.memory import Allocation, DeviceMemory
from weftcore.runtime.resident_memory import ResidentMemory


class Executable:
    """Owns the memory of the graph's constants and results. The caller owns that of its inputs.

    Each result has memory of its own, so that all can be read after a run. If they do not fit
    like that, or with `shares_memory`, they share it. The constants lie in `resident`, if given.
    """

    def __init__(
        self,
        graph: Graph,
        config: Config,
        memory: DeviceMemory,
        inputs: Mapping[str, View],
        optimisations: frozenset[Optimisation],
        shares_memory: bool = False,
        resident: ResidentMemory | None = None,
    ) -> None:
        self.blocks: list[Allocation] = []
        self._memory, self._may_fit_shared = memory, False

        share = None if resident is None else partial(self._place, resident)

        def compiled(shares_memory: bool) -> CompiledGraph:
            self.blocks, job = [], (graph, config, inputs, self._allocate, optimisations)
            try:
                return compile_graph(
                    *job, shares_memory=shares_memory, memory=memory.timing, share=share
                )
            except BaseException:
                # The traceback would keep the blocks for as long as it lives.
                self.release()
                raise

        try:
            self.compiled = compiled(shares_memory)
        except Error:
            if shares_memory or not self._may_fit_shared:
                raise
            self.compiled = compiled(shares_memory=True)
        for address, constant in self.compiled.constants:
            memory.write(View.dense(address, constant.shape, constant.dtype), constant)

    def read(self, name: str) -> NDArray[Any]:
        return self._memory.window(self.compiled.views[name]).copy()

    def release(self) -> None:
        for block in self.blocks:
            block.release()

    def _place(self, resident: ResidentMemory, constant: NDArray[Any]) -> int:
        try:
            return resident.place(constant)
        except Error:
            self._may_fit_shared = True
            raise

    def _allocate(self, nbytes: int) -> int:
        try:
            self.blocks.append(self._memory.block(nbytes))
        except Error:
            self._may_fit_shared = nbytes <= self._memory.allocator.capacity
            raise
        return self.blocks[-1].address
