"""A graph that has been compiled into one device's memory."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from weftcore.compiler.network import compile_graph
from weftcore.compiler.optimisations import Optimisation
from weftcore.compiler.view import View
from weftcore.golden.spec.config import Config
from weftcore.graph.graph import Graph
from weftcore.runtime.memory import Block, DeviceMemory


class Executable:
    """Owns the memory of the graph's constants and results. The caller owns that of its inputs."""

    def __init__(
        self,
        graph: Graph,
        config: Config,
        memory: DeviceMemory,
        inputs: Mapping[str, View],
        optimisations: frozenset[Optimisation],
    ) -> None:
        self.blocks: list[Block] = []
        self._memory = memory
        try:
            self.compiled = compile_graph(
                graph, config, dict(inputs), self._allocate, optimisations
            )
        except BaseException:
            # The traceback would keep them for as long as it lives.
            self.release()
            raise
        for address, constant in self.compiled.constants:
            memory.write(View.dense(address, constant.shape, constant.dtype), constant)

    def read(self, name: str) -> NDArray[Any]:
        return self._memory.window(self.compiled.views[name]).copy()

    def release(self) -> None:
        for block in self.blocks:
            block.release()

    def _allocate(self, nbytes: int) -> int:
        self.blocks.append(self._memory.block(nbytes))
        return self.blocks[-1].address
