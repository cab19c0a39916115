"""The grid in which weights stay, activations move east, and sums move south."""

from typing import TYPE_CHECKING, Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from weftcore.hdl.array.edges import enable, widened
from weftcore.hdl.array.ping_pong import PingPongControl
from weftcore.hdl.array.processing_element import ProcessingElement
from weftcore.hdl.common.pipeline import assign, delayed, fires, named, registered

if TYPE_CHECKING:
    from weftcore.hdl.array.systolic_array import SystolicArray


def add_weight_stationary(m: Module, array: "SystolicArray") -> None:
    has_room = named(m, "has_room", array.sums.ready | ~array.sums.valid)
    vector_number = _control_buffers(m, array, has_room)
    advance = enable(m, has_room, array.weights.valid | array.inputs.valid, array.latency)

    # The first weight vector is pushed furthest, so k and n count from the far edges.
    grid = [[_cell(m, array, r, c, advance) for c in range(array.cols)] for r in range(array.rows)]
    for r, cells in enumerate(grid):
        for c, cell in enumerate(cells):
            if c > 0:
                west = cells[c - 1]
                m.d.comb += [cell.west.eq(west.east), cell.shadow_west.eq(west.shadow)]
            if r > 0:
                north = grid[r - 1][c]
                m.d.comb += [cell.north.eq(north.south), cell.shadow_north.eq(north.shadow)]

    west_edge, north_edge = [cells[0] for cells in grid], grid[0]
    _feed_weights(m, array, advance, vector_number, west_edge, north_edge)
    _feed_activations(m, array, advance, west_edge, north_edge)
    _collect_sums(m, array, advance, grid[-1])


def _cell(m: Module, array: "SystolicArray", r: int, c: int, advance: Value) -> ProcessingElement:
    cell = m.submodules[f"pe_{r}_{c}"] = ProcessingElement(
        operand_bits=array.operand_bits, sum_bits=array.sum_bits, int4=array.int4
    )
    m.d.comb += cell.enable.eq(advance)
    return cell


def _control_buffers(m: Module, array: "SystolicArray", has_room: Value) -> Signal:
    m.submodules.ping_pong = ping_pong = PingPongControl()
    vector_number = Signal(range(max(array.rows, array.cols)))
    last_vector = Mux(array.weights.p.transposed, array.cols - 1, array.rows - 1)
    is_last = named(m, "is_last_vector", vector_number == last_vector)
    m.d.comb += [
        array.weights.ready.eq(has_room & ping_pong.may_load),
        array.inputs.ready.eq(has_room & (ping_pong.may_swap | ~array.inputs.p.swap)),
        ping_pong.loaded.eq(fires(array.weights) & is_last),
        ping_pong.swapped.eq(fires(array.inputs) & array.inputs.p.swap),
    ]
    with m.If(fires(array.weights)):
        m.d.sync += vector_number.eq(Mux(is_last, 0, vector_number + 1))
    return vector_number


def _feed_weights(
    m: Module,
    array: "SystolicArray",
    advance: Value,
    vector_number: Signal,
    west: list[Any],
    north: list[Any],
) -> None:
    """Vector i shifts only the first i + 1 cells of each chain: the swap has passed those."""
    weights = array.weights.payload
    lanes = [widened(m, array, "weight", weights, lane) for lane in range(len(weights.values))]
    taken = named(m, "weights_taken", fires(array.weights))
    by_edge = lanes[: array.rows][::-1], lanes[: array.cols][::-1]
    for index in range(len(lanes)):
        choices = [edge[index] for edge in by_edge if index < len(edge)]
        shifts = taken & (vector_number >= index)
        with m.If(advance):
            weight = Mux(weights.transposed, choices[0], choices[-1])
            weight = delayed(m, f"weight_skew_{index}", weight, index + 1)
            southward = registered(m, f"shift_south_{index}", shifts & ~weights.transposed)
            eastward = registered(m, f"shift_east_{index}", shifts & weights.transposed)
        if index < array.rows:
            cell = west[index]
            m.d.comb += [cell.shadow_west.eq(weight), cell.west.shift_south.eq(southward)]
        if index < array.cols:
            cell = north[index]
            m.d.comb += [cell.shadow_north.eq(weight), cell.north.shift_east.eq(eastward)]


def _feed_activations(
    m: Module, array: "SystolicArray", advance: Value, west: list[Any], north: list[Any]
) -> None:
    """The swap runs one cycle ahead of its activations."""
    activations = array.inputs.payload
    swap = fires(array.inputs) & activations.swap
    with m.If(advance):
        packed = registered(m, "packed", activations.packed) if array.int4 else Const(0)
    for r, cell in enumerate(west):
        operand = widened(m, array, "operand", activations, array.rows - 1 - r)
        with m.If(advance):
            operand = delayed(m, f"operand_skew_{r}", operand, r + 2)
            swap = registered(m, f"swap_{r}", swap)
            packed = registered(m, f"packed_{r}", packed) if array.int4 else packed
        m.d.comb += assign(cell.west, operand=operand, swap=swap, packed=packed)
    for c, cell in enumerate(north if array.addends else []):
        with m.If(advance):
            addend = delayed(m, f"addend_skew_{c}", activations.addends[array.cols - 1 - c], c + 3)
        m.d.comb += cell.north.sum.eq(addend)


def _collect_sums(m: Module, array: "SystolicArray", advance: Value, south: list[Any]) -> None:
    with m.If(advance):
        valid = delayed(m, "valid", fires(array.inputs), array.latency, reset=True)
        tag = delayed(m, "tag", array.inputs.p.tag, array.latency)
        sums = [
            delayed(m, f"sum_deskew_{n}", cell.south.sum, n)
            for n, cell in enumerate(reversed(south))
        ]
    m.d.comb += [array.sums.valid.eq(valid), *assign(array.sums.p, values=Cat(sums), tag=tag)]
