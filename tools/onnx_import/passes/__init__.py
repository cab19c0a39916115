"""Passes over a finished graph. They see layers, so every exporter's spelling looks the same."""

from weftcore.golden.spec.formats import Format
from weftcore.graph.layers import Layer
from weftcore.onnx_import.builder import Builder
from weftcore.onnx_import.passes import attention, biases, formulas
from weftcore.onnx_import.passes.matching import rewrite
from weftcore.onnx_import.passes.precision import narrow
from weftcore.onnx_import.passes.simplify import drop_unused, fuse_clips


def run(builder: Builder, format: Format) -> list[tuple[Layer, str]]:
    """Gives the layers whose weights do not fit the format, and why."""
    for rules in (
        [formulas.activation, formulas.normalisation, formulas.affine, attention.attention],
        [biases.into_product, formulas.constant_divisor],
    ):
        drop_unused(builder.graph)
        rewrite(builder, rules)
    drop_unused(builder.graph)
    fuse_clips(builder.graph)
    overflows = narrow(builder, format)
    drop_unused(builder.graph)
    return overflows
