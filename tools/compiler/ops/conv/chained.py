"""A layer of the vector unit and the 1×1 convolution after it, as one layer."""

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.lowering.contraction_search import plan, plan_if_any
from weftcore.compiler.backend.lowering.prologue import BinaryPrologue, Prologue
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import CHANNELS_LAST, Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir import Graph, Layer
from weftcore.compiler.ir.fused import Fused
from weftcore.compiler.ops.conv import Conv
from weftcore.compiler.ops.conv.depthwise import DepthwisePrologue
from weftcore.compiler.ops.conv.float_depthwise import FloatDepthwisePrologue
from weftcore.compiler.ops.conv.lowering import (
    contract_constant,
    depthwise_problem,
    grouped_problem,
    lower_conv,
)
from weftcore.compiler.ops.elementwise.integers import Multiply
from weftcore.compiler.ops.gemm.drain import GemmOutput
from weftcore.golden.spec.config import Config

# In tiles, a layer takes about this much longer than its bound.
_TILED = 1.2


class Chained(Layer):
    """`first` is a depthwise convolution or a product. It runs on the lanes while the array runs
    `second`, and its result never leaves the chip. Where that would be slower, they take turns.
    """

    operator = "chained"

    first: Layer
    second: Layer

    @classmethod
    def of(cls, first: Layer, second: Layer) -> "Chained":
        inputs = (*first.inputs, *second.inputs[1:])
        return cls(
            name=second.name, inputs=inputs, output=second.output, first=first, second=second
        )

    @property
    def kind(self) -> str:
        return f"{self.first.kind}+{self.second.kind}"

    @property
    def members(self) -> tuple[Layer, ...]:
        return *self.first.members, *self.second.members

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.second.outputs

    def engine(self, config: Config, graph: Graph) -> Engine | None:
        return self.second.engine(config, graph)

    def macs(self, graph: Graph) -> int:
        return self.first.macs(graph) + self.second.macs(graph)

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        conv, drain = with_drain(workspace.config, placement, self.second)
        kernels = placement.graph.constants[conv.inputs[1]].transpose(0, 2, 3, 1)[None]
        weights = View.dense(0, kernels.shape, kernels.dtype)
        with placement.in_passing(self.first.output) as x:
            prologue = _prologue(workspace.config, placement, self.first)
        problem = grouped_problem(drain, x, conv.window, weights, prologue=prologue)
        together = plan_if_any(workspace, problem, packs_weights=True)

        in_memory = View.dense(0, x.shape, x.dtype, CHANNELS_LAST)
        alone = grouped_problem(drain, in_memory, conv.window, weights)
        in_turn = _TILED * prologue.cycles_alone(workspace, x)
        in_turn += plan(workspace, alone, packs_weights=True).cycles
        if together is not None and together.cycles < in_turn:
            contract_constant(workspace, placement, problem, kernels, together)
        else:
            self.first.lower(workspace, placement)
            lower_conv(workspace, placement, conv, drain)


def with_drain(config: Config, placement: Placement, layer: Layer) -> tuple[Conv, GemmOutput]:
    conv, fused = layer.members[0], layer if isinstance(layer, Fused) else None
    assert isinstance(conv, Conv)
    return conv, GemmOutput.of(config, placement, conv, fused, CHANNELS_LAST)


def _prologue(config: Config, placement: Placement, layer: Layer) -> Prologue:
    if not isinstance(layer, Multiply):
        conv, drain = with_drain(config, placement, layer)
        kind = FloatDepthwisePrologue if conv.on_lanes else DepthwisePrologue
        return kind(depthwise_problem(placement, conv, drain))
    shape = placement.graph.shape(layer.output)
    a, b = (placement.view(x).broadcast_to(shape).transpose(*CHANNELS_LAST) for x in layer.inputs)
    return BinaryPrologue((a, b), layer.arithmetic)
