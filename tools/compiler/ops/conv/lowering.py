"""A convolution as contractions."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from weftcore.compiler.backend.kernel.engine import Engine
from weftcore.compiler.backend.lowering import elementwise
from weftcore.compiler.backend.lowering.axes import cut
from weftcore.compiler.backend.lowering.contraction import (
    PER_CHANNEL,
    Contraction,
    channel_group,
    needs_flat_windows,
)
from weftcore.compiler.backend.lowering.contraction_plan import ContractionPlan
from weftcore.compiler.backend.lowering.contraction_search import plan, plan_if_any
from weftcore.compiler.backend.lowering.contraction_tiles import contract
from weftcore.compiler.backend.lowering.prologue import Prologue
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import CHANNELS_LAST, Placement
from weftcore.compiler.backend.view import View, split_axis
from weftcore.compiler.ir import Array, Graph
from weftcore.compiler.ops.conv.depthwise import convolve_channels, plan_depthwise
from weftcore.compiler.ops.conv.float_depthwise import convolve_floats
from weftcore.compiler.ops.conv.packed_pixels import packed_problem, pixel_counts, shifted_weights
from weftcore.compiler.ops.gemm.drain import GemmOutput, channel_constants
from weftcore.compiler.ops.gemm.packing import (
    host_operand,
    join_groups,
    pack_nibbles,
    packed_weights,
)
from weftcore.compiler.optimisations import Optimisation
from weftcore.golden.mma import Sparse24
from weftcore.golden.operators.gemm_arithmetic import flat_weights, keeps_its_metadata
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.reduction_order import CHANNEL_GROUP
from weftcore.golden.spec.window import NO_PADDING, Window

if TYPE_CHECKING:
    from weftcore.compiler.ops.conv import Conv

# Packed pixels can cut loads into shorter bursts, which a plan's cycles leave out. So they must
# bring those cycles down to this share, as they do not where the bus is the limit.
_WORTH_PACKING = 0.97
_TAPS_FIRST = 2, 3, 1, 0


def lower_conv(
    workspace: Workspace, placement: Placement, layer: "Conv", drain: GemmOutput
) -> None:
    graph, groups, engine = placement.graph, layer.groups, drain.engine
    x, window = _image(placement, layer, engine)
    is_flat = needs_flat_windows(engine, window, x.shape[1] // groups)

    if layer.on_lanes:
        convolve_floats(workspace, depthwise_problem(placement, layer, drain))
        return
    if Optimisation.DEPTHWISE in workspace.optimisations and layer.is_depthwise(
        engine.config, graph
    ):
        problem = depthwise_problem(placement, layer, drain)
        if best := plan_depthwise(workspace, problem):
            convolve_channels(workspace, problem, best)
            return

    if layer.inputs[1] not in graph.constants:
        weights = split_axis(placement.view(layer.inputs[1]), 0, groups).transpose(0, 1, 3, 4, 2)
        if is_flat:
            weights = _flattened(workspace, weights, channel_group(engine))
        problem = grouped_problem(drain, x, window, weights, _Groups(groups, range(groups), 1))
        contract(workspace, problem, plan(workspace, problem, packs_weights=False))
        return

    for problem, packed in _with_constant_weights(workspace, graph, layer, drain, x, window):
        if (count := _quickest_packing(workspace, graph, layer, problem)[0]) > 1:
            problem, packed = _with_packed_pixels(placement, layer, problem, packed, count)
        best = plan(workspace, problem, packs_weights=True)
        contract_constant(workspace, placement, problem, packed, best)


def planned_cycles(
    workspace: Workspace, placement: Placement, layer: "Conv", drain: GemmOutput
) -> float:
    """On the matrix engine, with constant weights. Infinite if no tile fits."""
    graph, image = placement.graph, _image(placement, layer, drain.engine)
    problems = _with_constant_weights(workspace, graph, layer, drain, *image)
    return sum(_quickest_packing(workspace, graph, layer, problem)[1] for problem, _ in problems)


def _with_constant_weights(
    workspace: Workspace, graph: Graph, layer: "Conv", drain: GemmOutput, x: View, window: Window
) -> Iterator[tuple[Contraction, Array]]:
    """The layer's contractions, each with its weights, which are not yet in memory."""
    groups, engine = layer.groups, drain.engine
    is_flat = needs_flat_windows(engine, window, x.shape[1] // groups)
    constant = _packed(engine, graph.constants[layer.inputs[1]], groups, is_flat)
    _, outputs, _, _, channels = constant.shape
    together = max(1, min(engine.vector_elements // channels, engine.columns // outputs, groups))
    # Other groups' channels would move a tensor core's blocks, and pass on their NaNs.
    may_pack = Optimisation.PACKED_GROUPS in workspace.optimisations
    together = together if may_pack and not engine.keeps_order else 1
    zeros = np.broadcast_to(layer.weight_zero, groups * outputs).reshape(groups, outputs)
    rest = groups % together
    for chosen, joined in (range(groups - rest), together), (range(groups - rest, groups), rest):
        if chosen:
            packed = join_groups(constant[chosen], zeros[chosen], joined)
            weights, own = (
                View.dense(0, packed.shape, packed.dtype),
                _Groups(groups, chosen, joined),
            )
            yield grouped_problem(drain, x, window, weights, own), packed


class _Groups(NamedTuple):
    """The `chosen` ones of so many groups, with every `joined` of them as one."""

    total: int
    chosen: range
    joined: int


_ONE_GROUP = _Groups(1, range(1), 1)


def grouped_problem(
    drain: GemmOutput,
    x: View,
    window: Window,
    weights: View,
    groups: _Groups = _ONE_GROUP,
    prologue: Prologue | None = None,
) -> Contraction:
    def grouped(view: View, axis: int) -> View:
        size, chosen = view.shape[axis] // groups.total, groups.chosen
        part = view[(*[slice(None)] * axis, slice(chosen.start * size, chosen.stop * size))]
        return split_axis(part, axis, len(chosen) // groups.joined)

    views = {
        name: grouped(view, 0) if name in PER_CHANNEL else grouped(view, 1).transpose(1, 0, 3, 4, 2)
        for name, view in {"x": x, **drain.drained}.items()
    }
    return drain.contraction(views | {"weights": weights}, window, prologue)


def contract_constant(
    workspace: Workspace,
    placement: Placement,
    problem: Contraction,
    weights: Array,
    best: ContractionPlan,
) -> None:
    """The weights go to memory last, as the plan chooses the order of their axes."""
    order = (0, *(axis + 1 for axis in best.weights.order))
    contract(workspace, replace(problem, weights=placement.constant(weights, order)), best)


def depthwise_problem(placement: Placement, layer: "Conv", drain: GemmOutput) -> Contraction:
    """All channels are one group, as each output knows which it reads."""
    name, (x, window) = layer.inputs[1], _image(placement, layer, drain.engine)
    constant = placement.graph.constants.get(name)
    weights = (
        placement.view(name) if constant is None else placement.constant(constant, _TAPS_FIRST)
    )
    problem = grouped_problem(drain, x, window, weights[None].transpose(0, 1, 3, 4, 2))
    return replace(problem, on_lanes=layer.on_lanes)


def _quickest_packing(
    workspace: Workspace, graph: Graph, layer: "Conv", problem: Contraction
) -> tuple[int, float]:
    """How many pixels best fill the columns that a narrow layer leaves empty, and their cycles."""
    choices, may_pack = {1: problem}, Optimisation.PACKED_PIXELS in workspace.optimisations
    if may_pack and problem.y.shape[-1] == graph.shape(layer.output)[1]:
        choices |= {count: packed_problem(problem, count) for count in pixel_counts(problem)}
    plans = {n: plan_if_any(workspace, choices[n], packs_weights=True) for n in choices}
    cycles = {n: math.inf if own is None else own.cycles for n, own in plans.items()}
    count = min(cycles, key=cycles.__getitem__)
    count = count if cycles[count] <= _WORTH_PACKING * cycles[1] else 1
    return count, cycles[count]


def _with_packed_pixels(
    placement: Placement, layer: "Conv", problem: Contraction, weights: Array, count: int
) -> tuple[Contraction, Array]:
    constants = channel_constants(placement.graph, problem.engine, layer)
    views = {name: placement.constant(np.tile(x, (1, count))) for name, x in constants.items()}
    zeros = np.broadcast_to(layer.weight_zero, problem.y.shape[-1])
    packed = packed_problem(problem, count)
    packed = replace(packed, drained=packed.drained | views)
    return packed, shifted_weights(problem, weights, zeros, count)


def _image(placement: Placement, layer: "Conv", engine: Engine) -> tuple[View, Window]:
    """With the window over it. The margin of an image on chip serves as its padding."""
    name, window = layer.inputs[0], layer.window
    if on_chip := placement.on_chip.get(name):
        return on_chip.with_padding(window.padding), replace(window, padding=NO_PADDING)
    if not engine.packs_nibbles:
        return placement.view(name), window
    image = host_operand(placement.graph, name)
    image = image.reshape(len(image), layer.groups, -1, *image.shape[2:])
    is_unpadded = engine.keeps_order and window.kernel != (1, 1)
    if image.shape[2] % 2 and is_unpadded:
        raise Error("a sparse or saturating 4-bit convolution needs an even number of channels")
    image = pack_nibbles(image, axis=2)
    image = image.reshape(len(image), -1, *image.shape[3:])
    return placement.constant(image, CHANNELS_LAST), window


def _packed(engine: Engine, weights: Array | Sparse24, groups: int, is_flat: bool) -> Array:
    """Constant weights as [g, o, kh, kw, c], or flat."""
    if is_flat:
        group = (
            engine.weight_elements(channel_group(engine))
            if engine.mode.is_scaled
            else CHANNEL_GROUP
        )
        return packed_weights(engine, flat_weights(weights, groups, group))[:, :, None, None]
    if not isinstance(weights, Sparse24):
        taps = weights.reshape(groups, -1, *weights.shape[1:]).transpose(0, 1, 3, 4, 2)
        return packed_weights(engine, taps)
    if not keeps_its_metadata(weights):
        # This refuses, in the definition's words, what is not 2:4 in the order of k.
        flat_weights(weights, groups)
        weights = Sparse24.from_dense(weights.to_dense(), axis=1)
    values, index = (x.reshape(groups, -1, *x.shape[1:]) for x in (weights.values, weights.index))
    return packed_weights(engine, Sparse24(values, index, weights.shape[1]))


def _flattened(workspace: Workspace, weights: View, group: int) -> View:
    """A copy, made by the device, of weights that are there already."""
    shape, taps = weights.shape[:2], math.prod(weights.shape[2:4])
    flat = workspace.temporary((*shape, taps * weights.shape[4]), weights.dtype)
    for channels in cut(weights.shape[4], group):
        part = weights[..., channels.start : channels.stop]
        target = flat[..., taps * channels.start : taps * channels.stop].reshaped(part.shape)
        assert target is not None
        elementwise.copy(workspace, part, target)
    return flat[:, :, None, None]
