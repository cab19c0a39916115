"""Rounds activations to a block-scaled format, on the float lanes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weftcore.compiler.backend.lowering.lanes import tiles
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View, split_axis
from weftcore.compiler.ir import Array, Builder, Graph, GraphTensor, Layer, Shape
from weftcore.compiler.ops.calls import builds
from weftcore.compiler.ops.move import Pad
from weftcore.golden.operators.quantizing import packed_blocks
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.formats import MXFP4, Format, Packing
from weftcore.golden.spec.formulas import Input
from weftcore.golden.spec.formulas.blocks import packed_block


class QuantizeBlocks(Layer):
    """Inputs: rows of whole blocks, and for NVFP4 their tensor scales. The result is uint8."""

    operator = "quantize_blocks"
    definition = packed_blocks

    format: Format

    def result_shape(self, shapes: Sequence[Shape]) -> Shape:
        *rows, k = shapes[0]
        return *rows, self.format.packed_bytes(k)

    def uses_float_lanes(self, graph: Graph) -> bool:
        return True

    @property
    def roundings(self) -> list[Element]:
        return [] if self.format == MXFP4 else [Element.E4M3]

    def lower(self, workspace: Workspace, placement: Placement) -> None:
        x, *tensor_scale = map(placement.view, self.inputs)
        format, order = self.format, tuple(range(x.ndim + 1))
        blocks, size = _in_blocks(x, format.block_length), format.block_bytes - 1
        count = 2 if format.packing is Packing.HALVES else 1
        parts = [blocks[..., place * size : (place + 1) * size] for place in range(count)]
        values, scale = packed_block([*map(Input, range(count))], Input(count), format)
        y = _in_blocks(placement.result(self.output, order[:-1]), format.block_bytes)
        targets = [
            replace(y[..., :size], dtype=values.rounding.format.dtype),
            replace(y[..., size:], dtype=scale.rounding.format.dtype),
        ]
        inputs = [*parts, *(view[..., None] for view in tensor_scale)]
        tiles.compute(workspace, [values, scale], inputs, targets, order)


def _in_blocks(view: View, length: int) -> View:
    return split_axis(view, view.ndim - 1, view.shape[-1] // length)


def in_whole_blocks(build: Builder, x: GraphTensor, format: Format) -> GraphTensor:
    """Zeros fill a last block."""
    if not (missing := -x.shape[-1] % format.block_length):
        return x
    return build.emit(Pad, [x], padding=(*[(0, 0)] * (len(x.shape) - 1), (0, missing)))


@builds(packed_blocks)
def quantize_blocks(
    build: Builder, x: GraphTensor, *scale: GraphTensor | Array, format: Format
) -> GraphTensor:
    whole = in_whole_blocks(build, x, format)
    return build.emit(QuantizeBlocks, [whole, *scale], np.uint8, format=format)
