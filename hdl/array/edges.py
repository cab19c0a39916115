"""What the two dataflows have in common at the edges of the grid."""

from typing import TYPE_CHECKING, Any

from amaranth import Cat, Module, Signal, Value

from weftcore.hdl.array.processing_element import operand_shape
from weftcore.hdl.common.pipeline import named

if TYPE_CHECKING:
    from weftcore.hdl.array.systolic_array import SystolicArray


def enable(m: Module, has_room: Value, is_offered: Value, longest_stay: int) -> Value:
    """The one enable of every register in the datapath. It is low while the array is idle."""
    # What a reset leaves behind stays no longer than a vector.
    cycles_left = Signal(range(longest_stay), init=longest_stay - 1)
    is_draining = Signal(init=1)
    advance = named(m, "advance", has_room & (is_offered | is_draining))
    with m.If(advance & is_offered):
        m.d.sync += [cycles_left.eq(longest_stay - 1), is_draining.eq(1)]
    with m.Elif(advance):
        m.d.sync += [cycles_left.eq(cycles_left - 1), is_draining.eq(cycles_left != 0)]
    return advance


def widened(m: Module, array: "SystolicArray", name: str, source: Any, lane: int) -> Any:
    """The signed operand that a lane of a weight or activation vector stands for."""

    def extend(bits: Any) -> Any:
        return Cat(bits, bits[-1] & source.signed).as_signed()

    value = source.values[lane]
    whole = extend(value) - extend(source.zeros[lane]) if array.zero_points else extend(value)
    operand = Signal(operand_shape(array.operand_bits, array.int4), name=f"{name}_{lane}")
    m.d.comb += operand.eq(whole)
    if array.int4:
        with m.If(source.packed):
            m.d.comb += operand.eq(Cat(extend(value[:4]), extend(value[4:])))
    return operand
