"""A graph laid out in a memory of its own, with no device."""

from dataclasses import dataclass, field

from weftcore.compiler.backend.compiled import CompiledGraph
from weftcore.compiler.backend.memory_planning import ALIGNMENT
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Graph
from weftcore.compiler.network import compile_graph
from weftcore.golden.spec.commands import MEMORY_ADDRESS_BITS
from weftcore.golden.spec.config import Config
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.timing import MemoryTiming


@dataclass
class Layout:
    """Hands out addresses from `end` upwards. Programs are planned for `memory`."""

    end: int = 0
    memory: MemoryTiming = field(default_factory=MemoryTiming)

    def allocate(self, nbytes: int) -> int:
        address, end = self.end, self.end + -(-nbytes // ALIGNMENT) * ALIGNMENT
        if end > 1 << MEMORY_ADDRESS_BITS:
            raise Error(f"the model needs at least {end:,} bytes, and addresses have 32 bits")
        self.end = end
        return address

    def compile(self, graph: Graph, config: Config) -> CompiledGraph:
        """The graph's inputs are in C order, and its results share memory."""
        inputs = {}
        for name in graph.inputs:
            view = View.dense(0, graph.shape(name), graph.dtype(name))
            inputs[name] = View.dense(self.allocate(view.nbytes), view.shape, view.dtype)
        return compile_graph(
            graph, config, inputs, self.allocate, shares_memory=True, memory=self.memory
        )
