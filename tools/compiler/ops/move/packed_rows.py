"""Look-ups in a table that lies packed for the matrix engine, such as a tied embedding.

A load fetches the records that hold a row and its neighbours. The float lanes pick the row's
column of each, and expand it as the engine would.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from weftcore.compiler.backend.lowering.elementwise import copy
from weftcore.compiler.backend.lowering.lanes import tiles
from weftcore.compiler.backend.lowering.lanes.simplify import rounded
from weftcore.compiler.backend.lowering.workspace import Workspace
from weftcore.compiler.backend.placement import Placement
from weftcore.compiler.backend.view import View
from weftcore.compiler.ir.quantized import QuantizedWeights
from weftcore.compiler.ops.move import transfers
from weftcore.golden.spec.commands import Element
from weftcore.golden.spec.formats import FP32, Format
from weftcore.golden.spec.formulas import Input, Term
from weftcore.golden.spec.formulas import table as f
from weftcore.golden.spec.formulas.terms import element_for


def gather(
    workspace: Workspace, placement: Placement, table: QuantizedWeights, name: str, y: View
) -> None:
    """The rows that the indices `name` choose."""
    layout = table.layout(workspace.config)
    (entries, depth), cols, format = table.shape, workspace.config.cols, layout.format
    records, count = placement.constant(table.records(layout)), y.size // depth
    fetched = placement.temporary((count, *records.shape[1:]), records.dtype)
    transfers.gather(workspace, placement, records, name, fetched, 0, (entries, cols))
    # Of an int64, the low half is enough.
    given = replace(placement.view(name), dtype=np.dtype(np.int32))
    if (indices := given.reshaped((count, 1, 1, 1, 1))) is None:
        indices = placement.temporary((count, 1, 1, 1, 1), given.dtype)
        copy(workspace, given, View.dense(indices.address, given.shape, given.dtype))

    def field(offset: int, dtype: Any, parts: int, width: int, sharing: int = 1) -> View:
        """A row's [part, 1, width] of the records' [part, column, width], as floats. `sharing`
        neighbouring columns have one element.
        """
        own = View.dense(offset, (parts, cols // sharing, width), dtype)
        shape, strides = fetched.shape[:2] + own.shape, fetched.strides[:2] + own.strides
        source = View(fetched.address + offset, shape, strides, own.dtype)
        places = placement.constant(np.arange(cols // sharing, dtype=np.float32)[:, None])
        column = _column(Input(2), entries, cols)
        wanted = column if sharing == 1 else f.floor(f.multiply(column, 1 / sharing))
        # A maximum keeps the sign of a zero, and a sum would not.
        chosen = f.reduce_max(f.where(f.equal(Input(1), wanted), Input(0), -f.LARGEST), axes=(-2,))
        if sharing > 1:
            chosen = _nibble(chosen, f.multiply_add(wanted, -2.0, column), format)
        target = placement.temporary((*shape[:3], 1, width), FP32.dtype)
        results, inputs = [rounded(chosen, Element.FP32)], [source, places, indices]
        tiles.compute(workspace, results, inputs, [target], range(5))
        return target

    per_byte, parts = 8 // format.bits, layout.block // workspace.config.rows
    byte = np.uint8 if format.is_packed else format.dtype
    inputs = [
        field(0, byte, parts, layout.vector_bytes),
        field(layout.scales_offset, layout.scale_dtype, 1, 1),
        placement.constant(np.arange(per_byte, dtype=np.float32)[:, None]),
    ]
    if layout.zero_point is None:
        inputs.append(field(layout.zeros_offset, byte, 1, 1, per_byte))
    value = _nibble(Input(0), Input(2), format) if format.is_packed else Input(0)
    zero = Input(3) if layout.zero_point is None else float(layout.zero_point)
    weight = rounded(f.multiply(f.subtract(value, zero), Input(1)), Element.FP32)
    for rounding in table.roundings:
        weight = rounded(weight, element_for(rounding.dtype))

    shape = *fetched.shape[:2], parts, layout.vector_bytes, per_byte
    whole = y.reshaped(shape) if math.prod(shape) == y.size else None
    rows = whole or placement.temporary(shape, y.dtype)
    # The lanes lie along the bytes of a vector.
    tiles.compute(workspace, [weight], inputs, [rows.transpose(0, 1, 2, 4, 3)], range(5))
    if whole is None:
        padded = View.dense(rows.address, (*y.shape[:-1], rows.size // count), y.dtype)
        copy(workspace, replace(padded, shape=y.shape), y)


def _column(index: Term, entries: int, cols: int) -> Term:
    """Within its records. The half keeps the quotient from rounding across a whole number."""
    row = f.multiply_add(f.less(index, 0.0), float(entries), index)
    return f.multiply_add(f.floor(f.multiply(f.add(row, 0.5), 1 / cols)), -float(cols), row)


def _nibble(byte: Term, is_high: Term, format: Format) -> Term:
    high = f.floor(f.multiply(byte, 1 / 16))
    pattern = f.where(is_high, high, f.multiply_add(high, -16.0, byte))
    return f.multiply_add(f.less(7.0, pattern), -16.0, pattern) if format.signed else pattern
