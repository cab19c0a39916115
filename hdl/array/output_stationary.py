"""The grid in which sums stay, activations move east, and weights move south.

A term that is taken in cycle 0 reaches the cell (r, c) in cycle 1 + r + c. After a block's last
term, each column shifts its results south while the cells sum the next block.
"""

from typing import TYPE_CHECKING, Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from weftcore.hdl.array.accumulating_element import AccumulatingElement
from weftcore.hdl.array.edges import enable, widened
from weftcore.hdl.common.pipeline import (
    assign,
    delayed,
    fires,
    named,
    new_stream,
    pass_on,
    registered,
    stage,
    struct,
)

if TYPE_CHECKING:
    from weftcore.hdl.array.systolic_array import SystolicArray


def add_output_stationary(m: Module, array: "SystolicArray") -> None:
    row = {name: field.shape for name, field in array.sums.payload.shape()}
    drained = new_stream("drained", data.StructLayout(row | {"add": int(array.addends)}))
    has_room = named(m, "has_room", drained.ready | ~drained.valid)
    is_offered = named(m, "is_offered", array.inputs.valid & array.weights.valid)
    advance = enable(m, has_room, is_offered, array.latency + array.rows)
    ends_block, rows_left = _take_terms(m, array, has_room, advance)

    # The bottom row's results leave first, so the rows of a block count from the bottom.
    grid = [[_cell(m, array, r, c, advance) for c in range(array.cols)] for r in range(array.rows)]
    for r, cells in enumerate(grid):
        for c, cell in enumerate(cells):
            if c > 0:
                m.d.comb += cell.west.eq(cells[c - 1].east)
            if r > 0:
                m.d.comb += cell.north.eq(grid[r - 1][c].south)

    west_edge = [cells[0] for cells in grid]
    _feed_activations(m, array, advance, ends_block, west_edge)
    _feed_weights(m, array, advance, grid[0])
    _shift_results(m, array, advance, ends_block, west_edge)
    _collect_sums(m, array, advance, ends_block, rows_left, grid[-1], drained)
    _add_addends(m, array, drained)


def _cell(m: Module, array: "SystolicArray", r: int, c: int, advance: Value) -> AccumulatingElement:
    cell = m.submodules[f"pe_{r}_{c}"] = AccumulatingElement(
        operand_bits=array.operand_bits, sum_bits=array.sum_bits, int4=array.int4
    )
    m.d.comb += cell.enable.eq(advance)
    return cell


def _take_terms(
    m: Module, array: "SystolicArray", has_room: Value, advance: Value
) -> tuple[Value, Signal]:
    """Returns the pulse of a block's last term, and a count that then falls from `rows` - 1 to 0.

    A column takes `rows` cycles to empty, so blocks may end no closer together than that.
    """
    inputs, weights, rows_left = array.inputs, array.weights, Signal(range(array.rows))
    may_enter = named(m, "may_enter", has_room & (~inputs.p.last | (rows_left == 0)))
    m.d.comb += [
        inputs.ready.eq(may_enter & weights.valid),
        weights.ready.eq(may_enter & inputs.valid),
    ]
    ends_block = named(m, "ends_block", fires(inputs) & inputs.p.last)
    with m.If(ends_block):
        m.d.sync += rows_left.eq(array.rows - 1)
    with m.Elif(advance & (rows_left != 0)):
        m.d.sync += rows_left.eq(rows_left - 1)
    return ends_block, rows_left


def _feed_activations(
    m: Module, array: "SystolicArray", advance: Value, ends_block: Value, west: list[Any]
) -> None:
    inputs, is_first = array.inputs, Signal(init=1)
    with m.If(fires(inputs)):
        m.d.sync += is_first.eq(inputs.p.last)
    flags = {"is_term": fires(inputs), "first": is_first, "last": ends_block}
    if array.int4:
        flags["packed"] = inputs.p.packed
    for r, cell in enumerate(west):
        operand = widened(m, array, "operand", inputs.payload, array.rows - 1 - r)
        with m.If(advance):
            operand = delayed(m, f"operand_skew_{r}", operand, r + 1)
            flags = {name: registered(m, f"{name}_{r}", flag) for name, flag in flags.items()}
        m.d.comb += assign(cell.west, operand=operand, **flags)


def _feed_weights(m: Module, array: "SystolicArray", advance: Value, north: list[Any]) -> None:
    for c, cell in enumerate(north):
        weight = widened(m, array, "weight", array.weights.payload, c)
        with m.If(advance):
            weight = delayed(m, f"weight_skew_{c}", weight, c + 1)
        m.d.comb += cell.north.weight.eq(weight)


def _shift_results(
    m: Module, array: "SystolicArray", advance: Value, ends_block: Value, west: list[Any]
) -> None:
    """Once the bottom cell has its result, row r shifts r times, as so many results pass it. The
    top rows are thus free first, in the order in which the next block's results come.
    """
    shifts = [Signal(name=f"shift_{r}") for r in range(1, array.rows)]
    m.d.comb += [cell.west.shift.eq(own) for cell, own in zip(west[1:], shifts, strict=True)]
    with m.If(advance):
        starts = stops = delayed(m, "ended", ends_block, array.rows + 1, reset=True)
        for r, own in enumerate(shifts, start=1):
            stops = registered(m, f"stops_shift_{r}", stops, reset=True)
            with m.If(starts | stops):
                m.d.sync += own.eq(starts)


def _collect_sums(
    m: Module,
    array: "SystolicArray",
    advance: Value,
    ends_block: Value,
    rows_left: Signal,
    south: list[Any],
    drained: Any,
) -> None:
    """What goes with a row of results starts out as many cycles after the last term."""
    cycles = array.latency - 1
    with m.If(advance):
        valid = delayed(m, "valid", ends_block | (rows_left != 0), cycles, reset=True)
        fields = {"last": delayed(m, "last_row", rows_left == 1, cycles)}
        for name in ("tag", "add") if array.addends else ("tag",):
            with m.If(ends_block):
                held = registered(m, f"block_{name}", array.inputs.p[name])
            fields[name] = delayed(m, name, held, cycles - 1)
        sums = [
            delayed(m, f"sum_deskew_{c}", cell.south.result, array.cols - 1 - c)
            for c, cell in enumerate(south)
        ]
    m.d.comb += [drained.valid.eq(valid), *assign(drained.p, values=Cat(sums), **fields)]


def _add_addends(m: Module, array: "SystolicArray", drained: Any) -> None:
    """A row of adders at the edge takes the place of a way to load each cell's sum."""
    row, joined = drained.payload, new_stream("joined", 0)
    totals = struct(m, "totals", array.sums.payload.shape(), tag=row.tag, last=row.last)
    if array.addends:
        addends = array.addend_rows
        pass_on(m, drained, joined, when=addends.valid | ~row.add)
        m.d.comb += addends.ready.eq(drained.valid & row.add & joined.ready)
        for n, total in enumerate(totals.values):
            m.d.comb += total.eq(row.values[n] + Mux(row.add, addends.p.values[n], 0))
    else:
        pass_on(m, drained, joined)
        m.d.comb += totals.values.eq(row.values)
    wiring.connect(m, stage(m, "sums", joined, totals), wiring.flipped(array.sums))
