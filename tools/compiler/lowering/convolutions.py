"""A convolution as contractions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftcore.compiler.lowering import elementwise
from weftcore.compiler.lowering.axes import cut
from weftcore.compiler.lowering.contraction import Contraction, channel_group
from weftcore.compiler.lowering.matrix_products import Problems, as_rows, pixel_views
from weftcore.compiler.lowering.packing import (
    host_operand,
    is_four_bit,
    join_groups,
    pack_nibbles,
    packed_weights,
)
from weftcore.compiler.lowering.workspace import Workspace
from weftcore.compiler.optimisations import Optimisation
from weftcore.compiler.placement import Placement
from weftcore.compiler.residence import CHANNELS_LAST
from weftcore.compiler.view import View
from weftcore.golden.mma import Sparse24
from weftcore.golden.operators.ordered import flat_weights, keeps_its_places
from weftcore.golden.spec.errors import Error
from weftcore.golden.spec.window import NO_PADDING
from weftcore.graph.layers import Conv


def convolutions(
    workspace: Workspace, placement: Placement, layer: Conv, whole: Contraction
) -> Problems:
    graph, groups, engine = placement.graph, layer.groups, whole.engine
    whole = replace(whole, x=_image(placement, layer, whole), window=layer.window)
    if resident := placement.residents.get(layer.inputs[0]):
        x, window = resident.with_padding(layer.window.padding), layer.window
        whole = replace(whole, x=x, window=replace(window, padding=NO_PADDING))
    problem = _of_groups(whole, groups, range(groups), joined=1)
    if layer.inputs[1] not in graph.constants:
        weights = _split(placement.view(layer.inputs[1]), 0, groups).transpose(0, 1, 3, 4, 2)
        if problem.is_flat:
            weights = _flattened(workspace, placement, weights, channel_group(engine))
        yield as_rows(replace(problem, weights=weights)), None
        return

    constant = _packed(problem, graph.constants[layer.inputs[1]], groups)
    _, outputs, _, _, channels = constant.shape
    together = max(1, min(engine.row_elements // channels, engine.columns // outputs, groups))
    # Other groups' channels would move a tensor core's blocks, and pass on their NaNs.
    may_pack = Optimisation.PACKED_GROUPS in workspace.optimisations
    together = together if may_pack and not engine.keeps_order else 1
    zeros = np.broadcast_to(layer.weight_zero, groups * outputs).reshape(groups, outputs)
    rest = groups % together
    for chosen, joined in (range(groups - rest), together), (range(groups - rest, groups), rest):
        if chosen:
            packed = join_groups(constant[chosen], zeros[chosen], joined)
            weights = View.dense(0, packed.shape, packed.dtype)
            yield (
                as_rows(replace(_of_groups(whole, groups, chosen, joined), weights=weights)),
                packed,
            )


def _image(placement: Placement, layer: Conv, whole: Contraction) -> View:
    engine = whole.engine
    if not is_four_bit(engine.mode.b.dtype):
        return placement.view(layer.inputs[0])
    image = host_operand(placement.graph, layer.inputs[0])
    image = image.reshape(len(image), layer.groups, -1, *image.shape[2:])
    is_unpadded = engine.keeps_order and layer.window.kernel != (1, 1)
    if image.shape[2] % 2 and is_unpadded:
        raise Error("a sparse or saturating 4-bit convolution needs an even number of channels")
    image = pack_nibbles(image, axis=2)
    return placement.constant(image.reshape(len(image), -1, *image.shape[3:]), CHANNELS_LAST)


def _of_groups(whole: Contraction, groups: int, chosen: range, joined: int) -> Contraction:
    """Some of the groups, with every `joined` of them as one."""

    def grouped(view: View, axis: int) -> View:
        size = view.shape[axis] // groups
        part = view[(*[slice(None)] * axis, slice(chosen.start * size, chosen.stop * size))]
        return _split(part, axis, len(chosen) // joined)

    changes: dict[str, Any] = {
        name: grouped(view, 1).transpose(1, 0, 3, 4, 2) for name, view in pixel_views(whole).items()
    }
    for name, view in (("table", whole.table), ("weight_zero", whole.weight_zero)):
        if isinstance(view, View):
            changes[name] = grouped(view, 0)
    return whole.changed(changes)


def _packed(problem: Contraction, weights: NDArray[Any] | Sparse24, groups: int) -> NDArray[Any]:
    """Constant weights as [g, o, kh, kw, c], or flat."""
    if problem.is_flat:
        return packed_weights(problem.engine, flat_weights(weights, groups))[:, :, None, None]
    if not isinstance(weights, Sparse24):
        taps = weights.reshape(groups, -1, *weights.shape[1:]).transpose(0, 1, 3, 4, 2)
        return packed_weights(problem.engine, taps)
    if not keeps_its_places(weights):
        # This refuses, in the definition's words, what is not 2:4 in the order of k.
        flat_weights(weights, groups)
        weights = Sparse24.from_dense(weights.to_dense(), axis=1)
    values, index = (x.reshape(groups, -1, *x.shape[1:]) for x in (weights.values, weights.index))
    return packed_weights(problem.engine, Sparse24(values, index, weights.shape[1]))


def _flattened(workspace: Workspace, placement: Placement, weights: View, group: int) -> View:
    """A copy, made by the device, of weights that are there already."""
    shape, taps = weights.shape[:2], math.prod(weights.shape[2:4])
    flat = placement.temporary((*shape, taps * weights.shape[4]), weights.dtype)
    for channels in cut(weights.shape[4], group):
        part = weights[..., channels.start : channels.stop]
        target = flat[..., taps * channels.start : taps * channels.stop].reshaped(part.shape)
        assert target is not None
        elementwise.copy(workspace, part, target)
    return flat[:, :, None, None]


def _split(view: View, axis: int, parts: int) -> View:
    """One axis as two: `parts`, and the size of each."""
    size, stride = view.shape[axis] // parts, view.strides[axis]
    shape = (*view.shape[:axis], parts, size, *view.shape[axis + 1 :])
    strides = (*view.strides[:axis], size * stride, stride, *view.strides[axis + 1 :])
    return replace(view, shape=shape, strides=strides)
